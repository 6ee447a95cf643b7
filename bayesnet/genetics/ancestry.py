"""Principal components of ancestry."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.errors import InputError
from bayesnet.genetics.operator import center_dosages, compute_mean_dosages
from bayesnet.genetics.reader import (
    GenotypeReader,
    convert_to_dosages,
    read_dosages,
    split_cache_blocks,
)
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.linalg import estimate_leading_eigenpairs
from bayesnet.stats.projection import compute_ols_residual, compute_orthonormal_basis
from bayesnet.stats.relatedness import build_membership_matrix

MAX_EXACT_SAMPLE_COUNT = 4000  # with more samples, the relationship matrix is never formed
KRYLOV_PASS_COUNT = 10
KRYLOV_OVERSAMPLING = 20  # vectors per block, in addition to the requested components
MAX_COMPONENT_COUNT = 20
TRACY_WIDOM_QUANTILE = 3.27  # the 99.9% quantile of the Tracy-Widom distribution
VARIANT_BLOCK_SIZE = 1024

# Applies a function to each block of standardized variants × samples.
type BlockMapper = Callable[[Callable], Iterator]


class RelationshipSpectrum(NamedTuple):
    """The leading eigenpairs of a relationship matrix, and two sums over all eigenvalues."""

    values: Float64Array  # shape (component_count,), descending
    vectors: Float64Array  # shape (sample_count, component_count)
    eigenvalue_sum: float
    eigenvalue_square_sum: float


def compute_principal_components(reader: GenotypeReader, count: int) -> Float64Array:
    """Compute the leading eigenvectors of the genetic relationship matrix, with mean imputation.

    Args:
        reader: Autosomal genotypes.
        count: The number of components.

    Returns:
        Unit-norm columns, shape (sample_count, count).
    """
    variant_count, sample_count = reader.shape
    if not 0 < count < min(sample_count, variant_count):
        raise InputError(
            f"count must be positive and less than both the {sample_count:,} samples and the "
            f"{variant_count:,} SNPs; got {count}."
        )

    def map_blocks(function: Callable) -> Iterator:
        for indices in split_cache_blocks(np.arange(variant_count), sample_count):
            yield function(_standardize_dosages(read_dosages(reader, indices)))

    return _orient_columns(_compute_spectrum(map_blocks, sample_count, count).vectors)


def compute_residual_components(
    calls: NDArray[np.int8], families: IndexArray, basis: Float64Array, count: int | None
) -> Float64Array:
    """Compute the principal components of the ancestry that the covariates do not explain.

    Each family is reduced to one row, since it would otherwise be a component itself.

    Args:
        calls: Shape (sample_count, variant_count); negative where missing.
        families: Each sample's family index.
        basis: An orthonormal basis of the covariates, shape (sample_count, covariate_count).
        count: The number of components, or None for all that pass Patterson's test.

    Returns:
        Unit-variance scores that are orthogonal to `basis`, shape (sample_count, component_count).
    """
    blocks = [calls[:, batch] for batch in make_batch_slices(calls.shape[1], VARIANT_BLOCK_SIZE)]
    family_blocks, degrees_of_freedom = _compute_family_residuals(blocks, families, basis)
    if count is not None and count > degrees_of_freedom // 2:
        raise InputError(
            f"ancestry must be at most {degrees_of_freedom // 2}, half of the degrees of freedom "
            f"that remain after grouping relatives and fitting the covariates; got {count}."
        )
    candidate_count = min(MAX_COMPONENT_COUNT, degrees_of_freedom // 4) if count is None else count
    if not candidate_count:
        return basis[:, :0]

    def map_blocks(function: Callable) -> Iterator:
        return map_in_threads(function, [rows.T for rows in family_blocks])

    spectrum = _compute_spectrum(map_blocks, len(family_blocks[0]), candidate_count)
    if count is None:
        count = _count_significant_components(spectrum, degrees_of_freedom)
    if not count:
        return basis[:, :0]
    weights = spectrum.vectors[:, :count].astype(np.float32)
    scores = np.zeros((len(calls), count), np.float32)
    for block, rows in zip(blocks, family_blocks, strict=True):
        scores += _standardize_calls(block) @ (rows.T @ weights)
    residuals = compute_ols_residual(scores, basis)
    return _orient_columns(residuals / residuals.std(axis=0))


def _compute_family_residuals(
    blocks: list[NDArray[np.int8]], families: IndexArray, basis: Float64Array
) -> tuple[list[Float32Array], int]:
    """Sum each family's genotypes, scale the sums to unit norm, and project out the covariates.

    Returns:
        Families × variants for each of `blocks`, and the residual degrees of freedom.
    """
    membership = build_membership_matrix(families, np.float32)

    def sum_families(calls: NDArray[np.int8]) -> Float32Array:
        return membership @ _standardize_calls(calls)

    family_blocks = list(map_in_threads(sum_families, blocks))
    norms = np.sqrt(sum(np.einsum("fp,fp->f", rows, rows) for rows in family_blocks)).clip(1e-6)
    family_covariates = membership @ basis / norms[:, None]
    family_basis = compute_orthonormal_basis(family_covariates, normalize=False).astype(np.float32)
    for rows in family_blocks:
        rows /= norms[:, None]
        rows[:] = compute_ols_residual(rows, family_basis)
    return family_blocks, len(family_basis) - family_basis.shape[1]


def _count_significant_components(spectrum: RelationshipSpectrum, degrees_of_freedom: int) -> int:
    """Count the leading eigenvalues that pass the test of Patterson, Price and Reich (2006).

    An effective number of variants, estimated from the remaining eigenvalues, accounts for LD.
    """
    trace, square_sum = spectrum.eigenvalue_sum, spectrum.eigenvalue_square_sum
    for component_index, eigenvalue in enumerate(spectrum.values):
        n = degrees_of_freedom - component_index
        effective_variant_count = n / max(n * square_sum / trace**2 - 1, 1e-9)
        sqrt_m, sqrt_n = np.sqrt(effective_variant_count), np.sqrt(n)
        noise_edge = (1 + sqrt_n / sqrt_m) ** 2
        sd = (sqrt_m + sqrt_n) / sqrt_m**2 * (1 / sqrt_m + 1 / sqrt_n) ** (1 / 3)
        if eigenvalue * n / trace < noise_edge + TRACY_WIDOM_QUANTILE * sd:
            return component_index
        trace -= eigenvalue
        square_sum -= eigenvalue**2
    return spectrum.values.size


def _compute_spectrum(
    map_blocks: BlockMapper, sample_count: int, count: int
) -> RelationshipSpectrum:
    """Compute the `count` largest eigenpairs of the relationship matrix."""
    if sample_count > MAX_EXACT_SAMPLE_COUNT:
        return _estimate_spectrum(map_blocks, sample_count, count)
    gram = np.zeros((sample_count, sample_count))
    for x in map_blocks(np.asarray):
        gram += x.T @ x
    index_range = sample_count - count, sample_count - 1
    values, vectors = scipy.linalg.eigh(gram, subset_by_index=index_range)
    trace, square_sum = float(np.trace(gram)), float(np.vdot(gram, gram))
    return RelationshipSpectrum(values[::-1], vectors[:, ::-1], trace, square_sum)


def _estimate_spectrum(
    map_blocks: BlockMapper, sample_count: int, count: int
) -> RelationshipSpectrum:
    """Estimate the spectrum by block Krylov iteration, without forming the matrix."""

    def multiply_matrix(vectors: NDArray) -> NDArray:
        operand = vectors.astype(np.float32)
        return sum(map_blocks(lambda x: x.T @ (x @ operand)), np.zeros_like(vectors))

    # The seed is fixed, since the result does not depend on the start.
    start = np.random.default_rng(0).normal(size=(sample_count, count + KRYLOV_OVERSAMPLING))
    values, vectors, probe, probe_image = estimate_leading_eigenpairs(
        multiply_matrix, start, KRYLOV_PASS_COUNT, count
    )
    trace = sum(map_blocks(lambda x: np.einsum("pi,pi->p", x, x).sum(dtype=float)))
    # The random probe estimates the squared deviations of the eigenvalues that were not computed.
    mean = trace / sample_count
    remainder = compute_ols_residual(probe_image - mean * probe, vectors)
    squared_deviations = np.sum((values - mean) ** 2)
    squared_deviations += np.vdot(remainder, remainder) * sample_count / probe.shape[1]
    return RelationshipSpectrum(
        values, vectors, float(trace), float(squared_deviations + mean * trace)
    )


def _standardize_calls(calls: NDArray[np.int8]) -> Float32Array:
    """Apply `_standardize_dosages` to hard calls of samples × variants, and keep that shape."""
    return _standardize_dosages(convert_to_dosages(calls).T).T


def _standardize_dosages(dosages: NDArray) -> Float32Array:
    """Center variants × samples, and divide by their SD under Hardy-Weinberg equilibrium."""
    dosages = dosages.astype(np.float32, copy=False)
    means = compute_mean_dosages(dosages)
    x = center_dosages(dosages, means)
    x /= np.sqrt(means * (1 - means / 2)).clip(1e-6)[:, None].astype(np.float32)
    return x


def _orient_columns(vectors: Float64Array) -> Float64Array:
    """Give each column a positive skew, a sign that does not depend on the order of the samples."""
    return vectors * np.where(np.sum(vectors**3, axis=0) < 0, -1, 1)
