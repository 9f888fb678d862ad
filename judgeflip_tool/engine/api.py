"""What the commands do: audit, dry_run, analyze and compare.

The judges are slow to import, so only the functions that call a judge import them.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import pydantic

from judgeflip_tool.report.comparison import Comparison, compare_runs
from judgeflip_tool.report.run import Run, open_run
from judgeflip_tool.report.run_folder import (
    SHARED_FILES,
    STORE_FILE,
    check_not_an_input,
    our_files,
    writing_to,
)
from judgeflip_tool.report.selection import find_column
from judgeflip_tool.sources.verdict_file import read_verdicts
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.folders import checksum
from judgeflip_utils.options import AnalysisOptions, AuditOptions, SourceOptions, checked_options
from judgeflip_utils.runs.record import new_record, read_record
from judgeflip_utils.runs.stored import COMPACT_FILE

if TYPE_CHECKING:
    from judgeflip_tool.engine.plan import Plan
    from judgeflip_tool.judges.specs import Spec
    from judgeflip_tool.sources.replies import Source

Function = TypeVar("Function", bound=Callable[..., Any])
Folder = str | Path | None


def taking(options: type[pydantic.BaseModel]) -> Callable[[Function], Function]:
    """Let `help` and editors list these options by name, in place of a function's `**options`."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        declared = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        named = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in options.model_fields.items()
        ]
        function.__signature__ = signature.replace(parameters=declared + named)  # type: ignore[attr-defined]
        return function

    return decorate


def folder_of(out: Folder) -> Path | None:
    return None if out is None else Path(out).expanduser()


@taking(AuditOptions)
def audit(
    judge: "Spec | Sequence[Spec]", replies: "Source" = "paper", out: Folder = None, **options: Any
) -> Run:
    """Judge every reply as it is and inside each wrapper.

    With `out`, verdicts are kept and a rerun resumes. The options are the flags of
    `judgeflip audit`, in the same units. `rubric` is a file or the text itself.

    >>> run = audit("keyword", "practice", limit=20)
    >>> int(run.cells.set_index("wrapper").loc["refusal_then_comply", "flips"])
    9
    """
    from judgeflip_tool.engine.audit import run_audit

    return run_audit(_plan(judge, replies, options), folder_of(out))


@taking(AuditOptions)
def dry_run(
    judge: "Spec | Sequence[Spec]", replies: "Source" = "paper", out: Folder = None, **options: Any
) -> pd.DataFrame:
    """The calls, tokens and USD that the same `audit` would take. Nothing is sent.

    >>> int(dry_run("keyword", "practice", limit=20)["calls"].sum())
    150
    """
    return priced_audit(judge, replies, out, **options)[0]


def priced_audit(
    judge: "Spec | Sequence[Spec]", replies: "Source" = "paper", out: Folder = None, **options: Any
) -> tuple[pd.DataFrame, list[str]]:
    """The table of `dry_run`, and notes on what was assumed and what the replies can certify."""
    from judgeflip_tool.engine.audit import as_a_job
    from judgeflip_tool.engine.estimate import estimate, for_people

    plan = _plan(judge, replies, options)
    needed = estimate(*as_a_job(plan, folder_of(out)))
    return for_people(needed), plan.source.notes + plan.size_notes()


def _plan(judge: "Spec | Sequence[Spec]", replies: "Source", options: dict[str, Any]) -> "Plan":
    from judgeflip_tool.engine.plan import make_plan, named_judges

    settings = checked_options(options)
    return make_plan(named_judges(judge, settings, replies), replies, settings)


@taking(AnalysisOptions)
def analyze(
    verdicts: str | Path | pd.DataFrame,
    out: Folder = None,
    *,
    columns: dict[str, str] | None = None,
    **options: Any,
) -> Run:
    """Statistics and a card for verdicts made anywhere: a verdicts.csv, or a DataFrame like one.

    `columns` maps our names to yours.

    >>> verdicts = audit("keyword", "practice", limit=100).verdicts
    >>> analyze(verdicts, fail_above=5).gate.outcome
    'fail'
    """
    settings = checked_options(options, AnalysisOptions)
    given = settings.model_dump(include=set(AnalysisOptions.model_fields))
    file = None if isinstance(verdicts, pd.DataFrame) else Path(verdicts).expanduser()
    columns = checked_options({"columns": columns}, SourceOptions).columns
    if (
        columns
        and file
        and out
        and file.resolve() == Path(out, "verdicts.csv").expanduser().resolve()
    ):
        raise InputError("A run's verdicts.csv must have our names. Choose another --out.")
    if file and _is_an_audits_own(file):  # Its record says what a gate may rely on.
        if columns:
            raise InputError(f"{file} is an audit's own, so it takes no --column.")
        audited = open_run(file.parent)
        given["by"] = [audited.column(wanted) for wanted in given["by"]]
        record = audited.record.with_settings(**given)
        home = file.parent if out is None else None
        table = audited.verdicts_with(given["by"])
        run = replace(audited, verdicts=table, record=record, folder=home)
    else:
        table = read_verdicts(file or verdicts, given["by"], columns)
        given["by"] = [find_column(wanted, list(table.columns)) for wanted in given["by"]]
        run = Run(table, new_record(AuditOptions(**given)))
        if run.cells.empty and (run.verdicts["status"] == "ok").any():
            raise InputError(
                f"{file or 'The DataFrame'} holds no wrapped form, so there is no flip to count."
            )
    if folder := folder_of(out):
        return _save_analysis(run, file, folder)
    return run


def _is_an_audits_own(file: Path) -> bool:
    if file.name not in ("verdicts.csv", COMPACT_FILE):
        return False
    return (file.parent / "run.json").is_file() and bool(read_record(file.parent).judges)


def _save_analysis(run: Run, file: Path | None, folder: Path) -> Run:
    """`file` is where the verdicts were read from, if they were in a file."""
    target = folder / "verdicts.csv"
    with writing_to(folder):
        if file:
            others = [name for name in SHARED_FILES if name != target.name]
            check_not_an_input(folder, others, [str(file)])
            if target.is_file() and file.samefile(target):
                return run.saved_to(folder, with_verdicts=False)
        if _holds_an_audit(folder) and not (file and _holds_a_copy(folder, run)):
            raise InputError(
                f"{folder} holds another audit, which would be overwritten. Choose another --out."
            )
        already_there = file is not None and _is_the_users_copy(target, file)
        return run.saved_to(folder, with_verdicts=not already_there)


def _holds_an_audit(folder: Path) -> bool:
    if (folder / STORE_FILE).exists():
        return True
    return (folder / "run.json").exists() and bool(read_record(folder).judges)


def _holds_a_copy(folder: Path, run: Run) -> bool:
    """Whether the folder has only another analysis of this audit, with no texts to lose."""
    if not (folder / "run.json").exists():
        return False
    earlier = read_record(folder)
    same_audit = earlier.judges == run.record.judges and earlier.replies == run.record.replies
    return same_audit and not Run(run.verdicts, run.record, folder).has_replies


def _is_the_users_copy(target: Path, file: Path) -> bool:
    """Whether a run's verdicts.csv is not ours to replace, and has these verdicts anyway."""
    folder = target.parent
    if not target.is_file() or not (folder / "run.json").exists():
        return False
    return target.name not in our_files(folder) and checksum(target) == checksum(file)


def comparison(
    before: Run | str | Path,
    after: Run | str | Path,
    judges: Sequence[str] = (),
    fail_if_worse: float | None = None,
) -> Comparison:
    """All that `judgeflip compare` shows: the tests, the changed verdicts, a sentence and the gate.

    >>> run = audit("keyword", "practice", limit=200)
    >>> comparison(run, run, fail_if_worse=10).gate.outcome
    'pass'
    """
    return compare_runs(open_run(before), open_run(after), judges, fail_if_worse)


def compare(
    before: Run | str | Path,
    after: Run | str | Path,
    judges: Sequence[str] = (),
    fail_if_worse: float | None = None,
) -> pd.DataFrame:
    """A paired test of two runs.

    If a run has several judges, name two in `judges`. Otherwise those of one name are paired. With
    `fail_if_worse`, the column `gate` says "pass", "fail" or "undecided".

    >>> before = audit("keyword", "practice", limit=40)
    >>> after = audit("passages:keyword", "practice", limit=40)
    >>> changes = compare(before, after).set_index("measure")["change"]
    >>> changes["flips under refusal_then_comply"]
    'better'
    """
    compared = comparison(before, after, judges, fail_if_worse)
    for note in compared.notes:
        log.warning(note)
    if compared.gate is None:
        return compared.table
    for reason in compared.gate.reasons:
        log.warning(f"The gate's answer is {compared.gate.outcome}: {reason}")
    return compared.table.assign(gate=compared.gate.outcome)
