"""Related subjects: cluster-robust variances, grouped splits, and permutation by family.

An argument named `families` contains each subject's family index, shape (subject_count,).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.jit import compile_kernel

MIN_EXCHANGEABLE_FAMILY_COUNT = 8  # per class; fewer have too few permutations
SHUFFLE_BATCH_VALUES = 1 << 16
MIN_VARIANCE_RATIO = 1e-4


def count_families(families: IndexArray) -> int:
    """Count the families, including singletons. Indices must be consecutive from 0."""
    return int(families.max()) + 1


def build_membership_matrix(families: IndexArray, dtype: DTypeLike = np.float64) -> csr_array:
    """Build the indicator matrix of `families`, shape (families.max() + 1, subject_count)."""
    return csr_array((np.ones(families.size, dtype), (families, np.arange(families.size))))


def sum_by_family(values: NDArray, families: IndexArray) -> Float64Array:
    """Sum the rows of `values` within each family.

    Args:
        values: Shape (subject_count,) or (subject_count, column_count).
        families: Non-negative. An index that no subject has gets a sum of 0.

    Returns:
        Shape (families.max() + 1,) or (families.max() + 1, column_count).
    """
    if values.ndim == 1:
        return np.bincount(families, values).astype(np.float64, copy=False)
    return build_membership_matrix(families) @ values


def compute_cluster_variance(scores: NDArray, families: IndexArray) -> Float64Array:
    """Estimate the variance of the sum of `scores`, allowing any correlation within families.

    This is the CR0 estimate: the caller applies any finite-sample correction.

    Args:
        scores: Contributions with mean zero, shape (subject_count,) or
            (subject_count, column_count).
        families: The independent clusters.

    Returns:
        A scalar, or one variance per column.
    """
    sums = sum_by_family(scores, families)
    return np.einsum("f...,f...->...", sums, sums)


def find_relative_pairs(families: IndexArray) -> IndexArray:
    """List the pairs of subjects who have the same index in `families`.

    The cluster variance of `x * scores` is the sum of its squares plus twice the sum of its
    products over these pairs. A scan can thus multiply the scores once for all predictors `x`.

    Returns:
        Subject indices, shape (2, pair_count), sorted by family. In each pair, row 0 has the
        smaller index.
    """
    pairs = [pair for members in _group_relatives(families) for pair in combinations(members, 2)]
    return np.array(pairs, np.intp).reshape(-1, 2).T


def assign_folds(
    families: IndexArray,
    family_ranks: IndexArray,
    fold_count: int,
    event_counts: NDArray | None = None,
) -> IndexArray:
    """Assign families to folds in rotation, so that the folds' family counts differ by 1 at most.

    Args:
        families: Indices into `family_ranks`.
        family_ranks: Each family's position in the rotation: a random permutation, shape
            (family_count,).
        fold_count: The number of folds.
        event_counts: Per subject. If provided, the rotation is sorted by each family's total, with
            ties in the order of `family_ranks`, so that every fold has a similar number of events.

    Returns:
        Each subject's fold index, shape (subject_count,).
    """
    if event_counts is not None:
        order = np.lexsort([family_ranks, sum_by_family(event_counts, families)])
        family_ranks = np.argsort(order)
    return (family_ranks % fold_count)[families]


def split_families(
    families: IndexArray, fractions: Sequence[float], rng: np.random.Generator
) -> IndexArray:
    """Split the subjects at random into parts of given sizes, without dividing any family.

    Args:
        families: Only the grouping and the order of the subjects affect the result.
        fractions: The approximate fraction of the subjects in each part. The sum is at most 1.
        rng: Source of the order of the families.

    Returns:
        Each subject's part index, shape (subject_count,); `len(fractions)` for any remainder.
    """
    families = pd.factorize(families)[0]
    sizes = np.bincount(families)
    order = rng.permutation(sizes.size)
    # In floating point, 0.7 + 0.2 + 0.1 < 1, which would leave the last family in no part.
    part_boundaries = np.cumsum(fractions).round(12) * families.size
    part_indices = np.empty_like(order)
    part_indices[order] = np.searchsorted(part_boundaries, sizes[order].cumsum())
    return part_indices[families]


def _group_relatives(families: IndexArray) -> list[IndexArray]:
    """Return the ascending subject indices of each family that has two or more members."""
    members = np.split(np.argsort(families, kind="stable"), np.bincount(families).cumsum()[:-1])
    return [subjects for subjects in members if subjects.size > 1]


@dataclass(frozen=True)
class Relatedness:
    """The families of the analyzed subjects, and the permutation null that they imply.

    Under the null, families with the same size and genotype correlations exchange genotypes:
    singletons with singletons, identical twins with identical twins. Exchanging other families
    would not preserve their covariance, so their centered genotypes change sign instead. Sign
    flips alone would not preserve the skewness of rare alleles.

    Attributes:
        families: Each subject's family index, in order of first appearance, shape (subject_count,).
        relative_groups: The subject indices of each family that has two or more members.
        exchangeable_groups: The subject indices of each class of exchangeable families, shape
            (class_size, family_size). The first class contains the singletons.
        null_scales: Multipliers of resampled genotypes, shape (subject_count,). They restore the
            additional variance that residualization removes from related subjects.
    """

    families: IndexArray
    relative_groups: list[IndexArray]
    exchangeable_groups: list[IndexArray]
    null_scales: Float32Array

    @classmethod
    def from_families(
        cls, families: IndexArray, basis: NDArray, reference_dosages: NDArray | None
    ) -> Self:
        """Group the subjects into families, and the families into exchangeable classes.

        Args:
            families: Each subject's family label, shape (subject_count,).
            basis: An orthonormal basis of the covariates, shape (subject_count, rank).
            reference_dosages: Centered dosages from which the correlations of relatives are
                estimated, shape (variant_count, subject_count). With None, only singletons are
                exchangeable.
        """
        families = pd.factorize(families)[0]
        relative_groups = _group_relatives(families)
        singletons = np.flatnonzero(np.bincount(families)[families] == 1)
        exchangeable_groups = [singletons[:, None]]
        if reference_dosages is not None:
            exchangeable_groups += _find_exchangeable_groups(relative_groups, reference_dosages)

        basis_sums = sum_by_family(basis, families)
        cross_leverage = np.einsum("ic,ic->i", basis, basis_sums[families] - basis)
        null_scales = 1 + cross_leverage.astype(np.float32).clip(0)
        return cls(families, relative_groups, exchangeable_groups, null_scales)

    @property
    def family_count(self) -> int:
        """The number of families, including singletons."""
        return count_families(self.families)

    def resample_variants(self, x: NDArray, rng: np.random.Generator) -> NDArray:
        """Draw null variants by resampling each row of `x` independently.

        Args:
            x: Centered dosages, shape (variant_count, subject_count). It may be overwritten.
            rng: Source of the permutations and signs.

        Returns:
            The null variants, with the shape of `x`.
        """
        if not self.relative_groups:
            return _shuffle_rows(x, rng)
        source_indices, signs = self._draw_resamplings(len(x), rng)
        return np.take_along_axis(x, source_indices, axis=1) * signs * self.null_scales

    def draw_permutation(self, rng: np.random.Generator) -> Callable[[NDArray], NDArray]:
        """Draw one resampling from `rng` for all variants, which preserves the LD between them.

        Unlike in `resample_variants`, `null_scales` is not applied.

        Returns:
            A function that applies it to uncentered dosages of shape (variant_count,
            subject_count), with NaN for a missing call. A sign flip reflects about the mean.
        """
        (source_indices,), (signs,) = self._draw_resamplings(1, rng)

        def permute_samples(x: NDArray) -> NDArray:
            mean = np.nansum(x, axis=1) / np.sum(~np.isnan(x), axis=1).clip(1)
            return np.where(signs < 0, 2 * mean[:, None] - x, x[:, source_indices])

        return permute_samples

    def _draw_resamplings(
        self, resampling_count: int, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """Draw each subject's source index and sign, shape (resampling_count, subject_count)."""
        source_indices = np.tile(np.arange(self.families.size), (resampling_count, 1))
        sign_bits = rng.integers(2, size=(resampling_count, self.family_count), dtype=np.int8)
        signs = (2 * sign_bits - 1)[:, self.families]
        for group in self.exchangeable_groups:
            orders = rng.permuted(np.tile(np.arange(len(group)), (resampling_count, 1)), axis=1)
            source_indices[:, group] = group[orders]
            signs[:, group] = 1
        return source_indices, signs

    def compute_inflation_by_variant(self, x: NDArray, residual: NDArray) -> Float64Array:
        """Divide the cluster-robust variance of `x @ residual` by that for independent subjects.

        The numerator equals `compute_cluster_variance` of each `x[v, :, None] * residual`, summed
        over the outcomes, but those products are not formed.

        Args:
            x: Predictors, shape (variant_count, subject_count).
            residual: Shape (subject_count, outcome_count). Variances are summed over the outcomes.

        Returns:
            Shape (variant_count,).
        """
        if not self.relative_groups:
            return np.ones(len(x))
        independent_variances = x**2 @ np.einsum("ie,ie->i", residual, residual)
        covariances = np.zeros(len(x))
        for members in self.relative_groups:
            rows = residual[members]
            pair_products = np.triu(rows @ rows.T, 1)
            covariances += 2 * np.sum((x[:, members] @ pair_products) * x[:, members], axis=1)
        return (1 + covariances / independent_variances.clip(1e-300)).clip(MIN_VARIANCE_RATIO)

    def compute_inflation_by_outcome(
        self, x: NDArray, outcomes: NDArray, slopes: NDArray
    ) -> NDArray:
        """Divide each slope's cluster-robust variance by the variance for independent subjects.

        A ratio is below 1 if `x` varies within families, as in a paired design. One outcome's ratio
        is noisy, so none is less than the mean ratio.

        Args:
            x: One predictor, shape (subject_count,).
            outcomes: Shape (subject_count, outcome_count).
            slopes: The regression slope of each outcome on `x`, shape (outcome_count,).

        Returns:
            Shape (outcome_count,).
        """
        if not self.relative_groups:
            return np.ones(slopes.size)
        scores = (outcomes - np.outer(x, slopes)) * x[:, None]
        clustered = compute_cluster_variance(scores, self.families)
        independent = np.einsum("ie,ie->e", scores, scores)
        family_count = self.family_count
        ratios = clustered / independent.clip(1e-300) * family_count / max(family_count - 1, 1)
        mean_ratio = ratios.sum() / max(np.count_nonzero(independent), 1)
        return ratios.clip(max(mean_ratio, MIN_VARIANCE_RATIO))


def _find_exchangeable_groups(
    relative_groups: list[IndexArray], dosages: NDArray
) -> list[IndexArray]:
    """Group the families whose genotype correlation matrices agree when rounded to quarters.

    Args:
        relative_groups: The subject indices of each family.
        dosages: Centered, shape (variant_count, subject_count).

    Returns:
        The subject indices of each class with at least `MIN_EXCHANGEABLE_FAMILY_COUNT` families,
        shape (class_size, family_size). Corresponding members are in the same column.
    """
    families_by_pattern = defaultdict(list)
    for members in relative_groups:
        normalized = dosages[:, members] / np.linalg.norm(dosages[:, members], axis=0).clip(1e-30)
        rounded_correlations = np.rint(4 * normalized.T @ normalized).astype(int)
        order = np.argsort(rounded_correlations.sum(axis=1), kind="stable")
        pattern = rounded_correlations[np.ix_(order, order)].tobytes()
        families_by_pattern[pattern].append(members[order])
    return [
        np.array(group)
        for group in families_by_pattern.values()
        if len(group) >= MIN_EXCHANGEABLE_FAMILY_COUNT
    ]


def _shuffle_rows(x: NDArray, rng: np.random.Generator) -> NDArray:
    """Shuffle each row of `x` independently, in place, and return `x`.

    NumPy's shuffle is slower: it would take a fifth of the time of a scan's permutation null.
    """
    for rows in make_batch_slices(len(x), SHUFFLE_BATCH_VALUES // x.shape[1]):
        _run_fisher_yates(x[rows], rng.integers(2**32, size=x[rows].shape, dtype=np.uint32))
    return x


@compile_kernel()
def _run_fisher_yates(x: NDArray, random_integers: NDArray[np.uint32]) -> None:
    """Shuffle each row of `x` in place, using uniform `random_integers` of the same shape."""
    for row in range(len(x)):
        for i in range(1, x.shape[1]):
            j = (np.int64(random_integers[row, i]) * (i + 1)) >> 32  # maps [0, 2³²) to [0, i]
            x[row, i], x[row, j] = x[row, j], x[row, i]
