"""`judgeflip audit` and `analyze`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, TypeVar

from judgeflip_tool.cli.arguments import add_flag, add_flags, audit_options, command, output_options
from judgeflip_utils.errors import InputError
from judgeflip_utils.options import AnalysisOptions

if TYPE_CHECKING:
    import pandas as pd

    from judgeflip_tool.report.run import Run

Result = TypeVar("Result")


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "audit", audit, "judge replies with and without wrappers, and write a card"
    )
    parser.add_argument("--out", metavar="DIR", help="the run folder; a rerun resumes it")
    audit_options(parser, needs_judge=True)
    output_options(parser)

    parser = command(commands, "analyze", analyze, "statistics for verdicts made anywhere")
    parser.add_argument("verdicts", metavar="VERDICTS.csv", help="a row for each scoring")
    parser.add_argument("--out", metavar="DIR", required=True, help="the run folder to write")
    add_flag(parser.add_argument, "columns")
    add_flags(parser, AnalysisOptions)
    output_options(parser)


def audit(
    out: str | None = None, dry_run: bool = False, output: str = "text", **options: Any
) -> int:
    from judgeflip_tool.engine import api

    if dry_run:
        return show_price(*quietly(output, api.priced_audit, out=out, **options), output)
    if not out:
        raise InputError("Give --out DIR, the folder for the verdicts and the card.")
    return _show(quietly(output, api.audit, out=out, **options), output)


def quietly(output: str, job: Callable[..., Result], **options: Any) -> Result:
    """What a user's judge prints must not spoil output that a program will read."""
    with redirect_stdout(sys.stdout if output == "text" else sys.stderr):
        return job(**options)


def show_price(table: "pd.DataFrame", notes: list[str], output: str) -> int:
    from judgeflip_tool.report import summary, terminal

    if output == "json":
        print(summary.estimate_as_json(table, notes))
    else:
        terminal.show_estimate(table, notes)
    return 0


def analyze(output: str = "text", **options: Any) -> int:
    from judgeflip_tool.engine import api

    return _show(api.analyze(**options), output)


def _show(run: "Run", output: str) -> int:
    from judgeflip_tool.report import summary, terminal

    if output == "text":
        terminal.show_run(run.report)
    elif output == "json":
        print(summary.run_as_json(run.report))
    else:
        print(summary.markdown(run.report))
    if output != "text" and run.gate:  # A CI job sends the output to a file, and logs this.
        print(f"The gate's answer is {run.gate.outcome}.", file=sys.stderr)
    return run.exit_status
