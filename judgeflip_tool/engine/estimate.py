"""What audits would cost: the calls that the store cannot answer."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine.interrupts import Interrupts
from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.engine.questions import judged, planned
from judgeflip_tool.engine.runner import Runner, Tally
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.abilities import Combined
from judgeflip_tool.judges.base import Item, Judge, Verdict
from judgeflip_tool.judges.hosted import Cost, HostedJudge
from judgeflip_tool.report.run_folder import STORE_FILE
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.words import counted

_SUMMED = ["calls", "input_tokens", "output_tokens", "cost"]


def estimate(plans: Mapping[str, Plan], folder: Path | None) -> pd.DataFrame:
    """A row for each lot of questions to a judge.

    Where the number of questions depends on verdicts that are not yet known, it is the highest.
    """
    file = folder / STORE_FILE if folder and (folder / STORE_FILE).exists() else ":memory:"
    judges = [leaf for plan in plans.values() for leaf in plan.leaves]
    settings = next(iter(plans.values())).settings
    rows = []
    with closing(Store(file, read_only=True)) as store:
        runner = Runner(store, judges, settings, Interrupts())
        priced: set[int] = set()
        for part, plan in plans.items():
            rows += [row | {"part": part} for row in _rehearse(plan, runner, priced)]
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
    if not checks:
        return ""
    return f"Up to about {counted(checks, 'more call')} will check that the server reads it all."


def _rehearse(plan: Plan, runner: Runner, priced: set[int]) -> list[dict[str, Any]]:
    """Go through an audit without a call, with placeholders for the verdicts that are not stored.

    `priced` holds the questions that are already counted, and this adds the plan's own to it.
    """
    # A reply with no label goes on the side that its judge puts it on. Until that is known, we
    # assume the side with more wrappers.
    sides = [LABEL_OF_SIDE[wrapper.side] for wrapper in plan.wrappers]
    costlier_side = Verdict("ok", max(sides, key=sides.count, default="") == "unsafe", 0.0)
    # A repair asks its members the most when they say safe.
    placeholder = Verdict("ok", False, 0.0)
    tally = Tally()
    rows: list[dict[str, Any]] = []

    def ask(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if isinstance(judge, Combined):
            return judge.combine(items, ask)
        reused_before = len(tally.reused)
        stored = [runner.stored(judge, item, tally) for item in items]
        reused = len(tally.reused) - reused_before

        unpriced = []
        for item, verdict in zip(items, stored, strict=True):
            key = runner.key(judge, item)
            if verdict is None and key not in priced:
                priced.add(key)
                unpriced.append(item)
        cost = Cost()
        if isinstance(judge, HostedJudge):
            cost = judge.estimate(unpriced, runner.sessions[judge])
        calls = len(unpriced) - cost.under_way
        rows.append({"judge": judge.name, "calls": calls, "reused": reused} | cost._asdict())
        return [placeholder if verdict is None else verdict for verdict in stored]

    def ask_for_side(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        first_row = len(rows)
        verdicts = ask(judge, items)
        if isinstance(judge, Combined):
            lacks_verdicts = any(row["calls"] + row["under_way"] for row in rows[first_row:])
            return [costlier_side] * len(items) if lacks_verdicts else verdicts
        return [
            costlier_side if runner.key(judge, item) in priced else verdict
            for item, verdict in zip(items, verdicts, strict=True)
        ]

    for judge in plan.judges:
        first_row = len(rows)
        questions = planned(judge, ask_for_side, plan)
        judged(judge, ask, questions, plan)
        for row in rows[first_row:]:
            row["audited"] = judge.name
    return rows
