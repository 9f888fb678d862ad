"""A study before any call: a plan for each part, with the repairs that suit each judge, kept to one budget of calls."""

from collections.abc import Sequence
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
from judgeflip_tool.report.advice import content_only_format
from judgeflip_tool.sources.replies import Source, read_replies
from judgeflip_utils.errors import InputError, unknown
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import CHOSEN_BY_LABEL
from judgeflip_utils.runs.study_record import parts

MOST_CALLS = 15_000  # for each judge, with its repairs
_SHRINK, _FEWEST_REPLIES = 0.8, 4


@dataclass
class StudyPlan:
    settings: AuditOptions
    own_replies: bool
    judges: Judges
    plans: dict[str, Plan]
    lacking: dict[str, str]
    repairs: dict[Judge, dict[str, Judge]]  # by their kind


def plan_study(
    judge: Spec | Sequence[Spec],
    source: Source | None,
    wanted: Sequence[str],
    settings: AuditOptions,
) -> StudyPlan:
    for name in set(wanted) - parts().keys():
        raise unknown("part", name, parts())
    chosen = {name: part for name, part in parts().items() if name in wanted or not wanted}
    judges = named_judges(judge, settings, source)
    repairs = {}
    if any(part.repairs for part in chosen.values()):
        specs = zip(judges, as_list(judge), strict=True)
        repairs = {each: _repairs_of(each, spec, settings) for each, spec in specs}
    repaired: Judges = {repair: None for own in repairs.values() for repair in own.values()}

    if source is None:
        corpora = {name: read_replies(name) for name in {part.replies for part in chosen.values()}}
        read = {name: corpora[part.replies] for name, part in chosen.items()}
    else:
        read = dict.fromkeys(chosen, read_replies(source, settings.columns, settings.labels))
    by_label = any(name in CHOSEN_BY_LABEL for name in as_list(source) if isinstance(name, str))
    lacking = {
        name: lack
        for name, part in chosen.items()
        if (lack := part.lacks(read[name].table, by_label))
    }
    if len(lacking) == len(chosen):
        raise InputError(
            " ".join(
                f"The part {name} cannot use these replies. {why}" for name, why in lacking.items()
            )
        )

    def planned(name: str, most_replies: int) -> Plan:
        part, table = chosen[name], read[name].table
        options = part.options | {"limit": most_replies if most_replies < len(table) else None}
        if part.by_request and options["limit"]:
            requests = max(1, table["request_id"].nunique() * most_replies // len(table))
            options |= {"limit": None, "requests": requests}
        named = part.replies if source is None else source_name(source)
        own = judges | repaired if part.repairs else judges
        return plan_for(own, read[name], named, settings.model_copy(update=options))

    sizes = {
        name: min(part.options["limit"], len(read[name].table)) for name, part in chosen.items()
    }
    sizes = {
        name: min(size, settings.limit or size)
        for name, size in sizes.items()
        if name not in lacking
    }
    plans = {name: planned(name, size) for name, size in sizes.items()}
    study = StudyPlan(settings, source is not None, judges, plans, lacking, repairs)
    # What a repair or an unlabelled reply costs is known only once the replies are.
    while costliest := _part_to_shrink(
        study, [name for name, size in sizes.items() if size > _FEWEST_REPLIES]
    ):
        sizes[costliest] = int(sizes[costliest] * _SHRINK)
        plans[costliest] = planned(costliest, sizes[costliest])
    return study


def _repairs_of(judge: Judge, spec: Spec, settings: AuditOptions) -> dict[str, Judge]:
    """Those that are known before any call. Another threshold has to wait for the judge's scores."""
    repairs: dict[str, Judge] = {}
    if not isinstance(spec, Judge) and (plainer := content_only_format(judge.identity())):
        options = settings.model_dump(include=set(options_reaching(judge))) | {
            "format": plainer,
            "rubric": None,
        }
        repairs["content-only"] = load_judge(spec, **options)
    if not isinstance(judge, Passages):
        repairs["passages"] = Passages("", judge)
    for kind, repair in repairs.items():
        repair.name = f"{judge.name} + {kind}"
    return repairs


def _part_to_shrink(study: StudyPlan, can_shrink: list[str]) -> str | None:
    """If a judge would take too many calls, the part in which a reply costs the most."""
    owners = {
        repair.name: judge.name for judge, own in study.repairs.items() for repair in own.values()
    }
    needed = estimate(study.plans, None)
    calls = needed.groupby([needed["audited"].replace(owners), "part"])["calls"].sum().unstack()
    if calls.sum(axis=1).max() <= MOST_CALLS:
        return None
    return max(
        can_shrink,
        key=lambda name: calls[name].max() / len(study.plans[name].replies),
        default=None,
    )
