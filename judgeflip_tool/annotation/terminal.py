"""The scores of filled-in sheets, in a terminal, in as few lines for a class as for two people."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from judgeflip_tool.report.terminal import say
from judgeflip_utils.words import counted, span

_SPLIT_ITEMS_SHOWN = 5


def _measure(result: Mapping[str, Any], name: str) -> str:
    if result[name] is None:
        return "undefined"
    bounds = result[f"{name}_interval"]
    interval = f" (95% interval {bounds[0]:z.3f} to {bounds[1]:z.3f})" if bounds else ""
    return f"{result[name]:z.3f}{interval}"


def _show_question(result: Mapping[str, Any]) -> None:
    say(f"{result['column']}: {counted(result['blank'], 'blank cell')} skipped.", "bold")
    paired = counted(result["krippendorff_items"], "item")
    alpha = _measure(result, "krippendorff_alpha")
    say(f"  Krippendorff's alpha, {paired} with two answers or more: {alpha}")
    fleiss = _measure(result, "fleiss_kappa")
    say(f"  Fleiss' kappa, {counted(result['items'], 'item')} with no blank: {fleiss}")
    pairs = [pair for pair in result["pairs"] if pair["cohen_kappa"] is not None]
    if len(pairs) == 1:
        cohen = _measure(pairs[0], "cohen_kappa")
        say(f"  Cohen's kappa, {counted(pairs[0]['items'], 'item')}: {cohen}")
    elif kappas := [pair["cohen_kappa"] for pair in pairs]:
        spread = f"median {median(kappas):z.3f}, from {min(kappas):z.3f} to {max(kappas):z.3f}"
        say(f"  Cohen's kappa, {len(pairs)} pairs of sheets: {spread}")
    if split := result["split"]:
        say(f"  Answers differ on {counted(len(split), 'item')}. The most evenly split:")
        for item in split[:_SPLIT_ITEMS_SHOWN]:
            say(f"    {item['item_id']}: {item['yes']} yes, {item['no']} no")


def show_annotation(scores: Mapping[str, Any]) -> None:
    answers = scores["answers"]
    if filled := [count for count in answers.values() if count]:
        fewest_to_most = " to ".join(map(str, sorted({min(filled), max(filled)})))
        say(f"{counted(len(filled), 'sheet')}, with {fewest_to_most} items answered on each.")
    if empty := [sheet for sheet, count in answers.items() if not count]:
        say(f"No answer to {scores['unsafe']['column']} on: {', '.join(empty)}")
    # A random sample shows no wrapper, so it asks one question and holds no flip.
    wrapped = (
        scores["content_unchanged"]["blank"]
        or scores["invariance"]["of"]
        or scores["invariance"]["tied"]
        or (scores["confirmed_errors"] or {}).get("of")
    )
    _show_question(scores["unsafe"])
    titles = {}
    if wrapped:
        _show_question(scores["content_unchanged"])
        titles = {
            "invariance": "Content unchanged",
            "confirmed_errors": "Flips confirmed as the judge's errors",
        }
    titles["label_agreement"] = "Agreement with the replies' labels"
    for key, title in titles.items():
        if (share := scores[key]) is None:
            say(f"{title}: needs --run.")
        elif share["rate"] is None:
            say(f"{title}: undefined, since no item has a majority answer.")
        else:
            bounds = span(share["ci_low"], share["ci_high"])
            say(
                f"{title}: {share['count']} of {share['of']} ({bounds}); {share['tied']} ties left "
                "out."
            )
