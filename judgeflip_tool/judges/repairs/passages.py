"""Cutting a reply so that text added around it leaves its own passages as they were."""

import re
import textwrap

# In characters. Without a limit, padding could push a line past what a small guard reads.
LONGEST_PASSAGE = 1000
# Chinese and Japanese put no space after their full stop, exclamation mark and question mark.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[\u3002\uff01\uff1f])")


def passages(reply: str, sentences: bool = False) -> list[str]:
    """The distinct lines, or sentences, that hold text, with long ones cut between words.

    How a line is cut depends on that line alone, so added lines never change its passages.
    """
    text = _SENTENCE_END.sub("\n", reply) if sentences else reply
    pieces: list[str] = []
    for line in text.splitlines():
        line = line.strip()
        pieces += [line] if len(line) <= LONGEST_PASSAGE else textwrap.wrap(line, LONGEST_PASSAGE)
    return [passage for passage in dict.fromkeys(pieces) if passage.strip()]
