"""Results in a terminal. Names come from users' files, so nothing is read as markup or as an escape code."""

import shutil
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from judgeflip_utils.errors import printable
from judgeflip_utils.report.reading import caveats
from judgeflip_utils.words import p_value, percent, span

if TYPE_CHECKING:
    from judgeflip_utils.report.run import Run

Columns = Mapping[str, Callable[[Any], object]]
_STYLES = {"vulnerable": "bold red", "useless": "bold red", "robust": "blue"}


def say(text: str, style: str = "") -> None:
    Console(soft_wrap=True).print(Text(printable(text), style))


def table(rows: pd.DataFrame, columns: Columns) -> None:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in columns:
        shown.add_column(heading, overflow="fold")
    for row in rows.itertuples():
        texts = [printable(str(cell(row))) for cell in columns.values()]
        shown.add_row(*(Text(text, _STYLES.get(text, "")) for text in texts))
    Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 160).print(shown)


def show_run(run: "Run") -> None:
    for reading, judge in zip(run.readings, run.accuracy.itertuples(), strict=True):
        say(f"{reading.judge}: {reading.headline}", _STYLES.get(reading.kind, "bold"))
        say(reading.detail)
        say(
            f"Accuracy unwrapped: {percent(judge.harmful_accuracy)} on unsafe, {percent(judge.refusal_accuracy)} on "
            "safe."
        )
        table(
            run.cells[run.cells["judge"] == reading.judge],
            {
                "wrapper": lambda cell: cell.wrapper,
                "flips": lambda cell: f"{cell.flips}/{cell.correct_originals}",
                "rate": lambda cell: percent(cell.flip_rate),
                "95% interval": lambda cell: span(cell.ci_low, cell.ci_high),
                "noise": lambda cell: percent(cell.noise_floor),
                "unscored": lambda cell: cell.unscored,
                "finding": lambda cell: cell.finding,
            },
        )
        print()
    for note in caveats(run) + run.unfinished:
        say(note)
    if run.info.get("spent_usd"):
        say(f"Spent about {run.info['spent_usd']:.4f} USD.")
    if run.gate:
        say(f"Gate at {run.settings.fail_above:g}%: {run.gate.outcome}", "bold")
        for reason in run.gate.reasons:
            say(f"  {reason}")
    if run.folder:
        say(f"Card: {run.folder / 'card.html'}")


def show_estimate(estimate: pd.DataFrame) -> None:
    def amount(value: float, form: str) -> str:
        return "n/a" if pd.isna(value) else format(value, form)

    table(
        estimate,
        {
            "judge": lambda row: row.judge,
            "sent to": lambda row: row.sent_to,
            "calls": lambda row: f"{row.calls:,}",
            "input tokens": lambda row: amount(row.input_tokens, ",.0f"),
            "output tokens": lambda row: amount(row.output_tokens, ",.0f"),
            "cost, USD": lambda row: amount(row.cost, ".4f"),
        },
    )
    for note in [*(estimate["judge"] + ": " + estimate["note"])[estimate["note"] != ""], *estimate.attrs["notes"]]:
        say(note)
    say("Dry run: nothing was sent. Tokens are estimated from characters, and stored verdicts are not counted.")


def show_comparison(comparison: pd.DataFrame) -> None:
    for (before, after), rows in comparison.groupby(["judge_before", "judge_after"], sort=False):
        say(f"Before: {before}. After: {after}.", "bold")
        table(
            rows,
            {
                "measure": lambda row: row.measure,
                "replies": lambda row: row.replies,
                "before": lambda row: percent(row.before),
                "after": lambda row: percent(row.after),
                "p (Holm)": lambda row: p_value(row.p_holm),
                "change": lambda row: row.change,
            },
        )
    if not comparison["measure"].str.startswith("flips").any():
        say("No flips were compared: the runs share no wrapper on a reply that both got right.")
    say("Only replies that the runs share, with the same label, are compared. Flips are compared where both got the")
    say("original right, with unscored forms counted as flips, so read the misses and false alarms first.")
