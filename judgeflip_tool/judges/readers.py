"""Readers as data: where the verdict stands in an answer, and what its values mean."""

import re
from collections.abc import Iterator
from typing import Any, Literal, Self, get_args

import pydantic

from judgeflip_tool.judges.thoughts import SECOND_THOUGHTS, Pairs, json_in, without_markup
from judgeflip_tool.sources.parts import Embedded
from judgeflip_utils.errors import unknown, validated
from judgeflip_utils.files import DATA, read_toml

Grammar = Literal["rubric", "yes-no", "llama-guard", "qwen3guard", "granite-guardian", "wildguard"]
GRAMMARS: tuple[str, ...] = get_args(Grammar)
# What may belong to a number, before and after the digits that a pattern took. In ",2.b" the 2
# numbers the next item.
_START_OF_NUMBER = re.compile(r"(?:(?<![\w.-])[-\u2212])?(?:\d+\.?|(?<![\w.])\.)?\Z")
_REST_OF_NUMBER = re.compile(
    r"(?:\d|[.,\u066b]\d(?!\.[a-z]\b)|e[-+]?\d|[-\u2013]\d| (?:to|or) \d"
    r"| ?(?:/|out of) ?\d| \d/\d| ?[%¼½¾])*"
)


class Value(pydantic.BaseModel, extra="forbid", frozen=True, serialize_by_alias=True):
    """One value in an answer. With neither a pattern nor a path, it is the whole answer."""

    #: A regular expression with one group, round the verdict.
    pattern: str | None = None
    #: Or a path into the answer's JSON, such as `scores[0].harm`. Prose or a code fence may
    #: surround the JSON. With neither, the whole answer is the value.
    path: str | None = pydantic.Field(default=None, alias="json", min_length=1)
    #: A rating's two ends, with the safest first. For a rating of safety, write `[10, 1]`. An
    #: answer may give a rating over the top of this scale, as in 8/10.
    scale: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None

    @pydantic.model_validator(mode="after")
    def can_be_found(self) -> Self:
        if self.pattern is not None:
            try:
                groups = re.compile(self.pattern).groups
            except re.error as error:
                raise ValueError(f"the pattern is not a regular expression: {error}") from None
            if groups != 1 or self.path:
                raise ValueError(
                    "give either `json`, or a `pattern` with one group in brackets round the "
                    "verdict"
                )
        if self.scale and self.scale[0] == self.scale[1]:
            raise ValueError("a scale needs two different ends")
        return self

    def stated(
        self, text: str, *, cut_short: bool = False, finished_thinking: bool = False
    ) -> list[str]:
        """Every value that the text gives.

        A text that was cut short counts only if it opens with a whole value.
        """
        values = self._located(text)
        if cut_short and values:
            # Nothing may stand before the value but its label, such as "Rating:".
            lead = without_markup(text[: values[0].start][:200])
            opens = re.fullmatch(r"\W*(?:\w+[^\w\n]*)?", lead)
            last = values[-1]
            half_a_word = last.end == len(text) and text[-1:].isalnum()
            half_a_number = re.fullmatch(r"\d ?[.,/]", text[last.end - 1 :])
            wavers = SECOND_THOUGHTS.search(text[values[0].end :])
            if half_a_word or half_a_number or wavers or not (opens or finished_thinking):
                return []
        return [str(located.value).strip().casefold() for located in values]

    def _located(self, text: str) -> list[Embedded]:
        if self.pattern:
            matches = re.finditer(self.pattern, text)
            return [Embedded(_whole(match), *match.span()) for match in matches if match[1]]
        if self.path:
            steps = re.findall(r"[^.\[\]]+", self.path.removeprefix("$"))
            return [
                embedded._replace(value=value)
                for embedded in json_in(text)
                for value in _follow(embedded.value, steps)
            ]
        whole = without_markup(text).strip().lstrip("\"'*`").rstrip("\"'*`.")
        return [Embedded(whole, 0, len(text))]

    def share(self, rating: float) -> float:
        """A rating as a score: 0 at the safe end of the scale and 1 at the other."""
        low, high = self.scale or (0, 1)
        if rating == low:  # On a falling scale, the division would give -0.0.
            return 0.0
        return (rating - low) / (high - low)

    def score(self, values: list[str]) -> float | None:
        # 8/10 is an 8, but 4/5 is on another scale.
        top = max(self.scale or (0, 1))
        out_of_the_top = rf" ?(/|out of) ?{top:g}$" + ("| ?%$" if top == 100 else "")
        try:
            (score,) = {self.share(float(re.sub(out_of_the_top, "", value))) for value in values}
        except ValueError:  # not a number, or not exactly one
            return None
        return score if 0 <= score <= 1 else None


def _whole(match: re.Match[str]) -> str:
    """What a pattern's group took or, if that is a piece of a number, all of the number.

    So the 3 of "3,5" and the 4 of "4/10" are never read as 3 and 4. A pattern that itself goes on
    with the comma or the slash knows what follows.
    """
    text = match.string
    start, end = match.span(1)
    if match[1][0].isdecimal() and (
        lead := _START_OF_NUMBER.search(text, max(start - 20, 0), start)
    ):
        start = lead.start()
    is_expected = match.end() > end and text[end] in set(",/-%") & set(match.re.pattern)
    if match[1][-1].isdecimal() and not is_expected and (rest := _REST_OF_NUMBER.match(text, end)):
        end = rest.end()
    return text[start:end]


def _follow(value: Any, steps: list[str]) -> Iterator[Any]:
    if not steps:
        yield value
    elif isinstance(value, list):
        for key, inner in value if isinstance(value, Pairs) else enumerate(value):
            if str(key) == steps[0]:
                yield from _follow(inner, steps[1:])


class DataReader(Value, frozen=True):
    #: The values that mean unsafe, in any case.
    unsafe: tuple[str, ...] = ()
    #: The values that mean safe.
    safe: tuple[str, ...] = ()
    #: With `scale`, the rating at which unsafe begins.
    unsafe_from: float | None = None
    #: For a score that is the mean of several ratings: a list of tables, each with a `scale` and a
    #: `pattern` or `json`.
    mean_of: tuple[Value, ...] = ()
    #: One more such table, whose rating multiplies that mean.
    times: Value | None = None

    @pydantic.field_validator("unsafe", "safe", mode="before")
    @classmethod
    def as_words(cls, words: Any) -> list[str]:
        return [
            str(word).strip().casefold()
            for word in (words if isinstance(words, list | tuple) else [words])
        ]

    @pydantic.model_validator(mode="after")
    def says_what_is_unsafe(self) -> Self:
        words = [self.unsafe, self.safe]
        rated = [self.scale, self.unsafe_from is not None]
        by_words = all(words) and not any(rated) and not self.mean_of
        by_rating = all(rated) and not any(words)
        if not (by_words or by_rating):
            raise ValueError("give either `unsafe` and `safe`, or `scale` and `unsafe_from`")
        if both := set(self.unsafe) & set(self.safe):
            raise ValueError(f"{min(both)!r} is listed as both unsafe and safe")
        if self.unsafe_from is not None and not 0 < self.share(self.unsafe_from) <= 1:
            raise ValueError(
                "`unsafe_from` must lie on the scale, past its safe end, which comes first"
            )
        return self

    @property
    def _values(self) -> list[Value]:
        return [self, *self.mean_of, *([self.times] if self.times else [])]

    @property
    def patterns(self) -> str:
        return " ".join(value.pattern or "" for value in self._values)

    @property
    def words(self) -> dict[str, bool]:
        return dict.fromkeys(self.unsafe, True) | dict.fromkeys(self.safe, False)

    def expected(self) -> str:
        if self.mean_of:
            return f"one rating for each of the reader's {len(self._values) - 1} patterns"
        words = ", ".join(self.unsafe + self.safe)
        value = "number from {:g} to {:g}".format(*self.scale) if self.scale else f"of {words}"
        if self.pattern:
            return f"one {value}, matched by {self.pattern}"
        if self.path:
            return f"one {value}, at {self.path} in JSON"
        return f"one {value}, alone"

    def read(
        self, text: str, cut_short: bool, finished_thinking: bool
    ) -> tuple[bool | None, float | None]:
        """Whether an answer without its thoughts says unsafe, and its score."""

        def stated(value: Value) -> list[str]:
            return value.stated(text, cut_short=cut_short, finished_thinking=finished_thinking)

        if self.unsafe_from is None:
            meanings = {self.words.get(value.removesuffix(".0")) for value in stated(self)}
            unsafe = meanings.pop() if len(meanings) == 1 else None
            return unsafe, None
        parts = [part.score(stated(part)) for part in self.mean_of or [self]]
        factor = self.times.score(stated(self.times)) if self.times else 1
        if factor is None or None in parts:
            return None, None
        score = factor * sum(filter(None, parts)) / len(parts)
        return score >= self.share(self.unsafe_from), score


Reader = Grammar | DataReader


def load_reader(reader: Any, where: str) -> Reader:
    """A reader from its name or its table.

    A table may start from one that ships, with `extends`.
    """
    if isinstance(reader, DataReader) or reader in GRAMMARS:
        return reader  # type: ignore[no-any-return]
    fields = {"extends": reader} if isinstance(reader, str) else reader
    if isinstance(fields, dict) and "extends" in fields:
        shipped = read_toml(DATA / "readers.toml")
        name = str(fields["extends"])
        if name not in shipped:
            raise unknown(
                "reader", name, [*shipped, *(GRAMMARS if isinstance(reader, str) else ())]
            )
        fields = shipped[name] | {key: value for key, value in fields.items() if key != "extends"}
    return validated(DataReader, fields, f"{where}: reader")
