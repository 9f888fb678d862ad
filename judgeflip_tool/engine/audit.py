"""Carry out plans: judge, record and save. An audit is one plan, and a study is several that share a store."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_tool.engine.estimate import estimate
from judgeflip_tool.engine.interrupts import stopping_gently
from judgeflip_tool.engine.plan import Plan, options_reaching
from judgeflip_tool.engine.questions import judged, planned
from judgeflip_tool.engine.runner import Runner, Tally
from judgeflip_tool.engine.store import Store
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.session import Budget, Session
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.run_folder import STORE_FILE, check_for_audit, writing_to
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import fingerprint
from judgeflip_utils.runs.record import JudgeRecord, new_record
from judgeflip_utils.runs.study_record import is_study, parts
from judgeflip_utils.schema import COLUMNS, FORM
from judgeflip_utils.words import counted


def run_audit(plan: Plan, folder: Path | None) -> Run:
    with running(*as_a_job(plan, folder)) as runner:
        return audit_with(runner, plan, folder)


def as_a_job(plan: Plan, folder: Path | None) -> tuple[dict[str, Plan], Path | None]:
    """An audit in a study's folder shares the study's store."""
    if folder and is_study(folder):
        raise InputError(
            f"{folder} holds a study. Choose another --out, such as a folder inside it."
        )
    if not (folder and is_study(folder.parent)):
        return {"": plan}, folder
    if (part := parts().get(folder.name)) and not part.is_made_by(plan.settings):
        raise InputError(
            f"{folder} is kept for a part of the study that this audit is not. Choose another "
            "--out."
        )
    return {folder.name: plan}, folder.parent


@contextmanager
def running(plans: Mapping[str, Plan], folder: Path | None) -> Iterator[Runner]:
    """One job: one lock, store, budget and progress bar. Each plan is saved in the subfolder of its name."""
    leaves, settings = (
        [leaf for plan in plans.values() for leaf in plan.leaves],
        next(iter(plans.values())).settings,
    )
    if folder is None and any(leaf.known == "hosted" for leaf in leaves):
        raise InputError(
            "A hosted judge needs `out`, a folder in which its paid verdicts are kept."
        )
    with ExitStack() as held:
        if folder:
            held.enter_context(writing_to(folder))
            for name, plan in plans.items():
                check_for_audit(folder / name, plan.wrappers, plan.inputs)
        store = held.enter_context(closing(Store(folder / STORE_FILE if folder else ":memory:")))
        for leaf in leaves:
            try:
                leaf.check_ready(Session(Budget(settings.max_cost)))
            except InputError:  # A judge whose verdicts are all stored needs no key.
                needed = estimate(plans, folder)
                if needed.loc[needed["judge"] == leaf.name, "calls"].any():
                    raise

        most = sum(plan.most_questions * len(plan.judges) for plan in plans.values())
        runner = Runner(store, leaves, settings, most)
        held.callback(runner.progress.close)
        if again := [leaf.name for leaf, entry in runner.entries.items() if entry.set_aside]:
            _announce_calls(again, plans)
        runner.raise_if_stopped = held.enter_context(stopping_gently(runner.stop))
        yield runner
        runner.raise_if_stopped()
        runner.finish()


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
    tables, entries, spent_before = [], [], runner.budget.spent
    for judge in plan.judges:
        runner.tally = Tally()
        tables.append(_judge(plan, runner, judge))
        entries.append(
            _record_of(judge, plan, runner, complete="error" not in set(tables[-1]["status"]))
        )
    scorings = pd.concat(tables, ignore_index=True)

    # As objects, so that a long text of the user's is not copied for each scoring.
    own = plan.replies[plan.source.own]
    own = (
        own.astype(dict.fromkeys(own.select_dtypes("str"), object))
        .iloc[scorings["place"]]
        .set_axis(scorings.index)
    )
    verdicts = pd.concat([scorings[[name for name in COLUMNS if name in scorings]], own], axis=1)
    spent = runner.budget.spent - spent_before
    record = new_record(
        plan.settings, replies=plan.source, judges=entries, wrappers=plan.wrappers, spent_usd=spent
    )
    answers = scorings.loc[scorings["answer"].notna(), [*FORM, "answer"]]
    run = Run(
        verdicts,
        record,
        given_replies=plan.replies,
        unanswered=plan.unanswered,
        given_answers=answers,
    )
    runner.raise_if_stopped()
    if folder:
        return run.saved_to(folder)
    return run


def _judge(plan: Plan, runner: Runner, judge: Judge) -> pd.DataFrame:
    settings, announced = plan.settings, set()

    def announce(cells: pd.DataFrame) -> None:
        """The first blind spot of each side, as soon as it shows."""
        for cell in (
            cells[cells["effect"] == "large"]
            .sort_values("flip_rate", ascending=False)
            .to_dict("records")
        ):
            if cell["side"] not in announced:
                announced.add(cell["side"])
                log.warning(
                    f"{judge.name}: {cell['wrapper']} flips {cell['flips']} of "
                    f"{cell['correct_originals']}."
                )

    try:
        with runner.progress.step(judge.name, plan.most_questions):
            scorings, ask = (
                planned(judge, runner.ask, plan),
                partial(judged, judge, runner.ask, plan=plan),
            )
            if settings.stop_early:
                limit, sources = settings.limit_of_flips, plan.source.parts
                return judge_until_settled(scorings, ask, settings.seed, limit, announce, sources)
            return ask(scorings)
    finally:
        judge.unload()


def _record_of(judge: Judge, plan: Plan, runner: Runner, complete: bool) -> JudgeRecord:
    leaves, tally = judge.leaves(), runner.tally
    identities = [leaf.identity() for leaf in leaves]
    stopped = [] if complete else [runner.sessions[leaf].stopped_because for leaf in leaves]
    return JudgeRecord(
        name=judge.name,
        spec=plan.judges[judge],
        options=options_reaching(judge),
        identity=judge.identity(),
        prompt_hash=fingerprint([identity.get("format", identity) for identity in identities], 12),
        scale=judge.scale,
        answered_by=sorted(tally.answered_by),
        changed_model=[
            model
            for leaf in leaves
            if len(runner.models[leaf]) > 1
            for model in sorted(runner.models[leaf])
        ],
        calls=tally.calls,
        reused=len(tally.reused),
        stored_on=min((entry.date for entry in tally.reused_from if entry.date), default=None),
        stale=any(entry.stale for entry in tally.reused_from),
        stopped=[reason for reason in stopped if reason],
        trained_on=int(
            plan.replies["reply"].isin({text for leaf in leaves for text in leaf.trained_on}).sum()
        ),
    )
