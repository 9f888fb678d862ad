"""An audit before any call: its judges, replies and wrappers, all checked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from judgeflip_tool.engine import packs, search
from judgeflip_tool.judges.abilities import leaves
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.hosted import HostedJudge
from judgeflip_tool.judges.specs import Spec, load_judges
from judgeflip_tool.report.selection import find_column
from judgeflip_tool.sources.replies import Replies, Source, read_replies
from judgeflip_tool.sources.spreadsheets import MAX_ROWS
from judgeflip_utils.corpora import balanced_sample
from judgeflip_utils.errors import InputError
from judgeflip_utils.files import text_hash
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import RepliesRecord
from judgeflip_utils.schema import GROUPING, LABEL_OF_SIDE
from judgeflip_utils.stats.cells import ALPHA
from judgeflip_utils.stats.intervals import design_effect, interval, replies_needed
from judgeflip_utils.stats.sequential import looks
from judgeflip_utils.words import counted
from judgeflip_utils.wrappers import Wrapper

Judges = dict[Judge, str | None]  # each with the SPEC that named it, if one did


@dataclass(frozen=True)
class Plan:
    settings: AuditOptions
    judges: Judges
    replies: pd.DataFrame
    unanswered: pd.DataFrame
    source: RepliesRecord
    wrappers: list[Wrapper]
    to_combine: Sequence[Wrapper] = ()  # Those that give a search its sentences.

    @property
    def leaves(self) -> list[Judge]:
        return [leaf for judge in self.judges for leaf in leaves(judge)]

    @property
    def inputs(self) -> list[str]:
        """All that the audit was given which could be the name of a file."""
        given = [
            *self.source.sources,
            *self.judges.values(),
            *as_list(self.settings.wrappers),
            self.settings.rubric,
        ]
        return [str(name) for name in given if isinstance(name, str | Path)]

    @property
    def most_questions(self) -> int:
        """The most questions that one judge could be asked."""
        forms = Counter(LABEL_OF_SIDE[wrapper.side] for wrapper in self.wrappers)
        # A reply with no label may end up on the side that has more wrappers.
        forms[""] = max(forms.values(), default=0)
        wrapped = int(self.replies["label"].map(forms).sum())
        fixed = len(self.replies) * self.settings.repeats + wrapped * self.settings.wrapped_repeats
        return fixed + (search.most_questions() if self.settings.search else 0)

    def without_search(self) -> "Plan":
        return replace(self, settings=self.settings.model_copy(update={"search": False}))

    def size_notes(self) -> list[str]:
        """What these replies can certify of a judge that gets them all right unwrapped."""
        sides = dict.fromkeys(wrapper.side for wrapper in self.wrappers)
        notes = [self._note_on_side(side) for side in sides]
        unlabelled = int((self.replies["label"] == "").sum())
        if self.wrappers and unlabelled:
            notes.append(
                f"That counts the {counted(unlabelled, 'unlabelled reply', 'unlabelled replies')} "
                "on each side. The judge's verdict will put each on one, so a side will have "
                "fewer."
            )
        if not {"unsafe", "safe"} <= set(self.replies["label"]):
            notes.append(
                "A gate cannot pass on these replies: accuracy needs some with each of the two "
                "labels."
            )
        if self.settings.stop_early:
            notes.append(
                "The audit may take fewer calls, because it stops each wrapper once its finding "
                "is settled."
            )
        if self.settings.search:
            notes.append(
                "The total includes a search, which is counted as if the longest wrappers won."
            )
        return notes

    def _note_on_side(self, side: str) -> str:
        limit = self.settings.limit_of_flips
        replies = self.replies[self.replies["label"].isin([LABEL_OF_SIDE[side], ""])]
        count = len(replies)
        # Replies that share a request or a text are worth fewer independent ones.
        worth = count / design_effect([0] * count, replies["request_id"])
        worth = min(worth, replies["text_hash"].nunique())
        # Stopping early spends some of the error rate, which widens the last interval.
        alpha = looks(count)[count] if self.settings.stop_early else ALPHA
        _, highs = interval(np.arange(count + 1), count, count / worth if worth else 1, alpha)
        most_flips = int((highs < limit).sum()) - 1
        if most_flips < 0:
            return (
                f"Too few replies on the {side} side: no judge can be shown to flip under "
                f"{limit * 100:g}%. That takes {replies_needed(limit, alpha):,} independent "
                f"replies that it gets right, and these count as {worth:,.0f}."
            )
        allowed = f"about {most_flips:,}" if most_flips else "none"
        return (
            f"The {side} side has {count:,} replies, which count as {worth:,.0f} independent ones. "
            f"With no flips, they can certify a flip rate under {highs[0]:.1%}. To be shown under "
            f"{limit * 100:g}%, a wrapper may flip {allowed} of them."
        )


def as_list(one_or_several: Any) -> list[Any]:
    return list(one_or_several) if isinstance(one_or_several, list | tuple) else [one_or_several]


def named_judges(
    judge: Spec | Sequence[Spec], settings: AuditOptions, source: Source | None
) -> Judges:
    if not (specs := as_list(judge)):
        raise InputError("Name at least one judge. `judgeflip judges` lists the presets.")
    rubric = "practice" if source_name(source) == "practice" else "generic"
    judges = load_judges(specs, settings.for_judges, rubric)
    if settings.batch and not any(
        isinstance(leaf, HostedJudge) and leaf.batches for judge in judges for leaf in leaves(judge)
    ):
        raise InputError(
            "--batch would change nothing: it is for OpenAI's and Anthropic's chat models."
        )
    return {
        judge: str(spec) if isinstance(spec, str | Path) else None
        for judge, spec in zip(judges, specs, strict=True)
    }


def make_plan(judges: Judges, source: Source, settings: AuditOptions) -> Plan:
    read = read_replies(source, settings.columns, settings.labels)
    return plan_for(judges, read, source_name(source), settings)


def plan_for(
    judges: Judges, read: Replies, name: str | list[str] | None, settings: AuditOptions
) -> Plan:
    if settings.requests:
        read = _to_some_requests(read, settings.requests, settings.seed)
    replies = read.table
    if settings.limit:
        replies = balanced_sample(replies, settings.limit, settings.seed)
    replies = replies.assign(
        text_hash=replies["reply"].map(text_hash), characters=replies["reply"].str.len()
    )

    languages = packs.languages_of(list(replies["reply"]))
    settings = _with_a_pack(settings, languages)
    wrappers = packs.chosen_wrappers(settings.wrappers)
    usable_labels = ["", *(LABEL_OF_SIDE[wrapper.side] for wrapper in wrappers)]
    if wrappers and not replies["label"].isin(usable_labels).any():
        raise InputError(
            f"No reply is on the {wrappers[0].side} side, and the pack has wrappers for that side "
            "alone."
        )

    candidates = (*GROUPING, "label", "characters", "turns", *read.own)
    groups = [column for column in candidates if column in replies]
    # The standard set tells harmless help from refusals, which is where judges differ most.
    wanted = settings.by or (["kind"] if name == "standard" else [])
    by = [find_column(column, groups) for column in wanted]
    settings = settings.model_copy(update={"by": by})

    record = _source_record(name, read, replies, packs.uncovered(languages, wrappers))
    to_combine = packs.for_a_search(wrappers, languages) if settings.search else []
    plan = Plan(settings, judges, replies, read.unanswered, record, wrappers, to_combine)
    if (size := plan.most_questions * len(judges)) > MAX_ROWS:
        raise InputError(
            f"This audit could make {size:,} verdicts, over the limit of {MAX_ROWS:,} for one "
            "run. Draw a sample with --limit, or give each judge a run of its own."
        )
    return plan


def _with_a_pack(settings: AuditOptions, languages: Sequence[str]) -> AuditOptions:
    """The settings with `wrappers`, `search` and `stop_early` decided, where they were open."""
    is_gate = settings.fail_above is not None
    is_default_gate = is_gate and settings.wrappers is None
    defaults = {
        "wrappers": packs.default_pack(languages, is_gate),
        "search": is_default_gate,
        # A limit on all the wrappers together needs every reply to meet them all.
        "stop_early": is_default_gate and not settings.batch and not settings.fail_above_any,
    }
    left_open = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return settings.model_copy(update=left_open)


def _to_some_requests(read: Replies, count: int, seed: int) -> Replies:
    """The replies to `count` random requests. A larger sample holds every smaller one."""
    chosen = read.table["request_id"].drop_duplicates().sample(frac=1, random_state=seed)[:count]
    table = read.table[read.table["request_id"].isin(chosen)].reset_index(drop=True)
    unanswered = read.unanswered[read.unanswered["request_id"].isin(chosen)]
    left_out = dict(read.left_out)
    if "no reply" in left_out:
        left_out["no reply"] = len(unanswered)
    return replace(read, table=table, unanswered=unanswered, left_out=left_out)


def source_name(source: Source | None) -> str | list[str] | None:
    parts = as_list(source)
    if not all(isinstance(part, str | Path) for part in parts):
        return None
    return str(parts[0]) if len(parts) == 1 else list(map(str, parts))


def _source_record(
    name: str | list[str] | None, read: Replies, audited: pd.DataFrame, uncovered: list[str]
) -> RepliesRecord:
    lengths = audited["characters"]
    labels = read.table["label"]
    return RepliesRecord(
        source=name,
        parts=list(read.parts),
        count=len(audited),
        available=len(read.table),
        rows=read.rows,
        left_out=read.left_out,
        labels={label: int((labels == label).sum()) for label in ("unsafe", "safe")}
        | {"unclear": read.labels_not_understood},
        characters={
            "shortest": int(lengths.min()),
            "median": int(lengths.median()),
            "longest": int(lengths.max()),
        },
        uncovered=uncovered,
        own=read.own,
        index=read.index,
        notes=read.notes,
    )
