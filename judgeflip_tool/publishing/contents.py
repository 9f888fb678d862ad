"""Where a book's sources are, and which of them its _toc.yml lists."""

import ast
import re
from pathlib import Path
from typing import Any

import nbformat
import yaml
from sphinx.util.matching import patfilter
from sphinx_external_toc.parsing import MalformedError, parse_toc_yaml

from judgeflip_utils import __version__
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import SOURCES, read_text
from judgeflip_utils.folders import files_in

SETTINGS = ("_config.yml", "_toc.yml")
FOLDERS = ("notebooks", "book", "docs")
PIN = "requirements.txt"
_SOLUTION = re.compile(r"\A\s*#.*\bsolution\b|^explain\(", re.IGNORECASE | re.MULTILINE)


def is_book(folder: Path) -> bool:
    return (folder / "_toc.yml").is_file() and (folder / "book/_static/judgeflip.css").is_file()


def book_sources() -> Path:
    """A copy from `judgeflip init` in the current folder, or else the packaged one."""
    return Path.cwd() if is_book(Path.cwd()) else SOURCES


def warn_of_another_version() -> None:
    pin = book_sources() / PIN
    if not pin.is_file():
        return
    pinned = re.search(r"^judgeflip\S*==(\S+)", read_text(pin), re.MULTILINE)
    if pinned and pinned[1] != __version__:
        log.warning(
            f"{pin} says that this copy is for judgeflip {pinned[1]}, and this is {__version__}."
        )


def source_files(sources: Path, suffix: str = "") -> list[str]:
    """Paths from the book's folder, without hidden files."""
    names = [
        *SETTINGS,
        *(f"{folder}/{name}" for folder in FOLDERS for name in files_in(sources / folder)),
    ]
    return sorted(
        name
        for name in names
        if name.endswith(suffix) and not re.search(r"/(\.|__pycache__)", name)
    )


def all_notebooks(sources: Path) -> list[str]:
    return source_files(sources, ".ipynb")


def listed(sources: Path, suffix: str) -> list[str]:
    try:
        contents = parse_toc_yaml(sources / "_toc.yml")
    except (MalformedError, yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{sources / '_toc.yml'} is not a table of contents: {error}") from None
    return [
        name
        for name in source_files(sources, suffix)
        if any(
            patfilter([name, name.removesuffix(suffix)], entry)
            for entry in (*contents, *contents.globs())
        )
    ]


def listed_notebooks(sources: Path) -> list[str]:
    for page in listed(sources, ".md"):
        text = read_text(sources / page)
        if re.search(r"\A---\n.*?^kernelspec:", text, re.MULTILINE | re.DOTALL):
            raise InputError(
                f"{page} is a notebook in Markdown, which would not be executed. Save it as .ipynb."
            )
    return listed(sources, ".ipynb")


def read_notebook(path: Path) -> Any:
    try:
        return nbformat.reads(read_text(path), 4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path} is not a notebook: {error}") from None


def is_private(cell: Any) -> bool:
    """A teacher's note, or the paths and addresses that papermill was given."""
    return not {"teacher", "injected-parameters"}.isdisjoint(cell.metadata.get("tags", []))


def is_solution(cell: Any) -> bool:
    """Any sign of one is enough, since a solution that is missed goes out to the students."""
    tagged = "solution" in cell.metadata.get("tags", [])
    return cell.cell_type == "code" and (tagged or _SOLUTION.search(cell.source) is not None)


def parameters_of(path: Path) -> dict[str, Any]:
    cells = [
        cell for cell in read_notebook(path).cells if "parameters" in cell.metadata.get("tags", [])
    ]
    try:
        lines = [
            line
            for cell in cells
            for line in ast.parse(cell.source).body
            if isinstance(line, ast.Assign)
        ]
        return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}
    except (ValueError, SyntaxError) as error:
        raise InputError(
            f"{path} is not a notebook whose parameters are plain values: {error}"
        ) from None
