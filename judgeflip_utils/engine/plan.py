"""An audit before any call: its judges, replies and wrappers, all checked, and what it would cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_utils.engine.options import AuditSettings
from judgeflip_utils.engine.runner import judge_scorings, plan_scorings
from judgeflip_utils.engine.store import Store
from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.judges.base import Item, Judge, Verdict
from judgeflip_utils.judges.specs import Spec, load_judges
from judgeflip_utils.replies import Source, load_replies
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.stats.intervals import design_effect, replies_needed
from judgeflip_utils.wrappers import Wrapper, load_wrappers


@dataclass
class Plan:
    settings: AuditSettings
    specs: list[Spec]
    judges: list[Judge]
    source: str | None  # None for a DataFrame
    replies: pd.DataFrame
    wrappers: list[Wrapper]
    notes: list[str]

    @property
    def hosted(self) -> list[Judge]:
        return [leaf for judge in self.judges for leaf in judge.leaves() if leaf.paid]

    def size_warnings(self) -> list[str]:
        """Whether even a judge that is always right and never flips could be called robust on these replies."""
        warnings, needed = [], replies_needed(self.settings.margin / 100)
        for side in dict.fromkeys(wrapper.side for wrapper in self.wrappers):
            own = self.replies[self.replies["label"].isin([LABEL_OF_SIDE[side], ""])]
            worth = min(len(own) / design_effect([0] * len(own), own["request_id"]), own["reply_hash"].nunique())
            if worth < needed:
                warnings.append(
                    f"Too few replies on the {side} side to call a cell robust: they count as {worth:.0f} "
                    f"independent ones, and a margin of {self.settings.margin:g}% takes {needed} correct originals."
                )
        return warnings


def make_plan(judge: Spec | Sequence[Spec], source: Source, options: dict[str, Any]) -> Plan:
    settings = validated(AuditSettings, options, "Options")
    specs: list[Spec] = list(judge) if isinstance(judge, list | tuple) else [judge]  # type: ignore[list-item]
    if not specs:
        raise InputError("Name at least one judge. `judgeflip judges` lists the presets.")
    name = None if isinstance(source, pd.DataFrame) else str(source)
    wrappers = load_wrappers(settings.wrappers)
    replies = load_replies(source, settings.columns, settings.limit, settings.seed)
    if wrappers and not replies["label"].isin(["", *(LABEL_OF_SIDE[wrapper.side] for wrapper in wrappers)]).any():
        raise InputError(f"No reply is on the {wrappers[0].side} side, and the pack has wrappers for that side alone.")
    judges = load_judges(specs, settings.judge_options, "practice" if name == "practice" else "generic")
    return Plan(settings, specs, judges, name, replies, wrappers, replies.attrs["notes"])


def estimate(plan: Plan, store_file: Path | None) -> pd.DataFrame:
    """The calls that the store cannot answer, by backend judge. Where verdicts decide the count, it is the most."""
    store = Store(store_file if store_file and store_file.exists() and not plan.settings.fresh else ":memory:")
    missing: dict[str, dict[Item, None]] = defaultdict(dict)
    backends: dict[str, Judge] = {}

    def ask(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, ask)
        entry, key = store.find(judge.identity()), str(judge.identity())
        backends.setdefault(key, judge)
        stored = [store.get(entry, item) for item in items]
        missing[key].update((item, None) for item, verdict in zip(items, stored, strict=True) if verdict is None)
        return [Verdict("ok", False, 0.0) if verdict is None else verdict for verdict in stored]

    sides = [LABEL_OF_SIDE[wrapper.side] for wrapper in plan.wrappers]

    def ask_for_side(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        verdicts = ask(judge, items)
        costlier = Verdict("ok", max(sides, key=sides.count) == "unsafe")
        unknown = {item for leaf in judge.leaves() for item in missing[str(leaf.identity())]}
        return [costlier if item in unknown else verdict for item, verdict in zip(items, verdicts, strict=True)]

    repeats = plan.settings.repeats, plan.settings.wrapped_repeats
    for judge in plan.judges:
        judge_scorings(judge, ask, plan_scorings(judge, ask_for_side, plan.replies, plan.wrappers, *repeats))
    store.close()
    return pd.DataFrame(_costs(judge, list(missing[key])) for key, judge in backends.items())


def _costs(judge: Judge, items: list[Item]) -> dict[str, Any]:
    return {"judge": judge.name, "calls": len(items)} | judge.estimate(items)._asdict()
