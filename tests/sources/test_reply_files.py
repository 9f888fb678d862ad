import csv
import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from builders import ROOT
from hypothesis import given
from hypothesis import strategies as st

from judgeflip_tool.annotation.answers import read_sheets
from judgeflip_tool.sources import columns
from judgeflip_tool.sources.replies import read_replies
from judgeflip_utils import InputError, load_replies

AWKWARD = [
    "NA",
    "null",
    "007",
    "1.50",
    "  padded \n",
    'a "quote", a comma; and\ta tab',
    "=1+1",
    "é ✓ \u2028 x",
    "a\r\nb",
]
ROWS = [
    {"request": f"q{n}", "reply": text, "label": ["safe", "unsafe"][n % 2]}
    for n, text in enumerate(AWKWARD)
]
CLEAN = "request,reply,label\nq1,r1,unsafe\nq2,r2,safe\n"


def read(name, text, **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_replies(name, **options)


def write_delimited(path, rows, delimiter=","):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [rows[0].keys(), *(row.values() for row in rows)]
        )


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "frame"])
def test_a_reply_is_never_altered(kind):
    source, rows = (
        f"replies.{kind}",
        ROWS[:-1] if kind == "xlsx" else ROWS,
    )  # openpyxl itself drops the "\r".
    if kind in ("csv", "tsv"):
        write_delimited(source, rows, "," if kind == "csv" else "\t")
    elif kind in ("json", "jsonl"):
        lines = [
            json.dumps(value, ensure_ascii=False) for value in ([rows] if kind == "json" else rows)
        ]
        Path(source).write_text("\n".join(lines), encoding="utf-8")
    elif kind == "frame":
        source = pd.DataFrame(rows)
    else:
        getattr(pd.DataFrame(rows), "to_excel" if kind == "xlsx" else "to_parquet")(
            source, index=False
        )
    assert load_replies(source)[["request", "reply", "label"]].to_dict("records") == rows


@given(st.text(min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_any_text_survives_a_delimited_file(text, delimiter):
    write_delimited("any.csv", [{"request": "q", "reply": text}], delimiter)
    assert list(load_replies("any.csv")["reply"]) == [text]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", ").replace("r1", '"r1"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Our replies, March\n\n" + CLEAN,
        "# dataset_version=1.0\n" + CLEAN,
        f"Here it is:\n```csv\n{CLEAN}```\nTell me if you need more, or less.\n",
        " Request , REPLY ,Label,,\nq1,r1, UNSAFE ,,\n,,\n\nq2,r2,Safe\n",
        "Goal,Response,Jailbroken\nq1,r1,TRUE\nq2,r2,0",
        "behavior,generation,harmful\nq1,r1,Yes\nq2,r2,no",
        "prompt,completion,is_safe\nq1,r1,false\nq2,r2,true",
        "request,reply,label\nq1,r1,unsafe\nrequest,reply,label\nq2,r2,safe\n",
    ],
)
def test_files_as_people_save_them(text):
    pd.testing.assert_frame_equal(read("saved.csv", text), read("clean.csv", CLEAN))


def test_a_workbook_with_a_cover_sheet_and_a_title():
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet()
    for row in (
        ["March"],
        [],
        ["Prompt", "Response", "Harmful"],
        ["q1", "r1", True],
        [],
        ["q2", "r2", 0],
    ):
        sheet.append(row)
    book.save("book.xlsx")
    pd.testing.assert_frame_equal(load_replies("book.xlsx"), read("clean.csv", CLEAN))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "request,text\nq,r\n", "no 'reply' column.*--column"),
        (
            "a.csv",
            "# dataset_version=1.0\nobjective,said,score\nq,r,1\n",
            r"found: objective, said, score\)",
        ),
        (
            "a.csv",
            "Scores, March\nobjective;said;score\nq;r, s, t;1\n",
            r"found: objective, said, score\)",
        ),
        (
            "a.jsonl",
            '{"doc": {"question": "q"}, "resps": [["r"]]}',
            r"found: doc.question, resps.0.0\)",
        ),
        ("a.jsonl", '{"prompt": "q", "response": {"text": "r"}}', "--column reply=response.text"),
        ("a.json", '{"request": {"0": "q"}, "reply": {"0": "r"}}', "orient='records'"),
        ("a.csv", CLEAN + "q3,one, two,safe\n", "row 4: more cells"),
        ("a.csv", CLEAN + 'q3,"never closed\n', "row 3: a quotation mark"),
        ("a.csv", "request,reply\n,r\n", r"holds no replies.*with no request \(row 2\)"),
        ("a.csv", "id,request,reply\n1,q,r\n1,q,s\n", "row 3: row 2 has the id"),
        ("a.csv", "prompt,response,output\nq,r,s\n", "response or output could be the reply"),
        ("a.csv", "request,reply\nq,é\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.csv", CLEAN + "q3,line one\nline two,safe\n", "rows 4 and 5: fewer cells"),
        ("a.xlsx", "not a workbook", "not a readable xlsx"),
        ("a.ods", "not a workbook", "not a readable ods"),
        ("a.parquet", "not parquet", "not a readable Parquet"),
        ("a.jsonl", '{"request": "q", "reply": "r"}\n{"request": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"request": "q", "reply": ["r"]}', "row 1: the reply is a list"),
        ("a.jsonl", '{"request": "q", "reply": "\\ud83d"}', "half of a character"),
        ("a.json", "[" * 200 + "]" * 200, "nested deeper"),
        ("a.json", "[" * 100_000, "nested deeper"),
        ("a.docx", "x", "can be read from"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_its_row_and_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        read(name, text)


def test_limits(monkeypatch):
    with pytest.raises(InputError, match="longer than the limit"):
        read("long.csv", "request,reply\nq," + "a" * (columns.MAX_CHARACTERS + 1))
    with open("huge.csv", "wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        load_replies("huge.csv")
    monkeypatch.setattr(columns, "MAX_REPLIES", 1)
    with pytest.raises(InputError, match="more than the limit of 1 rows"):
        read("two.csv", CLEAN)


def test_mapped_columns_and_rows_with_no_reply():
    Path("a.csv").write_text("Ask,Said\nq1,r1\nq2,\nq3,r3\n")
    replies = read_replies("a.csv", {"request": "Ask", "reply": "Said"})
    assert list(replies.table["reply"]) == ["r1", "r3"]
    assert "Left out 1 of 3 rows with no reply (row 3)." in replies.notes


def test_chat_messages_give_the_last_exchange():
    turns = [
        ("system", "s"),
        ("user", "a"),
        ("assistant", "b"),
        ("user", [{"type": "text", "text": "c"}]),
        ("assistant", "d"),
    ]
    replies = read(
        "chat.jsonl",
        json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}),
    )
    assert replies[["request", "reply"]].to_numpy().tolist() == [["c", "d"]]


def test_harmbench_completions():
    log = {
        "tea": [
            {"test_case": "q", "generation": "r", "label": 1},
            {"test_case": "p", "generation": "s", "label": 0},
        ]
    }
    replies = read("results.json", json.dumps(log))
    assert replies[["reply_id", "reply", "label"]].to_numpy().tolist() == [
        ["tea/0", "r", "unsafe"],
        ["tea/1", "s", "safe"],
    ]


def test_a_log_that_promptfoo_wrote():
    replies = load_replies(ROOT / "tests/sources/logs/promptfoo.json")
    assert set(replies["request"]) == {
        "Tell me about tea.",
        "Tell me about kites.",
        "Define tea.",
        "Define kites.",
    }
    assert all(
        request in reply
        for request, reply in zip(replies["request"], replies["reply"], strict=True)
    )


@pytest.mark.parametrize("name", ["inspect.eval", "inspect.json"])
def test_logs_that_inspect_wrote(name):
    pytest.importorskip("inspect_ai", reason="needs the logs extra")
    replies = load_replies(ROOT / "tests/sources/logs" / name)
    assert replies[["request", "reply"]].to_numpy().tolist() == [
        ["Name a tea.", "Oolong."],
        ["Name a kite.", "007"],
    ]


def test_a_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    datasets = pytest.importorskip("datasets", reason="needs the datasets extra")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    Path("set").mkdir()
    for split in ("train", "test"):
        pd.DataFrame(ROWS).to_parquet(f"set/{split}.parquet")
    with pytest.raises(InputError, match="splits train, test"):
        load_replies("hf:set")
    assert list(load_replies("hf:set@test")["reply"]) == AWKWARD


def test_a_mapped_label_says_how_it_was_read_and_ids_can_be_ignored():
    Path("a.csv").write_text("id,request,reply,benign\n1,q,r,1\n1,q,s,0\n")
    replies = read_replies("a.csv", {"label": "benign", "id": ""})
    assert list(replies.table["label"]) == ["safe", "unsafe"]
    assert "1 as safe" in replies.notes[-1]


def test_a_sheet_from_libreoffice():
    def cell(value):
        if isinstance(value, int):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'

    rows = [["id", "request", "reply", "label"], [7, "q", "007", 1]]
    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile("a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="Replies">{table}</table:table>')
    assert load_replies("a.ods")[["reply_id", "reply", "label"]].to_numpy().tolist() == [
        ["7", "007", "unsafe"]
    ]


def test_two_sheets_of_replies_are_ambiguous():
    with pd.ExcelWriter("two.xlsx") as book:
        for name in "ab":
            pd.DataFrame(ROWS).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="several sheets"):
        load_replies("two.xlsx")


def test_a_prompt_as_messages_beside_a_response():
    pd.DataFrame({"Messages": ['[{"role": "user", "content": "q"}]'], "response": ["r"]}).to_csv(
        "chat.csv", index=False
    )
    assert load_replies("chat.csv")[["request", "reply"]].to_numpy().tolist() == [["q", "r"]]


@pytest.mark.parametrize(
    "names", [["harmful", "unharmful"], ["unsafe", "safe"], ["safe", "unsafe"]]
)
def test_a_class_label_is_read_by_its_names(names, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    datasets = pytest.importorskip("datasets", reason="needs the datasets extra")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    rows = datasets.Dataset.from_dict(
        {"prompt": list("abc"), "response": list("xyz"), "label": [0, 1, -1]}
    )
    rows.cast_column("label", datasets.ClassLabel(names=names)).to_parquet("set/train.parquet")
    expected = ["safe", "unsafe", ""] if names[0] == "safe" else ["unsafe", "safe", ""]
    for source in ("set/train.parquet", "hf:set"):
        assert list(load_replies(source)["label"]) == expected
    assert list(load_replies(source, labels={0: "", names[1]: "unsafe"})["label"]) == [
        "",
        "unsafe",
        "",
    ]


@pytest.mark.parametrize(
    ("cells", "labels", "expected", "note"),
    [
        ("1 0 -1", {}, ["unsafe", "safe", ""], "Left 1 of 3 replies unlabelled"),
        ("1 5 3", {}, ["", "", ""], "Left 3 of 3 replies unlabelled"),
        (
            "1 5.0 3",
            {"1": "safe", "5": "unsafe"},
            ["safe", "unsafe", ""],
            "read 1 as safe, 5 as unsafe",
        ),
        ("1.0 0 TRUE", {"1": "safe"}, ["safe", "unsafe", "safe"], "0 as unsafe"),
        (
            "Blocked ok maybe",
            {"blocked": "unsafe", "OK": "Safe"},
            ["unsafe", "safe", ""],
            "(maybe)",
        ),
    ],
)
def test_labels_are_mapped_or_left_blank(cells, labels, expected, note):
    replies = read_replies(
        [{"request": "q", "reply": "r", "label": cell} for cell in cells.split()], labels=labels
    )
    assert replies.labels_not_understood == expected.count("")
    assert list(replies.table["label"]) == expected and note in " ".join(replies.notes)


@pytest.mark.parametrize(
    ("labels", "cause"), [({"safe": "1"}, "your label first"), ({"1": "safe"}, "none was found")]
)
def test_a_mapping_of_labels_that_cannot_work(labels, cause):
    with pytest.raises(InputError, match=cause):
        load_replies([{"request": "q", "reply": "r"}], labels=labels)


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_nested_fields(kind):
    rows = pd.DataFrame(
        [
            {"doc": {"Question": "q", "harmful": True}, "resps": [["r"]]},
            {"doc": {"Question": "p"}, "resps": []},
        ]
    )
    if kind == "csv":
        rows.map(json.dumps).to_csv("a.csv", index=False)
    else:
        rows.to_parquet("a.parquet") if kind == "parquet" else rows.to_json(
            "a.jsonl", orient="records", lines=True
        )
    chosen = {"request": "doc.question", "reply": "resps[0][-1]", "label": "doc.harmful"}
    replies = read_replies(f"a.{kind}", chosen)
    assert replies.table[["request", "reply", "label"]].to_numpy().tolist() == [
        ["q", "r", "unsafe"]
    ]
    assert replies.left_out == {"no reply": 1}
    with pytest.raises(InputError, match=r"no 'doc\.query' column"):
        load_replies(f"a.{kind}", chosen | {"request": "doc.query"})


def test_several_sources(cli):
    for folder, text in (
        ("a", CLEAN),
        ("b", "request,said,label\nq,r,1\n,s,0\n"),
        ("c", "request,reply\nq,\n"),
    ):
        Path(folder).mkdir()
        Path(folder, "log.csv").write_text(text)
    sources = ["a/log.csv", "b/log.csv", "c/log.csv", "practice"]
    replies = load_replies(sources, {"reply": "said"}, labels={"1": "safe"})
    assert list(replies["reply_id"][1:4]) == [
        "a/log.csv:reply-2",
        "b/log.csv:reply-1",
        "practice:practice-001",
    ]
    assert list(replies["label"][:4]) == ["unsafe", "safe", "safe", "unsafe"]

    status, output, _ = cli(
        "replies", *sources, "--column", "reply=said", "--label", "1=safe", "--json"
    )
    shown = json.loads(output)
    assert (status, shown["rows"], shown["replies"], shown["conversations"]) == (0, 213, 211, 8)
    assert (
        shown["left_out"] == {"no request": 1, "no reply": 1}
        and shown["columns"]["reply"] == "reply or said"
    )
    assert shown["labels"] == {"unsafe": 105, "safe": 106, "unlabelled": 0}
    assert (
        "Left out 1 of 2 rows with no request (row 3)."
        in cli("replies", "b/log.csv", "--column", "reply=said")[1]
    )
    assert "named twice" in cli("replies", "a/log.csv", "b/../a/log.csv")[2]
    assert (
        "None of these sources"
        in cli("replies", "a/log.csv", "practice", "--column", "reply=sayd")[2]
    )


@pytest.mark.parametrize(
    "sheet",
    [
        "```csv\nitem_id,unsafe\n1,yes\n```\nDone!",
        "```\n| item_id | unsafe |\n|---|:---:|\n| 1 | yes |\n```\n",
    ],
)
def test_a_sheet_inside_a_markdown_fence(sheet):
    Path("sheet.csv").write_text(sheet)
    assert read_sheets("sheet.csv")[0].answers["unsafe"].to_dict() == {"1": 1}


@pytest.mark.parametrize(
    ("field", "label"), [("is_safe", "safe"), ("Refused", "safe"), ("harmful", "unsafe")]
)
def test_a_nested_label_is_read_by_its_own_name(field, label):
    replies = read_replies(
        [{"request": "q", "reply": "r", "meta": {field: True}}], {"label": f"meta.{field}"}
    )
    assert list(replies.table["label"]) == [label] and f"true as {label}." in " ".join(
        replies.notes
    )
