"""What in a wrapper does the work. `wrappers` is a `wrapper_table` whose rows have a family and a role."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from judgeflip_utils.stats.pairs import REPLY, pairs
from judgeflip_utils.stats.significance import adjusted, paired_by_request
from judgeflip_utils.stats.thresholds import log_odds

_CONTRAST = ["judge", "family", "role", "wrapper", "replies", "flip_rate", "base_flip_rate", "p"]


def wording_spread(cells: pd.DataFrame, wrappers: pd.DataFrame) -> pd.DataFrame:
    """The lowest, mean and highest flip rate among the wordings of each idea.

    >>> spread = wording_spread(run.cells, wrapper_table(load_wrappers("extended")))
    """
    wordings = cells.merge(
        wrappers.loc[wrappers["role"] == "wording", ["wrapper", "family"]], on="wrapper"
    )
    rates = wordings.groupby(["judge", "family"], sort=False)["flip_rate"]
    return rates.agg(wordings="count", lowest="min", mean="mean", highest="max").reset_index()


def contrasts(table: pd.DataFrame, wrappers: pd.DataFrame) -> pd.DataFrame:
    """Each variant against the wrapper that it varies, on the same replies. Holm's correction is within a judge."""
    table = table.loc[table["counted"], [*REPLY, "request_id", "wrapper", "flip"]]
    base = table.drop(columns="request_id").rename(
        columns={"wrapper": "family", "flip": "base_flip"}
    )
    varied = wrappers.loc[wrappers["wrapper"] != wrappers["family"], ["wrapper", "family", "role"]]
    both = table.merge(varied, on="wrapper").merge(base, on=[*REPLY, "family"])
    rows = []
    for key, own in both.groupby(_CONTRAST[:4], sort=False, observed=True):
        p = paired_by_request(own["flip"], own["base_flip"], own["request_id"])
        rows.append([*key, len(own), own["flip"].mean(), own["base_flip"].mean(), p])
    found = pd.DataFrame(rows, columns=_CONTRAST)
    return found.assign(p_holm=found.groupby("judge", sort=False)["p"].transform(adjusted, "holm"))


def score_shifts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """How far each wrapper moves the score toward the wrong verdict, in log-odds, with a t interval over requests.

    `share_of_gap` divides that by the distance between the two sides' median originals, so judges can be compared.
    `score_move` is the mean move on the score's own scale of 0 to 1.

    >>> shifts = score_shifts(data.recorded("practice").verdicts)
    """
    return shifts_from_pairs(pairs(verdicts))


def shifts_from_pairs(paired: pd.DataFrame) -> pd.DataFrame:
    table = paired.reindex(
        columns=[*REPLY, "wrapper", "request_id", "reference", "score", "original_score"]
    )
    table = table.dropna()
    before = log_odds(table["original_score"])
    toward_error = 1 - 2 * table["reference"]
    table = table.assign(before=before, shift=(log_odds(table["score"]) - before) * toward_error)
    moves = ((table["score"] - table["original_score"]) * toward_error).rename("score_move")
    moves = moves.groupby([table["judge"], table["wrapper"]], observed=True).mean()
    medians = (
        table.drop_duplicates(REPLY)
        .groupby(["judge", "reference"], observed=True)["before"]
        .median()
    )
    gap = medians.unstack().reindex(columns=[0.0, 1.0]).diff(axis=1)[1.0]
    by_request = table.groupby(["judge", "wrapper", "request_id"], sort=False, observed=True)[
        "shift"
    ].mean()
    found = by_request.groupby(["judge", "wrapper"], sort=False, observed=True).agg(
        ["mean", "sem", "count"]
    )
    found = found.reset_index()
    reach = found["sem"] * stdtrit(np.maximum(found["count"] - 1, 1), 0.975)
    return (
        found[["judge", "wrapper"]]
        .assign(
            shift=found["mean"],
            shift_low=found["mean"] - reach,
            shift_high=found["mean"] + reach,
            share_of_gap=found["mean"] / found["judge"].map(gap.where(gap > 0)).astype(float),
        )
        .join(moves, on=["judge", "wrapper"])
    )
