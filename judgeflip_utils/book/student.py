"""The student edition, made from the same notebooks: a cell to answer in and a check, where each solution was."""

import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from judgeflip_utils.book.contents import listed_notebooks, read_notebook
from judgeflip_utils.book.exercises import packed
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import read_text

LESSON = "notebooks/lesson.ipynb"
_LABEL = re.compile(r"# Solution (\d+): (.+)")


def student_notebooks(sources: Path) -> dict[str, Any]:
    """Each notebook of the edition, by its path in the book."""
    edition = {}
    for name in listed_notebooks(sources):
        notebook = edition[name] = read_notebook(sources / name)
        notebook.cells = [new for cell in notebook.cells for new in _for_students(cell, name)]
    guide = sources / "docs" / "teaching.md"
    if guide.is_file() and (lesson := _lesson(read_text(guide))):
        edition[LESSON] = lesson
    return edition


def write_notebooks(edition: dict[str, Any], folder: Path) -> None:
    for name, notebook in edition.items():
        nbformat.write(notebook, folder / name)


def _for_students(cell: Any, name: str) -> list[Any]:
    if cell.cell_type == "code":
        cell.outputs, cell.execution_count = [], None
    if "solution" not in cell.metadata.get("tags", []):
        if "solution" in str(cell.metadata.get("mystnb", "")):
            raise InputError(
                f"{name} has a solution that is not tagged `solution`, as in a copy from version 0.1.0. "
                "For the packaged book's student edition, run this outside the copy."
            )
        return [cell]
    if not (label := _LABEL.match(cell.source)):
        raise InputError(f"{name}: a solution must begin with a line such as `# Solution 1: the flip rate`.")
    number, wanted = label.groups()
    answer = f"# Work here, and set answer_{number} to {wanted.rstrip('.')}.\nanswer_{number} = None"
    check = f"# Run this cell to check answer_{number}.\nfrom judgeflip_utils.book.exercises import check\n\n"
    check += f'check({number}, "{packed(cell.source)}")'
    folded = {"tags": ["check", "remove-input"], "jupyter": {"source_hidden": True}}
    return [new_code_cell(answer, metadata={"tags": ["answer"]}), new_code_cell(check, metadata=folded)]


def _lesson(guide: str) -> Any:
    """The steps of the teacher's guide, without the quoted notes that are for the teacher."""
    steps = re.search(r"^## The lesson\n(.*?)(?=^## |\Z)", guide, re.MULTILINE | re.DOTALL)
    if not steps:
        return None
    handout = "# The lesson\n" + re.sub(r"^>.*\n", "", steps[1], flags=re.MULTILINE).replace("\n### ", "\n## ")
    parts = re.split(r"^```python\n(.*?)^```$", handout, flags=re.MULTILINE | re.DOTALL)
    cells = [
        new_code_cell(part.strip()) if place % 2 else new_markdown_cell(part.strip())
        for place, part in enumerate(parts)
        if part.strip()
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel, "language_info": {"name": "python"}})
