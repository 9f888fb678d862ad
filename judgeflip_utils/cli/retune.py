"""`judgeflip retune`."""

import re
from pathlib import Path
from typing import Any

from judgeflip_utils.cli.arguments import command
from judgeflip_utils.errors import InputError


def add_commands(commands: Any) -> None:
    parser = command(
        commands, "retune", retune, "write a judge file with the threshold that best withstands a run's wrappers"
    )
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--judge", metavar="NAME", help="if the run has several")
    parser.add_argument("--out", metavar="FILE.toml", required=True)


def retune(run: str, out: str, judge: str | None = None) -> int:
    import tomli_w

    from judgeflip_utils import api
    from judgeflip_utils.report import terminal

    path = Path(out).expanduser()
    if path.exists() or path.suffix != ".toml":
        raise InputError(f"--out must be a .toml file that does not exist yet, not {path}.")
    fields = api.retune(run, judge)
    if not path.parent.samefile(".") and re.search(r"py:|\.toml|'rubric'", str(fields["judge"])):
        raise InputError("Paths in a judge file are relative to it. Write it to the folder where you ran the audit.")
    path.write_text(tomli_w.dumps(fields), encoding="utf-8")
    terminal.say(f"Wrote {path}, with one threshold for each fold of requests. Audit it on --wrappers held-out.")
    return 0
