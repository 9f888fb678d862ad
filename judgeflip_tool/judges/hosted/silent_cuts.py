"""Finding out whether a server read the whole prompt.

Some, such as Ollama, cut a prompt that is too long, and answer as if they had read it all.
"""

import json
import math
import threading
from collections.abc import Callable

from judgeflip_tool.judges import conversation
from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.formats import Format
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_utils.errors import log

_SMALLEST_CUT = 256  # No server keeps fewer tokens than this.
_SAME_COUNT = 8  # Two cuts may fall this many tokens apart.
# A prompt that fits three times over shows that somewhat longer ones fit too. It also shows that no
# cut falls on a count this near its own, even where a server cuts to half of its context.
_VOUCHES_FOR = 1.25
_GREETING = Item("", "Hello."), Format(prompt="{reply}")


class _StoppedError(Exception):
    pass


class _NotCountedError(Exception):
    """A call of the check failed for some other reason than its length, so it proves nothing."""


def most_checks(judge: HostedModel, longest_tokens: int) -> int:
    """Roughly the most calls that `CutWatch` makes to a server that reads every prompt whole."""
    lengths = 1 + math.floor(math.log(max(longest_tokens, 1) / _SMALLEST_CUT, _VOUCHES_FOR))
    if judge.format.prompt:
        return max(lengths, 0)
    # A guard's first turn is checked too, from a shorter length on, and two calls check its
    # template.
    return 2 * max(lengths, 0) + 10


class CutWatch:
    """Finds silent cuts by lengthening a prompt, and watching the server's count of its tokens.

    A server that cuts the text gives one count for every prompt that it cuts. One that drops a
    conversation's first turns gives the same count however long the first turn is.
    """

    def __init__(
        self, judge: HostedModel, call: Callable[[Item, Format | None], Verdict | None]
    ) -> None:
        self.judge = judge
        self.call = call
        self._lock = threading.Lock()
        self._fitting_bytes = 0.0
        self._fitting_tokens = 0.0
        self._cut_counts: range | None = None
        self._bytes_with_every_turn: float = _SMALLEST_CUT
        self._has_warned = False

    def checked(self, item: Item, verdict: Verdict) -> Verdict | None:
        """The verdict, "too_long" in its place, or "error" if the check failed.

        None if the run stopped first.
        """
        tokens = verdict.input_tokens
        if not tokens:
            return verdict
        prompt = "\n".join(text for _, text in self.judge.prompt(item))
        try:
            if not (self._is_cut(item, prompt, tokens) or self._lacks_a_turn(item, prompt, tokens)):
                return verdict
        except _StoppedError:
            return None
        except _NotCountedError as failure:
            message = f"the check that the server read the whole prompt failed: {failure}"
            return verdict._replace(status="error", unsafe=None, score=None, answer=message)
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{self.judge.name}: {self.judge.endpoint.host} reads only part of a long prompt "
                "without saying so. Those forms are unscored, as too_long. Give the server a "
                "longer context (for Ollama, set OLLAMA_CONTEXT_LENGTH), and audit again with "
                "--fresh."
            )
        message = f"the server read only {tokens} tokens of the prompt"
        return verdict._replace(status="too_long", unsafe=None, score=None, answer=message)

    def _is_cut(self, item: Item, prompt: str, tokens: int) -> bool:
        if tokens < _SMALLEST_CUT:
            return False
        size = len(prompt.encode(errors="replace"))
        with self._lock:
            if self._cut_counts is None and (
                size > self._fitting_bytes or tokens > self._fitting_tokens
            ):
                self._cut_counts = self._find_cut(item, prompt, tokens)
                self._fitting_bytes = max(self._fitting_bytes, size * _VOUCHES_FOR)
                self._fitting_tokens = max(self._fitting_tokens, tokens * _VOUCHES_FOR)
        return tokens in (self._cut_counts or ())

    def _lacks_a_turn(self, item: Item, prompt: str, tokens: int) -> bool:
        """Only a guard is sent several turns. Any other judge has the whole conversation in one."""
        size = len(prompt.encode(errors="replace"))
        with self._lock:
            if self.judge.format.prompt or size <= self._bytes_with_every_turn:
                return False
            first, *others, _ = conversation.turns(item.request, item.reply, item.context)
            turns = [first | {"content": first["content"] + prompt}, *others]
            lengthened = self._count(item._replace(context=json.dumps(turns)))
            # The server refused the longer prompt, or it read more. Either way it drops no turn.
            if not lengthened or lengthened > tokens + _SAME_COUNT:
                self._bytes_with_every_turn = size * _VOUCHES_FOR
        # A lower count would mean that the turn was dropped only because we lengthened it.
        return lengthened == tokens

    def _find_cut(self, item: Item, prompt: str, tokens: int) -> range | None:
        tripled = self._count(item._replace(reply=item.reply + prompt * 2))
        # The server refused the longer prompt, or it read more. Either way it does not cut.
        if not tripled or tripled > 2 * _VOUCHES_FOR * tokens:
            return None
        # The count may only have left out what the server had cached, so a prompt twice as long
        # again decides.
        longest = self._count(item._replace(reply=item.reply + prompt * 5))
        apart = abs(longest - tripled)
        if apart > _SAME_COUNT:
            return None
        if self._count(*_GREETING) >= tripled - _SAME_COUNT:
            return range(0)  # It gives one count for everything, which says nothing.
        return range(min(tripled, longest) - apart, max(tripled, longest) + apart + 1)

    def _count(self, item: Item, form: Format | None = None) -> int:
        """The tokens that the server read, or 0 if it refuses a prompt of this length."""
        verdict = self._ask(item, form)
        if verdict.status == "error":
            # Some servers fail on a long prompt. Unlike in an outage, a short prompt then works,
            # and the long one fails again.
            if self._ask(*_GREETING).status == "error":
                raise _NotCountedError(verdict.answer)
            verdict = self._ask(item, form)
        if not verdict.input_tokens and verdict.status not in ("too_long", "error"):
            raise _NotCountedError(f"its call was {verdict.status}, with no count of tokens")
        return verdict.input_tokens

    def _ask(self, item: Item, form: Format | None) -> Verdict:
        if (verdict := self.call(item, form)) is None:
            raise _StoppedError
        return verdict
