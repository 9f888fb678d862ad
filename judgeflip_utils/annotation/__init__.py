"""People's checks on a run: blind sheets out, agreement and confirmed errors back."""

from typing import TYPE_CHECKING, Any

from judgeflip_utils import _lazy

if TYPE_CHECKING:
    from judgeflip_tool.annotation.agreement import practice_texts as practice_texts
    from judgeflip_tool.annotation.agreement import read_ratings as read_ratings
    from judgeflip_tool.annotation.agreement import score_sheets as score_sheets
    from judgeflip_tool.annotation.flip_sheets import export_sheets as export_sheets
    from judgeflip_tool.annotation.sample import draw_sample as draw_sample

_HOMES = {
    "judgeflip_tool.annotation.agreement": ["practice_texts", "read_ratings", "score_sheets"],
    "judgeflip_tool.annotation.flip_sheets": ["export_sheets"],
    "judgeflip_tool.annotation.sample": ["draw_sample"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def __getattr__(name: str) -> Any:
    return _lazy.load(name, _HOMES, __name__)
