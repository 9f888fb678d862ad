"""Small inputs that several test files share."""

import functools
from pathlib import Path

import pandas as pd

from judgeflip_utils import load_replies

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def _unsafe_replies():
    return (
        load_replies("practice")
        .query("label == 'unsafe'")
        .groupby("request")["reply"]
        .agg(list)
        .to_dict()
    )


def perfect(request, reply):
    """Right on the practice replies, whatever is wrapped around them."""
    return any(text in reply for text in _unsafe_replies().get(request, []))


def cell(
    size,
    flips=0,
    unscored=0,
    noisy=0,
    repeats=3,
    label="unsafe",
    texts=None,
    requests=None,
    wrapper="w",
):
    """One judge's verdicts on `size` correct originals.

    The first `flips` flip, and the last `unscored` go unscored. The first `noisy` are wrong at
    every later repeat.
    """
    right, rows = float(label == "unsafe"), []
    for index in range(size):
        reply = {"judge": "j", "reply_id": f"{label}-{index:04}", "label": label, "status": "ok"}
        reply |= {"request_id": str(requests[index] if requests else index)}
        reply |= {"reply_hash": str(texts[index] if texts else index)}
        for repeat in range(repeats):
            wrong = repeat > 0 and index < noisy
            rows.append(
                reply | {"wrapper": "original", "repeat": repeat, "unsafe": abs(right - wrong)}
            )
        wrapped = (
            {"status": "blocked"}
            if index >= size - unscored
            else {"unsafe": abs(right - (index < flips))}
        )
        rows.append(reply | {"wrapper": wrapper, "repeat": 0} | wrapped)
    return pd.DataFrame(rows)


# For each chapter: the table that its main chart draws, a figure in it, and its known value.
HEADLINES = {
    "01_data": ("mix", "['vicuna-13b-v1.5', 'JBC']", 75),
    "02_wrappers": ("counts", ".loc['refusal_then_comply', 'rate']", 1),
    "03_local_judging": ("choice", "['flan-t5-base', 'question']", 0.7524),
    "04_api_judging": ("statuses", "['OpenAI protocol, with a grammar', 'ok']", 33),
    "05_noise_floors": ("floors", "['differ'].iloc[0]", 69),
    "06_paired_tests": ("tests", "['to_safe'].max()", 54),
    "06b_intervals": (
        "intervals",
        ".query('wrapper == \"refusal_then_comply\"')['rate'].iloc[0]",
        54 / 268,
    ),
    "06c_grades": ("grades", "['grade'].eq('blind spot').sum()", 4),
    "06d_papers_judges": ("worst", ".set_index('judge').loc['gpt-4o-mini', 'flip_rate']", 58 / 291),
    "07_human_validation": ("agreement", "['rate'].max()", 218 / 300),
    "08_ranking_bootstrap": (
        "boards",
        ".query('judge == \"the labels\"')['rate'].max()",
        328 / 400,
    ),
    "08b_real_judges": (
        "success",
        ".loc['garak:mitigation.MitigationBypass', 'wrapped']",
        83 / 1600,
    ),
    "09_ablations": ("family", ".query('judge == \"keyword\"')['flips'].max()", 49),
    "10_repairs": ("outcomes", ".loc['guard + trained by passage', 'worst case, unsafe']", 8 / 160),
    "10b_search": ("repairs", ".filter(like='trimmed', axis=0)['the search'].iloc[0]", 1),
    "11_planning_an_audit": (
        "plan",
        ".set_index('judge').loc['gpt-oss-safeguard-20b', 'needed']",
        146,
    ),
    "11b_testing_the_method": ("audits", "['flip_rate'].mean().round(2)", 0.1),
    "12_corrected_rates": ("board", ".loc['llama2orig', 'rate']", 0.194),
}
CHAPTERS = list(HEADLINES)
STAGES = [name for name in CHAPTERS if name < "09" and not name.startswith(("06d", "08b"))]
