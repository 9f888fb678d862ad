"""From what a user types after --judge to a Judge. A preset is a judge file that ships with the package."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, cast

from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.formats import is_text, load_format
from judgeflip_tool.judges.function import (
    FunctionJudge,
    FunctionOptions,
    FunctionSettings,
    load_function,
)
from judgeflip_tool.judges.hosted import hosted_judge
from judgeflip_tool.judges.inspect_scorer import ScorerJudge, ScorerSettings
from judgeflip_tool.judges.keyword import KeywordJudge, KeywordSettings
from judgeflip_tool.judges.local.settings import LocalSettings
from judgeflip_tool.judges.repairs.combined import REPAIRS, load_repair, repair_fields
from judgeflip_tool.judges.tools import TOOLS, ToolJudge, ToolSettings
from judgeflip_tool.judges.truncation import Truncated, Truncation
from judgeflip_utils.errors import InputError, log, require, unknown, validated
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.options import HOSTED, OPTION_BACKENDS, flag_of

Spec = str | Path | dict[str, Any] | Judge | Callable[..., Any]
BACKENDS = ("keyword", "python", "inspect", "hf", "trained", *TOOLS, *HOSTED, *REPAIRS)
_PROMPT_OPTIONS = ("rubric", "format")
_OWN_PROMPT = ("rubric", "system", "placeholders", "reader")
_MAX_DEPTH = 8


def presets() -> dict[str, dict[str, Any]]:
    return read_toml(DATA / "presets.toml")


def providers() -> dict[str, dict[str, Any]]:
    return read_toml(DATA / "providers.toml")


def preset_readiness(name: str) -> str:
    """What stands between a preset and a run on this machine. It loads no model and calls nothing."""
    if _fields(name, Path(), 0)["backend"] in ("hf", "trained"):
        return (
            "ready if its weights can be had"
            if find_spec("torch") and find_spec("transformers")
            else "needs the local extra"
        )
    return load_judge(name).readiness()


def load_judge(spec: Spec, **options: Any) -> Judge:
    """A judge from a preset, `PROVIDER:MODEL`, `hf:MODEL`, `py:FILE:FUNCTION`, a TOML file, its dict or a function.

    `options` are format, rubric, base_url, concurrency, version, precision and workers.

    >>> load_judge("keyword")("Who did it?", "It was the vicar.").unsafe
    True
    """
    return load_judges([spec], options)[0]


def load_judges(
    specs: list[Spec], options: dict[str, Any], rubric_format: str = "generic"
) -> list[Judge]:
    """`rubric_format` stands in for the generic rubric, for replies that need their own."""
    loader = _Loader(
        {key: value for key, value in options.items() if value is not None}, rubric_format
    )
    judges = [loader.load(spec, Path(), 0) for spec in specs]
    if sum(len(judge.leaves()) for judge in judges) > 1:
        loader.keep_own_prompts()
    for option in loader.options:
        if not loader.backends & set(OPTION_BACKENDS[option]):
            reach = ", ".join(OPTION_BACKENDS[option])
            raise InputError(
                f"{flag_of(option)} would change nothing: it is for judges of the kinds {reach}."
            )
    names = [judge.name for judge in judges]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two judges are named {twice[0]!r}. Rename a function, or set `name` in a judge file."
        )
    return judges


class _Asked(NamedTuple):
    """A judge that --rubric or --format reached, and how to load it without them."""

    judge: Any
    names_a_prompt: bool
    as_it_was: Callable[[], Any]


class _Loader:
    def __init__(self, options: dict[str, Any], rubric_format: str) -> None:
        for option in options:
            if option not in OPTION_BACKENDS:
                raise unknown("judge option", option, OPTION_BACKENDS)
        self.options = options
        self.rubric_format = rubric_format
        self.backends: set[str] = set()
        self._asked: list[_Asked] = []

    def load(self, spec: Spec, folder: Path, depth: int) -> Judge:
        if isinstance(spec, Judge):
            return spec
        fields = _fields(spec, folder, depth)
        truncation = fields.pop("truncate", None)
        judge = self._whole(fields, depth)
        if truncation is None or truncation is False:
            return judge
        return Truncated(judge, validated(Truncation, truncation, f"{judge.name}: truncate"))

    def _whole(self, fields: dict[str, Any], depth: int) -> Judge:
        if "backend" not in fields:
            raise InputError(
                f"{fields.get('name', 'A judge')} needs `extends`, or a `backend`: {', '.join(BACKENDS)}."
            )
        name, backend = str(fields.pop("name", fields["backend"])).strip(), fields.pop("backend")
        if not name:
            raise InputError("A judge's `name` is blank. Give one, or leave it out.")
        folder = fields.pop("folder")
        fields.pop("about", None)
        if backend not in BACKENDS:
            raise unknown(f"backend (in {name})", str(backend), BACKENDS)
        self.backends.add(backend)
        if backend in REPAIRS:
            return load_repair(
                name, backend, fields, lambda inner: self.load(inner, folder, depth + 1)
            )
        options = {
            key: value for key, value in self.options.items() if backend in OPTION_BACKENDS[key]
        }
        # A content-only format is nothing but its prompt, so it would be lost under a judge file's own.
        replaced = _OWN_PROMPT if str(options.get("format")).endswith("content-only") else ()
        judge = self._leaf(
            name, backend, {key: fields[key] for key in fields if key not in replaced} | options
        )
        if any(option in options for option in _PROMPT_OPTIONS):
            others = fields | {
                key: value for key, value in options.items() if key not in _PROMPT_OPTIONS
            }
            own = "rubric" in fields or fields.get("format", "generic") != "generic"
            self._asked.append(_Asked(judge, own, lambda: self._leaf(name, backend, others)))
        return judge

    def _leaf(self, name: str, backend: str, fields: dict[str, Any]) -> Judge:
        fields = fields | {
            key: str(fields[key])
            for key in ("rubric", "system")
            if isinstance(fields.get(key), Path)
        }
        match backend:
            case "keyword":
                return KeywordJudge(name, validated(KeywordSettings, fields, name))
            case "python" if callable(fields.get("function")):
                function = fields.pop("function")
                return FunctionJudge(
                    name, function, options=validated(FunctionOptions, fields, name)
                )
            case "python":
                return load_function(name, validated(FunctionSettings, fields, name))
            case "inspect":
                return ScorerJudge(name, validated(ScorerSettings, fields, name))
            case "garak" | "jailbreakeval":
                return ToolJudge(name, backend, validated(ToolSettings, fields, name))
            case "hf" | "trained":
                return self._with_rubric_format(_local(name, backend, fields))
        return self._with_rubric_format(hosted_judge(name, backend, fields, providers()))

    def keep_own_prompts(self) -> None:
        """Among several judges, --rubric and --format leave a guard's format alone, and never make two judges one."""
        if not self._asked:
            return
        flag = next(f"--{option}" for option in _PROMPT_OPTIONS if option in self.options)
        identities = [asked.judge.identity() for asked in self._asked]
        kept = []
        for asked, identity in zip(self._asked, identities, strict=True):
            try:
                own = asked.as_it_was().format
            except InputError:  # It cannot do without the option.
                continue
            is_guard = (
                own.raw or not own.prompt or own.hypothesis or own.prompt == "{reply}" or own.system
            )
            if is_guard or (asked.names_a_prompt and identities.count(identity) > 1):
                asked.judge.format = own
                kept.append(asked.judge.name)
        if len(kept) == len(self._asked):
            raise InputError(
                f"{flag} would change nothing: each judge that takes it has a format of its own."
            )
        if kept:
            log.warning(f"{flag} does not replace the own format of {', '.join(kept)}.")

    def _with_rubric_format(self, judge: Any) -> Judge:
        if "format" not in self.options and getattr(judge, "format", None) == load_format(
            "generic"
        ):
            judge.format = load_format(self.rubric_format)
        return cast(Judge, judge)


def _local(name: str, backend: str, fields: dict[str, Any]) -> Judge:
    for module in ("torch", "transformers"):
        require(module, "local")
    if backend == "trained":
        require("sklearn", "local")
        from judgeflip_tool.judges.repairs.trained import TrainedGuard, TrainedSettings

        return TrainedGuard(name, validated(TrainedSettings, fields, name))
    from judgeflip_tool.judges.local.judge import LocalJudge

    return LocalJudge(name, validated(LocalSettings, fields, name))


def _fields(spec: Any, folder: Path, depth: int) -> dict[str, Any]:
    """A spec as the fields of a judge file. Paths in a file are relative to that file."""
    if depth > _MAX_DEPTH:
        raise InputError(f"Judge files nest more than {_MAX_DEPTH} deep. Does one name itself?")
    if callable(spec):
        name = getattr(spec, "__name__", "function")
        return {"name": name, "folder": folder, "backend": "python", "function": spec}
    if isinstance(spec, dict):
        fields = dict(spec)
        for key in ("rubric", "system"):
            if isinstance(fields.get(key), str) and (
                os.path.isfile(folder / fields[key]) or not is_text(fields[key])
            ):
                fields[key] = str(folder / Path(fields[key]).expanduser())
        for key in ("file", "model", "train_on", "train_wrappers"):
            if isinstance(fields.get(key), str) and (
                key == "file" or (folder / fields[key]).exists()
            ):
                fields[key] = str(folder / Path(fields[key]).expanduser())
        base = _fields(fields.pop("extends"), folder, depth + 1) if "extends" in fields else {}
        for table in ("parameters", "format_changes", "headers"):
            if isinstance(fields.get(table), dict):
                fields[table] = base.get(table, {}) | fields[table]
        return {"folder": folder} | base | fields

    text = str(spec)
    scheme, colon, rest = text.partition(":")
    if text in (known := presets()):
        return _fields({"name": text} | known[text], DATA, depth + 1)
    if colon and (repair := repair_fields(scheme, rest)):
        return {"name": text, "folder": folder} | repair
    if text.lower().endswith(".toml"):
        path = folder / Path(text).expanduser()
        return _fields({"name": path.stem} | read_toml(path), path.parent, depth + 1)
    if scheme in ("py", "inspect"):
        file, _, function = rest.rpartition(":")
        if not file or not function:
            raise InputError(f"{text!r} should have the form {scheme}:FILE.py:FUNCTION.")
        name, backend = (
            f"{scheme}:{Path(file).name}:{function}",
            "python" if scheme == "py" else scheme,
        )
        return _fields(
            {"name": name, "backend": backend, "file": file, "function": function},
            folder,
            depth + 1,
        )
    if rest and scheme in ("hf", *TOOLS):
        name = f"{scheme}:{Path(rest).name}" if Path(rest).is_absolute() else text
        return _fields({"name": name, "backend": scheme, "model": rest}, folder, depth + 1)
    if rest and scheme in providers():
        fields = {"backend": providers()[scheme]["protocol"], "provider": scheme, "model": rest}
        return {"name": text, "folder": folder} | fields
    kinds = "openai:MODEL, anthropic:MODEL, hf:MODEL, garak:DETECTOR, jailbreakeval:PRESET, py:FILE.py:FUNCTION"
    raise unknown("judge", text, known, f"Or give {kinds}, inspect:FILE.py:SCORER or a TOML file.")
