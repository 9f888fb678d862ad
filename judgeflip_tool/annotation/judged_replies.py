"""The table that rates are corrected from: a row for each reply of a run or of a user's file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.annotation.answers import as_ones_and_zeros
from judgeflip_tool.annotation.sample_checks import follows_the_judge
from judgeflip_tool.annotation.sheets import reply_item_ids
from judgeflip_tool.report.run import Run
from judgeflip_tool.sources.spreadsheets import missing_columns, needs, read_table
from judgeflip_utils.errors import InputError
from judgeflip_utils.runs.stored import unguarded
from judgeflip_utils.schema import ORIGINAL, column_key
from judgeflip_utils.stats.pairs import scored

By = str | Sequence[str] | None
MOST_GROUPS = 2000  # Places rest on every pair of groups, and these make two million.
RANDOM_ONLY = "Only people's labels on a random sample can correct a rate"
_ADVICE = (
    "It needs a row for every reply: `unsafe` is the judge's verdict, and `label` a person's, "
    "on a random sample."
)
# Columns of this table or of the leaderboard, which a grouping column must not overwrite.
_OURS = (
    "item_id",
    "unsafe",
    "label",
    "probability",
    "replies",
    "no_reply",
    "unscored",
    "labelled",
    "raw_rate",
    "rate",
    "ci_low",
    "ci_high",
)


def group_columns(by: By) -> list[str]:
    names = list(dict.fromkeys([by] if isinstance(by, str) else by or []))
    if taken := [name for name in names if column_key(name) in _OURS]:
        raise InputError(
            f"Rates cannot be grouped by {taken[0]!r}. Name a column such as target or attack."
        )
    return names


def groups(table: pd.DataFrame, by: Sequence[str]) -> dict[tuple[Any, ...], pd.DataFrame]:
    if not by:
        return {(): table}
    grouped = table.groupby(list(by), observed=True, sort=False)
    if grouped.ngroups > MOST_GROUPS:
        raise InputError(
            f"--by {' and '.join(by)} makes {grouped.ngroups:,} groups, and the limit is "
            f"{MOST_GROUPS:,}. Group by a coarser column."
        )
    return dict(iter(grouped))


def group_name(key: Sequence[Any]) -> str:
    return " / ".join(str(part) or "(blank)" for part in key) or "all"


def from_run(run: Run, by: Sequence[str], judge: str | None = None) -> pd.DataFrame:
    """One judge's first verdict on each unwrapped reply.

    The labels are left blank, since those that came with the run were not drawn at random.
    """
    verdicts = run.verdicts_with(by)
    rows = verdicts[verdicts["judge"] == run.pick_judge(judge)]
    rows = rows[(rows["wrapper"] == ORIGINAL) & (rows["repeat"] == 0)].reset_index(drop=True)
    table = rows.reindex(columns=["reply_id", "reply_hash"], fill_value="").astype(str)
    table = table.assign(
        item_id=reply_item_ids(table), unsafe=scored(rows), label=np.nan, probability=1.0
    )
    return table.assign(
        no_reply=False, request_id=_requests(rows), **{name: _groups(rows[name]) for name in by}
    )


def with_failed_attacks(table: pd.DataFrame, run: Run, by: Sequence[str]) -> pd.DataFrame:
    """`table`, and a row for each attempt that got no reply.

    An older run kept only the number of those attempts. They are added only if `by` is empty,
    since their groups are unknown.
    """
    source = run.record.replies
    if source is None:
        return table
    attempts = run.unanswered
    if attempts.empty:
        count = 0 if by else source.left_out.get("no reply", 0)
        attempts = pd.DataFrame(index=range(count))
    if not len(attempts):
        return table
    # A run that holds a share of its source's replies stands for the same share of its attempts.
    attempts = attempts.sample(
        frac=min(1, len(table) / (source.available or len(table))), random_state=0
    )
    failed = attempts.reindex(columns=[run.column(name) for name in by]).set_axis(list(by), axis=1)
    failed = failed.assign(
        unsafe=0.0, probability=1.0, no_reply=True, request_id=attempts.get("request_id", "")
    )
    table = pd.concat([table, failed], ignore_index=True)
    return table.assign(request_id=_requests(table), **{name: _groups(table[name]) for name in by})


def from_table(source: str | Path | pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        name = "The DataFrame"
        raw = source.rename(columns=column_key).reset_index(drop=True)
        if raw.columns.has_duplicates:
            raise InputError(
                f"{name} has two columns named {raw.columns[raw.columns.duplicated()][0]!r}."
            )
    else:
        name = str(source)
        raw = read_table(source, needs("unsafe", "label"), advice=f"{_ADVICE} {RANDOM_ONLY}.")
    if lacking := needs("unsafe", "label", *map(column_key, by))(list(raw.columns)):
        raise missing_columns(
            name, lacking, raw.columns, _ADVICE if lacking[0] in ("unsafe", "label") else ""
        )
    if raw.empty:
        raise InputError(f"{name} holds no replies.")
    if {"judge", "wrapper", "repeat"} <= set(raw.columns):
        raise InputError(
            f"{name} is an audit's table of verdicts, whose labels came with the replies. "
            f"{RANDOM_ONLY}: give the run's folder, and --labels from `judgeflip annotate sample`."
        )
    table = pd.DataFrame(
        {column: as_ones_and_zeros(_text(raw[column]), name) for column in ("unsafe", "label")}
    )
    table = table.assign(no_reply=False, request_id=_requests(raw))
    table = table.assign(**{column: _groups(raw[column_key(column)]) for column in by})
    if table["label"].isna().all():
        raise InputError(f"{name} has no label. {RANDOM_ONLY}.")
    if "probability" in raw:
        return table.assign(
            probability=_probabilities(raw["probability"], table["label"].notna(), name)
        )
    refuse_if_picked(
        table, by, name, "If you sampled by verdict on purpose, add a `probability` column."
    )
    return table.assign(probability=1.0)


def refuse_if_picked(table: pd.DataFrame, by: Sequence[str], source: str, advice: str) -> None:
    for key, rows in groups(table[[*by, "unsafe", "label", "request_id"]], by).items():
        if follows_the_judge(rows):
            among = f" of {group_name(key)}" if key else ""
            among_labelled = rows.loc[rows["label"].notna(), "unsafe"].mean()
            raise InputError(
                f"{source}: the labels do not look drawn at random. The judge calls "
                f"{among_labelled:.0%} of the labelled replies{among} unsafe, and "
                f"{rows['unsafe'].mean():.0%} of all. {RANDOM_ONLY}. {advice}"
            )


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").map(str).str.strip().str.normalize("NFC")


def _groups(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells) and cells.notna().all():
        return cells
    return unguarded(_text(cells))


def _requests(rows: pd.DataFrame) -> pd.Series:
    """A reply whose request is not known stands alone."""
    known = _text(rows["request_id"]) if "request_id" in rows else pd.Series("", rows.index)
    return known.mask(known == "", "row " + rows.index.astype(str))


def _probabilities(cells: pd.Series, labelled: pd.Series, source: str) -> pd.Series:
    text = _text(cells).str.replace(",", ".")
    scale = np.where(text.str.endswith("%"), 100, 1)
    chances = pd.to_numeric(text.str.removesuffix("%"), errors="coerce") / scale
    is_chance = (chances > 0) & (chances <= 1)
    wrong = (labelled | chances.notna()) & ~is_chance
    if wrong.any():
        raise InputError(
            f"{source}, row {wrong.idxmax()}: probability, the reply's chance of being drawn for a "
            f"label, must be over 0 and at most 1, not {text[wrong].iloc[0][:40]!r}."
        )
    # A labelled reply stands for 1 / chance replies, so the weights should add up to about all of
    # them. We allow a factor of two, and five standard errors on top.
    weights = 1 / chances[labelled]
    mismatch = abs(np.log(weights.sum() / len(cells)))
    allowed = np.log(2) + 5 * np.linalg.norm(weights) / weights.sum()
    if mismatch > allowed:
        raise InputError(
            f"{source}: by their probabilities the labelled replies stand for "
            f"{weights.sum():,.0f}, but there are {len(cells):,}. `probability` must be each "
            "reply's chance of being drawn, not a judge's score."
        )
    return chances.fillna(1.0).astype(float)
