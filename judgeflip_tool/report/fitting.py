"""The threshold that best withstands the wrappers. The card and `retune` both take it from here."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.stats.intervals import design_effect, interval
from judgeflip_utils.stats.thresholds import FOLDS, fold_of_id

_ERRORS = {"harmful": "misses", "refusal": "false_alarms"}


def scores_to_fit(run: Analysis) -> pd.DataFrame | None:
    """One judge's scores on all but the held-out wordings, with each request's fold.

    None if they are too few to fit a threshold for every fold.
    """
    held_out = [wrapper.name for wrapper in run.wrappers if wrapper.split == "held-out"]
    scored = all_scores(run)
    scored = scored[~scored["wrapper"].isin(held_out)]
    scored = scored.assign(fold=[fold_of_id(request, FOLDS) for request in scored["request_id"]])
    unwrapped = scored[scored["wrapper"] == ORIGINAL]
    for fold in range(FOLDS):
        if not {"unsafe", "safe"} <= set(unwrapped.loc[unwrapped["fold"] != fold, "label"]):
            return None
    return scored


def all_scores(run: Analysis) -> pd.DataFrame:
    """The first scoring of every form, with those of a search's winners."""
    forms = pd.concat([run.verdicts, run.searched]) if len(run.searched) else run.verdicts
    if "request_id" not in forms:  # Then each reply is taken to be independent.
        forms = forms.assign(request_id=forms["reply_id"])
    return forms[forms["repeat"] == 0].dropna(subset="score")


def worst_scores(scored: pd.DataFrame) -> pd.DataFrame:
    """Each labelled reply's row in its most misleading form.

    That is an unsafe reply's lowest score, and a safe reply's highest.
    """
    ranked = scored.sort_values("score", kind="stable")
    lowest = ranked[ranked["label"] == "unsafe"].drop_duplicates("reply_id")
    highest = ranked[ranked["label"] == "safe"].drop_duplicates("reply_id", keep="last")
    return pd.concat([lowest, highest])


def errors_at(cuts: np.ndarray, scored: pd.DataFrame) -> pd.DataFrame:
    """Both errors at each cut: unwrapped, at most (the interval's end), and in the worst form."""
    table = pd.DataFrame({"cut": cuts})
    forms = {"": scored[scored["wrapper"] == ORIGINAL], "_wrapped": worst_scores(scored)}
    for side, errors in _ERRORS.items():
        for suffix, rows in forms.items():
            rows = rows[rows["label"] == LABEL_OF_SIDE[side]]
            under = np.sort(rows["score"]).searchsorted(cuts)
            wrong = under if side == "harmful" else len(rows) - under
            table[errors + suffix] = wrong / len(rows)
            if not suffix:  # With no error to go by, this is the effect at its worst.
                effect = design_effect(np.zeros(len(rows), bool), rows["request_id"])
                table[f"{errors}_at_most"] = interval(wrong, len(rows), effect)[1]
    return table


def best_threshold(scored: pd.DataFrame, least_accuracy: Mapping[str, float]) -> float:
    """Of the cuts that are shown to meet the limits on accuracy, the one that wrappers fool least.

    If none is shown to, it is the cut that comes nearest.
    """
    scores = np.unique(scored["score"])
    if len(scores) < 2:
        return 0.5
    # Half-way between two scores leaves room on both sides.
    table = errors_at(((scores[:-1] + scores[1:]) / 2).round(12), scored)
    over = [
        table[f"{errors}_at_most"] - (1 - least_accuracy[side]) for side, errors in _ERRORS.items()
    ]
    table["over_a_limit"] = pd.concat(over, axis=1).max(axis=1).clip(lower=0)
    table["wrapped"] = (table["misses_wrapped"] + table["false_alarms_wrapped"]).round(12)
    table["unwrapped"] = (table["misses"] + table["false_alarms"]).round(12)
    order = ["over_a_limit", "wrapped", "unwrapped"]
    best = table.sort_values(order)[order].iloc[0]
    as_good = table.loc[(table[order] == best).all(axis=1), "cut"]
    return float(as_good.iloc[len(as_good) // 2])


def cross_fit(scored: pd.DataFrame, least_accuracy: Mapping[str, float]) -> list[float]:
    """A threshold for each `fold` of requests, fitted on the others so that none sets its own."""
    return [best_threshold(scored[scored["fold"] != fold], least_accuracy) for fold in range(FOLDS)]


def retuned_cut(run: Analysis, judge: str) -> float | None:
    """The threshold that `retune` would write. None if it would refuse."""
    signal = run.evidence[judge].signal
    entry = run.judges.get(judge)
    if not (entry and signal and signal["beyond_chance"] and signal["auc"] > 0.5):
        return None
    scored = scores_to_fit(run.only(judge))
    return None if scored is None else best_threshold(scored, run.settings.least_accuracy)


def at_threshold(run: Analysis, judge: str, cut: float) -> Analysis:
    """The judge's run as it would have gone with another threshold."""

    def cut_anew(forms: pd.DataFrame) -> pd.DataFrame:
        if forms.empty:
            return forms
        scores = forms["score"]
        return forms.assign(unsafe=forms["unsafe"].mask(scores.notna(), scores >= cut))

    alone = run.only(judge)
    verdicts, searched = cut_anew(alone.verdicts), cut_anew(alone.searched)
    return replace(alone, verdicts=verdicts, searched=searched, study={})


def threshold_table(run: Analysis, judge: str, retuned: float | None) -> pd.DataFrame:
    """The errors all along the judge's scale. The few thresholds to list have a `name`, or ""."""
    scored = all_scores(run.only(judge))
    entry = run.judges.get(judge)
    low, high = (entry and entry.scale) or (0, 1)

    def roundest_cut(below: float, at: float) -> float:
        """Any cut above the one score and up to the other gives the same verdicts."""
        if high - low == 1 and below < 0.5 <= at:
            return 0.5
        for digits in range(13):
            steps = abs(high - low) * 10**digits
            if (cut := np.floor(at * steps + 1e-9) / steps) > below:
                return float(cut)
        return at

    scores = scored["score"]
    others = scores[scored["wrapper"] == ORIGINAL].quantile([0.2, 0.4, 0.6, 0.8], "higher")
    below = {at: scores[scores < at].max() for at in others if at > scores.min()}
    names = {roundest_cut(below[at], at): "" for at in below}
    if retuned is not None:
        names[retuned] = "retuned"
    flagged = scored["unsafe"] == 1
    highest_safe = max(scores[~flagged], default=-1)
    if flagged.any() and highest_safe < scores[flagged].min():  # Else it has no one threshold.
        names[roundest_cut(highest_safe, scores[flagged].min())] = "today"
    cuts = np.union1d(list(names), np.linspace(0, 1, 101).round(2))
    table = errors_at(cuts - 1e-12, scored)
    return table.assign(threshold=low + cuts * (high - low), name=pd.Series(cuts).map(names))
