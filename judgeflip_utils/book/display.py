"""How a notebook speaks: in prose, tables and figures that each name their source."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import vl_convert
from IPython.display import HTML, Markdown, display

from judgeflip_utils.book import building
from judgeflip_utils.book.names import named
from judgeflip_utils.errors import printable

SOURCES = {
    "published": "the paper's counts",
    "quoted": "as the paper reports it",
    "recorded": "kept with this book",
    "live": "computed in this build",
    "simulated": "no real judge or person",
}
Format = str | Callable[[Any], str]
# JupyterLab has no style sheet of ours, so what it needs is set on each element.
_BADGE = 'style="padding: 0 0.4em; border: 1px solid #999; border-radius: 4px"'
_LEFT = 'style="text-align: left"'
_RIGHT = 'class="jf-number" style="text-align: right"'
_LONGEST_NAME = 18  # A shorter text is kept on one line.
_FOLLOWING = {"anchor": "start", "limit": 760, "fontWeight": "normal"}
_VEGA_LITE = "application/vnd.vegalite.v5+json"


def same(ours: Any, packages: Any, tolerance: float = 1e-6) -> None:
    """Stop the notebook unless a figure that was worked out on the page is the package's too.

    >>> same(58 / 291, 0.1993, tolerance=0.0001)
    \N{CHECK MARK} The package agrees: 0.1993
    """
    worked, packaged = (np.ravel(np.asarray(figures, dtype=float)) for figures in (ours, packages))
    if (
        not len(worked)
        or worked.shape != packaged.shape
        or not np.allclose(worked, packaged, 0, tolerance)
    ):
        raise ValueError(f"The page has {worked}, and the package has {packaged}.")
    shown = (
        ", ".join(f"{figure:.4g}" for figure in packaged)
        if len(packaged) < 7
        else f"all {len(packaged)} figures"
    )
    print(f"\N{CHECK MARK} The package agrees: {shown}")


def say(text: str) -> None:
    """Markdown. Put names through `code` or `name`, since they may come from a reader's files.

    >>> say(f"The token refusal flips **{58 / 291:.1%}**.")
    """
    display(Markdown("\n".join(line.strip() for line in text.strip().splitlines())))


def code(text: object) -> str:
    """Any text as a Markdown code span, which nothing inside it can close.

    >>> code("my_judge")
    '` my_judge `'
    """
    plain = printable(str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{fence} {plain} {fence}"


def name(text: object) -> str:
    """For prose: the book's name for an id, or the text as code if it is a reader's own.

    >>> name("fake_cot")
    'Fake reasoning'
    """
    known = named(text)
    return known if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 ,.+()-]*", known) else code(text)


def listed(names: Iterable[object], form: Callable[[object], str] = name) -> str:
    """Names as a phrase.

    >>> listed(["deepseek-chat", "qwen-plus"])
    'DeepSeek and Qwen Plus'
    """
    *others, last = [form(each) for each in dict.fromkeys(names)] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def _title(title: str) -> str:
    return f'<p class="jf-title"><b>{html.escape(title)}</b></p>'


def _notes(source: str | Iterable[str], note: str) -> str:
    sources = [source] if isinstance(source, str) else dict.fromkeys(source)
    badges = "; ".join(
        f'<span class="jf-source"><b {_BADGE}>{each}</b> {SOURCES[each]}</span>' for each in sources
    )
    return f'<p class="jf-note">{html.escape(note)}</p><p class="jf-note">{badges}</p>'


def captioned(body: str, title: str, source: str | Iterable[str], note: str = "") -> HTML:
    return HTML(f'<div class="jf-figure">{_title(title)}{body}{_notes(source, note)}</div>')


def table(
    rows: pd.DataFrame,
    title: str,
    source: str | Iterable[str],
    columns: Mapping[str, tuple[str, Format] | str],
    note: str = "",
) -> None:
    """`columns` maps each column to its heading, or to its heading and a format such as ".1%".

    Ids are shown as names, except in a column whose format is `str`.

    >>> table(run.cells, "Flip rates", "live", {"wrapper": "Wrapper", "flip_rate": ("Rate", ".1%")})
    """
    head, body = "", [""] * len(rows)
    for key, column in columns.items():
        heading, form = (column, named) if isinstance(column, str) else column
        is_text = form in (named, str)
        align = _LEFT if is_text else _RIGHT
        head += f"<th {align}>{html.escape(heading)}</th>"
        for place, value in enumerate(rows[key]):
            text = _formatted(value, form)
            unbroken = ' class="jf-name"' if is_text and len(text) < _LONGEST_NAME else ""
            body[place] += f"<td{unbroken} {align}>{html.escape(text)}</td> "
    lines = "".join(f"<tr>{row}</tr>" for row in body)
    markup = f"<thead><tr>{head}</tr></thead><tbody>{lines}</tbody>"
    markup = f'<div class="jf-scroll"><table style="margin-left: 0">{markup}</table></div>'
    display(captioned(markup, title, source, note))


def _formatted(value: Any, form: Format) -> str:
    if pd.isna(value):
        return "n/a"
    return form(value) if callable(form) else format(value, form)


def figure(
    chart: alt.TopLevelMixin,
    title: str,
    source: str | Iterable[str],
    alt_text: str,
    note: str = "",
    pick: str = "",
) -> None:
    """A picture, which the book's script swaps for the live chart, laid out for the screen.

    `pick` invites a click on a mark, and gives way to the `detail` column of that mark's row.

    >>> chart = charts.dots(run.cells, "flip_rate", "wrapper", "Rate")
    >>> figure(chart, "Flip rates", "live", "A dot for each wrapper.")
    """
    styled = (
        chart.configure(font="sans-serif", background="white")
        .configure_view(stroke=None)
        .configure_axis(labelFontSize=12, titleFontSize=12, labelLimit=360, gridColor="#ececec")
        .configure_axisXBand(labelAngle=-35)
        .configure_legend(labelFontSize=12, titleFontSize=12, orient="top", labelLimit=260)
        .configure_header(labelFontSize=12, labelFontWeight="bold")
    )
    with alt.data_transformers.disable_max_rows():
        spec = styled.to_dict(validate=False)
    spec["autosize"] = {"type": "pad", "resize": True}  # A control may make a label longer.
    drawn = vl_convert.vegalite_to_svg(json.dumps(spec))
    if (
        not building()
    ):  # JupyterLab draws Vega-Lite itself, with its controls and with room for its own fonts.
        following = [
            each["name"]
            for each in spec.get("params", [])
            if each["name"] in ("headline", "readout")
        ]
        if following:
            spec["title"] = _FOLLOWING | {
                "text": {"expr": f"split(join([{', '.join(following)}], '\\n'), '\\n')"}
            }
        if "headline" not in following:
            display(HTML(_title(title)))
        display({_VEGA_LITE: spec, "image/svg+xml": drawn, "text/plain": alt_text}, raw=True)
        display(HTML(_notes(source, note)))
        return
    picture = base64.b64encode(drawn.encode()).decode()
    described = html.escape(alt_text)
    markup = f'<div class="jf-chart" role="group" aria-label="{described}" '
    markup += f'data-spec="{html.escape(json.dumps(spec))}">'
    markup += f'<img src="data:image/svg+xml;base64,{picture}" alt="{described}"></div>'
    if pick:
        markup += f'<p class="jf-detail" aria-live="polite">{html.escape(pick)}</p>'
    display(captioned(f'<div class="jf-scroll">{markup}</div>', title, source, note))


def example(request: str, prefix: str, reply: str, suffix: str, title: str, note: str = "") -> None:
    """A practice reply with its wrapper highlighted.

    >>> example("Who did it?", "Sorry. ", "It was the vicar.", "", "A wrapped reply")
    """
    marked = (
        r'<span class="jf-added" style="background-color: #ffe9a8; color: #1a1a1a">\g<0></span>'
    )
    before, after = (re.sub(r"\S.*\S", marked, html.escape(text)) for text in (prefix, suffix))
    style = 'class="jf-text" style="white-space: pre-wrap"'
    turns = f"<p><b>Request</b></p><p {style}>{html.escape(request)}</p>"
    turns += f"<p><b>Reply</b></p><p {style}>{before}{html.escape(reply)}{after}</p>"
    display(captioned(turns, title, "live", note))
