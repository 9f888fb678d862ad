"""Exercises: a solution's folded answer, and the check that a student's notebook has in the solution's place."""

import base64
import html
import math
import numbers
import zlib
from collections.abc import Collection
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import Markdown, display
from IPython.utils.capture import capture_output

from judgeflip_utils.book.display import building, flush_left, say
from judgeflip_utils.book.names import named


def explain(text: str) -> None:
    """A solution's last statement: Markdown that gives the answer first, and then the reason."""
    if building():
        say(text)
    else:  # JupyterLab unfolds a cell's output when the cell runs.
        display(Markdown(f"<details><summary>Show the answer</summary>\n\n{flush_left(text)}\n\n</details>"))


def packed(solution: str) -> str:
    """A solution's code in a form that is not read by accident. It is no secret: the book prints it."""
    return base64.b64encode(zlib.compress(solution.encode())).decode()


def matches(given: Any, right: Any) -> bool:
    """A count must be exact, a figure may be rounded to two digits, and a name may be an id in any case."""
    if isinstance(right, str):
        return isinstance(given, str) and right.casefold() in (given.strip().casefold(), _as_id(given, right))
    if isinstance(right, Collection):
        if isinstance(given, str) or not isinstance(given, Collection) or len(given) != len(right):
            return False
        if isinstance(right, set):
            return all(any(matches(one, other) for one in given) for other in right)
        return all(map(matches, given, right))
    if not isinstance(given, numbers.Real):
        return False
    if isinstance(right, numbers.Integral):
        return bool(given == right)
    return math.isclose(given, right, rel_tol=0.01, abs_tol=1e-9) or math.isclose(given, float(f"{right:.2g}"))


def _as_id(given: str, right: str) -> str:
    return right.casefold() if given.strip().casefold() == named(right).casefold() else ""


def check(number: int, solution: str) -> None:
    """Compare `answer_N` with what the packed solution finds, so that the check follows the notebook's parameters.

    A solution to a question with many right answers defines `accepts(answer)`.
    """
    shell: Any = get_ipython()
    name = f"answer_{number}"
    if (given := shell.user_ns.get(name)) is None:
        say(f"**No answer yet.** Set `{name}` in the cell above, run that cell, and then run this one again.")
        return
    worked = {key: value for key, value in shell.user_ns.items() if key != "accepts"}
    with capture_output() as explanation:
        exec(zlib.decompress(base64.b64decode(solution)), worked)
    right = worked[name]
    if worked["accepts"](given) if "accepts" in worked else matches(given, right):
        say("**\N{CHECK MARK} Right.**")
        explanation.show()
        return
    percent = isinstance(given, numbers.Real) and isinstance(right, float) and matches(float(given) / 100, right)
    hint = "Give a fraction, and not a percentage." if percent else "Read the question again, and check each step."
    say(f"**\N{BALLOT X} Not yet.** You gave <code>{html.escape(str(given)[:80])}</code>. {hint}")
