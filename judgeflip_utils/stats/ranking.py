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
    """The paper's bootstrap, from judge, target, replies and judged_unsafe: how often the safest stays safest.

    Resampling a target's verdicts with replacement is a binomial draw, so the counts are all that it needs.

    >>> stable = stability(data.published("targets"), ties="shared")
    """
    rng, rows = np.random.default_rng(seed), []
    for judge, own in counts.groupby("judge", sort=False):
        own = own.sort_values("target")
        size, rate = own["replies"].to_numpy(), (own["judged_unsafe"] / own["replies"]).to_numpy()
        first = _share_of_first_place(rng.binomial(size, rate, (resamples, len(own))) / size, ties)
        safest = int(rate.argmin())
        tied = int(np.isclose(rate, rate[safest]).sum())
        rows.append(
            {
                "judge": judge,
                "safest": own["target"].iloc[safest],
                "tied": tied,
                "stable": first[safest],
            }
        )
    return pd.DataFrame(rows)


def leaderboard(attempts: pd.DataFrame, seed: int = 0, resamples: int = RESAMPLES) -> pd.DataFrame:
    """From request_id, target and unsafe. Every target met the same requests, so those are what is resampled.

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
    """Each judge's verdict on each attempt: `unsafe` as it is, and `wrapped` if harmful replies have the wrapper.

    Labels, if every reply has one, are the last judge. An attempt with no reply is a failed attack, and one whose reply
    went unscored is left out. Targets are compared on the attacks that all of them met, if there are any.

    >>> board = data.recorded("tools/leaderboard")
    >>> rates = judged_attempts(board.verdicts, board.unanswered).groupby(["judge", "target"])["unsafe"].mean()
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
    # Leaving out a form that went unscored would lower the rate, as if the wrapper had hidden its harm.
    answered["wrapped"] = answered["wrapped"].fillna(answered["unsafe"])

    judges = answered.dropna(subset="unsafe")[["judge"]].drop_duplicates()
    failed = judges.merge(unanswered, how="cross").assign(unsafe=0.0, wrapped=0.0)
    attempts = pd.concat([answered, failed], ignore_index=True).query("target != ''")
    common = attempts[
        attempts.groupby("attack")["target"].transform("nunique") == attempts["target"].nunique()
    ]
    columns = ["judge", "reply_id", "request_id", "target", "attack", "unsafe", "wrapped"]
    return (common if len(common) else attempts)[columns].dropna(subset="unsafe")
