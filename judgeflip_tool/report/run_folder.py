"""A run's folder: its lock, and which of its files are ours to replace."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from judgeflip_tool.report.folders import check_replaceable, keep_out_of_git, unchanged
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.folders import finish_change
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.stored import SEARCH_FILE
from judgeflip_utils.runs.study_record import is_study, parts
from judgeflip_utils.wrappers import Wrapper

STORE_FILE = "store.sqlite"
TEXTS_FILE = "audited-replies.jsonl"
UNANSWERED_FILE = "unanswered.jsonl"
WINNERS_FILE = "winners.toml"
SHARED_FILES = ("verdicts.csv", "cells.csv", "card.html", "summary.md")
PRIVATE_FILES = ("flips.csv", "flips.html", TEXTS_FILE, UNANSWERED_FILE)


def is_part(folder: Path) -> bool:
    place = folder.resolve()
    return place.name in parts() and is_study(place.parent)


def check_not_a_part(folder: Path) -> None:
    if is_part(folder):
        raise InputError(
            f"{folder} is kept for a part of a study, which only `judgeflip study` changes. Choose "
            f"another --out, such as {folder}-mine."
        )


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Hold a run folder, so that a second run waits and then finds its verdicts stored."""
    check_not_a_part(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.warning(f"Waiting for another run that is using {folder}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
    try:
        finish_change(folder)
        keep_out_of_git(
            folder,
            [*PRIVATE_FILES, f"{STORE_FILE}*", ".lock", ".judgeflip-writing/", ".judgeflip-ready/"],
        )
        yield
    finally:
        lock.release()


def our_files(folder: Path) -> dict[str, str | None]:
    """The files that a run wrote here and that nobody has changed since, with their checksums."""
    if not (folder / "run.json").exists():
        return {}
    written = read_record(folder).files
    intact = unchanged(folder, {name: checksum or "" for name, checksum in written.items()})
    return {name: checksum for name, checksum in written.items() if name in intact}


def check_for_audit(
    folder: Path, wrappers: Sequence[Wrapper], inputs: Sequence[str], search: bool
) -> None:
    """Refuse, before any call is paid for, a folder in which saving would lose something."""
    if (folder / "run.json").exists() and read_record(folder).judges is None:
        raise InputError(
            f"{folder} holds verdicts that were made elsewhere, and would be lost. Choose another "
            "--out."
        )
    ours = our_files(folder)
    names = [*SHARED_FILES, *PRIVATE_FILES]
    if any(wrapper.family for wrapper in wrappers):
        names.append("ablations.csv")
    if search:
        names += [SEARCH_FILE, WINNERS_FILE]
    check_not_an_input(folder, [*names, *ours], inputs)
    check_replaceable(folder, names, ours)


def check_not_an_input(folder: Path, names: Sequence[str], inputs: Sequence[str]) -> None:
    for given in map(os.path.expanduser, inputs):
        if not os.path.isfile(given):
            continue
        if any((folder / name).exists() and (folder / name).samefile(given) for name in names):
            raise InputError(
                f"This run would overwrite its own input, {given}. Choose another --out."
            )
