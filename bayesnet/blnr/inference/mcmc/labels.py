"""Gibbs sampling of the partition, and relabeling of its draws."""

import math

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Labels, build_pair_index_matrix
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.graphs import get_edge_index_matrix
from bayesnet.stats.mixed.likelihood import MEASUREMENT, RESIDUAL
from bayesnet.stats.mixed.random_effects import RandomEffectPosterior


class LabelSampler:
    """Gibbs updates of each node's block, from cached sums of its edges into every block.

    Args:
        edges: The analyzed scans.
        labels: The initial partition, shape (node_count,).
        block_count: Number of blocks.
        reference: Statistics whose scales are retained.

    Attributes:
        labels: The current partition.
        blocks: The block statistics under `labels`.
    """

    def __init__(
        self, edges: EdgeData, labels: Labels, block_count: int, reference: BlockStatistics
    ) -> None:
        self.labels = labels.astype(np.int64)
        self._edges = edges
        self._reference = reference
        shape = labels.size, block_count, edges.rows.size
        self._cache = np.zeros(shape), np.zeros(shape), np.zeros(shape[:2])
        _fill_cache(*self._edge_arrays, self.labels, *self._cache)
        self.blocks = self._compute_block_statistics()

    def update_labels(
        self,
        design: MixedModelDesign,
        fitted: Float64Array,
        variances: Float64Array,
        log_proportions: Float64Array,
        rng: np.random.Generator,
    ) -> None:
        """Draw every scan's latent block means, and then each node's block given those.

        Args:
            design: The mixed model.
            fitted: The fixed effects, shape (pair_count, scan_count).
            variances: Shape (pair_count, COMPONENT_COUNT).
            log_proportions: The log prior probability of each block, shape (block_count,).
            rng: Source of randomness.
        """
        blocks, block_count = self.blocks, log_proportions.size
        means = (
            _draw_latent_means(design, blocks, fitted, variances, rng) * blocks.pair_scales[:, None]
        )
        edge_variance = variances[:, MEASUREMENT] * blocks.edge_scale**2
        scores = log_proportions + rng.gumbel(size=(self.labels.size, block_count))
        parameters = means, edge_variance, build_pair_index_matrix(block_count)
        if _sweep_labels(*self._edge_arrays, self.labels, *self._cache, *parameters, scores):
            self.blocks = self._compute_block_statistics()

    @property
    def _edge_arrays(self) -> tuple[NDArray, IndexArray, Float64Array, NDArray[np.uint32]]:
        return (
            self._edges.values,
            self._edges.rows,
            self._edges.intercepts,
            get_edge_index_matrix(self.labels.size),
        )

    def _compute_block_statistics(self) -> BlockStatistics:
        block_count = self._cache[0].shape[1]
        first, second = np.triu_indices(block_count)
        membership = (self.labels == np.arange(block_count)[:, None]) * 1.0
        multiplicity = 1 + (first == second)  # an edge within a block is cached at both endpoints
        sums, counts, squares = (
            (np.tensordot(membership, cached, 1)[first, second].T / multiplicity).T
            for cached in self._cache
        )
        return BlockStatistics.from_sums(
            sums, counts, squares, self._reference.pair_scales, self._reference.edge_scale
        )


def relabel_draws(posterior: xr.Dataset, reference: Labels) -> xr.Dataset:
    """Renumber the blocks of every draw to match `reference`. The model is invariant to this.

    Args:
        posterior: Draws with `labels`. Variables whose third dimension is `block` or `pair` are
            permuted along it.
        reference: Shape (node_count,).
    """
    block_count, labels = posterior.sizes["block"], posterior["labels"].to_numpy()
    distinct, inverse = np.unique(labels.reshape(-1, reference.size), axis=0, return_inverse=True)
    matches = np.array([_match_blocks(draw, reference, block_count) for draw in distinct])
    sources = matches[inverse.reshape(labels.shape[:2])]
    first, second = np.triu_indices(block_count)
    indices_by_dimension = {
        "block": sources,
        "pair": build_pair_index_matrix(block_count)[sources[..., first], sources[..., second]],
    }
    relabeled = posterior.copy(deep=True)
    for name, values in posterior.items():
        indices = indices_by_dimension.get(str(values.dims[2]))
        if indices is not None:
            indices = np.expand_dims(indices, tuple(range(3, values.ndim)))
            relabeled[name].data = np.take_along_axis(values.to_numpy(), indices, axis=2)
    relabeled["labels"].data = np.take_along_axis(np.argsort(sources), labels, axis=2)
    return relabeled


def find_modal_labels(label_draws: NDArray) -> Labels:
    """Return each node's most frequent block, from relabeled draws of shape (..., node_count)."""
    by_node = label_draws.reshape(-1, label_draws.shape[-1]).T
    return np.array([np.bincount(draws).argmax() for draws in by_node])


def _match_blocks(labels: Labels, reference: Labels, block_count: int) -> IndexArray:
    """Return for each block of `reference` its match in `labels`, maximizing the total overlap."""
    overlap = np.bincount(reference * block_count + labels, minlength=block_count**2)
    return linear_sum_assignment(overlap.reshape(block_count, block_count), maximize=True)[1]


def _draw_latent_means(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    fitted: Float64Array,
    variances: Float64Array,
    rng: np.random.Generator,
) -> Float64Array:
    """Draw the spec's `m` from its conditional posterior, shape (pair_count, scan_count)."""
    posterior = RandomEffectPosterior(design, blocks.y - fitted, blocks.noise, variances)
    effects = posterior.draw_effects(rng)[:, design.subject_indices]
    prior_mean = fitted + effects[..., 0] + effects[..., 1] * design.time
    scan_variance = variances[:, [RESIDUAL]]
    noise_variance = variances[:, [MEASUREMENT]] * blocks.noise
    weight = np.where(blocks.noise > 0, scan_variance / (scan_variance + noise_variance), 0)
    mean = prior_mean + weight * (blocks.y - prior_mean)
    return mean + np.sqrt(scan_variance * (1 - weight)) * rng.standard_normal(mean.shape)


@compile_kernel()
def _update_node_cache(
    values: NDArray,
    rows: NDArray,
    intercepts: Float64Array,
    edge_indices: NDArray,
    v: int,
    block: int,
    sign: float,
    sums: Float64Array,
    counts: Float64Array,
    squares: Float64Array,
) -> None:
    """Add node `v` to a block, or remove it, in the cache of every other node.

    Args:
        values: The weights of all input scans, shape (row_count, edge_count).
        rows: The analyzed rows, shape (scan_count,).
        intercepts: Shape (edge_count,).
        edge_indices: The edge between each two nodes, shape (node_count, node_count).
        v: The node index.
        block: The block index.
        sign: 1 to add the node, or -1 to remove it.
        sums: Sums of each node's weights by block, shape (node_count, block_count, scan_count).
        counts: Numbers of observed weights, in the shape of `sums`.
        squares: Sums of squares over all scans, shape (node_count, block_count).
    """
    for s in range(rows.size):
        for w in range(len(edge_indices)):
            weight = values[rows[s], edge_indices[v, w]] - intercepts[edge_indices[v, w]]
            if w != v and not math.isnan(weight):
                sums[w, block, s] += sign * weight
                counts[w, block, s] += sign
                squares[w, block] += sign * weight * weight


@compile_kernel()
def _fill_cache(
    values: NDArray,
    rows: NDArray,
    intercepts: Float64Array,
    edge_indices: NDArray,
    labels: Labels,
    sums: Float64Array,
    counts: Float64Array,
    squares: Float64Array,
) -> None:
    """Add each node to its block in `labels`. `_update_node_cache` documents the arrays."""
    for v in range(labels.size):
        _update_node_cache(
            values, rows, intercepts, edge_indices, v, labels[v], 1.0, sums, counts, squares
        )


@compile_kernel(fastmath={"reassoc", "contract"})
def _sweep_labels(
    values: NDArray,
    rows: NDArray,
    intercepts: Float64Array,
    edge_indices: NDArray,
    labels: Labels,
    sums: Float64Array,
    counts: Float64Array,
    squares: Float64Array,
    means: Float64Array,
    variance: Float64Array,
    pair_indices: NDArray,
    scores: Float64Array,
) -> bool:
    """Draw each node's block in turn, and update `labels` and the cache in place.

    The arguments that are not listed are those of `_update_node_cache`.

    Args:
        labels: The partition, shape (node_count,).
        means: The latent block means in the input's units, shape (pair_count, scan_count).
        variance: The edge variance in the input's units, shape (pair_count,).
        pair_indices: The result of `build_pair_index_matrix`.
        scores: Log prior plus Gumbel noise, shape (node_count, block_count). The log-likelihood is
            added in place, so that the maximum of a row is a draw.

    Returns:
        Whether any node changed its block.
    """
    has_moved = False
    log_variance = np.log(variance)
    for v in range(labels.size):
        for r in range(len(pair_indices)):
            total, count = sums[v, r], counts[v, r]
            weight_count = count.sum()
            for q in range(len(pair_indices)):
                mean, residual_squares = means[pair_indices[q, r]], squares[v, r]
                for s in range(mean.size):
                    residual_squares += mean[s] * (count[s] * mean[s] - 2 * total[s])
                scores[v, q] -= 0.5 * (
                    residual_squares / variance[pair_indices[q, r]]
                    + weight_count * log_variance[pair_indices[q, r]]
                )
        new_block = int(np.argmax(scores[v]))
        if new_block != labels[v]:
            _update_node_cache(
                values, rows, intercepts, edge_indices, v, labels[v], -1.0, sums, counts, squares
            )
            _update_node_cache(
                values, rows, intercepts, edge_indices, v, new_block, 1.0, sums, counts, squares
            )
            labels[v], has_moved = new_block, True
    return has_moved
