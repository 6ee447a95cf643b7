"""Products of rank-two terms with subjects × edges arrays, which visit only each term's edges.

A term is (u v' + v u') / 2. Its two vectors are stored as one vector of node weights and a `side`
per node: `BOTH_SIDES` throughout for a clique, where v = u, and otherwise `U_SIDE` or `V_SIDE`.
Subjects × edges arrays are in Fortran order, so each edge's subjects are contiguous.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.graphs import get_edge_endpoints, get_edge_index_matrix

type SideArray = NDArray[np.int8]

BOTH_SIDES = 0
U_SIDE = 1
V_SIDE = -1

_kernel = compile_kernel(fastmath={"reassoc", "contract"})


class TermEntries(NamedTuple):
    """One entry per term and edge of that term, sorted by term.

    A member is a term's node. Members are numbered as `np.nonzero` lists them.
    """

    terms: IndexArray
    edges: IndexArray
    first_members: IndexArray
    second_members: IndexArray
    couplings: Float64Array  # the entry's value is this times the product of the members' weights

    def select_rows(self, indices: NDArray | slice) -> "TermEntries":
        """Return the entries at `indices`."""
        return TermEntries._make(values[indices] for values in self)


def list_term_entries(support: BoolArray, side: SideArray) -> TermEntries:
    """List the edges of each term; both arguments have shape (term_count, node_count)."""
    sizes = support.sum(axis=1)
    u_sizes = np.sum(support & (side == U_SIDE), axis=1)
    count = np.where(side.any(axis=1), u_sizes * (sizes - u_sizes), sizes * (sizes - 1) // 2).sum()
    indices = get_edge_index_matrix(support.shape[1])
    support, side = _make_contiguous(support, side)
    integers, couplings = _list_entries(support, side, indices, int(count))
    return TermEntries(integers[0], integers[1], integers[2], integers[3], couplings)


def compute_term_edges(u: NDArray, side: SideArray) -> NDArray:
    """Convert node weights of shape (..., node_count) to edge values, (..., edge_count)."""
    first, second = get_edge_endpoints(u.shape[-1])
    return u.take(first, axis=-1) * u.take(second, axis=-1) * compute_couplings(side)


def compute_couplings(side: SideArray) -> Float32Array:
    """Return each edge's coupling: 1 in a clique, 1/2 across the two sides, and 0 within one."""
    first, second = (side.take(end, axis=-1) for end in get_edge_endpoints(side.shape[-1]))
    return (first == BOTH_SIDES) + (first != second) * np.float32(0.5)


def sum_entries(weights: NDArray, entries: TermEntries, column_count: int) -> Float64Array:
    """Sum the entries' values by `entries.edges`.

    Args:
        weights: Rows of member weights, shape (row_count, member_count).
        entries: The entries, whose `edges` index the columns of the result.
        column_count: The number of those columns.

    Returns:
        Shape (row_count, column_count).
    """
    weights, _, columns, first, second, couplings = _make_contiguous(weights, *entries)
    return _sum_entries(weights, columns, first, second, couplings, column_count)


def subtract_terms(
    values: Float64Array, u: Float64Array, side: SideArray, x: Float64Array, scale: Float64Array
) -> Float64Array:
    """Subtract the sum over terms of x ⊗ (term × scale), in place if `values` is in Fortran order.

    Args:
        values: Shape (subject_count, edge_count).
        u: Node weights, shape (term_count, node_count).
        side: The side of each weight.
        x: Each term's predictor, shape (term_count, subject_count).
        scale: Shape (edge_count,).
    """
    values = np.asfortranarray(values)
    u, side, x = _make_contiguous(u, side, x)
    _subtract_terms(values.T, u, side, x, scale, get_edge_index_matrix(u.shape[1]))
    return values


def project_on_terms(
    values: Float64Array, u: Float64Array, side: SideArray, scale: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Multiply each row of `values` by each scaled term.

    Args:
        values: Shape (subject_count, edge_count).
        u: Node weights, shape (term_count, node_count).
        side: The side of each weight.
        scale: Shape (edge_count,).

    Returns:
        The products, shape (term_count, subject_count), and the squared norm of each scaled term.
    """
    by_edge, u, side = _make_contiguous(values.T, u, side)
    return _project_on_terms(by_edge, u, side, scale, get_edge_index_matrix(u.shape[1]))


def multiply_masked(x: Float64Array, values: Float64Array, mask: BoolArray) -> Float64Array:
    """Compute selected entries of `x @ values`.

    Args:
        x: Shape (row_count, subject_count).
        values: Shape (subject_count, edge_count).
        mask: The entries to compute, shape (row_count, edge_count). The others are 0.
    """
    edges, rows = np.nonzero(mask.T)
    product = np.zeros(mask.shape)
    product[rows, edges] = _multiply_pairs(*_make_contiguous(x, values.T, rows, edges))
    return product


def _make_contiguous(*arrays: NDArray) -> list[NDArray]:
    """Convert `arrays` to C order, so that each kernel is compiled for one memory layout."""
    return [np.ascontiguousarray(array) for array in arrays]


@_kernel
def _get_coupling(first_side: int, second_side: int) -> float:
    return 1.0 if first_side == BOTH_SIDES else 0.5 * (first_side != second_side)


@_kernel
def _list_entries(
    support: BoolArray, side: SideArray, edge_indices: NDArray, count: int
) -> tuple[IndexArray, Float64Array]:
    """Return the fields of `TermEntries` for `support` and `side`, which have `count` entries.

    The four index fields are the rows of one array. `edge_indices` maps node pairs to edges.
    """
    integers = np.empty((4, count), np.intp)
    couplings = np.empty(count)
    entry, offset = 0, 0
    for a in range(len(support)):
        nodes = np.flatnonzero(support[a])
        for j, v in enumerate(nodes):
            for k in range(j + 1, nodes.size):
                coupling = _get_coupling(side[a, v], side[a, nodes[k]])
                if coupling != 0:
                    integers[0, entry] = a
                    integers[1, entry] = edge_indices[v, nodes[k]]
                    integers[2, entry] = offset + j
                    integers[3, entry] = offset + k
                    couplings[entry] = coupling
                    entry += 1
        offset += nodes.size
    return integers, couplings


@_kernel
def _sum_entries(
    weights: NDArray,
    columns: IndexArray,
    first: IndexArray,
    second: IndexArray,
    couplings: Float64Array,
    column_count: int,
) -> Float64Array:
    """Add `couplings` times the `first` and `second` members' `weights` to their `columns`.

    The result has shape (row_count, `column_count`).
    """
    sums = np.zeros((len(weights), column_count))
    for row in range(len(weights)):
        u = weights[row]
        out = sums[row]
        for k in range(columns.size):
            out[columns[k]] += couplings[k] * u[first[k]] * u[second[k]]
    return sums


@_kernel
def _subtract_terms(
    by_edge: Float64Array,
    u: Float64Array,
    side: SideArray,
    x: Float64Array,
    scale: Float64Array,
    edge_indices: NDArray,
) -> None:
    """Run `subtract_terms` on `by_edge`, the transposed values.

    `u`, `side`, `x` and `scale` are its arguments, and `edge_indices` maps node pairs to edges.
    """
    for v in range(u.shape[1]):  # outermost, so that one node's edges stay in the cache
        for a in np.flatnonzero(u[:, v]):
            predictor = x[a]
            for w in range(v + 1, u.shape[1]):
                weight = u[a, v] * u[a, w] * _get_coupling(side[a, v], side[a, w])
                if weight != 0:
                    edge = by_edge[edge_indices[v, w]]
                    weight *= scale[edge_indices[v, w]]
                    for i in range(edge.size):
                        edge[i] -= weight * predictor[i]


@_kernel
def _project_on_terms(
    by_edge: Float64Array,
    u: Float64Array,
    side: SideArray,
    scale: Float64Array,
    edge_indices: NDArray,
) -> tuple[Float64Array, Float64Array]:
    """Run `project_on_terms` on `by_edge`, the transposed values.

    `u`, `side` and `scale` are its arguments, and `edge_indices` maps node pairs to edges.
    """
    products = np.zeros((len(u), by_edge.shape[1]))
    squared_norms = np.zeros(len(u))
    for v in range(u.shape[1]):
        for a in np.flatnonzero(u[:, v]):
            product = products[a]
            for w in range(v + 1, u.shape[1]):
                weight = u[a, v] * u[a, w] * _get_coupling(side[a, v], side[a, w])
                if weight != 0:
                    edge = by_edge[edge_indices[v, w]]
                    weight *= scale[edge_indices[v, w]]
                    squared_norms[a] += weight * weight
                    for i in range(edge.size):
                        product[i] += weight * edge[i]
    return products, squared_norms


@_kernel
def _multiply_pairs(
    x: Float64Array, by_edge: Float64Array, rows: IndexArray, edges: IndexArray
) -> Float64Array:
    """Return the dot products of the `rows` of `x` with the corresponding `edges` of `by_edge`."""
    products = np.empty(rows.size)
    for k in range(rows.size):
        predictor = x[rows[k]]
        edge = by_edge[edges[k]]
        total = 0.0
        for i in range(edge.size):
            total += predictor[i] * edge[i]
        products[k] = total
    return products
