"""A partition of the nodes, and the sufficient statistics of the edges under it."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel
from bayesnet.runtime.memmap import make_row_batches
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import count_nodes, get_edge_endpoints
from bayesnet.stats.p_values import compute_normal_scores

Labels = NDArray[np.int64]
# The scale of the block means: each pair's SD, one SD for all pairs, or the input's units.
type Scaling = Literal["per_pair", "common", "none"]

EDGE_BATCH_SIZE = 4096  # small enough that the totals stay in the CPU cache


@cache
def build_pair_index_matrix(block_count: int) -> NDArray[np.int64]:
    """Map two block indices to their pair's index in the upper triangle, diagonal included.

    Returns:
        A symmetric matrix, shape (block_count, block_count).
    """
    first, second = np.triu_indices(block_count)
    pair_indices = np.zeros((block_count, block_count), np.int64)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(first.size)
    return pair_indices


def compute_edge_pairs(labels: Labels, block_count: int) -> NDArray[np.int64]:
    """Return each edge's block pair index, shape (edge_count,), for the nodes' `labels`."""
    first, second = get_edge_endpoints(labels.size)
    return build_pair_index_matrix(block_count)[labels[first], labels[second]]


@dataclass(frozen=True)
class Partition:
    """An assignment of nodes to blocks.

    Attributes:
        labels: The block index of each node, shape (node_count,).
        names: The name of each block.
        selection: The criteria by block count, if the count was searched.
    """

    labels: Labels
    names: pd.Index
    selection: pd.DataFrame | None = None

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return len(self.names)

    @property
    def pairs(self) -> pd.DataFrame:
        """The names `block_a` and `block_b` of each block pair."""
        first, second = np.triu_indices(self.block_count)
        return pd.DataFrame({"block_a": self.names[first], "block_b": self.names[second]})

    @property
    def pair_names(self) -> list[str]:
        """The label of each block pair, such as "1 & 2"."""
        return [f"{first} & {second}" for first, second in self.pairs.itertuples(index=False)]

    @property
    def edge_pairs(self) -> NDArray[np.int64]:
        """The block pair index of each edge."""
        return compute_edge_pairs(self.labels, self.block_count)


@dataclass(frozen=True)
class EdgeData:
    """The analyzed scans, as rows of the input array, which is never copied.

    Attributes:
        values: The weights of all input scans, shape (row_count, edge_count); NaN if missing.
        rows: The row of each analyzed scan, shape (scan_count,).
        mean: Each edge's mean over the scans in which it is observed, shape (edge_count,).
        intercepts: Subtracted from the weights, shape (edge_count,); NaN for an excluded edge.
        variance: Each edge's variance, shape (edge_count,); 0 for a constant edge.
    """

    values: NDArray
    rows: IndexArray
    mean: Float64Array
    intercepts: Float64Array
    variance: Float64Array

    @classmethod
    def from_weights(cls, values: NDArray, rows: IndexArray, published: bool) -> Self:
        """Compute the mean and variance of each edge.

        Args:
            values: Shape (row_count, edge_count).
            rows: The rows to analyze.
            published: If set, all intercepts are 0. Otherwise each edge's intercept is its mean,
                and constant edges are excluded.
        """
        batches = make_batch_slices(values.shape[1], EDGE_BATCH_SIZE)
        moments = map_in_threads(lambda batch: _compute_edge_moments(values, rows, batch), batches)
        mean, variance = np.hstack([*moments])
        is_nonconstant = variance > (10 * np.finfo(values.dtype).eps * mean) ** 2
        intercepts = np.zeros(mean.size) if published else np.where(is_nonconstant, mean, np.nan)
        return cls(values, rows, mean, intercepts, np.where(is_nonconstant, variance, 0))

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return count_nodes(self.mean.size)

    @property
    def pooled_sd(self) -> float:
        """The root mean variance of the nonconstant edges."""
        return float(np.sqrt(self.variance[self.variance > 0].mean()))

    def standardize_scans(self, scans: slice) -> Float32Array:
        """Subtract the intercepts from a range of `scans`, and divide by `pooled_sd`.

        Returns:
            Shape (selected_scan_count, edge_count); 0 where a weight is missing or excluded.
        """
        return _standardize_scans(
            self.values, self.rows[scans], self.intercepts, 1 / self.pooled_sd
        )

    def compute_pair_sums(
        self, labels: Labels, block_count: int
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return `compute_scan_sums`, with the squares summed over scans to shape (pair_count,)."""
        sums, counts, squares = self.compute_scan_sums(labels, block_count)
        return sums, counts, squares.sum(axis=1)

    def compute_scan_sums(
        self, labels: Labels, block_count: int
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Sum the observed weights, minus their intercepts, by block pair and scan.

        Args:
            labels: The partition, shape (node_count,).
            block_count: Number of blocks.

        Returns:
            The sums, counts and sums of squares, each of shape (pair_count, scan_count).
        """
        edge_pairs = compute_edge_pairs(labels, block_count)
        pair_count = block_count * (block_count + 1) // 2
        included = np.flatnonzero(~np.isnan(self.intercepts))
        order = included[np.argsort(edge_pairs[included], kind="stable")]
        bounds = np.searchsorted(edge_pairs[order], np.arange(pair_count + 1))
        layout = self.intercepts[order], order.astype(np.uint32), bounds
        results = map_in_threads(
            lambda batch: _compute_scan_sums(self.values, self.rows[batch], *layout),
            make_row_batches(self.rows.size, self.mean.size),
        )
        sums, counts, squares = map(np.hstack, zip(*results, strict=True))
        return sums, counts, squares


@dataclass(frozen=True)
class BlockStatistics:
    """The sufficient statistics of each block pair, in the model's units.

    Attributes:
        y: The mean weight, shape (pair_count, scan_count); 0 if none of the edges is observed.
        noise: The variance of `y` per unit of edge variance, in the shape of `y`; 0 if missing.
        within_squares: The sum of squares around those means, shape (pair_count,).
        degrees_of_freedom: The degrees of freedom of `within_squares`, shape (pair_count,).
        pair_scales: The factor from `y` to the input's units, shape (pair_count,).
        edge_scale: The factor from the SD of an edge to the input's units.
    """

    y: Float64Array
    noise: Float64Array
    within_squares: Float64Array
    degrees_of_freedom: Float64Array
    pair_scales: Float64Array
    edge_scale: float

    @classmethod
    def from_sums(
        cls,
        sums: Float64Array,
        counts: Float64Array,
        squares: Float64Array,
        pair_scales: Float64Array,
        edge_scale: float,
    ) -> Self:
        """Scale the result of `EdgeData.compute_pair_sums`.

        Args:
            sums: Sums of the weights, shape (pair_count, scan_count).
            counts: Numbers of observed weights, in the shape of `sums`.
            squares: Sums of squares over all scans, shape (pair_count,).
            pair_scales: The scale of each pair's means, shape (pair_count,).
            edge_scale: The scale of the edges around those means.
        """
        inverse_counts = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)
        means = sums * inverse_counts
        within_squares = (squares - np.sum(sums * means, axis=1)).clip(0) / edge_scale**2
        noise = inverse_counts * (edge_scale / pair_scales[:, None]) ** 2
        degrees_of_freedom = (counts - 1).clip(0).sum(axis=1)
        y = means / pair_scales[:, None]
        return cls(y, noise, within_squares, degrees_of_freedom, pair_scales, edge_scale)

    @classmethod
    def from_edges(
        cls, edges: EdgeData, labels: Labels, block_count: int, scaling: Scaling
    ) -> Self:
        """Compute the statistics under a partition.

        Args:
            edges: The analyzed scans.
            labels: The partition, shape (node_count,).
            block_count: Number of blocks.
            scaling: How the block means are standardized.
        """
        sums = edges.compute_pair_sums(labels, block_count)
        unscaled = cls.from_sums(*sums, np.ones(len(sums[0])), 1.0)
        if scaling == "none":
            return unscaled
        variance = np.sum(unscaled.y**2, axis=1) / np.sum(unscaled.noise > 0, axis=1).clip(1)
        if scaling == "common":
            variance = np.full_like(variance, variance.mean())
        return cls.from_sums(
            *sums, np.where(variance > 0, np.sqrt(variance), edges.pooled_sd), edges.pooled_sd
        )

    def with_labels(self, edges: EdgeData, labels: Labels) -> Self:
        """Recompute from `edges` under other `labels`, with the same block count and scales."""
        return self.from_sums(
            *edges.compute_pair_sums(labels, self.block_count), self.pair_scales, self.edge_scale
        )

    def with_normal_scores(self) -> Self:
        """Replace the block means by normal scores.

        With rare alleles, heavy tails would otherwise give false positives.
        """
        scores = compute_normal_scores(np.where(self.noise > 0, self.y, np.nan).T)
        return replace(self, y=np.ascontiguousarray(np.nan_to_num(scores).T))

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return math.isqrt(2 * len(self.y))

    @property
    def observed_means(self) -> Float64Array:
        """The block means in the input's units, shape (scan_count, pair_count); NaN if missing."""
        return np.where(self.noise > 0, self.y * self.pair_scales[:, None], np.nan).T

    @property
    def log_jacobian(self) -> float:
        """The offset from these statistics' log density to the edges', in the input's units."""
        is_observed = self.noise > 0
        mean_term = 0.5 * np.log(self.noise[is_observed]).sum()
        return float(
            mean_term
            - (is_observed.sum() + self.degrees_of_freedom.sum()) * np.log(self.edge_scale)
        )


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_edge_moments(
    values: NDArray, rows: IndexArray, edges: slice
) -> tuple[Float64Array, Float64Array]:
    """Return the mean and variance of `values[rows, edges]` by column, ignoring NaN."""
    size = edges.stop - edges.start
    total, count, squares = np.zeros(size), np.zeros(size), np.zeros(size)
    for row in rows:
        scan = values[row][edges.start : edges.stop]
        for e in range(scan.size):
            total[e] += 0.0 if math.isnan(scan[e]) else scan[e]
            count[e] += 0.0 if math.isnan(scan[e]) else 1.0
    mean = total / count
    for row in rows:
        scan = values[row][edges.start : edges.stop]
        for e in range(scan.size):
            squares[e] += 0.0 if math.isnan(scan[e]) else (scan[e] - mean[e]) ** 2
    return mean, squares / count


@compile_kernel()
def _standardize_scans(
    values: NDArray, rows: IndexArray, intercepts: Float64Array, inverse_sd: float
) -> Float32Array:
    """Return `(values[rows] - intercepts) * inverse_sd`, with 0 for NaN."""
    standardized = np.empty((rows.size, intercepts.size), np.float32)
    for s in range(rows.size):
        scan, out = values[rows[s]], standardized[s]
        for e in range(intercepts.size):
            weight = (scan[e] - intercepts[e]) * inverse_sd
            out[e] = 0.0 if math.isnan(weight) else weight
    return standardized


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_scan_sums(
    values: NDArray,
    rows: IndexArray,
    intercepts: Float64Array,
    order: NDArray[np.uint32],
    bounds: NDArray,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Compute the result of `EdgeData.compute_scan_sums` for some scans.

    Args:
        values: Shape (row_count, edge_count).
        rows: The rows to sum.
        intercepts: The intercept of each edge of `order`.
        order: The included edges, sorted by block pair.
        bounds: The range of each pair in `order`, shape (pair_count + 1,).
    """
    pair_count = bounds.size - 1
    shape = pair_count, rows.size
    sums, counts, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for s in range(rows.size):
        scan = values[rows[s]]
        for k in range(pair_count):
            total = square = count = 0.0
            edges, means = order[bounds[k] : bounds[k + 1]], intercepts[bounds[k] : bounds[k + 1]]
            for j in range(edges.size):
                weight = scan[edges[j]] - means[j]
                if not math.isnan(weight):
                    total, square, count = total + weight, square + weight * weight, count + 1
            sums[k, s], counts[k, s], squares[k, s] = total, count, square
    return sums, counts, squares
