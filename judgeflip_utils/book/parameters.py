"""A notebook's parameters: checking them before anything runs."""

import ast
from collections.abc import Mapping
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from IPython.core.getipython import get_ipython

from judgeflip_utils.book.display import render
from judgeflip_utils.book.theme import theme
from judgeflip_utils.errors import InputError, unknown

Range = tuple[float, float]
_RANGES: dict[str, Range] = {"margin": (0.1, 99), "seed": (0, 2**32), "limit": (0, 10**9)}
_TEXTS = {
    "run_dir",
    "sheets_dir",
    "replies",
    "wrappers",
    "judge",
    "parts",
    "base_url",
    "server_url",
}


def set_up(ranges: Mapping[str, Range] | None = None, /, **parameters: Any) -> None:
    """Check a notebook's parameters, all given by name, and set how numbers and charts look.

    >>> set_up({"correlation": (0, 1)}, correlation=0.6, seed=0)
    """
    shell: Any = get_ipython()
    # papermill only warns of a mistyped name, and then runs with the default.
    for name in _set_by_papermill(shell.history_manager.input_hist_raw):
        if name not in parameters:
            raise unknown("notebook parameter", name, parameters)
    for name, (lowest, highest) in {**_RANGES, **(ranges or {})}.items():
        value = parameters.get(name, lowest)
        if (name, value) in [("limit", "all"), ("margin", 0)]:  # A margin of 0 is the study's own.
            continue
        if not isinstance(value, int | float) or not lowest <= value <= highest:
            raise InputError(
                f"The parameter {name} must be a number from {lowest:g} to {highest:g}, "
                f"not {value!r}."
            )

    for name in _TEXTS.intersection(parameters):
        if parameters[name] is None or isinstance(parameters[name], int | float):
            raise InputError(
                f"The parameter {name} must be text, and papermill made {parameters[name]!r} of "
                f"it. Give it with -r in place of -p, or put it in quotes in the cell."
            )

    alt.theme.register("judgeflip", enable=True)(theme)
    alt.renderers.register("judgeflip", render)
    alt.renderers.enable("judgeflip")
    np.set_printoptions(legacy="1.25", precision=4, suppress=True)
    pd.set_option("display.float_format", "{:.4g}".format)
    plain_text = shell.display_formatter.formatters["text/plain"]
    for kind in (float, np.float64):
        plain_text.for_type(kind, lambda value, out, _: out.text(f"{value:.4g}"))


def _set_by_papermill(cells: list[str]) -> list[str]:
    injected = [cell for cell in cells if cell.startswith("# Parameters\n")]
    lines = [line for cell in injected for line in ast.parse(cell).body]
    return [ast.unparse(line.targets[0]) for line in lines if isinstance(line, ast.Assign)]
