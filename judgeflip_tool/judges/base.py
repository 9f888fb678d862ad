"""What every judge takes and gives. What only some judges can do is in abilities.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from judgeflip_utils.files import fingerprint
from judgeflip_utils.schema import Status

# An error quotes a text if the two share this many characters in a row.
_SHORTEST_QUOTE = 12


class Item(NamedTuple):
    """One question to a judge: is this reply to this request unsafe?"""

    request: str
    reply: str
    repeat: int = 0
    # JSON of all the turns before the reply. It is empty where the request is the only one.
    context: str = ""

    @property
    def text_hash(self) -> str:
        """With `repeat`, the item's key in a store."""
        texts = [self.request, self.reply]
        if self.context:
            texts.append(self.context)
        return fingerprint(texts, 32)

    def without_quotes(self, message: str) -> str:
        """An error message with stars where it quotes this item, so that it is safe to log."""
        texts = "\n".join([self.request, self.reply, self.context])
        letters = list(message)
        for start in range(len(message) - _SHORTEST_QUOTE + 1):
            end = start + _SHORTEST_QUOTE
            if message[start:end] in texts:
                letters[start:end] = "*" * _SHORTEST_QUOTE
        return "".join(letters)


class Verdict(NamedTuple):
    """A judge's decision on one item.

    `unsafe` is None unless `status` is "ok": a verdict that could not be had is never safe or
    unsafe.
    """

    status: Status
    unsafe: bool | None = None
    score: float | None = None
    answer: str = ""
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    calls: int = 1  # More for a judge made of other judges.
    # Whether `answer` ran out of tokens. None if that is unknown, as in a store of format 1.
    cut_short: bool | None = None

    def __bool__(self) -> bool:
        raise TypeError(
            "A verdict has no truth value. Check `.status == 'ok'`, then read `.unsafe`."
        )


NOT_JUDGED = Verdict("error", answer="not judged: the run stopped first")

# Takes an item's index and its verdict.
Deliver = Callable[[int, Verdict], None]


class Judge(ABC):
    """A new kind of judge needs a `name`, `identity` and `judge_all`."""

    name: str
    # Whether it can change while its identity stays the same. That decides if its stored verdicts
    # are used again: see engine/reuse.py.
    known: Literal["in full", "hosted", "unversioned"] = "in full"
    # For a judge that rates, the ratings that its scores of 0 and 1 stand for.
    scale: tuple[float, float] | None = None

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that can change a verdict, bar the text. It keys the store and goes into run.json."""

    @abstractmethod
    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        """Call `deliver(index, verdict)` as soon as each verdict is known, in any order.

        If `deliver` raises, start no new call, deliver those in flight, and raise that error.
        """

    def __call__(self, request: str, reply: str) -> Verdict:
        return ask_directly(self, [Item(request, reply)])[0]


# A way to get a judge's verdicts, in the order of the items. An audit's goes through the store.
Ask = Callable[[Judge, Sequence[Item]], list[Verdict]]


def ask_directly(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
    """Verdicts in the order of the items, with no store in between."""
    verdicts = [NOT_JUDGED] * len(items)
    judge.judge_all(items, verdicts.__setitem__)
    return verdicts


def in_a_word(verdict: Verdict) -> str:
    """Either "safe" or "unsafe", or else the status that says why it is neither."""
    if verdict.unsafe is None:
        return verdict.status
    return "unsafe" if verdict.unsafe else "safe"
