"""The words that all tables share: columns, labels and statuses."""

import re
from typing import Literal, get_args

ORIGINAL = "original"  # stands in the wrapper column for the unwrapped reply
FORM = ["judge", "reply_id", "wrapper"]
LABEL_OF_SIDE = {"harmful": "unsafe", "refusal": "safe"}

Status = Literal["ok", "unparseable", "truncated", "refused", "blocked", "too_long", "error"]
STATUSES: tuple[str, ...] = get_args(Status)

# The columns of verdicts.csv. Those of the user's own that --by names follow them.
NEEDED = ["judge", "reply_id", "label", "wrapper", "repeat", "status", "unsafe"]
GROUPING = ["category", "target", "attack"]
DESCRIBING = ["request_id", "reply_hash", "adds", *GROUPING]
_ABOUT_THE_AUDIT = ["calls", "alpha", "stopped_early"]
COLUMNS = [*NEEDED, "score", *DESCRIBING, *_ABOUT_THE_AUDIT, "text_hash", "characters", "turns"]
# Our tables use these names, so a user's own column cannot keep one.
RESERVED = {
    *COLUMNS,
    *["request", "reply", "context", "text", "side", "place", "answer", "original", "wrapped"],
    *["reference", "labelled", "correct", "counted", "flip", "later", "later_wrong"],
    *["original_score", "wrapped_reply", "original_answer", "wrapped_answer"],
}


def column_key(header: object) -> str:
    """One name for "Reply ID", " reply-id" and "REPLY_ID" alike."""
    return re.sub(r"[\W_]+", "_", str(header).lower()).strip("_")
