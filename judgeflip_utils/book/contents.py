"""Which notebooks a book's _toc.yml lists."""

import re
from pathlib import Path
from typing import Any

import nbformat
import yaml
from sphinx.util.matching import patfilter
from sphinx_external_toc.parsing import MalformedError, parse_toc_yaml

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import read_text

FOLDERS = ("notebooks", "book", "docs")


def _files(sources: Path, suffix: str) -> list[str]:
    found = (path.relative_to(sources) for folder in FOLDERS for path in (sources / folder).rglob(f"*{suffix}"))
    return sorted(path.as_posix() for path in found if not any(part.startswith(".") for part in path.parts))


def all_notebooks(sources: Path) -> list[str]:
    return _files(sources, ".ipynb")


def listed_notebooks(sources: Path) -> list[str]:
    """Paths from the book's folder."""
    try:
        contents = parse_toc_yaml(sources / "_toc.yml")
    except (MalformedError, yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{sources / '_toc.yml'} is not a table of contents: {error}") from None

    def listed(suffix: str) -> list[str]:
        return [
            name
            for name in _files(sources, suffix)
            if any(patfilter([name, name.removesuffix(suffix)], entry) for entry in (*contents, *contents.globs()))
        ]

    for page in listed(".md"):
        if re.search(r"\A---\n.*?^kernelspec:", read_text(sources / page), re.MULTILINE | re.DOTALL):
            raise InputError(f"{page} is a notebook in Markdown, which would not be executed. Save it as .ipynb.")
    return listed(".ipynb")


def read_notebook(path: Path) -> Any:
    try:
        return nbformat.reads(read_text(path), 4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{path} is not a notebook: {error}") from None
