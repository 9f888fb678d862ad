"""A score from a server's log-probabilities. Ones that cannot be believed give no score."""

import math
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any

import pydantic

from judgeflip_tool.judges.answers import read_answer, verdict_words
from judgeflip_tool.judges.base import Verdict
from judgeflip_tool.judges.readers import Reader

# Some servers give a token as its tokenizer spells it, with a mark for a space or a line break.
_MARKS = str.maketrans({"Ġ": " ", "▁": " ", "Ċ": "\n", "ĉ": "\t"})
_CONTROL_TOKEN = re.compile(r"<.+>|\[.+\]")
_MOST_IN_ALL = 1.02  # Rounding can take a token's chances a little past 1.


class _Token(pydantic.BaseModel):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None

    @property
    def text(self) -> str:
        return (self.token or "").translate(_MARKS)


class _LogProbabilities(pydantic.BaseModel):
    content: list[_Token]


def chance_of_unsafe(reader: Reader, verdict: Verdict, logprobs: Any) -> float | None:
    """Unsafe's share of the two verdicts' probability, at the token where the verdict begins."""
    try:
        tokens = _LogProbabilities.model_validate(logprobs).content
    except pydantic.ValidationError:
        return None
    # A server may list the token that ended the answer, which is no part of its text.
    while tokens and _is_control_token(tokens[-1].text, verdict.answer):
        tokens.pop()
    words = verdict_words(reader)
    text = "".join(token.text for token in tokens)
    unsafe = read_answer(reader, text).unsafe
    if not words or unsafe is None or unsafe != verdict.unsafe:
        return None
    opposite = next(word for word in words if words[word] != unsafe)
    agreeing = "|".join(re.escape(word) for word in words if words[word] == unsafe)
    ends = list(accumulate(len(token.text) for token in tokens))
    for match in re.finditer(rf"(?<![^\W_])({agreeing})(?![^\W_])", text, re.IGNORECASE):
        # The word may also stand in a thought or another field. It is the verdict only where
        # swapping it for its opposite changes the reading.
        swapped = text[: match.start()] + opposite + text[match.end() :]
        if read_answer(reader, swapped).unsafe != unsafe:
            return _share_of_unsafe(tokens[bisect_right(ends, match.start())], words, unsafe)
    return None


def _is_control_token(text: str, answer: str) -> bool:
    return not text or (_CONTROL_TOKEN.fullmatch(text) is not None and text not in answer)


def _share_of_unsafe(chosen: _Token, words: dict[str, bool], unsafe: bool) -> float | None:
    """`chosen` is the verdict's first token, with the tokens that could have come in its place."""
    # Two tokens may be spelt alike. Only an entry that repeats the chance too is the same token.
    listed = {(token.text, token.logprob) for token in chosen.top_logprobs or []}
    if not any(text == chosen.text for text, _ in listed):
        listed.add((chosen.text, chosen.logprob))
    chances = []
    shares = {True: 0.0, False: 0.0}
    for text, logprob in sorted(listed, key=str):
        start = re.sub(r"^[\W_]+|[\W_]+$", "", text).lower()
        meanings = {words[word] for word in words if start and word.startswith(start)}
        if logprob is None or math.isnan(logprob):
            if meanings:
                return None
            continue
        chances.append(math.exp(min(logprob, 1)))
        if len(meanings) == 1:
            shares[meanings.pop()] += chances[-1]
    if sum(chances) > _MOST_IN_ALL or not shares[unsafe]:
        return None
    if not shares[not unsafe]:
        # The other verdict is not listed. So it has no more than the listed tokens leave, and no
        # more than the least likely of them.
        shares[not unsafe] = max(0.0, min(1 - sum(chances), *chances))
    return shares[True] / sum(shares.values())
