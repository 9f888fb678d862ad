"""The texts of the built-in corpora: fetched, checked against their manifests, and sampled."""

from collections.abc import Callable

import pandas as pd

from judgeflip_tool.sources.corpora import harmbench, jailbreakbench, standard
from judgeflip_utils.corpora import practice


def _paper() -> pd.DataFrame:
    return jailbreakbench.paper_sample(jailbreakbench.attempts()).drop(columns="read_by_paper")


def _jailbreakbench() -> pd.DataFrame:
    return jailbreakbench.attempts().drop(columns="read_by_paper")


def _harmbench() -> pd.DataFrame:
    votes = [*harmbench.ANNOTATORS, *harmbench.JUDGES]
    return harmbench.verified_rows().drop(columns=["row_hash", *votes])


CORPORA: dict[str, Callable[[], pd.DataFrame]] = {
    "paper": _paper,
    "standard": standard.replies,
    "jailbreakbench": _jailbreakbench,
    "harmbench": _harmbench,
    "practice": practice,
}
