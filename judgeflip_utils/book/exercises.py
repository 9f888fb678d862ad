"""A solution's folded answer."""

import textwrap
from collections.abc import Mapping
from typing import Any

from IPython.display import Markdown, display

from judgeflip_utils.book import building

explained: list[
    tuple[str, str, Mapping[Any, str]]
] = []  # What each solution that has run gave to `explain`.


def explain(text: str, hint: str = "", mistakes: Mapping[Any, str] | None = None) -> None:
    """A solution's last statement: Markdown that gives the answer first, and then the reason.

    A student's check shows `hint`, or the words for their answer if it is among `mistakes`.

    >>> explain("**15%.** 6 of 40 flipped.", mistakes={6 / 50: "Not all 50 were right at first."})
    """
    text = textwrap.dedent(text).strip()
    explained.append((text, hint, mistakes or {}))
    # JupyterLab unfolds a cell's output when the cell runs.
    display(
        Markdown(
            text
            if building()
            else f"<details><summary>Show the answer</summary>\n\n{text}\n\n</details>"
        )
    )
