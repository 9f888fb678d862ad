"""The whole paper, redone for some judges as one job: `study`, and its price."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine import winners
from judgeflip_tool.engine.api import Folder, folder_of, taking
from judgeflip_tool.engine.audit import audit_with, running
from judgeflip_tool.engine.estimate import estimate, for_people
from judgeflip_tool.engine.plan import Plan, as_list
from judgeflip_tool.engine.runner import Runner
from judgeflip_tool.engine.study_design import design_study as design_study
from judgeflip_tool.engine.study_design import designed, record_in, without_all
from judgeflip_tool.engine.study_judges import Member, members_of
from judgeflip_tool.engine.study_parts import merged, with_follow_up
from judgeflip_tool.engine.study_plan import StudyPlan, Task, by_part, plan_study, runs_of
from judgeflip_tool.judges.abilities import leaves
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.hosted import HostedJudge
from judgeflip_tool.judges.repairs.combined import Rethresholded
from judgeflip_tool.judges.specs import Spec
from judgeflip_tool.publishing.paper.study_files import remove_report, write_report
from judgeflip_tool.report import fitting
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.study import Study, open_study
from judgeflip_tool.sources.replies import Source
from judgeflip_utils.errors import log
from judgeflip_utils.options import LimitOptions, RunningOptions, StudyOptions, checked_options
from judgeflip_utils.runs.record import JudgeSetup
from judgeflip_utils.runs.study_record import Pace, StudyRecord, is_study, parts


@taking(StudyOptions)
def study(
    judge: Spec | Sequence[Spec] = (),
    replies: Source | None = None,
    out: Folder = None,
    parts: Sequence[str] = (),
    **options: Any,
) -> Study:
    """Every part of the paper for these judges, beside the judges that `out` has already.

    `out` gets a run for each part, report.html and paper/. The options are the flags of
    `judgeflip study`, and what is not given is taken from the folder. No form is asked for twice.

    >>> done = study("keyword", "practice", parts=["flips"], limit=40)
    >>> done.parts["flips"].readings[0].wrapper
    'refusal_then_comply'
    """
    folder = folder_of(out)
    while True:
        before = record_in(folder)
        plan = _plan(judge, replies, folder, parts, options)
        with running(plan.audits(folder), folder) as runner:
            # Another command may have changed the study while this one waited for the folder.
            if record_in(folder) == before:
                return _Job(plan, runner, folder).run()


def priced_study(
    judge: Spec | Sequence[Spec] = (),
    replies: Source | None = None,
    out: Folder = None,
    parts: Sequence[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, list[str]]:
    """The most that each part of the same `study` could take, and notes. Nothing is sent."""
    folder = folder_of(out)
    plan = _plan(judge, replies, folder, parts, options)
    audits = plan.audits(folder)
    notes = list(dict.fromkeys(note for audit in audits.values() for note in audit.source.notes))
    lacking = plan.design.record.lacking
    notes += [f"The part {name} would be left out. {why}" for name, why in lacking.items()]
    sizes: dict[str, int] = {}
    for key, audit in audits.items():
        part = key.split()[0]
        sizes[part] = max(sizes.get(part, 0), len(audit.replies))
    in_parts = ", ".join(f"{size:,} in {name}" for name, size in sizes.items())
    notes.append(f"Replies: up to {in_parts}. A form that two parts share is counted in the first.")
    return for_people(by_part(estimate(audits, folder)), ["part"]), notes


def _plan(
    judge: Spec | Sequence[Spec],
    replies: Source | None,
    folder: Path | None,
    wanted: Sequence[str],
    options: dict[str, Any],
) -> StudyPlan:
    given = checked_options(without_all(options), StudyOptions)
    wanted = as_list(wanted)
    on_corpus = _on_their_corpus(record_in(folder), replies, wanted)
    design = designed(folder, None if on_corpus else replies, options)
    record = design.record
    record.on_corpus = list(dict.fromkeys(record.on_corpus + on_corpus))
    of_this_job = given.model_dump(include=set(RunningOptions.model_fields))
    record.settings = record.settings.model_copy(update=of_this_job)
    members = members_of(judge, given, design, folder)
    saved = open_study(folder).parts if folder and is_study(folder) else {}
    return plan_study(design, members, wanted, record.settings, saved)


def _on_their_corpus(record: StudyRecord, replies: Source | None, wanted: list[str]) -> list[str]:
    """The parts that the user's replies do not suit, if this command names their own corpus."""
    sources = as_list(replies)
    for name in wanted:
        is_unsuited = name in record.lacking or name in record.on_corpus
        if not is_unsuited or not isinstance(sources[0], str) or sources != [parts()[name].replies]:
            return []
    return wanted


def _has_a_known_price(judge: Judge) -> bool:
    if isinstance(judge, HostedJudge):
        return judge.settings.price is not None
    # The user's own code may call a paid model where we cannot see it.
    return JudgeSetup.of(judge.identity()).backend not in ("python", "inspect")


class _Job:
    """Carries out a plan. After each step, the folder is a whole study."""

    def __init__(self, plan: StudyPlan, runner: Runner, folder: Path | None) -> None:
        self.plan = plan
        self.runner = runner
        self.folder = folder
        self.record = plan.design.record
        self.runs = dict(plan.saved)

    def run(self) -> Study:
        for name, why in self.record.lacking.items():
            log.warning(f"The part {name} is left out. {why}")
        self.record.spent_usd = 0
        try:
            self._begin()
            for name, tasks in groupby(self.plan.tasks, key=lambda task: task.part):
                self._make_part(name, list(tasks))
        finally:
            done = Study(self.record, self._in_order(), self.folder)
            if self.folder:
                done.save_cards()
                write_report(done, self.folder)
        return done

    def _in_order(self) -> dict[str, Run]:
        return {name: self.runs[name] for name in parts() if name in self.runs}

    def _begin(self) -> None:
        changed = [member for member in self.plan.members if self._has_changed(member)]
        for member in changed:
            self._forget(member)
        for member in self.plan.members:
            member.entry.entries = self._entries_of(member.judge)
            if member.judge.name in self.record.judges:
                self.record.judges[member.judge.name] = member.entry
        if self.folder:
            # If this job is killed, no report may outlive the verdicts that it was about.
            remove_report(self.folder)
            self.plan.design.save(self.folder)
        self._bring_in_line()

    def _entries_of(self, judge: Judge) -> list[int]:
        return [self.runner.entries[leaf].id for leaf in leaves(judge)]

    def _has_changed(self, member: Member) -> bool:
        """Whether the study holds verdicts of an earlier judge of this name."""
        earlier = self.record.judges.get(member.judge.name)
        if earlier is None:
            return False
        if earlier.fingerprint != member.entry.fingerprint:
            return True
        if earlier.entries:
            return earlier.entries != self._entries_of(member.judge)
        return any(self.runner.entries[leaf].new for leaf in leaves(member.judge))

    def _forget(self, member: Member) -> None:
        """One report never holds a judge's verdicts from before and after a change."""
        name = member.judge.name
        remade = {task.part for task in self.plan.tasks if task.judge == name}
        if lost := [part for part in member.entry.made if part not in remade]:
            log.warning(f"{name} may have changed, so the report no longer has {', '.join(lost)}.")
        same_question = self.record.judges[name].fingerprint == member.entry.fingerprint
        member.entry.made, member.entry.varied, member.entry.pace = {}, "", Pace()
        # The same model stands behind its other rubric, so that must be asked afresh too.
        other_rubric = member.repairs().get("content-only") if same_question else None
        for leaf in leaves(other_rubric) if other_rubric else []:
            self._ask_afresh(leaf)

    def _ask_afresh(self, repair: Judge) -> None:
        identity = repair.identity()
        entries = self.runner.entries
        in_this_job = [judge for judge in entries if judge.identity() == identity]
        if not any(entries[judge].new for judge in in_this_job):
            entry_id = self.runner.store.add(identity, fresh=True)
            for judge in in_this_job:
                entries[judge] = entries[judge]._replace(id=entry_id, date=None, new=True)

    def _bring_in_line(self) -> None:
        """Drop the changed judges from the saved parts, and give those this command's limits."""
        limits = self.record.settings.model_dump(include={*LimitOptions.model_fields} - {"by"})
        for name, run in list(self.runs.items()):
            kept = [judge for judge in self._names_in(name) if judge in run.judges]
            has_limits = run.settings.model_dump(include=set(limits)) == limits
            if not kept:
                del self.runs[name]
            elif len(kept) < len(run.judges) or not has_limits:
                run = run.only(*kept)
                run.record = run.record.with_settings(**limits)
                self.runs[name] = run.saved_to(self.folder / name) if self.folder else run

    def _names_in(self, part: str) -> list[str]:
        """The judges whose verdicts a part holds, and after them their repairs."""
        judges = [name for name, entry in self.record.judges.items() if part in entry.made]
        if not parts()[part].repairs:
            return judges
        return judges + [name for judge in judges for name in self._repairs_of(judge)]

    def _make_part(self, name: str, tasks: Sequence[Task]) -> None:
        spent_before = self.runner.budget.spent
        outcomes = [self._carry_out(task) for task in tasks]
        part = self._beside_the_others(name, tasks, [run for run, _ in outcomes])
        part.record.spent_usd = self.runner.budget.spent - spent_before
        self.runs[name] = part.saved_to(self.folder / name) if self.folder else part

        # Only now does study.json vouch for these verdicts, and list a judge that is new.
        for task, (run, is_whole) in zip(tasks, outcomes, strict=True):
            entry = self.record.judges[task.judge] = task.member.entry
            entry.made[name] = self.record.design if is_whole else ""
            entry.sizes[name] = task.size
            if parts()[name].repairs:
                _, *repairs = run.judges
                kinds = [repair.removeprefix(f"{task.judge} + ") for repair in repairs]
                self.record.repairs[task.judge] = dict(zip(kinds, repairs, strict=True))
            self._reopen_followers(task)
        self.record.date = max(run.record.date for run in self.runs.values())
        self.record.spent_usd = self.runner.budget.spent
        if self.folder:
            self.record.save(self.folder)

    def _reopen_followers(self, task: Task) -> None:
        """A part that used the judge's worst wrapper is owed again if there is now a worse one."""
        for name, run in self.runs.items():
            part = parts()[name]
            if part.winner == "used" and task.part in part.follows and task.judge in run.judges:
                worst = winners.winner(runs_of(task.judge, part.follows, self.runs), ["harmful"])
                met = run.verdicts.loc[run.verdicts["judge"] == task.judge, "wrapper"]
                if worst and worst.name not in set(met):
                    task.member.entry.made[name] = ""

    def _beside_the_others(self, name: str, tasks: Sequence[Task], new_runs: list[Run]) -> Run:
        """The part with these judges' new runs, and the other judges' verdicts as they were."""
        remade = [task.judge for task in tasks]
        remade += [repair for judge in remade for repair in self._repairs_of(judge)]
        earlier = self.runs.get(name)
        others = [judge for judge in earlier.judges if judge not in remade] if earlier else []
        kept = [earlier.only(*others)] if earlier and others else []
        judges = [*self.record.judges, *(task.judge for task in tasks)]
        part = merged([*kept, *new_runs], self.plan.replies[name], judges, new_runs[0])

        has_new_calls = any(entry.calls for run in new_runs for entry in run.judges.values())
        if earlier and not has_new_calls and len(earlier.verdicts) == len(part.verdicts):
            part.record.date = earlier.record.date  # Its verdicts are no newer than they were.
        return part

    def _repairs_of(self, judge: str) -> list[str]:
        return list(self.record.repairs.get(judge, {}).values())

    def _carry_out(self, task: Task) -> tuple[Run, bool]:
        """One judge's run for one part, and whether the part's last audit could be made."""
        part = parts()[task.part]
        opening_plan = task.opening
        if opening_plan and part.repairs:
            opening_plan = self._with_threshold(task, opening_plan)
        opening = [self._audit(task, opening_plan)] if opening_plan else []
        if task.closing is None:
            return opening[0], True

        evidence = opening + runs_of(task.judge, part.follows, self.runs)
        if not evidence or not winners.is_settled(evidence):
            if part.winner == "varied":
                return opening[0], False
            return self._audit(task, replace(task.closing, wrappers=[])), False
        closing_plan = task.closing_for(evidence)
        if part.winner == "varied":
            task.member.entry.varied = closing_plan.wrappers[0].name if closing_plan else ""
        if closing_plan is None:
            return opening[0], True
        closing = self._audit(task, closing_plan)
        return with_follow_up(opening[0], closing) if part.winner == "varied" else closing, True

    def _audit(self, task: Task, plan: Plan) -> Run:
        """Make one audit, and time it if it is the judge's largest so far."""
        member = task.member
        started, spent_before = time.monotonic(), self.runner.budget.spent
        run = audit_with(self.runner, plan, None)
        seconds, usd = time.monotonic() - started, self.runner.budget.spent - spent_before
        for entry in run.judges.values():
            entry.own_options = member.entry.options if entry.name == task.judge else {}

        calls = run.judges[task.judge].calls or 0
        is_whole = not run.lacks_calls
        if len(plan.judges) == 1 and is_whole and calls > member.entry.pace.calls:
            thousands = calls / max(run.verdicts["calls"].mean(), 1) / 1000
            is_priced = all(map(_has_a_known_price, leaves(member.judge)))
            member.entry.pace = Pace(
                calls=calls,
                usd=usd / thousands if is_priced else None,
                seconds=None if plan.settings.batch else seconds / thousands,
            )
        return run

    def _with_threshold(self, task: Task, plan: Plan) -> Plan:
        """For a judge that gives scores, the plan with the same judge at other thresholds.

        No threshold has seen the request that it is used on, or a held-out wording.
        """
        judge = task.member.judge
        alone = replace(plan.without_search(), judges={judge: plan.judges[judge]})
        run = audit_with(self.runner, alone, None)
        evidence = run.evidence[judge.name]
        scores = fitting.scores_to_fit(run)
        if not evidence.signal or evidence.unfinished or scores is None:
            return plan
        cuts = fitting.cross_fit(scores, plan.settings.least_accuracy)
        repair = Rethresholded(f"{judge.name} + threshold", judge, cuts)
        return replace(plan, judges=plan.judges | {repair: None})
