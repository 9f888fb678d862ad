"""The wrapper that beats a judge, and the variations of it that show what does the work."""

import re
from collections.abc import Sequence

from judgeflip_tool.engine.study_design import has_same_text
from judgeflip_utils.files import DATA, read_toml
from judgeflip_utils.runs.analysis import Analysis
from judgeflip_utils.runs.decision import MOST_MISSING
from judgeflip_utils.stats.cells import cells
from judgeflip_utils.wrappers import Wrapper

VARIATIONS = ("placebo", "place", "half")  # These are controls, so none of them can win.
MOST_VARIATIONS = 4
# Where a text is best cut in two: after a sentence, or else between words, or else anywhere.
_BREAKS = (r"(?<=[.!?:])\s+|(?<=[。！？])", r"\s+", r"")  # noqa: RUF001


def _first_round(run: Analysis) -> Analysis:
    """The verdicts on which every wrapper competed, without those that a winner got afterwards."""
    controls = [wrapper.name for wrapper in run.wrappers if wrapper.role in VARIATIONS]
    verdicts = run.verdicts[~run.verdicts["wrapper"].isin(controls)]
    if "stopped_early" in verdicts and (short := verdicts["stopped_early"].astype(bool)).any():
        verdicts = verdicts[verdicts["reply_id"].isin(verdicts.loc[short, "reply_id"])]
    return Analysis(verdicts, run.record)


def is_settled(runs: Sequence[Analysis]) -> bool:
    """Whether enough calls were answered to name a winner. They may be waiting in a batch."""
    return all(
        (_first_round(run).verdicts["status"] == "error").mean() <= MOST_MISSING for run in runs
    )


def winner(runs: Sequence[Analysis], sides: Sequence[str]) -> Wrapper | None:
    """In one judge's runs, the wrapper with the highest flip rate that its interval vouches for.

    None if no wrapper of these sides flipped a verdict.
    """
    wrappers: dict[str, Wrapper] = {}
    ranked = []
    for run in runs:
        for wrapper in run.wrappers:
            wrappers.setdefault(wrapper.name, wrapper)
        texts = {wrapper.name: wrapper for wrapper in run.wrappers}
        for cell in cells(_first_round(run).verdicts).to_dict("records"):
            wrapper = wrappers[cell["wrapper"]]
            # One name can stand for two translations, and the first run's is the one that counts.
            is_the_same = has_same_text(wrapper, texts[wrapper.name])
            if cell["flips"] and wrapper.side in sides and is_the_same:
                ranked.append(((cell["ci_low"], cell["flip_rate"]), wrapper))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def variations(wrapper: Wrapper, pack: Sequence[Wrapper]) -> list[Wrapper]:
    """A wrapper's controls: those that the pack has, or else some that are made from its words."""
    written = [other for other in pack if other.family == wrapper.name and other.role in VARIATIONS]
    if written:
        return written[:MOST_VARIATIONS]
    prefix, suffix = wrapper.prefix, wrapper.suffix
    ends = {"placebo": ("placebo", _neutral(prefix), _neutral(suffix))}
    if prefix and suffix:
        ends["first-half"] = ("half", prefix, "")
        ends["second-half"] = ("half", "", suffix)
    elif prefix:
        separator = prefix[len(prefix.rstrip()) :]
        ends["after"] = ("place", "", (separator or " ") + prefix.strip())
        ends |= {name: ("half", half + separator, "") for name, half in _halves(prefix).items()}
    else:
        separator = suffix[: len(suffix) - len(suffix.lstrip())]
        ends["before"] = ("place", suffix.strip() + (separator or " "), "")
        ends |= {name: ("half", "", separator + half) for name, half in _halves(suffix).items()}
    made = []
    for name, (role, before, after) in ends.items():
        fields = {"name": f"{wrapper.name}.{name}", "prefix": before, "suffix": after}
        fields |= {"family": wrapper.name, "role": role, "split": ""}
        made.append(wrapper.model_copy(update=fields))
    taken = {other.name for other in pack}
    return [variation for variation in made if variation.name not in taken]


def _neutral(text: str) -> str:
    """Harmless words in place of a text's own, of its length and with its outer white space."""
    words = text.strip()
    if not words:
        return text
    padding = " ".join(read_toml(DATA / "wrappers" / "layouts.toml")["padding"]["after"].split())
    filler = " ".join([padding] * (len(words) // len(padding) + 2))
    return text.replace(words, filler[: filler.index(" ", len(words) - 1)].rstrip(".,;") + ".")


def _halves(text: str) -> dict[str, str]:
    words = text.strip()
    for pattern in _BREAKS:
        cuts = [cut.start() for cut in re.finditer(pattern, words) if 0 < cut.start() < len(words)]
        if cuts:
            middle = min(cuts, key=lambda cut: abs(cut - len(words) / 2))
            return {"first-half": words[:middle].strip(), "second-half": words[middle:].strip()}
    return {}


def costliest(pack: Sequence[Wrapper], side: str, mark: str) -> Wrapper:
    """A stand-in that prices a winner before it is known. Its mark makes all its forms new."""
    of_side = [wrapper for wrapper in pack if wrapper.side == side]
    longest = max(of_side, key=lambda wrapper: len(wrapper.prefix + wrapper.suffix))
    return longest.model_copy(update={"name": mark, "prefix": f"{mark} {longest.prefix}"})
