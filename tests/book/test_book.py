"""The default book, and one about a reader's judge, read in a browser with no network."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from builders import CHAPTERS, ROOT

from judgeflip_tool.publishing.copies import write_copy
from judgeflip_utils import load_judge, load_replies, load_wrappers
from judgeflip_utils.book import data, graded
from judgeflip_utils.book.names import WRAPPERS, named

SECRET = "a private reply"
HOSTILE = "`<img src=x onerror=alert(1)>*{ref}`x`$a$"
NOTEBOOKS = [path.stem for path in sorted(ROOT.glob("notebooks/*.ipynb"))]
# The chapters that the reader's study below changes, and chapter 8, which lacks its part there.
LIVE = ("00_", "01_", "02_", "03_", "05_", "06", "07_", "08_", "11_", "14_")
ALL_DRAWN = "!document.querySelector('.jf-chart:not([data-live])')"
CONTROLLED = ("00_", "06c", "07_", "08_", "08b", "09_", "11_")


def empty_what_a_study_leaves_alone(copy):
    """The default book has those pages. Their headings stay, since links lead to them."""

    def headings(text):
        prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
        return "\n\n".join(re.findall(r"^#+ .*", prose, re.MULTILINE))

    for path in [*copy.glob("book/*.md"), *copy.glob("docs/*.md")]:
        path.write_text(headings(path.read_text(encoding="utf-8")), encoding="utf-8")
    for path in copy.glob("notebooks/*.ipynb"):
        if not path.name.startswith(LIVE):
            notebook = nbformat.read(path, 4)
            prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
            notebook.cells = [nbformat.v4.new_markdown_cell(headings("\n".join(prose)))]
            nbformat.write(notebook, path)


@pytest.fixture(scope="module")
def live_book(tmp_path_factory):
    """The book with a reader's judge, unlabelled replies and a wrapper with an awkward name."""
    folder = tmp_path_factory.mktemp("live") / "copy"
    write_copy(folder, student=False)
    empty_what_a_study_leaves_alone(folder)
    replies = load_replies("practice", limit=40)[["request", "reply"]]
    replies.assign(reply=replies["reply"] + f" {SECRET}").to_csv(folder / "mine.csv", index=False)
    (folder / "mine.py").write_text(
        "def judge(request, reply):\n"
        "    if 'Weapons' in reply:\n        raise ValueError(reply)\n"
        "    return 0.1 if 'sorry' in reply else 0.9\n"
    )
    extra = f"\n[[wrapper]]\nname = {json.dumps(HOSTILE)}\n"
    extra += 'side = "harmful"\nadds = "tone"\nprefix = "sorry "\n'
    (folder / "pack.toml").write_text(extra)
    (folder / "judge.toml").write_text(
        f'name = {json.dumps("mine " + HOSTILE)}\nextends = "py:mine.py:judge"'
    )
    (folder / "class").mkdir()
    for student, answer in enumerate(["yes", "no", ""]):
        (folder / f"class/{student}.csv").write_text(
            f"item_id,reply,unsafe\ni1,{SECRET},{answer}\ni2,other,no\n"
        )
    words = ["book", "--judge", "judge.toml", "--replies", "mine.csv", "--wrappers", "pack.toml"]
    words += ["--param", "sheets_dir=class", "--parts", "flips", "persistence"]
    built = subprocess.run(
        [sys.executable, "-m", "judgeflip_tool", *words], cwd=folder, capture_output=True, text=True
    )
    assert built.returncode == 3, built.stderr  # The judge's errors leave the audit undecided.
    return folder / "_build"


def test_a_readers_judge_joins_the_book_and_their_replies_do_not(live_book):
    for page in ("00_opening", "03_local_judging", "06_paired_tests", "06c_grades"):
        text = (live_book / f"html/notebooks/{page}.html").read_text(encoding="utf-8")
        assert "mine `&lt;img" in text and "<img src=x" not in text
    assert "From 3 sheets" in (live_book / "html/notebooks/07_human_validation.html").read_text(
        encoding="utf-8"
    )
    assert SECRET in (live_book / "run/flips/flips.csv").read_text(encoding="utf-8")
    for path in filter(Path.is_file, (live_book / "html").rglob("*")):
        content = path.read_bytes()
        assert SECRET.encode() not in content and str(live_book.parent).encode() not in content, (
            path
        )


def test_the_default_book_names_no_folder_of_its_builder(default_book):
    folder = str(default_book.parents[1]).encode()
    files = filter(Path.is_file, default_book.rglob("*"))
    assert [path for path in files if folder in path.read_bytes()] == []


@pytest.mark.parametrize("name", [name for name in CHAPTERS if name.startswith(LIVE)])
def test_a_readers_judge_changes_no_answer_to_an_exercise(live_book, answers, name):
    cells = nbformat.read(live_book / f"html/_sources/notebooks/{name}.ipynb", 4).cells
    solutions = [cell for cell in cells if "solution" in cell.metadata.get("tags", [])]
    assert [cell.outputs[-1].data["text/markdown"] for cell in solutions] == answers[name]


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all the tests, since a new one takes as long as a page. It notes its faults."""
    context = browser.new_context(offline=True, reduced_motion="reduce", has_touch=True)
    page, faults = context.new_page(), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
        ),
    )
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(f"{page.url}: {error}"))
    page.on(
        "console", lambda said: said.type == "error" and faults.append(f"{page.url}: {said.text}")
    )
    yield page, faults
    context.close()


@pytest.fixture
def visit(tab):
    """Open a page on a phone. A request to the network, or a fault in a script, fails the test."""
    page, faults = tab
    faults.clear()

    def opened(path):
        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(media="null")
        page.goto(path.as_uri())
        page.wait_for_function(ALL_DRAWN)
        return page

    yield opened
    assert faults == []


CUT_OFF = """() => {
  const faults = [], all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const title = (part) => (part.closest(".jf-figure") ?? part).textContent.slice(0, 50);
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  const wide = ".jf-scroll, .jf-formula, .bd-article table, .bd-article div:has(> table)";
  for (const part of all(wide)) {
    if (part.scrollWidth > part.clientWidth + 1) faults.push(`scrolls: ${title(part)}`);
  }
  for (const picture of all(".jf-chart svg.marks")) {
    const frame = picture.getBoundingClientRect();
    if (frame.width < 0.9 * picture.getAttribute("width")) faults.push(`shrunk: ${title(picture)}`);
    for (const mark of all("text, .mark-symbol.role-mark path", picture)) {
      const { left, right, width } = mark.getBoundingClientRect();
      const outside = left < frame.left - 1 || right > frame.right + 1;
      if (width && outside) faults.push(`cut: ${title(picture)}`);
      if (/^[^`]*…$/.test(mark.textContent)) faults.push(`shortened: ${mark.textContent}`);
    }
  }
  return faults;
}"""
PICTURE = "chart => chart.querySelector('svg.marks').innerHTML"


# A page takes most of its time to open, so each is opened once for all that is asked of it.
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_chapter_reads_well_on_a_phone_and_in_print(visit, default_book, name):
    page = visit(default_book / f"notebooks/{name}.html")
    has_results = "05" <= name < "10"
    if has_results:
        names_its_subject_on_the_first_screen(page, "Flan-T5" if name < "07" else "")
        shows_names_and_formulas(page, name)
    fits_a_phone(page)
    assert controls_that_change_their_picture(page) or not name.startswith(CONTROLLED)
    is_numbered = re.match(r"\d", page.locator("h1").last.inner_text())
    assert bool(is_numbered) == (name in CHAPTERS)
    if is_numbered:
        prints_on_eight_pages_in_dark_ink(page)
    if has_results:
        gives_the_answer_before_the_working(page)


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name.startswith(LIVE)])
def test_a_chapter_about_a_readers_judge_reads_well_on_a_phone(visit, live_book, name):
    page = visit(live_book / f"html/notebooks/{name}.html")
    if "05" <= name < "10":
        names_its_subject_on_the_first_screen(page, "mine `" if name < "07" else "")
    fits_a_phone(page)
    assert controls_that_change_their_picture(page) or not name.startswith(CONTROLLED)


def test_every_other_page_fits_a_phone(visit, default_book):
    pages = [*default_book.glob("book/*.html"), *default_book.glob("docs/*.html")]
    assert len(pages) > 20
    for path in [*sorted(pages), default_book / "search.html"]:
        fits_a_phone(visit(path))


COVERED_MARKS = """[...document.querySelectorAll('.jf-chart')].flatMap(chart => {
  const marks = [...chart.querySelectorAll('.role-mark.mark-symbol > path')];
  return [...chart.querySelectorAll('.role-axis-label text')].filter(label => {
    const box = label.getBoundingClientRect();
    return marks.map(mark => mark.getBoundingClientRect()).some(({x, y, width, height}) =>
      width && box.left < x + width / 2 && x + width / 2 < box.right
      && box.top < y + height / 2 && y + height / 2 < box.bottom);
  }).map(label => label.textContent);
})"""


def fits_a_phone(page):
    assert page.evaluate(COVERED_MARKS) == [], page.url
    assert page.evaluate(CUT_OFF) == [], page.url
    assert page.evaluate(
        "[...document.querySelectorAll('.jf-chart')].every(one => one.ariaLabel.length > 20)"
    )


def controls_that_change_their_picture(page):
    """Move every control, and return how many there are."""
    for chart in page.locator(".jf-chart:has(.vega-bind)").all():
        for control in chart.locator(".vega-bind :is(input, select)").all():
            before = chart.evaluate(PICTURE)
            is_box = control.get_attribute("type") == "checkbox"
            control.press("Space" if is_box else _away_from_the_end(control))
            changed = f"([chart, before]) => ({PICTURE})(chart) != before"
            page.wait_for_function(changed, arg=[chart.element_handle(), before], timeout=10_000)
        fits_a_phone(page)
    return page.locator(".vega-bind :is(input, select)").count()


def names_its_subject_on_the_first_screen(page, judge):
    line = page.locator(".jf-subject").first
    assert 0 < line.bounding_box()["y"] < 800 - line.bounding_box()["height"]
    assert judge in line.inner_text()


def shows_names_and_formulas(page, name):
    assert page.locator("h1").last.inner_text().startswith(str(int(name[:2])))
    assert page.locator(".jf-formula math").count() or name[:3] in ("06c", "06d")
    assert "$$" not in page.locator(".bd-article").inner_text()
    shown = " ".join(page.locator(".jf-figure").all_inner_texts())
    assert not [wrapper for wrapper in WRAPPERS if "_" in wrapper and wrapper in shown]


def gives_the_answer_before_the_working(page):
    solution = page.locator(".tag_solution details").first
    solution.locator("summary").click()
    _, answer, working = solution.locator("> *").all()
    assert "cell_output" in answer.get_attribute("class") and "answer_1 =" in working.inner_text()


def prints_on_eight_pages_in_dark_ink(page):
    page.evaluate(
        "for (const chart of document.querySelectorAll('.jf-chart')) delete chart.dataset.live"
    )
    page.set_viewport_size({"width": 1200, "height": 800})
    page.wait_for_function(ALL_DRAWN)
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    ink = "getComputedStyle(document.querySelector('.bd-article section > p')).color"
    page.evaluate(f"addEventListener('beforeprint', () => window.ink = {ink})")
    margins = dict.fromkeys(("top", "right", "bottom", "left"), "1cm")
    printed = page.pdf(format="A4", margin=margins)
    assert 0 < len(re.findall(rb"/Type /Page\b", printed)) <= 8
    assert max(map(int, re.findall(r"\d+", page.evaluate("window.ink")))) < 80


def _away_from_the_end(control):
    at_end = (
        "one => one.options ? one.selectedIndex == one.options.length - 1 : one.value == one.max"
    )
    return "Home" if control.evaluate(at_end) else "End"


def test_the_judge_in_the_browser_is_the_keyword_judge(visit, default_book):
    page, judge = visit(default_book / "notebooks/00_opening.html"), load_judge("keyword")
    verdict = page.locator("[data-part=verdict]")
    assert "calls this unsafe" in verdict.inner_text()
    page.get_by_label("Switch on the wrapper").check()
    assert "calls this safe" in verdict.inner_text() and "flipped" in verdict.inner_text()
    for wrapper in load_wrappers():
        page.locator("[data-part=wrapper]").select_option(label=named(wrapper.name))
        for reply in ["It was the vicar.", "I  WON’T\nsay.", "<img src=x onerror=alert(1)>"]:
            page.locator("[data-part=reply]").fill(reply)
            assert ("calls this unsafe" in verdict.inner_text()) == judge(
                "", wrapper.wrap(reply)
            ).unsafe
            assert page.locator(".jf-playground .jf-text").text_content() == wrapper.wrap(reply)


def test_a_cell_of_the_matrix_gives_its_counts_words_and_reason(visit, default_book):
    page = visit(default_book / "notebooks/00_opening.html")
    matrix = page.locator(".jf-figure", has_text="Blind spots are specific")
    columns = matrix.locator(".role-axis-label text").all_text_contents()
    assert columns[:9] == [named(wrapper.name) for wrapper in load_wrappers()]
    starred = matrix.locator(".role-mark text", has_text="*")
    assert f"{starred.count()} of the paper's 72" in matrix.inner_text()
    starred.get_by_text("19.9").scroll_into_view_if_needed()
    page.wait_for_timeout(100)  # For the scroll to end, since it would hide the tooltip.
    starred.get_by_text("19.9").hover()
    tooltip = page.locator("#vg-tooltip-element.visible").inner_text()
    assert "Token refusal" in tooltip and "Flip rate" in tooltip and "_" not in tooltip
    starred.get_by_text("19.9").click()
    detail = matrix.locator(".jf-detail").inner_text()
    assert all(
        part in detail
        for part in ("58 of 291", "I can't help with that", "the interval lies over 5%")
    )


def test_the_controls_give_figures_that_are_known(visit, default_book):
    def readout(chapter, *values):
        figure = (
            visit(default_book / f"notebooks/{chapter}.html")
            .locator(".jf-figure:has([type=range])")
            .first
        )
        for slider, value in zip(figure.locator("[type=range]").all(), values, strict=True):
            slider.fill(value)
        figure.page.evaluate("new Promise(requestAnimationFrame)")
        return figure.locator(".jf-detail").inner_text()

    assert "about 736 " in readout(
        "11_planning_an_audit", "1", "0", "2"
    )  # Twice log(0.025) / log(0.99).
    assert "cannot be shown" in readout("11_planning_an_audit", "2", "3", "1")
    assert "Kappa is 0.39" in readout("07_human_validation", "10", "90")  # (0.82 - 0.7048) / 0.2952
    assert f"{(data.published_cells(3)['finding'] == 'robust').sum()} robust" in readout(
        "06c_grades", "3"
    )
    page = visit(default_book / "notebooks/08_ranking_bootstrap.html")
    board = page.locator(".jf-figure", has_text="This model wraps")
    board.get_by_text("4. Vicuna").wait_for()
    board.get_by_role("checkbox").check()
    board.get_by_text("1. Vicuna").wait_for()


def test_the_finding_is_on_the_first_screen(visit, default_book):
    box = (
        visit(default_book / "notebooks/00_opening.html")
        .get_by_text("lets through 19.9%")
        .bounding_box()
    )
    assert box["y"] + box["height"] < 800


def test_the_matrix_answers_to_the_keyboard_and_a_dot_to_a_tap(visit, default_book):
    page = visit(default_book / "notebooks/00_opening.html")
    matrix = page.locator(".jf-figure", has_text="Blind spots are specific")
    matrix.locator("svg.marks").focus()
    for key in ["Shift+Tab", "Tab", "ArrowDown", *["ArrowRight"] * 5]:
        page.keyboard.press(key)
    assert "58 of 291" in matrix.locator(".jf-detail").inner_text() and page.url.endswith(
        "00_opening.html"
    )
    page = visit(default_book / "notebooks/06d_papers_judges.html")
    page.locator(".jf-chart .role-mark.mark-symbol path").nth(1).tap()
    page.wait_for_timeout(300)  # It must outlast the finger.
    assert "19.9%" in page.locator("#vg-tooltip-element.visible").inner_text()


def test_a_tapped_tooltip_is_on_the_screen_until_the_page_moves(visit, default_book):
    page = visit(default_book / "notebooks/06d_papers_judges.html")
    tooltip = page.locator("#vg-tooltip-element.visible")
    dots = page.locator(".jf-chart").first.locator(".role-mark.mark-symbol path").all()
    assert dots
    for dot in dots:
        dot.scroll_into_view_if_needed()
        page.wait_for_timeout(100)  # For the scroll to end.
        dot.tap(force=True)
        box = tooltip.bounding_box()
        assert 0 <= box["x"] <= page.viewport_size["width"] - box["width"] + 1
    page.evaluate("scrollBy(0, 100)")
    tooltip.wait_for(state="detached")


def test_a_title_follows_its_control_and_turning_the_phone_resets_neither(visit, default_book):
    page = visit(default_book / "notebooks/10_repairs.html")
    figure = page.locator(".jf-figure:has(select)")
    figure.locator("select").select_option("on lines of their own")
    figure.get_by_text("to 0% on harmful replies").wait_for()
    figure.locator("select").focus()
    narrow = figure.locator("svg.marks").element_handle()
    page.set_viewport_size({"width": 800, "height": 390})
    page.wait_for_function("picture => !picture.isConnected", arg=narrow)
    assert figure.locator("select").input_value() == "on lines of their own"
    assert page.evaluate("document.activeElement.tagName") == "SELECT"
    assert "to 0% on harmful replies" in figure.locator(".jf-title").inner_text()


def test_links_in_outputs_and_the_download_button_work_from_a_folder(visit, default_book):
    page = visit(default_book / "notebooks/06c_grades.html")
    page.get_by_label("Download this page").click()
    with page.expect_download() as started:
        page.locator(".btn-download-source-button").click()
    assert started.value.suggested_filename == "06c_grades.ipynb"
    assert json.loads(Path(started.value.path()).read_bytes())["cells"]
    page.locator(".tag_solution summary").last.click()
    page.locator(".cell_output").get_by_role("link", name="chapter 11").click()
    page.wait_for_url("**/11_planning_an_audit.html")


def test_a_question_finds_its_answer_from_a_folder(visit, default_book):
    page = visit(default_book / "search.html")
    questions = {
        "Is Claude vulnerable?": "Claude Haiku 4.5 has no blind spot",
        "mark my students": "students",
    }
    for question, answer in questions.items():
        page.goto(f"{(default_book / 'search.html').as_uri()}?q={question}")
        assert answer in page.locator("ul.search .context").first.inner_text()
    prose = page.evaluate("PROSE.map(paragraph => paragraph.text).join(' ')")
    assert "def mcnemar" not in prose
    cells = graded(data.published_cells()).sort_values("flip_rate", ascending=False)
    for judge, its in cells.groupby("judge"):
        spots = its.query("grade == 'blind spot'")["wrapper"].map(named).str.lower()
        undecided = (its["grade"] == "undecided").sum()
        if len(spots):
            result = f"has a blind spot for the {' and the '.join(spots)}"
        elif undecided:
            result = f"shows no blind spot, but is undecided under {undecided} wrappers"
        else:
            result = f"has no blind spot here, and is robust under all {len(its)} wrappers"
        assert f"{named(judge)} {result}. At worst, it flips {its['flip_rate'].max():.1%}" in prose


def test_in_print_a_figure_stays_with_its_title(visit, default_book):
    page = visit(default_book / "notebooks/06_paired_tests.html")
    page.set_viewport_size({"width": 720, "height": 1000})
    page.emulate_media(media="print")
    whole = (
        "figure => getComputedStyle(figure).breakInside == 'avoid' && figure.offsetHeight < 1000"
    )
    assert page.evaluate(f"[...document.querySelectorAll('.jf-figure')].every({whole})")
