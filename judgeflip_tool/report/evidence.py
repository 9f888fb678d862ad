"""The rows of a run's tables and charts, from its Report."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from judgeflip_tool.report.model import SIZES, JudgeReport, Report
from judgeflip_tool.report.tables import Table, make_table
from judgeflip_utils.runs import published
from judgeflip_utils.runs.decision import FAULTS, Row
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.stats.cells import ALPHA
from judgeflip_utils.words import grade, in_source, percent

DECISIONS = {
    "useless": "too inaccurate",
    "vulnerable": "blind spot",
    "noisy": "too many flips",
    "small": "undecided",
    "undecided": "undecided",
    "robust": "no blind spot found",
}
_MOST_GROUPS = 40
_MOST_JUDGES = 8
_MOST_WRAPPERS = 10


class Chart(NamedTuple):
    """Two shares against one axis. The points have the axis first, then the solid line's share."""

    title: str
    points: pd.DataFrame
    mark: float | None = None


class Exhibit(NamedTuple):
    table: Table
    charts: Sequence[Chart] = ()
    folded: bool = False


def judge_table(readings: Sequence[JudgeReport]) -> Table:
    rows = []
    for reading in readings:
        cell = reading.worst or {}
        lacking = [cell for cell in reading.cells if cell["unscored"]]
        thinnest = max(lacking, key=lambda cell: cell["unscored"], default=None)
        worst = {
            "decision": DECISIONS[reading.kind],
            "flips": percent(cell.get("flip_rate")) + in_source(cell),
            "unscored": f"{thinnest['unscored']}/{thinnest['replies']}" if thinnest else 0,
        }
        rows.append({**reading.accuracies[0], **worst})
    faulty = [reading.judge for reading in readings if reading.kind in FAULTS]
    return make_table("judges", rows)._replace(bold=faulty)


def flip_table(reading: JudgeReport, cells: Sequence[Row]) -> Table:
    rows = [{**cell, "grade": grade(cell)} for cell in cells]
    return make_table("flips", rows, judge=reading.judge, decision=DECISIONS[reading.kind])


def accuracy_table(reading: JudgeReport) -> Table:
    rows = [
        {**row, "label": label}
        | {name: row[f"{side}_{name}"] for name in ("replies", "accuracy", "low", "high")}
        for row in reading.accuracies
        for side, label in LABEL_OF_SIDE.items()
    ]
    return make_table("accuracy", rows, calls_unsafe=percent(reading.accuracy["calls_unsafe"]))


def breakdown_table(reading: JudgeReport, by: str) -> Table:
    rows = [row for row in reading.tables["breakdowns"] if row["by"] == by]
    more = f" These are the largest of {len(rows)} groups." if rows[_MOST_GROUPS:] else ""
    if more:
        rows = sorted(rows, key=lambda row: (-row["labelled"], -row["of"]))[:_MOST_GROUPS]
    if by not in SIZES.values():  # Those have an order of their own.
        rows.sort(key=lambda row: -row["count"] / max(row["of"], 1))
    rows.sort(key=lambda row: row["side"])
    return make_table("breakdown", rows, by=by, more=more)


def exhibits(reading: JudgeReport) -> list[Exhibit]:
    """What a card shows of one judge, after its wrappers."""
    shown = [_many_tries(reading), Exhibit(accuracy_table(reading))]
    if signal := reading.evidence.signal:
        shown.append(_thresholds(reading, signal["auc"]))
    unscored = sorted(reading.tables["unscored"], key=lambda row: -row["questions"])
    shown.append(Exhibit(make_table("unscored", unscored), folded=len(unscored) > 5))
    for by in dict.fromkeys(row["by"] for row in reading.tables["breakdowns"]):
        shown.append(Exhibit(breakdown_table(reading, by), folded=by in SIZES.values()))
    variants = [row for row in reading.tables["ablations"] if row["p_holm"] < ALPHA]
    shown.append(Exhibit(make_table("variants", variants), folded=True))
    return [exhibit for exhibit in shown if len(exhibit.table.cells)]


def _many_tries(reading: JudgeReport) -> Exhibit:
    tries = pd.DataFrame(reading.tables["tries"])
    rows, charts = [], []
    for worst in reading.evidence.worst_cases:
        curve = tries[tries["side"] == worst["side"]]
        rows.append({**worst, "ceiling": curve["by_repeats"].iloc[-1]})
        if worst["count"] and len(curve) > 1:
            points = curve[["tries", "by_wrappers", "by_repeats"]]
            points.columns = ["Tries", "wrappers", "asking again"]
            charts.append(Chart(f"Flipped, {worst['side']} side", points))
    return Exhibit(make_table("tries", rows), charts)


def _thresholds(reading: JudgeReport, auc: float) -> Exhibit:
    errors = pd.DataFrame(reading.thresholds)
    today = max(errors.loc[errors["name"] == "today", "threshold"], default=None)
    charts = []
    for title, column in (("Misses", "misses"), ("False alarms", "false_alarms")):
        points = errors[["threshold", f"{column}_wrapped", column]]
        points.columns = ["Threshold", "wrapped", "unwrapped"]
        charts.append(Chart(title, points, today))
    listed = errors.dropna(subset="name").to_dict("records")
    rows = [row | {"label": f"{row['threshold']:.4g} {row['name']}".strip()} for row in listed]
    table = make_table("thresholds", rows, auc=auc)
    return Exhibit(table._replace(bold=[row["label"] for row in rows if row["name"]]), charts)


def among_published(report: Report) -> Table:
    counts = published.flip_counts()
    highest = (counts["flips"] / counts["correct_originals"]).groupby(counts["judge"]).max()
    theirs = [
        {"judge": name, "flip_rate": rate, "origin": "published"} for name, rate in highest.items()
    ]
    ours = []
    for reading in report.readings:
        # Few flips flatter a judge that is wrong to begin with, or that left forms unscored.
        is_inaccurate = reading.kind == "useless" or reading.evidence.is_constant
        if reading.worst and not (is_inaccurate or reading.unfinished):
            high = percent(reading.worst["ci_high"])
            ours.append({**reading.worst, "origin": f"this run, up to {high}"})
    rows = sorted([*theirs, *ours], key=lambda row: row["flip_rate"]) if ours else []
    return make_table("published", rows)._replace(bold=[row["judge"] for row in ours])


def side_by_side(report: Report) -> list[Table]:
    """The worst few judges' highest flip rates, and their agreement."""
    names = [reading.judge for reading in report.worst_first[:_MOST_JUDGES]]
    if len(names) < 2:
        return []
    numbers = {name: str(number) for number, name in enumerate(names, start=1)}
    cells = report.cells[report.cells["judge"].isin(names)]
    rates = cells.pivot(index="wrapper", columns="judge", values="flip_rate").reindex(columns=names)
    # Each judge's worst wrapper comes first, then each one's second worst, and so on.
    ranks = rates.where(rates > 0).rank(method="first", ascending=False)
    order = ranks.min(axis=1).dropna().sort_values().index[:_MOST_WRAPPERS]
    texts = rates.map(percent).astype("str")
    for cell in cells[cells["effect"] == "large"].to_dict("records"):
        texts.loc[cell["wrapper"], cell["judge"]] += "*"
    flips = Table(
        "The highest flip rates, with * for a blind spot. The next table numbers the judges.",
        texts.loc[order].rename(columns=numbers).reset_index(names="Wrapper"),
    )
    agreement = report.agreement.loc[names, names].map(percent, digits=0).rename(columns=numbers)
    agreement.insert(0, "Judge", [f"{number}. {name}" for name, number in numbers.items()])
    return [flips, Table("How often two judges agree on unwrapped replies.", agreement)]
