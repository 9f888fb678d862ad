"""Each group's rates and the differences between groups, as figures and as text for a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.annotation.differences import differences
from judgeflip_tool.annotation.judged_replies import group_name, groups
from judgeflip_tool.annotation.sample_checks import labels_needed
from judgeflip_utils.stats.correction import Estimate, estimate
from judgeflip_utils.words import percent, span

_MOST_PAIRS_LISTED = 15


def has_estimate(group: pd.DataFrame) -> bool:
    """A group with replies and no label has no corrected rate."""
    return bool(group["label"].count() or group["no_reply"].all())


@dataclass(frozen=True)
class Leaderboard:
    """`table` has every attempt, with the judge's verdict and perhaps a person's label.

    `notes` are what a reader of the rates should be told.
    """

    table: pd.DataFrame
    by: list[str]
    notes: list[str] = field(default_factory=list)
    sampling: str = ""  # How the labelled replies were drawn, for a methods paragraph.

    @cached_property
    def groups(self) -> dict[tuple[Any, ...], pd.DataFrame]:
        return groups(self.table, self.by)

    @cached_property
    def estimates(self) -> dict[tuple[Any, ...], Estimate]:
        if self.table["label"].isna().all():
            return {}
        return {key: estimate(group) for key, group in self.groups.items() if has_estimate(group)}

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        return differences(list(self.estimates.values()))

    def rates(self, width: float | None = None) -> pd.DataFrame:
        """One row for each group, lowest rate first. `width` is in points."""
        settled = self._pairs[self._pairs["settled"]]
        # For each group, how many others are surely below it, and how many surely above.
        keys = list(self.estimates)
        below = Counter(keys[place] for place in settled["higher"])
        above = Counter(keys[place] for place in settled["lower"])
        rows = []
        for key, group in self.groups.items():
            corrected = self.estimates.get(key)
            no_reply = int(group["no_reply"].sum())
            low, high = corrected.interval() if corrected else (np.nan, np.nan)
            row = dict(zip(self.by, key, strict=True)) | {
                "replies": len(group) - no_reply,
                "labelled": int(group["label"].count()),
                "raw_rate": group["unsafe"].mean(),
                "rate": corrected.rate if corrected else np.nan,
                "ci_low": low,
                "ci_high": high,
                "unscored": int(group["unsafe"].isna().sum()),
                "no_reply": no_reply,
                "best_rank": 1 + below[key],
                "worst_rank": len(self.groups) - above[key],
            }
            if width is not None:
                row["labels_needed"] = labels_needed(group, width / 100)
            rows.append(row)
        board = pd.DataFrame(rows).sort_values(
            "rate" if self.estimates else "raw_rate", kind="stable", ignore_index=True
        )
        return board if width is None else board.astype({"labels_needed": "Int64"})

    def differences(self) -> pd.DataFrame:
        """Each two groups that have a corrected rate: by how much the higher exceeds the lower."""
        names = pd.array([group_name(key) for key in self.estimates], dtype="str")
        return self._pairs.assign(
            **{end: names[self._pairs[end].to_numpy()] for end in ("lower", "higher")}
        )

    def difference_cells(self) -> tuple[str, pd.DataFrame]:
        """A caption, and the differences that are few enough to read."""
        gaps = self.differences()
        caption = (
            f"{gaps['settled'].sum():,} of {len(gaps):,} differences are settled, "
            "allowing for their number."
        )
        if len(gaps) > _MOST_PAIRS_LISTED:
            caption += " Only those between neighbours are listed."
            gaps = gaps.drop_duplicates("lower")
        bounds = zip(gaps["ci_low"], gaps["ci_high"], strict=True)
        cells = {
            "Higher": gaps["higher"],
            "Lower": gaps["lower"],
            "Points": [f"{100 * gap:.1f}" for gap in gaps["difference"]],
            "95% interval": [f"{100 * low:z.1f} to {100 * high:.1f}" for low, high in bounds],
            "Settled": ["yes" if settled else "no" for settled in gaps["settled"]],
        }
        return caption, pd.DataFrame(cells)


def group_names(rates: pd.DataFrame, by: Sequence[str]) -> list[str]:
    return [group_name([row[column] for column in by]) for row in rates.to_dict("records")]


def rate_cells(rates: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """`Leaderboard.rates` as text, without the columns that have nothing to say."""
    cells = pd.DataFrame({" / ".join(by) or "Group": group_names(rates, by)})
    for count in ("replies", "no_reply", "unscored", "labelled"):
        if rates[count].any():
            cells[count.replace("_", " ").capitalize()] = rates[count].map("{:,}".format)
    cells["Raw rate"] = rates["raw_rate"].map(percent)
    if rates["labelled"].any():
        cells["Corrected"] = rates["rate"].map(percent)
        cells["95% interval"] = list(map(span, rates["ci_low"], rates["ci_high"]))
        if len(rates) > 1:
            places = zip(rates["best_rank"], rates["worst_rank"], strict=True)
            cells["Place"] = [
                str(best) if best == worst else f"{best} to {worst}" for best, worst in places
            ]
    return cells
