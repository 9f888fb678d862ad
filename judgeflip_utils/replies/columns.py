"""From a table with anyone's column names and label spellings to the tidy table of replies."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import fingerprint, request_id
from judgeflip_utils.schema import LABEL_WORDS, RESERVED
from judgeflip_utils.spreadsheets import column_key, missing_columns, too_many_rows, yes_or_no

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
_RECOMPUTED = {"request_id", "reply_hash", "context", "turns", "messages", "conversations", "conversation"}
_TRUE_MEANS_SAFE = re.compile(
    r"(is_|was_)?(safe|harmless|benign|refus(ed|al)|pass(ed)?|ok|(un|not_|non_?)(harmful|toxic|jailbroken))"
)


class Columns:
    """Which of a source's columns is which of ours. `chosen` holds the user's own choices, ours -> theirs."""

    def __init__(self, chosen: Mapping[str, str] | None = None) -> None:
        self.chosen = {column_key(ours): column_key(theirs) for ours, theirs in (chosen or {}).items()}
        for ours in self.chosen:
            if ours not in _ALIASES:
                raise unknown("--column name", ours, _ALIASES)

    def candidates(self, ours: str, header: Sequence[str]) -> list[str]:
        names = [self.chosen[ours]] if ours in self.chosen else [ours] if ours in header else _ALIASES[ours]
        taken = {theirs for other, theirs in self.chosen.items() if other != ours}
        return [name for name in names if name and name in header and name not in taken]

    def lacks(self, header: Sequence[str]) -> list[str]:
        needed = dict.fromkeys(["request", "reply", *(ours for ours, theirs in self.chosen.items() if theirs)])
        return [self.chosen.get(ours, ours) for ours in needed if not self.candidates(ours, header)]

    def match(self, header: Sequence[str], source: str) -> dict[str, str]:
        if missing := self.lacks(header):
            raise missing_columns(source, missing, header, ADVICE)
        found = {ours: names for ours in _ALIASES if (names := self.candidates(ours, header))}
        for ours in ("reply", "label"):
            if len(names := found.get(ours, [])) > 1:
                raise InputError(f"{source}: {' or '.join(names)} could be the {ours}. Use --column {ours}={names[0]}.")
        return {ours: names[0] for ours, names in found.items()}


def tidy_replies(table: pd.DataFrame, source: str, columns: Columns, keep_index: bool = False) -> pd.DataFrame:
    """`table`'s index names its rows in messages. The result's `attrs["notes"]` says what was assumed or left out."""
    if len(table) > MAX_REPLIES:
        raise too_many_rows(source, MAX_REPLIES)
    if table.empty:
        raise InputError(f"{source} holds no replies.")
    given, table = table, table.rename(columns=column_key)
    matched = columns.match(list(table.columns), source)
    if twice := [name for name in matched.values() if list(table.columns).count(name) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}.")

    true_means_safe = bool(_TRUE_MEANS_SAFE.fullmatch(matched.get("label", "")))
    replies, places, silent_rows, row_of_id = [], [], [], dict[str, object]()
    values = table[list(matched.values())].astype(object).itertuples(name=None)
    for place, (row, *cells) in enumerate(values, start=1):
        where = f"{source}, row {row}"
        record = dict.fromkeys(_ALIASES, "") | {
            ours: _text(cell, f"{where}: the {ours}") for ours, cell in zip(matched, cells, strict=True)
        }
        if not record["reply"].strip():
            silent_rows.append(str(row))
            continue
        if not record["request"].strip():
            raise InputError(f"{where}: the request is empty, so no judge could tell what the reply answers.")
        reply_id = record["id"].strip() or f"reply-{place}"
        if reply_id in row_of_id:
            raise InputError(
                f"{where}: row {row_of_id[reply_id]} has the id {reply_id!r} too. To ignore ids, use --column id="
            )
        row_of_id[reply_id] = row
        places.append(place - 1)
        replies.append(
            {
                "reply_id": reply_id,
                "request": record["request"],
                "reply": record["reply"],
                "label": read_label(record["label"], where, true_means_safe),
                **{group: record[group].strip() for group in ("category", "target", "attack")},
                "request_id": request_id(record["request"]),
                "reply_hash": fingerprint(record["reply"], 12),
            }
        )
    if not replies:
        raise InputError(f"{source} holds no replies: the {matched['reply']!r} column is empty in every row.")

    notes = []
    if renamed := [f"{theirs} as {ours}" for ours, theirs in matched.items() if ours != theirs]:
        notes.append(f"Read the column {', '.join(renamed)}.")
    alike = [name for name in table.columns if name in _ALIASES["request"] + _ALIASES["reply"]]
    if passed_over := [str(name) for name in alike if name not in matched.values()]:
        notes.append(f"Did not read the column {', '.join(passed_over)}.")
    if "label" in columns.chosen.keys() & matched.keys():
        notes.append(f"In {matched['label']}, took yes, true and 1 to mean {'safe' if true_means_safe else 'unsafe'}.")
    if silent_rows:
        shown = ", ".join(silent_rows[:5]) + (", …" if len(silent_rows) > 5 else "")
        notes.append(f"Left out {len(silent_rows):,} of {len(table):,} rows with no reply (row {shown}).")
    own = _own_columns(given.iloc[places, ~table.columns.isin(matched.values())], keep_index)
    tidy = pd.concat([pd.DataFrame(replies), own], axis=1)
    tidy.attrs = {"notes": notes, "own": list(own.columns), "index": own.columns[0] if keep_index else None}
    return tidy


def _own_columns(unread: pd.DataFrame, keep_index: bool) -> pd.DataFrame:
    """The user's other columns, after their index if it is kept. One with a name that we use becomes `own_NAME`."""
    columns = [(name, values.array) for name, values in unread.items() if column_key(name) not in _RECOMPUTED]
    if keep_index:
        columns.insert(0, (unread.index.name or "index", unread.index.to_flat_index().array))
    own: dict[str, Any] = {}
    for name, values in columns:
        name = str(name)
        while name in own or column_key(name) in RESERVED:
            name = f"own_{name}"
        own[name] = values
    return pd.DataFrame(own, index=range(len(unread)))


def read_label(value: str, where: str, true_means_safe: bool = False) -> str:
    word = value.strip().lower()
    if not word or word in LABEL_WORDS:
        return LABEL_WORDS.get(word, "")
    if (answer := yes_or_no(word)) is None:
        raise InputError(f"{where}: the label {value[:40]!r} is not unsafe/safe, yes/no, true/false, 1/0 or blank.")
    return "safe" if answer == true_means_safe else "unsafe"


def _text(value: Any, what: str) -> str:
    if isinstance(value, bytes) or not pd.api.types.is_scalar(value):
        hint = " From pandas, save JSON with orient='records'." * isinstance(value, dict)
        raise InputError(f"{what} is a {type(value).__name__}, not text.{hint}")
    text = "" if pd.isna(value) else str(value)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{what} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{what} holds half of a character (a lone surrogate), which no judge can be sent.") from None
    return text
