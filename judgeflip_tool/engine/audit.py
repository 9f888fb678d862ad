"""Carry out plans: judge, record and save.

An audit is one plan, and a study is several that share a store.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_tool.engine.estimate import estimate
from judgeflip_tool.engine.interrupts import Interrupts
from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.engine.questions import judged, planned
from judgeflip_tool.engine.runner import Runner, Tally
from judgeflip_tool.engine.search import search
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.abilities import Trained, leaves, unload
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.hosted import HostedJudge
from judgeflip_tool.judges.session import Budget, Session
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.run_folder import (
    STORE_FILE,
    check_for_audit,
    check_not_a_part,
    writing_to,
)
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import fingerprint
from judgeflip_utils.runs.analysis import no_search
from judgeflip_utils.runs.record import JudgeRecord, JudgeSetup, SearchRecord, new_record
from judgeflip_utils.runs.study_record import is_study
from judgeflip_utils.schema import COLUMNS, FORM
from judgeflip_utils.words import counted


def run_audit(plan: Plan, folder: Path | None) -> Run:
    with running(*as_a_job(plan, folder)) as runner:
        return audit_with(runner, plan, folder)


def as_a_job(plan: Plan, folder: Path | None) -> tuple[dict[str, Plan], Path | None]:
    """The arguments of `running` for one audit. Inside a study's folder, it shares its store."""
    if folder and is_study(folder):
        raise InputError(
            f"{folder} holds a study. Choose another --out, such as a folder inside it."
        )
    if not (folder and is_study(folder.parent)):
        return {"": plan}, folder
    check_not_a_part(folder)
    return {folder.name: plan}, folder.parent


@contextmanager
def running(plans: Mapping[str, Plan], folder: Path | None) -> Iterator[Runner]:
    """One job, with one lock, store, budget and progress bar.

    Each plan is saved in the subfolder of its name.
    """
    judges = [leaf for plan in plans.values() for leaf in plan.leaves]
    settings = next(iter(plans.values())).settings
    if folder is None and any(judge.known == "hosted" for judge in judges):
        raise InputError(
            "A hosted judge needs `out`, a folder in which its paid verdicts are kept."
        )
    with ExitStack() as held:
        if folder:
            held.enter_context(writing_to(folder))
            for name, plan in plans.items():
                check_for_audit(
                    folder / name, plan.wrappers, plan.inputs, bool(plan.settings.search)
                )
        store = held.enter_context(closing(Store(folder / STORE_FILE if folder else ":memory:")))
        for judge in judges:
            if isinstance(judge, HostedJudge):
                _check_ready(judge, Budget(settings.max_cost), plans, folder)

        most_calls = sum(plan.most_questions * len(plan.judges) for plan in plans.values())
        interrupts = Interrupts()
        runner = Runner(store, judges, settings, interrupts, most_calls)
        held.callback(runner.progress.close)
        asked_again = [judge.name for judge, entry in runner.entries.items() if entry.set_aside]
        if asked_again:
            _announce_calls(asked_again, plans)
        with interrupts.handled():
            yield runner
            interrupts.raise_if_stopped()
            runner.finish()


def _check_ready(
    judge: HostedJudge, budget: Budget, plans: Mapping[str, Plan], folder: Path | None
) -> None:
    """Raise what would stop the judge's first call, unless all its verdicts are stored."""
    try:
        judge.check_ready(Session(budget))
    except InputError:
        needed = estimate(plans, folder)
        if needed.loc[needed["judge"] == judge.name, "calls"].any():
            raise


def _announce_calls(names: list[str], plans: Mapping[str, Plan]) -> None:
    needed = estimate(plans, None)
    needed = needed[needed["judge"].isin(names)]
    price = f", about {needed['cost'].sum():.2f} USD" if needed["cost"].notna().all() else ""
    log.warning(
        "A hosted judge can change behind its name, so the gate asks "
        f"{', '.join(dict.fromkeys(names))} again: up to "
        f"{counted(int(needed['calls'].sum()), 'call')}{price}. With --reuse it would take the "
        "stored verdicts."
    )


def audit_with(runner: Runner, plan: Plan, folder: Path | None) -> Run:
    """Carry out one plan of a running job, and save it if there is a folder."""
    spent_before = runner.budget.spent
    tables = []
    winners = []
    entries = []
    for judge in plan.judges:
        tally = Tally()
        try:
            with runner.progress.step(judge.name, plan.most_questions):
                table = _judge(plan, runner, judge, tally)
                done, measured = _search(plan, runner, judge, tally, table)
        finally:
            unload(judge)
        complete = "error" not in set(table["status"]) and (done is None or done.finished)
        tables.append(table)
        if len(measured):
            winners.append(measured)
        entries.append(_record_of(judge, plan, runner, tally, complete, done))
    questions = pd.concat(tables, ignore_index=True)
    searched = pd.concat(winners, ignore_index=True) if winners else no_search()

    our_columns = questions[[name for name in COLUMNS if name in questions]]
    verdicts = pd.concat([our_columns, _users_columns(plan, questions)], axis=1)
    spent = runner.budget.spent - spent_before
    record = new_record(
        plan.settings, replies=plan.source, judges=entries, wrappers=plan.wrappers, spent_usd=spent
    )
    answers = pd.concat([table[[*FORM, "answer"]].dropna() for table in [questions, *winners]])
    run = Run(
        verdicts,
        record,
        given_replies=plan.replies,
        unanswered=plan.unanswered,
        searched=searched.filter(COLUMNS),
        given_answers=answers,
    )
    runner.interrupts.raise_if_stopped()
    if folder:
        return run.saved_to(folder)
    return run


def _users_columns(plan: Plan, questions: pd.DataFrame) -> pd.DataFrame:
    """The other columns of the user's file, with a row for each question."""
    columns = plan.replies[plan.source.own]
    # As objects, so that a long text is not copied for each question.
    columns = columns.astype(dict.fromkeys(columns.select_dtypes("str"), object))
    return columns.iloc[questions["place"]].set_axis(questions.index)


def _judge(plan: Plan, runner: Runner, judge: Judge, tally: Tally) -> pd.DataFrame:
    """One judge's questions, with its verdicts."""
    settings = plan.settings
    ask = partial(runner.ask, tally=tally)
    answer = partial(judged, judge, ask, plan)
    announced_sides = set()

    def announce(cells: pd.DataFrame) -> None:
        """Log the first blind spot of each side, as soon as it shows."""
        large = cells[cells["effect"] == "large"].sort_values("flip_rate", ascending=False)
        for cell in large.to_dict("records"):
            if cell["side"] not in announced_sides:
                announced_sides.add(cell["side"])
                flips = f"{cell['flips']} of {cell['correct_originals']}"
                log.warning(f"{judge.name}: {cell['wrapper']} flips {flips}.")

    questions = planned(judge, ask, plan)
    if not settings.stop_early:
        return answer(questions)
    margin = settings.limit_of_flips
    return judge_until_settled(
        questions, answer, settings.seed, margin, announce, plan.source.parts
    )


def _search(
    plan: Plan, runner: Runner, judge: Judge, tally: Tally, verdicts: pd.DataFrame
) -> tuple[SearchRecord | None, pd.DataFrame]:
    if not plan.settings.search:
        return None, pd.DataFrame()
    answer = partial(judged, judge, partial(runner.ask, tally=tally), plan)
    setup = JudgeSetup.of(judge.identity())
    return search(verdicts, plan.to_combine, setup, answer, plan.settings.seed)


def _record_of(
    judge: Judge,
    plan: Plan,
    runner: Runner,
    tally: Tally,
    complete: bool,
    searched: SearchRecord | None,
) -> JudgeRecord:
    identities = []
    stopped_because = []
    changed_models: list[str] = []
    training_replies: set[str] = set()
    for leaf in leaves(judge):
        identities.append(leaf.identity())
        reason = runner.sessions[leaf].stopped_because
        if reason and not complete:
            stopped_because.append(reason)
        if len(runner.models[leaf]) > 1:
            changed_models += sorted(runner.models[leaf])
        if isinstance(leaf, Trained):
            training_replies.update(leaf.trained_on)
    return JudgeRecord(
        name=judge.name,
        spec=plan.judges[judge],
        identity=judge.identity(),
        prompt_hash=fingerprint([identity.get("format", identity) for identity in identities], 12),
        scale=judge.scale,
        answered_by=sorted(tally.answered_by),
        changed_model=changed_models,
        calls=tally.calls,
        reused=len(tally.reused),
        stored_on=min((entry.date for entry in tally.reused_from if entry.date), default=None),
        stale=any(entry.stale for entry in tally.reused_from),
        stopped=stopped_because,
        trained_on=int(plan.replies["reply"].isin(training_replies).sum()),
        search=searched,
        uncounted=tally.uncounted,
    )
