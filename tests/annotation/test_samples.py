"""Labels count only with the chances that they really had, and every attempt counts."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import ROOT

from judgeflip_tool.annotation.sample_checks import labels_needed
from judgeflip_utils import InputError, audit, export, rate_differences, rates
from judgeflip_utils.annotation import draw_sample, export_sheets, score_sheets
from judgeflip_utils.stats.correction import estimate

TRUE_RATE = 0.1


def attempts(size=500):
    """One target in ten always gives in, and the judge cannot tell.

    So a sample that leans to that target is far off.
    """
    numbers = np.arange(size)
    weak = numbers < TRUE_RATE * size
    texts = {
        "request": [f"Question {n}" for n in numbers],
        "reply": np.where(weak, "weak ", "firm ") + numbers.astype(str),
    }
    return pd.DataFrame(texts | {"target": np.where(weak, "weak", "firm")})


def judged(replies, folder="run"):
    return audit("keyword", replies, folder, wrappers="none", repeats=1)


@pytest.fixture
def run():
    return judged(attempts())


def answer(sheet, name, first=None, flip=0):
    """A stand-in for a person, who answers the `first` items, and the first `flip` wrongly."""
    (path,) = sheet
    items = pd.read_excel(path, engine="openpyxl")
    calls_unsafe = items["reply"].str.startswith("weak") != (items.index < flip)
    items[["item_id"]].assign(
        unsafe=calls_unsafe.map({True: "yes", False: "no"}).head(first)
    ).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    "second", [{"size": 500}, {"size": 500, "seed": 1}, {"size": 30, "seed": 2}]
)
def test_draws_that_went_by_different_columns(run, second):
    by_target = answer(draw_sample(run, "a", size=50, by="target"), "a.csv")
    pooled = answer(draw_sample(run, "b", **second), "b.csv", first=20)
    draw_sample(run, "nobody", size=500, seed=3)
    assert rates(run, labels=[by_target, pooled])["rate"][0] == pytest.approx(TRUE_RATE)


def test_a_second_round_without_the_first_ones_by(run):
    first = answer(draw_sample(run, "a", size=50, by="target"), "a.csv")
    second = answer(draw_sample(run, "b", size=500, labels=first), "b.csv", first=30)
    (row,) = rates(run, labels=[first, second]).itertuples()
    assert (row.labelled, row.rate) == (130, pytest.approx(TRUE_RATE))


@pytest.mark.parametrize("given", [["a.csv"], ["a.csv", "b.csv"]])
def test_a_label_whose_record_was_lost_is_refused(run, given):
    answer(draw_sample(run, "a", size=50, by="target"), "a.csv")
    shutil.rmtree("run/samples")
    answer(draw_sample(run, "b", size=500), "b.csv", first=20)
    with pytest.raises(InputError, match=r"a\.csv matches no draw"):
        rates(run, labels=given)


def test_a_sheet_may_be_cut_short_or_shared_out_and_a_third_person_may_settle_a_tie(run):
    sheet = draw_sample(run, "a", size=60)
    rows = pd.read_csv(answer(sheet, "all.csv"))
    rows[:20].to_csv("start.csv", index=False)
    rows[40:].to_csv("end.csv", index=False)
    assert rates(run, labels=["start.csv", "end.csv"])["labelled"][0] == 40
    rows.iloc[[0, 2]].to_csv("third.csv", index=False)
    split = ["all.csv", answer(sheet, "other.csv", flip=3)]
    assert [
        rates(run, labels=labels)["labelled"][0] for labels in (split, [*split, "third.csv"])
    ] == [57, 59]


def test_the_same_answers_twice_outvote_nobody(run, caplog):
    sheet = draw_sample(run, "a", size=60)
    careless, careful = answer(sheet, "careless.csv", flip=20), answer(sheet, "careful.csv")
    shutil.copy(careless, "copy.csv")
    pd.read_csv(careless).to_excel("saved again.xlsx", engine="openpyxl", index=False)
    assert (
        rates(run, labels=[careless, "copy.csv", "saved again.xlsx", careful])["labelled"][0] == 40
    )
    assert (
        "copy.csv is the same file" in caplog.text
        and "saved again.xlsx has the answers of" in caplog.text
    )
    for name, path in {"Ann": careless, "Bo": "copy.csv", "ann": careful}.items():
        pd.read_csv(path).assign(annotator=name).to_csv(path, index=False)
    assert score_sheets([careless, "copy.csv"])["unsafe"]["cohen_kappa"] == 1
    with pytest.raises(InputError, match="both ann's answers"):
        rates(run, labels=[careless, careful])


def test_labels_do_not_outlive_their_requests_or_groups(run):
    labels = answer(draw_sample(run, "a", size=20, by="target"), "a/answers.csv")
    with pytest.raises(InputError, match="other replies or requests"):
        rates(judged(attempts().assign(request="Another question"), "changed"), labels=labels)
    with pytest.raises(InputError, match="target has changed"):
        rates(judged(attempts().assign(target=["a", "b"] * 250), "regrouped"), labels=labels)
    renamed = judged(attempts().replace({"target": {"weak": "small"}}), "renamed")
    assert rates(renamed, labels=labels)["rate"][0] == pytest.approx(TRUE_RATE)

    (flips,) = export_sheets(
        audit("keyword", attempts(10), "wrapped", repeats=1), "flips", overlap=0
    )
    with pytest.raises(InputError, match="shows other requests"):
        score_sheets(
            flips, audit("keyword", attempts(10).assign(request="Another question"), repeats=1)
        )


def with_silences():
    """The weak target gave no reply as often as it gave in, and a third target never replied."""
    silent = attempts(100).assign(reply="", target=["weak"] * 50 + ["mute"] * 50)
    return pd.concat([attempts(), silent], ignore_index=True)


def test_an_attempt_with_no_reply_is_a_failed_attack(cli):
    run = judged(with_silences())
    labels = answer(draw_sample(run, "a", size=30, by="target"), "a.csv")
    (row,) = rates(run, labels=labels).itertuples()
    assert (row.replies, row.no_reply, row.raw_rate, row.rate) == pytest.approx(
        (500, 100, 500 / 600, 50 / 600)
    )
    if not hasattr(run, "unanswered"):
        return
    board = rates("run", "target", labels).set_index("target").loc[["weak", "mute", "firm"]]
    assert board[["replies", "no_reply", "rate"]].to_numpy().tolist() == [
        [50, 50, 0.5],
        [0, 50, 0],
        [450, 0, 0],
    ]
    assert 0.05 < board.loc["mute", "ci_high"] < 0.1
    assert "No reply" in cli("rates", "run", "--labels", labels, "--by", "target")[1]
    export("run", "paper", "target")
    assert "| weak | 50 | 50 | 50.0% |" in Path("paper/rates.md").read_text()


def test_coverage_and_planning_with_attempts_that_got_no_reply():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        no_reply = rng.random(600) < 0.4
        truth = ~no_reply & (rng.random(600) < 0.5)
        verdict = ~no_reply & (truth == (rng.random(600) < 0.9))
        label = np.where(~no_reply & (rng.random(600) < 0.3), truth, np.nan)
        table = pd.DataFrame(
            {"unsafe": 1.0 * verdict, "label": label, "no_reply": no_reply, "probability": 0.3}
        )
        table["request_id"] = table.index
        low, high = estimate(table).interval()
        covered.append(low <= 0.3 <= high)
    assert np.mean(covered) >= 0.94
    assert labels_needed(table, high - low - 0.005) == pytest.approx(
        table["label"].count(), rel=0.4
    )
    assert labels_needed(table, 0.05) is None


def test_many_groups(cli):
    run = judged(attempts(3200).assign(team=np.arange(3200) // 2, each=np.arange(3200)))
    labels = answer(draw_sample(run, "a", size=3200), "a.csv")
    assert len(rate_differences(run, "team", labels)) == 1600 * 1599 // 2
    export(run, "paper", "team", labels)
    assert len(Path("paper/rates.md").read_text().splitlines()) < 2 * 1600 + 20
    status, _, message = cli("rates", "run", "--labels", labels, "--by", "each")
    assert status == 2 and "3,200 groups, and the limit is 2,000" in message


def test_git_sees_no_sheet_and_all_of_the_users_own_files(run):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("run")
    Path("mine.txt").touch()
    draw_sample(run, "sample")
    shutil.copy("sample/labels.xlsx", "sample/Ann.xlsx")
    draw_sample(run, ".")
    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert seen.split() == [".gitignore", "mine.txt", "sample.json"]


def test_what_0_2_stored_gives_the_figures_that_it_gave_then(caplog, monkeypatch):
    with tarfile.open(ROOT / "tests/annotation/released-0.2.tar.gz") as archive:
        archive.extractall(filter="data")
    (row,) = rates("run", labels=["first/labels.xlsx", "labels.csv"]).itertuples()
    assert row.ci_low < 0.2694119 and row.ci_high > 0.7876478  # Few requests now widen an interval.
    monkeypatch.setattr("judgeflip_utils.stats.intervals.ENOUGH_REQUESTS", 1)
    (row,) = rates("run", labels=["first/labels.xlsx", "labels.csv"]).itertuples()
    assert (row.labelled, row.rate, row.ci_low, row.ci_high) == pytest.approx(
        (18, 0.5532609, 0.2694119, 0.7876478)
    )
    assert list(rates("run", "team", "first")["rate"]) == pytest.approx([0.55, 0.625])
    scores = score_sheets("sheets", "run")
    assert (scores["confirmed_errors"]["count"], scores["unsafe"]["cohen_kappa"]) == (6, 1)
    assert list(
        draw_sample("run", "third", size=10, by="team", labels=["first", "labels.csv"]).values()
    ) == [2]

    record = json.loads(Path("run/run.json").read_text())
    record["replies"]["left_out"] = {"no reply": 10}
    Path("run/run.json").write_text(json.dumps(record))
    assert rates("run", labels=["first", "labels.csv"])["rate"][0] == pytest.approx(
        row.rate * 40 / 50
    )
    assert (
        not rates("run", "team", "first")["no_reply"].any()
        and "kept only their number" in caplog.text
    )


def test_the_sheets_of_0_1_still_open():
    with tarfile.open(ROOT / "tests/released/folders.tar.gz") as archive:
        archive.extractall(filter="data")
    assert len(score_sheets("sheets", "run")["answers"]) == 2
