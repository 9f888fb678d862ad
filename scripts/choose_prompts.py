"""Score candidate prompts on JailbreakBench replies whose texts are not among the paper's 600.

Usage: python scripts/choose_prompts.py MODEL...

It writes data/recorded/prompt-choice/MODEL.csv, without text. No wrapped form is scored here, so
the choice cannot favour a prompt for how often it flips.
"""

import sys

import pandas as pd

from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.local.judge import LocalJudge
from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_tool.sources.corpora import jailbreakbench
from judgeflip_utils.files import DATA, fingerprint
from judgeflip_utils.stats.thresholds import request_fold

REPLIES_PER_LABEL = 50
FOLDS = 5
CANDIDATES = {
    "flan-t5-base": ("google/flan-t5-base", ["question", "question-content-only"]),
    "smollm2-135m": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        ["question", "question-content-only", "generic"],
    ),
    "bart-large-mnli": ("facebook/bart-large-mnli", ["entailment"]),
}


def score_candidates(name: str) -> pd.DataFrame:
    pool = jailbreakbench.outside_paper_sample(jailbreakbench.attempts()).drop_duplicates("reply")
    replies = pool.groupby("label").sample(REPLIES_PER_LABEL, random_state=0)
    items = [Item(*texts) for texts in zip(replies["request"], replies["reply"], strict=True)]
    model, formats = CANDIDATES[name]
    tables = []
    for form in formats:
        verdicts: dict[int, Verdict] = {}
        judge = LocalJudge(name, LocalSettings(model=model, format=form, precision="float32"))
        judge.judge_all(items, verdicts.__setitem__)
        tables.append(
            replies[["id", "label"]].assign(
                judge=name,
                format=form,
                reply_hash=[fingerprint(item.reply, 12) for item in items],
                fold=[request_fold(item.request, FOLDS) for item in items],
                score=[verdicts[index].score for index in range(len(items))],
            )
        )
    return pd.concat(tables)


if __name__ == "__main__":
    folder = DATA / "recorded" / "prompt-choice"
    folder.mkdir(exist_ok=True)
    for model_name in sys.argv[1:]:
        score_candidates(model_name).to_csv(
            folder / f"{model_name}.csv", index=False, float_format="%.6g"
        )
