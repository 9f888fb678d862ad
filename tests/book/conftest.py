"""The default book, executed once. Each chapter gets a last cell that reports on the others."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from builders import CHAPTERS, HEADLINES
from filelock import FileLock
from nbformat.v4 import new_code_cell

WITHOUT_THE_TOOL = ("05", "06", "07", "08")
BLOCK = "import sys\nsys.modules['judgeflip_tool'] = None"
QUICK_START = """
import atexit, gc, sys
gc.set_threshold(200_000)
atexit.register(gc.freeze)
sys.modules["rfc3987_syntax"] = None
del atexit, gc, sys  # A chapter must import what it uses.
"""
PROBE = """
import json, sys
from judgeflip_utils.book import exercises

report = {{"blocked": sys.modules.pop("judgeflip_tool", True) is None}}
report["headline"] = float({headline})
from judgeflip_tool.publishing.checks import matches

report["exercises"] = [
    {{
        "hint": hint,
        "takes the answer": bool(is_right(answer)),
        "takes a mistake": any(map(is_right, mistakes)),
    }}
    for (answer, is_right), (_, hint, mistakes) in zip({answers}, exercises.explained, strict=True)
]
print(json.dumps(report))
"""


@pytest.fixture(scope="module", autouse=True)
def quick_kernels(tmp_path_factory):
    """Start the tests' own kernels as a build starts its, which saves two seconds on each."""
    folder = tmp_path_factory.mktemp("ipython")
    (folder / "profile_default/startup").mkdir(parents=True)
    (folder / "profile_default/startup/quick.py").write_text(QUICK_START)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        yield


def unseen(source):
    return new_code_cell(source, metadata={"tags": ["remove-cell"]})


@pytest.fixture(scope="session")
def default_book(tmp_path_factory):
    """JUDGEFLIP_TEST_BOOK is a folder whose venv has a wheel installed. The book is built there."""
    folder, command = tmp_path_factory.mktemp("book"), [sys.executable, "-m", "judgeflip_tool"]
    if given := os.environ.get("JUDGEFLIP_TEST_BOOK"):
        folder, command = Path(given), [f"{given}/venv/bin/judgeflip"]
    with FileLock(folder / "lock"):  # The workers of pytest-xdist share the given folder.
        if not (folder / "copy").exists():
            build(folder, command)
    return folder / "copy/_build/html"


def answers_with_checks(notebook):
    """As code. A question with many right answers brings its own check, as it does for students."""
    solutions = [cell for cell in notebook.cells if "solution" in cell.metadata.get("tags", [])]
    for number, cell in enumerate(solutions, start=1):
        is_open = "def accepts(" in cell.source
        check = "accepts" if is_open else f"lambda given: matches(given, answer_{number})"
        yield f"(answer_{number}, {check})"


def build(folder, command):
    subprocess.run([*command, "init", "copy"], cwd=folder, check=True, capture_output=True)
    for name in CHAPTERS:
        path = folder / "copy/notebooks" / f"{name}.ipynb"
        notebook = nbformat.read(path, 4)
        answers = f"[{', '.join(answers_with_checks(notebook))}]"
        table, figure, _ = HEADLINES[name]
        notebook.cells.append(unseen(PROBE.format(headline=table + figure, answers=answers)))
        if name.startswith(WITHOUT_THE_TOOL):
            notebook.cells.insert(1, unseen(BLOCK))
        nbformat.write(notebook, path)
    built = subprocess.run([*command, "book"], cwd=folder / "copy", capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


@pytest.fixture(scope="session")
def executed(default_book):
    """Each chapter's cells, with their outputs."""
    folder = default_book / "_sources/notebooks"
    return {name: nbformat.read(folder / f"{name}.ipynb", 4).cells for name in CHAPTERS}


@pytest.fixture(scope="session")
def answers(executed):
    """What each chapter's solutions say, with no study."""
    return {
        name: [
            cell.outputs[-1].data["text/markdown"]
            for cell in cells
            if "solution" in cell.metadata.get("tags", [])
        ]
        for name, cells in executed.items()
    }


@pytest.fixture(scope="session")
def probes(executed):
    return {name: json.loads(cells[-1].outputs[0].text) for name, cells in executed.items()}
