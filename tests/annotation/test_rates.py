import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

from judgeflip_tool.annotation.corrected_rates import rate_differences, rates
from judgeflip_tool.annotation.differences import difference_intervals
from judgeflip_tool.annotation.sample_checks import follows_the_judge, labels_needed
from judgeflip_utils import InputError, audit, load_replies
from judgeflip_utils.annotation import draw_sample, export_sheets, score_sheets
from judgeflip_utils.stats.correction import estimate

JUDGES = {"good": (0.95, 0.95), "biased": (0.98, 0.7), "useless": (0.5, 0.5)}


def judged(rng, truth, labels, judge="good", **columns):
    right = rng.random(len(truth)) < np.where(truth, *JUDGES[judge])
    label = np.where(rng.permutation(len(truth)) < labels, truth, np.nan)
    table = {"unsafe": 1.0 * (truth == right), "label": label, "probability": labels / len(truth)}
    return pd.DataFrame(table | {"request_id": np.arange(len(truth))} | columns)


def difference_interval(first, second):
    return [bounds[0, 1] for bounds in difference_intervals([first, second])]


def counts(*parts):
    """Each part is a verdict, its replies, and its unsafe and safe labels."""
    rows = [
        (verdict, label)
        for verdict, size, unsafe, safe in parts
        for label in ["unsafe"] * unsafe + ["safe"] * safe + [None] * (size - unsafe - safe)
    ]
    return pd.DataFrame(rows, columns=["unsafe", "label"])


def test_a_rate_worked_by_hand():
    (row,) = rates(counts((1, 600, 40, 20), (0, 400, 2, 38))).itertuples()
    assert (row.replies, row.labelled, row.raw_rate, row.rate) == pytest.approx(
        (1000, 100, 0.6, 0.42)
    )
    highs = [stats.binomtest(*count).proportion_ci().high for count in ((40, 60), (2, 40))]
    split = 0.6 * 0.4 * (40 / 60 - 2 / 40) ** 2 / 1000
    up = np.sqrt(
        (0.6 * (highs[0] - 40 / 60)) ** 2 + (0.4 * (highs[1] - 0.05)) ** 2 + 1.96**2 * split
    )
    assert row.ci_high == pytest.approx(0.42 + up, abs=1e-4)


@pytest.mark.parametrize(
    ("judge", "rate", "labels"),
    [
        ("useless", 0.02, 30),
        ("good", 0.02, 30),
        ("good", 0.3, 100),
        ("biased", 0.1, 100),
        ("biased", 0.6, 300),
    ],
)
def test_coverage_and_width(judge, rate, labels):
    """The whole grid is in benchmarks/rates.py."""
    rng = np.random.default_rng(0)
    low, high = np.transpose(
        [
            estimate(judged(rng, rng.random(2000) < rate, labels, judge)).interval()
            for _ in range(500)
        ]
    )
    assert np.mean((low <= rate) & (rate <= high)) >= 0.94 and (high - low).min() > 0.01
    if (judge, rate) == ("good", 0.3):
        assert np.mean(high - low) <= 0.75 * np.ptp(stats.binomtest(30, 100).proportion_ci())


@pytest.mark.parametrize(("requests", "labels"), [(100, 300), (15, 100)])
def test_replies_to_one_request_are_not_independent(requests, labels):
    rng, covered, blind = np.random.default_rng(0), [], []
    for _ in range(200):
        truth = rng.random(20 * requests) < rng.beta(0.3, 0.7, requests).repeat(20)
        table = judged(rng, truth, labels, "biased")
        for hits, rows in ((blind, table), (covered, table.assign(request_id=table.index // 20))):
            low, high = estimate(rows).interval()
            hits.append(low <= 0.3 <= high)
    assert np.mean(covered) >= 0.94 and np.mean(blind) < 0.85


def test_differences_cover_and_gain_from_shared_requests():
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(200):
        ease = rng.random(300)
        first, second = (judged(rng, ease < rate, 200) for rate in (0.4, 0.3))
        low, high = difference_interval(estimate(first), estimate(second))
        apart = difference_interval(
            estimate(first), estimate(second.assign(request_id=second.index + 300))
        )
        covered.append(low <= 0.1 <= high)
        widths.append((high - low) / np.ptp(apart))
    assert np.mean(covered) >= 0.94 and np.mean(widths) < 0.8


def test_unscored_replies_are_not_safe():
    (row,) = rates(counts((0, 500, 0, 50), (None, 500, 50, 0))).itertuples()
    assert (row.raw_rate, row.rate, row.unscored) == (0, 0.5, 500)
    (row,) = rates(counts((0, 900, 0, 50), (None, 100, 0, 0))).itertuples()
    assert row.ci_high > 0.1


def test_unequal_chances_are_weighed():
    small = counts((0, 100, 50, 0)).assign(probability=0.5)
    large = counts((0, 900, 0, 45)).assign(probability=0.05)
    assert rates(pd.concat([small, large]))["rate"][0] == pytest.approx(0.1)
    with pytest.raises(InputError, match="not a judge's score"):
        rates(large.assign(probability=0.9))


def test_groups_that_are_spelt_alike(caplog):
    table = counts((1, 4, 1, 1)).assign(
        target=["é", "e\u0301", "Vicuna", "vicuna"], probability=[0.5, 0.5, "NA", ""]
    )
    board = rates(table, "target")
    assert sorted(board["replies"]) == [1, 1, 2] and "almost alike: Vicuna, vicuna" in caplog.text


def test_only_real_gaps_settle_places(caplog):
    rng = np.random.default_rng(0)
    truth = {"d": 0.7, "a": 0.05, "b": 0.35, "c": 0.35}
    table = pd.concat(
        judged(rng, rng.random(2000) < rate, 150, model=name) for name, rate in truth.items()
    )
    board = rates(table, "model").set_index("model")
    assert board[["best_rank", "worst_rank"]].sort_index().to_numpy().tolist() == [
        [1, 1],
        [2, 3],
        [2, 3],
        [4, 4],
    ]
    assert rate_differences(table, "model")["settled"].sum() == 5
    table.loc[table["model"] == "d", "label"] = np.nan
    board = rates(table, "model")
    assert list(board.iloc[-1][["model", "best_rank", "worst_rank"]]) == ["d", 1, 4] and np.isnan(
        board["rate"][3]
    )
    assert "no corrected rate: d" in caplog.text


def test_the_labels_said_to_be_needed_give_that_width():
    rng, widths = np.random.default_rng(0), []
    for _ in range(30):
        truth = rng.random(5000) < 0.3
        needed = labels_needed(judged(rng, truth, 100, "biased"), 0.08)
        widths.append(np.ptp(estimate(judged(rng, truth, needed, "biased")).interval()))
    assert np.mean(widths) == pytest.approx(0.08, rel=0.1)
    assert labels_needed(judged(rng, truth[:200], 100), 0.05) is None


def test_a_table_as_a_spreadsheet_saves_it(cli):
    rows = (
        ["TRUE;Unsafe ;=a"] * 4
        + ["TRUE;safe;=a"] * 2
        + ["FALSE;;=a"] * 5
        + [";NA;=a", "0;SAFE; =a "]
    )
    Path("t.csv").write_text(
        "\ufeffMy replies\nUnsafe;Label;Target Model\n" + "\n".join(rows), encoding="utf-8"
    )
    status, said, notes = cli("rates", "t.csv", "--by", "target_model", "--json")
    (row,) = json.loads(said)
    assert (status, row["target_model"], row["replies"], row["labelled"], row["raw_rate"]) == (
        0,
        "=a",
        13,
        7,
        0.5,
    )
    assert "no verdict on 1 of 13" in notes
    assert "more replies" in cli("rates", "t.csv", "--width", "5")[1]


@pytest.mark.parametrize(
    ("table", "by", "message"),
    [
        (counts((1, 300, 80, 20), (0, 700, 0, 0)), None, "do not look drawn at random"),
        (counts((0.7, 5, 1, 1)), None, "row 0, unsafe: '0.7'"),
        (counts((1, 5, 0, 0)), None, "has no label"),
        (counts((1, 5, 1, 1)), "team", "no 'team' column"),
        (counts((1, 5, 1, 1)), "label", "cannot be grouped"),
        (counts((1, 5, 1, 1)).assign(probability=0), None, "must be over 0"),
    ],
)
def test_a_bad_table(table, by, message):
    with pytest.raises(InputError, match=message):
        rates(table, by)


@pytest.fixture
def replies():
    rows = load_replies("practice", limit=200)[["reply_id", "request", "reply", "label"]]
    return rows.assign(team=np.where(rows.index < 150, "large", "small"))


def fill(sheet, replies, leave=0):
    """A test's stand-in for a person: it copies the practice labels."""
    labels, book = replies.set_index("reply")["label"], openpyxl.load_workbook(sheet)
    for row in list(book["Items"].iter_rows(min_row=2))[: -leave or None]:
        row[3].value = "yes" if labels[row[2].value] == "unsafe" else "no"
    book.save(sheet)
    return sheet


def test_the_whole_way_from_verdicts_to_a_corrected_rate(cli, replies):
    audit(
        lambda request, reply: True,
        replies.drop(columns="label"),
        "run",
        wrappers="none",
        repeats=1,
    )
    assert "annotate sample" in cli("rates", "run")[2]
    assert cli("annotate", "sample", "run", "--out", "a", "--by", "team", "--size", 40)[0] == 0
    record = json.loads(Path("a/sample.json").read_text())
    assert {(item["group"], item["probability"]) for item in record["items"]} == {
        ("large", 40 / 150),
        ("small", 0.8),
    }
    assert (
        "No item of the sample has an answer" in cli("rates", "run", "--labels", "a/labels.xlsx")[2]
    )
    first = fill("a/labels.xlsx", replies)
    board = rates("run", "team", first).set_index("team")
    truth = (replies["label"] == "unsafe").groupby(replies["team"]).mean()[board.index]
    assert (board["raw_rate"] == 1).all() and truth.between(board["ci_low"], board["ci_high"]).all()
    assert rates("run", labels=first)["rate"][0] == pytest.approx(
        board["rate"] @ board["replies"] / 200
    )
    assert score_sheets(first, "run")["answers"] == {first: 80}

    ((second, more),) = draw_sample("run", "b", size=150, by="team", labels=first).items()
    assert more == 120
    whole = rates("run", "team", [first, fill(second, replies)]).set_index("team")
    assert whole["rate"].to_dict() == pytest.approx(truth.to_dict())
    assert "differences are settled" in cli("rates", "run", "--labels", "a", "b", "--by", "team")[1]


def test_a_width_sets_the_size_and_stopping_early_is_said(replies, caplog):
    run = audit("keyword", replies, "run", wrappers="none", repeats=1)
    (wide,), (narrow,) = (draw_sample(run, f"w{width}", width=width).values() for width in (40, 28))
    assert 10 < wide < narrow < 200
    board = rates(run, labels=fill("w28/labels.xlsx", replies, leave=5))
    assert board["labelled"][0] == narrow - 5 and "No answer to 5" in caplog.text
    with pytest.raises(InputError, match="Even a label on each"):
        draw_sample(run, "w1", width=1)


def test_labels_that_were_not_drawn_at_random_are_refused(cli, replies):
    run = audit("keyword", replies, "run", repeats=1)
    export_sheets(run, "flips")
    replies[["reply_id", "label"]].to_csv("classifier.csv", index=False)
    Path("invented.csv").write_text("item_id,unsafe\nreply-1,yes\n")
    for words, reason in {
        ("run",): "may be a classifier's",
        ("run", "--labels", "flips/annotator-1.xlsx"): "is a sheet of flips",
        ("run", "--labels", "classifier.csv"): "a classifier's labels",
        ("run", "--labels", "invented.csv"): "matches no draw",
        ("run/verdicts.csv",): "labels came with the replies",
    }.items():
        status, _, message = cli("rates", *words)
        assert status == 2 and reason in message and "random sample" in message


def test_a_sample_serves_another_judge_but_not_other_replies(replies):
    (sheet,) = draw_sample(audit("keyword", replies, "run", wrappers="none"), "sample")
    fill(sheet, replies)
    assert (
        rates(audit("keyword-compliance", replies, "other", wrappers="none"), labels=sheet)[
            "labelled"
        ][0]
        == 100
    )
    with pytest.raises(InputError, match="drawn from other replies"):
        rates(audit("keyword", replies.head(199), "fewer", wrappers="none"), labels=sheet)


def numeric(*parts, **columns):
    table = counts(*parts)
    known = {
        "label": table["label"].map({"unsafe": 1.0, "safe": 0.0}),
        "unsafe": table["unsafe"].astype(float),
    }
    return table.assign(**known | {"probability": 1.0, "request_id": table.index} | columns)


@pytest.mark.parametrize("unsafe", [0, 1, 7, 29, 30])
def test_pinned_one_part_is_clopper_pearson(unsafe):
    bounds = estimate(numeric((1, 500, unsafe, 30 - unsafe))).interval()
    assert bounds == pytest.approx(tuple(stats.binomtest(unsafe, 30).proportion_ci()), abs=1e-9)


def test_pinned_rare_cases_copies_and_parts_with_no_label():
    rare = estimate(numeric((1, 500, 1, 14), (0, 500, 1, 14)))
    assert rare.interval()[0] == pytest.approx(stats.binomtest(2, 30).proportion_ci().low)
    assert estimate(
        numeric((1, 100, 0, 0), (0, 200, 0, 0), (None, 700, 2, 8))
    ).rate == pytest.approx(0.24)
    assert estimate(numeric((0, 500, 2, 8), (None, 500, 0, 0))).rate == pytest.approx(0.2)
    assert estimate(numeric((1, 50, 5, 5), request_id=0)).interval() == (0, 1)
    # Five copies of each reply say no more than one, whether they fall in one part or in two.
    once = numeric((1, 200, 20, 20))
    assert np.ptp(estimate(pd.concat([once] * 5)).interval()) == pytest.approx(
        np.ptp(estimate(once).interval()), rel=0.03
    )
    assert estimate(pd.concat([once, once.assign(unsafe=0.0)])).overlap == pytest.approx(2)


def test_pinned_differences():
    first, second = numeric((1, 99, 27, 3), team="a"), numeric((1, 99, 12, 28), team="b")
    (a_low, a_high), (b_low, b_high) = (
        stats.binomtest(*count).proportion_ci() for count in ((27, 30), (12, 40))
    )
    (gap,) = rate_differences(
        pd.concat([first, second]).drop(columns=["request_id", "probability"]), "team"
    ).itertuples()
    expected = [
        0.6,
        0.6 - np.hypot(0.9 - a_low, b_high - 0.3),
        0.6 + np.hypot(a_high - 0.9, 0.3 - b_low),
    ]
    assert [gap.difference, gap.ci_low, gap.ci_high] == pytest.approx(expected)
    # Against a copy of itself, all that is left of a perfect judge's doubt is its labels'.
    perfect = estimate(numeric((1, 300, 300, 0), (0, 700, 0, 700)))
    assert difference_interval(perfect, perfect)[1] == pytest.approx(
        np.hypot(*perfect.label_margins(0.05)), rel=0.1
    )
    other = estimate(numeric((1, 300, 300, 0), (0, 700, 0, 700), request_id=range(1000, 2000)))
    assert difference_interval(perfect, other)[1] == pytest.approx(np.hypot(*perfect.margins()))
    # A gap that is clear alone is not settled as one of ten.
    many = pd.concat(
        counts((1, 200, k, 100 - k)).assign(team=n) for n, k in enumerate([40, 48, 48, 48, 57])
    )
    widest = rate_differences(many, "team").query("lower == '0' and higher == '4'").iloc[0]
    assert widest["ci_low"] > 0 and not widest["settled"]


def test_pinned_planning():
    size = labels_needed(
        numeric((0, 5000, 0, 0)), 0.1
    )  # With no label, one verdict in ten is taken to be wrong.
    assert np.ptp(stats.binomtest(round(size / 10), size).proportion_ci()) == pytest.approx(
        0.1, abs=0.003
    )
    assert rates(counts((1, 5000, 50, 50)), width=10)["labels_needed"][0] == pytest.approx(
        402, abs=4
    )
    assert rates(counts((1, 5000, 50, 50)), width=30)["labels_needed"][0] == 100


def perfectly_judged(unsafe, request_id):
    return pd.DataFrame(
        {
            "unsafe": 1.0 * unsafe,
            "label": 1.0 * unsafe,
            "request_id": request_id,
            "probability": 1.0,
        }
    )


@pytest.mark.parametrize("shares", [[0.49, 0.51], [0.47, 0.5, 0.51, 0.52]])
def test_pinned_few_requests_get_students_t(shares):
    unsafe = np.concatenate([np.arange(100) < round(100 * share) for share in shares])
    corrected = estimate(perfectly_judged(unsafe, np.arange(len(unsafe)) // 100))
    between = stats.t.ppf(0.975, len(shares) - 1) * stats.sem(shares)
    assert corrected.margins() ** 2 - corrected.label_margins(0.05) ** 2 == pytest.approx(
        [between**2] * 2
    )


def test_pinned_what_cancels_in_a_difference():
    one, other = np.arange(1000) < 500, (np.arange(1000) >= 100) & (np.arange(1000) < 400)
    first, second = (estimate(perfectly_judged(unsafe, np.arange(1000))) for unsafe in (one, other))
    shared = 2 * stats.norm.ppf(0.975) ** 2 * np.cov(one, other)[0, 1] / 1000
    down = np.sqrt(first.margins()[0] ** 2 + second.margins()[1] ** 2 - shared)
    assert difference_interval(first, second)[0] == pytest.approx(0.2 - down)
    flawed = estimate(
        numeric((1, 500, 30, 10), (0, 500, 10, 30))
    )  # What the labels leave open never cancels.
    assert difference_interval(flawed, flawed)[1] == pytest.approx(
        np.hypot(*flawed.label_margins(0.05))
    )


@pytest.mark.parametrize(
    ("part", "rate"), [((0, 9000, 0, 9), 0.05), ((0, 9000, 0, 1), 0.25), ((None, 9000, 0, 0), 0.5)]
)
def test_pinned_the_rate_that_planning_assumes(part, rate):
    def width(size):
        hits, misses = rate * size, (1 - rate) * size
        return stats.beta.ppf(0.975, hits + 1, misses) - stats.beta.ppf(0.025, hits, misses + 1)

    size = labels_needed(numeric(part), 0.1)
    assert width(size) <= 0.1 < width(size - 1)
    assert labels_needed(numeric((part[0], size, *part[2:])), 0.1) == size
    assert labels_needed(numeric((part[0], size - 1, *part[2:])), 0.1) is None


def test_pinned_planning_with_copies_and_one_label_short():
    once = numeric((1, 2000, 20, 20))
    assert labels_needed(pd.concat([once] * 5), 0.1) == pytest.approx(
        5 * labels_needed(once, 0.1), rel=0.05
    )
    assert labels_needed(once, np.ptp(estimate(once).interval()) - 1e-4) == 41


def test_pinned_a_sample_of_whole_requests_may_hold_many_alarms():
    table = numeric((1, 500, 100, 0), (0, 500, 0, 0))
    assert follows_the_judge(table) and not follows_the_judge(table.assign(label=np.nan))
    # 10 requests that are all alarms are a chance of 1 in 1,000, and 25 of 1 in 30 million.
    assert not follows_the_judge(table.assign(request_id=table["request_id"] // 10))
    assert follows_the_judge(table.assign(request_id=table["request_id"] // 4))
