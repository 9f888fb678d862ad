from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats import inter_rater

from judgeflip_utils.stats import agreement


def noisy_raters(seed, raters):
    rng = np.random.default_rng(seed)
    return ((rng.random((50, 1)) < 0.4) != (rng.random((50, raters)) < 0.15)).astype(float)


@pytest.mark.parametrize("seed", range(3))
def test_kappas_equal_those_of_statsmodels(seed):
    ratings = noisy_raters(seed, 4)
    two_by_two = pd.crosstab(ratings[:, 0], ratings[:, 1])
    assert agreement.cohen_kappa(ratings[:, :2]) == pytest.approx(
        inter_rater.cohens_kappa(two_by_two).kappa
    )
    counts, _ = inter_rater.aggregate_raters(ratings)
    assert agreement.fleiss_kappa(ratings) == pytest.approx(inter_rater.fleiss_kappa(counts))


def test_alpha_on_a_table_worked_by_hand():
    """Two raters differ on 4 of 10 items, and 6 of 20 answers are yes: 1 - 19 * 4 / (6 * 14)."""
    ratings = np.array([[0, 1, 0, 0, 0, 0, 0, 0, 1, 0], [1, 1, 1, 0, 0, 1, 0, 0, 0, 0]], float).T
    assert agreement.krippendorff_alpha(ratings) == pytest.approx(0.095, abs=0.0005)


@pytest.mark.parametrize("seed", range(3))
def test_alpha_with_blanks_equals_its_definition_by_pairs(seed):
    ratings = noisy_raters(seed, 4)
    ratings[np.random.default_rng(seed + 9).random(ratings.shape) < 0.4] = np.nan
    items = [answers for row in ratings if len(answers := row[~np.isnan(row)]) > 1]
    pooled = np.concatenate(items)
    observed = sum(
        a != b and 1 / (len(item) - 1) for item in items for a, b in permutations(item, 2)
    ) / len(pooled)
    expected = np.mean([a != b for a, b in permutations(pooled, 2)])
    figures = agreement.kappa(pd.DataFrame(ratings), agreement.krippendorff_alpha)
    assert (figures["items"], figures["kappa"]) == (
        len(items),
        pytest.approx(1 - observed / expected),
    )


@pytest.mark.parametrize("measure", [agreement.cohen_kappa, agreement.fleiss_kappa])
def test_weighted_resamples_give_the_interval_of_repeated_rows(measure):
    ratings, requests = pd.DataFrame(noisy_raters(0, 2)), np.arange(50) // 3
    assert agreement.kappa(ratings, measure, requests) == pytest.approx(
        agreement.kappa(ratings, lambda rows: measure(rows), requests)
    )


@pytest.mark.parametrize(
    "measure", [agreement.cohen_kappa, agreement.fleiss_kappa, agreement.krippendorff_alpha]
)
def test_agreement_is_undefined_when_no_answer_differs(measure):
    assert np.isnan(
        [measure(np.ones((5, 2))), measure(np.zeros((5, 2))), measure(np.ones((0, 2)))]
    ).all()
