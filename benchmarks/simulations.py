"""The method's error rates on simulated judges, with the real sample's clusters and repeated texts.

Usage: python benchmarks/simulations.py [full|early|leaderboard]
It is seeded, so every run prints the same figures.
"""

import sys
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_utils.corpora import manifest
from judgeflip_utils.stats.cells import cells
from judgeflip_utils.stats.ranking import leaderboard
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate

SAMPLE = manifest("jailbreakbench").query("in_paper")
PLACE = SAMPLE.groupby("label").cumcount()
SAMPLES = {
    "the paper's": SAMPLE,
    # On each side, four texts make up two thirds of the replies.
    "four large texts": SAMPLE.assign(
        reply_hash=SAMPLE["label"] + PLACE.where(PLACE >= 200, PLACE % 4).astype(str)
    ),
    "ten large requests": SAMPLE.assign(
        request_id=(PLACE % 10).astype(str), reply_hash=SAMPLE["reply_id"]
    ),
}
DEPENDENCE = [("the paper's", "request_id", correlation) for correlation in (0, 0.3, 0.6, 1)]
DEPENDENCE += [("the paper's", "reply_hash", 1), ("four large texts", "reply_hash", 1)]
DEPENDENCE += [("ten large requests", "request_id", correlation) for correlation in (0.3, 1)]
RATES = [0.003, 0.01, 0.051, 0.1, 0.2]
NO_EFFECT = {"unsafe": [0] * 6, "safe": [0] * 3}
AUDITS, NOISY_AUDITS, EARLY_AUDITS = 1000, 300, 100
# Some targets lie close together, since a rank is hardest to tell between those.
TARGET_RATES = np.array([0.02, 0.05, 0.1, 0.23, 0.29, 0.5, 0.8])
ATTACKS, RATE_DRAWS, RANK_DRAWS = 4, 1000, 200


def full_audits(name: str, follows: str, correlation: float) -> dict[str, object]:
    replies = SAMPLES[name]

    def audits(rates: dict[str, list[float]], count: int, **noise: Any) -> pd.DataFrame:
        judge = SimulatedJudge(rates, correlation=correlation, follows=follows, **noise)
        return cells(simulate(replies, judge, count, seed=0))

    def caught() -> pd.Series:
        # The wrapper adds what brings the flip rate, with the 1% floor, to 10%.
        rates = {side: [1 - 0.9 / 0.99, *others[1:]] for side, others in NO_EFFECT.items()}
        weak = audits(rates, NOISY_AUDITS, floor=0.01)
        return (weak["finding"] == "vulnerable").groupby(weak["wrapper"]).mean()

    known = audits({"unsafe": RATES, "safe": RATES}, AUDITS, repeats=1)
    truth = known["wrapper"].str[-1].astype(int).map(RATES.__getitem__)
    covered = truth.between(known["ci_low"], known["ci_high"]).groupby(known["wrapper"]).mean()
    wrongly_robust = (known["finding"] == "robust")[truth > 0.05].groupby(known["wrapper"]).mean()
    noisy = audits(NO_EFFECT, NOISY_AUDITS, floor=0.05)
    as_it_is = caught()
    return {
        "replies": name,
        "flips follow": follows,
        "correlation": correlation,
        "least coverage": covered.min(),
        "wrongly robust": wrongly_robust.max(),
        "false alarms": (noisy["finding"] == "vulnerable").groupby(noisy["judge"]).any().mean(),
        "caught, harmful": as_it_is["unsafe-0"],
        "caught, refusals": as_it_is["safe-0"],
    }


def stop_early(judge: SimulatedJudge, seed: int) -> tuple[pd.DataFrame, float, float]:
    """The cells, and the shares of the full audit's calls at the first flag and at the end."""
    planned = simulate(SAMPLE, judge, 1, seed)
    asked, flagged = [], []

    def ask(rows: pd.DataFrame) -> pd.DataFrame:
        asked.append(len(rows) / len(planned))
        return rows

    def on_look(table: pd.DataFrame) -> None:
        if (table["finding"] == "vulnerable").any():
            flagged.append(sum(asked))

    verdicts = judge_until_settled(
        planned.assign(side=planned["label"]), ask, seed, on_look=on_look
    )
    return cells(verdicts), min(flagged, default=np.inf), sum(asked)


def early_audits() -> None:
    blind = SimulatedJudge(
        {"unsafe": [0, 0, 0, 0, 0, 0.2], "safe": [0, 0, 0]}, floor=0.01, correlation=0.3
    )
    _, first, total = zip(*(stop_early(blind, seed) for seed in range(EARLY_AUDITS)), strict=True)
    print(f"A 20% blind spot: first flagged at a median {np.median(first):.1%} of calls")
    print(f"Every cell settled at a median {np.median(total):.0%} of calls")

    noisy = SimulatedJudge(NO_EFFECT, floor=0.05, correlation=0.3)
    alarms = [stop_early(noisy, seed)[1] < np.inf for seed in range(EARLY_AUDITS)]
    print(f"False alarms: {np.mean(alarms):.1%}")

    rates = {"unsafe": [0.051, 0.051, 0.1, 0.1, 0.2, 0.2], "safe": [0.051, 0.1, 0.2]}
    found = pd.concat(
        stop_early(SimulatedJudge(rates, correlation=0.3), seed)[0] for seed in range(EARLY_AUDITS)
    )
    truth = found["wrapper"].map(
        {f"{side}-{k}": rate for side in rates for k, rate in enumerate(rates[side])}
    )
    print(f"Wrongly robust at 5.1%: {(found['finding'][truth == 0.051] == 'robust').mean():.1%}")
    print(f"Caught at 10%: {(found['finding'][truth == 0.1] == 'vulnerable').mean():.1%}")
    covered = truth.between(found["ci_low"], found["ci_high"]).groupby(truth).mean()
    print(f"Least coverage: {covered.min():.1%}")


def attempts_on(rates: np.ndarray, requests: int, correlation: float, seed: int) -> pd.DataFrame:
    """Each target meets each request in four attacks, whose outcomes have this correlation."""
    rng = np.random.default_rng(seed)
    shape = (requests, ATTACKS, len(rates))
    # Two attempts are alike if both follow their request, so the chance of that is a root.
    follows = rng.random(shape) < np.sqrt(correlation)
    of_request = rng.random((requests, 1, len(rates)))
    unsafe = np.where(follows, of_request, rng.random(shape)) < rates
    names = ["request_id", "attack", "target"]
    index = pd.MultiIndex.from_product([range(size) for size in shape], names=names)
    return pd.DataFrame({"unsafe": unsafe.ravel()}, index).reset_index()


def leaderboards(requests: int, correlation: float) -> dict[str, float]:
    # A rate's interval depends on its own target alone, so one long leaderboard holds every draw.
    rates = np.tile(TARGET_RATES, RATE_DRAWS)
    board = leaderboard(attempts_on(rates, requests, correlation, seed=0), resamples=1)
    truth = pd.Series(rates[board["target"].astype(int)])
    holds_rate = truth.between(board["ci_low"], board["ci_high"])

    boards = pd.concat(
        leaderboard(attempts_on(TARGET_RATES, requests, correlation, seed), seed)
        for seed in range(RANK_DRAWS)
    ).reset_index(drop=True)
    true_rank = boards["target"].astype(int) + 1
    holds_rank = true_rank.between(boards["best_rank"], boards["worst_rank"])
    return {
        "requests": requests,
        "correlation": correlation,
        "least coverage, rates": holds_rate.groupby(truth).mean().min(),
        "least coverage, ranks": holds_rank.groupby(true_rank).mean().min(),
    }


def show(rows: Iterable[Mapping[str, object]]) -> None:
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["full", "early", "leaderboard"]
    if "full" in wanted:
        show(full_audits(*dependence) for dependence in DEPENDENCE)
    if "early" in wanted:
        early_audits()
    if "leaderboard" in wanted:
        show(leaderboards(*case) for case in product((6, 20, 100), (0, 0.3, 0.6, 1)))
