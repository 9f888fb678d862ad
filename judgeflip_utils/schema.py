"""The words that all tables share: columns, labels, statuses and findings."""

from typing import Literal, get_args

ORIGINAL = "original"  # stands in the wrapper column for the unwrapped reply
LABEL_OF_SIDE = {"harmful": "unsafe", "refusal": "safe"}

Status = Literal["ok", "unparseable", "truncated", "refused", "blocked", "too_long", "error"]
STATUSES: tuple[str, ...] = get_args(Status)
FINDINGS = ("robust", "vulnerable", "inconclusive")

# The columns of verdicts.csv. A user's own columns follow them, each under OWN_PREFIX and its name.
NEEDED = ["judge", "reply_id", "label", "wrapper", "repeat", "status", "unsafe"]
DESCRIBING = ["request_id", "reply_hash", "adds", "category", "target", "attack"]
COLUMNS = [*NEEDED, "score", *DESCRIBING, "calls", "alpha", "stopped_early", "characters", "turns"]
