"""Parquet files and Hugging Face datasets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from judgeflip_utils.errors import InputError, require
from judgeflip_utils.files import MAX_FILE_BYTES
from judgeflip_utils.replies.columns import MAX_REPLIES
from judgeflip_utils.spreadsheets import column_key, too_many_rows


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            layout = file.metadata
            if layout.num_rows > MAX_REPLIES:
                raise too_many_rows(path, MAX_REPLIES)
            if sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)) > MAX_FILE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 10**9} GB.")
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            records = [record for batch in file.iter_batches(10_000) for record in batch.to_pylist()]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    return numbered(records, described.get("info", {}).get("features"))


def read_dataset(spec: str) -> pd.DataFrame:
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
    return numbered(loaded.to_list(), loaded.features.to_dict())


def numbered(records: list[dict[str, Any]], features: Any = None) -> pd.DataFrame:
    """A ClassLabel's number says nothing until its name is read, so `attrs["class_names"]` has them by column."""
    table = pd.DataFrame(records, index=range(1, len(records) + 1), dtype=object)
    table.attrs["class_names"] = dict(_class_names(features, ""))
    return table


def _class_names(feature: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield column_key(path), list(map(str, feature.get("names") or []))
    elif isinstance(feature, dict):
        for name, inner in feature.items():
            yield from _class_names(inner, f"{path}.{name}")
