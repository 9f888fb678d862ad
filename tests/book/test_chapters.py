"""What the chapters compute, and what a reader needs of them to compute it."""

import re
import subprocess
import sys

import nbformat
import pytest
from builders import CHAPTERS, HEADLINES, ROOT


def cells_of(chapter):
    return nbformat.read(ROOT / "notebooks" / f"{chapter}.ipynb", 4).cells


def is_shown(cell):
    return not any(tag.startswith(("hide-", "remove-")) for tag in cell.metadata.get("tags", []))


def test_every_chapter_has_a_known_figure():
    names = [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))]
    numbered = [name for name in names if re.match(r"# \d+\w?\. ", cells_of(name)[0].source)]
    assert numbered == CHAPTERS


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_gives_its_known_figure(chapter, probes):
    assert probes[chapter]["headline"] == pytest.approx(HEADLINES[chapter][2], rel=0.005)


def test_chapters_5_to_8_ran_without_the_tool(probes):
    blocked = [chapter for chapter, report in probes.items() if report["blocked"]]
    assert blocked == [chapter for chapter in CHAPTERS if "05" <= chapter < "09"]


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_each_check_tells_the_answer_from_the_likely_mistakes(chapter, probes):
    exercises = probes[chapter]["exercises"]
    assert len(exercises) >= 2
    for exercise in exercises:
        assert exercise["hint"] and exercise["takes the answer"] and not exercise["takes a mistake"]


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_the_shown_cells_need_no_hidden_one(chapter):
    """A reader who copies them into an empty notebook gets the chapter's result."""
    pytest.importorskip("ruff", reason="needs the dev extra")
    shown = [
        cell.source for cell in cells_of(chapter) if cell.cell_type == "code" and is_shown(cell)
    ]
    program = "\n".join([*shown, HEADLINES[chapter][0]])
    undefined = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", "-"]
    checked = subprocess.run(undefined, input=program, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
