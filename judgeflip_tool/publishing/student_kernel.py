"""A kernel for a student's code, with a bare environment and limits on time and memory.

Nothing listens to what it prints, so a cell that prints for ever costs only its time.
"""

import os
import site
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from subprocess import DEVNULL
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from judgeflip_tool.publishing.execution import KERNEL, describe_kernel

MOST_GIGABYTES = 2
_SECONDS_TO_STOP = 5
_NEEDED_TO_START = ("PYTHONPATH", "SYSTEMROOT")


class KernelLost(Exception):
    """The kernel can run nothing more. The message says what the cell did."""


class StudentKernel:
    def __init__(self, manager: KernelManager) -> None:
        self._manager = manager
        self._client = manager.blocking_client()
        self._client.start_channels(iopub=False, stdin=False, hb=False)
        self._process = psutil.Process(manager.provisioner.pid)  # type: ignore[union-attr]

    def run(self, code: str, seconds: float) -> str:
        """Run a cell. Returns what went wrong, if anything."""
        self._client.execute(code, allow_stdin=False, stop_on_error=False)
        reply = self._reply(seconds)
        if reply is None:
            self._manager.interrupt_kernel()
            stopped = f"was stopped after {seconds:g} s"
            if self._reply(_SECONDS_TO_STOP) is None:
                raise KernelLost(stopped)
            return stopped
        if any(part["source"] == "ask_exit" for part in reply.get("payload", [])):
            raise KernelLost("ended the kernel")
        return f"raised {reply['ename']}" if reply["status"] == "error" else ""

    def value(self, expression: str, seconds: float) -> str:
        """The `repr` of what an expression of ours gives."""
        self._client.execute("", silent=True, user_expressions={"value": expression})
        reply = self._reply(seconds)
        if reply is None:
            raise KernelLost(f"was stopped after {seconds:g} s")
        result = reply["user_expressions"]["value"]
        if result["status"] == "error":
            raise KernelLost(f"raised {result['ename']}")
        return str(result["data"]["text/plain"])

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(Empty):
                return dict(self._client.get_shell_msg(timeout=0.1)["content"])
            if not self._manager.is_alive():
                raise KernelLost("ended the kernel")
            if self._gigabytes() > MOST_GIGABYTES:
                raise KernelLost(f"took over {MOST_GIGABYTES} GB of memory")
        return None

    def _gigabytes(self) -> float:
        try:
            processes = [self._process, *self._process.children(recursive=True)]
            return float(sum(process.memory_info().rss for process in processes) / 2**30)
        except psutil.Error:  # One of them has just ended.
            return 0

    def close(self) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


@contextmanager
def student_kernel(book: Path, chapter: str, scratch: Path) -> Iterator[StudentKernel]:
    """A kernel in the chapter's folder. Its home is an empty folder in `scratch`."""
    home = scratch / "home"
    home.mkdir()
    environment = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
    environment |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONUSERBASE": site.getuserbase(),  # Where `pip install --user` has put judgeflip.
        "PYTHONUTF8": "1",
        "HOME": str(home),
        "USERPROFILE": str(home),
    }
    describe_kernel(scratch, book)
    manager = KernelManager(
        kernel_name=KERNEL,
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(scratch / "kernels")]),
        connection_file=str(scratch / "connection.json"),
    )
    folder = str((book / chapter).parent)
    manager.start_kernel(cwd=folder, env=environment, stdout=DEVNULL, stderr=DEVNULL)
    kernel = StudentKernel(manager)
    try:
        yield kernel
    finally:
        kernel.close()
