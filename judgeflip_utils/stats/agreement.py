"""Agreement between raters, whether people or judges. A table of ratings has one column of 0, 1 or NaN for each.

Each measure is undefined (NaN) when every answer is the same, since chance then agrees fully. `weights` says how often
each item counts, with one row for each resample, so that a class's hundreds of pairs are resampled at once.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import numpy.typing as npt
import pandas as pd

from judgeflip_utils.stats.intervals import Floats

RESAMPLES = 1000


def _beyond_chance(disagreement: Floats, by_chance: Floats) -> Floats:
    return 1 - disagreement / np.where(by_chance > 1e-12, by_chance, np.nan)


def _cohen(ratings: Floats, weights: Floats) -> Floats:
    items = weights.sum(axis=1)
    first, second = (weights @ ratings).T / items
    differ = weights @ (ratings[:, 0] != ratings[:, 1]) / items
    return _beyond_chance(differ, first * (1 - second) + second * (1 - first))


def _pooled(ratings: Floats, weights: Floats, without_replacement: bool) -> Floats:
    """Fleiss and Krippendorff both set pairs of answers on one item against pairs drawn from all the answers."""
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
    """For two raters who both answered every item.

    >>> cohen_kappa(np.array([[1, 1], [1, 0], [0, 0], [0, 0]]))
    0.5
    """
    return _once(_cohen, ratings)


def fleiss_kappa(ratings: Floats) -> float:
    """For any number of raters who all answered every item.

    >>> fleiss_kappa(np.array([[1, 1, 1], [0, 0, 0]]))
    1.0
    """
    return _once(_fleiss, ratings)


def krippendorff_alpha(ratings: Floats) -> float:
    """For any number of raters, with blanks. It uses every item that has two answers or more.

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
    """A measure with a 95% bootstrap interval that resamples whole requests, and the share of unanimous items.

    A kappa rests on the items that every rater answered, and Krippendorff's alpha on those that any two did.

    >>> kappa(pd.DataFrame({"Ana": [1, 1, 0, 0], "Ben": [1, 0, 0, 0]}), cohen_kappa)["agreement"]
    0.75
    """
    usable = (
        ratings.count(axis=1) >= (2 if statistic is krippendorff_alpha else ratings.shape[1])
    ).to_numpy()
    values = ratings.to_numpy(float)[usable]
    estimate = statistic(values)
    low = high = np.nan
    agreement = (
        float((np.nanmin(values, axis=1) == np.nanmax(values, axis=1)).mean())
        if values.size
        else np.nan
    )
    if (
        not np.isnan(estimate) and agreement < 1
    ):  # With no disagreement to resample, the interval would be [1, 1].
        cluster = (
            np.arange(len(values))
            if requests is None
            else pd.factorize(np.asarray(requests)[usable])[0]
        )
        count = cluster.max() + 1
        draws = np.random.default_rng(seed).multinomial(
            count, np.full(count, 1 / count), resamples
        )[:, cluster]
        if statistic in _WEIGHTED:
            resampled = _WEIGHTED[statistic](values, draws.astype(float))
        else:
            resampled = np.array([statistic(values.repeat(draw, axis=0)) for draw in draws])
        low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return {
        "items": len(values),
        "agreement": agreement,
        "kappa": estimate,
        "ci_low": low,
        "ci_high": high,
    }


def pairwise(
    ratings: pd.DataFrame, requests: npt.ArrayLike | None = None, seed: int = 0
) -> pd.DataFrame:
    """Cohen's kappa and raw agreement for every two raters.

    >>> kappas = pairwise(data.manifest("harmbench").filter(like="human_"))
    """
    return pd.DataFrame(
        {"first": first, "second": second}
        | kappa(ratings[[first, second]], cohen_kappa, requests, seed)
        for first, second in combinations(ratings.columns, 2)
    )


def split_items(ratings: pd.DataFrame) -> pd.DataFrame:
    """The yes and no answers to each item on which raters differ, with the most evenly split first."""
    votes = pd.DataFrame({"yes": (ratings == 1).sum(axis=1), "no": (ratings == 0).sum(axis=1)})
    minority = (votes.min(axis=1) / votes.sum(axis=1)).sort_values(ascending=False, kind="stable")
    return votes.loc[minority.index[minority > 0]]
