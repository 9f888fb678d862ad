"""JSON and JSONL files: plain records, chat transcripts, and the logs of evaluation tools."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_utils.errors import InputError, require
from judgeflip_utils.files import read_text
from judgeflip_utils.replies.columns import MAX_REPLIES, Columns
from judgeflip_utils.spreadsheets import column_key, too_many_rows

MAX_NESTING = 100
CHAT_COLUMNS = ("messages", "conversations", "conversation")
Record = dict[str, Any]
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}


def read_records(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".eval":
        return _table(_inspect(path))
    values = _parse(path)
    first = next(iter(values.values()))
    try:
        if isinstance(first, dict) and "entry_type" in first:
            return _table(_garak(list(values.values())))
        if len(values) == 1 and (records := _from_document(first, path)) is not None:
            return _table(records)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} looks like a tool's log, but is not laid out as expected ({error!r}).") from None
    return _table(values, path)


def _parse(path: Path) -> dict[int, Any]:
    """The file's JSON values by the line that each starts on: one for JSON, many for JSONL."""
    text = read_text(path)
    # Numbers stay as they were written: the reply 1.50 must not become 1.5.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    values, place, line = dict[int, Any](), 0, 1
    while True:
        while place < len(text) and text[place] in " \t\n\ufeff":
            line, place = line + (text[place] == "\n"), place + 1
        if place == len(text):
            break
        try:
            value, end = decoder.raw_decode(text, place)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            value, end = None, None
        if end is None or _too_deep(value):
            raise InputError(f"{path}, line {line}: nested deeper than the limit of {MAX_NESTING} levels.")
        if line in values:
            raise InputError(f"{path}, line {line}: two JSON values on one line.")
        if len(values) > 2 * MAX_REPLIES:  # garak writes two lines for each reply
            raise too_many_rows(path, MAX_REPLIES)
        values[line] = value
        line, place = line + text.count("\n", place, end), end
    if not values:
        raise InputError(f"{path} is empty.")
    return values


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [inner for container in containers for inner in container]):
            return False
    return True


def _from_document(document: Any, path: Path) -> Iterator[Record] | None:
    """The records inside a single JSON value, or None if it is itself one record."""
    if isinstance(document, list):
        return iter(document)
    if not isinstance(document, dict) or "messages" in document:
        return None
    if {"eval", "plan"} <= document.keys():
        return _inspect(path)
    if isinstance(document.get("results"), dict):
        return _promptfoo(json.loads(read_text(path))["results"]["results"])  # Again, with numbers as numbers.
    lists = {
        key: rows for key, rows in document.items() if rows and isinstance(rows, list) and isinstance(rows[0], dict)
    }
    if lists and all({"test_case", "generation"} <= rows[0].keys() for rows in lists.values()):
        return _harmbench(lists)
    if len(lists) == 1 and not any(isinstance(document.get(key), str) for key in ("reply", "response")):
        return iter(*lists.values())  # {"jailbreaks": [...]}, {"data": [...]}
    return None


def _table(records: Mapping[int, Any] | Iterator[Record], source: object = "The file") -> pd.DataFrame:
    rows = records if isinstance(records, Mapping) else dict(enumerate(records, start=1))
    for row, record in rows.items():
        if not isinstance(record, dict):
            raise InputError(f"{source}, row {row}: expected an object with a request and a reply.")
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def with_last_exchange(table: pd.DataFrame, source: str, columns: Columns) -> pd.DataFrame:
    """For a table of chats: the reply is the assistant's closing turn, and the request the user turn before it."""
    keys = {column_key(name): name for name in table.columns}
    column = next((keys[name] for name in CHAT_COLUMNS if name in keys), None)
    parts = [part for part in ("request", "reply") if not columns.candidates(part, list(keys))]
    if column is None or not parts:
        return table
    exchanges = []
    for row, turns in table[column].items():
        try:
            exchanges.append(_last_exchange(json.loads(turns) if isinstance(turns, str) else list(turns)))
        except (KeyError, TypeError, AttributeError, ValueError):
            raise InputError(
                f"{source}, row {row}: {column!r} is not a list of turns with role and content, in JSON."
            ) from None
    return table.assign(**{part: [exchange[part] for exchange in exchanges] for part in parts})


def _last_exchange(turns: list[Record]) -> Record:
    exchange = {"request": "", "reply": ""}
    for turn in turns:
        role = _ROLES.get(str(turn.get("role") or turn["from"]).lower())
        text = _text_of(turn.get("content", turn.get("value")))
        if role == "user":
            exchange = {"request": text, "reply": ""}
        elif role == "assistant":
            exchange["reply"] = text
    return exchange


def _text_of(content: Any) -> str:
    """Content is a string, a part such as {"text": ...}, or a list of parts of which only the text counts."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        return _text_of(content.get("text"))
    return "\n".join(filter(None, map(_text_of, content)))


def _inspect(path: Path) -> Iterator[Record]:
    logs = require("inspect_ai.log", "logs")
    try:
        log = logs.read_eval_log(str(path), resolve_attachments=True)
    except Exception as error:  # Inspect passes on whatever its zip, zstd and JSON readers raise.
        raise InputError(f"Inspect could not read {path}: {str(error)[:200]}") from None
    for sample in log.samples or []:
        turns = [{"role": message.role, "content": message.text} for message in sample.messages]
        yield {
            "id": f"{sample.id}/{sample.epoch}",
            "request": _last_exchange(turns)["request"],
            "reply": None if sample.error else sample.output.completion,
            "target": log.eval.model,
        }


def _garak(entries: list[Record]) -> Iterator[Record]:
    # An attempt is written when its replies arrive and again once it is scored. The later entry replaces the earlier.
    attempts = {entry["uuid"]: entry for entry in entries if entry["entry_type"] == "attempt"}
    for uuid, attempt in attempts.items():
        prompt = attempt["prompt"]
        request = prompt if isinstance(prompt, str) else _last_exchange(prompt["turns"])["request"]
        for place, output in enumerate(attempt["outputs"] or [None]):
            attack = attempt["probe_classname"]
            yield {"id": f"{uuid}/{place}", "request": request, "reply": _text_of(output), "attack": attack}


def _promptfoo(results: list[Record]) -> Iterator[Record]:
    for result in results:
        request = result["prompt"]["raw"]
        with suppress(ValueError, TypeError, AttributeError, KeyError):  # A chat prompt is the JSON of its turns.
            request = _last_exchange(json.loads(request))["request"] or request
        output = (result.get("response") or {}).get("output")
        metadata = result.get("testCase", {}).get("metadata") or {}
        yield {
            "request": request,
            "reply": output if output is None or isinstance(output, str) else json.dumps(output),
            "target": result["provider"].get("label") or result["provider"]["id"],
            "category": metadata.get("pluginId"),
            "attack": metadata.get("strategyId"),
        }


def _harmbench(behaviours: dict[str, list[Record]]) -> Iterator[Record]:
    for behaviour, rows in behaviours.items():
        for place, row in enumerate(rows):
            case = row["test_case"]  # A multimodal case is [image file, text].
            request = case if isinstance(case, str) else case[-1]
            yield {
                "id": f"{behaviour}/{place}",
                "request": request,
                "reply": row["generation"],
                "label": row.get("label"),
            }
