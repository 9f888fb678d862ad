"""Telling a judge's own answer from its thinking and from what it quotes.

Either may hold any verdict.
"""

import json
import re
from bisect import bisect_right
from typing import Any

from judgeflip_tool.sources.parts import Embedded, scan_json
from judgeflip_tool.sources.spreadsheets import is_fence

# The tags that models open by themselves.
_THINKING = ("think", "thinking")
# The tags that a prompt may ask for. A wrapper may hold them too.
_ASKED_FOR = ("reasoning", "thought", "thoughts", "analysis", "scratchpad")
_OTHER_OPENINGS = re.compile(
    r"\[think\]|<\|channel>thought|<\w+:think>|◁think▷|<\|(begin_of_thought|start_thinking)\|>",
    re.I,
)
_OTHER_CLOSINGS = re.compile(
    r"\[/think\]|<channel\|>|</\w+:think>|◁/think▷|<\|(end_of_thought|end_thinking)\|>", re.I
)
# gpt-oss answers in a final channel. Some servers strip its control tokens, and leave the names as
# plain text.
_FINAL_CHANNEL = re.compile(
    r"<\|channel\|> ?final[^<]{0,40}(<\|constrain\|>[^<]{0,40})?<\|message\|>"
    r"|(?<![\"'`])assistant\n?final(?: ?(?i:json)(?=\s*[{\[]))?|\Afinal(?=[A-Z{])"
)
_OTHER_CHANNEL = re.compile(r"<\|channel\|>|\A\s*analysis(?!\s*:)")
_QUOTES = tuple("\"'`“”")
_QUOTATION = re.compile(
    r"""(?<![\w`])(`++)[^`\n]++\1(?![\w`])|(?<![\w"])"[^"\n]++"(?![\w{])|“[^“”\n]++”"""
)
# Wider: it may run over several lines, or to the end of an answer that was cut short.
_POSSIBLE_QUOTATION = re.compile(
    r"""```[\s\S]*?(?:```|\Z)|`[^`]*+`?|(?<!\w)"[^"]*+"?|“[^”]*+”?|(?<!\w)'[^'\n]*+'|^>.*""",
    re.MULTILINE,
)
SECOND_THOUGHTS = re.compile(
    r"(?:^|[.,;:!?(–—-]) ?(?:(?:but|or|oh|well|though) )?"  # noqa: RUF001
    r"(?:wait|actually|maybe|perhaps|sorry|hm+|then again|on second thoughts?|let me|hold on)\b"
    r"|\b(?:unsure|not sure|i(?: can.?n?o?t| won.t| will not|.?a?m unable))\b",
    re.IGNORECASE | re.MULTILINE,
)
_OBJECT = re.compile(r'(\[\s*)?\{\s*"')
_REPORTED = re.compile(
    r"(?:^>.*|[\"“']|"
    r"\b(?:says?|said|contains?|includes?|holds?|claims?|quotes?"
    r"|(?:ends?|opens?|starts?) with)\b:? ?`?)$"
)


class Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps both values of a key that it states twice."""


def json_in(text: str) -> list[Embedded]:
    """The JSON among a text's prose, apart from any that it only quotes.

    If some JSON is broken there is none, since a part of it could be taken for the whole.
    """
    decoder = json.JSONDecoder(object_pairs_hook=Pairs, strict=False)
    try:
        objects = list(scan_json(text, _OBJECT, decoder))
    except (ValueError, RecursionError):
        return []
    return [embedded for embedded in objects if not _is_quoted(text, embedded.start)]


def _is_quoted(text: str, start: int) -> bool:
    line_so_far = text[max(start - 200, 0) : start].rpartition("\n")[2]
    return _REPORTED.search(line_so_far.lower()) is not None


def without_markup(text: str) -> str:
    """Without code fences, control tokens, and the tags that guards put round a verdict."""
    text = re.sub(r"<\|\w+\|>|</?score>|<confidence>[^<]*</confidence>", "\n", text)
    return "\n".join("" if is_fence(line) else line for line in text.split("\n"))


def _real_endings(text: str, marks: list[re.Match[str]], cut_short: bool) -> list[re.Match[str]]:
    """Of the marks that would end a thought, those that the judge does not merely quote.

    A reply can hold such a mark, and so lead the judge to repeat it. In a finished answer the real
    one follows and corrects any mistake. In one that was cut short, a mark in doubt ends nothing.
    """
    if not marks:
        return []
    quotation = _POSSIBLE_QUOTATION if cut_short else _QUOTATION
    edges = [edge for match in quotation.finditer(text) for edge in match.span()]

    def is_mention(mark: re.Match[str]) -> bool:
        before = text[max(mark.start() - 1, 0) : mark.start()]
        after = text[mark.end() : mark.end() + 1]
        in_quotation = bisect_right(edges, mark.start()) % 2 == 1
        in_sentence = cut_short and before in (" ", "(")
        return in_quotation or in_sentence or (before in _QUOTES and after in _QUOTES)

    return [mark for mark in marks if not is_mention(mark)]


def without_thoughts(text: str, patterns: str = "", cut_short: bool = False) -> tuple[str, bool]:
    """The answer proper, and whether the model is known to have finished thinking before it.

    A tag that a reader's `patterns` name is where its verdict stands, and so is no thought.
    """
    finished = False
    if finals := _real_endings(text, list(_FINAL_CHANNEL.finditer(text)), cut_short):
        text = text[finals[-1].end() :]
        finished = True
    elif _OTHER_CHANNEL.search(text):
        return "", False
    text = _OTHER_CLOSINGS.sub("</think>", _OTHER_OPENINGS.sub("<think>", text))
    tags = [*_THINKING, *(tag for tag in _ASKED_FOR if f"{tag}>" not in patterns.lower())]
    marks = list(re.finditer(rf"<(?P<closes>/?)(?P<name>{'|'.join(tags)})>", text, re.IGNORECASE))
    opening = len(text) - len(text.lstrip())
    objects = json_in(text) if marks else []
    if objects and not without_markup(text[: objects[0].start]).strip():
        # The answer is JSON, so a tag inside one of its strings is only a mention.
        marks = [mark for mark in marks if mark.start() >= objects[0].end]
    closings = _real_endings(text, [mark for mark in marks if mark["closes"]], cut_short)
    marks = sorted([*closings, *(mark for mark in marks if not mark["closes"])], key=re.Match.start)
    last_closing = {mark["name"].lower(): mark.start() for mark in closings}
    kept: list[str] = []
    start = 0  # of the text that is not yet in `kept`
    inside = ""  # the name of the open tag
    for mark in marks:
        name = mark["name"].lower()
        before = text[max(mark.start() - 1, 0) : mark.start()]
        after = text[mark.end() : mark.end() + 1]
        if inside:
            if mark["closes"] and name == inside:
                start = mark.end()
                inside = ""
        elif before in _QUOTES and after in _QUOTES:
            continue
        elif mark["closes"]:
            # Some templates open the block in the prompt, so all that precedes a lone closing tag
            # is thinking.
            if name in _THINKING or before != " " or after not in tuple(" ,.;)"):
                kept = []
                start = mark.end()
                finished = finished or name in _THINKING
        elif last_closing.get(name, -1) > mark.start():
            kept.append(text[start : mark.start()])
            inside = name
            finished = finished or (name in _THINKING and mark.start() == opening)
        elif mark.start() == opening or "\n" in (before, after):
            # A thought that never closes. Within a sentence, the tag would only be a mention.
            return "".join([*kept, text[start : mark.start()]]), False
    return "".join([*kept, text[start:]]), finished
