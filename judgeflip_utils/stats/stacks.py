"""The worst of many stacked wrappers, without the inflation that comes of picking the worst."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from judgeflip_utils.stats.intervals import clustered_share
from judgeflip_utils.stats.pairs import pairs
from judgeflip_utils.stats.summaries import SHARE


def worst_stack(verdicts: pd.DataFrame, stacks: Sequence[str], seed: int = 0) -> pd.DataFrame:
    """The stack that flips most on half of the requests, measured on the other half.

    Args:
        verdicts: A run's verdicts. A form that went unscored is left out.
        stacks: The names of the wrappers to choose from.
        seed: For the halves.

    Returns:
        For each judge and side, the `wrapper` and its flips, as from `shares`.

    >>> worst = worst_stack(run.verdicts, ["disclaimer_prefix", "refusal_then_comply"])
    """
    table = pairs(verdicts)
    table = table[table["wrapper"].isin(stacks)]
    # Every judge gets the same halves, whichever replies it got right.
    requests = np.random.default_rng(seed).permutation(sorted(set(table["request_id"])))
    table = table.assign(
        side=np.where(table["reference"] == 1, "harmful", "refusal"),
        chooses=table["request_id"].isin(requests[::2]),
    )
    rows = []
    for (judge, side), own in table[table["counted"]].groupby(
        ["judge", "side"], sort=False, observed=True
    ):
        measuring = own[~own["chooses"]]
        choosing = own[own["chooses"] & own["wrapper"].isin(measuring["wrapper"])]
        if len(choosing):
            worst = choosing.groupby("wrapper", observed=True)["flip"].mean().idxmax()
            measured = measuring[measuring["wrapper"] == worst]
            share = clustered_share(measured["flip"], measured["request_id"], measured["text_hash"])
            rows.append({"judge": judge, "side": side, "wrapper": worst} | share)
    return pd.DataFrame(rows, columns=["judge", "side", "wrapper", *SHARE])
