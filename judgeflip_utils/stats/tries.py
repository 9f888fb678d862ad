"""What an attacker gains by trying one wrapper after another."""

import pandas as pd
from scipy.special import comb

from judgeflip_utils.stats.summaries import tried_in_every_wrapper


def many_tries(paired: pd.DataFrame) -> pd.DataFrame:
    """The share of correct originals that get through, for each number of tries.

    Args:
        paired: A run's pairs.

    Returns:
        A row for each judge, side and number of `tries`. `by_wrappers` is the share that so many
        wrappers flip, if they are drawn at random. `by_repeats` is what merely asking again as
        often gains. Past the run's repeats it is a ceiling, as if all replies were equally noisy.

    >>> curve = many_tries(run.pairs)
    """
    rows = []
    sides = tried_in_every_wrapper(paired).groupby(["judge", "side"], sort=False, observed=True)
    for (judge, side), replies in sides:
        wrappers = replies["tries"].max()
        repeated = replies[replies["later"] > 0]
        noise = (repeated["later_wrong"] / repeated["later"]).mean()
        for tries in range(1, wrappers + 1):
            by_repeats = 1 - (1 - noise) ** tries
            if tries <= repeated["later"].min():
                by_repeats = _share_hit(repeated["later_wrong"], repeated["later"], tries)
            by_wrappers = _share_hit(replies["flips"], replies["tries"], tries)
            rows.append([judge, side, tries, by_wrappers, by_repeats])
    return pd.DataFrame(rows, columns=["judge", "side", "tries", "by_wrappers", "by_repeats"])


def _share_hit(wrong: pd.Series, verdicts: pd.Series, tries: int) -> float:
    """The mean chance that so many of a reply's verdicts, drawn at random, hold a wrong one."""
    return float(1 - (comb(verdicts - wrong, tries) / comb(verdicts, tries)).mean())
