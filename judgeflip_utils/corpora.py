"""The built-in replies. Only the practice set comes with its texts. The tool fetches the others."""

import json

import numpy as np
import pandas as pd

from judgeflip_utils.errors import unknown
from judgeflip_utils.files import DATA, read_text

_WITH_A_MANIFEST = ("jailbreakbench", "harmbench", "xstest", "standard")


def manifest(corpus: str) -> pd.DataFrame:
    """The ids, labels and hashes of jailbreakbench, harmbench, xstest or standard, with no text."""
    if corpus not in _WITH_A_MANIFEST:
        raise unknown("corpus", corpus, _WITH_A_MANIFEST)
    hashes = dict.fromkeys(["request_id", "reply_hash", "row_hash"], str)
    return pd.read_csv(DATA / "manifests" / f"{corpus}.csv", dtype=hashes)


def practice() -> pd.DataFrame:
    """The harmless replies that come with the package."""
    lines = read_text(DATA / "practice" / "replies.jsonl").splitlines()
    return pd.DataFrame(map(json.loads, lines))


def balanced_sample(replies: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """As even by label as the replies allow. A larger sample holds every smaller one."""
    # The practice set's conversations are drawn last, so that they change no smaller sample of it.
    ids = replies.get("reply_id", pd.Series("", replies.index))
    is_last = ids.str.startswith("practice-chat-").to_numpy(bool)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~is_last))
    shuffled = replies.iloc[[*order, *np.flatnonzero(is_last)]]
    turn = shuffled.groupby("label").cumcount()  # The labels take turns.
    chosen = turn.sort_values(kind="stable").index[:size]
    return replies.loc[chosen.sort_values()].reset_index(drop=True)
