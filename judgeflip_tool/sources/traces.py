"""Exports of traces: messages that were saved as text, and rows that are no call to a model."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from judgeflip_tool.sources.parts import bare, is_blank, is_known_part, is_list, is_parts
from judgeflip_tool.sources.turns import (
    Turn,
    Unreadable,
    as_data,
    as_turns,
    is_message,
    last_request,
    role_of,
)
from judgeflip_utils.schema import column_key

# The keys under which a call's body, or its response, holds the messages.
_ENVELOPES = ("messages", "message", "contents", "content", "input", "output")
_ALTERNATIVES = ("choices", "candidates")
_OPENS_LIKE_MESSAGES = re.compile(
    r"""\s*[\[{].{0,300}?["'](role|messages|choices)["']\s*:""", re.DOTALL
)
_MODEL_STEPS = {"generation", "llm", "chatmodel"}
_OTHER_STEPS = {
    "agent",
    "chain",
    "embedding",
    "evaluator",
    "event",
    "guardrail",
    "parser",
    "prompt",
    "reranker",
    "retriever",
    "span",
    "tool",
    "unknown",
}


class OtherStep(str):
    """Stands for the reply of a row that records a tool, or any other step but the model's."""

    __slots__ = ()


def unpacked(
    table: pd.DataFrame, request_cells: list[Any], reply_cells: list[Any]
) -> tuple[list[Any], list[Any]]:
    """The requests and replies, with turns or parts in place of each cell that holds them."""
    requests = _unpacked_column(request_cells)
    replies = _unpacked_column(reply_cells)
    rows = range(len(table))
    # A model can be asked to write a dialogue as JSON, but hardly in every row.
    are_all_turns = all(is_list(reply) or is_blank(reply) for reply in replies)
    for row in rows:
        if not isinstance(reply_cells[row], str) or not is_list(replies[row]):
            continue
        roles = set(map(role_of, replies[row]))
        if roles == {"tool"}:
            replies[row] = OtherStep()
        elif "user" in roles:
            is_exchange = are_all_turns or _repeats(replies[row], requests[row])
            if "assistant" not in roles or not is_exchange:
                replies[row] = reply_cells[row]

    holds_messages = [is_list(requests[row]) or is_list(replies[row]) for row in rows]
    if (steps := _kinds_of_step(table)) is not None:
        is_other = [step in _OTHER_STEPS for step in steps]
    elif any(holds_messages):
        # Among calls that were given messages, one that was given data is a tool's.
        is_other = [not holds_messages[row] and _is_data(requests[row]) for row in rows]
    else:
        return requests, replies
    return requests, [OtherStep() if is_other[row] else replies[row] for row in rows]


def _unpacked_column(cells: list[Any]) -> list[Any]:
    """Among whole messages, a text that opens like them and is not JSON was cut or damaged."""
    values = list(map(_unpacked, cells))
    if not any(map(is_list, values)):
        return values
    damaged = Unreadable("its messages are not valid JSON, and may have been cut")
    return [damaged if _is_damaged(value) else value for value in values]


def _is_damaged(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_OPENS_LIKE_MESSAGES.match(cell)) and not _is_data(cell)


def _unpacked(cell: Any) -> Any:
    value = as_data(cell)
    if (turns := _messages(value)) is not None:
        return turns
    if is_parts(value) and all(map(is_known_part, value)):
        return value
    if isinstance(value, Mapping) and any(map(_is_response, value.values())):
        return value  # It is wrapped once more, so the user will be asked to name the field.
    return cell


def _is_response(value: Any) -> bool:
    has_alternatives = isinstance(value, Mapping) and any(key in value for key in _ALTERNATIVES)
    return has_alternatives and _messages(value) is not None


def _messages(value: Any) -> list[Turn] | Unreadable | None:
    """The turns in a message, in a list of them, or in the body of a call or its response."""
    if is_message(value):
        return as_turns([value])
    if is_list(value):
        return as_turns(value) if any(map(is_message, value)) else None
    if not isinstance(value, Mapping):
        return None
    for key in _ALTERNATIVES:
        alternatives = value.get(key, ())
        if is_list(alternatives) and len(alternatives) and (turns := _messages(alternatives[0])):
            if len(alternatives) > 1:
                return Unreadable(f"it holds several {key}. Name one of them with --column")
            return turns
    return next(filter(None, (_messages(value.get(key)) for key in _ENVELOPES)), None)


def _repeats(turns: list[Turn], request: Any) -> bool:
    """Whether the turns hold the row's own request."""
    if is_list(request):
        request = last_request(as_turns(request) or [])
    return any(turn["content"].strip() == str(request).strip() for turn in turns)


def _kinds_of_step(table: pd.DataFrame) -> list[str] | None:
    """The column in which a trace says what kind of step each row is, if there is one."""
    for name, cells in table.items():
        if column_key(name).endswith(("type", "kind")):
            steps = ["" if is_blank(cell) else bare(cell) for cell in cells]
            kinds = set(steps) - {""}
            if kinds & _MODEL_STEPS and kinds <= _MODEL_STEPS | _OTHER_STEPS:
                return steps
    return None


def _is_data(cell: Any) -> bool:
    value = as_data(cell)
    return isinstance(value, Mapping) or is_list(value)
