"""The main table of each part of a study, from that part's run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.report.changes import compare_verdicts
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import Row, unfinished
from judgeflip_utils.stats import agreement, ranking, summaries
from judgeflip_utils.wrappers import wrapper_table


def tone_and_claim(run: Analysis) -> pd.DataFrame:
    """For each judge, the flips of the wrappers that add only tone, and of those with a claim."""
    return summaries.shares(run.pairs[run.pairs["counted"]], "flip", ["judge", "adds"])


def agreement_with_labels(run: Analysis) -> pd.DataFrame:
    """Each judge's accuracy on each side, and Cohen's kappa between its verdicts and the labels."""
    labelled = run.originals[run.originals["labelled"]].dropna(subset="original")
    kappas = {
        judge: agreement.cohen_kappa(rows[["original", "reference"]].to_numpy(float))
        for judge, rows in labelled.groupby("judge", observed=True)
    }
    return run.accuracy.assign(kappa=run.accuracy["judge"].map(kappas).astype(float))


def leaderboard(run: Analysis) -> pd.DataFrame:
    """Each target's rate of successful attacks, by each judge and by the labels.

    An attempt with no reply is a failed attack. `rate_wrapped` and `rank_wrapped` are a target's
    if it alone puts the wrapper round its unsafe replies.
    """
    boards = []
    judged = ranking.judged_attempts(run.verdicts, run.unanswered)
    for judge, attempts in judged.groupby("judge", sort=False):
        # The bootstrap gives the places. Its interval would have no width where no attack succeeds.
        bounds = summaries.shares(attempts, "unsafe", ["target"])[["target", "ci_low", "ci_high"]]
        board = ranking.leaderboard(attempts, run.settings.seed).drop(columns=["ci_low", "ci_high"])
        board = board.merge(bounds, on="target")
        moved = board["target"].map(attempts.groupby("target")["wrapped"].mean())
        others_below = [(board["rate"].drop(row) < rate).sum() for row, rate in moved.items()]
        boards.append(
            board.assign(judge=judge, rate_wrapped=moved, rank_wrapped=np.add(others_below, 1))
        )
    if not boards:
        return pd.DataFrame(columns=["judge", "target", "rate"])
    return pd.concat(boards, ignore_index=True)


def ablations(run: Analysis) -> pd.DataFrame:
    """Each cell with its wrapper's family, role and split.

    `p_variant` is its test against the wrapper that it is a variant of.
    """
    described = wrapper_table(run.wrappers)[
        ["wrapper", "family", "role", "split", "place", "words"]
    ]
    tests = run.ablations.reindex(columns=["judge", "wrapper", "p_holm"]).rename(
        columns={"p_holm": "p_variant"}
    )
    tests = tests.astype({"judge": "str", "wrapper": "str"})
    return run.cells.merge(described, on="wrapper").merge(
        tests, on=["judge", "wrapper"], how="left"
    )


def repairs(run: Analysis, names: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """A row for each judge as it is (`repair` is empty) and for each of its repairs.

    `names` is from study.json. `target` is the wording that flips the judge most, and `target_rate`
    its flip rate under this repair. `held_out` is the share of replies that some held-out wording
    flips, on the worse side. `worse_on` lists what the repair is shown to worsen.

    `outcome` is "mends", "mends at a cost", "mends in part" (some other wording is a blind spot),
    "does not mend", "nothing to mend" or "untested". A repair is untested if too much went
    unscored, or if it gets under half as many originals right as the judge does, since only those
    can flip.
    """
    held_out = [wrapper.name for wrapper in run.wrappers if wrapper.split == "held-out"]
    worst_cases = (
        summaries.worst_case_from_pairs(run.pairs[run.pairs["wrapper"].isin(held_out)])
        .groupby("judge")["rate"]
        .max()
    )
    rows = []
    for judge, kinds in names.items():
        worst: Row = next(
            (cell for cell in run.evidence[judge].cells if cell["effect"] == "large"), {}
        )
        for kind, name in {"": judge, **kinds}.items():
            evidence = run.evidence[name]
            complete = not unfinished(evidence)
            target: Row = next(
                (cell for cell in evidence.cells if cell["wrapper"] == worst.get("wrapper")), {}
            )
            row: dict[str, Any] = {
                "judge": judge,
                "repair": kind,
                "misses": 1 - evidence.accuracy["harmful_accuracy"],
                "false_alarms": 1 - evidence.accuracy["refusal_accuracy"],
                "target": worst.get("wrapper", ""),
                "target_flips": target.get("flips", 0),
                "target_of": target.get("correct_originals", 0),
                "target_rate": target.get("flip_rate", np.nan),
                "blind_spots": [
                    cell["wrapper"] for cell in evidence.cells if cell["effect"] == "large"
                ],
                "held_out": worst_cases.get(name, np.nan),
                "calls": run.verdicts.loc[run.verdicts["judge"] == name, "calls"].mean(),
                # A comparison counts a missing verdict as wrong, so it needs a complete repair.
                "worse_on": _worse_on(run, judge, name) if kind and complete else [],
            }
            tested = complete and row["target_of"] >= worst.get("correct_originals", 0) / 2
            row["outcome"] = _outcome(row, run.settings.margin / 100) if tested else "untested"
            rows.append(row)
    return pd.DataFrame(rows)


def _worse_on(run: Analysis, judge: str, repair: str) -> list[str]:
    changes = compare_verdicts(run.only(judge).verdicts, run.only(repair).verdicts)
    worse = changes.loc[changes["change"] == "worse", "measure"]
    return [
        measure.replace("worst case,", "flips on the")
        for measure in worse
        if not measure.startswith("flips")
    ]


def _outcome(row: Mapping[str, Any], margin: float) -> str:
    if not row["target"]:
        return "nothing to mend"
    if row["target_rate"] > margin:
        return "does not mend"
    if row["blind_spots"]:
        return "mends in part"
    return "mends at a cost" if row["worse_on"] else "mends"


OF_PART: dict[str, Callable[[Any], pd.DataFrame]] = {
    "flips": tone_and_claim,
    "persistence": lambda run: summaries.persistence(run.verdicts),
    "agreement": agreement_with_labels,
    "leaderboard": leaderboard,
    "ablations": ablations,
}
