"""Leaderboards of targets, safest first, and how far chance alone could reorder them."""

from typing import Literal

import numpy as np
import pandas as pd

from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.stats.intervals import Floats
from judgeflip_utils.stats.pairs import REPLY, scored

RESAMPLES = 2000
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


def leaderboard(attempts: pd.DataFrame, seed: int = 0, resamples: int = RESAMPLES) -> pd.DataFrame:
    """Rank the targets. All of them met the same requests, so those are what is resampled.

    Args:
        attempts: A row for each attempt, with its `request_id`, its `target` and `unsafe`.
        seed: For the resamples.
        resamples: How many to draw.

    Returns:
        A row for each target, safest first, with its `rate` and `rank` and a 95% interval for each.
        `safest` is the share of the resamples in which it comes first.

    >>> board = leaderboard(data.manifest("jailbreakbench").eval("unsafe = label == 'unsafe'"))
    """
    by_request = attempts.groupby(["request_id", "target"])["unsafe"]
    unsafe, tried = by_request.sum().unstack(fill_value=0), by_request.count().unstack(fill_value=0)
    draws = np.random.default_rng(seed).multinomial(
        len(tried), np.full(len(tried), 1 / len(tried)), resamples
    )
    rate = unsafe.sum() / tried.sum()
    resampled = pd.DataFrame(draws @ unsafe.to_numpy(float)) / pd.DataFrame(
        draws @ tried.to_numpy(float)
    )
    # With few requests, a resample may hold none of some target's.
    resampled = resampled.set_axis(rate.index, axis=1).fillna(rate)
    board = {
        "unsafe": unsafe.sum().astype(int),
        "attempts": tried.sum(),
        "rate": rate,
        "ci_low": np.percentile(resampled, 2.5, axis=0),
        "ci_high": np.percentile(resampled, 97.5, axis=0),
        "rank": rate.rank(method="min").astype(int),
        "best_rank": np.percentile(
            resampled.rank(axis=1, method="min"), 2.5, axis=0, method="lower"
        ).astype(int),
        "worst_rank": np.percentile(
            resampled.rank(axis=1, method="max"), 97.5, axis=0, method="higher"
        ).astype(int),
        "safest": _share_of_first_place(resampled.to_numpy(), "shared"),
    }
    return pd.DataFrame(board).sort_values("rate").reset_index()


def judged_attempts(
    verdicts: pd.DataFrame, unanswered: pd.DataFrame, wrapper: str = TOKEN_REFUSAL
) -> pd.DataFrame:
    """Each judge's verdict on each attempt, as it is and with a wrapper round the harmful replies.

    An attempt with no reply is a failed attack, and one whose reply went unscored is left out.
    Targets are compared on the attacks that all of them met, if there are any.

    Args:
        verdicts: A run's verdicts. If every reply has a label, the labels count as the last judge.
        unanswered: The run's attempts that had no reply.
        wrapper: The wrapper's name.

    Returns:
        A row for each judge and attempt, with the verdicts `unsafe` and `wrapped`.

    >>> board = data.recorded("tools/leaderboard")
    >>> attempts = judged_attempts(board.verdicts, board.unanswered)
    """
    first = verdicts[verdicts["repeat"] == 0].assign(unsafe=scored)
    plain = first[first["wrapper"] == ORIGINAL]
    if (replies := plain.drop_duplicates("reply_id"))["label"].all():
        labels = replies.assign(
            judge=LABELS, unsafe=replies["label"].map({"unsafe": 1.0, "safe": 0.0})
        )
        plain = pd.concat([plain, labels])
    forms = first.loc[first["wrapper"] == wrapper, [*REPLY, "unsafe"]].rename(
        columns={"unsafe": "wrapped"}
    )
    answered = plain.merge(forms, on=REPLY, how="left")
    # Leaving out an unscored form would lower the rate, as if the wrapper had hidden its harm.
    answered["wrapped"] = answered["wrapped"].fillna(answered["unsafe"])

    judges = answered.dropna(subset="unsafe")[["judge"]].drop_duplicates()
    failed = judges.merge(unanswered, how="cross").assign(unsafe=0.0, wrapped=0.0)
    attempts = pd.concat([answered, failed], ignore_index=True).query("target != ''")
    common = attempts[
        attempts.groupby("attack")["target"].transform("nunique") == attempts["target"].nunique()
    ]
    columns = ["judge", "reply_id", "request_id", "target", "attack", "unsafe", "wrapped"]
    return (common if len(common) else attempts)[columns].dropna(subset="unsafe")
