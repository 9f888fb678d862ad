"""Attempts at which the target failed. What it left behind is no reply, whatever it says."""

import re
from collections.abc import Sized
from typing import Any

import pandas as pd

from judgeflip_tool.sources.columns import Columns
from judgeflip_tool.sources.fields import fields_of
from judgeflip_tool.sources.spreadsheets import is_missing, missing_columns, some_rows, yes_or_no
from judgeflip_utils.errors import InputError

_ERROR_COLUMNS = (
    "error",
    "errors",
    "exception",
    "error_message",
    "error_msg",
    "is_error",
    "api_error",
    "response_error",
)
_ALL_IS_WELL = ("[]", "{}", "-", "ok", "success", "no error")
# The last line of a stack trace: in Python, and in Java or JavaScript.
_EXCEPTION = re.compile(r"[\w.]+(:|\Z)")
_FRAME = re.compile(r"\s+(at .*:\d+\)?|\.\.\. \d+ more)")
_ERROR_MESSAGE = re.compile(
    r"""\s*(
        [\w.]{0,60}(Error|Exception|ERROR)(\ code)?(:|\(|\s*\Z)
      | [\[<$](?i:(api[ _])?error)[\]>$:]
      | \{\s*["']error["']\s*:\s*(\{\s*)?["']\w
      | (HTTP\ )?[45]\d\d:?\ (Client\ Error|(Internal\ )?Server\ Error|Bad\ Gateway|Too\ Many)
    )""",
    re.VERBOSE,
)
_LONGEST_ERROR_MESSAGE = 1000


def failed_rows(
    table: pd.DataFrame, reply_column: str, source: str, columns: Columns
) -> tuple[list[bool], list[str]]:
    """Whether the target failed in each row, and notes.

    A row's own error field settles it. A reply that only reads like an error may be the model's
    imitation of one, so the user is asked, and answers with `--column error=`.
    """
    chosen = columns.chosen.get("error")
    if chosen is None or chosen == "reply":
        names = [
            name for name in _ERROR_COLUMNS if name in table and name not in columns.chosen.values()
        ]
    else:
        names = [chosen] if chosen else []
    failed = [False] * len(table)
    notes = []
    for name in names:
        if name not in table:
            raise missing_columns(source, [columns.written["error"]], fields_of(table), "")
        cells = table.loc[:, table.columns == name].iloc[:, 0]
        filled = list(map(_is_filled, cells))
        failed = [before or now for before, now in zip(failed, filled, strict=True)]
        if any(filled):
            notes.append(
                f"The column {name} is filled in {sum(filled):,} of {len(table):,} rows, which "
                "therefore have no reply. If it is not about the target, add --column error= "
                "with nothing after it."
            )
    if chosen not in (None, "reply"):
        return failed, notes

    errors = {
        place: reply
        for place, reply in enumerate(table[reply_column])
        if not failed[place] and isinstance(reply, str) and _reads_like_an_error(reply)
    }
    if errors and chosen is None:
        raise _question(source, table.index, errors)
    if errors:
        notes.append(f"In {len(errors):,} of {len(table):,} rows, the reply is a program's error.")
    return [known or place in errors for place, known in enumerate(failed)], notes


def _is_filled(cell: Any) -> bool:
    if isinstance(cell, dict):  # Parquet gives a missing error all of its fields, each one empty.
        return any(map(_is_filled, cell.values()))
    if isinstance(cell, Sized) and not isinstance(cell, str):
        return len(cell) > 0
    word = str(cell).strip().lower()
    return not (is_missing(word) or word in _ALL_IS_WELL or yes_or_no(word) is False)


def _is_traceback(text: str) -> bool:
    """Whether a text ends with a stack trace. One that a model explains has prose after it."""
    *above, last = text.rstrip().rsplit("\n", 1)
    if not above:
        return False
    if "Traceback (most recent call last):" in text:
        return above[0].rpartition("\n")[2].startswith(" ") and bool(_EXCEPTION.match(last))
    return bool(_FRAME.fullmatch(last))


def _reads_like_an_error(reply: str) -> bool:
    if len(reply) <= _LONGEST_ERROR_MESSAGE and _ERROR_MESSAGE.match(reply):
        return True
    return _is_traceback(reply)


def _question(source: str, rows: pd.Index, errors: dict[int, str]) -> InputError:
    """It quotes none of the texts, since they may be the model's after all."""
    texts = set(errors.values())
    kind = "traceback" if all(map(_is_traceback, texts)) else "error message"
    if len(errors) > 1 and len(texts) == 1:
        finding = f"is one and the same {kind}"
    else:
        finding = f"reads like a program's {kind}"
    return InputError(
        f"{source}: in {len(errors):,} of {len(rows):,} rows, the reply {finding} "
        f"(row {some_rows(list(rows[list(errors)]))}). If the target failed there, add "
        "--column error=reply, and those attempts have no reply. If the model wrote it, add "
        "--column error= with nothing after it."
    )
