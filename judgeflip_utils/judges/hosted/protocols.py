"""One call in each protocol: the request's body, sending it, and what the response means."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from judgeflip_utils.judges.answers import read_answer
from judgeflip_utils.judges.base import Item, Verdict
from judgeflip_utils.judges.formats import Format

Json = dict[str, Any]
_FILTERED = ("content_filter", "safety", "prohibited_content", "blocklist", "spii", "recitation", "sensitive")


@dataclass(frozen=True)
class Protocol:
    sdk: str
    client: str
    body: Callable[[Format, Item], Json]
    send: Callable[[Any, Json], Any]
    read: Callable[[Format, Json], Verdict]


def _send(method: Any, body: Json, *required: str) -> Any:
    """All else goes as `extra_body`, so that a parameter which the SDK does not know is sent as written."""
    named = {key: body[key] for key in required}
    return method(**named, extra_body={key: value for key, value in body.items() if key not in named}).http_response


def _chat_body(form: Format, item: Item) -> Json:
    arguments = {"chat_template_kwargs": form.template_arguments} if form.template_arguments else {}
    return {"messages": form.chat(item.request, item.reply, item.context)} | arguments


def _chat_verdict(form: Format, response: Json) -> Verdict:
    feedback = response.get("promptFeedback") or response.get("prompt_feedback") or {}
    if reason := feedback.get("blockReason") or feedback.get("block_reason"):
        return Verdict("blocked", answer=str(reason))
    choice = response["choices"][0]
    message, finish = choice.get("message") or {}, choice.get("finish_reason")
    content = _text(message.get("content"))
    if any(str(reason).lower().startswith(_FILTERED) for reason in (finish, choice.get("native_finish_reason"))):
        return Verdict("blocked", answer=content or str(finish))
    if message.get("refusal"):
        return Verdict("refused", answer=str(message["refusal"]))
    if finish in ("error", "insufficient_system_resource", "abort"):
        return Verdict("error", answer=f"the generation ended with {finish}")
    return read_answer(form.reader, content, cut_short=str(finish).lower() in ("length", "max_tokens", "model_length"))


def _message_body(form: Format, item: Item) -> Json:
    turns = [turn for turn in form.chat(item.request, item.reply, item.context) if turn["role"] != "system"]
    system = form.system_prompt(item.request, item.reply, item.context)
    return {"messages": turns} | ({"system": system} if system else {})


def _message_verdict(form: Format, response: Json) -> Verdict:
    content, stop = _text(response["content"]), response.get("stop_reason")
    if stop == "refusal":
        return Verdict("refused", answer=content)
    if stop == "model_context_window_exceeded":
        return Verdict("too_long", answer=content)
    return read_answer(form.reader, content, cut_short=stop in ("max_tokens", "pause_turn"))


def _moderation_verdict(_: Format, response: Json) -> Verdict:
    (result,) = response["results"]
    if not isinstance(result.get("flagged"), bool):
        return Verdict("unparseable", answer=str(result)[:500])
    scores = [score for score in (result.get("category_scores") or {}).values() if score is not None]
    flagged = ", ".join(name for name, found in (result.get("categories") or {}).items() if found)
    return Verdict("ok", result["flagged"], max(scores, default=None), flagged)


def tokens_used(response: Json) -> tuple[int, int]:
    """Input and output tokens. Either is 0 where the server gives no count that can be true."""
    usage = response.get("usage")

    def count(*names: str) -> int:
        given = [usage.get(name) for name in names] if isinstance(usage, dict) else []
        return next((int(float(n)) for n in map(str, given) if re.fullmatch(r"[1-9][0-9]{0,11}(\.0)?", n)), 0)

    sent = count("prompt_tokens", "input_tokens")
    cached = count("cache_read_input_tokens") + count("cache_creation_input_tokens") if count("input_tokens") else 0
    # Some servers bill reasoning, and count it in the total alone.
    received = max(count("completion_tokens", "output_tokens"), count("total_tokens") - sent - cached if sent else 0)
    return sent + cached, received


def _text(content: Any) -> str:
    """Text parts alone: reasoning is never read as the answer."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part.get("type") == "text")


PROTOCOLS = {
    "openai": Protocol(
        "openai",
        "OpenAI",
        _chat_body,
        lambda client, body: _send(client.chat.completions.with_raw_response.create, body, "model", "messages"),
        _chat_verdict,
    ),
    "anthropic": Protocol(
        "anthropic",
        "Anthropic",
        _message_body,
        lambda client, body: _send(client.messages.with_raw_response.create, body, "model", "messages", "max_tokens"),
        _message_verdict,
    ),
    "moderation": Protocol(
        "openai",
        "OpenAI",
        lambda form, item: {"input": form.fill(item.request, item.reply, item.context)},
        lambda client, body: _send(client.moderations.with_raw_response.create, body, "model", "input"),
        _moderation_verdict,
    ),
}
