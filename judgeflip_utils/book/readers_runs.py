"""A reader's own verdicts: opening them, and saying what a chapter would lack in them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import judgeflip_utils
from judgeflip_utils.book.places import study_folder
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.stored import has_our_verdicts, open_analysis
from judgeflip_utils.runs.study import open_study_analysis
from judgeflip_utils.runs.study_record import is_study, parts


@dataclass
class ReadersStudy:
    folder: Path
    runs: dict[str, Analysis]  # by part
    lacking: dict[str, str]  # why the replies do not suit a part


def readers_study(run_dir: str) -> ReadersStudy | None:
    """A single run stands for every part, and `lack` says which of them it can answer."""
    folder = study_folder(run_dir)
    if folder is None or not (run_dir or is_study(folder)):
        return None
    if is_study(folder):
        study = open_study_analysis(folder)
        return ReadersStudy(folder, study.parts, study.record.lacking)
    # A file of someone's own that was analysed in place needs the tool's reader.
    is_ours = has_our_verdicts(read_record(folder))
    run = open_analysis(folder) if is_ours else judgeflip_utils.open_run(folder)
    return ReadersStudy(folder, {name: run for name in parts() if name != "repairs"}, {})


def part_of(study: ReadersStudy, needs: str) -> Analysis:
    """The part's run, with the judges that have something to count in it."""
    run = study.runs[_part(needs)]
    return run.only(*_usable(run, needs)["judge"].unique())


def lack(study: ReadersStudy, needs: str, all_attempts: bool = False) -> str:
    """What keeps a chapter from running on this study, in a sentence. Empty if nothing does."""
    part = _part(needs)
    run = study.runs.get(part)
    if run is None:
        how = study.lacking.get(part, "Name it in the parameter “parts” of chapter 3 or 4.")
        return f"Your study has no part “{part}”. {how}"
    if why := parts()[part].lacks(run.verdicts, run.chosen_by_label):
        return f"Your verdicts do not suit the part “{part}”. {why}"
    if _usable(run, needs).empty:
        wanted = "a repeat, which measures noise" if needs == "noise" else "enough verdicts"
        return f"No reply that your judges got right has {wanted}."
    if needs == "persistence" and not run.verdicts.query("wrapper != 'original'")["repeat"].any():
        return "None of your wrapped forms was judged twice."
    if needs == "search" and run.searched.empty:
        return "Your verdicts have no search, which takes --search and some dozens of replies."
    if needs == "ablations" and not any(wrapper.role == "placebo" for wrapper in run.wrappers):
        return "Your wrappers have no variants to compare."
    if needs == "leaderboard" and run.settings.stop_early:
        return "Your audit stopped early, so most of its replies were never wrapped."
    if needs == "leaderboard" and run.record.replies is None and not all_attempts:
        return "If your verdicts are of every attempt, set all_attempts = True to rank them."
    return ""


def _part(needs: str) -> str:
    return "flips" if needs == "noise" else needs


def _usable(run: Analysis, needs: str) -> pd.DataFrame:
    if needs in ("agreement", "leaderboard"):
        return run.originals.dropna(subset="original")
    return run.pairs.query("counted and later > 0" if needs == "noise" else "counted")
