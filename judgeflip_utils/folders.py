"""What a reader of a folder needs. The tool changes a folder's files together or not at all."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

READY = ".judgeflip-ready"  # Holds a change that is whole, and is yet to be moved into place.
TO_DELETE = ".to-delete.json"


def finish_change(folder: Path) -> None:
    """Call this before reading a folder. It may run in several processes at once."""
    ready = folder / READY
    if not ready.is_dir():
        return
    with suppress(FileNotFoundError):  # Another process was first.
        for name in json.loads((ready / TO_DELETE).read_text(encoding="utf-8")):
            if lies_in(folder, name):
                (folder / name).unlink(missing_ok=True)
                with suppress(OSError):  # Its folder is not empty.
                    (folder / name).parent.rmdir()
        (ready / TO_DELETE).unlink()
    for name in files_in(ready):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (ready / name).replace(folder / name)
    shutil.rmtree(ready, ignore_errors=True)


def files_in(folder: Path) -> list[str]:
    """Every file in or under a folder, by its path from there."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lies_in(folder: Path, name: str) -> bool:
    """A list of files may have come from someone else."""
    return (folder / name).resolve().is_relative_to(folder.resolve())
