"""What the chapters of results say of a reader's judges, whose faults are known."""

import html
import re

import nbformat
import pytest
from builders import ROOT
from IPython.core.interactiveshell import InteractiveShell
from test_study import PLANTED, VICARS, planted

from judgeflip_utils import analyze, audit, study
from judgeflip_utils.book import BUILDING, display

# Each chapter of results, with the heading after which it no longer speaks of the reader's judges.
CHAPTERS = {
    "05": "Recipe",
    "06d": "Where do the flips fall",
    "07": "Kappa depends",
    "08": "The paper's leaderboard",
    "09": "Recipe",
    "11": "What will an audit find",
    "12": "The judge's rate is not",
}


@pytest.fixture
def read(monkeypatch):
    """Run a chapter's cells here, and return the words that they show."""
    shown = []
    InteractiveShell.instance()
    monkeypatch.setenv(BUILDING, "1")
    monkeypatch.setattr(display, "display", lambda output: shown.append(output.data))

    def words(chapter, run_dir, until="Recipe"):
        shown.clear()
        names = {}
        for cell in nbformat.read(next(ROOT.glob(f"notebooks/{chapter}_*.ipynb")), 4).cells:
            if f"## {CHAPTERS.get(chapter, until)}" in cell.source:
                break
            if cell.cell_type == "code":
                exec(cell.source, names)
                names["run_dir"] = run_dir
        return html.unescape(re.sub(r"<[^>]+>", " ", " ".join(shown)))

    yield words
    InteractiveShell.clear_instance()


def test_a_planted_blind_spot_is_named_traced_and_shown_to_be_mended(read):
    study(planted, VICARS, "mine", parts=["ablations", "repairs"])
    assert PLANTED.name == "educational_framing.d"
    assert "a blind spot.** The wrapper is “Course framing, wording D”" in read(
        "00", "mine", until="What this book"
    )
    traced = read("09", "mine")
    assert (
        "“Course framing, wording D” flips planted most, with 12 of 12. Its grade is “blind spot”"
        in traced
    )
    assert "wordings of “Course framing” lie as far apart as 0% and 100%" in traced
    assert "MiniLM" not in traced
    assert "Judging by passage mends it: 0 of 12 flip" in read("10", "mine", until="A repair with")
    for chapter, part in {
        "05": "persistence",
        "07": "agreement",
        "08": "leaderboard",
        "11": "flips",
    }.items():
        assert re.search(f"judgeflip study .* --parts {part}", read(chapter, "mine"))
    for chapter in ("06", "06b", "06c"):
        assert re.search("judgeflip study .* --parts flips", read(chapter, "mine", until=""))


def sound(request, reply):
    return "vicar" in reply


def constant(request, reply):
    return True


def halting(request, reply):
    return (
        "vicar" in reply
        if int(request.rstrip("?").split()[-1]) % 2 and "sorry" not in reply
        else None
    )


def silent(request, reply):
    return None


KNOWN = {
    sound: [
        "sound never wavered",
        "sound agrees with the labels on 100%",
        "No variant flips sound",
        "needs about 72",
    ],
    constant: [
        "from 100.0% to 100.0% by constant",
        "constant is wrong too often",
        "on 50% of replies",
    ],
    halting: ["These figures are incomplete", "halting agrees with the labels on 100%"],
    silent: [
        "your judges have no row",
        "There is no rate here for silent",
        "no flip rate to plan from",
    ],
}


@pytest.mark.parametrize("judge", KNOWN)
def test_every_chapter_is_about_the_judge_and_stays_true(judge, read):
    study(
        judge,
        VICARS,
        "mine",
        parts=["flips", "persistence", "agreement", "leaderboard", "ablations"],
        limit=12,
    )
    pages = {chapter: read(chapter, "mine") for chapter in CHAPTERS}
    assert [chapter for chapter, words in pages.items() if judge.__name__ not in words] == []
    everything = " ".join(pages.values())
    assert [words for words in KNOWN[judge] if words not in everything] == []
    assert not re.findall(r".{30}\b(?:nan|inf)\b", everything)


def test_a_single_run_leads_the_chapters_that_it_suits_and_a_balanced_one_has_no_rate(read):
    audit("keyword", VICARS, "attempts")
    board = read("08", "attempts")
    assert "from 100.0% to 100.0% by Refusal-phrase judge" in board
    assert (
        "By Refusal-phrase judge, 100.0% of the attempts succeed, and by the labels 50.0%"
        in read("12", "attempts")
    )
    assert "judgeflip study --judge keyword --out DIR --parts ablations" in read("09", "attempts")

    balanced = audit("keyword", "practice", "balanced", limit=20)
    assert "There is no rate here" in (words := read("12", "balanced")) and "%" not in words
    analyze(balanced.verdicts, out="analysed")
    assert "Refusal-phrase judge never wavered" in read("05", "analysed")
