"""A Study: a run for each part of the paper, and the figures that each part is there to give."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.report import evidence, results
from judgeflip_tool.report.advice import Step
from judgeflip_tool.report.model import JudgeReport
from judgeflip_tool.report.run import Run, read_run
from judgeflip_tool.report.sections import Section, make_section
from judgeflip_tool.report.tables import Table, make_table
from judgeflip_tool.report.text import TEMPLATES, without_paths
from judgeflip_utils.errors import unknown
from judgeflip_utils.options import command
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import Record
from judgeflip_utils.runs.study import StudyAnalysis, open_parts
from judgeflip_utils.runs.study_record import parts, read_study_record


@dataclass(repr=False, eq=False)
class Study(StudyAnalysis[Run]):
    """What `study` and `open_study` return. `parts` has a Run for each part that is done.

    >>> from judgeflip_utils import study
    >>> list(study("keyword", "practice", parts=["flips", "persistence"], limit=8).parts)
    ['flips', 'persistence']
    """

    @cached_property
    def readings(self) -> list[JudgeReport]:
        """Each judge's report, from the part that its decision rests on. The worst comes first."""
        readings = [
            reading
            for name, run in self.parts.items()
            for reading in run.readings
            if reading.judge in self.judges and run.deciding(reading.judge)[0] == name
        ]
        return sorted(readings, key=lambda reading: reading.severity)

    def save_cards(self) -> None:
        """A part's card gives the study's decision, which a later part may have changed."""
        for run in self.parts.values():
            run.save_card()

    def results(self, part: str) -> pd.DataFrame:
        """The main table of a part that is done, as numbers."""
        if part not in self.parts:
            raise unknown("part of this study", part, self.parts)
        return results.OF_PART[part](self.parts[part], self.record)

    @cached_property
    def choice(self) -> pd.DataFrame:
        """The judges side by side. It is empty if they have no part in common."""
        judges = set(self.judges)
        shared = {name: run for name, run in self.parts.items() if judges <= set(run.evidence)}
        return results.choice(shared, self.record) if shared else pd.DataFrame()

    @property
    def choice_table(self) -> Table | None:
        rows = self.choice.replace({"": "none"}).to_dict("records")
        return make_table("choice", rows) if rows else None

    @property
    def dates(self) -> str:
        """When the verdicts were had."""
        return when_judged(list(self.parts.values())) if self.parts else f"on {self.record.date}"

    @cached_property
    def sections(self) -> dict[str, Section]:
        """What the report says of each part: conclusions and tables, or how to make the part."""
        return {name: self.section(name) for name in parts()}

    def section(self, part: str) -> Section:
        if part in self.parts:
            return make_section(part, self.parts[part], self.results(part), self.judges)
        return Section(parts()[part].title, parts()[part].question, missing=self._to_make(part))

    def command(self, **changes: Any) -> str:
        """The command that goes on with the study. Its folder holds all that this leaves out."""
        options: dict[str, Any] = {"out": str(self.folder or "DIR")}
        options |= self.record.settings.model_dump(include={"batch", "max_cost"})
        # Without --reuse, a function that has no version would be asked afresh, and its other
        # parts would leave the study.
        options["reuse"] = any(
            entry.unversioned for run in self.parts.values() for entry in run.judges.values()
        )
        return self.without_paths(command("study", options | changes))

    def book_command(self) -> str:
        return command("book", {"run": str(self.folder or "DIR")})

    def _to_make(self, part: str) -> Step:
        if why := self.record.lacking.get(part):
            on_ours = self.command(parts=[part], replies=parts()[part].replies)
            return Step(
                "Your replies do not suit this part",
                f"{why} Or run it on the paper's corpus.",
                [on_ours],
            )
        return Step(
            "This part has not been run",
            "This command adds it to the study.",
            [self.command(parts=[part])],
        )

    def without_paths(self, text: str) -> str:
        named = [judge.spec for judge in self.record.judges.values()]
        named += [judge.options.get("rubric") for judge in self.record.judges.values()]
        given = Record(settings=self.record.settings)
        return without_paths(text, given, self.folder, *named, *self.record.replies)

    def page(self, whole_page: bool = True) -> str:
        """report.html. It loads nothing and holds no reply."""
        flips = self.parts["flips"].report if "flips" in self.parts else None
        texts = ChainMap(*(run.report.wrappers for run in self.parts.values()))
        page = TEMPLATES.get_template("study.html.jinja").render(
            study=self, texts=texts, report=flips, whole_page=whole_page, evidence=evidence
        )
        return self.without_paths(page)

    def __repr__(self) -> str:
        return "\n".join(
            f"{reading.judge}: {reading.headline}. {reading.detail}" for reading in self.readings
        )

    def _repr_html_(self) -> str:
        return self.page(whole_page=False)


def when_judged(runs: Sequence[Analysis]) -> str:
    """Such as "on 2026-03-02". A stored verdict keeps its own date, however late it was reused."""
    entries = [(entry, run.record.date) for run in runs for entry in run.judges.values()]
    first = min((entry.stored_on or date for entry, date in entries), default=runs[0].record.date)
    last = max(run.record.date for run in runs)
    if first == last:
        return f"on {first}"
    # If no call was made on the last date, all that we know is when the oldest verdicts were had.
    if any(entry.calls for entry, date in entries if date == last):
        return f"between {first} and {last}"
    return f"from {first} on"


def open_study(folder: Study | str | Path) -> Study:
    """The study that `study` saved in a folder, with whichever parts are done.

    >>> open_study("studies/mine").results("leaderboard")  # doctest: +SKIP
    """
    if isinstance(folder, Study):
        return folder
    path = Path(folder).expanduser()
    record = read_study_record(path)
    return Study(record, open_parts(path, record, read_run), path)
