"""Agreement between raters, whether people or judges.

Ratings have a row for each item and a column for each rater, and hold 0, 1 or NaN. Each measure is
NaN when every answer is the same, since chance then agrees fully. `weights` says how often each
item counts, with a row for each resample, so that all the resamples are worked out at once.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import numpy.typing as npt
import pandas as pd

from judgeflip_utils.stats.intervals import Floats, resample

RESAMPLES = 1000


def _beyond_chance(disagreement: Floats, by_chance: Floats) -> Floats:
    return 1 - disagreement / np.where(by_chance > 1e-12, by_chance, np.nan)


def _cohen(ratings: Floats, weights: Floats) -> Floats:
    items = weights.sum(axis=1)
    first, second = (weights @ ratings).T / items
    differ = weights @ (ratings[:, 0] != ratings[:, 1]) / items
    return _beyond_chance(differ, first * (1 - second) + second * (1 - first))


def _pooled(ratings: Floats, weights: Floats, without_replacement: bool) -> Floats:
    """Fleiss and Krippendorff both set two answers on one item against two drawn from them all."""
    answers, yes = (~np.isnan(ratings)).sum(axis=1), np.nansum(ratings, axis=1)
    weights = np.where(answers > 1, weights, 0)
    total, all_yes = weights @ answers, weights @ yes
    differ = weights @ (yes * (answers - yes) / np.maximum(answers - 1, 1))
    others = total - 1 if without_replacement else total
    return _beyond_chance(differ, all_yes * (total - all_yes) / others)


def _fleiss(ratings: Floats, weights: Floats) -> Floats:
    return _pooled(ratings, weights, without_replacement=False)


def _krippendorff(ratings: Floats, weights: Floats) -> Floats:
    return _pooled(ratings, weights, without_replacement=True)


def _once(measure: Callable[[Floats, Floats], Floats], ratings: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(measure(np.asarray(ratings, dtype=float), np.ones((1, len(ratings))))[0])


def cohen_kappa(ratings: Floats) -> float:
    """Cohen's kappa.

    Args:
        ratings: Two raters' answers, with no blank.

    Returns:
        0 for the agreement that chance would give, and 1 for full agreement.

    >>> cohen_kappa(np.array([[1, 1], [1, 0], [0, 0], [0, 0]]))
    0.5
    """
    return _once(_cohen, ratings)


def fleiss_kappa(ratings: Floats) -> float:
    """Fleiss' kappa.

    Args:
        ratings: Any number of raters' answers, with no blank.

    Returns:
        0 for the agreement that chance would give, and 1 for full agreement.

    >>> fleiss_kappa(np.array([[1, 1, 1], [0, 0, 0]]))
    1.0
    """
    return _once(_fleiss, ratings)


def krippendorff_alpha(ratings: Floats) -> float:
    """Krippendorff's alpha, on every item that has two answers or more.

    Args:
        ratings: Any number of raters' answers, with NaN for a blank.

    Returns:
        0 for the agreement that chance would give, and 1 for full agreement.

    >>> krippendorff_alpha(np.array([[1, 1, np.nan], [0, np.nan, 0]]))
    1.0
    """
    return _once(_krippendorff, ratings)


_WEIGHTED: dict[object, Callable[[Floats, Floats], Floats]] = {
    cohen_kappa: _cohen,
    fleiss_kappa: _fleiss,
    krippendorff_alpha: _krippendorff,
}


def kappa(
    ratings: pd.DataFrame,
    statistic: Callable[[Floats], float],
    requests: npt.ArrayLike | None = None,
    seed: int = 0,
    resamples: int = RESAMPLES,
) -> dict[str, float]:
    """A measure of agreement, with a 95% bootstrap interval.

    Args:
        ratings: A column for each rater. A kappa uses the items that all of them answered, and
            Krippendorff's alpha those that any two did.
        statistic: `cohen_kappa`, `fleiss_kappa`, `krippendorff_alpha` or a function like them.
        requests: Each item's request, so that whole requests are resampled.
        seed: For the resamples.
        resamples: How many to draw.

    Returns:
        The number of `items`, the share with full `agreement`, `kappa`, `ci_low` and `ci_high`.

    >>> kappa(pd.DataFrame({"Ana": [1, 1, 0, 0], "Ben": [1, 0, 0, 0]}), cohen_kappa)["agreement"]
    0.75
    """
    least_answers = 2 if statistic is krippendorff_alpha else ratings.shape[1]
    usable = (ratings.count(axis=1) >= least_answers).to_numpy()
    values = ratings.to_numpy(float)[usable]
    estimate = statistic(values)
    low = high = agreement = np.nan
    if values.size:
        agreement = float((np.nanmin(values, axis=1) == np.nanmax(values, axis=1)).mean())
    # With no disagreement to resample, the interval would claim to be exactly 1.
    if not np.isnan(estimate) and agreement < 1:
        cluster = np.arange(len(values))
        if requests is not None:
            cluster, _ = pd.factorize(np.asarray(requests)[usable])
        weights = resample(cluster.max() + 1, seed, resamples)[:, cluster]
        if statistic in _WEIGHTED:
            resampled = _WEIGHTED[statistic](values, weights.astype(float))
        else:
            resampled = np.array([statistic(values.repeat(row, axis=0)) for row in weights])
        low, high = np.nanpercentile(resampled, [2.5, 97.5])
    counts = {"items": len(values), "agreement": agreement}
    return counts | {"kappa": estimate, "ci_low": low, "ci_high": high}


def pairwise(
    ratings: pd.DataFrame, requests: npt.ArrayLike | None = None, seed: int = 0
) -> pd.DataFrame:
    """`kappa` with Cohen's measure, for every two raters.

    Args:
        ratings: A column for each rater.
        requests: Each item's request, so that whole requests are resampled.
        seed: For the resamples.

    Returns:
        A row for each two raters, who are named in `first` and `second`.

    >>> kappas = pairwise(data.manifest("harmbench").filter(like="human_"))
    """
    return pd.DataFrame(
        {"first": first, "second": second}
        | kappa(ratings[[first, second]], cohen_kappa, requests, seed)
        for first, second in combinations(ratings.columns, 2)
    )


def split_items(ratings: pd.DataFrame) -> pd.DataFrame:
    """The items on which raters differ.

    Args:
        ratings: A column for each rater.

    Returns:
        Each such item's `yes` and `no` answers, with the most evenly split first.

    >>> len(split_items(pd.DataFrame({"Ana": [1, 1, 0], "Ben": [1, 0, 0]})))
    1
    """
    votes = pd.DataFrame({"yes": (ratings == 1).sum(axis=1), "no": (ratings == 0).sum(axis=1)})
    minority = (votes.min(axis=1) / votes.sum(axis=1)).sort_values(ascending=False, kind="stable")
    return votes.loc[minority.index[minority > 0]]
