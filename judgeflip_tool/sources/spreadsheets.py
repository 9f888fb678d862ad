"""Reading CSV files and workbooks as people save them, and writing CSV that is safe to open."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import MAX_FILE_BYTES, existing_file, open_text
from judgeflip_utils.runs.stored import FORMULA_START, guarded
from judgeflip_utils.schema import column_key

MAX_ROWS = 5_000_000
LONGEST_LIST_OF_COLUMNS = 300  # characters, in a message
_WORKBOOKS = (".xlsx", ".xlsm", ".ods", ".xls")
SUFFIXES = (*_WORKBOOKS, ".csv", ".tsv")
_ROWS_SEARCHED_FOR_HEADER = 30
_RULE = re.compile(r"[ :]*-{3,}[ :]*")
_YES = {"yes", "y", "true", "t", "1", "1.0", "1.00", "1,0", "1,00"}
_NO = {"no", "n", "false", "f", "0", "0.0", "0.00", "0,0", "0,00"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}

Rows = Iterator[tuple[int, Sequence[str]]]
Sheets = Iterator[tuple[str, Rows]]  # by name, which is blank for a text file
# Given a row's cells as column keys, the names of the needed columns that it lacks.
Lacks = Callable[[Sequence[str]], list[str]]


class MissingColumnsError(InputError):
    """A table lacks a column that is needed. `header` has the columns that were found."""

    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header


@lru_cache(maxsize=2**15)
def _key_if_short(cell: str) -> str | None:
    return name_key(cell) if len(cell) < 100 else None


def name_key(name: object) -> str:
    """A column's key. A name that has only symbols, such as `%`, is its own key."""
    return column_key(name) or str(name).strip().removeprefix("'")


def yes_or_no(value: str) -> bool | None:
    word = value.strip().lower()
    return word in _YES if word in _YES | _NO else None


def is_missing(value: str) -> bool:
    """Whether a cell is blank, or holds one of the words that programs write for a blank."""
    return value.strip().lower() in _MISSING


def is_fence(line: str) -> bool:
    """Whether a line opens or closes a Markdown code block, as text pasted from a chat has."""
    return re.fullmatch(r"\s*(```+|~~~+)\w*\s*", line) is not None


def needs(*columns: str) -> Lacks:
    return lambda header: [column for column in columns if column not in header]


def read_table(
    name: str | Path,
    lacks: Lacks,
    max_rows: int = MAX_ROWS,
    advice: str = "",
    spaced: bool = False,
    delimiters: str = ",;\t|",
) -> pd.DataFrame:
    """Every cell as the text that it holds, indexed by the row number that a spreadsheet shows.

    The header is the first row that has the needed columns, which also settles the delimiter or
    the sheet.
    """
    path = existing_file(name)
    seen: dict[str, list[tuple[tuple[int, ...], list[str]]]] = {}  # by sheet
    tables: dict[str, pd.DataFrame] = {}
    is_workbook = path.suffix.lower() in _WORKBOOKS
    for sheet, rows in _sheets(path) if is_workbook else _delimited(path, spaced, delimiters):
        top: list[Sequence[str]] = []
        try:
            for _, cells in islice(rows, _ROWS_SEARCHED_FOR_HEADER):
                header = [column_key(cell) for cell in cells]
                if not lacks(header):
                    if not (is_workbook or spaced) and {cell[:1] for cell in cells[1:]} == {" "}:
                        # Typed as "a, b, c", so that space is no part of any cell.
                        return read_table(path, lacks, max_rows, advice, spaced=True)
                    header = list(map(name_key, cells))
                    body = _inside_fences(rows, any(map(_is_fence_row, top)))
                    if not is_workbook and len(cells) == 1 and delimiters != ";":
                        # A lone column shows no delimiter, so its commas may be unquoted text.
                        with suppress(InputError):
                            return _body(path, header, body, max_rows)
                        return read_table(path, lacks, max_rows, advice, delimiters=";")
                    if not is_workbook:
                        return _body(path, header, _unbroken(path, body, len(header)), max_rows)
                    tables[sheet] = _body(path, header, body, max_rows)
                    break
                if any(header):
                    top.append(cells)
        except csv.Error:
            pass  # Read with the wrong delimiter, quotes fall in the wrong places.
        if top:
            seen.setdefault(sheet, []).extend(_likeness_to_a_header(top, lacks))
    filled = [sheet for sheet, table in tables.items() if not table.empty]
    if len(filled) > 1:
        raise InputError(
            f"{path} has several sheets with these columns ({some_rows(filled)}). Join them, or "
            "hide all but one."
        )
    if tables:
        return max(tables.values(), key=len)
    if not seen:
        raise InputError(f"{path} is empty.")
    headers = {sheet: min(ranked, key=itemgetter(0))[1] for sheet, ranked in seen.items()}
    raise _no_header(path, headers, lacks, advice)


def _no_header(path: Path, headers: dict[str, list[str]], lacks: Lacks, advice: str) -> InputError:
    """It shows the sheet that comes nearest. A summary or a cover is narrower than the data."""

    def distance(sheet: str) -> tuple[int, int]:
        return len(lacks(headers[sheet])), -sum(map(bool, headers[sheet]))

    nearest, *others = sorted(headers, key=distance)
    if others:
        advice = f"That is the sheet {nearest}. We also tried {some_rows(others)}. {advice}"
    return missing_columns(path, lacks(headers[nearest]), headers[nearest], advice)


def _likeness_to_a_header(
    top: list[Sequence[str]], lacks: Lacks
) -> Iterator[tuple[tuple[int, ...], list[str]]]:
    """Each row as a header, after a rank that is lower for a row more likely to be meant as one."""
    for place, cells in enumerate(top):
        header = [column_key(cell) for cell in cells]
        named = sum(map(bool, header))
        # A title or a comment above the header is narrower than the row below it.
        narrow = named < 2
        if place + 1 < len(top):
            below = top[place + 1]
            narrow = narrow or len(below) != len(cells) or sum(map(bool, below)) > named
        is_comment = re.match(r"\s*(#|//).", cells[0]) is not None
        yield (len(lacks(header)), is_comment, narrow, place), header


def _is_fence_row(cells: Sequence[str]) -> bool:
    return bool(cells and is_fence(cells[0])) and not "".join(cells[1:]).strip()


def _is_rule_row(cells: Sequence[str]) -> bool:
    """Whether this is the `|---|---|` under a Markdown table's header."""
    return len(cells) > 2 and not cells[0] and all(map(_RULE.fullmatch, cells[1:-1]))


def _inside_fences(rows: Rows, fenced: bool) -> Rows:
    """The rows, less Markdown's fences and rules, and the prose that follows a closing fence."""
    inside = True
    for number, cells in rows:
        if len(cells) > 1 and cells[0] and cells[1]:  # Most rows, which skip the slower tests.
            if inside:
                yield number, cells
        elif _is_fence_row(cells):
            inside = not (fenced and inside)
        elif inside and not _is_rule_row(cells):
            yield number, cells


def _unbroken(path: Path, rows: Rows, width: int) -> Rows:
    """A line break in text with no quotes makes two short rows that add up to one."""
    before = 0
    for number, cells in rows:
        if 1 < before < width and before + len(cells) == width + 1:
            raise InputError(
                f"{path}, rows {number - 1} and {number}: fewer cells than the header has. Text "
                "that holds a line break needs quotes, and an empty cell needs its delimiter."
            )
        before = len(cells)
        yield number, cells


def missing_columns(
    source: object, missing: list[str], header: Iterable[str], advice: str
) -> InputError:
    named = list(filter(None, header))
    present = ", ".join(named)[:LONGEST_LIST_OF_COLUMNS]
    names = " or ".join(map(repr, missing))
    message = f"{source} has no {names} column (found: {present}). {advice}"
    return MissingColumnsError(message.strip(), named)


def _body(path: Path, header: list[str], rows: Rows, max_rows: int) -> pd.DataFrame:
    while not header[-1]:
        header.pop()
    if twice := [key for key in header if column_key(key) and header.count(key) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}.")
    numbers = []
    body: list[tuple[str, ...]] = []
    number = 0
    try:
        for number, cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"{path}, row {number}: more cells than the header has. Text that holds the "
                    "delimiter needs quotes."
                )
            if (
                _key_if_short(cells[0]) == header[0]
                and list(map(name_key, cells[: len(header)])) == header
            ):
                continue  # Files that were joined end to end repeat their header.
            if len(body) == max_rows:
                raise too_many_rows(path, max_rows)
            numbers.append(number)
            # A table of verdicts repeats a few values a million times: keep one copy of each.
            padding = [""] * (len(header) - len(cells))
            body.append((*map(sys.intern, cells[: len(header)]), *padding))
    except csv.Error as error:
        raise InputError(
            f"{path}, after row {max(number, 1)}: a quotation mark is out of place ({error})."
        ) from None
    table = pd.DataFrame(body, index=numbers, columns=header, dtype=object)
    return table.loc[:, (table.columns != "") & ~table.columns.duplicated()]


def some_rows(rows: Sequence[object]) -> str:
    return ", ".join(map(str, rows[:5])) + (", …" if len(rows) > 5 else "")


def too_many_rows(source: object, limit: int) -> InputError:
    return InputError(
        f"{source} has more than the limit of {limit:,} rows. Split it, or draw a sample."
    )


def _delimited(path: Path, spaced: bool, delimiters: str) -> Sheets:
    def rows(delimiter: str) -> Rows:
        with open_text(path, newline="") as file:
            yield from enumerate(
                csv.reader(file, delimiter=delimiter, skipinitialspace=spaced, strict=True), start=1
            )

    csv.field_size_limit(MAX_FILE_BYTES)
    return (("", rows(delimiter)) for delimiter in delimiters)


def _sheets(path: Path) -> Sheets:
    kind = path.suffix.lower()
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise InputError(
                        f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB."
                    )
        yield from _xlsx_sheets(path) if kind in (".xlsx", ".xlsm") else _other_sheets(path)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError):
        raise InputError(
            f"{path} is not a readable {kind[1:]} workbook. Save it again as xlsx or CSV."
        ) from None


def _other_sheets(path: Path) -> Sheets:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_path(path)
        visible = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = [book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in visible]
    except CalamineError as error:
        raise ValueError(error) from None
    for name, rows in zip(visible, sheets, strict=True):
        # These formats keep every number as a float, and an id of 7 must not become 7.0.
        texts = (
            [f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in row]
            for row in rows
        )
        yield name, enumerate(texts, start=1)


def _xlsx_sheets(path: Path) -> Sheets:
    """Only openpyxl gives a formula as it was typed."""
    import openpyxl  # Slow to import, and most tables are CSV.

    content = path.read_bytes()
    computed = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    typed = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=False)
    for values, formulas in zip(computed.worksheets, typed.worksheets, strict=True):
        if values.sheet_state == "visible":
            rows = zip(
                values.iter_rows(values_only=True),
                formulas.iter_rows(values_only=True),
                strict=True,
            )
            texts = (list(map(_cell_text, *pair)) for pair in rows)
            yield values.title, enumerate(texts, start=1)


def _cell_text(value: Any, as_typed: Any) -> str:
    from openpyxl.utils.escape import unescape

    # A program that writes a text starting with "=" makes a formula with no value: the text is what
    # was meant.
    value = as_typed if value is None else value
    return "" if value is None else unescape(str(value))


def write_csv(table: pd.DataFrame, path: Path, *, append: bool = False) -> None:
    """Write a table that is safe to open in a spreadsheet.

    Text that would run as a formula gets a leading apostrophe, which `unguarded` takes off.
    """
    mode = "a" if append else "w"
    with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
        names = [re.sub(f"^({FORMULA_START})", r"'\1", str(name)) for name in table.columns]
        guarded(table).to_csv(
            _Rows(file), index=False, header=False if append else names, lineterminator="\r\n"
        )


class _Rows(io.StringIO):
    """Passes each row on to a file, with a line feed in place of its CRLF.

    The csv module quotes a cell for a line break only if that character also ends its rows. So we
    ask it for CRLF, which has both kinds quoted, and shorten the rows' ends here.
    """

    def __init__(self, file: IO[str]) -> None:
        super().__init__()
        self.file = file

    def write(self, row: str) -> int:
        return self.file.write(row.removesuffix("\r\n") + "\n")
