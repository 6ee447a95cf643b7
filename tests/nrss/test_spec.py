"""The engine and the PyMC spec describe one density."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy import stats

import bayesnet as bn
from bayesnet.core.pymc_setup import pm
from bayesnet.nrss.inference.em import gaussian
from bayesnet.nrss.priors import Priors
from tests.support.nrss_spec import (
    build_spec_point,
    compile_spec_log_density,
    inject_hub_and_block,
    run_engine,
)
from tests.support.nrss_studies import make_small_study


@pytest.fixture(scope="module", params=["default", "published", "masked", "rank two"])
def engine(request, study):
    edges = study.connectomes.edges.copy()
    edges[:, 5] = 3.0  # an edge that never varies
    if request.param in ("rank two", "masked"):
        edges += inject_hub_and_block(study)
        edges[0] *= 30  # a subject with little weight
    if request.param == "masked":
        edges[np.random.default_rng(0).random(edges.shape) < 0.1] = np.nan
        edges[:40, :23] = np.nan
        edges[:, 30] = np.nan
        edges[4:, 31] = np.nan
    scans = bn.Connectomes.from_edges(edges, subjects=study.connectomes.subjects)
    priors = {"psi": 0.7, "nu": 0.3, "tau": 1.5, "eta": 2.0, "lambda_f": 2.5}
    ring = np.roll(np.eye(24), 1, axis=0) + np.roll(np.eye(24), -1, axis=0)
    options = {"covariates": "age + sex", "priors": priors, "network": ring}
    model = bn.NRSS(
        scans,
        study.genotypes,
        study.participants,
        published=request.param == "published",
        **options,
    )
    fit = model.fit(seed=1, quiet=True)
    edge_data, order, config, mode = run_engine(model)
    # A node outside a block is stored on the side where it fits best.
    side = fit.idata["constant_data"]["side"].values[:, order.nodes]
    mode = replace(mode, active_set=replace(mode.active_set, side=side))
    density = compile_spec_log_density(model, fit)
    if request.param in ("rank two", "masked"):
        assert {"clique", "hub", "block"} <= set(fit.loci["shape"])
        assert fit.idata["constant_data"]["subject_scale"].max() > 10

    def evaluate_spec(point):
        return density(build_spec_point(model, edge_data, order, point))

    return fit, density, edge_data, config, mode, evaluate_spec


def test_stored_log_posterior_matches_spec_at_mode(engine):
    fit, density, _, _, mode, _ = engine
    assert len(mode.active_set) >= 1
    assert fit.metadata["published"] or mode.noise.scores.shape[1] >= 1
    lp = fit.idata["sample_stats"]["lp"].item()
    assert density(fit.idata["posterior"]) == pytest.approx(lp, abs=0.01)


def test_em_objective_matches_spec_at_random_points(engine):
    _, _, edge_data, config, mode, evaluate_spec = engine
    rng = np.random.default_rng(0)
    for _ in range(5):
        effects = replace(mode.active_set, u=rng.normal(0, 0.3, mode.active_set.u.shape))
        point = replace(
            mode,
            active_set=effects,
            f=rng.gamma(2, size=mode.f.size),
            g=rng.gamma(2, size=mode.g.size),
            alpha=rng.normal(size=mode.g.size),
            sigma2=rng.uniform(0.5, 2),
            rss=np.sum(mode.noise.compute_residual(edge_data, effects) ** 2),
        )
        assert gaussian.compute_log_posterior(edge_data, config, point) == pytest.approx(
            evaluate_spec(point), rel=1e-6
        )


@pytest.mark.parametrize("seed", range(3))
def test_no_em_step_lowers_the_spec_density(engine, seed):
    _, _, edge_data, config, mode, evaluate_spec = engine
    u = np.random.default_rng(seed).normal(0, 0.3, mode.active_set.u.shape)
    start = replace(mode.active_set, u=u, support=u != 0)
    iterates = list(islice(gaussian.iterate_em(edge_data, config, start, mode.noise), 25))
    engine_values, spec_values = np.array(
        [[gaussian.compute_log_posterior(edge_data, config, m), evaluate_spec(m)] for m in iterates]
    ).T
    np.testing.assert_allclose(engine_values, spec_values, rtol=1e-6)
    assert np.diff(engine_values).min() > -1e-7
    assert np.diff(spec_values).min() > -1e-3  # the engine stores genotypes in float32
    assert spec_values[-1] > spec_values[0] + 100


def test_em_converges_to_local_maximum(engine):
    _, _, edge_data, config, mode, evaluate_spec = engine
    converged = next(
        islice(gaussian.iterate_em(edge_data, config, mode.active_set, mode.noise), 300, None)
    )
    best = evaluate_spec(converged)
    for factor in (0.97, 1.03):
        nearby = [
            replace(converged, f=converged.f * factor),
            replace(converged, g=converged.g * factor),
            replace(converged, alpha=converged.alpha + np.log(factor)),
            replace(converged, sigma2=converged.sigma2 * factor),
            replace(
                converged,
                active_set=replace(converged.active_set, u=converged.active_set.u * factor),
            ),
        ]
        assert max(map(evaluate_spec, nearby)) < best


def test_e_step_and_graph_term_match_integral_over_omega():
    """Equations 4 and 5 for one edge, integrated numerically."""
    hyperparameters = Priors(1, 1, psi=0.4, nu=0.3, tau=2.5, eta=1.7)
    omega = np.linspace(1e-6, 25, 4001)

    def compute_joint_density(alpha):
        values = []
        for w in omega:
            precision = np.array([[1 + w, -w], [-w, 1 + w]])
            normal = stats.multivariate_normal(
                [hyperparameters.psi] * 2, hyperparameters.nu * np.linalg.inv(precision)
            )
            values.append(normal.pdf(alpha) * np.linalg.det(precision) ** -0.5)
        return (
            np.array(values)
            * omega ** (hyperparameters.tau - 1)
            * np.exp(-hyperparameters.eta * omega)
        )

    unequal_alpha = np.array([1.0, -0.2])
    equal_alpha = np.array([0.4, 0.4])
    weights = compute_joint_density(unequal_alpha)
    expected = gaussian.compute_expected_omega(
        hyperparameters, ~np.eye(2, dtype=bool), unequal_alpha
    )[0, 1]
    assert expected == pytest.approx(weights @ omega / weights.sum(), rel=1e-3)

    study = make_small_study(0, causal_count=0, subject_count=30, snp_count=2, node_count=3)
    network = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    priors = {
        "psi": hyperparameters.psi,
        "nu": hyperparameters.nu,
        "tau": hyperparameters.tau,
        "eta": hyperparameters.eta,
    }
    spec = bn.NRSS(study.connectomes, study.genotypes, network=network, priors=priors).to_pymc()
    logp = spec.compile_fn(spec.logp([spec["alpha"], spec["graph"]]), inputs=[spec.value_vars[0]])
    log_density_difference = logp({"alpha": np.r_[unequal_alpha, 0]}) - logp(
        {"alpha": np.r_[equal_alpha, 0]}
    )
    assert log_density_difference == pytest.approx(
        np.log(weights.sum() / compute_joint_density(equal_alpha).sum()), abs=1e-3
    )


def test_full_spec_can_be_sampled():
    """Also an installation check: an incompatible numba imports cleanly and fails only here."""
    study = make_small_study(0, causal_count=0, subject_count=40, snp_count=2, node_count=4)
    spec = bn.NRSS(study.connectomes, study.genotypes).to_pymc()
    draws = pm.sample(100, tune=150, chains=1, model=spec, random_seed=1, quiet=True).posterior
    assert draws["u"].dims == ("chain", "draw", "effect", "node")
    edges = study.connectomes.edges
    error = np.abs(draws["B0"].mean(("chain", "draw")) - edges.mean(axis=0)) / edges.std(axis=0)
    assert error.max() < 0.5


def test_full_spec_rejects_genome_wide_panel():
    rng = np.random.default_rng(0)
    scans = bn.Connectomes.from_edges(rng.normal(size=(12, 4950)))
    with pytest.raises(bn.InputError, match=r"to_pymc\(fit\)"):
        bn.NRSS(scans, rng.integers(0, 3, (12, 11_000))).to_pymc()
