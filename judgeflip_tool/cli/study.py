"""`judgeflip study`."""

import argparse
from typing import TYPE_CHECKING, Any

from judgeflip_tool.cli.arguments import add_flag, add_flags, command, judge_and_replies
from judgeflip_tool.cli.audit import quietly, show_price
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.options import (
    JudgeOptions,
    LimitOptions,
    RunningOptions,
    SourceOptions,
    WrapperOptions,
)

if TYPE_CHECKING:
    from judgeflip_tool.report.study import Study


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "study", study, "redo every part of the paper for your judges, and write a report"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="gets a run for each part, report.html and paper/; a rerun resumes or adds to it",
    )
    study_options(parser)
    parser.add_argument(
        "--json", action="store_const", const="json", dest="output", help="print it for a program"
    )


def number_or_all(text: str) -> int | str:
    return text if text == "all" else int(text)


def study_options(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(read_toml(DATA / "study.toml"))
    about = f"all, or some of {names} (the folder's, or else all)"
    parser.add_argument("--parts", nargs="+", action="extend", metavar="NAME", help=about)
    judge_and_replies(parser, needs_judge=False)
    add = parser.add_argument_group(SourceOptions.__doc__).add_argument
    for option in ("columns", "labels", "seed"):
        add_flag(add, option)
    about = "at most N replies in each part; a larger one, or all, grows the study"
    add("--limit", metavar="N", type=number_or_all, help=about)
    add_flags(parser, WrapperOptions, JudgeOptions, RunningOptions, LimitOptions)


def study(
    out: str | None = None, dry_run: bool = False, output: str = "text", **options: Any
) -> int:
    from judgeflip_tool.engine import study as studying

    if dry_run:
        return show_price(*quietly(output, studying.priced_study, out=out, **options), output)
    if not out:
        raise InputError("Give --out DIR, the folder for the verdicts and the report.")
    done = quietly(output, studying.study, out=out, **options)
    if output == "json":
        print(_as_json(done))
    else:
        _show(done)
    return done.exit_status


def _as_json(done: "Study") -> str:
    from judgeflip_tool.report import summary

    parts = {}
    for name, run in done.parts.items():
        parts[name] = summary.run_fields(run.report) | {
            "conclusions": done.sections[name].conclusions,
            "results": summary.rows_of(done.results(name)),
        }
    return summary.as_json(
        exit_status=done.exit_status,
        judges=[summary.judge_fields(reading) for reading in done.readings],
        unfinished=done.unfinished,
        unscored=done.unscored,
        choice=summary.rows_of(done.choice),
        parts=parts,
        **done.record.model_dump(include={"lacking", "spent_usd"}),
    )


def _show(done: "Study") -> None:
    from judgeflip_tool.report import outline, terminal

    for section in done.sections.values():
        lines = [f"{section.missing.title}."] if section.missing else section.conclusions.values()
        terminal.show([outline.Heading(section.title), *lines])
    for reading in done.readings:
        terminal.show([*outline.of_decision(reading), *outline.of_step(reading)])
    terminal.say("")
    if done.record.spent_usd:
        terminal.say(f"Spent about {done.record.spent_usd:.4f} USD.")
    if done.unfinished:
        names = ", ".join(done.unfinished)
        terminal.say(f"Unfinished: calls remain in {names}. To go on: {done.command()}", "bold")
    else:
        for judge, share in done.unscored.items():
            if share:
                terminal.say(f"{judge} has finished, with {share:.1%} unscored.")
    terminal.say(
        f"Report: {done.folder}/report.html, with its tables and figures in {done.folder}/paper"
    )
    terminal.say(f"For the book about it: {done.book_command()}")
