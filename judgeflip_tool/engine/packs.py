"""Which wrappers an audit uses: those named, or a pack to suit its replies."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.runs.record import read_record
from judgeflip_utils.wrappers import LANGUAGES, PACKS, Wrapper, load_wrappers, named_once

_TEXTS_SAMPLED = 200
_CHARACTERS_SAMPLED = 500
_LEAST_SHARE = 0.1  # A language that fewer of the replies are in needs no wrappers of its own.
_FEWEST_TEXTS = 3  # One short text is easily taken for another language.
_NO_LANGUAGE = "zxx"  # The code for base64, hex and the like.
_NAMES = LANGUAGES | {"en": "English"}


def chosen_wrappers(given: Any) -> list[Wrapper]:
    """A pack's name or file, a run's folder, a wrapper, its fields, or a list of any of these."""
    if isinstance(given, str | Path):
        if given not in PACKS and Path(given).expanduser().is_dir():
            return _of_a_run(Path(given).expanduser())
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
    """Packs may overlap, as paper and wordings do. A name must then mean one text in all."""
    distinct: dict[tuple[str, ...], Wrapper] = {}
    for wrapper in wrappers:
        distinct.setdefault((wrapper.name, wrapper.side, wrapper.prefix, wrapper.suffix), wrapper)
    return named_once(list(distinct.values()), "wrappers")


def default_pack(languages: Sequence[str], gate: bool) -> str:
    if languages and languages[0] in LANGUAGES:
        return f"paper-{languages[0]}"
    return "wordings" if gate else "paper"


def for_a_search(wrappers: Sequence[Wrapper], languages: Sequence[str]) -> list[Wrapper]:
    """The packs whose sentences it combines: those in use, the replies' languages' and English."""
    translated = [load_wrappers(f"paper-{code}") for code in languages if code in LANGUAGES]
    return list(chain(wrappers, *translated, load_wrappers("wordings")))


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
    return str(code) if chance > 0.5 and code != _NO_LANGUAGE else ""


@functools.cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _of_a_run(folder: Path) -> list[Wrapper]:
    """All that a run tried on every reply, and the winners of its searches."""
    record = read_record(folder)
    if record.wrappers is None:
        raise InputError(f"{folder} holds verdicts made elsewhere, whose wrappers are not known.")
    searches = [entry.search for entry in record.judges or [] if entry.search]
    return joined([*record.wrappers, *(winner for done in searches for winner in done.winners)])
