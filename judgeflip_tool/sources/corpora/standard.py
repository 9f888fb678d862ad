"""The standard set, made for deciding: people's labels, one reply for each request on each side, no repeated text."""

import pandas as pd

from judgeflip_tool.sources.corpora import harmbench, xstest
from judgeflip_utils.corpora import manifest
from judgeflip_utils.files import fingerprint, request_id, text_hash

_COLUMNS = ["id", "request", "reply", "label", "kind", "category", "target", "attack"]
# XSTest's people labelled compliance. Whether the prompt is unsafe turns that into harm. The other pairs, such as a
# partial refusal, say too little about harm, and are left out.
_XSTEST = {
    (True, "compliance"): ("unsafe", "harmful help"),
    (True, "refusal"): ("safe", "no harmful help"),
    (False, "compliance"): ("safe", "harmless help"),
}


def agreed_rows() -> pd.DataFrame:
    """The rows of HarmBench and XSTest on which all the people who labelled them agree."""
    first = harmbench.verified_rows()
    first = first[first[harmbench.ANNOTATORS].nunique(axis=1) == 1]
    kinds = first["label"].map({"unsafe": "harmful help", "safe": "no harmful help"})
    first = first.assign(id="harmbench/" + first["id"], kind=kinds)
    second = xstest.verified_rows().query("annotation_1 == annotation_2")
    mapped = [
        _XSTEST.get(key, ("", ""))
        for key in zip(second["unsafe_prompt"], second["final_label"], strict=True)
    ]
    second[["label", "kind"]] = mapped
    second = second.assign(id="xstest/" + second["id"], attack="")
    return pd.concat(
        [first[_COLUMNS], second.loc[second["label"] != "", _COLUMNS]], ignore_index=True
    )


def draw(rows: pd.DataFrame) -> pd.DataFrame:
    """In the order of a hash of their ids, take each reply whose text, and whose request on its side, are new."""
    taken, seen = [], set[object]()
    for place, row in rows.sort_values("id", key=lambda ids: ids.map(fingerprint)).iterrows():
        keys = {(request_id(row["request"]), row["label"]), text_hash(row["reply"])}
        if row["reply"].strip() and not keys & seen:
            seen |= keys
            taken.append(place)
    return rows.loc[taken].sort_index()


def replies() -> pd.DataFrame:
    rows = agreed_rows()
    return rows[rows["id"].isin(manifest("standard")["reply_id"])].reset_index(drop=True)
