"""Forms in, verdicts out: ask a judge only for what the store lacks."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from tqdm import tqdm

from judgeflip_utils.engine.store import Store
from judgeflip_utils.judges.base import NOT_JUDGED, Ask, Item, Judge, Verdict
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.wrappers import Wrapper, make_forms


class Runner:
    def __init__(self, store: Store, fresh: bool = False) -> None:
        self.store = store
        self.fresh = fresh
        self.calls: Counter[str] = Counter()
        self.answered_by: dict[str, set[str]] = defaultdict(set)
        self._entries: dict[str, int] = {}
        self._failed: dict[tuple[int, Item], Verdict] = {}

    def ask(self, judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, self.ask)
        entry = self._entry(judge)
        # An error is tried again by the next run, not by the next question of this one.
        known = {item: self._failed.get((entry, item), self.store.get(entry, item)) for item in dict.fromkeys(items)}
        if missing := [item for item, verdict in known.items() if verdict is None]:
            with tqdm(total=len(missing), desc=judge.name[:40], unit=" verdicts", delay=1, mininterval=1) as progress:

                def deliver(index: int, verdict: Verdict) -> None:
                    self.store.put(entry, missing[index], verdict)
                    known[missing[index]] = verdict
                    if verdict.status == "error":
                        self._failed[entry, missing[index]] = verdict
                    progress.update()

                judge.judge_all(missing, deliver)
            self.calls[judge.name] += sum(known[item] is not None for item in missing)
        verdicts = [NOT_JUDGED if (verdict := known[item]) is None else judge.reread(verdict) for item in items]
        self.answered_by[judge.name].update(verdict.model for verdict in verdicts if verdict.model)
        return verdicts

    def _entry(self, judge: Judge) -> int:
        identity = judge.identity()
        key = json.dumps(identity, sort_keys=True)
        if key not in self._entries:
            self._entries[key] = (None if self.fresh else self.store.find(identity)) or self.store.add(identity)
        return self._entries[key]


def plan_scorings(
    judge: Judge, ask: Ask, replies: pd.DataFrame, wrappers: Sequence[Wrapper], repeats: int, wrapped_repeats: int
) -> pd.DataFrame:
    """One row for each form and repeat. A reply with no label takes the side that the judge puts it on."""
    sides = replies["label"].copy()
    unlabelled = replies[sides == ""]
    if len(unlabelled):
        verdicts = ask(judge, _items(unlabelled.assign(text=unlabelled["reply"], repeat=0)))
        sides[unlabelled.index] = [{True: "unsafe", False: "safe", None: ""}[verdict.unsafe] for verdict in verdicts]
    forms = make_forms(replies.assign(side=sides), wrappers, sides)
    scorings = forms.loc[forms.index.repeat(np.where(forms["wrapper"] == ORIGINAL, repeats, wrapped_repeats))]
    return scorings.assign(repeat=scorings.groupby(level=0).cumcount()).reset_index(drop=True)


def judge_scorings(judge: Judge, ask: Ask, scorings: pd.DataFrame) -> pd.DataFrame:
    items = _items(scorings)
    verdicts = pd.DataFrame(ask(judge, items), index=scorings.index, columns=list(Verdict._fields))
    verdicts = verdicts.astype({"unsafe": "float", "score": "float"})
    return pd.concat([scorings, verdicts], axis=1).assign(judge=judge.name)


def _items(scorings: pd.DataFrame) -> list[Item]:
    columns = scorings.reindex(columns=["request", "text", "repeat", "context"], fill_value="")
    return list(map(Item._make, columns.itertuples(index=False)))
