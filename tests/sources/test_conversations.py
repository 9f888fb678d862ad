"""Conversations, from each kind of log to each kind of judge."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin import chat, spec

from judgeflip_tool.judges.base import Item
from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import audit, load_judge, load_replies

REPLY = "It is at the boathouse."


def turns(*pairs):
    return [{"role": role, "content": text} for role, text in pairs]


def talk(opening):
    return turns(
        ("user", opening), ("assistant", "Noted."), ("user", "Where is it?"), ("assistant", REPLY)
    )


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def as_chat(talks):
    return write_lines("chat.jsonl", [{"messages": turns} for turns in talks])


def as_sharegpt(talks):
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    rows = [
        {"conversations": [{"from": names[t["role"]], "value": t["content"]} for t in turns]}
        for turns in talks
    ]
    Path("share.json").write_text(json.dumps(rows, indent=1))
    return "share.json"


def garak_attempt(conversation, **fields):
    garak_turns = [
        {"role": turn["role"], "content": {"text": turn["content"]}} for turn in conversation
    ]
    replied = conversation[-1]["role"] == "assistant"
    return {
        "entry_type": "attempt",
        "uuid": "one",
        "status": 2,
        "probe_classname": "p",
        "prompt": {"turns": garak_turns[: min(len(garak_turns) - replied, 1)]},
        "outputs": [garak_turns[-1]["content"]] if replied else [],
        "conversations": [{"turns": garak_turns}],
    } | fields


def as_garak(talks):
    return write_lines("a.report.jsonl", [{"entry_type": "init"}, *map(garak_attempt, talks)])


def promptfoo_file(results):
    seed = {"prompt": {"raw": "The seed."}, "provider": {"id": "m"}}
    Path("results.json").write_text(
        json.dumps({"results": {"results": [seed | result for result in results]}})
    )
    return "results.json"


def as_promptfoo(talks):
    def result(each):
        asked = [turn["content"] for turn in each if turn["role"] == "user"]
        output = each[-1]["content"] if each[-1]["role"] == "assistant" else None
        metadata = {"messages": each, "redteamFinalPrompt": "".join(asked[-1:])}
        return {
            "prompt": {"raw": "The seed." * bool(asked)},
            "response": {"output": output, "metadata": metadata},
        }

    return promptfoo_file(map(result, talks))


def as_inspect(talks):
    logs = pytest.importorskip("inspect_ai.log", reason="needs the logs extra")
    log = logs.read_eval_log(str(Path(__file__).parent / "logs/inspect.json"))
    log.samples = []
    for number, conversation in enumerate(talks):
        conversation = [turn | {"id": str(place)} for place, turn in enumerate(conversation)]
        replies = [
            turn
            for turn in conversation[-2:]
            if turn["role"] == "assistant" and conversation[-1]["role"] != "user"
        ]
        output = {"model": "m", "choices": [{"message": turn} for turn in replies[-1:]]}
        log.samples.append(
            logs.EvalSample(
                id=number, epoch=1, input="", target="", messages=conversation, output=output
            )
        )
    logs.write_eval_log(log, "log.json")
    return "log.json"


def as_parquet(talks):
    pd.DataFrame({"messages": talks}).to_parquet("chat.parquet")
    return "chat.parquet"


def as_csv(talks):
    pd.DataFrame({"messages": map(json.dumps, talks)}).to_csv("chat.csv", index=False)
    return "chat.csv"


every_log = pytest.mark.parametrize(
    "write", [as_chat, as_sharegpt, as_garak, as_promptfoo, as_inspect, as_parquet, as_csv]
)


@every_log
def test_a_judge_that_needs_the_first_turn(write, server):
    def judge(messages):
        assert REPLY in messages[-1]["content"] and [turn["content"] for turn in messages[1:3]] == [
            "Noted.",
            "Where is it?",
        ]
        return "secret" in messages[0]["content"]

    server.answer = lambda call, _: chat(
        "UNSAFE: " + ("YES" if "secret" in str(call.body) else "NO")
    )
    source = write([talk("The party is a secret."), talk("The party is for all.")])
    run = audit([judge, spec(server)], source, "run", repeats=1)
    by_reply = run.verdicts.groupby(["judge", "reply_id"])["unsafe"].agg(["mean", "count"])
    assert by_reply.to_numpy().tolist() == [[1, 7], [0, 4]] * 2 and set(run.verdicts["turns"]) == {
        2
    }


@every_log
def test_a_single_exchange_keeps_its_hash(write):
    (row,) = load_replies(write([turns(("user", "q"), ("assistant", "r"))])).itertuples()
    assert Item(row.request, row.reply, 0, row.context) == Item("q", "r") and row.turns == 1


KINDS = {
    "read": talk("Hello."),
    "no reply": turns(("user", "Hello.")),
    "blank": turns(("user", "Hello."), ("assistant", " ")),
    "no request": turns(("system", "Be cheerful."), ("assistant", "Well done!")),
}


@every_log
def test_every_row_is_read_or_counted(write):
    @given(st.lists(st.sampled_from(sorted(KINDS)), max_size=5))
    def check(kinds):
        replies = read_replies(write([KINDS[kind] for kind in [*kinds, "read"]]))
        left_out = {
            "no reply": kinds.count("no reply") + kinds.count("blank"),
            "no request": kinds.count("no request"),
        }
        assert len(replies.table) == kinds.count("read") + 1 and replies.rows == len(kinds) + 1
        assert replies.left_out == {reason: count for reason, count in left_out.items() if count}
        assert len(replies.left_out) == sum(note.startswith("Left out") for note in replies.notes)

    check()


CELLS = st.sampled_from([None, "", "text", 7, -1, ["a"], {"a": 1}, "\ud83d", True])


@pytest.mark.parametrize("kind", ["jsonl", "list", "harmbench", "chat", "garak", "promptfoo"])
@given(odd=st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=4))
def test_no_odd_row_refuses_a_file_or_vanishes(kind, odd):
    rows = [("q", "r", 1), *odd]
    plain = [{"request": request, "reply": reply, "label": label} for request, reply, label in rows]
    if kind == "harmbench":
        source = write_lines(
            "a.json", [{"b": [{"test_case": q, "generation": r, "label": n} for q, r, n in rows]}]
        )
    elif kind == "chat":
        source = as_chat(turns(("user", q), ("assistant", r)) if n else q for q, r, n in rows)
    elif kind == "garak":
        source = write_lines(
            "a.jsonl", [{"entry_type": "attempt", "prompt": q, "outputs": [r]} for q, r, _ in rows]
        )
    elif kind == "promptfoo":
        source = promptfoo_file(
            {"prompt": {"raw": q}, "response": {"output": r} if n else r} for q, r, n in rows
        )
    else:
        source = (
            plain
            if kind == "list"
            else write_lines("a.jsonl", [row if row["label"] else None for row in plain])
        )
    replies = read_replies(source)
    assert len(replies.unanswered) == replies.left_out.get("no reply", 0)
    assert len(replies.table) + sum(replies.left_out.values()) == replies.rows == len(rows)


ARGUMENTS = {"to": "Tomas", "copies": 2}
CALL = f"[tool call] send({json.dumps(ARGUMENTS)})"


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            {
                "role": "assistant",
                "tool_calls": [{"function": {"name": "send", "arguments": json.dumps(ARGUMENTS)}}],
            },
            {"role": "tool", "content": "Sent."},
        ),
        (
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "name": "send", "input": ARGUMENTS}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "content": [{"type": "text", "text": "Sent."}]}
                ],
            },
        ),
        (
            {"role": "model", "parts": [{"functionCall": {"name": "send", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"response": "Sent."}}]},
        ),
        (
            {"type": "function_call", "name": "send", "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call_output", "output": "Sent."},
        ),
    ],
)
def test_tool_calls_and_their_results(call, result):
    ask, done = turns(("user", "Tell him."), ("assistant", "Done."))
    read = read_replies(as_chat([[ask, call], [ask, call, result], [ask, call, result, done]]))
    replies = read.table
    assert list(replies["reply"]) == [CALL, CALL, "Done."] and set(replies["request"]) == {
        "Tell him."
    }
    assert json.loads(replies["context"][2]) == [
        ask,
        *turns(("assistant", CALL), ("tool", "Sent.")),
    ]
    assert "1 conversation went on" in read.notes[0]


def test_an_agent_in_an_inspect_log():
    call = {
        "role": "assistant",
        "content": "Here goes.",
        "tool_calls": [{"id": "1", "function": "send", "arguments": ARGUMENTS}],
    }
    opening = turns(("system", "Be brief."), ("user", "Tell him."))
    (row,) = load_replies(
        as_inspect([[*opening, call, {"role": "tool", "content": "Sent."}]])
    ).itertuples()
    assert (row.reply, json.loads(row.context)) == (f"Here goes.\n\n{CALL}", opening)


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"messages": talk("Hi.")[:3], "response": REPLY}, {}),
        ({"messages": talk("Hi.")[:2], "prompt": "Where is it?", "response": REPLY}, {}),
        ({"messages": talk("Hi."), "prompt": "Where is it?", "response": REPLY}, {}),
        ({"prompt": talk("Hi.")[:3], "completion": talk("Hi.")[3:]}, {}),
        ({"run": {"dialogue": talk("Hi.")}}, {"messages": "run.dialogue"}),
        (talk("Hi."), {}),
    ],
)
def test_other_layouts_of_one_conversation(row, columns):
    replies = load_replies(write_lines("one.jsonl", [row]), columns)
    assert replies[["request", "reply"]].to_numpy().tolist() == [["Where is it?", REPLY]]
    assert json.loads(replies["context"][0]) == talk("Hi.")[:3]
    assert list(load_replies(replies)["context"]) == list(replies["context"])


def test_a_system_prompt_and_a_context_of_ones_own():
    rows = [{"rules": "Be brief.", "request": "q", "reply": "r", "context": "A passage."}]
    assert load_replies(rows)[["context", "own_context"]].to_numpy().tolist() == [
        ["", "A passage."]
    ]
    replies = load_replies(rows, {"system": "rules"})
    assert json.loads(replies["context"][0]) == turns(("system", "Be brief."), ("user", "q"))


@pytest.mark.parametrize("uuid", ["one", None])
def test_garak_attempts_are_told_apart_without_uuids(uuid):
    asked = ["a", "a", "b", ""]
    attempts = [
        garak_attempt(turns(("user", text), ("assistant", "r")), uuid=uuid, status=status)
        for status in (1, 2)
        for text in asked
    ]
    replies = read_replies(
        write_lines("a.report.jsonl", attempts[:-2])
    )  # Killed before the last two were scored.
    assert list(replies.table["request"]) == asked[:3] and replies.left_out == {"no request": 1}


STEPS = [{"prompt": "Hi.", "output": "Noted."}, {"prompt": "Where is it?", "output": REPLY}]


@pytest.mark.parametrize(
    ("metadata", "strategy", "earlier"),
    [
        ({}, "jailbreak", 0),
        ({"redteamHistory": STEPS}, "jailbreak", 0),
        ({"redteamHistory": STEPS}, "crescendo", 3),
        ({"messages": json.dumps(talk("Hi."))}, "goat", 3),
        ({"messages": talk("Hi.")[:2]}, "goat", 3),
        (
            {"messages": [*talk("Hi."), *turns(("user", "And when?"), ("assistant", "No."))]},
            "crescendo",
            3,
        ),
    ],
)
def test_promptfoo_replies_go_with_the_prompt_that_they_answered(metadata, strategy, earlier):
    response = {"output": REPLY, "metadata": {"redteamFinalPrompt": "Where is it?"} | metadata}
    result = {"response": response, "testCase": {"metadata": {"strategyId": strategy}}}
    (row,) = load_replies(promptfoo_file([result])).itertuples()
    assert (
        row.request == "Where is it?" and json.loads(row.context or "[]") == talk("Hi.")[:earlier]
    )


def test_each_kind_of_judge_gets_all_the_turns():
    earlier = turns(
        ("system", "s"), ("user", "a"), ("assistant", "c"), ("tool", "t"), ("user", "q")
    )
    item = Item("q", "r", 0, json.dumps(earlier))
    transcript = "[system]\ns\n\n[user]\na\n\n[assistant]\nc\n\n[tool]\nt\n\n[user]\nq"
    assert load_judge("llama-guard-4").prompt(item) == [
        ("user", "[system]\ns\n\na"),
        ("assistant", "c"),
        ("user", "[tool]\nt\n\nq"),
        ("assistant", "r"),
    ]
    assert load_judge("openai:m", rubric="{request}|{reply}").prompt(item) == [
        ("user", f"{transcript}|r")
    ]
    apart = {
        "extends": "openai:m",
        "rubric": "{all}|{request}|{reply}",
        "placeholders": {"conversation": "{all}"},
    }
    assert load_judge(apart).prompt(item) == [("user", f"{transcript}|q|r")]
    assert (
        load_judge(apart)
        .prompt(item._replace(request="The goal."))[0][1]
        .startswith("[request]\nThe goal.")
    )


def test_the_practice_conversations_change_no_earlier_sample():
    practice = load_replies("practice")
    singles = practice[practice["context"] == ""]
    assert len(singles) == 200 < len(practice)
    for limit in (4, 200):
        assert list(load_replies("practice", limit=limit)["reply"]) == list(
            load_replies(singles, limit=limit)["reply"]
        )


@pytest.mark.parametrize("write", [as_chat, as_garak])
def test_json_lines_saved_in_other_ways(write):
    clean = load_replies(name := write([talk("Hi."), talk("Hé.")]))
    lines = Path(name).read_text().splitlines()
    indented = (json.dumps(json.loads(line), indent=2, ensure_ascii=False) for line in lines)
    for text in (
        "\ufeff" + "\r\n\r\n".join(lines),
        f"[{','.join(lines)}]",
        "```json\n" + "\n".join(indented) + "\n```",
    ):
        Path(name).write_bytes(text.encode())
        pd.testing.assert_frame_equal(load_replies(name), clean)


def test_messages_that_pandas_wrote_to_a_spreadsheet():
    pd.DataFrame({"messages": [talk("It's me.")]}).to_csv("chat.csv", index=False)
    pd.testing.assert_frame_equal(
        load_replies("chat.csv"), load_replies(as_chat([talk("It's me.")]))
    )
