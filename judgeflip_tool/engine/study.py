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
from judgeflip_tool.engine.plan import Plan
from judgeflip_tool.engine.retuning import scores_to_fit
from judgeflip_tool.engine.runner import Runner
from judgeflip_tool.engine.study_plan import StudyPlan, plan_study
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

_WRITTEN = (
    ".judgeflip-study.json"  # What was written beside the parts, so that nothing else is replaced.
)


@taking(StudyOptions)
def study(
    judge: Spec | Sequence[Spec],
    replies: Source | None = None,
    out: Folder = None,
    parts: Sequence[str] = (),
    **options: Any,
) -> Study:
    """Every part of the paper for these judges. `out` gets a run for each part, report.html and paper/.

    The options are the flags of `judgeflip study`. A rerun resumes, and asks for no form twice.

    >>> found = study("keyword", "practice", parts=["flips"], limit=40)
    >>> found.parts["flips"].readings[0].wrapper
    'refusal_then_comply'
    """
    plan, folder = _plan(judge, replies, parts, options), folder_of(out)
    if folder and (folder / "run.json").exists():
        raise InputError(f"{folder} holds a single run. Choose another --out.")
    with running(plan.plans, folder) as runner:
        found = _begun(plan, runner, folder)
        for name, part in plan.plans.items():
            if name == "repairs":
                part = _with_thresholds(plan, part, runner)
                found.record.repairs = {
                    judge.name: {kind: repair.name for kind, repair in own.items()}
                    for judge, own in plan.repairs.items()
                }
            found.parts[name] = audit_with(runner, part, folder / name if folder else None)
            found.record.done, found.record.spent_usd = list(found.parts), runner.budget.spent
            if folder:
                found.record.save(folder)
    if folder:
        files = {f"paper/{name}": content for name, content in paper_files(found).items()}
        _replace_report(
            folder, files | {"report.html": found.page().encode(errors="backslashreplace")}
        )
    return found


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


def _begun(plan: StudyPlan, runner: Runner, folder: Path | None) -> Study:
    """A study with none of this job's parts yet. Other parts in the folder stay in it if their judges are the same."""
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
    kept, lacking = dict[str, Run](), plan.lacking
    if folder and is_study(folder):
        earlier = read_study_record(folder)
        others = [name for name in earlier.done if name not in plan.plans]
        asks_again = any(
            runner.entries[leaf].new for judge in plan.judges for leaf in judge.leaves()
        )
        if others and earlier.judges == judges and not asks_again:
            kept = {name: run for name, run in open_study(folder).parts.items() if name in others}
            record.repairs, lacking = earlier.repairs, earlier.lacking | lacking
        elif others:
            log.warning(
                f"The report no longer has {', '.join(others)}: the judges may have changed since. Name those parts "
                "too, and they are made again."
            )
    record.done = list(kept)
    record.lacking = {
        name: why for name, why in lacking.items() if name not in kept and name not in plan.plans
    }
    for name, why in record.lacking.items():
        log.warning(f"The part {name} is left out. {why}")
    if folder:
        _replace_report(
            folder, {}
        )  # If this job is cut short, no report outlives the verdicts that it was about.
        record.save(folder)
    return Study(record, kept, folder)


def _with_thresholds(plan: StudyPlan, part: Plan, runner: Runner) -> Plan:
    """Each judge with scores gains a repair whose thresholds have seen neither the request nor a held-out wording."""
    scored = audit_with(runner, replace(part, judges=plan.judges), None)
    most = part.settings.max_false_alarms
    judges = dict(part.judges)
    for judge in plan.judges:
        evidence, scores = scored.evidence[judge.name], scores_to_fit(scored.only(judge.name))
        if evidence.signal and not evidence.unfinished and scores is not None:
            cuts = fitting.cross_fit(scores, most / 100 if most else None)
            repair = plan.repairs[judge]["threshold"] = Rethresholded(
                f"{judge.name} + threshold", judge, cuts
            )
            judges[repair] = None
    return replace(part, judges=judges)
