"""A copy of the book to work in: writing one, and opening it in JupyterLab."""

import json
import shlex
import sys
from pathlib import Path

from judgeflip_tool.publishing.contents import (
    FOLDERS,
    PIN,
    SETTINGS,
    book_sources,
    is_book,
    source_files,
)
from judgeflip_tool.publishing.student import LESSON, handout
from judgeflip_tool.report.folders import changing_together, write_files
from judgeflip_utils import __version__
from judgeflip_utils.errors import InputError, require
from judgeflip_utils.files import SOURCES

_MAKEFILE = """# make book, or make lab.
.PHONY: book lab
book lab:
\t@{path}judgeflip $@ $(ARGS)
"""
_LAB_SETTINGS = {
    "overrides.json": {
        "@jupyterlab/docmanager-extension:plugin": {
            "defaultViewers": {"markdown": "Markdown Preview"}
        }
    },
}


def write_copy(folder: Path, student: bool) -> list[str]:
    """Write all the files or none.

    The student edition is made from the teacher's copy, if this is run inside one.
    """
    if present := [part for part in (*SETTINGS, *FOLDERS) if (folder / part).exists()]:
        raise InputError(
            f"{folder / present[0]} exists, and would be overwritten. Choose another folder."
        )
    sources = book_sources() if student else SOURCES
    if student:
        files = handout(sources)
    else:
        files = {name: (sources / name).read_bytes() for name in source_files(sources)}
    # The Makefile looks first for the judgeflip that made the copy. A handout from a teacher's copy
    # goes to other people's machines, so its Makefile names no path.
    programs = shlex.quote(str(Path(sys.executable).parent)).replace("$", "$$")
    path = f'PATH={programs}:"$$PATH" ' if sources == SOURCES else ""
    pin = f"# The version that these notebooks were written for.\njudgeflip[lab]=={__version__}\n"
    extras = {"Makefile": _MAKEFILE.format(path=path), PIN: pin}
    files |= {name: text.encode() for name, text in extras.items() if not (folder / name).exists()}
    with changing_together(folder) as staging:
        write_files(staging, files)
    return sorted(files)


def lab_command(folder: Path) -> list[str]:
    """JupyterLab on the whole book, so that the chapters' links to the manual and glossary open."""
    if not is_book(folder):
        raise InputError(
            "This folder holds no copy of the book. Make one with `judgeflip init DIR`, and go "
            "there."
        )
    require("jupyterlab", "lab")
    settings = folder / ".jupyterlab"
    missing = {
        name: values for name, values in _LAB_SETTINGS.items() if not (settings / name).exists()
    }
    write_files(settings, {name: json.dumps(values).encode() for name, values in missing.items()})
    first = LESSON if (folder / LESSON).exists() else "notebooks/00_opening.ipynb"
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.app_settings_dir={settings}"]
    return [sys.executable, "-m", "jupyterlab", *options, f"--LabApp.default_url=/lab/tree/{first}"]
