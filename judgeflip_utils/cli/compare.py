"""`judgeflip compare`."""

from collections.abc import Sequence
from typing import Any

from judgeflip_utils.cli.arguments import command


def add_commands(commands: Any) -> None:
    parser = command(commands, "compare", compare, "two runs, before and after, with a paired test")
    parser.add_argument("runs", nargs=2, metavar="RUN")
    parser.add_argument("--judge", nargs=2, dest="judges", metavar=("BEFORE", "AFTER"), help="if a run has several")


def compare(runs: list[str], judges: Sequence[str] = ()) -> int:
    from judgeflip_utils import api
    from judgeflip_utils.report import terminal

    terminal.show_comparison(api.compare(runs[0], runs[1], judges))
    return 0
