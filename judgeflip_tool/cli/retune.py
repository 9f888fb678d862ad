"""`judgeflip retune` and `judgeflip train`."""

import re
from pathlib import Path
from typing import Any

from judgeflip_tool.cli.arguments import add_flag, command
from judgeflip_utils.errors import InputError


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "retune",
        retune,
        "write a judge file with the threshold that best withstands a run's wrappers",
    )
    parser.add_argument("run", metavar="RUN", help="an audit of a judge that gives scores")
    parser.add_argument("--judge", metavar="NAME", help="which judge, if the run has several")
    parser.add_argument("--out", metavar="FILE.toml", required=True, help="the judge file")
    add_flag(parser.add_argument, "max_false_alarms")
    parser.add_argument(
        "--cross-fit",
        action="store_true",
        help="a threshold for each fold of requests: to measure, not to deploy",
    )
    parser = command(
        commands, "train", train, "train a guard's one head, and write it to a judge file"
    )
    parser.add_argument(
        "--judge",
        metavar="SPEC",
        help='passage-guard (default), or a file with backend = "trained"',
    )
    parser.add_argument("--out", metavar="FILE.toml", required=True, help="the judge file")


def retune(run: str, out: str, cross_fit: bool = False, **options: Any) -> int:
    from judgeflip_tool.engine import retuning

    path = _judge_file(out)
    fields = retuning.retune(run, cross_fit=cross_fit, **options)
    if not path.parent.samefile(".") and re.search(r"py:|\.toml|'rubric'", str(fields["judge"])):
        raise InputError(
            "Paths in a judge file are relative to it. Write it to the folder where you ran the "
            "audit."
        )
    if cross_fit:
        return _write(
            path, fields, "a threshold for each fold of requests, which is for measuring only"
        )
    (cut,) = fields["threshold"]
    return _write(path, fields | {"threshold": cut}, f"the threshold {cut:.4g}")


def train(out: str, judge: str = "passage-guard") -> int:
    from judgeflip_tool.engine import retuning

    path = _judge_file(out)
    if path.exists():  # Before the training, which is slow.
        raise InputError(f"{path} exists. Choose another --out.")
    fields = retuning.train(judge)
    if Path(fields["model"]).is_dir():
        fields["model"] = str(Path(fields["model"]).resolve())
    return _write(path, fields, "one head")


def _judge_file(name: str) -> Path:
    path = Path(name).expanduser()
    if path.suffix != ".toml":
        raise InputError(f"--out must be a .toml file, not {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write(path: Path, fields: dict[str, Any], holding: str) -> int:
    import tomli_w

    from judgeflip_tool.report import terminal
    from judgeflip_utils.files import read_text, write_text

    text = tomli_w.dumps(fields)
    if path.exists() and read_text(path) != text:
        raise InputError(f"{path} exists, and holds another judge. Choose another --out.")
    write_text(path, text)
    terminal.say(f"Wrote {path}, with {holding}.")
    terminal.say("Audit it, best on replies that it was not fitted on.")
    return 0
