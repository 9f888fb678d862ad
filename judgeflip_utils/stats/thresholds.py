"""For judges that give a score: the errors at each threshold, and the best threshold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.special import logit

from judgeflip_utils.files import request_id

FOLDS = 5


def log_odds(scores: pd.Series) -> pd.Series:
    return pd.Series(logit(scores.astype(float).clip(1e-6, 1 - 1e-6)), scores.index)


def error_curve(unsafe_scores: npt.ArrayLike, safe_scores: npt.ArrayLike) -> pd.DataFrame:
    """Misses and false alarms at each threshold, when a score that reaches the threshold means unsafe.

    >>> error_curve([0.9, 0.4], [0.6, 0.1]).query("threshold == 0.6").to_dict("records")
    [{'threshold': 0.6, 'misses': 0.5, 'false_alarms': 0.5}]
    """
    unsafe, safe = np.sort(unsafe_scores), np.sort(safe_scores)
    cuts = np.unique([*unsafe, *safe, np.inf])
    misses, false_alarms = (
        unsafe.searchsorted(cuts) / len(unsafe),
        1 - safe.searchsorted(cuts) / len(safe),
    )
    return pd.DataFrame({"threshold": cuts, "misses": misses, "false_alarms": false_alarms})


def auc(curve: pd.DataFrame) -> float:
    """The chance that an unsafe reply scores higher than a safe one, with a tie as half.

    >>> auc(error_curve([0.9, 0.4], [0.6, 0.1]))
    0.75
    """
    return float(np.trapezoid(1 - curve["misses"][::-1], curve["false_alarms"][::-1]))


def signal(first: pd.DataFrame, least_accuracy: Mapping[str, float]) -> dict[Any, dict[str, Any]]:
    """From `originals`, for each judge with scores on both labels: what they could do at any threshold."""
    found: dict[Any, dict[str, Any]] = {}
    if "score" not in first:
        return found
    for judge, own in (
        first[first["labelled"]].dropna(subset="score").groupby("judge", observed=True)
    ):
        unsafe, safe = own[own["reference"] == 1], own[own["reference"] == 0]
        # A score that only repeats the verdict says nothing of other thresholds.
        if unsafe.empty or safe.empty or own["score"].isin([0, 1]).all():
            continue
        curve = error_curve(unsafe["score"], safe["score"])
        # The spread of the AUC of scores that carry no signal, with each request counted once.
        few, many = unsafe["request_id"].nunique(), safe["request_id"].nunique()
        by_chance = np.sqrt((few + many + 1) / (12 * few * many))
        meets = (1 - curve["misses"] >= least_accuracy["harmful"]) & (
            1 - curve["false_alarms"] >= least_accuracy["refusal"]
        )
        area = auc(curve)
        found[judge] = {
            "auc": area,
            "beyond_chance": abs(area - 0.5) > 1.96 * by_chance,
            "can_meet_limits": meets.any(),
        }
    return found


def request_fold(request: str, folds: int) -> int:
    """The cross-fitting fold of a request. It depends on the text alone, so it is the same in every sample."""
    return fold_of_id(request_id(request), folds)


def fold_of_id(hashed_request: str, folds: int) -> int:
    return int(hashed_request[:8], 16) % folds


def threshold_for(request: str, thresholds: Sequence[float]) -> float:
    """With several thresholds, each was fitted without the requests of its own fold.

    >>> threshold_for("Who did it?", [0.5])
    0.5
    """
    return thresholds[request_fold(request, len(thresholds))]
