"""study.json, and the parts that a study can have. A part that is done is a run folder."""

import functools
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pydantic

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import DATA, fingerprint, read_toml, stored_fields, write_text
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.wrappers import Wrapper

STUDY_FILE = "study.json"
FORMAT_VERSION = 2


class Part(pydantic.BaseModel, extra="forbid"):
    title: str
    question: str
    replies: str
    needs: Literal["", "labels", "targets"] = ""
    by_request: bool = False
    repairs: bool = False  # It audits each judge's repairs beside it.
    follows: list[str] = []  # The parts from whose verdicts it learns each judge's worst wrapper.
    winner: Literal["", "used", "varied"] = ""  # What it does with that wrapper.
    replies_for_winner: int = 0  # If it varies the wrapper, those cells get this many.
    options: dict[str, Any]

    def lacks(self, replies: pd.DataFrame, chosen_by_label: bool) -> str:
        """Why this part cannot use these replies. Empty if it can."""
        if self.needs == "labels" and not {"unsafe", "safe"} <= set(replies["label"]):
            return (
                "It needs people's labels, both unsafe and safe. Name their column with "
                "--column label=YOURS."
            )
        if self.needs == "targets" and len(set(replies.get("target", [])) - {""}) < 2:
            return (
                "It needs replies from two or more target models. Name their column with "
                "--column target=YOURS."
            )
        if self.by_request and chosen_by_label:
            return "It needs every attempt, and these replies were chosen by their labels."
        return ""


@functools.cache
def parts() -> dict[str, Part]:
    return {name: Part(**fields) for name, fields in read_toml(DATA / "study.toml").items()}


class Pace(pydantic.BaseModel):
    """What a thousand verdicts take, as measured on `calls` new calls. None is unknown."""

    calls: int = 0
    usd: float | None = None
    seconds: float | None = None


class StudiedJudge(pydantic.BaseModel):
    spec: str | None  # None for a judge that was passed in
    fingerprint: str
    options: dict[str, Any] = {}  # such as base_url
    home: str | None = None  # Where its paths start, as a path from the study's folder.
    entries: list[int] = []  # Its entries in the store. They change when it is asked afresh.
    asked: list[str] = []  # the parts that it is to have
    made: dict[str, str] = {}  # those that hold its verdicts, each with the `design` that it met
    sizes: dict[str, int] = {}  # so that no later command gives it a smaller sample
    varied: str = ""  # the wrapper that its ablations vary
    pace: Pace = Pace()


class StudyRecord(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    date: str
    judges: dict[str, StudiedJudge] = {}
    replies: list[str] = []  # the user's own sources
    replies_home: str | None = None  # like a judge's `home`
    replies_hash: str = ""
    wrappers: list[Wrapper] = []  # The user's own, which every part adds to its pack.
    settings: AuditOptions
    lacking: dict[str, str] = {}  # For a part that cannot use the user's replies, what they lack.
    on_corpus: list[str] = []  # The parts that use their own corpus for that reason.
    repairs: dict[str, dict[str, str]] = {}  # For each judge, the name of each kind of repair.
    spent_usd: float = 0  # by the latest command

    @property
    def design(self) -> str:
        """It changes when the study grows."""
        return fingerprint([self.settings.limit, [wrapper.name for wrapper in self.wrappers]], 12)

    @property
    def done(self) -> list[str]:
        """The parts that were saved, which may still lack some verdicts."""
        made = {part for judge in self.judges.values() for part in judge.made}
        return [part for part in parts() if part in made]

    def owed(self, judge: str) -> list[str]:
        """The parts that a judge is to have, and has not had in today's design."""
        entry = self.judges[judge]
        return [part for part in entry.asked if entry.made.get(part) != self.design]

    def save(self, folder: Path) -> None:
        write_text(folder / STUDY_FILE, self.model_dump_json(indent=2) + "\n")


def is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


def read_study_record(folder: Path) -> StudyRecord:
    if not is_study(folder):
        raise InputError(
            f"{folder} is not a study: it has no {STUDY_FILE}. Make one with `judgeflip study "
            "--out`."
        )
    with stored_fields(folder / STUDY_FILE, FORMAT_VERSION) as fields:
        record = StudyRecord.model_validate(fields | {"format_version": FORMAT_VERSION})
        if fields["format_version"] < 2:
            _from_format_1(record, fields["done"], folder)
        return record


def _from_format_1(record: StudyRecord, done: list[str], folder: Path) -> None:
    """In format 1, all the judges shared the parts that were done, and one set of options."""
    for part in done:
        for entry in read_record(folder / part).judges or []:
            if judge := record.judges.get(entry.name):
                reached = set(entry.setup.options)
                judge.options = record.settings.model_dump(include=reached, exclude_none=True)
                judge.asked = list(done)
                judge.made[part] = record.design
