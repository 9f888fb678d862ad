"""Tables of text, which every output shares. templates/tables.toml has their words and columns."""

import re
import string
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import pandas as pd

from judgeflip_tool.report.text import wording
from judgeflip_utils.runs.decision import Row
from judgeflip_utils.words import in_source, p_value

_LETTERS_ON_A_PHONE = 47


class Table(NamedTuple):
    caption: str
    cells: pd.DataFrame  # Of text.
    names: int = 1  # The first columns are names, and are set flush left.
    title: str = ""
    bold: Collection[str] = ()  # The first cells of the rows that stand out on a page.

    @property
    def is_wide(self) -> bool:
        """Whether it needs more than a phone's line, where a name may break but a figure not."""
        letters = 0
        for place, (title, texts) in enumerate(self.cells.items()):
            pieces = re.split("[ -]", " ".join(texts)) if place < self.names else list(texts)
            letters += 2 + max(map(len, [*str(title).split(), *pieces]))
        return letters > _LETTERS_ON_A_PHONE

    def with_names(self, change: Callable[[str], str]) -> "Table":
        names = {title: self.cells[title].map(change) for title in self.cells.columns[: self.names]}
        return self._replace(caption=change(self.caption), cells=self.cells.assign(**names))


class _Cell(string.Formatter):
    """Python's formats, with "p" for a p-value and "pt" for a share in points."""

    def format_field(self, value: Any, spec: str) -> str:
        if spec == "p":
            return p_value(value)
        if spec.endswith("pt"):
            return format(value * 100, spec.replace("pt", "f"))
        return format(value, spec)

    def fill(self, form: str, row: Row) -> str:
        if any(pd.isna(row[field]) for _, field, _, _ in self.parse(form) if field):
            return "n/a"
        return self.vformat(form, (), row)


def make_table(name: str, rows: Iterable[Row], /, **facts: Any) -> Table:
    """The facts go into its title and its caption."""
    layout = wording("tables.toml")[name]
    placed = [{**row, "where": in_source(row)} for row in rows]
    columns = {
        title: [_Cell().fill(form, row) for row in placed]
        for title, form in layout["columns"].items()
    }
    caption, title = (layout.get(part, "").format(**facts) for part in ("caption", "title"))
    return Table(caption, pd.DataFrame(columns, dtype="str"), layout.get("names", 1), title)
