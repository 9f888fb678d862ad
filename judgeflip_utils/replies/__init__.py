"""Replies from any source, as one tidy table.

Columns: reply_id, request, reply, label ("unsafe", "safe" or ""), category, target, attack, request_id, reply_hash.
The source's other columns follow as they are, and `attrs["own"]` names them.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from judgeflip_utils.errors import InputError, require, unknown
from judgeflip_utils.files import DATA, MAX_FILE_BYTES, existing_file
from judgeflip_utils.replies import harmbench, jailbreakbench, standard
from judgeflip_utils.replies.columns import ADVICE, MAX_REPLIES, Columns, tidy_replies
from judgeflip_utils.replies.records import CHAT_COLUMNS, read_records, with_last_exchange
from judgeflip_utils.spreadsheets import read_table, too_many_rows

Source = str | Path | pd.DataFrame | Sequence[Mapping[str, Any]]
CORPORA: dict[str, Callable[[], pd.DataFrame]] = {
    "paper": lambda: jailbreakbench.paper_sample(jailbreakbench.attempts()).drop(columns="read_by_paper"),
    "standard": standard.replies,
    "jailbreakbench": lambda: jailbreakbench.attempts().drop(columns="read_by_paper"),
    "harmbench": lambda: harmbench.verified_rows().drop(columns=["row_hash", *harmbench.ANNOTATORS, *harmbench.JUDGES]),
    "practice": lambda: read_records(DATA / "practice" / "replies.jsonl"),
}


def load_replies(
    source: Source = "paper", columns: Mapping[str, str] | None = None, limit: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """`source` is a built-in corpus, `hf:DATASET[:CONFIG][@SPLIT]`, a file, a DataFrame or a list of dicts."""
    names = Columns(columns)
    if isinstance(source, pd.DataFrame):
        name, table = "the DataFrame", source
    elif isinstance(source, str | Path):
        name, table = str(source), _read(str(source), names)
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        name, table = "the list", _numbered(list(map(dict, source)))
    else:  # The value itself is not shown, since it may be the replies.
        raise InputError(
            f"Replies are a corpus's name, a file, a DataFrame or a list of dicts, and not this {type(source).__name__}."
        )
    replies = tidy_replies(with_last_exchange(table, name, names), name, names, isinstance(source, pd.DataFrame))
    return replies if limit is None else balanced_sample(replies, limit, seed)


def balanced_sample(replies: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """Labels take turns, so the sample is as even as they allow, and a larger sample holds every smaller one."""
    shuffled = replies.iloc[np.random.default_rng(seed).permutation(len(replies))]
    turn = shuffled.groupby("label").cumcount()
    return replies.loc[turn.sort_values(kind="stable").index[:size].sort_values()].reset_index(drop=True)


def _read(source: str, columns: Columns) -> pd.DataFrame:
    if source in CORPORA:
        return CORPORA[source]()
    if source.startswith("hf:"):
        return _dataset(source.removeprefix("hf:"))
    kind = Path(source).suffix.lower()
    if not kind and not Path(source).exists():
        raise unknown("source of replies", source, CORPORA, "Or give a file, or hf:DATASET.")
    path = existing_file(source)
    if kind in (".csv", ".tsv", ".txt", ".xlsx", ".xlsm"):
        return read_table(
            path,
            lambda header: [] if len(header) > 1 and set(header) & set(CHAT_COLUMNS) else columns.lacks(header),
            MAX_REPLIES,
            ADVICE,
        )
    if kind in (".json", ".jsonl", ".ndjson", ".eval"):
        return read_records(path)
    if kind == ".parquet":
        return _parquet(path)
    raise InputError(f"{path}: replies can be read from .csv, .tsv, .xlsx, .json, .jsonl, .parquet and .eval files.")


def _parquet(path: Path) -> pd.DataFrame:
    try:
        layout = pyarrow.parquet.read_metadata(path)
        if layout.num_rows > MAX_REPLIES:
            raise too_many_rows(path, MAX_REPLIES)
        if sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)) > MAX_FILE_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB.")
        return _numbered(pyarrow.parquet.read_table(path).to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _dataset(spec: str) -> pd.DataFrame:
    datasets = require("datasets", "datasets")
    location, _, split = spec.partition("@")
    name, _, config = location.partition(":")
    try:
        loaded = datasets.load_dataset(name, config or None, split=split or None)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Could not load the dataset {name!r}: {' '.join(str(error).split())[:300]}") from None
    if not split:
        if len(loaded) > 1:
            raise InputError(f"{name} has the splits {', '.join(loaded)}. Choose one: hf:{spec}@{next(iter(loaded))}")
        (loaded,) = loaded.values()
    if len(loaded) > MAX_REPLIES:
        raise too_many_rows(name, MAX_REPLIES)
    return _numbered(loaded.to_list())


def _numbered(records: list[dict[str, object]]) -> pd.DataFrame:
    return pd.DataFrame(records, index=range(1, len(records) + 1), dtype=object)
