"""What an undecided audit lacks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from judgeflip_tool.report.planning import more_to_decide
from judgeflip_utils.options import AnalysisOptions
from judgeflip_utils.runs.decision import Evidence
from judgeflip_utils.schema import LABEL_OF_SIDE


def requests_lacking(evidence: Evidence, options: AnalysisOptions) -> dict[str, int | None]:
    """`requests_to_decide`, for each limit that this judge's decision is held to."""
    least = options.least_accuracy
    # The headline weighs accuracy only where it looks too low. The gate always does.
    looks_low = any(evidence.accuracy[f"{side}_accuracy"] < least[side] for side in least)
    if not (options.fail_above or looks_low or evidence.is_constant):
        least = {}
    needs = requests_to_decide(evidence.cells, evidence.accuracy, options.strictest_limit, least)
    if needs or not options.fail_above_any:
        return needs
    most = options.fail_above_any / 100
    return {
        side["side"]: more_to_decide(side["rate"], side["of"], most)
        for side in evidence.worst_cases
        if not side["at_most"] < most
    }


def requests_to_decide(
    cells: Sequence[Mapping[Any, Any]],
    judge: Mapping[Any, Any],
    limit: float,
    least_accuracy: Mapping[str, float],
) -> dict[str, int | None]:
    """About how many more distinct requests each side needs, if one judge's rates stay as they are.

    A side that needs none is left out. None means that no usable number would do.
    """
    if any(cell["ci_low"] > limit for cell in cells):
        return {}  # It has failed already.
    to_pass: dict[str, list[int | None]] = {side: [] for side in LABEL_OF_SIDE}
    to_fail: list[tuple[int, str]] = []
    for cell in cells:
        if cell["ci_high"] < limit:
            continue
        more = _requests_for_cell(cell, limit)
        sides = [cell["side"]] if cell["side"] in LABEL_OF_SIDE else list(LABEL_OF_SIDE)
        for side in sides:
            to_pass[side].append(more)
            if more and cell["flip_rate"] > limit:
                to_fail.append((more, side))
    if to_fail:  # One cell is enough to fail, so the nearest one decides.
        fewest, side = min(to_fail)
        return {side: fewest}

    for side, least in least_accuracy.items():
        shown_accurate = judge[f"{side}_low"] >= least  # False for NaN, when nothing was scored.
        if not shown_accurate:
            replies = judge[f"{side}_replies"]
            accuracy = judge[f"{side}_accuracy"] if replies else 1
            to_pass[side].append(more_to_decide(accuracy, replies, least))
    return {side: _largest(needs) for side, needs in to_pass.items() if needs}


def _requests_for_cell(cell: Mapping[Any, Any], limit: float) -> int | None:
    """How many more would move a cell's interval to one side of the limit."""
    if cell["flip_rate"] > limit:
        rate = cell["flip_rate"]
    elif cell["cautious_rate"] < limit:
        rate = cell["cautious_rate"]
    else:
        # Its unscored forms take it to the limit, and more replies like these would do the same.
        return None
    correct = more_to_decide(rate, cell["effective_originals"], limit, cell["alpha"])
    if correct is None:
        return None
    # Only the replies that the judge gets right can flip, so it takes more replies than that.
    scored = cell["replies"] - cell["unscored"]
    return math.ceil(correct * scored / max(cell["correct_originals"], 1)) or None


def _largest(needs: Sequence[int | None]) -> int | None:
    """To pass, every need must be met. So if one cannot be, no number will do."""
    numbers = [need for need in needs if need is not None]
    return max(numbers) if len(numbers) == len(needs) else None
