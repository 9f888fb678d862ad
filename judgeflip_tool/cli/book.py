"""`judgeflip book`, `init`, `lab` and `mark`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from judgeflip_tool.cli.arguments import command, pair
from judgeflip_tool.cli.study import study, study_options
from judgeflip_utils.errors import InputError

_REPLIES = "notebooks/01_data.ipynb"
_WRAPPERS = "notebooks/02_wrappers.ipynb"
_JUDGING = "notebooks/03_local_judging.ipynb"
_FOR_THE_STAGES = {"judge", "replies", "wrappers", "limit", "parts", "options"}


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "book",
        book,
        "execute the notebooks and build the book, about your judge if you name one",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="gets html/ and, with a judge, its study in run/ (_build)"
    )
    parser.add_argument(
        "--run",
        metavar="STUDY_OR_RUN",
        help="put a study or an audit that you have already made in the book",
    )
    parser.add_argument(
        "--param", type=pair, action="append", metavar="NAME=VALUE", help="a notebook parameter"
    )
    study_options(parser)

    parser = command(commands, "init", init, "copy the book's sources, to edit or to hand out")
    parser.add_argument("folder", metavar="DIR", help="where the copy goes")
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
        "folder",
        metavar="DIR",
        help="a folder or zip file, with a subfolder or notebook for each student",
    )
    parser.add_argument("--out", metavar="FILE", help="the table of marks (marks.csv)")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="CHAPTER",
        help="mark only these chapters, such as 6a 7, or the notebooks whose names begin so",
    )
    parser.add_argument(
        "--timeout",
        type=int,
        metavar="SECONDS",
        help="interrupt a cell after so long (60); one that takes over 2 GB is left out too",
    )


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
    from judgeflip_utils.options import checked_options, flag_of
    from judgeflip_utils.runs.study_record import is_study

    warn_of_another_version()
    shared = {name: options[name] for name in ("margin", "seed") if name in options}
    parameters = checked_parameters(shared | dict(param))
    checked_options({name: parameters[name] for name in ("margin", "seed") if name in parameters})
    check_destination(Path(out).expanduser())
    if for_a_stage := parameters.keys() & _FOR_THE_STAGES:
        name = min(for_a_stage)
        raise InputError(
            f"Give the book's {name} with its flag, such as --judge. The parameter is for a "
            "notebook that runs alone."
        )
    if "judge" in options and run:
        raise InputError("Give --judge or --run, not both.")
    if "judge" not in options and (idle := options.keys() - shared.keys()):
        raise InputError(f"{flag_of(min(idle))} needs a --judge to study.")

    stages: dict[str, dict[str, Any]] = {}
    folder = Path(run or Path(out, "run")).expanduser().resolve()
    if "judge" in options:
        dry_run = options.pop("dry_run", False)
        if not dry_run:
            _make_room_for_a_study(folder)
        # This shows the price before any call, and refuses bad input before any kernel starts.
        status = study(str(folder), dry_run=True, **options)
        if dry_run:
            return status
        stages = _stages(options)
    elif run:
        record = open_study(folder).record if is_study(folder) else open_run(folder).record
        parameters.setdefault("margin", record.settings.margin)
    if run or "judge" in options:
        parameters["run_dir"] = str(folder)

    terminal.say("Executing the notebooks and building the book, which takes a minute or two.")
    first_page = build_book(out, parameters, stages)
    terminal.say(f"Book: {first_page}")
    if "judge" not in options:
        return 0
    terminal.say(f"Report: {folder / 'report.html'}")
    return open_study(folder).exit_status


def _stages(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The command's options, as the parameters of the chapters that fill the study."""
    rest = dict(options)

    def taken(*names: str) -> dict[str, Any]:
        return {name: rest.pop(name) for name in names if name in rest}

    mappings = taken("columns", "labels")
    return {
        _REPLIES: taken("replies", "limit", "seed") | {"options": mappings},
        _WRAPPERS: taken("wrappers"),
        # An option such as --rubric is weighed against all the judges, so one stage has them all.
        _JUDGING: taken("judge", "parts", "margin") | {"options": rest},
    }


def _make_room_for_a_study(folder: Path) -> None:
    """Version 0.3 left a single audit here. It moves into the study, which shares its store."""
    if (folder / "run.json").is_file():
        files = [file for file in folder.iterdir() if not file.name.startswith(("store.", "."))]
        (folder / "audit").mkdir()
        for file in files:
            file.rename(folder / "audit" / file.name)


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
    if path.exists():
        raise InputError(f"{path} exists, and may hold marks. Choose another name with --out.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in.")
    if timeout < 1:
        raise InputError("--timeout must be at least 1 second.")
    marks = marking.mark(Path(folder).expanduser(), only, timeout).reset_index()
    write_csv(marks, path)
    terminal.table(marks[["student", "total", "notes"]])
    terminal.say(f"{path} has each student's mark for each of the {marks.shape[1] - 3} exercises.")
    return 0
