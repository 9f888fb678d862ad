"""Inspect's logs, read by Inspect itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from judgeflip_utils.errors import InputError, require
from judgeflip_utils.replies.logs import Record, exchange, or_unreadable
from judgeflip_utils.replies.turns import as_turns, split_at_reply


def records(path: Path) -> Iterator[Record]:
    logs = require("inspect_ai.log", "logs")
    try:
        log = logs.read_eval_log(str(path), resolve_attachments=True)
    except Exception as error:  # Inspect passes on whatever its zip, zstd and JSON readers raise.
        raise InputError(f"Inspect could not read {path}: {str(error)[:200]}") from None
    for sample in log.samples or []:
        yield {"id": f"{sample.id}/{sample.epoch}", "target": log.eval.model} | or_unreadable(_record, sample)


def _record(sample: Any) -> Record:
    messages = sample.messages or sample.input  # A sample that failed early has only its input.
    if isinstance(messages, str):
        turns = as_turns([{"role": "user", "content": messages}])
    else:
        turns = as_turns(_entry(message, message.text) for message in messages)
    if sample.error or turns is None:
        return exchange(turns, None)
    output, ids = sample.output, [message.id for message in sample.messages]
    last = output.message if output.choices else None
    # An agent's messages go on past its last output, with that call's result.
    earlier = turns[: ids.index(last.id)] if last and last.id and last.id in ids else split_at_reply(turns)[0]
    (reply,) = as_turns([_entry(last, output.completion)]) or []
    return exchange(earlier, reply["content"])


def _entry(message: Any, text: str) -> Record:
    calls = [
        {"name": call.function, "arguments": call.arguments} for call in getattr(message, "tool_calls", None) or []
    ]
    error = {"message": message.error.message} if getattr(message, "error", None) else None
    return {"role": message.role if message else "assistant", "content": text, "tool_calls": calls, "error": error}
