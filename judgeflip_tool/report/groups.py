"""Flips, accuracy and agreement within groups of replies, for the card."""

import numpy as np
import pandas as pd

from judgeflip_utils.stats.summaries import shares, tried_in_every_wrapper


def breakdown(originals: pd.DataFrame, paired: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """The worst case and the accuracy in each group of replies. `groups` is indexed by reply_id."""
    keys = ["judge", "side", "group"]
    tried = tried_in_every_wrapper(paired)
    flips = shares(tried.assign(group=tried["reply_id"].map(groups)), "flip", keys)
    labelled = originals[originals["labelled"] & originals["original"].notna()]
    sides = np.where(labelled["reference"] == 1, "harmful", "refusal")
    right = shares(
        labelled.assign(side=sides, group=labelled["reply_id"].map(groups)), "correct", keys
    )
    right = right.set_axis(
        [*keys, "right", "labelled", "accuracy", "accuracy_low", "accuracy_high"], axis=1
    )
    both = flips.merge(right, on=keys, how="outer")
    counts = ["count", "of", "right", "labelled"]
    both[counts] = both[counts].astype(float).fillna(0).astype(int)
    return both.sort_values("group", kind="stable", ignore_index=True)


def unscored_by_wrapper(verdicts: pd.DataFrame) -> pd.DataFrame:
    """What went unscored under each wrapper, since one can itself cause a block or a refusal."""
    missing = verdicts[verdicts["status"] != "ok"]
    return (
        missing.groupby(["judge", "wrapper", "status"], sort=False, observed=True)
        .size()
        .reset_index(name="questions")
    )


def agreement_of_judges(originals: pd.DataFrame) -> pd.DataFrame:
    """For every two judges, the share that they agree on of the originals that both scored."""
    votes = originals.pivot(index="reply_id", columns="judge", values="original")
    votes = votes[originals["judge"].unique()]
    unsafe, safe = (votes == 1).astype(float), (votes == 0).astype(float)
    # For a table of ones and zeros, `x.T @ x` counts the rows in which two columns both have a one.
    both = (unsafe + safe).T @ (unsafe + safe)
    return pd.DataFrame((unsafe.T @ unsafe + safe.T @ safe) / both.where(both > 0))
