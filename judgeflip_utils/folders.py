"""Changing several files of a folder together or not at all."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from judgeflip_utils.errors import InputError

_WRITING, _READY, _TO_DELETE = ".judgeflip-writing", ".judgeflip-ready", ".to-delete.json"


@contextmanager
def changing_together(folder: Path, delete: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder to write in. Once all is written, its files replace those in `folder`, and `delete` go.

    Renaming the staging folder is the point of no return. If the process dies after it, `finish_change` does the rest.
    """
    staging = folder / _WRITING
    try:
        folder.mkdir(parents=True, exist_ok=True)
        finish_change(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        yield staging
        (staging / _TO_DELETE).write_text(json.dumps(list(delete)), encoding="utf-8")
        for path in staging.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # A full disk may be reported only now.
        staging.rename(folder / _READY)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Its files were left as they were."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        finish_change(folder)


def finish_change(folder: Path) -> None:
    """Call this before reading a folder. It may run in several processes at once."""
    ready = folder / _READY
    try:
        if (ready / _TO_DELETE).exists():
            for name in json.loads((ready / _TO_DELETE).read_text(encoding="utf-8")):
                (folder / Path(name).name).unlink(missing_ok=True)
            (ready / _TO_DELETE).unlink()
        for path in ready.iterdir():
            path.replace(folder / path.name)
        ready.rmdir()
    except (FileNotFoundError, NotADirectoryError):
        if ready.is_dir():  # Another process moved that file first.
            finish_change(folder)
