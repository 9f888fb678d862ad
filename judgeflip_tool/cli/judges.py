"""`judgeflip judges`."""

from typing import Any

from judgeflip_tool.cli.arguments import command


def add_commands(commands: Any) -> None:
    command(commands, "judges", judges, "the presets, and whether each can run here")


def judges() -> int:
    import pandas as pd

    from judgeflip_tool.judges.specs import preset_readiness, presets
    from judgeflip_tool.report import terminal

    rows = [(name, preset_readiness(name), fields["about"]) for name, fields in presets().items()]
    terminal.table(pd.DataFrame(rows, columns=["preset", "here", "about"]))
    return 0
