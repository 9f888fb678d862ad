"""Changing several files of a folder together or not at all, and replacing no file but our own."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import stored_fields
from judgeflip_utils.folders import READY, TO_DELETE, checksum, files_in, finish_change, lies_in

_WRITING = ".judgeflip-writing"
_MANIFEST_VERSION = 1


@contextmanager
def changing_together(folder: Path, delete: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a folder to write in, whose files then replace those in `folder`.

    The files in `delete` are removed at the same time. Renaming the staging folder is the point of
    no return. If the process dies after it, `finish_change` does the rest.
    """
    staging = folder / _WRITING
    try:
        folder.mkdir(parents=True, exist_ok=True)
        finish_change(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        yield staging
        (staging / TO_DELETE).write_text(json.dumps(list(delete)), encoding="utf-8")
        for name in files_in(staging):
            with (staging / name).open("rb+") as file:
                os.fsync(file.fileno())  # A full disk may be reported only now.
        staging.rename(folder / READY)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Its files were left as they "
            "were."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        finish_change(folder)


@contextmanager
def replacing_ours(folder: Path, manifest: str) -> Iterator[Path]:
    """`changing_together` for a folder that we share with the user.

    The file `manifest` lists what the last call wrote. That is replaced or deleted, unless it was
    edited. Any other file in the way is an error.
    """
    finish_change(folder)
    ours = unchanged(folder, _listed(folder / manifest))
    with changing_together(folder, delete=ours) as staging:
        yield staging
        written = {name: checksum(staging / name) for name in files_in(staging)}
        check_replaceable(folder, written, ours | unchanged(folder, written))
        record = {"format_version": _MANIFEST_VERSION, "files": written}
        (staging / manifest).write_text(json.dumps(record), encoding="utf-8")


def _listed(manifest: Path) -> dict[str, str]:
    if not manifest.exists():
        return {}
    with stored_fields(manifest, _MANIFEST_VERSION) as fields:
        return dict(fields["files"])


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def unchanged(folder: Path, written: Mapping[str, str]) -> set[str]:
    """The files that still have the checksum, or the start of one, that they were written with."""
    present = (name for name in written if lies_in(folder, name) and (folder / name).is_file())
    return {name for name in present if checksum(folder / name).startswith(written[name])}


def check_replaceable(folder: Path, names: Iterable[str], ours: Iterable[str]) -> None:
    for name in sorted(set(names) - set(ours)):
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is yours, or was edited, and would be overwritten. Move it, or "
                "choose another folder."
            )


def keep_out_of_git(folder: Path, patterns: Iterable[str]) -> None:
    """Add to the folder's .gitignore whichever of these lines it lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".gitignore").open("a+", encoding="utf-8", errors="surrogateescape") as file:
        file.seek(0)
        present = file.read().splitlines()
        if missing := [pattern for pattern in patterns if pattern not in present]:
            file.write("\n".join(["", "# These files hold the texts of replies.", *missing, ""]))
