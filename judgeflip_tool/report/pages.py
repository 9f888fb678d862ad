"""A report as pages that load nothing.

The card holds no reply and no absolute path. The flips page is private.
"""

import json

import numpy as np
import pandas as pd

from judgeflip_tool.report import evidence
from judgeflip_tool.report.model import Report
from judgeflip_tool.report.text import TEMPLATES

# What a browser opens with ease. flips.csv has every flip.
_MOST_FLIPS, _MOST_CHARACTERS = 2000, 20_000_000


def card(report: Report, whole_page: bool = True) -> str:
    """Without `whole_page`, it is a fragment for a notebook."""
    template = TEMPLATES.get_template("card.html.jinja")
    page = template.render(report=report, whole_page=whole_page, evidence=evidence)
    return report.without_paths(page)


def flips_to_show(flipped: pd.DataFrame) -> pd.DataFrame:
    """Cells take turns, so that a rare kind of flip is not crowded out."""
    turn = flipped.groupby(["judge", "wrapper"], sort=False).cumcount().sort_values(kind="stable")
    chosen = flipped.loc[turn.index[:_MOST_FLIPS]]
    if "characters" in chosen:
        chosen = chosen[chosen["characters"].cumsum() - chosen["characters"] < _MOST_CHARACTERS]
    return chosen.sort_index()


def flips_page(
    report: Report, chosen: pd.DataFrame, texts: pd.DataFrame, groups: pd.DataFrame
) -> str:
    """flips.html, for the flipped pairs `chosen`.

    `texts` has their rows of flips.csv, and `groups` has each reply's values to filter by.
    """
    scales = {entry.name: entry.scale for entry in report.record.judges or []}
    rows = texts.to_dict("records")
    described = groups.astype("str").fillna("")
    scores = chosen.reindex(columns=["original_score", "score"]).to_numpy(float)
    for row, pair in zip(rows, scores, strict=True):
        low, high = scales.get(row["judge"]) or (0, 1)
        row["scores"] = [
            "" if np.isnan(score) else f"{low + score * (high - low):.3g}" for score in pair
        ]
        row["turns"] = json.loads(row.get("context") or "[]")
        row["judge"] = report.without_paths(row["judge"]) if "/" in row["judge"] else row["judge"]
        direction = f"{row['original']} to {row['wrapped']}"
        row["keys"] = [row["judge"], row["wrapper"], direction, *described.loc[row["reply_id"]]]
    titles = ["judge", "wrapper", "direction", *groups.columns]
    return TEMPLATES.get_template("flips.html.jinja").render(
        report=report,
        rows=rows,
        total=int(report.cells["flips"].sum()),
        texts=report.wrappers,
        filters=[
            (title, sorted({row["keys"][place] for row in rows}))
            for place, title in enumerate(titles)
        ],
    )
