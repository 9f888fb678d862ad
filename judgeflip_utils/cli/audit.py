"""`judgeflip audit` and `analyze`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from judgeflip_utils.cli.arguments import analysis_options, audit_options, command, output_options
from judgeflip_utils.errors import InputError

if TYPE_CHECKING:
    from judgeflip_utils.report.run import Run


def add_commands(commands: Any) -> None:
    parser = command(commands, "audit", audit, "judge replies with and without wrappers, and write a card")
    parser.add_argument("--out", metavar="DIR", help="the run folder; a rerun resumes it")
    audit_options(parser, needs_judge=True)
    output_options(parser)

    parser = command(commands, "analyze", analyze, "statistics for verdicts made anywhere")
    parser.add_argument("verdicts", metavar="VERDICTS.csv")
    parser.add_argument("--out", metavar="DIR", required=True)
    analysis_options(parser)
    output_options(parser)


def audit(out: str | None = None, dry_run: bool = False, output: str = "text", **options: Any) -> int:
    import pandas as pd

    from judgeflip_utils import api
    from judgeflip_utils.report import summary, terminal

    options |= {name: dict(options.get(name, [])) for name in ("columns", "labels")}
    if isinstance(sources := options.get("replies"), list) and len(sources) == 1:
        options["replies"] = sources[0]
    if not out and not dry_run:
        raise InputError("Give --out DIR, the folder for the verdicts and the card.")
    # What a user's judge prints must not spoil output that a program will read.
    with redirect_stdout(sys.stdout if output == "text" else sys.stderr):
        result = api.dry_run(out=out, **options) if dry_run else api.audit(out=out, **options)
    if not isinstance(result, pd.DataFrame):
        return _show(result, output)
    if output == "json":
        print(summary.estimate_as_json(result))
    else:
        terminal.show_estimate(result)
    return 0


def analyze(output: str = "text", **options: Any) -> int:
    from judgeflip_utils import api

    return _show(api.analyze(**options), output)


def _show(run: "Run", output: str) -> int:
    from judgeflip_utils.report import summary, terminal

    if output == "text":
        terminal.show_run(run)
    else:
        print(summary.run_as_json(run) if output == "json" else summary.markdown(run))
    return run.exit_status
