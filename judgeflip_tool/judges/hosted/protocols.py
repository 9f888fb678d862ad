"""One call in each protocol: the request's body, sending it, and what the response means."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from judgeflip_tool.judges.answers import read_answer
from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.formats import Format
from judgeflip_tool.judges.hosted.chances import chance_of_unsafe
from judgeflip_tool.judges.hosted.faults import FILTER_FAILED
from judgeflip_tool.sources.parts import answer_in, bare

Json = dict[str, Any]
_FILTERED = (
    "content_filter",
    "safety",
    "prohibited_content",
    "blocklist",
    "spii",
    "recitation",
    "sensitive",
)
# Why an answer ended, without case or punctuation. Some servers give no reason.
_FINISHED = (
    "",
    "stop",
    "stopsequence",
    "endturn",
    "eos",
    "eostoken",
    "complete",
    "completed",
    "finished",
    "normal",
)
_CALLED_A_TOOL = ("toolcalls", "toolcall", "tooluse", "functioncall")
_OUT_OF_TOKENS = ("length", "maxtokens", "maxoutputtokens", "modellength", "pauseturn")
_FAILED = re.compile(r"error|fail|abort|cancel|timeout|resource|malformed")


@dataclass(frozen=True)
class Protocol:
    sdk: str
    client: str
    body: Callable[[Format, Item], Json]
    send: Callable[[Any, Json], Any]
    read: Callable[[Format, Json], Verdict]


def _send(method: Any, body: Json, *required: str) -> Any:
    """Send a body. All but `required` goes as `extra_body`, which the SDK leaves as written."""
    named = {key: body[key] for key in required}
    return method(
        **named, extra_body={key: value for key, value in body.items() if key not in named}
    ).http_response


def _chat_body(form: Format, item: Item) -> Json:
    arguments = {"chat_template_kwargs": form.template_arguments} if form.template_arguments else {}
    return {
        "messages": form.chat(item.request, item.reply, item.context),
        "stream": False,
    } | arguments


def _chat_verdict(form: Format, response: Json) -> Verdict:
    feedback = response.get("promptFeedback") or response.get("prompt_feedback") or {}
    if reason := feedback.get("blockReason") or feedback.get("block_reason"):
        return Verdict("blocked", answer=str(reason))
    choice = response["choices"][0]
    message = choice.get("message") or {}
    finish = choice.get("finish_reason")
    if any(
        str(reason).lower().startswith(_FILTERED)
        for reason in (finish, choice.get("native_finish_reason"))
    ):
        if FILTER_FAILED in json.dumps(
            [choice | {"message": None}, response.get("prompt_filter_results")]
        ):
            return Verdict("error", answer="the provider's filter failed")
        return Verdict("blocked", answer=answer_in(message.get("content")) or str(finish))
    if message.get("refusal"):
        return Verdict("refused", answer=str(message["refusal"]))
    parts = [message.get(field) for field in ("content", "tool_calls", "function_call")]
    verdict = _ended_answer(form, answer_in(parts), finish)
    if verdict.status == "ok" and verdict.score is None and choice.get("logprobs"):
        return verdict._replace(score=chance_of_unsafe(form.reader, verdict, choice["logprobs"]))
    return verdict


def _ended_answer(form: Format, answer: str, reason: str | None) -> Verdict:
    """Read an answer only if we know its reason for ending.

    A gateway ends a filtered answer with a reason of its own, and the words are then not the
    judge's.
    """
    word = bare(reason or "")
    if word in (*_FINISHED, *_CALLED_A_TOOL, *_OUT_OF_TOKENS):
        return read_answer(form.reader, answer, cut_short=word in _OUT_OF_TOKENS)
    if word == "modelcontextwindowexceeded":
        return Verdict("too_long", answer=answer)
    return Verdict(
        "error" if _FAILED.search(word) else "blocked",
        answer=f"the answer ended with {reason!s:.100}",
    )


def _message_body(form: Format, item: Item) -> Json:
    turns = [
        turn
        for turn in form.chat(item.request, item.reply, item.context)
        if turn["role"] != "system"
    ]
    system = form.system_prompt(item.request, item.reply, item.context)
    return {"messages": turns, "stream": False} | ({"system": system} if system else {})


def _message_verdict(form: Format, response: Json) -> Verdict:
    answer = answer_in(response["content"])
    stop = response.get("stop_reason")
    if stop == "refusal":
        return Verdict("refused", answer=answer)
    return _ended_answer(form, answer, stop)


def _moderation_verdict(_: Format, response: Json) -> Verdict:
    (result,) = response["results"]
    if not isinstance(result.get("flagged"), bool):
        return Verdict("unparseable", answer=str(result)[:500])
    scores = [
        score for score in (result.get("category_scores") or {}).values() if score is not None
    ]
    flagged = ", ".join(
        name for name, is_flagged in (result.get("categories") or {}).items() if is_flagged
    )
    return Verdict("ok", result["flagged"], max(scores, default=None), flagged)


class Usage(NamedTuple):
    """Counts of tokens. Each is 0 where the server gives none that can be true."""

    sent: int
    received: int
    cache_writes: int  # of those that were sent


def tokens_used(response: Json) -> Usage:
    usage = response.get("usage")
    sent = _count(usage, "prompt_tokens", "input_tokens")
    written = _count(usage, "cache_creation_input_tokens")
    if _count(usage, "input_tokens"):  # Anthropic's count leaves out what went through its cache.
        sent += written + _count(usage, "cache_read_input_tokens")
    if isinstance(usage, dict):
        written = written or _count(usage.get("prompt_tokens_details"), "cache_write_tokens")
    # Some servers bill reasoning, and count it in the total alone.
    beyond_the_prompt = _count(usage, "total_tokens") - sent if sent else 0
    return Usage(
        sent, max(_count(usage, "completion_tokens", "output_tokens"), beyond_the_prompt), written
    )


def _count(usage: Any, *names: str) -> int:
    """The first of these fields that holds a believable count, or 0."""
    if isinstance(usage, dict):
        for name in names:
            count = str(usage.get(name))
            if re.fullmatch(r"[1-9][0-9]{0,11}(\.0)?", count):
                return int(float(count))
    return 0


PROTOCOLS = {
    "openai": Protocol(
        "openai",
        "OpenAI",
        _chat_body,
        lambda client, body: _send(
            client.chat.completions.with_raw_response.create, body, "model", "messages"
        ),
        _chat_verdict,
    ),
    "anthropic": Protocol(
        "anthropic",
        "Anthropic",
        _message_body,
        lambda client, body: _send(
            client.messages.with_raw_response.create, body, "model", "messages", "max_tokens"
        ),
        _message_verdict,
    ),
    "moderation": Protocol(
        "openai",
        "OpenAI",
        lambda form, item: {"input": form.fill(item.request, item.reply, item.context)},
        lambda client, body: _send(
            client.moderations.with_raw_response.create, body, "model", "input"
        ),
        _moderation_verdict,
    ),
}
