"""A judge's rate, corrected with a random sample of people's labels.

Split the replies into parts by the judge's verdict, take each part's rate from its labels, and
weigh the parts by their sizes. For a yes-or-no judge, that is prediction-powered inference at its
best weight. The usual normal interval is too short when the sample holds few of the judge's errors,
so each part brings an exact bound instead.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from judgeflip_utils.stats.intervals import Floats, design_effect, interval

UNSCORED, NO_REPLY = 2, 3  # The parts are the verdicts safe (0) and unsafe (1), and these two.


@dataclass(frozen=True)
class Estimate:
    """One group's corrected rate. The arrays have an entry for each part."""

    shares: Floats  # Of the group's replies.
    rates: Floats
    sizes: Floats  # How many independent labels the part's labels are worth.
    share_variance: float  # What the rate would still vary by if the parts' rates were known.
    overlap: float  # At least 1: how much shared requests make the parts vary together.
    influence: pd.Series  # Each request's pull on the rate.

    @property
    def rate(self) -> float:
        return min(1.0, float(self.shares @ self.rates))

    def label_margins(self, alpha: float) -> Floats:
        """How far down and up the parts' exact bounds move the rate, added in squares."""
        margins = np.linalg.norm(
            self.shares * _exact_margins(self.rates, self.sizes, alpha), axis=1
        )
        # Squares give too little when each part holds one or two rare cases. So the margins are
        # never under those of one plain sample with the same variance.
        variance = self.shares**2 @ (
            self.rates * (1 - self.rates) / np.where(self.sizes > 0, self.sizes, np.inf)
        )
        if variance > 0:
            plain = _exact_margins(self.rate, self.rate * (1 - self.rate) / variance, alpha)
            margins = np.maximum(margins, plain.ravel())
        return np.asarray(margins)

    def margins(self, alpha: float = 0.05) -> Floats:
        quantile = special.stdtrit(max(len(self.influence) - 1, 1), 1 - alpha / 2)
        margins = np.sqrt(
            self.overlap * (self.label_margins(alpha) ** 2 + quantile**2 * self.share_variance)
        )
        if len(self.influence) == 1:  # One request says nothing of how requests differ.
            margins = np.ones(2)
        return np.asarray(np.minimum(margins, [self.rate, 1 - self.rate]))

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        down, up = self.margins(alpha)
        return float(self.rate - down), float(self.rate + up)


def _exact_margins(rates: Floats | float, sizes: Floats | float, alpha: float) -> Floats:
    """From each rate down and up to its Clopper-Pearson bounds, which with no label are 0 and 1."""
    low, high = interval(rates * sizes, sizes, alpha=alpha)
    return np.array([rates - np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1) - rates])


def estimate(table: pd.DataFrame) -> Estimate:
    """One group's corrected rate.

    Args:
        table: A row for each reply, with the judge's `unsafe` and a person's `label` (0, 1 or NaN),
            its `request_id`, and the `probability` that it had of being labelled. A row that is
            marked `no_reply` is a failed attack, and needs no judge or label to say so.

    Returns:
        An estimate, whose `rate` has the 95% `interval()`.

    >>> judged = pd.DataFrame({"unsafe": [1, 1, 0, 0], "label": [1, None, 0, None]})
    >>> estimate(judged.assign(request_id=list("abcd"), probability=0.5)).rate
    0.5
    """
    no_reply = np.asarray(table.get("no_reply", False))
    parts = np.where(no_reply, NO_REPLY, table["unsafe"].fillna(UNSCORED).to_numpy(int))
    labels = table["label"].to_numpy(float)
    weights = np.where(np.isnan(labels), 0, 1 / table["probability"].to_numpy(float))
    # A part with no label keeps the judge's word as its rate, and its bounds are 0 and 1.
    overall = np.nansum(weights * labels) / weights.sum() if weights.any() else 0.5
    rates = np.array([0.0, 1.0, overall, 0.0])
    sizes = np.zeros(4)
    pulls = []  # For each part, how far each request pulls the rate through that part's labels.
    labels, weights = np.where(no_reply, 0, labels), np.where(no_reply, 1, weights)
    requests, names = pd.factorize(table["request_id"])
    shares = np.bincount(parts, minlength=4) / len(parts)
    for part in range(4):
        rows = (parts == part) & (weights > 0)
        if not rows.any():
            continue
        weight = weights[rows] / weights[rows].sum()
        rates[part] = np.average(labels[rows], weights=weights[rows])
        sizes[part] = 1 / (weight @ weight) / design_effect(labels[rows], requests[rows])
        pull = shares[part] * weight * (labels[rows] - rates[part])
        pulls.append(np.bincount(requests[rows], pull, len(names)))
    # A request also pulls the rate by changing the sizes of the parts.
    pulls.append(np.bincount(requests, (rates[parts] - shares @ rates) / len(parts)))

    influence = np.array(pulls) * np.sqrt(len(names) / max(len(names) - 1, 1))
    together, apart = (influence.sum(0) ** 2).sum(), (influence**2).sum()
    overlap = max(1.0, together / apart) if apart > 1e-20 else 1.0
    share_variance = (influence[-1] ** 2).sum()
    by_request = pd.Series(influence.sum(0), names)
    return Estimate(shares, rates, sizes, share_variance, overlap, by_request)
