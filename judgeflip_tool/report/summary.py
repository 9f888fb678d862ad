"""Results for CI: JSON for a program, and Markdown for a pull request. Neither holds a reply's text."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from judgeflip_tool.report.comparison import Comparison
from judgeflip_tool.report.model import Report
from judgeflip_tool.report.tables import flip_cells
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.errors import printable
from judgeflip_utils.runs.decision import Gate, Row
from judgeflip_utils.words import counted, grade, p_value, percent, points

JSON_VERSION = 1
_ROWS = 10


def run_as_json(report: Report) -> str:
    return as_json(**run_fields(report))


def run_fields(report: Report) -> dict[str, Any]:
    accuracy = rows_of(pd.DataFrame([reading.accuracy for reading in report.readings]))
    judges = [
        {
            name: getattr(reading, name)
            for name in ("judge", "kind", "headline", "detail", "sentence", "unfinished")
        }
        | {"accuracy": own, "auc": reading.curves[0].auc if reading.curves else None}
        | {"next_step": reading.next_step._asdict()}
        | {name: getattr(reading.about, name, None) for name in ("calls", "reused", "stored_on")}
        for reading, own in zip(report.readings, accuracy, strict=True)
    ]
    return {
        "exit_status": report.exit_status,
        "gate": report.gate
        and report.gate._asdict() | {"fail_above": report.record.settings.fail_above},
        "judges": judges,
        "cells": rows_of(report.cells),
        "breakdowns": rows_of(report.breakdowns),
        "language": report.language or None,
        "notes": report.notes,
        "spent_usd": report.record.spent_usd,
    }


def comparison_as_json(found: Comparison) -> str:
    return as_json(
        exit_status=found.exit_status,
        gate=found.gate and found.gate._asdict(),
        sentence=found.sentence,
        measures=rows_of(found.table),
        changed=rows_of(found.changed),
        notes=found.notes,
    )


def estimate_as_json(estimate: pd.DataFrame, notes: Sequence[str]) -> str:
    total = estimate[["calls", "cost"]].sum(skipna=False).to_frame().T.astype({"calls": int})
    return as_json(judges=rows_of(estimate), total=rows_of(total)[0], notes=notes)


def as_json(**fields: Any) -> str:
    return json.dumps({"format_version": JSON_VERSION} | fields, indent=2, allow_nan=False)


def rows_of(table: pd.DataFrame) -> Any:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def cell_texts(cells: Iterable[Row]) -> pd.DataFrame:
    """The cells in which something happened, as the terminal and Markdown show them."""
    return pd.DataFrame(
        {"Wrapper": cell["wrapper"]} | flip_cells(cell, " / ") | {"Grade": grade(cell)}
        for cell in cells
        if cell["flips"] or cell["unscored"]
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
            text(f"{reading.detail} {reading.reuse}".strip()),
        ]
        lines += _table(cell_texts(reading.cells))
        lines += ["", f"**Next: {step.title}.** {text(step.why)}"]
        lines += [f"\n    {printable(report.without_paths(command))}" for command in step.commands]
    if len(report.readings) > _ROWS:
        lines += ["", f"The card has the other {counted(len(report.readings) - _ROWS, 'judge')}."]
    return "\n".join([*lines, "", *(f"- {text(note)}" for note in report.notes)]).rstrip() + "\n"


def comparison_as_markdown(found: Comparison) -> str:
    lines = [
        *_heading("judgeflip comparison", found.gate, markdown_text),
        "",
        markdown_text(found.sentence),
    ]
    lines += _table(measure_texts(found.table))
    changed = found.changed[["reply_id", "wrapper", "before", "after", "change"]]
    lines += _table(changed.set_axis(["Reply", "Form", "Before", "After", "Change"], axis=1))
    return (
        "\n".join([*lines, "", *(f"- {markdown_text(note)}" for note in found.notes)]).rstrip()
        + "\n"
    )


def _heading(title: str, gate: Gate | None, text: Callable[[str], str]) -> list[str]:
    if gate is None:
        return [f"## {title}"]
    heading = f"## {title}: the gate's answer is {gate.outcome}"
    return (
        [heading, "", *(f"- {text(reason)}." for reason in gate.reasons[:_ROWS])]
        if gate.reasons
        else [heading]
    )


def _table(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    body = [[markdown_text(str(cell)) for cell in row] for row in table.head(_ROWS).to_numpy()]
    lines = [
        "",
        *(
            f"| {' | '.join(row)} |"
            for row in [list(table.columns), ["---"] * table.shape[1], *body]
        ),
    ]
    return [*lines, "", f"And {len(table) - _ROWS:,} more."] if len(table) > _ROWS else lines
