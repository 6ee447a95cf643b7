"""Intervals of a locus's effect on its edges, on each node's edges, and on their mean.

They are based on regressions of the observed edge values, with robust variances. Sums and means are
not adjusted for the latent factors, which would absorb the sampling error of a diffuse effect. Each
interval is widened toward zero for the selection of the locus and of its edges.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_ndtr, stdtrit

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.intervals import INTERVAL_PROBABILITY, NORMAL_QUANTILE
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.contrasts import LocusContrasts, build_contrasts
from bayesnet.nrss.inference.edge_tests import MIN_INFORMATION
from bayesnet.nrss.inference.em.irls import compute_marginal_residual
from bayesnet.nrss.inference.selection.forward import SelectionResult
from bayesnet.nrss.inference.selection.term_updates import (
    compute_snp_penalty,
    compute_term_penalties,
)
from bayesnet.nrss.inference.term_products import TermEntries, list_term_entries
from bayesnet.nrss.shapes import find_dominant_shape
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.projection import compute_ols_residual
from bayesnet.stats.robust import estimate_slopes

MAX_JACOBIAN_SIZE = 200_000  # edges × weights; a larger locus has unpooled edge intervals
MIN_MARGIN_FRACTION = 0.25  # of the half-width, between the reported effect and either limit
MAX_LACK_OF_FIT = 3.0  # standard errors between an edge's unpooled estimate and its fitted effect


@dataclass(frozen=True)
class LocusIntervals:
    """Lower and upper limits along the last axis, per unit of the model's x."""

    mean_effect: float  # over the edges with a non-zero effect, or over all if it is diffuse
    mean: Float64Array
    nodes: IndexArray  # the endpoints of those edges
    node_sums: Float64Array  # of the sum over each node's edges
    edges: Float64Array  # of the locus's rows of `EdgeDiscoveries`


def compute_intervals(
    edge_data: EdgeData,
    config: SearchConfig,
    selection: SelectionResult,
    reported_effects: Float64Array,
) -> list[LocusIntervals]:
    """Compute the intervals of each locus. Each contains the corresponding reported effect.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: Supplies the false discovery rate.
        selection: The loci, their mode and their significant edges.
        reported_effects: The mode or the posterior mean, shape (locus_count, edge_count).
    """
    if not len(reported_effects):
        return []
    estimator = _IntervalEstimator(edge_data, config, selection)
    return [estimator.compute_intervals(*item) for item in enumerate(reported_effects)]


class _IntervalEstimator:
    """The contrasts, residual and thresholds that the intervals of all loci share."""

    def __init__(
        self, edge_data: EdgeData, config: SearchConfig, selection: SelectionResult
    ) -> None:
        estimate = selection.estimate
        self._discoveries = selection.edge_discoveries
        active_set = estimate.active_set
        noise = estimate.noise
        loci = estimate.active_set.loci
        self._edge_data = edge_data
        self._is_diffuse = active_set.find_diffuse_loci()
        self._inverse_scale = noise.inverse_scale
        self._term_scale = noise.effect_to_noise_scale
        self._marginal = build_contrasts(edge_data, active_set)
        self._adjusted = self._marginal.adjust_for_factors(edge_data, noise)
        effects = active_set.compute_locus_effects() * noise.effect_scale
        self._fitted_effects = self._marginal.identify_effects(effects)
        self._residual = compute_marginal_residual(edge_data, estimate).T
        self._active_set = active_set
        self._critical_values = stdtrit(
            self._marginal.degrees_of_freedom, (1 + INTERVAL_PROBABILITY) / 2
        )

        entries = list_term_entries(active_set.u != 0, active_set.side)
        entries = entries.select_rows(np.argsort(loci.term_loci[entries.terms], kind="stable"))
        self._entries = entries.select_rows(edge_data.is_nonconstant[entries.edges])
        self._member_weights = active_set.u[active_set.u != 0]
        bounds = range(loci.snps.size + 1)
        self._entry_offsets = np.searchsorted(loci.term_loci[self._entries.terms], bounds)
        self._discovery_offsets = np.searchsorted(self._discoveries.loci, bounds)
        penalties = np.bincount(loci.term_loci, compute_term_penalties(active_set))
        self._penalties = penalties + compute_snp_penalty(edge_data, config)
        threshold = config.fdr * loci.snps.size / edge_data.predictors.variant_count
        self._log_margins = np.log(threshold / selection.locus_p_values)

    def compute_intervals(self, k: int, reported_effects: Float64Array) -> LocusIntervals:
        """Compute the intervals of locus `k`, whose effect on each edge is `reported_effects`."""
        edge_data = self._edge_data
        is_diffuse = self._is_diffuse[k]
        edges = np.flatnonzero(edge_data.is_nonconstant if is_diffuse else reported_effects)
        effects = reported_effects[edges]
        residual = self._residual[edges]
        if edge_data.missing.edges.size:
            edge_x = edge_data.missing.residualize_predictor(self._marginal.x[k])
            information = np.ones(len(self._residual))
            information[edge_data.missing.edges] = np.sum(edge_x**2, axis=1)
            residual /= np.where(information > MIN_INFORMATION, information, np.inf)[edges, None]

        # The rows are each node's sum, the mean, and the projection on the effect itself.
        pattern = effects * self._inverse_scale[edges] ** 2
        nodes, weights = _build_summary_weights(
            edge_data.node_count, edges, self._find_averaged_edges(k, edges), pattern
        )
        slopes, errors = self._regress_outcomes(self._marginal, k, weights @ residual)
        estimates = weights @ self._fitted_effects[k, edges] + slopes
        reported = weights @ effects
        z = abs(estimates[-1]) / max(errors[-1], 1e-300)
        # The statistic at which the locus would have missed its threshold.
        squared_cutoff = min(max(z * z - 2 * self._log_margins[k], 0), self._penalties[k], z * z)
        allowance = _compute_selection_allowance(z, squared_cutoff**0.5)
        limits = _build_limits(estimates, self._critical_values[k] * errors, allowance, reported)

        rows = slice(*self._discovery_offsets[k : k + 2])
        reported_edges = reported_effects[self._discoveries.edges[rows]]
        centers, errors = self._estimate_listed_edges(k, rows, reported_edges, edges, residual)
        half_widths = self._discoveries.critical_values[rows] * errors
        edge_limits = _build_limits(centers, half_widths, allowance, reported_edges)
        return LocusIntervals(reported[-2], limits[-2], nodes, limits[:-2], edge_limits)

    def _find_averaged_edges(self, k: int, edges: IndexArray) -> BoolArray:
        """Return which of `edges` the mean covers. A minor diffuse term does not dilute it."""
        if self._is_diffuse[k]:
            terms = self._active_set[self._active_set.loci.term_loci == k]

            def sum_terms(mask: BoolArray) -> Float64Array:
                return terms[mask].compute_locus_effects()[0] * self._term_scale

            if find_dominant_shape(terms.shapes, sum_terms) != "diffuse":
                return sum_terms(terms.shapes != "diffuse")[edges] != 0
        return np.ones(edges.size, bool)

    def _estimate_listed_edges(
        self, k: int, rows: slice, fitted: Float64Array, edges: IndexArray, residual: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return estimates and standard errors, pooled where an edge agrees with its term."""
        discoveries = self._discoveries
        estimates = discoveries.estimates[rows].copy()
        errors = discoveries.standard_errors[rows].copy()
        is_pooled = discoveries.is_in_term_family[rows] & (fitted != 0)
        is_pooled &= np.abs(estimates - fitted) <= MAX_LACK_OF_FIT * errors
        if self._is_diffuse[k] or self._marginal.redundancy[:, k].any() or not is_pooled.any():
            return estimates, errors
        entries = self._entries.select_rows(slice(*self._entry_offsets[k : k + 2]))
        basis = _compute_tangent_basis(entries, self._member_weights, edges, self._term_scale)
        if basis.size:
            scale = self._inverse_scale[edges]
            factors = self._adjusted.factors
            coordinates = compute_ols_residual(basis.T * scale @ residual, factors, axis=1)
            indices = np.searchsorted(edges, discoveries.edges[rows][is_pooled])
            projected = basis[indices] @ coordinates
            fitted_errors = self._regress_outcomes(self._adjusted, k, projected)[1]
            estimates[is_pooled], errors[is_pooled] = _pool_estimates(
                estimates[is_pooled],
                errors[is_pooled],
                fitted[is_pooled],
                fitted_errors / scale[indices],
            )
        return estimates, errors

    def _regress_outcomes(
        self, contrasts: LocusContrasts, k: int, outcomes: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the effect of locus `k` on each row of `outcomes`, and its standard error."""
        x = contrasts.x[k]
        (slopes,), (variances,) = estimate_slopes(x[None], outcomes.T, contrasts.leverage)
        variances *= self._edge_data.relatedness.compute_inflation_by_outcome(x, outcomes.T, slopes)
        return slopes / contrasts.norms[k], np.sqrt(variances) / contrasts.norms[k]


def _build_summary_weights(
    node_count: int, edges: IndexArray, is_averaged: BoolArray, pattern: Float64Array
) -> tuple[IndexArray, Float64Array | csr_array]:
    """Return the endpoints of `edges`, and rows of weights: one per node, the mean, `pattern`."""
    endpoints = np.concatenate(
        [endpoint_nodes[edges] for endpoint_nodes in get_edge_endpoints(node_count)]
    )
    nodes, rows = np.unique(endpoints, return_inverse=True)
    rows = np.concatenate([rows, np.repeat([nodes.size, nodes.size + 1], edges.size)])
    values = np.concatenate(
        [np.ones(2 * edges.size), is_averaged / is_averaged.sum().clip(1), pattern]
    )
    indices = (rows, np.tile(np.arange(edges.size), 4))
    shape = (nodes.size + 2, edges.size)
    if shape[0] * shape[1] > MAX_JACOBIAN_SIZE:
        return nodes, csr_array((values, indices), shape)
    weights = np.zeros(shape)
    weights[indices] = values
    return nodes, weights


def _compute_tangent_basis(
    entries: TermEntries, member_weights: Float64Array, edges: IndexArray, scale: Float64Array
) -> Float64Array:
    """Return an orthonormal basis of the changes to `edges` that the node weights can make.

    `scale` converts terms to units of the noise. The basis is empty if it would be too large.
    """
    members = np.concatenate([entries.first_members, entries.second_members])
    distinct, columns = np.unique(members, return_inverse=True)
    if not 0 < edges.size * distinct.size <= MAX_JACOBIAN_SIZE:
        return np.zeros((edges.size, 0))
    jacobian = np.zeros((edges.size, distinct.size))
    partner_weights = member_weights[members.reshape(2, -1)[::-1]] * scale[entries.edges]
    jacobian[np.searchsorted(edges, entries.edges), columns.reshape(2, -1)] = partner_weights
    jacobian /= np.linalg.norm(jacobian, axis=0)
    values, vectors = np.linalg.eigh(jacobian.T @ jacobian)
    return jacobian @ (vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8]))


def _pool_estimates(
    estimates: Float64Array, errors: Float64Array, fitted: Float64Array, fitted_errors: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Shrink unpooled edge estimates toward their fitted effects, according to the lack of fit.

    The lack of fit is a variance in units of `errors`. It is raised by one standard error.

    Returns:
        The empirical Bayes estimates and their standard errors.
    """
    explained = np.minimum((fitted_errors / errors) ** 2, 1)
    expected = max(np.mean(1 - explained), 1e-3)
    mean_square = np.mean(((estimates - fitted) / errors) ** 2)
    lack_of_fit = max(mean_square - expected, 0) + np.sqrt(2 * expected / estimates.size)
    weight = lack_of_fit / (lack_of_fit + expected)
    variances = explained + weight * (1 - explained)
    return fitted + weight * (estimates - fitted), errors * np.sqrt(variances)


def _compute_selection_allowance(z: float, cutoff: float) -> float:
    """Return the extra half-width toward zero, as a fraction of an estimate, in quadrature.

    The locus was selected because its statistic `z` exceeded `cutoff`. The lower limit of its mean
    is that of a normal distribution truncated there, but not below 0.
    """
    if z <= NORMAL_QUANTILE:
        return 0.0
    distances = NORMAL_QUANTILE * (z / NORMAL_QUANTILE) ** (np.arange(64) / 63)
    log_tails = log_ndtr(-distances) - log_ndtr(z - cutoff - distances)
    distance = np.interp(-np.log((1 - INTERVAL_PROBABILITY) / 2), -log_tails, distances)
    return float(np.sqrt(max(distance**2 - NORMAL_QUANTILE**2, 0)) / z)


def _build_limits(
    centers: Float64Array, half_widths: Float64Array, allowance: float, reported: Float64Array
) -> Float64Array:
    """Return lower and upper limits, widened toward zero and to contain `reported`."""
    inner = np.hypot(half_widths, allowance * centers)
    lower = centers - np.where(centers > 0, inner, half_widths)
    upper = centers + np.where(centers > 0, half_widths, inner)
    margin = MIN_MARGIN_FRACTION * half_widths
    return np.column_stack(
        [np.minimum(lower, reported - margin), np.maximum(upper, reported + margin)]
    )
