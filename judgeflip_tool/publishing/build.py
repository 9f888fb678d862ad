"""The book: execute the notebooks with papermill, then let Jupyter Book typeset them."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import vl_convert

from judgeflip_tool.publishing.contents import (
    all_notebooks,
    book_sources,
    listed_notebooks,
    parameters_of,
    source_files,
)
from judgeflip_tool.publishing.execution import execute, own_kernel, python_command
from judgeflip_tool.publishing.pages import finish_pages
from judgeflip_tool.report.folders import replacing_ours, write_files
from judgeflip_utils.book.places import located
from judgeflip_utils.errors import InputError, log, unknown

MANIFEST = ".judgeflip-files.json"
Parameters = Mapping[str, Any]


def notebook_parameters(sources: Path) -> dict[str, dict[str, Any]]:
    """The parameters of each notebook that _toc.yml lists, by its path from notebooks/."""
    return {
        name.removeprefix("notebooks/"): parameters_of(sources / name)
        for name in listed_notebooks(sources)
    }


def checked_parameters(given: Parameters) -> dict[str, Any]:
    """papermill only warns of a mistyped name. A value takes the type of its default."""
    defaults: dict[str, Any] = {}
    for declared in notebook_parameters(book_sources()).values():
        defaults |= declared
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
                f"The notebook parameter {name} takes a value like {defaults[name]!r}, not "
                f"{value!r}."
            ) from None
    return checked


def check_destination(out: Path) -> None:
    """Beside a book, `html` may hold the user's own files, such as CNAME and .git."""
    html = out / "html"
    if html.is_file() or (not (html / MANIFEST).exists() and any(html.glob("*.html"))):
        raise InputError(
            f"{html} holds pages that would be replaced. Delete them, or choose another --out."
        )


def build_book(
    out: str | Path, parameters: Parameters, stages: Mapping[str, Parameters] | None = None
) -> Path:
    """Build `out`/html, and return its first page.

    Each notebook is given those of `parameters` that it declares. `stages` has more of them for
    the notebooks that fill a study, which are executed first and one at a time.
    """
    out = Path(out).expanduser().resolve()
    sources, stages = book_sources(), stages or {}
    shared = checked_parameters(parameters)
    check_destination(out)
    for name, path in shared.items():
        if name.endswith("_dir") and path:  # The notebooks do not run in this folder.
            shared[name] = located(path)
    notebooks = listed_notebooks(sources)
    if unlisted := [name for name in stages if name not in notebooks]:
        raise InputError(
            f"_toc.yml does not list {unlisted[0]}, which is a stage of the study. Make the study "
            "with `judgeflip study`, and give it as --run."
        )
    left_out = [name for name in all_notebooks(sources) if name not in notebooks]
    if left_out:
        log.warning(f"Left out, since _toc.yml does not list them: {', '.join(left_out)}")

    given = {}
    for name in notebooks:
        declared = parameters_of(sources / name)
        given[name] = {key: shared[key] for key in declared if key in shared}
        if "replies" in declared:  # There a seed draws the sample, and only a stage may set it.
            given[name].pop("seed", None)
        given[name] |= stages.get(name, {})
    in_turn = [[name] for name in stages] + [[name for name in notebooks if name not in stages]]

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".staging-") as temporary:
        staging = Path(temporary, "book")
        names = [name for name in source_files(sources) if name not in left_out]
        write_files(staging, {name: (sources / name).read_bytes() for name in names})
        with own_kernel(Path(temporary)):
            for together in in_turn:
                _execute_together({name: given[name] for name in together}, sources, staging)
        _typeset(staging)
        with replacing_ours(out / "html", MANIFEST) as pages:
            shutil.copytree(staging / "_build" / "html", pages, dirs_exist_ok=True)
    return out / "html" / "index.html"


def _execute_together(notebooks: dict[str, dict[str, Any]], sources: Path, staging: Path) -> None:
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        jobs = [
            pool.submit(execute, name, sources, staging, parameters)
            for name, parameters in notebooks.items()
        ]
        for job in jobs:
            if failure := job.result():
                pool.shutdown(cancel_futures=True)
                raise InputError(failure)


def _typeset(staging: Path) -> None:
    # Inside a function, or Vega's names would collide with those of Sphinx's scripts.
    bundle = f"(function () {{{vl_convert.javascript_bundle()}\n}})();"  # type: ignore[call-arg]
    (staging / "book" / "_static" / "vega.js").write_text(bundle, encoding="utf-8")
    command = python_command("from jupyter_book.cli.main import main; main()")
    command += ["build", str(staging), "-W", "-n", "--keep-going", "-q"]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode:
        faults = built.stderr.partition("Traceback")[0].strip() or built.stderr.strip()[-2000:]
        faults = re.sub(r"\x1b\[[\d;]*m", "", faults)  # Its colours.
        faults = faults.replace(str(staging) + os.sep, "")
        raise InputError(f"Jupyter Book found faults in the sources: {faults}")
    finish_pages(staging / "_build" / "html")
