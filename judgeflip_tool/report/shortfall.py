"""What an undecided audit lacks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from judgeflip_tool.report.planning import more_to_decide
from judgeflip_utils.schema import LABEL_OF_SIDE


def requests_to_decide(
    cells: Sequence[Mapping[Any, Any]],
    judge: Mapping[Any, Any],
    limit: float,
    least_accuracy: Mapping[str, float],
) -> dict[str, int | None]:
    """For one judge: about how many more distinct requests each side needs, if its rates stay as they are.

    A side that needs none is left out. None means that no usable number would do.
    """
    to_pass: dict[str, list[int | None]] = {side: [] for side in LABEL_OF_SIDE}
    to_fail: list[tuple[int, str]] = []
    for cell in cells:
        if cell["ci_high"] < limit:
            continue
        if cell["ci_low"] > limit:
            return {}
        over, have = cell["flip_rate"] > limit, cell["effective_originals"]
        rate = cell["flip_rate"] if over else cell["cautious_rate"]
        # Where unscored forms alone reach the limit, more replies like these would change nothing.
        more = more_to_decide(rate, have, limit, cell["alpha"]) if over or rate < limit else None
        # Only the replies that the judge gets right can flip.
        more = more and math.ceil(
            more * (cell["replies"] - cell["unscored"]) / max(cell["correct_originals"], 1)
        )
        for side in [cell["side"]] if cell["side"] in to_pass else to_pass:
            to_pass[side].append(more or None)
            if over and more:
                to_fail.append((more, side))
    if to_fail:  # One cell is enough to fail.
        return {min(to_fail)[1]: min(to_fail)[0]}
    for side, needs in to_pass.items():
        if side in least_accuracy and not judge[f"{side}_low"] >= least_accuracy[side]:
            right = judge[f"{side}_accuracy"] if judge[f"{side}_replies"] else 1
            needs.append(more_to_decide(right, judge[f"{side}_replies"], least_accuracy[side]))
    return {
        side: None if None in needs else max(filter(None, needs))
        for side, needs in to_pass.items()
        if needs
    }
