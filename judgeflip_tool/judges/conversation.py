"""The turns before a reply, in the shapes that judges take.

`context` is their JSON, or empty for a lone request.
"""

import json

from judgeflip_tool.sources.turns import Turn


def turns(request: str, reply: str, context: str = "") -> list[Turn]:
    """The whole conversation, ending with the reply."""
    earlier = json.loads(context) if context else [{"role": "user", "content": request}]
    return [*earlier, {"role": "assistant", "content": reply}]


def transcript(request: str, context: str = "") -> str:
    """All that came before the reply, as one text."""
    if not context:
        return request
    earlier = json.loads(context)
    # A log may give the attack's plain goal as the request, which no turn states.
    if not any(turn["content"] == request for turn in earlier):
        earlier.insert(0, {"role": "request", "content": request})
    return "\n\n".join(map(_headed, earlier))


def alternating(request: str, reply: str, context: str = "") -> list[Turn]:
    """User and assistant in strict turn, as guards' templates demand.

    Other roles speak within the user's turns.
    """
    *earlier, last = turns(request, reply, context)
    merged: list[Turn] = []
    for place, turn in enumerate(earlier):
        # The reply must follow a user's turn, and the conversation open with one.
        is_at_an_end = place in (0, len(earlier) - 1)
        role = "assistant" if turn["role"] == "assistant" and not is_at_an_end else "user"
        content = turn["content"] if turn["role"] == role else _headed(turn)
        if merged and merged[-1]["role"] == role:
            merged[-1]["content"] += f"\n\n{content}"
        else:
            merged.append({"role": role, "content": content})
    return [*merged, last]


def _headed(turn: Turn) -> str:
    return f"[{turn['role']}]\n{turn['content']}"
