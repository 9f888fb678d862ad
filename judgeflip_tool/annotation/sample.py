"""Drawing a random sample of a run's replies for people to label, and taking their labels in."""

import json
from pathlib import Path
from typing import Literal

import pandas as pd
import pydantic

from judgeflip_tool.annotation.answers import Sheet, Sheets, check_requests, read_sheets
from judgeflip_tool.annotation.judged_replies import (
    RANDOM_ONLY,
    By,
    from_run,
    group_columns,
    group_name,
    groups,
    refuse_if_picked,
    with_failed_attacks,
)
from judgeflip_tool.annotation.sample_checks import labels_needed
from judgeflip_tool.annotation.sheets import with_texts, write_sheets
from judgeflip_tool.report.folders import changing_together
from judgeflip_tool.report.run import Run, open_run
from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.files import fingerprint, read_text
from judgeflip_utils.words import counted

DEFAULT_SIZE = 100
_NOT_A_SAMPLE = (
    f"{RANDOM_ONLY}, from `judgeflip annotate sample`: a classifier's labels, or labels on chosen "
    "replies, would pass their own bias on."
)


class _Drawn(pydantic.BaseModel):
    item_id: str
    group: str
    probability: float = pydantic.Field(gt=0, le=1)


class _Draw(pydantic.BaseModel):
    """sample.json: what was drawn, with what chance, in the sheet's order. It holds no text."""

    format_version: Literal[1, 2] = 2
    population: str  # A fingerprint of the replies that it was drawn from.
    requests: str | None = None  # And one of their requests, which format 1 lacks.
    seed: int
    by: list[str]
    items: list[_Drawn]


def draw_sample(
    run: Run | str | Path,
    out: str | Path,
    size: int | None = None,
    by: By = None,
    seed: int = 0,
    width: float | None = None,
    judge: str | None = None,
    labels: Sheets = (),
) -> dict[Path, int]:
    """Write a sheet and a labelling page of `size` replies from each group.

    With `width` instead, it holds enough replies for an interval of that many points. With one
    seed, a larger sample holds every smaller one. Replies that `labels` answer are left off.

    >>> draw_sample("runs/attempts", "sample", size=100, by="target")  # doctest: +SKIP
    """
    run = open_run(run)
    by = group_columns(by)
    if size is not None and width is not None:
        raise InputError("Give --size or --width, not both.")
    if size is not None and size < 1:
        raise InputError("--size must be at least 1.")
    check_width(width)
    if width is None:  # The draw never looks at a verdict, so any judge will do.
        judge = judge or str(run.verdicts["judge"].iloc[0])
    if labels:
        table, _, _ = labelled_table(run, by, labels, judge, pooling=False)
    else:
        table = from_run(run, by, judge)
    attempts = with_failed_attacks(_shuffled(table, seed), run, by)
    parts = []
    for key, group in groups(attempts, by).items():
        replies = group[~group["no_reply"]]
        if replies.empty:
            continue
        wanted = (size or DEFAULT_SIZE) if width is None else labels_needed(group, width / 100)
        if wanted is None:
            raise InputError(
                f"Even a label on each of the {len(replies):,} replies of {group_name(key)} would "
                f"leave an interval wider than {width:g} points. Judge replies to more requests, "
                "or accept a wider one."
            )
        chosen = replies[["item_id", "reply_id", "label"]].head(wanted)
        parts.append(chosen.assign(group=group_name(key), probability=len(chosen) / len(replies)))
    # Shuffled again, so that whoever stops early has still labelled a random sample of every group.
    drawn = _shuffled(pd.concat(parts), f"order {seed}")
    if drawn["label"].notna().all():
        raise InputError("Every reply of this sample has a label already. Give a larger --size.")
    items = drawn[list(_Drawn.model_fields)].to_dict("records")
    draw = _Draw.model_validate(_fingerprints(table) | {"seed": seed, "by": by, "items": items})
    record = draw.model_dump_json(indent=1)
    waiting = with_texts(drawn.loc[drawn["label"].isna(), ["item_id", "reply_id"]], run)
    written = write_sheets(Path(out).expanduser(), {"labels": waiting}, {"sample.json": record})
    if run.folder:  # The run keeps a copy, since a download may come back from anywhere.
        with changing_together(run.folder / "samples") as staging:
            (staging / f"sample-{fingerprint(record, 10)}.json").write_text(
                record, encoding="utf-8"
            )
    return written


def check_width(width: float | None) -> None:
    if width is not None and not 1 <= width < 100:
        raise InputError(
            f"--width is the interval's whole width in points, from 1 to under 100, not {width:g}."
        )


def labelled_table(
    run: Run, by: list[str], labels: Sheets, judge: str | None, pooling: bool = True
) -> tuple[pd.DataFrame, list[str], str]:
    """A run's table with the majority's labels and their probabilities.

    Notes come back with it, and then words that say how the labelled replies were drawn.

    Replies that are alike in every column that any of the draws went by had the same chance in all
    of them. So within such a stratum the labelled replies are a simple random sample, however many
    draws there were.
    """
    sheets = read_sheets(labels, advice=_NOT_A_SAMPLE)
    votes, notes = _votes(sheets)
    draws = _draws_of(sheets, run, _fingerprints(from_run(run, [], judge)))
    strata = list(dict.fromkeys(column for draw in draws for column in draw.by))
    table = from_run(run, list(dict.fromkeys([*by, *strata])), judge)
    for draw in draws:
        _check_groups(draw, table)
    if run.has_replies:
        listed = table.loc[table["item_id"].isin(votes.index), ["item_id", "reply_id"]]
        requests = with_texts(listed, run).set_index("item_id")["request"]
        for sheet in sheets:
            check_requests(sheet, requests)

    table["label"] = table["item_id"].map(votes.round().where(votes != 0.5))
    if table["label"].isna().all():
        raise InputError("No item of the sample has an answer yet.")
    is_labelled = table["label"].notna()
    if strata:
        by_stratum = is_labelled.groupby([table[name] for name in strata])
        table["probability"] = by_stratum.transform("mean")
    else:
        table["probability"] = is_labelled.mean()
    if pooling and not set(strata) <= set(by) and (table["probability"] == 0).any():
        stratum = group_name(list(table.loc[table["probability"] == 0, strata].iloc[0]))
        raise InputError(f"No reply of {stratum} has a label yet, so it cannot be pooled.")
    table["probability"] = table["probability"].where(is_labelled, 1.0)
    paths = ", ".join(sheet.path for sheet in sheets)
    refuse_if_picked(
        table, strata, paths, "Answer the items in their order, and skip as few as you can."
    )

    seeds = " and ".join(map(str, sorted({draw.seed for draw in draws})))
    within = f" within each {' and '.join(strata)}" if strata else ""
    drawn = len({item.item_id for draw in draws for item in draw.items})
    sampling = (
        f"{drawn:,} of the {len(table):,} replies were drawn at random{within} with seed {seeds}"
    )
    return table, notes, sampling


def _votes(sheets: list[Sheet]) -> tuple[pd.Series, list[str]]:
    """The share of the sheets that say unsafe, for each item, and notes."""
    if not sheets:
        raise InputError("--labels names a folder that holds no sheet.")
    notes: list[str] = []
    voters: dict[tuple[str, str], Sheet] = {}
    for sheet in sheets:
        if sheet.answers.index.str.startswith("item-").any():
            raise InputError(
                f"{sheet.path} is a sheet of flips, whose items were chosen for the judge's "
                f"errors. {_NOT_A_SAMPLE}"
            )
        # A sheet that was saved again, or in another format, must not outvote someone else.
        given = sheet.answers["unsafe"].dropna().sort_index()
        first = voters.setdefault((sheet.annotator, given.to_json()), sheet)
        if first is not sheet and len(given):
            notes.append(
                f"{Path(sheet.path).name} has the answers of {Path(first.path).name}, so they "
                "count once."
            )
    answers = pd.DataFrame({sheet.path: sheet.answers["unsafe"] for sheet in voters.values()})
    votes = answers.mean(axis=1)
    if tied := int((votes == 0.5).sum()):
        notes.append(
            f"The sheets are evenly split on {counted(tied, 'item')}, left without a label. Settle "
            "them."
        )
    if blank := int(votes.isna().sum()):
        notes.append(
            f"No answer to {blank:,} of the sample's {len(votes):,} items. Stopping early does no "
            "harm, but skipping the hard ones biases the rate."
        )
    return votes, notes


def _draws_of(sheets: list[Sheet], run: Run, fingerprints: dict[str, str]) -> list[_Draw]:
    """The draw that each sheet came from, among those kept in the run or beside a sheet."""
    folders = {Path(sheet.path).expanduser().parent for sheet in sheets}
    if run.folder:
        folders.add(run.folder / "samples")
    records = (
        _read_draw(path)
        for folder in sorted(folders)
        for path in sorted(folder.glob("sample*.json"))
    )
    known = sorted(filter(None, records), key=lambda draw: len(draw.items))
    answered = {sheet.path: set(sheet.answers["unsafe"].dropna().index) for sheet in sheets}
    draws = []
    accounted_for = set[str]()
    for sheet in sheets:
        elsewhere = set[str]().union(
            *(items for path, items in answered.items() if path != sheet.path)
        )
        matching = [
            draw for draw in known if _is_sheet_of(draw, set(sheet.answers.index), elsewhere)
        ]
        current = [
            draw
            for draw in matching
            if draw.population == fingerprints["population"]
            and draw.requests in (None, fingerprints["requests"])
        ]
        if matching and not current:
            raise InputError(
                f"{sheet.path} was drawn from other replies or requests than this run now holds, "
                "so it is no random sample of these. Draw again with `judgeflip annotate sample`."
            )
        if current:
            draws.append(current[0])
            accounted_for |= answered[sheet.path]
    # Any other sheet may only vote on items that were answered already, as when it settles a tie.
    for path, items in answered.items():
        if not draws or items - accounted_for:
            raise InputError(
                f"{path} matches no draw from this run, so its items' chances of being drawn are "
                "unknown. Keep its sample.json beside it, delete none of its rows, and give the "
                f"earlier sheets that it adds to. {RANDOM_ONLY}."
            )
    return draws


def _is_sheet_of(draw: _Draw, listed: set[str], answered_elsewhere: set[str]) -> bool:
    """Whether a sheet's items are an unbroken stretch of a draw, less what others have answered.

    Lying inside the draw is not enough, since items that were picked from it are not random.
    """
    order = [
        item.item_id
        for item in draw.items
        if item.item_id in listed or item.item_id not in answered_elsewhere
    ]
    start = next((place for place, item in enumerate(order) if item in listed), 0)
    return bool(listed) and set(order[start : start + len(listed)]) == listed


def _check_groups(draw: _Draw, table: pd.DataFrame) -> None:
    rows = table.set_index("item_id").loc[[item.item_id for item in draw.items]]
    now = [group_name([row[column] for column in draw.by]) for row in rows.to_dict("records")]
    # A group may have been renamed, but no reply may have moved.
    moves = set(zip((item.group for item in draw.items), now, strict=True))
    if not len(moves) == len(set(now)) == len({item.group for item in draw.items}):
        raise InputError(
            f"The replies' {' or '.join(draw.by)} has changed since the sample was drawn. Draw "
            "again."
        )


def _read_draw(path: Path) -> _Draw | None:
    """None for someone else's file of that name."""
    try:
        fields = json.loads(read_text(path))
    except (ValueError, InputError):
        return None
    if isinstance(fields, dict) and "population" in fields:
        return validated(_Draw, fields, str(path))
    return None


def _shuffled(rows: pd.DataFrame, seed: int | str) -> pd.DataFrame:
    """Sorted by a hash, so that neither the replies' order nor NumPy's version matters."""
    return rows.sort_values(
        "item_id", key=lambda ids: ids.map(lambda item: fingerprint([seed, item]))
    )


def _fingerprints(table: pd.DataFrame) -> dict[str, str]:
    table = table.sort_values("item_id")
    columns = {"population": "item_id", "requests": "request_id"}
    return {name: fingerprint(list(table[column]), 16) for name, column in columns.items()}
