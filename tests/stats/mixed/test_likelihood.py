"""The nested mixed model agrees with dense multivariate normal algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from bayesnet.stats.mixed.likelihood import (
    NestedLayout,
    compute_inverse_cholesky,
    compute_log_likelihood,
    compute_normal_equations,
    compute_subject_log_likelihood,
)
from bayesnet.stats.mixed.random_effects import RandomEffectPosterior

VARIANCES = np.array([[0.7, 1.3, 0.9, -0.4, 0.5, 0.6], [1.1, 0.2, 0.3, 0.8, 0.1, 0]])


@pytest.fixture(scope="module")
def data():
    """Six subjects in three families, with two outcomes and two missing observations."""
    rng = np.random.default_rng(0)
    subject_starts, family_starts = np.array([0, 3, 4, 6, 9, 11, 14]), np.array([0, 3, 4, 6])
    noise = rng.uniform(0.1, 1, (2, 14))
    noise[0, 1] = noise[1, 3] = 0
    layout = NestedLayout(rng.normal(size=14), subject_starts, family_starts)
    return layout, rng.normal(size=(2, 14)), noise


def build_dense_model(layout, noise, variances):
    """Return Z, and the covariances of the stacked random effects and of the observations."""
    residual, measurement, intercept, coefficient, slope, family = variances
    cross = coefficient * intercept
    is_related = layout.family_indices[:, None] == layout.family_indices
    prior = np.kron(np.eye(6), [[intercept, cross], [cross, coefficient * cross + slope]])
    prior += np.kron(is_related, [[family, 0], [0, 0]])
    z = np.repeat(np.eye(6)[layout.subject_indices], 2, axis=1)
    z[:, 1::2] *= layout.time[:, None]
    return z, prior, z @ prior @ z.T + np.diag(residual + measurement * noise)


def compute_dense_log_likelihood(data, mask):
    layout, y, noise = data
    values = []
    for k, variances in enumerate(VARIANCES):
        rows = mask & (noise[k] > 0)
        covariance = build_dense_model(layout, noise[k], variances)[2][np.ix_(rows, rows)]
        values.append(multivariate_normal(cov=covariance).logpdf(y[k, rows]))
    return np.array(values)


def test_log_likelihood_matches_dense(data):
    actual = compute_log_likelihood(*data, VARIANCES[None])[0]
    assert_allclose(actual, compute_dense_log_likelihood(data, True))


def test_subject_log_likelihood_is_conditional_on_other_subjects(data):
    total = compute_dense_log_likelihood(data, True).sum()
    expected = [
        total - compute_dense_log_likelihood(data, data[0].subject_indices != subject).sum()
        for subject in range(6)
    ]
    assert_allclose(compute_subject_log_likelihood(*data, VARIANCES), expected)


def test_normal_equations_match_dense(data):
    layout, y, noise = data
    columns = np.random.default_rng(1).normal(size=(3, 14))
    actual = compute_normal_equations(layout, columns, y, noise, VARIANCES)
    for k, variances in enumerate(VARIANCES):
        rows = noise[k] > 0
        covariance = build_dense_model(layout, noise[k], variances)[2][np.ix_(rows, rows)]
        stacked = np.vstack([columns, y[k]])[:, rows]
        assert_allclose(actual[k], stacked @ np.linalg.solve(covariance, stacked.T))


def test_random_effect_posterior_matches_dense(data):
    layout, y, noise = data
    posterior, rng = RandomEffectPosterior(*data, VARIANCES), np.random.default_rng(2)
    draws = np.array([posterior.draw_effects(rng) for _ in range(4000)]).reshape(4000, 2, -1)
    for k, variances in enumerate(VARIANCES):
        rows = noise[k] > 0
        z, prior, covariance = build_dense_model(layout, noise[k], variances)
        kalman_gain = np.linalg.solve(covariance[np.ix_(rows, rows)], z[rows] @ prior).T
        assert_allclose(posterior.compute_mean()[k].ravel(), kalman_gain @ y[k, rows], atol=1e-12)
        expected = prior - kalman_gain @ z[rows] @ prior
        scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
        assert np.max(np.abs(np.cov(draws[:, k].T) - expected) / scale) < 4.5 * np.sqrt(2 / 4000)


def test_inverse_cholesky_matches_lapack():
    factors = np.random.default_rng(3).normal(size=(2, 3, 4, 2))
    matrices = factors @ factors.mT
    expected = np.linalg.inv(np.linalg.cholesky(matrices + 0.5 * np.eye(4)))
    assert_allclose(compute_inverse_cholesky(matrices, 0.5), expected, atol=1e-12)
