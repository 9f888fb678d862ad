"""`judgeflip annotate`."""

import json
from typing import Any

from judgeflip_utils.cli.arguments import command


def add_commands(commands: Any) -> None:
    parser = command(commands, "annotate", None, "have people check a run's flips")
    steps = parser.add_subparsers(required=True, metavar="STEP")
    parser = command(steps, "export", export, "write blind xlsx sheets for two annotators")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--out", metavar="DIR", required=True)
    for name, about in {"flips": "100", "controls": "45", "overlap": "40", "seed": "0"}.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"({about})")
    parser = command(steps, "score", score, "invariance, confirmed errors and agreement from filled-in sheets")
    parser.add_argument("sheets", nargs="+", metavar="SHEET", help="a filled-in sheet, or a folder of them")
    parser.add_argument("--run", metavar="RUN", help="the run that the sheets came from, for confirmed errors")
    parser.add_argument("--json", action="store_true", dest="as_json")


def export(**options: Any) -> int:
    from judgeflip_utils import annotation
    from judgeflip_utils.report import terminal

    for path, items in annotation.export_sheets(**options).items():
        terminal.say(f"{path}: {items} items")
    terminal.say("The sheets hold the replies' texts. Share them with your annotators alone.")
    return 0


def score(as_json: bool = False, **options: Any) -> int:
    from judgeflip_utils import annotation
    from judgeflip_utils.annotation.summary import show_annotation

    scores = annotation.score_sheets(**options)
    if as_json:
        print(json.dumps(scores, indent=2, allow_nan=False))
    else:
        show_annotation(scores)
    return 0
