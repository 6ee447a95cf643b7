"""Search for the partition whose block means explain the most variance between scans.

The search does not use the exposure, so the exposure's test remains valid. The posterior of the
partition has isolated modes between which MCMC does not move, so a multistart local search is used.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.blnr.design.blocks import EdgeData, Labels
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel
from bayesnet.runtime.memmap import CHUNK_VALUES
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import convert_to_matrices, get_edge_index_matrix

MIN_BLOCK_SIZE = 3  # nodes; a smaller block has too few edges to estimate their variance
MAX_EXACT_VALUE_COUNT = 4_000_000  # up to this many weights, every start uses all scans
SKETCH_VALUE_COUNT, SKETCH_WIDTH_BOUNDS = 24_000_000, (32, 128)
MAX_SEARCH_PASSES = 100
MIN_RELATIVE_IMPROVEMENT = 1e-6  # for a node to move
SPECTRAL_COLUMN_COUNT = 100  # columns of each scan that the spectral start uses


@dataclass(frozen=True)
class Sketch:
    """The standardized scans, or their leading principal components in a large study.

    Attributes:
        values: Shape (edge_count, column_count), with one column per scan or component.
        is_exact: Whether the columns are the scans themselves.
        node_order: The nodes sorted by variance, so that their order in the input has no effect.
        spectral_coordinates: Shape (node_count, node_count), with the leading coordinate first.
    """

    values: Float32Array
    is_exact: bool
    node_order: IndexArray
    spectral_coordinates: Float64Array

    @classmethod
    def from_edges(cls, edges: EdgeData, rng: np.random.Generator) -> Self:
        """Build the sketch of `edges`. `rng` is used only if the scans are projected."""
        scan_count, edge_count = edges.rows.size, edges.mean.size
        width = int(np.clip(SKETCH_VALUE_COUNT // edge_count, *SKETCH_WIDTH_BOUNDS))
        is_exact = scan_count * edge_count <= MAX_EXACT_VALUE_COUNT or scan_count <= width
        if is_exact:
            edge_values = np.ascontiguousarray(edges.standardize_scans(slice(None)).T)
        else:
            edge_values = _project_scans(edges, width, rng)
        node_order = np.argsort(convert_to_matrices(edges.variance).sum(axis=1), kind="stable")
        return cls(
            edge_values,
            is_exact,
            node_order,
            _compute_spectral_coordinates(edge_values, node_order),
        )

    def draw_initial_labels(
        self, block_count: int, is_spectral: bool, rng: np.random.Generator
    ) -> Labels:
        """Draw the start of a local search, shape (node_count,).

        Args:
            block_count: Number of blocks.
            is_spectral: Whether to cluster the spectral coordinates, or assign nodes at random.
            rng: Source of randomness.
        """
        sorted_labels = rng.permutation(self.node_order.size) % block_count
        if is_spectral and block_count > 1:
            with warnings.catch_warnings(action="ignore"):  # an empty cluster is filled below
                sorted_labels = kmeans2(
                    self.spectral_coordinates[self.node_order, : block_count - 1],
                    block_count,
                    minit="++",
                    rng=rng,
                )[1]
            sizes = np.bincount(sorted_labels, minlength=block_count)
            while sizes.min() < MIN_BLOCK_SIZE:
                node = rng.choice(np.flatnonzero(sorted_labels == sizes.argmax()))
                sorted_labels[node] = sizes.argmin()
                sizes = np.bincount(sorted_labels, minlength=block_count)
        return sorted_labels[np.argsort(self.node_order)].astype(np.int64)

    def run_local_search(self, labels: Labels, block_count: int) -> tuple[float, Labels]:
        """Search from `labels`, and return the explained sum of squares and the local optimum."""
        edge_indices = get_edge_index_matrix(labels.size)
        labels = labels.copy()
        node_block_sums = _sum_edges_by_block(self.values, labels, block_count)
        explained_squares = _run_local_search(
            self.values,
            np.zeros(len(self.values)),
            1.0,
            np.arange(self.values.shape[1]),
            edge_indices,
            self.node_order,
            node_block_sums,
            labels,
        )
        return explained_squares, labels

    def run_multistart_search(
        self, block_count: int, starts: range, make_rng: Callable[[int], np.random.Generator]
    ) -> Labels:
        """Return the labels at the best local optimum, shape (node_count,).

        Args:
            block_count: Number of blocks.
            starts: The start indices. Even starts are spectral, and odd starts are random.
            make_rng: Returns the random generator for a start index.
        """

        def search_from_start(start_index: int) -> tuple[float, Labels]:
            is_spectral = start_index % 2 == 0
            labels = self.draw_initial_labels(block_count, is_spectral, make_rng(start_index))
            return self.run_local_search(labels, block_count)

        return max(map_in_threads(search_from_start, starts), key=lambda result: result[0])[1]


def finalize_labels(edges: EdgeData, sketch: Sketch, labels: Labels, block_count: int) -> Labels:
    """Refine a partition on all scans, and number its blocks by decreasing size.

    Args:
        edges: The analyzed scans.
        sketch: The sketch that was searched. If it is exact, the blocks are only renumbered.
        labels: The result of that search, shape (node_count,).
        block_count: Number of blocks.
    """
    if not sketch.is_exact:
        labels = labels.copy()
        node_block_sums = compute_node_block_sums(edges, labels, block_count)
        edge_indices = get_edge_index_matrix(labels.size)
        _run_local_search(
            edges.values.T,
            edges.intercepts,
            1 / edges.pooled_sd,
            edges.rows,
            edge_indices,
            sketch.node_order,
            node_block_sums,
            labels,
        )
    sizes = np.bincount(labels)
    first_indices = np.unique(labels[sketch.node_order], return_index=True)[1]
    return np.argsort(np.lexsort((first_indices, -sizes)))[labels]


def compute_node_block_sums(edges: EdgeData, labels: Labels, block_count: int) -> Float32Array:
    """Sum each node's standardized `edges` into each of the `block_count` blocks of `labels`.

    Returns:
        Shape (node_count, block_count, scan_count).
    """
    node_block_sums = np.empty((labels.size, block_count, edges.rows.size), np.float32)
    for batch in _make_scan_batches(edges):
        node_block_sums[..., batch] = _sum_edges_by_block(
            np.ascontiguousarray(edges.standardize_scans(batch).T), labels, block_count
        )
    return node_block_sums


def compute_adjusted_rand_index(first: NDArray, second: NDArray) -> float:
    """Compare two label vectors: 1 for the same partition, and about 0 for independent ones."""
    a, b = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))

    def count_pairs(codes: NDArray) -> float:
        sizes = np.bincount(codes)
        return float(sizes @ (sizes - 1)) / 2

    observed = count_pairs(a * (b.max() + 1) + b)
    expected = count_pairs(a) * count_pairs(b) / count_pairs(0 * a)
    maximum = (count_pairs(a) + count_pairs(b)) / 2
    return (observed - expected) / (maximum - expected) if maximum > expected else 1.0


def _project_scans(edges: EdgeData, component_count: int, rng: np.random.Generator) -> Float32Array:
    """Project the scans on a randomized principal subspace, shape (edge_count, component_count)."""
    edge_count = edges.mean.size
    buffer = rng.standard_normal((edge_count, component_count), np.float32)
    basis = np.linalg.qr(
        np.vstack([edges.standardize_scans(rows) @ buffer for rows in _make_scan_batches(edges)])
    )[0]
    buffer[:] = 0
    for rows in _make_scan_batches(edges):
        centered = edges.standardize_scans(rows)
        # Batches avoid a temporary of the buffer's size.
        for columns in make_batch_slices(edge_count, 1 << 16):
            buffer[columns] += centered[:, columns].T @ basis[rows]
    return buffer


def _make_scan_batches(edges: EdgeData) -> list[slice]:
    return make_batch_slices(edges.rows.size, max(CHUNK_VALUES // edges.mean.size, 32))


def _compute_spectral_coordinates(
    edge_values: Float32Array, node_order: IndexArray
) -> Float64Array:
    """Embed the nodes by the eigenvectors of the sum of A A over the scans' matrices A.

    Nodes of one block have similar rows in every A, so their coordinates are close.
    """
    node_count = node_order.size
    edge_indices = get_edge_index_matrix(node_count)
    similarity = np.zeros((node_count, node_count))
    for column in node_order[:: math.ceil(node_count / SPECTRAL_COLUMN_COUNT)]:
        rows = edge_values[edge_indices[column]]
        rows[column] = 0
        similarity += rows @ rows.T
    similarity -= np.diag(
        similarity.diagonal() - (similarity.sum(axis=1) - similarity.diagonal()) / (node_count - 1)
    )
    similarity -= similarity.mean(axis=0)
    similarity -= similarity.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(similarity)
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1]


@compile_kernel()
def _sum_edges_by_block(
    edge_values: Float32Array, labels: Labels, block_count: int
) -> Float32Array:
    """Sum `edge_values`, shape (edge_count, scan_count), by node and by block of `labels`.

    Returns:
        Shape (node_count, block_count, scan_count).
    """
    node_block_sums = np.zeros((labels.size, block_count, edge_values.shape[1]), np.float32)
    e = 0
    for v in range(labels.size):
        for w in range(v + 1, labels.size):
            edge = edge_values[e]
            v_sums, w_sums = node_block_sums[v, labels[w]], node_block_sums[w, labels[v]]
            for s in range(edge.size):
                v_sums[s] += edge[s]
            for s in range(edge.size):
                w_sums[s] += edge[s]
            e += 1
    return node_block_sums


@compile_kernel(fastmath={"reassoc", "contract"})
def _run_local_search(
    edge_values: NDArray,
    intercepts: NDArray,
    inverse_sd: float,
    scans: IndexArray,
    edge_indices: NDArray,
    node_order: IndexArray,
    node_block_sums: Float32Array,
    labels: Labels,
) -> float:
    """Move one node at a time to the block that most increases Σ total² / edge count.

    Args:
        edge_values: Shape (edge_count, column_count).
        intercepts: Subtracted from `edge_values`, shape (edge_count,).
        inverse_sd: Multiplies the centered values.
        scans: The analyzed columns of `edge_values`, shape (scan_count,).
        edge_indices: The edge between each two nodes, shape (node_count, node_count).
        node_order: The order in which the nodes are visited.
        node_block_sums: Shape (node_count, block_count, scan_count), updated in place.
        labels: The partition, shape (node_count,), updated in place.

    Returns:
        The sum of squares that the block means explain at the local optimum.
    """
    node_count, block_count, scan_count = node_block_sums.shape
    sizes = np.bincount(labels, minlength=block_count)
    totals = _sum_pair_totals(node_block_sums, labels)
    improvements = np.zeros(block_count)
    has_moved = True
    pass_count = 0
    while has_moved and pass_count < MAX_SEARCH_PASSES:
        has_moved = False
        pass_count += 1
        for v in node_order:
            old_block = new_block = labels[v]
            if sizes[old_block] <= MIN_BLOCK_SIZE:
                continue
            _update_pair_totals(totals, node_block_sums[v], old_block, -1.0)
            sizes[old_block] -= 1
            improvements[:] = 0
            for r in range(block_count):
                node_sums = node_block_sums[v, r]
                for q in range(block_count):
                    total = totals[q, r]
                    squares_before = squares_after = 0.0
                    for s in range(scan_count):
                        squares_before += total[s] * total[s]
                        squares_after += (total[s] + node_sums[s]) * (total[s] + node_sums[s])
                    count = sizes[q] * (sizes[q] - 1) / 2 if q == r else sizes[q] * sizes[r]
                    improvements[q] += squares_after / (count + sizes[r]) - squares_before / count
            tolerance = MIN_RELATIVE_IMPROVEMENT * np.abs(improvements).max()
            if improvements.max() > improvements[old_block] + tolerance:
                new_block = improvements.argmax()
                has_moved = True
                for w in range(node_count):
                    edge, mean = edge_values[edge_indices[v, w]], intercepts[edge_indices[v, w]]
                    old_sums = node_block_sums[w, old_block]
                    new_sums = node_block_sums[w, new_block]
                    for s in range(scan_count if w != v else 0):
                        weight = (edge[scans[s]] - mean) * inverse_sd
                        if not math.isnan(weight):
                            old_sums[s] -= weight
                            new_sums[s] += weight
            _update_pair_totals(totals, node_block_sums[v], new_block, 1.0)
            labels[v] = new_block
            sizes[new_block] += 1
    explained_squares = 0.0
    for q in range(block_count):
        for r in range(q, block_count):
            count = sizes[q] * (sizes[q] - 1) / 2 if q == r else sizes[q] * sizes[r]
            explained_squares += np.sum(totals[q, r] ** 2) / count
    return explained_squares


@compile_kernel()
def _sum_pair_totals(node_block_sums: Float32Array, labels: Labels) -> Float64Array:
    """Sum `node_block_sums` by block pair, to shape (block_count, block_count, scan_count)."""
    node_count, block_count, scan_count = node_block_sums.shape
    totals = np.zeros((block_count, block_count, scan_count))
    for v in range(node_count):
        for r in range(block_count):
            weight = 0.5 if r == labels[v] else 1.0  # both endpoints count an edge within a block
            for s in range(scan_count):
                totals[labels[v], r, s] += node_block_sums[v, r, s] * weight
    return totals


@compile_kernel()
def _update_pair_totals(
    totals: Float64Array, node_sums: Float32Array, block: int, sign: float
) -> None:
    """Add a node to `block` if `sign` is 1, or remove it if `sign` is -1.

    `totals` has shape (block_count, block_count, scan_count), and is symmetric in the blocks.
    `node_sums` has shape (block_count, scan_count).
    """
    for r in range(len(node_sums)):
        total, transposed, edges = totals[block, r], totals[r, block], node_sums[r]
        for s in range(edges.size):
            total[s] += sign * edges[s]
        for s in range(edges.size):
            transposed[s] = total[s]
