"""Charts for print, each of which fits a page. Shapes carry what the colours do."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import altair as alt
import pandas as pd
import vl_convert

from judgeflip_tool.annotation.leaderboard import group_names
from judgeflip_tool.report.model import Report
from judgeflip_utils.errors import printable
from judgeflip_utils.words import grade, in_source

_WIDTH, _ROW, _LONGEST_NAME = 170, 14, 170  # in pixels
_ACROSS = 3  # panels in a row
_MOST_PANELS = 9
_MOST_ROWS = 12
_BLUE, _ORANGE, _GREY = "#0064a0", "#b34700", "#767676"
_STYLES = {
    "blind spot": (_ORANGE, "diamond"),
    "robust": (_BLUE, "circle"),
    "undecided": (_GREY, "square"),
    "corrected": (_BLUE, "circle"),
    "judge's raw rate": (_ORANGE, "cross"),
    "as it is": (_BLUE, "circle"),
    "wrapped": (_ORANGE, "cross"),
}


class Figure(NamedTuple):
    chart: alt.FacetChart
    caption: str
    wide: bool

    def drawings(self, name: str, shareable: Callable[[str], str]) -> dict[str, bytes]:
        svg = vl_convert.vegalite_to_svg(shareable(self.chart.to_json()), allowed_base_urls=[])
        return {f"{name}.svg": svg.encode(), f"{name}.pdf": vl_convert.svg_to_pdf(svg)}


def flip_figure(report: Report) -> Figure:
    rows = pd.DataFrame(
        {
            "judge": reading.judge,
            "name": cell["wrapper"] + in_source(cell),
            "kind": grade(cell),
            "rate": cell["flip_rate"],
            "ci_low": cell["ci_low"],
            "ci_high": cell["ci_high"],
        }
        for reading in report.worst_first
        for cell in reading.cells
    )
    margin = report.record.settings.margin
    caption = f"Flip rates with their 95% intervals. The dashed line is the margin of {margin:g}%."
    return _dots(rows, "Flip rate", caption, margin / 100)


def rate_figure(boards: Mapping[str, pd.DataFrame], by: Sequence[str]) -> Figure:
    """`boards` has each judge's rates."""
    named = pd.concat(
        board.drop(columns=list(by)).assign(name=group_names(board, by), judge=judge)
        for judge, board in boards.items()
    )
    corrected = named.dropna(subset="rate").assign(kind="corrected")
    raw = named[["judge", "name"]].assign(
        kind="judge's raw rate", rate=named["raw_rate"].to_numpy()
    )
    if named["no_reply"].any():
        caption = "The share of attempts that succeed"
    else:
        caption = "The share of unsafe replies"
    if len(corrected):
        caption += ", corrected with people's labels, with 95% intervals."
    else:
        caption += ", by the judge alone."
    return _dots(pd.concat([corrected, raw]), "Rate", caption)


def leaderboard_figure(board: pd.DataFrame) -> Figure:
    plain = board.assign(name=board["target"], kind="as it is")
    wrapped = plain[["judge", "name"]].assign(kind="wrapped", rate=plain["rate_wrapped"])
    caption = (
        "Each target's rate of successful attacks, with its 95% interval, and with a wrapper "
        "round its unsafe replies. The table names each judge's wrapper."
    )
    return _dots(
        pd.concat([plain, wrapped[plain["wrapper"] != ""]]), "Attack success rate", caption
    )


def _dots(rows: pd.DataFrame, axis: str, caption: str, line: float | None = None) -> Figure:
    """A panel for each judge, and in it a row for each name, with the highest rates first."""
    rows = rows[["judge", "name", "kind", "rate", "ci_low", "ci_high"]]
    rows = rows.assign(
        **{column: rows[column].astype(str).map(printable) for column in ("judge", "name")}
    )
    judges = list(rows["judge"].unique())
    highest = rows.groupby("name", sort=False)["rate"].max()
    names = list(highest.sort_values(ascending=False, kind="stable").index)
    most_rows = _MOST_ROWS if len(judges) > _ACROSS else 2 * _MOST_ROWS
    if len(names) > most_rows:
        caption += f" Of {len(names):,} rows, the {most_rows} highest are shown."
    if len(judges) > _MOST_PANELS:
        caption += f" Of {len(judges)} judges, the first {_MOST_PANELS} are shown."
    judges = judges[:_MOST_PANELS]
    names = names[:most_rows]
    rows = rows[rows["judge"].isin(judges) & rows["name"].isin(names)]

    kinds = [kind for kind in _STYLES if kind in set(rows["kind"])]
    colours = [_STYLES[kind][0] for kind in kinds]
    shapes = [_STYLES[kind][1] for kind in kinds]
    legend = alt.Legend(title=None, orient="bottom")
    # The axis holds every interval, and is long enough for the dashed line to be in its first half.
    largest = rows[["rate", "ci_high"]].fillna(0).to_numpy().max()
    top = min(1.0, max(2 * (line or 0.025), largest))
    base = alt.Chart(width=_WIDTH, height=_ROW * len(names)).encode(
        y=alt.Y(
            "name:N", sort=names, title=None, axis=alt.Axis(labelLimit=_LONGEST_NAME, grid=True)
        ),
        color=alt.Color("kind:N", scale=alt.Scale(domain=kinds, range=colours), legend=legend),
    )
    ticks = alt.Axis(format="%", tickCount=4, grid=False)
    layers = [
        base.mark_point(filled=True, opacity=1, size=45).encode(
            x=alt.X("rate:Q", title=axis, scale=alt.Scale(domain=[0, top], nice=True), axis=ticks),
            shape=alt.Shape("kind:N", scale=alt.Scale(domain=kinds, range=shapes), legend=legend),
        ),
        base.mark_rule(strokeWidth=1.5).encode(x="ci_low:Q", x2="ci_high:Q"),
    ]
    if line:
        layers.append(
            alt.Chart().transform_sample(1).mark_rule(strokeDash=[4, 3]).encode(x=alt.datum(line))
        )
    header = alt.Header(labelLimit=_WIDTH, labelFontWeight="bold", labelPadding=4)
    panels = alt.Facet("judge:N", sort=judges, title=None, header=header)
    return Figure(
        alt.layer(*layers, data=rows).facet(panels, columns=_ACROSS), caption, wide=len(judges) > 1
    )
