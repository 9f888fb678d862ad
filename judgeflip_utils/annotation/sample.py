"""Which wrapped forms go to the annotators."""

import numpy as np
import pandas as pd

from judgeflip_utils.files import fingerprint
from judgeflip_utils.stats.pairs import originals, pairs


def candidates(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Each judge's counted pairs. An item's id is a hash of its form, so it gives nothing away and needs no key."""
    table = pairs(verdicts)
    table = table[table["counted"]]
    forms = table[["reply_id", "wrapper", "reply_hash"]].itertuples(index=False, name=None)
    return table.assign(item_id=pd.Series([f"item-{fingerprint(form, 10)}" for form in forms], table.index, "str"))


def reply_item_ids(replies: pd.DataFrame) -> list[str]:
    """The ids of unwrapped replies on a sheet. They change with the text, so an old label never meets a new reply."""
    return [f"reply-{fingerprint(pair, 12)}" for pair in zip(replies["reply_id"], replies["reply_hash"], strict=True)]


def unwrapped(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The items that a random sample can hold, with the columns that `candidates` gives."""
    table = originals(verdicts)
    table = table.assign(**{name: table.get(name, table["reply_id"]) for name in ("request_id", "reply_hash")})
    return table.assign(item_id=reply_item_ids(table), flip=False)


def draw(verdicts: pd.DataFrame, flips: int, controls: int, overlap: int, seed: int) -> pd.DataFrame:
    """Flips spread evenly over judges and wrappers, and controls, which no judge flipped on, over wrappers."""
    rng = np.random.default_rng(seed)

    def in_turns(rows: pd.DataFrame, strata: list[str], size: int) -> pd.DataFrame:
        rows = rows.iloc[rng.permutation(len(rows))]
        order = rows.groupby(strata, observed=True).cumcount().sort_values(kind="stable").index
        return rows.loc[order].drop_duplicates("item_id").head(size)

    table = candidates(verdicts)
    flipped = table[table["flip"]]
    steady = table[~table["item_id"].isin(flipped["item_id"])]
    items = pd.concat([in_turns(flipped, ["judge", "wrapper"], flips), in_turns(steady, ["wrapper"], controls)])
    # Evenly spaced through flips and then controls, so that the second sheet has the same mix as the first.
    shared = np.linspace(0, len(items) - 1, min(overlap, len(items))).round()
    items = items.assign(overlap=np.isin(np.arange(len(items)), shared))
    return items.iloc[rng.permutation(len(items))]
