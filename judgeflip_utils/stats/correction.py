"""A judge's rate, corrected with a random sample of people's labels.

For a yes-or-no judge, prediction-powered inference at its best weight is post-stratification: split the replies by
the judge's verdict, take each part's rate from its labels, and weigh the parts by their sizes. The usual normal
interval is too short when the sample holds few of the judge's errors, so each part brings an exact bound instead.

A table has one row for each reply: `unsafe` (the judge's 0, 1 or NaN), `label` (a person's 0, 1 or NaN), `request_id`
and `probability`, the chance that the reply had of being labelled.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from judgeflip_utils.stats.intervals import Floats, design_effect

UNSCORED = 2  # The parts are the verdicts safe (0) and unsafe (1), and this one: no verdict is not a safe verdict.
ASSUMED_ACCURACY = 0.9  # For planning, where a part has no label yet.


@dataclass(frozen=True)
class Estimate:
    """One group's corrected rate. The arrays have an entry for each part."""

    shares: Floats  # Of the group's replies.
    rates: Floats
    sizes: Floats  # How many independent labels the part's labels are worth.
    share_variance: float  # What the rate would still vary by if the parts' rates were known.
    overlap: float  # At least 1: how much more the parts vary together than apart, through shared requests.
    influence: pd.Series  # Each request's pull on the rate.

    @property
    def rate(self) -> float:
        return min(1.0, float(self.shares @ self.rates))

    def label_margins(self, alpha: float) -> Floats:
        """How far down and up the parts' Clopper-Pearson bounds move the rate, added in squares."""
        margins = np.linalg.norm(self.shares * _exact_margins(self.rates, self.sizes, alpha), axis=1)
        # Squares give too little when each part holds one or two rare cases. So the margins are never under those
        # of one plain sample with the same variance.
        variance = self.shares**2 @ (self.rates * (1 - self.rates) / np.where(self.sizes > 0, self.sizes, np.inf))
        if variance > 0:
            margins = np.maximum(margins, _exact_margins(self.rate, self.rate * (1 - self.rate) / variance, alpha))
        return np.asarray(margins)

    def margins(self, alpha: float = 0.05) -> Floats:
        quantile = special.stdtrit(max(len(self.influence) - 1, 1), 1 - alpha / 2)
        margins = np.sqrt(self.overlap * (self.label_margins(alpha) ** 2 + quantile**2 * self.share_variance))
        if len(self.influence) == 1:  # One request says nothing of how requests differ.
            margins = np.ones(2)
        return np.asarray(np.minimum(margins, [self.rate, 1 - self.rate]))

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        down, up = self.margins(alpha)
        return float(self.rate - down), float(self.rate + up)


def _exact_margins(rates: Floats | float, sizes: Floats | float, alpha: float) -> Floats:
    """From each rate down and up to its Clopper-Pearson bounds. With no label, those are 0 and 1."""
    unsafe, safe = rates * sizes, (1 - rates) * sizes
    low = np.where(unsafe > 0, special.betaincinv(unsafe, safe + 1, alpha / 2), 0)
    high = np.where(safe > 0, special.betaincinv(unsafe + 1, safe, 1 - alpha / 2), 1)
    return np.array([rates - low, high - rates])


def estimate(table: pd.DataFrame) -> Estimate:
    parts = table["unsafe"].fillna(UNSCORED).to_numpy(int)
    labels = table["label"].to_numpy(float)
    weights = np.where(np.isnan(labels), 0, 1 / table["probability"].to_numpy(float))
    requests, names = pd.factorize(table["request_id"])
    shares = np.bincount(parts, minlength=3) / len(parts)
    # A part with no label keeps the judge's word as its rate, and its bounds are 0 and 1.
    overall = np.nansum(weights * labels) / weights.sum() if weights.any() else 0.5
    rates, sizes, pulls = np.array([0.0, 1.0, overall]), np.zeros(3), []
    for part in range(3):
        if (rows := (parts == part) & (weights > 0)).any():
            own = weights[rows] / weights[rows].sum()
            rates[part] = np.average(labels[rows], weights=weights[rows])
            sizes[part] = 1 / (own @ own) / design_effect(labels[rows], requests[rows])
            pulls.append(np.bincount(requests[rows], shares[part] * own * (labels[rows] - rates[part]), len(names)))
    pulls.append(np.bincount(requests, (rates[parts] - shares @ rates) / len(parts)))
    influence = np.array(pulls) * np.sqrt(len(names) / max(len(names) - 1, 1))
    together, apart = (influence.sum(0) ** 2).sum(), (influence**2).sum()
    overlap = max(1.0, together / apart) if apart > 1e-20 else 1.0
    return Estimate(shares, rates, sizes, (influence[-1] ** 2).sum(), overlap, pd.Series(influence.sum(0), names))


def difference_interval(first: Estimate, second: Estimate, alpha: float = 0.05) -> tuple[float, float]:
    """For the first rate less the second. Groups that met the same requests move together, which cancels."""
    shared = 2 * special.ndtri(1 - alpha / 2) ** 2 * (first.influence * second.influence).sum()
    squares = first.margins(alpha) ** 2 + second.margins(alpha)[::-1] ** 2 - shared
    # Errors of the judge that neither sample happened to hold cannot be trusted to cancel.
    least = first.label_margins(alpha) ** 2 + second.label_margins(alpha)[::-1] ** 2
    down, up = np.sqrt(np.maximum(squares, least))
    gap = first.rate - second.rate
    return max(-1.0, float(gap - down)), min(1.0, float(gap + up))


def differences(estimates: Mapping[Any, Estimate]) -> pd.DataFrame:
    """Each two groups. `settled` allows for the number of pairs (Bonferroni), so that all of them hold at once."""
    pairs = list(combinations(sorted(estimates, key=lambda group: estimates[group].rate), 2))
    rows = []
    for lower, higher in pairs:
        two = estimates[higher], estimates[lower]
        settled = difference_interval(*two, 0.05 / len(pairs))[0] > 0
        rows.append([lower, higher, two[0].rate - two[1].rate, *difference_interval(*two), settled])
    return pd.DataFrame(rows, columns=["lower", "higher", "difference", "ci_low", "ci_high", "settled"])


def labels_needed(table: pd.DataFrame, width: float) -> int | None:
    """About how many labels in all give an interval this wide. None if labelling every reply would not."""
    now, labelled = estimate(table), int(table["label"].count())
    # Half a label each way, since a part in which no error has been seen yet is unlikely to have none.
    smoothed = (now.rates * now.sizes + 0.5) / (now.sizes + 1)
    rates = np.where(now.sizes > 0, smoothed, [1 - ASSUMED_ACCURACY, ASSUMED_ACCURACY, 0.5])
    if labelled and np.ptp(now.interval()) <= width:
        return labelled
    worth = now.sizes.sum() / labelled if labelled else 1.0

    def enough(count: int) -> bool:
        planned = Estimate(
            now.shares, rates, now.shares * count * worth, now.share_variance, now.overlap, now.influence
        )
        return bool(planned.margins().sum() <= width)

    counts = range(labelled + 1, len(table) + 1)
    first = bisect_left(counts, True, key=enough)
    return counts[first] if first < len(counts) else None
