"""Tables and paragraphs as LaTeX and as Markdown. Names come from users' files, and stay text."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from judgeflip_tool.report.tables import Table
from judgeflip_tool.report.text import markdown_text
from judgeflip_utils.errors import printable

# Widths are in ems of a table's type.
_COLUMN = 26  # of a paper in two columns
_PAGE = 40  # of `article` in one column, which is the narrowest page
_LETTER = 0.55
_GAP = 1.0  # between two columns
_LINES_IN_A_FLOAT = 40
_FLOATS_IN_A_ROW = 8  # LaTeX can hold only so many floats back.
_LONGEST_WORD = 12
_LATEX = {letter: "\\" + letter for letter in "&%$#{}"} | {
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "\N{ZERO WIDTH SPACE}": r"\allowbreak{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# pdflatex knows no Greek letter and few signs. Other alphabets are left to the document's fonts.
_LATEX |= {
    chr(code): command
    for code, command in get_builtin_uni2latex_dict().items()
    if code > 127 and (command.startswith(r"\ensuremath") or "\u0386" <= chr(code) <= "\u03ce")
}


class _Layout(NamedTuple):
    kind: str  # of float: table, or table* for one that spans both columns
    size: str  # of type
    columns: list[str]  # each one's specification, as `tabular` takes it
    name_widths: list[float]  # the least that each column of names gets


def latex(text: str) -> str:
    """A long name may break anywhere, since TeX would not know where."""
    breakable = re.sub(
        rf"\S{{{_LONGEST_WORD + 4},}}",
        lambda name: "\N{ZERO WIDTH SPACE}".join(_pieces(name[0])),
        printable(text),
    )
    return re.sub("-(?=-)", "-{}", breakable.translate(str.maketrans(_LATEX)))


def _pieces(name: str) -> list[str]:
    return re.findall(rf"[^\W_]{{1,{_LONGEST_WORD}}}[\W_]*|[\W_]+", name)


def latex_paragraph(text: str) -> str:
    return f"\\begin{{sloppypar}}\n{latex(text)}\n\\end{{sloppypar}}\n"


def latex_tables(label: str, tables: Sequence[Table]) -> str:
    """The first float is `tab:LABEL`, the second `tab:LABEL-2`, and so on."""
    parts = [
        "% Needs \\usepackage{booktabs}, and amssymb for a rare sign in a name.\n"
        "% Names outside the Latin and Greek alphabets need XeLaTeX or LuaLaTeX."
    ]
    floats = [(table, *piece) for table in tables for piece in _floats(table)]
    for number, (table, caption, rows) in enumerate(floats, start=1):
        kind, size, layout, _ = _layout(table)
        header = _row(list(table.cells.columns), table.names, layout)
        body = [_row(row, table.names, layout) for row in rows]
        numbered = f"{label}-{number}" if number > 1 else label
        lines = [
            f"\\begin{{{kind}}}[tp]",
            f"\\caption{{\\sloppy {latex(caption)}}}\\label{{tab:{numbered}}}",
            f"\\smallskip\\centering{size}\\setlength{{\\tabcolsep}}{{{_GAP / 2}em}}",
            f"\\begin{{tabular}}{{@{{}}{''.join(layout)}@{{}}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}",
            f"\\end{{{kind}}}",
        ]
        parts.append("\n".join(lines))
        if number % _FLOATS_IN_A_ROW == 0 and number < len(floats):
            parts.append(r"\clearpage")
    return "\n\n".join(parts) + "\n"


def _layout(table: Table) -> _Layout:
    widths = [
        _LETTER * max(len(str(title)), texts.str.len().max())
        for title, texts in table.cells.items()
    ]
    names, numbers = widths[: table.names], widths[table.names :]
    fixed = sum(numbers) + _GAP * (len(widths) - 1)
    layout = ["l"] * len(names) + ["r"] * len(numbers)
    if fixed + sum(names) <= _PAGE:
        kind = "table" if fixed + sum(names) <= _COLUMN else "table*"
        return _Layout(kind, r"\footnotesize", layout, names)
    # It is too wide, so the columns of long names wrap, and share what the others leave.
    # A column of short names keeps its width, since they may have nowhere to break.
    long = {
        place
        for place, width in enumerate(names)
        if width > _LETTER * _LONGEST_WORD or width == max(names)
    }
    fixed += sum(width for place, width in enumerate(names) if place not in long)
    weights = {place: min(names[place], _PAGE / 2) for place in long}
    for place, weight in weights.items():
        share = weight / sum(weights.values())
        layout[place] = f"p{{{share - 0.001:.3f}\\dimexpr\\linewidth-{fixed:.1f}em\\relax}}"
        names[place] = share * max(_PAGE - fixed, 5)
    size = r"\footnotesize" if fixed < 0.75 * _PAGE else r"\scriptsize"
    return _Layout("table*", size, layout, names)


def _floats(table: Table) -> Iterator[tuple[str, list[list[str]]]]:
    """A table's rows in pieces that each fit a page, with each piece's caption."""
    room = _layout(table).name_widths
    caption = table.caption
    rows: list[list[str]] = []
    lines = 0
    for row in table.cells.to_numpy().tolist():
        height = max(
            math.ceil(_LETTER * len(name) / width) or 1
            for name, width in zip(row, room, strict=False)
        )
        if rows and lines + height > _LINES_IN_A_FLOAT:
            yield caption, rows
            caption = "Continued."
            rows = []
            lines = 0
        rows.append(row)
        lines += height
    yield caption, rows


def _row(texts: Sequence[str], names: int, layout: Sequence[str]) -> str:
    cells = [
        f"\\raggedright {latex(text)}" if place < names and layout[place] != "l" else latex(text)
        for place, text in enumerate(texts)
    ]
    return " & ".join(cells) + r" \tabularnewline"


def latex_figure(name: str, caption: str, wide: bool) -> str:
    kind = "figure*" if wide else "figure"
    lines = [
        f"\\begin{{{kind}}}[tp]\\centering",
        f"\\includegraphics[width=\\linewidth,height=0.7\\textheight,keepaspectratio]{{{name}.pdf}}",
        f"\\caption{{\\sloppy {latex(caption)}}}\\label{{fig:{name}}}",
        f"\\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def markdown_tables(tables: Sequence[Table]) -> str:
    parts = []
    for caption, cells, names, *_ in tables:
        header = [markdown_text(title) for title in cells.columns]
        rows = [[markdown_text(text) for text in row] for row in cells.to_numpy().tolist()]
        rule = ["---"] * names + ["--:"] * (cells.shape[1] - names)
        parts += [
            markdown_text(caption),
            "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]),
        ]
    return "\n\n".join(parts) + "\n"
