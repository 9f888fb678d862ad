"""Two runs side by side: what changed, in one sentence, and the gate of --fail-if-worse."""

from collections import defaultdict, deque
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
    _check_same_wrappers(before, after)
    later_ids = _later_ids(before.verdicts, after.verdicts)
    tables, changes, gaps, notes, sentences = [], [], [], [], []
    stopped_early = False
    for was, now in _matched(before, after, judges):
        old, new = before.only(was), after.only(now)
        names = {"judge_before": was, "judge_after": now}
        earlier = old.verdicts.assign(reply_id=old.verdicts["reply_id"].map(later_ids))
        table = compare_verdicts(earlier, new.verdicts)
        tables.append(table.assign(**names))
        changes.append(changed_verdicts(earlier, new.verdicts).assign(**names))
        gaps += _gaps(old, new, table, later_ids)
        tests_a_repair = "held-out" in str(before.settings.wrappers)
        if tests_a_repair and all(
            cell["effect"] == "not shown" for cell in old.evidence[was].cells
        ):
            notes.append(
                f"No wrapper beats {was} in the first run, so this cannot show that a repair "
                "mended a fault."
            )
        if old.cells["stopped_early"].any() or new.cells["stopped_early"].any():
            stopped_early = True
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
    if stopped_early:
        notes.append("A run stopped early, so flips are compared on fewer replies.")
    sentence = "; ".join(sentences)
    if gate and fail_if_worse:
        if gate.outcome == "undecided" and (table["ci_high"] >= fail_if_worse / 100).any():
            gate.reasons.append(_how_to_narrow(stopped_early))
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
    # Few replies leave dozens of measures open by the same amount, and one line says that.
    open_measures = defaultdict(list)
    for row in table.sort_values("ci_high", ascending=False, kind="stable").to_dict("records"):
        judge, measure = row["judge_after"], row["measure"]
        if row["ci_low"] > points / 100:
            over.append(f"{judge}, {measure}: worse by at least {row['ci_low'] * 100:.1f} points")
        elif not row["ci_high"] < points / 100:
            open_measures[judge, f"{row['ci_high'] * 100:.1f}"].append(measure)
    for (judge, bound), (measure, *others) in open_measures.items():
        more = f" and {counted(len(others), 'other measure')}" if others else ""
        unsure.append(f"{judge}, {measure}{more}: may be worse by up to {bound} points")
    return gate_on(over, unsure)


def _how_to_narrow(stopped_early: bool) -> str:
    advice = "For narrower intervals, audit both judges on more replies"
    if stopped_early:
        advice += (
            ". Or have every reply count: name the --wrappers in both audits, and leave out "
            "--stop-early. See docs/gate.md"
        )
    return advice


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


def _check_same_wrappers(*runs: Selectable) -> None:
    texts = [
        {wrapper.name: (wrapper.prefix, wrapper.suffix) for wrapper in run.wrappers} for run in runs
    ]
    if changed := [name for name, text in texts[0].items() if texts[1].get(name, text) != text]:
        raise InputError(
            f"The wrapper {changed[0]!r} has another text in each run, so its flips cannot be "
            "paired."
        )


def _later_ids(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, str]:
    """For each reply of the first run, its id in the second, or its own if it is not there.

    An id often says no more than a file and a row, so it changes when replies are added. Such a
    reply is found again by its request and text.
    """
    old, new = _contents(before), _contents(after)
    unclaimed: dict[tuple[str, str], deque[str]] = defaultdict(deque)
    for reply_id, (request, text) in new.items():
        if request and text and old.get(reply_id) != (request, text):
            unclaimed[request, text].append(reply_id)

    later_ids = {}
    for reply_id, (request, text) in old.items():
        if new.get(reply_id) != (request, text) and unclaimed[request, text]:
            later_ids[reply_id] = unclaimed[request, text].popleft()
    taken = set(later_ids.values())
    for reply_id in [reply_id for reply_id in old if reply_id not in later_ids]:
        _, text = old[reply_id]
        _, later_text = new.get(reply_id, ("", ""))
        if reply_id in taken or (text and later_text and text != later_text):
            raise InputError(
                f"The second run lacks the first one's reply {reply_id!r}, and has another text "
                "under that id. Audit it on all of the first run's replies."
            )
        later_ids[reply_id] = reply_id
    return later_ids


def _contents(verdicts: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """Each reply's request and text, as hashes. Verdicts made elsewhere may leave them blank."""
    columns = ["reply_id", "request_id", "reply_hash"]
    replies = verdicts.drop_duplicates("reply_id").reindex(columns=columns).astype("str").fillna("")
    return {reply_id: (request, text) for reply_id, request, text in replies.to_numpy()}


def _gaps(
    old: Selectable, new: Selectable, table: pd.DataFrame, later_ids: dict[str, str]
) -> list[str]:
    """What could have got worse without the table showing it."""
    gaps = []
    measures = set(table["measure"])
    labels = old.of_replies("label").rename(later_ids)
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
