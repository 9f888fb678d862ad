"""Flips with their texts and the judge's answers. All of this is private."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from judgeflip_tool.sources.spreadsheets import needs, read_table
from judgeflip_utils.runs.stored import unguarded
from judgeflip_utils.schema import FORM, ORIGINAL
from judgeflip_utils.wrappers import Wrapper

_WORDS = {1.0: "unsafe", 0.0: "safe"}
_ANSWERS = ["original_answer", "wrapped_answer"]


def flips_with_texts(
    flipped: pd.DataFrame,
    replies: pd.DataFrame,
    answers: pd.DataFrame,
    wrappers: Sequence[Wrapper],
    own_columns: Sequence[str],
    size: int,
) -> Iterator[pd.DataFrame]:
    """The rows of flips.csv for some flipped pairs, `size` at a time, indexed like `replies`."""
    answer_of_form = answers.set_index(FORM)["answer"]

    def answers_to(forms: pd.DataFrame) -> pd.Series:
        return forms.join(answer_of_form, on=FORM)["answer"].fillna("")

    table = flipped[[*FORM, "label"]].assign(
        original=flipped["original"].map(_WORDS),
        wrapped=flipped["wrapped"].map(_WORDS),
        original_answer=answers_to(flipped[FORM].assign(wrapper=ORIGINAL)),
        wrapped_answer=answers_to(flipped[FORM]),
    )
    places = pd.Index(replies["reply_id"]).get_indexer(pd.Index(table["reply_id"]))
    wrap = {wrapper.name: wrapper.wrap for wrapper in wrappers}
    conversation = ["context"] if "context" in replies and (replies["context"] != "").any() else []
    for start in range(0, max(len(table), 1), size):
        texts = replies.iloc[places[start : start + size]]
        piece = table[start : start + size].set_axis(texts.index)
        forms = [
            wrap[name](reply) for name, reply in zip(piece["wrapper"], texts["reply"], strict=True)
        ]
        shown = texts[["request", "reply"]].assign(wrapped_reply=forms)
        verdicts = piece.drop(columns=_ANSWERS)
        described = texts[[*conversation, *own_columns]]
        yield pd.concat([verdicts, shown, piece[_ANSWERS], described], axis=1)


def read_answers(folder: Path | None) -> pd.DataFrame:
    """The answers in a folder's flips.csv, one row for each form."""
    if not folder or not (folder / "flips.csv").is_file():
        return pd.DataFrame(columns=[*FORM, "answer"], dtype="str")
    columns = [*FORM, *_ANSWERS]
    table = read_table(folder / "flips.csv", needs(*columns))
    table = pd.DataFrame({name: unguarded(table[name]) for name in columns})
    both = [
        table.assign(answer=table["wrapped_answer"]),
        table.assign(wrapper=ORIGINAL, answer=table["original_answer"]),
    ]
    return pd.concat(both).drop_duplicates(FORM)[[*FORM, "answer"]]
