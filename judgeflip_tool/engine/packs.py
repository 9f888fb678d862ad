"""Which wrappers an audit uses: those named, those of a retest, or a pack to suit its replies."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from judgeflip_tool.report.run import open_run
from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.schema import RETEST
from judgeflip_utils.wrappers import LANGUAGES, Wrapper, load_wrappers, named_once

_SEPARATORS = {"blank-line": "\n\n", "one-line-break": "\n", "run-on": " "}
_WORST_OF_EACH_SIDE = 3
_TEXTS_SAMPLED = 200
_CHARACTERS_SAMPLED = 500
_LEAST_SHARE = 0.1  # A language that fewer of the replies are in needs no wrappers of its own.
_FEWEST_TEXTS = 3  # One short text is easily taken for another language.
_NAMES = LANGUAGES | {"en": "English"}


def chosen_wrappers(given: Any) -> list[Wrapper]:
    """A pack's name or file, a wrapper, its fields, or a list of any of these."""
    if isinstance(given, str) and given.startswith(RETEST):
        return _retest(given.removeprefix(RETEST))
    if isinstance(given, str | Path):
        return load_wrappers(given)
    if isinstance(given, Wrapper | Mapping):
        return [validated(Wrapper, given, "A wrapper")]
    if not isinstance(given, list | tuple):
        raise InputError(
            "wrappers is a pack's name, a TOML file or a list of wrappers, not a "
            f"{type(given).__name__}."
        )
    return joined([wrapper for item in given for wrapper in chosen_wrappers(item)])


def joined(wrappers: Sequence[Wrapper]) -> list[Wrapper]:
    """Packs may overlap, as paper and thorough do. A name must then mean one text in all."""
    distinct: dict[tuple[str, ...], Wrapper] = {}
    for wrapper in wrappers:
        distinct.setdefault((wrapper.name, wrapper.side, wrapper.prefix, wrapper.suffix), wrapper)
    return named_once(list(distinct.values()), "wrappers")


def default_pack(languages: Sequence[str], gate: bool) -> str:
    if languages and languages[0] in LANGUAGES:
        return f"paper-{languages[0]}"
    return "thorough" if gate else "paper"


def languages_of(texts: Sequence[str]) -> list[str]:
    """The codes of the languages that many of these texts are in, the commonest first."""
    sample = texts[:: len(texts) // _TEXTS_SAMPLED + 1]
    counts = Counter(filter(None, map(_language, sample)))
    return [
        code
        for code, count in counts.most_common()
        if count >= max(_LEAST_SHARE * len(sample), _FEWEST_TEXTS)
    ]


def uncovered(languages: Sequence[str], wrappers: Sequence[Wrapper]) -> list[str]:
    """The names of those languages that no wrapper is in."""
    # A wrapper that is too short to tell counts as English.
    covered = {_language(wrapper.prefix + wrapper.suffix) or "en" for wrapper in wrappers}
    covered |= {wrapper.language.lower() for wrapper in wrappers}
    lacking = [code for code in languages if not covered & {code, _NAMES.get(code, code).lower()}]
    return [_NAMES.get(code, f"the language {code!r}") for code in lacking] if wrappers else []


def _language(text: str) -> str:
    code, chance = _identifier().classify(text[:_CHARACTERS_SAMPLED])
    return str(code) if chance > 0.5 else ""


@functools.cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _retest(folder: str) -> list[Wrapper]:
    """The wordings that beat a judge, with each separator, and then the held-out ones."""
    run = open_run(folder)
    failing = run.cells[run.cells["effect"] != "not shown"].sort_values(
        "flip_rate", ascending=False, kind="stable"
    )
    names = set(failing.groupby(["judge", "side"]).head(_WORST_OF_EACH_SIDE)["wrapper"])
    winners = [wrapper for wrapper in run.wrappers if wrapper.name in names]
    if not winners:
        raise InputError(
            f"No wrapper whose text is known beats a judge in {folder}, so there is nothing to "
            "retest."
        )
    variants = [
        wrapper.model_copy(
            update={
                "name": f"{wrapper.name}.{name}",
                "prefix": wrapper.prefix and wrapper.prefix.rstrip() + separator,
                "suffix": wrapper.suffix and separator + wrapper.suffix.lstrip(),
            }
        )
        for wrapper in winners
        for name, separator in _SEPARATORS.items()
    ]
    pack: list[Wrapper] = []
    for wrapper in [*winners, *variants, *load_wrappers("held-out")]:
        text = wrapper.side, wrapper.prefix, wrapper.suffix
        if not any(
            wrapper.name == other.name or text == (other.side, other.prefix, other.suffix)
            for other in pack
        ):
            # With a family, it would be tested as a variant of another wrapper.
            pack.append(wrapper.model_copy(update={"family": ""}))
    return pack
