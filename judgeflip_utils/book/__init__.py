"""What the notebooks show their results with. `data` has what they draw on."""

import importlib
import os
from typing import Any

from judgeflip_utils import _lazy

BUILDING = "JUDGEFLIP_BUILDING"  # In the build's kernels: the folder in which it was started.
_MODULES = ["data", "charts", "classroom"]
_HOMES = {
    "judgeflip_utils.book.display": [
        "same",
        "say",
        "table",
        "figure",
        "example",
        "code",
        "name",
        "listed",
    ],
    "judgeflip_utils.book.exercises": ["explain"],
    "judgeflip_tool.publishing.checks": ["check"],
    "judgeflip_tool.publishing.reply_box": ["playground"],
    "judgeflip_utils.book.parameters": ["set_up"],
    "judgeflip_utils.book.names": ["named"],
    "judgeflip_utils.words": ["graded", "counted", "percent", "span", "p_value"],
    "judgeflip_utils.stats.thresholds": ["threshold_for"],
    "judgeflip_utils.book.subject": ["open_subject", "Subject"],
    "judgeflip_utils.book.places": ["located"],
    "judgeflip_tool.engine.stages": [
        *["choose_replies", "choose_wrappers", "show_price", "judge_into"],
        *["show_decisions"],
    ],
}
__all__ = [*_MODULES, *(name for names in _HOMES.values() for name in names)]


def building() -> bool:
    """Whether this notebook is being executed for the book, and not in JupyterLab."""
    return BUILDING in os.environ


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    return _lazy.load(name, _HOMES, __name__)
