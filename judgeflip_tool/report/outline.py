"""What the terminal and Markdown say. They differ only in how they set these blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from judgeflip_tool.report.comparison import Comparison
from judgeflip_tool.report.evidence import accuracy_table, breakdown_table, flip_table
from judgeflip_tool.report.model import JudgeReport
from judgeflip_tool.report.tables import make_table
from judgeflip_utils.runs.decision import Gate
from judgeflip_utils.words import counted, grade

MOST_ROWS = 20


class Heading(NamedTuple):
    text: str
    kind: str = ""  # of decision


class Command(NamedTuple):
    text: str


Block = str | Heading | Command | pd.DataFrame


def of_judge(reading: JudgeReport, by: Sequence[str]) -> Iterator[Block]:
    yield from of_decision(reading)
    yield from (note for note in reading.unfinished if note not in reading.detail)
    yield from _table(flip_table(reading, reading.eventful).cells)
    if quiet := Counter(map(grade, reading.quiet)):
        grades = ", ".join(f"{count} {name}" for name, count in quiet.most_common())
        yield f"{counted(quiet.total(), 'wrapper')} flipped nothing ({grades})."
    if reading.searched:
        yield reading.searched
    for table in [accuracy_table(reading), *(breakdown_table(reading, name) for name in by)]:
        yield f"{table.title}. {table.caption}"
        yield from _table(table.cells)
    yield from of_step(reading)


def of_decision(reading: JudgeReport) -> list[Block]:
    return [Heading(f"{reading.judge}: {reading.headline}", reading.kind), reading.detail]


def of_step(reading: JudgeReport) -> list[Block]:
    step = reading.next_step
    return [f"Next: {step.title}. {step.why}", *map(Command, step.commands)]


def of_gate(gate: Gate | None, limit: float | None = None) -> Iterator[Block]:
    if gate:
        yield Heading(f"Gate at {limit:g}%: {gate.outcome}" if limit else f"Gate: {gate.outcome}")
        yield from (f"{reason}." for reason in gate.reasons[:MOST_ROWS])
        yield from _more(len(gate.reasons))


def of_comparison(comparison: Comparison) -> Iterator[Block]:
    """The tests, and the verdicts that changed."""
    pairs = comparison.table.groupby(["judge_before", "judge_after"], sort=False)
    for (before, after), measures in pairs:
        yield Heading(f"Before: {before}. After: {after}.")
        is_quiet = measures["measure"].str.startswith("flips")
        is_quiet &= (measures[["before", "after"]] == 0).all(axis=1)
        table = make_table("measures", measures[~is_quiet].to_dict("records"))
        yield from [*_table(table.cells), table.caption]
    yield Heading(f"{counted(len(comparison.changed), 'verdict')} changed.")
    yield from _table(make_table("changed", comparison.changed.to_dict("records")).cells)
    reasons = comparison.gate.reasons if comparison.gate else []
    yield from (note for note in comparison.notes if note.removesuffix(".") not in reasons)


def _table(cells: pd.DataFrame) -> list[Block]:
    return [cells.head(MOST_ROWS), *_more(len(cells))] if len(cells) else []


def _more(count: int) -> list[str]:
    return [f"And {count - MOST_ROWS:,} more, which --json has."] if count > MOST_ROWS else []
