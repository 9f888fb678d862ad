"""People's checks on a run: blind sheets out, agreement and confirmed errors back."""

from judgeflip_utils.annotation.random_sample import draw_sample
from judgeflip_utils.annotation.scoring import score_sheets
from judgeflip_utils.annotation.sheets import export_sheets

__all__ = ["draw_sample", "export_sheets", "score_sheets"]
