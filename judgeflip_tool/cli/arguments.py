"""The command's arguments.

One that is not given is left out, so each default lives with the function that uses it.
"""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import pydantic

from judgeflip_utils import options

_SPEC = (
    "a preset, openai:MODEL, anthropic:MODEL, openrouter:MODEL, hf:MODEL, py:FILE.py:FUNCTION, "
    "inspect:FILE.py:SCORER, garak:DETECTOR, jailbreakeval:PRESET, passages:SPEC, "
    "sentences:SPEC or a TOML file"
)
_SOURCE = "paper, standard, jailbreakbench, harmbench, practice, hf:DATASET, or files"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


class _AddPair(argparse.Action):
    """A second value for one name would silently take the place of the first."""

    def __call__(self, parser: Any, given: Any, values: Any, option_string: Any = None) -> None:
        name, value = values
        pairs = vars(given).setdefault(self.dest, {})
        if pairs.setdefault(name, value) != value:
            parser.error(f"{option_string} gives {name} two values, {pairs[name]} and {value}")


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def add_flag(add: Callable[..., object], option: str) -> None:
    flag = options.FLAGS[option]
    name = options.flag_of(option)
    if not flag.takes:
        add(name, dest=option, help=flag.about, action="store_true")
        return
    default = options.AuditOptions.model_fields[option].default
    about = flag.about if default in (None, [], {}) else f"{flag.about} ({default})"
    if flag.takes.endswith("..."):
        one = flag.takes.removesuffix("...")
        add(name, dest=option, help=about, metavar=one, nargs="+", action="extend")
        return
    if "=" in flag.takes:
        add(name, dest=option, help=about, metavar=flag.takes, type=pair, action=_AddPair)
        return
    parse = {"N": int, "PERCENT": percent, "USD": float}.get(flag.takes, str)
    action = "append" if isinstance(default, list) else "store"
    add(name, dest=option, help=about, metavar=flag.takes, type=parse, action=action)


def add_flags(command: argparse.ArgumentParser, *groups: type[pydantic.BaseModel]) -> None:
    for group in groups:
        add = command.add_argument_group(group.__doc__).add_argument
        for option in group.model_fields:
            add_flag(add, option)


def output_options(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add(
        "--json",
        action="store_const",
        const="json",
        dest="output",
        help="print the result for a program",
    )
    add(
        "--markdown",
        action="store_const",
        const="markdown",
        dest="output",
        help="print it for a pull request",
    )


def judge_and_replies(command: argparse.ArgumentParser, needs_judge: bool) -> None:
    add = command.add_argument
    add("--judge", nargs="+", action="extend", metavar="SPEC", required=needs_judge, help=_SPEC)
    add("--replies", nargs="+", action="extend", metavar="SOURCE", help=_SOURCE)
    add(
        "--dry-run",
        action="store_true",
        help="count calls, tokens and cost; needs no key and sends nothing",
    )


def audit_options(command: argparse.ArgumentParser, needs_judge: bool) -> None:
    judge_and_replies(command, needs_judge)
    add_flags(command, options.SourceOptions, options.WrapperOptions, options.DesignOptions)
    add_flags(command, options.JudgeOptions, options.RunningOptions, options.AnalysisOptions)


def command(
    under: Any, name: str, run: Callable[..., int] | None, about: str
) -> argparse.ArgumentParser:
    """Add a command. `run` takes the arguments by name, and returns the exit status.

    Each `run` imports what it needs itself, so that --help is quick.
    """
    added: argparse.ArgumentParser = under.add_parser(name, help=about, description=about)
    added.set_defaults(command=run)
    return added
