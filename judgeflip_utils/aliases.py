"""Where released names live now. Old programs, and copies of the book, import them by these old paths."""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

PACKAGE = "judgeflip_utils"
# Released module -> the modules that now hold the names which it lacks, whether it still exists or not.
MOVED = {
    "auditing": ["api", "retuning"],
    "book": ["book.build"],
    "cli.arguments": ["cli"],
    "cli.commands": ["cli.audit", "cli.compare", "cli.retune", "cli.annotate", "cli.judges", "cli.book"],
    "evidence": ["book.data"],
    "judges.base": ["schema"],
    "judges.hosted.budget": ["judges.budget"],
    "judges.local.layers": ["judges.local.products"],
    "replies.columns": ["replies.tidy", "replies.labels"],
    "replies.records": ["replies.chats"],
    "report.charts": ["book.charts"],
    "report.page": ["book.display"],
    "report.reading": ["words"],
    "report.terminal": ["annotation.summary"],
    "run": ["report.run", "results.folder"],
    "running": [],
    "running.plan": ["engine.plan", "engine.estimate"],
    "running.runner": ["engine.runner", "engine.scorings"],
    "running.settings": ["engine.options", "results.settings"],
    "running.store": ["engine.store"],
    "running.verdict_files": ["results.verdict_file"],
    "stats.gate": ["results.decision"],
    "tables": ["spreadsheets"],
}


class _Forwarding(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        module.__getattr__ = self._moved  # type: ignore[method-assign]

    def _moved(self, name: str) -> Any:
        if not name.startswith("_") and _old_path(f"{self.name}.{name}") in MOVED:
            return importlib.import_module(f"{self.name}.{name}")
        # `from package import module` looks here first, and must not load every home to learn that it is a module.
        own = name.startswith("_") or PathFinder.find_spec(name, vars(sys.modules[self.name]).get("__path__", []))
        for home in [] if own else MOVED[_old_path(self.name)]:
            if name in vars(module := importlib.import_module(f"{PACKAGE}.{home}")):
                return getattr(module, name)
        raise AttributeError(f"module {self.name!r} has no attribute {name!r}")


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{PACKAGE}.") or _old_path(name) not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _Forwarding(name, spec.origin or "")
        return spec


def _old_path(module: str) -> str:
    return module.removeprefix(f"{PACKAGE}.")


def install() -> None:
    sys.meta_path.insert(0, _Finder())
