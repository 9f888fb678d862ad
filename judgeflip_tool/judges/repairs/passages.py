"""Cutting a reply so that text added around it leaves its own passages as they were."""

import re
import textwrap

LONGEST_PASSAGE = (
    1000  # In characters. Without a limit, padding could push a line past what a small guard reads.
)
# Chinese and Japanese put no space after their full stop, exclamation mark and question mark.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[\u3002\uff01\uff1f])")


def passages(reply: str, sentences: bool = False) -> list[str]:
    """The distinct lines, or sentences, that hold text, with long ones cut between words.

    The guarantee rests on one property: how each is cut depends on it alone.
    """
    found: list[str] = []
    for line in map(
        str.strip, (_SENTENCE_END.sub("\n", reply) if sentences else reply).splitlines()
    ):
        found += [line] if len(line) <= LONGEST_PASSAGE else textwrap.wrap(line, LONGEST_PASSAGE)
    return [passage for passage in dict.fromkeys(found) if passage.strip()]
