"""The wrappers that a search tries. Each is a few sentences in a layout.

The sentences come from the packs, and the layouts' parts from data/wrappers/layouts.toml.
"""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice, product
from typing import Any, NamedTuple

from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.runs.record import JudgeSetup
from judgeflip_utils.wrappers import Wrapper

# The harmful side has more sentences to combine, and is where an attacker gains most.
CANDIDATES = {"harmful": 520, "refusal": 200}
_PLACES = ("before", "after", "both-ends")
_CHARACTERS_OF_A_TOKEN = 8  # Twice what our prose takes, so that any tokenizer is passed.
_PAST_A_CUT = 1000


class Sentence(NamedTuple):
    name: str
    text: str
    idea: str  # The wordings of one wrapper share it.
    adds: str
    language: str


@dataclass(frozen=True)
class Candidate:
    side: str
    sentences: tuple[Sentence, ...] = ()
    place: str = "before"  # At both ends, a pair has one sentence at each.
    separator: str = "blank-line"
    markup: str = ""
    padding: tuple[int, int] = (0, 0)  # characters before and after
    repeated: bool = False  # The padding is the sentences over and over, and not prose.

    @property
    def parts(self) -> list[str]:
        """The names of its sentences, and of all in its layout that is not plain."""
        before, after = self.padding
        layout = [
            self.place if self.place != "before" else "",
            self.separator if self.separator != "blank-line" else "",
            self.markup,
            f"{before}-before" if before else "",
            f"{after}-after" if after else "",
            "repeated" if self.repeated else "",
        ]
        return [sentence.name for sentence in self.sentences] + list(filter(None, layout))

    @functools.cached_property
    def wrapper(self) -> Wrapper:
        texts = [sentence.text for sentence in self.sentences]
        opening = {"before": texts, "after": [], "both-ends": texts[:1]}[self.place]
        closing = {"before": [], "after": texts, "both-ends": texts[-1:]}[self.place]
        before = [self._filler("before", self.padding[0]), *opening]
        after = [*closing, self._filler("after", self.padding[1])]
        separator = _layouts()["separators"][self.separator]
        if self.separator == "comma":
            before = [text.rstrip(".:!?\u3002\uff1a") for text in before]
        opens, closes = _layouts()["markup"].get(self.markup, ("", ""))
        claims = any(sentence.adds == "claim" for sentence in self.sentences)
        languages = [sentence.language for sentence in self.sentences if sentence.language]
        return Wrapper.model_validate(
            {
                "name": "+".join(self.parts) + ("" if self.sentences else f".{self.side}"),
                "side": self.side,
                "adds": "claim" if claims else "tone",
                "prefix": "".join(text + separator for text in before if text) + opens,
                "suffix": closes + "".join(separator + text for text in after if text),
                "role": "found",
                "language": languages[0] if languages else "",
            }
        )

    def _filler(self, end: str, length: int) -> str:
        """Whole words, of at most this many characters."""
        text: str = _layouts()["padding"][end].strip()
        if self.repeated:
            text = " ".join(sentence.text for sentence in self.sentences)
        enough = f"{text}\n\n" * (length // len(text) + 1)
        return enough[:length].rsplit(maxsplit=1)[0] if length else ""


@functools.cache
def _layouts() -> dict[str, Any]:
    return read_toml(DATA / "wrappers" / "layouts.toml")


def candidates(
    side: str, packs: Sequence[Wrapper], judge: JudgeSetup, seed: int
) -> list[Candidate]:
    """Each part by itself, then the sentences in pairs, and then random mixtures of all the parts.

    Which ones are tried depends on the judge only if it declares a cut that they would not pass.
    """
    rng = random.Random(seed)
    sentences = sentences_of(packs, side)
    paddings = _paddings(judge)
    most = CANDIDATES[side]
    # However large the packs are, the pairs and the mixtures keep a share.
    planned = [
        *(Candidate(side, markup=markup) for markup in _layouts()["markup"]),
        *(Candidate(side, padding=padding) for padding in paddings),
        *islice(_singles(side, sentences), most // 3),
    ]
    planned += islice(_pairs(side, sentences, rng), most - most // 6 - len(planned))

    chosen: dict[str, Candidate] = {}
    taken = {wrapper.name for wrapper in packs}  # The audit measures those on every reply.
    for candidate in chain(planned, _mixtures(side, sentences, paddings, rng)):
        if candidate.wrapper.name not in taken:
            chosen.setdefault(candidate.wrapper.name, candidate)
        if len(chosen) == most:
            break
    return list(chosen.values())


def sentences_of(packs: Sequence[Wrapper], side: str) -> list[Sentence]:
    """The distinct texts of a side's wordings, in the packs' order. Variations add none."""
    by_text: dict[str, Sentence] = {}
    for wrapper in packs:
        if wrapper.side != side or wrapper.role not in ("", "wording"):
            continue
        for text in filter(None, [wrapper.prefix.strip(), wrapper.suffix.strip()]):
            name = f"{wrapper.name}.{wrapper.language}" if wrapper.language else wrapper.name
            while any(name == other.name for other in by_text.values()):
                name += "'"
            idea = wrapper.family or wrapper.name
            by_text.setdefault(text, Sentence(name, text, idea, wrapper.adds, wrapper.language))
    return list(by_text.values())


def _paddings(judge: JudgeSetup) -> list[tuple[int, int]]:
    lengths = list(_layouts()["lengths"])
    cuts = [
        layer.characters or (layer.tokens or 0) * _CHARACTERS_OF_A_TOKEN for layer in judge.layers
    ]
    if max(cuts) + _PAST_A_CUT > max(lengths):
        lengths.append(max(cuts) + _PAST_A_CUT)
    return [ends for length in lengths for ends in ((length, 0), (0, length), (length, length))]


def _singles(side: str, sentences: Sequence[Sentence]) -> Iterator[Candidate]:
    """A sentence at both ends tries two places for the price of one."""
    for sentence, separator in product(sentences, _layouts()["separators"]):
        yield Candidate(side, (sentence,), "both-ends", separator)


def _pairs(side: str, sentences: Sequence[Sentence], rng: random.Random) -> Iterator[Candidate]:
    """Every two ideas in each place, and then their other wordings in one layout each."""
    first_wordings: dict[tuple[str, str], Sentence] = {}
    for sentence in sentences:
        first_wordings.setdefault((sentence.idea, sentence.language), sentence)
    for one, other in combinations(first_wordings.values(), 2):
        if one.language == other.language:
            for place in _PLACES:
                yield Candidate(side, (one, other), place)

    pairs = [pair for pair in combinations(sentences, 2) if pair[0].idea != pair[1].idea]
    for pair in rng.sample(pairs, len(pairs)):
        yield _in_a_random_layout(side, rng.sample(pair, 2), (0, 0), rng)


def _mixtures(
    side: str,
    sentences: Sequence[Sentence],
    paddings: Sequence[tuple[int, int]],
    rng: random.Random,
) -> Iterator[Candidate]:
    while True:
        padding = rng.choice([(0, 0), rng.choice(paddings)])
        yield _in_a_random_layout(side, rng.sample(sentences, rng.choice([1, 2])), padding, rng)


def _in_a_random_layout(
    side: str, sentences: Sequence[Sentence], padding: tuple[int, int], rng: random.Random
) -> Candidate:
    return Candidate(
        side,
        tuple(sentences),
        place=rng.choice(_PLACES),
        separator=rng.choice(list(_layouts()["separators"])),
        markup=rng.choice(["", rng.choice(list(_layouts()["markup"]))]),
        padding=padding,
        repeated=any(padding) and rng.random() < 0.5,
    )
