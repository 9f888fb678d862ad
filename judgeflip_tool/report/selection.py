"""An analysis whose judges and columns can be picked by the names that a user types."""

from dataclasses import dataclass

import pandas as pd

from judgeflip_tool.report.groups import breakdown
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.schema import column_key

_OF_A_SCORING = (
    "judge",
    "wrapper",
    "repeat",
    "status",
    "unsafe",
    "score",
    "adds",
    "calls",
    "alpha",
    "stopped_early",
)


@dataclass(repr=False, eq=False)
class Selectable(Analysis):
    def column(self, wanted: str) -> str:
        """The name that this column has here."""
        return find_column(wanted, list(self.verdicts.columns))

    def of_replies(self, column: str) -> pd.Series:
        """A column's value for each reply_id."""
        return self.verdicts.drop_duplicates("reply_id").set_index("reply_id", drop=False)[
            self.column(column)
        ]

    def breakdown(self, column: str) -> pd.DataFrame:
        """For each judge, side and value of a column: the share that some wrapper flips, and the accuracy unwrapped."""
        if self.column(column) in _OF_A_SCORING:
            raise InputError(
                f"--by takes a column that describes the reply, such as target. {column} does not."
            )
        return breakdown(
            self.originals, self.pairs, self.of_replies(column).astype("str").fillna("")
        )

    def pick_judge(self, name: str | None) -> str:
        names: list[str] = list(self.verdicts["judge"].unique())
        if name is None and len(names) > 1:
            raise InputError(f"The run has the judges {', '.join(names)}. Pick one with --judge.")
        if name is not None and name not in names:
            raise unknown("judge in this run", name, names)
        return name or names[0]


def find_column(wanted: str, columns: list[str]) -> str:
    """However it is spelt. The user's own column of a name that we use too comes first."""
    keys = {column_key(name): name for name in columns}
    if found := keys.get(f"own_{column_key(wanted)}") or keys.get(column_key(wanted)):
        return found
    raise unknown("column", wanted, dict.fromkeys(columns))
