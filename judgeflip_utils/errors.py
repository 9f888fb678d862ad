"""The one kind of error that a user can mend, and helpers that word it."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from types import ModuleType
from typing import Any, TypeVar

import pydantic

log = logging.getLogger("judgeflip")
Model = TypeVar("Model", bound=pydantic.BaseModel)


class InputError(Exception):
    """Bad input or set-up. The command prints the message alone and exits with status 2."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"InputError: {self}"]


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised once the calls in flight are kept."""


class MissingExtraError(InputError):
    def __init__(self, module: str, extra: str) -> None:
        super().__init__(
            f"This needs {module}, from the {extra!r} extra. "
            f"In judgeflip's folder: pip install '.[{extra}]'"
        )
        self.extra = extra


def printable(text: str) -> str:
    """One line, with control characters written out, so that no name can drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def unknown(kind: str, name: str, known: Iterable[str], advice: str = "") -> InputError:
    choices = list(known)
    guess = "".join(
        f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, choices, n=1)
    )
    return InputError(
        f"Unknown {kind} {name!r}.{guess} Known: {', '.join(choices)}. {advice}".strip()
    )


def require(module: str, extra: str) -> ModuleType:
    """Import a module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(module, extra) from error


def validated(model: type[Model], values: Any, where: str) -> Model:
    """Build a settings object, naming each wrong field in a single message."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        faults = []
        for fault in error.errors():
            field = ".".join(str(part) for part in fault["loc"] if "constrained-" not in str(part))
            reason = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{field}: {reason}".removeprefix(": ").replace("Value error, ", ""))
        raise InputError(f"{where}: {'; '.join(faults)}") from None
