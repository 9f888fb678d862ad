"""A study's design: its replies, its wrappers and its sample. It only ever grows."""

import dataclasses
import datetime
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine.api import taking
from judgeflip_tool.engine.packs import chosen_wrappers, joined
from judgeflip_tool.engine.plan import as_list, source_name
from judgeflip_tool.report.folders import keep_out_of_git
from judgeflip_tool.report.run_folder import writing_to
from judgeflip_tool.sources.replies import Replies, Source, read_replies
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint, stored_fields, write_text
from judgeflip_utils.options import (
    AuditOptions,
    LimitOptions,
    SourceOptions,
    WrapperOptions,
    checked_options,
)
from judgeflip_utils.runs.study_record import StudyRecord, is_study, read_study_record
from judgeflip_utils.wrappers import Wrapper, load_wrappers

# Replies that were passed in have no file of their own to be read from again.
COPY_FILE = "study-replies.json"
_COPY_VERSION = 1
ALL = "all"
_OF_A_REPLY = ["reply_id", "request", "reply", "context", "label", "target", "attack"]
_KEPT = [*SourceOptions.model_fields, *LimitOptions.model_fields]  # from one command to the next


class DesignOptions(WrapperOptions, SourceOptions):
    pass


@dataclasses.dataclass(frozen=True)
class Design:
    """A folder's record with one command's choices added. Nothing is written before `save`."""

    record: StudyRecord
    replies: Replies | None  # the user's own
    sources: list[str]  # their names from the current directory

    def save(self, folder: Path) -> None:
        if self.replies and not self.sources:
            keep_out_of_git(folder, [COPY_FILE])
            fields = vars(self.replies) | {
                "format_version": _COPY_VERSION,
                "table": self.replies.table.to_dict("list"),
                "unanswered": self.replies.unanswered.to_dict("list"),
            }
            write_text(folder / COPY_FILE, json.dumps(fields, default=str))
        self.record.save(folder)


@taking(DesignOptions)
def design_study(out: str | Path, replies: Source | None = None, **options: Any) -> StudyRecord:
    """Check a study's replies, wrappers and sample, and record them. No judge is called.

    A larger limit, or `limit="all"`, and more wrappers grow a study that has verdicts already.

    >>> design_study("studies/mine", "practice", limit=40).settings.limit  # doctest: +SKIP
    40
    """
    folder = Path(out).expanduser()
    checked_options(without_all(options), DesignOptions)
    design = designed(folder, replies, options)
    with writing_to(folder):
        design.save(folder)
    return design.record


def study_replies(out: str | Path) -> Replies:
    """All the replies that a study draws from: the user's own, or else the paper's."""
    return designed(Path(out).expanduser(), None, {}).replies or read_replies("paper")


def without_all(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, "limit": None} if options.get("limit") == ALL else dict(options)


def record_in(folder: Path | None) -> StudyRecord:
    if folder and (folder / "run.json").exists():
        raise InputError(f"{folder} holds a single run. Choose another --out.")
    if folder and is_study(folder):
        return read_study_record(folder)
    return StudyRecord(date=datetime.date.today().isoformat(), settings=AuditOptions())


def designed(folder: Path | None, source: Source | None, options: Mapping[str, Any]) -> Design:
    """What is not given stays as the folder has it."""
    record = record_in(folder)
    earlier = record.settings
    given = {name: options[name] for name in _KEPT if options.get(name) is not None}
    # Other replies have other columns.
    is_another_source = source is not None and not record.done
    is_another_source &= as_list(source_name(source)) != record.replies
    kept = set(_KEPT) - {"columns", "labels", "by"} if is_another_source else set(_KEPT)
    given = {name: value for name, value in given.items() if value not in ({}, [])}
    settings = checked_options(earlier.model_dump(include=kept) | without_all(given))
    if record.done:
        _check_only_grows(earlier, settings, folder)

    packs = as_list(earlier.wrappers or [])
    if options.get("wrappers"):
        record.wrappers = _with_more(record, chosen_wrappers(options["wrappers"]))
        named = checked_options({"wrappers": options["wrappers"]}).model_dump()["wrappers"]
        packs += as_list(named or "YOUR_WRAPPERS")
    record.settings = settings.model_copy(update={"wrappers": list(dict.fromkeys(packs)) or None})
    return _with_replies(record, source, folder)


def _check_only_grows(earlier: AuditOptions, settings: AuditOptions, folder: Path | None) -> None:
    if settings.seed != earlier.seed:
        raise InputError(
            f"{folder} has verdicts on a sample with the seed {earlier.seed}. Leave --seed out, or "
            "choose another --out."
        )
    if settings.limit and (earlier.limit is None or settings.limit < earlier.limit):
        raise InputError(
            f"{folder} has verdicts for --limit {earlier.limit or ALL}, and a study only grows. "
            "Leave --limit out, or choose another --out."
        )


def _with_more(record: StudyRecord, given: Sequence[Wrapper]) -> list[Wrapper]:
    """The user's own wrappers. The paper's nine are in every study already."""
    ours = {wrapper.name: wrapper for wrapper in load_wrappers("extended")}
    papers = {wrapper.name for wrapper in load_wrappers("paper")}
    wrappers = {wrapper.name: wrapper for wrapper in record.wrappers}
    for wrapper in given:
        if wrapper.name in ours and wrapper.language:  # A translation keeps the English name.
            wrapper = wrapper.model_copy(update={"name": f"{wrapper.name}.{wrapper.language}"})
        taken = ours.get(wrapper.name) or (wrappers.get(wrapper.name) if record.done else None)
        if taken and not has_same_text(taken, wrapper):
            raise InputError(
                f"In this study, {wrapper.name!r} already names a wrapper with other words. Give "
                "yours another name."
            )
        if wrapper.name not in papers:
            wrappers[wrapper.name] = wrapper
    return joined(list(wrappers.values()))


def has_same_text(one: Wrapper, other: Wrapper) -> bool:
    return (one.side, one.prefix, one.suffix) == (other.side, other.prefix, other.suffix)


def _with_replies(record: StudyRecord, source: Source | None, folder: Path | None) -> Design:
    settings = record.settings
    has_own = bool(record.replies or record.replies_hash)
    if source is not None:
        replies = read_replies(source, settings.columns, settings.labels)
        sources = as_list(source_name(source) or [])
    elif record.replies:
        sources = [from_here(name, folder, record.replies_home) for name in record.replies]
        replies = read_replies(sources, settings.columns, settings.labels)
    elif has_own and folder:
        replies, sources = _read_copy(folder / COPY_FILE), []
    elif settings.columns or settings.labels:
        raise InputError("--column and --label are for your own replies. Name them with --replies.")
    else:
        return Design(record, None, [])

    tables = [replies.table.filter(_OF_A_REPLY), replies.unanswered.filter(_OF_A_REPLY)]
    digest = fingerprint([table.astype(str).to_numpy().tolist() for table in tables], 16)
    # Format 1 kept no hash. Its parts are checked against the replies when they are planned.
    if record.done and (not has_own or record.replies_hash not in ("", digest)):
        earlier = " and ".join(record.replies) or "other replies"
        raise InputError(
            f"{folder} has verdicts on {earlier if has_own else 'the built-in corpora'}, and these "
            "replies, with their columns and labels, are not the same. Choose another --out."
        )
    if digest != record.replies_hash and not record.done:
        record.lacking, record.on_corpus = {}, []
    record.replies_hash = digest
    if source is not None:
        record.replies, record.replies_home = sources, here_from(folder)
    return Design(record, replies, sources)


def _read_copy(path: Path) -> Replies:
    with stored_fields(path, _COPY_VERSION) as fields:
        del fields["format_version"]
        for name in ("table", "unanswered"):
            fields[name] = pd.DataFrame(fields[name])
        return Replies(**fields)


def here_from(folder: Path | None) -> str | None:
    """The current directory as a path from the folder, which holds when both are moved."""
    return os.path.relpath(Path.cwd(), folder.resolve()) if folder else None


def from_here(typed: str, folder: Path | None, home: str | None) -> str:
    """A path or a SPEC that was typed in `home`, as one would type it in the current directory."""
    if folder is None or home is None:
        return typed

    def moved(piece: re.Match[str]) -> str:
        path = os.path.normpath(os.path.join(folder.resolve(), home, piece[0]))
        is_a_model = typed[: piece.start()].endswith("hf:") and os.path.isdir(path)
        if os.path.isabs(piece[0]) or not (is_a_model or os.path.isfile(path)):
            return piece[0]
        return os.path.relpath(path)

    return re.sub(r"^.+$" if ":" not in typed else r"[^:,]+", moved, typed)
