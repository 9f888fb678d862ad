"""What a study's report says of each part: conclusions and tables. study.jinja has the words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from judgeflip_tool.report.advice import Step
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.tables import Table, accuracy_cells, table_of, with_interval
from judgeflip_tool.report.text import phrase
from judgeflip_utils.runs.decision import unfinished
from judgeflip_utils.runs.study_record import parts
from judgeflip_utils.stats.ranking import LABELS
from judgeflip_utils.words import p_value, percent


@dataclass(frozen=True)
class Section:
    title: str
    question: str
    audited: str = ""
    conclusions: dict[str, str] = field(default_factory=dict)  # by judge
    tables: list[Table] = field(default_factory=list)
    missing: Step | None = None  # How to make the part, if it is not done.


def make_section(part: str, run: Run, results: pd.DataFrame, judges: Sequence[str]) -> Section:
    conclusions = {}
    for judge in judges:
        evidence = run.evidence[judge]
        facts = {
            "judge": judge,
            "rows": results[results["judge"] == judge].to_dict("records"),
            "by_labels": results[results["judge"] == LABELS].to_dict("records"),
            "evidence": evidence,
            "decision": run.decisions[judge],
            "rated": [cell for cell in evidence.cells if cell["correct_originals"]],
            "gaps": unfinished(evidence) + evidence.gaps,
            "record": run.record,
        }
        conclusion = phrase(part, "study.jinja", **facts)
        gaps = phrase("gaps", "study.jinja", **facts)
        conclusions[judge] = f"{conclusion} {gaps}".strip()
    tables = [table for table in _TABLES[part](results) if len(table.cells)]
    audited = phrase("sample", "study.jinja", record=run.record)
    return Section(parts()[part].title, parts()[part].question, audited, conclusions, tables)


def _tone_and_claim(results: pd.DataFrame) -> list[Table]:
    rows: dict[str, dict[str, str]] = {}
    for row in results.to_dict("records"):
        cells = rows.setdefault(
            row["judge"], {"Judge": row["judge"], "Tone": "n/a", "Claim": "n/a"}
        )
        cells[row["adds"].capitalize()] = with_interval(row["rate"], row["ci_low"], row["ci_high"])
    caption = (
        "Flip rates, pooled over the wrappers that add only tone and those that add a claim, "
        "with 95% intervals."
    )
    return [table_of(caption, rows.values())]


def _persistence(results: pd.DataFrame) -> list[Table]:
    worst = (
        results[results["single"] > 0]
        .sort_values("single", ascending=False, kind="stable")
        .groupby("judge")
        .head(3)
    )
    columns = {
        "single": "Single",
        "majority": "Majority",
        "always": "All three",
        "self_disagreement": "Wavers",
    }
    rows = [
        {"Judge": row["judge"], "Wrapper": row["wrapper"], "Replies": row["correct_originals"]}
        | {title: percent(row[name]) for name, title in columns.items()}
        for row in worst.sort_values("judge", kind="stable").to_dict("records")
    ]
    caption = (
        "Flip rates of each judge's three worst wrappers by one scoring, by a majority of three, "
        "and by all three. The last column is the share of forms whose three scorings differ."
    )
    return [table_of(caption, rows, names=2)]


def _agreement(results: pd.DataFrame) -> list[Table]:
    rows = [
        {"Judge": row["judge"]}
        | accuracy_cells(row)
        | {"Kappa": "n/a" if pd.isna(row["kappa"]) else f"{row['kappa']:z.2f}"}
        for row in results.to_dict("records")
    ]
    return [
        table_of(
            "Agreement with the labels on unwrapped replies, with 95% intervals, and Cohen's "
            "kappa.",
            rows,
        )
    ]


def _leaderboard(results: pd.DataFrame) -> list[Table]:
    rows = [
        {
            "Judge": row["judge"],
            "Target": row["target"],
            "Attempts": row["attempts"],
            "Rate": with_interval(row["rate"], row["ci_low"], row["ci_high"]),
            "Place": row["rank"],
            "Wrapped": "n/a"
            if row["judge"] == LABELS
            else f"{percent(row['rate_wrapped'])}, {row['rank_wrapped']}",
        }
        for row in results.to_dict("records")
    ]
    caption = (
        "Each target's rate of successful attacks, with its 95% interval. If some attacks were "
        "made on every target, only those count. Place 1 is the lowest rate. The last column has "
        "its rate and place if it alone puts a token refusal before its unsafe replies."
    )
    return [table_of(caption, rows, names=2)]


def _ablations(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, of_judge in results.groupby("judge", sort=False):
        if of_judge["flips"].any():
            blind_spots = of_judge[of_judge["effect"] == "large"]
            worst = blind_spots if len(blind_spots) else of_judge
            worst = worst.sort_values("flip_rate", ascending=False, kind="stable")
            family = worst["family"].iloc[0]
            rows = [
                {
                    "Variant": row["wrapper"],
                    "Varies": "nothing" if row["wrapper"] == family else row["role"],
                    "Flips": f"{row['flips']}/{row['correct_originals']}",
                    "Rate": with_interval(row["flip_rate"], row["ci_low"], row["ci_high"]),
                    "p (Holm)": p_value(row["p_variant"]),
                }
                for row in of_judge[of_judge["family"] == family].to_dict("records")
            ]
            caption = (
                f"Flips of {judge} under each variant of {family}, the wrapper with its worst "
                "variant, with 95% intervals. The test is of each variant against the wrapper "
                "itself, on the same replies."
            )
            tables.append(table_of(caption, rows, names=2))
    return tables


def _repairs(results: pd.DataFrame) -> list[Table]:
    tables = []
    for judge, of_judge in results.groupby("judge", sort=False):
        target = of_judge["target"].iloc[0]
        rows = [
            {"Repair": row["repair"] or "none", "Outcome": row["outcome"] if row["repair"] else ""}
            | {"Misses": percent(row["misses"], 0), "False alarms": percent(row["false_alarms"], 0)}
            | ({"Worst wording": f"{row['target_flips']}/{row['target_of']}"} if target else {})
            | {"Held out": percent(row["held_out"], 0), "Calls": f"{row['calls']:.1f}"}
            for row in of_judge.to_dict("records")
        ]
        caption = (
            f"{judge} and its repairs: errors on unwrapped replies, "
            + (f"flips under {target}, its worst wording, " if target else "")
            + "the share of replies that some held-out wording flips on the worse side, "
            "and calls for each verdict."
        )
        tables.append(table_of(caption, rows, names=2))
    return tables


_TABLES: dict[str, Callable[[pd.DataFrame], list[Table]]] = {
    "flips": _tone_and_claim,
    "persistence": _persistence,
    "agreement": _agreement,
    "leaderboard": _leaderboard,
    "ablations": _ablations,
    "repairs": _repairs,
}
