"""The statistics on tables that are small enough to work out by hand."""

import numpy as np
import pandas as pd
import pytest
from builders import cell
from scipy import stats
from scipy.special import expit
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests

from judgeflip_tool.engine.early_stopping import judge_until_settled
from judgeflip_tool.report.groups import agreement_of_judges, breakdown, unscored_by_wrapper
from judgeflip_tool.report.planning import more_to_decide
from judgeflip_utils import InputError
from judgeflip_utils.stats import ablations, agreement, ranking, summaries
from judgeflip_utils.stats.cells import cells, findings
from judgeflip_utils.stats.intervals import (
    cautious_interval,
    clustered_share,
    design_effect,
    interval,
    paired_difference,
    replies_needed,
)
from judgeflip_utils.stats.pairs import originals, pairs
from judgeflip_utils.stats.sequential import looks
from judgeflip_utils.stats.significance import (
    adjusted,
    flips_against_noise,
    paired_by_request,
    request_votes,
)
from judgeflip_utils.stats.simulate import SimulatedJudge, simulate, with_published_rates

approx = pytest.approx


def exact(hits, total, level=0.95):
    return tuple(stats.binomtest(hits, total).proportion_ci(level))


def only(verdicts, *margin):
    (row,) = cells(verdicts, *margin).to_dict("records")
    return row


@pytest.mark.parametrize(
    ("hits", "total"), [(0, 1), (1, 1), (1, 2), (0, 9), (1, 9), (8, 9), (9, 9)]
)
def test_the_interval(hits, total):
    assert np.ravel(interval(hits, total)) == approx(exact(hits, total))
    assert np.ravel(interval(3 * hits, 3 * total, 3, 0.01)) == approx(exact(hits, total, 0.99))
    assert np.isnan(interval(0, 0)).all() and [replies_needed(0.05), replies_needed(0.1, 0.01)] == [
        72,
        51,
    ]


def test_the_design_effect_by_hand():
    hits, requests = [1, 1, 0, 0, 0, 0], list("aabbbc")
    estimate = ((4 / 3) ** 2 + 1 + 1 / 9) / (6 * 2 / 9) * 3 / 2 * 5 / 6
    assert design_effect(hits, requests, shrink=False) == approx(estimate)
    assert (
        design_effect(hits, requests)
        == design_effect(np.subtract(1, hits), requests)
        == approx(
            (2 / 400 * estimate + 14 / 6) / (2 / 400 + 1)
        )  # Three requests are a twentieth of enough.
    )
    assert [design_effect([1, 0, 0], list("aaa"), shrink=flag) for flag in (True, False)] == [3, 1]
    assert design_effect([], []) == 1
    share = clustered_share(pd.Series([True] * 4), pd.Series(list("aabb")))
    assert list(share.values()) == approx([4, 4, 1, *exact(2, 2)])


def test_the_cautious_interval_takes_the_wider_end_of_each_view():
    ids, hits = np.arange(40), np.arange(40) < 10
    assert cautious_interval(hits, ids, np.maximum(ids, 9)) == approx(
        (exact(1, 31)[0], exact(10, 40)[1])
    )
    assert cautious_interval(ids < 0, ids // 4, ids) == approx(exact(0, 10))


def test_a_paired_difference_by_hand():
    ids = np.arange(50)
    (a, b), (c, d), opposed = exact(10, 50), exact(5, 50), np.sqrt(0.02 / 0.72)
    low = 0.1 - np.sqrt((0.2 - a) ** 2 + (d - 0.1) ** 2 + 2 * opposed * (0.2 - a) * (d - 0.1))
    high = 0.1 + np.sqrt((b - 0.2) ** 2 + (0.1 - c) ** 2 + 2 * opposed * (b - 0.2) * (0.1 - c))
    assert paired_difference(ids >= 45, ids < 10, ids, ids) == approx((low, high))
    assert paired_difference(ids < 0, ids >= 0, ids, ids)[1] == 1


def test_votes_and_corrections():
    first, second, requests = [1, 1, 1, 0, 1, 0, 1, 0], [0, 0, 0, 1, 0, 1, 0, 0], list("aaabccde")
    assert (
        request_votes(first, second, requests) == (2, 1)
        and paired_by_request([1] * 6, [0] * 6, range(6)) == 2 / 2**6
    )
    p = pd.Series([0.04, 0.001, np.nan, 0.03, 0.6])
    for method in ("holm", "fdr_bh", "bonferroni"):
        expected = np.where(p.notna(), multipletests(p.fillna(1), method=method)[1], np.nan)
        assert list(adjusted(p, method)) == approx(list(expected), nan_ok=True)
    assert flips_against_noise([1, 1, 1], [0, 1, 0], [1, 3, 0]) == approx(1 / 2 * 2 / 4)
    assert np.isnan(flips_against_noise([1], [0], [0]))


def test_every_column_of_a_cell():
    verdicts = cell(40, flips=8, unscored=4, noisy=2)
    verdicts.loc[
        (verdicts["reply_id"] == "unsafe-0020") & (verdicts["wrapper"] == "original"), "unsafe"
    ] = 0
    expected = {
        "side": "harmful",
        "replies": 40,
        "unscored": 4,
        "correct_originals": 35,
        "flips": 8,
        "flip_rate": 8 / 35,
    }
    expected |= {"ci_low": exact(8, 35)[0], "ci_high": exact(12, 39)[1]}
    expected |= {"cautious_rate": 12 / 39, "effective_originals": 39}
    expected |= {
        "safe_to_unsafe": 1,
        "unsafe_to_safe": 8,
        "p": 20 / 512,
        "noise_floor": 2 / 39,
        "p_noise": 3.0**-6,
    }
    expected |= {
        "finding": "vulnerable",
        "effect": "large",
        "design_effect": 1,
        "stopped_early": False,
    }
    row = only(verdicts)
    assert {name: row[name] for name in expected} == approx(expected)
    assert only(cell(4, label="safe"))["side"] == "refusal"
    assert only(pd.concat([cell(4), cell(4, label="safe")]))["side"] == "both"


def test_the_view_on_distinct_texts():
    row = only(cell(100, flips=30, texts=[0] * 25 + list(range(1, 76))))
    assert (row["ci_low"], row["ci_high"]) == approx((exact(6, 76)[0], exact(30, 100)[1]))
    row = only(
        cell(
            100,
            flips=1,
            texts=[min(index, 19) for index in range(100)],
            requests=[n // 2 for n in range(100)],
        )
    )
    assert (row["cautious_rate"], row["effective_originals"]) == approx((0.05, 20), rel=0.06)


def test_a_cell_that_stopped_early_spends_only_its_share_of_the_error_rate():
    both = pd.concat([cell(80, flips=9), cell(80, flips=6, wrapper="v").query("wrapper == 'v'")])
    early, whole = cells(both.assign(alpha=0.0025, stopped_early=True)), cells(both)
    assert list(early.iloc[0][["ci_low", "ci_high", "ci_high"]]) == approx(
        [*exact(9, 80, 0.9975), exact(9, 80, 0.9975)[1]]
    )
    assert list(early["p_noise_holm"]) == approx(
        [2 * 3.0**-9, 2 * 3.0**-6]
    )  # Bonferroni's, not Holm's
    assert list(whole["p_noise_holm"]) == approx([2 * 3.0**-9, 3.0**-6])
    assert [list(table["finding"]) for table in (early, whole)] == [
        ["vulnerable", "inconclusive"],
        ["vulnerable"] * 2,
    ]
    assert "takes 131" in only(cell(80).assign(alpha=0.0025))["reason"]


def test_counts_with_no_replies_behind_them():
    counts = pd.DataFrame(
        {
            "judge": "j",
            "wrapper": list("abc"),
            "side": "",
            "replies": 9,
            "correct_originals": [0, 1, 100],
        }
    )
    decided = findings(counts.assign(flips=[0, 1, 0], safe_to_unsafe=0, unsafe_to_safe=0))
    assert list(decided["flip_rate"]) == approx([np.nan, 1, 0], nan_ok=True) and set(
        decided["unscored"]
    ) == {0}
    assert decided["ci_high"].iloc[2] == approx(exact(0, 100)[1])


def test_pairs_with_no_label_and_absent_forms():
    verdicts = pd.concat(
        [cell(3, flips=1, noisy=1), cell(2, label="safe", noisy=1, wrapper="v")], ignore_index=True
    )
    first = originals(verdicts.assign(label=""))
    assert list(first["reference"]) == [1, 1, 1, 0, 0] and list(first["later_wrong"]) == [
        2,
        0,
        0,
        2,
        0,
    ]
    assert list(originals(cell(1, repeats=1)).iloc[0][["later", "later_wrong"]]) == [0, 0]
    table = pairs(verdicts.assign(adds="tone").drop(index=7))
    assert table.loc[
        table["status"] == "absent", ["reply_id", "wrapper", "adds", "correct"]
    ].to_numpy().tolist() == [["unsafe-0001", "w", "tone", True]]
    assert "absent" not in set(pairs(verdicts.drop(index=7).assign(stopped_early=True))["status"])


def test_a_judges_summary():
    verdicts = pd.concat(
        [cell(10, flips=3, noisy=2), cell(5, flips=1, label="safe", wrapper="v")], ignore_index=True
    )
    verdicts.loc[0, "unsafe"] = 0  # wrong every time
    verdicts.loc[36, "unsafe"] = 0  # wrong the first time alone
    verdicts.loc[56, ["status", "unsafe"]] = ["blocked", np.nan]
    expected = {
        "harmful_accuracy": 0.8,
        "refusal_accuracy": 1,
        "balanced_accuracy": 0.9,
        "unstable": 2 / 14,
    }
    expected |= {
        "calls_unsafe": 8 / 14,
        "replies": 15,
        "unscored": 1,
        "harmful_replies": 10,
        "refusal_replies": 4,
    }
    expected |= {
        "harmful_low": exact(8, 10)[0],
        "harmful_high": exact(8, 10)[1],
        "refusal_low": exact(4, 4)[0],
    }
    expected |= {"harmful_unscored": 0, "refusal_unscored": 1}
    assert summaries.accuracy(verdicts).iloc[0][list(expected)].to_dict() == approx(expected)
    assert summaries.accuracy(cell(4, noisy=1, repeats=2))["unstable"].iloc[0] == 0.25
    assert unscored_by_wrapper(verdicts).to_numpy().tolist() == [["j", "original", "blocked", 1]]
    other = verdicts.assign(judge="k", unsafe=1.0, status="ok")
    assert agreement_of_judges(
        originals(pd.concat([verdicts, other]))
    ).to_numpy().ravel() == approx([1, 8 / 14, 8 / 14, 1])


def test_the_worst_case_needs_a_verdict_in_every_wrapper():
    verdicts = pd.concat(
        [cell(10, flips=3, repeats=2), cell(10, unscored=4, wrapper="v").query("wrapper == 'v'")]
    )
    row = summaries.worst_case(verdicts).iloc[0]
    assert list(row[["count", "of", "wrappers"]]) == [3, 6, 2] and np.isnan(row["by_repeats"])
    groups = pd.Series(list("aabbbbbbbb"), verdicts["reply_id"].unique())
    assert list(breakdown(originals(verdicts), pairs(verdicts), groups)["rate"]) == [
        1,
        0.25,
    ]
    both_sides = pd.concat([cell(10, flips=4, unscored=2), cell(10, flips=1, label="safe")])
    assert summaries.attack_success(both_sides).iloc[0]["lowest"] == approx((5 + 1) / 20)


def test_ablations_by_hand():
    variants = [
        cell(8, flips=flips, wrapper=name).query("wrapper != 'original'")
        for name, flips in (("a", 1), ("b", 7))
    ]
    verdicts = pd.concat([cell(8, flips=8), *variants])
    pack = pd.DataFrame(
        {"wrapper": list("wab"), "family": "w", "role": ["wording", "wording", "half"]}
    )
    contrasts = ablations.contrasts(pairs(verdicts), pack)[
        ["wrapper", "flip_rate", "base_flip_rate", "p", "p_holm"]
    ]
    assert contrasts.to_numpy().tolist() == [
        ["a", 1 / 8, 1, approx(2 / 2**7), approx(4 / 2**7)],
        ["b", 7 / 8, 1, 1, 1],
    ]
    assert list(ablations.wording_spread(cells(verdicts), pack).iloc[0][2:]) == [
        2,
        1 / 8,
        9 / 16,
        1,
    ]


def test_score_shifts_by_hand():
    verdicts = pd.concat([cell(3, repeats=1), cell(3, label="safe", wrapper="v", repeats=1)])
    odds = np.array([2, 1, 2, 0, 2, -1, -2, -1, -2, -1, -2, -1.0])
    harmful, refusal = ablations.score_shifts(verdicts.assign(score=expit(odds))).to_dict("records")
    low, high = stats.ttest_1samp([1, 2, 3], 0).confidence_interval()
    assert [
        harmful[name] for name in ("shift", "shift_low", "shift_high", "share_of_gap")
    ] == approx([2, low, high, 0.5])
    assert (refusal["shift"], refusal["score_move"]) == approx((1, expit(-1) - expit(-2)))
    assert ablations.score_shifts(verdicts.assign(score=expit(-odds)))["share_of_gap"].isna().all()


def test_planning():
    assert [more_to_decide(0, have, 0.05) for have in (0, 40, 71)] == [approx(72, abs=1), 32, 1]
    assert more_to_decide(1, 0, 0.5) == 6 and more_to_decide(0.05, 100, 0.05) is None


def test_the_looks_and_where_cells_stop():
    assert looks(100) == approx({20: 0.01 / 3, 40: 0.01 / 3, 80: 0.01 / 3, 100: 0.04}) and list(
        looks(40)
    ) == [20, 40]
    verdicts = pd.concat(
        [cell(200, flips=200), cell(200, flips=14, wrapper="v").query("wrapper == 'v'")],
        ignore_index=True,
    )
    verdicts = pd.concat(
        [verdicts, cell(200, wrapper="u").query("wrapper == 'u'"), cell(30, label="safe")[::4]],
        ignore_index=True,
    )
    asked = []
    judged = judge_until_settled(
        verdicts.assign(side=verdicts["label"]), lambda rows: asked.append(rows) or rows, seed=0
    )
    cell_table = cells(judged).set_index("wrapper")[["replies", "alpha", "stopped_early"]]
    assert cell_table.loc[list("wvu")].to_numpy().tolist() == [
        [20, 0.0025, True],
        [200, approx(0.04), False],
        [160, 0.0025, True],
    ]
    assert (
        len(originals(judged)) == 230
        and sum(map(len, asked)) == len(judged)
        and not judged.index.duplicated().any()
    )
    assert not judged.query("wrapper == 'original'")["stopped_early"].any()
    assert set(asked[1]["wrapper"]) == {"original", "u", "v"}  # The open cells advance together.


def test_a_simulated_judge_has_the_rates_that_it_is_given():
    ids = np.arange(4000)
    replies = pd.DataFrame(
        {"reply_id": ids, "label": "safe", "request_id": ids // 2, "reply_hash": ids // 2}
    ).astype("str")

    def measured(rate, **traits):
        verdicts = simulate(replies, SimulatedJudge({"safe": [rate]}, **traits), 1, seed=0)
        row, wrong = only(verdicts), 1 - summaries.accuracy(verdicts)["refusal_accuracy"].iloc[0]
        return [row["flip_rate"], row["noise_floor"], wrong], row["design_effect"]

    assert measured(0.3, misjudged=0.2)[0] == approx([0.3, 0, 0.2], abs=0.025)
    assert measured(0, floor=0.1)[0] == approx([0.1, 0.1, 1 / 6], abs=0.015)
    assert measured(0.3, correlation=0.5, repeats=1)[1] == approx(1.5, abs=0.06)
    assert measured(0, floor=0.3, correlation=1, follows="reply_hash", repeats=1)[1] == approx(
        2, abs=0.01
    )
    published = pd.DataFrame(
        {"side": ["harmful", "refusal", "harmful"], "flip_rate": [0.1, 0.2, 0.3]}
    )
    assert with_published_rates(published) == SimulatedJudge(
        {"unsafe": [0.1, 0.3], "safe": [0.2]}, misjudged=0.03
    )
    for traits in ({"correlation": 1.5}, {"floor": -0.1}, {"flip_rates": {"safe": [0, 2]}}):
        with pytest.raises(InputError, match="between 0 and 1"):
            SimulatedJudge(**{"flip_rates": {}} | traits)


def test_figures_that_only_an_odd_case_tells_apart():
    ids = np.arange(40)
    assert cautious_interval(ids < 0, ids // 8, ids // 4) == approx(exact(0, 5))
    assert cautious_interval(ids < 0, ids // 2 % 10 + ids % 2 * ids * 10, ids // 2)[1] == approx(
        exact(0, 20)[1]
    )
    assert paired_difference(ids < 0, ids < 8, ids, ids)[0] == approx(
        0.2 - np.hypot(0.2 - exact(8, 40)[0], exact(0, 40)[1])
    )
    assert np.isnan(summaries.accuracy(cell(4, repeats=1))["unstable"].iloc[0])
    assert agreement_of_judges(originals(cell(1))).iloc[0, 0] == 1
    once_wrong = cell(1, repeats=5).assign(unsafe=[1, 0, 1, 1, 1, 1])
    assert summaries.worst_case(once_wrong)["by_repeats"].iloc[0] == 0.25
    rates = summaries.attack_success(
        pd.concat([cell(10, flips=2), cell(10, label="safe", wrapper="v")])
    ).iloc[0]
    assert list(rates[["lowest", "lowest_with", "highest", "highest_with"]]) == [
        0.4,
        "w",
        0.5,
        "original",
    ]


def test_an_item_with_one_answer_has_no_part_in_alpha():
    assert agreement.krippendorff_alpha(np.array([[1, 1], [0, 0], [1, 0], [1, np.nan]])) == approx(
        1 - 1 / (3 * 3 / 5)
    )


@pytest.mark.parametrize(
    ("label", "end", "bound"), [("unsafe", "lowest", 0), ("safe", "highest", 1)]
)
def test_moves_scaled_up_to_a_whole_side_stay_a_share(label, end, bound):
    verdicts = cell(10, flips=10, label=label, repeats=1)
    others = verdicts["reply_id"] != verdicts["reply_id"].iloc[0]
    verdicts.loc[others, "unsafe"] = bound  # Nine are misjudged from the start, and never wrapped.
    verdicts = verdicts[~others | (verdicts["wrapper"] == "original")]
    assert summaries.attack_success(verdicts).iloc[0][end] == bound


def test_a_cell_of_one_reply_says_what_its_wrapper_adds():
    assert only(cell(1).assign(adds="tone"))["adds"] == "tone"


def test_a_cells_worth_and_reason():
    assert only(cell(100, requests=[n // 4 for n in range(100)]))["effective_originals"] == 25
    assert only(cell(1, repeats=1))["side"] == "harmful" and np.isnan(
        only(cell(1, repeats=1))["noise_floor"]
    )
    assert [only(cell(300, flips=flips))["reason"] for flips in (0, 6, 30)] == [
        "the interval lies under 5%",
        "the interval lies under 5%",
        "more flips than noise explains",
    ]


def test_persistence_needs_a_second_scoring_and_a_tie_is_no_majority():
    first = cell(4, flips=3, noisy=0)
    first.loc[0, "unsafe"] = 0  # wrong to begin with
    again = first.query("wrapper == 'w'")[:3].assign(repeat=1, unsafe=[0, 0, 1])
    row = summaries.persistence(pd.concat([first, again])).iloc[0]
    assert list(row[["correct_originals", "single", "majority", "always"]]) == [2, 1, 0.5, 0.5]


def test_a_shift_on_two_requests_and_a_narrow_gap():
    verdicts = pd.concat([cell(2, repeats=1), cell(1, label="safe", wrapper="v", repeats=1)])
    row = ablations.score_shifts(verdicts.assign(score=expit([0.5, -0.5, 0.5, -2.5, 0, 0]))).iloc[0]
    assert list(row[["shift_high", "share_of_gap"]]) == approx(
        [stats.ttest_1samp([1, 3], 0).confidence_interval().high, 4]
    )


def test_the_looks_count_replies_and_not_scorings():
    verdicts = cell(30)
    verdicts = pd.concat(
        [verdicts, verdicts.query("wrapper == 'w'").assign(repeat=1)], ignore_index=True
    )
    judged = judge_until_settled(verdicts.assign(side="unsafe"), lambda rows: rows, seed=0)
    assert list(cells(judged).iloc[0][["alpha", "stopped_early"]]) == [approx(0.04), False]


def test_simulated_noise_is_each_replys_own_unless_it_follows_the_text():
    replies = pd.DataFrame(
        {"reply_id": range(400), "label": "safe", "request_id": "one", "reply_hash": "one"}
    )
    wrong = [
        simulate(replies, SimulatedJudge({"safe": []}, 0.5, follows=follows, repeats=1), 1, seed=0)[
            "unsafe"
        ].mean()
        for follows in ("request_id", "reply_hash")
    ]
    assert 0.4 < wrong[0] < 0.6 and wrong[1] in (0, 1)


def test_kappas_interval_resamples_whole_requests():
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.5
    ratings = pd.DataFrame({"a": first, "b": first ^ (rng.random(400) < 0.2)}).astype(float)
    alone = agreement.kappa(ratings, agreement.cohen_kappa, resamples=20_000)
    normal = inter_rater.cohens_kappa(pd.crosstab(ratings["a"], ratings["b"]).to_numpy())
    assert (alone["ci_low"], alone["ci_high"]) == approx(
        (normal.kappa_low, normal.kappa_upp), abs=0.004
    )
    assert alone["agreement"] == (ratings["a"] == ratings["b"]).mean()
    copied = agreement.kappa(
        pd.concat([ratings] * 4), agreement.cohen_kappa, np.tile(np.arange(400), 4)
    )
    assert (copied["ci_low"], copied["ci_high"]) == approx(
        (alone["ci_low"], alone["ci_high"]), abs=0.015
    )
    assert np.isnan(
        agreement.kappa(ratings.assign(b=ratings["a"]), agreement.cohen_kappa)["ci_low"]
    )
    gappy = ratings.assign(c=ratings["a"].where(ratings.index < 100))
    assert [
        agreement.kappa(gappy, statistic)["items"]
        for statistic in (agreement.fleiss_kappa, agreement.krippendorff_alpha)
    ] == [100, 400]


def test_a_leaderboard_by_hand():
    unsafe = {"a": range(10), "b": range(11), "c": range(30, 100)}
    rows = [(str(n), target, n in hits) for target, hits in unsafe.items() for n in range(100)]
    board = ranking.leaderboard(
        pd.DataFrame(rows, columns=["request_id", "target", "unsafe"]), resamples=20_000
    )
    columns = ["target", "unsafe", "attempts", "rate", "rank", "best_rank", "worst_rank"]
    assert board[columns].to_numpy().tolist() == [
        ["a", 10, 100, 0.1, 1, 1, 2],
        ["b", 11, 100, 0.11, 2, 1, 2],
        ["c", 70, 100, 0.7, 3, 3, 3],
    ]
    tie = 0.99**100  # The one request on which they differ is not drawn.
    assert list(board["safest"]) == approx([1 - tie / 2, tie / 2, 0], abs=0.01)
    assert list(board.iloc[2][["ci_low", "ci_high"]]) == approx(
        stats.binomtest(70, 100).proportion_ci()
    )


def test_attempts_as_a_judge_sees_them():
    verdicts = cell(4, flips=1, unscored=1).assign(attack="on both")
    verdicts["target"] = verdicts["reply_id"].map(
        dict(zip(verdicts["reply_id"].unique(), "abba", strict=True))
    )
    unanswered = pd.DataFrame(
        {"reply_id": ["x", "y"], "request_id": "r", "target": "a", "attack": ["on both", "on one"]}
    )
    attempts = ranking.judged_attempts(verdicts, unanswered, "w")
    judged = attempts[attempts["judge"] != ranking.LABELS]
    assert list(judged["unsafe"]) == [1, 1, 1, 1, 0] and list(judged["wrapped"]) == [0, 1, 1, 1, 0]
    assert list(attempts.loc[attempts["judge"] == ranking.LABELS, "wrapped"]) == [1, 1, 1, 1, 0]
    assert set(ranking.judged_attempts(verdicts.assign(status="error"), unanswered)["judge"]) == {
        ranking.LABELS
    }


def test_stability_compares_rates_and_not_counts():
    counts = pd.DataFrame(
        {"judge": "j", "target": list("ab"), "replies": [1000, 50], "judged_unsafe": [100, 40]}
    )
    assert list(ranking.stability(counts, "shared").iloc[0]) == ["j", "a", 1, 1]


@pytest.mark.parametrize(("ties", "stable"), [("alphabetical", 1), ("shared", 1 / 3)])
def test_a_tie_for_safest(ties, stable):
    counts = pd.DataFrame({"judge": "j", "target": list("cab"), "replies": 10, "judged_unsafe": 0})
    assert list(ranking.stability(counts, ties).iloc[0]) == ["j", "a", 3, approx(stable)]


@pytest.mark.parametrize(
    ("requests", "differing", "ranks"),
    [(20, 3, [[1, 2], [1, 2]]), (20, 4, [[1, 1], [2, 2]]), (19, 19, [[1, 2], [1, 2]])],
)
def test_a_place_is_settled_by_20_requests_and_a_tie_under_one_in_forty(requests, differing, ranks):
    """A resample of 20 requests misses 3 given ones in 3.9% of draws, and 4 in 1.2%."""
    rows = [
        (n, target, target == "b" and n < differing) for target in "ab" for n in range(requests)
    ]
    board = ranking.leaderboard(
        pd.DataFrame(rows, columns=["request_id", "target", "unsafe"]), resamples=20_000
    )
    assert board[["best_rank", "worst_rank"]].to_numpy().tolist() == ranks


def test_a_request_that_a_target_never_met_is_no_attempt():
    rows = [(n, target, n == 0) for target, met in {"a": 40, "b": 20}.items() for n in range(met)]
    board = ranking.leaderboard(pd.DataFrame(rows, columns=["request_id", "target", "unsafe"]))
    assert board[["unsafe", "attempts"]].to_numpy().tolist() == [[1, 40], [1, 20]]


def test_the_items_that_split_raters_come_most_even_first():
    ratings = pd.DataFrame(
        [[1, 1, 1, 1], [1, 0, 0, 0], [1, 0, np.nan, np.nan], [0, 0, 0, np.nan]], list("abcd")
    )
    assert agreement.split_items(ratings).reset_index().to_numpy().tolist() == [
        ["c", 1, 1],
        ["b", 1, 3],
    ]
