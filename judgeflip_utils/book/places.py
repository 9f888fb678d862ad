"""Where a reader's files are. A notebook runs in its own folder, and not in the book's."""

import os
from pathlib import Path

from judgeflip_utils.book import BUILDING, building
from judgeflip_utils.errors import InputError

DEFAULT_STUDY = "runs/my-study"
NO_STUDY = "recordings"  # As `run_dir`, this sets the reader's study aside.


def book_folder() -> Path:
    """Where the book's build was started, or else the folder that holds its _toc.yml."""
    if building():
        return Path(os.environ[BUILDING])
    here = Path.cwd()
    roots = [folder for folder in (here, *here.parents) if (folder / "_toc.yml").is_file()]
    return roots[0] if roots else here


def located(path: str) -> str:
    """A path that a reader typed from the notebook's folder or from the book's.

    >>> folder = located("runs/mine")
    """
    starts = [Path.cwd(), book_folder(), book_folder() / "notebooks"]
    places = {(start / Path(path).expanduser()).resolve() for start in starts}
    existing = sorted(place for place in places if place.exists())
    if len(existing) > 1:
        raise InputError(f"{path} could be {existing[0]} or {existing[1]}. Give the whole path.")
    return str(existing[0]) if existing else path


def study_folder(run_dir: str) -> Path | None:
    """The folder that `run_dir` stands for. A build takes up no study that it was not given."""
    if run_dir == NO_STUDY or (building() and not run_dir):
        return None
    if not run_dir:
        return book_folder() / DEFAULT_STUDY
    return Path(located(str(run_dir))).expanduser().absolute()
