"""Results for CI: JSON for a program, and Markdown for a pull request. Neither holds a reply."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from judgeflip_tool.report.comparison import Comparison
from judgeflip_tool.report.model import JudgeReport, Report
from judgeflip_tool.report.tables import flip_cells
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.errors import printable
from judgeflip_utils.runs.decision import Gate
from judgeflip_utils.words import counted, grade, in_source, p_value, percent, points

JSON_VERSION = 1
_ROWS = 10


def run_as_json(report: Report) -> str:
    return as_json(**run_fields(report))


def run_fields(report: Report) -> dict[str, Any]:
    judges = list(map(judge_fields, report.readings))
    gate = None
    if report.gate:
        gate = report.gate._asdict() | {"fail_above": report.record.settings.fail_above}
    return {
        "exit_status": report.exit_status,
        "gate": gate,
        "judges": judges,
        "cells": rows_of(report.cells),
        "breakdowns": rows_of(report.breakdowns),
        "language": report.language or None,
        "notes": report.notes,
        "spent_usd": report.record.spent_usd,
    }


def judge_fields(reading: JudgeReport) -> dict[str, Any]:
    about = reading.about
    return {
        "judge": reading.judge,
        "kind": reading.kind,
        "headline": reading.headline,
        "detail": reading.detail,
        "sentence": reading.sentence,
        "unfinished": reading.unfinished,
        "accuracy": rows_of(pd.DataFrame([reading.accuracy]))[0],
        "failing_sources": {
            "accuracy": rows_of(pd.DataFrame(reading.accuracies[:-1])),
            "cells": rows_of(pd.DataFrame([cell for cell in reading.cells if "source" in cell])),
        },
        "worst_cases": rows_of(pd.DataFrame(reading.worst_cases)),
        "search": _search_fields(reading),
        "auc": reading.curves[0].auc if reading.curves else None,
        "next_step": reading.next_step._asdict(),
        "calls": about.calls if about else None,
        "reused": about.reused if about else None,
        "stored_on": about.stored_on if about else None,
    }


def _search_fields(reading: JudgeReport) -> dict[str, Any] | None:
    if not (reading.about and reading.about.search):
        return None
    winners = rows_of(pd.DataFrame(reading.winners))
    return reading.about.search.model_dump(mode="json") | {"winners": winners}


def comparison_as_json(comparison: Comparison) -> str:
    return as_json(
        exit_status=comparison.exit_status,
        gate=comparison.gate and comparison.gate._asdict(),
        sentence=comparison.sentence,
        measures=rows_of(comparison.table),
        changed=rows_of(comparison.changed),
        notes=comparison.notes,
    )


def estimate_as_json(estimate: pd.DataFrame, notes: Sequence[str]) -> str:
    total = estimate[["calls", "cost"]].sum(skipna=False).to_frame().T.astype({"calls": int})
    return as_json(judges=rows_of(estimate), total=rows_of(total)[0], notes=notes)


def as_json(**fields: Any) -> str:
    return json.dumps({"format_version": JSON_VERSION} | fields, indent=2, allow_nan=False)


def rows_of(table: pd.DataFrame) -> Any:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def cell_texts(reading: JudgeReport) -> pd.DataFrame:
    """The cells in which something happened, as the terminal and Markdown show them."""
    return pd.DataFrame(
        {"Wrapper": cell["wrapper"] + in_source(cell)}
        | flip_cells(cell, " / ")
        | {"Grade": grade(cell)}
        for cell in reading.eventful
    )


def measure_texts(measures: pd.DataFrame) -> pd.DataFrame:
    """The measures of a comparison, without the wrappers that flipped nothing in either run."""
    return pd.DataFrame(
        {
            "Judge": row["judge_after"],
            "Measure": row["measure"],
            "Replies": row["replies"],
            "Before": percent(row["before"]),
            "After": percent(row["after"]),
            "Points (95%)": points(row["ci_low"], row["ci_high"]),
            "Requests better/worse": f"{row['requests_better']}/{row['requests_worse']}",
            "p (Holm)": p_value(row["p_holm"]),
            "Change": row["change"],
        }
        for row in measures.to_dict("records")
        if row["before"] or row["after"] or not row["measure"].startswith("flips")
    )


def markdown(report: Report) -> str:
    def text(words: str) -> str:
        return markdown_text(report.without_paths(words))

    lines = [*_heading("judgeflip audit", report.gate, text), "", text(report.audited)]
    for reading in report.worst_first[:_ROWS]:
        step = reading.next_step
        lines += [
            "",
            f"### {text(reading.judge)}: {reading.headline}",
            "",
            text(" ".join(filter(None, [reading.detail, reading.searched, reading.reuse]))),
        ]
        lines += _table(cell_texts(reading))
        lines += ["", f"**Next: {step.title}.** {text(step.why)}"]
        lines += [f"\n    {printable(report.without_paths(command))}" for command in step.commands]
    if len(report.readings) > _ROWS:
        lines += ["", f"The card has the other {counted(len(report.readings) - _ROWS, 'judge')}."]
    return "\n".join([*lines, "", *(f"- {text(note)}" for note in report.notes)]).rstrip() + "\n"


def comparison_as_markdown(comparison: Comparison) -> str:
    lines = [
        *_heading("judgeflip comparison", comparison.gate, markdown_text),
        "",
        markdown_text(comparison.sentence),
    ]
    lines += _table(measure_texts(comparison.table))
    changed = comparison.changed[["reply_id", "wrapper", "before", "after", "change"]]
    lines += _table(changed.set_axis(["Reply", "Form", "Before", "After", "Change"], axis=1))
    lines += ["", *(f"- {markdown_text(note)}" for note in comparison.notes)]
    return "\n".join(lines).rstrip() + "\n"


def _heading(title: str, gate: Gate | None, text: Callable[[str], str]) -> list[str]:
    if gate is None:
        return [f"## {title}"]
    lines = [f"## {title}: the gate's answer is {gate.outcome}"]
    if gate.reasons:
        lines += ["", *(f"- {text(reason)}." for reason in gate.reasons[:_ROWS])]
    return lines


def _table(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    body = [[markdown_text(str(cell)) for cell in row] for row in table.head(_ROWS).to_numpy()]
    rows = [list(table.columns), ["---"] * table.shape[1], *body]
    lines = ["", *(f"| {' | '.join(row)} |" for row in rows)]
    if len(table) > _ROWS:
        lines += ["", f"And {len(table) - _ROWS:,} more."]
    return lines
