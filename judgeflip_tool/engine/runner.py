"""Ask a judge only for what the store lacks, watch its answers, and keep count."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from judgeflip_tool.engine.progress import Progress
from judgeflip_tool.engine.reuse import Entry, choose_entries
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.base import NOT_JUDGED, Item, Judge, Verdict
from judgeflip_tool.judges.session import Budget, Session, Stop
from judgeflip_tool.judges.trial import try_examples
from judgeflip_utils.errors import log
from judgeflip_utils.options import AuditOptions

PATIENCE = 20


@dataclass
class Tally:
    """What one judge of one audit took."""

    calls: int = 0
    reused: set[int] = field(default_factory=set)  # the verdicts that an earlier run stored
    reused_from: set[Entry] = field(default_factory=set)
    answered_by: set[str] = field(default_factory=set)


class Runner:
    def __init__(
        self, store: Store, judges: Iterable[Judge], settings: AuditOptions, most_calls: int = 0
    ) -> None:
        self.store, self.settings, self.progress = store, settings, Progress(most_calls)
        self.entries = choose_entries(store, judges, settings)
        self.budget, self.stop = Budget(settings.max_cost), threading.Event()
        self.sessions = {
            judge: Session(
                self.budget,
                store.ledger,
                Stop(self.stop),
                settings.batch,
                settings.fresh,
                room=PATIENCE,
            )
            for judge in self.entries
        }
        self.raise_if_stopped: Callable[[], None] = lambda: None
        self.tally = Tally()
        self.models: dict[Judge, set[str]] = defaultdict(set)
        self._askers = {judge: judge.asker(session) for judge, session in self.sessions.items()}
        self._lock = threading.Lock()
        # By a hash of the entry and the item, since the texts themselves would not fit in memory.
        self._new: set[int] = set()
        self._failed: dict[int, Verdict] = {}
        self._lacks_verdicts = False

    def ask(self, judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, self.ask)
        self.raise_if_stopped()
        entry, session = self.entries[judge].id, self.sessions[judge]
        known = {item: self.stored(judge, item) for item in dict.fromkeys(items)}
        missing = [item for item, verdict in known.items() if verdict is None]
        self.progress.asking(len(items), len(missing))

        def deliver(index: int, verdict: Verdict) -> None:
            item = missing[index]
            self.store.put(entry, item, verdict)
            with self._lock:
                known[item] = verdict
                self._note(judge, item, verdict)
            self.raise_if_stopped()

        if missing and not session.stop.is_set():
            self._askers[judge](missing, deliver)
            self.raise_if_stopped()
            if session.room <= 0:
                self._show_examples(judge)
        verdicts = [NOT_JUDGED if (verdict := known[item]) is None else verdict for item in items]
        if any(verdict.status == "error" for verdict in verdicts):
            self._lacks_verdicts = True
        self.tally.answered_by.update(verdict.model for verdict in verdicts if verdict.model)
        return verdicts

    def stored(self, judge: Judge, item: Item) -> Verdict | None:
        """What the judge's reader makes today of the answer in the store."""
        entry = self.entries[judge]
        if (key := hash((entry.id, item))) in self._failed:
            return self._failed[key]
        if (stored := self.store.get(entry.id, item)) is None or (
            verdict := judge.reread(stored)
        ).status == "error":
            return None
        if key not in self._new:
            self.tally.reused.add(key)
            self.tally.reused_from.add(entry)
        self._watch(judge, verdict)
        return verdict

    def finish(self) -> None:
        """The results are saved. If one judge lacks verdicts, the next run resumes for all of them."""
        if not self._lacks_verdicts:
            for entry in self.entries.values():
                self.store.finish(entry.id)

    def _note(self, judge: Judge, item: Item, verdict: Verdict) -> None:
        key, session = hash((self.entries[judge].id, item)), self.sessions[judge]
        self._new.add(key)
        self.tally.calls += 1
        self.progress.advance()
        if (
            verdict.status == "error"
        ):  # Tried again by the next run, not by the next question of this one.
            if not self._failed:
                log.warning(
                    f"{judge.name}: the first error is {item.without_quotes(verdict.answer[:400])}"
                )
            self._failed[key] = verdict
        self._watch(judge, verdict)
        # Stop a judge that cannot be read, before it spends the rest.
        if verdict.status in ("unparseable", "truncated") and not judge.abstains(verdict):
            session.room -= 1
            if session.room == 0:
                session.give_up(f"its first {PATIENCE} answers could not be read")

    def _watch(self, judge: Judge, verdict: Verdict) -> None:
        session = self.sessions[judge]
        if verdict.status == "ok":  # Even an old answer shows that the reader fits.
            session.room = sys.maxsize
        if verdict.model:
            self.models[judge].add(
                verdict.model.partition(" via ")[0]
            )  # A gateway may route one model to many hosts.
            if len(self.models[judge]) > 1 and not self.settings.reuse:
                session.give_up("another model began to answer")

    def _show_examples(self, judge: Judge) -> None:
        """The real prompts and answers may be harmful or private, and this may be a public log."""
        log.warning(
            f"{judge.name}: no verdict yet in {PATIENCE} calls, so it stops here. On harmless examples:"
        )
        for line in try_examples(judge, Session(self.budget))[0]:
            log.warning(line)
