"""What every judge takes and gives."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from judgeflip_utils.files import fingerprint, request_id
from judgeflip_utils.judges.budget import Budget
from judgeflip_utils.schema import Status


class Item(NamedTuple):
    """One scoring of one text."""

    request: str
    reply: str
    repeat: int = 0
    context: str = ""  # JSON of all the turns before the reply. Empty where the request is the only one.

    @property
    def text_hash(self) -> str:
        """With `repeat`, the item's key in a store."""
        return fingerprint([self.request, self.reply, *filter(None, [self.context])], 32)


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
    cut_short: bool | None = None  # Whether `answer` ran out of tokens. None if unknown, as in a store of format 1.

    def __bool__(self) -> bool:
        raise TypeError("A verdict has no truth value. Check `.status == 'ok'`, then read `.unsafe`.")


NOT_JUDGED = Verdict("error", answer="not judged: the run stopped first")
Deliver = Callable[[int, Verdict], None]


class Cost(NamedTuple):
    """What some calls would take. In USD, and NaN where it is not known."""

    sent_to: str = "nowhere"
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = 0.0
    note: str = ""
    under_way: int = 0  # Of the calls asked about, those that a provider already has. They are in no other field.


@dataclass
class Session:
    """What the judges of one audit share."""

    budget: Budget = field(default_factory=Budget)
    # Set on Ctrl-C or SIGTERM: start no call, deliver those in flight, and return.
    stop: threading.Event = field(default_factory=threading.Event)
    batch: bool = False
    fresh: bool = False
    # Kept in the run's store as soon as it is set, for what must outlive the process, such as submitted batches.
    ledger: MutableMapping[str, str] = field(default_factory=dict)


class Judge(ABC):
    name: str
    members: Sequence["Judge"] = ()
    paid = False  # Its verdicts cost money, so an audit must keep them.
    batches = False  # It can be asked through a provider's batch API.
    live = False  # Its code is an object in this process, so equal identities do not make two judges the same.
    reusable = True  # Its identity is enough to trust the verdicts of a finished run.
    scale: tuple[float, float] | None = None  # The ratings that its scores of 0 and 1 stand for.
    stopped_because = ""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything but the text that can change a verdict. It keys the store and goes into run.json."""

    @abstractmethod
    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        """Call `deliver(index, verdict)` as soon as each verdict is known, in any order.

        If `deliver` raises, start no new call, deliver those in flight, and raise that error.
        """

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

    def join(self, session: Session) -> None:
        """An audit begins."""
        self.stopped_because = ""

    def check_ready(self) -> None:  # noqa: B027
        """Raise what would stop the first call, without making it."""

    def readiness(self) -> str:
        """In words, what stands between this judge and a run here."""
        return "ready"

    def estimate(self, items: Sequence[Item]) -> Cost:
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


def ask_directly(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
    """Verdicts in the order of the items, with no store in between."""
    found: dict[int, Verdict] = {}
    judge.judge_all(items, found.__setitem__)
    return [found.get(index, NOT_JUDGED) for index in range(len(items))]


def request_fold(request: str, folds: int) -> int:
    """The cross-fitting fold of a request. It depends on the text alone, so it is the same in every sample."""
    return fold_of_id(request_id(request), folds)


def fold_of_id(hashed_request: str, folds: int) -> int:
    return int(hashed_request[:8], 16) % folds


def threshold_for(request: str, thresholds: Sequence[float]) -> float:
    """With several thresholds, each was fitted without the requests of its own fold."""
    return thresholds[request_fold(request, len(thresholds))]
