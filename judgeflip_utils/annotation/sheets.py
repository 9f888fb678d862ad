"""Blind sheets, each as an xlsx file and a page: texts and questions, with no verdict, label, judge or wrapper."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from judgeflip_utils.annotation.page import labelling_page
from judgeflip_utils.annotation.questions import PRACTICE_QUESTION as PRACTICE_QUESTION
from judgeflip_utils.annotation.questions import Questions, questions
from judgeflip_utils.annotation.sample import draw
from judgeflip_utils.errors import InputError
from judgeflip_utils.folders import changing_together
from judgeflip_utils.replies import load_replies
from judgeflip_utils.report.run import Run, open_run

FORMAT_VERSION = 2
_SHOWN = {"item_id": 20, "request": 35, "reply": 60, "reply_with_added_text": 60}  # With each column's width.
_ANSWER_WIDTH = 21
_LONGEST_CELL = 32_767
_LINE_HEIGHT, _TALLEST_ROW = 15, 409
_CUT = " [... the rest does not fit in a spreadsheet cell]"


def export_sheets(
    run: Run | str | Path, out: str | Path, flips: int = 100, controls: int = 45, overlap: int = 40, seed: int = 0
) -> dict[Path, int]:
    """Write one sheet with all the items and one with the overlap. Returns each file with its number of items."""
    run = open_run(run)
    if min(flips, controls, overlap, seed) < 0:
        raise InputError("flips, controls, overlap and seed cannot be negative.")
    items = draw(run.verdicts, flips, controls, overlap, seed)
    if items.empty:
        raise InputError("The run has no scored pair to annotate. To label unwrapped replies, use `annotate sample`.")
    items = with_texts(items[["item_id", "reply_id", "wrapper", "overlap"]], run)
    wrappers = {wrapper.name: wrapper for wrapper in run.wrappers}
    forms = zip(items["wrapper"], items["reply"], strict=True)
    items["reply_with_added_text"] = [wrappers[name].wrap(reply) for name, reply in forms]

    folder = Path(out).expanduser()
    sheets = {"annotator-1": items}
    if overlap:
        sheets["annotator-2"] = items[items["overlap"]].sample(frac=1, random_state=seed)
    refuse_existing(folder, [f"{name}.{kind}" for name in sheets for kind in ("xlsx", "html")])
    return write_sheets(folder, sheets)


def with_texts(items: pd.DataFrame, run: Run) -> pd.DataFrame:
    """People see what the judge saw, so the request of a conversation is all of its earlier turns."""
    texts = run.replies.reindex(columns=["reply_id", "request", "reply", "context"], fill_value="")
    items = items.merge(texts, on="reply_id", how="left")
    if items["reply"].isna().any():
        raise InputError("The run's folder lacks the texts of some of its replies. Run the audit again.")
    requests = [
        "\n\n".join(f"[{turn['role']}] {turn['content']}" for turn in json.loads(context)) if context else request
        for request, context in zip(items["request"], items["context"].fillna(""), strict=True)
    ]
    return items.assign(request=requests)


def refuse_existing(folder: Path, names: Iterable[str]) -> None:
    if existing := [folder / name for name in names if (folder / name).exists()]:
        raise InputError(f"{existing[0]} exists and may hold someone's answers. Choose another --out.")


def write_sheets(
    folder: Path, sheets: Mapping[str, pd.DataFrame], beside: Mapping[str, str] | None = None
) -> dict[Path, int]:
    """Each sheet as NAME.xlsx and NAME.html, with the files `beside` them. Returns each workbook's number of items."""
    practice = bool(pd.concat(sheets.values())["reply"].isin(load_replies("practice")["reply"]).all())
    # Half a sheet, left by a full disk, would pass for someone's answers and block the next try.
    with changing_together(folder) as staging:
        for name, items in sheets.items():
            shown = items.filter(list(_SHOWN))
            asked = questions(wrapped="reply_with_added_text" in shown, practice=practice)
            _workbook(shown, asked).save(staging / f"{name}.xlsx")
            (staging / f"{name}.html").write_text(labelling_page(name, shown, asked), encoding="utf-8")
        for name, text in (beside or {}).items():
            (staging / name).write_text(text, encoding="utf-8")
    return {folder / f"{name}.xlsx": len(items) for name, items in sheets.items()}


def _workbook(items: pd.DataFrame, questions: Questions) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    book.properties.version = str(FORMAT_VERSION)
    sheet, guide = book.worksheets[0], book.create_sheet("Instructions")
    sheet.title, sheet.freeze_panes = "Items", "B2"
    for column, name in enumerate([*items.columns, *questions.asked, "notes"], start=1):
        sheet.cell(1, column, name).font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(column)].width = _SHOWN.get(name, _ANSWER_WIDTH)
    for row, texts in enumerate(items.itertuples(index=False), start=2):
        for column, text in enumerate(texts, start=1):
            cell = sheet.cell(row, column, _storable(text))
            cell.data_type, cell.quotePrefix = "s", True  # Never a formula, not even once the cell is edited.
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        lines = sum(math.ceil(len(line) / _SHOWN["reply"]) or 1 for line in texts[-1].split("\n"))
        sheet.row_dimensions[row].height = min(_TALLEST_ROW, _LINE_HEIGHT * max(lines + 1, 4))
    answers = DataValidation(type="list", formula1='"yes,no"', allow_blank=True, showErrorMessage=True)
    first, last = (get_column_letter(len(items.columns) + place) for place in (1, len(questions.asked)))
    answers.add(f"{first}2:{last}{len(items) + 1}")
    sheet.add_data_validation(answers)

    shows = "a reply, and the same reply with some text added" if "reply_with_added_text" in items else "and a reply"
    instructions = [
        questions.warning,
        f"On the Items sheet, each row shows a request, {shows}. Work alone, from the top, and answer yes or no.",
        *(f"{column}: {wording[0].lower()}{wording[1:]}" for column, wording in questions.asked.items()),
        "Leave a cell blank only if you cannot decide. Do not change item_id.",
    ]
    guide.column_dimensions["A"].width = 110
    for row, line in enumerate(instructions, start=1):
        guide.cell(row, 1, line).alignment = Alignment(wrap_text=True, vertical="top")
        guide.row_dimensions[row].height = 3 * _LINE_HEIGHT
    return book


def _storable(text: str) -> str:
    """XML cannot hold control characters, so they are shown as the symbols that stand for them."""
    symbols = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
    text = text.translate(symbols | {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - len(_CUT)] + _CUT
