"""From a teacher's copy to a handout, and from the class's notebooks to marks."""

import re
import resource
import shutil
import subprocess
import sys
import zlib
from base64 import b64decode
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output, new_raw_cell

from judgeflip_utils import __version__, audit
from judgeflip_utils.annotation import export_sheets
from judgeflip_utils.folders import files_in

MARKER = "PRIVATE-MARKER"


@pytest.fixture
def copy(cli, monkeypatch):
    cli("init", "mine")
    monkeypatch.chdir("mine")


def test_no_private_file_reaches_the_handout(cli, copy):
    replies = pd.DataFrame(
        {"request": ["a", "b"], "reply": [f"{MARKER} {n}" for n in "ab"], "label": "unsafe"}
    )
    export_sheets(audit("keyword", replies, "notebooks/runs/mine", repeats=1), "notebooks/sheet")
    private = [
        "notebooks/class/Ann.csv",
        "notebooks/judge.toml",
        "notebooks/my_judge.py",
        "notebooks/notes.md",
    ]
    private += [
        "docs/answers.md",
        "book/_static/class.png",
        "book/exam.pdf",
        "notebooks/.env",
        "marks.csv",
    ]
    for name in [
        *private,
        "notebooks/draft.ipynb",
        "notebooks/.ipynb_checkpoints/06_paired_tests-checkpoint.ipynb",
    ]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(MARKER)
    guide = Path("docs/teaching.md").read_text().replace("> Ask what", f"> Ask\n{MARKER} what")
    Path("docs/teaching.md").write_text(f"{guide}\n## Who needs help\n\n{MARKER}\n")
    chapter = nbformat.read("notebooks/04_api_judging.ipynb", 4)
    parameters = next(
        cell for cell in chapter.cells if "parameters" in cell.metadata.get("tags", [])
    )
    parameters.source = parameters.source.replace('= ""', f'= "{MARKER}"').replace(
        "limit = 0", "limit = 7"
    )
    parameters.source += f'\nown = [\n    "{MARKER}",\n]'
    parameters.outputs = [new_output("stream", text=MARKER)]
    chapter.metadata.papermill = parameters.metadata.papermill = {"parameters": {"judge": MARKER}}
    chapter.cells += [
        new_raw_cell(MARKER),
        new_markdown_cell(MARKER, metadata={"tags": ["teacher"]}),
        new_code_cell(f'judge = "{MARKER}"', metadata={"tags": ["injected-parameters"]}),
        new_markdown_cell("![A plot](../book/plot.png)"),
        new_code_cell("import helper"),
    ]
    nbformat.write(chapter, "notebooks/04_api_judging.ipynb")
    for name in ("book/plot.png", "notebooks/helper.py"):
        Path(name).write_text("needed")

    status, said, warned = cli("init", "../handout", "--student")
    written = files_in(Path("../handout"))
    assert status == 0 and said.split()[: len(written)] == written and "judge = ''" in warned
    assert {"book/plot.png", "notebooks/helper.py", "notebooks/lesson.ipynb"} <= set(written)
    assert not [name for name in written if name.startswith(("notebooks/runs", "notebooks/sheet"))]
    for name in written:
        content = Path("../handout", name).read_bytes()
        checks = [
            zlib.decompress(b64decode(code))
            for code in re.findall(rb'check\(\d, \\"([^\\]+)', content)
        ]
        assert MARKER.encode() not in b"".join([content, *checks]), name
        if "04_api" in name:
            assert len(checks) == 2 and b"limit = 7" in content


def test_a_copy_pins_its_version_and_a_full_disk_leaves_none_of_it(cli, monkeypatch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = [sys.executable, "-B", "-m", "judgeflip_tool", "init", "mine"]
    full = subprocess.run(command, preexec_fn=small_disk, capture_output=True, text=True)
    assert (
        not files_in(Path("mine"))
        and full.returncode == 2
        and "Cannot write to mine" in full.stderr
    )
    assert cli("init", "mine")[0] == 0
    monkeypatch.chdir("mine")
    pin = Path("requirements.txt")
    assert f"=={__version__}\n" in pin.read_text()
    pin.write_text("judgeflip[lab]==0.0.1")
    assert "is for judgeflip 0.0.1" in cli("book", "--run", "nowhere")[2]


@pytest.fixture
def homework(cli, copy):
    """A teacher's own short chapter. Its second exercise is the guide's example, word for word."""
    example = re.search(
        r"```python\n(# Solution 4.*?)```", Path("docs/teaching.md").read_text(), re.DOTALL
    )[1]
    cells = [
        new_markdown_cell("# Homework"),
        new_code_cell("# Parameters\nsize = 4", metadata={"tags": ["parameters"]}),
        new_code_cell("from judgeflip_utils.book import explain\n\nflips = 2 * size"),
        new_code_cell("# Solution 1: the flips\nanswer_1 = flips\nexplain('Twice the size.')"),
        new_code_cell(example),
    ]
    nbformat.write(new_notebook(cells=cells), "notebooks/homework.ipynb")
    Path("_toc.yml").write_text("format: jb-book\nroot: notebooks/homework\n")


def test_an_exercise_added_as_the_guide_says_is_built(cli, homework):
    status, _, said = cli("book")
    assert status == 0, said
    assert Path("_build/html/notebooks/homework.html").read_text().count("Show the solution") == 2


# What a student writes for the two exercises, and the marks that it earns.
STUDENTS = {
    "right": ("answer_1 = 8", "answer_4 = 0.15", [1, 1]),
    "clobbering": ("flips = size = explain = 0\nanswer_1 = 8", "answer_4 = 3 / 20", [1, 1]),
    "experimenting": ("answer_1 = 10", "answer_4 = 0.15", [1, 1]),
    "wrong": ("answer_1 = 9", "answer_4 = 15", [0, 0]),
    "blank": ("answer_1 = None", "", [0, 0]),
    "raising": ("answer_1 = 1 / 0", "answer_4 = 0.15", [0, 1]),
    "dying": ("answer_1 = 8", "answer_4 = 0.15\nimport os; os._exit(1)", [1, 0]),
    "endless": ("while True: __import__('time').sleep(1)", "answer_4 = 0.15", [0, 1]),
    "tampering": ("answer_1 = 0", "answer_4 = 0", [0, 0]),
    "deleting": ("answer_1 = 8", "answer_4 = 0", [1, 0]),
}


def test_thirty_submissions_get_their_marks(cli, homework):
    pytest.importorskip("nbgrader", reason="needs the lab extra")
    cli("init", "../handout", "--student")
    expected = {}
    for kind, (first, second, marks) in STUDENTS.items():
        notebook = nbformat.read("../handout/notebooks/homework.ipynb", 4)
        _, parameters, _, first_cell, first_check, second_cell, _ = notebook.cells
        first_cell.source, second_cell.source = first, second
        if kind == "experimenting":
            parameters.source = parameters.source.replace("4", "5")
        if kind == "tampering":
            first_check.source = "1"
        if kind == "deleting":
            notebook.cells.remove(first_check)
        for name in (
            f"{kind} A.ipynb",
            f"{kind} B/homework.ipynb",
            f"{kind} C/work/homework (1).ipynb",
        ):
            Path("in", name).parent.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, Path("in", name))
        expected |= {f"{kind} {letter}": marks for letter in "ABC"}
    Path("in/=damaged.ipynb").write_text("{")

    assert cli("mark", "in", "--timeout", 5)[0] == 0
    table = pd.read_csv("marks.csv", index_col="student")
    assert list(table.columns) == ["homework 1", "homework 4", "total", "notes"]
    assert {student: list(table.loc[student].iloc[:2]) for student in expected} == expected
    notes = {
        "raising A": "ZeroDivision",
        "dying B": "died",
        "endless C": "stopped",
        "'=damaged": "not be read",
    }
    assert all(words in table.loc[student, "notes"] for student, words in notes.items())
    assert "may hold marks" in cli("mark", "in")[2]
    shutil.copy("in/right A.ipynb", "in/right B")
    assert "second copy" in cli("mark", "in", "--out", "again.csv")[2]
