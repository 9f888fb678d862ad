"""Run one contender in a process of its own, so that its time and peak memory are its own."""

import json
import multiprocessing
import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

TURN_SECONDS = 1


def processor() -> str:
    """The CPU's name, which belongs beside every timing."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    named = re.search(r"model name\s*: (.*)", info)
    features = [
        name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if f" {name} " in info
    ]
    name = named[1] if named else platform.processor()
    return f"{name}, {os.cpu_count()} cores ({', '.join(features)})"


def in_own_process(*arguments: object) -> dict[str, Any]:
    """Seconds, peak megabytes, and whatever the process printed as JSON on its last line."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )
    last = process.stdout.read().strip().rpartition("\n")[2]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    measured = {"seconds": time.perf_counter() - started, "peak_mb": usage.ru_maxrss / 1024}
    return measured | (json.loads(last) if last.startswith("{") else {})


def taking_turns(jobs: Sequence[Callable[[], dict[str, Any]]]) -> list[dict[str, Any]]:
    """Run each job in a forked process, a second at a time.

    That way, all meet the same swings in a machine's speed. Each job returns `started` and `ended`
    from time.monotonic(). Its `seconds` are the time that its own turns took between those.
    """
    forking = multiprocessing.get_context("fork")
    running = {}
    results = {}
    turns: list[list[tuple[float, float]]] = [[] for _ in jobs]
    try:
        for number, job in enumerate(jobs):
            receiver, sender = forking.Pipe(duplex=False)
            process = forking.Process(
                target=lambda job, sender: sender.send(job()), args=(job, sender)
            )
            process.start()
            os.kill(process.pid, signal.SIGSTOP)
            sender.close()  # So that a job that fails ends the wait for it.
            running[number] = process, receiver
        while running:
            for number, (process, receiver) in list(running.items()):
                began = time.monotonic()
                os.kill(process.pid, signal.SIGCONT)
                if receiver.poll(TURN_SECONDS):
                    results[number] = receiver.recv()
                    running.pop(number)
                    process.join()
                else:
                    os.kill(process.pid, signal.SIGSTOP)
                turns[number].append((began, time.monotonic()))
    finally:
        for process, _ in running.values():
            process.kill()
    for number, result in results.items():
        overlaps = [
            min(end, result["ended"]) - max(start, result["started"])
            for start, end in turns[number]
        ]
        result["seconds"] = sum(seconds for seconds in overlaps if seconds > 0)
    return [results[number] for number in range(len(jobs))]
