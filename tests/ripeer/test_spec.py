"""The engines against the PyMC spec, dense formulas, and mgcv."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from bayesnet.ripeer import spec as ripeer_spec
from bayesnet.ripeer.design import NO_FIXED_PENALTIES, FixedPenalties, PenaltyEstimate
from bayesnet.ripeer.inference.marginal_likelihood import PenaltyCoordinates
from bayesnet.ripeer.inference.quadrature import LOG_SCALE_STEP, compute_log_density
from bayesnet.ripeer.simulate import COVARIATES, simulate_study
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.graphs import compute_laplacian
from tests.support.ripeer import make_mode_finder, make_model


def compute_dense_posterior(study, graph, ridge):
    """Return the log marginal likelihood and b's mean and variance, from the n × n covariance."""
    y, z = study.data.y.to_numpy(), study.data[study.b.index].to_numpy()
    x = np.column_stack([np.ones(len(y)), study.data[COVARIATES]])
    basis = np.linalg.qr(x, "complete")[0][:, 4:]
    prior_sum_of_squares = 0.1 * 0.03**2 * y.var()
    y, z = basis.T @ y, basis.T @ z
    prior_covariance = np.linalg.inv(
        graph * compute_laplacian(study.network.to_numpy()) + ridge * np.eye(z.shape[1])
    )
    covariance = np.eye(len(y)) + z @ prior_covariance @ z.T
    sum_of_squares = y @ np.linalg.solve(covariance, y) + prior_sum_of_squares
    degrees_of_freedom = len(y) + 0.1
    mean_operator = prior_covariance @ np.linalg.solve(covariance, z).T
    variance = (
        np.diag(prior_covariance - mean_operator @ z @ prior_covariance)
        * sum_of_squares
        / (degrees_of_freedom - 2)
    )
    log_marginal = -0.5 * (
        np.linalg.slogdet(covariance)[1]
        + degrees_of_freedom * np.log(sum_of_squares / (y @ y + prior_sum_of_squares))
    )
    return log_marginal, mean_operator @ y, variance


@pytest.mark.parametrize("subject_count", [60, 22])
@pytest.mark.parametrize(
    "options",
    [{}, {"variant": "ripeerc"}, {"penalties": {"ridge": 2.0}}, {"penalties": {"graph": 30.0}}],
    ids=str,
)
def test_exact_draws_match_dense_quadrature(subject_count, options):
    study, steps = simulate_study(subject_count, 20, seed=subject_count), np.arange(-12, 12.1, 0.5)
    prior_grid = list(
        zip(20 * np.exp(steps), stats.norm(0, 3).logpdf(steps) + np.log(0.5), strict=True)
    )
    fixed_grids = {name: [(value, 0)] for name, value in options.get("penalties", {}).items()}
    points = [
        (g, r, log_g + log_r)
        for g, log_g in fixed_grids.get("graph", prior_grid)
        for r, log_r in (
            [(g / 1000, 0)] if "variant" in options else fixed_grids.get("ridge", prior_grid)
        )
    ]
    log_densities, means, variances = map(
        np.array, zip(*(compute_dense_posterior(study, g, r) for g, r, _ in points), strict=True)
    )
    log_densities += np.array(points)[:, 2]
    mass = np.exp(log_densities - logsumexp(log_densities))
    mean = mass @ means
    sd = np.sqrt(mass @ (variances + means**2) - mean**2)

    fit = make_model(study, **options).fit(seed=1, draws=5000, quiet=True)
    table, error = fit.coefficients(), 20_000**-0.5
    assert np.abs((table.estimate - mean) / sd).max() < 4 * error
    assert_allclose(table.sd, sd, rtol=5 * error)
    for k, name in enumerate(["lambda_graph", "lambda_ridge"]):
        log_draws = np.log(fit.idata.posterior[name])
        expected = mass @ np.log(np.array(points)[:, k])
        assert abs(log_draws.mean() - expected) < 4 * error * log_draws.std() + 1e-9
    if not options:
        factor = fit.evidence.log10_bayes_factor["no features"]
        assert factor == pytest.approx(logsumexp(log_densities) / np.log(10), abs=0.005)


@pytest.mark.parametrize("family", FAMILIES)
def test_engine_likelihood_matches_spec(family):
    study = simulate_study(50, 12, family=family, seed=2)
    study.data[study.b.index] = study.data[study.b.index] * np.arange(1, 13) + 5
    spec = make_model(study, family=family).to_pymc()
    rng = np.random.default_rng(0)
    point = {k: v + rng.normal(0, 0.3, v.shape) for k, v in spec.initial_point(0).items()}
    dispersion_name = FAMILIES[family].dispersion_name
    outputs = spec.replace_rvs_by_values(
        [spec["beta"], spec["b"], spec[dispersion_name or "lambda_ridge"]]
    )
    beta, b, dispersion, logp = spec.compile_fn(
        [*outputs, spec.logp([spec["y"]], sum=False)[0]], inputs=spec.value_vars
    )(point)
    eta = (beta[0] + study.data[COVARIATES] @ beta[1:] + study.data[study.b.index] @ b).to_numpy()
    distribution, y = FAMILIES[family], study.data.y.to_numpy()
    assert_allclose(distribution.compute_log_likelihood(y, eta, dispersion), logp, rtol=1e-7)
    up, down = (
        distribution.compute_log_likelihood(y, eta + step, dispersion) for step in (1e-3, -1e-3)
    )
    score, weight = distribution.compute_derivatives(y, eta, dispersion)
    assert_allclose(score, (up - down) / 2e-3, atol=1e-4)
    assert_allclose(weight, (2 * logp - up - down) / 1e-6, atol=1e-4)


def build_centered_spec(finder, fixed):
    """Build the spec with `raw` equal to theta."""
    subject_count, column_count = finder.design.x.shape
    feature_count = finder.design.z.shape[1]
    sizes = {"person": subject_count, "covariate": column_count, "feature": feature_count}
    coords = {dim: list(range(size)) for dim, size in sizes.items()}
    return ripeer_spec.build(
        finder.design, fixed, finder.family_name, finder.priors, coords, np.ones(feature_count)
    )


@pytest.mark.parametrize("subject_count", [50, 14])
def test_gaussian_engine_factorizes_the_spec_density(subject_count):
    """p(weights | y) p(sigma² | weights, y) p(gamma, theta | the rest) is the spec's density."""
    priors = {"graph_median": 2, "ridge_spread": 1.5, "noise_df": 3, "noise_scale": 0.5}
    finder = make_mode_finder(simulate_study(subject_count, 12, seed=3), priors=priors)
    spec = build_centered_spec(finder, NO_FIXED_PENALTIES)
    compute_spec_density = spec.compile_logp(mode="FAST_COMPILE")
    coordinates = PenaltyCoordinates(finder.design)
    rng, differences = np.random.default_rng(0), []
    for log_ratio, log_variance in rng.normal(size=(8, 2)):
        log_scales = coordinates.make_log_scales(log_ratio, LOG_SCALE_STEP)
        index = rng.choice(np.flatnonzero(np.abs(log_scales) < 3))
        graph, ridge = np.exp(log_scales[index]) * np.array(coordinates.compute_weights(log_ratio))
        log_density, log_sum_of_squares = compute_log_density(
            finder.marginal, coordinates, finder.priors, log_ratio
        )[:, index]

        shape = (finder.marginal.degrees_of_freedom + priors["noise_df"]) / 2
        variance_posterior = stats.invgamma(shape, scale=np.exp(log_sum_of_squares) / 2)
        log_density += variance_posterior.logpdf(np.exp(log_variance)) + log_variance

        estimate = PenaltyEstimate(graph, ridge, np.nan, np.exp(log_variance / 2))
        mean, factor, *_ = finder.approximate_posterior(estimate)
        coefficient_posterior = stats.multivariate_normal(mean, np.linalg.inv(factor.T @ factor))
        coefficients = coefficient_posterior.rvs(random_state=rng)
        log_density += coefficient_posterior.logpdf(coefficients)

        point = {
            "lambda_graph_log__": np.log(graph),
            "lambda_ridge_log__": np.log(ridge),
            "variance_log__": log_variance,
            "gamma": coefficients[:4],
            "raw": coefficients[4:],
        }
        differences.append(compute_spec_density(point) - log_density)
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative-binomial"])
def test_laplace_engine_matches_the_mode_and_curvature_of_the_spec(family):
    study = simulate_study(80, 12, family=family, seed=3)
    finder = make_mode_finder(study, family=family, priors={"covariate_sd": 2})
    fixed = FixedPenalties(graph=20.0, ridge=3.0)
    estimate = finder.estimate_penalties(fixed)
    mode, factor, *_ = finder.approximate_posterior(estimate)
    spec = build_centered_spec(finder, fixed)
    compiled = spec.compile_logp([spec["gamma"], spec["raw"], spec["y"]], mode="FAST_COMPILE")
    alpha = {"alpha_log__": np.log(estimate.dispersion)} if estimate.dispersion else {}

    def compute_spec_density(coefficients):
        return compiled({"gamma": coefficients[:4], "raw": coefficients[4:], **alpha})

    maximum, step = compute_spec_density(mode), 1e-3
    for normals in np.random.default_rng(0).normal(size=(5, mode.size)):
        direction = np.linalg.solve(factor, normals / np.linalg.norm(normals))  # one posterior SD
        up, down = (compute_spec_density(mode + sign * step * direction) for sign in (1, -1))
        assert (up - down) / (2 * step) == pytest.approx(0, abs=1e-6)
        assert (2 * maximum - up - down) / step**2 == pytest.approx(1, abs=1e-5)
    log_marginal = maximum + mode.size / 2 * np.log(2 * np.pi) - np.log(factor.diagonal()).sum()
    assert estimate.criterion == pytest.approx(-2 * log_marginal, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject_count", "variant"), [(80, "ripeer"), (30, "ripeer"), (80, "vrpeer")]
)
def test_exact_draws_agree_with_nuts_on_the_spec(subject_count, variant):
    import arviz as az
    import nutpie

    model = make_model(simulate_study(subject_count, 30, seed=4), variant=variant)
    exact = model.fit(seed=1, draws=10_000, quiet=True).idata.posterior
    compiled = nutpie.compile_pymc_model(model.to_pymc())
    # log(lambda_graph) has a long right tail. Short chains miss it, and understate their error.
    nuts = nutpie.sample(
        compiled, draws=20_000, chains=4, seed=1, target_accept=0.98, progress_bar=False
    ).posterior
    for name in {"b", "beta", "sigma", "lambda_graph", "lambda_ridge"} & set(nuts):
        actual, expected = (np.log(d[name]) if "lambda" in name else d[name] for d in (exact, nuts))
        center, dims = actual.mean(("chain", "draw")), ("chain", "draw")
        for moment in (lambda v: v, lambda v, center=center: abs(v - center)):
            error = az.mcse(moment(expected).to_dataset(name="v")).v
            error = np.hypot(error, moment(actual).std(dims) / 200)
            assert (abs(moment(actual).mean(dims) - moment(expected).mean(dims)) < 4 * error).all()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson", "negative-binomial"])
def test_nuts_agrees_with_laplace_in_large_sample(family):
    study = simulate_study(1500, 30, family=family, seed=5)
    model = make_model(study, family=family)
    sampled, mode = (model.fit(method, seed=1, quiet=True) for method in ("posterior", "map"))
    assert sampled.diagnose().ok, sampled.diagnose()
    actual, expected = sampled.coefficients(), mode.coefficients()
    assert (abs(actual.estimate - expected.estimate) < 0.35 * expected.sd).all()
    assert_allclose(actual.sd, expected.sd, rtol=0.2)
    assert_allclose(sampled.predict(study.data), mode.predict(study.data), rtol=0.1)
    assert sampled.idata.log_likelihood.y.shape == (4, 1000, 1500)


@pytest.mark.parametrize(
    ("family", "r_family"),
    [("binomial", "binomial()"), ("poisson", "poisson()"), ("negative-binomial", "nb()")],
)
def test_laplace_matches_mgcv(rscript, tmp_path, family, r_family):
    study = simulate_study(300, 30, family=family, seed=6)
    study.data.to_csv(tmp_path / "data.csv", index=False)
    np.savetxt(tmp_path / "q.txt", compute_laplacian(study.network.to_numpy()))
    rscript(
        tmp_path,
        f"""library(mgcv); d <- read.csv("data.csv"); Z <- as.matrix(d[, -(1:4)])
        penalties <- list(Z = list(unname(as.matrix(read.table("q.txt"))), diag(30)))
        fit <- gam(y ~ x1 + x2 + x3 + Z, {r_family}, d, paraPen = penalties, method = "REML")
        write(c(tail(fit$sp, 2), coef(fit)[-(1:4)]), "out.txt", 1)""",
    )
    graph, ridge, *b = np.loadtxt(tmp_path / "out.txt")
    fit = make_model(study, family=family, priors={"covariate_sd": 1e4}).fit("map", quiet=True)
    assert fit.penalties == pytest.approx({"graph": graph, "ridge": ridge}, rel=2e-3)
    assert_allclose(fit.coefficients().estimate, pd.Series(b), atol=1e-4)
