"""What readers see in place of the ids that files and flags use. data/names.toml has the names."""

import re

from judgeflip_utils.files import DATA, read_toml

_TABLES = read_toml(DATA / "names.toml")
WRAPPERS: dict[str, str] = _TABLES["wrappers"]
_NAMES = WRAPPERS | _TABLES["judges"] | _TABLES["tools"] | _TABLES["targets-and-attacks"]
_NAMES |= _TABLES["harmbench-judges"]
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
    return str(_NAMES.get(part, part))


def heading(column: str) -> str:
    return str(_TABLES["columns"].get(column, column.replace("_", " ").capitalize()))
