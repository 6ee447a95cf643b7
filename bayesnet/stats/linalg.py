"""Matrix operations that avoid large temporary arrays, and a Krylov eigensolver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.threads import map_in_threads

MAX_TEMPORARY_VALUES = 1 << 20
TILE_SIZE = 512  # columns per task; fixed, so that rounding does not depend on the core count


class KrylovEigenpairs(NamedTuple):
    """Leading eigenpairs of a symmetric matrix, and one random probe of its full spectrum."""

    values: Float64Array  # shape (count,), descending
    vectors: NDArray  # shape (size, count)
    probe: NDArray  # the orthonormalized start, shape (size, block_size)
    probe_image: NDArray  # the matrix times `probe`


def subtract_product(values: NDArray, left: NDArray, right: NDArray) -> NDArray:
    """Subtract `left @ right` from `values` in place, in batches of columns.

    Args:
        values: Shape (row_count, column_count).
        left: Shape (row_count, rank).
        right: Shape (rank, column_count).

    Returns:
        `values`.
    """

    def subtract_batch(columns: slice) -> None:
        values[:, columns] -= (right[:, columns].T @ left.T).T

    if left.size:
        batch_size = max(MAX_TEMPORARY_VALUES // len(values), 1)
        list(map_in_threads(subtract_batch, make_batch_slices(values.shape[1], batch_size)))
    return values


def multiply_in_threads(left: NDArray, right: NDArray) -> NDArray:
    """Return `left @ right` in Fortran order, dividing its columns among the threads."""
    result = np.empty((len(left), right.shape[1]), left.dtype, order="F")

    def multiply_tile(columns: slice) -> None:
        np.matmul(right[:, columns].T, left.T, out=result[:, columns].T)

    list(map_in_threads(multiply_tile, make_batch_slices(right.shape[1], TILE_SIZE)))
    return result


def compute_gram_matrix(rows: NDArray) -> NDArray:
    """Return `rows @ rows.T` in Fortran order, computing one triangle in threads."""
    gram = np.zeros((len(rows), len(rows)), rows.dtype, order="F")

    def multiply_tile(tile: slice) -> None:
        gram[tile.start :, tile] = rows[tile.start :] @ rows[tile].T
        gram[tile, tile.stop :] = gram[tile.stop :, tile].T

    list(map_in_threads(multiply_tile, make_batch_slices(len(rows), TILE_SIZE)))
    return gram


def estimate_leading_eigenpairs(
    multiply_matrix: Callable[[NDArray], NDArray], start: NDArray, pass_count: int, count: int
) -> KrylovEigenpairs:
    """Estimate the largest eigenpairs of a symmetric matrix by block Krylov iteration.

    Args:
        multiply_matrix: Multiplies the matrix by a block of column vectors.
        start: A random block, shape (size, block_size). The vectors have its dtype.
        pass_count: The number of calls to `multiply_matrix`. Its product with `block_size` must not
            exceed `size`.
        count: The number of eigenpairs, at most `block_size`.

    Returns:
        The Rayleigh-Ritz approximations.
    """
    basis, images = _build_krylov_basis(multiply_matrix, start, pass_count)
    values, rotation = np.linalg.eigh((basis.T @ images).astype(np.float64))
    vectors = basis @ rotation[:, ::-1][:, :count].astype(basis.dtype)
    block_size = start.shape[1]
    return KrylovEigenpairs(
        values[::-1][:count], vectors, basis[:, :block_size], images[:, :block_size]
    )


def _build_krylov_basis(
    multiply_matrix: Callable[[NDArray], NDArray], start: NDArray, pass_count: int
) -> tuple[NDArray, NDArray]:
    """Build an orthonormal basis of a block Krylov subspace of a symmetric matrix.

    Args:
        multiply_matrix: Multiplies the matrix by a block of column vectors.
        start: The first block, shape (size, block_size). The results have its dtype.
        pass_count: The number of calls to `multiply_matrix`.

    Returns:
        The basis and its product with the matrix, each of shape (size, pass_count * block_size).
    """
    basis = images = np.zeros((len(start), 0), start.dtype)
    block = start
    for _ in range(pass_count):
        for _ in range(2):  # one projection leaves rounding error along the basis
            block = scipy.linalg.qr(block - basis @ (basis.T @ block), mode="economic")[0]
        basis = np.hstack([basis, block])
        block = multiply_matrix(block).astype(start.dtype, copy=False)
        images = np.hstack([images, block])
    return basis, images
