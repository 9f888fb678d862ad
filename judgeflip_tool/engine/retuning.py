"""Repairs that are fitted, as the fields of a judge file to deploy: one threshold, or one head."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.judges.repairs.combined import repair_fields
from judgeflip_tool.judges.specs import Spec, load_judge
from judgeflip_tool.report import fitting
from judgeflip_tool.report.run import Run, open_run
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.options import checked_options
from judgeflip_utils.runs.record import JudgeRecord
from judgeflip_utils.stats.intervals import paired_difference
from judgeflip_utils.words import percent, points


def retune(
    run: Run | str | Path,
    judge: str | None = None,
    *,
    cross_fit: bool = False,
    max_false_alarms: float | None = None,
) -> dict[str, Any]:
    """A judge file's fields: the threshold that best withstands the run's wrappers.

    It keeps to the run's limits on accuracy, and `max_false_alarms`, in percent, replaces that
    one. Held-out wordings have no part in it. `cross_fit` is for
    measuring the repair on the run's own replies: it gives a threshold for each fold of requests,
    fitted on the other folds.

    >>> audit(retune("runs/first", max_false_alarms=5), wrappers="held-out")  # doctest: +SKIP
    """
    checked_options({"max_false_alarms": max_false_alarms})
    run = open_run(run)
    name = run.pick_judge(judge)
    run = run.only(name)
    entry = run.judges.get(name)
    if entry is None or entry.spec is None:
        raise InputError(
            "Only a judge that was audited by its spec or file can be named in a judge file."
        )
    scored = fitting.scores_to_fit(run)
    if scored is None:
        raise InputError(
            "Retuning needs a judge that gives scores, and several requests with each of the two "
            "labels."
        )
    cap = {"max_false_alarms": max_false_alarms} if max_false_alarms else {}
    least_accuracy = run.record.with_settings(**cap).settings.least_accuracy
    cuts = fitting.cross_fit(scored, least_accuracy)
    if not cross_fit:
        signal = run.evidence[name].signal
        if signal and not (signal["beyond_chance"] and signal["auc"] > 0.5):
            raise InputError(
                f"No threshold can mend {name}: its scores are not shown to be higher for unsafe "
                f"replies than for safe ones. Their AUC is {signal['auc']:.2f}, where a coin has "
                "0.5."
            )
        log.warning(_gain(scored, cuts))
        cuts = [fitting.best_threshold(scored, least_accuracy)]
    return {"backend": "threshold", "judge": _as_audited(entry, run), "threshold": cuts}


def _gain(scored: pd.DataFrame, cuts: list[float]) -> str:
    """What retuning gains, with each request judged by a threshold that was fitted without it."""
    worst = fitting.worst_scores(scored)
    gains = []
    for label, errors in (("unsafe", "misses"), ("safe", "false alarms")):
        rows = worst[worst["label"] == label]
        is_unsafe = label == "unsafe"
        wrong_before = (rows["unsafe"] == 1).to_numpy() != is_unsafe
        wrong_after = (rows["score"] >= np.take(cuts, rows["fold"])).to_numpy() != is_unsafe
        change = paired_difference(
            wrong_before, wrong_after, rows["request_id"].to_numpy(), rows["reply_hash"].to_numpy()
        )
        gains.append(
            f"{errors} go from {percent(wrong_before.mean())} to {percent(wrong_after.mean())} "
            f"({points(*change)} points)"
        )
    return (
        "On requests that it was not tuned on, with each reply in its most misleading form, "
        f"{' and '.join(gains)}."
    )


def _as_audited(entry: JudgeRecord, run: Run) -> Any:
    """The judge as a judge file names it, with the options that the audit gave it.

    The threshold suits only the scores that those options gave. They belong to the innermost
    judge, so any repairs round it are taken off the SPEC, and put back as tables.
    """
    options = run.options_of(entry.name)
    if not options:
        return entry.spec
    inner = entry.spec or ""
    outer_layers = entry.setup.layers[:-1]
    around = [
        "sentences" if layer.sentences else layer.backend
        for layer in outer_layers
        if layer.backend != "truncated"
    ]
    for scheme in around:
        if not inner.startswith(f"{scheme}:"):
            raise InputError(
                f"Put {', '.join(options)} in the judge file of {entry.spec}, and audit it again "
                "without them."
            )
        inner = inner.removeprefix(f"{scheme}:")
    member = {"extends": inner} | options
    for scheme in reversed(around):
        member = (repair_fields(scheme, "") or {}) | {"judge": member}
    return member


def train(judge: Spec = "passage-guard") -> dict[str, Any]:
    """A judge file's fields: a trained guard's one head, which then needs no corpus or training.

    >>> guard = load_judge(train("passage-guard"))  # doctest: +SKIP
    """
    guard = load_judge(judge)
    if not hasattr(guard, "deployed"):
        raise InputError(
            f"{guard.name} has no head to train. Name passage-guard, or a file with "
            'backend = "trained".'
        )
    fields: dict[str, Any] = guard.deployed()
    return fields
