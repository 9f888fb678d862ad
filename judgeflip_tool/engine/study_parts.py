"""A part of a study is one run, which is put together from the runs of its judges."""

from collections.abc import Sequence

import pandas as pd

from judgeflip_tool.report.run import Run
from judgeflip_tool.sources.replies import Replies
from judgeflip_utils.options import OPTION_BACKENDS
from judgeflip_utils.runs.record import JudgeRecord
from judgeflip_utils.schema import COLUMNS, FORM, ORIGINAL


def with_follow_up(opening: Run, closing: Run) -> Run:
    """One judge's run in which the closing audit's few wrappers have more replies."""
    followed = [ORIGINAL, *(wrapper.name for wrapper in closing.wrappers)]
    verdicts = pd.concat([opening.verdicts, closing.verdicts])
    verdicts = verdicts.drop_duplicates([*FORM, "repeat"], ignore_index=True)
    if len(closing.replies) > len(opening.replies):  # The other cells are short on purpose.
        verdicts["stopped_early"] = ~verdicts["wrapper"].isin(followed)

    known = {wrapper.name for wrapper in opening.wrappers}
    added = [wrapper for wrapper in closing.wrappers if wrapper.name not in known]
    (first,), (last,) = opening.judges.values(), closing.judges.values()
    entry = last.model_copy(
        update={
            "calls": (first.calls or 0) + (last.calls or 0),
            "reused": max(first.reused or 0, last.reused or 0),
            "stored_on": first.stored_on or last.stored_on,
            "stopped": first.stopped or last.stopped,
        }
    )
    record = closing.record.model_copy(
        update={"wrappers": opening.wrappers + added, "judges": [entry]}
    )
    answers = pd.concat([closing.answers, opening.answers]).drop_duplicates(FORM)
    return Run(
        verdicts,
        record,
        unanswered=closing.unanswered,
        given_replies=closing.replies,
        given_answers=answers,
    )


def merged(runs: Sequence[Run], source: Replies, order: Sequence[str], latest: Run) -> Run:
    """Runs of different judges on nested samples of one source, as one run.

    The judges in `order` come first, and their repairs after them. `latest` is the run whose
    settings, versions and date the part takes.
    """
    entries = {name: _on_its_own(run, name) for run in runs for name in run.judges}
    names = [name for name in dict.fromkeys([*order, *entries]) if name in entries]
    wrappers = {wrapper.name: wrapper for run in runs for wrapper in run.wrappers}
    met = {name for entry in entries.values() for name in entry.own_wrappers or []}

    verdicts = pd.concat([run.verdicts.filter(COLUMNS) for run in runs], ignore_index=True)
    place = verdicts["judge"].map(names.index)
    verdicts = verdicts.loc[place.sort_values(kind="stable").index].reset_index(drop=True)
    if "stopped_early" in verdicts:
        verdicts["stopped_early"] = verdicts["stopped_early"].fillna(False).astype(bool)
    replies = source.table[source.table["reply_id"].isin(verdicts["reply_id"])]
    verdicts = verdicts.join(replies.set_index("reply_id")[source.own], on="reply_id")

    largest = max([latest, *runs], key=lambda run: run.verdicts["reply_id"].nunique())
    sample = largest.settings.model_dump(include={"limit", "requests"})
    settings = latest.settings.model_copy(update=sample | dict.fromkeys(OPTION_BACKENDS))
    record = latest.record.model_copy(
        update={
            "settings": settings,
            "replies": largest.record.replies,
            "judges": [entries[name] for name in names],
            "wrappers": [wrapper for name, wrapper in wrappers.items() if name in met],
        }
    )
    answers = [run.answers[run.answers["judge"].isin(list(run.judges))] for run in runs]
    searched = [run.searched for run in runs if len(run.searched)] or [latest.searched]
    return Run(
        verdicts,
        record,
        unanswered=largest.unanswered,
        searched=pd.concat(searched, ignore_index=True),
        given_replies=replies.reset_index(drop=True),
        given_answers=pd.concat(answers),
    )


def _on_its_own(run: Run, name: str) -> JudgeRecord:
    """A judge's entry, with what it would lose in a record that other judges share."""
    entry = run.judges[name]
    wrappers = entry.own_wrappers
    if wrappers is None:
        wrappers = [wrapper.name for wrapper in run.wrappers]
    return entry.model_copy(
        update={
            "own_options": run.options_of(name),
            "own_wrappers": wrappers,
            "stored_on": entry.stored_on or (run.record.date if run.folder else None),
        }
    )
