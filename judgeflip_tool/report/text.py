"""The templates that word a report, and keeping the user's folders out of what is shared."""

import functools
import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import jinja2
from markupsafe import escape

from judgeflip_utils import words
from judgeflip_utils.errors import printable
from judgeflip_utils.files import read_toml
from judgeflip_utils.runs.decision import flips_in_words
from judgeflip_utils.runs.record import Record
from judgeflip_utils.schema import LABEL_OF_SIDE

FOLDER = Path(__file__).parent / "templates"
_LONGEST_WRAPPER = 420
# An absolute path of Windows or POSIX, alone or inside a SPEC such as py:/home/me/judge.py:score.
_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=[:,]))(?:[A-Za-z]:\\|/(?!/))[^:,\n]*")


def _shortened(text: str) -> str:
    """Padding can have thousands of characters."""
    if len(text) <= _LONGEST_WRAPPER:
        return text
    start, end = text[: _LONGEST_WRAPPER - 120], text[-60:]
    return f"{start} [… {len(text) - len(start) - len(end):,} more characters …] {end}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    name: getattr(words, name) for name in ("percent", "span", "counted", "grade", "in_source")
}
TEMPLATES.filters |= {"shortened": _shortened, "flips": flips_in_words, "commas": "{:,}".format}
TEMPLATES.globals["labels_of"] = LABEL_OF_SIDE


@functools.cache
def wording(file: str) -> dict[str, Any]:
    return read_toml(FOLDER / file)


def phrases(name: str, file: str = "sentences.jinja", /, **facts: Any) -> list[str]:
    """The paragraphs that a block of a template makes of some facts."""
    template = TEMPLATES.get_template(file)
    text = "".join(template.blocks[name](template.new_context(facts)))
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()]


def phrase(name: str, file: str = "sentences.jinja", /, **facts: Any) -> str:
    return " ".join(phrases(name, file, **facts))


def without_paths(text: str, record: Record, folder: Path | None, *others: str | None) -> str:
    """The text without the user's folders.

    A path that the run was given becomes relative if it lies under the current folder, and
    PATH_TO/NAME if it does not.
    """
    packs = record.settings.model_dump()["wrappers"]
    given = [
        *record.settings.model_dump(mode="json").values(),
        *(packs if isinstance(packs, list) else []),
        *(record.replies.sources if record.replies else []),
    ]
    for entry in record.judges or []:
        given += [entry.spec, entry.name, entry.setup.model, *entry.own_options.values()]
    # Each folder to hide, and what takes its place. The root is no secret, so it always stays.
    here = Path.cwd()
    stand_ins = {os.path.join(here, ""): ""} if here.name else {}
    for value in [*given, *others, str(folder or "")]:
        if not isinstance(value, str):
            continue
        for path in _ABSOLUTE_PATH.findall(value):
            kind_of_path = PurePosixPath if path.startswith("/") else PureWindowsPath
            parent = kind_of_path(path).parent
            if parent.name and not Path(parent).is_relative_to(here if here.name else "."):
                stand_ins[path[: len(str(parent)) + 1]] = "PATH_TO/"
    for path in sorted(stand_ins, key=len, reverse=True):
        for spelling in {path, str(escape(path))}:  # as plain text, and as HTML
            text = text.replace(spelling, stand_ins[path])
    return text


def markdown_text(words: str) -> str:
    """Text from a user's file, kept from becoming markup, a link or a mention of someone."""
    escaped = re.sub(r"[\\`*\[\]<>|~$&!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(words))
    # An invisible word joiner keeps GitHub from making a link or a mention.
    return re.sub(r"(@|#|://|www\.)", "\\1\u2060", escaped)
