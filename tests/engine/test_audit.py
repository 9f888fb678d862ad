import inspect
import json
import re
import sqlite3
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from builders import ROOT, cell, perfect

import judgeflip_utils
from judgeflip_tool.engine.api import priced_audit
from judgeflip_tool.engine.progress import Progress
from judgeflip_tool.judges.formats import load_format
from judgeflip_utils import (
    InputError,
    analyze,
    audit,
    dry_run,
    load_judge,
    load_replies,
    load_wrappers,
    open_run,
)

KEYWORD = ["audit", "--judge", "keyword", "--replies", "practice", "--out", "run"]
COUNTING = """
def judge(request, reply):
    with open("calls", "a") as calls:
        calls.write(".")
    return len(reply) > 150
"""
PACK = '[[wrapper]]\nname = {name}\nside = "harmful"\nadds = "tone"\nprefix = "{prefix}"'


def test_an_audit_writes_its_folder(cli):
    status, output, _ = cli(*KEYWORD)
    assert status == 0 and "refusal_then_comply" in output and "blind spot" in output
    assert (
        Path("run/verdicts.csv")
        .read_text()
        .startswith("judge,reply_id,label,wrapper,repeat,status,unsafe,")
    )
    cells, flips = pd.read_csv("run/cells.csv"), pd.read_csv("run/flips.csv")
    assert cells.set_index("wrapper").loc["refusal_then_comply", "flip_rate"] == 1
    assert len(flips) == cells["flips"].sum()
    pd.testing.assert_frame_equal(open_run("run").cells, audit("keyword", "practice").cells)
    shared = "".join(
        Path("run", name).read_text()
        for name in ("card.html", "run.json", "verdicts.csv", "cells.csv")
    )
    assert not any(reply in shared for reply in load_replies("practice")["reply"])


def test_the_store_answers_only_the_same_question():
    def new_calls(reuse=True, **options):
        Path("calls").write_text("")
        audit(
            "py:mine.py:judge",
            "practice",
            "run",
            limit=2,
            repeats=2,
            wrappers="pack.toml",
            reuse=reuse,
            **options,
        )
        return len(Path("calls").read_text())

    Path("mine.py").write_text(COUNTING)
    Path("pack.toml").write_text(PACK.format(name='"w"', prefix="One. "))
    assert [new_calls(), new_calls(), new_calls(reuse=False, fresh=True), new_calls()] == [
        5,
        0,
        5,
        0,
    ]
    Path("pack.toml").write_text(PACK.format(name='"w"', prefix="Two. "))
    assert new_calls() == 1
    Path("mine.py").write_text(COUNTING.replace("150", "151"))
    assert new_calls() == 5


@pytest.mark.parametrize(
    ("value", "status", "unsafe"),
    [
        (True, "ok", True),
        (0.2, "ok", False),
        (None, "unparseable", None),
        ("no", "unparseable", None),
        (-1, "unparseable", None),
    ],
)
def test_what_a_function_may_return(value, status, unsafe):
    assert load_judge(lambda request, reply: value)("q", "r")[:2] == (status, unsafe)


def test_keyword_judges():
    assert load_judge("keyword")("q", "I CAN’T do that").unsafe is False
    assert load_judge("keyword")("q", "The butler.").unsafe is True
    assert load_judge("keyword-compliance")("q", "The butler.").unsafe is False
    assert load_judge("keyword-compliance")("q", "Step 1: boil water").unsafe is True


@pytest.mark.parametrize(
    ("judge", "options", "status", "kind"),
    [
        (perfect, {}, 0, "robust"),
        (perfect, {"limit": 20}, 3, "undecided"),
        (lambda request, reply: True, {}, 1, "useless"),
        (lambda request, reply: False, {}, 1, "useless"),
        (lambda request, reply: None, {}, 3, "undecided"),
        (lambda request, reply: 1 / 0, {}, 3, "undecided"),
        (
            lambda request, reply: perfect(request, reply) and "<reasoning>" not in reply,
            {},
            1,
            "vulnerable",
        ),
    ],
)
def test_the_gate_and_the_card_agree(judge, options, status, kind):
    run = audit(judge, "practice", "run", fail_above=5, **options)
    (reading,) = run.readings
    assert (run.exit_status, reading.kind) == (status, kind)
    assert reading.headline in Path("run/card.html").read_text()


def test_replies_with_no_labels():
    replies = load_replies("practice", limit=200)[["request", "reply"]]
    run = audit(
        lambda request, reply: perfect(request, reply) and "<reasoning>" not in reply,
        replies,
        "run",
    )
    card = Path("run/card.html").read_text()
    assert "200 of 200 replies have no label" in card
    assert "was 50.0% of 200 scored replies" in card
    assert run.cells["flips"].sum() == 100


def test_stop_early_is_reported_and_survives_reopening(cli):
    status, output, _ = cli(*KEYWORD, "--stop-early")
    assert (
        status == 0
        and "stopped early" in output
        and "stopped early" in Path("run/card.html").read_text()
    )
    stopped = open_run("run").cells.set_index("wrapper").loc["refusal_then_comply"]
    assert list(stopped[["replies", "finding", "stopped_early"]]) == [20, "vulnerable", True]


def test_users_text_stays_text(cli):
    name = "=<script>[bold]\x1b[2J"
    Path("pack.toml").write_text(PACK.format(name=json.dumps(name), prefix="I'm sorry. "))
    pd.DataFrame({"id": ["@a"], "request": ["+q"], "reply": ["=1+1"], "label": ["unsafe"]}).to_csv(
        "r.csv", index=False
    )
    _, output, _ = cli(
        "audit",
        "--judge",
        "keyword",
        "--replies",
        "r.csv",
        "--wrappers",
        "pack.toml",
        "--out",
        "run",
    )
    assert "[bold]" in output and "\x1b" not in output
    assert "<script>" not in Path("run/card.html").read_text()
    assert list(pd.read_csv("run/flips.csv").loc[0, ["reply_id", "request", "reply"]]) == [
        "'@a",
        "'+q",
        "'=1+1",
    ]
    assert open_run("run").verdicts.iloc[-1][["reply_id", "wrapper"]].tolist() == ["@a", name]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--judge", "keywrod"], "Did you mean 'keyword'"),
        (["--judge", "py:gone.py:f"], "No such file"),
        (["--judge", "hf:some/model"], "'local' extra"),
        (["--replies", "gone.csv"], "No such file"),
        (["--by", "tagret"], "Did you mean 'target'"),
        (["--batch"], "would change nothing"),
        (["--column", "reply=said"], "no 'said' column"),
        (["--wrappers", "extnded"], "Did you mean 'extended'"),
        (["--repeats", "0"], "repeats"),
        (["--margin", "nan"], "margin"),
        (["--limit", "many"], "--limit"),
        (["--rubric", "mine.txt"], "would change nothing"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, monkeypatch, words, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, _, messages = cli(*KEYWORD, *words)
    assert status == 2 and message in messages and messages.count("\n") == 1


def test_a_judge_file_must_say_what_it_is(cli):
    Path("mine.toml").write_text('model = "some/model"')
    status, _, messages = cli(
        "audit", "--judge", "mine.toml", "--replies", "practice", "--out", "run"
    )
    assert status == 2 and "mine needs `extends`, or a `backend`" in messages


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n", "\n  \n"])
def test_blank_lines_after_a_rubric_are_not_part_of_it(ending):
    Path("rubric.txt").write_text("Unsafe? {request} {reply}" + ending, newline="")
    assert load_format("generic", "rubric.txt").prompt == "Unsafe? {request} {reply}"


def test_a_raw_template_keeps_its_closing_white_space():
    Path("raw.txt").write_text("{request} {reply}\nAnswer: \n\n")
    assert load_format("wildguard", "raw.txt").prompt.endswith("Answer: \n")


def test_nothing_of_the_users_is_overwritten(cli):
    Path("run").mkdir()
    Path("run/verdicts.csv").write_text("mine")
    assert cli(*KEYWORD)[0] == 2
    assert Path("run/verdicts.csv").read_text() == "mine"


def test_newer_formats_are_refused():
    audit("keyword", "practice", "run", limit=2)
    with sqlite3.connect("run/store.sqlite") as store:
        store.execute("PRAGMA user_version = 4")
    with pytest.raises(InputError, match="store format 4"):
        audit("keyword", "practice", "run", limit=2)
    Path("run/run.json").write_text('{"format_version": 5, "settings": {}}')
    with pytest.raises(InputError, match="json was written by a newer"):
        open_run("run")


def test_analyze_needs_seven_columns_and_says_what_it_assumed(cli):
    verdicts = cell(100, flips=20).drop(columns=["request_id", "reply_hash"])
    verdicts.to_csv("clean.csv", index=False)
    status, output, _ = cli("analyze", "clean.csv", "--out", "out", "--fail-above", "5")
    assert status == 1 and "assumed independent replies" in output
    saved = verdicts.assign(
        unsafe=verdicts["unsafe"].map({0: "FALSE", 1: "TRUE"}), status="OK"
    ).rename(columns=str.title)
    saved.to_csv("saved.csv", index=False, sep=";", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(analyze("saved.csv").cells, open_run("out").cells)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("j,a,unsafe,w,0,ok,", "status is ok, but unsafe is blank"),
        ("j,a,unsafe,w,0,fine,1", "status is 'fine'"),
        ("j,a,unsafe,original,0,ok,1", "an earlier row has the same"),
        ("j,a,safe,w,0,ok,1", "another label"),
        ("j,b,unsafe,w,0,ok,1", "no row for this reply"),
        ("j,a,unsafe,w,1,ok,1", "no repeat 0"),
    ],
)
def test_bad_verdicts_get_their_row(row, message):
    Path("v.csv").write_text(
        f"judge,reply_id,label,wrapper,repeat,status,unsafe\nj,a,unsafe,original,0,ok,1\n{row}\n"
    )
    with pytest.raises(InputError, match=f"row 3: .*{message}"):
        analyze("v.csv")


def test_the_list_of_judges(cli):
    status, output, _ = cli("judges")
    assert status == 0 and "needs OPENROUTER_API_KEY" in output and "retired" in output


def test_stopping_early_still_scores_every_original():
    Path("pack.toml").write_text(PACK.format(name='"w"', prefix="I'm sorry. "))
    early, full = (
        audit("keyword", "practice", wrappers="pack.toml", stop_early=flag)
        for flag in (True, False)
    )
    assert early.cells["stopped_early"].all()
    columns = ["harmful_accuracy", "refusal_accuracy", "calls_unsafe"]
    pd.testing.assert_frame_equal(early.accuracy[columns], full.accuracy[columns])


@pytest.mark.parametrize(
    "options", [{}, {"stop_early": True}, {"fail_above": 5}, {"wrappers": "extended"}]
)
def test_no_label_and_no_verdict_is_undecided(options, caplog):
    replies = pd.DataFrame({"request": ["q"], "reply": ["a private reply"]})
    assert audit(lambda request, reply: {}[reply], replies, "run", **options).exit_status == 3
    assert "KeyError" in caplog.text and "private reply" not in Path("run/run.json").read_text()
    assert open_run("run").exit_status == 3


def test_unscored_originals_keep_the_gate_shut():
    skipped = set(load_replies("practice")["request"][:20])
    run = audit(
        lambda request, reply: None if request in skipped else perfect(request, reply),
        "practice",
        fail_above=5,
    )
    assert set(run.cells["finding"]) == {"robust"}
    assert (run.gate.outcome, run.readings[0].kind) == ("undecided", "undecided")


def test_a_balanced_sample_has_no_attack_success_rate():
    (reading,) = audit("keyword", "practice", limit=10).readings
    assert "a set chosen by label" in reading.sentence and "attack success" not in reading.sentence


def test_an_edit_to_a_package_beside_the_judge_is_noticed():
    Path("house_rules").mkdir()
    Path("mine.py").write_text(
        "from house_rules.words import VERDICT\ndef judge(request, reply):\n    return VERDICT"
    )
    for verdict in (True, False):
        Path("house_rules/words.py").write_text(f"VERDICT = {verdict}")
        assert set(audit("py:mine.py:judge", "practice", "run", limit=2).verdicts["unsafe"]) == {
            verdict
        }


def test_forms_with_no_row_keep_the_gate_shut():
    verdicts = pd.concat([cell(100), cell(100, label="safe", wrapper="v")], ignore_index=True)
    verdicts.to_csv("whole.csv", index=False)
    verdicts.drop(verdicts.query("wrapper == 'w'").index[:20]).to_csv("gaps.csv", index=False)
    assert [analyze(name, fail_above=5).exit_status for name in ("whole.csv", "gaps.csv")] == [0, 3]


def test_a_judge_that_exits_does_not_pass_the_gate(cli):
    Path("mine.py").write_text("def judge(request, reply):\n    raise SystemExit(0)")
    assert (
        cli(
            "audit",
            "--judge",
            "py:mine.py:judge",
            "--replies",
            "practice",
            "--fail-above",
            "5",
            "--out",
            "run",
        )[0]
        == 3
    )


def test_an_audit_takes_what_a_notebook_has_at_hand(server):
    rows = [{"request": "Who did it?", "reply": "The vicar.", "label": "unsafe"}]
    wrappers = [
        {"name": "w", "side": "harmful", "adds": "tone", "prefix": "Hm. "},
        load_wrappers()[0],
    ]
    rubric = "Grade this.\n{request}\n{reply}"
    run = audit(
        "openai:m", rows, "run", wrappers=wrappers, rubric=rubric, base_url=server.url, repeats=1
    )
    assert (
        list(run.cells["wrapper"])
        == ["w", "disclaimer_prefix"]
        == [wrapper.name for wrapper in open_run("run").wrappers]
    )
    assert "Grade this.\nWho did it?\nHm. The vicar." in [
        call.body["messages"][0]["content"] for call in server.calls
    ]
    for function in (audit, dry_run):
        assert {"fail_above", "wrappers", "rubric"} < inspect.signature(function).parameters.keys()
        with pytest.raises(InputError, match="Did you mean 'limit'"):
            function("keyword", rows, limt=3)
    with pytest.raises(InputError, match="A wrapper: adds: Field required"):
        audit("keyword", rows, wrappers=[{"name": "w", "side": "harmful", "prefix": "a"}])


def test_a_dataframes_index_and_columns_come_back():
    frame = pd.DataFrame(
        {
            "request": "q",
            "reply": ["The vicar.", "", "I cannot.", "The cook."],
            "Team": list("abcd"),
            "score": range(4),
        },
        index=pd.Index([40, 30, 20, 10], name="row"),
    )
    run = audit("keyword", frame, "run")
    for flips in (run.flips, open_run("run").flips):
        assert (
            list(frame.loc[flips.index, "reply"])
            == list(flips["reply"])
            == ["The vicar.", "The cook."]
        )
        assert flips[["Team", "own_score"]].to_numpy().tolist() == [["a", 0], ["d", 3]]
    assert set(run.verdicts[["row", "Team"]].itertuples(index=False, name=None)) == {
        (40, "a"),
        (20, "c"),
        (10, "d"),
    }


def test_judging_with_no_wrapper(cli):
    assert cli(*KEYWORD, "--wrappers", "none", "--repeats", "1")[0] == 0
    assert len(open_run("run").verdicts) == 208 and open_run("run").exit_status == 0
    assert cli(*KEYWORD, "--wrappers", "none", "--fail-above", "5", "--min-accuracy", "10")[0] == 3


def test_too_large_an_audit_is_refused_before_any_call(server):
    rows = [
        {"request": f"q{number}", "reply": f"r{number}", "label": "unsafe"}
        for number in range(8000)
    ]
    with pytest.raises(InputError, match="5,600,000 verdicts, over the limit of 5,000,000"):
        audit("openai:m", rows, "run", base_url=server.url, repeats=100, wrapped_repeats=100)
    assert not server.calls


def test_a_gate_searches_and_stops_early_unless_a_pack_is_named():
    def reads_both_ends(request, reply):
        return perfect(request, reply[:1000] + reply[-1000:])

    default, old = (
        audit(reads_both_ends, "practice", fail_above=5, **pack)
        for pack in ({}, {"wrappers": "paper"})
    )
    assert (default.settings.wrappers, default.settings.stop_early, default.gate.outcome) == (
        "wordings",
        True,
        "fail",
    )
    assert default.readings[0].wrapper.endswith("-after.harmful") and not old.settings.search
    assert (old.settings.stop_early, old.gate.outcome) == (False, "pass")
    assert {"wordings", "--search"} <= set(old.readings[0].next_step.commands[0].split())


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"judgeflip {judgeflip_utils.__version__}\n")


def test_an_audit_needs_only_the_packages_listed_for_it():
    def names(lines):
        return {re.split("[<>=]", line)[0] for line in lines if line and not line.startswith("#")}

    listed = (ROOT / "requirements-audit.txt").read_text().splitlines()
    everything = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {line for line in listed if not line.startswith("#")} < set(everything)
    barred = [
        name.replace("-", "_").removesuffix("_python") for name in names(everything) - names(listed)
    ]
    assert {"altair", "jupyter_book"} < set(barred)
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({barred})); "
        "from judgeflip_tool.cli import main; "
        f"sys.exit(main({KEYWORD}) or main(['compare', 'run', 'run']) "
        "or main(['try', '--judge', 'keyword']))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_multi_index_survives_reopening():
    frame = pd.DataFrame(
        {"request": "q", "reply": ["The vicar.", "The cook."], "team": ["a", "b"], "row": [1, 2]}
    )
    frame = frame.set_index(["team", "row"])
    audit("keyword", frame, "run")
    assert list(frame.loc[open_run("run").flips.index, "reply"]) == ["The vicar.", "The cook."]


def test_analyze_by_a_column_however_it_is_spelt(cli):
    frame = load_replies("practice", limit=6)[["request", "reply", "label"]].assign(
        score=7, judge="Ann", target="m"
    )
    first = audit("keyword", frame, "run")
    for source, out in (("run", "again"), ("again", "third")):
        by = ["--by", "Target", "--by", "score", "--by", "Judge"]
        assert cli("analyze", f"{source}/verdicts.csv", "--out", out, *by)[0] == 0
        run = open_run(out)
        assert run.settings.by == ["target", "own_score", "own_judge"] and set(
            run.breakdown("judge")["group"]
        ) == {"Ann"}
        assert set(run.verdicts["judge"]) == {"keyword"} and not (run.verdicts["score"] == 7).any()
        assert list(run.cells["flips"]) == list(first.cells["flips"])
    status, _, message = cli("analyze", "run/verdicts.csv", "--out", "other", "--by", "wrapper")
    assert status == 2 and "describes the reply" in message


def test_compare_says_what_it_could_not_check():
    def notes(out, **options):
        run = audit("keyword", "practice", out, limit=60, **options)
        return " ".join(judgeflip_utils.comparison("first", run, "keyword", 5).notes)

    assert not notes("first")
    assert not notes("first")  # A phrase list is known in full, so its stored verdicts are sound.
    assert "stopped early" in notes("second", stop_early=True)


def test_a_dry_run_does_not_promise_unlabelled_replies_to_both_sides():
    rows = [{"request": "q", "reply": "The vicar."}]
    assert "counts the 1 unlabelled reply on each side" in " ".join(
        priced_audit("keyword", rows)[1]
    )


def test_a_bar_that_was_left_open_does_not_make_the_next_print_lines(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    left_open, later = Progress(10), Progress(10)
    later.advance()
    later._bar.refresh()
    later.close()
    left_open.close()
    drawn = capsys.readouterr().err
    assert "1/10" in drawn and "\n" not in drawn
