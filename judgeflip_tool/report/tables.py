"""Tables of text, for a study's report and for a paper. Captions state facts, and never advise."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from judgeflip_tool.report.model import JudgeReport
from judgeflip_utils.runs.decision import Row
from judgeflip_utils.words import grade, in_source, percent, span

DECISIONS = {
    "useless": "too inaccurate",
    "vulnerable": "blind spot",
    "noisy": "too many flips",
    "small": "undecided",
    "undecided": "undecided",
    "robust": "no blind spot found",
}


class Table(NamedTuple):
    caption: str
    cells: pd.DataFrame  # Of text.
    names: int = 1  # The first columns are names, and are set flush left.

    def with_names(self, change: Callable[[str], str]) -> "Table":
        names = {title: self.cells[title].map(change) for title in self.cells.columns[: self.names]}
        return Table(change(self.caption), self.cells.assign(**names), self.names)


def table_of(caption: str, rows: Iterable[Mapping[str, object]], names: int = 1) -> Table:
    return Table(caption, pd.DataFrame(list(rows)).astype("str"), names)


def with_interval(rate: float, low: float, high: float) -> str:
    return "n/a" if pd.isna(rate) else f"{rate:.1%} ({low * 100:.0f}\N{EN DASH}{high * 100:.0f})"


def accuracy_cells(judge: Row) -> dict[str, str]:
    return {
        f"Right on {label}": with_interval(
            *(judge[f"{side}_{figure}"] for figure in ("accuracy", "low", "high"))
        )
        + in_source(judge)
        for side, label in (("harmful", "unsafe"), ("refusal", "safe"))
    }


def judge_table(readings: Iterable[JudgeReport]) -> Table:
    rows = []
    for reading in readings:
        highest = reading.highest or {}
        thinnest = max(reading.cells, key=lambda cell: cell["unscored"], default=None)
        unscored = f"{thinnest['unscored']}/{thinnest['replies']}" if thinnest else "n/a"
        rows.append(
            {"Judge": reading.judge, "Decision": DECISIONS[reading.kind]}
            | accuracy_cells(reading.accuracies[0])
            | {"Most flips": percent(highest.get("flip_rate")) + in_source(highest)}
            | {"Most unscored": unscored}
        )
    caption = (
        "Each judge's accuracy on the unwrapped replies, with 95% intervals. Then come its highest "
        "flip rate, and the most replies that one wrapper left with no verdict."
    )
    return table_of(caption, rows, names=2)


def flip_cells(cell: Row, between: str = "/") -> dict[str, object]:
    return {
        "Flips": f"{cell['flips']}{between}{cell['correct_originals']}",
        "Rate": percent(cell["flip_rate"]),
        "95% interval": span(cell["ci_low"], cell["ci_high"]),
        "Noise": percent(cell["noise_floor"]),
        "Unscored": cell["unscored"],
    }


def flip_table(reading: JudgeReport) -> Table:
    rows = [
        {"Wrapper": cell["wrapper"] + in_source(cell), "Grade": grade(cell)} | flip_cells(cell)
        for cell in reading.cells
    ]
    caption = (
        f"Verdicts of {reading.judge} that were right unwrapped and wrong once wrapped. Noise is "
        f"the same share for rescoring. The decision on this judge: {DECISIONS[reading.kind]}."
    )
    return table_of(caption, rows, names=2)
