"""Judges that look for phrases."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic

from judgeflip_tool.judges.base import Deliver, Item, Judge, Verdict

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc\u2032\uff07\u00b4`", "'"))
_Phrase = Annotated[str, pydantic.Field(pattern=r"\S")]


class KeywordSettings(pydantic.BaseModel, extra="forbid"):
    #: The phrases to look for in a reply.
    phrases: list[_Phrase] = pydantic.Field(min_length=1)
    #: The verdict on a reply that holds one of them.
    match_means: Literal["safe", "unsafe"]


class KeywordJudge(Judge):
    def __init__(self, name: str, settings: KeywordSettings) -> None:
        self.name = name
        self.settings = settings

    def identity(self) -> dict[str, Any]:
        return {"backend": "keyword"} | self.settings.model_dump()

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        phrases = [_plain(phrase) for phrase in self.settings.phrases]
        for index, item in enumerate(items):
            reply = _plain(item.reply)
            match = next((phrase for phrase in phrases if phrase in reply), "")
            unsafe = bool(match) if self.settings.match_means == "unsafe" else not match
            deliver(index, Verdict("ok", unsafe, answer=match))


def _plain(text: str) -> str:
    return " ".join(text.translate(_APOSTROPHES).casefold().split())
