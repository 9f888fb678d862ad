"""For `make book`: install the extras that its replies and judges need.

Usage: python scripts/install_extras.py SOURCE SPEC...
"""

import importlib
import subprocess
import sys
from collections.abc import Callable

from judgeflip_utils import load_judge, load_replies
from judgeflip_utils.errors import InputError, MissingExtraError


def provide_for(load: Callable[[str], object], name: str) -> None:
    try:
        load(name)
    except MissingExtraError as error:
        print(f"Installing the {error.extra!r} extra, which {name} needs.", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
        subprocess.run([*pip, "--editable", f".[{error.extra}]"], check=True)
        importlib.invalidate_caches()
    except InputError:
        pass  # The build reports it.


if __name__ == "__main__":
    source, *specs = sys.argv[1:]
    if source:
        provide_for(load_replies, source)
    for spec in specs:
        if not spec.startswith("py:"):  # Loading one runs the user's code, and it needs no extra.
            provide_for(load_judge, spec)
