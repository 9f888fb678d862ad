"""The manual's links, commands and judge files, and the reference that is made from the code."""

import re
import shlex
import subprocess
import sys
import tomllib

import nbformat
import pytest
from builders import ROOT
from myst_parser.mdit_to_docutils.base import default_slugify

from judgeflip_tool.cli import parser, reference
from judgeflip_tool.judges.specs import presets

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("book/*.md")]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def prose(path):
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, 4).cells
        return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return CODE.sub("", path.read_text(encoding="utf-8"))


def blocks(language):
    for page in PAGES:
        for kind, code in CODE.findall(page.read_text(encoding="utf-8")):
            if kind == language:
                yield code


def test_every_link_to_the_manual_or_from_it_leads_somewhere():
    """The book's build checks its own pages, but not the README, the changelog or the code."""
    links = set()
    for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
            links.add(((page.parent / file).resolve() if file else page, anchor))
    for source in [*ROOT.glob("judgeflip_*/**/*.py"), *ROOT.glob("data/*.toml")]:
        named = re.findall(r"docs/[\w-]+\.md", source.read_text(encoding="utf-8"))
        links |= {(ROOT / file, "") for file in named}
    assert len(links) > 50 and [target for target, _ in links if not target.exists()] == []
    for target, anchor in links:
        if anchor and target.parent.name == "docs":
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in map(default_slugify, headings), target


def test_the_manuals_commands_are_ones_that_the_tool_takes():
    lines = "".join(blocks("bash")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("judgeflip ")]
    assert len(commands) > 30
    for words in commands:
        parser().parse_args(words[1:])


def test_the_manuals_judge_files_use_only_fields_that_the_reference_lists():
    listed = re.findall(r"^`(\w+)`$", reference.filled("<!-- from the code: fields -->"), re.M)
    used = {field for code in blocks("toml") for field in tomllib.loads(code)}
    used |= {field for preset in presets().values() for field in preset}
    assert used - set(listed) == {"name", "about", "extends", "backend", "truncate", "wrapper"}


@pytest.mark.parametrize("command", [*reference.all_commands(parser())], ids=lambda cmd: cmd.prog)
def test_the_reference_explains_every_flag(command):
    page = reference.filled((ROOT / "book/commands.md").read_text(encoding="utf-8"))
    section = page.partition(f"## {command.prog}\n")[2].partition("\n## ")[0]
    flags = set(re.findall(r"--[\w-]+", command.format_usage().partition("[-- OPTION")[0]))
    assert section and set(re.findall(r"^`(--[\w-]+)", section, re.MULTILINE)) == flags
    assert "\n: None" not in section


def test_the_reference_gives_a_fields_comment_and_default_and_each_preset():
    page = reference.filled((ROOT / "docs/judge-files.md").read_text(encoding="utf-8"))
    assert "`timeout`\n: The seconds that a whole call may take. The default is `120`." in page
    assert all(f"`{name}`\n: " in page for name in presets()) and "`groq:MODEL`" in page


def test_the_reference_needs_no_torch():
    check = "import sys, judgeflip_tool.cli.reference; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=False).returncode == 0
