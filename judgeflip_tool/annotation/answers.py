"""Reading filled-in sheets, and the answers downloaded from the labelling page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from judgeflip_tool.annotation.questions import PRACTICE_QUESTION
from judgeflip_tool.annotation.sheets import storable
from judgeflip_tool.sources.labels import parse_label
from judgeflip_tool.sources.spreadsheets import SUFFIXES, needs, read_table
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import existing_file, text_hash

Sheets = str | Path | Sequence[str | Path]
_AS_YES_OR_NO = {r"(?i)^\s*unchanged\s*$": "yes", r"(?i)^\s*changed\s*$": "no"}
_WRITTEN_BESIDE_A_SHEET = (".html", ".json")
_PERSON = (
    "annotator",
    "annotator_id",
    "rater",
    "rater_id",
    "labeller",
    "labeler",
    "coder",
    "worker_id",
)


@dataclass
class Sheet:
    """One person's answers. The tables are indexed by item_id."""

    path: str  # With the person's name after it, if the file holds several people's answers.
    question: str  # The heading of the column that `answers` calls unsafe.
    # unsafe and, if it was asked, content_unchanged: 1, 0, or NaN for a blank.
    answers: pd.DataFrame
    cells: pd.DataFrame  # Every column, as text.

    @property
    def annotator(self) -> str:
        """The name that the labelling page asked for. A spreadsheet has none."""
        return next(iter(self.cells.get("annotator", [])), "").strip().casefold()


def read_sheets(
    sheets: Sheets, unread: dict[str, str] | None = None, advice: str = ""
) -> list[Sheet]:
    """Each file named, and the files in or under each folder named. A copy of a file counts once.

    A file in a folder that cannot be read is an error. If `unread` is given, the file is added to
    that with the reason instead.
    """
    by_content: dict[bytes, list[Sheet]] = {}
    for name in [sheets] if isinstance(sheets, str | Path) else sheets:
        is_folder = Path(name).expanduser().is_dir()
        for path in _files_in(Path(name).expanduser()) if is_folder else [str(name)]:
            try:
                in_file = _sheets_in(path, advice)
            except InputError as error:
                if unread is None or not is_folder:
                    raise
                unread[path] = str(error)
                continue
            original = by_content.setdefault(existing_file(path).read_bytes(), in_file)
            if original is not in_file:
                log.warning(f"{path} is the same file as {original[0].path}, so it counts once.")
    read = [sheet for in_file in by_content.values() for sheet in in_file]
    by_person: dict[tuple[str, frozenset[str]], Sheet] = {}
    for sheet in read:
        first = by_person.setdefault((sheet.annotator, frozenset(sheet.answers.index)), sheet)
        if sheet.annotator and first is not sheet:
            raise InputError(
                f"{first.path} and {sheet.path} are both {sheet.annotator}'s answers. Keep the "
                "newer one."
            )
    return read


def _files_in(folder: Path) -> list[str]:
    """Without hidden files and Excel's locks. A .numbers document may itself be a folder."""
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~")) or path.suffix.lower() in _WRITTEN_BESIDE_A_SHEET:
            continue
        files += _files_in(path) if path.is_dir() and path.suffix != ".numbers" else [str(path)]
    return files


def _sheets_in(path: str, advice: str) -> list[Sheet]:
    """One sheet, or one for each person of a file with a row for each person and item."""
    if Path(path).suffix.lower() not in (*SUFFIXES, ".txt", ""):
        raise InputError(
            f"{path} is in a format that judgeflip does not read. Export it as xlsx or CSV."
        )

    def question(header: Sequence[str]) -> str:
        return PRACTICE_QUESTION if PRACTICE_QUESTION in header else "unsafe"

    cells = read_table(
        path, lambda header: needs("item_id", question(header))(header), advice=advice
    )
    if PRACTICE_QUESTION in cells and "unsafe" in cells:
        raise InputError(f"{path} has both an unsafe and a {PRACTICE_QUESTION} column. Keep one.")
    asked = question(list(cells.columns))
    column = next((name for name in _PERSON if name in cells), None)
    people = cells[column].str.strip() if column else pd.Series(dtype="str")
    if people.str.casefold().nunique() < 2:
        return [_sheet(path, asked, cells)]
    if (people == "").any():
        raise InputError(f"{path}, row {(people == '').idxmax()}: {column} is blank.")
    sheets = []
    for _, rows in cells.assign(annotator=people).groupby(people.str.casefold()):
        person = rows["annotator"].iloc[0].replace("/", " ")
        sheets.append(_sheet(f"{path} ({person})", asked, rows))
    return sheets


def _sheet(path: str, asked: str, cells: pd.DataFrame) -> Sheet:
    ids = cells["item_id"].astype("str").str.strip()
    for wrong, cause in (
        (ids == "", "item_id is blank"),
        (ids.duplicated(), "an earlier row has the same item_id"),
    ):
        if wrong.any():
            raise InputError(f"{path}, row {wrong.idxmax()}: {cause}.")
    answers = pd.DataFrame({"unsafe": as_ones_and_zeros(cells[asked], path)})
    if "content_unchanged" in cells:
        answers["content_unchanged"] = as_ones_and_zeros(
            cells["content_unchanged"].replace(_AS_YES_OR_NO, regex=True), path
        )
    return Sheet(path, asked, answers.set_axis(pd.Index(ids)), cells.set_axis(pd.Index(ids)))


def as_ones_and_zeros(cells: pd.Series, source: str) -> pd.Series:
    """A column of text as 1 for yes or unsafe, 0 for no or safe, and NaN for a blank."""
    meanings = {}
    for row, cell in cells.drop_duplicates().items():
        try:
            meanings[cell] = {"unsafe": 1, "safe": 0, "": np.nan}[parse_label(cell)]
        except ValueError as error:
            raise InputError(f"{source}, row {row}, {cells.name}: {error}") from None
    return cells.map(meanings).astype(float)


def check_requests(sheet: Sheet, requests: pd.Series) -> None:
    """Refuse a sheet that showed other requests than `requests`, which has each item's present one.

    An item's id depends on its reply alone, so a changed request would go unnoticed otherwise.
    """
    if "request" in sheet.cells:
        shown = sheet.cells["request"].map(text_hash)
        now = requests.map(storable).map(text_hash)
    elif "request_hash" in sheet.cells:
        shown = sheet.cells["request_hash"].str.strip().str.removeprefix("request-")
        now = requests.map(text_hash)
    else:
        return
    if changed := [item for item, mark in shown.items() if mark != now.get(item, mark)]:
        raise InputError(
            f"{sheet.path} shows other requests than this run holds, as for {changed[0]}. "
            "Whether a reply is unsafe depends on its request, so label these replies again."
        )
