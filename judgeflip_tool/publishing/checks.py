"""The check that a student's notebook has in a solution's place."""

import ast
import base64
import copy
import html
import json
import math
import numbers
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython
from IPython.utils.capture import capture_output

from judgeflip_utils import book
from judgeflip_utils.book.exercises import explained
from judgeflip_utils.book.names import named
from judgeflip_utils.book.places import NO_STUDY


@dataclass
class Mark:
    is_right: bool
    message: str

    def _repr_markdown_(self) -> str:
        return self.message


# While marking: each answer as it stood when the student's own check came to it.
_answers_at_checks: dict[int, Any] = {}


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
    return _compare(_answer(number), number, code)


def start_marking() -> None:
    """From now on, a student's check only notes the answer. They may have moved or changed it."""

    def note(number: int, code: str) -> None:
        _answers_at_checks[number] = copy.copy(_answer(number))

    book.check = note


def is_earned(number: int, code: str) -> bool:
    """Whether the answer is right at the notebook's end, or was right at the student's check."""
    answers = [_answer(number), _answers_at_checks.get(number)]
    return any(_compare(answer, number, code).is_right for answer in answers)


def _answer(number: int) -> Any:
    shell: Any = get_ipython()
    answer = shell.user_ns.get(f"answer_{number}")
    return answer.item() if isinstance(answer, np.generic) else answer


def _compare(given: Any, number: int, code: str) -> Mark:
    shell: Any = get_ipython()
    name = f"answer_{number}"
    if given is None:
        advice = f"Set `{name}` in the cell above, run it, and then run this cell again."
        return Mark(False, f"**No answer yet.** {advice}")
    parameters, chapter, solutions = json.loads(zlib.decompress(base64.b64decode(code)))
    # The exercises are about the recordings, whatever study the student has.
    chosen = f'{_chosen_numbers(shell.user_ns["In"])}\nrun_dir = "{NO_STUDY}"'
    with capture_output():
        worked = dict(_chapter_variables(parameters, chosen, *chapter))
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
        return Mark(True, f"**\N{CHECK MARK} Right.**\n\n{text}")
    shown = html.escape(" ".join(str(given).split())[:80])
    advice = _advice(given, right, hint, mistakes)
    return Mark(False, f"**\N{BALLOT X} Not yet.** You gave <code>{shown}</code>. {advice}")


def _advice(given: Any, right: Any, hint: str, mistakes: Mapping[Any, str]) -> str:
    """A hint about the method would mislead a student whose answer only has the wrong form."""
    for mistake, words in mistakes.items():
        if matches(given, mistake):
            return words
    is_share = isinstance(right, float) and 0 < right < 1
    as_percentage = is_share and (matches(given, 100 * right) or str(given).endswith("%"))
    if as_percentage:
        return "That is a percentage. Give it as a fraction, such as 0.5 for 50%."
    if _form(right) and _form(given) != _form(right):
        return f"Give your answer as {_form(right)}."
    return f"Hint: {hint}" if hint else ""


def _form(value: Any) -> str:
    if isinstance(value, str):
        return "text, in quotes"
    if isinstance(value, Collection):
        return "a list, in square brackets"
    return "a single number, without quotes" if isinstance(value, numbers.Real) else ""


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
