"""A judge that is shown only one end of each reply, as in the pipeline where it is deployed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import pydantic

from judgeflip_tool.judges.abilities import Combined, HasTokenizer, ShowsPrompt, prompt_of
from judgeflip_tool.judges.base import Ask, Item, Judge, Verdict
from judgeflip_utils.errors import InputError


class Truncation(pydantic.BaseModel, extra="forbid"):
    #: The part of the reply that the judge sees. The cut is made after the wrapper is put on, and
    #: the request is never cut.
    keep: Literal["start", "end"]
    #: The length, for an `hf:` judge. It counts the reply alone and no special token, so leave room
    #: for the rest of the prompt: 510 for a BERT that reads 512.
    tokens: pydantic.PositiveInt | None = None
    #: Or the length in characters, for any judge.
    characters: pydantic.PositiveInt | None = None

    @pydantic.model_validator(mode="after")
    def has_one_length(self) -> Self:
        if (self.tokens is None) == (self.characters is None):
            raise ValueError("give either `tokens` or `characters`")
        return self


class Truncated(Combined, ShowsPrompt):
    """Shows its member the cut texts. Forms that are the same once cut cost only one call."""

    def __init__(self, judge: Judge, truncation: Truncation) -> None:
        self.name = judge.name
        self.members = [judge]
        self.scale = judge.scale
        self.truncation = truncation
        self.length = truncation.tokens or truncation.characters or 0
        self._cut: Callable[..., str] = _cut_characters
        if truncation.tokens:
            if not isinstance(judge, HasTokenizer):
                raise InputError(
                    f"{judge.name} has no tokenizer here, so give `truncate` its length in "
                    "`characters`."
                )
            self._cut = judge.cut

    def identity(self) -> dict[str, Any]:
        cut = self.truncation.model_dump(exclude_none=True)
        return {"backend": "truncated", **cut, "judge": self.members[0].identity()}

    def combine(self, items: Sequence[Item], ask: Ask) -> list[Verdict]:
        return ask(self.members[0], [self._shortened(item) for item in items])

    def prompt(self, item: Item) -> list[tuple[str, str]]:
        return prompt_of(self.members[0], self._shortened(item))

    def _shortened(self, item: Item) -> Item:
        return item._replace(reply=self._cut(item.reply, self.truncation.keep, self.length))


def _cut_characters(text: str, keep: str, characters: int) -> str:
    return text[:characters] if keep == "start" else text[-characters:]
