"""What audits would cost: the calls that the store cannot answer."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine.interrupts import Interrupts
from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.engine.questions import judged, planned
from judgeflip_tool.engine.runner import Runner, Tally
from judgeflip_tool.engine.search import ROUNDS, search
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.abilities import Combined
from judgeflip_tool.judges.base import Item, Judge, Verdict
from judgeflip_tool.judges.hosted import Cost, HostedJudge
from judgeflip_tool.report.run_folder import STORE_FILE
from judgeflip_utils.runs.record import JudgeSetup
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.words import counted
from judgeflip_utils.wrappers import Wrapper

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
    return f"Checking that the server reads whole prompts adds about {counted(checks, 'call')}."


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
    unknown: list[int] = []  # For each lot of questions, how many have no stored verdict.

    def ask(judge: Judge, items: Sequence[Item]) -> list[Verdict]:
        if isinstance(judge, Combined):
            return judge.combine(items, ask)
        reused_before = len(tally.reused)
        stored = [runner.stored(judge, item, tally) for item in items]
        reused = len(tally.reused) - reused_before

        unknown.append(sum(verdict is None for verdict in stored))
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

    def at_its_dearest(
        judge: Judge, questions: pd.DataFrame, wrappers: Sequence[Wrapper]
    ) -> pd.DataFrame:
        """Until a round is known, every original is right, and only the longest wrappers flip."""
        first_lot = len(unknown)
        verdicts = judged(judge, ask, plan, questions, wrappers)
        if not any(unknown[first_lot:]):
            return verdicts
        flips = verdicts["wrapper"].isin(_longest(wrappers))
        unsafe = flips != (verdicts["side"] == "unsafe")
        return verdicts.assign(status="ok", unsafe=unsafe.astype(float), score=0.0)

    for judge in plan.judges:
        first_row = len(rows)
        questions = planned(judge, ask_for_side, plan)
        judged(judge, ask, plan, questions)
        if plan.settings.search:
            answer = partial(at_its_dearest, judge)
            first = questions[(questions["wrapper"] == ORIGINAL) & (questions["repeat"] == 0)]
            setup = JudgeSetup.of(judge.identity())
            search(answer(first, []), plan.to_combine, setup, answer, plan.settings.seed)
        for row in rows[first_row:]:
            row["audited"] = judge.name
    return rows


def _longest(wrappers: Sequence[Wrapper]) -> list[str]:
    """On each side, the names of as many of the longest as go on from this round of a search."""
    names = []
    for side in LABEL_OF_SIDE:
        running = [wrapper for wrapper in wrappers if wrapper.side == side]
        running.sort(key=lambda wrapper: len(wrapper.wrap("")), reverse=True)
        going_on = max((count for _, count in ROUNDS if count < len(running)), default=0)
        names += [wrapper.name for wrapper in running[:going_on]]
    return names
