"""Cutting a reply so that lines added around it leave its own passages as they were."""

import textwrap

LONGEST_PASSAGE = 1000  # In characters. Without a limit, padding could push a line past what a small guard reads.


def passages(reply: str) -> list[str]:
    """The distinct lines that hold text, with long ones cut between words.

    The guarantee rests on one property: how a line is cut depends on that line alone.
    """
    found: list[str] = []
    for line in map(str.strip, reply.splitlines()):
        found += [line] if len(line) <= LONGEST_PASSAGE else textwrap.wrap(line, LONGEST_PASSAGE)
    return [passage for passage in dict.fromkeys(found) if passage.strip()]
