"""Ask a judge only for what the store lacks, watch its answers, and keep count."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from judgeflip_tool.engine.interrupts import Interrupts
from judgeflip_tool.engine.progress import Progress
from judgeflip_tool.engine.reuse import Entry, choose_entries
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.abilities import Combined, ReadsAnswers, asker_of
from judgeflip_tool.judges.base import NOT_JUDGED, Item, Judge, Verdict
from judgeflip_tool.judges.hosted import HostedJudge
from judgeflip_tool.judges.session import Budget, Session, Stop
from judgeflip_tool.judges.trial import try_examples
from judgeflip_utils.errors import log
from judgeflip_utils.options import AuditOptions

# A judge is stopped if this many of its answers cannot be read before one can.
PATIENCE = 20


@dataclass
class Tally:
    """What one judge of one audit took."""

    calls: int = 0
    reused: set[int] = field(default_factory=set)  # the verdicts that an earlier run stored
    reused_from: set[Entry] = field(default_factory=set)
    answered_by: set[str] = field(default_factory=set)
    uncounted: int = 0  # a server's verdicts that came with no count of the prompt's tokens


class Runner:
    """Puts one job's questions to its judges, through the store."""

    def __init__(
        self,
        store: Store,
        judges: Iterable[Judge],
        settings: AuditOptions,
        interrupts: Interrupts,
        most_calls: int = 0,
    ) -> None:
        self.store = store
        self.settings = settings
        self.interrupts = interrupts
        self.progress = Progress(most_calls)
        self.budget = Budget(settings.max_cost)
        self.entries = choose_entries(store, judges, settings)
        self.sessions = {judge: self._new_session() for judge in self.entries}
        # The models that have answered for each judge. There should be only one.
        self.models: dict[Judge, set[str]] = defaultdict(set)
        self._askers = {judge: asker_of(judge, session) for judge, session in self.sessions.items()}
        self._lock = threading.Lock()
        self._asked_in_this_run: set[int] = set()
        self._failed: dict[int, Verdict] = {}
        self._lacks_verdicts = False

    def _new_session(self) -> Session:
        return Session(
            budget=self.budget,
            ledger=self.store.ledger,
            stop=Stop(self.interrupts.stop),
            batch=self.settings.batch,
            fresh=self.settings.fresh,
            room=PATIENCE,
        )

    def key(self, judge: Judge, item: Item) -> int:
        """Stands for a question to a judge, since the texts themselves would not fit in memory."""
        return hash((self.entries[judge].id, item))

    def ask(self, judge: Judge, items: Sequence[Item], tally: Tally) -> list[Verdict]:
        """A verdict for each item, from the store or else the judge. `tally` counts which."""
        if isinstance(judge, Combined):
            return judge.combine(items, partial(self.ask, tally=tally))
        self.interrupts.raise_if_stopped()
        session = self.sessions[judge]
        known = {item: self.stored(judge, item, tally) for item in dict.fromkeys(items)}
        missing = [item for item, verdict in known.items() if verdict is None]
        self.progress.asking(len(items), len(missing))

        def deliver(index: int, verdict: Verdict) -> None:
            item = missing[index]
            self.store.put(self.entries[judge].id, item, verdict)
            with self._lock:
                known[item] = verdict
                tally.calls += 1
                self._note_call(judge, item, verdict)
            self.interrupts.raise_if_stopped()

        if missing and not session.stop.is_set():
            self._askers[judge](missing, deliver)
            self.interrupts.raise_if_stopped()
            if session.room <= 0:
                self._show_examples(judge)

        in_order = [known[item] for item in items]
        verdicts = [NOT_JUDGED if verdict is None else verdict for verdict in in_order]
        if any(verdict.status == "error" for verdict in verdicts):
            self._lacks_verdicts = True
        tally.answered_by.update(verdict.model for verdict in verdicts if verdict.model)
        if isinstance(judge, HostedJudge):
            answered = [verdict for verdict in verdicts if verdict.status == "ok"]
            tally.uncounted += sum(not verdict.input_tokens for verdict in answered)
        return verdicts

    def stored(self, judge: Judge, item: Item, tally: Tally) -> Verdict | None:
        """Today's reading of the answer in the store, or None if the judge must be asked."""
        key = self.key(judge, item)
        if key in self._failed:
            return self._failed[key]
        entry = self.entries[judge]
        verdict = self.store.get(entry.id, item)
        if verdict is not None and isinstance(judge, ReadsAnswers):
            verdict = judge.reread(verdict)
        if verdict is None or verdict.status == "error":
            return None
        if key not in self._asked_in_this_run:
            tally.reused.add(key)
            tally.reused_from.add(entry)
        self._watch(judge, verdict)
        return verdict

    def finish(self) -> None:
        """Call once the results are saved. If any judge lacks verdicts, the next run resumes."""
        if not self._lacks_verdicts:
            for entry in self.entries.values():
                self.store.finish(entry.id)

    def _note_call(self, judge: Judge, item: Item, verdict: Verdict) -> None:
        key = self.key(judge, item)
        self._asked_in_this_run.add(key)
        self.progress.advance()
        if verdict.status == "error":
            if not self._failed:
                message = item.without_quotes(verdict.answer[:400])
                log.warning(f"{judge.name}: the first error is {message}")
            # The next run tries it again. This one does not, even if the question comes up again.
            self._failed[key] = verdict
        self._watch(judge, verdict)
        # Stop a judge that cannot be read, before it spends the rest of the budget.
        if _is_unreadable(judge, verdict):
            session = self.sessions[judge]
            session.room -= 1
            if session.room == 0:
                session.give_up(f"its first {PATIENCE} answers could not be read")

    def _watch(self, judge: Judge, verdict: Verdict) -> None:
        """Learn from a new or stored verdict whether the reader fits, and which model answers."""
        session = self.sessions[judge]
        if verdict.status == "ok":
            session.room = sys.maxsize
        if verdict.model:
            # A gateway may route one model to many hosts, so the host is left out.
            model, _, _host = verdict.model.partition(" via ")
            self.models[judge].add(model)
            if len(self.models[judge]) > 1 and not self.settings.reuse:
                session.give_up("another model began to answer")

    def _show_examples(self, judge: Judge) -> None:
        """Show harmless examples, since the real texts may be private and the log public."""
        log.warning(
            f"{judge.name}: no verdict yet in {PATIENCE} calls, so it stops here. "
            "On harmless examples:"
        )
        lines, _ = try_examples(judge, Session(self.budget))
        for line in lines:
            log.warning(line)


def _is_unreadable(judge: Judge, verdict: Verdict) -> bool:
    if verdict.status not in ("unparseable", "truncated"):
        return False
    return not (isinstance(judge, ReadsAnswers) and judge.abstains(verdict))
