"""Packs that follow each other through a model, each on its own share of a CPU's cores.

Cores that split one small step spend much of their time waiting for each other. A pack needs only the keys that the
pack before it left in the same layer, so it can start as soon as that one is a layer ahead.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from threading import Event, Lock
from typing import TypeVar

import torch

from judgeflip_utils.judges.local.products import NumpyLinear, fastest_linear

Job = TypeVar("Job")
Result = TypeVar("Result")


def lane_count(device: torch.device, precision: torch.dtype) -> int:
    """Only OpenMP lets a thread choose its own number of cores, and NumPy's products always take them all."""
    divisible = device.type == "cpu" and torch.backends.openmp.is_available() and torch.get_num_threads() % 2 == 0
    return 2 if divisible and fastest_linear(precision) is not NumpyLinear else 1


def in_lanes(
    work: Callable[[Job, Callable[[], None]], Result], jobs: Iterable[Job], stages: int, lanes: int
) -> Iterator[Result]:
    """Yield `work(job, advance)` for each job in order. The work calls `advance` to go on to its next stage.

    A stage holds one job at a time, and no job overtakes another, so what belongs to a stage needs no other guard.
    """
    if lanes == 1:
        yield from (work(job, lambda: None) for job in jobs)
        return
    locks, stopped, cores = [Lock() for _ in range(stages)], Event(), torch.get_num_threads()

    def run(job: Job) -> Result:
        stage = 0

        def advance() -> None:
            nonlocal stage
            if stopped.is_set():
                raise CancelledError
            locks[stage + 1].acquire()
            locks[stage].release()
            stage += 1

        try:
            return work(job, advance)
        finally:
            locks[stage].release()

    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(lanes, initializer=_take_cores, initargs=(cores // lanes,))
    try:
        for job in jobs:
            locks[0].acquire()  # Taken here, so that the jobs enter in order.
            running.append(pool.submit(run, job))
            if len(running) > lanes:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        stopped.set()
        pool.shutdown()
        torch.set_num_threads(cores)  # The lanes' choice also became the default for new threads.


def _take_cores(cores: int) -> None:
    torch.get_num_threads()  # A thread's first call applies the default, which would undo a choice made before it.
    torch.set_num_threads(cores)
