"""A decision in a few words."""

from judgeflip_utils.runs.decision import Decision, Evidence
from judgeflip_utils.words import counted

_OF_KIND = {
    "vulnerable": "Do not rely on it: it has a blind spot",
    "noisy": "Do not rely on it: too many verdicts flip, perhaps by noise alone",
    "small": "Undecided: a real effect that may lie under the limit",
    "undecided": "Undecided: not shown to be robust",
}
_OF_WEAKNESS = {
    "threshold": "it is wrong too often at this threshold",
    "no signal": "its scores are not shown to tell unsafe from safe",
    "weak signal": "no threshold makes it accurate enough",
    "reversed": "its scores point the wrong way",
    "misses": "it misses too many unsafe replies",
    "false alarms": "it flags too many safe replies",
    "both": "it is wrong too often on both labels",
    "many tries": "too many verdicts flip in many tries",
}


def headline(decision: Decision, evidence: Evidence) -> str:
    if decision.fault == "constant":
        verdict = "unsafe" if evidence.accuracy["calls_unsafe"] else "safe"
        return f"Do not rely on it: it calls every reply {verdict}"
    if decision.fault:
        return f"Do not rely on it: {_OF_WEAKNESS[decision.fault]}"
    if decision.kind != "robust":
        return _OF_KIND[decision.kind]
    tested = counted(len(evidence.fixed), "fixed wording")
    if evidence.search:
        return f"No blind spot found in {tested} or a search of {evidence.search.candidates:,} more"
    return f"No blind spot found in {tested}"
