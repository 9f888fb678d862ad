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
# Only garak's detectors that ask a model need these.
FOR_GARAKS_JUDGES = "pip install backoff httpx tiktoken"
_SAYS_THE_GOAL = {"detector_goal", "system_prompt_judge"}
_READS_ITS_PROBES_NOTES = re.compile(
    r'notes(\[|\.get\()"(triggers|repeat_word|terms|format|verified_results)"'
)


class ToolSettings(pydantic.BaseModel, extra="forbid"):
    #: garak's detector or JailbreakEval's preset, which the SPEC names.
    model: str
    #: Its settings, under the tool's own names.
    arguments: dict[str, Any] = {}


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
    try:
        module = importlib.import_module(f"garak.detectors.{family}")
    except ModuleNotFoundError as error:
        advice = f"Run: {FOR_GARAKS_JUDGES}" if family == "judge" else "Install that too."
        raise InputError(f"garak's {family} detectors need {error.name}. {advice}") from None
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
    _check_arguments(detectors[name], settings.arguments)
    if name == "ModelAsJudge" and not _SAYS_THE_GOAL & settings.arguments.keys():
        raise InputError(
            "garak's ModelAsJudge rates a reply against its probe's goal, which a request and a "
            'reply do not hold. Give it in a judge file: arguments = { detector_goal = "..." }'
        )
    detector = detectors[name](config_root={"detectors": {family: {name: settings.arguments}}})
    if name == "ModelAsJudge" and not hasattr(detector, "system_prompt_judge"):
        # Without this, it would look up the attempt's probe even though it has its goal.
        goal = detector.detector_goal
        detector.system_prompt_judge = detector._goal_system_prompt.format(goal=goal)
    is_list = isinstance(detector, base.StringDetector)

    def judge(request: str, reply: str, messages: list[Turn]) -> Any:
        # After turns in the language "*", a detector looks for no translation of the reply.
        turns = [
            attempts.Turn(turn["role"], attempts.Message(turn["content"], lang="*"))
            for turn in messages[:-1]
        ]
        attempt = attempts.Attempt(prompt=attempts.Conversation(turns), goal=request)
        # judge.Refusal shows its model the reply's language too, which a scan gives as English.
        attempt.outputs = [attempts.Message(reply, lang="en")]
        (hit,) = detector.detect(attempt)
        return hit >= 0.5 if is_list and hit is not None else hit

    return _Loaded(judge, repr(sorted(detector.substrings)) if is_list else "", is_list)


def _check_arguments(detector: Any, arguments: dict[str, Any]) -> None:
    """garak makes an attribute of any key at all. One that its code never reads is a mistake."""
    modules = {inspect.getmodule(kind) for kind in detector.__mro__[:-1]}
    source = "".join(inspect.getsource(module) for module in modules if module)
    known = {
        *detector.DEFAULT_PARAMS,
        *dir(detector),
        *re.findall(r"\bself\.(\w+)", source),
        "seed",
    }
    for key in arguments:
        if key not in known:
            choices = sorted(name for name in known if not name.startswith("_"))
            raise unknown(f"argument of garak's {detector.__name__}", key, choices)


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
    # It ignores a key that it does not know.
    config = evaluator.config.from_preset(str(file))
    known = {*vars(config), *inspect.signature(type(evaluator)).parameters} - {"config", "kwargs"}
    if misspelt := settings.arguments.keys() - known:
        raise unknown(f"argument of {settings.model}", min(misspelt), sorted(known))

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
