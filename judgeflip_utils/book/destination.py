"""Putting a built book in `html/`, which may also hold the user's own files, such as CNAME and .git."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import read_text, write_text

FORMAT_VERSION = 1
MANIFEST = ".judgeflip-files.json"
STYLE_SHEET = "_static/judgeflip.css"
# What Sphinx writes beside the pages. In a book with no manifest these may be replaced, and are never deleted.
_SPHINX_FILES = ("index.html", "search.html", "genindex.html", "searchindex.js", "objects.inv", ".buildinfo")
_SPHINX_FOLDERS = ("_static/", "_sphinx_design_static/", "_images/", "_downloads/")


def check_destination(out: Path) -> None:
    html = out / "html"
    if not html.exists() or (html / MANIFEST).exists() or (html / STYLE_SHEET).exists():
        return
    if html.is_file() or any(path.name != "CNAME" and not path.name.startswith(".") for path in html.iterdir()):
        raise InputError(f"{html} is not a judgeflip book, and its pages would be replaced. Choose another --out.")


def publish(built: Path, html: Path) -> None:
    """Move the built files in, and delete those of the last build that this one lacks, unless they were edited."""
    new = {path.relative_to(built).as_posix(): _digest(path) for path in built.rglob("*") if path.is_file()}
    unlisted = not (html / MANIFEST).exists() and (html / STYLE_SHEET).exists()
    old = _pages_in_search_index(html) if unlisted else _listed(html)
    for name in sorted(new.keys() - old.keys()):
        from_sphinx = unlisted and (name in _SPHINX_FILES or name.startswith(_SPHINX_FOLDERS))
        if (html / name).exists() and not from_sphinx:
            raise InputError(f"{html / name} is not from a judgeflip build, and would be replaced. Move it away.")
    html.mkdir(exist_ok=True)
    _write_manifest(html, old | new)  # So that the next build can finish this one, if it is cut short.
    for name in new:
        (html / name).parent.mkdir(parents=True, exist_ok=True)
        (built / name).replace(html / name)
    for name in old.keys() - new.keys():
        stale = html / name
        if stale.is_file() and stale.resolve().is_relative_to(html.resolve()) and _digest(stale) == old[name]:
            stale.unlink()
            with suppress(OSError):  # The folder is not empty.
                stale.parent.rmdir()
    _write_manifest(html, new)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _write_manifest(html: Path, files: dict[str, str]) -> None:
    write_text(html / MANIFEST, json.dumps({"format_version": FORMAT_VERSION, "files": files}, sort_keys=True))


def _listed(html: Path) -> dict[str, str]:
    if not (html / MANIFEST).exists():
        return {}
    try:
        manifest = json.loads(read_text(html / MANIFEST))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{html} was built by a newer judgeflip. Upgrade, or choose another --out.")
        return dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{html / MANIFEST} is damaged. Delete it, and build again.") from None


def _pages_in_search_index(html: Path) -> dict[str, str]:
    """Version 0.1.0 wrote no manifest, but its search index names each page and its source."""
    try:
        index = json.loads(read_text(html / "searchindex.js").removeprefix("Search.setIndex(").removesuffix(")"))
        names = [f"{page}.html" for page in index["docnames"]] + [f"_sources/{name}" for name in index["filenames"]]
    except (InputError, ValueError, KeyError, TypeError):
        return {}
    return {name: _digest(html / name) for name in names if (html / name).is_file()}
