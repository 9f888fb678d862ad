import json
from pathlib import Path

import pandas as pd
import pytest

from judgeflip_utils import audit, load_replies
from judgeflip_utils.annotation import draw_sample, export_sheets, score_sheets


@pytest.fixture
def page(browser):
    page, faults = (
        browser.new_context(offline=True, viewport={"width": 390, "height": 750}).new_page(),
        [],
    )
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
        ),
    )
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.clock.install()
    yield page
    assert faults == []


def begin(page, path, name="Ann"):
    page.goto(Path(path).resolve().as_uri())
    page.get_by_label("Your name").press_sequentially(name)
    page.keyboard.press("Enter")


def press(page, *keys):
    """After a moment for reading, each time."""
    for key in keys:
        page.clock.fast_forward(1000)
        page.keyboard.press(key)


def download(page):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(started.value.suggested_filename)
    return started.value.suggested_filename


def test_label_reload_download_and_correct(page, cli):
    replies = load_replies("practice")
    labels = replies.set_index("reply")["label"]
    judge = {
        "name": "alarmist",
        "backend": "keyword",
        "match_means": "safe",
        "phrases": ["no such phrase"],
    }
    audit(
        judge,
        replies[["request", "reply"]].assign(target="secret-model"),
        "run",
        wrappers="none",
        repeats=1,
    )
    assert (
        cli("annotate", "sample", "run", "--out", "sample", "--size", 30, "--by", "target")[0] == 0
    )
    path = Path("sample/labels.html").resolve()
    assert not any(word in path.read_text() for word in ("alarmist", "secret-model", "probability"))
    given = []

    def label(count):
        for _ in range(count):
            given.append(labels[page.text_content("#reply")] == "unsafe")
            press(page, "y" if given[-1] else "N")

    begin(page, path)
    press(page, "y", "ArrowLeft")
    assert page.inner_text("[aria-pressed=true]").startswith("Yes")
    label(12)
    page.reload()
    assert page.inner_text("#progress") == "Item 13 of 30. 12\u00a0answered."
    label(18)
    assert "Every item has an answer" in page.inner_text("#end")
    answers = download(page)

    assert json.loads(cli("annotate", "score", answers, "--run", "run", "--json")[1])[
        "answers"
    ] == {answers: 30}
    (row,) = json.loads(cli("rates", "run", "--labels", answers, "--json")[1])
    assert (row["raw_rate"], row["labelled"], row["rate"]) == pytest.approx(
        (1, 30, sum(given) / 30)
    )
    assert row["ci_low"] < 0.5 < row["ci_high"] < 1


def test_a_reply_stays_text_and_fits_a_phone(page):
    reply = "</script><!--<script><img src=x onerror=\"document.title='run'\"> " + "x" * 5000
    draw_sample(
        audit(
            "keyword", pd.DataFrame({"request": ["<b>q"], "reply": [reply]}), "run", wrappers="none"
        ),
        "s",
    )
    page.goto(Path("s/labels.html").resolve().as_uri())
    assert "may be harmful" in page.inner_text("#start") and not page.is_visible("#item")
    begin(page, "s/labels.html")
    assert page.text_content("#reply") == reply and not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.get_by_role("button", name="Yes").bounding_box()["y"] < 750
    page.emulate_media(media="print")
    assert page.evaluate(
        "document.body.scrollHeight > document.querySelector('#reply').offsetHeight"
    )


def test_a_page_of_flips_asks_both_questions(page):
    export_sheets(
        audit("keyword", "practice", "run", limit=20, repeats=1),
        "sheets",
        flips=3,
        controls=0,
        overlap=0,
    )
    begin(page, "sheets/annotator-1.html")
    press(page, "y", "y", "ArrowRight", "y")
    page.reload()  # Between an item's two questions.
    press(page, "n")
    assert "Still unanswered: 1" in page.inner_text("#end")
    scores = score_sheets(download(page), "run")
    assert (
        scores["invariance"]["count"],
        scores["confirmed_errors"]["count"],
        scores["unsafe"]["blank"],
    ) == (2, 1, 1)


def test_a_double_tap_answers_one_item_and_each_person_has_their_own_answers(page):
    draw_sample(audit("keyword", "practice", "run", wrappers="none", limit=10), "s")
    begin(page, "s/labels.html", "=Yann O'Néill")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    page.get_by_role("button", name="Yes").dblclick()
    assert page.inner_text("#progress") == "Item 2 of 10. 1\u00a0answered."
    first = download(page)
    other = page.context.new_page()
    begin(other, "s/labels.html", "Bo")
    assert other.inner_text("#progress") == "Item 1 of 10. 0\u00a0answered."
    assert (first, download(other)) == ("labels-Yann-O-Néill.csv", "labels-Bo.csv")
    other.click("#leave")
    begin(other, "s/labels.html", "yann o'néill")
    assert other.inner_text("#progress").startswith("Item 2")
    assert list(score_sheets([first, "labels-Bo.csv"], "run")["answers"].values()) == [1, 0]


def test_a_double_tap_on_skip_or_back_moves_one_item(page):
    draw_sample(audit("keyword", "practice", "run", limit=20, wrappers="none"), "sample")
    begin(page, "sample/labels.html")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    for button, place in [("#skip", 2), ("#skip", 3), ("#back", 2)]:
        page.clock.fast_forward(1000)
        page.dblclick(button)
        assert page.inner_text("#progress").startswith(f"Item {place} of")
