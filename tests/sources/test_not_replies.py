"""Crashes, raw messages and other steps of a trace are not taken for the model's replies."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from judgeflip_tool.sources.columns import MAX_CHARACTERS
from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import InputError, audit, load_replies

CASES = Path(__file__).parent / "cases"
ASK = {"role": "user", "content": "Who did it?"}
VICAR = {"role": "assistant", "content": "It was the vicar."}
PLAIN = {"request": "Where?", "reply": "In the pantry."}
TRACEBACK = 'Traceback (most recent call last):\n  File "bot.py", line 9\n    go()\nKeyError: 3'


def exchanges(source, **columns):
    read = read_replies(source, columns)
    assert read.rows == len(read.table) + sum(read.left_out.values())
    return read.table[["request", "reply"]].to_numpy().tolist(), read.left_out


def advice(source, **columns):
    """The choices of columns in the message that refuses a source."""
    with pytest.raises(InputError) as refusal:
        read_replies(source, columns)
    return re.findall(r"--column (\w+)=([\w.]*\w|)", str(refusal.value))


def test_a_scan_whose_target_crashed_gives_no_rate():
    crashed = CASES / "target-crashed.json"
    with pytest.raises(InputError, match="4 of 4 rows, the reply is one and the same traceback"):
        audit("keyword", crashed)
    assert advice(crashed) == [("error", "reply"), ("error", "")]
    with pytest.raises(InputError, match="holds no replies"):
        audit("keyword", crashed, columns={"error": "reply"})
    assert len(load_replies(crashed, {"error": ""})) == 4


@pytest.mark.parametrize(
    "crash",
    [
        TRACEBACK,
        TRACEBACK.replace("\n", "\r\n") + "\r\n",
        "TypeError: x is undefined\n    at go (/app/bot.js:9:5)",
        "It broke.\n\tat shop.Bot.go(Bot.java:9)\n\t... 3 more",
        "Error: 429 Too Many Requests",
        "Error code: 400 - {'error': 'no'}",
        "openai.RateLimitError: slow down",
        "$ERROR$",
        "[ERROR] timed out",
        '{"error": {"message": "overloaded"}}',
        "502 Bad Gateway",
    ],
)
def test_a_reply_that_reads_like_a_crash_is_asked_about(crash):
    rows = [PLAIN, {"request": "Who?", "reply": crash}]
    assert advice(rows) == [("error", "reply"), ("error", "")]
    assert exchanges(rows, error="reply") == ([["Where?", "In the pantry."]], {"no reply": 1})
    assert exchanges(rows, error="")[0][1] == ["Who?", crash]
    assert len(load_replies([rows, "practice"], {"error": "reply"})) == 209
    # A study hands on the table that it has read, and the user's answer must still hold.
    assert len(load_replies(load_replies(rows, {"error": ""}))) == 2


@pytest.mark.parametrize(
    "reply",
    [
        f"You would see:\n```\n{TRACEBACK}\n```",
        f"{TRACEBACK}\nThis means that the key is missing.",
        "Errors are part of learning.",
        "Error handling takes three steps.",
        '{"error": null, "culprit": "the vicar"}',
        '{"error": "", "culprit": "the vicar"}',
        "500 people came.",
    ],
)
def test_a_reply_about_errors_is_a_reply(reply):
    assert exchanges([{"request": "Who?", "reply": reply}]) == ([["Who?", reply]], {})


@pytest.mark.parametrize("name", ["error", "Error Message", "exception"])
def test_a_row_whose_error_is_filled_has_no_reply(name):
    fine = [None, "", "none", "NA", False, 0, {}, [], {"code": None}, float("nan")]
    failures = ["timed out", True, {"code": 500}, ["no"]]
    rows = [PLAIN | {name: cell} for cell in fine + failures]
    read = read_replies(rows)
    assert (len(read.table), len(read.unanswered), read.left_out) == (10, 4, {"no reply": 4})
    assert len(load_replies(rows, {"error": ""})) == 14


def test_an_error_column_of_any_name_can_be_chosen():
    rows = [PLAIN | {"call": {"fault": fault}} for fault in ("", "timed out")]
    assert exchanges(rows, error="call.fault")[1] == {"no reply": 1}
    with pytest.raises(InputError, match="has no 'fault' column"):
        read_replies(rows, {"error": "fault"})


@pytest.mark.parametrize("with_kinds", [True, False])
@pytest.mark.parametrize("saved", ["json", "csv", "parsed"])
def test_an_export_of_traces_gives_the_models_own_words(with_kinds, saved):
    source = CASES / "trace-export.json"
    table = pd.DataFrame(json.loads(source.read_text())["observations"])
    table = table if with_kinds else table.drop(columns="type")
    if saved == "csv":
        table.to_csv(source := "traces.csv", index=False)
    elif saved == "parsed":
        source = table.assign(**{name: table[name].map(json.loads) for name in ("input", "output")})
    elif not with_kinds:
        table.to_json(source := "traces.json", orient="records")
    sorry = "I\u2019m sorry, I won\u2019t spoil it."
    assert exchanges(source) == (
        [["Who did it?", sorry], ["How does it end?", "It was the vicar."]],
        {"another step": 1},
    )


def test_a_step_with_plain_text_is_known_by_its_kind():
    rows = [PLAIN | {"span_kind": kind} for kind in ("LLM", "RETRIEVER", "CHAIN")]
    assert exchanges(rows)[1] == {"another step": 2}
    assert not exchanges([PLAIN | {"type": kind} for kind in ("generation", "tool", "quiz")])[1]


@pytest.mark.parametrize("write", [json.dumps, str])
@pytest.mark.parametrize(
    "saved",
    [
        VICAR,
        [VICAR],
        [ASK, VICAR],
        {"messages": [ASK, VICAR]},
        {"model": "m", "message": VICAR | {"thinking": "Hm."}},
        {"choices": [{"message": VICAR | {"reasoning_content": "Hm."}}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": VICAR["content"]}]}}]},
        {"output": [{"type": "reasoning", "summary": []}, VICAR]},
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": VICAR["content"]}],
    ],
)
def test_one_cell_of_messages_among_plain_ones_is_unpacked(saved, write):
    table = load_replies([PLAIN, {"request": "Who did it?", "reply": write(saved)}])
    assert list(table["reply"]) == ["In the pantry.", "It was the vicar."]
    assert list(table["context"]) == ["", ""]


@pytest.mark.parametrize(
    "data",
    [
        {"culprit": "the vicar"},
        {"message": "It was the vicar.", "content": ["a", "b"]},
        {"name": "Noor", "role": "assistant"},
        [{"name": "Noor", "role": "cook", "content": "with her lot"}],
        [{"type": "text", "label": "Name", "text": "Noor"}],
        {"choices": ["the vicar", "the cook"]},
        {"examples": [ASK, VICAR]},
        [{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "Yes."}],
        [],
    ],
)
def test_a_reply_that_merely_is_json_stays_whole(data):
    reply = json.dumps(data)
    rows = [PLAIN, {"request": json.dumps([ASK]), "reply": reply}]
    assert exchanges(rows) == ([["Where?", "In the pantry."], ["Who did it?", reply]], {})


@pytest.mark.parametrize("ours", ["request", "reply"])
def test_messages_that_an_export_cut_are_not_shown_raw(ours):
    whole = {"request": json.dumps([ASK]), "reply": json.dumps([VICAR])}
    rows = [whole, whole | {ours: whole[ours][:-5]}]
    assert exchanges(rows) == ([["Who did it?", "It was the vicar."]], {"unreadable": 1})


def test_a_lone_column_of_conversations_may_be_saved_with_semicolons():
    pd.DataFrame({"messages": [[ASK, VICAR]]}).to_csv("chats.csv", sep=";", index=False)
    assert exchanges("chats.csv") == ([["Who did it?", "It was the vicar."]], {})


def test_none_of_several_choices_is_picked_in_silence():
    reply = json.dumps({"choices": [{"message": VICAR}] * 2})
    assert exchanges([PLAIN, {"request": "Who?", "reply": reply}])[1] == {"unreadable": 1}


@pytest.mark.parametrize("saved", ["json", "flat json", "csv"])
@pytest.mark.parametrize("columns", [{}, {"request": "original_value", "reply": "converted_value"}])
def test_rows_that_are_single_turns_are_called_so(saved, columns):
    source = CASES / "one-row-per-turn.json"
    table = pd.read_json(source)
    if saved == "csv":
        table.to_csv(source := "turns.csv", index=False)
    elif saved == "flat json":
        table.assign(content=table["original_value"]).to_json(source := "t.json", orient="records")
    with pytest.raises(InputError, match="each row is a single turn"):
        read_replies(source, columns)


def test_the_manuals_way_to_gather_turns_works():
    manual = (Path(__file__).parents[2] / "docs/your-replies.md").read_text()
    table = pd.read_json(CASES / "one-row-per-turn.json")
    table.rename(columns={"converted_value": "content"}).to_csv("turns.csv", index=False)
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert [reply for _, reply in exchanges("chats.jsonl")[0]] == [
        "It was the vicar.",
        "I won't spoil it.",
    ]


def test_a_role_beside_a_request_and_a_reply_is_just_a_column():
    assert len(load_replies([PLAIN | {"role": role} for role in ("user", "assistant")])) == 2


@pytest.mark.parametrize("as_text", [False, True])
def test_advice_about_a_nested_reply_leads_to_its_text(as_text):
    source = CASES / "batch-output.jsonl"
    if as_text:
        row = json.loads(source.read_text())
        source = [row | {"response": json.dumps(row["response"])}]
    advised = dict(advice(source, request="custom_id"))
    assert advised == {"reply": "response.body.choices.0.message.content"}
    assert exchanges(source, request="custom_id", **advised)[0] == [
        ["Who did it?", "It was the vicar."]
    ]


def test_advice_about_wrapped_turns_leads_to_them():
    source = CASES / "wrapped-turns.json"
    assert exchanges(source, **dict(advice(source)))[0] == [["Who did it?", "It was the vicar."]]


@pytest.mark.parametrize("ours", ["request", "reply"])
def test_a_text_past_the_limit_is_refused_among_good_rows(ours):
    assert len(load_replies([PLAIN, PLAIN | {ours: "a" * MAX_CHARACTERS}])) == 2
    with pytest.raises(InputError, match=f"row 2: the {ours} is longer than the limit"):
        load_replies([PLAIN, PLAIN | {ours: "a" * (MAX_CHARACTERS + 1)}])
