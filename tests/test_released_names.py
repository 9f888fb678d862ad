"""names.json has each public name of the released package, with a function's positional parameters."""

import functools
import importlib
import inspect
import json

import pytest
from builders import ROOT

NAMES = json.loads((ROOT / "tests/released/names.json").read_text())


@pytest.mark.parametrize("path", NAMES)
def test_released_names_keep_working(path):
    if ".local." in path or path.endswith(".trained"):
        pytest.importorskip("torch", reason="needs the local extra")
    module = importlib.import_module(path)
    for name, parameters in NAMES[path].items():
        found = functools.reduce(getattr, name.split("."), module)
        if parameters is not None:
            signature = inspect.signature(found)
            assert list(signature.parameters)[: len(parameters.split())] == parameters.split(), name
            signature.bind(*parameters.split())
