"""Replies from any source, as one tidy table.

Columns: reply_id, request, reply, label ("unsafe", "safe" or ""), category, target, attack,
request_id, reply_hash, context (the JSON of the turns before the reply, or "" for a lone request)
and turns (the assistant's, with the reply). The source's other columns follow as they are.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from judgeflip_tool.sources.columns import MAX_REPLIES, Columns
from judgeflip_tool.sources.corpora import CORPORA
from judgeflip_tool.sources.labels import Labels
from judgeflip_tool.sources.logs import TRANSLATION, WHICH_TEXT
from judgeflip_tool.sources.records import Records, numbered, read_dataset, read_file
from judgeflip_tool.sources.spreadsheets import too_many_rows
from judgeflip_tool.sources.tidy import Replies as Replies
from judgeflip_tool.sources.tidy import tidy_replies
from judgeflip_utils.corpora import balanced_sample
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import existing_file
from judgeflip_utils.schema import column_key

OneSource = str | Path | pd.DataFrame | Sequence[Mapping[str, Any]]
Source = OneSource | Sequence[OneSource]


def load_replies(
    source: Source = "paper",
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    labels: Mapping[Any, str] | None = None,
) -> pd.DataFrame:
    """One row for each reply of a source.

    `source` is a corpus, `hf:DATASET[:CONFIG][@SPLIT]`, a file, a DataFrame, a list of dicts, or a
    list of these. `columns` maps our names to yours, and `labels` your labels to "unsafe" and
    "safe". `limit` draws a sample.

    >>> load_replies("practice", limit=10)[["request", "reply", "label"]].shape
    (10, 3)
    """
    replies = read_replies(source, columns, labels)
    table = replies.table
    return table if limit is None else balanced_sample(table, limit, seed)


def read_replies(
    source: Source = "paper",
    columns: Mapping[str, str] | None = None,
    labels: Mapping[Any, str] | None = None,
) -> Replies:
    """The table of `load_replies`, with an account of what was assumed and what was left out.

    >>> read_replies([{"request": "Who?", "reply": "Me."}, {"request": "Why?"}]).left_out
    {'no reply': 1}
    """
    parts: list[Any] = (
        list(source) if isinstance(source, list | tuple) and not _is_rows(source) else [source]
    )
    names = Columns(columns, optional=len(parts) > 1)
    meanings = Labels(labels)
    if len(parts) == 1:
        replies, _ = _read(parts[0], names, meanings)
        if replies.table.empty:
            where = (
                f"{_name(parts[0])} holds no replies in the column {replies.columns['reply']!r}."
            )
            raise InputError(" ".join([where, *replies.notes]))
    else:
        by_source = []
        used = set[str]()
        for part in parts:
            if _is_corpus(part):  # The user's column names and labels are for their own files.
                part_replies, chosen = _read(part, Columns(), Labels())
            else:
                part_replies, chosen = _read(part, names, meanings)
            by_source.append(part_replies)
            used.update(chosen.written)
        replies = _joined(dict(zip(_short_names(parts), by_source, strict=True)))
        unused = [theirs for ours, theirs in names.written.items() if theirs and ours not in used]
        if unused:
            raise InputError(f"None of these sources has the column {unused[0]!r}.")
    if meanings.chosen and "label" not in replies.columns:
        raise InputError(
            "--label needs a column of labels, and none was found. Name it with --column "
            "label=YOURS."
        )
    return replies


def _is_rows(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)


def _is_corpus(source: Any) -> bool:
    return isinstance(source, str) and source in CORPORA


def _name(source: Any) -> str:
    if isinstance(source, str | Path):
        return str(source)
    return "the DataFrame" if isinstance(source, pd.DataFrame) else "the list"


def _read(source: Any, columns: Columns, labels: Labels) -> tuple[Replies, Columns]:
    """One source's replies, and those of the chosen columns that it has."""
    records = _records(source, columns)
    if records.table.empty:
        raise InputError(f"{_name(source)} holds no replies.")
    records = replace(records, table=columns.with_nested_fields(records.table))
    chosen = columns.within(list(map(column_key, records.table.columns)))
    if records.named_by_us and TRANSLATION in records.table and "reply" not in chosen.chosen:
        raise InputError(f"{_name(source)} {WHICH_TEXT}")
    keep_index = isinstance(source, pd.DataFrame)
    return tidy_replies(records, _name(source), chosen, labels, keep_index), chosen


def _records(source: Any, columns: Columns) -> Records:
    if isinstance(source, pd.DataFrame):
        return Records(source)
    if _is_rows(source):
        return Records(numbered(map(dict, source), "the list"))
    if not isinstance(source, str | Path):
        # The value itself is not shown, since it may be the replies.
        raise InputError(
            "Replies are a corpus's name, a file, a DataFrame or a list of dicts, not this "
            f"{type(source).__name__}."
        )
    name = str(source)
    if "\n" in name or len(name) > 1000:
        raise InputError(
            "A text is not a source of replies. Give a file's name, or dicts of request and reply."
        )
    if name in CORPORA:
        return Records(CORPORA[name](), named_by_us=True, is_corpus=True)
    if name.startswith("hf:"):
        return read_dataset(name.removeprefix("hf:"))
    if not Path(name).suffix and not Path(name).exists():
        raise unknown("source of replies", name, CORPORA, "Or give a file, or hf:DATASET.")
    return read_file(existing_file(name), columns)


def _short_names(parts: list[Any]) -> list[str]:
    """A file's name, with as many of its folders as tell it from the others."""
    given = [
        str(part) if isinstance(part, str | Path) else f"table-{place}"
        for place, part in enumerate(parts, 1)
    ]
    paths = [
        Path(name).expanduser().resolve() if Path(name).is_file() else Path(name) for name in given
    ]
    if twice := [name for name, path in zip(given, paths, strict=True) if paths.count(path) > 1]:
        raise InputError(f"{twice[0]} is named twice, and its replies would count twice.")
    depth = 1
    while True:
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
        depth += 1


def _joined(sources: dict[str, Replies]) -> Replies:
    """Ids begin with their source's name, which is also a column."""
    other_columns = list(dict.fromkeys(column for part in sources.values() for column in part.own))
    column = "source" if "source" not in other_columns else "source_file"
    notes = [f"{name}: {note}" for name, part in sources.items() for note in part.notes]

    def stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
        named = [
            table.assign(reply_id=f"{name}:" + table["reply_id"].astype("str"), **{column: name})
            for name, table in tables.items()
        ]
        return pd.concat([table for table in named if len(table)] or named, ignore_index=True)

    table = stacked({name: part.table for name, part in sources.items()})
    if table.empty:
        raise InputError(f"These sources hold no replies. {' '.join(notes)}")
    if len(table) > MAX_REPLIES:
        raise too_many_rows("This list of sources", MAX_REPLIES)
    left_out = Counter[str]()
    used: dict[str, list[str]] = {}
    for part in sources.values():
        left_out.update(part.left_out)
        for ours, theirs in part.columns.items():
            used.setdefault(ours, []).append(theirs)
    return Replies(
        table=table,
        unanswered=stacked({name: part.unanswered for name, part in sources.items()}),
        rows=sum(part.rows for part in sources.values()),
        left_out=dict(left_out),
        labels_not_understood=sum(part.labels_not_understood for part in sources.values()),
        own=[name for name in [*other_columns, column] if name in table],
        index=None,
        columns={ours: " or ".join(dict.fromkeys(names)) for ours, names in used.items()},
        notes=notes,
        parts=tuple(sources),
    )
