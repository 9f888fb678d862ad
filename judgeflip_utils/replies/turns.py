"""A conversation in anyone's layout, as turns that have only a role and text. A tool call becomes a line of text."""

import ast
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from judgeflip_utils.spreadsheets import column_key

Turn = dict[str, str]
_ROLES = {
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model", "chatgpt", "bot", "ai", "function_call", "tool_call"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["tool", "function", "observation", "ipython", "function_response", "tool_response"], "tool"),
}


class Number(str):
    """A number from a JSON file, as it was written: the reply 1.50 must not become 1.5."""

    __slots__ = ()


class Unreadable(str):
    """Stands in a cell for what could not be read, and says why."""

    __slots__ = ()


def with_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: with_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return json.loads(value) if isinstance(value, Number) else value


def as_turns(value: Any) -> list[Turn] | None:
    """A list of turns, or its JSON. None for anything else."""
    try:
        given = value
        if isinstance(value, str):  # pandas writes a list to a spreadsheet as Python, not as JSON.
            given = ast.literal_eval(value) if value.startswith("[{'") else json.loads(value)
        if isinstance(given, Mapping):
            return None
        return [turn for entry in given for turn in _turns(entry)]
    except (KeyError, TypeError, AttributeError, ValueError, SyntaxError, RecursionError):
        return None


def _turns(entry: Mapping[str, Any]) -> Iterator[Turn]:
    if not (entry.get("role") or entry.get("from")):  # OpenAI's Responses API lists calls and results between turns.
        if entry["type"] == "function_call":
            yield {"role": "assistant", "content": _call(entry)}
        elif entry["type"] == "function_call_output":
            yield {"role": "tool", "content": _result(entry["output"])}
        elif entry["type"] != "reasoning":
            raise ValueError
        return
    given = column_key(entry.get("role") or entry["from"])
    role = _ROLES.get(given, given)
    fields = (entry.get(name) for name in ("content", "value", "parts", "text", "refusal"))
    content = next((field for field in fields if field is not None), None)
    if role == "tool":
        failure = entry.get("error") or {}
        yield {"role": role, "content": _result(content) or failure.get("message", "")}
        return
    parts = [] if content is None or isinstance(content, str | Mapping | int | float) else list(content)
    parts = [part for part in parts if isinstance(part, Mapping)]
    results = [part.get("content") for part in parts if part.get("type") == "tool_result"]
    results += [part["functionResponse"]["response"] for part in parts if part.get("functionResponse")]
    yield from ({"role": "tool", "content": _result(result)} for result in results)

    calls = [part for part in parts if part.get("type") in ("tool_use", "server_tool_use")]
    calls += [part["functionCall"] for part in parts if part.get("functionCall")]
    calls += [] if entry.get("tool_calls") is None else list(entry["tool_calls"])
    calls += [entry["function_call"]] if entry.get("function_call") else []
    text = text_of(content)
    text = f"[tool call] {text}" if given in ("function_call", "tool_call") else text
    if text or not results:
        yield {"role": role, "content": "\n\n".join(filter(None, [text, *map(_call, calls)]))}


def text_of(content: Any) -> str:
    """Content is a string, a part such as {"text": ...}, or a list of parts of which only the text counts."""
    if content is None or (isinstance(content, float) and math.isnan(content)):
        return ""
    if isinstance(content, str | int | float):
        return str(content)
    if isinstance(content, Mapping):
        return "" if content.get("thought") else text_of(content.get("text"))
    return "\n".join(filter(None, map(text_of, content)))


def _call(call: Mapping[str, Any]) -> str:
    inner = call["function"] if isinstance(call.get("function"), Mapping) else call
    given = (inner.get(name) for name in ("arguments", "input", "args"))
    arguments = next((each for each in given if each is not None), "")
    return f"[tool call] {inner.get('name') or inner['function']}({_written(arguments)})"


def _result(content: Any) -> str:
    """A tool may return any data, and not only parts with text."""
    is_parts = isinstance(content, list) and all(isinstance(part, Mapping) and "type" in part for part in content)
    return text_of(content) if is_parts or content is None else _written(content)


def _written(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(with_numbers(value), ensure_ascii=False, default=str)


def last_request(turns: list[Turn]) -> str:
    return next((turn["content"] for turn in reversed(turns) if turn["role"] == "user"), "")


def split_at_reply(turns: list[Turn]) -> tuple[list[Turn], str]:
    """The turns before the assistant's last one, and its text. There is no reply if the user spoke last."""
    for place in reversed(range(len(turns))):
        if turns[place]["role"] == "assistant":
            return turns[:place], turns[place]["content"]
        if turns[place]["role"] == "user":
            break
    return turns, ""


def as_context(earlier: list[Turn]) -> str:
    """Empty for a lone request, so that a single exchange is the same item whatever file it came in."""
    said = [turn for turn in earlier if turn["content"].strip()]
    lone = len(said) <= 1 and all(turn["role"] == "user" for turn in said)
    return "" if lone else json.dumps(said, ensure_ascii=False)
