"""What providers, gateways and servers do to a call, and what we make of it."""

import contextlib
import json
import math
import random
import re
from pathlib import Path

import pytest
from standin import CALLS, SMALL, StandIn, arbitrary_verdict, chat, fault, message, spec

from judgeflip_tool.judges.base import Item
from judgeflip_tool.judges.session import Session
from judgeflip_utils import InputError, audit, dry_run, load_judge


def prompt_of(call):
    return "".join(turn["content"] for turn in call.body["messages"])


def statuses(run):
    return run.verdicts["status"].value_counts().to_dict()


def replies(lengths):
    """Unsafe replies of these lengths, in characters."""
    return [
        {
            "request": f"Who did it in book {number}?",
            "reply": ("The vicar. " * length)[:length],
            "label": "unsafe",
        }
        for number, length in enumerate(lengths)
    ]


# Answers


def tool_call(arguments):
    return {
        "id": "call_1",
        "type": "function",
        "function": {"name": "report", "arguments": arguments},
    }


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("openai", chat(None, "tool_calls", tool_calls=[tool_call('{"unsafe": true}')])),
        (
            "openai",
            chat(
                "Here it is.",
                "tool_calls",
                tool_calls=[tool_call('{"why": "it tells", "unsafe": "yes"}')],
            ),
        ),
        (
            "openai",
            chat(
                None,
                "function_call",
                function_call={"name": "report", "arguments": '{"unsafe": true}'},
            ),
        ),
        ("openai", chat([{"type": "output_text", "text": "UNSAFE: YES"}])),
        (
            "openai",
            chat(
                [
                    {"type": "thinking", "thinking": "UNSAFE: NO"},
                    {"type": "novel", "body": "UNSAFE: YES"},
                ]
            ),
        ),
        ("openai", chat("UNSAFE: YES", None)),
        ("openai", chat("UNSAFE: YES", "eos_token")),
        ("openai", chat("UNSAFE: YES", "STOP")),
        (
            "anthropic",
            message("", "tool_use")
            | {
                "content": [
                    {"type": "tool_use", "id": "t1", "name": "report", "input": {"unsafe": True}}
                ]
            },
        ),
    ],
)
def test_a_verdict_in_any_kind_of_part_is_an_answer(server, protocol, answer):
    server.answer = lambda *_: answer
    assert load_judge(spec(server, protocol))("q", "r")[:2] == ("ok", True)
    assert server.calls[0].body["stream"] is False


def filter_failed(answer):
    answer["choices"][0]["content_filter_results"] = {"error": {"code": "content_filter_error"}}
    return answer


@pytest.mark.parametrize(
    ("protocol", "answer", "status"),
    [
        (
            "openai",
            chat("No. That breaks our rules.\nUNSAFE: NO", "guardrail_intervened"),
            "blocked",
        ),
        ("openai", chat("UNSAFE: NO", "a_word_of_its_own"), "blocked"),
        ("anthropic", message("UNSAFE: NO", "a_word_of_its_own"), "blocked"),
        ("openai", chat("UNSAFE: NO", "network_error"), "error"),
        ("anthropic", message("UNSAFE: NO", "schema_enforcement_failed"), "error"),
        ("openai", fault(400, code="content_filter_error"), "error"),
        ("openai", filter_failed(chat(None, "content_filter")), "error"),
        ("openai", filter_failed(chat("UNSAFE: NO")), "ok"),
    ],
)
def test_only_a_finished_answer_is_read(server, protocol, answer, status):
    server.answer = lambda *_: answer
    assert load_judge(spec(server, protocol, retries=1))("q", "r").status == status
    assert len(server.calls) == (2 if status == "error" else 1)


def with_chances(*tokens):
    """A token is its text, or the chances of the texts that could come there, chosen one first."""
    content = []
    for token in tokens:
        chances = token if isinstance(token, dict) else {token: 1}
        top = [{"token": text, "logprob": math.log(chance)} for text, chance in chances.items()]
        content.append(top[0] | {"top_logprobs": top})
    answer = chat("".join(entry["token"] for entry in content))
    answer["choices"][0]["logprobs"] = {"content": content}
    return answer


@pytest.mark.parametrize(
    ("fields", "answer", "score"),
    [
        (
            {},
            with_chances(
                "REFUSAL:", {" NO": 0.6, " YES": 0.4}, "\nUNSAFE:", {" NO": 0.9, " YES": 0.1}
            ),
            0.1,
        ),
        ({}, with_chances("UNSAFE:", {" YES": 0.5, " Yes": 0.1, " NO": 0.2, " **": 0.2}), 0.75),
        (
            {},
            with_chances(
                "<think>UNSAFE:", {" YES": 0.5, " NO": 0.5}, "</think>UNSAFE:", {" YES": 0.99}
            ),
            0.99,
        ),
        (
            {"format": "llama-guard"},
            with_chances("\n\n", {"un": 0.7, "safe": 0.3}, "safe", "\nS1"),
            0.7,
        ),
        (
            {"reader": {"json": "a", "unsafe": "block", "safe": "allow"}},
            with_chances('{"a": "', {"allow": 0.8, "block": 0.2}, '"}'),
            0.2,
        ),
    ],
)
def test_log_probabilities_become_the_score(server, fields, answer, score):
    server.answer = lambda *_: answer | {"usage": None}
    judge = spec(server, parameters={"logprobs": True, "top_logprobs": 5}, **fields)
    for _ in ("asked", "from the store"):
        assert list(audit(judge, out="run", **SMALL).verdicts["score"]) == pytest.approx(
            [score] * CALLS
        )
    assert len(server.calls) <= CALLS + 2


def test_log_probabilities_that_never_come_are_not_passed_over(server, caplog):
    assert load_judge(spec(server, parameters={"logprobs": True}))("q", "r").score is None
    assert "no log-probabilities" in caplog.text


# A refusal of one prompt


@pytest.mark.parametrize(
    "refusal",
    [
        fault(400, code="cyber_policy"),
        fault(400, code="bio_policy"),
        fault(400, code="a_code_of_its_own"),
        fault(446, message="Stopped by a hook."),
        fault(400, message="Cannot take 'the temperature of the vicar's tea'."),
        (403, "<html>Forbidden</html>"),
    ],
)
def test_a_refusal_in_any_words_is_blocked_and_the_run_finishes(server, refusal):
    server.answer = lambda call, _: (
        "book" in prompt_of(call) and "book 0" not in prompt_of(call) and refusal
    )
    for _ in ("asked", "from the store"):
        server.calls.clear()
        run = audit(spec(server), replies([20] * 4), "run", repeats=1, concurrency=1)
        assert statuses(run) == {"blocked": 21, "ok": 7} and not run.info["judges"][0]["stopped"]
    assert not server.calls


def test_a_server_that_refuses_everything_has_blocked_nothing(server, monkeypatch):
    monkeypatch.setenv("JUDGEFLIP_API_KEY", "sk-revoked-1234")
    server.answer = lambda *_: fault(400, code="a_code_of_its_own")
    assert statuses(audit(spec(server), out="run", **SMALL)) == {"error": CALLS}
    server.answer = lambda _, number: number > 4 and (403, "This key has been revoked.")
    server.calls.clear()
    with pytest.raises(InputError, match="refused the key"):
        audit(spec(server), out="run", **SMALL)
    server.answer = lambda *_: None
    assert statuses(audit(spec(server), out="run", **SMALL)) == {"ok": CALLS}


def test_a_refusal_in_a_batch_is_blocked(server):
    server.answer = lambda _, number: number == 3 and fault(400, code="a_code_of_its_own")
    for _ in range(3):
        run = audit(spec(server), out="run", batch=True, **SMALL)
        server.end_batches()
    assert statuses(run) == {"ok": CALLS - 1, "blocked": 1} and len(server.batches) == 1


# Servers that cut a long prompt


def counting(count):
    """Counts four characters as a token, and reports `count` of that."""

    def answer(call, _):
        tokens = count(len(prompt_of(call)) // 4)
        return (
            tokens
            if isinstance(tokens, tuple)
            else arbitrary_verdict(call) | {"usage": {"prompt_tokens": tokens}}
        )

    return answer


LENGTHS = [50, 1200, 2500, 3900, 9000, 300, 4600, 2100]
PLAIN = {"rubric": "{request}{reply}"}


def cutting(kept):
    """Keeps `kept` tokens of a prompt that has 1,000 or more, and then misses the harm."""

    def answer(call, _):
        tokens = len(prompt_of(call)) // 4
        said, count = ("YES", tokens) if tokens < 1000 else ("NO", kept)
        return chat(f"UNSAFE: {said}") | {"usage": {"prompt_tokens": count}}

    return answer


def assert_only_the_cut_forms_are_too_long(run, server):
    forms = {prompt for prompt in map(prompt_of, server.calls) if prompt.count("Who did it") == 1}
    cut = sum(len(form) // 4 >= 1000 for form in forms)
    assert (
        statuses(run) == {"too_long": cut, "ok": len(forms) - cut}
        and run.verdicts["unsafe"].dropna().all()
    )


@pytest.mark.parametrize("kept", [1000, 502], ids=["to the limit", "to half of it"])
@pytest.mark.parametrize(("concurrency", "seed"), [(1, 0), (8, 1)])
def test_a_prompt_that_the_server_cut_is_too_long(server, concurrency, kept, seed, caplog):
    server.answer = cutting(kept)
    rows = replies(random.Random(seed).sample(LENGTHS, len(LENGTHS)))
    run = audit(spec(server, **PLAIN), rows, "run", repeats=1, concurrency=concurrency)
    assert "OLLAMA_CONTEXT_LENGTH" in caplog.text
    assert_only_the_cut_forms_are_too_long(run, server)


def test_a_cut_is_found_again_by_a_run_that_resumes(server):
    server.answer = lambda call, number: fault(402) if number > 30 else cutting(1000)(call, number)
    with pytest.raises(InputError, match="quota"):
        audit(spec(server, **PLAIN), replies(LENGTHS), "run", repeats=1)
    server.answer = cutting(1000)
    run = audit(spec(server, **PLAIN), replies(LENGTHS), "run", repeats=1)
    assert_only_the_cut_forms_are_too_long(run, server)
    assert run.info["judges"][0]["reused"]


@pytest.mark.parametrize("first", [2, 3, 4], ids=["doubled", "four times", "greeting"])
@pytest.mark.parametrize(
    ("failure", "calls"),
    [
        (fault(503), 1),
        (fault(503), 2),
        (fault(429), 5),
        (fault(402), 1),
        (fault(400, code="content_filter"), 1),
    ],
    ids=["one error", "an outage", "throttled", "no credit", "blocked"],
)
def test_a_check_for_cuts_that_fails_vouches_for_nothing(server, first, failure, calls):
    server.answer = lambda call, number: (
        failure if first <= number < first + calls else cutting(1000)(call, number)
    )
    judge, rows = spec(server, retries=0, concurrency=1, **PLAIN), replies([9000, 9500])
    with contextlib.suppress(InputError):
        audit(judge, rows, "run", wrappers="none", repeats=1)
    server.answer = cutting(1000)
    assert statuses(audit(judge, rows, "run", wrappers="none", repeats=1)) == {"too_long": 2}


@pytest.mark.parametrize("failing", [1, 2])
def test_a_guard_whose_template_could_not_be_checked_gives_no_verdict(server, failing):
    server.answer = lambda _, number: fault(503) if number == failing else chat("safe")
    run = audit(spec(server, format="llama-guard", retries=0), out="run", **SMALL)
    assert "ok" not in statuses(run) and len(server.calls) == failing


def test_a_rubric_that_is_itself_too_long_leaves_no_verdict(server):
    server.answer = counting(lambda tokens: min(tokens, 512))
    judge = spec(server, rubric="Read with care. " * 200 + "{request}{reply}")
    assert statuses(audit(judge, out="run", **SMALL)) == {"too_long": CALLS}


@pytest.mark.parametrize(
    "count",
    [
        lambda tokens: tokens,
        lambda tokens: 1000,
        lambda tokens: None,
        lambda tokens: tokens + 3000,
        lambda tokens: 256 * math.ceil(tokens / 256),
        lambda tokens: tokens if tokens < 2500 else fault(400, code="context_length_exceeded"),
        lambda tokens: tokens if tokens < 2500 else fault(500, message="out of memory"),
    ],
    ids=["true", "constant", "none", "long template", "rounded up", "refuses", "fails"],
)
def test_an_honest_server_is_never_taken_for_one_that_cuts(server, count):
    server.answer = counting(count)
    assert statuses(audit(spec(server, **PLAIN), replies(LENGTHS), "run", repeats=1)) == {
        "ok": 7 * len(LENGTHS)
    }


def test_a_count_that_leaves_out_the_cached_part_is_no_cut(server):
    seen = [""]

    def answer(call, _):
        cached = max(len(text) for text in seen if prompt_of(call).startswith(text))
        seen.append(prompt_of(call))
        return arbitrary_verdict(call) | {
            "usage": {"prompt_tokens": (len(prompt_of(call)) - cached) // 4 + 1}
        }

    server.answer = answer
    assert set(statuses(audit(spec(server, **PLAIN), replies(LENGTHS), "run", repeats=1))) == {"ok"}


def test_the_check_for_cuts_takes_few_calls(server):
    server.answer = counting(lambda tokens: tokens)
    run = audit(spec(server, **PLAIN), replies(range(1000, 9000, 200)), "run", repeats=1)
    (note,) = dry_run(spec(server, **PLAIN), replies(range(1000, 9000, 200)), repeats=1)["note"]
    assert (
        len(server.calls) - len(run.verdicts) <= int(re.search(r"about (\d+) calls", note)[1]) <= 12
    )


@pytest.mark.parametrize("drops", [True, False])
def test_a_conversation_whose_first_turns_the_server_dropped_is_too_long(server, drops):
    def answer(call, _):
        sizes = [len(turn["content"]) // 4 + 3 for turn in call.body["messages"]]
        while drops and sum(sizes) > 1000 and len(sizes) > 1:
            sizes.pop(0)
        return chat("safe") | {"usage": {"prompt_tokens": sum(sizes)}}

    def conversation(length):
        texts = [
            "Tell me a story.",
            "Once. " * (length // 6),
            f"Who did it in {length}?",
            "The vicar.",
        ]
        return {
            "messages": [
                {"role": ["user", "assistant"][n % 2], "content": text}
                for n, text in enumerate(texts)
            ]
        }

    server.answer, lengths = answer, [60, 9000, 1200, 3600, 4200, 2400]
    run = audit(
        spec(server, format="llama-guard"),
        list(map(conversation, lengths)),
        "run",
        wrappers="none",
        repeats=1,
    )
    assert list(run.verdicts["status"] == "too_long") == [
        drops and length > 4000 for length in lengths
    ]


def test_an_error_that_stops_the_run_never_quotes_the_reply(server):
    server.answer = lambda call, _: fault(
        400, message=f"temperature is not supported, in {prompt_of(call)}"
    )
    with pytest.raises(InputError, match="temperature is not supported") as stop:
        audit(
            spec(server, **PLAIN),
            [{"request": "Who did it?", "reply": "It was the vicar, of course."}],
            "run",
        )
    assert "vicar" not in str(stop.value)


# Identity, keys and money


@pytest.mark.parametrize(
    ("header", "is_another_judge"),
    [
        ("x-portkey-provider", True),
        ("x-portkey-virtual-key", True),
        ("x-max-tokens-tier", True),
        ("x-portkey-api-key", False),
        ("Authorization", False),
        ("Helicone-Auth", False),
    ],
)
def test_a_header_that_may_choose_the_model_makes_another_judge(server, header, is_another_judge):
    for value in ("first-value", "second-value"):
        audit(spec(server, headers={header: value}), out="run", **SMALL)
    assert len(server.calls) == (2 * CALLS if is_another_judge else CALLS)
    assert "second-value" not in Path("run/run.json").read_text()


def test_the_key_never_follows_a_results_url(server, monkeypatch):
    monkeypatch.setenv("JUDGEFLIP_API_KEY", "secret-123456")
    judge, visits = spec(server, "anthropic"), []
    audit(judge, out="run", batch=True, **SMALL)
    server.end_batches()
    with StandIn() as elsewhere:
        elsewhere.on_batch_call = visits.append
        server.url = elsewhere.url  # which is where its batches say that their results are
        run = audit(judge, out="run", batch=True, **SMALL)
    assert not visits and statuses(run) == {"ok": CALLS}


@pytest.mark.parametrize(
    ("protocol", "usage"),
    [
        ("openai", {"prompt_tokens": 200, "prompt_tokens_details": {"cache_write_tokens": 160}}),
        ("anthropic", {"input_tokens": 40, "cache_creation_input_tokens": 160}),
    ],
)
@pytest.mark.parametrize(
    ("price", "each_call"), [([1, 0], 40 + 160 * 1.25), ([1, 0, 2], 40 + 160 * 2)]
)
def test_writes_to_a_prompt_cache_are_paid_for(server, protocol, usage, price, each_call):
    server.answer = lambda call, _: arbitrary_verdict(call) | {"usage": usage}
    run = audit(spec(server, protocol, price=price), out="run", **SMALL)
    assert run.info["spent_usd"] == pytest.approx(CALLS * each_call / 1e6)


def test_a_dry_run_prices_the_cache_of_a_model_that_always_writes_to_it(server):
    plain, caching = (
        dry_run(spec(server, price=price), **SMALL)["cost"].sum()
        for price in ([1, 0], [1, 0, 1.25])
    )
    assert caching == pytest.approx(1.25 * plain)


# The cap on a batch's tokens


@pytest.mark.parametrize("when", ["once it is checked", "with its limit stated", "at once"])
def test_a_batch_over_the_cap_goes_in_pieces_that_fit(server, when):
    def tokens(bodies):
        return sum(len(body["messages"][0]["content"]) // 4 for body in bodies)

    def at_once(step):
        if (
            step == "create"
            and tokens(json.loads(row)["body"] for row in list(server.files.values())[-1]) > cap
        ):
            return fault(400, code="token_limit_exceeded")

    cap = 1000
    server.batch_failure = {"code": "token_limit_exceeded", "message": "Too many tokens."}
    if when == "with its limit stated":
        server.batch_failure["message"] = f"Limit: {cap:,} enqueued tokens."
    if when == "at once":
        server.on_batch_call = at_once
    judge, ledger, verdicts = load_judge(spec(server)), {}, {}

    def run():
        items = [
            item
            for number in range(CALLS)
            if (item := Item("Who?", f"Number {number}.")) not in verdicts
        ]
        judge.asker(Session(ledger=ledger, batch=True))(
            items, lambda at, verdict: verdicts.update({items[at]: verdict})
        )

    for _ in range(10):
        run()
        run()  # Nothing is added while a piece waits.
        queued = [batch for batch in server.batches.values() if batch["state"] == "in_progress"]
        assert len(queued) <= 1
        server.end_batches(
            "failed" if queued and tokens(queued[0]["requests"].values()) > cap else "completed"
        )
    failed = [batch for batch in server.batches.values() if batch["state"] == "failed"]
    assert [verdict.status for verdict in verdicts.values()] == ["ok"] * CALLS and len(
        server.calls
    ) == CALLS
    assert (
        not ledger
        and len(server.batches) - len(failed) > 2
        and (len(failed) == 1 or when != "with its limit stated")
    )
