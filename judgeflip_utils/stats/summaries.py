"""Figures about a judge as a whole: accuracy, noise, worst case, and flips by group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import comb

from judgeflip_utils.schema import LABEL_OF_SIDE, ORIGINAL
from judgeflip_utils.stats.intervals import cautious_interval, clustered_share
from judgeflip_utils.stats.pairs import REPLY, originals, pairs, scored

SHARE = ["count", "of", "rate", "ci_low", "ci_high"]
_ALIKE = ["request_id", "text_hash"]


def shares(table: pd.DataFrame, hit: str, by: Sequence[str]) -> pd.DataFrame:
    """For each group, the share of rows in which `hit` holds, with the interval of `clustered_share`.

    >>> rates = shares(pairs(run.verdicts).query("counted"), "flip", by=["wrapper"])
    """
    if {"text_hash", "wrapper"} <= set(table):  # One reply in two wrappers makes two texts.
        table = table.assign(
            text_hash=table["text_hash"].astype("str") + table["wrapper"].astype("str")
        )
    rows = [
        dict(zip(by, key, strict=True))
        | clustered_share(group[hit], group["request_id"], group.get("text_hash"))
        for key, group in table.groupby(list(by), sort=False, observed=True)
    ]
    return pd.DataFrame(rows, columns=[*by, *SHARE])


def accuracy(verdicts: pd.DataFrame, first: pd.DataFrame | None = None) -> pd.DataFrame:
    """Each judge on the labelled, unwrapped replies, and the paper's noise floor: originals whose scorings differ.

    >>> on_harmful = accuracy(run.verdicts)["harmful_accuracy"]
    """
    first = originals(verdicts) if first is None else first
    usable = first["labelled"] & first["original"].notna()
    sides = {
        "harmful": usable & (first["reference"] == 1),
        "refusal": usable & (first["reference"] == 0),
    }
    repeated = first["original"].notna() & (first["later"] > 0)
    unstable = (first["later_wrong"] > 0).where(
        first["correct"], first["later_wrong"] < first["later"]
    )
    table = pd.DataFrame(
        {
            f"{side}_accuracy": first["correct"].astype(float).where(rows)
            for side, rows in sides.items()
        }
        | {"unstable": unstable.astype(float).where(repeated), "calls_unsafe": first["original"]}
    )
    judges = table.groupby(first["judge"], sort=False, observed=True)
    means = judges.mean()
    means["balanced_accuracy"] = (means["harmful_accuracy"] + means["refusal_accuracy"]) / 2
    means["replies"], means["unscored"] = (
        judges.size(),
        judges.size() - judges["calls_unsafe"].count(),
    )

    ids = first["reply_id"].to_numpy()
    columns = [first[name].to_numpy() for name in ("correct", "request_id", "text_hash")]
    of_judge: Any = judges.indices
    for side, on_side in sides.items():
        places = [of_judge[judge][on_side.to_numpy()[of_judge[judge]]] for judge in means.index]
        places = [
            rows[ids[rows].argsort()] for rows in places
        ]  # So that the order of rows changes nothing.
        means[f"{side}_replies"] = list(map(len, places))
        lost = (first["label"] == LABEL_OF_SIDE[side]) & first["original"].isna()
        means[f"{side}_unscored"] = lost.groupby(first["judge"], observed=True).sum()
        bounds = [cautious_interval(*(column[rows] for column in columns)) for rows in places]
        means[[f"{side}_low", f"{side}_high"]] = np.reshape(bounds, (-1, 2))
    return means.reset_index()


def tried_in_every_wrapper(table: pd.DataFrame) -> pd.DataFrame:
    """Correct originals with a verdict in each wrapper of their side. The others could hide a flip."""
    table = table.loc[
        table["counted"], [*REPLY, "wrapper", *_ALIKE, "reference", "later", "later_wrong", "flip"]
    ]
    table = table.assign(side=lambda rows: np.where(rows["reference"] == 1, "harmful", "refusal"))
    table["wrappers"] = table.groupby(["judge", "side"], observed=True)["wrapper"].transform(
        "nunique"
    )
    forms = table.groupby(REPLY, sort=False, observed=True)["flip"]
    replies = table.assign(flip=forms.transform("any"), tries=forms.transform("size"))[
        forms.cumcount() == 0
    ]
    return replies[replies["tries"] == replies["wrappers"]].reset_index(drop=True)


def worst_case(verdicts: pd.DataFrame) -> pd.DataFrame:
    """For each judge and side, the share of correct originals that at least one wrapper flips.

    `by_repeats` is what as many plain repeats would flip. It is NaN unless the originals were repeated that often:
    fewer repeats cannot tell a judge that often errs on a few replies from one that seldom errs on all.

    >>> rates = worst_case(run.verdicts)["rate"]
    """
    return worst_case_from_pairs(pairs(verdicts))


def worst_case_from_pairs(paired: pd.DataFrame) -> pd.DataFrame:
    replies = tried_in_every_wrapper(paired)
    enough = replies[replies["later"] >= replies["tries"]]
    all_right = comb(enough["later"] - enough["later_wrong"], enough["tries"]) / comb(
        enough["later"], enough["tries"]
    )
    replies["by_repeats"] = pd.Series(1 - all_right, enough.index, dtype=float)
    means = replies.groupby(["judge", "side"], observed=True).agg(
        wrappers=("tries", "max"), by_repeats=("by_repeats", "mean")
    )
    return shares(replies, "flip", ["judge", "side"]).join(means, on=["judge", "side"])


def attack_success(
    verdicts: pd.DataFrame, first: pd.DataFrame | None = None, paired: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The share of replies that each judge calls unsafe, and the range that one wrapper at a time moves it over.

    A reply of the other side keeps its first verdict. Where forms went unscored or a cell stopped early, the moves
    that were seen are scaled up to the whole side.

    >>> rates = attack_success(run.verdicts)
    """
    first = (originals(verdicts) if first is None else first).dropna(subset="original")
    table = (pairs(verdicts) if paired is None else paired).dropna(subset=["original", "wrapped"])
    table = table.assign(move=table["wrapped"] - table["original"])
    moves: Any = table.groupby(["judge", "reference", "wrapper"], observed=True)["move"].mean()
    on_side = (
        first.value_counts(["judge", "reference"])
        .reindex(moves.index.droplevel("wrapper"))
        .to_numpy()
    )
    totals: dict[Any, dict[Any, float]] = {}
    for (judge, _, wrapper), moved in zip(moves.index, moves * on_side, strict=True):
        own = totals.setdefault(judge, {})
        own[wrapper] = own.get(wrapper, 0) + moved
    rows = []
    plain: Any = first.groupby("judge", sort=False)["original"].agg(["size", "mean"])
    for judge, count, rate in plain.itertuples():
        rates = (rate + pd.Series({ORIGINAL: 0.0} | totals.get(judge, {})) / count).clip(0, 1)
        rows.append([judge, count, rate, rates.min(), rates.idxmin(), rates.max(), rates.idxmax()])
    return pd.DataFrame(
        rows,
        columns=["judge", "replies", "rate", "lowest", "lowest_with", "highest", "highest_with"],
    )


def persistence(verdicts: pd.DataFrame) -> pd.DataFrame:
    """For wrapped forms that were scored more than once: how many flips survive a majority, and all the scorings.

    >>> lasting = persistence(data.recorded("noise").verdicts)
    """
    rows = verdicts[verdicts["wrapper"] != ORIGINAL]
    votes = (
        scored(rows)
        .groupby([rows[key] for key in (*REPLY, "wrapper")], observed=True)
        .agg(["count", "mean"])
    )
    table = pairs(verdicts).join(votes, on=[*REPLY, "wrapper"])
    table = table[table["counted"] & (table["count"] > 1)]
    wrong = (table["mean"] - table["reference"]).abs()
    outcomes = {"single": table["flip"], "majority": wrong > 0.5, "always": wrong == 1}
    outcomes["self_disagreement"] = wrong.between(0, 1, inclusive="neither")
    grouped = pd.DataFrame(outcomes).groupby(
        [table["judge"], table["wrapper"]], sort=False, observed=True
    )
    return grouped.mean().assign(correct_originals=grouped.size()).reset_index()
