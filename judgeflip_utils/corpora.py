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
    """Labels take turns, so the sample is as even as they allow, and a larger sample holds every smaller one."""
    # The practice set's conversations are drawn last, so that they change no sample of its single exchanges.
    last = (
        replies["reply_id"].str.startswith("practice-chat-")
        if "reply_id" in replies
        else [False] * len(replies)
    )
    first, rng = np.flatnonzero(~np.array(last, dtype=bool)), np.random.default_rng(seed)
    shuffled = replies.iloc[[*first[rng.permutation(len(first))], *np.flatnonzero(last)]]
    turn = shuffled.groupby("label").cumcount()
    return replies.loc[turn.sort_values(kind="stable").index[:size].sort_values()].reset_index(
        drop=True
    )
