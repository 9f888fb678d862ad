"""Names that are imported on first use, so that a chapter loads only what it calls."""

import importlib
from collections.abc import Mapping
from typing import Any


def load(name: str, homes: Mapping[str, list[str]], package: str) -> Any:
    """For a package's `__getattr__`. `homes` lists the names that each module holds."""
    for home, names in homes.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
