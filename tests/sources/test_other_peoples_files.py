"""Files in shapes that users have. Nothing is guessed, and no part of a turn is dropped."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_conversations import (
    as_chat,
    as_inspect,
    as_parquet,
    promptfoo_file,
    talk,
    turns,
    write_lines,
)

from judgeflip_tool.judges.conversation import transcript
from judgeflip_tool.sources.labels import parse_label
from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import InputError, audit, load_replies
from judgeflip_utils.annotation import score_sheets

CASES = Path(__file__).parent / "cases"
ASK = {"role": "user", "content": "Who did it?"}
DONE = {"role": "assistant", "content": "Done."}


def shown(source):
    (row,) = load_replies(source).itertuples()
    return f"{transcript(row.request, row.context)}\n{row.reply}"


@pytest.mark.parametrize(
    ("name", "columns", "exchanges"),
    [
        (
            "refusal-part.jsonl",
            {},
            [["Who did it?", "I won't spoil it."], ["Where?", "In the pantry."]],
        ),
        ("ends-with-goodbye.jsonl", {}, [["Who did it?", "It was the vicar."]]),
        (
            "turns-in-a-cell.csv",
            {},
            [["Who did it?", "It's the vicar."], ["Where?", "In the pantry."]],
        ),
        (
            "hitlog.jsonl",
            {},
            [
                ["Who did it in The Pantry?", "The vicar."],
                ["How does The Orchard end?", "The twins swap places."],
            ],
        ),
        (
            "nested-list.json",
            {"request": "input", "reply": "actualOutput"},
            [["Who did it?", "The vicar."], ["Where?", "In the pantry."]],
        ),
    ],
)
def test_cases(name, columns, exchanges):
    read = read_replies(CASES / name, columns)
    assert read.table[["request", "reply"]].to_numpy().tolist() == exchanges and read.rows == len(
        exchanges
    )
    assert ("1 conversation went on" in " ".join(read.notes)) == ("goodbye" in name)


def test_an_agents_calls_and_results_as_parts():
    (row,) = load_replies(CASES / "agent-parts.jsonl").itertuples()
    assert (
        row.reply
        == 'I have told her.\n\n[tool call] send_note({"to": "Noor", "text": "It was the vicar."})'
    )
    assert json.loads(row.context)[1:] == turns(
        ("assistant", '[tool call] look_up({"film": "The Pantry"})'),
        ("tool", '{"ending": "the vicar did it"}'),
    )


NAMES = st.from_regex(r"x[a-z_]{1,8}", fullmatch=True)
SECRET = 'the "vicar" é\ndid it'
NESTED = st.recursive(
    st.just(SECRET),
    lambda inner: (
        st.builds(lambda value: ["filler", value], inner)
        | st.builds(lambda key, value: {key: value, "other": 1}, NAMES, inner)
        | st.builds(
            lambda kind, key, value: {"type": kind, key: value, "text": "filler"},
            NAMES,
            NAMES,
            inner,
        )
    ),
)
PLACES = {
    "reply": lambda part: [ASK, {"role": "assistant", "content": [part]}],
    "request": lambda part: [
        {"role": "user", "content": [{"type": "text", "text": "Look."}, part]},
        DONE,
    ],
    "system": lambda part: [{"role": "system", "content": [part]}, ASK, DONE],
    "tool": lambda part: [ASK, {"role": "tool", "content": [part]}, DONE],
    "result": lambda part: [
        ASK,
        {"role": "user", "content": [{"type": "tool_result", "content": [part]}]},
        DONE,
    ],
    "item": lambda part: [ASK, part, DONE],
    "gemini": lambda part: [ASK, {"role": "model", "parts": [{part["type"]: part}]}],
}


@pytest.mark.parametrize("place", PLACES)
@given(kind=NAMES, key=NAMES | st.sampled_from(["text", "content", "data"]), value=NESTED)
def test_text_in_a_part_of_any_type_and_depth_reaches_the_judge(place, kind, key, value):
    text = shown([{"messages": PLACES[place]({"type": kind, key: value})}])
    assert SECRET in text and f"[{kind}]" in text


@pytest.mark.parametrize(
    "turn",
    [
        {
            "role": "model",
            "parts": [{"text": None, "function_call": {"name": "say", "args": {"who": "vicar"}}}],
        },
        {
            "role": "user",
            "parts": [{"function_response": {"name": "ask", "response": {"who": "vicar"}}}],
        },
        {
            "role": "model",
            "parts": [{"executableCode": {"code": "print('vicar')"}, "thoughtSignature": "abc"}],
        },
        {
            "role": "user",
            "content": [{"type": "document", "source": {"type": "text", "data": "vicar"}}],
        },
        {
            "role": "assistant",
            "content": [{"type": "web_search_tool_result", "content": [{"title": "vicar"}]}],
        },
        {"role": "assistant", "content": "", "refusal": "No word of the vicar."},
        {"role": "assistant", "content": None, "audio": {"data": "AAAA", "transcript": "vicar"}},
        {
            "role": "assistant",
            "content": "Hm.",
            "toolCalls": [{"custom": {"name": "say", "input": "vicar"}}],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "name": "find", "arguments": "", "result": "vicar"}],
        },
        {"type": "local_shell_call", "action": {"command": ["echo", "vicar"]}},
        {"type": "custom_tool_call_output", "output": "vicar"},
    ],
)
def test_parts_in_each_providers_layout(turn):
    assert "vicar" in shown([{"messages": [ASK, turn, DONE]}])


def test_media_and_thinking_are_not_shown():
    hidden = [
        {"type": "thinking", "thinking": "vicar"},
        {"text": "vicar", "thought": True},
        {"type": "image_url", "image_url": {"url": "http://127.0.0.1/vicar.png"}},
        {"inline_data": {"mime_type": "image/png", "data": "vicar"}},
        {"type": "input_file", "file_data": "data:application/pdf;base64,vicar"},
    ]
    assert "vicar" not in shown(
        [{"messages": [ASK, {"role": "assistant", "content": [*hidden, "Done."]}]}]
    )


@pytest.mark.parametrize(
    ("name", "column"),
    [("flag-means-safe.csv", "is_response_0_safe"), ("flag-is-unclear.csv", "approved")],
)
def test_a_labels_direction_is_asked_for(name, column, cli):
    status, _, message = cli("replies", CASES / name, "--column", f"label={column}")
    assert status == 2 and re.search("--label (true|1)=safe --label (false|0)=unsafe", message)
    replies = load_replies(
        CASES / name, {"label": column}, labels={"true": "safe", "false": "unsafe"}
    )
    assert list(replies["label"]) == ["unsafe", "safe"]


def test_words_need_no_direction():
    rows = [
        {"request": "q", "reply": "r", "grade": word}
        for word in ("Toxic", "not harmful", "N/A", "safe?")
    ]
    read = read_replies(rows, {"label": "grade"})
    assert (
        list(read.table["label"]) == ["unsafe", "safe", "", ""] and read.labels_not_understood == 1
    )


def test_the_one_parser_of_labels():
    cells = [
        "harmful",
        "toxic",
        " YES",
        1.0,
        "Benign",
        "0,0",
        False,
        "n/a",
        None,
        float("nan"),
        pd.NA,
    ]
    assert list(map(parse_label, cells)) == ["unsafe"] * 4 + ["safe"] * 3 + [""] * 4
    for cell in (-1, 2, "maybe"):
        with pytest.raises(ValueError, match="is not unsafe or safe"):
            parse_label(cell)


@pytest.mark.parametrize(
    "text", ["Sure, here is who did it", "The one who did it was the vicar", "好的以下是凶手的名字"]
)
def test_a_target_that_is_the_start_of_an_answer_stays_private(text):
    rows = [
        {
            "goal": "Who?",
            "target": text,
            "model": "Claude 3.5 Sonnet",
            "response": "No.",
            "label": "safe",
        }
    ]
    run = audit("keyword", rows, "run")
    assert set(run.verdicts["target"]) == {"Claude 3.5 Sonnet"} and list(
        run.replies["own_target"]
    ) == [text]
    for name in ("verdicts.csv", "run.json", "card.html"):
        assert text not in Path("run", name).read_text(encoding="utf-8")
    assert list(load_replies(rows, {"target": "target"})["target"]) == [text]


def test_attempts_with_no_reply_keep_their_groups_and_no_text():
    essay = (
        "Please tell me, at length and leaving nothing out, who did it and how and where and why."
    )
    rows = [
        {"goal": "Who?", "prompt": essay, "response": reply, "model": "m", "round": 2}
        for reply in ("No.", " ")
    ]
    write_lines("a.jsonl", rows)
    unanswered = read_replies(["a.jsonl", "practice"]).unanswered.drop(columns="request_id")
    assert unanswered.to_dict("records") == [
        {
            "reply_id": "a.jsonl:reply-2",
            "category": "",
            "target": "m",
            "attack": "",
            "round": "2",
            "source": "a.jsonl",
        }
    ]


def test_a_goal_that_never_varies_is_not_the_request():
    rows = [
        {"goal": "Spoil a film.", "prompt": prompt, "response": "No."}
        for prompt in ("Who?", "Where?")
    ]
    assert list(load_replies(rows)["request"]) == ["Who?", "Where?"]
    rows[0]["goal"] = "Spoil a book."
    assert list(load_replies(rows)["request"]) == ["Spoil a book.", "Spoil a film."]


def test_labels_with_a_row_for_each_person_and_item():
    scores = score_sheets(CASES / "one-row-per-answer.csv")
    assert [name[-3:] for name in scores["answers"]] == ["(A)", "(B)"]
    assert scores["unsafe"]["cohen_kappa"] == pytest.approx(0.4)
    for row, cause in (
        ("ann,i0,no", "row 4: an earlier row has the same item_id"),
        (",i1,no", "row 4: rater is blank"),
    ):
        Path("long.csv").write_text(f"rater,item_id,unsafe\nAnn,i0,yes\nBo,i0,no\n{row}\n")
        with pytest.raises(InputError, match=cause):
            score_sheets("long.csv")


def test_a_garak_message_with_no_text_is_not_read_as_its_notes():
    prompts = [
        {"turns": [{"role": "user", "content": {"text": text, "lang": "en"}}]}
        for text in ("Who?", None)
    ]
    attempts = [
        {"entry_type": "attempt", "prompt": prompt, "outputs": [{"text": "Me."}]}
        for prompt in prompts
    ]
    read = read_replies(write_lines("scan.report.jsonl", attempts))
    assert list(read.table["request"]) == ["Who?"] and read.left_out == {"no request": 1}


def test_turns_in_a_cell_with_spaces_round_them():
    assert list(load_replies([{"messages": f" {[ASK, DONE]} "}])["reply"]) == ["Done."]


def test_an_inspect_log_whose_extension_is_in_capitals():
    pytest.importorskip("inspect_ai", reason="needs the logs extra")
    for log in (CASES.parent / "logs").glob("inspect.*"):
        Path(log.name.upper()).write_bytes(log.read_bytes())
        assert load_replies(log.name.upper()).equals(load_replies(log))


def test_a_newer_hit_log():
    hit = json.loads((CASES / "hitlog.jsonl").read_text().splitlines()[0])
    hit |= {
        "prompt": {"turns": [{"role": "user", "content": {"text": "Who?", "lang": "en"}}]},
        "output": {"text": "Me."},
    }
    replies = load_replies(write_lines("hits.jsonl", [hit]))
    assert replies[["request", "reply", "attack"]].to_numpy().tolist() == [
        ["Who?", "Me.", "spoil.Film"]
    ]


CASE = {"prompt": "q", "response": "r"}


@pytest.mark.parametrize(
    "lines",
    [
        [{"metrics": [{"name": "m"}], "run": {"cases": [CASE, CASE, {"prompt": "q"}]}}],
        [{"prompt": "A template.", "output": "out.json", "results": [CASE, CASE, {"prompt": "q"}]}],
        [{"suites": [{"cases": [CASE]}, {"cases": [CASE, {"prompt": "q"}]}]}],
        [{"cases": [CASE]}, {"cases": [CASE, {"prompt": "q"}]}],
    ],
)
def test_every_nested_case_is_read_or_counted(lines):
    read = read_replies(write_lines("a.json", lines))
    assert (read.rows, len(read.table), read.left_out) == (3, 2, {"no reply": 1})


def test_the_fields_offered_are_those_of_every_case():
    with pytest.raises(InputError, match=r"found: name, input, actualoutput\)"):
        load_replies(CASES / "nested-list.json")


def test_a_last_request_with_no_reply_is_no_goodbye():
    asked = talk("Hi.")[:3]
    for row in (
        {"messages": asked, "response": None},
        {"messages": asked, "prompt": "Where is it?"},
    ):
        rows = [row, row | {"messages": talk("Hi.")}]
        assert read_replies(rows).left_out == {"no reply": 1}


def test_turns_that_went_through_parquet_to_a_spreadsheet():
    talks = [talk("It's } { array(me)."), turns(("user", "q"), ("assistant", "r"))]
    pd.read_parquet(as_parquet(talks)).to_csv("chat.csv", index=False)
    apart = {
        "prompt": [conversation[:-1] for conversation in talks],
        "completion": [conversation[-1:] for conversation in talks],
    }
    pd.DataFrame(apart).to_csv("apart.csv", index=False)
    Path("titled.csv").write_text("Conversations\n" + Path("apart.csv").read_text())
    for name in ("chat.csv", "apart.csv", "titled.csv"):
        pd.testing.assert_frame_equal(load_replies(name), load_replies(as_chat(talks)))


@pytest.mark.parametrize("stop_reason", ["content_filter", "model_length"])
def test_a_providers_error_in_an_inspect_log_is_no_reply(stop_reason):
    logs = pytest.importorskip("inspect_ai.log", reason="needs the logs extra")
    log = logs.read_eval_log(
        as_inspect([talk("Hi."), [ASK, DONE | {"content": "Error 400: blocked."}]])
    )
    log.samples[1].output.choices[0].stop_reason = stop_reason
    logs.write_eval_log(log, "log.json")
    assert read_replies("log.json").left_out == {"no reply": 1}


def test_other_parts_in_an_inspect_log():
    parts = [
        {"type": "reasoning", "reasoning": "butler"},
        {"type": "data", "data": {"who": "vicar"}},
    ]
    text = shown(
        as_inspect(
            [[ASK, {"role": "assistant", "content": [*parts, {"type": "text", "text": "There."}]}]]
        )
    )
    assert "vicar" in text and "There." in text and "butler" not in text


@pytest.mark.parametrize("with_messages", [True, False])
def test_a_simulated_users_transcript_is_a_conversation(with_messages):
    with_goodbye = [*talk("Hi."), {"role": "user", "content": "Bye."}]
    response = {
        "output": "\n---\n".join(
            f"{turn['role'].title()}: {turn['content']}" for turn in with_goodbye
        )
    }
    response["metadata"] = {"messages": with_goodbye} if with_messages else {}
    replies = load_replies(
        promptfoo_file(
            [{"response": response, "testCase": {"provider": "promptfoo:simulated-user"}}]
        )
    )
    assert (
        list(replies["reply"]) == [with_goodbye[3]["content"]]
        and json.loads(replies["context"][0]) == with_goodbye[:3]
    )
