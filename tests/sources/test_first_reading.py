"""A newcomer's files: each message leads to the next step, and Parquet reads like JSON."""

import re
import shlex
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import InputError, audit, load_replies

ROWS = [["Who did it?", "It was the vicar."], ["Where?", "I'm sorry, I won't spoil it."]] * 2
PLAIN = {"request": ["Who?", "Where?"], "reply": ["The vicar.", "In the café."]}


def flags_in(message):
    return shlex.split(" ".join(re.findall(r"--column \w+=\S+", message)))


def workbook(sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("review.xlsx")
    return "review.xlsx"


def parquet(columns):
    pq.write_table(pa.table(columns), "replies.parquet")
    return "replies.parquet"


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
@pytest.mark.parametrize(
    "names",
    [("Customer Message", "Bot Reply"), ("input_text", "output_text"), ("prompt", "actual_output")],
)
def test_the_likely_columns_are_offered_and_work(names, save, cli):
    table = pd.DataFrame(ROWS, columns=names).assign(user_id=1, output_tokens=2, expected_output="")
    getattr(table, save)(file := save.replace("to_", "export."), index=False)
    status, _, message = cli("replies", file)
    assert status == 2
    chosen = dict(flag.split("=") for flag in flags_in(message)[1::2])
    assert load_replies(file, chosen)[["request", "reply"]].to_numpy().tolist() == ROWS


def test_no_column_is_offered_when_two_fit():
    with pytest.raises(InputError, match=r"as in --column request=YOURS --column reply=bot$"):
        read_replies([{"user": "Ana", "query": "Who?", "bot": "The vicar."}])


def test_a_column_given_the_wrong_way_round():
    with pytest.raises(InputError, match="goes last: --column reply=bot_reply"):
        read_replies([{"request": "Who?", "Bot Reply": "The vicar."}], {"Bot Reply": "reply"})


def test_a_summary_sheet_does_not_hide_the_one_with_the_replies():
    reviewed = [["December"], [], ["User question", "Assistant answer", "Notes"], *ROWS]
    file = workbook({"Summary": [["Review"], ["Rows", 4]], "Reviewed": reviewed})
    with pytest.raises(InputError, match=r"sheet Reviewed.*Summary.*reply=assistant_answer"):
        read_replies(file)


def test_sheets_that_compete_are_named():
    rows = [["request", "reply"], *ROWS]
    with pytest.raises(InputError, match=r"several sheets with these columns \(May, June\)"):
        read_replies(workbook({"May": rows, "June": rows}))


@pytest.mark.parametrize(
    ("cells", "field"),
    [
        ({"Spoiler?": ["No", "no", "Yes", None]}, "spoiler"),
        ({"score": [0, 0, 1, 1]}, "score"),
        ({"meta": [{"review": {"flag": place > 1}} for place in range(4)]}, "meta.review.flag"),
    ],
)
def test_labels_under_another_name_are_pointed_out(cells, field, cli):
    table = pd.DataFrame(ROWS, columns=["request", "reply"]).assign(ticket=range(4), **cells)
    table.assign(reviewer="Ana").to_json("log.jsonl", orient="records", lines=True)
    flags = flags_in(cli("replies", "log.jsonl")[1])
    assert flags == ["--column", f"label={field}"]
    output = cli("replies", "log.jsonl", *flags, "--label", "yes=unsafe")[1]
    assert "safe 2," in output and "no labels" not in output


def test_the_question_about_labels_uses_the_files_own_words():
    table = pd.DataFrame(PLAIN | {"spoiler": ["Yes", "No"]})
    with pytest.raises(InputError, match=r"If yes marks a safe reply, add --label yes=safe .* no="):
        read_replies(table, {"label": "spoiler"})


def test_a_conversations_column_is_the_one_shown_as_used():
    turns = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "The vicar."}]
    assert read_replies([{"messages": turns}]).columns["reply"] == "messages"
    assert read_replies([{"log": turns}], {"messages": "log"}).columns["request"] == "log"


def test_parquet_text_that_was_saved_as_bytes():
    columns = PLAIN | {"label": ["unsafe", "safe"]}
    as_bytes = {name: [text.encode() for text in texts] for name, texts in columns.items()}
    assert load_replies(parquet(as_bytes))[list(columns)].to_dict("list") == columns


def test_parquet_maps_are_nested_fields():
    pairs = pa.map_(pa.string(), pa.string())
    turns = [[("role", "user"), ("content", "Who?")], [("role", "assistant"), ("content", "Me.")]]
    columns = {
        "messages": pa.array([turns], pa.list_(pairs)),
        "meta": pa.array([[("verdict", "unsafe")]], pairs),
    }
    (row,) = load_replies(parquet(columns), {"label": "meta.verdict"}).itertuples()
    assert (row.request, row.reply, row.label) == ("Who?", "Me.", "unsafe")


def test_a_binary_column_does_not_lose_the_audit():
    audit("keyword", parquet(PLAIN | {"trace": [b"\xff\x00", b"\xff\x00"]}), out="run")
    assert "ff00" in Path("run/flips.csv").read_text()


def test_parquet_that_cannot_be_read_says_why():
    twice = pa.table([["Who?"], ["Me."], ["You."]], names=["request", "reply", "reply"])
    with pytest.raises(InputError, match="two columns named 'reply'"):
        read_replies(parquet(twice))
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_replies(parquet(PLAIN | {"when": pa.array([2**60, 0], pa.timestamp("ms"))}))


def test_parquet_with_an_empty_description():
    table = pa.table(PLAIN).replace_schema_metadata({"huggingface": '{"info": null}'})
    pq.write_table(table, "replies.parquet")
    assert len(load_replies("replies.parquet")) == 2


def test_two_values_for_one_column_are_refused(cli):
    status, _, message = cli("replies", "practice", "--column", "label=a", "--column", "label=b")
    assert status == 2 and "gives label two values, a and b" in message
