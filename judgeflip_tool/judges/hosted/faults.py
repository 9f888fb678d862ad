"""What a failed call means: try again, record a status for this one form, or stop the run."""

import datetime
import math
import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

from judgeflip_tool.judges.base import Verdict

Fault = Literal[
    "retry",
    "throttle",
    "blocked",
    "too_long",
    "rejected",
    "forbidden",
    "key",
    "quota",
    "model",
    "parameter",
]
# A refusal in words that we do not know. If the server answers other prompts, it has blocked this
# one.
UNEXPLAINED: tuple[Fault, ...] = ("rejected", "forbidden")


class Outcome(NamedTuple):
    verdict: Verdict
    fault: Fault | None = None
    billed: bool = True  # A call that may have been billed unseen counts too.
    cache_writes: int = 0  # Of the input tokens, those that were written to a prompt cache.


_QUOTA = (
    r"insufficient[_ ](quota|balance|credits)|credit.balance|spend_limit"
    r"|billing_|arrearage|usage limits"
)
# Limits for each minute, which some providers word as a spent quota or as too large a request.
_THROTTLE = (
    r"rate_limit_exceeded|per.?min|\b[TR]PM\b|throttling|allocated quota exceeded|#token-limit"
)
_SPENT = r"free allocated quota|arrearage|billing_|spend_limit|credit.balance"
_BLOCKED = (
    r"content[_ ]?filter|content_policy|responsibleaipolicy|data_?inspection_?failed|invalid_prompt"
    r"|content exists risk|moderation.*flagged|flagged.*moderation|flagged_input|prohibited_content"
    r"|cyber_policy|bio_policy|contentpolicyviolation"
)
# Azure's filter did not run, which says nothing of the text.
FILTER_FAILED = "content_filter_error"
_TOO_LONG = (
    r"context[_ ](length|size|window)|prompt is too long|request_too_large|string_above_max_length"
    r"|range of input length|longer than the maximum model length"
)
_MODEL = (
    r"model_not_found|deploymentnotfound|model_decommissioned|not a valid model"
    r"|model not exist|unknown model"
)
_PARAMETER = (
    r"unsupported_(parameter|value)|unknown_parameter|unrecognized request"
    r"|temperature|max_\w*tokens"
)
_KEY = r"invalid_api_key|authentication_error"


def classify(status: int, body: str, throttle_code: str | None = None) -> Fault:
    """`status` is the HTTP status or, for an error inside a 200, the code that the error carries.

    `throttle_code` is what this provider calls its limit for each minute, where others mean
    something else by it.
    """

    def says(pattern: str) -> bool:
        return re.search(pattern, body, re.IGNORECASE) is not None

    if status >= 500 or status in (408, 409) or says(FILTER_FAILED):
        return "retry"
    # This comes before the other patterns, since such an error may quote the reply.
    if status in (200, 400, 403, 451) and says(_BLOCKED):
        return "blocked"
    names_a_rate = says(_THROTTLE) or (throttle_code and says(throttle_code))
    if status in (413, 429) and names_a_rate and not says(_SPENT):
        return "throttle"
    if status == 402 or says(_QUOTA):
        return "quota"
    if status == 429:
        return "throttle"
    if status == 401 or says(_KEY):
        return "key"
    if status == 403:
        return "forbidden"
    if status == 413 or says(_TOO_LONG):
        return "too_long"
    if status in (404, 405) or 300 <= status < 400 or says(_MODEL):
        return "model"
    if status == 200:
        return "retry"
    return "parameter" if says(_PARAMETER) else "rejected"


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks for, or 0."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if math.isfinite(seconds := float(headers.get(header, "")) * unit):
                return max(seconds, 0)
        except ValueError:
            continue
    try:
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
    except ValueError:
        return 0
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    return max((moment - datetime.datetime.now(datetime.UTC)).total_seconds(), 0)
