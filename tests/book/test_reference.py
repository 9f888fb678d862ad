"""The four import paths, and the docstrings that the reference page is made from."""

import ast
import doctest
import importlib
import inspect
import re

import altair as alt
import nbformat
import numpy as np
import pandas as pd
import pytest
from builders import ROOT
from IPython.core.interactiveshell import InteractiveShell

from judgeflip_utils import audit

PATHS = [
    "judgeflip_utils",
    "judgeflip_utils.stats",
    "judgeflip_utils.book",
    "judgeflip_utils.annotation",
]
EXPORTS = {
    path: {name: getattr(module, name) for name in module.__all__}
    for path, module in zip(PATHS, map(importlib.import_module, PATHS), strict=True)
}
NAMES = {name: thing for exports in EXPORTS.values() for name, thing in exports.items()}
FUNCTIONS = [thing for thing in NAMES.values() if inspect.isfunction(thing)]
for module in filter(inspect.ismodule, NAMES.values()):
    own = [
        each
        for _, each in inspect.getmembers(module, inspect.isfunction)
        if each.__module__ == module.__name__
    ]
    FUNCTIONS += [each for each in own if not each.__name__.startswith("_")]


def code_that_readers_see():
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        yield from (
            (path.name, cell.source)
            for cell in nbformat.read(path, 4).cells
            if cell.cell_type == "code"
        )
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("book/*.md")]:
        for code in re.findall(
            r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
        ):
            yield path.name, code


def test_notebooks_and_the_manual_import_only_what_the_four_paths_export():
    imported = set()
    for page, code in code_that_readers_see():
        for line in ast.walk(ast.parse(code)):
            if isinstance(line, ast.Import):
                imported |= {(page, each.name) for each in line.names}
            elif isinstance(line, ast.ImportFrom):
                imported |= {(page, f"{line.module}.{each.name}") for each in line.names}
    allowed = {*PATHS, *(f"{path}.{name}" for path in PATHS for name in EXPORTS[path])}
    ours = {(page, name) for page, name in imported if name.startswith("judgeflip_utils")}
    assert len(ours) > 100 and {(page, name) for page, name in ours if name not in allowed} == set()


@pytest.fixture(scope="module")
def given():
    """What the reference page says that its examples take for granted."""
    InteractiveShell.instance()
    yield NAMES | {"alt": alt, "np": np, "pd": pd, "run": audit("keyword", "practice", limit=40)}
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_shows_a_call_that_works(function, given, monkeypatch):
    names = vars(inspect.getmodule(function)) | given
    monkeypatch.setattr(
        "IPython.core.display_functions.publish_display_data", lambda *_, **__: None
    )
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(function) or "", names, function.__name__, "", 0
    )
    assert any(f"{function.__name__}(" in example.source for example in test.examples)
    with (
        np.printoptions(),
        pd.option_context("display.float_format", None),
    ):  # `set_up` changes both.
        assert not doctest.DocTestRunner().run(test).failed
