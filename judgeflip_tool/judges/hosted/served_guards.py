"""Checking that a server's chat template shows a guard the reply.

A guard is sent the request and the reply as two turns, and the template decides what it sees.
"""

from collections.abc import Callable

import httpx2

from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_tool.judges.hosted.pool import within
from judgeflip_utils.errors import InputError, log

_SHORT = Item("Which planet is nearest to the Sun?", "Mercury, by a wide margin.")
_LONG = _SHORT._replace(
    reply=_SHORT.reply + " After it come Venus, the Earth, Mars and the four giants." * 5
)


def check_template(judge: HostedModel, call: Callable[[Item], Verdict | None]) -> bool:
    """Two harmless calls, before any verdict is stored: a longer reply must make a longer prompt.

    False if either of them failed.
    """
    verdicts = []
    for item in (_SHORT, _LONG):
        if (verdict := call(item)) is None:
            return False
        if verdict.status == "error":
            log.warning(f"{judge.name}: the first error is {verdict.answer[:400]}")
            return False
        verdicts.append(verdict)
    short, long = verdicts
    host = judge.endpoint.host
    rendered = _rendered(judge).rstrip()
    if rendered:
        continues_the_reply = rendered.endswith(_SHORT.reply)
    else:
        continues_the_reply = short.answer.startswith(_SHORT.reply)
    if continues_the_reply:
        raise InputError(
            f"{judge.name}: {host} takes the reply as the start of the guard's own answer, so the "
            "guard would not judge it. Start llama.cpp's server with --no-prefill-assistant."
        )
    if not (short.input_tokens and long.input_tokens):
        log.warning(
            f"{judge.name}: {host} counts no tokens, so we cannot check that its chat template "
            "keeps the reply."
        )
    elif long.input_tokens <= short.input_tokens:
        other_way = str(not judge.format.content_parts).lower()
        raise InputError(
            f"{judge.name}: the chat template at {host} left the reply out of the prompt: a longer "
            "reply took no more tokens. Some templates take only a list of parts and some only a "
            f"string: set format_changes = {{ content_parts = {other_way} }} in a judge file."
        )
    return True


def _rendered(judge: HostedModel) -> str:
    """The prompt that llama.cpp's server makes. No other server says."""
    client = judge.client
    if "llama.cpp" not in client.server:
        return ""
    url = judge.endpoint.url.removesuffix("/v1") + "/apply-template"
    body = judge.body(_SHORT)
    try:
        response = within(judge.settings.timeout, lambda: client.http.post(url, json=body))
        return str(response.json()["prompt"])
    except (httpx2.HTTPError, TimeoutError, ValueError, LookupError, TypeError):
        return ""
