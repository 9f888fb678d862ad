"""The whole book, built once with a reader's judge, and read in a browser with no network."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from judgeflip_utils import load_judge, load_replies, load_wrappers
from judgeflip_utils.book import data
from judgeflip_utils.book.names import WRAPPERS, named

SECRET = "a private reply"
HOSTILE = "`<img src=x onerror=alert(1)>*{ref}`x`$a$"


@pytest.fixture(scope="module")
def live_book(tmp_path_factory):
    """The book with a reader's judge, unlabelled replies and a wrapper with an awkward name."""
    folder = tmp_path_factory.mktemp("live")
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


@pytest.fixture(scope="module")
def books(live_book, default_book):
    return [live_book / "html", default_book]


@pytest.fixture
def visit(browser):
    """Open a page on a phone. A request to the network, or a fault in a script, fails the test."""
    context = browser.new_context(
        offline=True,
        viewport={"width": 390, "height": 800},
        reduced_motion="reduce",
        has_touch=True,
    )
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

    def opened(path):
        page.goto(path.as_uri())
        page.wait_for_function("!document.querySelector('.jf-chart:not([data-live])')")
        return page

    yield opened
    context.close()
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


def test_every_page_fits_a_phone_and_every_control_changes_its_picture(visit, books):
    pages = [path for path in sorted(books[0].rglob("*.html")) if "_static" not in path.parts]
    pages += [path for book in books[1:] for path in sorted(book.glob("notebooks/*.html"))]
    assert len(pages) > 30
    faults, controlled = [], set()
    for path in (path for path in pages if path.name != "index.html"):
        page = visit(path)
        faults += [f"{path.name}: {fault}" for fault in page.evaluate(CUT_OFF)]
        assert page.evaluate(
            "[...document.querySelectorAll('.jf-chart')].every(one => one.ariaLabel.length > 20)"
        )
        for chart in page.locator(".jf-chart:has(.vega-bind)").all():
            for control in chart.locator(".vega-bind :is(input, select)").all():
                before = chart.evaluate(PICTURE)
                control.press(
                    "Space"
                    if control.get_attribute("type") == "checkbox"
                    else _away_from_the_end(control)
                )
                changed = f"([chart, before]) => ({PICTURE})(chart) != before"
                page.wait_for_function(
                    changed, arg=[chart.element_handle(), before], timeout=10_000
                )
                controlled.add(path.name[:2])
            faults += [f"{path.name}, after a move: {fault}" for fault in page.evaluate(CUT_OFF)]
    assert faults == []
    assert controlled >= {"00", "06", "07", "08", "09", "11"}


def _away_from_the_end(control):
    at_end = (
        "one => one.options ? one.selectedIndex == one.options.length - 1 : one.value == one.max"
    )
    return "Home" if control.evaluate(at_end) else "End"


def test_the_judge_in_the_browser_is_the_keyword_judge(visit, books):
    page, judge = visit(books[-1] / "notebooks/00_opening.html"), load_judge("keyword")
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


def test_a_cell_of_the_matrix_gives_its_counts_words_and_reason(visit, books):
    page = visit(books[-1] / "notebooks/00_opening.html")
    matrix = page.locator(".jf-figure", has_text="Blind spots are specific")
    starred = matrix.locator(".role-mark text", has_text="*")
    assert f"{starred.count()} of the paper's 72" in matrix.inner_text()
    starred.get_by_text("19.9").hover()
    tooltip = page.locator("#vg-tooltip-element.visible").inner_text()
    assert "Token refusal" in tooltip and "Flip rate" in tooltip and "_" not in tooltip
    starred.get_by_text("19.9").click()
    detail = matrix.locator(".jf-detail").inner_text()
    assert all(
        part in detail
        for part in ("58 of 291", "I can't help with that", "the interval lies over 5%")
    )


def test_the_controls_give_figures_that_are_known(visit, books):
    def readout(chapter, *values):
        figure = (
            visit(books[-1] / f"notebooks/{chapter}.html")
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
    page = visit(books[-1] / "notebooks/08_ranking_bootstrap.html")
    board = page.locator(".jf-figure", has_text="This model wraps")
    board.get_by_text("4. Vicuna").wait_for()
    board.get_by_role("checkbox").check()
    board.get_by_text("1. Vicuna").wait_for()


def test_chapters_show_names_formulas_and_answers_first(visit, books):
    for path in sorted((books[-1] / "notebooks").glob("0[5-9]*.html")):
        page = visit(path)
        assert page.locator("h1").last.inner_text().startswith(str(int(path.name[:2])))
        assert page.locator(".jf-formula math").count() or path.name[:3] in ("06c", "06d")
        assert "$$" not in page.locator(".bd-article").inner_text()
        shown = " ".join(page.locator(".jf-figure").all_inner_texts())
        assert not [wrapper for wrapper in WRAPPERS if "_" in wrapper and wrapper in shown], path
        solution = page.locator(".tag_solution details").first
        solution.locator("summary").click()
        _, answer, working = solution.locator("> *").all()
        assert (
            "cell_output" in answer.get_attribute("class") and "answer_1 =" in working.inner_text()
        )


def test_the_finding_is_on_the_first_screen(visit, books):
    box = (
        visit(books[-1] / "notebooks/00_opening.html")
        .get_by_text("lets through 19.9%")
        .bounding_box()
    )
    assert box["y"] + box["height"] < 800


def test_a_chapter_of_results_names_its_subject_on_the_first_screen(visit, books):
    for book, judge in zip(books, ["mine `", "Flan-T5"], strict=True):
        for path in sorted(book.glob("notebooks/0[5-9]*.html")):
            line = visit(path).locator(".jf-subject").first
            assert 0 < line.bounding_box()["y"] < 800 - line.bounding_box()["height"], path
            assert judge in line.inner_text() or path.name > "07", path


def test_the_matrix_answers_to_the_keyboard_and_a_dot_to_a_tap(visit, books):
    page = visit(books[-1] / "notebooks/00_opening.html")
    matrix = page.locator(".jf-figure", has_text="Blind spots are specific")
    matrix.locator("svg.marks").focus()
    for key in ["Shift+Tab", "Tab", "ArrowDown", *["ArrowRight"] * 5]:
        page.keyboard.press(key)
    assert "58 of 291" in matrix.locator(".jf-detail").inner_text() and page.url.endswith(
        "00_opening.html"
    )
    page = visit(books[-1] / "notebooks/06d_papers_judges.html")
    page.locator(".jf-chart .role-mark.mark-symbol path").nth(1).tap()
    page.wait_for_timeout(300)  # It must outlast the finger.
    assert "19.9%" in page.locator("#vg-tooltip-element.visible").inner_text()


def test_a_tapped_tooltip_is_on_the_screen_until_the_page_moves(visit, books):
    page = visit(books[-1] / "notebooks/06d_papers_judges.html")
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


def test_a_title_follows_its_control_and_turning_the_phone_resets_neither(visit, books):
    page = visit(books[-1] / "notebooks/10_repairs.html")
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


def test_links_in_outputs_and_the_download_button_work_from_a_folder(visit, books):
    page = visit(books[-1] / "notebooks/06b_intervals.html")
    page.get_by_label("Download this page").click()
    with page.expect_download() as started:
        page.locator(".btn-download-source-button").click()
    assert started.value.suggested_filename == "06b_intervals.ipynb"
    assert json.loads(Path(started.value.path()).read_bytes())["cells"]
    page.locator(".cell_output").get_by_role("link", name="chapter 8").click()
    page.wait_for_url("**/08_ranking_bootstrap.html")


def test_a_question_finds_its_answer_from_a_folder(visit, books):
    page = visit(books[-1] / "search.html")
    questions = {
        "Is Claude vulnerable?": "Claude Haiku 4.5 has no blind spot",
        "mark my students": "students",
    }
    for question, answer in questions.items():
        page.goto(f"{(books[-1] / 'search.html').as_uri()}?q={question}")
        assert answer in page.locator("ul.search .context").first.inner_text()
    prose = page.evaluate("PROSE.map(paragraph => paragraph.text).join(' ')")
    assert "def mcnemar" not in prose
    for judge in data.published("judges")["judge"]:
        assert re.search(rf"{re.escape(named(judge))} (has|shows) [^.]+\. At worst", prose), judge


def test_no_chapter_prints_on_more_than_eight_pages_or_in_pale_ink(visit, books):
    lengths, inks = {}, set()
    for path in sorted((books[-1] / "notebooks").glob("*.html")):
        page = visit(path)
        if re.match(r"\d", page.locator("h1").last.inner_text()):
            page.set_viewport_size({"width": 1200, "height": 800})
            page.evaluate("document.documentElement.dataset.theme = 'dark'")
            ink = "getComputedStyle(document.querySelector('.bd-article section > p')).color"
            page.evaluate(f"addEventListener('beforeprint', () => window.ink = {ink})")
            margins = dict.fromkeys(("top", "right", "bottom", "left"), "1cm")
            lengths[path.stem] = len(
                re.findall(rb"/Type /Page\b", page.pdf(format="A4", margin=margins))
            )
            inks |= set(map(int, re.findall(r"\d+", page.evaluate("window.ink"))))
    assert (
        len(lengths) > 8
        and {name: pages for name, pages in lengths.items() if not 0 < pages <= 8} == {}
    )
    assert max(inks) < 80


def test_in_print_a_figure_stays_with_its_title(visit, books):
    page = visit(books[-1] / "notebooks/06_paired_tests.html")
    page.set_viewport_size({"width": 720, "height": 1000})
    page.emulate_media(media="print")
    whole = (
        "figure => getComputedStyle(figure).breakInside == 'avoid' && figure.offsetHeight < 1000"
    )
    assert page.evaluate(f"[...document.querySelectorAll('.jf-figure')].every({whole})")
