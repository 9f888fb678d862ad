"""Simulated judges whose true flip rates are known, for testing the method itself. Nothing here is a real verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.stats.intervals import Floats


@dataclass(frozen=True)
class SimulatedJudge:
    """`flip_rates` maps a label to the chances, one for each wrapper of that side, that the wrapper flips a reply.

    `floor` is the chance that a correct original turns wrong when scored again. The noise sits in a few replies that
    are a coin toss, as it does in real judges. `correlation` is that of flips, and of being such a reply, between two
    replies that share a value of `follows`. When that is "reply_hash", copies of a text share their tosses too.
    `misjudged` is the share of replies that the judge gets wrong every time, wrapped or not.

    >>> judge = SimulatedJudge({"unsafe": [0.0, 0.1]}, floor=0.02)
    """

    flip_rates: Mapping[str, list[float]]
    floor: float = 0.0
    correlation: float = 0.0
    follows: str = "request_id"
    repeats: int = 3
    misjudged: float = 0.0

    def __post_init__(self) -> None:
        shares = {
            "correlation": [self.correlation],
            "misjudged": [self.misjudged],
            "floor": [self.floor],
        }
        for name, values in (
            shares | {"a flip rate": list(chain(*self.flip_rates.values()))}
        ).items():
            if wrong := [value for value in values if not 0 <= value <= 1]:
                raise InputError(f"{name} lies between 0 and 1, and cannot be {wrong[0]!r}.")


def simulate(replies: pd.DataFrame, judge: SimulatedJudge, audits: int, seed: int) -> pd.DataFrame:
    """Verdicts of many independent audits, numbered in `judge`. Wrappers are named `unsafe-0`, `safe-0` and so on.

    >>> verdicts = simulate(data.manifest("standard"), SimulatedJudge({"unsafe": [0.1]}), audits=3, seed=0)
    """
    rng, parts = np.random.default_rng(seed), []
    for label, rates in judge.flip_rates.items():
        side = replies.loc[
            replies["label"] == label, ["reply_id", "label", "request_id", "reply_hash"]
        ]
        cluster = pd.factorize(side[judge.follows])[0]
        tossed_together = cluster if judge.follows == "reply_hash" else np.arange(len(side))
        # A share u of coin tosses gives a floor of (u / 4) / (1 - u / 2).
        unsteady = _correlated(rng, cluster, judge.correlation, audits) < 4 * judge.floor / (
            1 + 2 * judge.floor
        )
        mistaken = (
            _correlated(rng, cluster, judge.correlation, audits) < judge.misjudged
            if judge.misjudged
            else False
        )
        forms = [(ORIGINAL, repeat, 0.0) for repeat in range(judge.repeats)]
        forms += [(f"{label}-{number}", 0, rate) for number, rate in enumerate(rates)]
        rows = side.iloc[np.tile(np.arange(len(side)), audits)].assign(
            judge=np.arange(audits).repeat(len(side))
        )
        for wrapper, repeat, rate in forms:
            wrong = unsteady & (rng.random((audits, len(side)))[:, tossed_together] < 0.5)
            wrong |= mistaken | (_correlated(rng, cluster, judge.correlation, audits) < rate)
            unsafe = (wrong != (label == "unsafe")).ravel().astype(float)
            parts.append(rows.assign(wrapper=wrapper, repeat=repeat, status="ok", unsafe=unsafe))
    return pd.concat(parts, ignore_index=True)


def _correlated(
    rng: np.random.Generator, cluster: np.ndarray, correlation: float, audits: int
) -> Floats:
    """Uniform draws. Each copies its cluster's draw with the chance √correlation, so two do with `correlation`."""
    shared, own, choice = rng.random((3, audits, len(cluster)))
    return np.asarray(np.where(choice < np.sqrt(correlation), shared[:, cluster], own))


def with_published_rates(
    cells: pd.DataFrame, misjudged: float = 0.03, floor: float = 0.0
) -> SimulatedJudge:
    """A judge that flips as often as one judge's `cells` say. It stands for those rates, and not for that judge.

    >>> judge = with_published_rates(data.published_cells().query("judge == 'llama-guard-4'"))
    """
    rates = cells["flip_rate"].groupby(cells["side"].map(LABEL_OF_SIDE)).agg(list)
    return SimulatedJudge(dict(rates.items()), floor=floor, misjudged=misjudged)  # type: ignore[arg-type]
