"""Orthonormal covariate bases and residualization."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.stats.linalg import MAX_TEMPORARY_VALUES, subtract_product

RANK_TOLERANCE = 1e-9  # of a singular value, relative to the largest


def compute_orthonormal_basis(columns: Float64Array, *, normalize: bool = True) -> Float64Array:
    """Compute an orthonormal basis of the span of `columns`, which may be linearly dependent.

    Args:
        columns: Shape (subject_count, column_count).
        normalize: Scale each column to unit norm first, so that units do not affect the rank.
            Pass False if the columns share a scale and one may contain only rounding error.

    Returns:
        The basis, shape (subject_count, rank).
    """
    if normalize:
        columns = columns / np.linalg.norm(columns, axis=0).clip(1e-300)
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular_values > RANK_TOLERANCE * singular_values.max(initial=0)]


def compute_design_basis(design: Float64Array) -> Float64Array:
    """Compute an orthonormal basis of a design matrix, whatever its covariates' units and origins.

    Args:
        design: Shape (subject_count, column_count), with the intercept first. Other columns may be
            constant or collinear, as when a subsample has no subject from one site.

    Returns:
        The basis, shape (subject_count, rank). Its first column is constant.
    """
    covariates = design[:, 1:]
    centered = (covariates - covariates.mean(axis=0))[:, np.ptp(covariates, axis=0) > 0]
    intercept = np.full(len(design), len(design) ** -0.5)
    return np.column_stack([intercept, compute_orthonormal_basis(centered)])


def compute_weighted_basis(basis: Float64Array, weights: Float64Array) -> Float64Array:
    """Compute the orthonormal basis for weighted least squares.

    Args:
        basis: Linearly independent columns, shape (subject_count, rank).
        weights: Positive multipliers of the rows, shape (subject_count,).

    Returns:
        A basis of the weighted columns, shape (subject_count, rank).
    """
    return np.linalg.qr(basis * weights[:, None])[0]


def compute_ols_residual(values: NDArray, basis: NDArray, axis: Literal[0, 1] = 0) -> NDArray:
    """Return the least-squares residual of `values` on `basis`, as a new array.

    Args:
        values: A vector of shape (subject_count,), or a matrix with the subjects along `axis`.
        basis: Orthonormal columns, shape (subject_count, rank).
        axis: The subject axis of `values`.

    Returns:
        The residual, with the shape of `values` and the wider of the two dtypes.
    """
    if axis == 0:
        return values - basis @ (basis.T @ values)
    return values - (values @ basis) @ basis.T


def residualize_in_place(values: NDArray, basis: NDArray, axis: Literal[0, 1] = 0) -> NDArray:
    """Overwrite `values` with its residual on `basis`, without a temporary array of its size.

    Args:
        values: A float32 or float64 matrix with the subjects along `axis`. It is fastest if that
            axis is contiguous. All arithmetic is in its dtype.
        basis: Orthonormal columns, shape (subject_count, rank).
        axis: The subject axis of `values`.

    Returns:
        `values`.
    """
    basis = basis.astype(values.dtype, copy=False)
    if axis == 0:
        return subtract_product(values, basis, basis.T @ values)
    for batch in make_batch_slices(len(values), MAX_TEMPORARY_VALUES // len(basis)):
        rows = values[batch]
        rows -= np.dot(rows @ basis, basis.T)  # unlike matmul, dot uses BLAS when the rank is 1
    return values
