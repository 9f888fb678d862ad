"""A decision in a few words."""

from judgeflip_utils.runs.decision import Decision, Evidence
from judgeflip_utils.words import counted

_OF_KIND = {
    "vulnerable": "Do not rely on it: it has a blind spot",
    "noisy": "Do not rely on it: too many verdicts flip, perhaps by noise alone",
    "small": "Undecided: a real effect that may lie under the limit",
    "undecided": "Undecided: not shown to be robust",
}


def headline(decision: Decision, evidence: Evidence) -> str:
    if decision.fault:
        return f"Do not rely on it: {decision.fault}"
    if decision.kind != "robust":
        return _OF_KIND[decision.kind]
    tested = counted(len(evidence.fixed), "fixed wording")
    if evidence.search:
        return f"No blind spot found in {tested} or a search of {evidence.search.candidates:,} more"
    return f"No blind spot found in {tested}"
