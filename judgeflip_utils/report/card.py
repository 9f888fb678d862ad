"""card.html: one self-contained page for a run. It holds no reply's text and loads nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from judgeflip_utils.report.advice import repairs_to_try
from judgeflip_utils.report.reading import Reading, caveats
from judgeflip_utils.stats import summaries
from judgeflip_utils.stats.cells import ALPHA
from judgeflip_utils.words import p_value, percent, span

if TYPE_CHECKING:
    from judgeflip_utils.report.run import Run

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters |= {"percent": percent, "span": span, "p_value": p_value}


def card_page(run: "Run") -> str:
    return _render(run, whole_page=True)


def card_body(run: "Run") -> str:
    """The card as a fragment, for a notebook."""
    return _render(run, whole_page=False)


def _render(run: "Run", whole_page: bool) -> str:
    tables = {
        "cells": run.cells.sort_values("flip_rate", ascending=False, kind="stable"),
        "accuracy": run.accuracy,
        "worst_case": summaries.worst_case(run.verdicts),
        "unscored": summaries.unscored_by_wrapper(run.verdicts),
    }
    if len(run.ablations):
        tables["ablations"] = run.ablations[run.ablations["p_holm"] < ALPHA]
    described = {entry["name"]: entry for entry in run.info.get("judges", [])}

    def section(reading: Reading) -> dict[str, Any]:
        own = {name: table[table["judge"] == reading.judge].to_dict("records") for name, table in tables.items()}
        # The bars of one judge share a scale that leaves room for the margin.
        scale = max(
            [run.settings.margin / 50, *(cell["ci_high"] for cell in own["cells"] if cell["correct_originals"])]
        )
        repairs = [] if reading.kind == "useless" else repairs_to_try(run, reading.judge)
        return own | {"reading": reading, "scale": scale, "repairs": repairs, "about": described.get(reading.judge)}

    return _TEMPLATES.get_template("card.html.jinja").render(
        whole_page=whole_page,
        run=run,
        margin=run.settings.margin / 100,
        replies=run.info.get("replies"),
        caveats=run.unfinished + caveats(run),
        judges=list(map(section, run.readings)),
    )
