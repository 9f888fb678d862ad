"""`judgeflip book` and `init`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from judgeflip_utils.cli.arguments import audit_options, command, pair
from judgeflip_utils.cli.audit import audit
from judgeflip_utils.errors import InputError, validated


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "book", book, "execute the notebooks and build the book, with your judge if you name one"
    )
    parser.add_argument("--out", metavar="DIR", help="gets html/ and, with a judge, run/ (_build)")
    parser.add_argument("--run", metavar="RUN", help="put an audit that you have already made in the book")
    parser.add_argument("--param", type=pair, action="append", metavar="NAME=VALUE", help="a notebook parameter")
    audit_options(parser, needs_judge=False)

    command(commands, "init", init, "copy the book's sources, to edit").add_argument("folder", metavar="DIR")


def book(out: str = "_build", run: str | None = None, param: Sequence[tuple[str, str]] = (), **options: Any) -> int:
    from judgeflip_utils.book.build import build_book, check_destination, checked_parameters
    from judgeflip_utils.engine.options import AuditSettings
    from judgeflip_utils.report import terminal
    from judgeflip_utils.report.run import open_run

    shared = {name: options[name] for name in ("margin", "seed") if name in options}
    parameters, status = checked_parameters(shared | dict(param)), 0
    validated(AuditSettings, {name: parameters[name] for name in ("margin", "seed") if name in parameters}, "Options")
    check_destination(Path(out).expanduser())
    if "judge" in parameters:
        raise InputError("Name the book's judge with --judge. The parameter is for a notebook that runs alone.")
    if "judge" in options and run:
        raise InputError("Give --judge or --run, not both.")
    if "judge" in options:
        run = str(Path(out, "run"))
        status = audit(run, **options)
        if options.get("dry_run"):
            return status
    elif idle := options.keys() - shared.keys():
        raise InputError(f"--{min(idle).replace('_', '-').replace('columns', 'column')} needs a --judge to audit.")
    if run:
        parameters.setdefault("margin", open_run(run).settings.margin)
        parameters["run_dir"] = str(Path(run).expanduser().resolve())
    terminal.say("Executing the notebooks and building the book, which takes about a minute.")
    terminal.say(f"Book: {build_book(out, **parameters)}")
    return status


def init(folder: str) -> int:
    from judgeflip_utils.book.build import copy_sources
    from judgeflip_utils.report import terminal

    copy_sources(folder)
    terminal.say(f"Copied the book's sources to {os.path.abspath(folder)}. Run `judgeflip book` there to build them.")
    return 0
