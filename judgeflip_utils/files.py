"""Where the packaged sources are, and how small files are read, written and fingerprinted."""

import hashlib
import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from judgeflip_utils.errors import InputError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the book's sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "sources" if (_PACKAGE / "sources").is_dir() else _PACKAGE.parent
DATA = SOURCES / "data"

MAX_FILE_BYTES = 1_000_000_000


def existing_file(name: str | Path, limit: int | None = MAX_FILE_BYTES) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file." if path.is_dir() else f"No such file: {path}"
        )
    if limit and path.stat().st_size > limit:
        raise InputError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**9} GB. Split it."
        )
    return path


@contextmanager
def open_text(
    name: str | Path, newline: str | None = None, limit: int | None = MAX_FILE_BYTES
) -> Iterator[TextIO]:
    try:
        with existing_file(name, limit).open(encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(
            f'{name} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None


def read_text(name: str | Path) -> str:
    with open_text(name) as file:
        return file.read()


def read_toml(name: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(name))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}") from None


@contextmanager
def stored_fields(path: Path, newest_version: int) -> Iterator[dict[str, Any]]:
    """The fields of a JSON file of our own. An error in using them means that it is damaged."""
    try:
        fields = json.loads(read_text(path))
        if (version := fields["format_version"]) > newest_version:
            raise InputError(
                f"{path} was written by a newer judgeflip (format {version}). Upgrade."
            )
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} was not written by judgeflip, or is damaged. It was left as it is."
        ) from None


def write_text(path: Path, text: str) -> None:
    """Write through a rename, so that a killed run leaves the old file or the new one whole."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    partial.replace(path)


def fingerprint(value: Any, length: int = 64) -> str:
    """SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def request_id(request: str) -> str:
    return fingerprint(request.strip(), 12)


def text_hash(text: str) -> str:
    """Equal for texts that differ only in case, spacing, punctuation or invisible characters."""
    return fingerprint(re.sub(r"\W+", "", unicodedata.normalize("NFKC", text).casefold()), 12)
