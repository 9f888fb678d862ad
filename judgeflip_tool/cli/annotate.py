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
    parser.add_argument("run", metavar="RUN", help="an audit's folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="gets the sheets and pages")
    for name, about in {
        "flips": "flips, spread evenly over judges and wrappers (100)",
        "controls": "wrapped forms on which no judge flipped (45)",
        "overlap": "items that the second sheet has too (40)",
        "seed": "for the draw (0)",
    }.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=about)
    parser = command(
        steps, "sample", sample, "draw a random sample of replies to label, for `judgeflip rates`"
    )
    parser.add_argument("run", metavar="RUN", help="an audit's folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="gets the sheets and pages")
    parser.add_argument(
        "--by",
        action="append",
        metavar="COLUMN",
        help="draw from each target, attack or other group",
    )
    parser.add_argument("--size", type=int, metavar="N", help="replies from each group (100)")
    parser.add_argument(
        "--width",
        type=percent,
        metavar="POINTS",
        help="or enough for an interval about this wide from end to end; with no labels yet, it "
        "assumes that nine in ten of each verdict are right",
    )
    parser.add_argument(
        "--labels", nargs="+", action="extend", metavar="SHEET", help="add to this labelled sample"
    )
    parser.add_argument(
        "--judge", metavar="NAME", help="to plan --width for, if the run has several"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="for the draw (0)")
    parser = command(
        steps, "score", score, "invariance, confirmed errors and agreement from filled-in sheets"
    )
    parser.add_argument(
        "sheets", nargs="+", metavar="SHEET", help="a filled-in sheet, or a folder of them"
    )
    parser.add_argument(
        "--run", metavar="RUN", help="the run that the sheets came from, for confirmed errors"
    )
    parser.add_argument("--json", action="store_true", dest="as_json", help="print JSON")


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
