"""Many calls at once.

Threads rather than an event loop, so that it also works inside a Jupyter kernel.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from judgeflip_tool.judges.session import POLL_SECONDS

Result = TypeVar("Result")


def run_concurrently(
    work: Callable[[int], None], count: int, workers: int, stop: threading.Event
) -> None:
    """Call `work` with each index, until `stop` is set.

    The calls in flight are paid for, so they are awaited. Only a KeyboardInterrupt leaves without
    them.
    """
    indices = iter(range(count))
    lock = threading.Lock()
    failures: list[BaseException] = []

    def worker(finished: threading.Event) -> None:
        try:
            while True:
                with lock:
                    index = next(indices, None)
                if index is None or stop.is_set():
                    return
                work(index)
        except BaseException as error:
            failures.append(error)
            stop.set()
        finally:
            finished.set()

    # Events, because Thread.join cannot be trusted after an interrupt has broken into it.
    endings = [threading.Event() for _ in range(min(workers, count))]
    try:
        for ending in endings:
            threading.Thread(target=worker, args=[ending], daemon=True).start()
        for ending in endings:
            while not ending.wait(POLL_SECONDS):
                pass
    except KeyboardInterrupt:
        stop.set()
        raise
    if failures:
        raise failures[0]


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """Raise TimeoutError after `seconds` in all.

    A socket's own timeout starts again with every byte.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
