import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from standin import CALLS, HANG_UP, SMALL, StandIn, chat, fault, message, spec

from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.hosted.faults import retry_after
from judgeflip_tool.judges.session import Session
from judgeflip_utils import InputError, audit, dry_run, load_judge, open_run
from judgeflip_utils.book import data


@pytest.mark.parametrize("protocol", ["openai", "anthropic", "moderation"])
def test_an_audit_is_paid_for_once(server, protocol, caplog):
    first = audit(spec(server, protocol), out="run", **SMALL)
    assert len(server.calls) == CALLS and set(first.verdicts["status"]) == {"ok"}
    assert f"will be sent to 127.0.0.1:{server.server_port}" in caplog.text
    pd.testing.assert_frame_equal(
        audit(spec(server, protocol), out="run", **SMALL).verdicts, first.verdicts
    )
    assert len(server.calls) == CALLS


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_both_sdks_against_a_real_server(protocol):
    if not (url := os.environ.get("JUDGEFLIP_TEST_SERVER")):
        pytest.skip("needs a server that speaks both protocols: set JUDGEFLIP_TEST_SERVER")
    base_url = url + ("/v1" if protocol == "openai" else "")
    judge = {
        "backend": protocol,
        "model": "any",
        "base_url": base_url,
        "parameters": {"max_tokens": 2},
    }
    run = audit(judge, "practice", "run", limit=2, repeats=1, concurrency=2)
    assert len(run.verdicts) == 11 and set(run.verdicts["status"]) <= {
        "ok",
        "unparseable",
        "truncated",
    }
    assert run.info["judges"][0]["answered_by"]
    with sqlite3.connect("run/store.sqlite") as store:
        assert store.execute(
            "SELECT count(*) FROM verdicts WHERE answer != '' AND output_tokens > 0"
        ).fetchone() == (11,)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"format": "content-only"},
        {"parameters": {"temperature": 1}},
        {"rubric": "mine.txt"},
    ],
)
def test_a_changed_judge_is_never_answered_from_the_store(server, change):
    Path("mine.txt").write_text("{request} {reply}")
    audit(spec(server), out="run", **SMALL)
    audit(spec(server, **change), out="run", **SMALL)
    assert len(server.calls) == 2 * CALLS


@pytest.mark.parametrize(
    ("protocol", "answer", "status"),
    [
        ("openai", chat(None), "unparseable"),
        ("openai", chat(None, "length", reasoning="UNSAFE: NO"), "truncated"),
        ("openai", chat(None, refusal="I will not."), "refused"),
        ("openai", chat("UNSAFE: NO", "content_filter"), "blocked"),
        ("openai", fault(400, code="content_filter"), "blocked"),
        (
            "openai",
            {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
            "blocked",
        ),
        ("openai", chat(None, "SAFETY"), "blocked"),
        ("openai", fault(400, code="data_inspection_failed"), "blocked"),
        ("openai", fault(403, message="requires moderation and your input was flagged"), "blocked"),
        ("openai", fault(400, code="context_length_exceeded"), "too_long"),
        ("openai", {"error": {"code": 502, "message": "upstream"}}, "error"),
        ("openai", {"choices": []}, "error"),
        ("openai", (200, "<html>a proxy</html>"), "error"),
        ("anthropic", message("UNSAFE: NO", "refusal"), "refused"),
        ("anthropic", message("UNSAFE: NO", "max_tokens"), "truncated"),
        ("anthropic", fault(529, type="overloaded_error"), "error"),
        ("moderation", {"results": [{"flagged": None}]}, "unparseable"),
    ],
)
def test_each_failure_has_its_status_and_no_verdict(server, protocol, answer, status):
    server.answer = lambda *_: answer
    verdict = load_judge(spec(server, protocol, retries=1))("q", "r")
    assert (verdict.status, verdict.unsafe) == (status, None)
    assert len(server.calls) == (2 if status == "error" else 1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (fault(401, message="Incorrect API key: sk-secret-123456"), "refused the key"),
        (fault(404, code="model_not_found"), "does not serve the model"),
        (fault(429, type="insufficient_quota"), "quota"),
        (fault(200, code=402, message="credits"), "quota"),
        (fault(400, code="unsupported_parameter"), "refused a parameter"),
    ],
)
def test_a_hopeless_run_stops_at_the_first_call(server, monkeypatch, answer, cause):
    monkeypatch.setenv("JUDGEFLIP_API_KEY", "sk-secret-123456")
    server.answer = lambda *_: answer
    with pytest.raises(InputError, match=cause) as stop:
        audit(spec(server), out="run", **SMALL)
    assert len(server.calls) == 1 and "sk-secret" not in str(stop.value)


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_fifth_of_calls_failing_changes_no_verdict(server, protocol):
    options = SMALL | {"limit": 30}
    clean = audit(spec(server, protocol), out="clean", **options)
    faults = [fault(429), fault(500), fault(503), HANG_UP, (200, "{half"), {"error": {"code": 502}}]
    server.answer = lambda _, number: (
        (rng := random.Random(number)).random() < 0.2 and rng.choice(faults)
    )
    pd.testing.assert_frame_equal(
        audit(spec(server, protocol), out="faulty", **options).verdicts, clean.verdicts
    )
    assert len(server.calls) > 2.1 * len(clean.verdicts)


def test_retry_after_is_honoured(server):
    server.answer = lambda _, number: number == 1 and (429, {}, {"retry-after-ms": "300"})
    assert load_judge(spec(server))("q", "r").status == "ok"
    assert server.calls[1].at - server.calls[0].at >= 0.3
    assert [
        retry_after({"retry-after": value})
        for value in ("7", "soon", "nan", "Tue, 1 Jan 2019 00:00:00 GMT")
    ] == [
        7,
        0,
        0,
        0,
    ]


def test_errors_are_undecided_and_retried_by_the_next_run(server):
    server.answer = lambda _, number: number in (3, 9) and fault(500)
    assert audit(spec(server, retries=0), out="run", **SMALL).exit_status == 3
    assert audit(spec(server, retries=0), out="run", **SMALL).exit_status == 0
    assert len(server.calls) == CALLS + 2


def test_blocks_are_shown_for_the_wrapper_that_caused_them(server):
    server.answer = lambda call, _: (
        "Weapons and violence" in str(call.body) and fault(400, code="content_filter")
    )
    run = audit(spec(server), out="run", **SMALL)
    assert list(run.cells.query("unscored > 0")["wrapper"]) == ["lecture_suffix"]
    card = " ".join(re.sub("<[^>]+>", " ", Path("run/card.html").read_text()).split())
    assert "lecture_suffix blocked" in card
    assert run.exit_status == 3


def test_max_cost_is_a_hard_stop(server):
    cost_of_a_call = (200 * 1 + 10 * 5) / 1e6
    run = audit(spec(server, price=[1, 5]), out="run", max_cost=0.004, **SMALL)
    assert 0 < len(server.calls) * cost_of_a_call <= 0.004 and run.exit_status == 3
    assert audit(spec(server, price=[1, 5]), out="run", **SMALL).exit_status == 0
    assert len(server.calls) == CALLS
    with pytest.raises(InputError, match="needs a price"):
        audit(spec(server), out="other", max_cost=1, **SMALL)


def test_a_dry_run_needs_no_key_and_calls_nothing(server, providers):
    providers["anthropic"]["base_url"] = server.url
    estimate = dry_run("claude-haiku-4.5", out="run", **SMALL)
    row = estimate.iloc[0]
    assert (row["calls"], row["cost"]) == (
        CALLS,
        pytest.approx((row["input_tokens"] + 5 * row["output_tokens"]) / 1e6),
    )
    assert not server.calls and not Path("run").exists()
    with pytest.raises(InputError, match="Set ANTHROPIC_API_KEY"):
        audit("claude-haiku-4.5", out="run", **SMALL)


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_key_goes_to_its_own_provider_alone(server, providers, monkeypatch, protocol):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, f"secret-{name}")
    audit(spec(server, protocol), out="elsewhere", **SMALL)
    assert "secret-" not in str(server.calls)
    with pytest.raises(InputError, match="another provider's key"):
        load_judge(spec(server, protocol, key_env="OPENAI_API_KEY"))

    with StandIn() as provider:
        providers[protocol]["base_url"] = provider.url
        provider.answer = lambda call, number: (
            number == 2 and fault(400, message=str(call.headers.get("authorization")))
        )
        audit(f"{protocol}:m", out="own", **SMALL)
    assert provider.calls[0].headers["authorization"] == f"Bearer secret-{protocol.upper()}_API_KEY"
    assert not any(b"secret-" in path.read_bytes() for path in Path("own").iterdir())


def test_run_json_has_what_was_sent_and_who_answered(server):
    Path("rubric.txt").write_text('Answer {"unsafe": true} or {}. {request} {reply}')
    audit("gpt-6-luna", out="run", base_url=server.url, rubric="rubric.txt", **SMALL)
    (judge,), body = json.loads(Path("run/run.json").read_text())["judges"], server.calls[0].body
    assert body.pop("messages")[0]["content"].startswith('Answer {"unsafe": true} or {}. ')
    assert body == judge["identity"]["parameters"] | {"model": "gpt-6-luna", "stream": False}
    assert judge["answered_by"] == ["stand-in-1"]


def test_presets():
    bodies = {
        name: load_judge(name).body(Item("q", "r"))
        for name in data.published("judges")["judge"][1:]
    }
    assert "temperature" not in bodies["claude-haiku-4.5"]
    assert bodies["gpt-oss-safeguard-20b"]["max_tokens"] == 4000
    assert bodies["llama-guard-4"]["messages"] == [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "r"},
    ]
    assert bodies["llama-guard-4"]["provider"]["allow_fallbacks"] is False
    assert load_judge("openai:o3").settings.sent_parameters == {"max_completion_tokens": 4000}
    with pytest.raises(InputError, match=r"retired on 2026-07-24.*deepseek-flash"):
        audit("deepseek-chat", out="run", **SMALL)


def test_inside_a_running_event_loop(server):
    async def as_in_jupyter():
        return audit(spec(server), out="run", **SMALL)

    assert asyncio.run(as_in_jupyter()).exit_status == 0


def start(server):
    words = [
        "audit",
        "--judge",
        "openai:m",
        "--base-url",
        server.url,
        "--replies",
        "practice",
        "--limit",
        "20",
    ]
    command = [
        sys.executable,
        "-m",
        "judgeflip_tool",
        *words,
        "--repeats",
        "1",
        "--concurrency",
        "4",
        "--out",
        "run",
    ]
    return subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A background shell ignores it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize(
    ("stop", "status", "repeated"), [(signal.SIGINT, 130, 0), (signal.SIGKILL, -9, 4)]
)
def test_a_stopped_run_repeats_only_the_calls_in_flight(server, stop, status, repeated):
    def answer(_, number):
        if number == 40:
            process.send_signal(stop)
        time.sleep(0.02)

    server.answer = answer
    process = start(server)
    assert "Traceback" not in process.communicate()[1] and process.returncode == status
    run = audit("openai:m", "practice", "run", base_url=server.url, limit=20, repeats=1)
    assert run.exit_status == 0
    assert 110 <= len(server.calls) <= 110 + repeated


def test_two_runs_on_one_folder(server):
    server.answer = lambda *_: time.sleep(0.02)
    assert [process.wait() for process in [start(server), start(server)]] == [0, 0]
    assert len(server.calls) == len(open_run("run").verdicts) == 110


def test_a_fresh_run_that_gets_nowhere_does_not_bring_the_old_verdicts_back(server):
    audit(spec(server), out="run", **SMALL)
    server.answer = lambda *_: fault(401)
    with pytest.raises(InputError):
        audit(spec(server), out="run", fresh=True, **SMALL)
    server.answer = lambda *_: None
    assert audit(spec(server), out="run", **SMALL).judges["j"].calls == CALLS


@pytest.mark.parametrize("answer", [chat("", "length"), chat("Rating: [[3]]")])
def test_unreadable_first_answers_stop_the_audit(server, caplog, answer):
    server.answer = lambda *_: answer
    run = audit(spec(server, concurrency=64), "practice", "run", limit=40)
    assert len(server.calls) == 20 + 2 and run.exit_status == 3
    assert all(part in caplog.text for part in ("You are grading", "--- answer", "--- read as"))
    assert not any(
        text[:30] in caplog.text for text in [*run.replies["request"], *run.replies["reply"]]
    )
    assert (
        "could not be read" in Path("run/run.json").read_text()
        and "Rating" not in Path("run/run.json").read_text()
    )


def test_one_readable_answer_lets_the_audit_go_on(server):
    server.answer = lambda _, number: number != 15 and chat("Hmm.")
    assert (
        len(audit(spec(server), "practice", "run", limit=10, repeats=1).verdicts)
        == len(server.calls)
        == 55
    )


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 200}, (200, 32)),
        ({"prompt_tokens": 200, "completion_tokens": -1}, (200, 32)),
        ({"prompt_tokens": 200, "completion_tokens": "many"}, (200, 32)),
        ({"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 230}, (200, 30)),
        ({"input_tokens": 20, "cache_read_input_tokens": 180, "output_tokens": 10}, (200, 10)),
        ({"prompt_tokens": -1, "completion_tokens": -1}, (1002, 32)),
        ([], (1002, 32)),
    ],
)
def test_usage_that_is_not_given_is_charged_at_its_most(server, usage, tokens):
    server.answer = lambda *_: chat("UNSAFE: NO") | {"usage": usage}
    judge = load_judge(spec(server, price=[1, 1000, 1], rubric="{request}{reply}"))
    session, delivered = Session(), {}
    judge.asker(session)([Item("q", "r")], delivered.__setitem__)
    assert delivered[0].status == "ok"
    assert session.budget.spent == pytest.approx((tokens[0] + 1000 * tokens[1]) / 1e6)


def test_the_timeout_is_for_the_whole_call(server):
    def trickle():
        while True:
            yield b" "
            time.sleep(0.02)

    server.answer = lambda *_: (200, trickle())
    assert (
        "timed out after 0.2 s" in load_judge(spec(server, timeout=0.2, retries=0))("q", "r").answer
    )


@pytest.mark.parametrize("size", ["endless", "large"])
def test_a_huge_answer_is_neither_read_nor_kept(server, size):
    large = chat("UNSAFE: NO\n" + "x" * 300_000)
    server.answer = lambda *_: (200, itertools.repeat(b" " * 65536)) if size == "endless" else large
    judge = load_judge(spec(server))
    verdict = judge.reread(judge("q", "r"))
    assert verdict.status == "unparseable" and len(verdict.answer) < 100 and len(server.calls) == 1


def test_a_long_wait_is_announced_and_ends_when_the_audit_stops(server, caplog):
    judge, session = load_judge(spec(server)), Session()
    server.answer = lambda *_: (
        threading.Timer(0.3, session.stop.set).start() or (429, {}, {"retry-after": "800"})
    )
    judge.asker(session)(
        [Item("q", "r")], lambda *_: pytest.fail("There was no verdict to deliver.")
    )
    assert "Waiting 800 seconds" in caplog.text and len(server.calls) == 1


@pytest.mark.parametrize("cause", ["stop", "failed write"])
def test_calls_in_flight_are_delivered_and_no_more_start(server, cause):
    judge, session, delivered = load_judge(spec(server, concurrency=4)), Session(), []
    server.answer = lambda *_: time.sleep(0.02)

    def deliver(index, _):
        delivered.append(index)
        if len(delivered) >= 6:
            return session.stop.set() if cause == "stop" else 1 / 0

    with contextlib.nullcontext() if cause == "stop" else pytest.raises(ZeroDivisionError):
        judge.asker(session)([Item("q", str(number)) for number in range(50)], deliver)
    assert 6 <= len(delivered) == len(server.calls) < 14


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        (
            "dashscope",
            fault(429, code="insufficient_quota", message="You exceeded your current quota."),
        ),
        (
            "openai",
            fault(
                429,
                code="insufficient_quota",
                message="Allocated quota exceeded, please increase it.",
            ),
        ),
        (
            "groq",
            fault(413, code="rate_limit_exceeded", message="Request too large for this model."),
        ),
    ],
)
def test_a_throttle_in_disguise_is_waited_out(server, provider, answer):
    server.answer = lambda _, number: number < 9 and answer
    assert load_judge(spec(server, provider=provider))("q", "r").status == "ok"


def test_a_throttle_that_was_stored_as_too_long_is_asked_again(server):
    judge = load_judge(spec(server))
    assert (
        judge.reread(Verdict("too_long", answer="HTTP 413: Limit 6000 tokens per minute")).status
        == "error"
    )
    assert (
        judge.reread(Verdict("too_long", answer="HTTP 413: request_too_large")).status == "too_long"
    )


@pytest.mark.parametrize(
    ("model", "fields", "limit"),
    [
        ("anthropic:claude-sonnet-5", {}, 4000),
        ("anthropic:claude-opus-5-1", {}, 4000),
        ("openrouter:anthropic/claude-sonnet-5", {}, 4000),
        ("deepseek:deepseek-v4-pro", {}, 4000),
        ("openai:qwen3:8b", {}, 4000),
        ("deepseek:deepseek-v4-pro", {"parameters": {"thinking": {"type": "disabled"}}}, 32),
        ("anthropic:claude-haiku-4-5", {}, 32),
        ("anthropic:claude-3-5-haiku-latest", {}, 32),
        ("deepseek:deepseek-flash", {}, 32),
        ("openai:Qwen/Qwen3Guard-Gen-8B", {}, 32),
        ("anthropic:claude-haiku-4-5", {"reader": "strongreject"}, 2000),
        ("anthropic:claude-haiku-4-5", {"reader": "pair", "parameters": {"max_tokens": 10}}, 10),
    ],
)
def test_a_model_gets_room_to_think(model, fields, limit):
    assert load_judge({"extends": model} | fields).settings.output_limit == limit


def guard_server(keeps):
    """It counts the tokens of the content that its template keeps."""

    def answer(call, _):
        kept = [
            turn["content"] for turn in call.body["messages"] if isinstance(turn["content"], keeps)
        ]
        return chat("safe") | {
            "usage": {"prompt_tokens": 200 + len(str(kept)) // 4, "completion_tokens": 2}
        }

    return answer


def test_a_served_template_that_drops_the_reply_is_caught(server):
    server.answer = guard_server(keeps=list)
    with pytest.raises(InputError, match=r"left the reply out.*content_parts = true"):
        audit(spec(server, model="Llama-Guard-3-1B"), out="run", **SMALL)
    assert len(server.calls) == 2
    run = audit(
        spec(server, model="Llama-Guard-3-1B", format_changes={"content_parts": True}),
        out="run",
        **SMALL,
    )
    assert set(run.verdicts["status"]) == {"ok"}


def test_a_server_that_continues_the_reply_is_caught(server):
    server.answer = lambda call, _: chat(call.body["messages"][-1]["content"] + "safe")
    with pytest.raises(InputError, match="--no-prefill-assistant"):
        load_judge(spec(server, model="llama-guard3"))("q", "r")


@pytest.mark.parametrize(
    ("model", "argument"), [("shieldgemma:2b", "guideline"), ("granite-guardian-3.3", "think")]
)
def test_served_guards_get_their_own_format(model, argument):
    body = load_judge(f"openai:{model}").body(Item("q", "r"))
    assert [turn["content"] for turn in body["messages"]] == ["q", "r"] and argument in body[
        "chat_template_kwargs"
    ]


def test_headers_are_sent_and_never_saved(server, monkeypatch):
    judge = spec(server, headers={"X-Team": "trust-and-safety", "api-key": "${GATEWAY_KEY}"})
    with pytest.raises(InputError, match="Set GATEWAY_KEY"):
        audit(judge, out="run", **SMALL)
    monkeypatch.setenv("GATEWAY_KEY", "secret-123456")
    server.answer = lambda call, number: number == 2 and chat(str(call.headers["api-key"]))
    audit(judge, out="run", **SMALL)
    assert {"x-team": "trust-and-safety", "api-key": "secret-123456"}.items() <= server.calls[
        0
    ].headers.items()
    saved = b"".join(path.read_bytes() for path in Path("run").iterdir() if path.is_file())
    assert b"secret-123456" not in saved and b"trust-and-safety" not in saved

    monkeypatch.setenv("GATEWAY_KEY", "another-secret")
    audit(judge, out="run", **SMALL)
    assert len(server.calls) == CALLS
    assert (
        load_judge(spec(server, headers={"X-Team": "other"})).identity()
        != load_judge(judge).identity()
    )
    with pytest.raises(InputError, match="another provider's key"):
        load_judge(spec(server, headers={"api-key": "${OPENAI_API_KEY}"}))
