"""The student edition, with an answer cell and a check in the place of each solution."""

import ast
import posixpath
import re
import symtable
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.inputtransformer2 import TransformerManager
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from judgeflip_tool.publishing.checks import packed
from judgeflip_tool.publishing.contents import (
    SETTINGS,
    is_private,
    is_solution,
    listed,
    listed_notebooks,
    parameters_of,
    read_notebook,
    source_files,
)
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import SOURCES, read_text

LESSON = "notebooks/lesson.ipynb"
_GUIDE = "docs/teaching.md"
_LABEL = re.compile(r"# Solution (\d+): (.+)")
_CHECK = re.compile(r'^check\((\d+), "(.+)"\)$', re.MULTILINE)
_PICTURE = re.compile(
    r"""(?:!\[.*?\]\(|<img [^>]*src=["']|\{(?:image|figure)\} +|logo: +)([^\s)"']+)"""
)
_IMPORT = re.compile(r"^\s*(?:from|import) +(\w+)", re.MULTILINE)
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def handout(sources: Path) -> dict[str, bytes]:
    """Each file by its path in the book.

    A teacher's copy holds private files, so only what the table of contents needs comes along.
    """
    notebooks = {name: _student_notebook(sources, name) for name in listed_notebooks(sources)}
    static = [
        name
        for name in source_files(SOURCES)
        if name.startswith("book/_static/") and (sources / name).exists()
    ]
    texts = {
        name: read_text(sources / name) for name in [*SETTINGS, *listed(sources, ".md"), *static]
    }
    if (sources / _GUIDE).is_file():
        texts[_GUIDE] = _without_notes(read_text(sources / _GUIDE))
        notebooks[LESSON] = _as_notebook(texts[_GUIDE])
    pages = texts | {
        name: "\n".join(cell.source for cell in notebook.cells)
        for name, notebook in notebooks.items()
    }
    used = set()
    for name, text in pages.items():
        modules = [f"{module}.py" for module in _IMPORT.findall(text)] if name in notebooks else []
        beside = (
            posixpath.join(posixpath.dirname(name), path)
            for path in [*_PICTURE.findall(text), *modules]
        )
        used |= set(map(posixpath.normpath, beside))
    texts |= {name: nbformat.writes(notebook) for name, notebook in notebooks.items()}
    files = {
        name: (sources / name).read_bytes() for name in used.intersection(source_files(sources))
    }
    return files | {name: text.encode() for name, text in texts.items()}


def _student_notebook(sources: Path, name: str) -> Any:
    """New cells, so that no output, record of papermill's or other metadata comes along."""
    cells = []
    parameters = ""
    chapter: list[str] = []
    solutions: list[str] = []
    notebook = read_notebook(sources / name)
    if checks_in(notebook.cells):
        raise InputError(
            f"{name} is from a student edition, which has no solutions. Run this inside your own "
            "copy, which `judgeflip init DIR` makes."
        )
    _check_nothing_hidden_is_used(notebook, name)
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        looks = {
            key: cell.metadata[key] for key in ("tags", "jupyter", "mystnb") if key in cell.metadata
        }
        if is_private(cell) or cell.cell_type == "raw":
            continue
        if cell.cell_type == "markdown":
            pictures = {"attachments": cell.attachments} if "attachments" in cell else {}
            cells.append(new_markdown_cell(cell.source, metadata=looks, **pictures))
        elif is_solution(cell):
            solutions.append(cell.source)
            cells += _exercise(name, cell.source, packed(parameters, chapter, solutions))
        elif "parameters" in tags:
            parameters = _with_defaults(cell.source, sources, name)
            cells.append(new_code_cell(parameters, metadata=looks))
        else:
            chapter.append(cell.source)
            cells.append(new_code_cell(cell.source, metadata=looks))
    if len(checks_in(cells)) != len(solutions):
        raise InputError(f"{name} has two solutions with one number.")
    return new_notebook(cells=cells, metadata=_METADATA | {"judgeflip": {"chapter": name}})


def _check_nothing_hidden_is_used(notebook: Any, name: str) -> None:
    """The handout lacks a teacher's cells, and only later solutions can see what a solution set."""
    for_all: set[str] = set()
    by_solutions: set[str] = set()
    by_teacher: set[str] = set()
    for place, cell in enumerate(notebook.cells, start=1):
        if cell.cell_type != "code":
            continue
        try:
            needs, sets = _names(cell.source)
        except SyntaxError as error:
            raise InputError(f"{name}, cell {place}: {error.msg}.") from None
        if is_private(cell):
            by_teacher |= sets
            continue
        hidden = by_teacher - by_solutions if is_solution(cell) else by_teacher | by_solutions
        if missing := sorted(needs & (hidden - for_all)):
            raise InputError(
                f"{name}, cell {place} uses `{missing[0]}`, which only a teacher's cell or a "
                "solution sets, and students have neither. Set it in this cell too."
            )
        (by_solutions if is_solution(cell) else for_all).update(sets)


def _names(cell: str) -> tuple[set[str], set[str]]:
    """The names that a cell takes from earlier cells, and those that it sets."""
    needs: set[str] = set()
    sets: set[str] = set()
    for statement in ast.parse(TransformerManager().transform_cell(cell)).body:
        scope = symtable.symtable(ast.unparse(statement), "cell", "exec")
        new = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_local()}
        # A loop or a function may use a name that it sets itself, but `x = x + 1` needs an older x.
        at_hand = sets if isinstance(statement, ast.Assign) else sets | new
        needs |= _globals_used(scope) - at_hand
        sets |= new
    return needs, sets


def _globals_used(scope: symtable.SymbolTable) -> set[str]:
    symbols = scope.get_symbols()
    used = {
        symbol.get_name() for symbol in symbols if symbol.is_referenced() and symbol.is_global()
    }
    return used.union(*map(_globals_used, scope.get_children()))


def _with_defaults(cell: str, sources: Path, name: str) -> str:
    """A parameters cell in which only the numbers stay as the teacher set them.

    Anything else may be a private path, judge or address, and goes back to its default.
    """
    packaged = parameters_of(SOURCES / name) if (SOURCES / name).is_file() else {}
    teachers = parameters_of(sources / name)
    lines = cell.splitlines()
    assignments = [line for line in ast.parse(cell).body if isinstance(line, ast.Assign)]
    for line in reversed(assignments):  # From the end, so that earlier line numbers stay right.
        parameter = ast.unparse(line.targets[0])
        value = ast.literal_eval(line.value)
        empty = type(teachers[parameter])()
        default = packaged.get(parameter, empty)
        if type(value) not in (int, float) and value != default:
            lines[line.lineno - 1 : line.end_lineno] = [f"{parameter} = {default!r}"]
            log.warning(
                f"In {name}, the handout has {parameter} = {default!r} in place of your value."
            )
    return "\n".join(lines)


def _exercise(name: str, solution: str, code: str) -> list[Any]:
    label = _LABEL.match(solution)
    if not label or "explain(" not in solution:
        first_line = solution.strip().partition("\n")[0]
        raise InputError(
            f"{name}: the cell that begins `{first_line}` looks like a "
            "solution. One must begin with a line such as `# Solution 1: the flip rate`, and end "
            "with `explain`."
        )
    number, wanted = label.groups()
    answer = (
        f"# Work here, and set answer_{number} to {wanted.rstrip('.')}.\nanswer_{number} = None"
    )
    check = f"# Run this cell to check answer_{number}.\nfrom judgeflip_utils.book import check\n\n"
    check += f'check({number}, "{code}")'
    metadata = {
        "tags": ["check", "remove-input"],
        "jupyter": {"source_hidden": True},
        "deletable": False,
        "editable": False,
    }
    return [
        new_code_cell(answer, metadata={"tags": ["answer"]}),
        new_code_cell(check, metadata=metadata),
    ]


def checks_in(cells: list[Any]) -> dict[int, str]:
    """The packed code of each check, by its exercise's number."""
    calls = (_CHECK.search(cell.source) for cell in cells)
    return {int(call[1]): call[2] for call in calls if call}


def _without_notes(guide: str) -> str:
    """The steps of the teacher's guide, without the quoted notes that are for the teacher."""
    steps = re.search(r"^## The lesson\n(.*?)(?=^## |\Z)", guide, re.MULTILINE | re.DOTALL)
    # In Markdown, a quotation runs on to the next blank line.
    text = re.sub(r"^ {0,3}>.*(\n.+)*", "", steps[1] if steps else "", flags=re.MULTILINE)
    return "# The lesson\n" + text.replace("\n### ", "\n## ")


def _as_notebook(page: str) -> Any:
    parts = re.split(r"^```python\n(.*?)^```$", page, flags=re.MULTILINE | re.DOTALL)
    cells = [
        new_code_cell(part.strip()) if place % 2 else new_markdown_cell(part.strip())
        for place, part in enumerate(parts)
        if part.strip()
    ]
    return new_notebook(cells=cells, metadata=_METADATA)
