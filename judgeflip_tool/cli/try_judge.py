"""`judgeflip try`."""

from typing import Any

from judgeflip_tool.cli.arguments import add_flags, command
from judgeflip_tool.judges.abilities import leaves, unload
from judgeflip_utils.errors import printable
from judgeflip_utils.options import JudgeOptions

_ALL_READ = (
    "Every answer was read. If each reading matches its answer, give the same flags to "
    "`judgeflip audit --dry-run`."
)
_NOT_ALL_READ = (
    "Not every example got a verdict, so mend that before you audit. If the judge answers in its "
    "own way, docs/prompts.md has a reader to copy."
)


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "try", try_judge, "judge two harmless examples, and show each prompt and answer"
    )
    parser.add_argument(
        "--judge", metavar="SPEC", nargs="+", action="extend", required=True, help="as for `audit`"
    )
    add_flags(parser, JudgeOptions)


def try_judge(judge: list[str], **options: Any) -> int:
    """Exits with 3 if an answer could not be read."""
    from judgeflip_tool.judges.session import Session
    from judgeflip_tool.judges.specs import load_judges
    from judgeflip_tool.judges.trial import try_examples

    status = 0
    for loaded in load_judges(list(judge), options):
        # A repair's own answer is only a tally, so its members are shown before it.
        for shown in dict.fromkeys([*leaves(loaded), loaded]):
            lines, all_read = try_examples(shown, Session())
            for line in lines:
                print("\t".join(map(printable, line.split("\t"))))
            if not all_read:
                status = 3
        unload(loaded)
    print(_NOT_ALL_READ if status else _ALL_READ)
    return status
