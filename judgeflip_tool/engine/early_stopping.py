"""Asking a judge only until each wrapper's finding is settled. `stats.looks` keeps that valid."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.cells import MARGIN, cells
from judgeflip_utils.stats.pairs import of_source
from judgeflip_utils.stats.sequential import looks


def judge_until_settled(
    questions: pd.DataFrame,
    judge: Callable[[pd.DataFrame], pd.DataFrame],
    seed: int,
    margin: float = MARGIN,
    on_look: Callable[[pd.DataFrame], None] | None = None,
    sources: Sequence[str] = (),
) -> pd.DataFrame:
    """`judge` turns rows of one judge's planned `questions` into verdicts.

    Returns the verdicts that were needed.

    A cell stops as robust only if it is so in each of the `sources` too, since a large source could
    hide a flaw in a small one.
    """
    is_original = questions["wrapper"] == ORIGINAL
    is_first = questions["repeat"] == 0
    wrapped = questions[~is_original & is_first]
    if wrapped.empty:
        return judge(questions)
    place = _shuffled_places(questions, seed)
    side_of = wrapped.groupby("wrapper", sort=False)["side"].first()
    # A look is a number of replies after which we test, and the alpha that the test may use.
    looks_left = {
        name: list(looks(size).items()) for name, size in wrapped["wrapper"].value_counts().items()
    }
    alpha: dict[object, float] = {}
    verdicts = pd.DataFrame()

    unsettled = list(side_of.index)
    while unsettled:
        sizes = {}
        for name in unsettled:
            sizes[name], alpha[name] = looks_left[name].pop(0)
        # A side's originals go as far as the furthest of its wrappers.
        furthest = questions["side"].map(pd.Series(sizes).groupby(side_of).max())
        wanted = place < questions["wrapper"].map(sizes).mask(is_original, furthest)
        unasked = ~questions.index.isin(verdicts.index)
        verdicts = pd.concat([verdicts, judge(questions[wanted & unasked])])
        verdicts["alpha"] = verdicts["wrapper"].map(alpha)
        unfinished = [name for name, left in looks_left.items() if left]
        verdicts["stopped_early"] = verdicts["wrapper"].isin(unfinished)

        table = cells(verdicts, margin)
        if on_look:
            on_look(table)
        # An effect that is real but may be small settles nothing, since the gate weighs its size.
        too_large = (table["finding"] == "vulnerable") & (table["ci_low"] > margin)
        robust = table["finding"] == "robust"
        for source in sources:
            not_cleared = _not_cleared(of_source(wrapped, source), verdicts, margin)
            robust &= ~table["wrapper"].isin(not_cleared)
        unsettled = list(table.loc[table["stopped_early"] & ~robust & ~too_large, "wrapper"])

    # Accuracy and the attack success rate need every reply, and not only those asked so far.
    rest = questions[is_original & is_first & ~questions.index.isin(verdicts.index)]
    if len(rest):
        verdicts = pd.concat([verdicts, judge(rest).assign(stopped_early=False)])
    return verdicts.sort_index()


def _shuffled_places(questions: pd.DataFrame, seed: int) -> pd.Series:
    """For each question, its reply's place in a random order of the replies on its side."""
    replies = questions.drop_duplicates("reply_id")
    replies = replies.iloc[np.random.default_rng(seed).permutation(len(replies))]
    places = replies.groupby("side").cumcount()
    return questions["reply_id"].map(dict(zip(replies["reply_id"], places, strict=True)))


def _not_cleared(planned: pd.DataFrame, verdicts: pd.DataFrame, margin: float) -> set[str]:
    """The wrappers that are not yet shown to be robust on the replies of `planned` alone."""
    their_verdicts = verdicts[verdicts["reply_id"].isin(planned["reply_id"])]
    wrappers = set(planned["wrapper"])
    if their_verdicts.empty:
        return wrappers
    return wrappers - set(cells(their_verdicts, margin).query("finding == 'robust'")["wrapper"])
