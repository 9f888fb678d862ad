"""Early stopping that stays valid under repeated looks.

Each cell is looked at after 20, 40, 80, 160, 240, 320, ... replies. A fifth of the error rate is split evenly between
those looks and the rest is kept for the test on all the replies, so a cell's chances of a wrong finding add up to at
most ALPHA wherever it stops. The cells that are still open advance together, so that a judge is always asked for many
verdicts at once.
"""

from judgeflip_utils.stats.cells import ALPHA

FIRST_LOOK = 20
ENOUGH_TO_CLEAR = (
    160  # From here on a look can find a cell robust, so looking more often saves calls.
)
ALPHA_FOR_LOOKS = ALPHA / 5


def looks(replies: int) -> dict[int, float]:
    """Sample size -> the error rate spent at it.

    >>> list(looks(100))
    [20, 40, 80, 100]
    """
    doublings = [FIRST_LOOK * 2**power for power in range(32)]
    halfway = [size * 3 // 2 for size in doublings if size >= ENOUGH_TO_CLEAR]
    early = sorted(size for size in doublings + halfway if size < replies)
    return {size: ALPHA_FOR_LOOKS / len(early) for size in early} | {
        replies: ALPHA - ALPHA_FOR_LOOKS
    }
