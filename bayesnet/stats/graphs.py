"""Edge indexing and graph Laplacians.

Throughout the package, edges are ordered as the upper triangle, row by row, without the diagonal.
"""

from functools import cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.runtime.memmap import allocate_array, iter_row_chunks


@cache
def get_edge_endpoints(node_count: int) -> tuple[IndexArray, IndexArray]:
    """Return the smaller and the larger node index of every edge, each of shape (edge_count,)."""
    first, second = np.triu_indices(node_count, 1)
    return first, second


@cache
def get_edge_index_matrix(node_count: int) -> NDArray[np.uint32]:
    """Return each node pair's edge index, shape (node_count, node_count); 0 on the diagonal."""
    first, second = get_edge_endpoints(node_count)
    edge_indices = np.zeros((node_count, node_count), np.uint32)
    edge_indices[first, second] = edge_indices[second, first] = np.arange(first.size)
    return edge_indices


def count_edges(node_count: int) -> int:
    """Return the number of edges of a complete graph with `node_count` nodes."""
    return node_count * (node_count - 1) // 2


def count_nodes(edge_count: int) -> int:
    """Return the number of nodes of a complete graph with `edge_count` edges."""
    return (1 + isqrt(1 + 8 * edge_count)) // 2


def convert_to_edges(matrices: NDArray) -> NDArray:
    """Extract the edges of `matrices`: shape (..., node_count, node_count) to (..., edge_count)."""
    node_count = matrices.shape[-1]
    first, second = get_edge_endpoints(node_count)
    flattened = matrices.reshape(*matrices.shape[:-2], node_count * node_count)
    return flattened.take(first * node_count + second, axis=-1)


def convert_to_matrices(edges: NDArray) -> NDArray:
    """Build symmetric matrices with a zero diagonal from `edges`, shape (..., edge_count).

    Returns:
        Shape (..., node_count, node_count).
    """
    node_count = count_nodes(edges.shape[-1])
    matrices = edges.take(get_edge_index_matrix(node_count), axis=-1)
    matrices[..., range(node_count), range(node_count)] = 0
    return matrices


def compute_clique_edges(u: NDArray) -> NDArray:
    """Compute the edges of `outer(u, u)`: shape (..., node_count) to (..., edge_count)."""
    first, second = get_edge_endpoints(u.shape[-1])
    return u.take(first, axis=-1) * u.take(second, axis=-1)


def select_nodes(
    edges: NDArray,
    node_indices: IndexArray,
    fill_value: float | NDArray = np.nan,
    *,
    out: NDArray | None = None,
    overwrite: bool = False,
) -> NDArray:
    """Extract the edges among the nodes in `node_indices`, in that order.

    Args:
        edges: Shape (scan_count, edge_count).
        node_indices: The nodes of the result. An index of -1 is a node that `edges` does not have.
        fill_value: The weight of such a node's edges: a scalar, or shape (scan_count,).
        out: The array that receives the result.
        overwrite: Allow the result to reuse the memory of `edges`, in preference to `out`.

    Returns:
        Shape (scan_count, count_edges(node_indices.size)). Without `out`, it is `edges` itself if
        `node_indices` selects all nodes in order.
    """
    node_count = count_nodes(edges.shape[1])
    if out is None and np.array_equal(node_indices, np.arange(node_count)):
        return edges
    first, second = (node_indices[endpoints] for endpoints in get_edge_endpoints(node_indices.size))
    shape = len(edges), first.size
    # Output rows that are no longer than the input rows never overwrite unread input. A much
    # smaller result gets a new array, since a view would keep all of `edges` in memory.
    if overwrite and edges.shape[1] / 2 < first.size <= edges.shape[1]:
        out = edges.reshape(-1)[: len(edges) * first.size].reshape(shape)
    elif out is None:
        out = allocate_array(shape, edges.dtype, reserved_bytes=edges.nbytes)
    source_indices = get_edge_index_matrix(node_count)[first, second]
    missing_mask = (first < 0) | (second < 0)
    for rows, chunk in iter_row_chunks(edges):
        out[rows] = chunk.take(source_indices, axis=1)
        out[rows, missing_mask] = np.broadcast_to(fill_value, len(edges))[rows, None]
    return out


def compute_laplacian(weights: Float64Array, normalized: bool = True) -> Float64Array:
    """Compute the signed graph Laplacian D - W, which is positive semi-definite.

    The degrees D sum the absolute weights. As a penalty, a negative weight favors coefficients of
    opposite signs.

    Args:
        weights: The symmetric adjacency matrix W, shape (node_count, node_count).
        normalized: Divide each row and each column by the square root of its degree.

    Returns:
        Shape (node_count, node_count). An isolated node's row is zero.
    """
    degree = np.abs(weights).sum(axis=1)
    unnormalized = np.diag(degree) - weights
    scale = np.divide(1, np.sqrt(degree), out=np.zeros_like(unnormalized[0]), where=degree > 0)
    return unnormalized * np.outer(scale, scale) if normalized else unnormalized
