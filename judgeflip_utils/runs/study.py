"""A study's analysis: a run for each part of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import EXIT_STATUS, unfinished
from judgeflip_utils.runs.stored import open_analysis
from judgeflip_utils.runs.study_record import StudyRecord, parts, read_study_record

PartRun = TypeVar("PartRun", bound=Analysis)


@dataclass(repr=False, eq=False)
class StudyAnalysis(Generic[PartRun]):
    record: StudyRecord
    parts: dict[str, PartRun]  # those that are done
    folder: Path | None = None

    @property
    def judges(self) -> list[str]:
        return list(self.record.judges)

    @property
    def unfinished(self) -> list[str]:
        """The parts in which calls remain, or too much went unscored for a judge itself."""
        return [name for name, run in self.parts.items() if self._is_unfinished(run)]

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS["undecided" if self.unfinished else "pass"]

    def _is_unfinished(self, run: Analysis) -> bool:
        for judge, evidence in run.evidence.items():
            is_repair = judge not in self.judges
            if evidence.unfinished if is_repair else unfinished(evidence):
                return True
        return False


def open_study_analysis(folder: Path) -> StudyAnalysis[Analysis]:
    record = read_study_record(folder)
    return StudyAnalysis(record, open_parts(folder, record, open_analysis), folder)


def open_parts(
    folder: Path, record: StudyRecord, open_part: Callable[[Path], PartRun]
) -> dict[str, PartRun]:
    runs = {name: open_part(folder / name) for name in parts() if name in record.done}
    return {name: run for name, run in runs.items() if _is_about(record, name, run)}


def _is_about(record: StudyRecord, part: str, run: Analysis) -> bool:
    """A part's folder may since have been given to an audit of other judges."""
    if not run.judges.keys() >= record.judges.keys():
        return False
    if part != "repairs":
        return True
    repairs = {name for kinds in record.repairs.values() for name in kinds.values()}
    return record.repairs.keys() == record.judges.keys() and run.judges.keys() >= repairs
