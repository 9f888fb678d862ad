"""The book: execute the notebooks with papermill, then let Jupyter Book typeset them."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
import vl_convert
from nbclient.exceptions import DeadKernelError

from judgeflip_tool.publishing.contents import (
    all_notebooks,
    book_sources,
    is_solution,
    listed_notebooks,
    parameters_of,
    source_files,
)
from judgeflip_tool.publishing.pages import finish_pages
from judgeflip_tool.report.folders import replacing_ours, write_files
from judgeflip_utils.book import BUILDING
from judgeflip_utils.book.data import located
from judgeflip_utils.errors import InputError, log, unknown

KERNEL = "judgeflip-book"
_FOLDED_SOLUTION = {
    "mystnb": {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"},
    "collapsed": True,  # For whoever downloads the notebook.
}
MANIFEST = ".judgeflip-files.json"
# A build starts some twenty processes, and this saves each of them seconds.
_QUICK_START = """
import atexit, gc, sys
sys.path = [folder for folder in sys.path if folder]  # The user's files must not shadow what starts up.
gc.set_threshold(200_000)  # Imports make many objects and little garbage.
atexit.register(gc.freeze)  # Spares a last search for garbage.
sys.modules["rfc3987_syntax"] = None  # jsonschema can do without this slow import, which JupyterLab installs.
"""


def notebook_parameters(sources: Path) -> dict[str, dict[str, Any]]:
    """The parameters and defaults of each notebook that _toc.yml lists, by its path from notebooks/."""
    return {
        name.removeprefix("notebooks/"): parameters_of(sources / name)
        for name in listed_notebooks(sources)
    }


def checked_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """papermill only warns of a mistyped name. A value takes the type of its default."""
    defaults = {
        name: value
        for own in notebook_parameters(book_sources()).values()
        for name, value in own.items()
    }
    checked = {}
    for name, value in given.items():
        if name not in defaults:
            raise unknown("notebook parameter", name, defaults)
        kind = type(defaults[name])
        try:
            text = str(value).lower() if kind is bool else str(value)
            checked[name] = text if kind is str else kind(json.loads(text))
        except (ValueError, TypeError):
            raise InputError(
                f"The notebook parameter {name} takes a value like {defaults[name]!r}, not {value!r}."
            ) from None
    return checked


def check_destination(out: Path) -> None:
    """Before a build is waited for. Beside a book, `html` may hold the user's own files, such as CNAME and .git."""
    html = out / "html"
    if html.is_file() or (not (html / MANIFEST).exists() and any(html.glob("*.html"))):
        raise InputError(
            f"{html} holds pages that would be replaced. Delete them, or choose another --out."
        )


def build_book(out: str | Path = "_build", **parameters: Any) -> Path:
    """Build `out`/html and return its first page. Each notebook is given those of `parameters` that it declares."""
    out, sources, parameters = (
        Path(out).expanduser().resolve(),
        book_sources(),
        checked_parameters(parameters),
    )
    check_destination(out)
    # The notebooks do not run in this folder, so they need whole paths.
    parameters |= {
        name: located(path) for name, path in parameters.items() if name.endswith("_dir") and path
    }
    notebooks = listed_notebooks(sources)
    if left_out := [name for name in all_notebooks(sources) if name not in notebooks]:
        log.warning(f"Left out, since _toc.yml does not list them: {', '.join(left_out)}")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".staging-") as temporary:
        staging = Path(temporary, "book")
        write_files(
            staging,
            {
                name: (sources / name).read_bytes()
                for name in source_files(sources)
                if name not in left_out
            },
        )
        with own_kernel(Path(temporary)), ProcessPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            jobs = [pool.submit(_execute, sources, name, staging, parameters) for name in notebooks]
            for job in jobs:
                if failure := job.result():
                    pool.shutdown(cancel_futures=True)
                    raise InputError(failure)
        # Inside a function, or its names collide with those of Sphinx's scripts.
        bundle = f"(function () {{{vl_convert.javascript_bundle()}\n}})();"  # type: ignore[call-arg]
        (staging / "book" / "_static" / "vega.js").write_text(bundle, encoding="utf-8")
        _typeset(staging)
        finish_pages(staging / "_build" / "html")
        with replacing_ours(out / "html", MANIFEST) as pages:
            shutil.copytree(staging / "_build" / "html", pages, dirs_exist_ok=True)
    return out / "html" / "index.html"


def _python(code: str) -> list[str]:
    return [sys.executable, "-c", _QUICK_START + code]


@contextmanager
def own_kernel(folder: Path) -> Iterator[None]:
    """The user's "python3" kernel may belong to another environment, so describe this one for our own use."""
    spec = folder / "kernels" / KERNEL / "kernel.json"
    spec.parent.mkdir(parents=True)
    argv = _python("from ipykernel.kernelapp import launch_new_instance; launch_new_instance()")
    argv += [
        "-f",
        "{connection_file}",
        "--log-level=CRITICAL",
        "--HistoryManager.hist_file=:memory:",
    ]
    spec.write_text(
        json.dumps(
            {"argv": argv, "display_name": "Python 3", "language": "python", "env": {BUILDING: "1"}}
        )
    )
    before = os.environ.get("JUPYTER_PATH", "")
    os.environ["JUPYTER_PATH"] = str(folder)
    try:
        yield
    finally:
        os.environ["JUPYTER_PATH"] = before


def _execute(sources: Path, name: str, staging: Path, parameters: dict[str, Any]) -> str:
    """Execute a notebook into `staging`. Returns what went wrong, if anything."""
    path, home = staging / name, (sources / name).parent
    own = {key: parameters[key] for key in parameters_of(path).keys() & parameters}
    try:
        # In its own folder, as in JupyterLab, so that paths and imports mean the same in both.
        notebook = papermill.execute_notebook(
            path, None, own, kernel_name=KERNEL, language="python", progress_bar=False, cwd=home
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        return f"{name}, cell {error.cell_index + 1}: {cause}"
    except DeadKernelError:
        return (
            f"{name}: its kernel died. The usual cause is too little memory, as for a large model."
        )
    # The book offers its notebooks for download, so the builder's paths must not stay in them.
    notebook.cells = [
        cell
        for cell in notebook.cells
        if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for part in (notebook, *notebook.cells):
        part.metadata.pop("papermill", None)
        part.metadata.pop("execution", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        if is_solution(cell):
            cell.metadata.update(_FOLDED_SOLUTION, tags=["solution", "hide-cell"])
    notebook.metadata.kernelspec = {
        "name": "python3",
        "display_name": "Python 3",
        "language": "python",
    }
    nbformat.write(notebook, path)
    return ""


def _typeset(staging: Path) -> None:
    command = [*_python("from jupyter_book.cli.main import main; main()"), "build", str(staging)]
    built = subprocess.run(
        [*command, "-W", "-n", "--keep-going", "-q"], capture_output=True, text=True, check=False
    )
    if built.returncode:
        said = built.stderr.partition("Traceback")[0].strip() or built.stderr.strip()[-2000:]
        said = re.sub(r"\x1b\[[\d;]*m", "", said)  # Its colours.
        raise InputError(
            f"Jupyter Book found faults in the sources: {said.replace(str(staging) + os.sep, '')}"
        )
