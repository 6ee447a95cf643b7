"""Cluster-robust variances, against statsmodels; and splits that keep families together."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from bayesnet.stats.relatedness import (
    Relatedness,
    assign_folds,
    compute_cluster_variance,
    find_relative_pairs,
    split_families,
    sum_by_family,
)

FAMILY_COUNT, SUBJECT_COUNT = 40, 100
FAMILIES = np.random.default_rng(0).permutation(np.repeat(range(40), [1, 2, 3, 4] * 10))
X = np.random.default_rng(1).normal(size=SUBJECT_COUNT)
OUTCOMES = np.random.default_rng(2).normal(size=(SUBJECT_COUNT, 3))


def is_constant_within_families(labels):
    return (pd.Series(labels).groupby(FAMILIES).nunique() == 1).all()


def test_family_sums_match_pandas():
    expected = pd.DataFrame(OUTCOMES).groupby(FAMILIES).sum().to_numpy()
    assert_allclose(sum_by_family(OUTCOMES, FAMILIES), expected)
    assert_allclose(sum_by_family(OUTCOMES[:, 0], FAMILIES), expected[:, 0])


def test_cluster_variance_matches_statsmodels():
    options = {"groups": FAMILIES, "use_correction": False}
    fits = [sm.OLS(y, X).fit(cov_type="cluster", cov_kwds=options) for y in OUTCOMES.T]
    scores = np.column_stack([X * fit.resid for fit in fits]) / (X @ X)
    expected = [fit.bse[0] ** 2 for fit in fits]
    assert_allclose(compute_cluster_variance(scores, FAMILIES), expected)
    assert_allclose(compute_cluster_variance(scores[:, 0], FAMILIES), expected[0])


def test_relative_pairs_expand_the_cluster_variance():
    first, second = find_relative_pairs(FAMILIES)
    assert X @ X + 2 * X[first] @ X[second] == pytest.approx(compute_cluster_variance(X, FAMILIES))
    assert find_relative_pairs(np.arange(5)).shape == (2, 0)


def test_inflation_is_the_ratio_of_cluster_to_independent_variance():
    relatedness = Relatedness.from_families(FAMILIES, np.zeros((SUBJECT_COUNT, 0)), None)
    scores = X[:, None] * OUTCOMES
    expected = compute_cluster_variance(scores, FAMILIES).sum() / np.sum(scores**2)
    assert_allclose(relatedness.compute_inflation_by_variant(X[None], OUTCOMES), [expected])


def test_folds_keep_families_together_and_balance_events():
    ranks = np.random.default_rng(3).permutation(FAMILY_COUNT)
    events = (ranks % 4 == 0)[FAMILIES] / np.bincount(FAMILIES)[FAMILIES]
    unstratified = assign_folds(FAMILIES, ranks, 2)
    stratified = assign_folds(FAMILIES, ranks, 2, events)
    for folds in (unstratified, stratified):
        assert is_constant_within_families(folds)
        assert_array_equal(pd.Series(FAMILIES).groupby(folds).nunique(), [20, 20])
    assert_allclose(np.bincount(unstratified, events), [10, 0])
    assert_allclose(np.bincount(stratified, events), [5, 5])


def test_split_has_requested_sizes_and_ignores_family_labels():
    parts = split_families(FAMILIES, [0.5, 0.3], np.random.default_rng(4))
    assert is_constant_within_families(parts)
    assert_allclose(np.bincount(parts), [50, 30, 20], atol=3)
    assert_array_equal(split_families(99 - FAMILIES, [0.5, 0.3], np.random.default_rng(4)), parts)


def test_split_has_no_remainder_when_fractions_sum_to_one():
    parts = split_families(np.arange(100), [0.7, 0.2, 0.1], np.random.default_rng(0))
    assert_array_equal(np.bincount(parts), [70, 20, 10])
