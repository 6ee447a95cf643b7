"""The penalized solver against its KKT conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.cox.inference.penalized.prox_newton import Penalty, solve_path
from bayesnet.stats.survival.partial_likelihood import compute_log_partial_likelihood
from tests.support.cox_studies import BASE_OPTIONS, make_study


@pytest.fixture(scope="module")
def risk_sets():
    return bn.NetworkCox(make_study(60, 1), **BASE_OPTIONS)._outcome.build_risk_sets(1 / 60)


@pytest.mark.parametrize("alpha", [1.0, 0.2])
def test_path_with_more_features_than_subjects_meets_kkt_conditions(risk_sets, alpha):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(100, 60)) + rng.normal(size=60)
    strengths = 0.5 * 0.7 ** np.arange(12)
    penalty = Penalty(rng.uniform(0.5, 2, 100), np.ones(100), np.eye(100), np.zeros(100))
    path, _ = solve_path(z, risk_sets, penalty, strengths, alpha, np.zeros(100), 1e-9)
    for strength, b in zip(strengths, path, strict=True):
        gradient = (
            z @ compute_log_partial_likelihood(risk_sets, b @ z)[1] - strength * (1 - alpha) * b
        )
        l1_weights = strength * alpha * penalty.lasso
        assert_allclose(gradient[b != 0], (l1_weights * np.sign(b))[b != 0], atol=1e-8)
        assert (np.abs(gradient) <= l1_weights + 1e-8).all()
    assert np.count_nonzero(path[-1]) > 20


def test_line_search_reaches_the_optimum_from_a_distant_start(risk_sets):
    """At this start the likelihood is almost linear, so a full Newton step overshoots."""
    z = np.random.default_rng(0).normal(size=(3, 60))
    penalty = Penalty(np.zeros(3), np.zeros(3), np.eye(3), np.zeros(3))
    expected, _ = solve_path(z, risk_sets, penalty, np.zeros(1), 0.0, np.zeros(3), 1e-10)
    actual, violation = solve_path(z, risk_sets, penalty, np.zeros(1), 0.0, np.full(3, 5.0), 1e-10)
    assert violation <= 1e-10
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("alpha", [1.0, 0.0])
def test_nan_gradient_is_not_reported_as_converged(risk_sets, alpha):
    z = np.random.default_rng(0).normal(size=(3, 60))
    z[1, 0] = np.nan
    penalty = Penalty(np.ones(3), np.ones(3), np.eye(3), np.zeros(3))
    _, violation = solve_path(z, risk_sets, penalty, np.ones(1), alpha, np.zeros(3), 1e-9)
    assert violation == np.inf
