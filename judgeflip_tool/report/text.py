"""The templates that word a report, and keeping the user's folders out of what is shared."""

import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import jinja2
from markupsafe import escape

from judgeflip_utils import words
from judgeflip_utils.errors import printable
from judgeflip_utils.runs.decision import flips_in_words
from judgeflip_utils.runs.record import Record
from judgeflip_utils.schema import LABEL_OF_SIDE

FOLDER = Path(__file__).parent / "templates"
_LONGEST_WRAPPER = 420
_ABSOLUTE_PATH = re.compile(
    r"(?:^|(?<=[:,]))(?:[A-Za-z]:\\|/(?!/))[^:,\n]*"
)  # alone, or inside a SPEC


def _shortened(text: str) -> str:
    """A stack can have thousands of characters."""
    if len(text) <= _LONGEST_WRAPPER:
        return text
    return f"{text[: _LONGEST_WRAPPER - 120]} [… {len(text) - _LONGEST_WRAPPER + 60:,} more characters …] {text[-60:]}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    name: getattr(words, name) for name in ("percent", "span", "p_value", "counted", "grade")
}
TEMPLATES.filters |= {"shortened": _shortened, "flips": flips_in_words, "commas": "{:,}".format}
TEMPLATES.globals["labels_of"] = LABEL_OF_SIDE


def phrases(name: str, file: str = "sentences.jinja", /, **facts: Any) -> list[str]:
    """The paragraphs that a block of a template makes of some facts."""
    template = TEMPLATES.get_template(file)
    text = "".join(template.blocks[name](template.new_context(facts)))
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()]


def phrase(name: str, file: str = "sentences.jinja", /, **facts: Any) -> str:
    return " ".join(phrases(name, file, **facts))


def without_paths(text: str, record: Record, folder: Path | None, *others: str | None) -> str:
    """Paths that the run was given become relative if they lie under the current folder, and PATH_TO/NAME if not."""
    given = [
        *record.settings.model_dump(mode="json").values(),
        *(record.replies.sources if record.replies else []),
    ]
    for entry in record.judges or []:
        given += [entry.spec, entry.name, entry.setup.model]
    folders = {os.path.join(os.getcwd(), ""): ""} if Path.cwd().name else {}
    for value in [*given, *others, str(folder or "")]:
        for found in _ABSOLUTE_PATH.findall(value) if isinstance(value, str) else []:
            parent = (PurePosixPath if found.startswith("/") else PureWindowsPath)(found).parent
            if parent.name and not Path(parent).is_relative_to(
                Path.cwd() if Path.cwd().name else "."
            ):
                folders[found[: len(str(parent)) + 1]] = "PATH_TO/"
    for path in sorted(folders, key=len, reverse=True):
        for spelling in {path, str(escape(path))}:
            text = text.replace(spelling, folders[path])
    return text


def markdown_text(words: str) -> str:
    """Names come from users' files. None may become markup, a link, or a mention that notifies someone."""
    escaped = re.sub(r"[\\`*\[\]<>|~$&!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(words))
    return re.sub(r"(@|#|://|www\.)", "\\1\u2060", escaped)
