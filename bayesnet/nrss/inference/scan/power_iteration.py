"""Searches of a matrix of edge z-scores for cliques and bicliques, by truncated power iteration.

The matrix has shape (node_count, width), with its rows padded by zeros. `u`, `product`, `degrees`
and `members` are work buffers of that width.
"""

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array
from bayesnet.nrss.inference.scan.channels import UNIFORM_CLIQUE_SIZES
from bayesnet.nrss.inference.scan.vector_kernels import (
    compile_scan_kernel,
    copy_vector,
)

POWER_ITERATIONS, BICLIQUE_ITERATIONS = 4, 5
MAX_BISECTIONS = 20
# Multiples of the current eigenvalue, which damp the eigenpair of the opposite sign.
CLIQUE_SHIFT, UNIFORM_CLIQUE_SHIFT = 0.3, 0.2


@compile_scan_kernel
def search_clique(
    matrix: Float32Array,
    start_node: int,
    size: int,
    u: Float32Array,
    product: Float32Array,
    members: NDArray[np.uint32],
) -> np.float32:
    """Return the squared z-score of the pattern u u' that truncated power iteration finds.

    Args:
        matrix: The padded matrix of z-scores.
        start_node: The node whose row initializes `u`.
        size: The number of nodes in the clique; node_count gives the leading eigenvector.
        u: A work buffer.
        product: A work buffer.
        members: A work buffer.
    """
    is_dense, start = size == len(matrix), matrix[start_node]
    # The start node's neighbors determine the sign, through the edges among them.
    _truncate_vector(start, np.float32(0) if is_dense else _find_cutoff(start, size - 1), u)
    value = _multiply_sparse(matrix, u, members, product)
    sign = np.float32(1 if value > 0 else -1)
    for _ in range(POWER_ITERATIONS):
        shift = np.float32(CLIQUE_SHIFT) * sign * value
        for v in range(u.size):
            product[v] = sign * product[v] + shift * u[v]
        _truncate_vector(product, np.float32(0) if is_dense else _find_cutoff(product, size), u)
        value = _multiply_sparse(matrix, u, members, product)
    diagonal = np.float32(0)
    for v in range(u.size):
        diagonal += (u[v] * u[v]) * (u[v] * u[v])
    return value * value / (2 * max(1 - diagonal, np.float32(1e-3)))


@compile_scan_kernel
def search_biclique(
    matrix: Float32Array,
    start_node: int,
    size: int,
    u: Float32Array,
    product: Float32Array,
    members: NDArray[np.uint32],
) -> np.float32:
    """Return the squared z-score of the best block between two disjoint sets of `size` nodes.

    The block has equal weights of one sign. Each set in turn is optimized given the other.

    Args:
        matrix: The padded matrix of z-scores.
        start_node: The node whose row initializes the first set.
        size: The number of nodes in each set.
        u: A work buffer.
        product: A work buffer.
        members: A work buffer.
    """
    skew = np.float32(0)
    for v in range(u.size):
        product[v], u[v] = matrix[start_node, v], 0
        skew += product[v] * abs(product[v])
    sign, total = np.float32(1 if skew > 0 else -1), np.float32(0)
    for iteration in range(BICLIQUE_ITERATIONS + 1):
        if iteration:
            _multiply_sparse(matrix, u, members, product)
        for v in range(u.size):
            product[v] = max(sign * product[v], np.float32(0)) * (np.float32(1) - u[v])
        cutoff, previous, total = _find_cutoff(product, size), total, np.float32(0)
        for v in range(u.size):
            u[v] = np.float32(1) if product[v] * product[v] > cutoff else np.float32(0)
            total += u[v] * product[v]
        if iteration > 1 and total <= previous * np.float32(1.0001):
            break
    return (total / np.float32(size)) ** 2


@compile_scan_kernel
def search_uniform_clique(
    matrix: Float32Array,
    u: Float32Array,
    product: Float32Array,
    degrees: Float32Array,
    members: NDArray[np.uint32],
) -> np.float32:
    """Return the squared z-score of the best clique with equal weights of one sign.

    The search starts from the row sums of `matrix`, and narrows through `UNIFORM_CLIQUE_SIZES`.
    `u`, `product`, `degrees` and `members` are work buffers.
    """
    u[: len(matrix)] = 1
    _multiply_sparse(matrix, u, members, degrees)
    best = np.float32(0)
    for sign in (np.float32(1), np.float32(-1)):
        copy_vector(degrees, product)
        u[:] = 0
        shift = np.float32(0)
        for iteration, size in enumerate(UNIFORM_CLIQUE_SIZES):
            for v in range(u.size):
                product[v] = max(sign * product[v] + shift * u[v], np.float32(0))
            cutoff = _find_cutoff(product, min(size, len(matrix) // 2 + 2))
            _truncate_vector(product, cutoff, u)
            if iteration == len(UNIFORM_CLIQUE_SIZES) - 1:
                for v in range(u.size):
                    u[v] = np.float32(u[v] != 0)
            value = sign * _multiply_sparse(matrix, u, members, product)
            shift = np.float32(UNIFORM_CLIQUE_SHIFT) * value
        best = max(best, value)
    return best * best / np.float32(2 * size * (size - 1))


@compile_scan_kernel
def _find_cutoff(values: Float32Array, size: int) -> np.float32:
    """Return a bound that the squares of `size` entries exceed, or fewer if the rest are 0."""
    low, high = np.float32(0), np.float32(0)
    for v in range(values.size):
        high += values[v] * values[v]
    high /= np.float32(size)
    for _ in range(MAX_BISECTIONS):  # bisection counts in vector registers, which sorting cannot
        cutoff = np.float32(0.5) * (low + high)
        count = np.int32(0)
        for v in range(values.size):
            count = np.int32(count + (values[v] * values[v] > cutoff))
        if count == size:
            return cutoff
        if count > size:
            low = cutoff
        else:
            high = cutoff
    return low


@compile_scan_kernel
def _truncate_vector(values: Float32Array, cutoff: np.float32, u: Float32Array) -> None:
    """Set `u` to the entries of `values` whose squares exceed `cutoff`, at unit norm."""
    total = np.float32(1e-30)
    for v in range(values.size):
        u[v] = values[v] if values[v] * values[v] > cutoff else np.float32(0)
        total += u[v] * u[v]
    scale = np.float32(1) / np.sqrt(total)
    for v in range(values.size):
        u[v] *= scale


@compile_scan_kernel
def _multiply_sparse(
    matrix: Float32Array, u: Float32Array, members: NDArray[np.uint32], product: Float32Array
) -> np.float32:
    """Set `product` to `matrix @ u`, and return `u @ product`.

    Only the rows of `matrix` where `u` is not 0 are read. `members` receives their indices.
    """
    count = 0
    for v in range(len(matrix)):
        members[count] = v
        count += u[v] != 0
    for w in range(product.size):
        product[w] = 0
    for k in range(0, count - 3, 4):  # four rows per pass over the product
        a, b, c, d = members[k], members[k + 1], members[k + 2], members[k + 3]
        u_a, u_b, u_c, u_d = u[a], u[b], u[c], u[d]
        for w in range(product.size):
            product[w] += (u_a * matrix[a, w] + u_b * matrix[b, w]) + (
                u_c * matrix[c, w] + u_d * matrix[d, w]
            )
    for k in range(count - count % 4, count):
        a, u_a = members[k], u[members[k]]
        for w in range(product.size):
            product[w] += u_a * matrix[a, w]
    value = np.float32(0)
    for v in range(u.size):
        value += u[v] * product[v]
    return value
