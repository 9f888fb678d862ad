"""A Run: an analysis with its folder, its private texts and its report."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import tomli_w

from judgeflip_tool.report import pages
from judgeflip_tool.report.flips import flips_with_texts, read_answers
from judgeflip_tool.report.folders import changing_together, check_replaceable
from judgeflip_tool.report.model import JudgeReport, Report, make_report, tables_for_card
from judgeflip_tool.report.run_folder import (
    PRIVATE_FILES,
    SHARED_FILES,
    TEXTS_FILE,
    UNANSWERED_FILE,
    WINNERS_FILE,
    is_part,
    our_files,
)
from judgeflip_tool.report.selection import Selectable, find_column
from judgeflip_tool.report.summary import markdown
from judgeflip_tool.sources.spreadsheets import write_csv
from judgeflip_tool.sources.verdict_file import read_verdicts, write_compact
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import read_text
from judgeflip_utils.folders import checksum
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.runs.stored import (
    COMPACT_FILE,
    FAILED_FILE,
    SEARCH_FILE,
    check_judges,
    has_our_verdicts,
    open_analysis,
    read_attempts,
    read_lines,
    read_search,
)
from judgeflip_utils.runs.study import open_study_analysis
from judgeflip_utils.schema import COLUMNS, GROUPING

_FLIPS_AT_ONCE = 5000
# A request's other parameters, such as `user` or `metadata`, can say who sent it.
_PUBLIC_PARAMETERS = {
    *("temperature", "top_p", "top_k", "seed", "n", "logprobs", "top_logprobs"),
    *("max_tokens", "max_completion_tokens", "reasoning_effort", "thinking"),
}


@dataclass(repr=False, eq=False)
class Run(Selectable):
    """What `audit`, `analyze` and `open_run` return. Only `replies` and `flips` hold replies' text.

    >>> from judgeflip_utils import audit
    >>> audit("keyword", "practice", limit=40).readings[0].headline
    'Do not rely on it: it has a blind spot'
    """

    folder: Path | None = None
    # An audit has these at hand. A run that was opened reads them from its folder when needed.
    given_replies: pd.DataFrame | None = None
    given_answers: pd.DataFrame | None = None

    @cached_property
    def report(self) -> Report:
        return make_report(self, self.folder, self._tables)

    @cached_property
    def _tables(self) -> dict[str, pd.DataFrame]:
        """Kept apart from the report, which a study makes again once all its parts are there."""
        return tables_for_card(self)

    @property
    def readings(self) -> list[JudgeReport]:
        """What the card says about each judge."""
        return self.report.readings

    @property
    def own_columns(self) -> list[str]:
        return self.record.replies.own if self.record.replies and self.has_replies else []

    @property
    def has_replies(self) -> bool:
        if self.given_replies is not None:
            return True
        return bool(self.judges and self.folder and (self.folder / TEXTS_FILE).is_file())

    @cached_property
    def replies(self) -> pd.DataFrame:
        """The audited replies, with the source's own columns and a DataFrame's index. Private."""
        if not self.has_replies:
            raise InputError(
                f"This needs the replies, which only an audit keeps, in its folder as {TEXTS_FILE}."
            )
        table = self.given_replies
        if table is None:
            assert self.folder
            table = read_lines(self.folder / TEXTS_FILE)
        index = self.record.replies.index if self.record.replies else None
        if not index:
            return table
        # JSON turned a MultiIndex's tuples into lists, so they are turned back.
        keys = [tuple(key) if isinstance(key, list) else key for key in table[index]]
        return table.set_axis(pd.Index(keys))

    @cached_property
    def answers(self) -> pd.DataFrame:
        """The judges' own words, for the forms and originals of the flips at least. Private."""
        return read_answers(self.folder) if self.given_answers is None else self.given_answers

    @cached_property
    def flips(self) -> pd.DataFrame:
        """Each flip with its texts, the judge's answers and the source's own columns. Private."""
        return pd.concat(self._with_texts(self._flipped()))

    def _flipped(self) -> pd.DataFrame:
        tables = [self.pairs, self.search_pairs] if len(self.searched) else [self.pairs]
        return pd.concat([table[table["flip"]] for table in tables], ignore_index=True)

    def _with_texts(self, flipped: pd.DataFrame) -> Iterator[pd.DataFrame]:
        wrappers = [*self.wrappers, *self.found]
        return flips_with_texts(
            flipped, self.replies, self.answers, wrappers, self.own_columns, _FLIPS_AT_ONCE
        )

    def column(self, wanted: str) -> str:
        """The name that this column of the verdicts, or of the source, has here."""
        return find_column(wanted, [*self.verdicts.columns, *self.own_columns])

    def of_replies(self, column: str) -> pd.Series:
        if (name := self.column(column)) in self.verdicts:
            return super().of_replies(column)
        return self.replies.set_index("reply_id")[name]

    def verdicts_with(self, columns: Sequence[str]) -> pd.DataFrame:
        """`verdicts` with these of the source's columns, under the names given."""
        table = self.verdicts
        for wanted in columns:
            name = self.column(wanted)
            values = table[name] if name in table else table["reply_id"].map(self.of_replies(name))
            table = table.assign(**{wanted: values})
        return table

    def saved_to(self, folder: Path, *, with_verdicts: bool = True) -> "Run":
        """Write all the files or none, and return the run as that folder holds it.

        Without verdicts, those in the folder stay, and so does all that is private.
        """
        private = with_verdicts and self.has_replies
        staying = () if with_verdicts else ("verdicts.csv", *PRIVATE_FILES)
        names = [name for name in SHARED_FILES if name not in staying]
        if private:
            names += PRIVATE_FILES
        if len(self.ablations):
            names.append("ablations.csv")
        if len(self.unanswered):
            names.append(FAILED_FILE)
        if self.found:
            names += [SEARCH_FILE, WINNERS_FILE]
        ours = our_files(folder)
        check_replaceable(folder, names, ours)

        # The card must know which files will lie beside it. Their checksums follow below.
        files = {name: ours[name] for name in ours if name in staying} | dict.fromkeys(names)
        saved = self._copy_for(folder, files, private)
        with changing_together(folder, delete=sorted(ours.keys() - files.keys())) as staging:
            if with_verdicts:
                saved._save_verdicts(staging)
            saved._save_results(staging)
            if private:
                saved._save_private(staging)
            saved.record.files |= {name: checksum(staging / name) for name in names}
            _stage(staging / "run.json", json.dumps(saved.record.as_json(), indent=2) + "\n")
        return saved

    def within(self, study: Mapping[str, Analysis]) -> Self:
        twin = super().within(study)
        vars(twin).pop("report", None)
        return twin

    def save_card(self) -> None:
        """Write the card and the summary again, unless the user has edited them."""
        if self.folder is None:
            return
        texts = {"card.html": pages.card(self.report), "summary.md": markdown(self.report)}
        record = json.loads(read_text(self.folder / "run.json"))
        with changing_together(self.folder) as staging:
            for name in texts.keys() & our_files(self.folder).keys():
                _stage(staging / name, texts[name])
                record["files"][name] = self.record.files[name] = checksum(staging / name)
            _stage(staging / "run.json", json.dumps(record, indent=2) + "\n")

    def _copy_for(self, folder: Path, files: dict[str, str | None], private: bool) -> "Run":
        """A copy with its own record, which shares the statistics that are already worked out."""
        twin = copy.copy(self)
        twin.folder = folder
        twin.record = self.record.model_copy(update={"files": files})
        if private:  # The texts may be in this run's folder, and are not yet in the new one.
            twin.given_replies = self.replies
            twin.given_answers = self.answers
        twin.report = make_report(twin, folder, twin._tables)
        return twin

    def _save_verdicts(self, staging: Path) -> None:
        shared = [name for name in self.verdicts if name in COLUMNS or name in self.settings.by]
        write_csv(self.verdicts[shared].astype({"unsafe": "Int8"}), staging / "verdicts.csv")

    def _save_results(self, staging: Path) -> None:
        write_csv(self.cells, staging / "cells.csv")
        if len(self.ablations):
            write_csv(self.ablations, staging / "ablations.csv")
        if self.found:
            self._save_search(staging)
            pack = [wrapper.model_dump(exclude_defaults=True) for wrapper in self.found]
            tables = [f"[[wrapper]]\n{tomli_w.dumps(fields)}" for fields in pack]
            _stage(staging / WINNERS_FILE, "\n".join(tables))
        self._save_failed(staging, self.settings.by)
        _stage(staging / "card.html", pages.card(self.report))
        _stage(staging / "summary.md", markdown(self.report))

    def _save_search(self, folder: Path) -> None:
        write_csv(self.searched.astype({"unsafe": "Int8"}), folder / SEARCH_FILE)

    def save_compact(self, folder: Path) -> None:
        """Write the record and the compressed verdicts alone: a run with no text, to publish."""
        folder.mkdir(parents=True, exist_ok=True)
        write_compact(self.verdicts, folder)
        self._save_failed(folder, [])
        if self.found:
            self._save_search(folder)
        by = [name for name in self.settings.by if name in COLUMNS]
        record = self.record.with_settings(by=by)
        record.files = {
            name: checksum(folder / name)
            for name in (COMPACT_FILE, FAILED_FILE, SEARCH_FILE)
            if (folder / name).exists()
        }
        text = json.dumps(_for_publishing(record.as_json()), indent=1)
        _stage(folder / "run.json", self.report.without_paths(text) + "\n")

    def _save_failed(self, folder: Path, by: Sequence[str]) -> None:
        if len(self.unanswered):
            columns = list(dict.fromkeys(["reply_id", "request_id", *GROUPING, *by]))
            attempts = self.unanswered.filter(columns)
            _stage(folder / FAILED_FILE, attempts.to_json(orient="records", lines=True))

    def _save_private(self, staging: Path) -> None:
        flipped = self._flipped()
        for number, piece in enumerate(self._with_texts(flipped)):
            write_csv(piece, staging / "flips.csv", append=number > 0)

        chosen = pages.flips_to_show(flipped)
        varied = [name for name in GROUPING if name in chosen and chosen[name].nunique() > 1]
        groups = {name: self.of_replies(name) for name in [*self.settings.by, *varied]}
        described = pd.DataFrame(groups, index=self.of_replies("reply_id").index)
        shown = pd.concat(self._with_texts(chosen))
        _stage(staging / "flips.html", pages.flips_page(self.report, chosen, shown, described))

        texts = self.replies.filter(["reply_id", "request", "reply", "context", *self.own_columns])
        _stage_lines(staging / TEXTS_FILE, texts)
        _stage_lines(staging / UNANSWERED_FILE, self.unanswered)

    def __repr__(self) -> str:
        return "\n".join(
            f"{reading.judge}: {reading.headline}. {reading.detail}" for reading in self.readings
        )

    def _repr_html_(self) -> str:
        return pages.card(self.report, whole_page=False)


def open_run(folder: Run | str | Path) -> Run:
    """The run that `audit` or `analyze` saved in a folder.

    >>> open_run("runs/first").cells  # doctest: +SKIP
    """
    if isinstance(folder, Run):
        return folder
    path = Path(folder).expanduser()
    run = read_run(path)
    if is_part(path):
        return run.within(open_study_analysis(path.resolve().parent).parts)
    return run


def read_run(path: Path) -> Run:
    """One folder alone, even if it is a part of a study."""
    record = read_record(path)
    if has_our_verdicts(record):
        verdicts = open_analysis(path).verdicts
    else:
        verdicts = read_verdicts(path / "verdicts.csv", record.settings.by)
        check_judges(verdicts, record, path)
    # The private file has the user's own columns too.
    attempts = UNANSWERED_FILE if (path / UNANSWERED_FILE).is_file() else FAILED_FILE
    unanswered = read_attempts(path / attempts)
    return Run(verdicts, record, path, unanswered=unanswered, searched=read_search(path, record))


def _for_publishing(fields: Any) -> Any:
    """A record in which each hosted judge, at any depth, keeps only how it was told to decode."""
    if isinstance(fields, list):
        return [_for_publishing(member) for member in fields]
    if not isinstance(fields, dict):
        return fields
    public = {name: _for_publishing(value) for name, value in fields.items()}
    if "backend" in fields and "parameters" in fields:
        sent = fields["parameters"]
        public["parameters"] = {name: sent[name] for name in sent if name in _PUBLIC_PARAMETERS}
    return public


def _stage_lines(path: Path, table: pd.DataFrame) -> None:
    """Write each row as a line of JSON, one at a time, since the texts can be large."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in table.itertuples(index=False, name=None):
            fields = dict(zip(table.columns, row, strict=True))
            file.write(json.dumps(fields, default=str) + "\n")


def _stage(path: Path, text: str) -> None:
    """A plain write, since the whole folder is moved into place afterwards."""
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
