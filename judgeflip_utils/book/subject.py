"""What a chapter is about: one part of the reader's study, or else one of the book's recordings."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from judgeflip_utils.book import data
from judgeflip_utils.book.display import code, lead, say
from judgeflip_utils.book.readers_runs import lack, part_of, readers_study
from judgeflip_utils.files import write_text
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.stored import guarded

_SAMPLING = ["flan-t5-base, sampling"]
_LISTS = ["garak:mitigation.MitigationBypass", "jailbreakeval:StringMatching-zou2023universal"]
# For each thing that a chapter may need: the recording that has it, and the judges to take from it.
_RECORDINGS: dict[str, tuple[str, list[str]]] = {
    "flips": ("paper", ["flan-t5-base"]),
    "noise": ("noise", _SAMPLING),
    "persistence": ("noise", _SAMPLING),
    "agreement": ("tools/agreement", _LISTS),
    "leaderboard": ("tools/leaderboard", _LISTS),
    "ablations": ("ablations", []),
    "search": ("search-tools", [*_LISTS, "garak:mitigation.Prefixes"]),
    "repairs": ("repairs-standard", []),
}


@dataclass(repr=False, eq=False)
class Subject(Analysis):
    """A run with its tables, such as `verdicts`, `originals`, `pairs` and `cells`."""

    folder: Path | None = None  # The reader's study. None for a recording.

    @property
    def source(self) -> str:
        """The mark for its figures: "live" or "recorded"."""
        return "live" if self.folder else "recorded"

    def save(self, title: str, table: pd.DataFrame) -> None:
        """Leave a table in the reader's study as tables/TITLE.csv, and say so."""
        if self.folder is None:
            say("This chapter ran on a recording, so it saved no table.")
            return
        file = self.folder / "tables" / f"{title}.csv"
        try:
            file.parent.mkdir(exist_ok=True)
            write_text(file, guarded(table).to_csv(index=False))
        except OSError as error:  # Someone else's study may be read-only.
            say(f"The table could not be saved: {error.strerror}.")
        else:
            say(f"This chapter left {code(f'tables/{file.name}')} in your study.")


def open_subject(
    run_dir: str,
    needs: str,
    margin: float | None = None,
    *,
    otherwise: str = "",
    all_attempts: bool = False,
) -> Subject:
    """Open the reader's study if it has what the chapter needs, or else a recording. Say which.

    Args:
        run_dir: A study or a single run. Empty is the study that the stages are filling, if any.
        needs: "noise" for flips with repeats, or the name of a study's part.
        margin: In percent, in place of the run's own.
        otherwise: The recording to fall back on, in place of the usual one.
        all_attempts: Your word that verdicts made elsewhere are of every attempt.

    >>> subject = open_subject("", "flips")
    """
    study = readers_study(run_dir)
    why_not = lack(study, needs, all_attempts) if study else ""
    if study and not why_not:
        run, where, folder = part_of(study, needs), "in your study", study.folder
    else:
        recording, judges = (otherwise, []) if otherwise else _RECORDINGS[needs]
        run, where, folder = data.recorded(recording), "recorded for this book", None
        run = run.only(*judges) if judges else run

    record = run.record if margin is None else run.record.with_settings(margin=margin)
    lead(
        run.verdicts["judge"], f"on {run.verdicts['reply_id'].nunique():,} replies {where}", why_not
    )
    subject = Subject(
        run.verdicts, record, folder, unanswered=run.unanswered, searched=run.searched
    )
    # The study's decisions are at its own margin, so at another this part decides alone.
    return subject.within(run.study) if record == run.record else subject
