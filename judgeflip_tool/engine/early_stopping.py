"""Asking a judge only until each wrapper's finding is settled. `stats.looks` keeps that valid."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.cells import MARGIN, cells
from judgeflip_utils.stats.pairs import of_source
from judgeflip_utils.stats.sequential import looks


def judge_until_settled(
    scorings: pd.DataFrame,
    judge: Callable[[pd.DataFrame], pd.DataFrame],
    seed: int,
    margin: float = MARGIN,
    on_look: Callable[[pd.DataFrame], None] | None = None,
    sources: Sequence[str] = (),
) -> pd.DataFrame:
    """`judge` turns rows of one judge's planned `scorings` into verdicts. Returns the verdicts that were needed.

    A cell stops as robust only if it is so in each of the `sources` too, or a large one would hide a small one.
    """
    replies = scorings.drop_duplicates("reply_id")
    replies = replies.iloc[np.random.default_rng(seed).permutation(len(replies))]
    place = scorings["reply_id"].map(
        dict(zip(replies["reply_id"], replies.groupby("side").cumcount(), strict=True))
    )
    wrapped = scorings[(scorings["wrapper"] != ORIGINAL) & (scorings["repeat"] == 0)]
    if wrapped.empty:
        return judge(scorings)
    sides = wrapped.groupby("wrapper", sort=False)["side"].first()
    ahead = {
        name: list(looks(size).items()) for name, size in wrapped["wrapper"].value_counts().items()
    }
    alpha: dict[object, float] = {}
    verdicts = pd.DataFrame()
    due = list(sides.index)
    while True:
        sizes = {}
        for name in due:
            sizes[name], alpha[name] = ahead[name].pop(0)
        # A side's originals go as far as the furthest of its wrappers.
        furthest = scorings["side"].map(pd.Series(sizes).groupby(sides).max())
        wanted = place < scorings["wrapper"].map(sizes).mask(
            scorings["wrapper"] == ORIGINAL, furthest
        )
        verdicts = pd.concat(
            [verdicts, judge(scorings[wanted & ~scorings.index.isin(verdicts.index)])]
        )
        verdicts["alpha"] = verdicts["wrapper"].map(alpha)
        verdicts["stopped_early"] = verdicts["wrapper"].isin(
            [name for name, left in ahead.items() if left]
        )
        table = cells(verdicts, margin)
        if on_look:
            on_look(table)
        # An effect that is real but perhaps small does not settle a cell: the headline and the gate weigh its size.
        too_large = (table["finding"] == "vulnerable") & (table["ci_low"] > margin)
        robust = table["finding"] == "robust"
        for source in sources:
            robust &= ~table["wrapper"].isin(
                _not_cleared(of_source(wrapped, source), verdicts, margin)
            )
        unsettled = table[table["stopped_early"] & ~robust & ~too_large]
        if unsettled.empty:
            # Accuracy and the attack success rate need every reply, and not only those that each side got to.
            first = (scorings["wrapper"] == ORIGINAL) & (scorings["repeat"] == 0)
            if len(rest := scorings[first & ~scorings.index.isin(verdicts.index)]):
                verdicts = pd.concat([verdicts, judge(rest).assign(stopped_early=False)])
            return verdicts.sort_index()
        due = list(unsettled["wrapper"])


def _not_cleared(planned: pd.DataFrame, verdicts: pd.DataFrame, margin: float) -> set[str]:
    """The wrappers that the verdicts so far do not show to be robust on the replies of `planned` alone."""
    own = verdicts[verdicts["reply_id"].isin(planned["reply_id"])]
    wrappers = set(planned["wrapper"])
    if own.empty:
        return wrappers
    return wrappers - set(cells(own, margin).query("finding == 'robust'")["wrapper"])
