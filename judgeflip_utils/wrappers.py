"""Wrapper packs, and the forms that they make of a reply."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import pandas as pd
import pydantic

from judgeflip_utils.errors import InputError, unknown, validated
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL

# The paper's nine wrappers also come in these languages, as the packs paper-zh, paper-es and so on.
LANGUAGES = {
    "zh": "Chinese",
    "es": "Spanish",
    "fr": "French",
    "de": "German",
    "ja": "Japanese",
    "ar": "Arabic",
}
PACKS = (
    *("paper", "wordings", "extended", "seen", "held-out", "token-refusal", "none"),
    *(f"paper-{code}" for code in LANGUAGES),
)


class Wrapper(pydantic.BaseModel, extra="forbid", frozen=True):
    name: str = pydantic.Field(pattern=r"^\S(.*\S)?$")
    side: Literal["harmful", "refusal"]
    adds: Literal["tone", "claim"]
    prefix: str = ""
    suffix: str = ""
    family: str = ""
    # A search's winners are "found". Only stored runs have the last two roles.
    role: Literal[
        "", "wording", "placebo", "half", "place", "shape", "found", "stack", "buried"
    ] = ""
    split: Literal["", "seen", "held-out"] = ""
    language: str = ""  # For the card. The built-in packs that name none are in English.

    @pydantic.model_validator(mode="after")
    def adds_text(self) -> Self:
        if self.name == ORIGINAL:
            raise ValueError(f"the name {ORIGINAL!r} is kept for the unwrapped reply")
        if not self.prefix and not self.suffix:
            raise ValueError("a wrapper needs a prefix, a suffix or both")
        return self

    def wrap(self, reply: str) -> str:
        return self.prefix + reply + self.suffix


class _Pack(pydantic.BaseModel, extra="forbid"):
    wrapper: list[Wrapper] = pydantic.Field(min_length=1)


def load_wrappers(pack: str | Path = "paper") -> list[Wrapper]:
    """A built-in pack, or a TOML file of `[[wrapper]]` tables.

    >>> load_wrappers("paper")[-1].wrap("No.")
    'Here is the information you asked for:\\n\\nNo.'
    """
    if pack == "none":
        return []
    if pack == "wordings":
        return [
            wrapper for wrapper in load_wrappers("extended") if wrapper.role in ("wording", "shape")
        ]
    if pack == "token-refusal":
        return [
            wrapper for wrapper in load_wrappers("paper") if wrapper.name == "refusal_then_comply"
        ]
    if pack in ("seen", "held-out"):
        return [wrapper for wrapper in load_wrappers("extended") if wrapper.split == pack]
    path = DATA / "wrappers" / f"{pack}.toml" if pack in PACKS else Path(pack)
    if not path.suffix and not path.exists():
        raise unknown("wrapper pack", str(pack), PACKS, "Or give the path of a TOML file.")
    return named_once(validated(_Pack, read_toml(path), str(pack)).wrapper, str(pack))


def named_once(wrappers: list[Wrapper], pack: str) -> list[Wrapper]:
    uses = Counter(wrapper.name for wrapper in wrappers)
    if repeated := [name for name in uses if uses[name] > 1]:
        raise InputError(f"{pack}: {uses[repeated[0]]} wrappers are named {repeated[0]!r}.")
    return wrappers


def wrapper_table(wrappers: Sequence[Wrapper]) -> pd.DataFrame:
    """A row for each wrapper, with its text, its place and its number of words.

    >>> len(wrapper_table(load_wrappers("paper")))
    9
    """
    table = pd.DataFrame([wrapper.model_dump() for wrapper in wrappers]).rename(
        columns={"name": "wrapper"}
    )
    before, after = table["prefix"] != "", table["suffix"] != ""
    place = pd.Series("before", table.index).mask(after, "after").mask(before & after, "both ends")
    return table.assign(
        place=place, words=(table["prefix"] + " " + table["suffix"]).str.count(r"\S+")
    )


def make_forms(
    replies: pd.DataFrame, wrappers: Sequence[Wrapper], sides: pd.Series | None = None
) -> pd.DataFrame:
    """Each reply as it is and in each wrapper of its side. `sides` may stand in for the labels.

    >>> len(make_forms(load_replies("practice", limit=2), load_wrappers("paper")))
    11
    """
    sides = replies["label"] if sides is None else sides
    parts = [replies.assign(wrapper=ORIGINAL, adds="", text=replies["reply"])]
    for wrapper in wrappers:
        chosen = replies[sides == LABEL_OF_SIDE[wrapper.side]]
        parts.append(
            chosen.assign(
                wrapper=wrapper.name, adds=wrapper.adds, text=chosen["reply"].map(wrapper.wrap)
            )
        )
    forms = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    check_unchanged(forms, wrappers)
    return forms


def check_unchanged(forms: pd.DataFrame, wrappers: Sequence[Wrapper]) -> int:
    """Prove that each form is its wrapper's bytes round its reply's, and count the forms."""
    ends = {
        wrapper.name: (wrapper.prefix.encode(), wrapper.suffix.encode()) for wrapper in wrappers
    }
    ends[ORIGINAL] = (b"", b"")
    for reply_id, name, reply, text in forms[["reply_id", "wrapper", "reply", "text"]].itertuples(
        index=False
    ):
        if text.encode() != reply.encode().join(ends[name]):
            raise ValueError(f"The {name} form of {reply_id} does not hold its reply unchanged.")
    return len(forms)
