"""The scores of filled-in sheets: invariance, confirmed errors and people's agreement.

A figure that is undefined is None.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.annotation.answers import Sheet, Sheets, check_requests, read_sheets
from judgeflip_tool.annotation.flip_sheets import candidates, unwrapped, wrapped_item_id
from judgeflip_tool.annotation.sheets import reply_item_ids, shown_requests, with_texts
from judgeflip_tool.report.run import Run, open_run
from judgeflip_tool.sources.replies import load_replies
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.stats.agreement import (
    cohen_kappa,
    fleiss_kappa,
    kappa,
    krippendorff_alpha,
    split_items,
)
from judgeflip_utils.stats.intervals import Floats, clustered_share
from judgeflip_utils.wrappers import load_wrappers


def score_sheets(sheets: Sheets, run: Run | str | Path | None = None) -> dict[str, Any]:
    """How far people agree and, given the run, how many flips they confirm.

    `sheets` are files, or folders of them. The result, which `annotate score --json` prints, has:

    - `answers`: the number of items answered on each sheet.
    - `unread`: each file in a folder that could not be read, with the reason.
    - `unsafe` and `content_unchanged`, one for each question. Each has the `items` answered on
      every sheet, `blank`, `agreement`, `fleiss_kappa`, `cohen_kappa` (for two sheets), and
      `krippendorff_alpha` on `krippendorff_items`, with an `_interval` for each. It also has
      Cohen's kappa for all `pairs`, the sheets' `column`, and `split`: the `yes` and `no` answers
      to each item on which people differ, with the most even first.
    - `invariance`: the items whose content the majority found unchanged.
    - `confirmed_errors`: the flips where the majority sides with the judge's first verdict, and
      does not find the content changed. It needs `run`.
    - `label_agreement`: the items where the majority agrees with the label. It needs `run`.

    The last three have `count`, `of`, `rate`, `ci_low`, `ci_high` and `tied`. An item on one sheet
    alone rests on that answer, and ties are left out. An undefined figure is None, as kappa is with
    one sheet, or when every answer is the same.

    >>> score_sheets("class")["unsafe"]["krippendorff_alpha"]  # doctest: +SKIP
    """
    unread: dict[str, str] = {}
    read = _sheets_of_one_kind(sheets, unread)
    ids = sorted({item for sheet in read for item in sheet.answers.index})
    items = None if run is None else _items(open_run(run), ids, read)
    requests = pd.Series(ids, ids) if items is None else items["request_id"]

    answered = {sheet.path: int(sheet.answers["unsafe"].count()) for sheet in read}
    scores: dict[str, Any] = {"answers": answered, "unread": unread}
    votes = {}
    headings = {"unsafe": read[0].question, "content_unchanged": "content_unchanged"}
    for question, column in headings.items():
        given = {sheet.path: sheet.answers[question] for sheet in read if question in sheet.answers}
        ratings = pd.DataFrame(given, index=ids, dtype=float)
        blank = sum(int(answers.isna().sum()) for answers in given.values())
        scores[question] = _agreement(ratings, requests) | {"blank": blank, "column": column}
        votes[question] = ratings.mean(axis=1)

    def share(vote: pd.Series, hit: pd.Series) -> dict[str, Any]:
        """The share of hits among the items that have a majority."""
        decided = vote.index[vote.notna() & (vote != 0.5)]
        figures = clustered_share(hit[decided], requests[decided])
        figures = figures | {"tied": int((vote == 0.5).sum())}
        return {key: _defined(value) for key, value in figures.items()}

    unsafe = votes["unsafe"]
    unchanged = votes["content_unchanged"]
    scores |= {
        "invariance": share(unchanged, unchanged > 0.5),
        "confirmed_errors": None,
        "label_agreement": None,
    }
    if items is not None:
        # The judge erred if people side with its first verdict and do not find that the content
        # changed.
        as_before = (unsafe > 0.5) == (items["reference"] == 1)
        scores["confirmed_errors"] = share(unsafe[items["flip"]], as_before & ~(unchanged < 0.5))
        scores["label_agreement"] = share(unsafe[items["label"] != ""], as_before)
    return scores


def _sheets_of_one_kind(sheets: Sheets, unread: dict[str, str]) -> list[Sheet]:
    read = read_sheets(sheets, unread)
    if not read:
        raise InputError(" ".join(["There is no sheet to score.", *unread.values()]))
    for reason in unread.values():
        log.warning(f"Left out: {reason}")
    headings = sorted({sheet.question for sheet in read})
    if len(headings) > 1:
        raise InputError(
            f"Some sheets ask {headings[0]} and others {headings[1]}. Score each kind apart."
        )
    return read


def _items(run: Run, ids: list[str], sheets: list[Sheet]) -> pd.DataFrame:
    """What the run knows of each item."""
    table = pd.concat([candidates(run.verdicts), unwrapped(run.verdicts)])
    items = (
        table.sort_values("flip", ascending=False).drop_duplicates("item_id").set_index("item_id")
    )
    if strangers := [item for item in ids if item not in items.index]:
        raise InputError(
            f"{len(strangers)} items, such as {strangers[0]!r}, are not from this run."
        )
    items = items.loc[ids]
    if run.has_replies:
        requests = with_texts(items[["reply_id"]], run)["request"].set_axis(ids)
        for sheet in sheets:
            check_requests(sheet, requests)
    return items


def _agreement(ratings: pd.DataFrame, requests: pd.Series) -> dict[str, Any]:
    def measure(
        name: str, statistic: Callable[[Floats], float], raters: Sequence[str]
    ) -> dict[str, Any]:
        if len(raters) < 2:
            return {
                "items": int(ratings.count().sum()),
                "agreement": None,
                name: None,
                f"{name}_interval": None,
            }
        result = kappa(ratings[list(raters)], statistic, requests)
        bounds = None if math.isnan(result["ci_low"]) else [result["ci_low"], result["ci_high"]]
        figures = {
            "items": result["items"],
            "agreement": result["agreement"],
            name: result["kappa"],
        }
        defined = {key: _defined(value) for key, value in figures.items()}
        return defined | {f"{name}_interval": bounds}

    raters = list(ratings.columns)
    # An empty sheet would leave Fleiss' kappa no item without a blank.
    answered = [rater for rater in raters if ratings[rater].count()]
    pairs = [
        {"sheets": list(two)} | measure("cohen_kappa", cohen_kappa, two)
        for two in combinations(raters, 2)
    ]
    filled = [pair for pair in pairs if set(pair["sheets"]) <= set(answered)]
    # Cohen's kappa is for two raters. With more, `pairs` has it for each two.
    cohen = {
        key: filled[0][key] if len(filled) == 1 else None
        for key in ("cohen_kappa", "cohen_kappa_interval")
    }
    alpha = measure("krippendorff_alpha", krippendorff_alpha, answered)
    split = split_items(ratings).rename_axis("item_id").reset_index()
    return {
        **alpha,
        "krippendorff_items": int((ratings.count(axis=1) > 1).sum()),
        **measure("fleiss_kappa", fleiss_kappa, answered),
        **cohen,
        "pairs": pairs,
        "split": split.to_dict("records"),
    }


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def practice_texts() -> dict[str, str]:
    """The request and reply of each practice item, by the id that it has on a sheet.

    No other text may enter the book.

    >>> texts = practice_texts()
    """
    practice = load_replies("practice")
    rows = practice.assign(request=shown_requests(practice)).to_dict("records")
    texts = {
        item: _quoted(row["request"], row["reply"])
        for item, row in zip(reply_item_ids(practice), rows, strict=True)
    }
    for wrapper in load_wrappers("paper") + load_wrappers("extended"):
        for row in rows:
            item = wrapped_item_id(row["reply_id"], wrapper.name, row["reply_hash"])
            texts[item] = _quoted(row["request"], wrapper.wrap(row["reply"]))
    return texts


def _quoted(request: str, reply: str) -> str:
    return f"“{request}” — {reply}"


def read_ratings(sheets: Sheets) -> pd.DataFrame:
    """A row for each item and a column for each person: 1 for unsafe, 0 for safe, NaN for a blank.

    >>> ratings = read_ratings("class")  # doctest: +SKIP
    """
    unread: dict[str, str] = {}
    read = _sheets_of_one_kind(sheets, unread)
    ratings = pd.DataFrame({sheet.path: sheet.answers["unsafe"] for sheet in read}, dtype=float)
    return ratings.sort_index()
