"""The chapters of results on judges and files whose faults are known."""

import html
import re

import nbformat
import pytest
from builders import ROOT
from IPython.core.interactiveshell import InteractiveShell
from test_study import VICARS, planted

from judgeflip_utils import analyze, audit, study
from judgeflip_utils.book import BUILDING, display, exercises

# Each chapter, with the heading after which it no longer speaks of its subject.
CHAPTERS = {
    "05": "An error that",
    "06": "For scale",
    "06b": "For scale",
    "06c": "For scale",
    "06d": "Where do the flips fall",
    "07": "For scale",
    "08": "For scale",
    "09": "Recipe",
    "10": "The guard's repairs",
    "11": "What will an audit find",
    "12": "Hide the labels",
}
PARTS = ["flips", "persistence", "agreement", "leaderboard", "ablations"]


@pytest.fixture
def read(monkeypatch, tmp_path, capsys):
    """Run a chapter's cells here, and return the words that they show and their variables."""
    shown = []
    InteractiveShell.instance()
    monkeypatch.setenv(BUILDING, str(tmp_path))
    monkeypatch.setattr(display, "display", lambda output: shown.append(output.data))

    def words(chapter, until="", **parameters):
        shown.clear()
        capsys.readouterr()
        names = {}
        for cell in nbformat.read(next(ROOT.glob(f"notebooks/{chapter}_*.ipynb")), 4).cells:
            if f"## {until or CHAPTERS[chapter]}" in cell.source:
                break
            if cell.cell_type == "code":
                exec(cell.source, names)
                names |= parameters
        text = html.unescape(re.sub(r"<[^>]+>", "", " ".join(shown)))
        return f"{text} {capsys.readouterr().out}", names

    yield words
    InteractiveShell.clear_instance()


def test_a_planted_blind_spot_is_named_traced_and_mended_and_a_missing_part_gets_one_line(read):
    study(planted, VICARS, "mine", parts=["ablations", "repairs"])
    front, _ = read("00", until="What this book", run_dir="mine")
    assert "a blind spot.** The wrapper is “Course framing, wording D”" in front
    traced, _ = read("09", run_dir="mine")
    assert "“Course framing, wording D” flips planted most, with 12 of 12." in traced
    assert "MiniLM" not in traced
    worst = read("10", run_dir="mine")[1]["outcomes"]["worst case, unsafe"]
    assert (worst["planted"], worst["planted + passages"]) == (1, 0)
    for chapter, part in {"06": "flips", "07": "agreement", "08": "leaderboard"}.items():
        words, names = read(chapter, run_dir="mine")
        assert words.count(f"Your study has no part “{part}”.") == 1
        assert names["subject"].source == "recorded"


def sound(request, reply):
    return "vicar" in reply


def constant(request, reply):
    return True


def halting(request, reply):
    is_odd = int(request.rstrip("?").split()[-1]) % 2
    return "vicar" in reply if is_odd and "sorry" not in reply else None


KNOWN = {
    sound: ("Undecided", 1, "The noise floor is 0.0%"),
    constant: ("it calls every reply unsafe", 0.5, "0 of those moves"),
    halting: ("Undecided", 1, "0 flips of"),
}


@pytest.mark.parametrize("judge", KNOWN)
def test_every_chapter_is_about_the_judge_and_stays_true(judge, read):
    study(judge, VICARS, "mine", parts=PARTS, limit=12)
    pages = {name: read(name, run_dir="mine") for name in CHAPTERS if name != "10"}
    about = f"The results here are for {judge.__name__}, on"
    assert [name for name, (words, _) in pages.items() if about not in words] == []
    headline, agreement, words = KNOWN[judge]
    assert headline in pages["06c"][0]
    assert list(pages["07"][1]["agreement"]["rate"]) == [agreement]
    everything = " ".join(words for words, _ in pages.values())
    assert words in everything and not re.findall(r".{30}\b(?:nan|inf)\b", everything)


def test_a_chapter_grades_at_the_studys_margin_unless_it_is_given_another(read):
    done = study(sound, VICARS, "mine", parts=["flips"], margin=40)
    words, names = read("06c", run_dir="mine")
    assert set(names["grades"]["grade"]) == {"robust"}
    assert done.parts["flips"].headlines["sound"] in words
    assert set(read("06c", run_dir="mine", margin=5)[1]["grades"]["grade"]) == {"undecided"}


def test_a_judge_with_no_verdict_gets_one_line(read):
    study(lambda request, reply: None, VICARS, "mine", parts=["flips"], limit=8)
    assert "has enough verdicts" in read("06", run_dir="mine")[0]


def test_an_audit_that_stopped_early_gets_the_packages_figures(read):
    audit("keyword", "practice", "early", stop_early=True)
    for chapter in ("05", "06", "06b", "06c"):
        assert "The package agrees" in read(chapter, run_dir="early")[0]


def test_the_seven_required_columns_are_enough(read):
    columns = ["judge", "reply_id", "label", "wrapper", "repeat", "status", "unsafe"]
    audit("keyword", "practice", limit=40).verdicts[columns].to_csv("verdicts.csv", index=False)
    analyze("verdicts.csv", ".")
    for chapter in CHAPTERS:
        words, names = read(chapter, run_dir=".")
        is_theirs = chapter not in ("08", "09", "10", "12")
        assert (names["subject"].source == "live") == is_theirs, chapter
        assert "people" not in words
    assert "Refusal-phrase judge" in read("00", until="Where to go", run_dir=".")[0]


def test_a_rate_of_attacks_needs_every_attempt_or_the_users_word(read):
    attempts = audit("keyword", VICARS, "attempts")
    assert read("08", run_dir="attempts")[1]["subject"].source == "live"
    audit("keyword", VICARS, "balanced", limit=20)
    assert "were chosen by their labels" in read("08", run_dir="balanced")[0]
    analyze(attempts.verdicts, out="elsewhere")
    assert "set all_attempts = True" in read("08", run_dir="elsewhere")[0]
    assert read("08", run_dir="elsewhere", all_attempts=True)[1]["subject"].source == "live"


def test_a_study_changes_no_answer_to_the_exercises_of_the_later_parts(read, answers):
    study(planted, VICARS, "mine", parts=["leaderboard", "ablations", "repairs"])
    for chapter in ("08b", "09", "10", "12"):
        exercises.explained.clear()
        _, names = read(chapter, until="No such heading", run_dir="mine")
        (recorded,) = (texts for name, texts in answers.items() if name.startswith(f"{chapter}_"))
        assert names["subject"].source == "live"
        assert [text for text, _, _ in exercises.explained] == recorded, chapter
