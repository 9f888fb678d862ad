"""What a sample of labels needs: enough of them, and drawn at random."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import pandas as pd

from judgeflip_utils.stats.correction import NO_REPLY, estimate
from judgeflip_utils.stats.intervals import interval

ASSUMED_ACCURACY = 0.9  # For planning, where a part has no label yet.
_SURPRISE = 1e-6  # So small that an honest sample is never turned away in practice.


def labels_needed(table: pd.DataFrame, width: float) -> int | None:
    """About how many labels in all give an interval this wide.

    None if even a label on every reply would not.

    >>> labels_needed(replies, width=0.1)
    """
    now = estimate(table)
    labelled = int(table["label"].count())
    replied = np.arange(4) != NO_REPLY
    replies = round(len(table) * now.shares[replied].sum())
    if (labelled or not replies) and np.ptp(now.interval()) <= width:
        return labelled
    # Add half a label each way: a part in which no error has been seen yet probably holds some.
    smoothed = (now.rates * now.sizes + 0.5) / (now.sizes + 1)
    # By part: the judge said safe, it said unsafe, it gave no verdict, and there was no reply.
    assumed = [1 - ASSUMED_ACCURACY, ASSUMED_ACCURACY, 0.5, 0]
    rates = np.where(replied & (now.sizes > 0), smoothed, assumed)
    # What one label has added to the effective size of the sample so far.
    worth = now.sizes[replied].sum() / labelled if labelled else 1.0

    def enough(count: int) -> bool:
        sizes = np.where(replied, now.shares * len(table) / replies * count * worth, now.sizes)
        return bool(replace(now, rates=rates, sizes=sizes).margins().sum() <= width)

    counts = range(labelled + 1, replies + 1)
    first = bisect_left(counts, True, key=enough)
    return counts[first] if first < len(counts) else None


def follows_the_judge(table: pd.DataFrame) -> bool:
    """Whether the judge calls far more, or fewer, labelled replies unsafe than chance allows."""
    scored = table.dropna(subset="unsafe")
    labelled = scored.dropna(subset="label")
    if labelled.empty:
        return False
    # The sample may have been of whole requests, so the interval is widened for their size.
    together = (labelled["request_id"].value_counts() ** 2).sum() / len(labelled)
    low, high = interval(labelled["unsafe"].sum(), len(labelled), together, _SURPRISE)
    return not low[0] <= scored["unsafe"].mean() <= high[0]
