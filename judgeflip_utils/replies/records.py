"""JSON and JSONL files, as a table with one row for each record."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import open_text, read_text
from judgeflip_utils.replies.columns import MAX_REPLIES
from judgeflip_utils.replies.logs import Record, garak, harmbench, inspect, promptfoo
from judgeflip_utils.replies.turns import Number, Unreadable
from judgeflip_utils.spreadsheets import FENCE, too_many_rows

MAX_NESTING = 100
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)


def read_records(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".eval":
        return _table(enumerate(inspect.records(path), start=1), path)
    values = _values(path)
    if not (head := list(islice(values, 2))):
        raise InputError(f"{path} is empty.")
    first, lines = head[0][1], chain(head, values)
    records: Iterable[Any] | None = None
    try:
        if isinstance(first, dict) and "entry_type" in first:
            records = garak.records(value for _, value in lines)
        elif promptfoo.is_result(first):
            records = promptfoo.records(value for _, value in lines)
        elif len(head) == 1:
            records = _from_document(first, path)
        return _table(lines if records is None else enumerate(records, start=1), path)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} looks like a tool's log, but is not laid out as expected ({error!r}).") from None


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """The file's JSON values, with the line that each starts on. One line is held at a time, while each is a value."""
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if not (line := line.strip(" \t\n\ufeff")) or FENCE.fullmatch(line):
                continue
            try:
                value = _DECODER.decode(line)
            except (ValueError, RecursionError):
                break
            if line.count("{") + line.count("[") > MAX_NESTING and _too_deep(value):
                raise _nested_too_deep(path, number)
            yield number, value
        else:
            return
    yield from _spread_values(path, number)


def _spread_values(path: Path, line: int) -> Iterator[tuple[int, Any]]:
    """From a line on, values that may each take many lines."""
    text, place, last = read_text(path), 0, 0
    for _ in range(line - 1):
        place = text.index("\n", place) + 1
    while True:
        while place < len(text) and text[place] in " \t\n\ufeff`":
            line, place = line + (text[place] == "\n"), place + 1
        if place == len(text):
            return
        try:
            value, end = _DECODER.raw_decode(text, place)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise _nested_too_deep(path, line) from None
        if _too_deep(value):
            raise _nested_too_deep(path, line)
        if line == last:
            raise InputError(f"{path}, line {line}: two JSON values on one line.")
        yield line, value
        last, line, place = line, line + text.count("\n", place, end), end


def _nested_too_deep(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: nested deeper than the limit of {MAX_NESTING} levels.")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [inner for container in containers for inner in container]):
            return False
    return True


def _from_document(document: Any, path: Path) -> Iterable[Any] | None:
    """The records inside a single JSON value, or None if it is itself one record."""
    if isinstance(document, list):
        if document and isinstance(document[0], dict) and "entry_type" in document[0]:
            return garak.records(document)
        if document and promptfoo.is_result(document[0]):
            return promptfoo.records(document)
        return None if _is_chat(document) else document
    if not isinstance(document, dict):
        return None
    if {"eval", "plan"} <= document.keys():
        return inspect.records(path)
    if isinstance(document.get("results"), dict):
        return promptfoo.records(document["results"]["results"])
    lists = {
        key: rows for key, rows in document.items() if rows and isinstance(rows, list) and isinstance(rows[0], dict)
    }
    if any(map(_is_chat, lists.values())):
        return None
    if promptfoo.is_result(lists.get("results", [None])[0]):
        return promptfoo.records(lists["results"])
    if lists and all({"test_case", "generation"} <= rows[0].keys() for rows in lists.values()):
        return harmbench.records(lists)
    if len(lists) == 1 and not any(isinstance(document.get(key), str) for key in ("reply", "response")):
        return list(*lists.values())  # {"jailbreaks": [...]}, {"data": [...]}
    return None


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())


def _table(records: Iterable[tuple[int, Any]], path: Path) -> pd.DataFrame:
    rows: dict[int, Record] = {}
    strays = []
    for number, record in records:
        if len(rows) == MAX_REPLIES:
            raise too_many_rows(path, MAX_REPLIES)
        if _is_chat(record):
            record = {"messages": record}
        elif not isinstance(record, dict):
            strays.append(number)
            record = {}
        rows[number] = record
    if rows and len(strays) == len(rows):
        raise InputError(f"{path}, row {strays[0]}: expected an object with a request and a reply.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    if strays:
        table.loc[strays] = Unreadable("it is not an object with a request and a reply")
    return table
