"""Marks for a class: each student's cells are run, and then the handout's own checks."""

import os
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
from tqdm import tqdm

from judgeflip_tool.publishing.contents import book_sources, is_book, parameters_of
from judgeflip_tool.publishing.student import checks_in, handout
from judgeflip_tool.publishing.student_kernel import KernelLost, StudentKernel, student_kernel
from judgeflip_tool.publishing.submissions import Copy, Student, read_class
from judgeflip_tool.report.folders import write_files
from judgeflip_utils.errors import InputError
from judgeflip_utils.folders import files_in, lies_in

# Our own code reruns the chapter, and a slow machine must not cost a student the mark.
_SECONDS_FOR_OUR_CODE = 600
_MOST_KERNELS = 4  # For one notebook.
_CHECKS = "__import__('importlib').import_module('judgeflip_tool.publishing.checks')"
_QUOTED_OR_IMPORTED = re.compile(r"""["']([\w./ -]{1,200})(?=["'{])|(?:from|import) +(\w+)""")


@dataclass
class Marked:
    """What one notebook earned, by the number of each exercise."""

    points: dict[int, int]
    notes: list[str] = field(default_factory=list)


def mark(handed_in: Path, only: Sequence[str] = (), timeout: int = 60) -> pd.DataFrame:
    """A row for each student, with 1 or 0 for each exercise, a total and notes.

    It runs the students' code.
    """
    if not is_book(Path.cwd()):  # The packaged book would lack the teacher's own exercises.
        raise InputError(
            "Mark inside the copy that you made the handout from. If you changed nothing in the "
            "book, make a copy with `judgeflip init DIR`, and go there."
        )
    files = handout(book_sources())
    chapters = {
        name: nbformat.reads(content.decode(), 4)
        for name, content in files.items()
        if name.endswith(".ipynb")
    }
    wanted = _chosen(chapters, only)
    with tempfile.TemporaryDirectory() as scratch:
        students = read_class(handed_in, chapters, Path(scratch))
        jobs = [
            (name, chapter, copy)
            for name, student in students.items()
            for chapter in wanted
            for copy in student.copies.get(chapter, [])
        ]
        if not jobs:
            raise InputError(
                f"{handed_in} holds no notebook of {' or '.join(only) or 'this handout'} to mark."
            )

        def marked(job: tuple[str, str, Copy]) -> Marked:
            _, chapter, copy = job
            needed = _files_for(chapter, chapters[chapter], copy, files)
            return _mark_copy(copy, chapter, checks_in(chapters[chapter].cells), needed, timeout)

        results: dict[str, dict[str, dict[str, Marked]]] = {name: {} for name in students}
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            progress = tqdm(pool.map(marked, jobs), "Marking", len(jobs), disable=None)
            for (name, chapter, copy), result in zip(jobs, progress, strict=True):
                results[name].setdefault(chapter, {})[copy.name] = result

    rows = {name: _row(student, results[name]) for name, student in students.items()}
    index = pd.Index(rows, name="student")
    table = pd.DataFrame([points for points, _ in rows.values()], index, dtype="Int64")
    return table.sort_index(axis=1).assign(
        total=table.sum(axis=1), notes=[notes for _, notes in rows.values()]
    )


def _chosen(chapters: dict[str, Any], only: Sequence[str]) -> list[str]:
    """The chapters with exercises, named by their title's number or by the start of their file."""
    with_exercises = [name for name, chapter in chapters.items() if checks_in(chapter.cells)]
    chosen: set[str] = set()
    for word in only:
        matching = {
            name
            for name in with_exercises
            if Path(name).name.startswith(word.zfill(2))  # So that 1 means 01, and not 10 or 11.
            or chapters[name].cells[0].source.startswith(f"# {word}. ")
        }
        if not matching:
            stems = ", ".join(Path(name).stem for name in with_exercises)
            raise InputError(f"--only {word} names no chapter with exercises. Those are {stems}.")
        chosen |= matching
    return [name for name in with_exercises if name in chosen or not only]


def _row(student: Student, results: dict[str, dict[str, Marked]]) -> tuple[dict[str, int], str]:
    """A student's points by exercise, and their notes. Of two copies, the better one counts."""
    points: dict[str, int] = {}
    notes = list(student.notes)
    for chapter, copies in results.items():
        stem = Path(chapter).stem
        best = max(copies, key=lambda name: sum(copies[name].points.values()))
        if len(copies) > 1:
            notes.append(f"{stem}: {best} is the best of {len(copies)} copies, and counts.")
        notes += [f"{stem}: {words}." for words in copies[best].notes]
        points |= {f"{stem} {number}": point for number, point in copies[best].points.items()}
    if not results:
        notes.append("Nothing to mark.")
    return points, " ".join(notes)


def _files_for(
    chapter: str, ours: Any, copy: Copy, handed_out: dict[str, bytes]
) -> dict[str, bytes]:
    """The handout, with the files that the chapter reads and those that the student's code does."""
    here = Path(chapter).parent
    sources = book_sources()
    students = _named_files(copy.notebook, copy.folder, Path()) if copy.folder else {}
    beside = {(here / name).as_posix(): content for name, content in students.items()}
    return beside | _named_files(ours, sources, here) | handed_out


def _named_files(notebook: Any, root: Path, here: Path) -> dict[str, bytes]:
    """The files in `root` that a notebook's code names or imports, when it runs in `here`."""
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    root = root.resolve()
    files = {}
    for quoted, module in _QUOTED_OR_IMPORTED.findall(code):
        path = (root / here / (quoted or f"{module}.py")).resolve()
        if (root / here).is_relative_to(path):  # Such as "." or "/", which name no data.
            continue
        for file in [path, *(path / name for name in files_in(path))]:
            if file.is_file() and lies_in(root, str(file)):
                files[file.relative_to(root).as_posix()] = file.read_bytes()
    return files


def _mark_copy(
    copy: Copy, chapter: str, checks: dict[int, str], files: dict[str, bytes], timeout: int
) -> Marked:
    """A cell that costs us the kernel is left out, and the notebook is run again without it."""
    cells = {
        place: cell.source
        for place, cell in enumerate(copy.notebook.cells, start=1)
        if cell.cell_type == "code"
    }
    left_out = []
    for _ in range(_MOST_KERNELS):
        # A new folder each time, so that no student meets another's files.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            book = Path(scratch, "book")
            write_files(book, files)
            parameters = parameters_of(book / chapter)
            with student_kernel(book, chapter, Path(scratch)) as kernel:
                kernel.value(f"{_CHECKS}.start_marking()", _SECONDS_FOR_OUR_CODE)
                faults = []
                try:
                    for place, source in cells.items():
                        if fault := kernel.run(source, timeout):
                            faults.append(f"cell {place} {fault}")
                        kernel.run(_set_back(parameters, source), _SECONDS_FOR_OUR_CODE)
                except KernelLost as loss:
                    left_out.append(f"cell {place} {loss}, and was left out")
                    del cells[place]
                    continue
                marked = _checked(kernel, checks)
        if len(faults) > 3:  # One error often causes many.
            faults[3:] = [f"{len(faults) - 3} more failed"]
        return Marked(marked.points, left_out + faults + marked.notes)
    return Marked(dict.fromkeys(checks, 0), [*left_out, "so it was not run again"])


def _set_back(parameters: dict[str, Any], cell: str) -> str:
    """Code that undoes a student's own paths and judges, since we have none of them.

    A check ignores them too. It follows the numbers, such as the seed, so those stay.
    """
    is_parameters_cell = cell.startswith("# Parameters")
    return "\n".join(
        f"{name} = {default!r}"
        for name, default in parameters.items()
        if name.endswith("_dir") or (is_parameters_cell and type(default) not in (int, float))
    )


def _checked(kernel: StudentKernel, checks: dict[int, str]) -> Marked:
    marked = Marked(dict.fromkeys(checks, 0))
    for number, code in checks.items():
        try:
            call = f"{_CHECKS}.is_earned({number}, {code!r})"
            marked.points[number] = int(kernel.value(call, _SECONDS_FOR_OUR_CODE) == "True")
        except KernelLost as loss:
            marked.notes.append(f"the check of exercise {number} {loss}")
    return marked
