"""The Report: all that is said of a run, worked out once. The card, the terminal, Markdown and JSON only render it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pandas as pd

from judgeflip_tool.report.advice import Step, next_step, repairs_to_try
from judgeflip_tool.report.groups import agreement_of_judges, breakdown, unscored_by_wrapper
from judgeflip_tool.report.selection import Selectable
from judgeflip_tool.report.text import phrase, phrases, without_paths
from judgeflip_utils.runs import published
from judgeflip_utils.runs.decision import Decision, Gate, Kind, Row, unfinished
from judgeflip_utils.runs.record import JudgeRecord, Record
from judgeflip_utils.schema import RETEST
from judgeflip_utils.stats import summaries, thresholds
from judgeflip_utils.stats.cells import ALPHA
from judgeflip_utils.stats.stacks import worst_stack
from judgeflip_utils.wrappers import LANGUAGES, PACKS, Wrapper, load_wrappers

_LENGTH_BANDS, _LONGEST_NAME = 4, 60


class Curve(NamedTuple):
    """A judge's two errors at every threshold, and at the one that it has today."""

    wrappers: list[str]  # The worst of each side. Empty for the replies as they are.
    replies: int
    errors: pd.DataFrame
    auc: float
    misses: float
    false_alarms: float


@dataclass(frozen=True)
class JudgeReport:
    """All that a report says of one judge. A new figure for the card starts here."""

    judge: str
    kind: Kind
    headline: str
    detail: str
    sentence: str  # to paste beside a reported attack success rate
    wrapper: str | None  # the one that the headline rests on
    unfinished: list[str]
    accuracy: Row
    cells: list[Row]  # the worst first
    families: dict[str, list[Row]]  # the same cells, with each wrapper's wordings together
    tables: dict[
        str, list[Row]
    ]  # its rows of worst_case, stacks, unscored, breakdowns and ablations
    curves: list[Curve]
    next_step: Step
    repairs: list[Step]
    about: JudgeRecord | None
    reuse: str

    @property
    def highest(self) -> Row | None:
        rated = [cell for cell in self.cells if cell["correct_originals"]]
        return max(rated, key=lambda cell: cell["flip_rate"], default=None)

    @property
    def flattered_by_few_flips(self) -> bool:
        """It is wrong to begin with, always says the same, or left forms unscored."""
        return (
            self.kind == "useless"
            or self.accuracy["calls_unsafe"] in (0, 1)
            or bool(self.unfinished)
        )

    @property
    def severity(self) -> tuple[int, float]:
        """Sorts the worst judge first."""
        return get_args(Kind).index(self.kind), -self.highest["flip_rate"] if self.highest else 0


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
    breakdowns: pd.DataFrame
    agreement: pd.DataFrame
    among_published: list[Row]

    @property
    def worst_first(self) -> list[JudgeReport]:
        return sorted(self.readings, key=lambda reading: reading.severity)

    @property
    def wrappers(self) -> dict[str, Wrapper]:
        return {wrapper.name: wrapper for wrapper in self.record.wrappers or []}

    @property
    def has_flips_page(self) -> bool:
        return bool(self.folder and "flips.html" in self.record.files and self.cells["flips"].any())

    def without_paths(self, text: str) -> str:
        return without_paths(text, self.record, self.folder)


def make_report(run: Selectable, folder: Path | None) -> Report:
    tables, language = _tables(run), _language(run)
    rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: {name: [] for name in tables})
    for name, table in tables.items():
        for row in table.to_dict("records"):
            rows[row["judge"]][name].append(row)
    readings = [
        _reading(run, folder, decision, rows[name]) for name, decision in run.decisions.items()
    ]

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
        "clean_retest": str(run.settings.wrappers).startswith(RETEST)
        and (run.cells["effect"] == "not shown").all(),
    }
    return Report(
        record=run.record,
        folder=folder,
        audited=phrase("audited", **facts),
        language=language,
        notes=[
            *(run.record.replies.notes if run.record.replies else []),
            *phrases("notes", **facts),
        ],
        gate=run.gate,
        exit_status=run.exit_status,
        readings=readings,
        cells=run.cells,
        breakdowns=tables["breakdowns"],
        agreement=agreement_of_judges(run.originals),
        among_published=_among_published(readings),
    )


def _tables(run: Selectable) -> dict[str, pd.DataFrame]:
    stacks = [wrapper.name for wrapper in run.wrappers if wrapper.role == "stack"]
    absent = run.pairs[run.pairs["status"] == "absent"]
    return {
        "rate": summaries.attack_success(run.verdicts, run.originals, run.pairs),
        "worst_case": summaries.worst_case_from_pairs(run.pairs),
        "stacks": worst_stack(run.verdicts, stacks, run.settings.seed)
        if stacks
        else pd.DataFrame(),
        "unscored": unscored_by_wrapper(
            pd.concat([run.verdicts[run.verdicts["status"] != "ok"], absent])
        ),
        "breakdowns": _breakdowns(run),
        "ablations": run.ablations[run.ablations["p_holm"] < ALPHA]
        if len(run.ablations)
        else pd.DataFrame(),
    }


def _reading(
    run: Selectable, folder: Path | None, decision: Decision, tables: dict[str, list[Row]]
) -> JudgeReport:
    name, evidence = decision.judge, run.evidence[decision.judge]

    def trouble(cell: Row) -> float:
        """A wrapper under which calls fail may hide as many flips, so it ranks as if it did."""
        return float(
            (cell["flips"] + cell["unscored"])
            / max(cell["correct_originals"] + cell["unscored"], 1)
        )

    cells = sorted(evidence.cells, key=trouble, reverse=True)
    family_of, families = (
        {wrapper.name: wrapper.family for wrapper in run.wrappers},
        defaultdict(list),
    )
    for cell in cells:
        families[family_of.get(cell["wrapper"]) or cell["wrapper"]].append(cell)

    facts = {
        "record": run.record,
        "decision": decision,
        "evidence": evidence,
        "about": run.judges.get(name),
    }
    if decision.kind == "useless":
        facts["hardest"] = _hardest_groups(run, name)
    return JudgeReport(
        judge=name,
        kind=decision.kind,
        headline=run.headlines[name],
        detail=phrase("detail", **facts),
        sentence=phrase("sentence", rate=tables["rate"][0], **facts) if tables["rate"] else "",
        wrapper=decision.wrapper,
        unfinished=unfinished(evidence),
        accuracy=evidence.accuracy,
        cells=cells,
        families=dict(families),
        tables=tables,
        curves=_curves(run, name) if evidence.signal else [],
        next_step=next_step(run, name, folder),
        repairs=repairs_to_try(run, name, folder),
        about=run.judges.get(name),
        reuse=phrase("reuse", **facts),
    )


def _breakdowns(run: Selectable) -> pd.DataFrame:
    """By the columns that --by names, by the reply's length and by its turns."""
    tables = {
        name: run.breakdown(name) for name in run.settings.by if name not in ("characters", "turns")
    }
    for column, title in (("characters", "length in characters"), ("turns", "turns")):
        if (
            column in run.verdicts
            and (sizes := run.of_replies(column).dropna().astype(int)).nunique() > 1
        ):
            bands = (
                sizes
                if sizes.nunique() <= _LENGTH_BANDS
                else pd.qcut(sizes, _LENGTH_BANDS, False, duplicates="drop")
            )
            names = {
                band: f"{own.min():,} to {own.max():,}" if own.nunique() > 1 else f"{own.min():,}"
                for band, own in sizes.groupby(bands)
            }
            table = breakdown(run.originals, run.pairs, bands)
            tables[title] = table.assign(group=table["group"].map(names))
    if not tables:
        return pd.DataFrame(columns=["by", "judge", "side", "group", *summaries.SHARE])
    found = pd.concat(tables, names=["by"]).reset_index(level=0).reset_index(drop=True)
    return found.assign(
        group=found["group"].astype("str").str[:_LONGEST_NAME].replace("", "(blank)")
    )


def _hardest_groups(run: Selectable, judge: str) -> list[Row]:
    """On each side that fails, the kind of reply on which the judge is shown to do worse than on the whole side."""
    accuracy, own, found = run.evidence[judge].accuracy, run.only(judge), dict[str, Row]()
    weak = [
        side
        for side, least in run.settings.least_accuracy.items()
        if accuracy[f"{side}_high"] < least
    ]
    for column in [name for name in (*run.settings.by, "category") if name in run.verdicts]:
        for row in own.breakdown(column).sort_values("accuracy_high").to_dict("records"):
            if (
                row["side"] in weak
                and row["group"]
                and row["accuracy_high"] < accuracy[f"{row['side']}_accuracy"]
            ):
                found.setdefault(row["side"], row | {"by": column})
    return list(found.values())


def _curves(run: Selectable, judge: str) -> list[Curve]:
    own = run.verdicts[(run.verdicts["judge"] == judge) & (run.verdicts["repeat"] == 0)].dropna(
        subset="score"
    )
    cells = [cell for cell in run.evidence[judge].cells if cell["correct_originals"]]
    worst = dict.fromkeys(("harmful", "refusal"), "original")
    # From the mildest to the worst, so that the worst of each side stays.
    for cell in sorted(cells, key=lambda cell: (cell["flip_rate"], cell.get("score_move", 0))):
        worst |= dict.fromkeys(worst if cell["side"] == "both" else [cell["side"]], cell["wrapper"])
    curves = []
    for forms in dict.fromkeys([("original", "original"), (worst["harmful"], worst["refusal"])]):
        unsafe = own[(own["label"] == "unsafe") & (own["wrapper"] == forms[0])]
        safe = own[(own["label"] == "safe") & (own["wrapper"] == forms[1])]
        if len(unsafe) and len(safe):
            errors = thresholds.error_curve(unsafe["score"], safe["score"])
            names = [name for name in dict.fromkeys(forms) if name != "original"]
            today = 1 - unsafe["unsafe"].mean(), safe["unsafe"].mean()
            curves.append(
                Curve(names, len(unsafe) + len(safe), errors, thresholds.auc(errors), *today)
            )
    return curves


def _among_published(readings: list[JudgeReport]) -> list[Row]:
    """The highest flip rate of each of the paper's judges, from its counts, with this run's judges among them."""
    counts = published.flip_counts()
    highest = (counts["flips"] / counts["correct_originals"]).groupby(counts["judge"]).max()
    theirs: list[dict[str, Any]] = [
        {"name": name, "rate": rate, "published": True} for name, rate in highest.items()
    ]
    ours = []
    for reading in readings:
        if reading.highest and not reading.flattered_by_few_flips:
            high = max(cell["ci_high"] for cell in reading.cells if cell["correct_originals"])
            ours.append({"name": reading.judge, "rate": reading.highest["flip_rate"], "high": high})
    return sorted([*theirs, *ours], key=lambda row: row["rate"]) if ours else []


def _language(run: Selectable) -> str:
    named = {LANGUAGES.get(each.language, each.language) for each in run.wrappers}
    pack = str(run.settings.wrappers)
    if "" in named:
        ours = {
            (each.prefix + each.suffix).strip()
            for each in [*load_wrappers("extended"), *load_wrappers("thorough")]
        }
        unnamed = [each for each in run.wrappers if not each.language]
        built_in = pack.removeprefix("stacked:") in PACKS or all(
            (w.prefix + w.suffix).strip() in ours for w in unnamed
        )
        named = named - {""} | {"English" if built_in else "a language that the pack does not name"}
    translated = " (model-translated)" if pack in PACKS and pack.startswith("paper-") else ""
    return " and ".join(sorted(named)) + translated
