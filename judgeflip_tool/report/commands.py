"""A run's own audit as a command to paste, with something changed."""

import re
from pathlib import Path
from typing import Any

from judgeflip_tool.report.run_folder import is_part
from judgeflip_utils.files import fingerprint
from judgeflip_utils.options import OPTION_BACKENDS, command
from judgeflip_utils.runs.analysis import Analysis

# Stored runs may name these packs, which the search replaced. Their folders still hold them.
_FORMER_PACKS = ("thorough", "stacked", "held-out-and-stacked", "retest")
_TRIAL = re.compile(r"repairs/[^/]+/(?:retuned|passages|sentences|rubric|both)\b")


class Commands:
    """Commands about one judge of a run."""

    def __init__(self, run: Analysis, judge: str, folder: Path | None) -> None:
        self.run = run
        self.judge = judge
        self.entry = run.judges.get(judge)
        self.folder = str(folder or "RUN")
        self.spec = self._spec(judge)
        names = list(run.decisions)
        number = f"{names.index(judge) + 1}-" if len(names) > 1 else ""
        name = re.sub(r"[^A-Za-z0-9]+", "-", judge.rpartition("/")[2]).strip("-")[:40] or "judge"
        parent = f"{folder}-repairs" if folder and folder.name else "repairs"
        self.repairs = f"{parent}/{number}{name}"  # the folder for this judge's trials
        # Each trial's folder lies among the repairs of the one before.
        self.repairs_tried = len(_TRIAL.findall(Path(self.folder).absolute().as_posix()))
        self.study = folder.parent if folder and is_part(folder) else None
        self.beside = f"{folder}-{number}{name}"  # Inside a study, so that it shares the store.

    def look(self) -> str:
        return command("try", {"judge": self.spec} | self._options_of(self.judge))

    def again(self, **changes: Any) -> str:
        """The run's own audit, with something changed. A change to None drops that option."""
        if self.study is None:
            return self._audit(list(self.run.judges), changes)
        # Only the study changes its parts. Any other audit goes beside them.
        if changes.keys() <= {"fresh", "reuse"}:
            judge = self.entry.spec if self.entry else None
            return command("study", {"judge": judge, "out": str(self.study)} | changes)
        return self._audit([self.judge], {"out": self.beside} | changes)

    def further(self, **changes: Any) -> str:
        """The audit with more evidence, and with all the forms that a pass would then need."""
        is_few = self.run.settings.wrappers in ("paper", "none")
        wordings = {"wrappers": "wordings"} if is_few else {}
        changes = {"search": True} | wordings | changes
        # The run's own folder spares the calls already made, unless it would ask for them again.
        entry = self.entry
        is_asked_again = entry and (entry.unversioned or (entry.hosted and self.run.gate))
        if is_asked_again or len(self.run.judges) > 1:
            return self._audit([self.judge], {"out": self.beside} | changes)
        return self.again(**changes)

    def trial(self, name: str, spec: str, **changes: Any) -> str:
        """A repair's audit, in a folder of its own. It is a gate, so one that mends nothing fails.

        The repair meets all that the judge met, wordings that are new to it, and its own search.
        """
        gate: dict[str, Any] = {"search": True}
        if self.run.evidence[self.judge].accuracy["balanced_accuracy"] >= 0:  # A gate needs labels.
            gate["fail_above"] = self.run.settings.limit_of_flips * 100
        out = f"{self.repairs}/{name}"
        test = {"judge": spec, "wrappers": [self.folder, "wordings"], "out": out}
        return self._audit([self.judge], gate | test | changes)

    def retune(self, cut: float) -> tuple[str, str]:
        """The command that retunes the judge, and the judge file that it writes."""
        # A judge file's paths are relative to it, so it goes in the folder where the audit ran.
        # Its name depends on what it holds, so that no command audits another run's threshold.
        held = fingerprint([cut, self.spec, self._options_of(self.judge)], 6)
        file = f"{Path(self.repairs).name}-retuned-{held}.toml"
        return command("retune", {"judge": self.judge, "out": file}, self.folder), file

    def _audit(self, judges: list[str], changes: dict[str, Any]) -> str:
        settings = self.run.settings
        replies = self.run.record.replies
        options: dict[str, Any] = {
            "judge": list(map(self._spec, judges)) or "YOUR_JUDGE",
            "replies": replies.sources if replies and replies.sources else "YOUR_REPLIES",
            "wrappers": settings.model_dump()["wrappers"] or self.folder,
        }
        if str(settings.wrappers).partition(":")[0] in _FORMER_PACKS:
            options["wrappers"] = self.folder
        for judge in judges:
            options |= self._options_of(judge)
        options |= settings.model_dump(exclude={"wrappers", "fresh", "reuse", *OPTION_BACKENDS})
        options |= {"out": self.folder} | changes
        # The paper's pack is the default, but not in a gate or for replies in another language.
        is_default = not options["fail_above"] and not (replies and replies.uncovered)
        if options["wrappers"] == "paper" and is_default:
            del options["wrappers"]
        return command("audit", options)

    def _spec(self, judge: str) -> str:
        entry = self.run.judges.get(judge)
        return entry.spec if entry and entry.spec else "YOUR_JUDGE"

    def _options_of(self, judge: str) -> dict[str, Any]:
        """Those of the audit's options that reached this judge."""
        entry = self.run.judges.get(judge)
        if entry is None:
            return {}
        return self.run.settings.model_dump(include=set(entry.setup.options)) | entry.own_options
