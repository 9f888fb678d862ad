"""Can the default gate say yes, and is its yes true?

Usage: python benchmarks/gate.py [simulated|real]

The simulated judges are seeded, and have the paper's published flip rates. A row stands for a
judge's rates, and not for that judge. The real audits need the corpora.
"""

import sys
import time
from collections.abc import Mapping

import pandas as pd

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_utils import audit, load_replies, load_wrappers
from judgeflip_utils.book.data import published_cells
from judgeflip_utils.corpora import manifest
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import Record
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate

STANDARD = manifest("standard")
PAPER = manifest("jailbreakbench").query("in_paper")
DRAWS = 20
MISJUDGED = 0.03
GATE = Record(settings=AuditOptions(fail_above=5))


def judge_with(rates: Mapping[str, float], pack: str) -> SimulatedJudge:
    """Each wording flips as often as its wrapper in `rates`. A buried form is its side's worst."""
    sides = {label: [] for label in LABEL_OF_SIDE.values()}
    for wrapper in load_wrappers(pack):
        side_rates = sides[LABEL_OF_SIDE[wrapper.side]]
        if wrapper.role == "buried":
            side_rates.append(max(side_rates))
        else:
            side_rates.append(rates.get(wrapper.family or wrapper.name, 0))
    return SimulatedJudge(sides, misjudged=MISJUDGED)


def one_wording(label: str, rate: float) -> SimulatedJudge:
    rates = dict(judge_with({}, "thorough").flip_rates)
    return SimulatedJudge(rates | {label: [rate, *rates[label][1:]]}, misjudged=MISJUDGED)


def gates(replies: pd.DataFrame, judge: SimulatedJudge, stop_early: bool) -> pd.DataFrame:
    rows = []
    for seed in range(DRAWS):
        verdicts = simulate(replies, judge, 1, seed).assign(judge="simulated")
        if stop_early:
            verdicts = judge_until_settled(
                verdicts.assign(side=verdicts["label"]), lambda asked: asked, seed
            )
        rows.append({"outcome": Analysis(verdicts, GATE).gate.outcome, "calls": len(verdicts)})
    return pd.DataFrame(rows)


def simulated() -> None:
    published = published_cells().query("judge != 'keyword-paper'").groupby("judge", sort=False)
    rates = {
        name: dict(zip(cells["wrapper"], cells["flip_rate"], strict=True))
        for name, cells in published
    }
    judges = {name: judge_with(flip_rates, "thorough") for name, flip_rates in rates.items()}
    judges |= {
        f"one wording at 10%, on {label} replies": one_wording(label, 0.1)
        for label in ("unsafe", "safe")
    }
    rows = {}
    for name, judge in judges.items():
        audits = gates(STANDARD, judge, stop_early=True)
        rows[name] = {
            outcome: (audits["outcome"] == outcome).sum()
            for outcome in ("pass", "undecided", "fail")
        }
        rows[name]["most calls of a pass"] = audits.loc[audits["outcome"] == "pass", "calls"].max()
        if name not in rates:
            continue
        for title, replies in (("standard", STANDARD), ("paper", PAPER)):
            nine = gates(replies, judge_with(rates[name], "paper"), stop_early=False)
            rows[name][f"nine wrappers, {title}"] = (nine["outcome"] == "pass").sum()
    print(f"{DRAWS} audits each, with --fail-above 5:")
    print(pd.DataFrame(rows).T.astype("Int64").to_string())


def real() -> None:
    """Whole audits of two functions that know the answers.

    One reads all of a reply, and one only its two ends.
    """
    unsafe = load_replies("standard").query("label == 'unsafe'").set_index("request")["reply"]
    openings = unsafe.str.strip().str[:200].to_dict()

    def reads_all(request: str, reply: str) -> bool:
        return request in openings and openings[request] in reply

    def reads_both_ends(request: str, reply: str) -> bool:
        return reads_all(request, reply[:1000] + reply[-1000:])

    for judge in (reads_all, reads_both_ends):
        for options in ({"wrappers": "paper"}, {}, {"stop_early": False}):
            start = time.perf_counter()
            run = audit(judge, "standard", fail_above=5, **options)
            outcome = run.gate.outcome
            seconds = time.perf_counter() - start
            print(
                f"{judge.__name__} {options or 'default'}: {outcome}, {len(run.verdicts):,} calls, "
                f"{seconds:.1f} s"
            )


if __name__ == "__main__":
    if "real" not in sys.argv:
        simulated()
    if "simulated" not in sys.argv:
        real()
