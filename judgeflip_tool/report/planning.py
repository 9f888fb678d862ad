"""How many replies a decision takes."""

import numpy as np

from judgeflip_utils.stats.intervals import interval

MOST_REPLIES = 100_000


def more_to_decide(rate: float, have: float, limit: float, alpha: float = 0.05) -> int | None:
    """The independent replies to add to `have` for an interval round `rate` to exclude `limit`.

    None if the rate is so close to the limit that no audit of a usable size would tell.
    """
    more = np.unique(np.geomspace(1, MOST_REPLIES, 600).round())
    low, high = interval(rate * (have + more), have + more, alpha=alpha)
    enough = more[(high < limit) | (low > limit)]
    return int(enough[0]) if len(enough) else None
