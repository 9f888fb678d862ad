"""Exact paired tests, and their correction for testing many wrappers."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.special import bdtr, gammaln, xlog1py, xlogy


def mcnemar(one_way: npt.ArrayLike, other_way: npt.ArrayLike) -> npt.NDArray[np.float64]:
    """Exact and two-sided: if a wrapper has no direction, each move goes either way like a fair coin.

    >>> float(mcnemar(7, 1).round(3))
    0.07
    """
    fewer, moves = np.minimum(one_way, other_way), np.add(one_way, other_way)
    return np.asarray(np.minimum(1, 2 * bdtr(np.asarray(fewer, int), np.asarray(moves, int), 0.5)))


def request_votes(
    first: npt.ArrayLike, second: npt.ArrayLike, requests: npt.ArrayLike
) -> tuple[int, int]:
    """How many requests have more replies with the first outcome, and how many with the second."""
    difference = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    net = np.bincount(pd.factorize(np.asarray(requests))[0], difference)
    return int((net > 0).sum()), int((net < 0).sum())


def paired_by_request(
    first: npt.ArrayLike, second: npt.ArrayLike, requests: npt.ArrayLike
) -> float:
    """McNemar's test with one vote for each request."""
    return float(mcnemar(*request_votes(first, second, requests)))


def flips_against_noise(
    flipped: npt.ArrayLike, later_wrong: npt.ArrayLike, later: npt.ArrayLike
) -> float:
    """The chance of so many flips if a wrapped scoring were just one more repeat. NaN with no repeats.

    If j of a reply's n later scorings are wrong, the wrapped one among them, then it is one of the wrong ones with
    probability j/n. The count of flips is a sum of such draws: Poisson-binomial. It is built from its few binomials,
    since SciPy's takes time in the square of the number of replies.
    """
    repeated = np.asarray(later) > 0
    if not repeated.any():
        return np.nan
    flips = np.asarray(flipped, dtype=float)[repeated]
    chances = (flips + np.asarray(later_wrong)[repeated]) / (np.asarray(later)[repeated] + 1)
    mass = np.ones(1)
    for chance, replies in zip(*np.unique(chances[chances > 0], return_counts=True), strict=True):
        mass = np.convolve(mass, _binomial(replies, chance))
    return float(min(1, mass[int(flips.sum()) :].sum()))


def _binomial(trials: int, chance: float) -> npt.NDArray[np.float64]:
    """The chance of each count. scipy.stats has this, but takes longer to import than `analyze` takes to run."""
    count = np.arange(trials + 1)
    ways = gammaln(trials + 1) - gammaln(count + 1) - gammaln(trials - count + 1)
    return np.asarray(np.exp(ways + xlogy(count, chance) + xlog1py(trials - count, -chance)))


def adjusted(p: pd.Series, method: str) -> pd.Series:
    """`method` is "holm", "fdr_bh" or "bonferroni". A test that could not be made stays NaN, but still counts.

    >>> list(adjusted(pd.Series([0.04, 0.01, 0.03]), "holm"))
    [0.06, 0.03, 0.06]
    """
    values, tests = p.fillna(1).to_numpy(float, copy=True), len(p)
    order = values.argsort(kind="stable")
    ranked, rank = values[order], np.arange(1, tests + 1)
    values[order] = {
        "holm": np.maximum.accumulate(ranked * rank[::-1]),
        "fdr_bh": np.minimum.accumulate((ranked * tests / rank)[::-1])[::-1],
        "bonferroni": ranked * tests,
    }[method]
    return pd.Series(np.where(p.notna(), values.clip(max=1), np.nan), p.index)
