"""Loading a user's Python file, as it is now."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import existing_file, fingerprint


def load_from_file(file: str, name: str) -> tuple[Any, str]:
    """What a file calls `name`, and a hash of the file."""
    path = existing_file(file).resolve()
    source = path.read_bytes()
    module_name = f"judgeflip_user_{fingerprint(str(path), 8)}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(module_name, None))
    module.__file__ = str(path)
    sys.modules[module_name] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Its neighbours are imported afresh too, so that a notebook sees an edit to one of them.
    earlier = {name: sys.modules.pop(name) for name in _neighbours(path)}
    try:
        # Compiled from the bytes that are hashed: cached bytecode can miss an edit made within the
        # same second.
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} failed to load: {type(error).__name__}: {error}") from None
    finally:
        sys.modules.update(earlier)
    if not hasattr(module, name):
        raise InputError(f"{file} has no function named {name!r}.")
    return getattr(module, name), fingerprint([source.hex(), name])


def _neighbours(path: Path) -> list[str]:
    """The loaded modules and packages that lie beside a file."""
    beside = {entry.name.removesuffix(".py") for entry in path.parent.iterdir()}
    beside -= {"judgeflip_utils", "judgeflip_tool", "__main__"}
    neighbours = []
    for name, module in sys.modules.copy().items():
        package = name.partition(".")[0]
        if package not in beside:
            continue
        file = getattr(module, "__file__", None)
        if file and Path(file).with_suffix("").is_relative_to(path.parent / package):
            neighbours.append(name)
    return neighbours
