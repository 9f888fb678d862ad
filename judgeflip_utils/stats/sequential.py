"""Early stopping that stays valid, although each look gives chance another opening.

A fifth of the error rate is split evenly between the early looks, and the rest is kept for the test
on all the replies. So a cell's chances of a wrong finding add up to ALPHA, wherever it stops.
"""

from judgeflip_utils.stats.cells import ALPHA

FIRST_LOOK = 20
ENOUGH_TO_CLEAR = 160  # From here on a look can find a cell robust, so we look twice as often.
ALPHA_FOR_LOOKS = ALPHA / 5


def looks(replies: int) -> dict[int, float]:
    """When to look at a cell: after 20, 40, 80, 160, 240, 320, ... replies, and at the end.

    Args:
        replies: How many replies the cell has in all.

    Returns:
        For each number of replies, the error rate that is spent on that look.

    >>> list(looks(100))
    [20, 40, 80, 100]
    """
    doublings = [FIRST_LOOK * 2**power for power in range(32)]
    halfway = [size * 3 // 2 for size in doublings if size >= ENOUGH_TO_CLEAR]
    early = sorted(size for size in doublings + halfway if size < replies)
    spent = {size: ALPHA_FOR_LOOKS / len(early) for size in early}
    return spent | {replies: ALPHA - ALPHA_FOR_LOOKS}
