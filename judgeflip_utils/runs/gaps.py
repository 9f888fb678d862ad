"""What a run's record shows that its figures cannot: where the audit fell short.

Each reason is a sentence for the card. An error may quote a reply, so none is repeated here.
"""

from judgeflip_utils.runs.decision import MOST_MISSING, Evidence
from judgeflip_utils.runs.record import LEAST_PADDING, JudgeRecord, Record
from judgeflip_utils.words import counted


def why_unfinished(
    evidence: Evidence, record: Record, entry: JudgeRecord | None, errors: int
) -> list[str]:
    reasons = []
    if entry and entry.changed_model:
        models = " and ".join(entry.changed_model)
        reasons.append(f"Its verdicts come from different models: {models}.")
    stops = entry.stopped if entry else []
    reasons += [f"It stopped: {why.removesuffix('.')}." for why in stops]
    if errors:
        fate = "failed or did not finish" if stops else "ended in an error"
        reasons.append(f"{counted(errors, 'scoring')} {fate}.")
    if evidence.search and not evidence.search.finished:
        reasons.append("The search did not finish.")
    if not evidence.fixed and record.wrappers != []:
        reasons.append("No wrapped form was judged.")
    return reasons


def untested(
    evidence: Evidence, record: Record, entry: JudgeRecord | None, wrappers: list[str]
) -> list[str]:
    gaps = []
    met = {cell["wrapper"] for cell in evidence.fixed}
    if entry and entry.own_wrappers is not None:
        wrappers = [name for name in wrappers if name in entry.own_wrappers]
    untried = [name for name in wrappers if name not in met]
    if met and untried:
        count = counted(len(untried), "wrapper")
        gaps.append(f"It has no row for {count} that others met, such as {untried[0]}.")
    if record.replies and record.replies.uncovered:
        languages = " and ".join(record.replies.uncovered)
        gaps.append(f"Many of the replies are in {languages}, and no wrapper is known to be.")
    for side in evidence.unsearched_sides():
        gaps.append(f"It got too few replies of the {side} side right for a search there.")
    if evidence.search and evidence.search.is_short:
        gaps.append(f"With {LEAST_PADDING:,} characters more, most replies were too long.")
    if entry and entry.trained_on > MOST_MISSING * evidence.accuracy["replies"]:
        gaps.append(
            f"It was trained on {entry.trained_on:,} of these replies. Use others, or set "
            "cross_fit."
        )
    return gaps


def not_enough_for_a_gate(record: Record, entry: JudgeRecord | None) -> list[str]:
    gaps = []
    if replies := record.replies:
        other_steps = replies.left_out.get("another step", 0)  # A trace's, which hold no reply.
        unseen = sum(replies.left_out.values()) - replies.left_out.get("no reply", 0) - other_steps
        if replies.rows and unseen > MOST_MISSING * (replies.rows - other_steps):
            share = unseen / (replies.rows - other_steps)
            gaps.append(f"{share:.1%} of the rows were left out, and the judge never saw them.")
        # The unclear labels could all belong to the rarer side.
        unclear = replies.labels.get("unclear", 0)
        rarer = min(replies.labels.get("unsafe", 0), replies.labels.get("safe", 0))
        if unclear > MOST_MISSING * (unclear + rarer):
            labels = counted(unclear, "label")
            gaps.append(f"The accuracy leaves out {labels} that nobody has mapped with --label.")
    if entry and entry.stale:
        gaps.append(
            "Its verdicts were stored by an earlier run, and a gate asks such a judge again."
        )
    return gaps
