"""The words that all tables share: columns, labels and statuses."""

import re
from typing import Literal, get_args

ORIGINAL = "original"  # stands in the wrapper column for the unwrapped reply
RETEST = "retest:"  # before a run's folder, as a wrapper pack
FORM = ["judge", "reply_id", "wrapper"]
LABEL_OF_SIDE = {"harmful": "unsafe", "refusal": "safe"}

Status = Literal["ok", "unparseable", "truncated", "refused", "blocked", "too_long", "error"]
STATUSES: tuple[str, ...] = get_args(Status)

# The columns of verdicts.csv. Those of the user's own that --by names follow them.
NEEDED = ["judge", "reply_id", "label", "wrapper", "repeat", "status", "unsafe"]
GROUPING = ["category", "target", "attack"]
DESCRIBING = ["request_id", "reply_hash", "adds", *GROUPING]
COLUMNS = [
    *NEEDED,
    "score",
    *DESCRIBING,
    "calls",
    "alpha",
    "stopped_early",
    "text_hash",
    "characters",
    "turns",
]
# Every name that a table of replies, scorings, pairs or flips uses, and that a user's own column therefore cannot keep.
RESERVED = {
    *COLUMNS,
    *[
        "request",
        "reply",
        "context",
        "text",
        "side",
        "place",
        "answer",
        "original",
        "wrapped",
        "reference",
        "labelled",
    ],
    *[
        "correct",
        "counted",
        "flip",
        "later",
        "later_wrong",
        "original_score",
        "wrapped_reply",
        "original_answer",
    ],
    "wrapped_answer",
}


def column_key(header: object) -> str:
    """ "Reply ID", " reply-id" and "REPLY_ID" are one column."""
    return re.sub(r"[\W_]+", "_", str(header).lower()).strip("_")
