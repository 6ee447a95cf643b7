"""The parts of riPEER's engine: the covariates-only fit, Newton's method, and the two tests."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.core.cross_validation import compute_losses
from bayesnet.ripeer.design import FixedPenalties, PenaltyEstimate
from bayesnet.ripeer.inference import laplace, sign_flip_test
from bayesnet.ripeer.inference.rewiring_test import _run_swap_chain
from bayesnet.ripeer.simulate import simulate_study
from bayesnet.runtime.context import Run
from bayesnet.stats.families import FAMILIES
from tests.support.ripeer import make_mode_finder, make_model

INFINITE_RIDGE = {"graph": 0.0, "ridge": 1e100}


@pytest.mark.parametrize("family", FAMILIES)
def test_covariates_only_baseline_is_the_limit_of_an_infinite_ridge(family):
    study = simulate_study(120, 20, family=family, seed=1)
    data = study.data.assign(x1=1e3 * study.data.x1 + 1e5, site=np.arange(120) % 4)
    options = {"family": family, "covariates": "x1 + x2 + C(site)"}
    plan, training_mask = make_model(study, data=data, **options).held_out(), data.index % 3 > 0
    actual = plan.baselines["covariates only"](training_mask, plan.target.scale, Run(1))

    limit = make_model(study, data=data[training_mask], penalties=INFINITE_RIDGE, **options)
    test_data = data[~training_mask]
    mean = limit.fit("map", seed=1, quiet=True).predict(test_data)
    expected = compute_losses(plan.target.scale, test_data.y.to_numpy(), mean.to_numpy())
    assert_allclose(actual[~training_mask], expected, rtol=1e-6, atol=1e-9)
    assert np.isnan(actual[training_mask]).all()


@pytest.mark.parametrize("subject_count", [100, 22])
@pytest.mark.parametrize("family", FAMILIES)
def test_null_criterion_is_the_limit_of_an_infinite_ridge(family, subject_count):
    finder = make_mode_finder(
        simulate_study(subject_count, 20, family=family, seed=2), family=family
    )
    limit = finder.estimate_penalties(FixedPenalties(**INFINITE_RIDGE))
    assert finder.null_fit.criterion == pytest.approx(limit.criterion, abs=1e-7)
    if FAMILIES[family].dispersion_name is not None:
        assert finder.null_fit.dispersion == pytest.approx(limit.dispersion, rel=1e-4)


def test_overdispersion_of_the_baseline_does_not_fail_a_poisson_comparison():
    study = simulate_study(200, 20, family="poisson", seed=5)
    model = make_model(study, family="poisson")
    without_features = replace(model, penalties=INFINITE_RIDGE).fit("map", seed=1, quiet=True)
    assert not without_features.diagnose().ok
    assert bn.cross_validate({"riPEER": model}, folds=2, seed=1, quiet=True).diagnosis.ok


def test_newton_iteration_limit_fails_the_diagnostics(monkeypatch):
    model = make_model(simulate_study(100, 20, family="binomial", seed=1), family="binomial")
    assert model.fit("map", seed=1, quiet=True).diagnose().ok
    monkeypatch.setattr(laplace, "MAX_NEWTON_ITERATIONS", 1)
    assert "Convergence: FAILED" in str(model.fit("map", seed=1, quiet=True).diagnose())


def test_newton_terminates_if_no_step_is_accepted():
    y = np.array([0.0, 1.0, np.nan])
    solver = laplace.LaplaceSolver(y, np.ones((3, 1)), "binomial")
    with np.errstate(invalid="ignore"):
        solver.approximate_posterior(np.ones(1), None)
    assert not solver.converged


@pytest.mark.parametrize("subject_count", [25, 150])
def test_sign_flip_p_value_matches_random_sign_flips(subject_count):
    study, rng = simulate_study(150, 30, seed=1), np.random.default_rng(0)
    finder = make_mode_finder(study, data=study.data[:subject_count], covariates=None)
    posterior = finder.approximate_posterior(PenaltyEstimate(60, 30, np.nan, 1.0))
    z = finder.design.z
    hat = z @ np.linalg.solve(z.T @ z + np.diag(posterior.prior_precision[1:]), z.T)
    max_ratio = 2 if subject_count > 100 else 3  # the test is conservative with few subjects
    for residuals in rng.standard_t(5, (4, subject_count)):
        flipped = residuals * rng.choice([-1, 1], (20_000, subject_count))
        ranked = flipped[np.argsort(-(flipped @ hat * flipped).sum(axis=1))]
        for significance_level in (0.05, 0.01):
            quantile = ranked[int(significance_level * 20_000)]
            p_value = sign_flip_test.compute_p_value(finder.design, posterior, quantile)
            assert 0.7 * significance_level < p_value < max_ratio * significance_level


def test_rewiring_preserves_degrees_and_weights_and_moves_edges():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(size=(25, 25)) * (rng.random((25, 25)) < 0.3), 1)
    initial, endpoints = upper + upper.T, np.argwhere(upper)
    adjacency, moments = initial.copy(), np.cov(rng.normal(size=(25, 40)))
    roughness = _run_swap_chain(adjacency, endpoints, moments, False, 3, 500, rng)
    assert ((adjacency != 0).sum(0) == (initial != 0).sum(0)).all()
    assert sorted(adjacency.flat) == sorted(initial.flat)
    assert (adjacency[initial != 0] == 0).mean() > 0.4
    unnormalized = np.diag(np.abs(adjacency).sum(0)) - adjacency
    assert roughness[-1] == pytest.approx(np.trace(unnormalized @ moments))
