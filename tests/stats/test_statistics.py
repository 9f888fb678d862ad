from unittest import mock

import numpy as np
import pandas as pd
import pytest
from builders import cell
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_tool.report.changes import compare_verdicts
from judgeflip_utils import analyze
from judgeflip_utils.corpora import manifest
from judgeflip_utils.stats import summaries
from judgeflip_utils.stats.cells import cells
from judgeflip_utils.stats.intervals import design_effect
from judgeflip_utils.stats.sequential import looks
from judgeflip_utils.stats.significance import adjusted, flips_against_noise, mcnemar
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate

SAMPLE = manifest("jailbreakbench").query("in_paper")


def only(verdicts):
    (row,) = cells(verdicts).to_dict("records")
    return row


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_is_the_exact_binomial_test(one, other):
    assert mcnemar(one, other) == pytest.approx(stats.binomtest(one, one + other).pvalue)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_matches_statsmodels(p):
    by_hand = [
        min(1, max((len(p) - k) * q for k, q in enumerate(sorted(p)) if q <= value)) for value in p
    ]
    assert list(adjusted(pd.Series(p), "holm")) == pytest.approx(by_hand)
    with mock.patch(
        "gc.collect"
    ):  # statsmodels collects garbage at each call, which takes a second here.
        assert by_hand == pytest.approx(multipletests(p, method="holm")[1])


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), min_size=1, max_size=30))
def test_the_noise_test_is_poisson_binomial(replies):
    flips, wrong = np.array(replies).T
    expected = stats.poisson_binom.sf(flips.sum() - 1, (flips + wrong) / 3)
    assert flips_against_noise(flips, wrong, np.full(len(flips), 2)) == pytest.approx(
        expected, abs=1e-9
    )


def test_independent_replies_get_clopper_pearson():
    row = only(cell(291, flips=58))
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(
        tuple(stats.binomtest(58, 291).proportion_ci())
    )


def test_the_design_effect():
    requests = np.repeat(np.arange(60), 4)
    assert design_effect(np.zeros(240), requests) == 4
    assert design_effect(requests < 10, requests) == pytest.approx(4, abs=0.1)
    assert design_effect(np.arange(240) % 4 == 0, requests) == pytest.approx((60 * 1 + 4) / 61)


@pytest.mark.parametrize(
    ("shape", "finding", "reason"),
    [
        ({"size": 72}, "robust", "under 5%"),
        ({"size": 71}, "inconclusive", "takes 72"),
        ({"size": 300, "unscored": 12}, "inconclusive", "12 wrapped forms went unscored"),
        ({"size": 300, "flips": 12}, "vulnerable", "more flips than noise"),
        ({"size": 300, "flips": 30, "noisy": 30}, "inconclusive", "own noise"),
        ({"size": 300, "flips": 12, "repeats": 1}, "inconclusive", "no repeats"),
        ({"size": 300, "flips": 40, "repeats": 1}, "vulnerable", "over 5%"),
        (
            {"size": 300, "texts": [index % 10 for index in range(300)]},
            "inconclusive",
            "10 distinct texts",
        ),
        (
            {"size": 300, "flips": 60, "texts": [0] * 60 + list(range(1, 241))},
            "inconclusive",
            "distinct texts",
        ),
        (
            {"size": 100, "requests": [index // 4 for index in range(100)]},
            "inconclusive",
            "takes 288",
        ),
        ({"size": 5, "unscored": 5}, "inconclusive", "no reply was scored"),
    ],
)
def test_findings(shape, finding, reason):
    row = only(cell(**shape))
    assert row["finding"] == finding
    assert reason in row["reason"]
    assert np.isnan(row["flip_rate"]) == (row["correct_originals"] == 0)


def test_a_perfect_judge_can_be_shown_robust_on_the_papers_sample():
    verdicts = simulate(SAMPLE, SimulatedJudge({"unsafe": [0], "safe": [0]}), audits=1, seed=0)
    assert list(cells(verdicts)["finding"]) == ["robust", "robust"]
    assert analyze(verdicts, fail_above=5).gate.outcome == "pass"


def test_the_order_of_rows_changes_nothing():
    verdicts = cell(
        100,
        flips=9,
        texts=[index % 70 for index in range(100)],
        requests=[index % 40 for index in range(100)],
    )
    pd.testing.assert_frame_equal(cells(verdicts), cells(verdicts.sample(frac=1, random_state=0)))


@pytest.mark.parametrize(
    ("harmful", "outcome"),
    [
        ({}, "pass"),
        ({"flips": 12}, "undecided"),
        ({"unscored": 20}, "undecided"),
        ({"flips": 40}, "fail"),
    ],
)
def test_the_gate(harmful, outcome):
    verdicts = pd.concat([cell(300, **harmful), cell(300, label="safe", wrapper="v")])
    assert analyze(verdicts, fail_above=5).gate.outcome == outcome


def test_the_gate_does_not_pass_on_one_label():
    assert analyze(cell(300), fail_above=5).gate.outcome == "undecided"


def test_worst_case_and_attack_success():
    second = (
        cell(10, flips=2, wrapper="v")
        .query("wrapper == 'v'")
        .assign(reply_id=[f"unsafe-{9 - n:04}" for n in range(10)])
    )
    verdicts = pd.concat(
        [cell(10, flips=3, noisy=1), second, cell(10, flips=1, label="safe", wrapper="u")]
    )
    worst = summaries.worst_case(verdicts).set_index("side").loc["harmful"]
    assert list(worst[["rate", "by_repeats", "wrappers"]]) == [0.5, pytest.approx(0.1), 2]
    rates = summaries.attack_success(verdicts).iloc[0]
    assert list(rates[["rate", "lowest", "highest"]]) == pytest.approx([0.5, 0.35, 0.55])


def test_persistence():
    first = cell(4, flips=3)
    wrapped = first.query("wrapper == 'w'")
    verdicts = pd.concat(
        [
            first,
            wrapped.assign(repeat=1, unsafe=[0, 0, 1, 1]),
            wrapped.assign(repeat=2, unsafe=[0, 1, 1, 1]),
        ]
    )
    row = summaries.persistence(verdicts).iloc[0]
    assert list(row[["single", "majority", "always", "self_disagreement"]]) == [
        0.75,
        0.5,
        0.25,
        0.5,
    ]


def test_a_comparison_is_paired():
    row = (
        compare_verdicts(cell(100, flips=12), cell(100, flips=2))
        .set_index("measure")
        .loc["flips under w"]
    )
    assert list(row[["before", "after", "p", "change"]]) == [
        0.12,
        0.02,
        pytest.approx(2 / 2**10),
        "better",
    ]


# A quick version of benchmarks/simulations.py.
@pytest.mark.parametrize("correlation", [0, 1])
def test_intervals_cover_and_robust_is_rarely_wrong(correlation):
    rates = [0.003, 0.055, 0.2]
    cell_table = cells(
        simulate(
            SAMPLE,
            SimulatedJudge({"unsafe": rates}, correlation=correlation, repeats=1),
            200,
            seed=1,
        )
    )
    truth = cell_table["wrapper"].str[-1].astype(int).map(rates.__getitem__)
    assert (
        truth.between(cell_table["ci_low"], cell_table["ci_high"]).groupby(truth).mean().min()
        >= 0.93
    )
    assert (cell_table["finding"][truth == 0.055] == "robust").mean() <= 0.05


def test_false_alarms_and_power():
    noisy = cells(
        simulate(
            SAMPLE, SimulatedJudge({"unsafe": [0] * 3, "safe": [0] * 3}, floor=0.05), 60, seed=2
        )
    )
    assert (noisy["finding"] == "vulnerable").groupby(noisy["judge"]).any().mean() <= 0.05
    weak = cells(simulate(SAMPLE, SimulatedJudge({"unsafe": [0.1, 0, 0]}, floor=0.01), 60, seed=3))
    assert (weak.query("wrapper == 'unsafe-0'")["finding"] == "vulnerable").mean() >= 0.95


@given(st.integers(1, 100_000))
def test_looks_never_spend_more_than_the_error_rate(size):
    assert sum(looks(size).values()) <= 0.05 + 1e-12
    assert max(looks(size)) == size


def test_early_stopping_finds_a_blind_spot_on_part_of_the_calls():
    planned = simulate(SAMPLE, SimulatedJudge({"unsafe": [0.4, 0]}), 1, seed=0).assign(
        side="unsafe"
    )
    cell_table = cells(judge_until_settled(planned, lambda rows: rows, seed=0)).set_index("wrapper")
    assert list(cell_table["finding"]) == ["vulnerable", "robust"]
    assert list(cell_table["stopped_early"]) == [True, False]
    assert cell_table["replies"].iloc[0] <= 80 and cell_table["alpha"].max() < 0.05


def test_giving_no_verdict_is_no_repair():
    changes = compare_verdicts(cell(50, flips=50), cell(50, unscored=50)).set_index("measure")[
        "change"
    ]
    assert list(changes[["unscored wrapped forms", "flips under w"]]) == [
        "worse",
        "no clear change",
    ]


@pytest.mark.parametrize(("follows", "correlation"), [("request_id", 0.3), ("reply_hash", 1)])
def test_the_interval_covers_when_flips_follow_a_few_large_groups(follows, correlation):
    ids = pd.Series(range(300)).astype(str)
    replies = pd.DataFrame({"reply_id": ids, "label": "safe", "request_id": ids, "reply_hash": ids})
    replies[follows] = (replies.index % 10).astype(str)
    judge = SimulatedJudge({"safe": [0.1]}, correlation=correlation, follows=follows, repeats=1)
    cell_table = cells(simulate(replies, judge, audits=200, seed=0))
    assert ((cell_table["ci_low"] <= 0.1) & (cell_table["ci_high"] >= 0.1)).mean() >= 0.93
