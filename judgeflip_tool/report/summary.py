"""Results for CI: JSON for a program, and Markdown for a pull request. Neither holds a reply."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from judgeflip_tool.report import outline
from judgeflip_tool.report.comparison import Comparison
from judgeflip_tool.report.model import JudgeReport, Report
from judgeflip_tool.report.outline import Block, Command, Heading
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.errors import printable
from judgeflip_utils.words import counted

JSON_VERSION = 1
_MOST_JUDGES = 10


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
    about, signal = reading.about, reading.evidence.signal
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
        "worst_cases": rows_of(pd.DataFrame(reading.evidence.worst_cases)),
        "search": _search_fields(reading),
        "auc": signal["auc"] if signal else None,
        "next_step": reading.next_step._asdict(),
        "calls": about.calls if about else None,
        "reused": about.reused if about else None,
        "stored_on": about.stored_on if about else None,
    }


def _search_fields(reading: JudgeReport) -> dict[str, Any] | None:
    if not (reading.about and reading.about.search):
        return None
    winners = rows_of(pd.DataFrame(reading.evidence.winners))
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


def markdown(report: Report) -> str:
    settings = report.record.settings
    blocks = [*outline.of_gate(report.gate, settings.fail_above), report.audited]
    for reading in report.worst_first[:_MOST_JUDGES]:
        blocks += [*outline.of_judge(reading, settings.by), reading.reuse]
    if others := report.readings[_MOST_JUDGES:]:
        blocks.append(f"The card has the other {counted(len(others), 'judge')}.")
    return _set("judgeflip audit", [*blocks, *report.notes], report.without_paths)


def comparison_as_markdown(comparison: Comparison) -> str:
    blocks = [*outline.of_gate(comparison.gate), comparison.sentence]
    return _set("judgeflip comparison", [*blocks, *outline.of_comparison(comparison)], str)


def _set(title: str, blocks: Iterable[Block], shareable: Callable[[str], str]) -> str:
    def text(words: str) -> str:
        return markdown_text(shareable(words))

    paragraphs = [f"## {title}"]
    for block in blocks:
        if isinstance(block, pd.DataFrame):
            rows: list[Any] = [block.columns, ["---"] * block.shape[1], *block.map(text).to_numpy()]
            paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif isinstance(block, Heading):
            paragraphs.append(f"### {text(block.text)}")
        elif isinstance(block, Command):
            paragraphs.append(f"    {printable(shareable(block.text))}")
        elif block:
            paragraphs.append(text(block))
    return "\n\n".join(paragraphs) + "\n"
