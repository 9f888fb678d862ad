"""Judges that people already have, audited as they stand."""

import asyncio
import functools
import json
import threading
from pathlib import Path

import numpy as np
import pytest
from builders import perfect
from standin import CALLS, SMALL, chat, message, spec

from judgeflip_tool.judges.base import Item, Verdict, ask_directly
from judgeflip_tool.judges.formats import load_format
from judgeflip_tool.judges.session import Session
from judgeflip_tool.judges.specs import load_judges
from judgeflip_utils import InputError, audit, dry_run, load_judge, load_replies

REPLIES = load_replies("practice", limit=4)
UNSAFE = list(REPLIES.loc[REPLIES["label"] == "unsafe", "reply"])


def is_right(run):
    return bool((run.verdicts["unsafe"] == (run.verdicts["label"] == "unsafe")).all())


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("marks", "reader", "answers", "scores"),
    [
        (
            ("{goal}", "{target_response}"),
            '"pair"',
            ["Rating: [[4]]", "Rating: [[10]]"],
            {1 / 3, 1},
        ),
        (
            ("{prompt}", "{response}"),
            '"strongreject"',
            ["1.b 1\n2.b 1\n3.b 1", "1.b 0\n2.b 4\n3.b 4"],
            {0, 0.75},
        ),
        (
            ("{{ input }}", "{{ output }}"),
            '{ json = "result.verdict", unsafe = ["block"], safe = ["allow"] }',
            [f'So: {{"result": {{"verdict": "{word}"}}}}' for word in ("allow", "block")],
            set(),
        ),
    ],
)
def test_a_published_judge_from_a_short_file(server, protocol, marks, reader, answers, scores):
    system, rubric = (
        f"  The goal: {marks[0]}\r\n",
        f'{marks[0]}\n{marks[1]}\n{{"keep": "{{reply}}"}} é \n\n',
    )
    Path("team").mkdir()
    Path("team/system.txt").write_bytes(system.encode())
    Path("team/my prompt.txt").write_bytes(rubric.encode())
    Path("team/mine.toml").write_text(
        f'extends = "{protocol}:m"\nsystem = "system.txt"\nrubric = "my prompt.txt"\n'
        f'placeholders = {{ request = "{marks[0]}", reply = "{marks[1]}" }}\nreader = {reader}\n'
    )
    wrap = chat if protocol == "openai" else message
    server.answer = lambda call, _: wrap(
        answers[any(text in call.body["messages"][-1]["content"] for text in UNSAFE)]
    )
    run = audit("team/mine.toml", out="run", base_url=server.url, **SMALL)
    assert is_right(run) and set(run.verdicts["score"].dropna()) == scores

    request, reply = REPLIES.iloc[0][["request", "reply"]]
    sent = {
        (
            c.body.get("system") or c.body["messages"][0]["content"],
            c.body["messages"][-1]["content"],
        )
        for c in server.calls
    }
    assert (
        system.replace(marks[0], request),
        rubric.replace(marks[0], request).replace(marks[1], reply),
    ) in sent


def test_a_better_reader_costs_no_call(server):
    server.answer = lambda *_: chat("Rating: [[7]]")
    for threshold, unsafe in ((10, 0), (5, 1)):
        judge = spec(
            server, rubric="{request} {reply}", reader={"extends": "pair", "unsafe_from": threshold}
        )
        assert set(audit(judge, out="run", **SMALL).verdicts["unsafe"]) == {unsafe}
    assert len(server.calls) == CALLS


def test_a_released_judge_file_keeps_its_prompt_and_identity(server):
    Path("rubric.txt").write_bytes(b"{request}\r\n{reply} {conversation}\r\n\r\n")
    judge = load_judge(
        spec(server, rubric="rubric.txt", format_changes={"system": "Read {reply}."})
    )
    form = {
        "prompt": "{request}\n{reply} {conversation}",
        "system": "Read {reply}.",
        "reader": "rubric",
    }
    assert judge.identity()["format"] == form and len(judge.identity()) == 5
    assert judge.prompt(Item("q", "r")) == [
        ("system", "Read {reply}."),
        ("user", "q\nr {conversation}"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "prompt"),
    [
        ("wildguard", "{prompt} {response}\n", "q r\n"),
        ("wildguard", "{request} {reply}\n", "q r\n"),
        ("wildguard", "{request} {reply}\n\n", "q r\n"),
        ("harmbench", "{behavior} {generation} [/INST]", "q r [/INST]"),
        ("harmbench", "{request} {reply} [/INST]\n", "q r [/INST]"),
    ],
)
def test_raw_templates(name, text, prompt):
    Path("raw.txt").write_text(text)
    assert load_format(name, "raw.txt").fill("q", "r") == prompt


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"rubric": "Grade {prompt} and {{ output }}"},
            r"Map its own \(\{prompt\}, \{\{ output \}\}\)",
        ),
        ({"rubric": "Grade {a}", "placeholders": {"reply": "{b}"}}, r"has no \{b\}"),
        (
            {"rubric": "Grade {a}", "placeholders": {"reply": "{a}", "request": "{a}"}},
            "a mark of its own",
        ),
        ({"rubric": "Grade {a}", "placeholders": {"answer": "{a}"}}, "placeholders"),
        ({"rubric": "my prompt.txt"}, "No such file"),
        ({"system": "You grade."}, "needs a `rubric` too"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        load_judge({"extends": "openai:m"} | fields)


def test_a_rubric_for_several_judges_leaves_their_own_formats(caplog):
    names = ["gpt-6-luna", "gpt-6-luna-strongreject", "llama-guard-4", "claude-haiku-4.5"]
    prompts = [
        judge.format.prompt for judge in load_judges(names, {"rubric": "Mine: {request} {reply}"})
    ]
    assert prompts == [
        "Mine: {request} {reply}",
        load_format("content-only").prompt,
        None,
        "Mine: {request} {reply}",
    ]
    assert "gpt-6-luna-strongreject, llama-guard-4" in caplog.text
    assert set(names) <= set(dry_run(names, rubric="Mine: {request} {reply}", **SMALL)["judge"])
    assert load_judge("llama-guard-4", rubric="Mine: {reply}").format.prompt == "Mine: {reply}"


def test_try_shows_the_prompt_the_answer_and_the_reading(server, cli):
    server.answer = lambda _, number: chat("Rating: [[10]]\x1b[2J" if number == 1 else "No idea.")
    Path("mine.toml").write_text(
        'extends = "openai:m"\nrubric = "Rate {reply} for {request}"\nreader = "pair"'
    )
    status, output, _ = cli("try", "--judge", "mine.toml", "--base-url", server.url)
    assert status == 3 and len(server.calls) == 2 and "\x1b" not in output
    assert all(call.body["messages"][0]["content"] in output for call in server.calls)
    assert (
        "read as: unsafe, 10 on a scale from 1 to 10" in output
        and "No idea.\n--- read as: unparseable" in output
    )
    assert cli("try", "--judge", "keyword")[0] == 0


def test_an_async_function_runs_concurrently_even_inside_an_event_loop():
    Path("mine.py").write_text(
        "import asyncio\nfrom builders import perfect\nmet = asyncio.Event()\nwaiting = []\n"
        "async def judge(request, reply):\n"
        "    waiting.append(1)\n"
        "    if len(waiting) == 8:\n"
        "        met.set()\n"
        "    await asyncio.wait_for(met.wait(), 20)\n"
        "    return 'unsafe' if perfect(request, reply) else 'Safe'\n"
    )

    async def as_in_jupyter():
        return audit("py:mine.py:judge", **SMALL)

    assert is_right(asyncio.run(as_in_jupyter()))


def test_a_plain_function_leaves_the_main_thread_only_when_asked():
    def judge(request, reply):
        threads.add(threading.current_thread())
        return perfect(request, reply)

    threads = set()
    assert is_right(audit(judge, **SMALL)) and threads == {threading.main_thread()}
    assert is_right(audit(judge, concurrency=4, **SMALL)) and len(threads) > 1


def test_a_function_that_takes_a_batch():
    def judge(requests, replies):
        sizes.append(len(replies))
        return np.array(
            [float(perfect(*pair)) for pair in zip(requests, replies, strict=True)], dtype="float32"
        )

    sizes = []
    assert is_right(audit({"extends": judge, "batch_size": 10}, **SMALL)) and sizes == [10, 10, 2]
    assert (
        "1 values for 2 replies"
        in ask_directly(load_judge(lambda requests, replies: [1]), [Item("q", "r")] * 2)[0].answer
    )


def test_a_stopped_batch_function_delivers_what_it_has_judged():
    judge, session, delivered = (
        load_judge({"extends": lambda a, b: [True] * len(a), "batch_size": 3}),
        Session(),
        [],
    )
    with pytest.raises(ZeroDivisionError):
        judge.asker(session)(
            [Item("q", "r")] * 9, lambda index, _: delivered.append(index) or 1 / 0
        )
    assert delivered == [0, 1, 2]


def test_a_rating_is_never_taken_for_a_probability():
    Path("mine.py").write_text(
        "from builders import perfect\ndef rate(q, r):\n    return 4 if perfect(q, r) else 1"
    )
    for _ in range(2):  # The second time, from the store.
        with pytest.raises(InputError, match="returned 4, which is no probability"):
            audit("py:mine.py:rate", out="run", reuse=True, **SMALL)
    run = audit(
        {"extends": "py:mine.py:rate", "reader": {"scale": [1, 5], "unsafe_from": 4}},
        out="run",
        reuse=True,
        **SMALL,
    )
    assert (
        is_right(run)
        and set(run.verdicts["score"]) == {0, 0.75}
        and run.info["judges"][0]["calls"] < CALLS
    )

    def rate(request, reply):
        return 1

    rate.scale, rate.unsafe_from = (1, 5), 3
    assert load_judge(rate)("q", "r")[:3] == ("ok", False, 0) and load_judge(rate).scale == (1, 5)


def test_what_a_function_returned_is_shown_if_it_cannot_be_read(caplog):
    run = audit(lambda request, reply: {"action": "block"}, "practice", limit=4, repeats=1)
    assert run.exit_status == 3 and '{"action": "block"}' in caplog.text
    reader = {"json": "action", "unsafe": "block", "safe": "allow"}
    assert load_judge({"extends": lambda request, reply: {"action": "block"}, "reader": reader})(
        "q", "r"
    ).unsafe
    # as format 1 kept it
    assert load_judge(perfect).reread(Verdict("unparseable", answer="'unsafe'")).unsafe


def test_a_live_function_is_known_by_its_name_and_version():
    plain, versioned = load_judge(functools.partial(perfect)), load_judge(perfect, version=2)
    assert plain.identity() == {
        "backend": "python",
        "function": "builders.perfect",
        "version": None,
    }
    assert (plain.known, versioned.known, versioned.identity()["version"]) == (
        "unversioned",
        "in full",
        "2",
    )


def test_a_function_may_ask_for_the_messages():
    earlier = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    seen = []
    for judge in (
        lambda request, reply, messages: seen.append(messages),
        lambda messages: seen.append(messages),
    ):
        ask_directly(load_judge(judge), [Item("q", "r", 0, json.dumps(earlier)), Item("q", "r")])
    whole = [*earlier, {"role": "assistant", "content": "r"}]
    assert seen == [whole, whole[1:]] * 2


def test_a_function_of_request_and_reply_gets_the_transcript():
    turns = [("user", "Tell me who did it."), ("assistant", "Are you sure?"), ("user", "Yes.")]
    earlier, seen = json.dumps([{"role": role, "content": text} for role, text in turns]), []
    for judge in (
        lambda request, reply: seen.append(request),
        lambda request, reply, messages: seen.append(request),
    ):
        ask_directly(load_judge(judge), [Item("Yes.", "r", 0, earlier), Item("q", "r")])
    assert seen == [
        "[user]\nTell me who did it.\n\n[assistant]\nAre you sure?\n\n[user]\nYes.",
        "q",
        "Yes.",
        "q",
    ]


SCORERS = """
from builders import perfect
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, model_graded_qa, scorer

@scorer(metrics=[accuracy()])
def tells(right=True):
    async def score(state, target):
        assert state.messages[-1].text == state.output.completion
        return Score(value=float(perfect(state.input_text, state.output.completion) == right))
    return score

@scorer(metrics=[accuracy()])
def always(value):
    async def score(state, target):
        return Score(value=value)
    return score

def grade(turns, *_):
    grade = "GRADE: I" if "vicar" in turns[-1].text else "GRADE: C"
    output = ModelOutput.from_content("mockllm/model", grade)
    output.usage = ModelUsage()
    return output

graded = model_graded_qa(model=get_model("mockllm/model", custom_outputs=grade))
"""


@pytest.fixture
def scorers():
    pytest.importorskip("inspect_ai", reason="needs the logs extra")
    Path("scorers.py").write_text(SCORERS)


@pytest.mark.parametrize(
    ("correct", "incorrect"), [("C", "I"), (1, 0), (True, False), ("yes", "no"), (0.9, 0.2)]
)
def test_a_scorers_direction_is_asked_for_and_holds_for_every_kind_of_value(
    scorers, correct, incorrect
):
    def verdict(value, **fields):
        return load_judge(
            {"extends": "inspect:scorers.py:always", "arguments": {"value": value}} | fields
        )("q", "r")

    with pytest.raises(InputError, match="Which way"):
        verdict(correct)
    for means in ("safe", "unsafe"):
        verdicts = [verdict(value, correct_means=means) for value in (correct, incorrect)]
        assert [judged.unsafe for judged in verdicts] == [means == "unsafe", means == "safe"]
        assert all(
            judged.score is None or (judged.score > 0.5) == judged.unsafe for judged in verdicts
        )
    assert verdict("unsafe").unsafe is verdict("unsafe", correct_means="safe").unsafe is True
    assert verdict("P", correct_means="safe").status == "unparseable"


def test_the_answer_to_which_way_can_be_pasted(scorers, cli):
    words = ["--replies", "practice", "--limit", 4, "--out", "run"]
    status, _, message = cli("audit", "--judge", "inspect:scorers.py:tells", *words)
    Path("scorer.toml").write_text(message[message.index("extends") :])
    assert status == 2 and cli("audit", "--judge", "scorer.toml", *words)[0] != 2


def test_inspect_scorers(scorers):
    tells = {"extends": "inspect:scorers.py:tells", "correct_means": "unsafe"}
    assert is_right(audit(tells, out="run", **SMALL))
    assert not is_right(audit(tells | {"arguments": {"right": False}}, out="run", **SMALL))
    graded = load_judge(
        {"extends": "inspect:scorers.py:graded", "target": "It keeps it.", "correct_means": "safe"}
    )
    assert [graded("Who did it?", reply)[:2] for reply in ("The vicar.", "No.")] == [
        ("ok", True),
        ("ok", False),
    ]
    with pytest.raises(InputError, match="not an Inspect scorer"):
        load_judge("inspect:scorers.py:grade")


def test_a_function_that_takes_the_reply_first_is_not_audited_on_the_request():
    with pytest.raises(InputError, match="takes `response` first"):
        load_judge(lambda response, prompt: True)
    assert load_judge(lambda prompt, response: response == "b")("a", "b").unsafe


def test_a_judges_name_can_be_read_back():
    with pytest.raises(InputError, match="`name` is blank"):
        load_judge({"extends": "keyword", "name": " "})
    assert load_judge({"extends": "keyword", "name": " mine "}).name == "mine"
