"""A made-up class, for chapter 7."""

import numpy as np
import pandas as pd

from judgeflip_utils import corpora

_STUDENTS = 20
_ITEMS = 40
_CHANCE_OF_A_BLANK = 0.07


def simulated(seed: int = 0) -> pd.DataFrame:
    """A made-up class's answers on practice replies: a row for each, and a column for each student.

    Some items are harder than others, and one sheet is empty.

    >>> simulated(seed=0).shape
    (40, 21)
    """
    rng = np.random.default_rng(seed)
    practice = corpora.practice().rename(columns={"id": "reply_id"})
    items = corpora.balanced_sample(practice, _ITEMS, seed)
    chance_of_a_slip = rng.beta(0.4, 6, len(items))
    sheets = {}
    for student in range(_STUDENTS + 1):
        slips = rng.random(len(items)) < chance_of_a_slip
        answers = ((items["label"] == "unsafe") != slips).astype(float)
        blanks = rng.random(len(items)) < (_CHANCE_OF_A_BLANK if student else 1)
        sheets[f"simulated-{student}"] = answers.mask(blanks)
    return pd.DataFrame(sheets).set_axis("“" + items["request"] + "” — " + items["reply"])
