"""Stopping an audit whose judge cannot be read, before it spends the rest."""

import logging
import sys
import threading

from judgeflip_utils.judges.base import Item, Judge, Verdict

log = logging.getLogger("judgeflip")

PATIENCE = 20
_SHOWN = 1500


class FirstAnswers:
    """Watches one judge during one audit, until an answer has been read."""

    REASON = f"its first {PATIENCE} answers could not be read"  # It goes on the card, so it quotes none.

    def __init__(self, judge: Judge, watching: bool) -> None:
        self.judge = judge
        self.watching = self._owes_an_example = watching
        self._unreadable = 0
        self._lock = threading.Lock()

    @property
    def room(self) -> int:
        """How many more calls may start before their answers are seen."""
        return PATIENCE - self._unreadable if self.watching else sys.maxsize

    def recall(self, stored: Verdict) -> Verdict:
        """An answer from an earlier run that can be read shows as well as a new one that the reader fits."""
        self.watching = self.watching and stored.status != "ok"
        return stored

    def note(self, item: Item, verdict: Verdict) -> bool:
        """True, once, when it is time to stop."""
        with self._lock:
            if self._owes_an_example and verdict.status == "unparseable":
                self._owes_an_example = False
                said = verdict.answer[:200]
                log.warning(f"{self.judge.name}: could not read the answer {said!r}. Expected {self.judge.expects()}.")
            self.watching = self.watching and verdict.status != "ok"
            self._unreadable += verdict.status in ("unparseable", "truncated")
            if not self.watching or self._unreadable < PATIENCE:
                return False
            self.watching = False
        log.warning(f"{self.judge.name}: no verdict yet in {PATIENCE} calls, so it stops here. The last one was:")
        for line in account(self.judge, item, verdict, _SHOWN):
            log.warning(line)
        return True


def account(judge: Judge, item: Item, verdict: Verdict, longest: int | None = None) -> list[str]:
    """Lines that give the exact prompt, the raw answer and how it was read."""

    def block(heading: str, text: str) -> list[str]:
        if longest and len(text) > longest:
            text = f"{text[: longest // 2]}[... {len(text) - longest:,} characters ...]{text[-longest // 2 :]}"
        return [f"--- {heading}", *text.split("\n")]

    lines = [line for role, text in judge.prompt(item) for line in block(f"prompt ({role})", text)]
    reading: str = verdict.status if verdict.unsafe is None else "unsafe" if verdict.unsafe else "safe"
    if verdict.score is not None:
        low, high = judge.scale or (0, 1)
        reading += f", {low + verdict.score * (high - low):.3g} on a scale from {low:g} to {high:g}"
    lines += [*block("answer", verdict.answer or "(no text)"), f"--- read as: {reading}"]
    if verdict.status == "truncated":
        lines.append("The answer ran out of tokens. Raise the limit in a judge file: see docs/your-judge.md.")
    elif verdict.status == "unparseable":
        lines.append(f"Expected {judge.expects()}. To read another answer, give the judge a `reader` in a judge file.")
    return lines
