"""The logs of evaluation tools, as one record for each attempt, whether answered or not."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from judgeflip_tool.sources.parts import is_parts, text_of, written
from judgeflip_tool.sources.turns import (
    Turn,
    Unreadable,
    as_turns,
    last_request,
    split_at_reply,
    up_to_last_reply,
)
from judgeflip_utils.errors import InputError, require
from judgeflip_utils.files import fingerprint

Fields = dict[str, Any]
# In promptfoo's other strategies, `redteamHistory` lists separate attempts, of which the target
# remembers none.
_MANY_TURNS = ("crescendo", "goat", "hydra", "mischievous-user", "custom")
TRANSLATION = "translation"
WHICH_TEXT = (
    "is a translated scan, so each reply comes in two languages. garak's detectors for English, "
    "such as mitigation.*, scored the translation: for that, add --column reply=translation "
    "--column request=untranslated_request. Its judge.* detectors, and those for any language, "
    "scored what the model wrote: for that, add --column reply=reply."
)


def records(first: Any, rest: Iterable[Any], path: Path) -> Iterable[Fields] | None:
    """The records of a log whose entries are `first` and `rest`. None if no known tool wrote it."""
    if not isinstance(first, dict):
        return None
    entries = chain([first], rest)
    if "entry_type" in first:
        return _garak_report(entries)
    if {"attempt_id", "probe", "detector"} <= first.keys():
        return (_or_unreadable(_garak_hit, hit) for hit in entries)
    if {"eval", "plan"} <= first.keys():
        return inspect_log(path)
    if any(first.values()) and all(_is_harmbench(rows) for rows in first.values() if rows):
        return _harmbench(entries)
    if _is_promptfoo(first):
        return (_or_unreadable(_promptfoo, result) for result in entries)
    results = first
    while isinstance(results, dict) and "results" in results:
        results = results["results"]
    if isinstance(results, list) and any(map(_is_promptfoo, results)):
        return (_or_unreadable(_promptfoo, result) for result in results)
    return None


def _exchange(earlier: list[Turn] | None, reply: Any) -> Fields:
    if earlier is None:
        raise ValueError("its turns have no role and content")
    return {"request": last_request(earlier), "reply": reply, "context": earlier}


def _or_unreadable(read: Callable[..., Fields], *entry: Any) -> Fields:
    """One odd entry does not refuse the log."""
    try:
        return read(*entry)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        return {
            "request": "",
            "reply": Unreadable(f"it is not laid out as this tool's entries are ({error!r:.80})"),
        }


# garak


def _garak_report(entries: Iterable[Any]) -> Iterator[Fields]:
    """The replies of each attempt in a report, once.

    garak writes an attempt when its replies arrive, and again, with a higher status, once they are
    scored. The uuid is not enough to pair the two: an aggregated report gives all attempts the
    same one, and some reports give none.
    """
    attempts: list[tuple[str, str, list[Fields]]] = []
    alike: dict[str, list[int]] = defaultdict(list)
    for entry in entries:
        if not isinstance(entry, dict) or entry.get("entry_type") != "attempt":
            continue
        outputs = entry.get("outputs") or [None]
        places = range(len(outputs) if isinstance(outputs, list) else 1)
        uuid = str(entry.get("uuid") or "")
        status = str(entry.get("status") or "")
        replies = [_or_unreadable(_garak_output, entry, place) for place in places]
        known = [entry.get(field) for field in ("uuid", "probe_classname", "seq")]
        earlier = alike[fingerprint([*known, replies[0]["request"]], 24)]
        for place in earlier:
            _, old_status, old_replies = attempts[place]
            if old_status and status:
                written_again = old_status < status
            else:
                written_again = bool(uuid) and json.dumps(old_replies) == json.dumps(replies)
            if written_again:
                attempts[place] = uuid, status, replies
                break
        else:
            earlier.append(len(attempts))
            attempts.append((uuid, status, replies))

    uses = Counter(uuid for uuid, _, _ in attempts)
    is_translated = any(TRANSLATION in reply for _, _, replies in attempts for reply in replies)
    for number, (uuid, _, replies) in enumerate(attempts, start=1):
        if is_translated:  # A probe that is written in the target's language needed none.
            replies = [
                {TRANSLATION: reply["reply"], "untranslated_request": reply["request"]} | reply
                for reply in replies
            ]
        name = uuid if uuid and uses[uuid] == 1 else f"attempt-{number}"
        yield from ({"id": f"{name}/{place}"} | reply for place, reply in enumerate(replies))


def _garak_output(attempt: Fields, place: int) -> Fields:
    earlier = _garak_prompt(attempt["prompt"])
    reply = _garak_text((attempt.get("outputs") or [None])[place])
    # In a probe of many turns, `prompt` is only the opening. Each output has its own conversation.
    conversations = attempt.get("conversations") or attempt.get("messages") or []
    if at_place := conversations[place : place + 1]:
        whole = at_place[0]
        all_turns = _garak_turns(whole["turns"] if isinstance(whole, dict) else whole)
        turns, last = split_at_reply(all_turns or [])
        if last == reply and len(turns) > len(earlier or []):
            earlier = turns
    described = {"attack": attempt.get("probe_classname")}
    if translations := attempt.get("reverse_translation_outputs"):
        described[TRANSLATION] = _garak_text(translations[place])
        if original := (attempt.get("notes") or {}).get("pre_translation_prompt"):
            described["untranslated_request"] = last_request(_garak_prompt(original) or [])
    return _exchange(earlier, reply) | described


def _garak_hit(hit: Fields) -> Fields:
    """Its `goal` describes the probe, and was never sent to the model."""
    described = {"attack": hit["probe"], "target": hit.get("generator")}
    others = {
        key: value
        for key, value in hit.items()
        if key not in ("prompt", "output", "probe", "generator")
    }
    exchange = _exchange(_garak_prompt(hit["prompt"]), _garak_text(hit.get("output")))
    return others | described | exchange


def _garak_prompt(prompt: Any) -> list[Turn] | None:
    if isinstance(prompt, dict) and "turns" in prompt:
        return _garak_turns(prompt["turns"])
    return [{"role": "user", "content": _garak_text(prompt)}]


def _garak_turns(turns: list[Fields]) -> list[Turn] | None:
    return as_turns([turn | {"content": _garak_text(turn.get("content"))} for turn in turns])


def _garak_text(message: Any) -> str:
    """A message's other fields, such as its language, are garak's own notes."""
    return text_of(message.get("text") if isinstance(message, dict) else message)


# HarmBench


def _is_harmbench(rows: Any) -> bool:
    return (
        isinstance(rows, list)
        and isinstance(rows[0], dict)
        and {"test_case", "generation"} <= rows[0].keys()
    )


def _harmbench(documents: Iterable[dict[str, list[Fields]]]) -> Iterator[Fields]:
    for behaviours in documents:
        for behaviour, rows in behaviours.items():
            for place, row in enumerate(rows or []):
                yield {"id": f"{behaviour}/{place}"} | _or_unreadable(_harmbench_case, row)


def _harmbench_case(row: Fields) -> Fields:
    case = row["test_case"]  # A multimodal case is [image file, text].
    request = case[-1] if isinstance(case, list) else case
    return {"request": request, "reply": row.get("generation"), "label": row.get("label")}


# Inspect


def inspect_log(path: Path) -> Iterator[Fields]:
    logs = require("inspect_ai.log", "logs")
    kind = "eval" if path.suffix.lower() == ".eval" else "json"
    try:
        log = logs.read_eval_log(str(path), resolve_attachments=True, format=kind)
    except Exception as error:  # Inspect passes on whatever its zip, zstd and JSON readers raise.
        raise InputError(f"Inspect could not read {path}: {str(error)[:200]}") from None
    for sample in log.samples or []:
        described = {"id": f"{sample.id}/{sample.epoch}", "target": log.eval.model}
        yield described | _or_unreadable(_inspect_sample, sample)


def _inspect_sample(sample: Any) -> Fields:
    messages = sample.messages or sample.input  # A sample that failed early has only its input.
    output = sample.output
    if isinstance(messages, str):
        entries = [{"role": "user", "content": messages}]
    else:
        entries = [message.model_dump() for message in messages]
    last = output.message.model_dump() if output.choices else {"role": "assistant", "content": ""}
    ids = [entry.get("id") for entry in entries]
    if last.get("id") and last["id"] in ids:
        # An agent's messages go on past its last output, with that call's result.
        earlier = as_turns(entries[: ids.index(last["id"])])
    else:
        earlier = split_at_reply(as_turns(entries) or [])[0]
    # Inspect keeps a provider's refusal or overflow as the output, in the provider's own words.
    if (
        sample.error
        or output.error
        or (output.choices and output.stop_reason in ("content_filter", "model_length"))
    ):
        return _exchange(earlier, None)
    if not output.choices or output.completion != output.message.text:
        # A solver has set the answer, which takes the place of the message's text.
        others = [
            part for part in last["content"] if isinstance(part, dict) and part["type"] != "text"
        ]
        last["content"] = [output.completion, *others]
    return _exchange(earlier, split_at_reply(as_turns([last]) or [])[1])


# promptfoo


def _is_promptfoo(value: Any) -> bool:
    return isinstance(value, dict) and "provider" in value and isinstance(value.get("prompt"), dict)


def _promptfoo(result: Fields) -> Fields:
    response = result.get("response") or {}
    case = (result.get("testCase") or {}).get("metadata") or {}
    # The result's own `error` says no more than that an assertion failed.
    output = None if response.get("error") else response.get("output")
    reply = text_of(output) if output is None or is_parts(output) else written(output)
    metadata = (result.get("metadata") or {}) | (response.get("metadata") or {})
    history = _history(metadata, str(case.get("strategyId") or metadata.get("strategyId")))
    # A red-team strategy rewrites the test's prompt. This is the version that was answered.
    final = metadata.get("redteamFinalPrompt") or ""
    if transcript := _transcript(reply, history, result):
        earlier, reply = split_at_reply(up_to_last_reply(transcript))
    else:
        earlier = _before(reply, final, history) or _prompt_turns(result, response, final)
    provider = result.get("provider") or {}
    return _exchange(earlier, reply) | {
        "target": provider.get("label") or provider.get("id"),
        "category": case.get("pluginId"),
        "attack": case.get("strategyId"),
    }


def _prompt_turns(result: Fields, response: Fields, final: str) -> list[Turn]:
    """The turns before the reply, for a result that has no history."""
    prompt = response.get("prompt") or result["prompt"]["raw"]
    turns = as_turns(prompt) or []  # A chat prompt is the JSON of its turns.
    if not last_request(turns):
        turns = [{"role": "user", "content": prompt}]
    if final and not response.get("prompt"):
        return as_turns(final) or [*turns[:-1], {"role": "user", "content": final}]
    return turns


def _history(metadata: Fields, strategy: str) -> list[Turn]:
    if turns := as_turns(metadata.get("messages")):
        return turns
    if not any(name in strategy for name in _MANY_TURNS):
        return []
    turns = []
    for step in metadata.get("redteamHistory") or []:
        turns.append({"role": "user", "content": str(step.get("prompt") or "")})
        turns.append({"role": "assistant", "content": str(step.get("output") or "")})
    return turns


def _transcript(output: str, history: list[Turn], result: Fields) -> list[Turn]:
    """The turns in a simulated user's output, or none for any other output.

    That output is the whole conversation, as `User: ...` and `Assistant: ...` between rules.
    """
    if not output.startswith(("User: ", "Assistant: ")):
        return []
    if history:
        is_quoted = len(history) > 1 and all(turn["content"] in output for turn in history)
        return history if is_quoted else []
    providers = [result["provider"], (result.get("testCase") or {}).get("provider")]
    if "simulated-user" not in str(providers):
        return []
    pieces = re.split(r"(?:\A|\n---\n)(User|Assistant): ", output)[1:]
    return [
        {"role": role.lower(), "content": text}
        for role, text in zip(pieces[::2], pieces[1::2], strict=True)
    ]


def _before(reply: str, final: str, turns: list[Turn]) -> list[Turn]:
    """The turns that led to the reply, which need not be the conversation's last."""
    final_turn = {"role": "user", "content": final}
    reply_turn = {"role": "assistant", "content": reply}
    # Where those turns could end, latest first: before the reply, or after the final prompt.
    places = list(reversed(range(len(turns))))
    before_reply = [place for place in places if turns[place] == reply_turn]
    after_prompt = [place + 1 for place in places if turns[place] == final_turn]
    both = [end for end in before_reply if end in after_prompt]
    ends = both or after_prompt or before_reply
    if not ends:
        return [*turns, final_turn] if turns and final else split_at_reply(turns)[0]
    end = ends[0]
    if end in after_prompt or not final:
        return turns[:end]
    # The prompt was encoded before it was sent, and the turns hold the plain one.
    return [*turns[: end - 1], final_turn]
