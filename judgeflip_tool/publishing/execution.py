"""Executing one notebook with papermill, in a kernel of our own."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from judgeflip_tool.publishing.contents import is_private, is_solution
from judgeflip_utils.book import BUILDING

KERNEL = "judgeflip-book"
_FOLDED_SOLUTION = {
    "mystnb": {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"},
    "collapsed": True,  # For whoever downloads the notebook.
}
# A build starts some twenty processes, and this saves each of them seconds.
_QUICK_START = """
import atexit, gc, sys
# The user's files must not shadow what starts up.
sys.path = [folder for folder in sys.path if folder]
gc.set_threshold(200_000)  # Imports make many objects and little garbage.
atexit.register(gc.freeze)  # Spares a last search for garbage.
sys.modules["rfc3987_syntax"] = None  # jsonschema can do without this slow import.
"""


def python_command(code: str) -> list[str]:
    return [sys.executable, "-c", _QUICK_START + code]


def describe_kernel(folder: Path, book: Path) -> None:
    """The user's "python3" kernel may belong to another environment, so we describe this one."""
    argv = python_command("from ipykernel.kernelapp import launch_new_instance as run; run()")
    argv += ["-f", "{connection_file}", "--log-level=CRITICAL"]
    argv += ["--HistoryManager.hist_file=:memory:"]
    spec = {"argv": argv, "display_name": "Python 3", "language": "python"}
    file = folder / "kernels" / KERNEL / "kernel.json"
    file.parent.mkdir(parents=True)
    # Jupyter expands a $ in these values.
    file.write_text(json.dumps(spec | {"env": {BUILDING: str(book).replace("$", "$$")}}))


@contextmanager
def own_kernel(folder: Path) -> Iterator[None]:
    """Let papermill find our kernel."""
    describe_kernel(folder, Path.cwd())
    before = os.environ.get("JUPYTER_PATH", "")
    os.environ["JUPYTER_PATH"] = str(folder)
    try:
        yield
    finally:
        os.environ["JUPYTER_PATH"] = before


def execute(name: str, sources: Path, staging: Path, parameters: dict[str, Any]) -> str:
    """Execute a notebook's copy in `staging`, in place. Returns what went wrong, if anything.

    It runs in its folder among the sources, so that paths and imports are as in JupyterLab.
    """
    path = staging / name
    try:
        notebook = papermill.execute_notebook(
            path,
            None,
            parameters,
            kernel_name=KERNEL,
            language="python",
            progress_bar=False,
            cwd=(sources / name).parent,
            # Judging may take hours, so its progress and warnings go to the terminal.
            stderr_file=sys.stderr if parameters.get("judge") else None,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        return f"{name}, cell {error.cell_index + 1}: {cause}"
    except DeadKernelError:
        return (
            f"{name}: its kernel died. The usual cause is too little memory, as for a large model."
        )
    _tidy(notebook)
    nbformat.write(notebook, path)
    return ""


def _tidy(notebook: Any) -> None:
    """The book prints its notebooks and offers them for download, so nothing private may stay."""
    notebook.cells = [cell for cell in notebook.cells if not is_private(cell)]
    for part in (notebook, *notebook.cells):
        part.metadata.pop("papermill", None)
        part.metadata.pop("execution", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        if is_solution(cell):
            cell.metadata.update(_FOLDED_SOLUTION, tags=["solution", "hide-cell"])
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook.metadata.kernelspec = kernel
