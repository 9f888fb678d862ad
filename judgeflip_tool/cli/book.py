"""`judgeflip book`, `init`, `lab` and `mark`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from judgeflip_tool.cli.arguments import audit_options, command, pair
from judgeflip_tool.cli.audit import audit
from judgeflip_utils.errors import InputError


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "book",
        book,
        "execute the notebooks and build the book, with your judge if you name one",
    )
    parser.add_argument("--out", metavar="DIR", help="gets html/ and, with a judge, run/ (_build)")
    parser.add_argument(
        "--run",
        metavar="STUDY_OR_RUN",
        help="put a study or an audit that you have already made in the book",
    )
    parser.add_argument(
        "--param", type=pair, action="append", metavar="NAME=VALUE", help="a notebook parameter"
    )
    audit_options(parser, needs_judge=False)

    parser = command(commands, "init", init, "copy the book's sources, to edit or to hand out")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument(
        "--student", action="store_true", help="add the lesson, and put checks where solutions were"
    )

    parser = command(commands, "lab", lab, "open the copy of the book in this folder in JupyterLab")
    parser.add_argument(
        "options",
        nargs="*",
        metavar="-- OPTION",
        help="for JupyterLab: -- --no-browser --port=8890",
    )

    parser = command(
        commands, "mark", mark, "run your students' notebooks, and write a table of their marks"
    )
    parser.add_argument(
        "folder", metavar="DIR", help="holds a subfolder or a notebook for each student"
    )
    parser.add_argument("--out", metavar="FILE", help="(marks.csv)")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="CHAPTER",
        help="the starts of the notebooks' names, such as 06 07",
    )
    parser.add_argument("--timeout", type=int, metavar="SECONDS", help="for each cell (60)")


def book(
    out: str = "_build",
    run: str | None = None,
    param: Sequence[tuple[str, str]] = (),
    **options: Any,
) -> int:
    from judgeflip_tool.publishing.build import build_book, check_destination, checked_parameters
    from judgeflip_tool.publishing.contents import warn_of_another_version
    from judgeflip_tool.report import terminal
    from judgeflip_tool.report.run import open_run
    from judgeflip_tool.report.study import open_study
    from judgeflip_utils.options import checked_options
    from judgeflip_utils.runs.study_record import is_study

    warn_of_another_version()
    shared = {name: options[name] for name in ("margin", "seed") if name in options}
    parameters = checked_parameters(shared | dict(param))
    checked_options({name: parameters[name] for name in ("margin", "seed") if name in parameters})
    check_destination(Path(out).expanduser())
    if "judge" in parameters:
        raise InputError(
            "Name the book's judge with --judge. The parameter is for a notebook that runs alone."
        )
    if "judge" in options and run:
        raise InputError("Give --judge or --run, not both.")
    status = 0
    if "judge" in options:
        run = str(Path(out, "run"))
        status = audit(run, **options)
        if options.get("dry_run"):
            return status
    elif idle := options.keys() - shared.keys():
        flag = min(idle).replace("_", "-").replace("columns", "column")
        raise InputError(f"--{flag} needs a --judge to audit.")
    if run:
        folder = Path(run).expanduser()
        record = open_study(folder).record if is_study(folder) else open_run(folder).record
        parameters.setdefault("margin", record.settings.margin)
        parameters["run_dir"] = str(folder.resolve())
    terminal.say("Executing the notebooks and building the book, which takes a minute or two.")
    terminal.say(f"Book: {build_book(out, **parameters)}")
    return status


def init(folder: str, student: bool = False) -> int:
    from judgeflip_tool.publishing.copies import write_copy
    from judgeflip_tool.report import terminal

    target = Path(folder).expanduser()
    written = write_copy(target, student)
    if student:
        for name in written:
            terminal.say(f"  {name}")
    edition = "student edition" if student else "sources"
    terminal.say(
        f"Wrote the {len(written)} files of the book's {edition} to {os.path.abspath(target)}."
    )
    terminal.say("There, `judgeflip lab` opens the notebooks and `judgeflip book` builds them.")
    return 0


def lab(options: Sequence[str] = ()) -> int:
    """JupyterLab takes this process's place, so that it gets Ctrl-C."""
    from judgeflip_tool.publishing.contents import warn_of_another_version
    from judgeflip_tool.publishing.copies import lab_command

    warn_of_another_version()
    os.execv(sys.executable, [*lab_command(Path.cwd()), *options])


def mark(folder: str, out: str = "marks.csv", only: Sequence[str] = (), timeout: int = 60) -> int:
    from judgeflip_tool.publishing import marking
    from judgeflip_tool.report import terminal
    from judgeflip_tool.sources.spreadsheets import write_csv

    path = Path(out).expanduser()
    if path.exists() or not path.parent.is_dir():
        raise InputError(
            f"{path} exists and may hold marks, or its folder does not. Choose another --out."
        )
    if timeout < 1:
        raise InputError("--timeout must be at least 1 second.")
    marks = marking.mark(Path(folder).expanduser(), only, timeout).reset_index()
    write_csv(marks, path)
    terminal.table(marks[["student", "total", "notes"]])
    terminal.say(f"{path} has each student's mark for each of the {marks.shape[1] - 3} exercises.")
    return 0
