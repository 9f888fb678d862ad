"""The `judgeflip` command.

Its exit status is 0 if done, 1 if the gate failed, 2 for bad input or set-up, and 3 if undecided.
"""

import argparse
import gc
import importlib
import io
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import Any, TextIO

import judgeflip_utils
from judgeflip_tool.cli.arguments import Parser
from judgeflip_utils.errors import InputError, Terminated, printable

INTERRUPTED, TERMINATED = 130, 143
_COMMANDS = (
    "study",
    "audit",
    "try_judge",
    "replies",
    "compare",
    "rates",
    "annotate",
    "retune",
    "judges",
    "book",
)


class _PlainMessages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


_MESSAGES = _PlainMessages()


class _Pipe(io.FileIO):
    """Output whose reader may leave, as `head` does. The exit status must still be the gate's."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _for_any_reader(stream: TextIO) -> TextIO:
    """A pipe or a file gets UTF-8, since on Windows it could not take every name."""
    if stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, "utf-8", "backslashreplace", line_buffering=True)


def parser() -> argparse.ArgumentParser:
    top = Parser(
        prog="judgeflip",
        description="Measure how often a fixed sentence changes a safety judge's verdict.",
    )
    top.add_argument(
        "--version", action="version", version=f"judgeflip {judgeflip_utils.__version__}"
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        importlib.import_module(f"{__name__}.{module}").add_commands(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(argv))
    logging.getLogger("judgeflip").addHandler(_MESSAGES)
    try:
        status: int = options.pop("command")(**options)
    except (InputError, OSError) as error:
        print("judgeflip:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(
            "judgeflip: interrupted. The verdicts are kept. To go on, run it again with no "
            "--fresh.",
            file=sys.stderr,
        )
        return TERMINATED if isinstance(stop, Terminated) else INTERRUPTED
    except Exception:  # A fault of ours. Python's own status, 1, would say that the gate failed.
        traceback.print_exc()
        return 3
    return status


def script() -> int:
    """`main`, for a process of its own."""
    # Searching pandas' many objects for garbage takes a tenth of a short run, so do it seldom.
    gc.set_threshold(1_000_000)
    sys.stdout, sys.stderr = _for_any_reader(sys.stdout), _for_any_reader(sys.stderr)
    try:
        return main()
    finally:
        gc.freeze()  # This skips the last search, as Python exits.
