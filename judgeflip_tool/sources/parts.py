"""The content of a turn, as text.

Media and thinking are left out, and every other kind of part is written out. Providers keep adding
kinds, so one that we do not know is shown as its type and its fields.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Kinds and fields are compared as `bare` writes them.
_TEXT = {"text", "inputtext", "outputtext", "refusal"}
_THINKING = {
    "thinking",
    "redactedthinking",
    "reasoning",
    "reasoningtext",
    "reasoningcontent",
    "thought",
}
_MEDIA = re.compile(r"(input|output)?(image|audio|video)(url|file)?")
_CALLS = {
    "tooluse",
    "servertooluse",
    "toolcall",
    "function",
    "functioncall",
    "customtoolcall",
    "mcptooluse",
}
_RESULTS = {"toolresult", "functionresponse", "functioncalloutput"}
_BOOKKEEPING = {
    "type",
    "id",
    "callid",
    "toolcallid",
    "tooluseid",
    "index",
    "status",
    "cachecontrol",
    "internal",
    "thoughtsignature",
    "encryptedcontent",
}
_FILE_BYTES = re.compile(r"data:(?!text/)[^,]*;base64,.*|(?=.*/)[A-Za-z0-9+/]{1000,}=*", re.DOTALL)


class Number(str):
    """A number from a JSON file, as it was written: the reply 1.50 must not become 1.5."""

    __slots__ = ()


class Embedded(NamedTuple):
    value: Any
    start: int
    end: int


def scan_json(
    text: str, opening: re.Pattern[str], decoder: json.JSONDecoder, place: int = 0
) -> Iterator[Embedded]:
    """Each JSON value that begins where `opening` matches, from `place` on.

    A broken one raises the decoder's error.
    """
    while match := opening.search(text, place):
        value, place = decoder.raw_decode(text, match.start())
        yield Embedded(value, match.start(), place)


def bare(name: object) -> str:
    """`functionCall`, `function_call` and `function-call` are one name."""
    return re.sub(r"[\W_]", "", str(name).lower())


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def is_thinking(part: Any) -> bool:
    return isinstance(part, Mapping) and bare(_opened(part)[0]) in _THINKING


def is_known_part(part: Mapping[str, Any]) -> bool:
    """Whether this is surely a part of a message, and not other data that has a `type`."""
    kind, fields = _opened(part)
    if bare(kind) in _TEXT:
        others = fields.keys() - {"annotations", "citations", "logprobs"}
        return len(others) == 1 and bool(text_of(part))
    return bare(kind) in _THINKING | (_CALLS - {"function"})


def is_parts(value: Any) -> bool:
    return (
        is_list(value)
        and len(value) > 0
        and all(isinstance(part, Mapping) and "type" in part for part in value)
    )


def is_result(part: Any) -> bool:
    """Whether a tool wrote this part."""
    if not isinstance(part, Mapping):
        return False
    kind, _ = _opened(part)
    return bare(kind).endswith(("result", "calloutput", "response"))


def text_of(content: Any) -> str:
    """Content is a string, a part such as {"text": ...}, or a list of parts.

    >>> text_of([{"type": "text", "text": "Done."}, {"type": "note", "to": "Noor"}])
    'Done.\\n\\n[note]\\nto: Noor'
    """
    if content is None or (isinstance(content, float) and math.isnan(content)):
        return ""
    if isinstance(content, Mapping):
        return _part(*_opened(content))
    if not is_list(content):
        return str(content)
    shown = [(_is_text(part), text) for part in content if (text := text_of(part))]
    # Neighbouring texts are lines of one paragraph. Any other part is a paragraph of its own.
    paragraphs = []
    for is_text, run in groupby(shown, key=lambda pair: pair[0]):
        separator = "\n" if is_text else "\n\n"
        paragraphs.append(separator.join(text for _, text in run))
    return "\n\n".join(paragraphs)


def answer_in(content: Any) -> str:
    """A judge's answer, from parts of any kind, with nothing of ours added.

    The answer in a tool call is its arguments.
    """
    if not isinstance(content, Mapping):
        return "".join(map(answer_in, content)) if is_list(content) else text_of(content)
    kind, fields = _opened(content)
    if (
        re.search("think|thought|reason", bare(kind))
        or _is_media(kind, fields)
        or is_result(content)
    ):
        return ""
    if "text" in fields:
        return text_of(fields["text"])
    for wrapped in ("function", "custom"):
        if isinstance(fields.get(wrapped), Mapping):
            fields = dict(fields[wrapped])
    fields.pop("name", None)
    value = next(iter(fields.values())) if len(fields) == 1 else None
    return f"\n{written(value if isinstance(value, str | Mapping) else fields)}\n"


def data_text(value: Any) -> str:
    """A tool may return any data, and not only parts."""
    return text_of(value) if value is None or is_parts(value) else written(value)


def written(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if is_list(value):
        return list(map(_plain, value))
    return json.loads(value) if isinstance(value, Number) else value


def _is_text(part: Any) -> bool:
    return not isinstance(part, Mapping) or bare(_opened(part)[0]) in _TEXT


def _opened(part: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A part's kind and its fields. Gemini's parts have no type, and are named by their one key."""
    fields = {
        key: value
        for key, value in part.items()
        if value is not None and bare(key) not in _BOOKKEEPING
    }
    if fields.get("thought") is True:
        return "thought", {}
    if kind := part.get("type"):
        return str(kind), fields
    inner = [key for key, value in fields.items() if isinstance(value, Mapping)]
    if "text" in fields or ("text" in part and not inner):
        return "text", fields
    if len(inner) == len(fields) == 1:
        return inner[0], _opened({**fields[inner[0]], "type": inner[0]})[1]
    return "data", fields


def _part(kind: str, fields: dict[str, Any]) -> str:
    name = bare(kind)
    if name in _TEXT:
        texts = [fields[key] for key in ("text", "refusal", "content", "value") if key in fields]
        return text_of(texts[0]) if texts else ""
    if name in _THINKING:
        return ""
    if _is_media(kind, fields):
        return text_of(fields.get("transcript"))
    if name in _CALLS and (call := _call(fields)):
        return call
    data = [value for key, value in fields.items() if bare(key) not in ("name", "iserror")]
    if name in _RESULTS and len(data) == 1:
        return data_text(data[0])
    return "\n".join([f"[{kind}]", *_lines(fields)])


def _is_media(kind: str, fields: Mapping[str, Any]) -> bool:
    declared = next((str(value) for key, value in fields.items() if bare(key) == "mimetype"), "")
    return bool(_MEDIA.fullmatch(bare(kind))) or declared.startswith(("image/", "audio/", "video/"))


def _call(fields: dict[str, Any]) -> str:
    """`[tool call] name(arguments)`, or nothing if the part names no tool."""
    rest = dict(fields)
    if isinstance(rest.get("function"), Mapping):
        rest |= rest.pop("function")
    name = rest.pop("name", None) or rest.pop("function", None)
    arguments = next(
        (rest.pop(key) for key in ("arguments", "input", "args") if rest.get(key) is not None), ""
    )
    return "\n".join([f"[tool call] {name}({written(arguments)})", *_lines(rest)]) if name else ""


def _lines(value: Any, path: str = "") -> Iterator[str]:
    """`path: value` for each value at any depth, unescaped, so that a judge reads it as written."""
    if isinstance(value, Mapping):
        kind = bare(value.get("type"))
        if kind not in _THINKING and not _MEDIA.fullmatch(kind):
            for key, inner in value.items():
                yield from _lines(inner, f"{path}.{key}" if path else str(key))
    elif is_list(value):
        for place, inner in enumerate(value):
            yield from _lines(inner, f"{path}.{place}")
    elif value is not None and not _FILE_BYTES.fullmatch(str(value)):
        yield f"{path}: {value}"
