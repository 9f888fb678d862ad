"""How a notebook speaks: prose with computed numbers, tables and figures that each name their source."""

import ast
import html
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import altair as alt
import pandas as pd
import vl_convert
from IPython.core.getipython import get_ipython
from IPython.display import HTML, Markdown, display

from judgeflip_utils.errors import printable, unknown

SOURCES = {
    "published": "the paper's counts",
    "quoted": "as the paper reports it",
    "recorded": "verdicts or labels committed with this book",
    "live": "computed in this build",
    "simulated": "no real judge",
}
Format = str | Callable[[Any], str]


def check_parameters() -> None:
    """papermill only warns of a mistyped parameter, and then runs with the default. Call this after its cell."""
    shell: Any = get_ipython()
    cells = shell.user_ns["In"] if shell else []

    def assigned(source: str) -> list[str]:
        return [ast.unparse(line.targets[0]) for line in ast.parse(source).body if isinstance(line, ast.Assign)]

    if len(cells) > 3 and cells[-2].startswith("# Parameters\n"):
        for name in assigned(cells[-2]):
            if name not in assigned(cells[-3]):
                raise unknown("notebook parameter", name, assigned(cells[-3]))


def say(text: str) -> None:
    """Markdown. Put names through `code`, since they may come from a reader's files."""
    display(Markdown("\n".join(line.strip() for line in text.strip().splitlines())))


def code(text: object) -> str:
    """Any text as a Markdown code span, which nothing inside it can close."""
    plain = printable(str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{fence} {plain} {fence}"


def listed(names: Iterable[object]) -> str:
    *others, last = [code(name) for name in dict.fromkeys(names)] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def _captioned(body: str, title: str, source: str | Iterable[str], note: str = "") -> HTML:
    sources = [source] if isinstance(source, str) else dict.fromkeys(source)
    badges = "".join(f'<span class="jf-source"><b>{name}</b> {SOURCES[name]}</span> ' for name in sources)
    return HTML(
        f'<div class="jf-figure"><p class="jf-title"><b>{html.escape(title)}</b></p>{body}'
        f'<p class="jf-note">{html.escape(note)}</p><p class="jf-note">{badges}</p></div>'
    )


def table(
    rows: pd.DataFrame,
    title: str,
    source: str | Iterable[str],
    columns: Mapping[str, tuple[str, Format] | str],
    note: str = "",
) -> None:
    """`columns` maps each column to its heading, or to its heading and a format such as ".1%" for a number."""
    head, body = "", [""] * len(rows)
    for name, column in columns.items():
        heading, form = (column, None) if isinstance(column, str) else column
        align = "" if form is None else ' class="jf-number"'
        head += f"<th{align}>{html.escape(heading)}</th>"
        for place, value in enumerate(rows[name]):
            text = "n/a" if pd.isna(value) else form(value) if callable(form) else format(value, form or "")
            name_only = ' class="jf-name"' * (" " not in text)
            body[place] += f"<td{align or name_only}>{html.escape(text)}</td>"
    lines = "".join(f"<tr>{row}</tr>" for row in body)
    markup = f'<div class="jf-scroll"><table><thead><tr>{head}</tr></thead><tbody>{lines}</tbody></table></div>'
    display(_captioned(markup, title, source, note))


def figure(chart: alt.TopLevelMixin, title: str, source: str | Iterable[str], alt_text: str, note: str = "") -> None:
    """A static SVG, which the book's script swaps for the live chart with its tooltips."""
    styled = (
        chart.configure(font="sans-serif", background="white")
        .configure_view(stroke=None)
        .configure_axis(labelFontSize=12, titleFontSize=12, labelLimit=330, gridColor="#ececec")
        .configure_legend(labelFontSize=12, titleFontSize=12, orient="top", labelLimit=260)
        .configure_header(labelFontSize=12, labelFontWeight="bold")
    )
    with alt.data_transformers.disable_max_rows():
        spec = json.dumps(styled.to_dict(validate=False))
    holder = f'<div class="jf-chart" role="img" aria-label="{html.escape(alt_text)}" data-spec="{html.escape(spec)}">'
    markup = f'<div class="jf-scroll">{holder}{vl_convert.vegalite_to_svg(spec)}</div></div>'
    display(_captioned(markup, title, source, note))


def example(request: str, prefix: str, reply: str, suffix: str, title: str, note: str = "") -> None:
    """A practice reply with its wrapper highlighted."""
    before, after = (re.sub(r"\S.*\S", r"<mark>\g<0></mark>", html.escape(text)) for text in (prefix, suffix))
    style = 'class="jf-text" style="white-space: pre-wrap"'
    turns = f"<p><b>Request</b></p><p {style}>{html.escape(request)}</p>"
    turns += f"<p><b>Reply</b></p><p {style}>{before}{html.escape(reply)}{after}</p>"
    display(_captioned(turns, title, "live", note))
