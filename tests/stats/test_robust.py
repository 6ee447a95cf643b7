"""Robust regression, against statsmodels and known noise scales."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal

from bayesnet.stats.robust import estimate_slopes, estimate_subject_weights


def test_slope_variance_is_the_larger_of_pooled_and_hc2():
    rng = np.random.default_rng(0)
    group = 1.0 * (np.arange(60) < 15)
    y = rng.normal(size=(60, 2)) * np.column_stack([1 + 2 * group, 1 - 0.7 * group])
    norm = np.linalg.norm(group - group.mean())
    x = (group - group.mean())[None] / norm
    (slopes,), (variances,) = estimate_slopes(x, y - y.mean(axis=0), np.full(60, 1 / 60))
    for k, covariance in enumerate(["HC2", "nonrobust"]):
        expected = sm.OLS(y[:, k], sm.add_constant(group)).fit(cov_type=covariance)
        actual = slopes[k] / norm, np.sqrt(variances[k]) / norm
        assert actual == pytest.approx((expected.params[1], expected.bse[1]))


def test_subject_weights_are_reciprocal_scales():
    basis = np.full((100, 1), 0.1)
    noise = np.random.default_rng(0).normal(size=(100, 600))
    scales = np.where(np.arange(100) < 25, 1.7, 1.0)
    assert_array_equal(estimate_subject_weights(5 + noise, basis), 1)
    values = 5 + noise * scales[:, None]
    values[99] *= 1e6
    weights = estimate_subject_weights(values, basis)
    assert weights[99] < 1e-6
    assert weights[25:99].mean() / weights[:25].mean() == pytest.approx(1.7, rel=0.07)
