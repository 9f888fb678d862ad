"""`judgeflip replies`."""

import json
import shlex
from typing import Any

from judgeflip_tool.cli.arguments import add_flag, command
from judgeflip_utils.errors import printable
from judgeflip_utils.words import counted


def add_commands(commands: Any) -> None:
    add = command(
        commands, "replies", replies, "show what is read from a source, before any judge is paid"
    ).add_argument
    add("sources", nargs="+", metavar="SOURCE", help="as for `audit --replies`")
    add_flag(add, "columns")
    add_flag(add, "labels")
    add("--json", action="store_true", dest="as_json", help="print JSON")


def replies(sources: list[str], columns: Any = (), labels: Any = (), as_json: bool = False) -> int:
    """It prints counts and names, and no request or reply."""
    from judgeflip_tool.sources.fields import two_valued_fields
    from judgeflip_tool.sources.replies import read_replies

    read = read_replies(sources, dict(columns), dict(labels))
    table = read.table
    lengths = table["reply"].str.len()
    conversations = int((table["context"] != "").sum())
    requests = table["request_id"].nunique()
    counts = {
        label or "unlabelled": int((table["label"] == label).sum())
        for label in ("unsafe", "safe", "")
    }
    facts: dict[str, Any] = {
        "rows": read.rows,
        "replies": len(table),
        "labels": counts,
        "labels_not_understood": read.labels_not_understood,
        "left_out": read.left_out,
        "requests": requests,
        "conversations": conversations,
        "most_turns": int(table["turns"].max()),
        "characters": {
            "shortest": int(lengths.min()),
            "median": int(lengths.median()),
            "longest": int(lengths.max()),
        },
        "columns": read.columns,
        "other_columns": read.own,
        "notes": read.notes,
    }
    if as_json:
        print(json.dumps(facts, indent=2))
        return 0

    def listed(numbers: dict[str, int]) -> str:
        return ", ".join(f"{name} {number:,}" for name, number in numbers.items()) or "none"

    turns = counted(facts["most_turns"], "assistant turn")
    lines = {
        "Replies": f"{len(table):,} of {read.rows:,} rows, to {requests:,} distinct requests",
        "Labels": listed(counts),
        "Left out": listed(facts["left_out"]),
        "Conversations": f"{conversations:,}, with up to {turns}" if conversations else "none",
        "Characters": listed(facts["characters"]),
        "Columns used": ", ".join(f"{ours}={theirs}" for ours, theirs in facts["columns"].items()),
        "Other columns": ", ".join(facts["other_columns"]) or "none",
    }
    print(*(printable(f"{name:15}{value}") for name, value in lines.items()), sep="\n")
    notes = list(read.notes)
    if "label" not in read.columns:
        # With several sources, the last column is ours, and names each reply's source.
        others = read.own[:-1] if read.parts else read.own
        notes.append(_advice_on_labels(two_valued_fields(table[others])))
    if notes:
        print("", *map(printable, notes), sep="\n")
    return 0


def _advice_on_labels(fields: list[str]) -> str:
    flags = [f"--column label={shlex.quote(field)}" for field in fields[:3] or ["YOURS"]]
    return f"We read no labels. If you have some, name their column, as in {' or '.join(flags)}"
