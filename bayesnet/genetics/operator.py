"""Genotypes as a linear operator: mean-imputed, residualized on covariates, with unit norm."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.genetics.reader import GenotypeReader, read_dosages
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.projection import residualize_in_place

# In variants. It is fixed because the rounding of a float32 product depends on the block's shape.
BLOCK_SIZE = 512
# A unit-norm variant whose residual on the covariates has a smaller norm is only rounding error.
MIN_RESIDUAL_NORM = 1e-3
# A variant whose variance is a smaller fraction of its squared mean is constant.
MIN_RELATIVE_VARIANCE = 1e-24
RESIDUALIZATION_BATCH_VALUES = 1 << 19  # fits in the processor's cache
MAX_RESIDENT_VALUES = 50_000_000  # of a `CandidateSet`


@dataclass(frozen=True)
class GenotypeBlock:
    """Rows of a `GenotypeOperator`. A variant that cannot be tested has a zero row and norm."""

    variant_indices: IndexArray
    x: Float32Array  # variants × samples, with unit-norm rows
    mean_dosages: Float64Array  # also the imputed value of a missing call
    norms: Float64Array  # of the weighted and residualized dosages, before normalization
    call_counts: NDArray[np.int64]

    def multiply_matrix(self, matrix: Float32Array) -> Float32Array:
        """Return `x @ matrix`, for `matrix` of shape (sample_count, column_count)."""
        return self.x @ matrix

    def multiply_squared(self, matrix: Float32Array) -> Float32Array:
        """Return `x**2 @ matrix`, for `matrix` of shape (sample_count, column_count)."""
        return self.x * self.x @ matrix


@dataclass(frozen=True, eq=False)
class GenotypeOperator:
    """The variants × samples matrix that the models test, computed one block at a time.

    Each variant is mean-imputed, centered, weighted, residualized and scaled to unit norm.

    Attributes:
        reader: The genotypes of the analyzed samples, in the order of the rows of `basis`.
        basis: An orthonormal basis of the weighted covariates, including the intercept,
            shape (sample_count, covariate_count).
        weights: Multipliers of the samples, shape (sample_count,), or None for equal weights.
    """

    reader: GenotypeReader
    basis: Float64Array
    weights: Float64Array | None = None

    @property
    def variant_count(self) -> int:
        """The number of rows."""
        return self.reader.shape[0]

    def read_dense_block(self, variant_indices: IndexArray) -> GenotypeBlock:
        """Compute the rows of the variants in `variant_indices`."""
        dosages = np.ascontiguousarray(read_dosages(self.reader, variant_indices))
        x, mean_dosages, norms, call_counts = _standardize_rows(dosages)
        if self.weights is not None:
            x *= self.weights.astype(np.float32)
        norms *= self.residualize_in_place(x)
        return GenotypeBlock(variant_indices, x, mean_dosages, norms, call_counts)

    def read_spaced_block(self) -> GenotypeBlock:
        """Compute the rows of at most `BLOCK_SIZE` evenly spaced variants."""
        step = math.ceil(self.variant_count / BLOCK_SIZE)
        return self.read_dense_block(np.arange(0, self.variant_count, step))

    def iter_blocks(self, variant_indices: IndexArray) -> Iterator[GenotypeBlock]:
        """Compute the rows of the variants in `variant_indices`, `BLOCK_SIZE` at a time."""
        return map(self.read_dense_block, split_variant_blocks(variant_indices))

    def multiply_matrix(self, variant_indices: IndexArray, matrix: Float32Array) -> Float32Array:
        """Multiply any positive number of rows by a matrix or a vector, one block at a time.

        Args:
            variant_indices: The rows.
            matrix: Shape (sample_count, column_count) or (sample_count,).

        Returns:
            Shape (variant_indices.size, column_count) or (variant_indices.size,).
        """
        blocks = self.iter_blocks(variant_indices)
        return np.concatenate([block.multiply_matrix(matrix) for block in blocks])

    def compute_gram_matrix(self) -> Float64Array:
        """Return `x.T @ x` over all variants, shape (sample_count, sample_count)."""
        gram = np.zeros((len(self.basis), len(self.basis)))
        for block in self.iter_blocks(np.arange(self.variant_count)):
            gram += block.x.T @ block.x
        return gram

    def residualize_in_place(self, x: Float32Array) -> Float64Array:
        """Project the covariates out of unit-norm rows, and scale the residuals to unit norm.

        Args:
            x: Shape (row_count, sample_count). It is overwritten.

        Returns:
            The norm of each residual before scaling; 0, with a zero row, if it is negligible.
        """
        basis = self.basis.astype(np.float32)
        residual_norms = np.empty(len(x))
        for batch in make_batch_slices(len(x), RESIDUALIZATION_BATCH_VALUES // len(basis)):
            rows = residualize_in_place(x[batch], basis, axis=1)
            norms = np.sqrt(np.einsum("pi,pi->p", rows, rows))
            norms[norms < MIN_RESIDUAL_NORM] = 0
            rows *= np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)[:, None]
            residual_norms[batch] = norms
        return residual_norms


class CandidateSet:
    """The blocks of variants that are iterated repeatedly: cached if small, else read again."""

    def __init__(self, operator: GenotypeOperator, variant_indices: IndexArray) -> None:
        self._operator = operator
        self._variant_indices = variant_indices
        self._cached_blocks = None
        if variant_indices.size * len(operator.basis) <= MAX_RESIDENT_VALUES:
            self._cached_blocks = list(operator.iter_blocks(variant_indices))

    def __iter__(self) -> Iterator[GenotypeBlock]:
        if self._cached_blocks is None:
            return self._operator.iter_blocks(self._variant_indices)
        return iter(self._cached_blocks)


def split_variant_blocks(variant_indices: IndexArray) -> list[IndexArray]:
    """Split `variant_indices` into blocks of `BLOCK_SIZE`."""
    return [variant_indices[batch] for batch in make_batch_slices(variant_indices.size, BLOCK_SIZE)]


def compute_mean_dosages(dosages: NDArray) -> Float64Array:
    """Return the mean of each row of variants × samples, ignoring NaN; 0 if all are NaN."""
    call_counts = np.sum(~np.isnan(dosages), axis=1)
    return np.nansum(dosages, axis=1, dtype=np.float64) / call_counts.clip(1)


def center_dosages(dosages: NDArray, mean_dosages: Float64Array | None = None) -> NDArray:
    """Subtract each variant's mean, and impute its missing calls with that mean.

    Args:
        dosages: Floats of shape (variant_count, sample_count), with NaN for a missing call.
        mean_dosages: Shape (variant_count,), such as the means in a training cohort. By default,
            those of `dosages`.

    Returns:
        A new array with the shape and dtype of `dosages`, and 0 for a missing call.
    """
    if mean_dosages is None:
        mean_dosages = compute_mean_dosages(dosages)
    centered = dosages - mean_dosages[:, None].astype(dosages.dtype)
    centered[np.isnan(centered)] = 0
    return centered


@compile_kernel(fastmath={"reassoc", "contract"})
def _standardize_rows(
    dosages: NDArray,
) -> tuple[Float32Array, Float64Array, Float64Array, NDArray[np.int64]]:
    """Apply `center_dosages` and scale to unit norm, while each row is in the cache.

    Args:
        dosages: Shape (variant_count, sample_count), with NaN for a missing call.

    Returns:
        The unit-norm rows, and each variant's mean, norm after centering, and call count.
    """
    variant_count, sample_count = dosages.shape
    x = np.empty((variant_count, sample_count), np.float32)
    means, norms = np.zeros(variant_count), np.zeros(variant_count)
    call_counts = np.zeros(variant_count, np.int64)
    for p in range(variant_count):
        row, output_row = dosages[p], x[p]
        total = call_count = square_sum = 0.0
        for i in range(sample_count):  # conditional expressions, so that the loops vectorize
            value = row[i] + 0.0
            total += 0.0 if np.isnan(value) else value
            call_count += 0.0 if np.isnan(value) else 1.0
        mean = total / max(call_count, 1)
        for i in range(sample_count):
            value = row[i] - mean
            value = 0.0 if np.isnan(value) else value
            square_sum += value * value
        means[p] = mean
        call_counts[p] = call_count
        is_nonconstant = square_sum > MIN_RELATIVE_VARIANCE * call_count * mean * mean
        norms[p] = np.sqrt(square_sum) if is_nonconstant else 0.0
        scale = 1 / norms[p] if norms[p] else 0.0
        for i in range(sample_count):
            value = (row[i] - mean) * scale
            output_row[i] = 0.0 if np.isnan(value) else value
    return x, means, norms, call_counts
