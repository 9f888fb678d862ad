"""study.json, and the parts that a study can have. A part that is done is a run folder."""

import functools
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pydantic

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import DATA, read_toml, stored_fields, write_text
from judgeflip_utils.options import AuditOptions

STUDY_FILE = "study.json"
FORMAT_VERSION = 1


class Part(pydantic.BaseModel, extra="forbid"):
    title: str
    question: str
    replies: str
    needs: Literal["", "labels", "targets"] = ""
    by_request: bool = False
    repairs: bool = False  # It audits each judge's repairs beside it.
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

    def is_made_by(self, settings: AuditOptions) -> bool:
        """Whether an ordinary audit with these settings gives all that this part needs."""
        design = {
            name: self.options[name]
            for name in ("wrappers", "wrapped_repeats")
            if name in self.options
        }
        return not self.repairs and all(
            getattr(settings, name) == value for name, value in design.items()
        )


@functools.cache
def parts() -> dict[str, Part]:
    return {name: Part(**fields) for name, fields in read_toml(DATA / "study.toml").items()}


class StudiedJudge(pydantic.BaseModel):
    spec: str | None  # None for a judge that was passed in
    fingerprint: str


class StudyRecord(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    date: str
    judges: dict[str, StudiedJudge] = pydantic.Field(min_length=1)
    replies: list[str] = []  # the user's own sources
    settings: AuditOptions
    done: list[str] = []  # The parts that were saved, which may still lack some verdicts.
    lacking: dict[
        str, str
    ] = {}  # For a part that could not use the user's replies, what they lack.
    repairs: dict[
        str, dict[str, str]
    ] = {}  # For each judge, the name of each kind of repair in its part.
    spent_usd: float = 0  # by the latest command

    def save(self, folder: Path) -> None:
        write_text(folder / STUDY_FILE, self.model_dump_json(indent=2) + "\n")


def is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


def read_study_record(folder: Path) -> StudyRecord:
    if not is_study(folder):
        raise InputError(
            f"{folder} is not a study: it has no {STUDY_FILE}. Make one with `judgeflip study --out`."
        )
    with stored_fields(folder / STUDY_FILE, FORMAT_VERSION) as fields:
        return StudyRecord.model_validate(fields)
