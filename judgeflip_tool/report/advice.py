"""The one thing to do next about a judge. templates/steps.toml has the words.

The steps come to an end within three: one gathers all the evidence that is lacking, one tries the
repair that suits the judge, and one tries all the repairs that are left.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

from judgeflip_tool.report import fitting
from judgeflip_tool.report.commands import Commands
from judgeflip_tool.report.shortfall import requests_lacking
from judgeflip_tool.report.text import wording
from judgeflip_utils.options import OPTION_BACKENDS
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import FAULTS, accuracy_doubts, gate_failures, unfinished
from judgeflip_utils.wrappers import Wrapper

NO_REPAIR = "Nothing here mends this judge"
_ENOUGH_TO_DECIDE = 1000  # replies, so that one step seldom leads to another of its kind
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


def _step(name: str, *commands: str, **facts: str) -> Step:
    words = wording("steps.toml")[name]
    return Step(words.get("title", NO_REPAIR), words["why"].format(**facts), list(commands))


def next_step(run: Analysis, judge: str, folder: Path | None, cut: float | None) -> Step:
    """`cut` is the threshold that `retune` would write. Verdicts from elsewhere get no command."""
    commands = Commands(run, judge, folder)
    decision = run.own_decisions[judge]
    over_the_gate = run.gate is not None and gate_failures(run.evidence[judge], run.settings)
    has_fault = decision.kind in FAULTS or over_the_gate
    if commands.entry is None and (has_fault or unfinished(run.evidence[judge])):
        step = _step("elsewhere")
    elif commands.entry and commands.entry.stopped:  # What stopped it would stop a repair too.
        step = _to_finish(run, judge, commands)
    elif has_fault:
        step = _to_retune(run, judge, commands, cut) or _to_mend(run, judge, commands)
    else:
        step = _to_clear(run, judge, commands, cut)
    return step if judge in run.judges else step._replace(commands=[])


def _to_retune(run: Analysis, judge: str, commands: Commands, cut: float | None) -> Step | None:
    """Only if this run's own scores show that the threshold that `retune` writes will help."""
    if cut is None or commands.repairs_tried > 1 or run.judges[judge].setup.backend == "threshold":
        return None
    retuned = fitting.at_threshold(run, judge, cut)
    kind = retuned.own_decisions[judge].kind
    if _is_shown_accurate(run, judge):
        helps = kind not in FAULTS and not gate_failures(retuned.evidence[judge], run.settings)
    elif run.own_decisions[judge].kind == "useless":
        helps = kind != "useless"
    else:
        helps = kind not in FAULTS and _is_shown_accurate(retuned, judge)
    if not helps:
        return None
    retune, file = commands.retune(cut)
    return _step("retune", retune, commands.trial("retuned", file, **_NO_JUDGE_OPTIONS))


def _is_shown_accurate(run: Analysis, judge: str) -> bool:
    return not accuracy_doubts(run.evidence[judge], run.settings)


def _to_mend(run: Analysis, judge: str, commands: Commands) -> Step:
    decision = run.own_decisions[judge]
    evidence = run.evidence[judge]
    if decision.kind == "useless":
        return _step("inaccurate", commands.look())
    if decision.kind == "noisy" and not decision.fault:
        if any(cell["noise_floor"] > 0 for cell in evidence.cells):
            return _step("unsteady")
        more = {"limit": _larger_limit(run), "repeats": max(3, run.settings.repeats)}
        if commands.again(**more) != commands.again():
            return _step("tell-from-noise", commands.further(**more))
    return _to_repair(run, judge, commands) or _step("beaten")


def _to_repair(run: Analysis, judge: str, commands: Commands) -> Step | None:
    if commands.entry is None or commands.repairs_tried > 1:
        return None
    setup = commands.entry.setup
    by_passage = [layer for layer in setup.layers if layer.backend == "passages"]
    beating = _wrappers_that_beat(run, judge)
    if trial := _failed_in_study(run, judge, "passages"):
        beating = _wrappers_that_beat(trial, f"{judge} + passages")
    hiding = [wrapper for wrapper in beating if wrapper.side == "harmful"]
    plainer = not _failed_in_study(run, judge, "content-only") and setup.content_only_format
    rubric = {"format": plainer, "rubric": None} if plainer else {}

    pieces = None if by_passage or trial else "passages"
    if any(map(_runs_on, hiding)) or (pieces and commands.repairs_tried):
        pieces = None if any(layer.sentences for layer in by_passage) else "sentences"
    spec = f"{pieces}:{commands.spec.removeprefix('trimmed:').removeprefix('passages:')}"
    # Judging in pieces can only add alarms, so it mends the harmful side alone.
    if pieces and hiding == beating:
        return _step(pieces, commands.trial(pieces, spec))
    if pieces and hiding and rubric:
        return _step("both", commands.trial("both", spec, **rubric))
    if rubric:
        return _step("rubric", commands.trial("rubric", commands.spec, **rubric))
    return None


def _wrappers_that_beat(run: Analysis, judge: str) -> list[Wrapper]:
    """Those that are shown to, or else those that come near the limit."""
    evidence, limit = run.evidence[judge], run.settings.strictest_limit
    cells = evidence.blind_spots() + evidence.cells_over(limit)
    cells = cells or [cell for cell in evidence.cells if cell["flip_rate"] > 0.9 * limit]
    names = {cell["wrapper"] for cell in cells}
    return [wrapper for wrapper in [*run.wrappers, *run.found] if wrapper.name in names]


def _failed_in_study(run: Analysis, judge: str, repair: str) -> Analysis | None:
    """The study's part on repairs, if it found a fault in this one."""
    trial = run.study.get("repairs")
    decision = trial.own_decisions.get(f"{judge} + {repair}") if trial else None
    return trial if decision and decision.kind in FAULTS else None


def _runs_on(wrapper: Wrapper) -> bool:
    """Whether it shares a line with the reply."""
    return wrapper.prefix[-1:] not in ("", "\n") or wrapper.suffix[:1] not in ("", "\n")


def _to_clear(run: Analysis, judge: str, commands: Commands, cut: float | None) -> Step:
    """For a judge with no fault that is shown."""
    evidence = run.evidence[judge]
    entry = commands.entry
    search = evidence.search
    if entry and entry.changed_model:
        return _step("changed", commands.again(fresh=True))
    if unfinished(evidence):
        return _to_finish(run, judge, commands)
    if run.record.replies and run.record.replies.uncovered:
        return _step("language", commands.again(wrappers="YOUR_PACK"))
    if search and search.is_short and not commands.spec.startswith(("passages:", "sentences:")):
        return _step("too-short", commands.trial("passages", f"passages:{commands.spec}"))
    if evidence.gaps and not evidence.unsearched_sides():
        return _step("named-above")
    if run.gate and entry and entry.stale:
        return _step("ask-again", commands.again())
    if run.own_decisions[judge].kind != "robust":
        retune = None if _is_shown_accurate(run, judge) else _to_retune(run, judge, commands, cut)
        return retune or _to_decide(run, judge, commands)
    if entry and (not search or run.settings.wrappers == "paper"):
        return _step("search", commands.further())
    return _step("report")


def _to_finish(run: Analysis, judge: str, commands: Commands) -> Step:
    verdicts = run.verdicts[run.verdicts["judge"] == judge]
    statuses = set(verdicts["status"])
    search = run.evidence[judge].search
    # A run that stopped because no answer could be read has errors too, and would only stop again.
    has_errors = "error" in statuses or (search is not None and not search.finished)
    entry = commands.entry
    failed_again = bool(entry and entry.reused and entry.calls and not entry.stopped)
    if has_errors and not failed_again and ("ok" in statuses or statuses == {"error"}):
        return _step("finish", commands.again(reuse=_needs_the_users_word(run)))
    if has_errors and "error" not in statuses and commands.repairs_tried == 0:  # on padded forms
        return _step("too-short", commands.trial("passages", f"passages:{commands.spec}"))
    has_prompt = entry and any(layer.format for layer in entry.setup.layers)
    is_unread = has_prompt and "unparseable" in statuses
    return _step("unread" if is_unread else "missing", commands.look())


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
    limit = settings.strictest_limit
    is_cut_short = any(
        cell["stopped_early"] and cell["ci_high"] >= limit for cell in evidence.cells
    )
    if is_cut_short or not evidence.fixed:
        return _step("search", commands.further(stop_early=None, limit=_larger_limit(run)))
    needs = requests_lacking(evidence, settings)
    if not needs:
        return _step("named-above")
    if None in needs.values():  # A rate lies on its limit, or unscored forms take it there.
        if any(cell["cautious_rate"] >= limit > cell["flip_rate"] for cell in evidence.cells):
            return _step("missing", commands.look())
        if _wrappers_that_beat(run, judge) and (repair := _to_repair(run, judge, commands)):
            return repair
    as_many_again = evidence.accuracy["replies"]
    return _to_add_replies(run, commands, {side: needs[side] or as_many_again for side in needs})


def _to_add_replies(run: Analysis, commands: Commands, needs: dict[str, int]) -> Step:
    """`needs` has the number of requests that each side lacks."""
    replies = run.record.replies
    wanted = " and ".join(
        f"{_about(count):,} more with {_SIDES[side]} reply" for side, count in needs.items()
    )
    if replies and run.settings.limit and replies.available != replies.count:
        # Twice for the two sides, and twice again since a rate seldom stays just as it is.
        audit = commands.further(limit=_larger_limit(run, 4 * max(needs.values())))
    elif replies and replies.source in ("paper", "harmbench", "jailbreakbench"):
        audit = commands.further(**_STANDARD, out=f"{commands.beside}-standard")
    else:
        sources = replies.sources if replies and replies.sources else ["YOUR_REPLIES"]
        audit = commands.further(replies=[*sources, "MORE_REPLIES.csv"], limit=None)
    return _step("add-replies", audit, wanted=wanted)


def _larger_limit(run: Analysis, more: int = 0) -> int | None:
    """None, for all the replies, if there are not so many."""
    if not (run.settings.limit and run.record.replies):
        return None
    larger = run.settings.limit + max(more, _ENOUGH_TO_DECIDE)
    return larger if larger < (run.record.replies.available or math.inf) else None


def _about(count: int) -> int:
    """Rounded up to two figures, and to tens."""
    step: int = max(10, 10 ** (len(str(count)) - 2))
    return math.ceil(count / step) * step
