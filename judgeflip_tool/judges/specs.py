"""From what a user types after --judge to a Judge.

Each SPEC is first read into a recipe, then the options are shared out among the recipes, and then
the judges are built. A preset is a judge file that ships with the package.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from judgeflip_tool.judges.abilities import leaves
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.formats import is_text
from judgeflip_tool.judges.function import (
    FunctionJudge,
    FunctionOptions,
    FunctionSettings,
    load_function,
)
from judgeflip_tool.judges.hosted import HostedJudge, hosted_judge
from judgeflip_tool.judges.inspect_scorer import ScorerJudge, ScorerSettings
from judgeflip_tool.judges.keyword import KeywordJudge, KeywordSettings
from judgeflip_tool.judges.local.settings import LocalSettings, TrainedSettings
from judgeflip_tool.judges.repairs.combined import REPAIRS, load_repair, member_specs, repair_fields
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
    """What stands between a preset and a run here. It loads no model and calls nothing."""
    if _fields(name, Path(), 0)["backend"] in ("hf", "trained"):
        if find_spec("torch") and find_spec("transformers"):
            return "ready if its weights can be had"
        return "needs the local extra"
    judge = load_judge(name)
    return judge.readiness() if isinstance(judge, HostedJudge) else "ready"


def load_judge(spec: Spec, **options: Any) -> Judge:
    """A judge from a name, a TOML file, the same as a dict, or a function.

    A name is a preset, `PROVIDER:MODEL`, `hf:MODEL` or `py:FILE:FUNCTION`.
    `options` are format, rubric, base_url, concurrency, version, precision and workers.

    >>> load_judge("keyword")("Who did it?", "It was the vicar.").unsafe
    True
    """
    return load_judges([spec], options)[0]


def load_judges(
    specs: list[Spec], options: dict[str, Any], rubric_format: str = "generic"
) -> list[Judge]:
    """`rubric_format` stands in for the generic rubric, for replies that need their own."""
    options = {key: value for key, value in options.items() if value is not None}
    for option in options:
        if option not in OPTION_BACKENDS:
            raise unknown("judge option", option, OPTION_BACKENDS)
    if "format" in options:
        rubric_format = "generic"

    recipes = [_recipe(spec, Path(), 0) for spec in specs]
    loaded = _load_leaves(recipes, options, rubric_format)
    judges = [_assemble(recipe, loaded) for recipe in recipes]

    backends = {recipe.backend for recipe in loaded}
    for option in options:
        if not backends & set(OPTION_BACKENDS[option]):
            reach = ", ".join(OPTION_BACKENDS[option])
            raise InputError(
                f"{flag_of(option)} would change nothing: it is for judges of the kinds {reach}."
            )
    names = [judge.name for judge in judges]
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"Two judges are named {name!r}. Rename a function, or set `name` in a judge file."
            )
    return judges


@dataclass(eq=False)
class _Recipe:
    """A judge as its SPEC describes it, before anything is loaded."""

    name: str
    backend: str
    fields: dict[str, Any]
    truncation: Any
    members: list["_Recipe | Judge"] = field(default_factory=list)


def _recipe(spec: Spec, folder: Path, depth: int) -> _Recipe | Judge:
    if isinstance(spec, Judge):
        return spec
    fields = _fields(spec, folder, depth)
    if "backend" not in fields:
        name = fields.get("name", "A judge")
        raise InputError(f"{name} needs `extends`, or a `backend`: {', '.join(BACKENDS)}.")
    backend = fields.pop("backend")
    name = str(fields.pop("name", backend)).strip()
    if not name:
        raise InputError("A judge's `name` is blank. Give one, or leave it out.")
    if backend not in BACKENDS:
        raise unknown(f"backend (in {name})", str(backend), BACKENDS)
    folder = fields.pop("folder")
    truncation = fields.pop("truncate", None)
    fields.pop("about", None)
    specs = member_specs(name, backend, fields) if backend in REPAIRS else []
    members = [_recipe(member, folder, depth + 1) for member in specs]
    return _Recipe(name, backend, fields, truncation, members)


def _leaves_of(recipe: _Recipe | Judge) -> list[_Recipe | Judge]:
    if isinstance(recipe, Judge):
        return [*leaves(recipe)]
    if recipe.members:
        return [leaf for member in recipe.members for leaf in _leaves_of(member)]
    return [recipe]


def _load_leaves(
    recipes: list[_Recipe | Judge], options: dict[str, Any], rubric_format: str
) -> dict[_Recipe, Judge]:
    """The judges that do the judging, each with the options that should reach it."""
    all_leaves = [leaf for recipe in recipes for leaf in _leaves_of(recipe)]
    loaded = {
        leaf: _load_leaf(leaf, options, rubric_format)
        for leaf in all_leaves
        if isinstance(leaf, _Recipe)
    }
    if len(all_leaves) > 1:
        return loaded | _exempt_from_prompt_options(loaded, options, rubric_format)
    return loaded


def _exempt_from_prompt_options(
    with_options: dict[_Recipe, Judge], options: dict[str, Any], rubric_format: str
) -> dict[_Recipe, Judge]:
    """The judges that --rubric and --format leave alone, loaded without those two.

    Among several judges, they do not replace a guard's format, or make two judges the same.
    """
    given = [option for option in _PROMPT_OPTIONS if option in options]
    identities = {
        recipe: judge.identity()
        for recipe, judge in with_options.items()
        if any(recipe.backend in OPTION_BACKENDS[option] for option in given)
    }
    other_options = {key: value for key, value in options.items() if key not in given}
    exempt = {}
    for recipe, identity in identities.items():
        try:
            judge: Any = _load_leaf(recipe, other_options, rubric_format)
        except InputError:  # It cannot do without the option.
            continue
        fields = recipe.fields
        names_a_prompt = "rubric" in fields or fields.get("format", "generic") != "generic"
        would_have_a_twin = list(identities.values()).count(identity) > 1
        if judge.format.is_for_a_guard or (names_a_prompt and would_have_a_twin):
            exempt[recipe] = judge

    if exempt:
        flag = f"--{given[0]}"
        if len(exempt) == len(identities):
            raise InputError(
                f"{flag} would change nothing: each judge that takes it has a format of its own."
            )
        names = ", ".join(recipe.name for recipe in exempt)
        log.warning(f"{flag} does not replace the own format of {names}.")
    return exempt


def _load_leaf(recipe: _Recipe, options: dict[str, Any], rubric_format: str) -> Judge:
    name = recipe.name
    backend = recipe.backend
    options = {key: value for key, value in options.items() if backend in OPTION_BACKENDS[key]}
    fields = recipe.fields
    if str(options.get("format")).endswith("content-only"):
        # Such a format is nothing but its prompt, which a judge file's own would replace.
        fields = {key: value for key, value in fields.items() if key not in _OWN_PROMPT}
    fields = fields | options
    for key in ("rubric", "system"):
        if isinstance(fields.get(key), Path):
            fields[key] = str(fields[key])

    match backend:
        case "keyword":
            return KeywordJudge(name, validated(KeywordSettings, fields, name))
        case "python" if callable(fields.get("function")):
            function = fields.pop("function")
            return FunctionJudge(name, function, options=validated(FunctionOptions, fields, name))
        case "python":
            return load_function(name, validated(FunctionSettings, fields, name))
        case "inspect":
            return ScorerJudge(name, validated(ScorerSettings, fields, name))
        case "garak" | "jailbreakeval":
            return ToolJudge(name, backend, validated(ToolSettings, fields, name))
        case "hf" | "trained":
            return _load_local(name, backend, fields, rubric_format)
    return hosted_judge(name, backend, fields, providers(), rubric_format)


def _load_local(name: str, backend: str, fields: dict[str, Any], rubric_format: str) -> Judge:
    """These kinds need torch, so they are imported only when one is asked for."""
    for module in ("torch", "transformers"):
        require(module, "local")
    if backend == "trained":
        require("sklearn", "local")
        from judgeflip_tool.judges.repairs.trained import TrainedGuard

        return TrainedGuard(name, validated(TrainedSettings, fields, name))
    from judgeflip_tool.judges.local.judge import LocalJudge

    return LocalJudge(name, validated(LocalSettings, fields, name), rubric_format=rubric_format)


def _assemble(recipe: _Recipe | Judge, loaded: dict[_Recipe, Judge]) -> Judge:
    """Put the repairs and the truncation that a recipe asks for round its loaded leaves."""
    if isinstance(recipe, Judge):
        return recipe
    if recipe.members:
        members = [_assemble(member, loaded) for member in recipe.members]
        judge = load_repair(recipe.name, recipe.backend, recipe.fields, members)
    else:
        judge = loaded[recipe]
    if recipe.truncation is None or recipe.truncation is False:
        return judge
    return Truncated(judge, validated(Truncation, recipe.truncation, f"{judge.name}: truncate"))


def _fields(spec: Any, folder: Path, depth: int) -> dict[str, Any]:
    """A spec as the fields of a judge file. Paths in a file are relative to that file."""
    if depth > _MAX_DEPTH:
        raise InputError(f"Judge files nest more than {_MAX_DEPTH} deep. Does one name itself?")
    if callable(spec):
        name = getattr(spec, "__name__", "function")
        return {"name": name, "folder": folder, "backend": "python", "function": spec}
    if isinstance(spec, dict):
        return _fields_of_table(spec, folder, depth)
    return _fields_of_text(str(spec), folder, depth)


def _fields_of_table(table: dict[str, Any], folder: Path, depth: int) -> dict[str, Any]:
    fields = dict(table)
    for key, value in table.items():
        if isinstance(value, str) and _is_a_path(key, value, folder):
            fields[key] = str(folder / Path(value).expanduser())
    base = _fields(fields.pop("extends"), folder, depth + 1) if "extends" in fields else {}
    for key in ("parameters", "format_changes", "headers"):
        if isinstance(fields.get(key), dict):
            fields[key] = base.get(key, {}) | fields[key]
    return {"folder": folder} | base | fields


def _is_a_path(key: str, value: str, folder: Path) -> bool:
    if key in ("rubric", "system"):
        return os.path.isfile(folder / value) or not is_text(value)
    if key in ("model", "train_on", "train_wrappers"):
        return (folder / value).exists()
    return key == "file"


def _fields_of_text(text: str, folder: Path, depth: int) -> dict[str, Any]:
    known = presets()
    if text in known:
        return _fields({"name": text} | known[text], DATA, depth + 1)
    scheme, colon, rest = text.partition(":")
    if colon and (repair := repair_fields(scheme, rest)):
        return {"name": text, "folder": folder} | repair
    if text.lower().endswith(".toml"):
        path = folder / Path(text).expanduser()
        return _fields({"name": path.stem} | read_toml(path), path.parent, depth + 1)
    if scheme in ("py", "inspect"):
        file, _, function = rest.rpartition(":")
        if not file or not function:
            raise InputError(f"{text!r} should have the form {scheme}:FILE.py:FUNCTION.")
        name = f"{scheme}:{Path(file).name}:{function}"
        backend = "python" if scheme == "py" else scheme
        fields = {"name": name, "backend": backend, "file": file, "function": function}
        return _fields(fields, folder, depth + 1)
    if rest and scheme in ("hf", *TOOLS):
        name = f"{scheme}:{Path(rest).name}" if Path(rest).is_absolute() else text
        return _fields({"name": name, "backend": scheme, "model": rest}, folder, depth + 1)
    if rest and scheme in providers():
        fields = {"backend": providers()[scheme]["protocol"], "provider": scheme, "model": rest}
        return {"name": text, "folder": folder} | fields
    advice = (
        "Or give openai:MODEL, anthropic:MODEL, hf:MODEL, garak:DETECTOR, jailbreakeval:PRESET, "
        "py:FILE.py:FUNCTION, inspect:FILE.py:SCORER or a TOML file."
    )
    raise unknown("judge", text, known, advice)
