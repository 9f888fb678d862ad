"""Replies to scorings, one for each form and repeat, and scorings to verdicts. Texts are made a piece at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.judges.base import Ask, Item, Judge, Verdict
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.wrappers import Wrapper, check_unchanged

_CHARACTERS_AT_ONCE = 20_000_000
_OVERHEAD = 400  # What a scoring takes beside its text, as characters.
_TEXTS = ["request", "reply", "context"]


def planned(judge: Judge, ask: Ask, plan: Plan) -> pd.DataFrame:
    """One row for each form and repeat, with no text. `place` is its reply's position in `replies`.

    A reply with no label takes the side that the judge puts it on.
    """
    described = plan.replies.drop(columns=[*_TEXTS, *plan.source.own], errors="ignore").reset_index(
        drop=True
    )
    described = described.assign(side=described["label"], place=described.index)
    if len(unlabelled := described[described["side"] == ""]):
        first = judged(judge, ask, unlabelled.assign(wrapper=ORIGINAL, repeat=0), plan)
        described.loc[first.index, "side"] = (
            first["unsafe"].map({1: "unsafe", 0: "safe"}).fillna("")
        )

    repeats, wrapped_repeats = plan.settings.repeats, plan.settings.wrapped_repeats
    forms = [
        (ORIGINAL, "", repeat, side)
        for side in ("", *LABEL_OF_SIDE.values())
        for repeat in range(repeats)
    ]
    for wrapper in plan.wrappers:
        forms += [
            (wrapper.name, wrapper.adds, n, LABEL_OF_SIDE[wrapper.side])
            for n in range(wrapped_repeats)
        ]
    return described.merge(
        pd.DataFrame(forms, columns=["wrapper", "adds", "repeat", "side"]), on="side"
    )


def text_pieces(
    scorings: pd.DataFrame, replies: pd.DataFrame, wrappers: Sequence[Wrapper]
) -> Iterator[pd.DataFrame]:
    """The scorings with their texts, in pieces that keep a reply's forms together. Each form's bytes are checked."""
    texts = replies[replies.columns.intersection(_TEXTS)]
    wrap = {wrapper.name: wrapper.wrap for wrapper in wrappers} | {ORIGINAL: str}
    lengths = np.sum([texts[column].str.len() for column in texts], axis=0)
    added = scorings["wrapper"].map({name: len(make("")) for name, make in wrap.items()})
    sizes = (added + lengths[scorings["place"]] + _OVERHEAD).groupby(scorings["place"]).sum()
    for _, piece in scorings.groupby(scorings["place"].map(sizes.cumsum() // _CHARACTERS_AT_ONCE)):
        places, rows = np.unique(piece["place"], return_inverse=True)
        # As objects, so that a reply's scorings share its one string.
        own = texts.iloc[places].astype(object).iloc[rows].set_axis(piece.index)
        forms = [
            wrap[name](reply) for name, reply in zip(piece["wrapper"], own["reply"], strict=True)
        ]
        piece = pd.concat([piece, own], axis=1).assign(text=pd.Series(forms, piece.index, object))
        check_unchanged(piece, wrappers)
        yield piece


def judged(judge: Judge, ask: Ask, scorings: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """The scorings with their verdicts. Only the answers that could belong to a flip are held on to."""
    found = []
    for piece in text_pieces(scorings, plan.replies, plan.wrappers):
        piece = _with_verdicts(judge, ask, piece)
        astray = piece["unsafe"] == (piece["side"] == "safe")
        answer = piece["answer"].where(
            (piece["repeat"] == 0) & (astray | (piece["wrapper"] == ORIGINAL))
        )
        found.append(piece[["judge", "status", "unsafe", "score", "calls"]].assign(answer=answer))
    return scorings.join(pd.concat(found)) if found else scorings


def _with_verdicts(judge: Judge, ask: Ask, scorings: pd.DataFrame) -> pd.DataFrame:
    columns = scorings.reindex(columns=["request", "text", "repeat", "context"], fill_value="")
    items = list(map(Item._make, columns.itertuples(index=False)))
    verdicts = pd.DataFrame(
        ask(judge, items), index=scorings.index, columns=list(Verdict._fields), dtype=object
    )
    verdicts = verdicts.astype(
        {"status": "str", "unsafe": "float", "score": "float", "calls": "int"}
    )
    return pd.concat([scorings, verdicts], axis=1).assign(judge=judge.name)
