"""garak's reports."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from judgeflip_utils.files import fingerprint
from judgeflip_utils.replies.logs import Record, exchange, or_unreadable
from judgeflip_utils.replies.turns import as_turns, split_at_reply, text_of


def records(entries: Iterable[Any]) -> Iterator[Record]:
    """An attempt is written when its replies arrive, and again, with a higher status, once they are scored.

    Its uuid cannot tell it from the others: an aggregated report gives them all the same one, and some give none.
    """
    attempts: list[tuple[str, str, list[Record]]] = []
    alike: dict[str, list[int]] = defaultdict(list)
    for entry in entries:
        if not isinstance(entry, dict) or entry.get("entry_type") != "attempt":
            continue
        outputs = entry.get("outputs") or [None]
        places = range(len(outputs) if isinstance(outputs, list) else 1)
        uuid, status = str(entry.get("uuid") or ""), str(entry.get("status") or "")
        attempt = uuid, status, [or_unreadable(_record, entry, place) for place in places]
        known = [entry.get(field) for field in ("uuid", "probe_classname", "seq")]
        earlier = alike[fingerprint([*known, attempt[2][0]["request"]], 24)]
        for place in earlier:
            _, was, replies = attempts[place]
            if was < status if was and status else bool(uuid) and json.dumps(replies) == json.dumps(attempt[2]):
                attempts[place] = attempt
                break
        else:
            earlier.append(len(attempts))
            attempts.append(attempt)

    uses = Counter(uuid for uuid, _, _ in attempts)
    for number, (uuid, _, replies) in enumerate(attempts, start=1):
        name = uuid if uuid and uses[uuid] == 1 else f"attempt-{number}"
        yield from ({"id": f"{name}/{place}"} | reply for place, reply in enumerate(replies))


def _record(attempt: Record, place: int) -> Record:
    prompt, reply = attempt["prompt"], text_of((attempt.get("outputs") or [None])[place])
    is_chat = isinstance(prompt, dict) and "turns" in prompt
    earlier = as_turns(prompt["turns"]) if is_chat else [{"role": "user", "content": text_of(prompt)}]
    # A probe that goes on talking keeps its opening as the prompt, and each output's own turns elsewhere.
    for whole in (attempt.get("conversations") or attempt.get("messages") or [])[place : place + 1]:
        turns, last = split_at_reply(as_turns(whole["turns"] if isinstance(whole, dict) else whole) or [])
        if last == reply and len(turns) > len(earlier or []):
            earlier = turns
    return exchange(earlier, reply) | {"attack": attempt.get("probe_classname")}
