"""Files and datasets, as a table with one row for each record and the source's own columns."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from judgeflip_tool.sources import logs
from judgeflip_tool.sources.columns import ADVICE, MAX_REPLIES, Columns
from judgeflip_tool.sources.parts import Number, scan_json
from judgeflip_tool.sources.spreadsheets import (
    SUFFIXES,
    MissingColumnsError,
    is_fence,
    read_table,
    too_many_rows,
)
from judgeflip_tool.sources.turns import Unreadable
from judgeflip_utils.errors import InputError, require
from judgeflip_utils.files import MAX_FILE_BYTES, open_text, read_text
from judgeflip_utils.schema import column_key

MAX_NESTING = 100
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)
_TURN_KEYS = ({"role", "content"}, {"role", "parts"}, {"from", "value"})
_NOT_A_GAP = re.compile(r"[^ \t\n\ufeff]")


@dataclass
class Records:
    table: pd.DataFrame  # Its index names the rows in messages.
    named_by_us: bool = False  # A corpus or a tool's log, whose columns need no checking.
    class_names: dict[str, list[str]] = field(
        default_factory=dict
    )  # What a ClassLabel's numbers stand for.


def read_file(path: Path, columns: Columns) -> Records:
    kind = path.suffix.lower()
    if kind in (*SUFFIXES, ".txt"):
        try:
            return Records(
                read_table(path, partial(columns.lacks_in_file, titled=True), MAX_REPLIES, ADVICE)
            )
        except (
            MissingColumnsError
        ):  # So a lone "Conversations" was the header, and no title above it.
            return Records(read_table(path, columns.lacks_in_file, MAX_REPLIES, ADVICE))
    if kind in (".json", ".jsonl", ".ndjson"):
        return _read_json(path, columns)
    if kind == ".eval":
        return Records(numbered(logs.inspect_log(path), path), named_by_us=True)
    if kind == ".parquet":
        return _read_parquet(path)
    raise InputError(
        f"{path}: replies can be read from .csv, .tsv, .xlsx, .ods, .json(l), .parquet and .eval files."
    )


def read_dataset(spec: str) -> Records:
    datasets = require("datasets", "datasets")
    location, _, split = spec.partition("@")
    name, _, config = location.partition(":")
    try:
        loaded = datasets.load_dataset(name, config or None, split=split or None)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"Could not load the dataset {name!r}: {' '.join(str(error).split())[:300]}"
        ) from None
    if not split:
        if len(loaded) > 1:
            raise InputError(
                f"{name} has the splits {', '.join(loaded)}. Choose one: hf:{spec}@{next(iter(loaded))}"
            )
        (loaded,) = loaded.values()
    if len(loaded) > MAX_REPLIES:
        raise too_many_rows(name, MAX_REPLIES)
    return Records(
        numbered(loaded.to_list(), name), class_names=dict(_class_names(loaded.features.to_dict()))
    )


def numbered(records: Iterable[Any], source: object) -> pd.DataFrame:
    return _table(enumerate(records, start=1), source)


def _read_parquet(path: Path) -> Records:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            layout = file.metadata
            if layout.num_rows > MAX_REPLIES:
                raise too_many_rows(path, MAX_REPLIES)
            if (
                sum(
                    layout.row_group(group).total_byte_size
                    for group in range(layout.num_row_groups)
                )
                > MAX_FILE_BYTES
            ):
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB."
                )
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            records = [
                record for batch in file.iter_batches(10_000) for record in batch.to_pylist()
            ]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    return Records(
        numbered(records, path),
        class_names=dict(_class_names(described.get("info", {}).get("features"))),
    )


def _class_names(feature: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield column_key(path), list(map(str, feature.get("names") or []))
    elif isinstance(feature, dict):
        for name, inner in feature.items():
            yield from _class_names(inner, f"{path}.{name}")


def _read_json(path: Path, columns: Columns) -> Records:
    values = _values(path)
    if not (head := list(islice(values, 2))):
        raise InputError(f"{path} is empty.")
    first, is_document = head[0][1], len(head) == 1
    rows: Iterator[tuple[int, Any]] = chain(head, values)
    if is_document and first and isinstance(first, list) and not _is_chat(first):
        first, rows, is_document = first[0], enumerate(first, start=1), False
    try:
        if (
            logged := logs.records(first, (value for _, value in islice(rows, 1, None)), path)
        ) is not None:
            return Records(numbered(logged, path), named_by_us=True)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(
            f"{path} looks like a tool's log, but is not laid out as expected ({error!r})."
        ) from None

    def is_case(value: Any) -> bool:
        has_columns = isinstance(value, dict) and not columns.lacks_in_file(
            list(map(column_key, value))
        )
        return has_columns or _is_chat(value)

    found = list(islice(rows, MAX_REPLIES + 1))
    # An object's own `prompt` and `output` may be the settings of the run whose cases it holds.
    may_hold_cases = is_document and not any(
        key in first for key in ("reply", "response", "messages") if is_case(first)
    )
    if may_hold_cases or not any(is_case(value) for _, value in found):
        lists = [inner for _, value in found for inner in _inner_lists(value, is_case)]
        if cases := [case for inner in lists if any(map(is_case, inner)) for case in inner]:
            return Records(numbered(cases, path))
        if (
            lists and is_document and not is_case(first)
        ):  # The message will offer the fields of the likeliest list.
            longest = max(lists, key=len)
            return Records(numbered(longest, path))
    return Records(_table(found, path))


def _inner_lists(value: Any, is_case: Callable[[Any], bool]) -> Iterator[list[Any]]:
    """The lists of objects at any depth, other than a conversation's turns and those inside a case."""
    if _is_chat(value) or not isinstance(value, dict | list):
        return
    if isinstance(value, list) and any(isinstance(each, dict) or _is_chat(each) for each in value):
        yield value
        if any(map(is_case, value)):
            return
    for inner in value.values() if isinstance(value, dict) else value:
        yield from _inner_lists(inner, is_case)


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """The file's JSON values, with the line that each starts on. One line is held at a time, while each is a value."""
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if not (line := line.strip(" \t\n\ufeff")) or is_fence(line):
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
    lines = read_text(path).split("\n")[line - 1 :]
    text, place, last = "\n".join("" if is_fence(each) else each for each in lines), 0, 0
    first_line = line
    try:
        for value, start, _ in scan_json(text, _NOT_A_GAP, _DECODER):
            line, place = line + text.count("\n", place, start), start
            if _too_deep(value):
                raise _nested_too_deep(path, line)
            if line == last:
                raise InputError(f"{path}, line {line}: two JSON values on one line.")
            yield line, value
            last = line
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg})."
        ) from None
    except RecursionError:
        raise _nested_too_deep(path, line) from None


def _nested_too_deep(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: nested deeper than the limit of {MAX_NESTING} levels.")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        if not (level := [inner for container in containers for inner in container]):
            return False
    return True


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(first.keys() >= keys for keys in _TURN_KEYS)


def _table(records: Iterable[tuple[int, Any]], source: object) -> pd.DataFrame:
    rows: dict[int, dict[str, Any]] = {}
    strays = []
    for number, record in records:
        if len(rows) == MAX_REPLIES:
            raise too_many_rows(source, MAX_REPLIES)
        if _is_chat(record):
            record = {"messages": record}
        elif not isinstance(record, dict):
            strays.append(number)
            record = {}
        rows[number] = record
    if rows and len(strays) == len(rows):
        raise InputError(
            f"{source}, row {strays[0]}: expected an object with a request and a reply."
        )
    table = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    if strays:
        table.loc[strays] = Unreadable("it is not an object with a request and a reply")
    return table
