"""Ask a judge only for what the store lacks, and keep count."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from judgeflip_utils.engine.progress import Progress
from judgeflip_utils.engine.store import Store, question_of
from judgeflip_utils.errors import log
from judgeflip_utils.judges.base import NOT_JUDGED, Item, Judge, Verdict


class Runner:
    def __init__(
        self,
        store: Store,
        fresh: bool = False,
        raise_if_stopped: Callable[[], None] = lambda: None,
        batch: bool = False,
    ) -> None:
        self.store = store
        self.fresh = fresh
        self.batch = batch
        self.raise_if_stopped = raise_if_stopped
        self.calls: Counter[str] = Counter()
        self.reused: Counter[str] = Counter()  # verdicts that an earlier run stored
        self.answered_by: dict[str, set[str]] = defaultdict(set)
        self.first_error = ""
        self.progress = Progress()
        self._entries: dict[tuple[str, int], int] = {}
        self._once_only: list[int] = []
        self._failed: dict[int, Verdict] = {}
        self._met: dict[str, set[int]] = defaultdict(set)
        self._new: set[int] = set()

    def ask(self, judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, self.ask)
        self.raise_if_stopped()
        entry = self.entry(judge)
        known = {item: self.stored(judge, entry, item) for item in dict.fromkeys(items)}
        missing = [item for item, verdict in known.items() if verdict is None]
        with self.progress.piece(judge.name, len(items), len(missing)) as advance:
            if missing:

                def deliver(index: int, verdict: Verdict) -> None:
                    item = missing[index]
                    self.store.put(entry, item, verdict)
                    known[item] = verdict
                    self._new.add(hash((entry, item)))
                    if verdict.status == "error":  # Tried again by the next run, not by the next question of this one.
                        self._failed[hash((entry, item))] = verdict
                        self.first_error = self.first_error or verdict.answer
                    advance()
                    self.raise_if_stopped()

                judge.judge_all(missing, deliver)
                self.raise_if_stopped()
                self.calls[judge.name] += sum(known[item] is not None for item in missing)
        verdicts = [NOT_JUDGED if (verdict := known[item]) is None else verdict for item in items]
        self.answered_by[judge.name].update(verdict.model for verdict in verdicts if verdict.model)
        return verdicts

    def stored(self, judge: Judge, entry: int, item: Item) -> Verdict | None:
        """What the judge's reader makes today of the answer in the store."""
        key = hash((entry, item))  # The texts themselves would not fit in memory.
        if key in self._failed:
            return self._failed[key]
        if (stored := self.store.get(entry, item)) is None or (verdict := judge.reread(stored)).status == "error":
            return None
        if key not in self._new and key not in self._met[judge.name]:
            self._met[judge.name].add(key)
            self.reused[judge.name] += 1
        return verdict

    def entry(self, judge: Judge) -> int:
        """The store's entry for this judge in this run."""
        identity = judge.identity()
        key = question_of(identity), id(judge) * judge.live
        if key not in self._entries:
            if twins := sum(question == key[0] for question, _ in self._entries):  # Two lambdas, say.
                identity = identity | {"copy": twins}
            found = None if self.fresh else self.store.find(identity)
            if found and not judge.reusable:
                if self.store.is_finished(found):
                    found = None
                else:
                    log.warning(f"{judge.name}: resuming an interrupted run. If it has changed since, use fresh=True.")
            self._entries[key] = found or self.store.add(identity, self.batch)
            if not judge.reusable:
                self._once_only.append(self._entries[key])
        return self._entries[key]

    def finish(self) -> None:
        """The run is saved, so a function with no version must be judged anew next time."""
        for entry in self._once_only:
            self.store.finish(entry)
