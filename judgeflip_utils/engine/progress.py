"""One progress bar for each judge, though its texts are asked a piece at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


class Progress:
    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}
        self._ahead: Counter[str] = Counter()

    @contextmanager
    def expecting(self, names: Iterable[str], count: int) -> Iterator[None]:
        """Each of these judges is about to be asked for so many verdicts, some of which may be in the store."""
        self._ahead = Counter(dict.fromkeys(names, count))
        try:
            yield
        finally:
            self._ahead.clear()
            for name in list(self._bars):
                self._bars.pop(name).close()

    @contextmanager
    def piece(self, name: str, asked: int, missing: int) -> Iterator[Callable[[], object]]:
        """Yields what to call at each new verdict."""
        self._ahead[name] = max(0, self._ahead[name] - asked)
        if not missing:
            yield lambda: None
            return
        if name not in self._bars:
            self._bars[name] = tqdm(desc=name[:40], unit=" verdicts", delay=1, mininterval=1)
        bar = self._bars[name]
        bar.total = bar.n + missing + self._ahead[name]
        try:
            yield bar.update
        finally:
            if not self._ahead[name]:
                self._bars.pop(name).close()
