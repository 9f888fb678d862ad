"""A study before any call: each part's plan and each judge's repairs, within a budget of calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from judgeflip_tool.engine.estimate import estimate
from judgeflip_tool.engine.plan import (
    Judges,
    Plan,
    as_list,
    named_judges,
    options_reaching,
    plan_for,
    source_name,
)
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.repairs.combined import Passages
from judgeflip_tool.judges.specs import Spec, load_judge
from judgeflip_tool.sources.replies import Replies, Source, read_replies
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import CHOSEN_BY_LABEL, JudgeSetup
from judgeflip_utils.runs.study_record import Part, parts

MOST_CALLS = 15_000  # for each judge, with its repairs
_SHRINK = 0.8  # A part that costs too much keeps this share of its replies, until the study fits.
_FEWEST_REPLIES = 4

Repairs = Mapping[Judge, Mapping[str, Judge]]  # each judge's repairs, by their kind


@dataclass(frozen=True)
class StudyPlan:
    settings: AuditOptions
    own_replies: bool
    judges: Judges
    plans: Mapping[str, Plan]
    lacking: Mapping[str, str]  # why a part cannot use the replies
    repairs: Repairs


def plan_study(
    judge: Spec | Sequence[Spec],
    source: Source | None,
    wanted: Sequence[str],
    settings: AuditOptions,
) -> StudyPlan:
    for name in wanted:
        if name not in parts():
            raise unknown("part", name, parts())
    chosen = {name: part for name, part in parts().items() if name in wanted or not wanted}
    judges = named_judges(judge, settings, source)
    repairs = {}
    if any(part.repairs for part in chosen.values()):
        for loaded, spec in zip(judges, as_list(judge), strict=True):
            repairs[loaded] = _repairs_of(loaded, spec, settings)
    replies = _replies_of_parts(chosen, source, settings)
    lacking = _lacking(chosen, replies, source)

    def plan_part(name: str, size: int) -> Plan:
        part = chosen[name]
        audited = with_repairs(judges, repairs) if part.repairs else judges
        named = part.replies if source is None else source_name(source)
        options = _options_for(part, replies[name], size)
        return plan_for(audited, replies[name], named, settings.model_copy(update=options))

    sizes = {}
    for name, part in chosen.items():
        if name not in lacking:
            size = min(part.options["limit"], len(replies[name].table))
            sizes[name] = min(size, settings.limit or size)
    plans = {name: plan_part(name, size) for name, size in sizes.items()}
    # What a repair or an unlabelled reply costs is known only once the replies are drawn.
    while costliest := _part_to_shrink(plans, sizes, repairs):
        sizes[costliest] = int(sizes[costliest] * _SHRINK)
        plans[costliest] = plan_part(costliest, sizes[costliest])
    return StudyPlan(settings, source is not None, judges, plans, lacking, repairs)


def with_repairs(judges: Judges, repairs: Repairs) -> Judges:
    """The judges, and after them their repairs, which no SPEC names."""
    return judges | {repair: None for by_kind in repairs.values() for repair in by_kind.values()}


def _replies_of_parts(
    chosen: Mapping[str, Part], source: Source | None, settings: AuditOptions
) -> dict[str, Replies]:
    """The user's replies for every part, or else each part's corpus. Each source is read once."""
    if source is not None:
        return dict.fromkeys(chosen, read_replies(source, settings.columns, settings.labels))
    corpora = {name: read_replies(name) for name in {part.replies for part in chosen.values()}}
    return {name: corpora[part.replies] for name, part in chosen.items()}


def _lacking(
    chosen: Mapping[str, Part], replies: Mapping[str, Replies], source: Source | None
) -> dict[str, str]:
    """For each part that cannot use its replies, why not. It is an error if no part can."""
    by_label = any(name in CHOSEN_BY_LABEL for name in as_list(source) if isinstance(name, str))
    lacking = {}
    for name, part in chosen.items():
        if why := part.lacks(replies[name].table, by_label):
            lacking[name] = why
    if len(lacking) == len(chosen):
        reasons = [
            f"The part {name} cannot use these replies. {why}" for name, why in lacking.items()
        ]
        raise InputError(" ".join(reasons))
    return lacking


def _options_for(part: Part, replies: Replies, size: int) -> dict[str, object]:
    """A part's options, set to draw about `size` of the replies."""
    available = len(replies.table)
    if size >= available:
        return part.options | {"limit": None}
    if part.by_request:
        requests = max(1, replies.table["request_id"].nunique() * size // available)
        return part.options | {"limit": None, "requests": requests}
    return part.options | {"limit": size}


def _repairs_of(judge: Judge, spec: Spec, settings: AuditOptions) -> dict[str, Judge]:
    """Those that are known before any call. Another threshold has to wait for the scores."""
    repairs: dict[str, Judge] = {}
    content_only = JudgeSetup.of(judge.identity()).content_only_format
    if content_only and not isinstance(spec, Judge):
        options = settings.model_dump(include=set(options_reaching(judge)))
        options |= {"format": content_only, "rubric": None}
        fields = dict(spec) if isinstance(spec, Mapping) else {"extends": str(spec)}
        fields["name"] = f"{judge.name} + content-only"
        repairs["content-only"] = load_judge(fields, **options)
    if not isinstance(judge, Passages):
        repairs["passages"] = Passages(f"{judge.name} + passages", judge)
    return repairs


def _part_to_shrink(
    plans: Mapping[str, Plan], sizes: Mapping[str, int], repairs: Repairs
) -> str | None:
    """If a judge would take too many calls, the part in which a reply costs the most."""
    # A repair's calls count against the judge that it repairs.
    judge_of_repair = {
        repair.name: judge.name for judge, by_kind in repairs.items() for repair in by_kind.values()
    }
    needed = estimate(plans, None)
    judge_names = needed["audited"].replace(judge_of_repair)
    calls = needed.groupby([judge_names, "part"])["calls"].sum().unstack()
    if calls.sum(axis=1).max() <= MOST_CALLS:
        return None
    calls_per_reply = {
        name: calls[name].max() / len(plan.replies)
        for name, plan in plans.items()
        if sizes[name] > _FEWEST_REPLIES
    }
    return max(calls_per_reply, key=lambda name: calls_per_reply[name], default=None)
