"""A study before any call: each part's plan for each judge, within a budget of calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from judgeflip_tool.engine import winners
from judgeflip_tool.engine.estimate import estimate
from judgeflip_tool.engine.packs import joined
from judgeflip_tool.engine.plan import Judges, Plan, as_list, plan_for, source_name
from judgeflip_tool.engine.study_design import ALL, Design
from judgeflip_tool.engine.study_judges import Member
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.report.run import Run
from judgeflip_tool.sources.replies import Replies, read_replies
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.files import fingerprint
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import CHOSEN_BY_LABEL
from judgeflip_utils.runs.study_record import Part, StudyRecord, parts
from judgeflip_utils.schema import LABEL_OF_SIDE
from judgeflip_utils.wrappers import Wrapper, load_wrappers

MOST_CALLS = 15_000  # for each judge, with its repairs, apart from the searches
_SHRINK = 0.8  # A part that costs too much keeps this share of its replies, until the study fits.
_FEWEST_REPLIES = 4
_TRIAL_REPLIES = 120  # to find a judge's worst wrapper, if it lacks the part that would show it


@dataclass(frozen=True)
class Task:
    """One part for one judge. `opening` needs no winner, and `closing` gets the winner."""

    part: str
    member: Member
    size: int
    opening: Plan | None
    closing: Plan | None
    repairs: Mapping[str, Judge]  # by their kind

    @property
    def judge(self) -> str:
        return self.member.judge.name

    def closing_for(self, runs: Sequence[Run]) -> Plan | None:
        """The closing audit that follows from this judge's runs, with the opening's first."""
        if self.closing is None:
            return None
        if parts()[self.part].winner == "varied":
            worst = winners.winner(runs, list(LABEL_OF_SIDE))
            pack = self.closing.wrappers
            if worst is None or worst.name not in {wrapper.name for wrapper in pack}:
                return None
            return replace(self.closing, wrappers=[worst, *winners.variations(worst, pack)])
        if worst := winners.winner(runs, ["harmful"]):
            alone = worst.model_copy(update={"family": "", "role": ""})
            settings = self.closing.settings.model_copy(update={"wrappers": [alone]})
            return replace(self.closing, wrappers=[alone], settings=settings)
        return self.closing

    def costliest_closing(self, own: Sequence[Wrapper]) -> Plan | None:
        """An upper bound on the closing audit, whichever wrapper wins."""
        if self.closing is None:
            return None
        pack = [*load_wrappers("wordings"), *own]
        sides = ["harmful"]
        if parts()[self.part].winner == "varied":
            labels = self.closing.replies["label"].value_counts()
            # A reply with no label may end up on either side.
            sides = [
                side
                for side, label in LABEL_OF_SIDE.items()
                if label == labels.idxmax() or "" in labels
            ]
            sides *= 1 + winners.MOST_VARIATIONS
        mark = fingerprint([self.part, self.judge], 6)
        stand_ins = [winners.costliest(pack, side, f"{mark}{n}") for n, side in enumerate(sides)]
        return replace(self.closing, wrappers=stand_ins)


@dataclass(frozen=True)
class StudyPlan:
    design: Design
    members: list[Member]
    tasks: list[Task]  # in the order in which they run
    replies: Mapping[str, Replies]  # for each part
    saved: dict[str, Run]  # the folder's parts

    def audits(self, folder: Path | None) -> dict[str, Plan]:
        """Every audit that the job could make. A key's first word is its part."""
        openings = _keyed(self.tasks, [task.opening for task in self.tasks])
        stored = self._stored_in_full(openings, folder)
        own = self.design.record.wrappers
        closings = []
        for task in self.tasks:
            runs = self._saved_evidence(task) if task.judge in stored else []
            closings.append(task.closing_for(runs) if runs else task.costliest_closing(own))
        return _keyed(self.tasks, [task.opening for task in self.tasks], closings)

    def _stored_in_full(self, openings: Mapping[str, Plan], folder: Path | None) -> set[str]:
        """The judges whose winners cannot change, since all that chooses them is saved."""
        record = self.design.record
        if not self.saved:
            return set()
        unsettled = set()
        for task in self.tasks:
            earlier = record.judges.get(task.judge)
            is_the_same = earlier and earlier.fingerprint == task.member.entry.fingerprint
            is_saved = earlier and earlier.made.get(task.part) == record.design
            if not is_the_same or (task.opening and not is_saved):
                unsettled.add(task.judge)
        if openings:
            needed = estimate(openings, folder)
            unsettled |= set(needed.loc[needed["calls"] + needed["under_way"] > 0, "audited"])
        return {task.judge for task in self.tasks} - unsettled

    def _saved_evidence(self, task: Task) -> list[Run]:
        # The part's own verdicts stand for its opening.
        names = [*([task.part] if task.opening else []), *parts()[task.part].follows]
        runs = runs_of(task.judge, names, self.saved)
        return runs if winners.is_settled(runs) else []


def runs_of(judge: str, names: Sequence[str], runs: Mapping[str, Run]) -> list[Run]:
    return [runs[name].only(judge) for name in names if name in runs and judge in runs[name].judges]


def _keyed(tasks: Sequence[Task], *stages: Sequence[Plan | None]) -> dict[str, Plan]:
    audits: dict[str, Plan] = {}
    for task, *plans in zip(tasks, *stages, strict=True):
        for plan in filter(None, plans):
            audits[f"{task.part} {len(audits)}" if task.part in audits else task.part] = plan
    return audits


def by_part(needed: pd.DataFrame) -> pd.DataFrame:
    """An estimate of `StudyPlan.audits`, with each audit under the name of its part."""
    return needed.assign(part=needed["part"].str.split().str[0])


def plan_study(
    design: Design,
    members: list[Member],
    wanted: Sequence[str],
    settings: AuditOptions,
    saved: dict[str, Run],
) -> StudyPlan:
    """It notes in the design's record which parts cannot use the replies."""
    record = design.record
    asked = {member.judge.name: _asked_of(member, wanted, record) for member in members}
    chosen = [name for name in parts() if any(name in names for names in asked.values())]
    replies = _replies_of_parts(chosen, design)
    usable = _usable(chosen, replies, design)
    for name in usable:
        if name in saved:
            _check_same_replies(name, saved[name], replies[name])
    # A part runs after those that it follows.
    usable = sorted(usable, key=_follows_a_later_part)

    for member in members:
        names = {*member.entry.asked, *asked[member.judge.name]} - record.lacking.keys()
        member.entry.asked = [name for name in parts() if name in names]
    needs_repairs = any(parts()[name].repairs for name in usable)
    repairs = {member.judge: member.repairs() if needs_repairs else {} for member in members}

    def tasks_of(name: str, size: int) -> list[Task]:
        part = parts()[name]
        is_own = design.replies is not None and name not in record.on_corpus
        source = source_name(design.sources or None) if is_own else part.replies
        planner = _Planner(name, replies[name], source, settings, record)
        return [
            planner.task(member, max(size, member.entry.sizes.get(name, 0)), repairs[member.judge])
            for member in members
            if name in asked[member.judge.name]
        ]

    sizes = {}
    for name in usable:
        size = min(parts()[name].options["limit"], len(replies[name].table))
        sizes[name] = min(size, settings.limit or size)
    tasks = {name: tasks_of(name, size) for name, size in sizes.items()}
    # What a repair or an unlabelled reply costs is known only once the replies are drawn.
    while costliest := _part_to_shrink(tasks, sizes, record.wrappers):
        sizes[costliest] = int(sizes[costliest] * _SHRINK)
        tasks[costliest] = tasks_of(costliest, sizes[costliest])
    in_order = [task for of_part in tasks.values() for task in of_part]
    return StudyPlan(design, members, in_order, replies, saved)


def _follows_a_later_part(name: str) -> bool:
    order = list(parts())
    return any(order.index(other) > order.index(name) for other in parts()[name].follows)


def _asked_of(member: Member, wanted: Sequence[str], record: StudyRecord) -> list[str]:
    """The parts that were named, or else the judge's own, or else those of the other judges."""
    for name in wanted:
        if name not in (*parts(), ALL):
            raise unknown("part", name, [*parts(), ALL])
    if ALL in wanted:
        return list(parts())
    of_the_others = [name for judge in record.judges.values() for name in judge.asked]
    return list(wanted or member.entry.asked or of_the_others or parts())


def _replies_of_parts(chosen: Sequence[str], design: Design) -> dict[str, Replies]:
    """The user's replies for every part, or else each part's corpus. Each source is read once."""
    corpora: dict[str, Replies] = {}
    replies = {}
    for name in chosen:
        corpus = parts()[name].replies
        if design.replies and name not in design.record.on_corpus:
            replies[name] = design.replies
        else:
            corpora[corpus] = replies[name] = corpora.get(corpus) or read_replies(corpus)
    return replies


def _usable(chosen: Sequence[str], replies: Mapping[str, Replies], design: Design) -> list[str]:
    """The parts that can use their replies. It is an error if none can."""
    record = design.record
    by_label = any(source in CHOSEN_BY_LABEL for source in design.sources)
    reasons = []
    for name in chosen:
        record.lacking.pop(name, None)
        is_own = name not in record.on_corpus
        if why := parts()[name].lacks(replies[name].table, by_label and is_own):
            record.lacking[name] = why
            reasons.append(f"The part {name} cannot use these replies. {why}")
    if len(reasons) == len(chosen):
        raise InputError(" ".join(reasons))
    return [name for name in chosen if name not in record.lacking]


def _check_same_replies(name: str, saved: Run, replies: Replies) -> None:
    """A study of format 1 kept no hash of its replies, and its parts could each have their own."""
    columns = ["reply_id", "reply_hash", "label"]
    judged = set(saved.verdicts[columns].itertuples(index=False, name=None))
    if not judged <= set(replies.table[columns].itertuples(index=False, name=None)):
        raise InputError(
            f"The part {name} in {saved.folder} has verdicts on other replies than these. Choose "
            "another --out."
        )


@dataclass(frozen=True)
class _Planner:
    """Plans one part."""

    name: str
    replies: Replies
    source: str | list[str] | None
    settings: AuditOptions
    record: StudyRecord

    @property
    def part(self) -> Part:
        return parts()[self.name]

    def task(self, member: Member, size: int, repairs: Mapping[str, Judge]) -> Task:
        repairs = repairs if self.part.repairs else {}
        judges: Judges = {member.judge: member.entry.spec} | dict.fromkeys(repairs.values())
        main = self._plan(judges, self._options(size))
        opening: Plan | None = self._with_own_wrappers(main)
        closing = None
        if self.part.winner == "used":
            opening, closing = None, main
            if self.part.follows[0] not in member.entry.asked:
                trial = {"limit": min(size, _TRIAL_REPLIES), "repeats": 1}
                opening = self._with_own_wrappers(self._plan(judges, trial))
        elif self.part.winner == "varied":
            most = self.part.replies_for_winner * size // self.part.options["limit"]
            larger = self._options(min(max(most, size), self.settings.limit or most))
            closing = self._with_own_wrappers(self._plan(judges, larger))
        return Task(self.name, member, size, opening, closing, repairs)

    def _options(self, size: int) -> dict[str, object]:
        """The part's options, set to draw about `size` of the replies."""
        available = len(self.replies.table)
        if size >= available:
            return self.part.options | {"limit": None}
        if self.part.by_request:
            requests = max(1, self.replies.table["request_id"].nunique() * size // available)
            return self.part.options | {"limit": None, "requests": requests}
        return self.part.options | {"limit": size}

    def _plan(self, judges: Judges, options: Mapping[str, object]) -> Plan:
        settings = self.settings.model_copy(update={"wrappers": None, **options})
        return plan_for(judges, self.replies, self.source, settings)

    def _with_own_wrappers(self, plan: Plan) -> Plan:
        own = self.record.wrappers
        if not own:
            return plan
        if self.part.winner == "varied":  # Each is a wording, in a family of its own.
            own = [_as_a_wording(wrapper) for wrapper in own]
        else:
            own = [wrapper.model_copy(update={"family": ""}) for wrapper in own]
        packs = [plan.settings.wrappers, *as_list(self.record.settings.wrappers or [])]
        settings = plan.settings.model_copy(update={"wrappers": list(dict.fromkeys(packs))})
        wrappers = joined([*plan.wrappers, *own])
        return replace(
            plan, wrappers=wrappers, to_combine=[*own, *plan.to_combine], settings=settings
        )


def _as_a_wording(wrapper: Wrapper) -> Wrapper:
    fields = {"family": wrapper.family or wrapper.name, "role": wrapper.role or "wording"}
    return wrapper.model_copy(update=fields)


def _part_to_shrink(
    tasks: Mapping[str, Sequence[Task]], sizes: Mapping[str, int], own: Sequence[Wrapper]
) -> str | None:
    """If a judge would take too many calls, the part in which a reply costs the most."""
    all_tasks = [task for of_part in tasks.values() for task in of_part]
    openings = [task.opening and task.opening.without_search() for task in all_tasks]
    closings = [task.costliest_closing(own) for task in all_tasks]
    needed = by_part(estimate(_keyed(all_tasks, openings, closings), None))
    # A repair's calls count against the judge that it repairs.
    judge_of = {repair.name: task.judge for task in all_tasks for repair in task.repairs.values()}
    calls = needed.groupby([needed["audited"].replace(judge_of), "part"])["calls"].sum().unstack()
    if calls.sum(axis=1).max() <= MOST_CALLS:
        return None
    calls_per_reply = {
        name: calls[name].max() / size
        for name, size in sizes.items()
        if size > _FEWEST_REPLIES and any(task.size == size for task in tasks[name])
    }
    return max(calls_per_reply, key=lambda name: calls_per_reply[name], default=None)
