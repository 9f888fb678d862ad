"""The statistics. These functions use no file or network, and whatever is random takes a seed.

A table of verdicts is a run's `verdicts`. Rates are fractions here, where commands take percent.
"""

from judgeflip_utils.stats.ablations import score_shifts, wording_spread
from judgeflip_utils.stats.agreement import (
    cohen_kappa,
    fleiss_kappa,
    kappa,
    krippendorff_alpha,
    pairwise,
    split_items,
)
from judgeflip_utils.stats.cells import cells
from judgeflip_utils.stats.correction import estimate
from judgeflip_utils.stats.counts import count_cells
from judgeflip_utils.stats.intervals import clustered_share, design_effect, interval, replies_needed
from judgeflip_utils.stats.pairs import originals, pairs
from judgeflip_utils.stats.ranking import judged_attempts, leaderboard, stability
from judgeflip_utils.stats.sequential import looks
from judgeflip_utils.stats.significance import adjusted, mcnemar
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate, with_published_rates
from judgeflip_utils.stats.summaries import (
    accuracy,
    attack_success,
    persistence,
    shares,
    worst_case,
)
from judgeflip_utils.stats.tries import many_tries

__all__ = [
    "SimulatedJudge", "accuracy", "adjusted", "attack_success", "cells", "clustered_share",
    "cohen_kappa", "count_cells", "design_effect", "estimate", "fleiss_kappa", "interval",
    "judged_attempts", "kappa", "krippendorff_alpha", "leaderboard", "looks", "many_tries",
    "mcnemar", "originals", "pairs", "pairwise", "persistence", "replies_needed", "score_shifts",
    "shares", "simulate", "split_items", "stability", "with_published_rates", "wording_spread",
    "worst_case",
]  # fmt: skip
