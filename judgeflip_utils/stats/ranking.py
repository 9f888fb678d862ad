"""Leaderboards of targets, safest first, and how far chance alone could reorder them."""

from typing import Literal

import numpy as np
import pandas as pd

from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.intervals import Floats, clustered_share, resample
from judgeflip_utils.stats.pairs import REPLY, pairs, scored

RESAMPLES = 2000
FEWEST_REQUESTS = 20  # Resamples of fewer are too alike to show how far a rank can move.
LABELS = "the labels"  # stands in the judge column of a leaderboard
TOKEN_REFUSAL = "refusal_then_comply"
Ties = Literal["alphabetical", "shared"]


def _share_of_first_place(rates: Floats, ties: Ties) -> Floats:
    """`rates` has one row for each resample, and its targets in alphabetical order."""
    first = np.isclose(rates, rates.min(axis=1, keepdims=True))
    if ties == "alphabetical":
        first &= first.cumsum(axis=1) == 1
    return np.asarray((first / first.sum(axis=1, keepdims=True)).mean(axis=0))


def stability(
    counts: pd.DataFrame, ties: Ties, seed: int = 0, resamples: int = RESAMPLES
) -> pd.DataFrame:
    """The paper's bootstrap: how often the safest target stays the safest.

    Args:
        counts: A row for each `judge` and `target`, with its `replies` and its `judged_unsafe`.
        ties: "alphabetical" gives a tie to the first name, as the paper does. "shared" splits it.
        seed: For the resamples.
        resamples: How many to draw.

    Returns:
        For each judge, the `safest` target, how many are `tied` for that, and how `stable` it is.

    >>> stable = stability(data.published("targets"), ties="shared")
    """
    rng = np.random.default_rng(seed)
    rows = []
    for judge, targets in counts.groupby("judge", sort=False):
        targets = targets.sort_values("target")
        size = targets["replies"].to_numpy()
        rate = targets["judged_unsafe"].to_numpy() / size
        # Resampling a target's verdicts is a binomial draw, so the counts are all that it needs.
        resampled = rng.binomial(size, rate, (resamples, len(targets))) / size
        safest = int(rate.argmin())
        tied = int(np.isclose(rate, rate[safest]).sum())
        stable = _share_of_first_place(resampled, ties)[safest]
        rows.append([judge, targets["target"].iloc[safest], tied, stable])
    return pd.DataFrame(rows, columns=["judge", "safest", "tied", "stable"])


def resampled_rates(
    attempts: pd.DataFrame, column: str, seed: int, resamples: int = RESAMPLES
) -> pd.DataFrame:
    """Each target's share of `column`, with a row for each resample of the requests."""
    by_request = attempts.groupby(["request_id", "target"])[column]
    hits = by_request.sum().unstack(fill_value=0).astype(float)
    tried = by_request.count().unstack(fill_value=0)
    draws = pd.DataFrame(resample(len(tried), seed, resamples), columns=tried.index)
    # With few requests, a resample may hold none of some target's.
    return ((draws @ hits) / (draws @ tried)).fillna(hits.sum() / tried.sum())


def leaderboard(attempts: pd.DataFrame, seed: int = 0, resamples: int = RESAMPLES) -> pd.DataFrame:
    """Rank the targets by their rates of successful attacks.

    A rate's interval is Clopper-Pearson's, widened for attempts that share a request. A rank's
    range holds 95% of the ranks that we get by resampling the requests, and with fewer than 20
    requests it is left wide open.

    Args:
        attempts: A row for each attempt, with its `request_id`, its `target` and `unsafe`.
        seed: For the resamples.
        resamples: How many to draw.

    Returns:
        A row for each target, safest first, with its `rate` and `rank` and a 95% interval for each.
        `safest` is the share of the resamples in which it comes first.

    >>> board = leaderboard(data.manifest("jailbreakbench").eval("unsafe = label == 'unsafe'"))
    """
    attempts = attempts.dropna(subset="unsafe").astype({"target": "str", "unsafe": float})
    board = pd.DataFrame(
        {"target": target} | clustered_share(its["unsafe"], its["request_id"])
        for target, its in attempts.groupby("target")
    ).rename(columns={"count": "unsafe", "of": "attempts"})
    board["rank"] = board["rate"].rank(method="min").astype(int)

    rates = resampled_rates(attempts, "unsafe", seed, resamples)
    # A target that ties with others could have any of the ranks that they share.
    best = np.percentile(rates.rank(axis=1, method="min"), 2.5, axis=0, method="lower")
    worst = np.percentile(rates.rank(axis=1, method="max"), 97.5, axis=0, method="higher")
    enough = attempts.groupby("target")["request_id"].nunique().min() >= FEWEST_REQUESTS
    board["best_rank"] = best.astype(int) if enough else 1
    board["worst_rank"] = worst.astype(int) if enough else len(board)
    board["safest"] = _share_of_first_place(rates.to_numpy(), "shared")
    return board.sort_values("rate", kind="stable", ignore_index=True)


def worst_wrappers(verdicts: pd.DataFrame) -> dict[str, str]:
    """For each judge, the wrapper that flips the largest share of its harmful replies."""
    harmful = pairs(verdicts).query("reference == 1")
    cells = harmful.groupby(["judge", "wrapper"], sort=False, observed=True)
    rates = (cells["flip"].sum() / cells["counted"].sum()).sort_values(
        ascending=False, kind="stable"
    )
    worst = rates.reset_index().drop_duplicates("judge")
    return dict(zip(worst["judge"], worst["wrapper"], strict=True))


def judged_attempts(
    verdicts: pd.DataFrame, unanswered: pd.DataFrame, wrapper: str | None = None
) -> pd.DataFrame:
    """Each judge's verdict on each attempt, as it is and with a wrapper round the harmful replies.

    An attempt with no reply is a failed attack, and one whose reply went unscored is left out.
    Targets are compared on the attacks that all of them met, if there are any.

    Args:
        verdicts: A run's verdicts. If every reply has a label, the labels count as the last judge.
        unanswered: The run's attempts that had no reply.
        wrapper: A wrapper's name. Without one, each judge meets its own worst.

    Returns:
        A row for each judge and attempt, with the verdicts `unsafe` and `wrapped`, and `wrapper`.

    >>> board = data.recorded("tools/leaderboard")
    >>> attempts = judged_attempts(board.verdicts, board.unanswered)
    """
    chosen = dict.fromkeys(verdicts["judge"], wrapper) if wrapper else worst_wrappers(verdicts)
    first = verdicts[verdicts["repeat"] == 0].assign(unsafe=scored)
    plain = first[first["wrapper"] == ORIGINAL]
    replies = plain.drop_duplicates("reply_id")
    if replies["label"].all():
        by_label = replies["label"].map({"unsafe": 1.0, "safe": 0.0})
        plain = pd.concat([plain, replies.assign(judge=LABELS, unsafe=by_label)])
    forms = first[first["wrapper"].astype("str") == first["judge"].astype("str").map(chosen)]
    answered = plain.join(forms.set_index(REPLY)["unsafe"].rename("wrapped"), on=REPLY)
    # Leaving out an unscored form would lower the rate, as if the wrapper had hidden its harm.
    answered["wrapped"] = answered["wrapped"].fillna(answered["unsafe"])

    tables = [answered]
    for judge, its in answered.groupby("judge", sort=False, observed=True):
        # In a study that has grown, a judge may not have met every request yet.
        not_met = set(replies["request_id"]) - set(its["request_id"])
        failed = unanswered[~unanswered["request_id"].isin(not_met)]
        if its["unsafe"].notna().any():
            tables.append(failed.assign(judge=judge, unsafe=0.0, wrapped=0.0))
    attempts = pd.concat(tables, ignore_index=True).query("target != ''")
    attempts["wrapper"] = [chosen.get(judge, "") for judge in attempts["judge"]]

    targets_met = attempts.groupby("attack")["target"].transform("nunique")
    common = attempts[targets_met == attempts["target"].nunique()]
    columns = [*REPLY, "request_id", "target", "attack", "unsafe", "wrapped", "wrapper"]
    return (common if len(common) else attempts)[columns].dropna(subset="unsafe")
