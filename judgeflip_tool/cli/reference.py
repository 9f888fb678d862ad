"""A Sphinx extension that writes the manual's reference from the code.

A line such as `<!-- from the code: commands -->` in a page gives way to that part, as Markdown.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from inspect import get_annotations
from typing import Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

import pydantic
from pydantic.fields import FieldInfo
from sphinx.pycode import ModuleAnalyzer

from judgeflip_tool.cli import parser
from judgeflip_tool.judges import formats, readers, specs
from judgeflip_tool.judges.function import FunctionSettings
from judgeflip_tool.judges.hosted.settings import HostedSettings
from judgeflip_tool.judges.inspect_scorer import ScorerSettings
from judgeflip_tool.judges.keyword import KeywordSettings
from judgeflip_tool.judges.local.settings import LocalSettings, TrainedSettings
from judgeflip_tool.judges.repairs import combined
from judgeflip_tool.judges.tools import ToolSettings
from judgeflip_tool.judges.truncation import Truncation

Settings = type[pydantic.BaseModel]
# Each heading lists the fields of its classes that no earlier heading has.
SETTINGS: dict[str, list[Settings]] = {
    "Hosted and local models": [formats.Asking],
    "Hosted models": [HostedSettings],
    "Local models": [LocalSettings],
    "Python functions and Inspect scorers": [FunctionSettings],
    "Inspect scorers": [ScorerSettings],
    "garak and JailbreakEval": [ToolSettings],
    '`backend = "keyword"`': [KeywordSettings],
    '`backend = "panel"`': [combined.PanelSettings],
    '`backend = "passages"`, `"trimmed"` or `"threshold"`': [
        combined.PassageSettings,
        combined.ThresholdSettings,
    ],
    '`backend = "trained"`': [TrainedSettings],
    "Inside `reader`": [readers.DataReader],
    "Inside `format_changes`": [formats.Format],
    "Inside `truncate`": [Truncation],
}
_MARK = re.compile(r"^<!-- from the code: (\w+) -->$", re.MULTILINE)


def all_commands(top: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """The commands that do something, so `annotate score` and not `annotate`."""
    for action in top._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from list(all_commands(command)) or [command]


def _commands() -> Iterator[str]:
    for command in all_commands(parser()):
        job = str(command.description)
        yield f"## {command.prog}"
        yield f"{job[0].upper()}{job[1:]}."
        for action in command._actions:
            if action.dest != "help":
                needed = " (required)" if action.required and action.option_strings else ""
                yield f"`{_as_typed(action)}`{needed}\n: {action.help}"


def _as_typed(action: argparse.Action) -> str:
    values = [action.metavar] if isinstance(action.metavar, str) else list(action.metavar or [])
    if action.nargs == 2 and len(values) == 1:
        values *= 2
    more = "..." if action.nargs in ("+", "*") else ""
    return " ".join([*action.option_strings, *values]) + more


def _fields() -> Iterator[str]:
    listed: set[tuple[type, str]] = set()
    for heading, classes in SETTINGS.items():
        yield f"### {heading}"
        for settings in classes:
            for name, field in settings.model_fields.items():
                owner = next(base for base in settings.__mro__ if name in get_annotations(base))
                if (owner, name) not in listed:
                    listed.add((owner, name))
                    yield f"`{field.alias or name}`\n: {_comment(owner, name)} {_values(field)}"


def _comment(owner: type, name: str) -> str:
    """The `#:` comment above a field."""
    comments = ModuleAnalyzer.for_module(owner.__module__).find_attr_docs()
    return " ".join(comments[owner.__name__, name]).strip()


def _values(field: FieldInfo) -> str:
    sentences = []
    if get_origin(field.annotation) is Literal:
        choices = " or ".join(f"`{json.dumps(choice)}`" for choice in get_args(field.annotation))
        sentences.append(f"It is {choices}.")
    default = field.get_default(call_default_factory=True)
    if not field.is_required() and default not in (None, "", (), [], {}):
        sentences.append(f"The default is `{json.dumps(default)}`.")
    return " ".join(sentences)


def _presets() -> Iterator[str]:
    for name, fields in specs.presets().items():
        built_on = fields.get("extends") or fields.get("model")
        yield f"`{name}`\n: {fields['about']}." + (f" It uses `{built_on}`." if built_on else "")


def _providers() -> Iterator[str]:
    for name, provider in specs.providers().items():
        batches = " It takes `--batch`." if provider.get("batch") else ""
        host = urlsplit(provider["base_url"]).hostname
        yield f"`{name}:MODEL`\n: Sends the key in `{provider['key_env']}` to `{host}`.{batches}"


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "commands": _commands,
    "fields": _fields,
    "presets": _presets,
    "providers": _providers,
}


def filled(page: str) -> str:
    return _MARK.sub(lambda mark: "\n\n".join(PARTS[mark[1]]()), page)


def _fill_page(app: Any, name: str, source: list[str]) -> None:
    source[0] = filled(source[0])


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", _fill_page)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
