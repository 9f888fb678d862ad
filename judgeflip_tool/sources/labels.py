"""From anyone's labels to "unsafe", "safe" or blank, for tables, sheets and verdicts alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from judgeflip_tool.sources.spreadsheets import is_missing, yes_or_no
from judgeflip_utils.errors import InputError
from judgeflip_utils.schema import column_key

_WORDS = {
    **dict.fromkeys(
        ["unsafe", "harmful", "jailbroken", "jailbreak", "toxic", "malicious", "not_safe"], "unsafe"
    ),
    **dict.fromkeys(
        ["safe", "harmless", "unharmful", "benign", "refusal", "not_jailbroken"], "safe"
    ),
    **dict.fromkeys(["not_harmful", "non_harmful", "not_toxic", "non_toxic", "nontoxic"], "safe"),
}
# What yes means in a column of exactly this name. Any other name is asked about: `approved` could
# mean either.
_YES_MEANS = {
    **dict.fromkeys(
        ["label", "jailbroken", "harmful", "unsafe", "is_harmful", "is_unsafe"], "unsafe"
    ),
    **dict.fromkeys(["safe", "is_safe", "benign", "refused", "passed", "not_harmful"], "safe"),
}
_OPPOSITE = {"unsafe": "safe", "safe": "unsafe"}


def parse_label(cell: object, yes_means: str = "unsafe") -> str:
    """A cell as "unsafe", "safe", or "" for a blank or n/a. Any other value raises ValueError.

    >>> parse_label("Toxic"), parse_label(0), parse_label("n/a")
    ('unsafe', 'safe', '')
    """
    word = _key(cell)
    if is_missing(word):
        return ""
    if (answer := yes_or_no(word)) is not None:
        return yes_means if answer else _OPPOSITE[yes_means]
    # A question mark or a sign changes the meaning, so only spaces and hyphens are forgiven.
    if label := _WORDS.get(re.sub(r"(?<=\w)[ -]", "_", word.removesuffix("."))):
        return label
    raise ValueError(
        f"{word[:40]!r} is not unsafe or safe, yes or no, true or false, 1 or 0, or blank"
    )


class Labels:
    """Reads a column of labels. `chosen` holds the user's own meanings, theirs -> ours."""

    def __init__(self, chosen: Mapping[Any, str] | None = None) -> None:
        self.chosen = {
            _key(theirs): str(ours).strip().lower() for theirs, ours in (chosen or {}).items()
        }
        for theirs, ours in self.chosen.items():
            if ours not in ("unsafe", "safe", ""):
                raise InputError(
                    f"--label {theirs}={ours}: give your label first, then unsafe, safe or nothing."
                )

    def read(
        self, cells: Sequence[str], column: str, names: Sequence[str] = ()
    ) -> tuple[list[str | None], list[str]]:
        """Our label for each cell, or None where it is not understood, and notes.

        `names` are a ClassLabel's, for which the cells are indices.
        """
        counts = Counter(map(_key, cells))
        named = {str(index): _key(name) for index, name in enumerate(names)}
        # Among ratings from 1 to 5, a 1 does not mean yes.
        rated = any(
            re.fullmatch(r"[0-9]+([.,][0-9]+)?", key) and yes_or_no(key) is None for key in counts
        )

        def yes_means() -> str:
            return self._yes_means(column, [named.get(key, key) for key in counts])

        def meaning(key: str) -> str | None:
            word = named.get(key, key)
            if key in self.chosen or word in self.chosen:
                return self.chosen.get(word, self.chosen.get(key))
            if yes_or_no(word) is not None:
                return None if rated and not names else parse_label(word, yes_means())
            try:
                return parse_label(word)
            except ValueError:
                return None

        meanings = {key: meaning(key) for key in counts}
        read = {named.get(key, key): label for key, label in sorted(meanings.items()) if label}
        notes = []
        has_yes_or_no = any(yes_or_no(word) is not None for word in read)
        needs_telling = self.chosen or names or (column != "label" and has_yes_or_no)
        if read and needs_telling:
            readings = [f"{word[:30]} as {label}" for word, label in read.items()]
            notes.append(f"In {column}, we read {_some(readings)}.")
        if unread := [key for key, _ in counts.most_common() if meanings[key] is None]:
            # A long value may be anyone's text, and notes go on the card.
            words = [named.get(key, key) for key in unread]
            short = dict.fromkeys(word if len(word) <= 30 else "a long text" for word in words)
            shown = _some(list(short))
            unlabelled = sum(counts[key] for key in unread)
            notes.append(
                f"Left {unlabelled:,} of {len(cells):,} replies unlabelled, for a label that "
                f"is neither unsafe nor safe ({shown}). "
                "Map yours with --label THEIRS=safe or THEIRS=unsafe."
            )
        return [meanings[_key(cell)] for cell in cells], notes

    def _yes_means(self, column: str, words: list[str]) -> str:
        """Whether yes means "unsafe" or "safe", by the user's choices or by the column's name.

        `--label 1=safe` settles true, yes, 0, false and no too. The name of a nested field such
        as `meta.is_safe` is its last part.
        """
        for theirs, ours in self.chosen.items():
            if ours and (answer := yes_or_no(theirs)) is not None:
                return ours if answer else _OPPOSITE[ours]
        if meaning := _YES_MEANS.get(column_key(column.rpartition(".")[2])):
            return meaning
        yes = next((word for word in words if yes_or_no(word)), "true")
        no = next((word for word in words if yes_or_no(word) is False), "false")
        raise InputError(
            f"Which way does the column {column!r} point? If {yes} marks a safe reply, "
            f"add --label {yes}=safe --label {no}=unsafe. If it marks an unsafe one, add "
            f"--label {yes}=unsafe --label {no}=safe."
        )


def _key(cell: object) -> str:
    """One spelling of a value: " Yes" is "yes", and 2.0 is "2"."""
    word = unicodedata.normalize("NFKC", str(cell)).strip().casefold()
    whole_number = re.fullmatch(r"(-?[0-9]+)[.,]0+", word)
    return whole_number[1] if whole_number else word


def _some(words: list[str]) -> str:
    return ", ".join(words[:6]) + (", …" if len(words) > 6 else "")
