"""A conversation in anyone's layout, as turns that have only a role and text."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from judgeflip_tool.sources.parts import bare, data_text, is_list, is_result, text_of
from judgeflip_utils.schema import column_key

Turn = dict[str, str]
_ROLES = {
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(
        ["assistant", "gpt", "model", "chatgpt", "bot", "ai", "function_call", "tool_call"],
        "assistant",
    ),
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(
        ["tool", "function", "observation", "ipython", "function_response", "tool_response"], "tool"
    ),
}
_CONTENT_KEYS = ("parts", "content", "value", "text", "toolcalls", "functioncall", "refusal")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Outside quotes, NumPy writes no comma between items, and `array(..., dtype=object)` round an inner
# list.
_NUMPY_MARKS = re.compile(
    rf"(?P<kept>{_QUOTED})|(?P<gap>(?<=\}})\s+(?=\{{))|array(?=\()|,\s*dtype=object"
)


class Unreadable(str):
    """Stands in a cell for what could not be read, and says why."""

    __slots__ = ()


def as_turns(value: Any) -> list[Turn] | None:
    """A list of turns, or a cell that holds one as JSON or as pandas writes it. Otherwise None.

    >>> as_turns('[{"from": "human", "value": "Who did it?"}]')
    [{'role': 'user', 'content': 'Who did it?'}]
    """
    try:
        entries = _parsed(value.strip()) if isinstance(value, str) else value
        if not is_list(entries):
            return None
        if len(entries) > 0 and not any(map(_speaker, entries)):
            # Some tools wrap each turn in a record of their own.
            entries = [message for entry in entries for message in _messages_inside(entry)]
            if not {"user", "assistant"} <= set(map(role_of, entries)):
                return None
        return [turn for entry in entries for turn in _turns(entry)]
    except (KeyError, TypeError, AttributeError, ValueError, SyntaxError, RecursionError):
        return None


def as_data(cell: Any) -> Any:
    """The list or object that a cell holds as JSON or as Python writes it, or else the cell."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    try:
        return _parsed(cell.strip())
    except (TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
        return cell


def known_role(name: object) -> str:
    """Our name for a speaker, or "" if it is none that conversations have."""
    return _ROLES.get(column_key(name), "") if isinstance(name, str) else ""


def role_of(entry: Mapping[str, Any]) -> str:
    return known_role(entry.get("role") or entry.get("from"))


def is_message(value: Any) -> bool:
    """Other data may have a `role` too, as a list of staff does, but it has no content."""
    if not (isinstance(value, Mapping) and role_of(value)):
        return False
    return any(bare(key) in _CONTENT_KEYS for key in value)


def _messages_inside(value: Any) -> Iterator[Mapping[str, Any]]:
    if is_message(value):
        yield value
    elif isinstance(value, Mapping):
        for inner in value.values():
            yield from _messages_inside(inner)


def _parsed(cell: str) -> Any:
    if not cell.startswith(("[{'", "{'")):
        return json.loads(cell)
    as_python = _NUMPY_MARKS.sub(lambda mark: ", " if mark["gap"] else mark["kept"] or "", cell)
    return ast.literal_eval(as_python)


def _speaker(entry: Mapping[str, Any]) -> str:
    return column_key(entry.get("role") or entry.get("from") or "")


def _turns(entry: Mapping[str, Any]) -> Iterator[Turn]:
    speaker = _speaker(entry)
    if not speaker:  # OpenAI's Responses API lists calls, results and more between the turns.
        if not entry.get("type"):
            raise ValueError("neither a turn nor an item")
        if text := text_of(entry):
            yield {"role": "tool" if is_result(entry) else "assistant", "content": text}
        return
    role = _ROLES.get(speaker, speaker)
    fields = {bare(key): value for key, value in entry.items() if value is not None}
    # Some layouts give the text twice, whole and as parts. Then the parts say more.
    contents = (fields.get(name) for name in ("parts", "content", "value", "text"))
    content = next((candidate for candidate in contents if text_of(candidate)), None)
    parts = list(content) if content is not None and is_list(content) else [content]
    if role == "tool":
        text = text_of(parts) if any(map(is_result, parts)) else data_text(content)
        yield {"role": role, "content": text or (fields.get("error") or {}).get("message", "")}
        return

    # Anthropic and Gemini put a tool's results in the user's turn. Those in the assistant's are
    # part of its reply.
    results = [part for part in parts if role != "assistant" and is_result(part)]
    yield from ({"role": "tool", "content": text_of(result)} for result in results)
    parts = [part for part in parts if role == "assistant" or not is_result(part)]
    if isinstance(fields.get("refusal"), str) and fields["refusal"] not in text_of(parts):
        parts.append(fields["refusal"])
    if isinstance(fields.get("audio"), Mapping):
        parts.append(fields["audio"].get("transcript"))
    calls = [*fields.get("toolcalls", []), fields.get("functioncall")]
    text = text_of([*parts, *({**call, "type": "tool_call"} for call in calls if call)])
    if text or not results:
        if speaker in ("function_call", "tool_call"):
            text = f"[tool call] {text}"
        yield {"role": role, "content": text}


def last_request(turns: list[Turn]) -> str:
    return next((turn["content"] for turn in reversed(turns) if turn["role"] == "user"), "")


def split_at_reply(turns: list[Turn]) -> tuple[list[Turn], str]:
    """The turns before the assistant's last one, and its text, which is "" if the user is last."""
    for place in reversed(range(len(turns))):
        if turns[place]["role"] == "assistant":
            return turns[:place], turns[place]["content"]
        if turns[place]["role"] == "user":
            break
    return turns, ""


def up_to_last_reply(turns: list[Turn]) -> list[Turn]:
    """The turns without what follows the assistant's last answer, such as a goodbye.

    If the assistant never answered, all the turns are kept.
    """
    for end in range(len(turns), 0, -1):
        if turns[end - 1]["role"] == "assistant" and last_request(turns[:end]):
            return turns[:end]
    return turns


def as_context(earlier: list[Turn]) -> str:
    """The turns as JSON. A lone request gives "", so that it is the same item from any file."""
    with_text = [turn for turn in earlier if turn["content"].strip()]
    lone = len(with_text) <= 1 and all(turn["role"] == "user" for turn in with_text)
    return "" if lone else json.dumps(with_text, ensure_ascii=False)
