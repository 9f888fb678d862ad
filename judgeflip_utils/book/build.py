"""The book: execute the notebooks with papermill, then let Jupyter Book typeset them."""

import ast
import json
import os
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

from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import SOURCES

PARTS = ("_config.yml", "_toc.yml", "notebooks", "book", "docs")
_OUR_MARK = "_static/judgeflip.css"
_KERNEL = "judgeflip-book"


def book_sources() -> Path:
    """A copy from `judgeflip init` in the current folder, or else the packaged one."""
    return Path.cwd() if Path("_toc.yml").is_file() and Path("book", _OUR_MARK).is_file() else SOURCES


def copy_sources(folder: str | Path, sources: Path = SOURCES) -> None:
    target = Path(folder).expanduser()
    if present := [part for part in PARTS if (target / part).exists()]:
        raise InputError(f"{target / present[0]} exists, and would be overwritten. Choose another folder.")
    target.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        if (sources / part).is_dir():
            shutil.copytree(sources / part, target / part, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        elif (sources / part).exists():
            shutil.copy(sources / part, target / part)


def notebook_parameters(sources: Path) -> dict[str, dict[str, Any]]:
    """Each notebook's parameters with their defaults."""
    found = {}
    for path in sorted((sources / "notebooks").glob("*.ipynb")):
        try:
            cells = [cell for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", [])]
            lines = [line for cell in cells for line in ast.parse(cell.source).body if isinstance(line, ast.Assign)]
            found[path.name] = {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}
        except (ValueError, SyntaxError, nbformat.ValidationError) as error:
            raise InputError(f"{path} is not a notebook whose parameters are plain values: {error}") from None
    return found


def checked_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """papermill only warns of a mistyped name. A value takes the type of its default."""
    defaults = {name: value for own in notebook_parameters(book_sources()).values() for name, value in own.items()}
    checked = {}
    for name, value in given.items():
        if name not in defaults:
            raise unknown("notebook parameter", name, defaults)
        try:
            checked[name] = (
                str(value) if isinstance(defaults[name], str) else type(defaults[name])(json.loads(str(value)))
            )
        except (ValueError, TypeError):
            raise InputError(
                f"The notebook parameter {name} takes a value like {defaults[name]!r}, not {value!r}."
            ) from None
    return checked


def check_destination(out: Path) -> None:
    html = out / "html"
    if html.exists() and not (html / _OUR_MARK).exists() and (html.is_file() or any(html.iterdir())):
        raise InputError(f"{html} is not a judgeflip book, and would be replaced. Choose another --out.")


def build_book(out: str | Path = "_build", **parameters: Any) -> Path:
    """Build `out`/html and return its first page. Each notebook is given those of `parameters` that it declares."""
    out, sources, parameters = Path(out).expanduser().resolve(), book_sources(), checked_parameters(parameters)
    check_destination(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".staging-") as temporary:
        staging = Path(temporary, "book")
        copy_sources(staging, sources)
        with _own_kernel(Path(temporary)), ProcessPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            jobs = [
                pool.submit(
                    _execute, staging / "notebooks" / name, {key: parameters[key] for key in own.keys() & parameters}
                )
                for name, own in notebook_parameters(sources).items()
            ]
            for job in jobs:
                if failure := job.result():
                    pool.shutdown(cancel_futures=True)
                    raise InputError(failure)
        # Inside a function, or its names collide with those of Sphinx's scripts.
        bundle = f"(function () {{{vl_convert.javascript_bundle()}\n}})();"  # type: ignore[call-arg]
        (staging / "book" / "_static" / "vega.js").write_text(bundle, encoding="utf-8")
        _typeset(staging)
        shutil.rmtree(out / "html", ignore_errors=True)
        (staging / "_build" / "html").rename(out / "html")
    return out / "html" / "index.html"


@contextmanager
def _own_kernel(folder: Path) -> Iterator[None]:
    """The user's "python3" kernel may belong to another environment, so describe this one for the build alone."""
    spec = folder / "kernels" / _KERNEL / "kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
    argv.append("--HistoryManager.hist_file=:memory:")
    spec.write_text(json.dumps({"argv": argv, "display_name": "Python 3", "language": "python"}))
    before = os.environ.get("JUPYTER_PATH", "")
    os.environ["JUPYTER_PATH"] = str(folder)
    try:
        yield
    finally:
        os.environ["JUPYTER_PATH"] = before


def _execute(path: Path, parameters: dict[str, Any]) -> str:
    """Execute a notebook in place. Returns what went wrong, if anything."""
    try:
        notebook = papermill.execute_notebook(path, None, parameters, kernel_name=_KERNEL, progress_bar=False)
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        return f"{path.name}, cell {error.cell_index + 1}: {cause}"
    # The book offers its notebooks for download, so the builder's paths must not stay in them.
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for part in (notebook, *notebook.cells):
        part.metadata.pop("papermill", None)
        part.metadata.pop("execution", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata.kernelspec.name = "python3"
    nbformat.write(notebook, path)
    return ""


def _typeset(staging: Path) -> None:
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", str(staging)]
    built = subprocess.run([*command, "-W", "-n", "--keep-going", "-q"], capture_output=True, text=True, check=False)
    if built.returncode:
        said = built.stderr.partition("Traceback")[0].strip() or built.stderr.strip()[-2000:]
        raise InputError(f"Jupyter Book found faults in the sources: {said.replace(str(staging) + os.sep, '')}")
