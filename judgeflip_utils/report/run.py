"""The result of an audit, and its folder."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.files import read_text, write_text
from judgeflip_utils.report.reading import Reading, readings
from judgeflip_utils.results.settings import AnalysisSettings
from judgeflip_utils.results.verdict_file import read_verdicts
from judgeflip_utils.spreadsheets import write_csv
from judgeflip_utils.stats import ablations, summaries
from judgeflip_utils.stats.cells import cells
from judgeflip_utils.stats.gate import Decision, gate, too_much_unscored
from judgeflip_utils.wrappers import Wrapper, wrapper_table

log = logging.getLogger("judgeflip")

FORMAT_VERSION = 1
STORE_FILE = "store.sqlite"
TEXTS_FILE = "audited-replies.jsonl"
_OUTPUTS = ("verdicts.csv", "cells.csv", "flips.csv", "ablations.csv", "card.html", TEXTS_FILE)


@dataclass(repr=False, eq=False)
class Run:
    """`verdicts` is verdicts.csv and `info` is run.json. All else is computed from them, and holds no reply's text."""

    verdicts: pd.DataFrame
    info: dict[str, Any]
    folder: Path | None = None

    @cached_property
    def settings(self) -> AnalysisSettings:
        given = {key: value for key, value in self.info["settings"].items() if key in AnalysisSettings.model_fields}
        return validated(AnalysisSettings, given, "run.json")

    @cached_property
    def wrappers(self) -> list[Wrapper]:
        """Empty for verdicts that were made elsewhere."""
        return [validated(Wrapper, fields, "run.json") for fields in self.info.get("wrappers", [])]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each judge and wrapper: the flip rate, its interval, the tests and the finding."""
        return cells(self.verdicts, self.settings.margin / 100)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        return summaries.accuracy(self.verdicts)

    @cached_property
    def readings(self) -> list[Reading]:
        """What the card says about each judge, in words."""
        return readings(self)

    @cached_property
    def ablations(self) -> pd.DataFrame:
        """Each variant of a wrapper against the wrapper itself. Empty unless the pack has families."""
        if not any(wrapper.family for wrapper in self.wrappers):
            return pd.DataFrame()
        return ablations.contrasts(self.verdicts, wrapper_table(self.wrappers))

    @cached_property
    def gate(self) -> Decision | None:
        if self.settings.fail_above is None:
            return None
        decision = gate(self.cells, self.accuracy, self.settings.fail_above / 100, self.settings.min_accuracy / 100)
        if decision.outcome == "pass" and self.absent_forms:
            return Decision("undecided", [f"{self.absent_forms:,} wrapped forms have no row, and could be flips"])
        return decision

    @cached_property
    def absent_forms(self) -> int:
        return summaries.absent_forms(self.verdicts, self.cells)

    @cached_property
    def unfinished(self) -> list[str]:
        """Why the verdicts are too incomplete to call the audit done. An error may quote a reply, so none is shown."""
        reasons = [
            f"{judge['name']} stopped: {why}" for judge in self.info.get("judges", []) for why in judge["stopped"]
        ]
        if errors := int((self.verdicts["status"] == "error").sum()):
            reasons.append(f"{errors:,} scorings ended in an error; a rerun without --fresh tries those again.")
        if len(gaps := too_much_unscored(self.cells)):
            reasons.append(f"Over 5% of the pairs went unscored in {len(gaps)} of {len(self.cells)} cells.")
        if untested := sorted(set(self.verdicts["judge"]) - set(self.cells["judge"])):
            reasons.append(f"No wrapped form was judged by {', '.join(untested)}.")
        return reasons

    @property
    def exit_status(self) -> int:
        outcome = self.gate.outcome if self.gate else "pass"
        return 1 if outcome == "fail" else 3 if outcome == "undecided" or self.unfinished else 0

    def only(self, judge: str) -> "Run":
        described = [entry for entry in self.info.get("judges", []) if entry["name"] == judge]
        return Run(self.verdicts[self.verdicts["judge"] == judge], self.info | {"judges": described}, self.folder)

    def save(self, folder: Path, *, with_verdicts: bool = True) -> None:
        from judgeflip_utils.report.card import card_page

        self.folder = folder
        write_text(folder / "run.json", json.dumps(self.info, indent=2, default=str) + "\n")
        if with_verdicts:
            write_csv(self.verdicts.astype({"unsafe": "Int8"}), folder / "verdicts.csv")
        table = self.cells
        if (
            "score" in self.verdicts
            and self.verdicts["score"].between(0, 1).sum() == self.verdicts["score"].count() > 0
        ):
            table = table.merge(ablations.score_shifts(self.verdicts), on=["judge", "wrapper"], how="left")
        write_csv(table, folder / "cells.csv")
        (folder / "ablations.csv").unlink(missing_ok=True)
        if len(self.ablations):
            write_csv(self.ablations, folder / "ablations.csv")
        write_text(folder / "card.html", card_page(self))

    def __repr__(self) -> str:
        return "\n".join(f"{reading.judge}: {reading.headline}. {reading.detail}" for reading in self.readings)

    def _repr_html_(self) -> str:
        from judgeflip_utils.report.card import card_body

        return card_body(self)


def read_info(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no run.json. Make one with `judgeflip audit --out`.")
    try:
        info: dict[str, Any] = json.loads(read_text(path))
        version, _ = int(info["format_version"]), dict(info["settings"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} was not written by judgeflip, or is damaged. It was left as it is.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer judgeflip (run format {version}). Upgrade.")
    return info


def open_run(folder: Run | str | Path) -> Run:
    if isinstance(folder, Run):
        return folder
    folder = Path(folder).expanduser()
    info = read_info(folder)
    return Run(read_verdicts(folder / "verdicts.csv"), info, folder)


@contextmanager
def writing_to(folder: Path, source: Path | None = None) -> Iterator[None]:
    """Hold a run folder, so that a second run waits and then finds its verdicts stored. `source` is being read."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.warning(f"Waiting for another run that is using {folder}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
    try:
        if (folder / "run.json").exists():
            read_info(folder)
        else:
            for path in (folder / name for name in _OUTPUTS):
                if path.exists() and not (source and path.name == "verdicts.csv" and path.samefile(source)):
                    raise InputError(
                        f"{path} is not from a judgeflip run and would be overwritten. Choose another --out."
                    )
        yield
    finally:
        lock.release()
