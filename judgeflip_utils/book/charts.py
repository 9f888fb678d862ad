"""The charts that several chapters share. Colours are Okabe and Ito's, and a shape or a number always repeats them."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

BLUE, ORANGE, GREY, GREEN, PINK = "#0072b2", "#d55e00", "#7f7f7f", "#009e73", "#cc79a7"
_PALETTE = [BLUE, ORANGE, GREEN, PINK, GREY, "#e69f00", "#56b4e9"]
_SHAPES = ["circle", "diamond", "square", "triangle-up", "cross", "triangle-down", "triangle-right"]
_FINDINGS = ["robust", "vulnerable", "inconclusive"]
_ROW = 22


def _in_order(values: pd.Series) -> list[Any]:
    return list(dict.fromkeys(values))


def _tooltip(rows: pd.DataFrame, form: str) -> list[alt.Tooltip]:
    return [
        alt.Tooltip(name, format=form) if rows[name].dtype.kind == "f" else alt.Tooltip(name) for name in rows.columns
    ]


def by_kind(rows: pd.DataFrame, column: str, shapes: bool = True) -> dict[str, Any]:
    """Colour, and shape too, for a column of kinds."""
    kinds = _FINDINGS if column == "finding" else _in_order(rows[column])
    colours = [BLUE, ORANGE, GREY] if column == "finding" else _PALETTE
    legend = alt.Legend(title=None, columns=3, symbolOpacity=1)
    channels: dict[str, Any] = {
        "color": alt.Color(f"{column}:N", scale=alt.Scale(domain=kinds, range=colours), legend=legend)
    }
    if shapes:
        channels["shape"] = alt.Shape(f"{column}:N", scale=alt.Scale(domain=kinds, range=_SHAPES), legend=legend)
    return channels


def stacked(chart: Any, rows: pd.DataFrame, panel: str | None) -> Any:
    if panel is None:
        return chart
    header = alt.Header(labelOrient="top", labelAnchor="start", labelAngle=0, labelPadding=3)
    row = alt.Row(f"{panel}:N", title=None, sort=_in_order(rows[panel]), header=header)
    return chart.facet(row=row, spacing=8).resolve_scale(y="independent")


def flip_matrix(cells: pd.DataFrame, wrappers: list[str]) -> Any:
    """Judges by wrappers, one block for each source. An asterisk marks a vulnerable cell."""
    cells = cells[cells["wrapper"].isin(wrappers)]
    rows = cells[
        ["source", "judge", "wrapper", "flips", "correct_originals", "flip_rate", "ci_low", "ci_high", "finding"]
    ]
    figures = [
        f"{rate * 100:.0f}" if rate in (0, 1) else f"{rate * 100:.1f}".replace("nan", "") for rate in rows["flip_rate"]
    ]
    marks = rows["finding"].map({"vulnerable": "*"}).fillna("")
    base = alt.Chart(rows.assign(shown=figures + marks)).encode(
        x=alt.X("wrapper:N", scale=alt.Scale(domain=wrappers), title=None, axis=alt.Axis(labelAngle=-40)),
        y=alt.Y("judge:N", sort=None, title=None),
        tooltip=_tooltip(rows, ".1%"),
    )
    shade = alt.Color(
        "flip_rate:Q", scale=alt.Scale(type="sqrt", domain=[0, 1], range=["#fff7ef", "#8c2d04"]), legend=None
    )
    ink = alt.when(alt.datum.flip_rate > 0.35).then(alt.value("white")).otherwise(alt.value("black"))
    layers = base.mark_rect(stroke="white").encode(color=shade) + base.mark_text().encode(text="shown:N", color=ink)
    return stacked(layers.properties(width=alt.Step(48), height=alt.Step(_ROW + 2)), rows, "source")


def dots(
    rows: pd.DataFrame,
    value: str,
    label: str,
    axis: str,
    *,
    bounds: Sequence[str] = (),
    kind: str | None = None,
    panel: str | None = None,
    rule: float | None = None,
    form: str = "%",
    apart: bool = False,
) -> Any:
    """A dot for each row, with a line between `bounds` and a dashed `rule`. `apart` gives each kind its own line."""
    rows = rows[list(dict.fromkeys(filter(None, [panel, label, kind, value, *bounds])))].astype({value: float})
    base = alt.Chart().encode(
        y=alt.Y(f"{label}:N", sort=None, title=None), tooltip=_tooltip(rows, ".1%" if form == "%" else ".3~f")
    )
    step = _ROW
    if apart and kind:
        base, step = base.encode(yOffset=alt.YOffset(f"{kind}:N", sort=_in_order(rows[kind]))), 12
    x = alt.X(f"{value}:Q", title=axis, axis=alt.Axis(format=form, tickCount=6))
    points = base.mark_point(filled=True, size=70, opacity=0.9, color=BLUE).encode(
        x=x, **by_kind(rows, kind) if kind else {}
    )
    layers = [points]
    if bounds:
        ink = by_kind(rows, kind, shapes=False) if kind else {}
        layers.insert(0, base.mark_rule(size=2, color=BLUE).encode(x=f"{bounds[0]}:Q", x2=f"{bounds[1]}:Q", **ink))
    if rule is not None:
        layers.insert(
            0, alt.Chart().transform_sample(1).mark_rule(strokeDash=[4, 3], color="#444").encode(x=alt.datum(rule))
        )
    return stacked(alt.layer(*layers, data=rows).properties(width=370, height=alt.Step(step)), rows, panel)


def lines(rows: pd.DataFrame, x: alt.X, y: alt.Y, kind: str, rule: float | None = None) -> Any:
    base = alt.Chart(rows).encode(x=x, y=y, tooltip=_tooltip(rows, ".1%"))
    chart = base.mark_line().encode(**by_kind(rows, kind, shapes=False))
    layers = [chart, base.mark_point(filled=True, size=60, opacity=1).encode(**by_kind(rows, kind))]
    if rule is not None:
        layers.append(alt.Chart(rows.head(1)).mark_rule(strokeDash=[4, 3], color="#444").encode(y=alt.datum(rule)))
    return alt.layer(*layers).properties(width=500, height=260)
