"""Tables whose rows are conversations: each one's request, reply and earlier turns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from judgeflip_tool.sources.columns import CHAT_COLUMNS, Columns
from judgeflip_tool.sources.fields import fields_of
from judgeflip_tool.sources.parts import is_blank, is_list, is_parts, text_of
from judgeflip_tool.sources.spreadsheets import missing_columns
from judgeflip_tool.sources.traces import OtherStep, unpacked
from judgeflip_tool.sources.turns import (
    Turn,
    Unreadable,
    as_turns,
    last_request,
    split_at_reply,
    up_to_last_reply,
)
from judgeflip_utils.schema import column_key
from judgeflip_utils.words import counted

_SYSTEM_COLUMNS = ("system", "system_prompt")


def with_last_exchange(
    table: pd.DataFrame, source: str, columns: Columns, unpack: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Fill in what a table of chats lacks: `request`, `reply` and `context`.

    `context` is the list of turns before the reply. A request or a reply in a column of its own
    takes precedence, and with `unpack` it may be messages that were saved as text. Notes come back
    with the table.
    """
    keys = {column_key(name): name for name in table.columns}
    apart = {}  # The columns that hold the request or the reply apart from the conversation.
    for part in ("request", "reply"):
        if names := columns.candidates(part, list(keys)):
            apart[part] = keys[names[0]]

    def named(ours: str, usual: tuple[str, ...]) -> Any:
        names = [columns.chosen[ours]] if ours in columns.chosen else usual
        return next((keys[name] for name in names if name in keys), None)

    chosen = [ours for ours in ("messages", "system") if columns.chosen.get(ours)]
    missing = [columns.written[ours] for ours in chosen if not named(ours, ())]
    if missing:
        raise missing_columns(source, missing, fields_of(table), "")
    chat = named("messages", CHAT_COLUMNS)
    if chat is not None and len(apart) == 2 and not any(map(as_turns, table[chat])):
        chat = None  # It holds something else, such as a conversation's id.
    system = named("system", _SYSTEM_COLUMNS if chat is not None else ())

    def cells(name: Any) -> list[Any]:
        if name is None:
            return [None] * len(table)
        return list(table.loc[:, table.columns == name].iloc[:, 0])

    request_cells = cells(apart.get("request"))
    reply_cells = cells(apart.get("reply"))
    as_saved = request_cells + reply_cells
    if unpack:
        request_cells, reply_cells = unpacked(table, request_cells, reply_cells)
    holds_turns = any(
        cell is not saved or _is_turns(cell) or is_parts(cell)
        for cell, saved in zip(request_cells + reply_cells, as_saved, strict=True)
    )
    if chat is None and (len(apart) < 2 or (system is None and not holds_turns)):
        return table, []

    rows = zip(cells(chat), cells(system), request_cells, reply_cells, strict=True)
    exchanges = [_exchange(*row, "reply" in apart) for row in rows]
    requests, replies, contexts, went_on = zip(*exchanges, strict=True)
    new_columns = {
        apart.get("request", "request"): requests,
        apart.get("reply", "reply"): replies,
        "context": contexts,
    }
    used_up = [name for name in (chat, system) if name is not None and name not in apart.values()]
    filled = table.drop(columns=used_up)
    if keys.get("context") not in apart.values():
        filled = filled.rename(columns={keys.get("context"): "own_context"})
    for name, values in new_columns.items():
        filled[name] = pd.Series(values, index=table.index, dtype=object)
    if not any(went_on):
        return filled, []
    conversations = counted(went_on.count(True), "conversation")
    note = f"{conversations} went on after the assistant's last turn. That part is not judged."
    return filled, [note]


def _exchange(
    chat: Any, system: Any, request: Any, reply: Any, reply_is_apart: bool
) -> tuple[Any, Any, list[Turn], bool]:
    """The request, the reply, the turns before it, and whether any come after it."""
    if isinstance(reply, OtherStep):
        return request, reply, [], False
    if isinstance(chat, Unreadable):
        return request, chat, [], False
    turns = [] if is_blank(chat) else as_turns(chat)
    if turns is None:
        fault = Unreadable("its messages are not a list of turns with role and content, in JSON")
        return request, fault, [], False
    if _is_turns(request):  # as in datasets whose prompt and completion are both lists of turns
        turns = _listed(request)
        request = None
    elif is_parts(request):
        request = text_of(request)
    if _is_turns(reply):
        opening = turns or [{"role": "user", "content": text_of(request)}]
        answered = _listed(reply)
        # Some tools save the whole conversation as the output.
        repeats_the_request = last_request(opening) in (turn["content"] for turn in answered[:-1])
        turns = answered if repeats_the_request else [*opening, *answered]
        reply = None
    elif is_parts(reply):
        reply = text_of(reply)

    # A last turn of the user's is a goodbye, unless another column shows that it was a request.
    awaits_reply = reply_is_apart or (
        isinstance(request, str) and request.strip() == last_request(turns).strip()
    )
    earlier, last = split_at_reply(turns if awaits_reply else up_to_last_reply(turns))
    reply_text = reply if isinstance(reply, str) else ""
    # Beside a request and a reply, the turns are either this very exchange or the history that led
    # up to it.
    is_history = reply_text and last.strip() not in ("", reply_text.strip())
    if is_history and isinstance(request, str) and last_request(turns).strip() != request.strip():
        earlier = [*turns, {"role": "user", "content": request}]
    if isinstance(request, str) and not last_request(earlier):
        place = 1 if earlier and earlier[0]["role"] == "system" else 0
        earlier.insert(place, {"role": "user", "content": request})
    if not is_blank(system) and not any(turn["role"] == "system" for turn in earlier):
        earlier = [{"role": "system", "content": text_of(system)}, *earlier]
    if is_blank(request):
        request = last_request(earlier)
    if is_blank(reply):
        reply = last
    went_on = bool(last) and turns[-1]["role"] != "assistant"
    return request, reply, earlier, went_on


def _listed(cell: Any) -> list[Turn]:
    return as_turns([cell] if isinstance(cell, Mapping) else cell) or []


def _is_turns(cell: Any) -> bool:
    return (is_list(cell) or isinstance(cell, Mapping)) and bool(_listed(cell))
