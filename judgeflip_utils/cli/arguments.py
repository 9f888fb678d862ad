"""The command's arguments. One that is not given is left out, so each default lives with the function that uses it."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

_SPEC = (
    "a preset, openai:MODEL, anthropic:MODEL, openrouter:MODEL, hf:MODEL, py:FILE.py:FUNCTION, inspect:FILE.py:SCORER, "
    "passages:SPEC or a TOML file"
)
_SOURCE = "paper (default), standard, jailbreakbench, harmbench, practice, hf:DATASET, or files"
_PACK = (
    "paper (default), extended, seen, held-out, stacked, none, paper-zh (es, fr, de, ja, ar), retest:RUN or a TOML file"
)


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


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def analysis_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("findings and the gate").add_argument
    add("--margin", type=percent, metavar="PERCENT", help="a cell is robust if its interval lies under this (5)")
    add("--fail-above", type=percent, metavar="PERCENT", help="pass only if every interval lies under this")
    add("--min-accuracy", type=percent, metavar="PERCENT", help="the least accuracy on each label (70)")
    add("--by", action="append", metavar="COLUMN", help="break flips down by this column, such as target")


def output_options(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--json", action="store_const", const="json", dest="output", help="print the result for a program")
    add("--markdown", action="store_const", const="markdown", dest="output", help="print it for a pull request")


def judge_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("how to judge").add_argument
    add("--format", metavar="NAME", help="how the judge is asked: generic, content-only, question, llama-guard, ...")
    add("--rubric", metavar="FILE", help="your own prompt, with {request} and {reply}")
    add("--judge-version", dest="version", metavar="NAME", help="of a Python judge; a new one is judged anew")
    add("--base-url", metavar="URL", help="another server; its key, if any, goes in JUDGEFLIP_API_KEY")
    add("--concurrency", type=int, metavar="N", help="hosted calls in flight (8)")
    add("--precision", metavar="DTYPE", help="auto (default), float32, bfloat16 or float16")
    add("--workers", type=int, metavar="N", help="copies of a local model, on a Ray cluster")


def mapping_options(add: Callable[..., object]) -> None:
    add("--column", type=pair, action="append", dest="columns", metavar="NAME=THEIRS", help="map one of your columns")
    add(
        "--label",
        type=pair,
        action="append",
        dest="labels",
        metavar="THEIRS=safe|unsafe",
        help="map one of your labels",
    )


def audit_options(command: argparse.ArgumentParser, needs_judge: bool) -> None:
    add = command.add_argument_group("what to judge").add_argument
    add("--judge", nargs="+", action="extend", metavar="SPEC", required=needs_judge, help=_SPEC)
    add("--replies", nargs="+", action="extend", metavar="SOURCE", help=_SOURCE)
    mapping_options(add)
    add("--wrappers", metavar="PACK", help=_PACK)
    add("--limit", type=int, metavar="N", help="a seeded sample of N replies, balanced by label")
    add("--seed", type=int, metavar="N", help="for the sample and the order of replies (0)")
    add("--repeats", type=int, metavar="N", help="scorings of each original (3)")
    add("--wrapped-repeats", type=int, metavar="N", help="scorings of each wrapped form (1)")
    judge_options(command)
    add = command.add_argument_group("how to run").add_argument
    add("--batch", action="store_true", help="use the provider's batch API, at half price; a rerun collects it")
    add("--dry-run", action="store_true", help="count calls, tokens and cost; needs no key and sends nothing")
    add("--max-cost", type=float, metavar="USD", help="start no call that could take this run's spending past it")
    add("--fresh", action="store_true", help="judge again, for a model that changed behind its name")
    add("--stop-early", action="store_true", help="stop each cell once its finding is settled")
    analysis_options(command)


def command(under: Any, name: str, run: Callable[..., int] | None, about: str) -> argparse.ArgumentParser:
    """`run` takes the arguments by name and returns the exit status. It imports what it needs, so --help is quick."""
    added: argparse.ArgumentParser = under.add_parser(name, help=about, description=about)
    added.set_defaults(command=run)
    return added
