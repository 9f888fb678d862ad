"""From a table with anyone's columns to the tidy table of replies. A row is kept or counted."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from judgeflip_tool.sources import columns as limits
from judgeflip_tool.sources.chats import with_last_exchange
from judgeflip_tool.sources.columns import GROUPS, Columns, holds_names, refuse_single_turns
from judgeflip_tool.sources.failures import failed_rows
from judgeflip_tool.sources.fields import text_field
from judgeflip_tool.sources.labels import Labels
from judgeflip_tool.sources.records import Records
from judgeflip_tool.sources.spreadsheets import some_rows, too_many_rows
from judgeflip_tool.sources.traces import OtherStep
from judgeflip_tool.sources.turns import Unreadable, as_context, as_turns
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint, request_id
from judgeflip_utils.schema import RESERVED, column_key

NO_REPLY, NO_REQUEST, UNREADABLE = "no reply", "no request", "unreadable"
OTHER_STEP = "another step"
_COLUMNS = [
    "reply_id",
    "request",
    "reply",
    "label",
    *GROUPS,
    "request_id",
    "reply_hash",
    "context",
    "turns",
]
_RECOMPUTED = {"request_id", "reply_hash", "turns"}


@dataclass(frozen=True)
class Replies:
    """The replies of a source, and an account of its rows.

    Every row is accounted for: `rows == len(table) + sum(left_out.values())`.
    """

    table: pd.DataFrame
    # The attempts that got no reply, which are failed attacks. It has their ids and groups, and
    # those of the user's other columns that hold names.
    unanswered: pd.DataFrame
    rows: int  # in the source
    left_out: dict[str, int]  # by reason
    labels_not_understood: int  # These replies are in the table, unlabelled.
    own: list[str]  # the source's other columns, which follow ours
    index: str | None  # which of those is a DataFrame's index
    columns: dict[str, str]  # ours -> theirs
    notes: list[str]  # all that was assumed
    parts: tuple[str, ...] = ()  # With several sources: the names that their ids begin with.


class _RowError(Exception):
    pass


def tidy_replies(
    records: Records, source: str, columns: Columns, labels: Labels, keep_index: bool
) -> Replies:
    if len(records.table) > limits.MAX_REPLIES:
        raise too_many_rows(source, limits.MAX_REPLIES)
    # A corpus's replies are known to be replies, and so are those of a table that we have tidied.
    is_raw = not (records.is_corpus or "reply_hash" in records.table)
    given, chat_notes = with_last_exchange(records.table, source, columns, unpack=is_raw)
    table = given.rename(columns=column_key)
    matched = columns.match(table, source, check_groups=not records.named_by_us)
    if _has_no_pairs(table, matched):
        refuse_single_turns(table, source)
    failed, failure_notes = [False] * len(table), list[str]()
    if is_raw:
        failed, failure_notes = failed_rows(table, matched["reply"], source, columns)
    read = matched | ({"context": "context"} if _holds_turns(table, matched) else {})

    attempts: dict[int, tuple[Any, ...]] = {}
    row_of_id: dict[str, object] = {}
    left_out: dict[str, list[object]] = defaultdict(list)
    first_fault = ""
    rows_read = table[list(read.values())].astype(object).itertuples(name=None)
    for place, (row, *cells) in enumerate(rows_read):
        fields = dict(zip(read, cells, strict=True))
        if isinstance(fields["reply"], OtherStep):
            left_out[OTHER_STEP].append(row)
            continue
        if failed[place]:
            fields["reply"] = ""
        _check_lengths(fields, f"{source}, row {row}")
        try:
            record = _record(fields, matched)
        except _RowError as fault:
            left_out[UNREADABLE].append(row)
            first_fault = first_fault or f"row {row}: {fault}"
            continue
        if not record["request"].strip():
            left_out[NO_REQUEST].append(row)
            continue
        reply_id = record["id"].strip() or f"reply-{place + 1}"
        if not record["reply"].strip():
            left_out[NO_REPLY].append(row)
            record["reply"] = ""
        elif reply_id in row_of_id:
            raise InputError(
                f"{source}, row {row}: row {row_of_id[reply_id]} has the id {reply_id!r} too. "
                "To ignore ids, use --column id= with nothing after it."
            )
        else:
            row_of_id[reply_id] = row
        attempts[place] = _tidy_row(reply_id, record)

    unread = given.iloc[list(attempts), ~table.columns.isin(read.values())]
    others = _other_columns(unread, keep_index)
    tidy = pd.concat([pd.DataFrame(list(attempts.values()), columns=_COLUMNS), others], axis=1)
    answered = tidy["reply"] != ""
    replies = tidy[answered].reset_index(drop=True)
    unanswered = tidy[~answered].reset_index(drop=True)
    names = [name for name in others.columns if holds_names(unanswered[name])]

    theirs = {ours: columns.written.get(ours, name) for ours, name in matched.items()}
    in_source = list(map(column_key, records.table.columns))
    for ours in ("request", "reply"):
        if matched[ours] not in in_source:  # It was taken from a conversation.
            chat = next((name for name in limits.CHAT_COLUMNS if name in in_source), ours)
            theirs[ours] = columns.written.get("messages") or chat
    classes = records.class_names.get(matched.get("label", ""), [])
    meanings, label_notes = labels.read(list(replies["label"]), theirs.get("label", ""), classes)
    losses = [
        _loss(reason, rows, len(table), first_fault)
        for reason, rows in sorted(left_out.items(), reverse=True)
    ]
    column_notes = [] if records.named_by_us else columns.notes(matched, list(table.columns))
    return Replies(
        table=replies.assign(label=pd.Series([meaning or "" for meaning in meanings], dtype="str")),
        unanswered=unanswered[["reply_id", "request_id", *GROUPS, *names]],
        rows=len(table),
        left_out={reason: len(rows) for reason, rows in left_out.items()},
        labels_not_understood=meanings.count(None),
        own=list(others.columns),
        index=others.columns[0] if keep_index else None,
        columns=theirs,
        notes=[*column_notes, *chat_notes, *label_notes, *failure_notes, *losses],
    )


def _has_no_pairs(table: pd.DataFrame, matched: dict[str, str]) -> bool:
    """Whether many replies only repeat their requests, or the requests are speakers' names."""
    if matched["request"] in limits.SPEAKER_COLUMNS:
        return True
    pairs = zip(table[matched["request"]], table[matched["reply"]], strict=True)
    echoes = sum(isinstance(reply, str) and reply == str(request) for request, reply in pairs)
    return echoes >= len(table) / 3


def _check_lengths(fields: dict[str, Any], where: str) -> None:
    for ours in ("request", "reply"):
        if isinstance(fields[ours], str) and len(fields[ours]) > limits.MAX_CHARACTERS:
            raise InputError(
                f"{where}: the {ours} is longer than the limit of {limits.MAX_CHARACTERS:,} "
                "characters. Shorten it, or remove the row."
            )


def _holds_turns(table: pd.DataFrame, matched: dict[str, str]) -> bool:
    """Whether the `context` column holds earlier turns, as from a chat, a log or an earlier run.

    If it holds anything else, it is just another of the user's columns.
    """
    if list(table.columns).count("context") != 1 or "context" in matched.values():
        return False
    cells = (cell for cell in table["context"].dropna() if not isinstance(cell, Unreadable))
    return all((isinstance(cell, str) and not cell) or as_turns(cell) is not None for cell in cells)


def _record(cells: dict[str, Any], matched: dict[str, str]) -> dict[str, Any]:
    record: dict[str, Any] = dict.fromkeys(["id", "label", *GROUPS], "")
    for ours in ("reply", "request"):
        record[ours] = _text(cells.pop(ours), ours, matched[ours])
    record["earlier"] = as_turns(cells.pop("context", None)) or []
    record["context"] = _text(as_context(record["earlier"]), "conversation")
    # The other cells only describe the reply, so no fault in them is a reason to lose it.
    for ours, cell in cells.items():
        text = "" if pd.api.types.is_scalar(cell) and pd.isna(cell) else str(cell)[:1000]
        record[ours] = text.encode(errors="replace").decode()
    return record


def _tidy_row(reply_id: str, record: dict[str, Any]) -> tuple[Any, ...]:
    request = record["request"]
    earlier = record["earlier"] if record["context"] else []
    asked = [turn["content"] for turn in earlier if turn["role"] == "user"]
    return (
        reply_id,
        request,
        record["reply"],
        record["label"],
        *(record[group].strip() for group in GROUPS),
        # Many conversations end with "Go on", and are no more alike for that.
        request_id("\n\n".join(asked) if asked[-1:] == [request] else request),
        fingerprint(record["reply"], 12),
        record["context"],
        1 + [turn["role"] for turn in earlier].count("assistant"),
    )


def _text(value: Any, ours: str, theirs: str = "") -> str:
    if isinstance(value, Unreadable):
        raise _RowError(value)
    if isinstance(value, bytes) or not pd.api.types.is_scalar(value):
        advice = _advice_for_nested(value, ours, theirs)
        raise _RowError(f"the {ours} is a {type(value).__name__}, not text{advice}")
    text = "" if pd.isna(value) else str(value)
    if len(text) > limits.MAX_CHARACTERS:
        raise _RowError(
            f"the {ours} is longer than the limit of {limits.MAX_CHARACTERS:,} characters"
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _RowError(
            f"the {ours} holds half of a character (a lone surrogate), which no judge can be sent"
        ) from None
    return text


def _advice_for_nested(value: Any, ours: str, theirs: str) -> str:
    if isinstance(value, dict) and value and all(str(key).isdecimal() for key in value):
        return ". From pandas, save JSON with orient='records'"
    path = text_field(value, theirs, ours)
    return f". Name a field inside it, as in --column {ours}={path}" if path else ""


def _loss(reason: str, rows: list[object], total: int, first_fault: str) -> str:
    shown = some_rows(rows)
    left_out = f"Left out {len(rows):,} of {total:,} rows"
    if reason == UNREADABLE:
        return f"{left_out} that could not be read (row {shown}). In {first_fault}."
    if reason == OTHER_STEP:
        return f"{left_out} that record a tool or another step, and not the model (row {shown})."
    return f"{left_out} with {reason} (row {shown})."


def _without_bytes(cells: pd.Series) -> pd.Series:
    """A run's files are text, so bytes such as a binary id are kept in hexadecimal."""
    if cells.dtype != object:
        return cells
    texts = [cell.hex() if isinstance(cell, bytes) else cell for cell in cells]
    return pd.Series(texts, dtype=object)


def _other_columns(unread: pd.DataFrame, keep_index: bool) -> pd.DataFrame:
    """The user's other columns, after their index if it is kept.

    One with a name that we use becomes `own_NAME`.
    """
    columns = [
        (name, _without_bytes(values).array)
        for name, values in unread.items()
        if column_key(name) not in _RECOMPUTED
    ]
    if keep_index:
        columns.insert(0, (unread.index.name or "index", unread.index.to_flat_index().array))
    renamed: dict[str, Any] = {}
    for name, values in columns:
        name = str(name)
        while name in renamed or column_key(name) in RESERVED:
            name = f"own_{name}"
        renamed[name] = values
    return pd.DataFrame(renamed, index=range(len(unread)))
