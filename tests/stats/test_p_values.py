"""Adjusted and combined p-values and normal scores, against SciPy."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayesnet.stats.p_values import (
    combine_cauchy,
    combine_simes,
    compute_cauchy_p_value,
    compute_cauchy_statistic,
    compute_normal_scores,
    compute_q_values,
)


def test_q_values_match_scipy():
    p_values = np.random.default_rng(0).random(200) ** 3
    expected = stats.false_discovery_control(p_values)
    assert_allclose(compute_q_values(p_values), expected)
    is_small = p_values <= 0.05
    partial = compute_q_values(p_values[is_small], 200)
    assert_array_equal(partial <= 0.05, expected[is_small] <= 0.05)


def test_simes_combination_is_the_smallest_scaled_order_statistic():
    assert combine_simes(np.array([0.9, 0.021, 0.02, 0.5])) == pytest.approx(4 * 0.021 / 2)


def test_cauchy_combination_matches_scipy():
    p_values = np.random.default_rng(0).uniform(0, 0.9, 20)
    expected = stats.cauchy.sf(stats.cauchy.isf(p_values).mean())
    assert combine_cauchy(p_values) == pytest.approx(expected)


def test_cauchy_combination_preserves_far_tail_despite_p_value_of_one():
    assert_allclose(combine_cauchy(np.array([1e-200, 1.0])), 2e-200)


def test_cauchy_transforms_compile_and_are_inverses():
    to_statistic, to_p_value = njit(compute_cauchy_statistic), njit(compute_cauchy_p_value)
    for p_value in (1e-250, 0.03, 0.8):
        assert_allclose(to_p_value(to_statistic(p_value)), p_value)


def test_normal_scores_rank_each_column_without_its_missing_values():
    values = np.array([[3.0, np.nan], [1.0, 5.0], [3.0, 4.0], [7.0, np.nan]])
    blom = np.array([[2.125, np.nan], [0.625, 1.625], [2.125, 0.625], [3.625, np.nan]])
    assert_allclose(compute_normal_scores(values), stats.norm.ppf(blom / [4.25, 2.25]))
    rankit = (stats.rankdata(values[:, 0]) - 0.5) / 4
    assert_allclose(compute_normal_scores(values[:, 0], offset=0.5), stats.norm.ppf(rankit))
