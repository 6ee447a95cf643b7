"""A score test of every variant in every block pair, from one fit of the model without variants."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.blnr.design.blocks import BlockStatistics
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.blnr.inference.mcmc.variance_components import (
    LaplaceApproximation,
    fit_laplace_approximation,
)
from bayesnet.errors import InputError
from bayesnet.genetics.association import run_permutation_null, run_scan
from bayesnet.genetics.operator import BLOCK_SIZE, GenotypeBlock, GenotypeOperator
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.mixed.likelihood import compute_normal_equations
from bayesnet.stats.mixed.random_effects import RandomEffectPosterior
from bayesnet.stats.p_values import combine_simes, compute_cauchy_p_value, compute_cauchy_statistic
from bayesnet.stats.relatedness import find_relative_pairs

NULL_BLOCK_COUNT = 32
TAIL_RANK = 100  # below the null p-value of this rank, calibration is by a constant ratio
TIE_TOLERANCE = 1e-4  # relative, between an observed and a null p-value
MIN_VARIANCE_RATIO = 0.5
MIN_INFORMATION = 1e-12
# Level and slope are tested jointly only if 1 - correlation² of their scores exceeds this.
MIN_RELATIVE_DETERMINANT = 1e-5

_compute_cauchy_statistic = compile_kernel(error_model="numpy")(compute_cauchy_statistic)
_compute_cauchy_p_value = compile_kernel(error_model="numpy")(compute_cauchy_p_value)


class NullModel(NamedTuple):
    """The mixed model of each pair's normal scores, without an exposure."""

    design: MixedModelDesign
    blocks: BlockStatistics
    laplace: LaplaceApproximation


class VariantScores(NamedTuple):
    """The tests of some variants over all block pairs. Each array has shape (variant_count,).

    Attributes:
        p_values: From the Cauchy combination; NaN for a variant that cannot be tested.
        log_bayes_factors: The log of the mean Bayes factor; NaN for such a variant.
        best_pair_indices: The pair with the largest statistic; -1 for such a variant.
    """

    p_values: Float64Array
    log_bayes_factors: Float64Array
    best_pair_indices: NDArray[np.int64]


class CalibratedScan(NamedTuple):
    """The result of `scan_variants`: scores with calibrated p-values, and dosage statistics."""

    scores: VariantScores
    mean_dosages: Float64Array
    call_counts: NDArray[np.int64]


@dataclass(frozen=True)
class BlockScoreTest:
    """BLNR's `AssociationTest`, of a variant's effect on the level and slope of each block pair.

    A variant's scores are linear in its dosages. Their covariance is linear in the dosages'
    products: each subject's square, and then the product of each two relatives.

    Attributes:
        score_weights: Shape (subject_count, 2 * pair_count).
        covariance_factors: A low-rank factorization of the weights of the dosages' products,
            whose shape is (subject_count + relative_pair_count, 3 * pair_count).
        relative_pairs: Subject indices, shape (2, relative_pair_count).
        slab_variance: The prior variance of the effect of a unit-norm variant.
        has_time: Whether the slope is tested as well as the level.
    """

    score_weights: Float32Array
    covariance_factors: tuple[Float32Array, Float32Array]
    relative_pairs: IndexArray
    slab_variance: float
    has_time: bool

    @classmethod
    def from_null_model(cls, null_model: NullModel, basis: Float64Array, robust: bool) -> Self:
        """Precompute the weights.

        Args:
            null_model: The fit without an exposure.
            basis: Orthonormal basis of the subjects' covariates, shape (subject_count, rank).
            robust: Use the cluster-robust covariance even without relatives. It is valid if
                patients are noisier than controls, or twins change alike, but has less power
                where carriers are few.
        """
        design, blocks, laplace = null_model
        residual = blocks.y - laplace.coefficients.compute_fitted(design)
        posterior = RandomEffectPosterior(design, residual, blocks.noise, laplace.variances)
        family_means = posterior.family_mean[:, design.family_indices, None]
        scores = posterior.score - posterior.information[..., 0] * family_means

        relative_pairs = find_relative_pairs(design.family_indices)
        if robust or relative_pairs.size:
            weights = _compute_robust_weights(scores, relative_pairs)
        else:
            variance_ratios = _estimate_variance_ratios(posterior, basis)
            weights = posterior.information * variance_ratios[..., None, None]
        return cls(
            _flatten_pairs(scores),
            _factor_low_rank(_flatten_pairs(weights[..., [0, 0, 1], [0, 1, 1]])),
            relative_pairs,
            slab_variance=design.subject_count * design.priors.slab_sd**2,
            has_time="time" in design.terms,
        )

    def score_block(self, block: GenotypeBlock) -> dict[str, NDArray]:
        """Return the fields of `VariantScores`, with uncalibrated p-values."""
        return self._score_rows(block.x)._asdict()

    def score_null_block(self, x: Float32Array) -> Float64Array:
        """Return the uncalibrated p-value of each row of `x`."""
        return self._score_rows(x).p_values

    def compute_covariances(self, x: Float32Array) -> Float32Array:
        """Compute each pair's level variance, level-slope covariance and slope variance.

        Args:
            x: Unit-norm variants, shape (variant_count, subject_count).

        Returns:
            Shape (variant_count, 3 * pair_count).
        """
        products = x * x
        if self.relative_pairs.size:
            first, second = self.relative_pairs
            products = np.hstack([products, x[:, first] * x[:, second]])
        return products @ self.covariance_factors[0] @ self.covariance_factors[1]

    def _score_rows(self, x: Float32Array) -> VariantScores:
        scores, covariances = x @ self.score_weights, self.compute_covariances(x)
        return VariantScores(
            *_combine_pairs(scores, covariances, self.slab_variance, self.has_time)
        )


def fit_null_model(design: MixedModelDesign, blocks: BlockStatistics) -> NullModel:
    """Fit `design`, which has no exposure, to the normal scores of the block means."""
    blocks = blocks.with_normal_scores()
    return NullModel(design, blocks, fit_laplace_approximation(design, blocks))


def compute_time_p_value(null_model: NullModel) -> float | None:
    """Combine the pairs' Wald tests of time by Simes's rule. Return None if there is no time."""
    design, blocks, laplace = null_model
    if "time" not in design.terms:
        return None
    products = compute_normal_equations(
        design, design.columns, blocks.y, blocks.noise, laplace.variances
    )[(blocks.noise > 0).any(axis=1)]
    column_count = design.x.shape[1]
    covariance = np.linalg.inv(products[:, :-1, :-1] + 1e-8 * np.eye(column_count))
    z = np.vecdot(covariance[:, -1], products[:, -1, :-1]) / np.sqrt(covariance[:, -1, -1])
    degrees_of_freedom = max(design.family_count - column_count // 2, 1)
    t = np.abs(z) * np.sqrt(degrees_of_freedom / design.family_count)
    return combine_simes(2 * stdtr(degrees_of_freedom, -t))


def scan_variants(null_model: NullModel, operator: GenotypeOperator, run: Run) -> CalibratedScan:
    """Test every variant, and calibrate its p-value against permuted variants.

    The block means are correlated, and the Cauchy combination is robust to that only far in its
    tail. A single exposure may be any grouping of subjects, so it gets the robust covariance.

    Args:
        null_model: The fit without an exposure.
        operator: The variants, residualized on the subjects' covariates.
        run: Seed, checkpoint and progress output.

    Raises:
        InputError: If no variant can be tested.
    """
    variant_count = operator.variant_count
    test = BlockScoreTest.from_null_model(null_model, operator.basis, robust=variant_count == 1)
    result = run_scan(test, operator, run, f"Scanning {variant_count:,} SNPs")
    scores = VariantScores(**result.statistics)
    tested_indices = np.flatnonzero(~np.isnan(scores.p_values))
    if not tested_indices.size:
        raise InputError(
            "No SNP varies among the analyzed subjects after adjustment for `covariates`."
        )
    null_p_values = _sample_null_p_values(test, operator, tested_indices, run)
    scores = scores._replace(p_values=_calibrate_p_values(scores.p_values, null_p_values))
    return CalibratedScan(scores, result.mean_dosages, result.call_counts)


def _sample_null_p_values(
    test: BlockScoreTest, operator: GenotypeOperator, tested_indices: IndexArray, run: Run
) -> Float64Array:
    """Return the sorted p-values of permuted variants, drawn from `tested_indices`."""
    source_indices = run.make_rng(streams.BLNR_NULL_SOURCES).choice(tested_indices, BLOCK_SIZE)
    sources = operator.read_dense_block(np.sort(source_indices)).x
    # Each row is shuffled independently once, so that a block needs only one common permutation.
    sources = run.make_rng(streams.BLNR_NULL_SHUFFLE).permuted(sources, axis=1)

    def draw_block(block_index: int) -> Float32Array:
        rng = run.make_rng(streams.BLNR_PERMUTATIONS, block_index)
        x = sources.take(rng.permutation(sources.shape[1]), axis=1)
        operator.residualize_in_place(x)
        return x

    p_values = run_permutation_null(test, draw_block, range(NULL_BLOCK_COUNT), run)
    return np.sort(np.nan_to_num(np.concatenate(p_values), nan=1))


def _calibrate_p_values(p_values: Float64Array, null_p_values: Float64Array) -> Float64Array:
    """Rank `p_values` among the sorted `null_p_values`, and extrapolate below TAIL_RANK."""
    threshold = null_p_values[TAIL_RANK - 1]
    upper_bounds = np.maximum(p_values, threshold) * (1 + TIE_TOLERANCE)
    ranks = np.searchsorted(null_p_values, upper_bounds, "right")
    return ranks / null_p_values.size * np.minimum(p_values / threshold, 1)


def _compute_robust_weights(scores: Float64Array, relative_pairs: IndexArray) -> Float64Array:
    """Expand the cluster-robust covariance of the scores as a quadratic form in the dosages.

    Returns:
        Shape (pair_count, subject_count + relative_pair_count, 2, 2).
    """
    first, second = np.hstack([np.tile(np.arange(scores.shape[1]), (2, 1)), relative_pairs])
    weights = scores[:, first, :, None] * scores[:, second, None]
    return weights + weights.mT * (first != second)[:, None, None]


def _estimate_variance_ratios(
    posterior: RandomEffectPosterior, basis: Float64Array
) -> Float64Array:
    """Regress the squared standardized scores on the covariates, for each pair.

    The model-based variance is too small where a site has both noisier scans and more carriers.
    """
    information = posterior.information[..., 0, 0]
    squares = np.ones_like(information)
    np.divide(posterior.score[..., 0] ** 2, information, out=squares, where=information > 0)
    excess = squares / squares.mean(axis=1, keepdims=True) - 1
    return (1 + excess @ basis @ basis.T).clip(MIN_VARIANCE_RATIO)


def _flatten_pairs(values: Float64Array) -> Float32Array:
    """Reshape (pair_count, row_count, size) to (row_count, pair_count * size)."""
    return np.ascontiguousarray(np.moveaxis(values, 0, 1).reshape(values.shape[1], -1), np.float32)


def _factor_low_rank(matrix: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Factor `matrix` to float32 precision. The rank is low if subjects have similar visits."""
    norms = np.linalg.norm(matrix.astype(float), axis=0)
    normalized = matrix / np.where(norms > 0, norms, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(normalized.T @ normalized)
    basis = eigenvectors[:, eigenvalues > 1e-12]
    return (normalized @ basis).astype(np.float32), (basis.T * norms).astype(np.float32)


@compile_kernel(error_model="numpy")
def _combine_pairs(
    scores: Float32Array, covariances: Float32Array, slab_variance: float, has_time: bool
) -> tuple[Float64Array, Float64Array, NDArray[np.int64]]:
    """Average each variant's evidence over the pairs. A sum would count a global shift repeatedly.

    Args:
        scores: The score statistics of the level and the slope, shape
            (variant_count, 2 * pair_count).
        covariances: Their upper triangles, shape (variant_count, 3 * pair_count).
        slab_variance: The prior variance of each effect.
        has_time: Whether to test the slope as well as the level.

    Returns:
        The fields of `VariantScores`.
    """
    variant_count, pair_count = len(scores), scores.shape[1] // 2
    p_values, log_bayes_factors = np.full(variant_count, np.nan), np.full(variant_count, np.nan)
    best_pair_indices = np.full(variant_count, -1, np.int64)
    # Each pair's Bayes factor is shrinkage * exp(exponent).
    exponents, shrinkages = np.empty(pair_count), np.empty(pair_count)
    for variant in range(variant_count):
        cauchy_sum, tested_count, max_chi2 = 0.0, 0, -1.0
        for k in range(pair_count):
            u, w = float(scores[variant, 2 * k]), float(scores[variant, 2 * k + 1])
            a, b = float(covariances[variant, 3 * k]), float(covariances[variant, 3 * k + 1])
            c = float(covariances[variant, 3 * k + 2])
            if a <= MIN_INFORMATION:  # the pair has no observed edge, or the variant is constant
                continue
            if has_time and a * c - b * b > MIN_RELATIVE_DETERMINANT * a * c:
                chi2 = (c * u * u - 2 * b * u * w + a * w * w) / (a * c - b * b)
                p_value = np.exp(-chi2 / 2)
            else:
                chi2 = u * u / a
                p_value = math.erfc(np.sqrt(chi2 / 2))
            cauchy_sum += _compute_cauchy_statistic(p_value)
            a, c = a + 1 / slab_variance, c + 1 / slab_variance
            determinant = a * c - b * b
            exponents[tested_count] = (c * u * u - 2 * b * u * w + a * w * w) / (2 * determinant)
            shrinkages[tested_count] = 1 / (slab_variance * np.sqrt(determinant))
            tested_count += 1
            if chi2 > max_chi2:
                best_pair_indices[variant], max_chi2 = k, chi2
        if tested_count:
            max_exponent, total = exponents[:tested_count].max(), 0.0
            for k in range(tested_count):
                total += shrinkages[k] * np.exp(exponents[k] - max_exponent)
            p_values[variant] = _compute_cauchy_p_value(cauchy_sum / tested_count)
            log_bayes_factors[variant] = max_exponent + np.log(total / tested_count)
    return p_values, log_bayes_factors, best_pair_indices
