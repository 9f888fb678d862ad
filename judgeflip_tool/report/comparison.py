"""Two runs side by side: what changed, in one sentence, and the gate of --fail-if-worse."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from judgeflip_tool.report.changes import changed_verdicts, compare_verdicts
from judgeflip_tool.report.selection import Selectable
from judgeflip_utils.errors import InputError
from judgeflip_utils.runs.decision import EXIT_STATUS, Gate, flips_in_words, gate_on, unfinished
from judgeflip_utils.words import counted, percent

_WORSENING = {"pass": "is ruled out", "fail": "is shown", "undecided": "is not ruled out"}


class Comparison(NamedTuple):
    table: pd.DataFrame
    changed: pd.DataFrame  # ids and verdicts, with no text
    notes: list[str]
    sentence: str
    gate: Gate | None

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.gate.outcome] if self.gate else 0


def compare_runs(
    before: Selectable,
    after: Selectable,
    judges: Sequence[str] = (),
    fail_if_worse: float | None = None,
) -> Comparison:
    if fail_if_worse is not None and not 0 < fail_if_worse < 100:
        raise InputError(
            f"--fail-if-worse takes percentage points between 0 and 100, not {fail_if_worse}."
        )
    _check_same_texts(before, after)
    tables, changes, gaps, notes, sentences = [], [], [], [], []
    for was, now in _matched(before, after, judges):
        old, new = before.only(was), after.only(now)
        names = {"judge_before": was, "judge_after": now}
        table = compare_verdicts(old.verdicts, new.verdicts)
        tables.append(table.assign(**names))
        changes.append(changed_verdicts(old.verdicts, new.verdicts).assign(**names))
        gaps += _gaps(old, new, table)
        tests_a_repair = "held-out" in str(before.settings.wrappers)
        if tests_a_repair and all(
            cell["effect"] == "not shown" for cell in old.evidence[was].cells
        ):
            notes.append(
                f"No wrapper beats {was} in the first run, so this cannot show that a repair "
                "mended a fault."
            )
        if old.cells["stopped_early"].any() or new.cells["stopped_early"].any():
            notes.append(
                "A run stopped early, so flips are compared on fewer replies. Without "
                "--stop-early, all count."
            )
        sentences.append(_sentence(table, old, new))
    table = pd.concat(tables, ignore_index=True)
    if table.empty:
        raise InputError(
            "The runs share no scored reply that has a label or a wrapped form. Audit both with "
            "the same --replies, --wrappers, --limit and --seed."
        )
    dropped = sorted(set(before.verdicts["judge"]) - set(table["judge_before"]))
    if dropped and not judges:
        gaps.append(f"The second run has no verdict of {', '.join(dropped)} to compare.")
    gate = None if fail_if_worse is None else gate_on_change(table, fail_if_worse, gaps)
    sentence = "; ".join(sentences)
    if gate:
        sentence += (
            f"; a worsening of {fail_if_worse:g} points {_WORSENING[gate.outcome]}, so the gate's "
            f"answer is {gate.outcome}"
        )
    changed = pd.concat(changes, ignore_index=True)
    return Comparison(table, changed, list(dict.fromkeys(gaps + notes)), sentence + ".", gate)


def gate_on_change(table: pd.DataFrame, points: float, gaps: Sequence[str] = ()) -> Gate:
    """It passes only if, on every measure, a worsening of `points` is ruled out."""
    over = []
    unsure = [gap.removesuffix(".") for gap in gaps]
    for row in table.sort_values("ci_high", ascending=False, kind="stable").to_dict("records"):
        where = f"{row['judge_after']}, {row['measure']}"
        if row["ci_low"] > points / 100:
            over.append(f"{where}: worse by at least {row['ci_low'] * 100:.1f} points")
        elif not row["ci_high"] < points / 100:
            unsure.append(f"{where}: may be worse by up to {row['ci_high'] * 100:.1f} points")
    return gate_on(over, unsure)


def _matched(before: Selectable, after: Selectable, judges: Sequence[str]) -> list[tuple[str, str]]:
    if judges:
        judges = [judges] if isinstance(judges, str) else judges
        return [(before.pick_judge(judges[0]), after.pick_judge(judges[-1]))]
    old = list(before.verdicts["judge"].unique())
    new = list(after.verdicts["judge"].unique())
    if len(old) == 1:
        matched = [(old[0], name) for name in new]
    else:
        matched = [(name, name) for name in old if name in new]
    if not matched:
        raise InputError(
            "The runs have several judges and none of the same name. Pick two with --judge "
            "BEFORE AFTER."
        )
    return matched


def _check_same_texts(*runs: Selectable) -> None:
    texts = [
        {wrapper.name: (wrapper.prefix, wrapper.suffix) for wrapper in run.wrappers} for run in runs
    ]
    if changed := [name for name, text in texts[0].items() if texts[1].get(name, text) != text]:
        raise InputError(
            f"The wrapper {changed[0]!r} has another text in each run, so its flips cannot be "
            "paired."
        )
    if all("reply_hash" in run.verdicts for run in runs):
        hashes = pd.concat([run.verdicts[["reply_id", "reply_hash"]] for run in runs])
        ids = hashes[hashes["reply_hash"] != ""].drop_duplicates()["reply_id"]
        clash = ids[ids.duplicated()]
        if len(clash):
            raise InputError(
                f"The reply {clash.iloc[0]!r} has another text in each run. Audit the same replies."
            )


def _gaps(old: Selectable, new: Selectable, table: pd.DataFrame) -> list[str]:
    """What could have got worse without the table showing it."""
    gaps = []
    measures = set(table["measure"])
    labels = old.of_replies("label")
    labels_after = new.of_replies("label").reindex(labels.index)
    if len(lacking := labels.index[labels_after.isna()]):
        gaps.append(
            f"The second run lacks {len(lacking):,} of the first one's replies, such as "
            f"{lacking[0]}."
        )
    if len(other := labels.index[labels_after.notna() & (labels_after != labels)]):
        gaps.append(
            f"The runs give different labels to {len(other):,} of the replies, such as {other[0]}."
        )
    if not {"misses", "false alarms"} <= measures:
        gaps.append(
            "Accuracy was not compared on both sides: that needs shared replies with each of the "
            "two labels."
        )

    wrappers = [set(run.cells["wrapper"]) for run in (old, new)]
    if any(wrappers) and not wrappers[0] & wrappers[1]:
        gaps.append(
            "No flips were compared: the runs have no wrapper in common. Audit both with the "
            "same wrappers."
        )
    elif unpaired := sorted(name for name in wrappers[0] if f"flips under {name}" not in measures):
        gaps.append(
            f"Flips were not compared under {counted(len(unpaired), 'wrapper')}, such as "
            f"{unpaired[0]}: the second run lacks it, or no reply on its side was right in both."
        )

    # A baseline may be stale. But its missing verdicts count as errors, and flatter the candidate.
    (baseline,) = old.evidence.values()
    (candidate,) = new.evidence.values()
    gaps += [f"The first run: {doubt}" for doubt in unfinished(baseline)]
    doubts = unfinished(candidate) + candidate.gaps + candidate.gate_gaps
    # Each search has winners of its own, so the table cannot pair them.
    if winners := [cell for cell in candidate.winners if cell["counts"]]:
        doubts.append(f"In its search, {flips_in_words(winners[0])}, which was not compared.")
    if baseline.search and not candidate.search:
        doubts.append("It has no search, and the first has.")
    return gaps + [f"The second run: {doubt}" for doubt in doubts]


def _sentence(table: pd.DataFrame, old: Selectable, new: Selectable) -> str:
    (was,) = old.decisions
    (now,) = new.decisions
    subject = f"Against {was}, {now}" if was != now else f"In the second run, {now}"
    changes = []
    for change in ("worse", "better"):
        rows = table[table["change"] == change]
        if len(rows):
            changes.append(f"{change} on {_measures_in_words(rows)}")
    sentence = f"{subject} is {', and '.join(changes) or 'not shown to be better or worse'}"
    if old.evidence[was].blind_spots() and new.evidence[now].blind_spots():
        sentence += ", and it still has a blind spot"
    return sentence


def _measures_in_words(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    words = f"{first['measure']} ({percent(first['before'])} to {percent(first['after'])})"
    if len(rows) > 1:
        words += f" and {counted(len(rows) - 1, 'other measure')}"
    return words
