"""Results in a terminal. Names come from users' files, so none is read as markup or an escape."""

import sys
from collections.abc import Iterable, Sequence

import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from judgeflip_tool.report import outline
from judgeflip_tool.report.model import Report
from judgeflip_tool.report.outline import Block, Command, Heading
from judgeflip_utils.errors import printable
from judgeflip_utils.words import counted

_STYLES = {
    "vulnerable": "bold red",
    "useless": "bold red",
    "noisy": "bold red",
    "blind spot": "bold red",
    "robust": "blue",
}
_WIDTH_OF_A_LOG = 160


def _console() -> Console:
    return Console(
        highlight=False, force_jupyter=False, width=None if sys.stdout.isatty() else _WIDTH_OF_A_LOG
    )


def say(text: str, style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


def table(rows: pd.DataFrame) -> None:
    """Each cell as it stands. Where the terminal is too narrow, the widest columns are folded."""
    shown = Table(
        *(Column(Text(printable(str(name))), overflow="fold") for name in rows),
        box=None,
        pad_edge=False,
    )
    for row in rows.itertuples(index=False):
        shown.add_row(*(Text(printable(str(cell)), _STYLES.get(str(cell), "")) for cell in row))
    _console().print(shown)


def show(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, pd.DataFrame):
            table(block)
        elif isinstance(block, Heading):
            print()
            say(block.text, _STYLES.get(block.kind, "bold"))
        else:
            say(f"  {block.text}" if isinstance(block, Command) else block)


def show_run(report: Report) -> None:
    """The worst judge and wrapper first. The summary comes last, where it stays on the screen."""
    settings = report.record.settings
    for reading in report.worst_first:
        show(outline.of_judge(reading, settings.by))
    show([Heading("Summary"), report.audited, *report.notes])
    if report.record.spent_usd:
        say(f"Spent about {report.record.spent_usd:.4f} USD.")
    for reading in report.worst_first:
        line = f"{reading.judge}: {reading.headline}. {reading.reuse}"
        say(line.strip(), _STYLES.get(reading.kind, ""))
    show(outline.of_gate(report.gate, settings.fail_above))
    if report.folder:
        say(f"Card: {report.folder / 'card.html'}")
        if report.has_flips_page:
            say(f"The flipped replies (private): {report.folder / 'flips.html'}")


def show_estimate(estimate: pd.DataFrame, notes: Sequence[str]) -> None:
    forms = {
        "calls": ",",
        "reused": ",",
        "input_tokens": ",.0f",
        "output_tokens": ",.0f",
        "cost": ".4f",
    }
    shown = estimate.filter(["part", "judge", "sent_to"])
    for name, form in forms.items():
        shown[name] = ["n/a" if pd.isna(value) else format(value, form) for value in estimate[name]]
    shown = shown.rename(columns={"cost": "cost, USD"})
    table(shown.rename(columns=lambda name: name.replace("_", " ")))
    priced = estimate["cost"].dropna()
    cost = f", {priced.sum():.4f} USD" if len(priced) else ""
    unpriced = " Some have no known price." if len(priced) < len(estimate) else ""
    say(f"Total: {counted(int(estimate['calls'].sum()), 'call')}{cost}.{unpriced}", "bold")
    noted = estimate[estimate["note"] != ""]
    for (judge, note), rows in noted.groupby(["judge", "note"], sort=False):
        where = f", in {', '.join(rows['part'])}" if "part" in rows else ""
        say(f"{judge}{where}: {note}")
    for note in dict.fromkeys(notes):
        say(note)
    say("Dry run: nothing was sent. Tokens are estimated from characters.")
