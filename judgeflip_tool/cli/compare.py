"""`judgeflip compare`."""

from collections.abc import Sequence
from typing import Any

from judgeflip_tool.cli.arguments import command, output_options, percent


def add_commands(commands: Any) -> None:
    parser = command(commands, "compare", compare, "two runs, before and after, with a paired test")
    parser.add_argument(
        "runs",
        nargs=2,
        metavar="RUN",
        help="the --out folders of two audits, with the earlier first",
    )
    parser.add_argument(
        "--judge",
        nargs=2,
        dest="judges",
        metavar=("BEFORE", "AFTER"),
        help="which two judges, if a run has several",
    )
    about = "pass only if a worsening of this many percentage points is ruled out on every measure"
    parser.add_argument("--fail-if-worse", type=percent, metavar="POINTS", help=about)
    output_options(parser)


def compare(
    runs: list[str],
    judges: Sequence[str] = (),
    fail_if_worse: float | None = None,
    output: str = "text",
) -> int:
    from judgeflip_tool.engine import api
    from judgeflip_tool.report import outline, summary, terminal

    comparison = api.comparison(runs[0], runs[1], judges, fail_if_worse)
    if output == "text":
        terminal.show([*outline.of_comparison(comparison), *outline.of_gate(comparison.gate)])
        terminal.say(comparison.sentence, "bold")
    elif output == "json":
        print(summary.comparison_as_json(comparison))
    else:
        print(summary.comparison_as_markdown(comparison))
    return comparison.exit_status
