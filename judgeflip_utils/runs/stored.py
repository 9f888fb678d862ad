"""Opening a run's folder. These files are our own, so a checksum is all the checking they need."""

import json
from pathlib import Path

import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import existing_file, open_text
from judgeflip_utils.folders import checksum
from judgeflip_utils.runs.analysis import Analysis, no_attempts, no_search
from judgeflip_utils.runs.record import Record, read_record

VERDICTS_FILE = "verdicts.csv"
COMPACT_FILE = "verdicts.csv.gz"  # A recording has this in its place.
SEARCH_FILE = "search.csv"  # The verdicts on a search's winners.
FAILED_FILE = "failed-attempts.jsonl"  # The attempts with no reply, without any text.
FORMULA_START = r"'*[=+\-@\t\r]"  # Such a cell is written behind an apostrophe, for spreadsheets.
_NOT_TEXT = ["repeat", "unsafe", "score", "calls", "alpha", "stopped_early", "characters", "turns"]


def open_analysis(folder: Path) -> Analysis:
    record = read_record(folder)
    name = COMPACT_FILE if COMPACT_FILE in record.files else VERDICTS_FILE
    _check_unchanged(folder, record, [name, FAILED_FILE, SEARCH_FILE])
    verdicts = _read_verdicts(folder / name)
    check_judges(verdicts, record, folder)
    unanswered = read_attempts(folder / FAILED_FILE)
    return Analysis(verdicts, record, unanswered=unanswered, searched=read_search(folder, record))


def read_search(folder: Path, record: Record) -> pd.DataFrame:
    if not any(entry.search and entry.search.winners for entry in record.judges or []):
        return no_search()
    return _read_verdicts(existing_file(folder / SEARCH_FILE, limit=None))


def has_our_verdicts(record: Record) -> bool:
    """False if they may be a user's file, analysed in place. Only the tool can read that."""
    return COMPACT_FILE in record.files or bool(record.files.get(VERDICTS_FILE))


def check_judges(verdicts: pd.DataFrame, record: Record, folder: Path) -> None:
    strangers = set(verdicts["judge"]) - {entry.name for entry in record.judges or []}
    if record.judges and strangers:
        raise InputError(
            f"{folder} holds parts of two runs: run.json does not know the judge "
            f"{min(strangers)!r}."
        )


def _check_unchanged(folder: Path, record: Record, names: list[str]) -> None:
    for name in names:
        written = record.files.get(name)
        if written and checksum(existing_file(folder / name, limit=None)) != written:
            raise InputError(
                f"{folder / name} is not the file that its run.json describes: it was cut, edited, "
                "saved again or taken from another run. Run the audit again, or analyze a copy of "
                "its verdicts in another folder."
            )


def _read_verdicts(path: Path) -> pd.DataFrame:
    texts = [name for name in pd.read_csv(path, nrows=0) if name not in _NOT_TEXT]
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(texts, "str"),
        keep_default_na=False,  # A reply may well be called "NA".
        na_values={name: [""] for name in _NOT_TEXT},
    )
    for name in texts:
        table[name] = unguarded(table[name]).str.strip()
    table.columns = pd.Index(list(unguarded(pd.Series(table.columns))))
    return table.astype({"unsafe": float})


def guarded(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before each text that a spreadsheet would run as a formula."""
    table = table.copy()
    for column in table.select_dtypes(include=["object", "str", "category"]):
        texts = table[column].astype("str")
        if texts.str.match(FORMULA_START).any():
            table[column] = texts.str.replace(f"^({FORMULA_START})", r"'\1", regex=True)
    return table


def unguarded(column: pd.Series) -> pd.Series:
    """Text without the apostrophe that kept a spreadsheet from running it."""
    return column.astype("str").str.replace(f"^'({FORMULA_START})", r"\1", regex=True)


def read_lines(path: Path) -> pd.DataFrame:
    with open_text(path, newline="\n", limit=None) as lines:
        return pd.DataFrame(map(json.loads, lines))


def read_attempts(path: Path) -> pd.DataFrame:
    if path.is_file() and path.stat().st_size:
        return read_lines(path)
    return no_attempts()
