"""Results in a terminal. Names come from users' files, so none is read as markup or an escape."""

import sys
from collections import Counter
from collections.abc import Sequence

import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from judgeflip_tool.report.comparison import Comparison
from judgeflip_tool.report.model import JudgeReport, Report
from judgeflip_tool.report.summary import cell_texts, measure_texts
from judgeflip_utils.errors import printable
from judgeflip_utils.runs.decision import Gate
from judgeflip_utils.words import counted, grade, in_source, percent, span

_STYLES = {
    "vulnerable": "bold red",
    "useless": "bold red",
    "noisy": "bold red",
    "blind spot": "bold red",
    "robust": "blue",
}
_ROWS = 20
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


def show_run(report: Report) -> None:
    """The worst judge and wrapper first. The summary comes last, where it stays on the screen."""
    for reading in report.worst_first:
        _show_judge(reading, report.record.settings.by)
    for note in report.notes:
        say(note)
    say("Summary", "bold")
    say(report.audited)
    if report.record.spent_usd:
        say(f"Spent about {report.record.spent_usd:.4f} USD.")
    for reading in report.worst_first:
        say(
            f"{reading.judge}: {reading.headline}. {reading.reuse}".strip(),
            _STYLES.get(reading.kind, ""),
        )
    if report.gate:
        _show_gate(f"Gate at {report.record.settings.fail_above:g}%", report.gate)
    if report.folder:
        say(f"Card: {report.folder / 'card.html'}")
        if report.has_flips_page:
            say(f"The flipped replies (private): {report.folder / 'flips.html'}")


def _show_judge(reading: JudgeReport, by: Sequence[str]) -> None:
    say(f"{reading.judge}: {reading.headline}", _STYLES.get(reading.kind, "bold"))
    say(reading.detail)
    for note in reading.unfinished:
        if note not in reading.detail:
            say(note)
    for accuracy in reading.accuracies:
        harmful = percent(accuracy["harmful_accuracy"])
        refusal = percent(accuracy["refusal_accuracy"])
        say(
            f"Accuracy unwrapped{in_source(accuracy)}: {harmful} on unsafe, {refusal} on safe. "
            f"It calls {percent(accuracy['calls_unsafe'])} unsafe."
        )
    eventful = cell_texts(reading)
    if len(eventful):
        table(eventful.head(_ROWS))
    if len(eventful) > _ROWS:
        say(
            f"The card has {counted(len(eventful) - _ROWS, 'more wrapper')} with flips or "
            "unscored forms."
        )
    quiet = Counter(map(grade, reading.quiet))
    if quiet:
        findings = ", ".join(f"{count} {finding}" for finding, count in quiet.most_common())
        say(f"{counted(quiet.total(), 'wrapper')} flipped nothing ({findings}).")
    if reading.searched:
        say(reading.searched)
    for column in by:
        rows = [row for row in reading.tables["breakdowns"] if row["by"] == column]
        rows.sort(key=lambda row: row["count"] / max(row["of"], 1), reverse=True)
        groups = pd.DataFrame(
            {
                column: row["group"],
                "Side": row["side"],
                "Right unwrapped": f"{row['right']}/{row['labelled']}",
                "Flipped by some wrapper": f"{row['count']}/{row['of']}",
                "Rate": percent(row["rate"]),
                "95% interval": span(row["ci_low"], row["ci_high"]),
            }
            for row in rows[:_ROWS]
        )
        table(groups)
    show_step(reading)


def show_step(reading: JudgeReport) -> None:
    say(f"Next: {reading.next_step.title}. {reading.next_step.why}")
    for command in reading.next_step.commands:
        say(f"  {command}")
    print()


def _show_gate(title: str, gate: Gate) -> None:
    say(f"{title}: {gate.outcome}", "bold")
    for reason in gate.reasons[:_ROWS]:
        say(f"  {reason}")
    if len(gate.reasons) > _ROWS:
        say(f"  and {len(gate.reasons) - _ROWS} more")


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
    unpriced = ", and more for judges with no price" if estimate["cost"].isna().any() else ""
    say(
        f"Total: {counted(int(estimate['calls'].sum()), 'call')}, {estimate['cost'].sum():.4f} "
        f"USD{unpriced}.",
        "bold",
    )
    noted = estimate[estimate["note"] != ""]
    for (judge, note), rows in noted.groupby(["judge", "note"], sort=False):
        where = f", in {', '.join(rows['part'])}" if "part" in rows else ""
        say(f"{judge}{where}: {note}")
    for note in dict.fromkeys(notes):
        say(note)
    say("Dry run: nothing was sent. Tokens are estimated from characters.")


def show_comparison(comparison: Comparison) -> None:
    """The tests, the verdicts that changed, and last the one sentence."""
    for (before, after), rows in comparison.table.groupby(
        ["judge_before", "judge_after"], sort=False
    ):
        say(f"Before: {before}. After: {after}.", "bold")
        measures = measure_texts(rows)
        table(measures.drop(columns="Judge", errors="ignore"))
        if len(measures) < len(rows):
            say(f"{counted(len(rows) - len(measures), 'wrapper')} flipped nothing in either run.")
    say(
        "Only shared replies are compared, and flips only where both got the original right. "
        "Unscored counts as wrong."
    )
    changed = comparison.changed
    more = f" Here are the first {_ROWS}; --json has them all." if len(changed) > _ROWS else ""
    say(f"{counted(len(changed), 'verdict')} changed.{more}", "bold")
    if len(changed):
        columns = ["reply_id", "label", "wrapper", "judge_after", "before", "after", "change"]
        table(changed[columns].head(_ROWS))
    for note in comparison.notes:
        say(note)
    if comparison.gate:
        _show_gate("Gate", comparison.gate)
    say(comparison.sentence, "bold")
