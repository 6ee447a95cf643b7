"""The singular values and vectors of a residual matrix, computed from its smaller Gram matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from bayesnet.stats.linalg import (
    compute_gram_matrix,
    estimate_leading_eigenpairs,
    multiply_in_threads,
)

# A larger Gram matrix is decomposed in float32, which halves the cubic running time.
MAX_EXACT_SIZE = 1500
KRYLOV_BLOCK_SIZE = 160
KRYLOV_PASS_COUNT = 5
# The ratio of the median eigenvalue to the largest. Less is the rounding error of low-rank data.
MIN_MEDIAN_RATIO = 1e-5


@dataclass(frozen=True)
class Spectrum:
    """The leading part of a singular value decomposition.

    Attributes:
        residual: The decomposed matrix, shape (subject_count, edge_count).
        values: The leading squared singular values, descending, shape (value_count,). All exceed
            `median`.
        vectors: Their singular vectors along the shorter axis of `residual`, shape
            (min(subject_count, edge_count), value_count).
        median: The median of the nonzero squared singular values.
    """

    residual: NDArray
    values: NDArray
    vectors: NDArray
    median: float

    @classmethod
    def from_residual(cls, residual: NDArray, rank: int) -> Self:
        """Decompose a residual matrix.

        Args:
            residual: Shape (subject_count, edge_count).
            rank: The number of singular values that can be nonzero.
        """
        rows = residual.T if is_tall(residual) else residual
        if len(rows) <= MAX_EXACT_SIZE:
            values, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64))
        else:
            gram = compute_gram_matrix(rows.astype(np.float32, copy=False))
            leading = cls._estimate_leading_part(residual, gram, rank)
            if leading is not None:
                return leading
            values, vectors = scipy.linalg.eigh(gram, overwrite_a=True, driver="evd")
            values = values.astype(np.float64)
        median = max(float(np.median(values[-rank:])), MIN_MEDIAN_RATIO * values[-1], 1e-30)
        retained = np.flatnonzero(values > median)[::-1]
        return cls(residual, values[retained], vectors[:, retained].astype(residual.dtype), median)

    @classmethod
    def _estimate_leading_part(cls, residual: NDArray, gram: NDArray, rank: int) -> Self | None:
        """Return the leading eigenpairs of `gram`, or None if they may not include all factors.

        The remainder is treated as independent noise, whose median follows from its mean.
        """
        start = np.random.default_rng(0).standard_normal((len(gram), KRYLOV_BLOCK_SIZE), np.float32)
        values, vectors, _, _ = estimate_leading_eigenpairs(
            lambda block: multiply_in_threads(block.T, gram).T,
            start,
            KRYLOV_PASS_COUNT,
            KRYLOV_BLOCK_SIZE,
        )
        vectors = vectors.astype(residual.dtype)
        max_size = max(residual.shape)
        trace = np.trace(gram, dtype=np.float64)
        factor_count = 0
        while factor_count < min(KRYLOV_BLOCK_SIZE, rank // 2):
            degrees_of_freedom = (rank - factor_count) * (max_size - factor_count)
            variance = (trace - values[:factor_count].sum()) / degrees_of_freedom
            median = float(variance * (max_size - rank / 3))
            if not values[-1] > median > MIN_MEDIAN_RATIO * values[0]:
                break
            spectrum = cls(residual, values, vectors, median)
            previous_count = factor_count
            factor_count = spectrum.count_factors(rank, max_size)
            if factor_count <= previous_count:
                return spectrum
        return None

    def count_factors(self, row_count: int, column_count: int) -> int:
        """Count `values` above the Marchenko-Pastur edge of `row_count` × `column_count` noise."""
        min_size, max_size = sorted((row_count, column_count))
        variance = self.estimate_noise_variance(min_size, max_size)
        noise_edge = variance * (min_size**0.5 + max_size**0.5) ** 2
        # The margin covers the fluctuations of the largest eigenvalue of noise.
        return int(np.sum(self.values > noise_edge * (1 + 3 * min_size ** (-2 / 3))))

    def compute_noise_values(self, row_count: int, column_count: int) -> NDArray:
        """Compute the expected `values` of `row_count` × `column_count` noise with this `median`.

        Returns:
            Quantiles of the Marchenko-Pastur distribution, with the shape of `values`.
        """
        min_size, max_size = sorted((row_count, column_count))
        ratio = min_size / max_size
        angles = np.linspace(0, np.pi, 400)[:-1]
        grid = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angles)
        survival = np.cumsum(np.sin(angles) ** 2 / grid)
        fractions = np.r_[0.5, (np.arange(self.values.size) + 0.5) / min_size]
        quantiles = np.interp(fractions, survival / survival[-1], grid)
        return self.median * quantiles[1:] / quantiles[0]

    def estimate_noise_variance(self, row_count: int, column_count: int) -> float:
        """Estimate the variance of `row_count` × `column_count` noise from `median`.

        It uses an approximation of the median of the Marchenko-Pastur distribution.
        """
        min_size, max_size = sorted((row_count, column_count))
        return self.median / (max_size - min_size / 3)

    def compute_left_vectors(self, count: int | None = None) -> NDArray:
        """Compute the first `count` left singular vectors, shape (subject_count, count).

        By default, there is one for each of `values`.
        """
        vectors = self.vectors[:, :count]
        if not is_tall(self.residual):
            return vectors
        singular_values = np.sqrt(self.values[:count]).astype(vectors.dtype)
        return multiply_in_threads(self.residual, vectors / singular_values)


def is_tall(residual: NDArray) -> bool:
    """Return whether `residual` has more rows (subjects) than columns (edges)."""
    return residual.shape[0] > residual.shape[1]
