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
PROBE = """
import json, sys
from judgeflip_utils.book import exercises

report = {{"blocked": sys.modules.pop("judgeflip_tool", True) is None}}
report["headline"] = float({headline})
from judgeflip_tool.publishing.checks import matches

report["exercises"] = [
    {{
        "hint": hint,
        "takes the answer": matches(answer, answer),
        "takes a mistake": any(matches(mistake, answer) for mistake in mistakes),
    }}
    for answer, (_, hint, mistakes) in zip({answers}, exercises.explained, strict=True)
]
print(json.dumps(report))
"""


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


def build(folder, command):
    subprocess.run([*command, "init", "copy"], cwd=folder, check=True, capture_output=True)
    for name in CHAPTERS:
        path = folder / "copy/notebooks" / f"{name}.ipynb"
        notebook = nbformat.read(path, 4)
        solutions = sum("solution" in cell.metadata.get("tags", []) for cell in notebook.cells)
        answers = f"[{', '.join(f'answer_{number + 1}' for number in range(solutions))}]"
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
def probes(executed):
    return {name: json.loads(cells[-1].outputs[0].text) for name, cells in executed.items()}
