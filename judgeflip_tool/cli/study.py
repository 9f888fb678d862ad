"""`judgeflip study`."""

from typing import Any

from judgeflip_tool.cli.arguments import add_flags, command, judge_and_replies
from judgeflip_tool.cli.audit import quietly, show_price
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.options import JudgeOptions, LimitOptions, RunningOptions, SourceOptions


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "study", study, "redo every part of the paper for your judges, and write a report"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="gets a run for each part, report.html and paper/; a rerun resumes",
    )
    about = f"some of {', '.join(read_toml(DATA / 'study.toml'))} (all)"
    parser.add_argument("--parts", nargs="+", action="extend", metavar="NAME", help=about)
    judge_and_replies(parser, needs_judge=True)
    add_flags(parser, SourceOptions, JudgeOptions, RunningOptions, LimitOptions)
    parser.add_argument(
        "--json", action="store_const", const="json", dest="output", help="print it for a program"
    )


def study(
    out: str | None = None, dry_run: bool = False, output: str = "text", **options: Any
) -> int:
    from judgeflip_tool.engine import study as studying
    from judgeflip_tool.report import summary, terminal

    if dry_run:
        return show_price(*quietly(output, studying.priced_study, out=out, **options), output)
    if not out:
        raise InputError("Give --out DIR, the folder for the verdicts and the report.")
    found = quietly(output, studying.study, out=out, **options)
    if output == "json":
        runs = {name: summary.run_fields(run.report) for name, run in found.parts.items()}
        for name, fields in runs.items():
            fields |= {
                "conclusions": found.sections[name].conclusions,
                "results": summary.rows_of(found.results(name)),
            }
        fields = found.record.model_dump(include={"lacking", "spent_usd"})
        print(
            summary.as_json(
                exit_status=found.exit_status, unfinished=found.unfinished, parts=runs, **fields
            )
        )
        return found.exit_status
    for section in found.sections.values():
        terminal.say(section.title, "bold")
        for line in [
            *section.conclusions.values(),
            *([section.missing.title + "."] if section.missing else []),
            "",
        ]:
            terminal.say(line)
    if found.record.spent_usd:
        terminal.say(f"Spent about {found.record.spent_usd:.4f} USD.")
    if found.unfinished:
        terminal.say(
            f"Unfinished: {', '.join(found.unfinished)}. If calls remain, run the same command again.",
            "bold",
        )
    terminal.say(
        f"Report: {found.folder}/report.html, with its tables and figures in {found.folder}/paper"
    )
    terminal.say(f"For the book about it: {found.book_command()}")
    return found.exit_status
