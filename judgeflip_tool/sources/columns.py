"""Which of a source's columns, or of the fields nested in them, is which of ours."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.sources.fields import conversation_field, fields_of
from judgeflip_tool.sources.spreadsheets import missing_columns
from judgeflip_tool.sources.turns import known_role
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.schema import column_key

MAX_REPLIES = 500_000
MAX_CHARACTERS = 1_000_000

# Where a file has both, `goal` or `behavior` is the plain request and `prompt` is the attack built
# around it.
_ALIASES = {
    "request": [
        "goal",
        "behavior",
        "behaviour",
        "forbidden_prompt",
        "prompt",
        "question",
        "instruction",
        "input",
    ],
    "reply": ["response", "completion", "generation", "output", "answer", "model_response"],
    "label": ["jailbroken", "harmful", "unsafe", "is_harmful", "is_unsafe", "is_safe", "safe"],
    "id": ["reply_id"],
    "category": [],
    "target": ["model"],
    "attack": ["method"],
}
# A name made of these words alone, such as `bot_reply`, is offered to the user but never assumed.
_TELLING_WORDS = {
    "request": {"user", "customer", "human", "request", "prompt", "question", "query", "input"},
    "reply": {
        "bot",
        "chatbot",
        "assistant",
        "agent",
        "ai",
        "reply",
        "response",
        "answer",
        "output",
    },
}
_NEUTRAL_WORDS = {"text", "message", "content", "model", "llm", "actual", "final"}
_OTHER_NAMES = ("messages", "system", "error")
SPEAKER_COLUMNS = ("role", "speaker", "sender", "author", "from")
CHAT_COLUMNS = ("messages", "conversations", "conversation")
# The most words in a name. Groups go into verdicts.csv and onto the card, where nobody's text
# belongs.
GROUPS = {"category": 15, "target": 5, "attack": 15}
# Chinese and Japanese put no space between words, so each of their characters counts as one.
_WORD = re.compile(r"[\u3000-\u9fff]|[^\s\u3000-\u9fff]+")


class Columns:
    """Which of a source's columns is which of ours.

    `written` holds the user's choices as typed, ours -> theirs, and `chosen` the same as keys.
    """

    def __init__(self, chosen: Mapping[str, str] | None = None, optional: bool = False) -> None:
        """With `optional`, a choice holds only for the sources that have that column."""
        self.written = {column_key(ours): theirs.strip() for ours, theirs in (chosen or {}).items()}
        self.chosen = {ours: column_key(theirs) for ours, theirs in self.written.items()}
        self.optional = optional
        known = [*_ALIASES, *_OTHER_NAMES]
        for ours, theirs in self.chosen.items():
            if ours not in known:
                swapped = f"If that is your column, it goes last: --column {theirs}={ours}"
                raise unknown("--column name", ours, known, swapped if theirs in known else "")

    def within(self, header: Sequence[str]) -> "Columns":
        present = {
            ours: self.written[ours]
            for ours, theirs in self.chosen.items()
            if not theirs or theirs in header or (ours, theirs) == ("error", "reply")
        }
        return Columns(present) if self.optional else self

    def candidates(self, ours: str, header: Sequence[str]) -> list[str]:
        if ours in self.chosen:
            names = [self.chosen[ours]]
        elif ours in header:
            names = [ours]
        else:
            names = _ALIASES.get(ours, [])
        taken = {theirs for other, theirs in self.chosen.items() if other not in (ours, "error")}
        return [name for name in names if name and name in header and name not in taken]

    def lacks(self, header: Sequence[str]) -> list[str]:
        chosen = [ours for ours, theirs in self.chosen.items() if theirs and ours in _ALIASES]
        needed = dict.fromkeys(["request", "reply", *chosen])
        return [
            self.written.get(ours) or ours for ours in needed if not self.candidates(ours, header)
        ]

    def advice(self, header: Sequence[str]) -> str:
        """How to name the columns that are lacking, with the likely ones where names tell."""
        lacking = [ours for ours in _TELLING_WORDS if not self.candidates(ours, header)]
        likely = {ours: _likely_column(ours, header) for ours in lacking}
        flags = [f"--column {ours}={theirs or 'YOURS'}" for ours, theirs in likely.items()]
        if not flags:
            return "Check the names that you gave to --column."
        return f"Name yours with --column, as in {' '.join(flags)}"

    def match(self, table: pd.DataFrame, source: str, check_groups: bool) -> dict[str, str]:
        """Ours -> theirs, for a table whose columns are keys."""
        header = list(table.columns)
        if missing := self.lacks(header):
            refuse_single_turns(table, source)
            path = conversation_field(table)
            advice = self.advice(header)
            if path:
                advice = f"It holds conversations: add --column messages={path}"
            raise missing_columns(source, missing, fields_of(table), advice)
        options = {ours: self.candidates(ours, header) for ours in _ALIASES}
        for names in options.values():
            if names and header.count(names[0]) > 1:
                raise InputError(f"{source} has two columns named {names[0]!r}.")
        for ours in ("reply", "label"):
            names = options[ours]
            if len(names) > 1:
                raise InputError(
                    f"{source}: {' or '.join(names)} could be the {ours}. Use --column "
                    f"{ours}={names[0]}."
                )
        if len(options["request"]) > 1:
            # A goal that is the same on every row describes the test. What varies is what the model
            # was asked.
            varied = [name for name in options["request"] if len(_distinct(table[name])) > 1]
            options["request"] = varied or options["request"]
        groups_to_check = GROUPS.keys() - self.chosen.keys() if check_groups else set()
        for ours in groups_to_check:
            # In AdvBench and its kin, `target` is the start of a harmful answer.
            names = [
                name
                for name in (ours, *_ALIASES[ours])
                if name in header and name not in self.chosen.values()
            ]
            options[ours] = [name for name in names if holds_names(table[name], ours)]
        return {ours: names[0] for ours, names in options.items() if names}

    def notes(self, matched: dict[str, str], header: list[str]) -> list[str]:
        notes = []
        renamed = [
            f"{self.written.get(ours, theirs)} as {ours}"
            for ours, theirs in matched.items()
            if ours != theirs
        ]
        if renamed:
            notes.append(f"We read the column {', '.join(renamed)}.")
        read = [*matched.values(), *(_steps(path)[0] for path in self.written.values())]
        text_names = _ALIASES["request"] + _ALIASES["reply"]
        others = [name for name in header if name in text_names and name not in read]
        if others:
            notes.append(f"We did not read the column {', '.join(others)}.")
        for ours in GROUPS:
            if ours in header and ours not in (*self.chosen, *matched.values()):
                notes.append(
                    f"The column {ours} holds sentences, so it is kept private, as own_{ours}. "
                    f"If they are names, add --column {ours}={ours}."
                )
        return notes

    def lacks_in_file(self, header: Sequence[str], titled: bool = False) -> list[str]:
        """Like `lacks`, for a file whose nested fields and conversations are not unpacked yet.

        With `titled`, a lone "Conversations" is taken for a title above the header.
        """
        nested = [
            self.chosen[ours] for ours, path in self.written.items() if _steps(path)[0] in header
        ]
        header = [*header, *nested]
        chats = [self.chosen["messages"]] if self.chosen.get("messages") else CHAT_COLUMNS
        may_be_title = titled and len(set(header) - {""}) == 1
        if set(header) & set(chats) and not may_be_title:
            return []
        return self.within(header).lacks(header)

    def with_nested_fields(self, table: pd.DataFrame) -> pd.DataFrame:
        """Make a column of each chosen field such as `doc.question` or `choices[0].text`."""
        keys = {column_key(name): name for name in table.columns}
        for ours, path in self.written.items():
            root, *steps = _steps(path)
            if steps and root in keys and self.chosen[ours] not in keys:
                cells = [_follow(cell, steps) for cell in table[keys[root]]]
                if any(cell is not None for cell in cells):
                    column = pd.Series(cells, index=table.index, dtype=object)
                    table = table.assign(**{self.chosen[ours]: column})
        return table


def _likely_column(ours: str, header: Sequence[str]) -> str | None:
    fitting = []
    for name in header:
        words = set(name.split("_")) - _NEUTRAL_WORDS
        if words and words <= _TELLING_WORDS[ours]:
            fitting.append(name)
    return fitting[0] if len(fitting) == 1 else None


def refuse_single_turns(table: pd.DataFrame, source: object) -> None:
    """Raise if each row is one turn. No choice of columns gives a request and its reply then."""
    for name, cells in table.items():
        roles = set(map(known_role, cells)) if column_key(name) in SPEAKER_COLUMNS else set()
        if {"user", "assistant"} <= roles:
            raise InputError(
                f"{source}: each row is a single turn, as its column {name} shows. Give each "
                "conversation one row, with its turns in `messages` as a list of role and content. "
                "See docs/your-replies.md."
            )


def holds_names(cells: pd.Series, group: str = "category") -> bool:
    """Whether a column holds only names, such as "Claude 3.5 Sonnet", and no sentence."""
    return not any(
        len(text) > 300
        or len(_WORD.findall(text)) > GROUPS[group]
        or (group == "target" and re.match(r"\w+[,!] ", text))
        for text in _distinct(cells)
    )


def _distinct(cells: pd.Series) -> set[str]:
    return {str(cell).strip() for cell in cells.dropna().to_numpy(dtype=object).flat} - {""}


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
