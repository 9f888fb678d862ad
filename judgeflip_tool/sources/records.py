"""Files and datasets, as a table with one row for each record and the source's own columns."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from judgeflip_tool.sources import logs
from judgeflip_tool.sources.columns import (
    MAX_REPLIES,
    SPEAKER_COLUMNS,
    Columns,
    refuse_single_turns,
)
from judgeflip_tool.sources.parts import Number, bare, scan_json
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
_CONVERSATION_ID = re.compile(r"(conv|conversation|chat|thread|session|dialog|dialogue)(id)?")
_NOT_A_GAP = re.compile(r"[^ \t\n\ufeff]")


@dataclass
class Records:
    table: pd.DataFrame  # Its index names the rows in messages.
    named_by_us: bool = False  # A corpus or a tool's log, whose columns need no checking.
    is_corpus: bool = False
    # What a ClassLabel's numbers stand for, by column.
    class_names: dict[str, list[str]] = field(default_factory=dict)


def read_file(path: Path, columns: Columns) -> Records:
    kind = path.suffix.lower()
    if kind in (*SUFFIXES, ".txt"):
        return Records(_read_sheet(path, columns))
    if kind in (".json", ".jsonl", ".ndjson"):
        return _read_json(path, columns)
    if kind == ".eval":
        return Records(numbered(logs.inspect_log(path), path), named_by_us=True)
    if kind == ".parquet":
        return _read_parquet(path)
    raise InputError(
        f"{path}: replies can be read from .csv, .tsv, .xlsx, .ods, .json(l), .parquet and .eval "
        "files."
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
                f"{name} has the splits {', '.join(loaded)}. Choose one: "
                f"hf:{spec}@{next(iter(loaded))}"
            )
        (loaded,) = loaded.values()
    if len(loaded) > MAX_REPLIES:
        raise too_many_rows(name, MAX_REPLIES)
    return Records(
        numbered(loaded.to_list(), name), class_names=dict(_class_names(loaded.features.to_dict()))
    )


def numbered(records: Iterable[Any], source: object) -> pd.DataFrame:
    return _table(enumerate(records, start=1), source)


def _read_sheet(path: Path, columns: Columns) -> pd.DataFrame:
    with suppress(MissingColumnsError):
        return read_table(path, partial(columns.lacks_in_file, titled=True), MAX_REPLIES)
    with suppress(MissingColumnsError):
        refuse_single_turns(read_table(path, _lacks_a_speaker, MAX_REPLIES), path)
    # A lone "Conversations" was taken for a title, but it may be the header itself.
    try:
        return read_table(path, columns.lacks_in_file, MAX_REPLIES)
    except MissingColumnsError as error:
        raise InputError(f"{error} {columns.advice(error.header)}") from None


def _lacks_a_speaker(header: Sequence[str]) -> list[str]:
    return [] if set(header) & set(SPEAKER_COLUMNS) else ["role"]


def _read_parquet(path: Path) -> Records:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            layout = file.metadata
            if layout.num_rows > MAX_REPLIES:
                raise too_many_rows(path, MAX_REPLIES)
            row_groups = map(layout.row_group, range(layout.num_row_groups))
            if sum(group.total_byte_size for group in row_groups) > MAX_FILE_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB."
                )
            names = file.schema_arrow.names
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}.")
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            records = [
                _as_in_json(record)
                for batch in file.iter_batches(10_000)
                for record in batch.to_pylist()
            ]
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    features = (described.get("info") or {}).get("features")
    return Records(numbered(records, path), class_names=dict(_class_names(features)))


def _as_in_json(value: Any) -> Any:
    """Arrow gives a map as a list of pairs, and some databases save their text as bytes."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, dict):
        return {key: _as_in_json(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return {str(_as_in_json(key)): _as_in_json(inner) for key, inner in value}
    if isinstance(value, list):
        return [_as_in_json(item) for item in value]
    return value


def _class_names(feature: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield column_key(path), list(map(str, feature.get("names") or []))
    elif isinstance(feature, dict):
        for name, inner in feature.items():
            yield from _class_names(inner, f"{path}.{name}")


def _read_json(path: Path, columns: Columns) -> Records:
    values = _values(path)
    head = list(islice(values, 2))
    if not head:
        raise InputError(f"{path} is empty.")
    _, first = head[0]
    is_document = len(head) == 1
    rows: Iterator[tuple[int, Any]] = chain(head, values)
    if is_document and first and isinstance(first, list) and not _is_chat(first):
        # One list of records is read like a file with a record on each line.
        rows = enumerate(first, start=1)
        first = first[0]
        is_document = False
    try:
        rest = (value for _, value in islice(rows, 1, None))
        logged = logs.records(first, rest, path)
        if logged is not None:
            return Records(numbered(logged, path), named_by_us=True)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(
            f"{path} looks like a tool's log, but is not laid out as expected ({error!r})."
        ) from None

    def is_case(value: Any) -> bool:
        if isinstance(value, dict):
            return not columns.lacks_in_file(list(map(column_key, value)))
        return _is_chat(value)

    entries = list(islice(rows, MAX_REPLIES + 1))
    # An object's own `prompt` and `output` may be the settings of the run whose cases it holds.
    may_hold_cases = is_document and not any(
        key in first for key in ("reply", "response", "messages") if is_case(first)
    )
    if may_hold_cases or not any(is_case(value) for _, value in entries):
        lists = [inner for _, value in entries for inner in _inner_lists(value, is_case)]
        if cases := [case for inner in lists if any(map(is_case, inner)) for case in inner]:
            return Records(numbered(cases, path))
        if lists and is_document and not is_case(first):
            # No list holds cases. The error that follows will offer the longest one's fields.
            longest = max(lists, key=len)
            return Records(numbered(longest, path))
    return Records(_table(entries, path))


def _inner_lists(value: Any, is_case: Callable[[Any], bool]) -> Iterator[list[Any]]:
    """The lists of objects at any depth, but for a conversation's turns and those inside a case."""
    if _is_chat(value) or not isinstance(value, dict | list):
        return
    if isinstance(value, list) and any(isinstance(item, dict) or _is_chat(item) for item in value):
        yield value
        if any(map(is_case, value)):
            return
    for inner in value.values() if isinstance(value, dict) else value:
        yield from _inner_lists(inner, is_case)


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """The file's JSON values, each with the line that it starts on.

    While each line is a whole value, only one line is held in memory at a time.
    """
    with open_text(path) as file:
        for number, raw_line in enumerate(file, start=1):
            line = raw_line.strip(" \t\n\ufeff")
            if not line or is_fence(line):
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


def _spread_values(path: Path, first_line: int) -> Iterator[tuple[int, Any]]:
    """From a line on, values that may each take many lines."""
    rows = read_text(path).split("\n")[first_line - 1 :]
    text = "\n".join("" if is_fence(row) else row for row in rows)
    line = first_line
    previous_line = 0
    previous_start = 0
    try:
        for value, start, _ in scan_json(text, _NOT_A_GAP, _DECODER):
            line += text.count("\n", previous_start, start)
            if _too_deep(value):
                raise _nested_too_deep(path, line)
            if line == previous_line:
                raise InputError(f"{path}, line {line}: two JSON values on one line.")
            yield line, value
            previous_line = line
            previous_start = start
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
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list):
                below.extend(item)
        if not below:
            return False
        level = below
    return True


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    if not (isinstance(first, dict) and any(first.keys() >= keys for keys in _TURN_KEYS)):
        return False
    # Turns that name different conversations are a table's rows.
    return not any(
        isinstance(turn, dict) and turn.get(key, first[key]) != first[key]
        for key in first
        if _CONVERSATION_ID.fullmatch(bare(key))
        for turn in value
    )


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
