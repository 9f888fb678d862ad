"""What the build executes, and what it may replace. The books here have a page or two."""

from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from judgeflip_tool.publishing.build import MANIFEST
from judgeflip_tool.publishing.contents import listed_notebooks
from judgeflip_tool.report.folders import replacing_ours
from judgeflip_utils import InputError, audit
from judgeflip_utils.book import located


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--param", "margn=3"], "Did you mean 'margin'"),
        (["--param", "seed=soon"], "seed takes a value like 0"),
        (["--param", "margin=-1"], "margin"),
        (["--limit", "5"], "needs a --judge"),
        (["--run", "nowhere"], "not a run folder"),
        (["--out", "."], "would be replaced"),
    ],
)
def test_a_bad_build_stops_before_it_starts(cli, words, message):
    Path("html").mkdir()
    Path("html/mine.html").touch()
    status, _, messages = cli("book", *words)
    assert status == 2 and message in messages and messages.count("\n") == 1


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder)


def read(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def notebook(code):
    return nbformat.writes(new_notebook(cells=[new_markdown_cell("# Mine"), new_code_cell(code)]))


@pytest.fixture
def copy(cli, monkeypatch):
    assert [cli("init", "copy")[0], cli("init", "copy")[0]] == [0, 2]
    monkeypatch.chdir("copy")
    contents = "format: jb-book\nroot: book/front\nchapters:\n- file: notebooks/part/mine\n"
    write(".", {"_toc.yml": contents, "book/front.md": "# Front\n\nIt costs $5 or $6.\n"})
    write(".", {"notebooks/Untitled.ipynb": notebook("1 / 0")})


def test_a_chapter_in_a_subfolder_is_executed(cli, copy):
    write(".", {"notebooks/part/mine.ipynb": notebook("1 / 0")})
    status, _, messages = cli("book")
    assert status == 2 and "part/mine.ipynb, cell 2: ZeroDivisionError" in messages


@pytest.mark.parametrize("link", ["gone.ipynb", "../../book/front.md#nowhere"])
def test_a_dead_link_in_a_cells_output_stops_the_build(cli, copy, link):
    code = "from judgeflip_utils.book import say\n"
    code += f"say('[Alive](../../book/front.md#front) and [dead]({link})')"
    write(".", {"notebooks/part/mine.ipynb": notebook(code)})
    status, _, messages = cli("book")
    assert (
        status == 2
        and messages.count(" in notebooks/part/mine.html") == 1
        and "#front" not in messages
    )


def test_a_kernel_that_dies_is_named(cli, copy):
    write(".", {"notebooks/part/mine.ipynb": notebook("import os; os._exit(9)")})
    status, _, messages = cli("book")
    assert status == 2 and "mine.ipynb: its kernel died" in messages


def test_paths_and_imports_work_as_in_jupyterlab_and_scratch_notebooks_are_left_out(cli, copy):
    audit("keyword", "practice", "runs/mine", limit=6)
    code = "import myhelp\nfrom judgeflip_utils.book import open_subject\n"
    code += "paths = 'runs/mine', '../../runs/mine'\n"
    code += "print(myhelp.WORD, [len(open_subject(path, 'flips').cells) for path in paths])"
    write("notebooks/part", {"mine.ipynb": notebook(code), "myhelp.py": "WORD = 'found'"})
    write("_build/html", {"CNAME": "mine", ".git/HEAD": "main"})
    status, _, messages = cli("book")
    assert status == 0 and "Left out" in messages and "notebooks/Untitled.ipynb" in messages, (
        messages
    )
    assert "found [9, 9]" in Path("_build/html/notebooks/part/mine.html").read_text(
        encoding="utf-8"
    )
    assert "$5 or $6" in Path("_build/html/book/front.html").read_text(encoding="utf-8")
    assert [Path("_build/html", name).read_text() for name in ("CNAME", ".git/HEAD")] == [
        "mine",
        "main",
    ]


def test_a_path_that_could_mean_two_folders_is_refused():
    write(".", {"_toc.yml": "", "runs/a/x": "", "notebooks/runs/a/x": ""})
    with pytest.raises(InputError, match="could be"):
        located("runs/a")


def test_every_way_of_listing_a_notebook():
    contents = "format: jb-book\nroot: book/a.ipynb\nchapters:\n- glob: notebooks/week*\n"
    names = [
        "book/a.ipynb",
        "notebooks/week1.ipynb",
        "notebooks/other.ipynb",
        "notebooks/.ipynb_checkpoints/week1.ipynb",
    ]
    sources = write(".", {"_toc.yml": contents} | dict.fromkeys(names, ""))
    assert listed_notebooks(sources) == names[:2]
    write(".", {"notebooks/week2.md": "---\nkernelspec:\n  name: python3\n---\n"})
    with pytest.raises(InputError, match="would not be executed"):
        listed_notebooks(sources)
    with pytest.raises(InputError, match="not a table of contents"):
        listed_notebooks(write(".", {"_toc.yml": "chapters: ["}))


MINE = {
    "CNAME": "mine",
    ".git/HEAD": "mine",
    "notebooks/slides.html": "mine",
    "_static/logo.svg": "mine",
}


def publish(files, html):
    with replacing_ours(html, MANIFEST) as staging:
        write(staging, files)


def test_a_rebuild_replaces_and_deletes_only_what_the_last_one_wrote():
    html = Path("html")
    publish({"index.html": "old", "gone/page.html": "old", "edited.html": "old"}, html)
    write(html, MINE | {"edited.html": "mine"})
    publish({"index.html": "new"}, html)
    assert read(html) == MINE | {"index.html": "new", "edited.html": "mine"}
    before = read(html)
    with pytest.raises(InputError, match=r"slides\.html is yours"):
        publish({"index.html": "newer", "notebooks/slides.html": "ours"}, html)
    assert read(html) == before
