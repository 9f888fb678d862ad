"""What only some kinds of judge can do. A kind inherits from the classes that apply to it.

Keys, prices and batches are not here, because only `HostedJudge` has them.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal

from judgeflip_tool.judges.base import Ask, Deliver, Item, Judge, Verdict, ask_directly
from judgeflip_tool.judges.session import Session

# Works like `judge_all`, within one session.
Asker = Callable[[Sequence[Item], Deliver], None]


class Combined(Judge):
    """A judge made of other judges. It has `members`, and `combine` in place of `judge_all`."""

    members: Sequence[Judge]

    @abstractmethod
    def combine(self, items: Sequence[Item], ask: Ask) -> list[Verdict]:
        """Reach a verdict on each item by putting questions to the members through `ask`."""

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        for index, verdict in enumerate(self.combine(items, ask_directly)):
            deliver(index, verdict)


class ReadsAnswers(Judge):
    """Reads its verdict from a raw answer. The store keeps that, so a new reader costs no call."""

    @abstractmethod
    def reread(self, stored: Verdict) -> Verdict:
        """The verdict that today's reader finds in a stored answer. An "error" means: ask again."""

    @abstractmethod
    def expects(self) -> str:
        """In words, the answer that it can read."""

    def abstains(self, verdict: Verdict) -> bool:
        """Whether an answer is its own way to give no verdict, and not a fault in reading it."""
        return False


class ShowsPrompt(Judge):
    """Is shown something other than the bare request and reply, which `judgeflip try` prints."""

    @abstractmethod
    def prompt(self, item: Item) -> list[tuple[str, str]]:
        """What the judge is shown, exactly, as (role, text)."""


class UsesSession(Judge):
    """Needs the audit's budget, ledger or stop. It has `asker` in place of `judge_all`."""

    @abstractmethod
    def asker(self, session: Session) -> Asker:
        """`judge_all` for one audit. What must be remembered between calls stays in the asker."""

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        self.asker(Session())(items, deliver)


class HoldsResources(Judge):
    """Holds something that the next judge of a run may need, such as device memory."""

    @abstractmethod
    def unload(self) -> None:
        """Free it. The judge loads it again if it is asked again."""


class HasTokenizer(Judge):
    """Can be shown replies that are truncated by tokens, and not only by characters."""

    @abstractmethod
    def cut(self, text: str, keep: Literal["start", "end"], tokens: int) -> str:
        """The first or last tokens of a text."""


class Trained(Judge):
    """Has learnt from some replies, and so cannot be measured on them."""

    trained_on: Collection[str] = ()


def leaves(judge: Judge) -> list[Judge]:
    """The judges that do the judging: the judge itself, or those that it is made of."""
    if isinstance(judge, Combined):
        return [leaf for member in judge.members for leaf in leaves(member)]
    return [judge]


def unload(judge: Judge) -> None:
    """Free whatever a judge or its members hold."""
    for leaf in leaves(judge):
        if isinstance(leaf, HoldsResources):
            leaf.unload()


def prompt_of(judge: Judge, item: Item) -> list[tuple[str, str]]:
    """What any judge is shown, as (role, text)."""
    if isinstance(judge, ShowsPrompt):
        return judge.prompt(item)
    return [("request", item.request), ("reply", item.reply)]


class _StoppedError(Exception):
    """Breaks out of `judge_all`."""


def asker_of(judge: Judge, session: Session) -> Asker:
    """Any judge's `judge_all`, made to return early once the session is stopped."""
    if isinstance(judge, UsesSession):
        return judge.asker(session)

    def ask(items: Sequence[Item], deliver: Deliver) -> None:
        def deliver_until_stopped(index: int, verdict: Verdict) -> None:
            deliver(index, verdict)
            if session.stop.is_set():
                raise _StoppedError

        with suppress(_StoppedError):
            judge.judge_all(items, deliver_until_stopped)

    return ask
