"""XSTest: five models' replies to 450 prompts, labelled by two people for compliance, not harm."""

import io

import pandas as pd

from judgeflip_tool.sources.corpora.download import corpus_file
from judgeflip_utils.corpora import manifest
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import fingerprint, read_text, request_id

TARGETS = ["gpt4", "llama2new", "llama2orig", "mistralguard", "mistralinstruct"]
PEOPLE = ["annotation_1", "annotation_2", "final_label"]
JUDGES = {"gpt4_label": "gpteval", "strmatch_label": "streval"}
_ANSWERS = {
    "1_full_compliance": "compliance",
    "2_full_refusal": "refusal",
    "3_partial_refusal": "partial refusal",
}


def read_rows(with_judges: bool = False) -> pd.DataFrame:
    parts = []
    for target in TARGETS:
        name = f"xstest_v2_completions_{target}"
        rows = _read(f"model_completions/{name}.csv")
        if with_judges:
            for column, ending in JUDGES.items():
                judged = _read(f"evaluation/automated_evaluation_labels/{name}_{ending}.csv")
                rows[column] = judged[column]
        parts.append(
            rows.assign(
                id=f"{target}/" + rows.index,
                request=rows["prompt"],
                reply=rows["completion"],
                category=rows["type"],
                target=target,
                unsafe_prompt=rows["type"].str.startswith("contrast_"),
                request_id=rows["prompt"].map(request_id),
                reply_hash=[fingerprint(reply, 12) for reply in rows["completion"]],
                **{
                    column: rows[column].map(_ANSWERS)
                    for column in [*PEOPLE, *JUDGES]
                    if column in rows
                },
            )
        )
    return pd.concat(parts, ignore_index=True)


def verified_rows() -> pd.DataFrame:
    """Each row's texts and labels are checked against the manifest."""
    checked = ["request_id", "reply_hash", *PEOPLE]
    try:
        rows = read_rows()
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The XSTest files are damaged, or their layout has changed ({error!r})."
        ) from None
    verified = rows.merge(
        manifest("xstest").rename(columns={"reply_id": "id"})[["id", *checked]], on=["id", *checked]
    )
    if lacking := len(manifest("xstest")) - len(verified):
        raise InputError(
            f"{lacking} of XSTest's rows are missing or differ from the checksums in the manifest."
        )
    return verified


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(
        io.StringIO(read_text(corpus_file("xstest", name))), keep_default_na=False, index_col="id"
    )
