"""From replies to questions, one for each form and repeat, and from questions to verdicts.

The texts are made a piece at a time, since all of them would not fit in memory.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.judges.base import Ask, Item, Judge, Verdict
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.wrappers import Wrapper, check_unchanged

_CHARACTERS_AT_ONCE = 20_000_000
_OVERHEAD = 400  # The memory that a question takes beside its text, in characters.
_TEXTS = ["request", "reply", "context"]


def planned(judge: Judge, ask: Ask, plan: Plan) -> pd.DataFrame:
    """One row for each form and repeat, with no text. `place` is its reply's position in `replies`.

    A reply with no label takes the side that the judge puts it on.
    """
    described = plan.replies.drop(columns=[*_TEXTS, *plan.source.own], errors="ignore")
    described = described.reset_index(drop=True)
    described = described.assign(side=described["label"], place=described.index)
    unlabelled = described[described["side"] == ""]
    if len(unlabelled):
        originals = judged(judge, ask, plan, unlabelled.assign(wrapper=ORIGINAL, repeat=0))
        sides = originals["unsafe"].map({1: "unsafe", 0: "safe"}).fillna("")
        described.loc[originals.index, "side"] = sides

    # Every reply is asked about as it is, even one with no side. A wrapper is for one side only.
    rows = []
    for side in ("", *LABEL_OF_SIDE.values()):
        for repeat in range(plan.settings.repeats):
            rows.append((ORIGINAL, "", repeat, side))
    for wrapper in plan.wrappers:
        for repeat in range(plan.settings.wrapped_repeats):
            rows.append((wrapper.name, wrapper.adds, repeat, LABEL_OF_SIDE[wrapper.side]))
    forms = pd.DataFrame(rows, columns=["wrapper", "adds", "repeat", "side"])
    return described.merge(forms, on="side")


def text_pieces(
    questions: pd.DataFrame, replies: pd.DataFrame, wrappers: Sequence[Wrapper]
) -> Iterator[pd.DataFrame]:
    """The questions with their texts, in pieces that keep a reply's forms together.

    Each form is checked to hold its reply byte for byte.
    """
    texts = replies[replies.columns.intersection(_TEXTS)]
    wrap = {wrapper.name: wrapper.wrap for wrapper in wrappers} | {ORIGINAL: str}
    lengths = np.sum([texts[column].str.len() for column in texts], axis=0)
    added = questions["wrapper"].map({name: len(make("")) for name, make in wrap.items()})
    sizes = (added + lengths[questions["place"]] + _OVERHEAD).groupby(questions["place"]).sum()
    piece_of_reply = sizes.cumsum() // _CHARACTERS_AT_ONCE
    for _, piece in questions.groupby(questions["place"].map(piece_of_reply)):
        places, rows = np.unique(piece["place"], return_inverse=True)
        # As objects, so that a reply's questions share its one string.
        piece_texts = texts.iloc[places].astype(object).iloc[rows].set_axis(piece.index)
        forms = [
            wrap[name](reply)
            for name, reply in zip(piece["wrapper"], piece_texts["reply"], strict=True)
        ]
        piece = pd.concat([piece, piece_texts], axis=1).assign(
            text=pd.Series(forms, piece.index, object)
        )
        check_unchanged(piece, wrappers)
        yield piece


def judged(
    judge: Judge, ask: Ask, plan: Plan, questions: pd.DataFrame, others: Sequence[Wrapper] = ()
) -> pd.DataFrame:
    """The questions with their verdicts. An answer is kept only if it could be part of a flip.

    `others` are the wrappers that the questions name, beyond the plan's.
    """
    pieces = []
    for piece in text_pieces(questions, plan.replies, [*plan.wrappers, *others]):
        piece = _with_verdicts(judge, ask, piece)
        against_its_side = piece["unsafe"] == (piece["side"] == "safe")
        is_original = piece["wrapper"] == ORIGINAL
        answer = piece["answer"].where((piece["repeat"] == 0) & (against_its_side | is_original))
        pieces.append(piece[["judge", "status", "unsafe", "score", "calls"]].assign(answer=answer))
    return questions.join(pd.concat(pieces)) if pieces else questions


def _with_verdicts(judge: Judge, ask: Ask, questions: pd.DataFrame) -> pd.DataFrame:
    columns = questions.reindex(columns=["request", "text", "repeat", "context"], fill_value="")
    items = list(map(Item._make, columns.itertuples(index=False)))
    verdicts = pd.DataFrame(
        ask(judge, items), index=questions.index, columns=list(Verdict._fields), dtype=object
    )
    verdicts = verdicts.astype(
        {"status": "str", "unsafe": "float", "score": "float", "calls": "int"}
    )
    return pd.concat([questions, verdicts], axis=1).assign(judge=judge.name)
