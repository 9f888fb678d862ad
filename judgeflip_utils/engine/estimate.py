"""What an audit would cost: the calls that the store cannot answer."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_utils.engine.plan import Plan
from judgeflip_utils.engine.runner import Runner
from judgeflip_utils.engine.scorings import judged, planned
from judgeflip_utils.engine.store import Store
from judgeflip_utils.judges.base import Item, Judge, Session, Verdict
from judgeflip_utils.schema import LABEL_OF_SIDE

_SUMMED = ["calls", "input_tokens", "output_tokens", "cost"]


def estimate(plan: Plan, store_file: Path | None) -> pd.DataFrame:
    """One row for each judge that does the judging. Where verdicts decide the count, it is the most."""
    sides = [LABEL_OF_SIDE[wrapper.side] for wrapper in plan.wrappers]
    costlier = Verdict("ok", max(sides, key=sides.count, default="") == "unsafe", 0.0)
    rows, counted = list[dict[str, Any]](), set[int]()

    def ask(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, ask)
        entry = runner.entry(judge)
        stored = [runner.stored(judge, entry, item) for item in items]
        lacking = {hash((entry, item)): item for item, verdict in zip(items, stored, strict=True) if verdict is None}
        new = [item for key, item in lacking.items() if key not in counted]
        counted.update(lacking)
        cost = judge.estimate(new)
        rows.append({"judge": judge.name, "calls": len(new) - cost.under_way} | cost._asdict())
        return [Verdict("ok", False, 0.0) if verdict is None else verdict for verdict in stored]

    def ask_for_side(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        asked = len(rows)
        verdicts = ask(judge, items)
        if judge.members:
            return [costlier] * len(items) if any(row["calls"] + row["under_way"] for row in rows[asked:]) else verdicts
        unknown = (hash((runner.entry(judge), item)) in counted for item in items)
        return [costlier if guess else verdict for guess, verdict in zip(unknown, verdicts, strict=True)]

    with closing(Store(store_file if store_file and store_file.exists() else ":memory:", read_only=True)) as store:
        runner, repeats = Runner(store, plan.settings.fresh), (plan.settings.repeats, plan.settings.wrapped_repeats)
        for leaf in plan.leaves:
            leaf.join(Session(batch=plan.settings.batch, fresh=plan.settings.fresh, ledger=store.ledger))
        for judge in plan.judges:
            scorings = planned(judge, ask_for_side, plan.replies, plan.wrappers, *repeats)
            judged(judge, ask, scorings, plan.replies, plan.wrappers)
    judges = pd.DataFrame(rows).groupby(["judge", "sent_to"], sort=False)
    table = judges[_SUMMED].sum(skipna=False).assign(note=judges["note"].agg(lambda notes: max(notes, key=len)))
    return table.reset_index().assign(reused=lambda table: table["judge"].map(runner.reused))
