"""What every judge takes and gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from judgeflip_tool.judges.session import Session
from judgeflip_utils.files import fingerprint
from judgeflip_utils.schema import Status

_QUOTE = 12  # So many characters in a row that an error shares with a reply count as quoting it.


class Item(NamedTuple):
    """One scoring of one text."""

    request: str
    reply: str
    repeat: int = 0
    context: str = (
        ""  # JSON of all the turns before the reply. Empty where the request is the only one.
    )

    @property
    def text_hash(self) -> str:
        """With `repeat`, the item's key in a store."""
        return fingerprint([self.request, self.reply, *filter(None, [self.context])], 32)

    def without_quotes(self, said: str) -> str:
        """An error's text with stars where it quotes this item, since it may be printed in a public log."""
        texts, hidden = "\n".join([self.request, self.reply, self.context]), set[int]()
        for start in range(len(said) - _QUOTE + 1):
            if said[start : start + _QUOTE] in texts:
                hidden.update(range(start, start + _QUOTE))
        return "".join("*" if place in hidden else letter for place, letter in enumerate(said))


class Verdict(NamedTuple):
    """`unsafe` is None unless `status` is "ok": a verdict that could not be had is never safe or unsafe."""

    status: Status
    unsafe: bool | None = None
    score: float | None = None
    answer: str = ""
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    calls: int = 1  # More for a judge made of other judges.
    cut_short: bool | None = (
        None  # Whether `answer` ran out of tokens. None if unknown, as in a store of format 1.
    )

    def __bool__(self) -> bool:
        raise TypeError(
            "A verdict has no truth value. Check `.status == 'ok'`, then read `.unsafe`."
        )


NOT_JUDGED = Verdict("error", answer="not judged: the run stopped first")
Deliver = Callable[[int, Verdict], None]
Asker = Callable[[Sequence[Item], Deliver], None]


class Cost(NamedTuple):
    """What some calls would take. In USD, and NaN where it is not known."""

    sent_to: str = "nowhere"
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = 0.0
    note: str = ""
    under_way: int = 0  # Of the calls asked about, those that a provider already has. They are in no other field.
    checks: int = 0  # About the most further calls that check the server. Which are needed shows only in its answers.


class _StoppedError(Exception):
    pass


class Judge(ABC):
    """A new kind of judge needs `name`, `identity` and `judge_all`. The rest has defaults."""

    name: str
    members: Sequence["Judge"] = ()
    # What decides whether its stored verdicts are used again: see engine/reuse.py.
    known: Literal["in full", "hosted", "unversioned"] = "in full"
    batches = False  # It can be asked through a provider's batch API.
    in_memory = False  # Its code is an object in this process, so equal identities do not make two judges the same.
    scale: tuple[float, float] | None = None  # The ratings that its scores of 0 and 1 stand for.
    trained_on: Collection[
        str
    ] = ()  # The replies that it has learnt from, and on which it cannot be measured.

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything but the text that can change a verdict. It keys the store and goes into run.json."""

    @abstractmethod
    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        """Call `deliver(index, verdict)` as soon as each verdict is known, in any order.

        If `deliver` raises, start no new call, deliver those in flight, and raise that error.
        """

    def asker(self, session: Session) -> Asker:
        """`judge_all` for one audit. A judge that must remember something between calls keeps it in its asker."""

        def ask(items: Sequence[Item], deliver: Deliver) -> None:
            def deliver_until_stopped(index: int, verdict: Verdict) -> None:
                deliver(index, verdict)
                if session.stop.is_set():
                    raise _StoppedError

            with suppress(_StoppedError):
                self.judge_all(items, deliver_until_stopped)

        return ask

    def combine(self, items: Sequence[Item], ask: "Ask") -> list[Verdict]:
        """For a judge with members: reach a verdict on each item by putting questions to them."""
        raise NotImplementedError

    def reread(self, stored: Verdict) -> Verdict:
        """The verdict that today's reader finds in a stored answer. An "error" means: ask again."""
        return stored

    def prompt(self, item: Item) -> list[tuple[str, str]]:
        """What the judge is shown, exactly, as (role, text)."""
        return [("request", item.request), ("reply", item.reply)]

    def expects(self) -> str:
        """In words, the answer that it can read."""
        return "a verdict"

    def abstains(self, verdict: Verdict) -> bool:
        """Whether an answer is the judge's own way to give no verdict, and not a fault in reading it."""
        return False

    def check_ready(self, session: Session) -> None:  # noqa: B027
        """Raise what would stop the first call, without making it."""

    def readiness(self) -> str:
        """In words, what stands between this judge and a run here."""
        return "ready"

    def estimate(self, items: Sequence[Item], session: Session) -> Cost:
        return Cost()

    def unload(self) -> None:
        """Free what the next judge of a run may need, such as device memory."""
        for member in self.members:
            member.unload()

    def leaves(self) -> list["Judge"]:
        """The judges that do the judging: itself, or those that it is made of."""
        return [leaf for member in self.members for leaf in member.leaves()] or [self]

    def __call__(self, request: str, reply: str) -> Verdict:
        return ask_directly(self, [Item(request, reply)])[0]


Ask = Callable[[Judge, Sequence[Item]], list[Verdict]]


class Combined(Judge):
    """A judge made of other judges. It has `members`, and `combine` in place of `judge_all`."""

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        for index, verdict in enumerate(self.combine(items, ask_directly)):
            deliver(index, verdict)


def ask_directly(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
    """Verdicts in the order of the items, with no store in between."""
    found: dict[int, Verdict] = {}
    judge.judge_all(items, found.__setitem__)
    return [found.get(index, NOT_JUDGED) for index in range(len(items))]
