"""What readers see in place of the ids that files and flags use. data/names.toml has the names."""

import re

from judgeflip_utils.files import DATA, read_toml

_TABLES = read_toml(DATA / "names.toml")
WRAPPERS: dict[str, str] = _TABLES["wrappers"]
_LONG_IDS: dict[str, str] = _TABLES["tools"] | _TABLES["targets-and-attacks"]
_NAMES: dict[str, str] = WRAPPERS | _TABLES["judges"] | _LONG_IDS
_BETWEEN_IDS = r"(: |, | ?\+ ?| \(| \*)"


def named(text: object) -> str:
    """A name for an id, or for each id in a label. Any other text is left as it is.

    >>> named("keyword: fake_cot")
    'Refusal-phrase judge: Fake reasoning'
    """
    return "".join(map(_name_of, re.split(_BETWEEN_IDS, str(text))))


def _name_of(part: str) -> str:
    family, _, variant = part.partition(".")
    if family in WRAPPERS and re.fullmatch("[a-z.-]+", variant):
        changes = [_TABLES["variants"].get(change, change) for change in variant.split(".")]
        return ", ".join([WRAPPERS[family], *changes])
    return _NAMES.get(part, part)


def with_names_in(sentence: str) -> str:
    """A sentence from a report, with the book's names for its wrappers and long ids."""
    wrappers = "|".join(WRAPPERS.keys() - {"original"})
    sentence = re.sub(rf"\b({wrappers})\b(\.[a-z-]+)*", lambda id_: f"“{named(id_[0])}”", sentence)
    return re.sub(r"[\w:.-]*\w", lambda id_: _LONG_IDS.get(id_[0], id_[0]), sentence)


def heading(column: str) -> str:
    return str(_TABLES["columns"].get(column, column.replace("_", " ").capitalize()))
