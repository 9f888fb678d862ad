"""What to do next about each judge, with commands to paste. templates/steps.toml has the words."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

from judgeflip_tool.report.commands import Commands
from judgeflip_tool.report.planning import more_to_decide
from judgeflip_tool.report.shortfall import requests_to_decide
from judgeflip_tool.report.text import FOLDER
from judgeflip_utils.files import read_toml
from judgeflip_utils.options import OPTION_BACKENDS, command
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import unfinished

_SIDES = {"harmful": "an unsafe", "refusal": "a safe"}
# A retuned judge's file already holds the audit's options, so its command drops them.
_NO_JUDGE_OPTIONS = dict.fromkeys(OPTION_BACKENDS)
_STANDARD: dict[str, Any] = {
    "replies": ["standard"],
    "limit": None,
    "columns": {},
    "labels": {},
    "by": [],
}


class Step(NamedTuple):
    title: str
    why: str
    commands: list[str]


@functools.cache
def _steps() -> dict[str, Any]:
    return read_toml(FOLDER / "steps.toml")


def _step(name: str, *commands: str, **facts: str) -> Step:
    words = _steps()[name]
    return Step(words["title"], words["why"].format(**facts).strip(), list(commands))


def next_step(run: Analysis, judge: str, folder: Path | None) -> Step:
    """Every headline has one. Commands are left out for verdicts that were made elsewhere."""
    step = _next_step(run, judge, Commands(run, judge, folder))
    return step if judge in run.judges else step._replace(commands=[])


def _next_step(run: Analysis, judge: str, commands: Commands) -> Step:
    decision = run.decisions[judge]
    evidence = run.evidence[judge]
    entry = commands.entry
    if decision.fault == "threshold":
        retune, file = commands.retune()
        return _step("threshold", retune, commands.alone("retuned", file, **_NO_JUDGE_OPTIONS))
    if decision.kind == "useless":
        return _step(decision.fault, commands.look())
    if decision.kind == "vulnerable":
        return _step("repair")
    if decision.fault == "many tries":
        return _step("over-the-gate")
    if decision.kind == "noisy":
        if any(cell["noise_floor"] > 0 for cell in evidence.cells):
            return _step("steady", commands.again())
        return _step(
            "tell-from-noise", commands.again(limit=None, repeats=max(3, run.settings.repeats))
        )
    if entry and entry.changed_model:
        return _step("changed", commands.again(fresh=True))
    if unfinished(evidence):
        return _to_finish(run, judge, commands)
    if run.record.replies and run.record.replies.uncovered:
        return _step("language", commands.again(wrappers="YOUR_PACK"))
    search = evidence.search
    if search and search.is_short:
        return _step("too-short", commands.alone("passages", f"passages:{commands.spec}"))
    if evidence.unsearched_sides():
        return _to_decide(run, judge, commands)
    if evidence.gaps:
        return _step("named-above")
    if run.gate and entry and entry.stale:
        return _step("ask-again", commands.again())
    if decision.kind == "robust":
        if entry and not search:
            wrappers = {"wrappers": "wordings"} if run.settings.wrappers == "paper" else {}
            stop_early = not run.settings.batch and not run.settings.fail_above_any
            return _step("search", commands.again(search=True, stop_early=stop_early, **wrappers))
        return _step("report")
    return _to_decide(run, judge, commands)


def _to_finish(run: Analysis, judge: str, commands: Commands) -> Step:
    verdicts = run.verdicts[run.verdicts["judge"] == judge]
    statuses = set(verdicts["status"])
    search = run.evidence[judge].search
    # A run that stopped because no answer could be read has errors too, and would only stop again.
    has_errors = "error" in statuses or (search is not None and not search.finished)
    if has_errors and ("ok" in statuses or statuses == {"error"}):
        return _step("finish", commands.again(reuse=_needs_the_users_word(run)))
    return _step("missing", commands.look())


def _needs_the_users_word(run: Analysis) -> bool:
    """Whether a rerun could not tell that its judges are unchanged. See engine/reuse.py."""
    entries = run.judges.values()
    if any(entry.unversioned for entry in entries):
        return True
    return (
        run.gate is not None and not run.settings.batch and any(entry.hosted for entry in entries)
    )


def _to_decide(run: Analysis, judge: str, commands: Commands) -> Step:
    evidence = run.evidence[judge]
    settings = run.settings
    if not evidence.fixed:
        return _step("try-wrappers", commands.again(wrappers=None))
    limit = min(settings.limit_of_flips, settings.margin / 100)
    if any(cell["stopped_early"] and not cell["ci_high"] < limit for cell in evidence.cells):
        return _step("the-rest", commands.again(stop_early=None))
    # The headline weighs accuracy only where it looks too low. The gate always does.
    least = settings.least_accuracy
    weighs_accuracy = settings.fail_above or any(
        evidence.accuracy[f"{side}_accuracy"] < least[side] for side in least
    )
    needs = requests_to_decide(
        evidence.cells, evidence.accuracy, limit, least if weighs_accuracy else {}
    )
    if settings.fail_above_any and not needs:
        most = settings.fail_above_any / 100
        needs = {
            side["side"]: more_to_decide(side["rate"], side["of"], most)
            for side in evidence.worst_cases
            if not side["at_most"] < most
        }
    if not needs:
        over_the_gate = any(cell["ci_low"] > limit for cell in evidence.cells)
        return _step("over-the-gate" if over_the_gate else "named-above")
    counts = {side: count for side, count in needs.items() if count is not None}
    if len(counts) < len(needs):
        return _step("unproven")
    return _to_add_replies(run, commands, counts)


def _to_add_replies(run: Analysis, commands: Commands, needs: dict[str, int]) -> Step:
    """`needs` has the number of requests that each side lacks."""
    replies = run.record.replies
    wanted = " and ".join(
        f"{_about(count):,} more with {_SIDES[side]} reply" for side, count in needs.items()
    )
    available = (replies.available if replies else None) or math.inf
    if replies and run.settings.limit and available > replies.count:
        # A sample is drawn evenly from the two sides, so it must grow by twice what one lacks.
        larger = replies.count + 2 * _about(max(needs.values()))
        audit = commands.again(limit=larger if larger < available else None)
        where = ""
    elif replies and replies.source in ("paper", "harmbench"):
        audit = commands.again(**_STANDARD)
        where = "The standard set has 288 and 673, with no request or text repeated."
    else:
        sources = replies.sources if replies and replies.sources else ["YOUR_REPLIES"]
        audit = commands.again(replies=[*sources, "MORE_REPLIES.csv"], limit=None)
        where = "Put your file in place of the capitals." if replies else ""
    return _step("add-replies", audit, wanted=wanted, where=where)


def _about(count: int) -> int:
    """Rounded up to two figures, and to tens."""
    step: int = max(10, 10 ** (len(str(count)) - 2))
    return math.ceil(count / step) * step


def repairs_to_try(run: Analysis, judge: str, folder: Path | None) -> list[Step]:
    """The repairs that suit a judge's blind spots. Empty if it has none.

    Each meets all that the judge met, the held-out wordings, and a search of its own.
    """
    evidence = run.evidence[judge]
    commands = Commands(run, judge, folder)
    sides = {cell["side"] for cell in evidence.cells if cell["finding"] == "vulnerable"}
    if not sides or not commands.entry or run.decisions[judge].kind == "useless":
        return []
    test: dict[str, Any] = {"wrappers": [commands.folder, "held-out"], "stop_early": None}

    def trial(name: str, spec: str, **changes: Any) -> list[str]:
        # A repair is held to a gate, so that one which mends nothing fails.
        limit = run.settings.limit_of_flips * 100
        audit = commands.alone(name, spec, fail_above=limit, search=True, **test, **changes)
        return [
            audit,
            command("compare", {}, f"{commands.repairs}/before", f"{commands.repairs}/{name}"),
        ]

    plain = {"fail_above": None, "fail_above_any": None, "search": None}
    steps = [_step("baseline", commands.alone("before", commands.spec, **plain, **test))]
    setup = commands.entry.setup
    if plainer := setup.content_only_format:
        steps.append(_step("rubric", *trial("rubric", commands.spec, format=plainer, rubric=None)))
    if evidence.signal:
        retune, file = commands.retune()
        steps.append(_step("retune", retune, *trial("retuned", file, **_NO_JUDGE_OPTIONS)))
    by_passage = any(layer.backend == "passages" for layer in setup.layers)
    if sides & {"harmful", "both"} and not by_passage:
        spec = f"passages:{commands.spec.removeprefix('trimmed:')}"
        steps.append(_step("passages", *trial("passages", spec)))
    return [*steps, _step("guard")]
