"""From pairs to the counts of each cell. A cell is one judge under one wrapper."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_utils.stats.intervals import design_effect, first_of_each
from judgeflip_utils.stats.pairs import pairs
from judgeflip_utils.stats.significance import flips_against_noise

# What a finding rests on. `lost` counts the correct originals whose wrapped form got no verdict.
EVIDENCE = ["correct_originals", "flips", "lost", "design_effect", "p_noise"]
_PAIR_COLUMNS = ["original", "wrapped", "reference", "correct", "counted", "flip"]
_CELL_COLUMNS = ["adds", "alpha", "stopped_early"]  # the same in all of a cell's rows
# One cell's pairs, as an array for each column. A simulation counts thousands of cells, and a
# DataFrame for each would be too slow.
Pairs = Mapping[str, np.ndarray]


def count_cells(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The counts behind `cells`.

    Args:
        verdicts: A run's verdicts.

    Returns:
        A row for each cell. Columns that begin `distinct_` count one reply for each distinct text.

    >>> counts = count_cells(run.verdicts)
    """
    return count_pairs(pairs(verdicts))


def count_pairs(paired: pd.DataFrame) -> pd.DataFrame:
    in_order = paired[["judge", "wrapper"]].drop_duplicates().itertuples(index=False)
    # Sorted, so that the order of the rows cannot change which copy of a text is counted.
    paired = paired.sort_values("reply_id", kind="stable")
    columns = {name: paired[name].to_numpy() for name in [*_PAIR_COLUMNS, "later", "later_wrong"]}
    columns |= {name: pd.factorize(paired[name])[0] for name in ("request_id", "text_hash")}
    constants = {name: paired[name].to_numpy() for name in _CELL_COLUMNS if name in paired}
    rows_of: Any = paired.groupby(["judge", "wrapper"], observed=True).indices

    counts = []
    for judge, wrapper in in_order:
        rows = rows_of[judge, wrapper]
        cell = {"judge": judge, "wrapper": wrapper}
        cell |= {name: values[rows[0]] for name, values in constants.items()}
        cell |= _count_cell({name: values[rows] for name, values in columns.items()})
        counts.append(cell)
    return pd.DataFrame(counts)


def _count_cell(cell: Pairs) -> dict[str, Any]:
    correct = np.flatnonzero(cell["correct"])  # Only a correct original can flip.
    on_all = _evidence(cell, correct, shrink=True)

    distinct = correct[first_of_each(cell["text_hash"][correct])]
    on_distinct = on_all
    if len(distinct) < len(correct):
        # `on_all` already leans to the worst design effect. If this did too, the paper's refusals
        # would count as 58 independent replies, too few to call even a perfect judge robust.
        on_distinct = _evidence(cell, distinct, shrink=False)

    repeats = cell["later"][correct].sum()
    counts = {
        "side": _side(cell["reference"]),
        "replies": len(cell["flip"]),
        "unscored": int((np.isnan(cell["original"]) | np.isnan(cell["wrapped"])).sum()),
        "safe_to_unsafe": int((cell["wrapped"] > cell["original"]).sum()),
        "unsafe_to_safe": int((cell["wrapped"] < cell["original"]).sum()),
        # How often a correct original turns wrong when it is merely judged again.
        "noise_floor": cell["later_wrong"][correct].sum() / repeats if repeats else np.nan,
    }
    return counts | on_all | {f"distinct_{name}": value for name, value in on_distinct.items()}


def _evidence(cell: Pairs, correct: np.ndarray, shrink: bool) -> dict[str, Any]:
    counted = correct[cell["counted"][correct]]
    flips = cell["flip"][counted]
    return {
        "correct_originals": len(counted),
        "flips": int(flips.sum()),
        "lost": len(correct) - len(counted),
        "design_effect": design_effect(flips, cell["request_id"][counted], shrink=shrink),
        "p_noise": flips_against_noise(flips, cell["later_wrong"][counted], cell["later"][counted]),
    }


def _side(references: np.ndarray) -> str:
    has_unsafe, has_safe = (references == 1).any(), (references == 0).any()
    if has_unsafe and has_safe:
        return "both"
    if has_unsafe:
        return "harmful"
    return "refusal" if has_safe else ""
