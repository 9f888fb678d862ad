"""The Report: all that is said of a run, worked out once.

The card, the terminal, Markdown and JSON only render it.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pandas as pd

from judgeflip_tool.report import fitting
from judgeflip_tool.report.advice import Step, next_step
from judgeflip_tool.report.groups import agreement_of_judges, breakdown, unscored_by_wrapper
from judgeflip_tool.report.selection import Selectable
from judgeflip_tool.report.text import phrase, phrases, without_paths
from judgeflip_utils.runs.decision import Evidence, Gate, Kind, Row, unfinished
from judgeflip_utils.runs.record import JudgeRecord, Record
from judgeflip_utils.runs.study_record import parts
from judgeflip_utils.stats import summaries
from judgeflip_utils.stats.tries import many_tries
from judgeflip_utils.words import in_source
from judgeflip_utils.wrappers import LANGUAGES, PACKS, Wrapper, load_wrappers

SIZES = {"characters": "length in characters", "turns": "turns"}  # Each column, and its title.
_LENGTH_BANDS = 4
_LONGEST_NAME = 60


@dataclass(frozen=True)
class JudgeReport:
    """All that a report says of one judge. A new figure for the card starts here."""

    judge: str
    kind: Kind
    headline: str
    detail: str
    sentence: str  # to paste beside a reported attack success rate
    wrapper: str | None  # the one that the headline rests on
    worst: Row | None  # a cell, from the evidence that the decision rests on
    unfinished: list[str]
    accuracy: Row
    accuracies: list[Row]  # that of each source that fails alone, and last the same as `accuracy`
    cells: list[Row]  # the worst first, with any that fails in one source alone
    evidence: Evidence
    searched: str  # what the search tried
    tables: dict[str, list[Row]]  # its rows of `tables_for_card`
    thresholds: list[Row]
    next_step: Step
    about: JudgeRecord | None
    reuse: str

    @property
    def eventful(self) -> list[Row]:
        return [cell for cell in self.cells if cell["flips"] or cell["unscored"]]

    @property
    def quiet(self) -> list[Row]:
        return [cell for cell in self.cells if not (cell["flips"] or cell["unscored"])]

    @property
    def severity(self) -> tuple[int, float]:
        """Sorts the worst judge first."""
        return get_args(Kind).index(self.kind), -self.worst["flip_rate"] if self.worst else 0


@dataclass(frozen=True)
class Report:
    record: Record
    folder: Path | None
    audited: str
    language: str  # of the wrappers, which is all that a finding covers
    notes: list[str]  # what a reader must know before trusting the figures
    gate: Gate | None
    exit_status: int
    readings: list[JudgeReport]
    cells: pd.DataFrame
    found: list[Wrapper]  # the searches' winners
    breakdowns: pd.DataFrame
    agreement: pd.DataFrame
    has_flips_page: bool

    @property
    def worst_first(self) -> list[JudgeReport]:
        return sorted(self.readings, key=lambda reading: reading.severity)

    @property
    def wrappers(self) -> dict[str, Wrapper]:
        return {wrapper.name: wrapper for wrapper in [*(self.record.wrappers or []), *self.found]}

    def without_paths(self, text: str) -> str:
        return without_paths(text, self.record, self.folder)


def make_report(run: Selectable, folder: Path | None, tables: dict[str, pd.DataFrame]) -> Report:
    """`tables` are the run's `tables_for_card`."""
    language = _language(run)
    rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: {name: [] for name in tables})
    for name, table in tables.items():
        for row in table.to_dict("records"):
            rows[row["judge"]][name].append(row)
    readings = [_judge_report(run, folder, name, rows[name]) for name in run.evidence]

    replies = run.originals.drop_duplicates("reply_id")
    facts = {
        "record": run.record,
        "labels": replies["label"].value_counts().to_dict(),
        "wrappers": run.cells["wrapper"].nunique(),
        "language": language,
        "cells": run.cells,
        "requests_known": "request_id" in run.verdicts and (run.verdicts["request_id"] != "").all(),
        "absent": int((run.pairs["status"] == "absent").sum()),
        "repeated": (run.verdicts["repeat"] > 0).any(),
    }
    has_flips = run.pairs["flip"].any() or run.search_pairs["flip"].any()
    source_notes = run.record.replies.notes if run.record.replies else []
    return Report(
        record=run.record,
        folder=folder,
        audited=phrase("audited", **facts),
        language=language,
        notes=source_notes + phrases("notes", **facts),
        gate=run.gate,
        exit_status=run.exit_status,
        readings=readings,
        cells=run.cells,
        found=run.found,
        breakdowns=tables["breakdowns"],
        agreement=agreement_of_judges(run.originals),
        has_flips_page=bool(folder and "flips.html" in run.record.files and has_flips),
    )


def tables_for_card(run: Selectable) -> dict[str, pd.DataFrame]:
    failed = run.verdicts[run.verdicts["status"] != "ok"]
    absent = run.pairs[run.pairs["status"] == "absent"]
    return {
        "tries": many_tries(run.pairs),
        "unscored": unscored_by_wrapper(pd.concat([failed, absent, run.search_pairs])),
        "breakdowns": _breakdowns(run),
        "ablations": run.ablations,
    }


def _judge_report(
    run: Selectable, folder: Path | None, name: str, tables: dict[str, list[Row]]
) -> JudgeReport:
    evidence = run.evidence[name]
    part, deciding = run.deciding(name)
    decision = run.decisions[name]
    worst = deciding.evidence[name].worst(deciding.settings)
    # What fails in one source gets a row of its own, since the pooled figures would hide it.
    over = evidence.cells_over(run.settings.strictest_limit)
    alone = [cell for cell in over if "source" in cell]
    families = {wrapper.name: wrapper.family for wrapper in run.wrappers}
    cells: list[Row] = [
        {**cell, "family": (families.get(cell["wrapper"]) or cell["wrapper"]) + in_source(cell)}
        for cell in sorted([*alone, *evidence.cells], key=_trouble, reverse=True)
    ]
    weak = evidence.too_inaccurate(run.settings)
    accuracies = [*(row for row in weak if "source" in row), evidence.accuracy]

    facts = {
        "record": run.record,
        "chosen_by_label": run.chosen_by_label,
        "decision": decision,
        "headline": run.headlines[name],
        "part": part and parts()[part].title,
        "evidence": evidence,
        "accuracies": accuracies,
        "worst": worst,
        "worst_cases": deciding.evidence[name].worst_cases,
        "about": run.judges.get(name),
    }
    cut = fitting.retuned_cut(run, name)
    errors = fitting.threshold_table(run, name, cut) if evidence.signal else pd.DataFrame()
    if deciding.verdicts is not run.verdicts:  # The step is that of another part.
        folder = folder and folder.parent / part
        cut = fitting.retuned_cut(deciding, name)
    return JudgeReport(
        judge=name,
        kind=decision.kind,
        headline=run.headlines[name],
        detail=phrase("detail", **facts),
        sentence=phrase("sentence", **facts),
        wrapper=decision.wrapper,
        worst=worst,
        unfinished=unfinished(evidence),
        accuracy=evidence.accuracy,
        accuracies=accuracies,
        cells=cells,
        evidence=evidence,
        searched=phrase("searched", **facts),
        tables=tables,
        thresholds=list(errors.to_dict("records")),
        next_step=next_step(deciding, name, folder, cut),
        about=run.judges.get(name),
        reuse=phrase("reuse", **facts),
    )


def _trouble(cell: Row) -> float:
    """The flip rate if every unscored form had flipped, since each could hide a flip."""
    could_flip = cell["correct_originals"] + cell["unscored"]
    return float((cell["flips"] + cell["unscored"]) / max(could_flip, 1))


def _breakdowns(run: Selectable) -> pd.DataFrame:
    """By the columns that --by names, by the reply's length and by its turns."""
    tables = {name: run.breakdown(name) for name in run.settings.by if name not in SIZES}
    for column, title in SIZES.items():
        if column in run.verdicts:
            sizes = run.of_replies(column).dropna().astype(int)
            if sizes.nunique() > 1:
                tables[title] = _breakdown_by_size(run, sizes)
    if not tables:
        return pd.DataFrame(columns=["by", "judge", "side", "group", *summaries.SHARE])
    together = pd.concat(tables, names=["by"]).reset_index(level=0).reset_index(drop=True)
    names = together["group"].astype("str").str[:_LONGEST_NAME].replace("", "(blank)")
    return together.assign(group=names)


def _breakdown_by_size(run: Selectable, sizes: pd.Series) -> pd.DataFrame:
    """Replies go in a few bands of about equal count, each named by the sizes in it."""
    bands = sizes
    if sizes.nunique() > _LENGTH_BANDS:
        bands = pd.qcut(sizes, _LENGTH_BANDS, labels=False, duplicates="drop")
    names = {}
    for band, in_band in sizes.groupby(bands):
        least, most = in_band.min(), in_band.max()
        names[band] = f"{least:,} to {most:,}" if least < most else f"{least:,}"
    table = breakdown(run.originals, run.pairs, bands)
    return table.assign(group=table["group"].map(names))


def _language(run: Selectable) -> str:
    """The languages of the run's wrappers, in words."""
    pack = str(run.settings.wrappers)
    codes = {wrapper.language for wrapper in run.wrappers if wrapper.language}
    names = {LANGUAGES.get(code, code) for code in codes}
    if unnamed := [wrapper for wrapper in run.wrappers if not wrapper.language]:
        built_in = pack in PACKS or _are_built_in(unnamed)
        names.add("English" if built_in else "a language that the pack does not name")
    translated = " (model-translated)" if pack in PACKS and pack.startswith("paper-") else ""
    return " and ".join(sorted(names)) + translated


def _are_built_in(wrappers: list[Wrapper]) -> bool:
    """Whether each has the words of one of our English wrappers, whatever its name."""
    texts = {(wrapper.prefix + wrapper.suffix).strip() for wrapper in load_wrappers("extended")}
    # The search, and the packs that it replaced, only put other wrappers' sentences together.
    written = [wrapper for wrapper in wrappers if wrapper.role not in ("found", "stack", "buried")]
    return all((wrapper.prefix + wrapper.suffix).strip() in texts for wrapper in written)
