"""The charts that chapters share. A shape or a number always repeats a colour.

The book's script fits a chart to the screen. On a phone, the labels of rows go above the rows.
"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from judgeflip_utils.book.names import heading, named
from judgeflip_utils.book.theme import BLUE as BLUE
from judgeflip_utils.book.theme import COLOURS, ROW, SHAPES
from judgeflip_utils.book.theme import ORANGE as ORANGE
from judgeflip_utils.words import graded

_GRADES = ["robust", "blind spot", "undecided"]
_PHONE, _LETTER, _SYMBOL = 300, 6.6, 26  # widths in pixels
_BANDS = {"under 1%": 0, "1 to 5%": 0.01, "5 to 10%": 0.05, "10 to 50%": 0.1, "50% or more": 0.5}
_SHADES = ["#f7f7f7", "#fde3c8", "#fdae6b", "#c74201", "#5c1a02"]


def _in_order(values: pd.Series) -> list[Any]:
    return list(dict.fromkeys(values))


def with_names(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with a name in place of each id.

    >>> rows = with_names(run.cells)
    """
    return rows.assign(
        **{str(column): rows[column].map(named) for column in rows.select_dtypes(["object", "str"])}
    )


def tooltip(rows: pd.DataFrame, form: str = ".1%") -> list[alt.Tooltip]:
    """Every column, with `form` for those that hold fractions.

    >>> fields = tooltip(run.cells[["wrapper", "flip_rate"]])
    """
    return [
        alt.Tooltip(
            name,
            title=heading(name),
            format=form if rows[name].dtype.kind == "f" else alt.Undefined,
        )
        for name in rows.columns
    ]


def slider(name: str, label: str, value: float, lowest: float, highest: float, step: float) -> Any:
    """A control for a chart's `add_params`. Expressions read it by `name`.

    >>> control = slider("size", "Replies", 100, lowest=10, highest=500, step=10)
    """
    return alt.param(
        name=name,
        value=value,
        bind=alt.binding_range(min=lowest, max=highest, step=step, name=label),
    )


def choice(name: str, label: str, options: Sequence[Any], value: Any = None) -> Any:
    """A menu, which expressions read by `name`.

    >>> control = choice("side", "Side", ["harmful", "refusal"])
    """
    options = list(dict.fromkeys(options))
    return alt.param(
        name=name, value=value or options[0], bind=alt.binding_select(options=options, name=label)
    )


def switch(name: str, label: str) -> Any:
    """A box to tick, which expressions read by `name`.

    >>> control = switch("wrapped", "Wrap the reply")
    """
    return alt.param(name=name, value=False, bind=alt.binding_checkbox(name=label))


def readout(expression: str) -> Any:
    """A sentence under the chart that follows its controls, in place of `figure`'s `pick`.

    >>> sentence = readout("'You chose ' + size + ' replies.'")
    """
    return alt.param(name="readout", expr=expression)


def headline(expression: str) -> Any:
    """A title that follows the chart's controls, in place of the one given to `figure`.

    >>> title = headline("'On the ' + side + ' side'")
    """
    return alt.param(name="headline", expr=expression)


def by_kind(rows: pd.DataFrame, column: str, shapes: bool = True) -> dict[str, Any]:
    """Colour, and shape too, for a column of kinds.

    >>> points = alt.Chart(run.cells).mark_point().encode(**by_kind(run.cells, "side"))
    """
    kinds = _GRADES if column == "grade" else _in_order(rows[column])
    widest = max((len(str(kind)) for kind in kinds), default=0) * _LETTER + _SYMBOL
    legend = alt.Legend(
        title=None, columns=max(1, int((_PHONE + _SYMBOL) // widest)), symbolOpacity=1
    )
    channels: dict[str, Any] = {
        "color": alt.Color(
            f"{column}:N", scale=alt.Scale(domain=kinds, range=COLOURS), legend=legend
        )
    }
    if shapes:
        channels["shape"] = alt.Shape(
            f"{column}:N", scale=alt.Scale(domain=kinds, range=SHAPES), legend=legend
        )
    return channels


def stacked(chart: Any, rows: pd.DataFrame, panel: str | None) -> Any:
    """A block of the chart for each value of the column `panel`, one above another.

    >>> blocks = stacked(alt.Chart(run.cells).mark_point(), run.cells, "side")
    """
    if panel is None:
        return chart
    row = alt.Row(f"{panel}:N", sort=_in_order(rows[panel]))
    return chart.facet(row=row).resolve_scale(y="independent")


def _in_a_cell(rate: float, grade: str) -> str:
    if pd.isna(rate):
        return ""
    digits = 1 if 0 < rate < 0.995 else 0
    star = "*" if grade == "blind spot" else ""
    return f"{rate * 100:.{digits}f}{star}"


def flip_matrix(cells: pd.DataFrame, wrappers: list[str]) -> Any:
    """Judges by wrappers, one block for each source. A star marks a blind spot.

    A `detail` column is what a click on the cell shows.

    >>> chart = flip_matrix(data.published_cells(), [wrapper.name for wrapper in load_wrappers()])
    """
    cells = cells[cells["wrapper"].isin(wrappers)]
    rows = with_names(
        cells[["judge", "wrapper", "flips", "correct_originals", "flip_rate", "ci_low", "ci_high"]]
    )
    rows["grade"] = graded(cells)["grade"].to_numpy()
    shown = list(map(_in_a_cell, rows["flip_rate"], rows["grade"]))
    described = rows.assign(
        shown=shown,
        **{name: cells[name].to_numpy() for name in ("source", "detail") if name in cells},
    )
    described["band"] = pd.cut(
        rows["flip_rate"], [*_BANDS.values(), 2], right=False, labels=list(_BANDS)
    )
    columns = alt.Scale(domain=list(map(named, wrappers)), paddingInner=0, paddingOuter=0)
    base = alt.Chart(described).encode(
        x=alt.X(
            "wrapper:N",
            scale=columns,
            title=None,
            axis=alt.Axis(orient="top", ticks=False, domain=False),
        ),
        y=alt.Y("judge:N", sort=None, title=None, axis=alt.Axis(ticks=False, domain=False)),
        tooltip=tooltip(rows),
    )
    legend = alt.Legend(title=None, symbolType="square", orient="bottom", columns=3)
    shade = alt.Color("band:N", scale=alt.Scale(domain=list(_BANDS), range=_SHADES), legend=legend)
    ink = (
        alt.when(alt.datum.flip_rate >= 0.1).then(alt.value("white")).otherwise(alt.value("black"))
    )
    text = base.mark_text(cursor="pointer", fontSize=11).encode(text="shown:N", color=ink)
    layers = base.mark_rect(stroke="white", cursor="pointer").encode(color=shade) + text
    several = cells["source"].nunique() > 1
    return stacked(
        layers.properties(width=450, height=alt.Step(ROW + 4)),
        described,
        "source" if several else None,
    )


def row_axis(label: str, sort: Any = None) -> alt.Y:
    """An axis with a row for each value, whose labels move above the rows on a phone.

    >>> y = row_axis("wrapper")
    """
    return alt.Y(f"{label}:N", sort=sort, title=None, scale=alt.Scale(type="band"))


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
    keep: Sequence[str] = (),
) -> Any:
    """A dot for each row, with a line between `bounds` and a dashed `rule`.

    `apart` gives each kind its own line. `keep` names more columns, for the tooltip or a control.

    >>> chart = dots(run.cells, "flip_rate", "wrapper", "Flip rate", bounds=["ci_low", "ci_high"])
    """
    rows = rows[
        list(dict.fromkeys(filter(None, [panel, label, kind, value, *bounds, *keep])))
    ].astype({value: float})
    rows = with_names(rows)
    base = alt.Chart().encode(
        y=row_axis(label), tooltip=tooltip(rows, ".1%" if form == "%" else ".3~f")
    )
    step = ROW
    if apart and kind:
        base, step = base.encode(yOffset=alt.YOffset(f"{kind}:N", sort=_in_order(rows[kind]))), 12
    x = alt.X(f"{value}:Q", title=axis, axis=alt.Axis(format=form, tickCount=5))
    points = base.mark_point(filled=True, size=70, opacity=0.9, color=BLUE).encode(
        x=x, **by_kind(rows, kind) if kind else {}
    )
    layers = [points]
    if bounds:
        ink = by_kind(rows, kind, shapes=False) if kind else {}
        layers.insert(
            0,
            base.mark_rule(size=2, color=BLUE).encode(
                x=f"{bounds[0]}:Q", x2=f"{bounds[1]}:Q", **ink
            ),
        )
    if rule is not None:
        layers.insert(
            0,
            alt.Chart()
            .transform_sample(1)
            .mark_rule(strokeDash=[4, 3], color="#444")
            .encode(x=alt.datum(rule)),
        )
    return stacked(
        alt.layer(*layers, data=rows).properties(width=370, height=alt.Step(step)), rows, panel
    )


def lines(rows: pd.DataFrame, x: alt.X, y: alt.Y, kind: str, rule: float | None = None) -> Any:
    """A line for each kind, with a dashed `rule` across.

    >>> chart = lines(run.cells, alt.X("flips:Q"), alt.Y("ci_high:Q"), kind="side")
    """
    rows = with_names(rows)
    base = alt.Chart(rows).encode(x=x, y=y, tooltip=tooltip(rows))
    chart = base.mark_line().encode(**by_kind(rows, kind, shapes=False))
    layers = [chart, base.mark_point(filled=True, size=60, opacity=1).encode(**by_kind(rows, kind))]
    if rule is not None:
        layers.append(
            alt.Chart(rows.head(1))
            .mark_rule(strokeDash=[4, 3], color="#444")
            .encode(y=alt.datum(rule))
        )
    return alt.layer(*layers).properties(width=500, height=260)
