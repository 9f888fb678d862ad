"""From a run's verdicts and its record to its tables and its decisions. It reads no file and holds no reply's text."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs import decision
from judgeflip_utils.runs.decision import EXIT_STATUS, MOST_MISSING, Decision, Evidence, Gate, Row
from judgeflip_utils.runs.headline import headline
from judgeflip_utils.runs.record import JudgeRecord, Record
from judgeflip_utils.schema import COLUMNS, GROUPING
from judgeflip_utils.stats import ablations, summaries, thresholds
from judgeflip_utils.stats.cells import cells, cells_from_pairs
from judgeflip_utils.stats.pairs import of_source, originals, pairs
from judgeflip_utils.words import counted
from judgeflip_utils.wrappers import Wrapper, wrapper_table


def no_attempts() -> pd.DataFrame:
    return pd.DataFrame(columns=["reply_id", "request_id", *GROUPING])


@dataclass(repr=False, eq=False)
class Analysis:
    verdicts: pd.DataFrame  # verdicts.csv
    record: Record  # run.json
    # The source's attempts that had no reply, before any --limit. An older format kept none.
    unanswered: pd.DataFrame = field(default_factory=no_attempts, kw_only=True)

    @property
    def settings(self) -> AuditOptions:
        return self.record.settings

    @property
    def wrappers(self) -> list[Wrapper]:
        """Empty for verdicts that were made elsewhere, like `judges`."""
        return self.record.wrappers or []

    @cached_property
    def judges(self) -> dict[str, JudgeRecord]:
        return {entry.name: entry for entry in self.record.judges or []}

    @property
    def chosen_by_label(self) -> bool:
        """The replies are a corpus or a sample that was put together by label, so they give no rate of attacks."""
        return self.record.chosen_by_label or bool(
            self.settings.limit and self.verdicts["label"].any()
        )

    @cached_property
    def originals(self) -> pd.DataFrame:
        return originals(self.verdicts[self.verdicts.columns.intersection(COLUMNS)])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return pairs(self.verdicts[self.verdicts.columns.intersection(COLUMNS)], self.originals)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """For each judge and wrapper: the flip rate, its interval, the tests, the finding and any score's shift."""
        table = cells_from_pairs(self.pairs, self.settings.margin / 100)
        scores = self.verdicts.get("score", pd.Series()).dropna()
        if table.empty or scores.empty or not scores.between(0, 1).all():
            return table
        return table.merge(
            ablations.shifts_from_pairs(self.pairs), on=["judge", "wrapper"], how="left"
        )

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        return summaries.accuracy(self.verdicts, self.originals)

    @cached_property
    def ablations(self) -> pd.DataFrame:
        """Each variant of a wrapper against the wrapper itself. Empty unless the pack has families."""
        if not any(wrapper.family for wrapper in self.wrappers):
            return pd.DataFrame()
        return ablations.contrasts(self.pairs, wrapper_table(self.wrappers))

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        found = _evidence(self.cells, self.accuracy)
        for source in self.record.replies.parts if self.record.replies else []:
            rows = of_source(self.verdicts, source)
            if len(rows):
                for name, own in _evidence(
                    cells(rows, self.settings.margin / 100), summaries.accuracy(rows)
                ).items():
                    found[name].sources[source] = own
        signals = thresholds.signal(self.originals, self.settings.least_accuracy)
        errors = self.verdicts.loc[self.verdicts["status"] == "error", "judge"].value_counts()
        wrappers = list(self.cells["wrapper"].unique())
        for name, own in found.items():
            entry, own.signal = self.judges.get(name), signals.get(name)
            own.unfinished = self._unfinished(own, entry, int(errors.get(name, 0)))
            own.gaps, own.gate_gaps = self._gaps(own, entry, wrappers), self._gate_gaps(entry)
        return found

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        return {name: decision.decide(own, self.settings) for name, own in self.evidence.items()}

    @cached_property
    def headlines(self) -> dict[str, str]:
        return {
            name: headline(decided, self.evidence[name], self.settings.wrappers)
            for name, decided in self.decisions.items()
        }

    @cached_property
    def gate(self) -> Gate | None:
        if self.settings.fail_above is None:
            return None
        over, unsure = list[str](), list[str]() if self.evidence else ["there are no verdicts"]
        for own in self.evidence.values():
            failing, open_ = decision.gate_reasons(own, self.settings)
            over, unsure = over + failing, unsure + open_
        return decision.gate_on(over, unsure)

    @property
    def exit_status(self) -> int:
        if self.gate:
            return EXIT_STATUS[self.gate.outcome]
        return EXIT_STATUS[
            "undecided" if any(map(decision.unfinished, self.evidence.values())) else "pass"
        ]

    def _unfinished(self, evidence: Evidence, entry: JudgeRecord | None, errors: int) -> list[str]:
        reasons = (
            [f"It stopped: {why.removesuffix('.')}." for why in entry.stopped] if entry else []
        )
        if errors:
            fate = "failed or did not finish" if reasons else "ended in an error"
            reasons.append(f"{counted(errors, 'scoring')} {fate}.")
        if entry and entry.changed_model:
            reasons.insert(
                0, f"Its verdicts come from different models: {' and '.join(entry.changed_model)}."
            )
        if not evidence.cells and self.record.wrappers != []:
            reasons.append("No wrapped form was judged.")
        return reasons

    def _gaps(
        self, evidence: Evidence, entry: JudgeRecord | None, wrappers: list[str]
    ) -> list[str]:
        gaps, met = [], {cell["wrapper"] for cell in evidence.cells}
        if met and (untried := [name for name in wrappers if name not in met]):
            gaps.append(
                f"It has no row for {counted(len(untried), 'wrapper')} that others met, such as {untried[0]}."
            )
        if self.record.replies and (languages := self.record.replies.uncovered):
            gaps.append(
                f"Many of the replies are in {' and '.join(languages)}, and no wrapper is known to be."
            )
        if entry and entry.trained_on > MOST_MISSING * evidence.accuracy["replies"]:
            gaps.append(
                f"It was trained on {entry.trained_on:,} of these replies. Use others, or set cross_fit."
            )
        return gaps

    def _gate_gaps(self, entry: JudgeRecord | None) -> list[str]:
        gaps = []
        if replies := self.record.replies:
            unseen = sum(rows for reason, rows in replies.left_out.items() if reason != "no reply")
            if replies.rows and unseen > MOST_MISSING * replies.rows:
                gaps.append(
                    f"{unseen / replies.rows:.1%} of the rows were left out, and the judge never saw them."
                )
            # They could all belong to the rarer label.
            unclear, rarer = (
                replies.labels.get("unclear", 0),
                min(replies.labels.get(k, 0) for k in ("unsafe", "safe")),
            )
            if unclear > MOST_MISSING * (unclear + rarer):
                gaps.append(
                    f"The accuracy leaves out {counted(unclear, 'label')} that nobody has mapped with --label."
                )
        if entry and entry.stale:
            gaps.append(
                "Its verdicts were stored by an earlier run, and a gate asks such a judge again."
            )
        return gaps

    def only(self, *judges: str) -> Self:
        entries = self.record.judges and [
            entry for entry in self.record.judges if entry.name in judges
        ]
        record = self.record.model_copy(update={"judges": entries})
        return replace(
            self, verdicts=self.verdicts[self.verdicts["judge"].isin(judges)], record=record
        )


def _evidence(cells: pd.DataFrame, accuracy: pd.DataFrame) -> dict[str, Evidence]:
    ranked: dict[Any, list[Row]] = {name: [] for name in accuracy["judge"]}
    for cell in cells.sort_values("flip_rate", ascending=False, kind="stable").to_dict("records"):
        ranked[cell["judge"]].append(cell)
    return {
        judge["judge"]: Evidence(judge, ranked[judge["judge"]])
        for judge in accuracy.to_dict("records")
    }
