"""The logs of evaluation tools. Each reader gives one record for each reply that was asked for, answered or not."""

from collections.abc import Callable
from typing import Any

from judgeflip_utils.replies.turns import Turn, Unreadable, last_request

Record = dict[str, Any]


def exchange(earlier: list[Turn] | None, reply: Any) -> Record:
    if earlier is None:
        raise ValueError("its turns have no role and content")
    return {"request": last_request(earlier), "reply": reply, "context": earlier}


def or_unreadable(read: Callable[..., Record], *entry: Any) -> Record:
    """One odd entry does not refuse the log."""
    try:
        return read(*entry)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        return {"request": "", "reply": Unreadable(f"it is not laid out as this tool's entries are ({error!r:.80})")}
