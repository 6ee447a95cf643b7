"""The two specs and the engine have the same density, and the custom steps sample it."""

from itertools import product

import arviz as az
import numpy as np
import pytest
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesnet as bn
from bayesnet.blnr.design.blocks import BlockStatistics, compute_edge_pairs
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES
from bayesnet.blnr.inference import predictive
from bayesnet.blnr.inference.mcmc import variance_components
from bayesnet.blnr.inference.mcmc.labels import relabel_draws
from bayesnet.blnr.inference.mcmc.spike_slab import Coefficients
from bayesnet.core.pymc_setup import pm
from tests.support.blnr_studies import FULL_MODEL_OPTIONS, make_unbalanced_study
from tests.support.experiments import blnr_calibration

INFORMATIVE_PRIORS = {
    "variance_shape": 3,
    "variance_rate": 1.5,
    "wishart_scale": 1,
    "wishart_df": 5,
    "nuisance_sd": 1,
}


def compile_log_density(spec, names=None):
    spec = remove_value_transforms(spec)
    logp = spec.logp(names and [spec[name] for name in names])
    return spec.compile_fn(
        logp, inputs=spec.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )


def draw_point(design, rng):
    """Return a random PyMC point for three block pairs, and its variances as an array."""
    point = {"delta": rng.integers(2, size=(3, 3)), "slab": rng.normal(size=(3, 3))}
    point["nuisance"] = rng.normal(size=(3, design.nuisance_count))
    position = rng.normal(-0.5, 0.5, (3, design.is_estimated.sum()))
    variances = variance_components.constrain_variances(design, position)
    for k in np.flatnonzero(design.is_estimated):
        point[VARIANCE_NAMES[k]] = variances[:, k]
    return point, variances


def build_dense_covariance(design, variances):
    """Build the covariance of one pair's latent means, shape (scan_count, scan_count)."""
    scan, _, intercept, slope_on_intercept, slope, family = variances
    z = np.column_stack([np.ones_like(design.time), design.time])
    cross = slope_on_intercept * intercept
    d = np.array([[intercept, cross], [cross, slope_on_intercept**2 * intercept + slope]])
    subjects = design.subject_indices
    is_same_subject, is_same_family = (
        codes[:, None] == codes for codes in (subjects, design.family_indices[subjects])
    )
    return scan * np.eye(subjects.size) + is_same_subject * (z @ d @ z.T) + is_same_family * family


def compute_dense_log_likelihood(design, edges, blocks, labels, fitted, variances):
    """Evaluate the edge weights under one multivariate normal distribution per block pair."""
    weights = edges.values[edges.rows] - edges.intercepts
    log_likelihood = 0
    for k, scale in enumerate(blocks.pair_scales):
        scan, edge = np.nonzero(~np.isnan(weights) & (compute_edge_pairs(labels, 2) == k))
        covariance = scale**2 * build_dense_covariance(design, variances[k])[np.ix_(scan, scan)]
        covariance += variances[k, 1] * blocks.edge_scale**2 * np.eye(scan.size)
        distribution = stats.multivariate_normal(scale * fitted[k, scan], covariance)
        log_likelihood += distribution.logpdf(weights[scan, edge])
    return log_likelihood


def integrate_latent_variables(spec, point):
    """Integrate out the variables that `point` omits. They are Gaussian, so Laplace is exact."""
    spec = remove_value_transforms(spec)
    shapes = {
        name: value.shape for name, value in spec.initial_point().items() if name not in point
    }
    offsets = np.cumsum([np.prod(shape) for shape in shapes.values()])
    compute_gradient = spec.compile_fn(
        spec.dlogp([spec[name] for name in shapes]),
        inputs=spec.value_vars,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )

    def build_point(latent):
        parts = zip(shapes, np.split(latent, offsets[:-1]), strict=True)
        return point | {name: part.reshape(shapes[name]) for name, part in parts}

    gradient = compute_gradient(build_point(np.zeros(offsets[-1])))
    precision = np.array(
        [gradient - compute_gradient(build_point(axis)) for axis in np.eye(offsets[-1])]
    )
    mode = build_point(np.linalg.solve(precision, gradient))
    return compile_log_density(spec)(mode) - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


@pytest.mark.parametrize("published", [False, True])
def test_engine_and_specs_match_dense_log_likelihood(published):
    connectomes, data, partition = make_unbalanced_study(subject_count=14)
    model = bn.BLNR(connectomes, data, blocks=partition, published=published, **FULL_MODEL_OPTIONS)
    design, engine = model._design, model._build_engine()
    labels = partition.to_numpy() - 1
    blocks = BlockStatistics.from_edges(engine.edges, labels, 2, engine._scaling)
    point, variances = draw_point(design, np.random.default_rng(0))
    fitted = Coefficients(point["delta"], point["slab"], point["nuisance"]).compute_fitted(design)

    expected = compute_dense_log_likelihood(design, engine.edges, blocks, labels, fitted, variances)
    by_pair = variance_components.compute_pair_log_likelihood(
        design, blocks, blocks.y - fitted, variances[None]
    )
    assert by_pair.sum() + blocks.log_jacobian == pytest.approx(expected, rel=1e-9)
    collapsed = model.to_pymc(collapsed=True)
    log_likelihood = compile_log_density(collapsed, ["means", "within"])
    assert log_likelihood(point) == pytest.approx(expected, rel=1e-9)
    sampled_model = bn.BLNR(connectomes, data, blocks=2, published=True, **FULL_MODEL_OPTIONS)
    sampled_spec = sampled_model.to_pymc(collapsed=True)
    if published:
        log_likelihood = compile_log_density(sampled_spec, ["means", "within"])
        actual = log_likelihood(point | {"labels": labels, "pi": np.ones(2) / 2})
        assert actual == pytest.approx(expected, rel=1e-9)

    integral = integrate_latent_variables(model.to_pymc(), point)
    assert integral == pytest.approx(compile_log_density(collapsed)(point), rel=1e-8)


def test_variance_log_density_matches_spec_and_inverse_wishart():
    connectomes, data, partition = make_unbalanced_study()
    model = bn.BLNR(
        connectomes, data, blocks=partition, priors=INFORMATIVE_PRIORS, **FULL_MODEL_OPTIONS
    )
    design, edges = model._design, model._build_engine().edges
    blocks = BlockStatistics.from_edges(edges, partition.to_numpy() - 1, 2, "per_pair")
    spec = model.to_pymc(collapsed=True)
    log_density = compile_log_density(spec)
    log_prior = compile_log_density(
        spec, ["intercept_variance", "slope_on_intercept", "slope_variance"]
    )
    rng = np.random.default_rng(1)
    base_point, _ = draw_point(design, rng)
    coefficients = Coefficients(base_point["delta"], base_point["slab"], base_point["nuisance"])
    residual = blocks.y - coefficients.compute_fitted(design)
    differences = []
    for _ in range(3):
        _, variances = draw_point(design, rng)
        point = base_point | dict(zip(VARIANCE_NAMES, variances.T, strict=True))
        position = variance_components.unconstrain_variances(design, variances)
        shifted = position[:, None] + 1e-7 * np.eye(6)
        jacobian = (
            variance_components.constrain_variances(design, shifted) - variances[:, None]
        ) / 1e-7
        actual = variance_components.compute_log_density(design, blocks, residual, position[None])
        differences.append(actual.sum() - log_density(point) - np.linalg.slogdet(jacobian)[1].sum())
        expected_log_prior = sum(
            stats.invwishart(5, np.eye(2)).logpdf([[a, b * a], [b * a, b * b * a + c]]) + np.log(a)
            for a, b, c in variances[:, 2:5]
        )
        assert log_prior(point) == pytest.approx(expected_log_prior)
    assert np.ptp(differences) < 1e-4


@pytest.mark.parametrize("heredity", [True, False])
def test_inclusion_probabilities_match_enumeration(heredity):
    connectomes, data, partition = make_unbalanced_study()
    model = bn.BLNR(
        connectomes,
        data,
        blocks=partition,
        heredity=heredity,
        priors={"inclusion_odds": 0.6},
        **FULL_MODEL_OPTIONS,
    )
    design, edges = model._design, model._build_engine().edges
    blocks = BlockStatistics.from_edges(edges, partition.to_numpy() - 1, 2, "per_pair")
    fit = model.fit("map", seed=1, quiet=True)
    pair_variances = np.column_stack(
        [fit.idata["posterior"][name][0, 0] for name in VARIANCE_NAMES]
    )
    for k, variances in enumerate(pair_variances):
        is_observed = blocks.noise[k] > 0
        states, weights = [], []
        for g, t, interaction in product((0, 1), repeat=3):
            states.append([g, t, interaction * (g * t if heredity else 1)])
            x = design.x * np.r_[np.full(design.nuisance_count, 10), 0.5 * np.array(states[-1])]
            covariance = (
                build_dense_covariance(design, variances)
                + np.diag(variances[1] * blocks.noise[k])
                + x @ x.T
            )
            weights.append(
                0.6 ** (g + t + interaction)
                * stats.multivariate_normal(None, covariance[np.ix_(is_observed, is_observed)]).pdf(
                    blocks.y[k, is_observed]
                )
            )
        expected = np.average(states, axis=0, weights=weights)
        np.testing.assert_allclose(fit.effects.pip[3 * k : 3 * k + 3], expected, atol=1e-7)
        frequencies = (fit.idata["posterior"]["effect"][0, :, k] != 0).mean("draw")
        np.testing.assert_allclose(frequencies, expected, atol=4 * 0.5 / 2000**0.5)


def test_subject_log_likelihoods_sum_to_total():
    connectomes, data, partition = make_unbalanced_study()
    model = bn.BLNR(connectomes, data, exposure="snp", time="time", blocks=partition)
    fit, engine = model.fit(seed=1, chains=1, draws=4, quiet=True), model._build_engine()
    design, labels = engine.design, engine.partition_request.labels
    blocks = engine.summarize_blocks(engine.partition_request)
    draws = predictive.stack_parameters(design, fit.idata["posterior"].to_dataset())
    residual = blocks.y - draws.coefficients[0] @ design.columns
    by_pair = variance_components.compute_pair_log_likelihood(
        design, blocks, residual, draws.variances[:1]
    )
    by_subject = predictive.compute_edge_log_likelihood(engine.edges, design, blocks, labels, draws)
    assert by_subject[0].sum() == pytest.approx(by_pair.sum() + blocks.log_jacobian, rel=1e-5)
    # Estimating an edge's mean raises the likelihood by about 1, which the stored value subtracts.
    stored = fit.idata["log_likelihood"]["block_mean"][0, 0].sum()
    assert 0.5 < (by_subject[0].sum() - stored) / connectomes.edges.shape[1] < 1.5


def assert_same_means(actual, expected):
    for name in actual:
        first, second = (
            xr.Dataset({name: draws[name].astype(float)}) for draws in (actual, expected)
        )
        error = np.hypot(az.mcse(first)[name], az.mcse(second)[name]).fillna(0) + 1e-3
        z_scores = (
            first[name].mean(("chain", "draw")) - second[name].mean(("chain", "draw"))
        ) / error
        assert abs(z_scores).max() < 4.5, name


def compute_invariants(draws):
    """Compute light-tailed quantities, which are label-invariant if the partition is sampled."""
    beta = draws["slab"] * draws["delta"]
    logs = {
        name: draws[name] if name == "slope_on_intercept" else np.log(draws[name])
        for name in VARIANCE_NAMES
        if name in draws
    }
    values = xr.Dataset(
        {
            "delta": draws["delta"],
            "beta": beta,
            "square": beta**2,
            "nuisance": draws["nuisance"],
            **logs,
        }
    )
    if "labels" not in draws:
        return values
    is_same_block = draws["labels"] == draws["labels"].isel(node=0, drop=True)
    return values.sum("pair").assign(together=is_same_block.isel(node=slice(1, None)))


def sample_with_default_steps(spec, draw_count):
    return pm.sample(
        draw_count,
        tune=500,
        chains=2,
        cores=1,
        model=spec,
        random_seed=1,
        quiet=True,
        compute_convergence_checks=False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("times", [(0, 1, 2), (0, 2)], ids=["three visits", "two visits"])
def test_custom_steps_match_pymc_default_steps(times):
    connectomes, data, partition = make_unbalanced_study(times=times)
    model = bn.BLNR(
        connectomes, data, blocks=partition, priors=INFORMATIVE_PRIORS, **FULL_MODEL_OPTIONS
    )
    actual = model.fit(seed=1, draws=2000, quiet=True).idata["posterior"].to_dataset()
    reference_trace = sample_with_default_steps(model.to_pymc(collapsed=True), 2500)
    assert_same_means(
        compute_invariants(actual), compute_invariants(reference_trace["posterior"].to_dataset())
    )


@pytest.mark.slow
def test_partition_step_matches_pymc_default_steps():
    """The blocks are weakly identified, so that the labels change between draws."""
    connectomes, data, _ = make_unbalanced_study(
        subject_count=10, node_count=6, times=(0, 1), noise_sd=25
    )
    priors = INFORMATIVE_PRIORS | {"variance_rate": 1, "wishart_scale": 0.3, "concentration": 3}
    model = bn.BLNR(
        connectomes, data, exposure="snp", blocks=2, sample_partition=True, priors=priors
    )
    # Nodes move so slowly that fewer draws would understate their Monte Carlo error.
    fit = model.fit(seed=1, draws=20_000, quiet=True)
    assert 0.1 < fit.comembership.iloc[0, 1:].mean() < 0.9
    reference_trace = sample_with_default_steps(model.to_pymc(fit, collapsed=True), 4000)
    assert_same_means(
        *(
            compute_invariants(tree["posterior"].to_dataset())
            for tree in (fit.idata, reference_trace)
        )
    )


@pytest.mark.parametrize("run_count", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_simulation_based_calibration_ranks_are_uniform(run_count):
    assert blnr_calibration.compute_uniformity_p_values(range(1000, 1000 + run_count)).min() > 0.001


def test_relabel_draws_reverses_label_switching():
    reference = np.array([0, 0, 1, 1, 2, 2])
    values = np.array([0, 1, 2, 11, 12, 22])
    switched = {
        "labels": [reference, [1, 1, 2, 2, 0, 1]],
        "pi": [[0.2, 0.3, 0.5], [0.5, 0.2, 0.3]],
        "x": [values, [22, 2, 12, 0, 1, 11]],
    }
    dims = {"labels": "node", "pi": "block", "x": "pair"}
    draws = relabel_draws(
        xr.Dataset(
            {name: (("chain", "draw", dims[name]), [value]) for name, value in switched.items()}
        ),
        reference,
    )
    assert draws["labels"][0, 1].values.tolist() == [0, 0, 1, 1, 2, 0]
    assert (draws["x"] == values).all() and (draws["pi"] == [0.2, 0.3, 0.5]).all()
