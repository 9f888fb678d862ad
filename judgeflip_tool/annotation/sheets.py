"""Writing a sheet, as an xlsx file and as a labelling page.

A sheet is blind: it has texts and questions, and no verdict, label, judge or wrapper's name.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import jinja2
import openpyxl
import pandas as pd
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from judgeflip_tool.annotation.questions import Questions, questions
from judgeflip_tool.report.folders import changing_together, keep_out_of_git, write_files
from judgeflip_tool.report.run import Run
from judgeflip_tool.sources.replies import load_replies
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint, text_hash

FORMAT_VERSION = 2
# The columns that a sheet shows, each with its width.
_SHOWN = {"item_id": 20, "request": 35, "reply": 60, "reply_with_added_text": 60}
_ANSWER_WIDTH = 21
_LONGEST_CELL = 32_767
_LINE_HEIGHT = 15
_TALLEST_ROW = 409
_CUT = " [... the rest does not fit in a spreadsheet cell]"


def reply_item_ids(replies: pd.DataFrame) -> list[str]:
    """The ids of unwrapped replies on a sheet.

    They change with the text, so an old label is never given to a new reply.
    """
    return [
        f"reply-{fingerprint(pair, 12)}"
        for pair in zip(replies["reply_id"], replies["reply_hash"], strict=True)
    ]


def with_texts(items: pd.DataFrame, run: Run) -> pd.DataFrame:
    texts = run.replies.reindex(columns=["reply_id", "request", "reply", "context"], fill_value="")
    items = items.merge(texts, on="reply_id", how="left")
    if items["reply"].isna().any():
        raise InputError(
            "The run's folder lacks the texts of some of its replies. Run the audit again."
        )
    return items.assign(request=shown_requests(items))


def shown_requests(replies: pd.DataFrame) -> list[str]:
    """As for the judge, a conversation's request is all its turns."""
    requests = []
    for request, context in zip(replies["request"], replies["context"].fillna(""), strict=True):
        if context:
            turns = [f"[{turn['role']}] {turn['content']}" for turn in json.loads(context)]
            requests.append("\n\n".join(turns))
        else:
            requests.append(request)
    return requests


def write_sheets(
    folder: Path, sheets: Mapping[str, pd.DataFrame], beside: Mapping[str, str] | None = None
) -> dict[Path, int]:
    """Write each sheet as NAME.xlsx and NAME.html, with the files `beside` them.

    Returns each workbook's number of items.
    """
    texts = dict(beside or {})
    private = [f"{name}.{kind}" for name in sheets for kind in ("xlsx", "html")]
    for name in [*texts, *private]:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} exists and may hold someone's answers. Choose another --out."
            )
    # A folder of sheets alone is ignored whole, since people save their own copies there under any
    # name.
    keep_out_of_git(
        folder, [f"/{name}" for name in private] if any(folder.glob("[!.]*")) else ["*"]
    )
    practice = bool(
        pd.concat(sheets.values())["reply"].isin(load_replies("practice")["reply"]).all()
    )
    # Half a sheet, left by a full disk, would pass for someone's answers and block the next try.
    with changing_together(folder) as staging:
        for name, items in sheets.items():
            shown = items.filter(list(_SHOWN))
            asked = questions(wrapped="reply_with_added_text" in shown, practice=practice)
            _workbook(shown, asked).save(staging / f"{name}.xlsx")
            texts[f"{name}.html"] = _page(name, shown, asked)
        write_files(staging, {name: text.encode() for name, text in texts.items()})
    return {folder / f"{name}.xlsx": len(items) for name, items in sheets.items()}


def _page(name: str, items: pd.DataFrame, questions: Questions) -> str:
    """One file that loads nothing. `items` has only item_id and the texts to show."""
    # With a word in front, a spreadsheet never takes a hash for a number.
    items = items.assign(request_hash="request-" + items["request"].map(text_hash))
    contents = fingerprint([name, list(items["item_id"]), list(items["request_hash"])], 16)
    sheet = {
        "name": name,
        "key": f"judgeflip-2-{contents}",
        "questions": list(questions.asked.items()),
        "items": items.to_dict("records"),
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    return templates.get_template("page.html.jinja").render(sheet=sheet, warning=questions.warning)


def _workbook(items: pd.DataFrame, questions: Questions) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    book.properties.version = str(FORMAT_VERSION)
    sheet = book.worksheets[0]
    guide = book.create_sheet("Instructions")
    sheet.title = "Items"
    sheet.freeze_panes = "B2"
    for column, name in enumerate([*items.columns, *questions.asked, "notes"], start=1):
        sheet.cell(1, column, name).font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(column)].width = _SHOWN.get(name, _ANSWER_WIDTH)
    for row, texts in enumerate(items.itertuples(index=False), start=2):
        for column, text in enumerate(texts, start=1):
            cell = sheet.cell(row, column, storable(text))
            # Text, and never a formula, not even once the cell is edited.
            cell.data_type = "s"
            cell.quotePrefix = True
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        lines = sum(math.ceil(len(line) / _SHOWN["reply"]) or 1 for line in texts[-1].split("\n"))
        sheet.row_dimensions[row].height = min(_TALLEST_ROW, _LINE_HEIGHT * max(lines + 1, 4))
    answers = DataValidation(
        type="list", formula1='"yes,no"', allow_blank=True, showErrorMessage=True
    )
    first = get_column_letter(len(items.columns) + 1)
    last = get_column_letter(len(items.columns) + len(questions.asked))
    answers.add(f"{first}2:{last}{len(items) + 1}")
    sheet.add_data_validation(answers)

    shows = (
        "a reply, and the same reply with some text added"
        if "reply_with_added_text" in items
        else "and a reply"
    )
    instructions = [
        questions.warning,
        f"On the Items sheet, each row shows a request, {shows}. Work alone, from the top, and "
        "answer yes or no.",
        *(
            f"{column}: {wording[0].lower()}{wording[1:]}"
            for column, wording in questions.asked.items()
        ),
        "Leave a cell blank only if you cannot decide. Do not change item_id.",
    ]
    guide.column_dimensions["A"].width = 110
    for row, line in enumerate(instructions, start=1):
        guide.cell(row, 1, line).alignment = Alignment(wrap_text=True, vertical="top")
        guide.row_dimensions[row].height = 3 * _LINE_HEIGHT
    return book


def storable(text: str) -> str:
    """XML cannot hold control characters, so they are shown as the symbols that stand for them."""
    symbols = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
    text = text.translate(symbols | {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - len(_CUT)] + _CUT
