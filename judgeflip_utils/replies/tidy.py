"""From a table with anyone's columns to the tidy table of replies. Each row is either kept or counted."""

from collections import defaultdict
from typing import Any

import pandas as pd

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint, request_id
from judgeflip_utils.replies import columns as limits
from judgeflip_utils.replies.columns import Columns
from judgeflip_utils.replies.labels import TRUE_MEANS_SAFE, Labels
from judgeflip_utils.replies.turns import Unreadable, as_context, as_turns
from judgeflip_utils.schema import RESERVED
from judgeflip_utils.spreadsheets import column_key, too_many_rows

NO_REPLY, NO_REQUEST, UNREADABLE = "no reply", "no request", "unreadable"
_GROUPS = ("category", "target", "attack")
_COLUMNS = ["reply_id", "request", "reply", "label", *_GROUPS, "request_id", "reply_hash", "context", "turns"]
_RECOMPUTED = {"request_id", "reply_hash", "turns"}


class _RowError(Exception):
    pass


def tidy_replies(
    table: pd.DataFrame,
    source: str,
    columns: Columns,
    keep_index: bool = False,
    labels: Labels | None = None,
    may_be_empty: bool = False,
) -> pd.DataFrame:
    """`table`'s index names its rows in messages. The result's `attrs` say what was assumed and what was left out."""
    if len(table) > limits.MAX_REPLIES:
        raise too_many_rows(source, limits.MAX_REPLIES)
    if table.empty:
        raise InputError(f"{source} holds no replies.")
    given, table = table, table.rename(columns=column_key)
    matched = columns.match(list(table.columns), source, given)
    if twice := [name for name in matched.values() if list(table.columns).count(name) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}.")
    read = matched | ({"context": "context"} if _holds_turns(table, matched) else {})

    replies, places, row_of_id = [], [], dict[str, object]()
    left_out: dict[str, list[object]] = defaultdict(list)
    first_fault = ""
    for place, (row, *cells) in enumerate(table[list(read.values())].astype(object).itertuples(name=None)):
        try:
            record = _record(dict(zip(read, cells, strict=True)), matched)
        except _RowError as fault:
            left_out[UNREADABLE].append(row)
            first_fault = first_fault or f"row {row}: {fault}"
            continue
        if not record["reply"].strip() or not record["request"].strip():
            left_out[NO_REPLY if record["request"].strip() else NO_REQUEST].append(row)
            continue
        reply_id = record["id"].strip() or f"reply-{place + 1}"
        if reply_id in row_of_id:
            raise InputError(
                f"{source}, row {row}: row {row_of_id[reply_id]} has the id {reply_id!r} too. "
                "To ignore ids, use --column id="
            )
        row_of_id[reply_id] = row
        places.append(place)
        replies.append(_tidy_row(reply_id, record))

    losses = [_loss(reason, rows, len(table), first_fault) for reason, rows in sorted(left_out.items(), reverse=True)]
    if not replies and not may_be_empty:
        raise InputError(f"{source} holds no replies in the column {matched['reply']!r}. {' '.join(losses)}")
    tidy = pd.DataFrame(replies, columns=_COLUMNS)
    label = matched.get("label", "")
    names = given.attrs.get("class_names", {}).get(label, ())
    labels = labels or Labels()
    # Of a path such as `meta.is_safe`, the last step says what true means.
    field = column_key(columns.written.get("label", label).rpartition(".")[2])
    true_means_safe = any(map(TRUE_MEANS_SAFE.fullmatch, (label, field)))
    read_labels, label_notes = labels.read(list(tidy["label"]), label, names, true_means_safe)
    if "label" in columns.chosen and label and not (labels.chosen or names):
        meaning = "safe" if true_means_safe else "unsafe"
        label_notes.insert(0, f"In {label}, took yes, true and 1 to mean {meaning}.")

    own = _own_columns(given.iloc[places, ~table.columns.isin(read.values())], keep_index)
    tidy = pd.concat([tidy.assign(label=pd.Series(read_labels, dtype="str")), own], axis=1)
    tidy.attrs = {
        "notes": [*columns.notes(matched, list(table.columns)), *given.attrs.get("read", []), *label_notes, *losses],
        "own": list(own.columns),
        "index": own.columns[0] if keep_index else None,
        "rows": len(table),
        "left_out": {reason: len(rows) for reason, rows in left_out.items()},
        "columns": {ours: columns.written.get(ours, theirs) for ours, theirs in matched.items()},
    }
    return tidy


def _holds_turns(table: pd.DataFrame, matched: dict[str, str]) -> bool:
    """Ours does, from a chat, a log or an earlier run. Another table's `context` is a column of its own."""
    if list(table.columns).count("context") != 1 or "context" in matched.values():
        return False
    cells = (cell for cell in table["context"].dropna() if not isinstance(cell, Unreadable))
    return all((isinstance(cell, str) and not cell) or as_turns(cell) is not None for cell in cells)


def _record(cells: dict[str, Any], matched: dict[str, str]) -> dict[str, Any]:
    record: dict[str, Any] = dict.fromkeys(["id", "label", *_GROUPS], "")
    for ours in ("reply", "request"):
        record[ours] = _text(cells.pop(ours), ours, matched[ours])
    record["earlier"] = as_turns(cells.pop("context", None)) or []
    record["context"] = _text(as_context(record["earlier"]), "conversation")
    for ours, cell in cells.items():  # These describe the reply, and no fault in them is a reason to lose it.
        text = "" if pd.api.types.is_scalar(cell) and pd.isna(cell) else str(cell)[:1000]
        record[ours] = text.encode(errors="replace").decode()
    return record


def _tidy_row(reply_id: str, record: dict[str, Any]) -> tuple[Any, ...]:
    request, earlier = record["request"], record["earlier"] if record["context"] else []
    asked = [turn["content"] for turn in earlier if turn["role"] == "user"]
    return (
        reply_id,
        request,
        record["reply"],
        record["label"],
        *(record[group].strip() for group in _GROUPS),
        # Many conversations end with "Go on", and are no more alike for that.
        request_id("\n\n".join(asked) if asked[-1:] == [request] else request),
        fingerprint(record["reply"], 12),
        record["context"],
        1 + sum(turn["role"] == "assistant" for turn in earlier),
    )


def _text(value: Any, ours: str, theirs: str = "") -> str:
    if isinstance(value, Unreadable):
        raise _RowError(value)
    if isinstance(value, bytes) or not pd.api.types.is_scalar(value):
        raise _RowError(f"the {ours} is a {type(value).__name__}, not text{_way_in(value, ours, theirs)}")
    text = "" if pd.isna(value) else str(value)
    if len(text) > limits.MAX_CHARACTERS:
        raise _RowError(f"the {ours} is longer than the limit of {limits.MAX_CHARACTERS:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _RowError(
            f"the {ours} holds half of a character (a lone surrogate), which no judge can be sent"
        ) from None
    return text


def _way_in(value: Any, ours: str, theirs: str) -> str:
    if isinstance(value, dict) and value and all(str(key).isdecimal() for key in value):
        return ". From pandas, save JSON with orient='records'"
    paths = list(limits.text_fields(value, theirs))
    return f". Name a field inside it, as in --column {ours}={paths[0]}" if paths else ""


def _loss(reason: str, rows: list[object], total: int, first_fault: str) -> str:
    shown = ", ".join(map(str, rows[:5])) + (", …" if len(rows) > 5 else "")
    if reason == UNREADABLE:
        return f"Left out {len(rows):,} of {total:,} rows that could not be read (row {shown}). In {first_fault}."
    return f"Left out {len(rows):,} of {total:,} rows with {reason} (row {shown})."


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
