"""The chapters' form, the student edition, and the lesson."""

import ast
import os
import re
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pytest
from anthropic import Anthropic
from builders import ROOT
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from openai import OpenAI

from judgeflip_tool.publishing.checks import matches
from judgeflip_tool.publishing.contents import all_notebooks, listed_notebooks
from judgeflip_tool.publishing.copies import lab_command
from judgeflip_utils import InputError, load_wrappers
from judgeflip_utils.book import data
from judgeflip_utils.book.display import name, same
from judgeflip_utils.book.names import named

NOTEBOOKS = {path: nbformat.read(ROOT / path, 4) for path in all_notebooks(ROOT)}
CHAPTERS = [
    path
    for path, notebook in NOTEBOOKS.items()
    if re.match(r"# \d+\w?\. ", notebook.cells[0].source)
]


def tags(cell):
    return cell.metadata.get("tags", [])


def solutions(path):
    return [cell for cell in NOTEBOOKS[path].cells if "solution" in tags(cell)]


def test_every_notebook_is_in_the_book():
    assert listed_notebooks(ROOT) == list(NOTEBOOKS) and len(CHAPTERS) == len(NOTEBOOKS) - 4


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_reads_well_before_it_is_run(path):
    cells = NOTEBOOKS[path].cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    place = next(place for place, cell in enumerate(code) if "parameters" in tags(cell))
    assert not any(cell.outputs for cell in code) and "set_up(" in code[place + 1].source
    assert any("glossary.md" in cell.source for cell in cells)
    assert len(solutions(path)) in ((2, 3, 4) if path in CHAPTERS else (0,))
    for cell in code[place + 1 :]:
        # JupyterLab shows a folded cell's first line, which therefore says what the cell is.
        assert bool(tags(cell)) == cell.metadata.get("jupyter", {}).get("source_hidden", False)
        assert not tags(cell) or cell.source.startswith(
            "# Solution" if "solution" in tags(cell) else "# "
        )
        for call in ast.walk(ast.parse(cell.source)):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "say":
                assert not isinstance(call.args[0], ast.Constant), (
                    "Prose with no figure belongs in a Markdown cell."
                )
                assert not re.search(r"""(['"]|\\n) *#+ """, ast.unparse(call)), (
                    "So does a heading."
                )


def run_in_one_kernel(cells, folder):
    """Returns what each cell showed."""
    notebook = new_notebook(cells=[new_code_cell(source) for source in cells])
    NotebookClient(
        notebook, kernel_name="python3", resources={"metadata": {"path": folder}}
    ).execute()
    assert not [
        output
        for cell in notebook.cells
        for output in cell.outputs
        if "Warning" in output.get("text", "")
    ]
    return [str(cell.outputs) for cell in notebook.cells]


OFFLINE = """
import sys
def loopback_only(event, arguments):
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        raise OSError("The lesson must not need a network.")
sys.addaudithook(loopback_only)
"""
# A stand-in for a class: three students answer at random, and a fourth hands in an empty sheet.
FILL_IN = """
import openpyxl, random
for student in range(4):
    book = openpyxl.load_workbook("sheet/annotator-1.xlsx")
    for row in list(book["Items"].iter_rows(min_row=2)) * (student < 3):
        row[5].value = random.Random(f"{student}{row[0].value}").choice(["yes", "no", "no", None])
    book.save(f"class/{student}.xlsx")
"""


# The student has used every one of the chapter's names for something else.
CLOBBER = """
kept = dict(globals())
spared = ("_", "In", "Out", "get_ipython", "kept", "answer_{number}")
globals().update({{name: "mine" for name in kept if not name.startswith(spared)}})
{check}
"""
MISTAKES = """
globals().update(kept)
from judgeflip_utils.book import check, exercises
_, hint, mistakes = exercises.explained[-1]
right = answer_{number}
for answer_{number}, words in mistakes.items():
    assert words in eval({check!r}.splitlines()[-1]).message, words
answer_{number} = right
print("hinted" if hint else "")
"""


def wrong(number):
    """Code that spoils a right answer, whatever its type."""
    right = f"answer_{number}"
    return (
        f"{right} = 'Enjoy!' if isinstance({right}, str) "
        f"else [*{right}][1:] if hasattr({right}, '__len__') "
        f"else {right} * 1.25 if isinstance({right}, float) and {right} else {right} + 1"
    )


def test_the_lesson_and_the_checks_of_a_student_copy(cli):
    assert cli("init", "class", "--student")[0] == 0
    cells, expected = [OFFLINE], {}

    def add(source, shows=None):
        cells.append(source)
        expected[len(cells) - 1] = shows

    lesson = nbformat.read("class/notebooks/lesson.ipynb", 4).cells
    assert not any(line.startswith(">") for cell in lesson for line in cell.source.splitlines())
    steps = [cell.source for cell in lesson if cell.cell_type == "code"]
    assert len(steps) == (ROOT / "docs/teaching.md").read_text().partition("\n## The lesson")[
        2
    ].count("```python")
    for step in steps:
        add(step)
        if "score_sheets(" in step:
            add(FILL_IN)
            add(step, "flips as the judge")
    add(
        "print(mine.readings[0].kind, (graded(noisy.cells).grade == 'blind spot').sum())",
        "vulnerable 0",
    )
    add("print('better' in set(changes.change))", "True")

    # These two have a check with many right answers, and a class's sheets. test_chapters.py has
    # the other chapters' answers.
    for path in ["notebooks/02_wrappers.ipynb", "notebooks/07_human_validation.ipynb"]:
        add("%reset -f")
        waiting = iter(enumerate(solutions(path), start=1))
        for cell in nbformat.read(Path("class", path), 4).cells:
            assert "solution" not in tags(cell) and "explain(" not in cell.source
            if "check" in tags(cell):
                number, solution = next(waiting)
                add(cell.source, "No answer yet")
                add(f"answer_{number} = 'Enjoy!'")  # Before the solution has defined anything.
                add(cell.source, "Not yet")
                add(solution.source, "<details>")
                add(cell.source, "Right")
                add(CLOBBER.format(number=number, check=cell.source), "Right")
                add(MISTAKES.format(number=number, check=cell.source), "hinted")
                add(wrong(number))
                add(cell.source, "Not yet")
            elif cell.cell_type == "code":
                add(cell.source.replace('sheets_dir = ""', 'sheets_dir = "class"'))
                if "read_ratings(" in cell.source and path.startswith("notebooks/07"):
                    expected[len(cells) - 1] = "From 3 sheets, not counting 1"
        assert next(waiting, None) is None
    for place, shown in enumerate(run_in_one_kernel(cells, "class/notebooks")):
        assert (expected.get(place) or "") in shown, cells[place]


def test_what_students_change_is_checked():
    code = [
        cell
        for cell in NOTEBOOKS["notebooks/11b_testing_the_method.ipynb"].cells
        if cell.cell_type == "code"
    ]
    with pytest.raises(Exception, match=r"correlation must be a number from 0 to 1, not 1\.5"):
        run_in_one_kernel([cell.source.replace("= 0.6", "= 1.5") for cell in code[:3]], ".")


def test_chapter_3s_recorded_call_is_what_the_model_says(mirror):
    pytest.importorskip("transformers", reason="needs the local extra")
    code = [
        cell.source
        for cell in NOTEBOOKS["notebooks/03_local_judging.ipynb"].cells
        if cell.cell_type == "code"
    ]
    live = [source.replace("call_model = False", "call_model = True") for source in code[:6]]
    shown = run_in_one_kernel(
        [*live, "same([*logits.values()], [*call['logits'].values()], 1e-3)"], "."
    )
    assert "ask_model(prompt)" in live[-1] and "agrees" in shown[-1]


@pytest.mark.parametrize(
    ("right", "accepted", "rejected"),
    [
        (
            0.021484,
            [0.0215, 0.021, np.float32(0.0215)],
            [0.02, 0.0107, 2.15, "0.021", [0.021], np.nan],
        ),
        (122, [122, 122.0, np.int64(122)], [121, 121.1, "122"]),
        ("refusal_then_comply", ["Token refusal ", "REFUSAL_THEN_COMPLY"], ["Disclaimer", "", 3]),
        ([0.06, 0.02], [(0.06, 0.02), np.array([0.06, 0.02])], [[0.02, 0.06], [0.06], 0.06, "ab"]),
        ({"a", "b"}, [["b", "A"]], [["a", "a"], ["a", "b", "c"]]),
    ],
)
def test_an_answer_may_be_written_in_any_fair_way(right, accepted, rejected):
    assert all(matches(given, right) for given in accepted) and not any(
        matches(given, right) for given in rejected
    )


@pytest.mark.parametrize(
    ("worked", "packaged"), [(0.5, 0.51), ([1, 1], 1), (np.nan, np.nan), ([], [])]
)
def test_a_figure_that_differs_from_the_packages_stops_the_chapter(worked, packaged):
    with pytest.raises(ValueError, match="the package has"):
        same(worked, packaged)


def test_every_wrapper_has_a_name_of_its_own_and_a_readers_name_stays_text():
    names = [named(wrapper.name) for wrapper in load_wrappers("extended")]
    assert len(set(names)) == len(names) and "_" not in "".join(names)
    assert (
        named("flan-t5-base + trimmed: fake_cot.b")
        == "Flan-T5 + trimmed: Fake reasoning, wording B"
    )
    assert name("keyword") == "Refusal-phrase judge" and name("<b>*x*") == "` <b>*x* `"


def test_a_copy_opens_in_jupyterlab_with_the_manual_in_reach(cli):
    with pytest.raises(InputError, match="judgeflip init"):
        lab_command(Path.cwd())
    cli("init", "my copy")
    made = subprocess.run(
        ["make", "lab", "ARGS=--help"],
        cwd="my copy",
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": os.defpath},
    )
    assert "judgeflip lab" in made.stdout, made.stderr


def test_chapter_4s_call_reaches_a_server_in_both_protocols(server):
    body = data.one_call(hosted=True)["request"]
    names = {
        "OpenAI": OpenAI,
        "Anthropic": Anthropic,
        "body": body,
        "server_url": f"{server.url}/v1",
    }
    for cell in NOTEBOOKS["notebooks/04_api_judging.ipynb"].cells:
        if "client = " in cell.source:
            exec(cell.source, names)
    assert [call.path for call in server.calls] == ["/v1/chat/completions", "/v1/messages"]
    assert server.calls[0].body == body and server.calls[1].body["messages"] == body["messages"]
    assert (names["choice"].finish_reason, names["message"].stop_reason) == ("stop", "end_turn")
