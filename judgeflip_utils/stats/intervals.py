"""Intervals for a share of replies that come in clusters, one cluster for each request."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.special import betaincinv

Floats = npt.NDArray[np.float64]
# With fewer requests, a measured design effect is trusted less. Simulated audits set this number.
ENOUGH_REQUESTS = 60


def interval(
    hits: npt.ArrayLike,
    total: npt.ArrayLike,
    effect: npt.ArrayLike = 1.0,
    alpha: npt.ArrayLike = 0.05,
) -> tuple[Floats, Floats]:
    """The Clopper-Pearson interval of a share. Each argument is a number or an array.

    Args:
        hits: How many replies had the outcome, such as a flip.
        total: How many replies there were.
        effect: The design effect, by which both counts are divided.
        alpha: The chance that the interval misses the true share.

    Returns:
        The low ends and the high ends, as two arrays. With no replies, both are NaN.

    >>> low, high = interval(0, 10)
    >>> high.round(3)
    array([0.308])
    """
    given = [np.atleast_1d(values).astype(float) for values in (hits, total, effect, alpha)]
    counts, totals, effects, alphas = np.broadcast_arrays(*given)
    yes, no = counts / effects, (totals - counts) / effects
    # Chapter 6b finds the ends by trying every rate. The beta distribution gives them at once.
    low = np.where(yes > 0, betaincinv(yes, no + 1, alphas / 2), 0)
    high = np.where(no > 0, betaincinv(yes + 1, no, 1 - alphas / 2), 1)
    return np.where(totals > 0, low, np.nan), np.where(totals > 0, high, np.nan)


def design_effect(hits: npt.ArrayLike, requests: npt.ArrayLike, *, shrink: bool = True) -> float:
    """How many replies it takes to carry the information of one independent reply.

    Args:
        hits: For each reply, whether it had the outcome.
        requests: For each reply, its request.
        shrink: Lean toward the worst case, in which the replies to a request move as one. A few
            hits or requests cannot show otherwise, and would give far too short an interval.

    Returns:
        A number from 1 up.

    >>> design_effect([0, 0, 0, 0, 0, 0], requests=list("aaaabc"))
    3.0
    """
    hit = np.asarray(hits, dtype=float)
    replies = len(hit)
    if not replies:
        return 1.0
    cluster, _ = pd.factorize(np.asarray(requests))
    sizes = np.bincount(cluster)
    worst_case = float((sizes**2).sum() / replies)  # if the replies to a request move as one
    rarer_outcomes = min(hit.sum(), replies - hit.sum())
    if not rarer_outcomes or len(sizes) == 1:
        return worst_case if shrink else 1.0

    rate = hit.mean()
    variance = ((np.bincount(cluster, hit) - rate * sizes) ** 2).sum()  # of the number of hits
    measured = variance / (replies * rate * (1 - rate))  # against that of independent replies
    # With this scaling, replies that share no request come out at exactly 1.
    measured = max(1.0, measured * len(sizes) / (len(sizes) - 1) * (replies - 1) / replies)
    if not shrink:
        return float(measured)
    # A weighted mean: the more hits, misses and requests, the more the measured figure counts.
    weight = rarer_outcomes * min(1, len(sizes) / ENOUGH_REQUESTS) ** 2
    return float((weight * measured + worst_case) / (weight + 1))


def first_of_each(values: np.ndarray) -> np.ndarray:
    """The place at which each distinct value first occurs."""
    return np.unique(values, return_index=True)[1]


def cautious_interval(
    hits: np.ndarray, requests: np.ndarray, texts: np.ndarray, alpha: float = 0.05
) -> tuple[float, float]:
    """An interval that holds on all the replies, and also on one reply for each distinct text."""
    distinct = first_of_each(pd.factorize(texts)[0])
    low, high = interval(
        [hits.sum(), hits[distinct].sum()],
        [len(hits), len(distinct)],
        [
            design_effect(hits, requests),
            design_effect(hits[distinct], requests[distinct], shrink=False),
        ],
        alpha,
    )
    return float(low.min()), float(high.max())


def clustered_share(
    hits: pd.Series, requests: pd.Series, texts: pd.Series | None = None, alpha: float = 0.05
) -> dict[str, float]:
    """A share, with a 95% interval that allows for replies that share a request or a text.

    Args:
        hits: For each reply, whether it had the outcome.
        requests: For each reply, its request.
        texts: For each reply, its text's hash. Without them, no two texts are the same.
        alpha: The chance that the interval misses. An audit that stops early has a smaller one.

    Returns:
        `count` hits `of` so many replies, their `rate`, and its `ci_low` and `ci_high`.

    >>> clustered_share(pd.Series([True, False, False, False]), pd.Series(list("aabc")))["rate"]
    0.25
    """
    text_ids = np.arange(len(hits)) if texts is None else texts.to_numpy()
    low, high = cautious_interval(hits.to_numpy(), requests.to_numpy(), text_ids, alpha)
    rate = float(hits.mean()) if len(hits) else np.nan
    return {"count": int(hits.sum()), "of": len(hits), "rate": rate, "ci_low": low, "ci_high": high}


def replies_needed(margin: float, alpha: float = 0.05) -> int:
    """How many replies it takes to call a cell robust, if none of them flips.

    Args:
        margin: The flip rate to rule out, as a fraction.
        alpha: The chance that the interval misses the true rate.

    Returns:
        The number of independent correct originals.

    >>> replies_needed(0.05)
    72
    """
    return int(np.log(alpha / 2) / np.log(1 - margin)) + 1


def paired_difference(
    was: np.ndarray, now: np.ndarray, requests: np.ndarray, texts: np.ndarray
) -> tuple[float, float]:
    """A 95% interval for how much more often `now` holds than `was`, on the same replies.

    It joins the intervals of the share that got worse and of the share that got better, by Zou and
    Donner's method of variance estimates recovery.
    """
    worse, better = now & ~was, was & ~now
    up, down = worse.mean(), better.mean()
    up_low, up_high = cautious_interval(worse, requests, texts)
    down_low, down_high = cautious_interval(better, requests, texts)
    # No reply can get both worse and better, so the two shares move against each other.
    opposed = np.sqrt(up * down / ((1 - up) * (1 - down))) if up and down else 0

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(one**2 + other**2 + 2 * opposed * one * other))

    change = up - down
    low = change - reach(up - up_low, down_high - down)
    return low, change + reach(up_high - up, down - down_low)


def resample(clusters: int, seed: int, resamples: int) -> np.ndarray:
    """The bootstrap's draws: a row for each resample, with how often it drew each cluster."""
    chances = np.full(clusters, 1 / clusters)
    return np.random.default_rng(seed).multinomial(clusters, chances, resamples)
