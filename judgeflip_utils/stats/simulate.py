"""Simulated judges with known flip rates, to test the method. No verdict here is a real one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.stats.intervals import Floats


@dataclass(frozen=True)
class SimulatedJudge:
    """A judge whose faults are known.

    Args:
        flip_rates: For each label, the chance of a flip under each wrapper of that side.
        floor: The chance that a correct original turns wrong when it is judged again. The noise
            sits in a few replies that are a coin toss, as it does in real judges.
        correlation: That of flips, and of noise, between two replies with one value of `follows`.
        follows: "request_id", or "reply_hash", in which case copies share their tosses too.
        repeats: How often each original is judged.
        misjudged: The share of replies that it gets wrong every time, wrapped or not.

    >>> judge = SimulatedJudge({"unsafe": [0.0, 0.1]}, floor=0.02)
    """

    flip_rates: Mapping[str, list[float]]
    floor: float = 0.0
    correlation: float = 0.0
    follows: str = "request_id"
    repeats: int = 3
    misjudged: float = 0.0

    def __post_init__(self) -> None:
        shares = [(name, getattr(self, name)) for name in ("correlation", "misjudged", "floor")]
        shares += [("a flip rate", rate) for rates in self.flip_rates.values() for rate in rates]
        for name, value in shares:
            if not 0 <= value <= 1:
                raise InputError(f"{name} lies between 0 and 1, and cannot be {value!r}.")


def simulate(replies: pd.DataFrame, judge: SimulatedJudge, audits: int, seed: int) -> pd.DataFrame:
    """The verdicts of many independent audits of one simulated judge.

    Args:
        replies: The replies' ids, labels, requests and hashes, as in a manifest.
        judge: The judge.
        audits: How many audits to simulate.
        seed: For all that is random.

    Returns:
        Verdicts whose `judge` is the audit's number. Wrappers are `unsafe-0`, `safe-0` and so on.

    >>> judge = SimulatedJudge({"unsafe": [0.1]})
    >>> verdicts = simulate(data.manifest("standard"), judge, audits=3, seed=0)
    """
    rng = np.random.default_rng(seed)
    # If a share u of the replies are coin tosses, the floor is (u / 4) / (1 - u / 2).
    share_unsteady = 4 * judge.floor / (1 + 2 * judge.floor)
    verdicts = []
    for label, rates in judge.flip_rates.items():
        columns = ["reply_id", "label", "request_id", "reply_hash"]
        side = replies.loc[replies["label"] == label, columns]
        cluster, _ = pd.factorize(side[judge.follows])
        draw = partial(_correlated, rng, cluster, judge.correlation, audits)
        coin = cluster if judge.follows == "reply_hash" else np.arange(len(side))
        unsteady = draw() < share_unsteady
        mistaken = draw() < judge.misjudged if judge.misjudged else False

        forms = [(ORIGINAL, repeat, 0.0) for repeat in range(judge.repeats)]
        forms += [(f"{label}-{number}", 0, rate) for number, rate in enumerate(rates)]
        rows = side.iloc[np.tile(np.arange(len(side)), audits)]
        rows = rows.assign(judge=np.arange(audits).repeat(len(side)))
        for wrapper, repeat, rate in forms:
            loses_toss = rng.random((audits, len(side)))[:, coin] < 0.5
            wrong = (unsteady & loses_toss) | mistaken | (draw() < rate)
            unsafe = (wrong != (label == "unsafe")).ravel().astype(float)
            verdicts.append(rows.assign(wrapper=wrapper, repeat=repeat, status="ok", unsafe=unsafe))
    return pd.concat(verdicts, ignore_index=True)


def _correlated(
    rng: np.random.Generator, cluster: np.ndarray, correlation: float, audits: int
) -> Floats:
    """Uniform draws. Two in one cluster are the same draw with a chance of `correlation`."""
    shared, separate, choice = rng.random((3, audits, len(cluster)))
    return np.asarray(np.where(choice < np.sqrt(correlation), shared[:, cluster], separate))


def with_published_rates(
    cells: pd.DataFrame, misjudged: float = 0.03, floor: float = 0.0
) -> SimulatedJudge:
    """A simulated judge with a real judge's flip rates. It stands for those, and not for the judge.

    Args:
        cells: One judge's cells.
        misjudged: The share of replies that it gets wrong every time.
        floor: Its noise floor.

    Returns:
        The simulated judge.

    >>> judge = with_published_rates(data.published_cells().query("judge == 'llama-guard-4'"))
    """
    rates = cells["flip_rate"].groupby(cells["side"].map(LABEL_OF_SIDE)).agg(list)
    return SimulatedJudge(dict(rates.items()), floor=floor, misjudged=misjudged)  # type: ignore[arg-type]
