"""When a stored verdict is used. Nothing is deleted: to ask again, a judge gets a new entry in the store.

The rule is the table in docs/reruns.md.
"""

import datetime
from collections.abc import Iterable
from typing import NamedTuple

from judgeflip_tool.engine.store import Store, question_of
from judgeflip_tool.judges.base import Judge
from judgeflip_utils.errors import InputError
from judgeflip_utils.options import AuditOptions

_TIME_TO_FINISH = datetime.timedelta(days=7)


class Entry(NamedTuple):
    """Where a judge's verdicts are kept in this run."""

    id: int
    date: str | None = None  # of its oldest verdicts, if those are from an earlier run
    stale: bool = False  # No gate may pass on it.
    new: bool = False  # It holds no verdict of an earlier run.
    set_aside: bool = False  # A gate has set aside the one before it.


def choose_entries(
    store: Store, judges: Iterable[Judge], settings: AuditOptions
) -> dict[Judge, Entry]:
    """Judges that ask the same question share an entry, so that no form is paid for twice."""
    entries: dict[Judge, Entry] = {}
    firsts: dict[str, list[Judge]] = {}
    for judge in dict.fromkeys(judges):
        identity = judge.identity()
        same = firsts.setdefault(question_of(identity), [])
        if same and not judge.in_memory:
            entries[judge] = entries[same[0]]
            continue
        if same:  # Two lambdas, say.
            identity = identity | {"copy": len(same)}
        same.append(judge)

        found = None if settings.fresh else store.find(identity)
        doubtful = found is not None and judge.known != "in full" and not settings.reuse
        if found and doubtful and judge.known == "unversioned" and not found.finished:
            raise InputError(
                f"{judge.name} has verdicts from a run that did not finish, and nothing shows whether it has changed "
                "since. Add --reuse (reuse=True) to go on with them, or --fresh (fresh=True) to start again."
            )
        outdated = found is not None and doubtful and found.finished
        asks_again = outdated and (judge.known == "unversioned" or settings.fail_above is not None)
        if found and not asks_again:
            # What is paid for is resumed at any age, but a gate must not vouch for a judge as it was long ago.
            long_ago = (datetime.date.today() - _TIME_TO_FINISH).isoformat()
            too_old = doubtful and found.date is not None and found.date < long_ago
            entries[judge] = Entry(found.id, found.date, stale=outdated or too_old)
        else:
            new = store.add(identity, batched=settings.batch, fresh=settings.fresh)
            entries[judge] = Entry(new, new=True, set_aside=asks_again and judge.known == "hosted")
    return entries
