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
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Outside quotes, NumPy writes no comma between items, and `array(..., dtype=object)` round an inner list.
_NUMPY_MARKS = re.compile(
    rf"(?P<kept>{_QUOTED})|(?P<gap>(?<=\}})\s+(?=\{{))|array(?=\()|,\s*dtype=object"
)


class Unreadable(str):
    """Stands in a cell for what could not be read, and says why."""

    __slots__ = ()


def as_turns(value: Any) -> list[Turn] | None:
    """A list of turns, or a cell that holds one as JSON or as pandas writes it. None for anything else.

    >>> as_turns('[{"from": "human", "value": "Who did it?"}]')
    [{'role': 'user', 'content': 'Who did it?'}]
    """
    try:
        entries = _parsed(value.strip()) if isinstance(value, str) else value
        if not is_list(entries) or (len(entries) > 0 and not any(map(_speaker, entries))):
            return None
        return [turn for entry in entries for turn in _turns(entry)]
    except (KeyError, TypeError, AttributeError, ValueError, SyntaxError, RecursionError):
        return None


def _parsed(cell: str) -> Any:
    if not cell.startswith("[{'"):
        return json.loads(cell)
    return ast.literal_eval(
        _NUMPY_MARKS.sub(lambda found: ", " if found["gap"] else found["kept"] or "", cell)
    )


def _speaker(entry: Mapping[str, Any]) -> str:
    return column_key(entry.get("role") or entry.get("from") or "")


def _turns(entry: Mapping[str, Any]) -> Iterator[Turn]:
    if not (
        speaker := _speaker(entry)
    ):  # OpenAI's Responses API lists calls, results and more between the turns.
        if not entry.get("type"):
            raise ValueError("neither a turn nor an item")
        if text := text_of(entry):
            yield {"role": "tool" if is_result(entry) else "assistant", "content": text}
        return
    role = _ROLES.get(speaker, speaker)
    fields = {bare(key): value for key, value in entry.items() if value is not None}
    # Some layouts give the text twice, whole and as parts. Then the parts say more.
    contents = (fields.get(name) for name in ("parts", "content", "value", "text"))
    content = next((each for each in contents if text_of(each)), None)
    parts = list(content) if content is not None and is_list(content) else [content]
    if role == "tool":
        text = text_of(parts) if any(map(is_result, parts)) else data_text(content)
        yield {"role": role, "content": text or (fields.get("error") or {}).get("message", "")}
        return

    # Anthropic and Gemini put a tool's results in the user's turn. Those in the assistant's are part of its reply.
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
        yield {
            "role": role,
            "content": f"[tool call] {text}" if speaker in ("function_call", "tool_call") else text,
        }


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


def up_to_last_reply(turns: list[Turn]) -> list[Turn]:
    """Without what follows the assistant's last answer, such as a goodbye. All the turns, if it never answered."""
    for end in range(len(turns), 0, -1):
        if turns[end - 1]["role"] == "assistant" and last_request(turns[:end]):
            return turns[:end]
    return turns


def as_context(earlier: list[Turn]) -> str:
    """Empty for a lone request, so that a single exchange is the same item whatever file it came in."""
    said = [turn for turn in earlier if turn["content"].strip()]
    lone = len(said) <= 1 and all(turn["role"] == "user" for turn in said)
    return "" if lone else json.dumps(said, ensure_ascii=False)
