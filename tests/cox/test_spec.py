"""NetworkCox's engine against its PyMC spec."""

import numpy as np
import pytest
from numba.extending import is_jitted
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.cox.inference import log_density as engine
from tests.support.cox_studies import BASE_OPTIONS, FEATURES, FULL_OPTIONS, make_study

PARAMETER_NAMES = ["tau_log__", "kappa_log__", "raw_score", "raw", "gamma"]  # in the engine's order


def interpret_log_density(point, constants, risk_sets):
    """Run the engine's source without numba: no fit compiles it in double precision."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in list(vars(engine).items()):
            if is_jitted(value) and value.__module__ == engine.__name__:
                patch.setattr(engine, name, value.py_func)
        return engine.compute_log_density(point, constants, risk_sets)


@pytest.mark.parametrize(
    "options",
    [
        FULL_OPTIONS,
        BASE_OPTIONS | {"index": None, "network": None, "features": FEATURES, "ties": "breslow"},
    ],
    ids=["all options", "constant, without a graph"],
)
def test_log_density_and_gradient_match_spec(options):
    model = bn.NetworkCox(make_study(150, 2, delayed=True), **options, priors={"tau_median": 0.3})
    design = model._spline_design
    spec = model.to_pymc()
    rng = np.random.default_rng(0)
    risk_sets = design.outcome.build_risk_sets()
    double_constants, single_constants = (
        engine.DensityConstants.from_design(design, model.resolved_priors, dtype)
        for dtype in (np.float64, np.float32)
    )
    evaluate_spec = spec.compile_fn([spec.logp(), spec.dlogp()], mode="FAST_COMPILE")
    shapes = spec.eval_rv_shapes()
    # Without a graph the engine still has a kappa, which does not affect the other terms.
    defaults = {"kappa_log__": np.zeros(1), "gamma": np.empty(0)}
    differences = []
    for _ in range(3):
        point = {value.name: rng.normal(size=shapes[value.name]) for value in spec.value_vars}
        parts = [np.ravel((defaults | point)[name]) for name in PARAMETER_NAMES]
        flat_point = np.concatenate(parts)
        value, gradient = interpret_log_density(flat_point, double_constants, risk_sets)
        offsets = np.cumsum([part.size for part in parts[:-1]])
        by_name = dict(zip(PARAMETER_NAMES, np.split(gradient, offsets), strict=True))
        expected_value, expected_gradient = evaluate_spec(point)
        assert_allclose(
            np.concatenate([by_name[name] for name in point]), expected_gradient, atol=1e-7
        )
        differences.append(value - expected_value)

        # The compiled kernel, in the sampler's precision
        single_value, single_gradient = engine.compute_log_density(
            flat_point, single_constants, risk_sets
        )
        assert single_value == pytest.approx(value, abs=1e-3)
        assert_allclose(single_gradient, gradient, atol=1e-3)
    assert np.ptp(differences) < 1e-8


@pytest.mark.slow
def test_posterior_matches_nuts_on_spec():
    import arviz as az
    import nutpie

    model = bn.NetworkCox(make_study(300, 3, delayed=True), **FULL_OPTIONS)
    actual = model.fit(seed=1, quiet=True).idata.posterior
    compiled = nutpie.compile_pymc_model(model.to_pymc())
    expected = nutpie.sample(
        compiled, chains=4, seed=1, target_accept=0.95, progress_bar=False
    ).posterior
    for moment in (np.positive, np.abs):
        moments = [moment(draws.b).to_dataset() for draws in (actual, expected)]
        difference = np.subtract(*(draws.b.mean(("chain", "draw")).to_numpy() for draws in moments))
        assert (
            abs(difference) < 4 * np.hypot(*(az.mcse(draws).b.to_numpy() for draws in moments))
        ).all()


def test_prior_variance_is_equal_across_features_and_shapes():
    design = bn.NetworkCox(make_study(60, 5), **BASE_OPTIONS)._spline_design
    correlation_sqrt = design.compute_correlation_sqrt(20)
    assert_allclose((correlation_sqrt**2).sum(axis=1), 1)
    assert (correlation_sqrt @ correlation_sqrt.T)[3, 4] > 0.7 and (
        correlation_sqrt @ correlation_sqrt.T
    )[3, 8] == 0
    assert_allclose(design.phi @ design.phi.T / 60, np.eye(6), atol=1e-4)
