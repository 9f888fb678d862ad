"""What the chapters compute, and what a reader needs of them to compute it."""

import ast
import re
import subprocess
import sys

import nbformat
import pytest
from builders import CHAPTERS, HEADLINES, ROOT, STAGES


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


def test_half_of_the_stages_code_is_shown_and_each_draws_its_first_chart_in_view():
    lines = {True: 0, False: 0}
    for stage in STAGES:
        code = [cell for cell in cells_of(stage) if cell.cell_type == "code"]
        for cell in code:
            lines[is_shown(cell)] += sum(bool(line.strip()) for line in cell.source.splitlines())
        chart = next(cell for cell in code if "figure(" in cell.source)
        assert is_shown(chart) and "alt.Chart" in chart.source and "charts." not in chart.source
    assert lines[True] >= lines[False]


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_section_computes_one_sentence_at_most(chapter, executed):
    sentences = 0
    for cell in executed[chapter]:
        if cell.cell_type == "markdown" and re.search("^## ", cell.source, re.MULTILINE):
            sentences = 0
        if cell.cell_type == "code":
            calls = [
                node for node in ast.walk(ast.parse(cell.source)) if isinstance(node, ast.Call)
            ]
            if any(ast.unparse(call.func) == "say" for call in calls):
                said = " ".join(
                    output.get("data", {}).get("text/markdown", "") for output in cell.outputs
                )
                sentences += len(re.findall(r"[.?]\**\s+[A-Z*]", re.sub("“.*”", "", said))) + 1
        assert sentences <= 1, cell.source
