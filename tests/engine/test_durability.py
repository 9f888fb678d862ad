"""Nothing is lost, whatever interrupts an audit or lies in its folder."""

import csv
import functools
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import cell

from judgeflip_tool.cli import main
from judgeflip_tool.engine import questions
from judgeflip_utils import InputError, analyze, audit, dry_run, load_replies, open_run

SMALL = {"limit": 4, "repeats": 1}
CALLS = 22


def contents(folder):
    return {
        path.name: path.read_bytes()
        for path in Path(folder).iterdir()
        if path.suffix and "sqlite" not in path.name
    }


def test_an_analysis_never_replaces_another_audit(cli):
    for judge in ("keyword", "keyword-compliance"):
        audit(judge, "practice", judge, **SMALL)
    Path("keyword/store.sqlite").unlink()
    before = contents("keyword")
    status, _, messages = cli("analyze", "keyword-compliance/verdicts.csv", "--out", "keyword")
    assert status == 2 and "holds another audit" in messages and contents("keyword") == before


@pytest.mark.parametrize(
    "damage", [lambda lines: lines[:-11], lambda lines: [lines[0], *lines[:0:-1]]]
)
def test_verdicts_that_were_cut_or_edited_do_not_open_as_the_run(damage):
    audit("keyword", "practice", "run", **SMALL)
    file = Path("run/verdicts.csv")
    file.write_bytes(b"".join(damage(file.read_bytes().splitlines(keepends=True))))
    for opening in (lambda: open_run("run"), lambda: analyze(file)):
        with pytest.raises(InputError, match="cut, edited"):
            opening()


def test_git_is_offered_no_file_that_holds_a_reply():
    run = audit("keyword", "practice", "run", **SMALL)
    subprocess.run(["git", "init", "--quiet"], check=True)
    offered = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], text=True
    ).split()
    assert "run/card.html" in offered and "run/store.sqlite" not in offered
    assert not any(
        reply[:40] in Path(name).read_text() for name in offered for reply in run.replies["reply"]
    )


def test_an_analysis_never_replaces_the_users_own_verdicts(cli):
    Path("d").mkdir()
    for name, flips in (("d/verdicts.csv", 1), ("other.csv", 2), ("third.csv", 3)):
        cell(10, flips).to_csv(name, index=False)
    assert cli("analyze", "d/verdicts.csv", "--out", "d")[0] == 0
    before = contents("d")
    status, _, messages = cli("analyze", "other.csv", "--out", "d")
    assert status == 2 and "would be overwritten" in messages and contents("d") == before
    assert [cli("analyze", name, "--out", "e")[0] for name in ("other.csv", "third.csv")] == [0, 0]


@pytest.mark.parametrize(
    "name", ["ablations.csv", "flips.csv", "cells.csv", "audited-replies.jsonl", "notes.csv"]
)
def test_an_audit_never_loses_its_input(cli, name):
    audit("keyword", "practice", "run", wrappers="extended", **SMALL)
    if name not in ("flips.csv", "audited-replies.jsonl"):
        Path("run", name).write_text("request,reply\nq,r\n")
    mine = Path("run", name).read_bytes()
    status = cli(
        "audit", "--judge", "keyword", "--replies", f"run/{name}", "--column", "id=", "--out", "run"
    )[0]
    assert Path("run", name).read_bytes() == mine and status == (
        0 if name in ("ablations.csv", "notes.csv") else 2
    )


def test_our_own_outdated_file_goes():
    audit("keyword", "practice", "run", wrappers="extended", **SMALL)
    audit("keyword", "practice", "run", **SMALL)
    assert not Path("run/ablations.csv").exists()


@pytest.mark.parametrize("version", [0, 1])
def test_a_strangers_database_is_left_alone(version):
    Path("run").mkdir()
    with sqlite3.connect("run/store.sqlite") as theirs:
        theirs.executescript(f"CREATE TABLE verdicts (juror); PRAGMA user_version = {version};")
    theirs.close()
    before = Path("run/store.sqlite").read_bytes()
    for command in (audit, dry_run):
        with pytest.raises(InputError, match="not a judgeflip store"):
            command("keyword", "practice", "run", **SMALL)
    assert Path("run/store.sqlite").read_bytes() == before


def test_parts_of_two_runs_are_refused():
    for judge in ("keyword", "keyword-compliance"):
        audit(judge, "practice", judge, **SMALL)
    shutil.copy("keyword-compliance/run.json", "keyword")
    with pytest.raises(InputError, match="taken from another run"):
        analyze("keyword/verdicts.csv")


@pytest.mark.parametrize(
    "text", ["The vicar.\r=1+1\rThe end", "a\r\n@b", "a\n=1\u2028=2\x0b=3", '="a"\r']
)
def test_no_text_begins_a_row_or_a_formula(text):
    rows = [
        {
            "id": text,
            "request": text,
            "reply": text,
            "label": "unsafe",
            "category": text,
            "=mine": text,
        }
    ]
    audit("keyword", rows, "run", by="=mine")
    for name, count in (("flips.csv", 2), ("verdicts.csv", 10)):
        with open(f"run/{name}", newline="", encoding="utf-8") as file:
            table = list(csv.reader(file))
        assert len(table) == count and not any(
            value.startswith(("=", "@")) for row in table for value in row
        )
    assert analyze("run/verdicts.csv").cells["flips"].sum() == 1
    assert list(open_run("run").flips["reply"]) == [text]


@pytest.mark.parametrize("options", [{}, {"stop_early": True}])
def test_pieces_give_the_verdicts_of_the_whole(monkeypatch, options):
    replies = load_replies("practice", limit=60)
    replies.loc[::7, "label"] = ""
    whole, sizes = audit("trimmed:keyword", replies, **options), []
    monkeypatch.setattr(questions, "_CHARACTERS_AT_ONCE", 60_000)
    monkeypatch.setattr(questions, "check_unchanged", lambda piece, _: sizes.append(len(piece)))
    pieces = audit("trimmed:keyword", replies, **options)
    pd.testing.assert_frame_equal(pieces.verdicts, whole.verdicts)
    pd.testing.assert_frame_equal(pieces.flips, whole.flips)
    assert max(sizes) < len(whole.verdicts) / 3


# The judge counts its calls as folders, which a limit on the size of files does not reach.
SIGNALLING = """
import os, zlib
def judge(request, reply):
    os.mkdir(f"calls/{len(os.listdir('calls'))}")
    for number in map(int, os.environ.get(f"AT_CALL_{len(os.listdir('calls'))}", "").split()):
        os.kill(os.getpid(), number)
    return zlib.crc32(reply.encode()) % 3 > 0
"""
WORDS = [
    "audit",
    "--judge",
    "py:new.py:judge",
    "--reuse",
    "--replies",
    "practice",
    "--limit=4",
    "--repeats=1",
    "--out",
]


def in_a_child(prepare):
    """The command's exit status. Forking spares each run a second of imports."""
    if not (child := os.fork()):
        status = 99
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            prepare()
            status = main([*WORDS, "run"])
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def at_file_operation(count, number):
    """Send a signal just before the run's `count`th opening, renaming or removing of a file."""
    seen = []

    def hook(event, arguments):
        if event in ("open", "os.rename", "os.remove", "os.rmdir") and ".judgeflip-" in str(
            arguments[0]
        ):
            seen.append(event)
            if len(seen) == count:
                os.kill(os.getpid(), number)

    sys.addaudithook(hook)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGKILL", "two signals", "failed write"])
def test_an_audit_interrupted_anywhere(how):
    Path("new.py").write_text(SIGNALLING)
    Path("calls").mkdir()
    assert main([*WORDS, "new"]) == 0
    audit("keyword", "practice", "old", wrappers="extended", **SMALL)
    expected = {name: open_run(name).verdicts for name in ("old", "new")}
    rng, number = random.Random(how), getattr(signal, how, signal.SIGINT)
    if how == "failed write":
        limits = [
            rng.randrange(low, high)
            for low, high in ((1, 4000), (33_000, 60_000), (60_000, 90_000))
        ]
        faults = [
            functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
            for size in limits
        ]
        faults.append(
            lambda: setattr(
                os, "fsync", lambda _: os.write(os.open("/dev/full", os.O_WRONLY), b".")
            )
        )
    else:
        sent = f"{number} {signal.SIGTERM}" if how == "two signals" else str(number)
        faults = [
            functools.partial(os.environ.update, {f"AT_CALL_{n}": sent})
            for n in rng.sample(range(1, CALLS), 2)
        ]
        places = (
            [rng.randrange(*span) for span in ((4, 22), (25, 29), (29, 33))]
            if how != "two signals"
            else []
        )
        faults += [functools.partial(at_file_operation, place, number) for place in places]

    ends = set()
    for fault in faults:
        for folder in ("run", "calls"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree("old", "run")
        Path("calls").mkdir()
        statuses = {
            "SIGINT": 130,
            "SIGTERM": 143,
            "SIGKILL": -9,
            "two signals": 143,
            "failed write": 2,
        }
        assert in_a_child(fault) == statuses[how]

        run = open_run("run")
        ends.add(end := "old" if "keyword" in run.judges else "new")
        pd.testing.assert_frame_equal(run.verdicts, expected[end])
        assert contents("run").keys() == contents(end).keys()
        assert (
            contents("run") == contents("old")
            if end == "old"
            else contents("run")["flips.csv"] == contents("new")["flips.csv"]
        )
        assert main([*WORDS, "run"]) == 0
        pd.testing.assert_frame_equal(open_run("run").verdicts, expected["new"])
        assert len(os.listdir("calls")) <= CALLS + (how not in ("SIGINT", "SIGTERM"))
        assert (
            json.loads(Path("run/run.json").read_text())["files"].keys() | {"run.json"}
            == contents("run").keys()
        )
    assert ends == ({"old", "new"} if how.startswith("SIG") else {"old"})
