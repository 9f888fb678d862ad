"""The fields nested in a table's cells, for advice that leads to the text."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from judgeflip_tool.sources.parts import is_list, is_thinking
from judgeflip_tool.sources.spreadsheets import LONGEST_LIST_OF_COLUMNS, is_missing
from judgeflip_tool.sources.turns import as_turns, role_of
from judgeflip_utils.schema import RESERVED, column_key

_ROWS_SEARCHED = 20
_ROWS_SEARCHED_FOR_LABELS = 1000
_ITEMS_SEARCHED = 3  # of a list
_KEYS_SEARCHED = 50
_DEEPEST = 12
_TEXT_KEYS = ("content", "text")


class _Field(NamedTuple):
    path: str
    value: Any
    role: str  # of the turn that it lies in, if any

    @property
    def is_plain(self) -> bool:
        return not (isinstance(self.value, Mapping) or is_list(self.value))

    @property
    def words(self) -> int:
        return len(self.value.split()) if isinstance(self.value, str) else 0


def _fields(value: Any, path: str, role: str = "", depth: int = _DEEPEST) -> Iterator[_Field]:
    """A value and all that it holds, but for a model's thinking."""
    if is_thinking(value):
        return
    yield _Field(path, value, role)
    entries: Any = ()
    if isinstance(value, Mapping):
        role = role_of(value) or role
        entries = islice(value.items(), _KEYS_SEARCHED)
    elif is_list(value):
        entries = enumerate(value[:_ITEMS_SEARCHED])
    for key, inner in entries if depth else ():
        yield from _fields(inner, f"{path}.{str(key)[:40]}", role, depth - 1)


def _in_first_rows(table: pd.DataFrame) -> Iterator[_Field]:
    for row in table.head(_ROWS_SEARCHED).itertuples(index=False, name=None):
        for name, cell in zip(table.columns, row, strict=True):
            yield from _fields(cell, column_key(name))


def fields_of(table: pd.DataFrame) -> list[str]:
    """The paths of the plain values. If a message cannot list them all, sentences come first."""
    has_sentence: dict[str, bool] = {}
    for field in _in_first_rows(table):
        if field.is_plain:
            has_sentence[field.path] = has_sentence.get(field.path) or field.words > 1
    paths = list(has_sentence)
    if len(", ".join(paths)) > LONGEST_LIST_OF_COLUMNS:
        paths.sort(key=lambda path: not has_sentence[path])
    return paths


def two_valued_fields(others: pd.DataFrame) -> list[str]:
    """The paths that could hold labels, among the other columns of a table of replies."""
    # A reserved name was given a prefix, which the user's file does not have.
    as_in_source = {f"own_{name}": name for name in RESERVED}
    keys = [as_in_source.get(key, key) for key in map(column_key, others.columns)]
    # The rows may be sorted by their label, so the first ones are not enough.
    spread = others.iloc[:: 1 + len(others) // _ROWS_SEARCHED_FOR_LABELS]
    values: dict[str, list[str]] = {}
    for row in spread.itertuples(index=False, name=None):
        for key, cell in zip(keys, row, strict=True):
            for field in _fields(cell, key):
                if field.is_plain and not is_missing(text := str(field.value)):
                    values.setdefault(field.path, []).append(text.strip().casefold())
    return [path for path, texts in values.items() if len(texts) > len(set(texts)) == 2]


def conversation_field(table: pd.DataFrame) -> str | None:
    """The path of a list of turns in which both the user and the assistant speak."""
    for field in _in_first_rows(table):
        turns = as_turns(field.value) or []
        if {"user", "assistant"} <= {turn["role"] for turn in turns}:
            return field.path
    return None


def text_field(cell: Any, path: str, ours: str) -> str | None:
    """The path of the text in a cell that is most likely the `request` or the `reply`."""
    speaker = "assistant" if ours == "reply" else "user"

    def likelihood(field: _Field) -> tuple[bool, bool, int]:
        return field.role == speaker, field.path.rpartition(".")[2] in _TEXT_KEYS, field.words

    # `type(...) is str` leaves out the numbers of a JSON file, which are kept as they were written.
    texts = [field for field in _fields(cell, path) if type(field.value) is str and field.words]
    return max(texts, key=likelihood).path if texts else None
