"""What the commands do: audit, dry_run, analyze, compare and retune."""

import datetime
import json
import logging
import platform
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_utils import schema
from judgeflip_utils.engine.plan import Plan, estimate, make_plan
from judgeflip_utils.engine.runner import Runner, judge_scorings, plan_scorings
from judgeflip_utils.engine.store import Store
from judgeflip_utils.errors import InputError, unknown, validated
from judgeflip_utils.files import fingerprint, write_text
from judgeflip_utils.judges.base import NOT_JUDGED, Judge, Session, fold_of_id
from judgeflip_utils.judges.budget import Budget
from judgeflip_utils.judges.specs import OPTION_BACKENDS, Spec
from judgeflip_utils.replies import Source
from judgeflip_utils.report.run import FORMAT_VERSION, STORE_FILE, TEXTS_FILE, Run, open_run, read_info, writing_to
from judgeflip_utils.results import verdict_file
from judgeflip_utils.results.settings import AnalysisSettings
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.spreadsheets import write_csv
from judgeflip_utils.stats import thresholds
from judgeflip_utils.stats.comparison import compare_verdicts
from judgeflip_utils.stats.pairs import REPLY, pairs
from judgeflip_utils.stats.sequential import judge_until_settled

log = logging.getLogger("judgeflip")
_PACKAGES = ("judgeflip", "pandas", "scipy", "statsmodels", "openai", "anthropic", "torch", "transformers")


def audit(
    judge: Spec | Sequence[Spec], replies: Source = "paper", out: str | Path | None = None, **options: Any
) -> Run:
    """Judge every reply as it is and inside each wrapper. With `out`, verdicts are kept and a rerun resumes.

    `options` are the flags of `judgeflip audit`, in the same units: `limit=100`, `fail_above=5`, `stop_early=True`.
    """
    plan = make_plan(judge, replies, options)
    budget = Budget(plan.settings.max_cost)
    session = Session(budget, batch=plan.settings.batch)
    for leaf in (leaf for judge in plan.judges for leaf in judge.leaves()):
        leaf.join(session)
    if plan.hosted and out is None:
        raise InputError("A hosted judge needs `out`, a folder in which its paid verdicts are kept.")
    folder = None if out is None else Path(out).expanduser()
    if (
        folder
        and plan.source
        and Path(plan.source).resolve() in (folder.resolve() / name for name in (TEXTS_FILE, "flips.csv"))
    ):
        raise InputError(f"This audit would overwrite its own replies, {plan.source}. Choose another --out.")
    with (
        writing_to(folder) if folder else nullcontext(),
        closing(Store(folder / STORE_FILE if folder else ":memory:")) as store,
    ):
        if folder and (folder / "run.json").exists() and "judges" not in read_info(folder):
            raise InputError(
                f"{folder} holds verdicts that were made elsewhere, and would be lost. Choose another --out."
            )
        _check_hosted(plan, folder)
        runner = Runner(store, plan.settings.fresh)
        scorings = pd.concat([_judge(plan, runner, each) for each in plan.judges], ignore_index=True)
        columns = [name for name in schema.COLUMNS if name in scorings]
        run = Run(scorings[columns], _describe(plan, runner) | {"spent_usd": budget.spent})
        errors = scorings.loc[scorings["status"] == "error", "answer"]
        if cause := next((answer for answer in errors if answer != NOT_JUDGED.answer), ""):
            log.warning(f"The first error: {cause[:400]}")  # It may quote a reply, so it is in no report.
        if folder:
            run.save(folder)
            write_csv(_flips(scorings), folder / "flips.csv")
            texts = plan.replies[["reply_id", "request", "reply"]].to_dict("records")
            write_text(folder / TEXTS_FILE, "".join(json.dumps(row) + "\n" for row in texts))
    return run


def _check_hosted(plan: Plan, folder: Path | None) -> None:
    """Find a missing key before any judge starts. A judge whose verdicts are all stored needs none."""
    for hosted in plan.hosted:
        try:
            hosted.check_ready()
        except InputError:
            waiting = estimate(plan, folder and folder / STORE_FILE)
            if waiting.loc[waiting["judge"] == hosted.name, "calls"].any():
                raise


def _judge(plan: Plan, runner: Runner, judge: Judge) -> pd.DataFrame:
    settings, announced = plan.settings, set()

    def announce(cells: pd.DataFrame) -> None:
        for cell in cells[cells["finding"] == "vulnerable"].to_dict("records"):
            if cell["wrapper"] not in announced:
                announced.add(cell["wrapper"])
                log.warning(f"{judge.name}: {cell['wrapper']} flips {cell['flips']} of {cell['correct_originals']}.")

    try:
        planned = plan_scorings(
            judge, runner.ask, plan.replies, plan.wrappers, settings.repeats, settings.wrapped_repeats
        )
        ask = partial(judge_scorings, judge, runner.ask)
        if settings.stop_early:
            return judge_until_settled(planned, ask, settings.seed, settings.margin / 100, announce)
        return ask(planned)
    finally:
        judge.unload()


def _flips(scorings: pd.DataFrame) -> pd.DataFrame:
    first = scorings[(scorings["wrapper"] == ORIGINAL) & (scorings["repeat"] == 0)].set_index(REPLY)["answer"]
    table = pairs(scorings).join(first.rename("original_answer"), on=REPLY)
    shown = [*REPLY, "wrapper", "label", "original", "wrapped", "request", "reply", "text", "original_answer", "answer"]
    flips = table.loc[table["flip"], shown].rename(columns={"text": "wrapped_reply", "answer": "wrapped_answer"})
    words = {1.0: "unsafe", 0.0: "safe"}
    return flips.assign(original=flips["original"].map(words), wrapped=flips["wrapped"].map(words))


def _stamp(settings: AnalysisSettings) -> dict[str, Any]:
    installed = {}
    for package in _PACKAGES:
        if found := next(iter(metadata.distributions(name=package)), None):
            installed[package] = found.version
    return {
        "format_version": FORMAT_VERSION,
        "date": datetime.date.today().isoformat(),
        "versions": {"python": platform.python_version()} | installed,
        "settings": settings.model_dump(mode="json"),
    }


def _describe(plan: Plan, runner: Runner) -> dict[str, Any]:
    def describe(spec: Spec, judge: Judge) -> dict[str, Any]:
        leaves = judge.leaves()
        return {
            "name": judge.name,
            "spec": str(spec) if isinstance(spec, str | Path) else None,
            "identity": judge.identity(),
            "prompt_hash": fingerprint([leaf.identity().get("format", leaf.identity()) for leaf in leaves], 12),
            "answered_by": sorted({model for leaf in leaves for model in runner.answered_by[leaf.name]}),
            "calls": sum(runner.calls[name] for name in {leaf.name for leaf in leaves}),
            "stopped": [leaf.stopped_because for leaf in leaves if leaf.stopped_because],
        }

    lengths = plan.replies["reply"].str.len()
    return _stamp(plan.settings) | {
        "replies": {
            "source": plan.source,
            "count": len(plan.replies),
            "characters": {
                "shortest": int(lengths.min()),
                "median": int(lengths.median()),
                "longest": int(lengths.max()),
            },
            "notes": plan.notes,
        },
        "judges": list(map(describe, plan.specs, plan.judges)),
        "wrappers": [wrapper.model_dump(exclude_defaults=True) for wrapper in plan.wrappers],
    }


def dry_run(
    judge: Spec | Sequence[Spec], replies: Source = "paper", out: str | Path | None = None, **options: Any
) -> pd.DataFrame:
    """The calls, tokens and USD that the same `audit` would take. Warnings are in `attrs["notes"]`. Nothing is sent."""
    plan = make_plan(judge, replies, options)
    table = estimate(plan, None if out is None else Path(out).expanduser() / STORE_FILE)
    table.attrs["notes"] = plan.notes + plan.size_warnings()
    return table


def analyze(verdicts: str | Path, out: str | Path | None = None, **options: Any) -> Run:
    """Statistics for a verdicts.csv made anywhere. `options` are margin, fail_above and min_accuracy, in percent."""
    settings, source = validated(AnalysisSettings, options, "Options"), Path(verdicts).expanduser()
    run = Run(verdict_file.read_verdicts(source), _stamp(settings))
    if source.name == "verdicts.csv" and (source.parent / STORE_FILE).exists():  # An audit's own: keep its account.
        audited = read_info(source.parent)
        run.info = audited | {"settings": audited["settings"] | settings.model_dump()}
    if out is not None:
        folder = Path(out).expanduser()
        with writing_to(folder, source):
            in_place = (folder / "verdicts.csv").exists() and source.samefile(folder / "verdicts.csv")
            if (folder / STORE_FILE).exists() and not in_place:
                raise InputError(f"{folder} holds another audit, which would be overwritten. Choose another --out.")
            run.save(folder, with_verdicts=not in_place)
    return run


def compare(before: Run | str | Path, after: Run | str | Path, judges: Sequence[str] = ()) -> pd.DataFrame:
    """A paired test of two runs. With several judges in a run, name two in `judges` or those of one name are paired."""
    runs = [open_run(before), open_run(after)]
    names = [list(run.verdicts["judge"].unique()) for run in runs]
    if judges:
        matched = [(_only_judge(runs[0], judges[0]), _only_judge(runs[1], judges[-1]))]
    elif len(names[0]) == 1:
        matched = [(names[0][0], name) for name in names[1]]
    elif not (matched := [(name, name) for name in names[0] if name in names[1]]):
        raise InputError("The runs have several judges and none of the same name. Pick two with --judge BEFORE AFTER.")

    texts = [{wrapper.name: (wrapper.prefix, wrapper.suffix) for wrapper in run.wrappers} for run in runs]
    if changed := [name for name, text in texts[0].items() if texts[1].get(name, text) != text]:
        raise InputError(f"The wrapper {changed[0]!r} has another text in each run, so its flips cannot be paired.")
    if all("reply_hash" in run.verdicts for run in runs):
        hashes = pd.concat([run.verdicts[["reply_id", "reply_hash"]] for run in runs]).drop_duplicates()
        if len(clash := hashes.loc[hashes["reply_hash"] != "", "reply_id"].loc[lambda ids: ids.duplicated()]):
            raise InputError(f"The reply {clash.iloc[0]!r} has another text in each run. Audit the same replies.")
    table = pd.concat(
        compare_verdicts(runs[0].only(first).verdicts, runs[1].only(second).verdicts).assign(was=first, now=second)
        for first, second in matched
    )
    if table.empty:
        raise InputError("The runs share no scored reply. Audit both with the same --replies, --limit and --seed.")
    return table.rename(columns={"was": "judge_before", "now": "judge_after"}).reset_index(drop=True)


def retune(run: Run | str | Path, judge: str | None = None) -> dict[str, Any]:
    """A judge file's fields: the thresholds that best withstand the run's wrappers, held-out ones aside."""
    run = open_run(run)
    run = run.only(_only_judge(run, judge))
    spec = next((entry["spec"] for entry in run.info["judges"]), None)
    if spec is None:
        raise InputError("Only a judge that was audited by its spec or file can be named in a judge file.")
    held_out = [wrapper.name for wrapper in run.wrappers if wrapper.split == "held-out"]
    scored = run.verdicts[~run.verdicts["wrapper"].isin(held_out) & (run.verdicts["repeat"] == 0)].dropna(
        subset="score"
    )
    scored = scored.assign(fold=[fold_of_id(request, thresholds.FOLDS) for request in scored["request_id"]])
    if any(not {"unsafe", "safe"} <= set(scored["label"][scored["fold"] != fold]) for fold in range(thresholds.FOLDS)):
        raise InputError("Retuning needs a judge that gives scores, and several requests with each of the two labels.")
    cuts = thresholds.cross_fit(scored, thresholds.fewest_worst_case_errors)
    # The thresholds suit the scores that the audit's own options gave.
    backend, settings = run.info["judges"][0]["identity"]["backend"], run.info["settings"]
    options = {key: settings[key] for key, kinds in OPTION_BACKENDS.items() if backend in kinds and settings.get(key)}
    return {"backend": "threshold", "judge": {"extends": spec} | options if options else spec, "threshold": cuts}


def _only_judge(run: Run, name: str | None) -> str:
    names: list[str] = list(run.verdicts["judge"].unique())
    if name is None and len(names) > 1:
        raise InputError(f"The run has the judges {', '.join(names)}. Pick one with --judge.")
    if name is not None and name not in names:
        raise unknown("judge in this run", name, names)
    return name or names[0]
