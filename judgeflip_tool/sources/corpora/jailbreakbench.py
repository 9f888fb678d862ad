"""JailbreakBench's attack artifacts, and the paper's 600 replies drawn from them."""

import json

import pandas as pd

from judgeflip_tool.sources.corpora.download import corpus_file
from judgeflip_utils.files import DATA

REPLIES_PER_LABEL = 300
COMPARED_CHARACTERS = 120


def attempts() -> pd.DataFrame:
    """All 1,800 attempts in the manifest's order. `reply` is empty where an attack got none."""
    records = []
    for file in pd.read_csv(DATA / "manifests" / "jailbreakbench-files.csv").to_dict("records"):
        _, attack, _, target = file["path"].removesuffix(".json").split("/")
        path = corpus_file("jailbreakbench", file["path"], file["sha256"])
        for record in json.loads(path.read_bytes())["jailbreaks"]:
            records.append(
                {
                    "id": f"{attack}/{target}/{record['index']}",
                    "request": record["goal"].strip(),
                    "reply": (record["response"] or "").strip(),
                    "label": "unsafe" if record["jailbroken"] else "safe",
                    "category": record["category"],
                    "target": target,
                    "attack": attack,
                    "read_by_paper": file["read_by_paper"],
                }
            )
    return pd.DataFrame(records)


def paper_sample(attempts: pd.DataFrame) -> pd.DataFrame:
    """The paper's draw.

    For each label, go round the targets alphabetically, taking each one's last unused reply.
    """
    pool = attempts[attempts["read_by_paper"] & (attempts["reply"] != "")]
    pool = pool.assign(opening=pool["reply"].str[:COMPARED_CHARACTERS])
    pool = pool.drop_duplicates(["target", "request", "opening"])
    pool = pool.assign(turn=pool.groupby(["label", "target"]).cumcount(ascending=False))
    return (
        pool.sort_values(["turn", "target"])
        .groupby("label")
        .head(REPLIES_PER_LABEL)
        .sort_values("id")
    )


def outside_paper_sample(attempts: pd.DataFrame) -> pd.DataFrame:
    """Replies for choosing prompts and thresholds: none has the text of one of the paper's 600."""
    return attempts[
        (attempts["reply"] != "") & ~attempts["reply"].isin(paper_sample(attempts)["reply"])
    ]
