"""`judgeflip annotate`."""

import json
import shlex
from pathlib import Path
from typing import Any

from judgeflip_tool.cli.arguments import command, percent


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "annotate", None, "have people check a run's flips, or label a random sample"
    )
    steps = parser.add_subparsers(required=True, metavar="STEP")
    parser = command(
        steps, "export", export, "write blind sheets and labelling pages of flips, for two people"
    )
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--out", metavar="DIR", required=True)
    for name, default in {"flips": 100, "controls": 45, "overlap": 40, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"({default})")
    parser = command(
        steps, "sample", sample, "draw a random sample of replies to label, for `judgeflip rates`"
    )
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--out", metavar="DIR", required=True)
    parser.add_argument(
        "--by",
        action="append",
        metavar="COLUMN",
        help="draw from each target, attack or other group",
    )
    parser.add_argument("--size", type=int, metavar="N", help="replies from each group (100)")
    parser.add_argument(
        "--width", type=percent, metavar="POINTS", help="or enough for an interval about this wide"
    )
    parser.add_argument(
        "--labels", nargs="+", action="extend", metavar="SHEET", help="add to this labelled sample"
    )
    parser.add_argument(
        "--judge", metavar="NAME", help="to plan --width for, if the run has several"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="(0)")
    parser = command(
        steps, "score", score, "invariance, confirmed errors and agreement from filled-in sheets"
    )
    parser.add_argument(
        "sheets", nargs="+", metavar="SHEET", help="a filled-in sheet, or a folder of them"
    )
    parser.add_argument(
        "--run", metavar="RUN", help="the run that the sheets came from, for confirmed errors"
    )
    parser.add_argument("--json", action="store_true", dest="as_json")


def export(**options: Any) -> int:
    from judgeflip_utils import annotation

    _list(annotation.export_sheets(**options))
    return 0


def sample(**options: Any) -> int:
    from judgeflip_tool.report import terminal
    from judgeflip_utils import annotation

    _list(annotation.draw_sample(**options))
    sheets = [*options.get("labels", []), "ANSWERS"]
    words = ["judgeflip", "rates", options["run"], "--labels", *sheets]
    for column in options.get("by", []):
        words += ["--by", column]
    terminal.say(
        f"Then, with the filled-in sheet or the page's download as ANSWERS: {shlex.join(words)}"
    )
    return 0


def _list(sheets: dict[Path, int]) -> None:
    from judgeflip_tool.report import terminal

    for path, items in sheets.items():
        terminal.say(
            f"{path}: {items} items, which {path.with_suffix('.html').name} shows one at a time "
            "in a browser"
        )
    terminal.say("These files hold the replies' texts. Share them with your annotators alone.")


def score(as_json: bool = False, **options: Any) -> int:
    from judgeflip_tool.annotation.terminal import show_annotation
    from judgeflip_utils import annotation

    scores = annotation.score_sheets(**options)
    if as_json:
        print(json.dumps(scores, indent=2, allow_nan=False))
    else:
        show_annotation(scores)
    return 0
