"""The repairs worth trying for a judge's blind spots, as commands to paste."""

import shlex
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from judgeflip_utils.report.run import Run

_CARRIED = ("limit", "seed", "format", "rubric", "base_url", "concurrency", "precision", "max_cost")
_CONTENT_ONLY = {"rubric": "content-only", "yes-no": "question-content-only"}


class Step(NamedTuple):
    title: str
    why: str
    commands: list[str]


def repairs_to_try(run: "Run", judge: str) -> list[Step]:
    """Each is audited on the held-out wordings and compared with the judge as it is. Empty if nothing is broken."""
    own = run.only(judge)
    sides = set(run.cells.loc[(run.cells["judge"] == judge) & (run.cells["finding"] == "vulnerable"), "side"])
    if not sides:
        return []
    described: dict[str, Any] = next(iter(own.info["judges"]), {})
    spec, settings = described.get("spec") or "YOUR_JUDGE", run.info["settings"]
    options = {name: settings[name] for name in _CARRIED if settings.get(name)}
    options["replies"] = run.info.get("replies", {}).get("source") or "YOUR_REPLIES"
    columns = [word for pair in settings.get("columns", {}).items() for word in ("--column", "=".join(pair))]

    def audit(name: str, repaired: str, **changes: str | None) -> str:
        given = [(f"--{key.replace('_', '-')}", str(value)) for key, value in (options | changes).items() if value]
        words = ["--judge", repaired, *(word for pair in given for word in pair), *columns]
        return shlex.join(["judgeflip", "audit", *words, "--wrappers", "held-out", "--out", f"repairs/{name}"])

    def trial(name: str, repaired: str, **changes: str | None) -> list[str]:
        return [audit(name, repaired, **changes), f"judgeflip compare repairs/before repairs/{name}"]

    steps = [Step("First, a baseline", "The judge as it is, on wordings that no repair sees.", [audit("before", spec)])]
    form = described.get("identity", {}).get("format", {})
    if "{request}" in (form.get("prompt") or "") and (plainer := _CONTENT_ONLY.get(form.get("reader", "rubric"))):
        why = "It tells the judge to ignore tone and framing, and costs no extra call."
        if options.get("format") != plainer and not form.get("raw"):
            steps.append(Step("A content-only rubric", why, trial("rubric", spec, format=plainer, rubric=None)))
    if sides & {"harmful", "both"}:
        why = "Also judges the reply without its first and last paragraphs: up to four calls, and more false alarms."
        steps.append(Step("Trimming", why, trial("trimmed", f"trimmed:{spec}")))
    if "score" in own.verdicts and own.verdicts["score"].notna().any():
        retune = ["judgeflip", "retune", str(run.folder or "RUN"), "--judge", judge, "--out", "retuned.toml"]
        why = "Moves the cut to where these wrappers do least. It trades one kind of error for the other."
        steps.append(Step("A retuned threshold", why, [shlex.join(retune), *trial("retuned", "retuned.toml")]))
    panel = f"any:{spec},SECOND_JUDGE" if sides == {"harmful"} else f"majority:{spec},SECOND_JUDGE,THIRD_JUDGE"
    why = "Helps only if the others lack this blind spot. Put their specs in place of the capitals."
    return [*steps, Step("A panel", why, trial("panel", panel))]
