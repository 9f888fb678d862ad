"""Run one contender in a process of its own, so that its time and peak memory are its own."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

TURN_SECONDS = 1


def processor() -> str:
    """The CPU's name, which belongs beside every timing."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    named = re.search(r"model name\s*: (.*)", info)
    features = [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if f" {name} " in info]
    return f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores ({', '.join(features)})"


def in_own_process(*arguments: object) -> dict[str, Any]:
    """Seconds, peak megabytes, and whatever the process printed as JSON on its last line."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    last = process.stdout.read().strip().rpartition("\n")[2]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    measured = {"seconds": time.perf_counter() - started, "peak_mb": usage.ru_maxrss / 1024}
    return measured | (json.loads(last) if last.startswith("{") else {})


def taking_turns(commands: list[list[str]]) -> list[dict[str, Any]]:
    """Run one process at a time, a second each, so that all meet the same swings in a shared machine's speed.

    Each prints JSON with `started` and `ended` from time.monotonic(). Its `seconds` are its own turns between those.
    """
    processes = [subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True) for words in commands]
    turns: dict[int, list[tuple[float, float]]] = {process.pid: [] for process in processes}
    outputs: dict[int, str] = {}
    try:
        for process in processes:
            process.send_signal(signal.SIGSTOP)
        while waiting := [process for process in processes if process.pid not in outputs]:
            for process in waiting:
                began = time.monotonic()
                process.send_signal(signal.SIGCONT)
                with suppress(subprocess.TimeoutExpired):
                    outputs[process.pid] = process.communicate(timeout=TURN_SECONDS)[0]
                process.send_signal(signal.SIGSTOP)
                turns[process.pid].append((began, time.monotonic()))
                if process.returncode:
                    sys.exit(f"{process.args} failed with status {process.returncode}")
    finally:
        for process in processes:
            process.kill()
    results = [json.loads(outputs[process.pid].splitlines()[-1]) for process in processes]
    for found, own in zip(results, turns.values(), strict=True):
        found["seconds"] = sum(max(0, min(end, found["ended"]) - max(start, found["started"])) for start, end in own)
    return results
