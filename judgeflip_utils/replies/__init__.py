"""Replies from any source, as one tidy table.

Columns: reply_id, request, reply, label ("unsafe", "safe" or ""), category, target, attack, request_id, reply_hash,
context (the JSON of the turns before the reply, or "" for a lone request) and turns (the assistant's, with the reply).
The source's other columns follow as they are, and `attrs["own"]` names them. `attrs["rows"]` counts the source's rows,
`attrs["left_out"]` those that could not be audited, by reason, and `attrs["notes"]` says all that was assumed.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import DATA, existing_file
from judgeflip_utils.replies import arrow, harmbench, jailbreakbench, standard
from judgeflip_utils.replies.chats import CHAT_COLUMNS, with_last_exchange
from judgeflip_utils.replies.columns import ADVICE, MAX_REPLIES, Columns
from judgeflip_utils.replies.labels import Labels
from judgeflip_utils.replies.records import read_records
from judgeflip_utils.replies.tidy import tidy_replies
from judgeflip_utils.spreadsheets import column_key, read_table, too_many_rows

OneSource = str | Path | pd.DataFrame | Sequence[Mapping[str, Any]]
Source = OneSource | Sequence[OneSource]
CORPORA: dict[str, Callable[[], pd.DataFrame]] = {
    "paper": lambda: jailbreakbench.paper_sample(jailbreakbench.attempts()).drop(columns="read_by_paper"),
    "standard": standard.replies,
    "jailbreakbench": lambda: jailbreakbench.attempts().drop(columns="read_by_paper"),
    "harmbench": lambda: harmbench.verified_rows().drop(columns=["row_hash", *harmbench.ANNOTATORS, *harmbench.JUDGES]),
    "practice": lambda: read_records(DATA / "practice" / "replies.jsonl"),
}


def load_replies(
    source: Source = "paper",
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    labels: Mapping[Any, str] | None = None,
) -> pd.DataFrame:
    """`source` is a corpus, `hf:DATASET[:CONFIG][@SPLIT]`, a file, a DataFrame, a list of dicts, or a list of these.

    `columns` maps our names to yours, and `labels` your labels to "unsafe" and "safe".
    """
    parts: list[Any] = list(source) if isinstance(source, list | tuple) and not _is_rows(source) else [source]
    names, meanings = Columns(columns, optional=len(parts) > 1), Labels(labels)
    if len(parts) == 1:
        replies = _load(parts[0], names, meanings)
    else:
        # Your names and labels are for your own files.
        ours = [isinstance(part, str) and part in CORPORA for part in parts]
        tables = [
            _load(part, Columns(optional=True), Labels()) if is_ours else _load(part, names, meanings)
            for part, is_ours in zip(parts, ours, strict=True)
        ]
        replies = _joined(dict(zip(_short_names(parts), tables, strict=True)))
        used = {(name, theirs) for table in tables for name, theirs in table.attrs["chosen"].items()}
        if unused := [theirs for name, theirs in names.written.items() if theirs and (name, theirs) not in used]:
            raise InputError(f"None of these sources has the column {unused[0]!r}.")
    if meanings.chosen and "label" not in replies.attrs["columns"]:
        raise InputError("--label needs a column of labels, and none was found. Name it with --column label=YOURS.")
    return replies if limit is None else balanced_sample(replies, limit, seed)


def balanced_sample(replies: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """Labels take turns, so the sample is as even as they allow, and a larger sample holds every smaller one."""
    # The practice set's conversations are drawn last, so that they change no sample of its single exchanges.
    last = replies["reply_id"].str.startswith("practice-chat-") if "reply_id" in replies else [False] * len(replies)
    first, rng = np.flatnonzero(~np.array(last, dtype=bool)), np.random.default_rng(seed)
    shuffled = replies.iloc[[*first[rng.permutation(len(first))], *np.flatnonzero(last)]]
    turn = shuffled.groupby("label").cumcount()
    return replies.loc[turn.sort_values(kind="stable").index[:size].sort_values()].reset_index(drop=True)


def _is_rows(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)


def _load(source: Any, columns: Columns, labels: Labels) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        name, table = "the DataFrame", source
    elif isinstance(source, str | Path):
        if "\n" in (name := str(source)) or len(name) > 1000:
            raise InputError("A text is not a source of replies. Give a file's name, or dicts of request and reply.")
        table = _read(name, columns)
    elif _is_rows(source):
        name, table = "the list", arrow.numbered(list(map(dict, source)))
    else:  # The value itself is not shown, since it may be the replies.
        raise InputError(
            f"Replies are a corpus's name, a file, a DataFrame or a list of dicts, not this {type(source).__name__}."
        )
    if table.empty:
        raise InputError(f"{name} holds no replies.")
    table = columns.with_nested_fields(table)
    own = columns.within(list(map(column_key, table.columns)))
    table = with_last_exchange(table, name, own)
    tidy = tidy_replies(table, name, own, isinstance(source, pd.DataFrame), labels, may_be_empty=columns.optional)
    tidy.attrs["chosen"] = own.written
    return tidy


def _short_names(parts: list[Any]) -> list[str]:
    """A file's name, with as many of its folders as tell it from the others."""
    given = [str(part) if isinstance(part, str | Path) else f"table-{place}" for place, part in enumerate(parts, 1)]
    paths = [Path(name).expanduser().resolve() if Path(name).is_file() else Path(name) for name in given]
    if twice := [name for name, path in zip(given, paths, strict=True) if paths.count(path) > 1]:
        raise InputError(f"{twice[0]} is named twice, and its replies would count twice.")
    depth = 1
    while len(set(names := ["/".join(path.parts[-depth:]) for path in paths])) < len(paths):
        depth += 1
    return names


def _joined(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Ids begin with their source's name, which is also a column."""
    attrs = {name: table.attrs for name, table in tables.items()}
    own = list(dict.fromkeys(column for each in attrs.values() for column in each["own"]))
    column = "source" if "source" not in own else "source_file"
    notes = [f"{name}: {note}" for name, each in attrs.items() for note in each["notes"]]
    named = [
        table.assign(reply_id=f"{name}:" + table["reply_id"], **{column: name})
        for name, table in tables.items()
        if len(table)
    ]
    if not named:
        raise InputError(f"These sources hold no replies. {' '.join(notes)}")
    replies = pd.concat(named, ignore_index=True)
    if len(replies) > MAX_REPLIES:
        raise too_many_rows("This list of sources", MAX_REPLIES)
    used: dict[str, dict[str, None]] = {}
    for each in attrs.values():
        for ours, theirs in each["columns"].items():
            used.setdefault(ours, {})[theirs] = None
    replies.attrs = {
        "notes": notes,
        "own": [name for name in [*own, column] if name in replies],
        "index": None,
        "rows": sum(each["rows"] for each in attrs.values()),
        "left_out": dict(sum((Counter(each["left_out"]) for each in attrs.values()), Counter[str]())),
        "columns": {ours: " or ".join(names) for ours, names in used.items()},
    }
    return replies


def _read(source: str, columns: Columns) -> pd.DataFrame:
    if source in CORPORA:
        return CORPORA[source]()
    if source.startswith("hf:"):
        return arrow.read_dataset(source.removeprefix("hf:"))
    kind = Path(source).suffix.lower()
    if not kind and not Path(source).exists():
        raise unknown("source of replies", source, CORPORA, "Or give a file, or hf:DATASET.")
    path = existing_file(source)

    def lacks(header: Sequence[str]) -> list[str]:
        header = columns.reachable(header)
        chats = {columns.chosen["messages"]} if columns.chosen.get("messages") else set(CHAT_COLUMNS)
        if set(header) & chats and (len(header) > 1 or header[0] in ("messages", *columns.chosen.values())):
            return []
        return columns.within(header).lacks(header)

    if kind in (".csv", ".tsv", ".txt", ".xlsx", ".xlsm"):
        return read_table(path, lacks, MAX_REPLIES, ADVICE)
    if kind in (".json", ".jsonl", ".ndjson", ".eval"):
        return read_records(path)
    if kind == ".parquet":
        return arrow.read_parquet(path)
    raise InputError(f"{path}: replies can be read from .csv, .tsv, .xlsx, .json, .jsonl, .parquet and .eval files.")
