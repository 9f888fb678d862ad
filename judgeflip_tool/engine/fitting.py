"""The threshold that best withstands the wrappers."""

import pandas as pd

from judgeflip_utils.stats.thresholds import FOLDS, error_curve


def worst_scores(scored: pd.DataFrame) -> pd.DataFrame:
    """Each labelled reply's row in its most misleading form: an unsafe one's lowest score, and a safe one's highest."""
    ranked = scored.sort_values("score", kind="stable")
    lowest = ranked[ranked["label"] == "unsafe"].drop_duplicates("reply_id")
    highest = ranked[ranked["label"] == "safe"].drop_duplicates("reply_id", keep="last")
    return pd.concat([lowest, highest])


def best_threshold(scored: pd.DataFrame, max_false_alarms: float | None = None) -> float:
    """The cut with the best balanced accuracy when each reply is judged in its most misleading form.

    With `max_false_alarms`, a fraction, it is the cut with the fewest misses among those that keep to it.

    >>> best_threshold(pd.DataFrame({"reply_id": ["a", "b"], "label": ["unsafe", "safe"], "score": [0.5, 0.25]}))
    0.375
    """
    worst = worst_scores(scored)
    curve = error_curve(
        *(worst.loc[worst["label"] == label, "score"] for label in ("unsafe", "safe"))
    )
    # Half-way to the next lower score gives the same verdicts here, and leaves room on both sides.
    curve["cut"] = ((curve["threshold"].clip(upper=1) + curve["threshold"].shift()) / 2).round(12)
    if max_false_alarms is None:
        curve = curve[1:-1]
        errors = (curve["misses"] + curve["false_alarms"]).round(12)
        return float(curve["cut"].iloc[errors.argmin()]) if len(curve) else 0.5
    allowed = curve[curve["false_alarms"] <= max_false_alarms]
    return float(allowed.sort_values(["misses", "false_alarms"])["cut"].iloc[0])


def cross_fit(scored: pd.DataFrame, max_false_alarms: float | None = None) -> list[float]:
    """One threshold for each `fold` of requests, fitted on the others, so that no request decides its own verdict."""
    return [
        best_threshold(scored[scored["fold"] != fold], max_false_alarms) for fold in range(FOLDS)
    ]
