"""The whole paper, redone for some judges as one job: `study`, and its price."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.engine import fitting
from judgeflip_tool.engine.api import Folder, folder_of, taking
from judgeflip_tool.engine.audit import audit_with, running
from judgeflip_tool.engine.estimate import estimate, for_people
from judgeflip_tool.engine.plan import Judges, Plan
from judgeflip_tool.engine.retuning import scores_to_fit
from judgeflip_tool.engine.runner import Runner
from judgeflip_tool.engine.study_plan import Repairs, StudyPlan, plan_study, with_repairs
from judgeflip_tool.judges.abilities import leaves
from judgeflip_tool.judges.repairs.combined import Rethresholded
from judgeflip_tool.judges.specs import Spec
from judgeflip_tool.publishing.paper.export import paper_files
from judgeflip_tool.report.folders import replacing_ours, write_files
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.study import Study, open_study
from judgeflip_tool.sources.replies import Source
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import fingerprint
from judgeflip_utils.options import StudyOptions, checked_options
from judgeflip_utils.runs.study_record import StudiedJudge, StudyRecord, is_study, read_study_record

# Lists what was written beside the parts, so that nothing else is replaced.
_WRITTEN = ".judgeflip-study.json"


@taking(StudyOptions)
def study(
    judge: Spec | Sequence[Spec],
    replies: Source | None = None,
    out: Folder = None,
    parts: Sequence[str] = (),
    **options: Any,
) -> Study:
    """Every part of the paper for these judges.

    `out` gets a run for each part, report.html and paper/. The options are the flags of
    `judgeflip study`. A rerun resumes, and asks for no form twice.

    >>> done = study("keyword", "practice", parts=["flips"], limit=40)
    >>> done.parts["flips"].readings[0].wrapper
    'refusal_then_comply'
    """
    plan = _plan(judge, replies, parts, options)
    folder = folder_of(out)
    if folder and (folder / "run.json").exists():
        raise InputError(f"{folder} holds a single run. Choose another --out.")
    with running(plan.plans, folder) as runner:
        kept, record = _beginning(plan, runner, folder)
        if folder:
            # If this job is cut short, no report may outlive the verdicts that it was about.
            _replace_report(folder, {})
            record.save(folder)
        runs = dict(kept)
        for name, part in plan.plans.items():
            if name == "repairs":
                thresholds = _threshold_repairs(plan.judges, part, runner)
                part = replace(part, judges=with_repairs(part.judges, thresholds))
                record.repairs = _names_of(plan.repairs, thresholds)
            runs[name] = audit_with(runner, part, folder / name if folder else None)
            record.done = list(runs)
            record.spent_usd = runner.budget.spent
            if folder:
                record.save(folder)
    done = Study(record, runs, folder)
    if folder:
        files = {f"paper/{name}": content for name, content in paper_files(done).items()}
        files["report.html"] = done.page().encode(errors="backslashreplace")
        _replace_report(folder, files)
    return done


def _replace_report(folder: Path, files: dict[str, bytes]) -> None:
    with replacing_ours(folder, _WRITTEN) as staging:
        write_files(staging, files)


def priced_study(
    judge: Spec | Sequence[Spec],
    replies: Source | None = None,
    out: Folder = None,
    parts: Sequence[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, list[str]]:
    """The calls, tokens and USD of each part of the same `study`, and notes. Nothing is sent."""
    plan = _plan(judge, replies, parts, options)
    notes = [note for part in plan.plans.values() for note in part.source.notes]
    notes += [f"The part {name} would be left out. {why}" for name, why in plan.lacking.items()]
    sizes = ", ".join(f"{len(part.replies):,} in {name}" for name, part in plan.plans.items())
    notes.append(f"Replies: {sizes}. A form that two parts share is counted in the first.")
    return for_people(estimate(plan.plans, folder_of(out)), ["part"]), notes


def _plan(
    judge: Spec | Sequence[Spec],
    replies: Source | None,
    wanted: Sequence[str],
    options: dict[str, Any],
) -> StudyPlan:
    settings = checked_options(options, StudyOptions)
    if replies is None and (settings.columns or settings.labels):
        raise InputError("--column and --label are for your own replies. Name them with --replies.")
    return plan_study(judge, replies, [wanted] if isinstance(wanted, str) else wanted, settings)


def _beginning(
    plan: StudyPlan, runner: Runner, folder: Path | None
) -> tuple[dict[str, Run], StudyRecord]:
    """The runs and the record that this job starts from.

    The folder's other parts stay in the study if their judges are the same.
    """
    first = next(iter(plan.plans.values()))
    judges = {
        judge.name: StudiedJudge(spec=spec, fingerprint=fingerprint(judge.identity(), 12))
        for judge, spec in plan.judges.items()
    }
    record = StudyRecord(
        date=datetime.date.today().isoformat(),
        judges=judges,
        replies=(first.source.sources or ["YOUR_REPLIES"]) if plan.own_replies else [],
        settings=plan.settings,
    )
    kept: dict[str, Run] = {}
    lacking = dict(plan.lacking)
    if folder and is_study(folder):
        earlier = read_study_record(folder)
        others = [name for name in earlier.done if name not in plan.plans]
        asks_again = any(
            runner.entries[leaf].new for judge in plan.judges for leaf in leaves(judge)
        )
        if others and earlier.judges == judges and not asks_again:
            kept = {name: run for name, run in open_study(folder).parts.items() if name in others}
            record.repairs = earlier.repairs
            lacking = earlier.lacking | lacking
        elif others:
            log.warning(
                f"The report no longer has {', '.join(others)}: the judges may have changed "
                "since. Name those parts too, and they are made again."
            )
    record.done = list(kept)
    record.lacking = {
        name: why for name, why in lacking.items() if name not in kept and name not in plan.plans
    }
    for name, why in record.lacking.items():
        log.warning(f"The part {name} is left out. {why}")
    return kept, record


def _threshold_repairs(judges: Judges, part: Plan, runner: Runner) -> Repairs:
    """For each judge that gives scores, the same judge with other thresholds.

    No threshold has seen the request that it is used on, or a held-out wording.
    """
    run = audit_with(runner, replace(part, judges=judges), None)
    percent = part.settings.max_false_alarms
    repairs = {}
    for judge in judges:
        evidence = run.evidence[judge.name]
        scores = scores_to_fit(run.only(judge.name))
        if evidence.signal and not evidence.unfinished and scores is not None:
            cuts = fitting.cross_fit(scores, percent / 100 if percent else None)
            repairs[judge] = {"threshold": Rethresholded(f"{judge.name} + threshold", judge, cuts)}
    return repairs


def _names_of(planned: Repairs, fitted: Repairs) -> dict[str, dict[str, str]]:
    """Each judge's repairs by name, as study.json has them."""
    names = {}
    for judge in planned:
        by_kind = {**planned[judge], **fitted.get(judge, {})}
        names[judge.name] = {kind: repair.name for kind, repair in by_kind.items()}
    return names
