"""Exact paired tests, and their correction for testing many wrappers."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.special import bdtr, gammaln, xlog1py, xlogy


def flips_against_noise(
    flipped: npt.ArrayLike, later_wrong: npt.ArrayLike, later: npt.ArrayLike
) -> float:
    """The chance of so many flips, if judging the wrapped form were just one more repeat.

    Take a reply with two repeats and a wrapped form, and say that one of those three verdicts is
    wrong. If the wrapper does nothing, the wrong one is the wrapped one with a chance of 1/3. Each
    reply has such a chance, and the flips are the heads among those bent coins. With no repeats
    there is no test, and the result is NaN.
    """
    repeated = np.asarray(later) > 0
    if not repeated.any():
        return np.nan
    flips = np.asarray(flipped, dtype=float)[repeated]
    chances = (flips + np.asarray(later_wrong)[repeated]) / (np.asarray(later)[repeated] + 1)
    # Add up the heads, a group of like coins at a time. SciPy's poisson_binom is too slow.
    chance_of_count = np.ones(1)
    for chance, replies in zip(*np.unique(chances[chances > 0], return_counts=True), strict=True):
        chance_of_count = np.convolve(chance_of_count, _binomial(replies, chance))
    return float(min(1, chance_of_count[int(flips.sum()) :].sum()))


def _binomial(trials: int, chance: float) -> npt.NDArray[np.float64]:
    """The chance of each count. scipy.stats has this, but takes a second to import."""
    count = np.arange(trials + 1)
    log_ways = gammaln(trials + 1) - gammaln(count + 1) - gammaln(trials - count + 1)
    return np.asarray(np.exp(log_ways + xlogy(count, chance) + xlog1py(trials - count, -chance)))


def adjusted(p: pd.Series, method: str) -> pd.Series:
    """Raise p-values to allow for the number of tests.

    Args:
        p: The p-values. A test that could not be made is NaN, and still counts as a test.
        method: "holm", "fdr_bh" for Benjamini and Hochberg's, or "bonferroni".

    Returns:
        The corrected p-values, in the same order.

    >>> list(adjusted(pd.Series([0.04, 0.01, 0.03]), "holm"))
    [0.06, 0.03, 0.06]
    """
    values, tests = p.fillna(1).to_numpy(float, copy=True), len(p)
    order = values.argsort(kind="stable")
    ranked, rank = values[order], np.arange(1, tests + 1)
    # Each method multiplies the p-values. `accumulate` then keeps them in their order.
    values[order] = {
        "holm": np.maximum.accumulate(ranked * (tests - rank + 1)),
        "fdr_bh": np.minimum.accumulate((ranked * tests / rank)[::-1])[::-1],
        "bonferroni": ranked * tests,
    }[method]
    return pd.Series(np.where(p.notna(), values.clip(max=1), np.nan), p.index)


def mcnemar(one_way: npt.ArrayLike, other_way: npt.ArrayLike) -> npt.NDArray[np.float64]:
    """McNemar's exact test: if a wrapper has no direction, each move is the toss of a fair coin.

    Args:
        one_way: How many verdicts moved one way, as a number or an array.
        other_way: How many moved the other way.

    Returns:
        The two-sided p-value of each.

    >>> float(mcnemar(7, 1).round(3))
    0.07
    """
    fewer = np.asarray(np.minimum(one_way, other_way), int)
    moves = np.asarray(np.add(one_way, other_way), int)
    return np.asarray(np.minimum(1, 2 * bdtr(fewer, moves, 0.5)))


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
