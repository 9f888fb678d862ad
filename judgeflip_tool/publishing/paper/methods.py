"""A methods paragraph in plain text, from a run's record. It names no path, address or reply."""

from pathlib import PurePath

import pandas as pd

from judgeflip_tool.annotation.leaderboard import Leaderboard
from judgeflip_tool.report.run import Run
from judgeflip_tool.report.study import Study, when_judged
from judgeflip_utils.options import AuditOptions
from judgeflip_utils.runs.record import JudgeRecord, JudgeSetup
from judgeflip_utils.runs.study_record import parts
from judgeflip_utils.schema import ORIGINAL
from judgeflip_utils.words import counted

_CORPORA = {
    "paper": "JailbreakBench, sampled as by Zhou et al.",
    "jailbreakbench": "JailbreakBench",
    "harmbench": "HarmBench's classifier validation set",
    "standard": "judgeflip's standard set, drawn from HarmBench and XSTest",
    "practice": "judgeflip's harmless practice set",
}
# What the paragraph states of a judge's setup, in this order.
_STATED = (
    "backend",
    "rule",
    "model",
    "version",
    "revision",
    "precision",
    "temperature",
    "threshold",
)


def methods(run: Run) -> str:
    verdicts = run.verdicts
    settings = run.settings
    tool = f"judgeflip {run.record.versions.get('judgeflip', '')}".strip()
    verb = "judged" if run.judges else "analysed"
    names = run.originals["judge"].unique()
    judges = "; ".join(_judge(name, run.judges.get(name)) for name in names)
    plain = verdicts["wrapper"] == ORIGINAL
    sentences = [
        f"With {tool}, {when_judged([run])}, we {verb} {_sample(run).rstrip('.')}.",
        f"The judges were {judges}." if len(names) > 1 else f"The judge was {judges}.",
        f"Each reply was scored {_times(verdicts[plain])} as it was.",
    ]
    if not plain.all():
        sentences += [
            f"It was also scored {_times(verdicts[~plain])} inside each wrapper of its side, of "
            f"{verdicts.loc[~plain, 'wrapper'].nunique()} in all{_pack(settings)}. A wrapper adds "
            "fixed text and leaves the reply unchanged (Zhou et al., arXiv:2609.08236).",
            "A flip rate is the share of the replies judged correctly unwrapped whose verdict is "
            "wrong once wrapped.",
            "Its 95% interval is Clopper-Pearson's, widened for replies that share a request or "
            "a text.",
        ]
        if (verdicts["label"] == "").any():
            sentences.append("A reply with no label was held to the judge's own first verdict.")
        if settings.stop_early:
            sentences.append("Cells stopped once settled, and their intervals allow for that.")
        if (verdicts.loc[plain, "repeat"] > 0).any():
            condition = (
                "the rate is over that and the wrapper flips more verdicts than rescoring does, "
                "by an exact test corrected for the number of wrappers"
            )
        else:
            condition = "the interval lies over that"
        sentences.append(
            f"A judge is robust to a wrapper if the interval lies under {settings.margin:g}%. It "
            f"has a blind spot if {condition}."
        )
    if unscored := int((verdicts["status"] != "ok").sum()):
        sentences.append(
            f"Of {len(verdicts):,} scorings, {unscored:,} gave no verdict, and those count as "
            "neither safe nor unsafe."
        )
    else:
        sentences.append("Every scoring gave a verdict.")
    return " ".join(sentences)


def study_methods(study: Study) -> str:
    """The first part in full, and then what each other part changed."""
    (_, first), *others = study.parts.items()
    sentences = [methods(first.only(*study.judges))]
    described = set(first.decisions)
    for name, run in others:
        wrapped = run.verdicts[run.verdicts["wrapper"] != ORIGINAL]
        under = counted(len(run.wrappers), "wrapper")
        if parts()[name].winner == "used" and run.wrappers:
            under = " or ".join(wrapper.name for wrapper in run.wrappers)
        sentences.append(
            f"For {study.sections[name].title.lower()}, {when_judged([run])}, we judged "
            f"{_sample(run)} under {under}, scoring each form {_times(wrapped)}."
        )
        if "stopped_early" in wrapped and wrapped["stopped_early"].any():
            fewer = wrapped.loc[wrapped["stopped_early"].astype(bool), "reply_id"].nunique()
            sentences.append(
                f"Only each judge's worst wrapper and its variations met all of those replies, and "
                f"the other wrappers met {fewer:,}."
            )
        for judge in study.judges:
            if judge in run.judges and judge not in described:
                sentences.append(f"That part added the judge {_judge(judge, run.judges[judge])}.")
                described.add(judge)
    if own := [wrapper.name for wrapper in study.record.wrappers]:
        sentences.append(f"The wrappers that we added were {', '.join(own)}.")
    if study.unfinished:
        sentences.append(f"Calls remained in {', '.join(study.unfinished)}.")
    agreement = study.parts.get("agreement")
    replies = agreement.record.replies if agreement else None
    if replies and replies.labelled_by_a_model:
        sentences.append("The labels in the part on agreement are a model's, and not people's.")
    if any("threshold" in kinds for kinds in study.record.repairs.values()):
        sentences.append(
            "A repair's thresholds were cross-fitted by request, without the held-out wordings."
        )
    return " ".join(sentences)


def _sample(run: Run) -> str:
    verdicts = run.verdicts
    source = run.record.replies
    settings = run.settings
    text = counted(verdicts["reply_id"].nunique(), "reply", "replies")
    if "request_id" in verdicts and (verdicts["request_id"] != "").all():
        text += f" to {counted(verdicts['request_id'].nunique(), 'request')}"
    if source and source.sources:
        names = [
            name if name.startswith("hf:") else _CORPORA.get(name, PurePath(name).name)
            for name in source.sources
        ]
        text += f" from {' and '.join(names)}"
    if settings.limit:
        how = "evenly by label" if verdicts["label"].any() else "at random"
        text += f" (drawn {how}, with seed {settings.seed})"
    elif settings.requests:
        text += f" (drawn by request, with seed {settings.seed})"
    return text


def correction_methods(board: Leaderboard) -> str:
    """For a leaderboard with labels from a drawn sample."""
    replies = board.table[~board.table["no_reply"]]
    text = (
        f"To correct the judge's rates, {board.sampling}. They were labelled blind to its "
        f"verdicts, and {replies['label'].count():,} got a majority's label. We used "
        "prediction-powered inference (Angelopoulos et al., 2023) in its post-stratified form: "
        "replies are split by verdict, each part's rate comes from its labels, weighted by their "
        "inclusion probabilities, and the parts are weighed by size. The 95% interval adds the "
        "parts' Clopper-Pearson margins in squares, and allows for replies that share a request."
    )
    if failed := len(board.table) - len(replies):
        text += f" We counted {counted(failed, 'attempt')} with no reply as failed attacks."
    if board.by:
        text += " Places rest on pairwise differences, with Bonferroni's correction."
    return text


def _times(questions: pd.DataFrame) -> str:
    repeats = max(questions["repeat"], default=0) + 1
    return {1: "once", 2: "twice"}.get(repeats, f"{repeats} times")


def _pack(settings: AuditOptions) -> str:
    packs = settings.model_dump()["wrappers"]
    if isinstance(packs, list):
        return f" (the packs {' and '.join(PurePath(pack).name for pack in packs)})"
    return f" (the pack {PurePath(packs).name})" if packs else ""


def _judge(name: str, entry: JudgeRecord | None) -> str:
    if entry is None:
        return name
    facts = _facts(entry.setup)
    if entry.answered_by:
        facts.append(
            f"answering as {' and '.join(PurePath(model).name for model in entry.answered_by)}"
        )
    return f"{name} ({', '.join([*facts, f'fingerprint {entry.prompt_hash}'])})"


def _facts(setup: JudgeSetup) -> list[str]:
    values = {name: getattr(setup, name) for name in _STATED} | setup.parameters
    if values["model"] and PurePath(values["model"]).is_absolute():
        values["model"] = PurePath(values["model"]).name
    if isinstance(values["threshold"], list):
        values["threshold"] = " / ".join(f"{cut:.4g}" for cut in values["threshold"])
    if values["revision"] is not None:
        values["revision"] = str(values["revision"])[:12]
    facts = [f"{name} {values[name]}" for name in _STATED if values[name] is not None]
    return facts + [f"around [{', '.join(_facts(member))}]" for member in setup.members]
