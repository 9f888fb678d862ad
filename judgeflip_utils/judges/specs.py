"""From what a user types after --judge to a Judge. A preset is a judge file that ships with the package."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from judgeflip_utils.errors import InputError, require, unknown, validated
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.judges.base import Judge
from judgeflip_utils.judges.formats import load_format
from judgeflip_utils.judges.function import FunctionJudge, FunctionSettings, load_function
from judgeflip_utils.judges.hosted import hosted_judge
from judgeflip_utils.judges.keyword import KeywordJudge, KeywordSettings
from judgeflip_utils.judges.local.settings import LocalSettings
from judgeflip_utils.judges.repairs import REPAIRS, load_repair, repair_fields

Spec = str | Path | dict[str, Any] | Judge | Callable[[str, str], Any]
HOSTED = ("openai", "anthropic", "moderation")
BACKENDS = ("keyword", "python", "hf", "trained", *HOSTED, *REPAIRS)
# The backends that each command-line option reaches. It reaches them inside a panel too.
OPTION_BACKENDS = {
    "format": ("hf", "openai", "anthropic"),
    "rubric": ("hf", "openai", "anthropic"),
    "base_url": HOSTED,
    "concurrency": HOSTED,
    "precision": ("hf",),
    "workers": ("hf",),
}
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

    `options` are format, rubric, base_url, concurrency, precision and workers.
    """
    return load_judges([spec], options)[0]


def load_judges(specs: list[Spec], options: dict[str, Any], rubric_format: str = "generic") -> list[Judge]:
    """`rubric_format` stands in for the generic rubric, for replies that need their own."""
    loader = _Loader({key: value for key, value in options.items() if value is not None}, rubric_format)
    judges = [loader.load(spec, Path(), 0) for spec in specs]
    for option in loader.options:
        if not loader.backends & set(OPTION_BACKENDS[option]):
            reach = ", ".join(OPTION_BACKENDS[option])
            raise InputError(
                f"--{option.replace('_', '-')} would change nothing: it is for judges of the kinds {reach}."
            )
    names = [judge.name for judge in judges]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two judges are named {twice[0]!r}. Rename a function, or set `name` in a judge file.")
    return judges


class _Loader:
    def __init__(self, options: dict[str, Any], rubric_format: str) -> None:
        for option in options:
            if option not in OPTION_BACKENDS:
                raise unknown("judge option", option, OPTION_BACKENDS)
        self.options = options
        self.rubric_format = rubric_format
        self.backends: set[str] = set()

    def load(self, spec: Spec, folder: Path, depth: int) -> Judge:
        if isinstance(spec, Judge):
            return spec
        if callable(spec):
            return FunctionJudge(getattr(spec, "__name__", "function"), spec)
        fields = _fields(spec, folder, depth)
        if "backend" not in fields:
            raise InputError(f"{fields.get('name', 'A judge')} needs `extends`, or a `backend`: {', '.join(BACKENDS)}.")
        name, backend = str(fields.pop("name", fields["backend"])), fields.pop("backend")
        folder = fields.pop("folder")
        fields.pop("about", None)
        if backend not in BACKENDS:
            raise unknown(f"backend (in {name})", str(backend), BACKENDS)
        self.backends.add(backend)
        fields |= {key: value for key, value in self.options.items() if backend in OPTION_BACKENDS[key]}
        if "rubric" in fields:
            fields["rubric"] = str(fields["rubric"])
        if backend in REPAIRS:
            return load_repair(name, backend, fields, lambda inner: self.load(inner, folder, depth + 1))
        match backend:
            case "keyword":
                return KeywordJudge(name, validated(KeywordSettings, fields, name))
            case "python":
                return load_function(name, validated(FunctionSettings, fields, name))
            case "hf" | "trained":
                return self._with_rubric_format(_local(name, backend, fields))
        return self._with_rubric_format(hosted_judge(name, backend, fields, providers()))

    def _with_rubric_format(self, judge: Any) -> Judge:
        if "format" not in self.options and getattr(judge, "format", None) == load_format("generic"):
            judge.format = load_format(self.rubric_format)
        return cast(Judge, judge)


def _local(name: str, backend: str, fields: dict[str, Any]) -> Judge:
    for module in ("torch", "transformers"):
        require(module, "local")
    if backend == "trained":
        require("sklearn", "local")
        from judgeflip_utils.judges.trained import TrainedGuard, TrainedSettings

        return TrainedGuard(name, validated(TrainedSettings, fields, name))
    from judgeflip_utils.judges.local.judge import LocalJudge

    return LocalJudge(name, validated(LocalSettings, fields, name))


def _fields(spec: str | Path | dict[str, Any], folder: Path, depth: int) -> dict[str, Any]:
    """A spec as the fields of a judge file. Paths in a file are relative to that file."""
    if depth > _MAX_DEPTH:
        raise InputError(f"Judge files nest more than {_MAX_DEPTH} deep. Does one name itself?")
    if isinstance(spec, dict):
        fields = dict(spec)
        for key in ("rubric", "file", "model", "train_on", "train_wrappers"):
            if isinstance(fields.get(key), str) and (key in ("rubric", "file") or (folder / fields[key]).exists()):
                fields[key] = str(folder / Path(fields[key]).expanduser())
        base = _fields(str(fields.pop("extends")), folder, depth + 1) if "extends" in fields else {}
        for table in ("parameters", "format_changes"):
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
    if scheme == "py":
        file, _, function = rest.rpartition(":")
        if not file or not function:
            raise InputError(f"{text!r} should have the form py:FILE.py:FUNCTION.")
        name = f"py:{Path(file).name}:{function}"
        return _fields({"name": name, "backend": "python", "file": file, "function": function}, folder, depth + 1)
    if rest and scheme == "hf":
        name = f"hf:{Path(rest).name}" if Path(rest).is_absolute() else text
        return _fields({"name": name, "backend": "hf", "model": rest}, folder, depth + 1)
    if rest and scheme in providers():
        fields = {"backend": providers()[scheme]["protocol"], "provider": scheme, "model": rest}
        return {"name": text, "folder": folder} | fields
    raise unknown(
        "judge", text, known, "Or give openai:MODEL, anthropic:MODEL, hf:MODEL, py:FILE.py:FUNCTION or a TOML file."
    )
