"""When a stored verdict is used.

Nothing is deleted: to be asked again, a judge gets a new entry in the store.
The rule is the table in docs/your-judge.md.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from judgeflip_tool.engine.store import Store, question_of
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.function import FunctionJudge
from judgeflip_tool.judges.hosted import HostedJudge
from judgeflip_tool.judges.hosted.batches import Batches
from judgeflip_tool.judges.session import Session
from judgeflip_utils.errors import InputError
from judgeflip_utils.options import AuditOptions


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
    judges_by_question: dict[str, list[Judge]] = {}
    for judge in dict.fromkeys(judges):
        identity = judge.identity()
        alike = judges_by_question.setdefault(question_of(identity), [])
        if alike:
            if not (isinstance(judge, FunctionJudge) and judge.in_memory):
                entries[judge] = entries[alike[0]]
                continue
            # Two functions in memory, such as two lambdas, can differ and have the same identity.
            identity = identity | {"copy": len(alike)}
        alike.append(judge)
        entries[judge] = _entry_for(judge, identity, store, settings)
    return entries


def _entry_for(
    judge: Judge, identity: dict[str, Any], store: Store, settings: AuditOptions
) -> Entry:
    def new_entry(*, set_aside: bool = False) -> Entry:
        entry_id = store.add(identity, batched=settings.batch, fresh=settings.fresh)
        return Entry(entry_id, new=True, set_aside=set_aside)

    earlier = None if settings.fresh else store.find(identity)
    if earlier is None:
        return new_entry()
    if judge.known == "in full" or settings.reuse:
        return Entry(earlier.id, earlier.date)

    if earlier.batched and not earlier.finished and _awaits_a_batch(judge, store):
        return Entry(earlier.id, earlier.date)
    # A hosted judge's verdicts were paid for, so they are used at any age. But a gate's yes is
    # about one judge, and another may stand behind the name by now.
    if judge.known == "hosted" and settings.fail_above is None:
        return Entry(earlier.id, earlier.date, stale=True)
    if earlier.finished:
        return new_entry(set_aside=judge.known == "hosted")
    raise InputError(
        f"{judge.name} has verdicts from a run that did not finish, and nothing shows whether it "
        "has changed since. If you changed it, add --fresh (fresh=True) to start again. If not, "
        "--reuse (reuse=True) goes on with those verdicts."
    )


def _awaits_a_batch(judge: Judge, store: Store) -> bool:
    if not isinstance(judge, HostedJudge):
        return False
    return bool(Batches(judge, Session(ledger=store.ledger)).submitted())
