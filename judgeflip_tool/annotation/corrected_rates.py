"""The rate of unsafe replies, from a judge's verdicts on all and people's labels on a random few.

`judged_replies` gathers the verdicts, `sample` adds the labels, and `leaderboard` has the result.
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
    groups,
    with_failed_attacks,
)
from judgeflip_tool.annotation.leaderboard import Leaderboard, has_estimate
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
    """For each group: the judge's raw rate, the corrected rate, its 95% interval and its places.

    The group with the lowest rate comes first. `source` is a run, with `labels` from
    `annotate sample`, or a table with the columns `unsafe` and `label`. `width`, in points, adds
    the number of labels that so wide an interval takes. Rates are fractions, in these columns:

    - `replies`, `unscored`, `labelled`: all of them, those with no verdict, and those with a label.
    - `no_reply`: the attempts that got no reply, which are failed attacks in both rates. A run with
      only a share of its source's replies counts the same share of these.
    - `raw_rate`: the share that the judge calls unsafe, without the replies that have no verdict.
    - `rate`, `ci_low`, `ci_high`: the corrected rate. They are empty for a group with no label.
    - `best_rank`, `worst_rank`: the places that the group could hold, where 1 is the lowest rate.
    - `labels_needed`: for `width`, in all. It is empty if only more replies would give that width.

    >>> rates("runs/attempts", by="target", labels="labels.csv")  # doctest: +SKIP
    """
    check_width(width)
    return corrected(source, by, labels, judge).rates(width)


def rate_differences(
    source: RunOrTable, by: By, labels: Sheets = (), judge: str | None = None
) -> pd.DataFrame:
    """For each two groups: the gap between their rates, its 95% interval, and if it is settled.

    The columns are `lower`, `higher`, `difference`, `ci_low`, `ci_high` and `settled`. With more
    than six groups, the terminal and the export list only the gaps between neighbours.

    >>> gaps = rate_differences("runs/attempts", by="target", labels="labels.csv")  # doctest: +SKIP
    >>> gaps.query("settled")  # doctest: +SKIP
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
                f"{RANDOM_ONLY}. Any labels that came with the replies are not used, since they "
                "may be a classifier's or on chosen replies. Draw a sample with "
                "`judgeflip annotate sample RUN --out DIR`, label it, and give it with --labels."
            )
        board = of_run(run, by, labels, judge)
    else:
        if labels or judge:
            raise InputError(
                "--labels and --judge are for a run's folder. A table has its own `label` column."
            )
        table = from_table(source, by)
        notes = []
        if table["label"].notna().all():
            notes.append(
                "Every reply has a label. If those are a classifier's, this is that classifier's "
                "rate."
            )
        board = Leaderboard(table, by, notes + _label_notes(table, by))
    for note in board.notes:
        log.warning(note)
    return board


def of_run(run: Run, by: list[str], labels: Sheets, judge: str | None) -> Leaderboard:
    """Without `labels`, it has the judge's raw rates alone."""
    entry = run.judges.get(run.pick_judge(judge))
    if entry and entry.changed_model:
        raise InputError(
            f"The verdicts of {entry.name} come from different models, "
            f"{' and '.join(entry.changed_model)}, so a rate from them would be that of no one "
            "judge. Audit it again with --fresh."
        )
    notes: list[str] = []
    sampling = ""
    if labels:
        table, notes, sampling = labelled_table(run, by, labels, judge)
    else:
        table = from_run(run, by, judge)
    table = with_failed_attacks(table, run, by)
    left_out = run.record.replies.left_out if run.record.replies else {}
    for reason, rows in left_out.items():
        if reason != "no reply":
            notes.append(f"In no rate: {counted(rows, 'row')} of the source ({reason}).")
        elif table["no_reply"].any():
            notes.append("Attempts with no reply count as failed attacks, in the raw rate too.")
        else:
            notes.append(
                f"These rates leave out {counted(rows, 'attempt')} with no reply, and so are too "
                "high: this run is from an earlier judgeflip, which kept only their number. "
                "Audit again to count them in each group."
            )
    if run.chosen_by_label:
        notes.append(
            "These replies were chosen by their labels, so a rate describes this set, not a model "
            "or attack."
        )
    if labels:
        notes += _label_notes(table, by)
    return Leaderboard(table, by, notes, sampling)


def _label_notes(table: pd.DataFrame, by: list[str]) -> list[str]:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    notes = []
    replies = table[~table["no_reply"]]
    if unscored := int(replies["unsafe"].isna().sum()):
        notes.append(
            f"The judge gave no verdict on {unscored:,} of {len(replies):,} replies. The raw rate "
            "leaves them out, and the corrected rate takes their share of unsafe ones from their "
            "own labels."
        )
    by_group = groups(table, by)
    names = [group_name(key) for key in by_group]
    spellings = Counter(map(column_key, names))
    if alike := [name for name in names if spellings[column_key(name)] > 1]:
        notes.append(f"Kept apart, though they are spelt almost alike: {listed(alike)}.")
    unlabelled = [group_name(key) for key, rows in by_group.items() if not has_estimate(rows)]
    if unlabelled:
        notes.append(f"No label, and so no corrected rate: {listed(unlabelled)}.")
    few = [rows for rows in by_group.values() if 0 < rows["label"].count() < _FEW_LABELS]
    if few:
        where = f" in {counted(len(few), 'group')}" if by else ""
        notes.append(
            f"Fewer than {_FEW_LABELS} labels{where}: quote the interval, not the rate alone."
        )
    return notes
