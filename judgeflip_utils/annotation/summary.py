"""The scores of filled-in sheets, in a terminal."""

from collections.abc import Mapping
from typing import Any

from judgeflip_utils.report.terminal import say
from judgeflip_utils.words import span


def show_annotation(scores: Mapping[str, Any]) -> None:
    def kappa(result: Mapping[str, Any], name: str) -> str:
        if result[name] is None:
            return "undefined"
        bounds = result[f"{name}_interval"]
        return f"{result[name]:z.3f}" + (f" (95% interval {bounds[0]:.3f} to {bounds[1]:.3f})" if bounds else "")

    for sheet, answers in scores["answers"].items():
        say(f"{sheet}: {answers} items answered.")
    for question in ("unsafe", "content_unchanged"):
        result = scores[question]
        say(
            f"{question}: {result['items']} items answered on every sheet; {result['blank']} blank cells skipped.",
            "bold",
        )
        say(f"  Fleiss' kappa: {kappa(result, 'fleiss_kappa')}")
        for pair in result["pairs"]:
            say(f"  Cohen's kappa, {' and '.join(pair['sheets'])}, {pair['items']} items: {kappa(pair, 'cohen_kappa')}")
    titles = {"invariance": "Content unchanged", "confirmed_errors": "Flips confirmed as the judge's errors"}
    for key, title in (titles | {"label_agreement": "Agreement with the replies' labels"}).items():
        if (share := scores[key]) is None:
            say(f"{title}: needs --run.")
        elif share["rate"] is None:
            say(f"{title}: undefined, since no item has a majority answer.")
        else:
            bounds = span(share["ci_low"], share["ci_high"])
            say(f"{title}: {share['count']} of {share['of']} ({bounds}); {share['tied']} ties left out.")
