"""An analysis whose judges and columns can be picked by the names that a user types."""

from dataclasses import dataclass

import pandas as pd

from judgeflip_tool.report.groups import breakdown
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.schema import column_key

# The columns that describe one question to a judge, and not its reply.
_OF_A_QUESTION = (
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
        replies = self.verdicts.drop_duplicates("reply_id").set_index("reply_id", drop=False)
        return replies[self.column(column)]

    def breakdown(self, column: str) -> pd.DataFrame:
        """The share that some wrapper flips, and the accuracy, by judge, side and this column."""
        if self.column(column) in _OF_A_QUESTION:
            raise InputError(
                f"--by takes a column that describes the reply, such as target. {column} does not."
            )
        groups = self.of_replies(column).astype("str").fillna("")
        return breakdown(self.originals, self.pairs, groups)

    def pick_judge(self, name: str | None) -> str:
        names: list[str] = list(self.verdicts["judge"].unique())
        if name is None and len(names) > 1:
            raise InputError(f"The run has the judges {', '.join(names)}. Pick one with --judge.")
        if name is not None and name not in names:
            raise unknown("judge in this run", name, names)
        return name or names[0]


def find_column(wanted: str, columns: list[str]) -> str:
    """The column that the user means, however it is spelt.

    A user's column that shares a name with one of ours is kept as own_NAME, and is preferred.
    """
    names = {column_key(name): name for name in columns}
    key = column_key(wanted)
    name = names.get(f"own_{key}") or names.get(key)
    if not name:
        raise unknown("column", wanted, dict.fromkeys(columns))
    return name
