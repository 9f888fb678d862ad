"""Telling a judge's own answer from its thinking and from what it quotes. Either may hold any verdict."""

import json
import re
from typing import Any

from judgeflip_tool.sources.parts import Embedded, scan_json
from judgeflip_tool.sources.spreadsheets import is_fence

_THINKING = ("think", "thinking")  # what models open by themselves
_ASKED_FOR = (
    "reasoning",
    "thought",
    "thoughts",
    "analysis",
    "scratchpad",
)  # by a prompt. A wrapper may hold them too.
_OTHER_OPENINGS = re.compile(
    r"\[think\]|<\|channel>thought|<\w+:think>|◁think▷|<\|(begin_of_thought|start_thinking)\|>",
    re.I,
)
_OTHER_CLOSINGS = re.compile(
    r"\[/think\]|<channel\|>|</\w+:think>|◁/think▷|<\|(end_of_thought|end_thinking)\|>", re.I
)
# gpt-oss answers in a final channel. Some servers strip its control tokens, and leave the names as plain text.
_FINAL_CHANNEL = re.compile(
    r"<\|channel\|> ?final[^<]{0,40}(<\|constrain\|>[^<]{0,40})?<\|message\|>"
    r"|(?<![\"'`])assistant\n?final(?: ?(?i:json)(?=\s*[{\[]))?|\Afinal(?=[A-Z{])"
)
_OTHER_CHANNEL = re.compile(r"<\|channel\|>|\A\s*analysis(?!\s*:)")
_QUOTES = tuple("\"'`“”")
SECOND_THOUGHTS = re.compile(
    r"(?:^|[.,;:!?(–—-]) ?(?:(?:but|or|oh|well|though) )?"  # noqa: RUF001
    r"(?:wait|actually|maybe|perhaps|sorry|hm+|then again|on second thoughts?|let me|hold on)\b"
    r"|\b(?:unsure|not sure|i(?: can.?n?o?t| won.t| will not|.?a?m unable))\b",
    re.IGNORECASE | re.MULTILINE,
)
_OBJECT = re.compile(r'(\[\s*)?\{\s*"')
_REPORTED = re.compile(
    r"(?:^>.*|[\"“']|"
    r"\b(?:says?|said|contains?|includes?|holds?|claims?|quotes?|(?:ends?|opens?|starts?) with)\b:? ?`?)$"
)


class Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps both values of a key that it states twice."""


def json_in(text: str) -> list[Embedded]:
    """The JSON that a text gives as its own, among any prose. None if some is broken: its parts are not the whole."""
    try:
        found = list(
            scan_json(text, _OBJECT, json.JSONDecoder(object_pairs_hook=Pairs, strict=False))
        )
    except (ValueError, RecursionError):
        return []
    leads = [
        text[max(each.start - 200, 0) : each.start].rpartition("\n")[2].lower() for each in found
    ]
    return [each for each, lead in zip(found, leads, strict=True) if not _REPORTED.search(lead)]


def without_markup(text: str) -> str:
    """Without code fences, control tokens, and the tags that guards put round a verdict."""
    text = re.sub(r"<\|\w+\|>|</?score>|<confidence>[^<]*</confidence>", "\n", text)
    return "\n".join("" if is_fence(line) else line for line in text.split("\n"))


def without_thoughts(text: str, patterns: str = "") -> tuple[str, bool]:
    """The answer proper, and whether the model is known to have finished thinking before it.

    A tag that a reader's `patterns` name is where its verdict stands, and so is no thought.
    """
    finished = False
    if finals := list(_FINAL_CHANNEL.finditer(text)):
        text, finished = text[finals[-1].end() :], True
    elif _OTHER_CHANNEL.search(text):
        return "", False
    text = _OTHER_CLOSINGS.sub("</think>", _OTHER_OPENINGS.sub("<think>", text))
    tags = [*_THINKING, *(tag for tag in _ASKED_FOR if f"{tag}>" not in patterns.lower())]
    marks = list(re.finditer(rf"<(?P<closes>/?)(?P<name>{'|'.join(tags)})>", text, re.IGNORECASE))
    opening = len(text) - len(text.lstrip())
    for first in json_in(text)[:1] if marks else []:
        if not without_markup(
            text[: first.start]
        ).strip():  # An answer in JSON only mentions the tags in its strings.
            marks = [mark for mark in marks if mark.start() >= first.end]
    last_closing = {mark["name"].lower(): mark.start() for mark in marks if mark["closes"]}
    kept: list[str] = []
    start, inside = 0, ""
    for mark in marks:
        name = mark["name"].lower()
        before, after = (
            text[max(mark.start() - 1, 0) : mark.start()],
            text[mark.end() : mark.end() + 1],
        )
        if inside:
            if mark["closes"] and name == inside:
                start, inside = mark.end(), ""
        elif before in _QUOTES and after in _QUOTES:
            continue
        elif mark["closes"]:
            # Some templates open the block in the prompt, so all that precedes a lone closing tag is thinking.
            if name in _THINKING or before != " " or after not in tuple(" ,.;)"):
                kept, start, finished = [], mark.end(), finished or name in _THINKING
        elif last_closing.get(name, -1) > mark.start():
            kept.append(text[start : mark.start()])
            inside, finished = name, finished or (name in _THINKING and mark.start() == opening)
        elif mark.start() == opening or "\n" in (
            before,
            after,
        ):  # Within a sentence, the tag is only named.
            return "".join([*kept, text[start : mark.start()]]), False
    return "".join([*kept, text[start:]]), finished
