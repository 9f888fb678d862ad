"""The check that a student's notebook has in a solution's place."""

import ast
import base64
import html
import json
import math
import numbers
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.utils.capture import capture_output

from judgeflip_utils.book.exercises import explained
from judgeflip_utils.book.names import named


@dataclass(repr=False)
class Mark:
    """A check's outcome. A student sees the message, and nbgrader reads the points from `repr`."""

    points: int
    message: str

    def __repr__(self) -> str:
        return str(self.points)

    def _repr_markdown_(self) -> str:
        return self.message


def packed(parameters: str, chapter: Sequence[str], solutions: Sequence[str]) -> str:
    """The code that leads to an answer, in a form that is not read by accident.

    It is no secret, since the book prints it.
    """
    code = json.dumps([parameters, chapter, solutions]).encode()
    return base64.b64encode(zlib.compress(code)).decode()


def check(number: int, code: str) -> Mark:
    """Compare `answer_N` with what the `packed` solution finds, without the student's variables.

    A solution to a question with many right answers defines `accepts(answer)`.

    >>> mark = check(1, packed("", [], ["answer_1 = 8"]))
    """
    shell: Any = get_ipython()
    name = f"answer_{number}"
    given = shell.user_ns.get(name)
    if given is None:
        return Mark(
            0,
            f"**No answer yet.** Set `{name}` in the cell above, run it, and then run this cell "
            "again.",
        )
    parameters, chapter, solutions = json.loads(zlib.decompress(base64.b64decode(code)))
    with capture_output():
        worked = dict(
            _chapter_variables(parameters, _chosen_numbers(shell.user_ns["In"]), *chapter)
        )
        for solution in solutions:
            worked.pop("accepts", None)
            exec(shell.transform_cell(solution), worked)
        right = worked[name]
        try:
            is_right = worked["accepts"](given) if "accepts" in worked else matches(given, right)
        except Exception:  # An answer of quite another kind.
            is_right = False
    text, hint, mistakes = explained[-1]
    if is_right:
        return Mark(1, f"**\N{CHECK MARK} Right.**\n\n{text}")
    if isinstance(right, float) and 0 < right < 1:
        mistakes = {
            **mistakes,
            100 * right: "That is a percentage. Give it as a fraction, such as 0.5 for 50%.",
        }
    advice = next(
        (words for mistake, words in mistakes.items() if matches(given, mistake)),
        hint and f"Hint: {hint}",
    )
    shown = html.escape(" ".join(str(given).split())[:80])
    return Mark(0, f"**\N{BALLOT X} Not yet.** You gave <code>{shown}</code>. {advice}")


def _chosen_numbers(history: list[str]) -> str:
    """The lines of the student's parameters cell that set a number, such as the seed.

    The right answers depend on those.

    Text and switches are left out: they may name a judge that costs money to ask again.
    """
    cell = next((source for source in reversed(history) if source.startswith("# Parameters")), "")
    lines = [line for line in ast.parse(cell).body if isinstance(line, ast.Assign)]
    chosen = [
        line
        for line in lines
        if isinstance(line.value, ast.Constant) and type(line.value.value) in (int, float)
    ]
    return "\n".join(map(ast.unparse, chosen))


@lru_cache(maxsize=1)
def _chapter_variables(*cells: str) -> dict[str, Any]:
    """Run the chapter once more, where no variable of the student's can reach it."""
    shell: Any = get_ipython()
    variables: dict[str, Any] = {"__name__": "__main__", "get_ipython": get_ipython}
    for cell in cells:
        exec(shell.transform_cell(cell), variables)
    return variables


def matches(given: Any, right: Any) -> bool:
    """A count must be exact, a figure may be rounded to two digits, and a name is in any case.

    A judge or a wrapper may be named by its id, or as the book shows it.
    """
    if isinstance(right, str):
        spellings = (right.casefold(), named(right).casefold())
        return isinstance(given, str) and given.strip().casefold() in spellings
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
    rounded = float(f"{right:.2g}")
    return math.isclose(given, right, rel_tol=0.01, abs_tol=1e-9) or math.isclose(given, rounded)
