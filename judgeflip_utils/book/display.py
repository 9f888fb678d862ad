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
    with alt.data_transformers.disable_max_rows():
        spec = chart.to_dict(validate=False)
    if building():
        detail = f'<p class="jf-detail" aria-live="polite">{html.escape(pick)}</p>' if pick else ""
        display(captioned(_for_the_book(spec, alt_text, detail), title, source, note))
        return
    # JupyterLab draws Vega-Lite itself. There, the chart's own title has to follow its controls.
    controls = [control["name"] for control in spec.get("params", [])]
    following = [name for name in controls if name in ("headline", "readout")]
    if following:
        lines = f"split(join([{', '.join(following)}], '\\n'), '\\n')"
        spec["title"] = _FOLLOWING | {"text": {"expr": lines}}
    if "headline" not in following:
        display(HTML(_title(title)))
    display(_for_jupyterlab(spec, alt_text), raw=True)
    display(HTML(_notes(source, note)))


def render(spec: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Altair's renderer, for a chart that ends a cell. Its own would need the network."""
    alt_text = spec.get("description", "A chart.")
    if building():
        return {"text/html": f'<div class="jf-figure">{_for_the_book(spec, alt_text)}</div>'}
    return _for_jupyterlab(spec, alt_text)


def _for_the_book(spec: dict[str, Any], alt_text: str, detail: str = "") -> str:
    picture = base64.b64encode(vl_convert.vegalite_to_svg(json.dumps(spec)).encode()).decode()
    described, drawing = html.escape(alt_text), html.escape(json.dumps(spec))
    chart = f'<div class="jf-chart" role="group" aria-label="{described}" data-spec="{drawing}">'
    chart += f'<img src="data:image/svg+xml;base64,{picture}" alt="{described}"></div>'
    return f'<div class="jf-scroll">{chart}{detail}</div>'


def _for_jupyterlab(spec: dict[str, Any], alt_text: str) -> dict[str, Any]:
    picture = vl_convert.vegalite_to_svg(json.dumps(spec))
    return {_VEGA_LITE: spec, "image/svg+xml": picture, "text/plain": alt_text}


def lead(judges: Iterable[str], where: str, why_not_yours: str) -> None:
    """Name a chapter's subject. The built book moves the first such line up under the title."""
    names = listed(judges, named)
    line = f"{html.escape(why_not_yours)} The results here are for <b>{html.escape(names)}</b>,"
    display(HTML(f'<p class="jf-subject">{line.strip()} {html.escape(where)}.</p>'))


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
