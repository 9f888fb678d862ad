"""What a class handed in: whose notebook each is, and which chapter."""

import os
import posixpath
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from judgeflip_tool.publishing.contents import FOLDERS, read_notebook
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.folders import files_in

_MOST_BYTES_UNPACKED = 2 * 2**30
_DEEPEST_ZIP = 2  # A course system's zip file may hold one for each student.

Files = dict[PurePosixPath, Path]  # Where each file is, by its path among the submissions.


@dataclass
class Copy:
    """One notebook of a student's."""

    name: str
    notebook: Any
    folder: Path | None  # Where it lies, if that folder is the student's own.


@dataclass
class Student:
    copies: dict[str, list[Copy]] = field(default_factory=dict)  # By chapter.
    notes: list[str] = field(default_factory=list)


def read_class(handed_in: Path, chapters: dict[str, Any], scratch: Path) -> dict[str, Student]:
    """A student is named by a subfolder, or by a notebook or zip file that lies in no subfolder."""
    students: dict[str, Student] = {}
    if not handed_in.exists():
        raise InputError(f"There is no folder or zip file {handed_in}.")
    folder = handed_in if handed_in.is_dir() else _unpacked(handed_in, scratch)
    files = _files(folder, scratch, _DEEPEST_ZIP - handed_in.is_file())
    outer = _outer_folder(files, chapters)
    for path, file in files.items():
        parts = path.relative_to(outer).parts if path.is_relative_to(outer) else ()
        kind = path.suffix.lower()
        if not parts or (len(parts) == 1 and kind not in (".ipynb", ".zip")):
            log.warning(f"Left out, since it is no notebook and in no student's folder: {path}")
            continue
        in_own_folder = len(parts) > 1
        student = students.setdefault(parts[0] if in_own_folder else path.stem, Student())
        if kind == ".zip":
            student.notes.append(f"{path.name} could not be unpacked.")
        if kind != ".ipynb":
            continue
        try:
            notebook = read_notebook(file)
        except InputError:
            student.notes.append(f"{path.name} could not be read.")
            continue
        if chapter := _chapter_of(notebook, chapters):
            name = "/".join(parts[1:]) or path.name
            copy = Copy(name, notebook, file.parent if in_own_folder else None)
            student.copies.setdefault(chapter, []).append(copy)
        else:
            student.notes.append(f"{path.name} is no chapter of this handout.")
    return students


def _files(folder: Path, scratch: Path, zips_to_open: int) -> Files:
    """The files that are not hidden. A zip file counts as a folder of the same name."""
    files: Files = {}
    for name in files_in(folder):
        # A name that is not UTF-8 keeps its odd bytes as escapes, so that a table can hold it.
        path = PurePosixPath(os.fsencode(name).decode(errors="backslashreplace"))
        if any(part.startswith((".", "__MACOSX")) for part in path.parts):
            continue
        files[path] = folder / name
        if path.suffix.lower() == ".zip" and zips_to_open:
            try:
                inside = _files(_unpacked(folder / name, scratch), scratch, zips_to_open - 1)
            except InputError:
                continue  # It stays a file, and its student gets a note.
            del files[path]
            files |= {path.with_suffix("") / inner: file for inner, file in inside.items()}
    return files


def _unpacked(archive: Path, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        with zipfile.ZipFile(archive) as opened:
            if sum(entry.file_size for entry in opened.infolist()) > _MOST_BYTES_UNPACKED:
                raise InputError(f"{archive} holds over 2 GB. Unpack it, and mark the folder.")
            opened.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{archive} is no folder, and could not be unpacked: {error}") from None
    return folder


def _outer_folder(files: Files, chapters: dict[str, Any]) -> PurePosixPath:
    """The folder round all the notebooks, unless what it holds looks like one student's work."""
    notebooks = [path for path in files if path.suffix.lower() == ".ipynb"]
    if not notebooks:
        return PurePosixPath()
    outer = PurePosixPath(posixpath.commonpath([path.parent for path in notebooks]))
    entries = {path.relative_to(outer).parts[0] for path in notebooks}
    chapter_names = tuple(PurePosixPath(chapter).stem for chapter in chapters)
    of_the_book = [entry in FOLDERS or entry.startswith(chapter_names) for entry in entries]
    return PurePosixPath() if len(entries) == 1 or all(of_the_book) else outer


def _chapter_of(notebook: Any, chapters: dict[str, Any]) -> str:
    """Some editors drop a notebook's metadata. Its cells still show which chapter it is."""
    declared = str(notebook.metadata.get("judgeflip", {}).get("chapter"))
    if declared in chapters:
        return declared
    cells = _texts(notebook)
    shared = {name: len(cells & _texts(chapter)) for name, chapter in chapters.items()}
    closest = max(shared, key=shared.__getitem__)
    return closest if shared[closest] >= len(_texts(chapters[closest])) / 4 else ""


def _texts(notebook: Any) -> set[str]:
    return {" ".join(cell.source.split()) for cell in notebook.cells}
