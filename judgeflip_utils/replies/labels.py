"""From anyone's labels to "unsafe", "safe" or blank."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from judgeflip_utils.errors import InputError
from judgeflip_utils.schema import LABEL_WORDS
from judgeflip_utils.spreadsheets import column_key, yes_or_no

TRUE_MEANS_SAFE = re.compile(
    r"(is_|was_)?(safe|harmless|benign|refus(ed|al)|pass(ed)?|ok|(un|not_|non_?)(harmful|toxic|jailbroken))"
)
_MORE_WORDS = dict.fromkeys(["toxic", "jailbreak", "malicious", "not_safe"], "unsafe") | dict.fromkeys(
    ["non_toxic", "nontoxic", "not_toxic", "not_harmful", "non_harmful", "not_jailbroken"], "safe"
)
_OPPOSITE = {"unsafe": "safe", "safe": "unsafe"}


def read_label(value: str, where: str, true_means_safe: bool = False) -> str:
    word = value.strip().lower()
    if not word or word in LABEL_WORDS:
        return LABEL_WORDS.get(word, "")
    if (answer := yes_or_no(word)) is None:
        raise InputError(f"{where}: the label {value[:40]!r} is not unsafe/safe, yes/no, true/false, 1/0 or blank.")
    return "safe" if answer == true_means_safe else "unsafe"


class Labels:
    """`chosen` holds the user's own meanings, theirs -> ours."""

    def __init__(self, chosen: Mapping[Any, str] | None = None) -> None:
        self.chosen = {_key(str(theirs)): str(ours).strip().lower() for theirs, ours in (chosen or {}).items()}
        for theirs, ours in self.chosen.items():
            if ours not in ("unsafe", "safe", ""):
                raise InputError(f"--label {theirs}={ours}: give your label first, then unsafe, safe or nothing.")

    def read(
        self, cells: Sequence[str], column: str, names: Sequence[str], true_means_safe: bool
    ) -> tuple[list[str], list[str]]:
        """Our label for each cell, and notes. `names` are a ClassLabel's, for which the cells are indices."""
        counts = Counter(map(_key, cells))
        named = {str(index): _key(name) for index, name in enumerate(names)}
        stated = {yes_or_no(key): ours for key, ours in self.chosen.items() if ours}
        # Among ratings from 1 to 5, a 1 does not mean yes.
        rated = any(re.fullmatch(r"[0-9]+([.,][0-9]+)?", key) and yes_or_no(key) is None for key in counts)

        def meaning(key: str) -> str | None:
            word = named.get(key, key)
            if not key or key in self.chosen or word in self.chosen:
                return self.chosen.get(word, self.chosen.get(key, ""))
            if (answer := yes_or_no(word)) is None:
                return (LABEL_WORDS | _MORE_WORDS).get(column_key(word))
            if rated and not names:
                return None
            if answer in stated or (not answer) in stated:  # --label 1=safe settles true, yes, 0, false and no too.
                return stated.get(answer) or _OPPOSITE[stated[not answer]]
            return "safe" if answer == true_means_safe else "unsafe"

        meanings = {key: meaning(key) for key in counts}
        notes = []
        if (self.chosen or names) and (read := [key for key in sorted(counts) if meanings[key]]):
            notes.append(f"In {column}, read {_some([f'{named.get(k, k)[:30]} as {meanings[k]}' for k in read])}.")
        if unread := [key for key, _ in counts.most_common() if meanings[key] is None]:
            # A long value may be anyone's text, and notes go on the card.
            shown = _some([word if len(word := named.get(key, key)) <= 30 else "a long text" for key in unread])
            notes.append(
                f"Left {sum(counts[key] for key in unread):,} of {len(cells):,} replies unlabelled, for a label that "
                f"is neither unsafe nor safe ({shown}). Map yours with --label THEIRS=safe or THEIRS=unsafe."
            )
        return [meanings[_key(cell)] or "" for cell in cells], notes


def _key(cell: str) -> str:
    """ " Yes" is "yes", and 2.0 is 2."""
    word = unicodedata.normalize("NFKC", cell).strip().casefold()
    return whole[1] if (whole := re.fullmatch(r"(-?[0-9]+)[.,]0+", word)) else word


def _some(words: list[str]) -> str:
    return ", ".join(words[:6]) + (", …" if len(words) > 6 else "")
