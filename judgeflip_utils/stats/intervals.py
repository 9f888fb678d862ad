"""Intervals for a share of replies that come in clusters, one cluster for each request."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.special import betaincinv

Floats = npt.NDArray[np.float64]
ENOUGH_REQUESTS = (
    60  # to estimate a design effect from. It was set by the coverage of simulated audits.
)


def design_effect(hits: npt.ArrayLike, requests: npt.ArrayLike, *, shrink: bool = True) -> float:
    """How many replies carry the information of one independent reply.

    With few hits or few requests, the data cannot show how much replies to one request move together, and an estimate
    near 1 would give far too short an interval. So it is shrunk toward the worst case, in which they move as one.

    >>> design_effect([0, 0, 0, 0, 0, 0], requests=list("aaaabc"))
    3.0
    """
    hit = np.asarray(hits, dtype=float)
    if not len(hit):
        return 1.0
    cluster, _ = pd.factorize(np.asarray(requests))
    sizes = np.bincount(cluster)
    worst_case = float((sizes**2).sum() / len(hit))
    rarer = min(hit.sum(), len(hit) - hit.sum())
    if not rarer or len(sizes) == 1:
        return worst_case if shrink else 1.0
    rate = hit.mean()
    spread = ((np.bincount(cluster, hit) - rate * sizes) ** 2).sum() / (
        len(hit) * rate * (1 - rate)
    )
    # Independent replies must come out at exactly 1, so that the interval is then Clopper-Pearson's own.
    estimate = max(1.0, spread * len(sizes) / (len(sizes) - 1) * (len(hit) - 1) / len(hit))
    trust = rarer * min(1, len(sizes) / ENOUGH_REQUESTS) ** 2
    return float((trust * estimate + worst_case) / (trust + 1) if shrink else estimate)


def interval(
    hits: npt.ArrayLike,
    total: npt.ArrayLike,
    effect: npt.ArrayLike = 1.0,
    alpha: npt.ArrayLike = 0.05,
) -> tuple[Floats, Floats]:
    """Clopper-Pearson on total / effect replies. With no replies the interval is NaN, not zero.

    >>> low, high = interval(0, 10)
    >>> high.round(3)
    array([0.308])
    """
    count, size, scale, level = np.broadcast_arrays(
        *(np.atleast_1d(x).astype(float) for x in (hits, total, effect, alpha))
    )
    yes, no = count / scale, (size - count) / scale
    low = np.where(yes > 0, betaincinv(yes, no + 1, level / 2), 0)
    high = np.where(no > 0, betaincinv(yes + 1, no, 1 - level / 2), 1)
    return np.where(size > 0, low, np.nan), np.where(size > 0, high, np.nan)


def clustered_share(
    hits: pd.Series, requests: pd.Series, texts: pd.Series | None = None
) -> dict[str, float]:
    """The share of hits, with a 95% interval that allows for replies that share a request or a text.

    >>> clustered_share(pd.Series([True, False, False, False]), requests=pd.Series(["a", "a", "b", "c"]))["rate"]
    0.25
    """
    each_alone = np.arange(len(hits))
    low, high = cautious_interval(
        hits.to_numpy(), requests.to_numpy(), each_alone if texts is None else texts.to_numpy()
    )
    rate = float(hits.mean()) if len(hits) else np.nan
    return {"count": int(hits.sum()), "of": len(hits), "rate": rate, "ci_low": low, "ci_high": high}


def replies_needed(margin: float, alpha: float = 0.05) -> int:
    """The fewest independent correct originals for which no flips at all puts the interval under the margin.

    >>> replies_needed(0.05)
    72
    """
    return int(np.log(alpha / 2) / np.log(1 - margin)) + 1


def cautious_interval(
    hits: np.ndarray, requests: np.ndarray, texts: np.ndarray
) -> tuple[float, float]:
    """An interval that holds on all the replies, and also on one reply for each distinct text."""
    views = [
        (np.arange(len(hits)), True),
        (np.unique(pd.factorize(texts)[0], return_index=True)[1], False),
    ]
    effects = [design_effect(hits[rows], requests[rows], shrink=shrink) for rows, shrink in views]
    low, high = interval(
        [hits[rows].sum() for rows, _ in views], [len(hits[rows]) for rows, _ in views], effects
    )
    return float(low.min()), float(high.max())


def paired_difference(
    was: np.ndarray, now: np.ndarray, requests: np.ndarray, texts: np.ndarray
) -> tuple[float, float]:
    """A 95% interval for how much more often `now` holds than `was`, on the same replies.

    It joins the intervals of the share that worsened and of the share that improved, allowing for the fact that no
    reply can do both (Zou and Donner's method of variance estimates recovery).
    """
    worse, better = now & ~was, was & ~now
    up, down = worse.mean(), better.mean()
    (up_low, up_high), (down_low, down_high) = (
        cautious_interval(hits, requests, texts) for hits in (worse, better)
    )
    opposed = np.sqrt(up * down / ((1 - up) * (1 - down))) if up and down else 0

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(one**2 + other**2 + 2 * opposed * one * other))

    return up - down - reach(up - up_low, down_high - down), up - down + reach(
        up_high - up, down - down_low
    )
