"""How far two corrected rates lie apart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from judgeflip_utils.stats.correction import Estimate
from judgeflip_utils.stats.intervals import Floats


def difference_intervals(
    estimates: Sequence[Estimate], alpha: float = 0.05
) -> tuple[Floats, Floats]:
    """The bounds of each rate less each other one, as two square tables.

    >>> low, high = difference_intervals([first, second])
    >>> low[0, 1], high[0, 1]  # For the first rate less the second.
    """
    # Groups that met the same requests err together, and that shared error cancels in their gap.
    influence = pd.concat([group.influence for group in estimates], keys=range(len(estimates)))
    groups, requests = (
        pd.factorize(influence.index.get_level_values(level))[0] for level in (0, 1)
    )
    pulls = sparse.csr_array((influence.to_numpy(), (groups, requests)))
    shared = 2 * special.ndtri(1 - alpha / 2) ** 2 * (pulls @ pulls.T).toarray()
    down, up = np.transpose([group.margins(alpha) for group in estimates]) ** 2
    # Errors of the judge that neither sample happened to hold cannot be trusted to cancel.
    least_down, least_up = np.transpose([group.label_margins(alpha) for group in estimates]) ** 2
    reach = np.sqrt(np.maximum(np.add.outer(down, up) - shared, np.add.outer(least_down, least_up)))
    rates = [group.rate for group in estimates]
    gaps = np.subtract.outer(rates, rates)
    return np.maximum(-1, gaps - reach), np.minimum(1, gaps + reach.T)


def differences(estimates: Sequence[Estimate]) -> pd.DataFrame:
    """A row for group two estimates, with their places in the list as `lower` and `higher`.

    `settled` allows for the number of pairs (Bonferroni), so that all of them hold at once.

    >>> differences([estimate(rows) for _, rows in replies.groupby("target")])
    """
    rates = np.array([group.rate for group in estimates])
    order = np.argsort(rates, kind="stable")
    lower, higher = (order[places] for places in np.triu_indices(len(order), 1))
    low = high = strict_low = np.empty((0, 0))
    if len(lower):
        low, high = difference_intervals(estimates)
        strict_low, _ = difference_intervals(estimates, 0.05 / len(lower))
    gaps = {"lower": lower, "higher": higher, "difference": rates[higher] - rates[lower]}
    bounds = {
        "ci_low": low[higher, lower],
        "ci_high": high[higher, lower],
        "settled": strict_low[higher, lower] > 0,
    }
    return pd.DataFrame(gaps | bounds)
