"""Pointwise log-likelihood and predictive draws of the block means, for checks and comparisons."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Labels
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES, MixedModelDesign
from bayesnet.blnr.inference.mcmc.variance_components import fit_laplace_approximation
from bayesnet.blnr.inference.posterior import compute_term_coefficients
from bayesnet.core.predictive import select_draw_indices
from bayesnet.runtime import streams
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.mixed.likelihood import MEASUREMENT, compute_subject_log_likelihood

DRAW_BATCH_SIZE, VALUE_BATCH_SIZE = 100, 8_000_000


class ParameterDraws(NamedTuple):
    """The draws of all chains, in the model's units.

    Attributes:
        coefficients: Shape (draw_count, pair_count, column_count).
        variances: Shape (draw_count, pair_count, COMPONENT_COUNT).
    """

    coefficients: Float64Array
    variances: Float64Array


def stack_parameters(design: MixedModelDesign, variables: xr.Dataset) -> ParameterDraws:
    """Collect the spec's variables into arrays, with the chains concatenated."""
    beta = compute_term_coefficients(design, variables)
    coefficients = np.concatenate([variables["nuisance"].to_numpy(), beta], axis=-1)
    zeros = np.zeros(beta.shape[:-1])
    variances = np.stack([variables.get(name, zeros) for name in VARIANCE_NAMES], axis=-1)
    return ParameterDraws(np.concatenate(coefficients), np.concatenate(variances))


def compute_pointwise_log_likelihood(
    edges: EdgeData,
    design: MixedModelDesign,
    blocks: BlockStatistics,
    label_draws: Labels,
    parameters: ParameterDraws,
) -> Float32Array:
    """Compute each subject's log-likelihood, with the edge means estimated from all others.

    Args:
        edges: The analyzed scans.
        design: The mixed model.
        blocks: Statistics whose scales are those of `parameters`.
        label_draws: Shape (draw_count, node_count), or (1, node_count) for a fixed partition.
        parameters: The posterior draws.

    Returns:
        Shape (draw_count, subject_count).
    """
    coefficients, variances = parameters
    distinct, partition_indices = np.unique(label_draws, axis=0, return_inverse=True)
    partition_indices = np.resize(partition_indices, len(variances))
    result = np.empty((len(variances), design.subject_count), np.float32)
    for index, labels in enumerate(distinct):
        excess_squares = np.zeros((len(blocks.y), design.subject_count))
        if np.nan_to_num(edges.intercepts).any():
            excess_squares = _compute_excess_squares(edges, design, labels, blocks.block_count)
            excess_squares /= blocks.edge_scale**2
        draw_indices = np.flatnonzero(partition_indices == index)
        for batch in make_batch_slices(draw_indices.size, VALUE_BATCH_SIZE // design.subject_count):
            rows = draw_indices[batch]
            draws = ParameterDraws(coefficients[rows], variances[rows])
            optimism = 1 / draws.variances[..., MEASUREMENT] @ excess_squares / 2
            in_sample = compute_edge_log_likelihood(edges, design, blocks, labels, draws)
            result[rows] = in_sample - optimism
    return result


def compute_edge_log_likelihood(
    edges: EdgeData,
    design: MixedModelDesign,
    reference: BlockStatistics,
    labels: Labels,
    parameters: ParameterDraws,
) -> Float64Array:
    """Compute the log-likelihood of all of each subject's edges, given their relatives' scans.

    It is in the input's units, so that partitions can be compared. Random effects are integrated
    out.

    Args:
        edges: The scans to evaluate.
        design: Their mixed model.
        reference: Statistics whose scales are those of `parameters`.
        labels: The partition, shape (node_count,).
        parameters: The posterior draws.

    Returns:
        Shape (draw_count, subject_count).
    """
    sums, counts, squares = edges.compute_scan_sums(labels, reference.block_count)
    blocks = BlockStatistics.from_sums(
        sums, counts, squares.sum(axis=1), reference.pair_scales, reference.edge_scale
    )
    log_noise = np.log(blocks.noise, out=np.zeros_like(sums), where=counts > 0)

    def sum_by_subject(values: Float64Array) -> Float64Array:
        return np.add.reduceat(values, design.subject_starts[:-1], axis=1)

    within_squares = sum_by_subject((squares - sums**2 / counts.clip(1)) / blocks.edge_scale**2)
    degrees_of_freedom = sum_by_subject((counts - 1).clip(0))
    log_jacobian = sum_by_subject(log_noise / 2 - counts * np.log(blocks.edge_scale)).sum(axis=0)
    coefficients, variances = parameters

    def evaluate_batch(batch: slice) -> list[Float64Array]:
        residuals = (blocks.y - draw @ design.columns for draw in coefficients[batch])
        return [
            compute_subject_log_likelihood(design, residual, blocks.noise, draw)
            for residual, draw in zip(residuals, variances[batch], strict=True)
        ]

    mean_terms = np.vstack(
        [*map_in_threads(evaluate_batch, make_batch_slices(len(variances), DRAW_BATCH_SIZE))]
    )
    edge_variance = variances[..., MEASUREMENT]
    within_deviance = (
        np.log(2 * np.pi * edge_variance) @ degrees_of_freedom + 1 / edge_variance @ within_squares
    )
    return mean_terms + log_jacobian - within_deviance / 2


def draw_posterior_predictive(
    design: MixedModelDesign, blocks: BlockStatistics, parameters: ParameterDraws, run: Run
) -> Float32Array:
    """Draw the block means of new subjects, from a subset of the posterior draws.

    Args:
        design: The mixed model.
        blocks: Statistics whose scales are those of `parameters`.
        parameters: The posterior draws.
        run: Source of the seed.

    Returns:
        Shape (selected_draw_count, scan_count, pair_count), in the input's units.
    """
    rng = run.make_rng(streams.PREDICTIVE)
    coefficients, variances = parameters
    draw_indices = select_draw_indices(len(variances), blocks.y.size)
    means = np.empty((draw_indices.size, *blocks.y.T.shape), np.float32)
    for row, k in enumerate(draw_indices):
        means[row] = _draw_block_means(design, blocks, coefficients[k], variances[k], rng)
    return means


def draw_prior_predictive(
    design: MixedModelDesign, blocks: BlockStatistics, draw_count: int, run: Run
) -> Float64Array:
    """Draw block means with effects from their prior.

    All other parameters have vague priors, and are fixed at their estimates without the effects.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        draw_count: Number of draws.
        run: Source of the seed.

    Returns:
        Shape (draw_count, scan_count, pair_count), in the input's units.
    """
    null_design = replace(design, x=design.x[:, : design.nuisance_count], terms=())
    laplace = fit_laplace_approximation(null_design, blocks)
    rng = run.make_rng(streams.PRIOR)
    priors = design.priors
    shape = len(blocks.y), len(design.terms)
    means = []
    for _ in range(draw_count):
        delta = rng.random(shape) < priors.inclusion_odds / (1 + priors.inclusion_odds)
        beta = design.apply_heredity(delta) * rng.normal(0, priors.slab_sd, shape)
        coefficients = np.hstack([laplace.coefficients.nuisance, beta])
        means.append(_draw_block_means(design, blocks, coefficients, laplace.variances, rng))
    return np.array(means)


def _compute_excess_squares(
    edges: EdgeData, design: MixedModelDesign, labels: Labels, block_count: int
) -> Float64Array:
    """Compute the increase in a subject's sum of squares if the edge means exclude that subject.

    The edge means are not sampled, so no reweighting of the draws can exclude a subject from them.

    Returns:
        Shape (pair_count, subject_count).
    """
    starts, scan_counts = design.subject_starts, np.diff(design.subject_starts)
    batch_size = 1 + VALUE_BATCH_SIZE // (edges.mean.size * int(scan_counts.max()))
    within_squares = []
    for batch in make_batch_slices(design.subject_count, batch_size):
        bounds = starts[batch.start : batch.stop + 1]
        scans = np.split(
            edges.standardize_scans(slice(bounds[0], bounds[-1])), bounds[1:-1] - bounds[0]
        )
        totals = np.array([deviations.sum(axis=0) for deviations in scans])
        subject_edges = replace(
            edges, values=totals, rows=np.arange(len(totals)), intercepts=0 * edges.intercepts
        )
        sums, counts, squares = subject_edges.compute_scan_sums(labels, block_count)
        within_squares.append(squares - sums**2 / counts.clip(1))
    other_scan_counts = starts[-1] - scan_counts
    factor = 2 / other_scan_counts + scan_counts / other_scan_counts**2
    return np.hstack(within_squares) * edges.pooled_sd**2 * factor


def _draw_block_means(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    coefficients: Float64Array,
    variances: Float64Array,
    rng: np.random.Generator,
) -> Float64Array:
    """Draw the block means of new subjects, shape (scan_count, pair_count).

    The scans are shuffled, since the mean of many draws would otherwise disclose each exposure.
    """
    scan, edge, intercept, slope_on_intercept, slope, family = variances.T[..., None]
    intercepts, slopes = rng.standard_normal((2, len(variances), design.subject_count))
    intercepts *= np.sqrt(intercept)
    slopes = slope_on_intercept * intercepts + np.sqrt(slope) * slopes
    family_effects = rng.normal(0, np.sqrt(family), (len(variances), design.family_count))
    intercepts += family_effects[:, design.family_indices]
    subjects = design.subject_indices
    mean = (
        coefficients @ design.columns + intercepts[:, subjects] + slopes[:, subjects] * design.time
    )
    means = rng.normal(mean, np.sqrt(scan + edge * blocks.noise)) * blocks.pair_scales[:, None]
    return rng.permutation(means.T)
