"""Conversion of square matrices, or of vectors in a declared order, to undirected edge vectors."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.runtime.memmap import allocate_weights, fill_by_chunks, iter_row_chunks
from bayesnet.stats.graphs import convert_to_edges, count_edges, count_nodes, get_edge_endpoints

Symmetrize = Literal["mean", "sum", "max", "min", "upper", "lower"]
EdgeOrder = Literal["upper", "lower"]

MAX_NODES = 2000
SAMPLED_MATRIX_COUNT = 5  # the matrices that determine which axis of a stack indexes the scans
# The asymmetry that rounding can introduce when a symmetric matrix is written as text.
SYMMETRY_TOLERANCE = 1e-4  # relative to the weight itself
SYMMETRY_TOLERANCE_NEAR_ZERO = 1e-6  # relative to the largest weight in the matrix
_SYMMETRIZE_FUNCTIONS: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    "mean": lambda upper, lower: (upper + lower) / 2,
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "upper": lambda upper, lower: upper,
    "lower": lambda upper, lower: lower,
}


def check_node_count(node_count: int) -> None:
    """Raise `InputError` unless 3 ≤ `node_count` ≤ `MAX_NODES`. Call it before allocating."""
    if not 3 <= node_count <= MAX_NODES:
        raise InputError(f"A network needs 3 to {MAX_NODES:,} nodes, but this has {node_count:,}.")


def check_shape(shape: tuple[int, ...], edge_order: EdgeOrder | None) -> int:
    """Return the node count, or raise `InputError` if `stack_edges` does not accept the shape.

    Args:
        shape: The shape of a matrix, a stack of matrices, or one or more edge vectors.
        edge_order: The order of the edge vectors, or None for matrices.
    """
    if edge_order is None:
        is_square = len(shape) in (2, 3) and shape[1] in (shape[0], *shape[2:])
        if not is_square or 0 in shape:
            raise InputError(
                f"Connectomes must be scans × nodes × nodes, but the shape is {shape}. "
                "For scans × edges, set edge_order to upper or lower."
            )
        node_count = shape[1]
    elif edge_order not in get_args(EdgeOrder):
        raise build_unknown_name_error("edge_order", edge_order, get_args(EdgeOrder))
    elif len(shape) in (1, 2) and count_edges(count_nodes(shape[-1])) == shape[-1]:
        node_count = count_nodes(shape[-1])
    else:
        raise InputError(
            f"With edge_order, connectomes must be scans × edges, without the diagonal. "
            f"No node count gives the shape {shape}."
        )
    check_node_count(node_count)
    return node_count


def extract_undirected_edges(matrix: NDArray, symmetrize: Symmetrize | None = None) -> NDArray:
    """Convert a matrix to an edge vector. A triangular matrix is treated as symmetric.

    Args:
        matrix: Shape (node_count, node_count). The diagonal is ignored.
        symmetrize: How to combine the two triangles. With None, they must agree up to rounding.

    Returns:
        The weights in row-major order of the upper triangle, shape (edge_count,).
    """
    if symmetrize is not None and symmetrize not in _SYMMETRIZE_FUNCTIONS:
        raise build_unknown_name_error("symmetrize", symmetrize, _SYMMETRIZE_FUNCTIONS)
    upper = convert_to_edges(matrix)
    lower = convert_to_edges(matrix.T)
    if symmetrize is None and np.array_equal(upper, lower):
        return upper
    if _is_empty_triangle(lower, upper) or _is_empty_triangle(upper, lower):
        if _is_empty_triangle(upper, lower) and not np.isnan(lower).all():
            upper = lower
        else:
            lower = upper
        if symmetrize == "sum":
            return upper
    if symmetrize is not None:
        return _SYMMETRIZE_FUNCTIONS[symmetrize](upper, lower)

    # A NaN in only one triangle counts as asymmetry.
    max_weight = np.abs(upper[np.isfinite(upper)]).max(initial=0)
    absolute_tolerance = SYMMETRY_TOLERANCE_NEAR_ZERO * max_weight
    is_asymmetric = ~np.isclose(
        upper, lower, rtol=SYMMETRY_TOLERANCE, atol=absolute_tolerance, equal_nan=True
    )
    if is_asymmetric.any():
        edge = np.argmax(is_asymmetric)
        row, column = (int(endpoints[edge]) + 1 for endpoints in get_edge_endpoints(len(matrix)))
        raise InputError(
            f"the matrix is not symmetric: row {row}, column {column} is {upper[edge]:g}, but "
            f"row {column}, column {row} is {lower[edge]:g}. If that is intended, set symmetrize "
            f"to one of {', '.join(_SYMMETRIZE_FUNCTIONS)}."
        )
    return (upper + lower) / 2


def stack_edges(
    array: ArrayLike, symmetrize: Symmetrize | None = None, edge_order: EdgeOrder | None = None
) -> NDArray:
    """Convert connectomes to edge vectors.

    Args:
        array: One matrix, a stack with scans on its first or last axis, or edge vectors.
        symmetrize: How to combine the two triangles. With None, they must agree up to rounding.
        edge_order: The triangle that the vectors list in row-major order, or None for matrices.

    Returns:
        The weights in upper-triangle order, shape (scan_count, edge_count).
    """
    try:
        stack = np.asarray(array)
    except ValueError as error:
        raise InputError("The connectomes differ in size. Use one atlas for all scans.") from error
    if stack.dtype.kind not in "biuf":
        raise InputError(f"Connectomes must contain real numbers, not {stack.dtype}.")
    node_count = check_shape(stack.shape, edge_order)
    if edge_order is not None:
        return _copy_in_upper_order(np.atleast_2d(stack), node_count, edge_order)

    stack = stack[None] if stack.ndim == 2 else stack
    if _is_scan_axis_last(stack):
        stack = np.moveaxis(stack, 2, 0)
    edges = allocate_weights((len(stack), count_edges(node_count)), stack.dtype)
    for row_slice, chunk in iter_row_chunks(stack):
        for scan_index, matrix in enumerate(chunk, row_slice.start):
            try:
                edges[scan_index] = extract_undirected_edges(
                    matrix.astype(edges.dtype, copy=False), symmetrize
                )
            except InputError as error:
                raise InputError(f"In scan {scan_index + 1} of {len(stack)}, {error}") from None
    return edges


def _copy_in_upper_order(vectors: NDArray, node_count: int, edge_order: EdgeOrder) -> NDArray:
    edges = allocate_weights(vectors.shape, vectors.dtype)
    if edge_order == "upper":
        return fill_by_chunks(edges, vectors)
    rows, columns = get_edge_endpoints(node_count)
    lower_indices = columns * (columns - 1) // 2 + rows
    return fill_by_chunks(edges, vectors, lambda chunk: chunk.take(lower_indices, axis=1))


def _is_empty_triangle(triangle: NDArray, opposite: NDArray) -> bool:
    """Return whether `triangle` is all NaN, or is zero except where both triangles are NaN."""
    is_missing = np.isnan(triangle)
    if is_missing.all():
        return True
    return not np.where(is_missing & np.isnan(opposite), 0, triangle).any()


def _is_scan_axis_last(stack: NDArray) -> bool:
    """Detect MATLAB's axis order. If all three axes have equal length, symmetry decides."""
    if stack.shape[0] != stack.shape[1] or stack.shape[1] != stack.shape[2]:
        return stack.shape[0] == stack.shape[1]

    def count_asymmetric_entries(matrices: NDArray) -> int:
        """Count the nonzero entries that differ from the transpose, in the triangle with fewer."""
        is_asymmetric = ~np.isclose(matrices, matrices.mT, equal_nan=True)
        is_asymmetric &= np.nan_to_num(matrices) != 0
        return min(np.triu(is_asymmetric, 1).sum(), np.tril(is_asymmetric, -1).sum())

    transposed_stack = np.moveaxis(stack, 2, 0)
    transposed_count = count_asymmetric_entries(transposed_stack[:SAMPLED_MATRIX_COUNT])
    return transposed_count < count_asymmetric_entries(stack[:SAMPLED_MATRIX_COUNT])
