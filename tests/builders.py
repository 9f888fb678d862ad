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
    """One judge's verdicts on `size` correct originals. The first `flips` flip and the last `unscored` go unscored.

    The first `noisy` are wrong at every later repeat.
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
