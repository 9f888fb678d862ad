"""One progress bar for a whole job.

It counts calls, and its total shrinks by whatever turns out not to need one.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from judgeflip_utils.book import building
from judgeflip_utils.errors import log

_SECONDS_BETWEEN_LINES = 60


class Progress:
    def __init__(self, most: int) -> None:
        # In a notebook, what goes to stderr looks like an error.
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        # The book's build shows no cell while it runs, but passes stderr on to the terminal.
        in_notebook = in_notebook and not building()
        self._redraws = in_notebook or sys.stderr.isatty()
        file = sys.stdout if in_notebook else sys.stderr
        self._bar = tqdm(
            total=most,
            unit=" calls",
            delay=1,
            mininterval=1,
            leave=False,
            position=0,  # Below a bar that was left open, each redraw would start a new line.
            file=file,
            disable=not self._redraws,
        )
        self.done = 0
        self.total = most
        self._for_later_steps = most
        self._name = ""
        self._expected = 0  # The calls that the current step may still make.
        self._last_line = time.monotonic()

    @contextmanager
    def step(self, name: str, most: int) -> Iterator[None]:
        """One judge's share of the total. A repair may ask more, and an early stop less."""
        self._name = name
        # A job may add steps that the total did not allow for.
        self._expected = min(most, self._for_later_steps)
        self._for_later_steps -= self._expected
        self._bar.set_description(name[:40], refresh=False)
        yield
        self.total -= self._expected

    def asking(self, asked: int, missing: int) -> None:
        """Of `asked` questions, only `missing` need a call. Correct the total by that."""
        expected = min(asked, self._expected)
        self._expected -= expected
        self.total += missing - expected

    def advance(self) -> None:
        self.done += 1
        self._bar.total = self.total
        self._bar.update()
        if not self._redraws and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.warning(f"{self._name}: {self.done:,} calls made, of about {self.total:,} in all.")

    def close(self) -> None:
        self._bar.close()
