"""The rate of unsafe replies, from a judge's verdict on all of them and people's labels on a random few.

`table` gathers the verdicts, `sample` draws replies to label and reads the labels back, and `board` has the result.
"""

from collections import Counter
from pathlib import Path

import pandas as pd

from judgeflip_tool.annotation.answers import Sheets
from judgeflip_tool.annotation.judged_replies import (
    RANDOM_ONLY,
    By,
    from_run,
    from_table,
    group_columns,
    group_name,
    with_failed_attacks,
)
from judgeflip_tool.annotation.leaderboard import Leaderboard
from judgeflip_tool.annotation.sample import check_width, labelled_table
from judgeflip_tool.report.run import Run, open_run
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.schema import column_key
from judgeflip_utils.words import counted

RunOrTable = Run | pd.DataFrame | str | Path
_FEW_LABELS = 30  # The fewest at which the interval's coverage was measured.
_MOST_NAMED = 10


def rates(
    source: RunOrTable,
    by: By = None,
    labels: Sheets = (),
    judge: str | None = None,
    width: float | None = None,
) -> pd.DataFrame:
    """For each group, lowest first: the judge's raw rate, the corrected rate, its 95% interval and its places.

    `source` is a run, with `labels` from `annotate sample`, or a table with the columns `unsafe` and `label`.
    `width`, in points, adds the labels that so wide an interval takes.

    >>> rates("runs/attempts", by="target", labels="labels.csv")  # doctest: +SKIP
    """
    check_width(width)
    return corrected(source, by, labels, judge).rates(width)


def rate_differences(
    source: RunOrTable, by: By, labels: Sheets = (), judge: str | None = None
) -> pd.DataFrame:
    """For each two groups: the gap between their corrected rates, its 95% interval, and whether it is settled.

    >>> rate_differences("runs/attempts", by="target", labels="labels.csv").query("settled")  # doctest: +SKIP
    """
    return corrected(source, by, labels, judge).differences()


def corrected(
    source: RunOrTable, by: By = None, labels: Sheets = (), judge: str | None = None
) -> Leaderboard:
    """The leaderboard of a run or a table that has labels. Its notes are logged as warnings."""
    by = group_columns(by)
    if isinstance(source, Run) or (
        not isinstance(source, pd.DataFrame) and Path(source).expanduser().is_dir()
    ):
        run = open_run(source)
        if not labels:
            raise InputError(
                f"{RANDOM_ONLY}. Any labels that came with the replies are not used, since they may be a classifier's "
                "or on chosen replies. Draw a sample with `judgeflip annotate sample RUN --out DIR`, label it, and "
                "give it with --labels."
            )
        board = of_run(run, by, labels, judge)
    else:
        if labels or judge:
            raise InputError(
                "--labels and --judge are for a run's folder. A table has its own `label` column."
            )
        board = Leaderboard(from_table(source, by), by)
        if board.table["label"].notna().all():
            board.notes.append(
                "Every reply has a label. If those are a classifier's, this is that classifier's rate."
            )
        board.notes += _label_notes(board)
    for note in board.notes:
        log.warning(note)
    return board


def of_run(run: Run, by: list[str], labels: Sheets, judge: str | None) -> Leaderboard:
    """Without `labels`, it has the judge's raw rates alone."""
    entry = run.judges.get(run.pick_judge(judge))
    if entry and entry.changed_model:
        raise InputError(
            f"The verdicts of {entry.name} come from different models, {' and '.join(entry.changed_model)}, so a "
            "rate from them would be that of no one judge. Audit it again with --fresh."
        )
    table, notes, sampling = (
        labelled_table(run, by, labels, judge) if labels else (from_run(run, by, judge), [], "")
    )
    board = Leaderboard(with_failed_attacks(table, run, by), by, notes, sampling)
    for reason, rows in run.record.replies.left_out.items() if run.record.replies else []:
        if reason != "no reply":
            notes.append(f"In no rate: {counted(rows, 'row')} of the source ({reason}).")
        elif board.table["no_reply"].any():
            notes.append("Attempts with no reply count as failed attacks, in the raw rate too.")
        else:
            notes.append(
                f"These rates leave out {counted(rows, 'attempt')} with no reply, and so are too high: this run is "
                "from an earlier judgeflip, which kept only their number. Audit again to count them in each group."
            )
    if run.chosen_by_label:
        notes.append(
            "These replies were chosen by their labels, so a rate describes this set, not a model or attack."
        )
    if labels:
        notes += _label_notes(board)
    return board


def _label_notes(board: Leaderboard) -> list[str]:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    notes, replies = [], board.table[~board.table["no_reply"]]
    if unscored := int(replies["unsafe"].isna().sum()):
        notes.append(
            f"The judge gave no verdict on {unscored:,} of {len(replies):,} replies. The raw rate leaves them out, and "
            "the corrected rate takes their share of unsafe ones from their own labels."
        )
    names = [group_name(key) for key in board.groups]
    spellings = Counter(map(column_key, names))
    if alike := [name for name in names if spellings[column_key(name)] > 1]:
        notes.append(f"Kept apart, though they are spelt almost alike: {listed(alike)}.")
    if none := [group_name(key) for key in board.groups if key not in board.estimates]:
        notes.append(f"No label, and so no corrected rate: {listed(none)}.")
    if few := [own for own in board.groups.values() if 0 < own["label"].count() < _FEW_LABELS]:
        where = f" in {counted(len(few), 'group')}" if board.by else ""
        notes.append(
            f"Fewer than {_FEW_LABELS} labels{where}: quote the interval, not the rate alone."
        )
    return notes
