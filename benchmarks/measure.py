"""Run one contender in a process of its own, so that its time and peak memory are its own."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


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
