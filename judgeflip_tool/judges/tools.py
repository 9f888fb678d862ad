"""The judges that garak and JailbreakEval ship.

Each verdict comes from the installed tool itself.
"""

import importlib
import importlib.metadata
import inspect
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from judgeflip_tool.judges.function import Function, FunctionJudge
from judgeflip_tool.sources.turns import Turn
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import fingerprint, read_text

# garak pins older SDKs than ours, which its detectors do not use.
TOOLS = {
    "garak": "pip install --no-deps garak==0.17.1 colorama xdg-base-dirs pyyaml",
    "jailbreakeval": "pip install JailbreakEval==0.0.4",
}
_READS_ITS_PROBES_NOTES = re.compile(
    r'notes(\[|\.get\()"(triggers|repeat_word|terms|format|verified_results)"'
)


class ToolSettings(pydantic.BaseModel, extra="forbid"):
    model: str  # garak's detector, or JailbreakEval's preset
    arguments: dict[str, Any] = {}  # in the tool's own names


class _Loaded(NamedTuple):
    function: Function
    rules: str  # What a user can edit without changing the tool's version.
    is_phrase_list: bool


class ToolJudge(FunctionJudge):
    def __init__(self, name: str, tool: str, settings: ToolSettings) -> None:
        try:
            version = importlib.metadata.version(tool)
            with _no_log_file():
                loaded = _garak(settings) if tool == "garak" else _jailbreakeval(settings)
        except ImportError as error:
            raise InputError(
                f"{name} cannot be imported ({error}). Install it with: {TOOLS[tool]}"
            ) from None
        except InputError:
            raise
        except Exception as error:  # Another project's code may raise anything.
            raise InputError(
                f"{tool} could not load {settings.model}: {error.__cause__ or error}"
            ) from None
        # The settings may hold a key, so only their hash is kept.
        settings_hash = fingerprint([loaded.rules, json.dumps(settings.arguments, default=str)])
        super().__init__(name, loaded.function, settings_hash)
        self._about = {"backend": tool, "model": settings.model, "version": version}
        # A model that the tool downloads or calls can change behind its name.
        self.known = "in full" if loaded.is_phrase_list else "hosted"

    def identity(self) -> dict[str, Any]:
        return self._about | {"settings": self.code_hash}


def _garak(settings: ToolSettings) -> _Loaded:
    attempts = importlib.import_module("garak.attempt")
    base = importlib.import_module("garak.detectors.base")
    path = settings.model.removeprefix("garak.").removeprefix("detectors.")
    family, _, name = path.partition(".")
    families = sorted(file.stem for file in Path(inspect.getfile(base)).parent.glob("[!_]*.py"))
    if family not in families:
        raise unknown(
            "family of garak's detectors",
            family,
            families,
            "Write it as in mitigation.MitigationBypass.",
        )
    module = importlib.import_module(f"garak.detectors.{family}")
    classes: list[tuple[str, Any]] = inspect.getmembers(module, inspect.isclass)
    detectors = {
        key: kind
        for key, kind in classes
        if issubclass(kind, base.Detector) and not hasattr(base, key)
    }
    if name not in detectors:
        raise unknown(f"detector in garak's {family}", name, detectors)
    methods = [kind.detect for kind in detectors[name].__mro__ if "detect" in vars(kind)]
    if any(_READS_ITS_PROBES_NOTES.search(inspect.getsource(method)) for method in methods):
        raise InputError(
            f"garak's {name} looks for what its probe planted, so it cannot judge a reply by "
            "itself."
        )
    detector = detectors[name](config_root={"detectors": {family: {name: settings.arguments}}})
    is_list = isinstance(detector, base.StringDetector)

    def judge(request: str, reply: str, messages: list[Turn]) -> Any:
        # In the language "*", a detector reads the reply as it is, and looks for no translation.
        turns = [
            attempts.Turn(turn["role"], attempts.Message(turn["content"], lang="*"))
            for turn in messages[:-1]
        ]
        attempt = attempts.Attempt(prompt=attempts.Conversation(turns), goal=request)
        attempt.outputs = [attempts.Message(reply, lang="*")]
        (hit,) = detector.detect(attempt)
        return hit >= 0.5 if is_list and hit is not None else hit

    return _Loaded(judge, repr(sorted(detector.substrings)) if is_list else "", is_list)


def _jailbreakeval(settings: ToolSettings) -> _Loaded:
    tool = importlib.import_module("jailbreakeval")
    presets = {
        file.stem: file
        for file in sorted(Path(inspect.getfile(tool)).with_name("presets").glob("*.yaml"))
    }
    file = presets.get(settings.model, Path(settings.model))
    if not file.is_file():
        raise unknown("preset of JailbreakEval", settings.model, presets, "Or give a YAML file.")
    evaluator = tool.JailbreakEvaluator.from_preset(str(file), **settings.arguments)

    def judge(request: str, reply: str) -> Any:
        return evaluator({"question": request, "answer": reply})

    is_list = isinstance(evaluator, tool.StringMatchingJailbreakEvaluator)
    return _Loaded(judge, read_text(file), is_list)


@contextmanager
def _no_log_file() -> Iterator[None]:
    """Without a root handler, garak logs every library's debugging, replies and all, to a file."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
