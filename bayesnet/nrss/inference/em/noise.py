"""Empirical Bayes estimates of what is fixed during EM: edge scales and latent subject factors."""

from dataclasses import replace

import numpy as np
from scipy.special import polygamma

from bayesnet.array_types import Float64Array
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.state import ActiveSet, NoiseModel
from bayesnet.stats.graphs import convert_to_matrices
from bayesnet.stats.robust import compute_shrinkage_factors
from bayesnet.stats.spectrum import Spectrum

# A fraction of an edge's total variance, so that a fully explained edge has a finite weight.
MIN_RESIDUAL_FRACTION = 1e-8


def initialize_noise(edge_data: EdgeData, config: SearchConfig) -> NoiseModel:
    """Return the model without terms or factors: each edge's SD if estimated, or else 1."""
    scale = edge_data.is_nonconstant.astype(np.float64)
    edges = edge_data.edges
    if config.variant.estimates_noise or edge_data.outcome is not None:
        squares = _sum_products(edge_data, edges, edges)
        scale[edge_data.is_nonconstant] = _estimate_shrunken_sd(edge_data, squares)
    is_relative = edge_data.outcome is None  # under a link, terms are on the link's scale
    return NoiseModel(scale, is_relative, np.zeros((0, scale.size)), np.zeros((len(edges), 0)))


def update_noise(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, noise: NoiseModel
) -> tuple[ActiveSet, NoiseModel]:
    """Estimate the edge scales and latent factors from the residual.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The effect terms.
        noise: The current noise model, in whose units `active_set` is.

    Returns:
        The terms in the new units, and the new noise model.
    """
    if not config.variant.estimates_noise:
        return active_set, noise
    active_set, noise = _update_edge_scales(edge_data, active_set, noise)
    standardized = noise.compute_marginal_residual(edge_data, active_set)
    standardized *= noise.inverse_scale
    loadings, variance = _estimate_loadings(edge_data, standardized)
    precision = loadings @ loadings.T + variance * np.eye(len(loadings))
    scores = np.linalg.solve(precision, loadings @ standardized.T).T  # their E-step
    return active_set, replace(noise, loadings=loadings, scores=scores)


def rescale_terms(active_set: ActiveSet, old: NoiseModel, new: NoiseModel) -> ActiveSet:
    """Convert `active_set` from the effect scale of `old` to `new`, by one factor per node."""
    is_used = old.scale > 0
    log_ratio = np.zeros(is_used.size)
    log_ratio[is_used] = np.log(old.effect_scale[is_used] / new.effect_scale[is_used])
    per_node = convert_to_matrices(log_ratio).sum(axis=1) / convert_to_matrices(is_used).sum(
        axis=1
    ).clip(1)
    return replace(active_set, u=active_set.u * np.exp(per_node - log_ratio[is_used].mean() / 2))


def _update_edge_scales(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel
) -> tuple[ActiveSet, NoiseModel]:
    """Estimate each edge's scale, and express the terms in the new scales."""
    is_nonconstant = edge_data.is_nonconstant
    edges = edge_data.edges
    residual = noise.compute_marginal_residual(edge_data, active_set)
    total, cross = (_sum_products(edge_data, edges, other) for other in (edges, residual))
    squares = _sum_products(edge_data, residual, residual).clip(MIN_RESIDUAL_FRACTION * total)
    del residual
    scale = np.zeros(is_nonconstant.size)
    scale[is_nonconstant] = _estimate_shrunken_sd(edge_data, squares)
    if noise.is_relative and np.ptp(scale[is_nonconstant]) > 0:
        # The scale is also the terms' unit, so iterating a residual SD can diverge. The maximum of
        # the likelihood, a root of a quadratic in 1 / scale, cannot.
        previous = noise.scale[is_nonconstant]
        fitted = (total - cross) / previous
        variance = float(np.sum(squares / previous**2) / edge_data.edge_degrees_of_freedom.sum())
        expected = variance * edge_data.edge_degrees_of_freedom
        optimum = 2 * total / (fitted + np.sqrt(fitted**2 + 4 * total * expected))
        squares = np.minimum(optimum**2 * expected, total)
        scale[is_nonconstant] = _estimate_shrunken_sd(edge_data, squares)
        active_set = replace(active_set, u=active_set.u * variance**-0.25)
    else:
        active_set = rescale_terms(active_set, noise, replace(noise, scale=scale))
    return active_set, replace(noise, scale=scale)


def _sum_products(edge_data: EdgeData, first: Float64Array, second: Float64Array) -> Float64Array:
    """Sum over the subjects, for each non-constant edge."""
    return np.einsum("ie,ie->e", first, second)[edge_data.is_nonconstant]


def _estimate_shrunken_sd(edge_data: EdgeData, squares: Float64Array) -> Float64Array:
    """Shrink the SDs on the log scale. Those that differ only by sampling error become equal."""
    log_variance = np.log(squares / edge_data.edge_degrees_of_freedom)
    distinct, inverse = np.unique(edge_data.edge_degrees_of_freedom, return_inverse=True)
    shrinkage = compute_shrinkage_factors(log_variance, polygamma(1, distinct / 2)[inverse])
    return np.exp((log_variance.mean() + shrinkage * (log_variance - log_variance.mean())) / 2)


def _estimate_loadings(
    edge_data: EdgeData, standardized: Float64Array
) -> tuple[Float64Array, float]:
    """Return the principal components above the Marchenko-Pastur edge, and the noise variance."""
    shape = edge_data.degrees_of_freedom, edge_data.edge_count
    spectrum = Spectrum.from_residual(standardized, min(shape))
    count = spectrum.count_factors(*shape)
    variance = spectrum.estimate_noise_variance(*shape)
    norms = np.sqrt(1 / edge_data.degrees_of_freedom - variance / spectrum.values[:count])
    return norms[:, None] * (spectrum.compute_left_vectors(count).T @ standardized), variance
