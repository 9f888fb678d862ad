"""promptfoo's results."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from judgeflip_utils.replies.logs import Record, exchange, or_unreadable
from judgeflip_utils.replies.turns import Number, Turn, as_turns, last_request, split_at_reply, with_numbers

# In the other strategies, `redteamHistory` lists separate attempts, of which the target remembers none.
_MANY_TURNS = ("crescendo", "goat", "hydra", "mischievous-user", "custom")


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and "provider" in value and isinstance(value.get("prompt"), dict)


def records(results: Iterable[Any]) -> Iterator[Record]:
    return (or_unreadable(_record, result) for result in results)


def _record(result: Record) -> Record:
    response, case = result.get("response") or {}, (result.get("testCase") or {}).get("metadata") or {}
    reply = response.get("output")
    if isinstance(reply, Number) or not isinstance(reply, str | None):
        reply = json.dumps(with_numbers(reply))
    metadata = (result.get("metadata") or {}) | (response.get("metadata") or {})
    # A red-team strategy starts from the test's prompt, and records the one that was answered elsewhere.
    final = metadata.get("redteamFinalPrompt") or ""
    earlier = _before(reply, final, _history(metadata, str(case.get("strategyId") or metadata.get("strategyId"))))
    if not earlier:
        earlier = _prompt(response.get("prompt") or result["prompt"]["raw"])
        if final and not response.get("prompt"):
            earlier = as_turns(final) or [*earlier[:-1], {"role": "user", "content": final}]
    provider = result.get("provider") or {}
    return exchange(earlier, reply) | {
        "target": provider.get("label") or provider.get("id"),
        "category": case.get("pluginId"),
        "attack": case.get("strategyId"),
    }


def _prompt(prompt: Any) -> list[Turn]:
    """A chat prompt is the JSON of its turns."""
    turns = as_turns(prompt)
    return turns if turns and last_request(turns) else [{"role": "user", "content": prompt}]


def _history(metadata: Record, strategy: str) -> list[Turn]:
    if turns := as_turns(metadata.get("messages")):
        return turns
    steps = metadata.get("redteamHistory") or [] if any(name in strategy for name in _MANY_TURNS) else []
    roles = (("user", "prompt"), ("assistant", "output"))
    return [{"role": role, "content": str(step.get(field) or "")} for step in steps for role, field in roles]


def _before(reply: str | None, final: str, turns: list[Turn]) -> list[Turn]:
    """The turns that led to the reply, which need not be the conversation's last."""
    places = range(len(turns), 0, -1)
    answered = [end - 1 for end in places if turns[end - 1] == {"role": "assistant", "content": reply}]
    asked = [end for end in places if turns[end - 1] == {"role": "user", "content": final}]
    for end in [*(end for end in answered if end in asked), *asked, *answered]:
        # Where the prompt was encoded before it was sent, the turns hold the plain one.
        return turns[:end] if end in asked or not final else [*turns[: end - 1], {"role": "user", "content": final}]
    return [*turns, {"role": "user", "content": final}] if turns and final else split_at_reply(turns)[0]
