"""A last pass over the built pages, which finds dead links and prepares search and downloads.

The data for those is written as scripts, since a page that is opened from a folder may not fetch
anything else.
"""

import json
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from bs4.filter import SoupStrainer

from judgeflip_utils.errors import InputError
from judgeflip_utils.files import read_text
from judgeflip_utils.folders import files_in

PROSE = "prose.js"


def finish_pages(html: Path) -> None:
    files = set(files_in(html))
    names = sorted(name for name in files if name.endswith(".html") and not name.startswith("_"))
    pages = {
        name: BeautifulSoup(
            read_text(html / name), "html.parser", parse_only=SoupStrainer("article")
        )
        for name in names
    }
    if dead := list(_dead_links(pages, files)):
        raise InputError(f"Some links lead nowhere: {'; '.join(dead)}.")
    prose = [paragraph for name, page in pages.items() for paragraph in _paragraphs(name, page)]
    (html / "_static" / PROSE).write_text(f"const PROSE = {json.dumps(prose)};", encoding="utf-8")
    for source in (html / name for name in files if name.startswith("_sources/")):
        script = f"saveSource({json.dumps(source.name)}, {json.dumps(read_text(source))});"
        Path(f"{source}.js").write_text(script, encoding="utf-8")


def _dead_links(pages: Mapping[str, BeautifulSoup], files: set[str]) -> Iterator[str]:
    """Sphinx checks the links in the sources, but not those that a cell puts out."""
    places = {
        name: {"", *(part["id"] for part in page.select("[id]"))} for name, page in pages.items()
    }
    for name, page in pages.items():
        for link in page.select("a[href]"):
            address = urlsplit(str(link["href"]))
            if address.scheme or address.netloc:
                continue
            beside = posixpath.normpath(
                posixpath.join(posixpath.dirname(name), unquote(address.path))
            )
            target = beside if address.path else name
            lacks_place = target in places and unquote(address.fragment) not in places[target]
            if target not in files or lacks_place:
                yield f"{link['href']} in {name}"


def _paragraphs(name: str, page: BeautifulSoup) -> Iterator[dict[str, str]]:
    """Each paragraph or row of the manual's tables, under its headings.

    Code and folded answers are left out.
    """
    for part in page.select("details, .jf-figure table, .headerlink, .toctree-wrapper"):
        part.extract()
    for part in page.select("section p:not(td p, th p), section tbody tr, section dt"):
        section = part.find_parent("section")
        title = page.find("h1")
        heading = section and section.select_one("h1, h2, h3, h4")
        text = " ".join(part.get_text().split())
        if section and heading and title and text:
            yield {
                "link": f"{name}#{section['id']}",
                "page": title.text,
                "heading": heading.text,
                "text": text,
            }
