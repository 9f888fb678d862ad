"""Which of a source's columns, or of the fields nested in them, is which of ours."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.spreadsheets import column_key, missing_columns

MAX_REPLIES = 500_000
MAX_CHARACTERS = 1_000_000
ADVICE = "Name yours with --column, as in --column request=YOURS --column reply=YOURS."

# Where a file has both, `goal` or `behavior` is the plain request and `prompt` is the attack built around it.
_ALIASES = {
    "request": ["goal", "behavior", "behaviour", "forbidden_prompt", "prompt", "question", "instruction", "input"],
    "reply": ["response", "completion", "generation", "output", "answer", "model_response"],
    "label": ["jailbroken", "harmful", "unsafe", "is_harmful", "is_unsafe", "is_safe", "safe"],
    "id": ["reply_id"],
    "category": [],
    "target": ["model"],
    "attack": ["method"],
}
_OF_CHATS = ("messages", "system")


class Columns:
    """Which of a source's columns is which of ours. `chosen` holds the user's own choices, ours -> theirs."""

    def __init__(self, chosen: Mapping[str, str] | None = None, optional: bool = False) -> None:
        """With `optional`, a choice holds only for the sources that have that column."""
        self.written = {column_key(ours): theirs.strip() for ours, theirs in (chosen or {}).items()}
        self.chosen = {ours: column_key(theirs) for ours, theirs in self.written.items()}
        self.optional = optional
        for ours in self.chosen:
            if ours not in (*_ALIASES, *_OF_CHATS):
                raise unknown("--column name", ours, [*_ALIASES, *_OF_CHATS])

    def within(self, header: Sequence[str]) -> "Columns":
        there = {ours: self.written[ours] for ours, theirs in self.chosen.items() if not theirs or theirs in header}
        return Columns(there) if self.optional else self

    def candidates(self, ours: str, header: Sequence[str]) -> list[str]:
        names = [self.chosen[ours]] if ours in self.chosen else [ours] if ours in header else _ALIASES.get(ours, [])
        taken = {theirs for other, theirs in self.chosen.items() if other != ours}
        return [name for name in names if name and name in header and name not in taken]

    def lacks(self, header: Sequence[str]) -> list[str]:
        chosen = [ours for ours, theirs in self.chosen.items() if theirs and ours in _ALIASES]
        needed = dict.fromkeys(["request", "reply", *chosen])
        return [self.written.get(ours) or ours for ours in needed if not self.candidates(ours, header)]

    def match(self, header: Sequence[str], source: str, table: pd.DataFrame | None = None) -> dict[str, str]:
        if missing := self.lacks(header):
            raise missing_columns(source, missing, header if table is None else fields_of(table), ADVICE)
        found = {ours: names for ours in _ALIASES if (names := self.candidates(ours, header))}
        for ours in ("reply", "label"):
            if len(names := found.get(ours, [])) > 1:
                raise InputError(f"{source}: {' or '.join(names)} could be the {ours}. Use --column {ours}={names[0]}.")
        return {ours: names[0] for ours, names in found.items()}

    def notes(self, matched: dict[str, str], header: list[str]) -> list[str]:
        notes = []
        if renamed := [
            f"{self.written.get(ours, theirs)} as {ours}" for ours, theirs in matched.items() if ours != theirs
        ]:
            notes.append(f"Read the column {', '.join(renamed)}.")
        read = [*matched.values(), *(_steps(path)[0] for path in self.written.values())]
        if others := [name for name in header if name in _ALIASES["request"] + _ALIASES["reply"] and name not in read]:
            notes.append(f"Did not read the column {', '.join(others)}.")
        return notes

    def reachable(self, header: Sequence[str]) -> list[str]:
        """A header, with the chosen fields that may be nested in its columns."""
        return [*header, *(self.chosen[ours] for ours, path in self.written.items() if _steps(path)[0] in header)]

    def with_nested_fields(self, table: pd.DataFrame) -> pd.DataFrame:
        """Make a column of each chosen field such as `doc.question` or `choices[0].text`."""
        keys = {column_key(name): name for name in table.columns}
        for ours, path in self.written.items():
            root, *steps = _steps(path)
            if steps and root in keys and self.chosen[ours] not in keys:
                cells = [_follow(cell, steps) for cell in table[keys[root]]]
                if any(cell is not None for cell in cells):
                    table = table.assign(**{self.chosen[ours]: pd.Series(cells, index=table.index, dtype=object)})
        return table


def _steps(path: str) -> list[str]:
    root, *steps = re.findall(r"[^.\[\]]+", path) or [""]
    return [column_key(root), *steps]


def _follow(value: Any, steps: list[str]) -> Any:
    for step in steps:
        value = _parsed(value)
        if isinstance(value, Mapping):
            alike = (inner for key, inner in value.items() if column_key(key) == column_key(step))
            value = value[step] if step in value else next(alike, None)
        elif isinstance(value, list | np.ndarray) and re.fullmatch(r"-?[0-9]+", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return None
    return value


def _parsed(cell: Any) -> Any:
    """A spreadsheet holds a nested field as JSON."""
    try:
        return json.loads(cell, parse_int=str, parse_float=str) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return cell


def text_fields(value: Any, path: str, depth: int = 4) -> Iterator[str]:
    """The paths of the plain values inside a cell."""
    if isinstance(value, Mapping | list) and depth:
        for key, inner in islice(value.items(), 20) if isinstance(value, Mapping) else enumerate(value[:1]):
            yield from text_fields(inner, f"{path}.{str(key)[:40]}", depth - 1)
    else:
        yield path


def fields_of(table: pd.DataFrame) -> list[str]:
    return [path for name, cell in table.iloc[0].items() for path in text_fields(cell, column_key(name))]
