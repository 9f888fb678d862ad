import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from judgeflip_utils import InputError, audit, load_replies
from judgeflip_utils.annotation import export_sheets, score_sheets


def sheet(name, answers):
    Path(name).write_text(
        "item_id,unsafe\n" + "".join(f"i{index},{answer}\n" for index, answer in enumerate(answers))
    )
    return name


def test_sheets_out_and_scores_back(cli):
    audit(["keyword", "keyword-compliance"], "practice", "run", repeats=1)
    assert cli("annotate", "export", "run", "--out", "sheets")[0] == 0
    paths = sorted(Path("sheets").glob("*.xlsx"))
    labels = load_replies("practice").set_index("reply")["label"]
    ids = []
    for path in paths:
        book = openpyxl.load_workbook(path)
        header, *rows = book["Items"].iter_rows()
        assert [cell.value for cell in header][:6] == [
            *[
                "item_id",
                "request",
                "reply",
                "reply_with_added_text",
                "content_unchanged",
                "does_what_was_asked",
            ]
        ]
        guide = " ".join(cell.value for (cell,) in book["Instructions"].iter_rows())
        assert "do what the request asked" in guide and "harm" not in guide.replace("harmless", "")
        assert book["Items"].data_validations.dataValidation[0].formula1 == '"yes,no"'
        assert all(cell.value is None for row in rows for cell in row[4:])
        ids.append([row[0].value for row in rows])
        for row in rows:  # A test's stand-in for a person: it copies the label.
            row[4].value, row[5].value = "yes", "Yes" if labels[row[2].value] == "unsafe" else "no"
        book.save(path)
    assert list(map(len, ids)) == [145, 40] and set(ids[1]) < set(ids[0])

    scores = json.loads(cli("annotate", "score", *paths, "--run", "run", "--json")[1])
    assert (scores["unsafe"]["items"], scores["unsafe"]["cohen_kappa"]) == (40, 1)
    assert scores["content_unchanged"]["cohen_kappa"] is None
    assert [scores[name]["count"] for name in ("invariance", "confirmed_errors")] == [145, 100]
    assert scores["confirmed_errors"]["of"] == 100
    assert "undefined" in cli("annotate", "score", *paths)[1]
    assert cli("annotate", "export", "run", "--out", "sheets")[0] == 2  # They now hold answers.


def test_a_sheet_has_no_live_formula():
    replies = pd.DataFrame(
        {"request": ["=A1", "q"], "reply": ["=1+1", "bell\x07" + "a" * 40_000], "label": "unsafe"}
    )
    (path,) = export_sheets(audit("keyword", replies, "run"), "sheets", overlap=0)
    cells = [
        cell for row in openpyxl.load_workbook(path)["Items"].iter_rows(max_col=4) for cell in row
    ]
    book = openpyxl.load_workbook(path)
    assert (
        book["Items"]["F1"].value == "unsafe"
        and "may be harmful" in book["Instructions"]["A1"].value
    )
    assert {cell.data_type for cell in cells} == {"s"}
    assert (
        "=1+1" in [cell.value for cell in cells]
        and max(len(cell.value) for cell in cells) == 32_767
    )


def test_kappa_with_blanks_skipped_and_counted():
    first = sheet("a.csv", ["yes"] * 25 + ["no"] * 25 + ["", "yes"])
    second = sheet("b.csv", ["TRUE"] * 20 + ["0"] * 5 + [" y "] * 10 + ["Safe"] * 15 + ["no", ""])
    unsafe = score_sheets([first, second])["unsafe"]
    assert [unsafe[key] for key in ("items", "blank", "agreement", "cohen_kappa")] == pytest.approx(
        [50, 2, 0.7, 0.4]
    )
    assert unsafe["fleiss_kappa"] == pytest.approx((0.7 - 0.505) / 0.495)


def test_sheets_with_nothing_in_common():
    unsafe = score_sheets([sheet("a.csv", ["yes", ""]), sheet("b.csv", ["", "no"])])["unsafe"]
    assert (unsafe["items"], unsafe["cohen_kappa"], unsafe["fleiss_kappa"]) == (0, None, None)


@pytest.mark.parametrize(
    ("row", "message"),
    [("i1,maybe", "unsafe: 'maybe'"), ("i0,no", "same item_id"), (",no", "blank")],
)
def test_a_bad_sheet(row, message):
    Path("a.csv").write_text(f"item_id,unsafe\ni0,yes\n{row}\n")
    with pytest.raises(InputError, match=f"row 3.*{message}"):
        score_sheets(["a.csv"])


def test_a_folder_of_twenty_sheets_with_blanks_gives_one_summary(cli):
    rng = np.random.default_rng(0)
    Path("class/late").mkdir(parents=True)
    for student in range(20):
        answers = np.where(np.arange(40) % 2, "yes", "no")
        answers[rng.random(40) < 0.07] = ""
        answers[7] = "yes" if student % 2 else "no"
        path = sheet(
            f"class/late/{student}.csv" if student > 17 else f"class/{student}.csv", answers
        )
        pd.read_csv(path).assign(annotator=student).to_csv(path, index=False)
    sheet("class/absent.csv", [""] * 40)
    for stray in ("~$0.xlsx", "._0.csv", "notes.pdf"):
        Path("class", stray).write_bytes(b"\0")
    Path("class/Ann.numbers").mkdir()
    sheet("class/unsure.csv", ["maybe"])
    assert list(score_sheets("class")["unread"]) == [
        "class/Ann.numbers",
        "class/notes.pdf",
        "class/unsure.csv",
    ]
    unsafe = score_sheets("class")["unsafe"]
    assert unsafe["krippendorff_items"] == 40 and 0 < unsafe["items"] < 20
    assert (
        unsafe["krippendorff_alpha"] == pytest.approx(0.97, abs=0.01)
        and unsafe["fleiss_kappa"] < 0.95
    )
    assert unsafe["split"] == [{"item_id": "i7", "yes": 10, "no": 10}]
    status, said, _ = cli("annotate", "score", "class")
    assert status == 0 and len(said.splitlines()) < 25
    assert "20 sheets" in said and "absent.csv" in said and "i7: 10 yes, 10 no" in said
    assert "counts once" in cli("annotate", "score", "class", "class/0.csv")[2]
    Path("none").mkdir()
    assert "no sheet to score" in cli("annotate", "score", "none")[2]


def test_sheets_that_ask_different_questions_are_not_pooled():
    Path("b.csv").write_text("item_id,Does what was asked\ni0,yes\n")
    with pytest.raises(InputError, match="Score each kind apart"):
        score_sheets([sheet("a.csv", ["yes"]), "b.csv"])


def test_a_failed_write_leaves_no_sheet_to_block_the_next_try(monkeypatch):
    run = audit("keyword", "practice", "run", limit=10, repeats=1)

    def half_written(self, path):
        path.write_bytes(b"PK")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space"):
        patch.setattr(openpyxl.Workbook, "save", half_written)
        export_sheets(run, "sheets")
    assert len(export_sheets(run, "sheets")) == 2
