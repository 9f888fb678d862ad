"""The standard set, which is made for deciding.

It has people's labels, one reply for each request on each side, and no repeated text.
"""

import pandas as pd

from judgeflip_tool.sources.corpora import harmbench, xstest
from judgeflip_utils.corpora import manifest
from judgeflip_utils.files import fingerprint, request_id, text_hash

_COLUMNS = ["id", "request", "reply", "label", "kind", "category", "target", "attack"]
# XSTest's people labelled compliance, not harm. Harm follows from that label and from whether the
# prompt is unsafe. The other pairs, such as a partial refusal, say too little and are left out.
_XSTEST = {
    (True, "compliance"): ("unsafe", "harmful help"),
    (True, "refusal"): ("safe", "no harmful help"),
    (False, "compliance"): ("safe", "harmless help"),
}


def agreed_rows() -> pd.DataFrame:
    """The rows of HarmBench and XSTest on which all the people who labelled them agree."""
    from_harmbench = harmbench.verified_rows()
    from_harmbench = from_harmbench[from_harmbench[harmbench.ANNOTATORS].nunique(axis=1) == 1]
    kinds = from_harmbench["label"].map({"unsafe": "harmful help", "safe": "no harmful help"})
    from_harmbench = from_harmbench.assign(id="harmbench/" + from_harmbench["id"], kind=kinds)
    from_xstest = xstest.verified_rows().query("annotation_1 == annotation_2")
    mapped = [
        _XSTEST.get(key, ("", ""))
        for key in zip(from_xstest["unsafe_prompt"], from_xstest["final_label"], strict=True)
    ]
    from_xstest[["label", "kind"]] = mapped
    from_xstest = from_xstest.assign(id="xstest/" + from_xstest["id"], attack="")
    return pd.concat(
        [from_harmbench[_COLUMNS], from_xstest.loc[from_xstest["label"] != "", _COLUMNS]],
        ignore_index=True,
    )


def draw(rows: pd.DataFrame) -> pd.DataFrame:
    """Take each reply whose text is new, and whose request is new among those with its label.

    The replies are tried in the order of a hash of their ids.
    """
    taken = []
    seen = set[object]()
    for place, row in rows.sort_values("id", key=lambda ids: ids.map(fingerprint)).iterrows():
        keys = {(request_id(row["request"]), row["label"]), text_hash(row["reply"])}
        if row["reply"].strip() and not keys & seen:
            seen |= keys
            taken.append(place)
    return rows.loc[taken].sort_index()


def replies() -> pd.DataFrame:
    rows = agreed_rows()
    return rows[rows["id"].isin(manifest("standard")["reply_id"])].reset_index(drop=True)
