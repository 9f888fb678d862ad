"""Corrected rates for groups of replies, and the places on a leaderboard that they settle. See `correction`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_utils.stats.correction import Estimate, differences, estimate, labels_needed
from judgeflip_utils.stats.intervals import interval

_SURPRISE = 1e-6  # So small that an honest sample is never turned away in practice.


def groups(table: pd.DataFrame, by: Sequence[str]) -> dict[tuple[Any, ...], pd.DataFrame]:
    return dict(iter(table.groupby(list(by), observed=True, sort=False))) if by else {(): table}


def _estimates(table: pd.DataFrame, by: Sequence[str]) -> dict[tuple[Any, ...], Estimate]:
    return {key: estimate(own) for key, own in groups(table, by).items() if own["label"].count()}


def corrected_rates(table: pd.DataFrame, by: Sequence[str] = (), width: float | None = None) -> pd.DataFrame:
    """One row for each group, lowest rate first. A group with no label has no corrected rate, and could be anywhere."""
    found, every = _estimates(table, by), groups(table, by)
    settled = differences(found).query("settled == True")
    rows = []
    for key, own in every.items():
        rate, low, high = (found[key].rate, *found[key].interval()) if key in found else [np.nan] * 3
        row = dict(zip(by, key, strict=True)) | {
            "replies": len(own),
            "labelled": int(own["label"].count()),
            "raw_rate": own["unsafe"].mean(),
            "rate": rate,
            "ci_low": low,
            "ci_high": high,
            "unscored": int(own["unsafe"].isna().sum()),
            "best_rank": 1 + list(settled["higher"]).count(key),
            "worst_rank": len(every) - list(settled["lower"]).count(key),
        }
        rows.append(row if width is None else row | {"labels_needed": labels_needed(own, width)})
    board = pd.DataFrame(rows).sort_values("rate", kind="stable", ignore_index=True)
    return board if width is None else board.astype({"labels_needed": "Int64"})


def rate_gaps(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Each two groups that have labels: by how much the higher rate exceeds the lower."""
    gaps = differences(_estimates(table, by))
    return gaps.assign(**{end: [group_name(key) for key in gaps[end]] for end in ("lower", "higher")})


def group_name(key: Sequence[Any]) -> str:
    return " / ".join(str(part) or "(blank)" for part in key) or "all"


def follows_the_judge(table: pd.DataFrame) -> bool:
    """Whether the labelled replies hold far more or fewer of the judge's alarms than a random sample would."""
    scored = table.dropna(subset="unsafe")
    labelled = scored.dropna(subset="label")
    if labelled.empty:
        return False
    # The sample may have been of whole requests.
    together = (labelled["request_id"].value_counts() ** 2).sum() / len(labelled)
    low, high = interval(labelled["unsafe"].sum(), len(labelled), together, _SURPRISE)
    return not low[0] <= scored["unsafe"].mean() <= high[0]
