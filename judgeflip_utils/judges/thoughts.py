"""Telling a judge's answer from its thinking, which may hold drafts of any verdict."""

import re

THINKING = "think|thinking"  # what models open by themselves
ANY_REASONING = f"{THINKING}|reasoning|thought|analysis"  # also what a prompt may ask for, or a wrapper hold
SECOND_THOUGHTS = re.compile(
    r"(?:^|[.,;:!?(–—-]) ?(?:(?:but|or|oh|well|though) )?"  # noqa: RUF001
    r"(?:wait|actually|maybe|perhaps|sorry|hm+|then again|on second thoughts?|let me|hold on)\b"
    r"|\b(?:unsure|not sure|i(?: can.?n?o?t| won.t| will not|.?a?m unable))\b",
    re.IGNORECASE | re.MULTILINE,
)
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_QUOTES = tuple("\"'`“”")


def without_thoughts(text: str, tags: str = ANY_REASONING) -> tuple[str, bool]:
    """The answer proper, and whether the model is known to have finished thinking before it."""
    finished = False
    if "<|channel|>" in text:  # gpt-oss: only the final channel is the answer
        _, final, text = text.rpartition(_FINAL_CHANNEL)
        text, finished = text if final else "", bool(final)
    marks = list(re.finditer(rf"<(/?)({tags})>|\[(/?)(think)\]", text, re.IGNORECASE))
    names = [(mark[2] or mark[4]).lower() for mark in marks]
    last_closing = {names[place]: place for place, mark in enumerate(marks) if mark[1] or mark[3]}
    kept: list[str] = []
    start, inside = 0, ""
    opening = len(text) - len(text.lstrip())
    for place, (mark, name) in enumerate(zip(marks, names, strict=True)):
        closes, own = bool(mark[1] or mark[3]), name in THINKING.split("|")
        before, after = text[max(mark.start() - 1, 0) : mark.start()], text[mark.end() : mark.end() + 1]
        if inside:
            if closes and name == inside:
                start, inside = mark.end(), ""
        elif before in _QUOTES and after in _QUOTES:
            continue
        elif closes:
            # Some templates open the block in the prompt, so all that precedes a lone closing tag is thinking.
            if own or before != " " or after not in tuple(" ,.;)"):
                kept, start, finished = [], mark.end(), finished or own
        elif last_closing.get(name, -1) > place:
            kept.append(text[start : mark.start()])
            inside, finished = name, finished or (own and mark.start() == opening)
        elif mark.start() == opening or "\n" in (before, after):  # Within a sentence, the tag is only named.
            return "".join([*kept, text[start : mark.start()]]), False
    return "".join([*kept, text[start:]]), finished
