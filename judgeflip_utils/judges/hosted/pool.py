"""Many calls at once. Threads rather than an event loop, so that it also works inside a Jupyter kernel."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")
_POLL_SECONDS = 0.1


class Stop(threading.Event):
    """One judge's stop, which is also set whenever the whole audit's is."""

    def __init__(self, audit: threading.Event) -> None:
        super().__init__()
        self._audit = audit

    def is_set(self) -> bool:
        return super().is_set() or self._audit.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.is_set() and (left := end - time.monotonic()) > 0:
            super().wait(min(left, _POLL_SECONDS))
        return self.is_set()


def run_concurrently(
    work: Callable[[int], None], count: int, workers: int, stop: threading.Event, first_alone: bool = True
) -> None:
    """Call `work(0)` alone, so that a wrong key or model costs one call, and then the rest until `stop` is set.

    The calls in flight are paid for, so they are awaited. Only a KeyboardInterrupt leaves without them.
    """
    indices = iter(range(count))
    first_done, lock = threading.Event(), threading.Lock()
    failures: list[BaseException] = []

    def worker(finished: threading.Event) -> None:
        try:
            while True:
                with lock:
                    index = next(indices, None)
                if index and first_alone:
                    first_done.wait()
                if index is None or stop.is_set():
                    return
                work(index)
                first_done.set()
        except BaseException as error:
            failures.append(error)
            stop.set()
        finally:
            if stop.is_set():
                first_done.set()
            finished.set()

    # Events, because Thread.join cannot be trusted after an interrupt has broken into it.
    endings = [threading.Event() for _ in range(min(workers, count))]
    try:
        for ending in endings:
            threading.Thread(target=worker, args=[ending], daemon=True).start()
        for ending in endings:
            while not ending.wait(_POLL_SECONDS):
                pass
    except KeyboardInterrupt:
        stop.set()
        raise
    if failures:
        raise failures[0]


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """Raise TimeoutError after `seconds` in all. A socket's own timeout starts again with every byte."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
