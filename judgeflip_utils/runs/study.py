"""A study's analysis: a run for each part of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import pandas as pd

from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import EXIT_STATUS, MOST_MISSING
from judgeflip_utils.runs.stored import open_analysis
from judgeflip_utils.runs.study_record import StudyRecord, parts, read_study_record

PartRun = TypeVar("PartRun", bound=Analysis)


@dataclass(repr=False, eq=False)
class StudyAnalysis(Generic[PartRun]):
    record: StudyRecord
    parts: dict[str, PartRun]  # those that are done
    folder: Path | None = None

    def __post_init__(self) -> None:
        linked: dict[str, PartRun] = {}  # Every part holds this one dict, and so sees the others.
        linked |= {name: run.within(linked) for name, run in self.parts.items()}
        self.parts = linked

    @property
    def judges(self) -> list[str]:
        return list(self.record.judges)

    @property
    def unfinished(self) -> list[str]:
        """The parts in which calls remain. An answer that could not be read is not asked again."""
        waiting = {part for judge in self.judges for part in self.record.owed(judge)}
        for name, run in self.parts.items():
            if run.lacks_calls:
                waiting.add(name)
        return [name for name in parts() if name in waiting]

    @property
    def unscored(self) -> dict[str, float]:
        """For each judge, the share of its questions in all the parts that have no verdict."""
        if not self.parts:
            return {}
        verdicts = pd.concat(run.verdicts[["judge", "status"]] for run in self.parts.values())
        shares = (verdicts["status"] != "ok").groupby(verdicts["judge"]).mean()
        return {judge: float(shares[judge]) for judge in self.judges if judge in shares}

    @property
    def exit_status(self) -> int:
        too_thin = any(share > MOST_MISSING for share in self.unscored.values())
        entries = [entry for run in self.parts.values() for entry in run.judges.values()]
        mixed = any(entry.changed_model for entry in entries)
        return EXIT_STATUS["undecided" if self.unfinished or too_thin or mixed else "pass"]


def open_study_analysis(folder: Path) -> StudyAnalysis[Analysis]:
    record = read_study_record(folder)
    return StudyAnalysis(record, open_parts(folder, record, open_analysis), folder)


def open_parts(
    folder: Path, record: StudyRecord, open_part: Callable[[Path], PartRun]
) -> dict[str, PartRun]:
    """A part's folder may also hold verdicts that study.json no longer vouches for."""
    runs = {}
    for name in record.done:
        run = open_part(folder / name)
        wanted = []
        for judge, entry in record.judges.items():
            repairs = record.repairs.get(judge, {}).values() if parts()[name].repairs else []
            if name in entry.made and run.judges.keys() >= {judge, *repairs}:
                wanted += [judge, *repairs]
        if wanted:
            runs[name] = run if set(wanted) == run.judges.keys() else run.only(*wanted)
    return runs
