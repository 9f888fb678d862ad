"""JupyterLab on the whole book, so that the chapters' links to the manual and the glossary open."""

import json
import os
import sys
from pathlib import Path

from judgeflip_utils.book.build import is_book
from judgeflip_utils.book.student import LESSON
from judgeflip_utils.errors import InputError, require

_SETTINGS = {"@jupyterlab/docmanager-extension:plugin": {"defaultViewers": {"markdown": "Markdown Preview"}}}


def lab_command(folder: Path) -> list[str]:
    if not is_book(folder):
        raise InputError("This folder holds no copy of the book. Make one with `judgeflip init DIR`, and go there.")
    require("jupyterlab", "lab")
    settings = folder / ".jupyterlab"
    if not (settings / "overrides.json").exists():
        settings.mkdir(exist_ok=True)
        (settings / "overrides.json").write_text(json.dumps(_SETTINGS))
    first = LESSON if (folder / LESSON).exists() else "notebooks/00_opening.ipynb"
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.app_settings_dir={settings}"]
    return [sys.executable, "-m", "jupyterlab", *options, f"--LabApp.default_url=/lab/tree/{first}"]


def open_lab(options: list[str]) -> None:
    """JupyterLab takes this process's place, so that it gets Ctrl-C."""
    os.execv(sys.executable, [*lab_command(Path.cwd()), *options])
