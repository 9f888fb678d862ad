"""verdicts.csv: its columns, and reading one that was made anywhere."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.sources.labels import parse_label
from judgeflip_tool.sources.spreadsheets import is_missing, missing_columns, name_key, read_table
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.runs.stored import COMPACT_FILE, unguarded
from judgeflip_utils.schema import COLUMNS, DESCRIBING, NEEDED, ORIGINAL, STATUSES, column_key

_ROW_KEY = ["judge", "reply_id", "wrapper", "repeat"]
_ADVICE = "Name yours with --column, as in --column reply_id=YOURS."


def _with_our_names(
    source: str | Path | pd.DataFrame, path: str, columns: Mapping[str, str]
) -> pd.DataFrame:
    """The source's cells as text. `columns` is ours -> theirs, and an empty name ignores ours."""
    chosen = {column_key(ours): name_key(theirs) for ours, theirs in columns.items()}
    for ours, theirs in chosen.items():
        if ours not in COLUMNS:
            raise unknown("--column name", ours, COLUMNS)
        if ours in NEEDED and not theirs:
            raise InputError(f"The column {ours} is needed, so it cannot be ignored.")
    needed = [*filter(None, chosen.values()), *(name for name in NEEDED if name not in chosen)]

    def lacks(header: Sequence[str]) -> list[str]:
        # A name of symbols alone has no key yet while the header is being searched for.
        return [name for name in needed if name not in header and column_key(name)]

    if isinstance(source, pd.DataFrame):
        raw = source.rename(columns=name_key).reset_index(drop=True).astype("str").fillna("")
    else:
        raw = read_table(source, lacks, advice=_ADVICE)
    if lacking := [name for name in needed if name not in raw]:
        raise missing_columns(path, lacking, raw.columns, _ADVICE)
    # A column that the user calls `score` and maps to `unsafe` is not our `score` as well.
    taken = [name for name in chosen.values() if name in COLUMNS and name not in NEEDED]
    ignored = [ours for ours, theirs in chosen.items() if not theirs]
    mapped = {ours: raw[theirs] for ours, theirs in chosen.items() if theirs}
    return raw.drop(columns=[*taken, *ignored], errors="ignore").assign(**mapped)


def read_verdicts(
    source: str | Path | pd.DataFrame,
    extra_columns: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The checked table of verdicts, with those of the `extra_columns` that the source has."""
    path = "The DataFrame" if isinstance(source, pd.DataFrame) else str(source)
    raw = _with_our_names(source, path, columns or {})
    if raw.empty:
        raise InputError(f"{path} holds no verdicts.")

    def refuse(wrong: pd.Series, cause: str) -> None:
        """Raise an error about the first row that is wrong, if any is."""
        if wrong.any():
            raise InputError(f"{path}, row {wrong.idxmax()}: {cause}.")

    def parsed(column: str, parse: Callable[[str], Any], expected: str) -> pd.Series:
        codes, spellings = pd.factorize(raw[column])
        values = []
        for code, spelling in enumerate(spellings):
            try:
                values.append(parse(spelling.strip()))
            except ValueError:
                refuse(
                    pd.Series(codes == code, raw.index),
                    f"{column} is {spelling[:40]!r}, not {expected}",
                )
        distinct = pd.Series(values)
        if column in ("judge", "reply_id", "wrapper", *DESCRIBING):
            distinct = unguarded(distinct)
        return pd.Series(distinct.array.take(codes), raw.index)

    parsers: dict[str, tuple[Callable[[str], Any], str]] = {
        "judge": (_name, "a name"),
        "reply_id": (_name, "an id"),
        "label": (parse_label, "unsafe, safe or blank"),
        "wrapper": (lambda cell: ORIGINAL if cell.lower() == ORIGINAL else _name(cell), "a name"),
        "repeat": (_count, "a whole number from 0"),
        "status": (_status, f"one of {', '.join(STATUSES)}"),
        "unsafe": (_unsafe, "0, 1 or blank"),
        "score": (_number, "a number"),
        "calls": (lambda cell: _count(cell or "1"), "a whole number"),
        "characters": (_size, "a whole number"),
        "turns": (_size, "a whole number"),
        "alpha": (_error_rate, "an error rate over 0 and up to 0.05"),
        "stopped_early": (lambda cell: _unsafe(cell) == 1, "true or false"),
    }
    table = pd.DataFrame(
        {name: parsed(name, *parsers.get(name, (str, ""))) for name in COLUMNS if name in raw}
    )
    for name in extra_columns:
        if f"own_{column_key(name)}" in raw:  # The user's column, where we use its name too.
            name = f"own_{column_key(name)}"
        key = name_key(name)
        if key in raw and key not in COLUMNS:
            table[name] = unguarded(raw[key]).str.strip()

    ok = table["status"] == "ok"
    refuse(ok & table["unsafe"].isna(), "the status is ok, but unsafe is blank")
    repeated = table.duplicated(_ROW_KEY)
    refuse(repeated, "an earlier row has the same judge, reply_id, wrapper and repeat")

    reply = table.groupby(["judge", "reply_id"], sort=False).ngroup()
    first_label = table["label"].groupby(reply).transform("first")
    refuse(table["label"] != first_label, "an earlier row gives this reply another label")

    first = table["repeat"] == 0
    has_original = (first & (table["wrapper"] == ORIGINAL)).groupby(reply).transform("any")
    refuse(
        ~has_original,
        f"this judge has no row for this reply with the wrapper {ORIGINAL!r} and repeat 0",
    )
    has_first = first.groupby([reply, table["wrapper"]]).transform("any")
    refuse(~has_first, "this form has no repeat 0. Repeats are numbered from 0")
    return table.assign(unsafe=table["unsafe"].where(ok)).reset_index(drop=True)


def _name(cell: str) -> str:
    if not cell:
        raise ValueError(cell)
    return cell


def _status(cell: str) -> str:
    if cell.lower() not in STATUSES:
        raise ValueError(cell)
    return cell.lower()


def _size(cell: str) -> float:
    return _count(cell) if cell else np.nan


def _number(cell: str) -> float:
    return np.nan if is_missing(cell) else float(cell.replace(",", "."))


def _count(cell: str) -> int:
    number = _number(cell)
    if not (number.is_integer() and 0 <= number < 2**31):
        raise ValueError(cell)
    return int(number)


def _error_rate(cell: str) -> float:
    rate = _number(cell)
    if rate <= 0 or rate > 0.05:
        raise ValueError(cell)
    return rate


def _unsafe(cell: str) -> float:
    return {"unsafe": 1.0, "safe": 0.0, "": np.nan}[parse_label(cell)]


def write_compact(verdicts: pd.DataFrame, folder: Path) -> None:
    """A source's own columns could hold text, so they are left out."""
    table = verdicts.filter(COLUMNS).astype({"unsafe": "Int8"})
    # With no time stamp, the same verdicts give the same bytes.
    timeless = {"method": "gzip", "mtime": 0}
    table.to_csv(folder / COMPACT_FILE, index=False, float_format="%.7g", compression=timeless)
