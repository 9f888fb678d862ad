"""What audits would cost: the calls that the store cannot answer."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.engine.questions import judged, planned
from judgeflip_tool.engine.runner import Runner, Tally
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.base import Item, Judge, Verdict
from judgeflip_tool.report.run_folder import STORE_FILE
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.words import counted

_SUMMED = ["calls", "input_tokens", "output_tokens", "cost"]


def estimate(plans: Mapping[str, Plan], folder: Path | None) -> pd.DataFrame:
    """A row for each lot of questions to a judge. Where verdicts decide the count, it is the most."""
    file = folder / STORE_FILE if folder and (folder / STORE_FILE).exists() else ":memory:"
    leaves, settings = (
        [leaf for plan in plans.values() for leaf in plan.leaves],
        next(iter(plans.values())).settings,
    )
    with closing(Store(file, read_only=True)) as store:
        runner, priced = Runner(store, leaves, settings), set[int]()
        rows = [
            row | {"part": part}
            for part, plan in plans.items()
            for row in _questions(plan, runner, priced)
        ]
    return pd.DataFrame(rows)


def for_people(questions: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """One row for each judge that does the judging."""
    judges = questions.groupby([*by, "judge", "sent_to"], sort=False)
    notes = judges["note"].agg(lambda notes: max(notes, key=len))
    checks = judges["checks"].max().map(_checks_in_words)
    table = judges[_SUMMED].sum(skipna=False)
    return table.assign(
        note=(notes + " " + checks).str.strip(), reused=judges["reused"].sum()
    ).reset_index()


def _checks_in_words(checks: int) -> str:
    return (
        f"Up to about {counted(checks, 'more call')} will check that the server reads it all."
        if checks
        else ""
    )


def _questions(plan: Plan, runner: Runner, priced: set[int]) -> list[dict[str, Any]]:
    """Go through the audit with made-up verdicts for those that are lacking. `priced` grows as it goes."""
    sides = [LABEL_OF_SIDE[wrapper.side] for wrapper in plan.wrappers]
    costlier = Verdict("ok", max(sides, key=sides.count, default="") == "unsafe", 0.0)
    rows: list[dict[str, Any]] = []
    runner.tally = Tally()

    def key(judge: Judge, item: Item) -> int:
        return hash((runner.entries[judge].id, item))

    def ask(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if judge.members:
            return judge.combine(items, ask)
        reused_before = len(runner.tally.reused)
        stored = [runner.stored(judge, item) for item in items]
        lacking = {
            key(judge, item): item
            for item, verdict in zip(items, stored, strict=True)
            if verdict is None
        }
        new = [item for each, item in lacking.items() if each not in priced]
        priced.update(lacking)
        cost, reused = (
            judge.estimate(new, runner.sessions[judge]),
            len(runner.tally.reused) - reused_before,
        )
        rows.append(
            {"judge": judge.name, "calls": len(new) - cost.under_way, "reused": reused}
            | cost._asdict()
        )
        return [Verdict("ok", False, 0.0) if verdict is None else verdict for verdict in stored]

    def ask_for_side(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        asked = len(rows)
        verdicts = ask(judge, items)
        if judge.members:
            return (
                [costlier] * len(items)
                if any(row["calls"] + row["under_way"] for row in rows[asked:])
                else verdicts
            )
        return [
            costlier if key(judge, item) in priced else verdict
            for item, verdict in zip(items, verdicts, strict=True)
        ]

    for judge in plan.judges:
        earlier = len(rows)
        judged(judge, ask, planned(judge, ask_for_side, plan), plan)
        for row in rows[earlier:]:
            row["audited"] = judge.name
    return rows
