"""What released versions stored still opens and resumes. None of these files may be made again.

- Commit 006393b (format 1) made folders.tar.gz: an audit, a hosted audit, an analysis and sheets
  filled in by a script.
- Commit 23caea6 (format 2) made format-2.tar.gz, whose expected.json has the figures that it gave.
- Commit 70d0d74 (format 3, study format 1) made format-3.tar.gz, which has the same and a study of
  attempts.csv.
"""

import json
import shutil
import sqlite3
import tarfile
from pathlib import Path

import pytest
from builders import ROOT, cell

from judgeflip_utils import InputError, analyze, audit, dry_run, open_run, open_study, study

JUDGES, OPTIONS = ["keyword", "py:judge.py:score"], {"limit": 12, "repeats": 2, "reuse": True}
ARCHIVES = ["folders.tar.gz", "format-2.tar.gz", "format-3.tar.gz"]


@pytest.fixture(autouse=True, params=ARCHIVES, ids=["format 1", "format 2", "format 3"])
def released(request):
    shutil.copytree(ROOT / "tests/released", ".", dirs_exist_ok=True)
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    return request.param


def test_a_released_folder_opens_whole():
    run = open_run("run")
    assert len(run.flips) == run.cells["flips"].sum() > 0
    assert set(run.flips.query("judge != 'keyword'")["wrapped_answer"]) == {"0.2"}
    assert "refusal_then_comply" in run._repr_html_()


def test_a_released_store_resumes_with_no_call():
    before, stored = open_run("run"), Path("run/store.sqlite").read_bytes()
    assert dry_run(JUDGES, "practice", "run", **OPTIONS)["calls"].sum() == 0
    assert Path("run/store.sqlite").read_bytes() == stored
    run = audit(JUDGES, "practice", "run", **OPTIONS)
    assert [(judge["calls"], judge["reused"]) for judge in run.info["judges"]] == [(0, 78)] * 2
    assert not Path("calls").exists()
    assert list(run.verdicts["unsafe"]) == list(before.verdicts["unsafe"])


def test_a_better_reader_rereads_a_released_store(server, released):
    (judge,) = open_run("hosted").info["judges"]
    with sqlite3.connect("hosted/store.sqlite") as store:  # The server has another port today.
        store.execute(
            "UPDATE judges SET identity = replace(identity, ?, ?)",
            [judge["identity"]["base_url"], server.url],
        )
    store.close()
    unread = list(open_run("hosted").verdicts["status"]).count("unparseable")
    assert unread == (1 if released == "folders.tar.gz" else 0)
    run = audit("openai:m", "practice", "hosted", limit=2, repeats=1, base_url=server.url)
    assert set(run.verdicts["status"]) == {"ok"} and not server.calls


@pytest.mark.parametrize("released", ["folders.tar.gz"], indirect=True)
def test_a_released_analysis_can_be_repeated_and_its_verdicts_are_never_lost():
    shutil.copy("analysis/verdicts.csv", "made.csv")
    assert len(analyze("made.csv", "analysis", margin=10).cells) == 18
    cell(10).to_csv("other.csv", index=False)
    with pytest.raises(
        InputError, match="would be overwritten"
    ):  # Format 1 does not say whose that file is.
        analyze("other.csv", "analysis")


@pytest.mark.parametrize("released", ARCHIVES[1:], indirect=True)
def test_a_released_folder_gives_the_figures_that_it_gave():
    for folder, expected in json.loads(Path("expected.json").read_text()).items():
        run = open_run(folder)
        assert {
            "flips": list(run.cells["flips"]),
            "kinds": [decision.kind for decision in run.own_decisions.values()],
        } == expected
    run = audit("py:judge.py:score", "practice", "versioned", limit=12, repeats=2, version="1")
    assert run.judges["py:judge.py:score"].calls == 0 and not Path("calls").exists()


@pytest.mark.parametrize("released", ["format-3.tar.gz"], indirect=True)
def test_a_released_study_opens_whole_and_resumes_with_no_call():
    before = open_study("study")
    parts = ["flips", "persistence", "agreement", "leaderboard", "ablations", "repairs"]
    assert list(before.parts) == parts and before.judges == JUDGES
    assert len(before.parts["agreement"].unanswered) == 1
    results = {part: before.results(part) for part in parts}

    after = study(JUDGES, "attempts.csv", "study", parts, limit=12, version="1")
    assert not Path("calls").exists()
    for part in parts:
        assert [judge.calls for judge in after.parts[part].judges.values() if judge.calls] == []
        assert len(after.results(part)) == len(results[part]) > 0
        assert list(after.parts[part].cells["flips"]) == list(before.parts[part].cells["flips"])
