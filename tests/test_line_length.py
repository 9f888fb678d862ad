"""ruff keeps Python to 100 columns. This does the same for the templates and other sources."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["judgeflip_utils", "judgeflip_tool", "book/_static"]
SOURCES = sorted(
    path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".jinja", ".html", ".css", ".js", ".toml")
)


def test_the_templates_are_among_the_sources_checked():
    expected = {"card.html.jinja", "page.html.jinja", "style.css", "steps.toml", "charts.js"}
    assert expected <= {path.name for path in SOURCES}


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_no_line_is_over_100_columns(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    assert [number for number, line in enumerate(lines, start=1) if len(line) > 100] == []
