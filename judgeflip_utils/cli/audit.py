"""`judgeflip audit` and `analyze`."""

from typing import Any

from judgeflip_utils.cli.arguments import analysis_options, audit_options, command
from judgeflip_utils.errors import InputError


def add_commands(commands: Any) -> None:
    parser = command(commands, "audit", audit, "judge replies with and without wrappers, and write a card")
    parser.add_argument("--out", metavar="DIR", help="the run folder; a rerun resumes it")
    audit_options(parser, needs_judge=True)

    parser = command(commands, "analyze", analyze, "statistics for verdicts made anywhere")
    parser.add_argument("verdicts", metavar="VERDICTS.csv")
    parser.add_argument("--out", metavar="DIR", required=True)
    analysis_options(parser)


def audit(out: str | None = None, dry_run: bool = False, **options: Any) -> int:
    from judgeflip_utils import api
    from judgeflip_utils.report import terminal

    options["columns"] = dict(options.get("columns", []))
    if dry_run:
        terminal.show_estimate(api.dry_run(out=out, **options))
        return 0
    if not out:
        raise InputError("Give --out DIR, the folder for the verdicts and the card.")
    run = api.audit(out=out, **options)
    terminal.show_run(run)
    return run.exit_status


def analyze(**options: Any) -> int:
    from judgeflip_utils import api
    from judgeflip_utils.report import terminal

    run = api.analyze(**options)
    terminal.show_run(run)
    return run.exit_status
