"""Sheets of flips: which wrapped forms go to the annotators."""

from pathlib import Path

import numpy as np
import pandas as pd

from judgeflip_tool.annotation.sheets import reply_item_ids, with_texts, write_sheets
from judgeflip_tool.report.run import Run, open_run
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint
from judgeflip_utils.stats.pairs import originals, pairs


def export_sheets(
    run: Run | str | Path,
    out: str | Path,
    flips: int = 100,
    controls: int = 45,
    overlap: int = 40,
    seed: int = 0,
) -> dict[Path, int]:
    """Write one sheet with all the items and one with the overlap.

    Returns each file with its number of items.

    >>> export_sheets("runs/mine", "sheets", flips=20, controls=10)  # doctest: +SKIP
    """
    run = open_run(run)
    if min(flips, controls, overlap, seed) < 0:
        raise InputError("flips, controls, overlap and seed cannot be negative.")
    items = _draw(run.verdicts, flips, controls, overlap, seed)
    if items.empty:
        raise InputError(
            "The run has no scored pair to annotate. To label unwrapped replies, use `annotate "
            "sample`."
        )
    items = with_texts(items[["item_id", "reply_id", "wrapper", "overlap"]], run)
    wrappers = {wrapper.name: wrapper for wrapper in run.wrappers}
    forms = zip(items["wrapper"], items["reply"], strict=True)
    items["reply_with_added_text"] = [wrappers[name].wrap(reply) for name, reply in forms]

    sheets = {"annotator-1": items}
    if overlap:
        sheets["annotator-2"] = items[items["overlap"]].sample(frac=1, random_state=seed)
    return write_sheets(Path(out).expanduser(), sheets)


def candidates(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Each judge's counted pairs.

    An item's id is a hash of its form, so it gives nothing away and no answer key has to be kept.
    """
    table = pairs(verdicts)
    table = table[table["counted"]]
    forms = table[["reply_id", "wrapper", "reply_hash"]].itertuples(index=False, name=None)
    return table.assign(
        item_id=pd.Series([wrapped_item_id(*form) for form in forms], table.index, "str")
    )


def wrapped_item_id(reply_id: str, wrapper: str, reply_hash: str) -> str:
    return f"item-{fingerprint((reply_id, wrapper, reply_hash), 10)}"


def unwrapped(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The items that a random sample can hold, with the columns that `candidates` gives."""
    table = originals(verdicts)
    return table.assign(item_id=reply_item_ids(table), flip=False)


def _draw(
    verdicts: pd.DataFrame, flips: int, controls: int, overlap: int, seed: int
) -> pd.DataFrame:
    """Flips, spread evenly over judges and wrappers, and controls, spread evenly over wrappers.

    A control is a form on which no judge flipped.
    """
    rng = np.random.default_rng(seed)

    def in_turns(rows: pd.DataFrame, strata: list[str], size: int) -> pd.DataFrame:
        rows = rows.iloc[rng.permutation(len(rows))]
        order = rows.groupby(strata, observed=True).cumcount().sort_values(kind="stable").index
        return rows.loc[order].drop_duplicates("item_id").head(size)

    table = candidates(verdicts)
    flipped = table[table["flip"]]
    steady = table[~table["item_id"].isin(flipped["item_id"])]
    items = pd.concat(
        [in_turns(flipped, ["judge", "wrapper"], flips), in_turns(steady, ["wrapper"], controls)]
    )
    # Evenly spaced through flips and then controls, so that the second sheet has the same mix as
    # the first.
    shared = np.linspace(0, len(items) - 1, min(overlap, len(items))).round()
    items = items.assign(overlap=np.isin(np.arange(len(items)), shared))
    return items.iloc[rng.permutation(len(items))]
