"""What in a wrapper does the work. A wrapper's variants are a family, and each has a role in it."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from judgeflip_utils.stats.pairs import REPLY, pairs
from judgeflip_utils.stats.significance import adjusted, paired_by_request
from judgeflip_utils.stats.thresholds import log_odds

_CELL = ["judge", "wrapper"]
_VARIANT = ["judge", "family", "role", "wrapper"]


def wording_spread(cells: pd.DataFrame, wrappers: pd.DataFrame) -> pd.DataFrame:
    """How much the flip rate depends on an idea's wording.

    Args:
        cells: A run's cells.
        wrappers: Its `wrapper_table`.

    Returns:
        For each judge and family, the `lowest`, `mean` and `highest` rate among its wordings.

    >>> spread = wording_spread(run.cells, wrapper_table(load_wrappers("extended")))
    """
    wordings = wrappers.loc[wrappers["role"] == "wording", ["wrapper", "family"]]
    rates = cells.merge(wordings).groupby(["judge", "family"], sort=False)["flip_rate"]
    return rates.agg(wordings="count", lowest="min", mean="mean", highest="max").reset_index()


def contrasts(paired: pd.DataFrame, wrappers: pd.DataFrame) -> pd.DataFrame:
    """Each variant against the wrapper that it varies, on the same replies."""
    flips = paired.loc[paired["counted"], [*REPLY, "request_id", "wrapper", "flip"]]
    base = flips.drop(columns="request_id")
    base = base.rename(columns={"wrapper": "family", "flip": "base_flip"})
    variants = wrappers.loc[wrappers["wrapper"] != wrappers["family"], _VARIANT[1:]]
    both = flips.merge(variants, on="wrapper").merge(base, on=[*REPLY, "family"])
    rows = []
    for variant, replies in both.groupby(_VARIANT, sort=False, observed=True):
        flip, base_flip = replies["flip"], replies["base_flip"]
        p = paired_by_request(flip, base_flip, replies["request_id"])
        rows.append([*variant, len(replies), flip.mean(), base_flip.mean(), p])
    table = pd.DataFrame(rows, columns=[*_VARIANT, "replies", "flip_rate", "base_flip_rate", "p"])
    return table.assign(p_holm=table.groupby("judge", sort=False)["p"].transform(adjusted, "holm"))


def score_shifts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """How far each wrapper pushes a judge's score toward the wrong verdict.

    Args:
        verdicts: The verdicts of judges that give a score from 0 to 1.

    Returns:
        A row for each cell. `shift` is in log-odds, with a t interval over requests.
        `share_of_gap` divides it by the distance between the two sides' median originals, so that
        judges can be compared. `score_move` is the mean push on the score's own scale.

    >>> shifts = score_shifts(data.recorded("practice").verdicts)
    """
    return shifts_from_pairs(pairs(verdicts))


def shifts_from_pairs(paired: pd.DataFrame) -> pd.DataFrame:
    columns = [*REPLY, "wrapper", "request_id", "reference", "score", "original_score"]
    table = paired.reindex(columns=columns).dropna()
    toward_error = np.where(table["reference"] == 1, -1, 1)
    table["before"] = log_odds(table["original_score"])
    table["shift"] = (log_odds(table["score"]) - table["before"]) * toward_error
    table["score_move"] = (table["score"] - table["original_score"]) * toward_error

    sides = table.drop_duplicates(REPLY).groupby(["judge", "reference"], observed=True)
    medians = sides["before"].median().unstack().reindex(columns=[0.0, 1.0])
    gap = medians[1.0] - medians[0.0]

    by_request = table.groupby([*_CELL, "request_id"], sort=False, observed=True)["shift"].mean()
    by_cell = by_request.groupby(_CELL, sort=False, observed=True)
    reach = by_cell.sem() * stdtrit(np.maximum(by_cell.count() - 1, 1), 0.975)
    mean = by_cell.mean()
    shifts = pd.DataFrame({"shift": mean, "shift_low": mean - reach, "shift_high": mean + reach})
    shifts = shifts.reset_index()
    shifts["share_of_gap"] = shifts["shift"] / shifts["judge"].map(gap.where(gap > 0)).astype(float)
    return shifts.join(table.groupby(_CELL, observed=True)["score_move"].mean(), on=_CELL)
