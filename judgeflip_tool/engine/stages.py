"""The first four stages of a study, as chapters 1 to 4 call them. Each says what it left.

What they show goes into a book that may be published, so it holds no reply and no folder's path.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from judgeflip_tool.engine.study import priced_study, study
from judgeflip_tool.engine.study_design import design_study
from judgeflip_tool.report.run import open_run
from judgeflip_tool.report.study import open_study
from judgeflip_utils.book import building
from judgeflip_utils.book.display import code, listed, name, say, table
from judgeflip_utils.book.places import DEFAULT_STUDY, book_folder, study_folder
from judgeflip_utils.book.readers_runs import readers_study
from judgeflip_utils.errors import InputError
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.study_record import is_study
from judgeflip_utils.words import counted

Names = str | Sequence[Any]


def choose_replies(run_dir: str, replies: Names = "", **options: Any) -> None:
    """Stage 1: note which replies the study is about. The options are those of `study`.

    >>> choose_replies("my-study", "practice", limit=20)
    """
    given = _given(options | {"replies": _several(replies)})
    if not given:
        say("No replies were chosen here, so a study keeps its own, or takes the paper's.")
        return
    with _filling(run_dir, given) as folder:
        record = design_study(folder, **given)
    sources = [Path(source).name for source in record.replies]
    replies_in_words = listed(sources, code) if sources else "the paper's corpora"
    limit = record.settings.limit
    most = f", with at most {limit:,} in each part" if isinstance(limit, int) else ""
    say(f"Your study now takes its replies from {replies_in_words}{most}.{_where(run_dir)}")


def choose_wrappers(run_dir: str, wrappers: Names = "") -> None:
    """Stage 2: note which wrappers the study tries.

    >>> choose_wrappers("my-study", "paper")
    """
    given = _given({"wrappers": _several(wrappers)})
    if not given:
        say("No wrappers were chosen here, so a study keeps its own, or takes the paper's nine.")
        return
    with _filling(run_dir, given) as folder:
        record = design_study(folder, **given)
    yours = counted(len(record.wrappers), "wrapper")
    say(f"Your study now tries {yours} of yours beside the paper's.{_where(run_dir)}")


def show_price(run_dir: str, judge: Any, parts: Names = "", **options: Any) -> None:
    """The calls and the cost of the same `judge_into`. Nothing is sent.

    >>> show_price("my-study", "keyword", "flips", replies="practice", limit=20)
    """
    if not judge:
        return
    given = _for_judging(judge, parts, options)
    with _filling(run_dir, given) as folder:
        price, _ = priced_study(out=folder, **given)
    by_judge = price.groupby("judge", sort=False)[["calls", "cost"]].sum(skipna=False)
    table(
        by_judge.reset_index(),
        f"This takes at most {counted(int(price['calls'].sum()), 'new call')}",
        "live",
        {"judge": "Judge", "calls": ("Calls", ","), "cost": ("USD", ".4f")},
        "The cost is an estimate at list prices, and is n/a where no price is known. A hosted "
        "judge takes a few more calls, which check that its server reads whole prompts.",
    )


def judge_into(run_dir: str, judge: Any, parts: Names = "", **options: Any) -> None:
    """Stages 3 and 4: add judges to the study, as `study` does.

    >>> judge_into("my-study", "keyword", "flips", replies="practice", limit=20)
    """
    if not judge:
        say("No judge was named here, so none was asked.")
        return
    given = _for_judging(judge, parts, options)
    with _filling(run_dir, given) as folder:
        done = study(out=folder, **given)
    unfinished = (
        f" Some judge still lacks verdicts in {listed(done.unfinished, code)}."
        if done.unfinished
        else ""
    )
    say(
        f"Your study now holds the verdicts of {listed(done.judges)} in "
        f"{listed(done.parts, code)}, and a report on them.{unfinished}{_where(run_dir)}"
    )


def show_decisions(run_dir: str) -> None:
    """The headline about each of a reader's judges, if there are any.

    >>> show_decisions(str(data.RECORDED / "practice"))
    """
    yours = readers_study(run_dir)
    if yours is None:
        return
    if is_study(yours.folder):
        readings = open_study(yours.folder).readings
    else:
        readings = open_run(yours.folder).readings
    for reading in readings:
        which = (
            f" The wrapper is “{name(reading.wrapper)}”." if reading.kind == "vulnerable" else ""
        )
        say(f"**Your judge, {code(reading.judge)}. {reading.headline}.**{which}")


def _for_judging(judge: Any, parts: Names, options: dict[str, Any]) -> dict[str, Any]:
    replies = _several(options.get("replies", ""))
    return _given(
        options | {"judge": _several(judge), "parts": _several(parts), "replies": replies}
    )


def _several(names: Any) -> Any:
    """A parameter's text may name several things, with spaces between them."""
    if not isinstance(names, str):
        return names
    if os.path.isfile(names) or os.path.isfile(book_folder() / names):
        return [names]  # One file, whose name may hold a space.
    try:
        return shlex.split(names, posix=os.name != "nt")
    except ValueError as error:
        raise InputError(f"{names!r} could not be split into names: {error}.") from None


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """A parameter that was left at its default must not undo what an earlier stage chose."""
    defaults = {option: field.default for option, field in AuditOptions.model_fields.items()}
    given = {}
    for option, value in options.items():
        is_empty = isinstance(value, str | list) and not value
        is_default = isinstance(value, int | float) and value == defaults.get(option)
        if not (is_empty or is_default or (option == "limit" and value == 0)):
            given[option] = value
    return given


@contextmanager
def _filling(run_dir: str, given: dict[str, Any]) -> Iterator[Path]:
    """Yield the study's folder, while working from where the reader typed their paths."""
    folder = study_folder(run_dir)
    if folder is None:
        raise InputError("This stage needs a folder for the study. Give one as run_dir.")
    if (folder / "run.json").exists():
        raise InputError(
            f"{folder} holds a single audit, which a stage would not replace. To read it, name no "
            "judge, replies or wrappers. To make a study, choose another run_dir."
        )
    values = [value if isinstance(value, list) else [value] for value in given.values()]
    texts = [text for value in values for text in value if isinstance(text, str)]
    beside_the_notebook = not building() and any(_is_here(text, Path.cwd()) for text in texts)
    with chdir(Path.cwd() if beside_the_notebook else book_folder()):
        yield folder


def _is_here(text: str, folder: Path) -> bool:
    """Whether a text names a file in this folder, alone or as in py:FILE:FUNCTION."""
    return any(os.path.isfile(folder / piece) for piece in text.split(":"))


def _where(run_dir: str) -> str:
    """For someone in JupyterLab, who opens the next chapter themselves."""
    if building():
        return ""
    if run_dir:
        return f" Give the next chapters the same `run_dir`, {code(run_dir)}."
    return f" It lies in `{DEFAULT_STUDY}`, where the next chapters will find it."
