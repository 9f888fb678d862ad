"""Marks for a class's notebooks.

nbgrader runs each one, interrupts what never ends, and grades the checks. We chose it over
otter-grader, which needs Docker to mark a class, and whose checks read the student's own variables.
"""

import logging
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
from nbclient.exceptions import DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook
from tqdm import tqdm

from judgeflip_tool.publishing.contents import book_sources, read_notebook
from judgeflip_tool.publishing.execution import KERNEL, own_kernel
from judgeflip_tool.publishing.student import check_id, checks_in, handout
from judgeflip_tool.report.folders import write_files
from judgeflip_utils.errors import InputError, require
from judgeflip_utils.folders import files_in

_SECONDS_FOR_A_CHECK = 600


def mark(folder: Path, only: Sequence[str] = (), timeout: int = 60) -> pd.DataFrame:
    """A row for each student, with 1 or 0 for each exercise, a total and notes.

    It runs the students' code.
    """
    require("nbgrader", "lab")
    files = handout(book_sources())
    submissions, notes = _submissions(folder, files, only)
    with tempfile.TemporaryDirectory() as scratch, own_kernel(Path(scratch)):

        def marked(submission: tuple[str, str]) -> dict[str, int]:
            student, chapter = submission
            # A folder for each notebook, so that no student meets another's files.
            with tempfile.TemporaryDirectory(dir=scratch) as room:
                write_files(Path(room), files)
                marks, trouble = _run(submissions[submission], Path(room, chapter), timeout)
            notes[student] += [f"{Path(chapter).stem}: {words}." for words in trouble]
            return marks

        rows: dict[str, dict[str, int]] = {student: {} for student in notes}
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            results = tqdm(pool.map(marked, submissions), "Marking", len(submissions), disable=None)
            for (student, _), marks in zip(submissions, results, strict=True):
                rows[student] |= marks
    table = pd.DataFrame(
        rows.values(), index=pd.Index(rows, name="student"), dtype="Int64"
    ).sort_index(axis=1)
    return table.assign(
        total=table.sum(axis=1), notes=[" ".join(sorted(notes[student])) for student in rows]
    )


def _submissions(
    folder: Path, files: dict[str, bytes], only: Sequence[str]
) -> tuple[dict[tuple[str, str], Any], dict[str, list[str]]]:
    """Each notebook by its student and chapter, and notes for each student.

    A student is named by a subfolder, or by a file that lies in no subfolder.
    """
    submissions = {}
    notes: dict[str, list[str]] = {}
    for name in files_in(folder):
        if any(part.startswith((".", "__MACOSX")) for part in Path(name).parts):
            continue
        student = name.partition("/")[0].removesuffix(".ipynb")
        notes.setdefault(student, [])
        if not name.endswith(".ipynb"):
            continue
        try:
            notebook = read_notebook(folder / name)
        except InputError:
            notes[student].append(f"{name} could not be read.")
            continue
        chapter = str(notebook.metadata.get("judgeflip", {}).get("chapter"))
        if chapter not in files:
            notes[student].append(f"{name} is no chapter of this handout.")
        elif (student, chapter) in submissions:
            raise InputError(
                f"{folder / name} is {student}'s second copy of {chapter}. Keep the one to mark."
            )
        elif not only or Path(chapter).name.startswith(tuple(only)):
            submissions[student, chapter] = notebook
    if not submissions:
        raise InputError(
            f"{folder} holds no notebook to mark. They must come from `judgeflip init --student`."
        )
    for student in notes.keys() - {student for student, _ in submissions}:
        notes[student].append("Nothing to mark.")
    return submissions, notes


def _run(submitted: Any, chapter: Path, timeout: int) -> tuple[dict[str, int], set[str]]:
    """Run the student's code with the handout's checks, whatever became of the student's copies.

    Returns the marks, and what went wrong.
    """
    from nbgrader.preprocessors import Execute
    from nbgrader.utils import determine_grade

    checks = checks_in(nbformat.read(chapter, 4).cells)
    if not checks:
        return {}, set()
    waiting = dict(checks)
    code = [cell for cell in submitted.cells if cell.cell_type == "code"]
    cells = [waiting.pop(check_id(cell), None) or new_code_cell(cell.source) for cell in code]
    notebook = new_notebook(cells=[*cells, *waiting.values()])
    trouble = set()

    def allowed(cell: Any) -> int:
        """A check reruns the chapter, and a slow machine must not cost a student the mark."""
        return max(timeout, _SECONDS_FOR_A_CHECK) if check_id(cell) else timeout

    quiet = logging.Logger("marking", logging.CRITICAL)  # The notes report the same faults.
    try:
        runner = Execute(
            kernel_name=KERNEL, timeout_func=allowed, shutdown_kernel="immediate", log=quiet
        )
        runner.preprocess(notebook, {"metadata": {"path": str(chapter.parent)}})
    except (DeadKernelError, TimeoutError):
        trouble.add("the kernel died or hung, so the checks after that did not run")
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    for error in (output for output in outputs if output.output_type == "error"):
        if error.ename in ("CellTimeoutError", "KeyboardInterrupt"):
            trouble.add(f"a cell was stopped after {timeout} s")
        else:
            trouble.add(f"a cell raised {error.ename}")
    marks = {}
    for name, cell in checks_in(notebook.cells).items():
        exercise = f"{chapter.stem} {name.removeprefix('exercise-')}"
        # nbgrader would give full marks to a check that showed nothing.
        marks[exercise] = int(determine_grade(cell)[0]) if cell.outputs else 0
    return marks, trouble
