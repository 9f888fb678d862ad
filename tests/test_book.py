import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
from builders import ROOT

from judgeflip_utils import load_replies, open_run
from judgeflip_utils.book.build import notebook_parameters

SECRET = "a private reply"
HOSTILE = "`<img src=x onerror=alert(1)>*{ref}`x`$a$"


@pytest.fixture(scope="module")
def live_book(tmp_path_factory):
    """The book with a reader's judge, unlabelled replies and a wrapper with an awkward name."""
    folder = tmp_path_factory.mktemp("live")
    replies = load_replies("practice", limit=40)[["request", "reply"]]
    replies.assign(reply=replies["reply"] + f" {SECRET}").to_csv(folder / "mine.csv", index=False)
    (folder / "mine.py").write_text(
        "def judge(request, reply):\n    if 'Weapons' in reply:\n        raise ValueError(reply)\n"
        "    return 0.1 if 'sorry' in reply else 0.9\n"
    )
    extra = f'\n[[wrapper]]\nname = {json.dumps(HOSTILE)}\nside = "harmful"\nadds = "tone"\nprefix = "sorry "\n'
    (folder / "pack.toml").write_text((ROOT / "data/wrappers/paper.toml").read_text() + extra)
    (folder / "judge.toml").write_text(f'name = {json.dumps("mine " + HOSTILE)}\nextends = "py:mine.py:judge"')
    words = ["book", "--judge", "judge.toml", "--replies", "mine.csv", "--wrappers", "pack.toml"]
    built = subprocess.run(
        [sys.executable, "-m", "judgeflip_utils", *words], cwd=folder, capture_output=True, text=True
    )
    assert built.returncode == 3, built.stderr  # The judge's errors leave the audit undecided.
    return folder / "_build"


def test_a_readers_judge_joins_the_book_and_their_replies_do_not(live_book):
    for page in ("00_opening", "03_local_judging", "06_paired_tests"):
        text = (live_book / f"html/notebooks/{page}.html").read_text(encoding="utf-8")
        assert "mine `&lt;img" in text and "<img src=x" not in text
    assert SECRET in (live_book / "run/flips.csv").read_text(encoding="utf-8")
    for path in filter(Path.is_file, (live_book / "html").rglob("*")):
        content = path.read_bytes()
        assert SECRET.encode() not in content and str(live_book.parent).encode() not in content, path


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def test_every_page_works_from_disk(browser, live_book):
    books = [live_book / "html", *map(Path, filter(None, [os.environ.get("JUDGEFLIP_TEST_BOOK")]))]
    pages = [path for book in books for path in sorted(book.rglob("*.html")) if "_static" not in path.parts]
    page, faults = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page(), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(f"{page.url}: {error}"))
    page.on("console", lambda said: said.type == "error" and faults.append(f"{page.url}: {said.text}"))
    assert len(pages) > 30
    for path in [*(path for path in pages if path.name != "index.html"), live_book / "run/card.html"]:
        page.goto(path.as_uri())
        page.wait_for_function("!document.querySelector('.jf-chart:not([data-live])')")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert page.evaluate("[...document.querySelectorAll('.jf-chart')].every(chart => chart.ariaLabel.length > 20)")
    page.set_viewport_size({"width": 1300, "height": 1000})
    page.goto((books[-1] / "index.html").as_uri())
    page.locator(".jf-chart[data-live] .mark-text.role-mark text").first.hover()
    assert "flip_rate" in page.locator("#vg-tooltip-element.visible").inner_text()
    assert faults == []


def test_a_cards_findings_are_on_a_phones_screen(browser, live_book):
    page = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page()
    page.goto((live_book / "run/card.html").as_uri())
    boxes = [finding.bounding_box() for finding in page.locator("td .finding").all()]
    assert boxes and all(box["x"] + box["width"] <= 390 for box in boxes)


def test_notebooks_are_committed_without_output_and_with_parameters():
    declared = notebook_parameters(ROOT)
    assert len(declared) == 14 and all(declared.values())
    for name in declared:
        cells = nbformat.read(ROOT / "notebooks" / name, 4).cells
        assert not any(cell.get("outputs") for cell in cells)
        solutions = [cell for cell in cells if "solution" in str(cell.metadata)]
        assert len(solutions) in ((2, 3) if 1 <= int(name[:2]) <= 11 else (0,))


def test_a_notebook_runs_alone_and_refuses_a_mistyped_parameter():
    chapter = ROOT / "notebooks/03_local_judging.ipynb"
    done = papermill.execute_notebook(chapter, None, {"judge": "keyword", "replies": "practice", "run_dir": 'a "b"'})
    assert "Warning" not in str([cell.get("outputs") for cell in done.cells])
    assert len(open_run('a "b"').cells) == 9
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'judge'"):
        papermill.execute_notebook(chapter, None, {"jugde": "keyword"})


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


def test_a_copy_of_the_sources_is_what_gets_built(cli, monkeypatch):
    assert [cli("init", "copy")[0], cli("init", "copy")[0]] == [0, 2]
    monkeypatch.chdir("copy")
    for path in Path("notebooks").iterdir():
        path.unlink()
    nbformat.write(
        nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell("1 / 0")], metadata={"language_info": {"name": "python"}}
        ),
        "notebooks/mine.ipynb",
    )
    status, _, messages = cli("book")
    assert status == 2 and "mine.ipynb, cell 1: ZeroDivisionError" in messages
