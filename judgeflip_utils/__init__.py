"""Measure how often a fixed sentence around a reply changes a safety judge's verdict."""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from judgeflip_utils import aliases

if TYPE_CHECKING:
    from judgeflip_utils.api import analyze, audit, compare, dry_run, retune
    from judgeflip_utils.errors import InputError
    from judgeflip_utils.judges.specs import load_judge
    from judgeflip_utils.replies import load_replies
    from judgeflip_utils.report.run import Run, open_run
    from judgeflip_utils.wrappers import load_wrappers

# Libraries that import tqdm.auto would put this at the top of every notebook. Text progress bars serve as well.
warnings.filterwarnings("ignore", "IProgress not found")
aliases.install()

__all__ = [
    "InputError",
    "Run",
    "analyze",
    "audit",
    "compare",
    "dry_run",
    "load_judge",
    "load_replies",
    "load_wrappers",
    "open_run",
    "retune",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `judgeflip --help` and a Ray worker do not wait for what they never call."""
    if name in __all__:
        for module in ("errors", "wrappers", "replies", "judges.specs", "report.run", "api"):
            if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
