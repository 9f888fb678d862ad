"""`judgeflip rates`, `export` and `record`."""

import json
from typing import Any

from judgeflip_tool.cli.arguments import command, percent


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "rates",
        rates,
        "correct a judge's attack success rates with a random sample of labels",
    )
    parser.add_argument(
        "source", metavar="RUN_OR_TABLE", help="a run, or a table with the columns unsafe and label"
    )
    _rate_options(parser)
    parser.add_argument(
        "--width", type=percent, metavar="POINTS", help="count the labels for an interval this wide"
    )
    parser.add_argument(
        "--json", action="store_true", dest="as_json", help="print each group's row, as fractions"
    )
    parser = command(
        commands, "export", export, "write a run's tables, charts and methods paragraph for a paper"
    )
    parser.add_argument("run", metavar="RUN", help="an audit's folder")
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="gets LaTeX, Markdown and charts"
    )
    _rate_options(parser)
    parser = command(
        commands,
        "record",
        record,
        "copy a study or a run with no text in it, to commit or to publish",
    )
    parser.add_argument("source", metavar="STUDY_OR_RUN", help="the folder to copy")
    parser.add_argument(
        "--out",
        metavar="DIR",
        required=True,
        help="gets the copy; of a hosted judge's parameters, it keeps only those of decoding",
    )


def _rate_options(parser: Any) -> None:
    add = parser.add_argument
    add(
        "--labels",
        nargs="+",
        action="extend",
        metavar="SHEET",
        help="answers to a sample from `annotate sample`",
    )
    add(
        "--by",
        action="append",
        metavar="COLUMN",
        help="a rate for each target, attack or other group",
    )
    add("--judge", metavar="NAME", help="which judge, if the run has several")


def rates(as_json: bool = False, width: float | None = None, **options: Any) -> int:
    from judgeflip_tool.annotation.corrected_rates import corrected
    from judgeflip_tool.annotation.leaderboard import rate_cells
    from judgeflip_tool.annotation.sample import check_width
    from judgeflip_tool.report import terminal

    check_width(width)
    board = corrected(**options)
    rows = board.rates(width)
    if as_json:
        print(json.dumps(json.loads(rows.to_json(orient="records", double_precision=15)), indent=2))
        return 0
    cells = rate_cells(rows, board.by)
    if width is not None:
        needed = rows["labels_needed"].astype("string").fillna("more replies")
        cells[f"Labels for {width:g} points"] = needed
    _show(cells)
    settled, gaps = board.difference_cells()
    if len(gaps):
        terminal.say(
            "Place 1 has the lowest rate, and a range holds the places that the data leave open. "
            f"{settled}"
        )
        _show(gaps)
    if width is None:
        terminal.say("--width POINTS says how many labels a narrower interval takes.")
    return 0


def _show(cells: Any) -> None:
    from judgeflip_tool.report import terminal

    terminal.table(cells)
    print()


def record(**options: Any) -> int:
    from judgeflip_tool.publishing.paper import export as exporting
    from judgeflip_tool.report import terminal

    terminal.say(
        f"Wrote {exporting.record_verdicts(**options)}, which holds verdicts and settings, and no "
        "reply."
    )
    return 0


def export(**options: Any) -> int:
    from judgeflip_tool.publishing.paper import export as exporting
    from judgeflip_tool.report import terminal

    for path in exporting.export(**options):
        terminal.say(str(path))
    if "labels" not in options:
        terminal.say(
            "The rates are the judge's own, uncorrected. `judgeflip annotate sample` starts the "
            "correction."
        )
    return 0
