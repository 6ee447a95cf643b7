"""Tests of the fitted model against simpler ones: no features, no graph, and a Poisson."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import NO_FIXED_PENALTIES, PLAIN_RIDGE, FixedPenalties, PenaltyEstimate
from bayesnet.ripeer.inference import rewiring_test, sign_flip_test
from bayesnet.ripeer.inference.mode_finder import ModeFinder
from bayesnet.ripeer.inference.quadrature import integrate_posterior
from bayesnet.stats.families import FAMILIES

MIN_LIKELIHOOD_RATIO = 1e-6  # a smaller statistic is optimizer error, and counts as 0


class ModelTest(NamedTuple):
    """The test against one null model. A statistic that does not apply is NaN."""

    p_value: float
    likelihood_ratio: float = np.nan  # twice the log ratio of the marginal likelihoods
    log10_bayes_factor: float = np.nan


class Evidence(NamedTuple):
    """The tests against each null model."""

    no_features: ModelTest
    plain_ridge: ModelTest
    rewired_graphs: ModelTest
    roughness: Float64Array  # of the graph and then its rewirings, shape (1 + rewiring_count,)


def compute_evidence(
    finder: ModeFinder,
    log_bayes_factor: float | None,
    adjacency: Float64Array,
    is_normalized: bool,
    rewiring_count: int,
    rng: np.random.Generator,
) -> Evidence:
    """Test the model with both weights estimated against each null model.

    Args:
        finder: The design, family and priors.
        log_bayes_factor: Against the covariates-only model, if the weights were integrated.
        adjacency: The edge weights, shape (feature_count, feature_count).
        is_normalized: Whether the Laplacian is divided by the degrees.
        rewiring_count: The number of rewired graphs.
        rng: Draws the rewirings.
    """
    full = finder.estimate_penalties(NO_FIXED_PENALTIES)
    ridge = finder.estimate_penalties(PLAIN_RIDGE)
    ridge_posterior = finder.approximate_posterior(ridge)
    roughness = rewiring_test.compute_roughness(
        finder.design, ridge_posterior, adjacency, is_normalized, rewiring_count, rng
    )

    # Each null model is on a boundary, so its statistic is an even mixture of two chi-squares.
    feature_ratio = _compute_likelihood_ratio(finder.null_fit.criterion, full)
    feature_p_value = max(
        (chdtrc(1, feature_ratio) + chdtrc(2, feature_ratio)) / 2,
        _compute_sign_flip_p_value(finder, full),
    )
    graph_ratio = _compute_likelihood_ratio(ridge.criterion, full)
    graph_p_value = chdtrc(1, graph_ratio) / 2 if graph_ratio else 1.0

    feature_log_factor = graph_log_factor = np.nan
    if log_bayes_factor is not None:
        ridge_grid = integrate_posterior(finder.marginal, PLAIN_RIDGE, finder.priors)
        feature_log_factor = log_bayes_factor
        graph_log_factor = log_bayes_factor - ridge_grid.log_bayes_factor
    return Evidence(
        no_features=ModelTest(feature_p_value, feature_ratio, feature_log_factor / np.log(10)),
        plain_ridge=ModelTest(graph_p_value, graph_ratio, graph_log_factor / np.log(10)),
        rewired_graphs=ModelTest(rewiring_test.compute_p_value(roughness)),
        roughness=roughness,
    )


def compute_overdispersion_p_value(poisson: ModeFinder, fixed: FixedPenalties) -> float:
    """Test a Poisson model against the negative binomial, by their marginal likelihood ratio."""
    negative_binomial = ModeFinder(poisson.design, "negative-binomial", poisson.priors)
    alternative = negative_binomial.estimate_penalties(fixed)
    statistic = poisson.estimate_penalties(fixed).criterion - alternative.criterion
    return float(chdtrc(1, max(statistic, 0)) / 2)


def _compute_likelihood_ratio(null_criterion: float, full: PenaltyEstimate) -> float:
    statistic = null_criterion - full.criterion
    return statistic if statistic > MIN_LIKELIHOOD_RATIO else 0.0


def _compute_sign_flip_p_value(finder: ModeFinder, full: PenaltyEstimate) -> float:
    design, null_fit = finder.design, finder.null_fit
    residuals, _ = FAMILIES[finder.family_name].compute_derivatives(
        design.y, design.x @ null_fit.gamma, null_fit.dispersion
    )
    return sign_flip_test.compute_p_value(
        design, finder.approximate_posterior(full), residuals / np.abs(residuals).max()
    )
