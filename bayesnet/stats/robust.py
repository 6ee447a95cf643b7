"""Regression of many outcomes that tolerates unequal variances and outlying subjects."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import polygamma

from bayesnet.array_types import Float64Array
from bayesnet.stats.projection import compute_weighted_basis, residualize_in_place

WINSORIZING_LIMIT = 3.0  # standard deviations
MAX_WEIGHT = 2.0  # relative to the median subject
MAX_OUTLIER_ITERATIONS = 20
REWEIGHTING_STEPS = 2
MAX_FACTOR_COUNT = 10
# The ratio of a subject's residual to the root mean square. A tenth of the subjects cannot all
# exceed it, so a group with a large effect is not mistaken for outliers.
OUTLIER_RATIO = 3.0
MIN_VARIANCE = 1e-3  # of a standardized outcome; less is rounding error of a low-rank signal
MAX_LEVERAGE = 0.9


def estimate_subject_weights(values: NDArray, basis: Float64Array) -> Float64Array:
    """Estimate the reciprocal of each subject's noise scale, for weighted least squares.

    The scale is measured after removing the leading principal components. It is then nearly
    independent of any one direction of the outcomes, so the weights do not bias an effect.

    Args:
        values: Outcomes, shape (subject_count, outcome_count), with NaN where missing.
        basis: Orthonormal covariates, shape (subject_count, covariate_count).

    Returns:
        Weights near 1, shape (subject_count,); exactly 1 if scales differ only by sampling error.
    """
    is_observed = ~np.isnan(values)
    observed_counts = is_observed.sum(axis=1).clip(1)

    def compute_mean_squares(residual: NDArray, leverage: Float64Array) -> Float64Array:
        squares = np.einsum("ie,ie->i", residual, residual)
        return squares / observed_counts / (1 - leverage.clip(max=MAX_LEVERAGE))

    # An outlier masks smaller ones, so they are found in turn and scaled to the median subject.
    outlier_weights = np.ones(len(values))
    sampling_variance = polygamma(1, observed_counts / 2) / 4  # of a log scale
    limits = OUTLIER_RATIO**2 * np.exp(2 * np.sqrt(sampling_variance))
    for _ in range(MAX_OUTLIER_ITERATIONS):
        residual, leverage = _standardize_residual(values, is_observed, basis, outlier_weights)
        mean_squares = compute_mean_squares(residual, leverage)
        is_outlier = mean_squares > limits * mean_squares.mean()
        is_outlier |= (outlier_weights < 1) & (mean_squares > 2 * mean_squares.mean())
        if not is_outlier.any():
            break
        outlier_weights[is_outlier] *= np.sqrt(
            mean_squares[~is_outlier].mean() / mean_squares[is_outlier]
        )

    weights = outlier_weights
    for step in range(REWEIGHTING_STEPS):
        if step:
            residual, leverage = _standardize_residual(values, is_observed, basis, weights)
        np.clip(residual, -WINSORIZING_LIMIT, WINSORIZING_LIMIT, out=residual)
        scores = _find_leading_factors(residual)
        residualize_in_place(residual, scores)
        variances = compute_mean_squares(
            residual * is_observed, leverage + np.sum(scores**2, axis=1)
        )
        log_scales = np.log(variances + MIN_VARIANCE) / 2 - np.log(weights / outlier_weights)
        # Neither an outlier nor a subject whom the covariates fit exactly has a measurable scale.
        is_measured = (outlier_weights == 1) & (leverage < MAX_LEVERAGE)
        log_scales = is_measured * (log_scales - np.median(log_scales[is_measured]))
        log_scales *= compute_shrinkage_factors(log_scales[is_measured], sampling_variance)
        weights = outlier_weights * np.exp(-log_scales).clip(max=MAX_WEIGHT)
    return weights


def compute_shrinkage_factors(estimates: Float64Array, variances: Float64Array) -> Float64Array:
    """Compute the empirical Bayes fraction of each deviation from the mean that is retained.

    Args:
        estimates: The noisy estimates, shape (estimate_count,).
        variances: Sampling variances, of any shape.

    Returns:
        Factors with the shape of `variances`. All are 0 if the variance of `estimates` is within
        three standard errors of the mean sampling variance.
    """
    excess = estimates.var() - variances.mean()
    if excess <= 3 * variances.mean() * np.sqrt(2 / estimates.size):
        return np.zeros_like(variances)
    return excess / (excess + variances)


def estimate_slopes(
    x: Float64Array,
    residual: NDArray,
    leverage: Float64Array,
    is_observed: NDArray | None = None,
) -> tuple[Float64Array, Float64Array]:
    """Regress each outcome on each predictor, with a heteroscedasticity-consistent variance.

    The variance is the larger of the pooled and the HC2 estimate. The latter alone is too small
    when an outcome is nearly constant in a small group.

    Args:
        x: Unit-norm predictors, orthogonal to the covariates, shape (count, subject_count).
        residual: Outcomes with the covariates removed, shape (subject_count, outcome_count);
            0 where missing.
        leverage: The hat-matrix diagonal of the covariates, shape (subject_count,).
        is_observed: A mask of the shape of `residual`, if any value is missing. Each outcome then
            has its own row of `x`, which is 0 where the outcome is missing.

    Returns:
        The slopes and their variances, each of shape (count, outcome_count), or (outcome_count,)
        with `is_observed`.
    """
    x_squared, residual_squared = x * x, residual * residual
    hc2_weights = x_squared / (1 - (leverage + x_squared).clip(max=MAX_LEVERAGE))
    sum_products = np.matmul if is_observed is None else partial(np.einsum, "ei,ie->e")
    degrees_of_freedom = (
        np.sum(1 - leverage) if is_observed is None else (1 - leverage) @ is_observed
    )

    slopes = sum_products(x, residual)
    pooled = (residual_squared.sum(axis=0) - slopes**2) / np.maximum(degrees_of_freedom - 1, 1)
    sandwich = sum_products(hc2_weights, residual_squared) - 2 * slopes * sum_products(
        hc2_weights * x, residual
    )
    sandwich += (slopes.T**2 * np.sum(hc2_weights * x_squared, axis=1)).T
    return slopes, np.maximum(pooled, sandwich).clip(0)


def _standardize_residual(
    values: NDArray, is_observed: NDArray, basis: Float64Array, weights: Float64Array
) -> tuple[NDArray, Float64Array]:
    """Return the weighted residual in units of its SD, and each subject's leverage."""
    weighted_basis = compute_weighted_basis(basis, weights)
    residual = np.where(is_observed, values, 0)
    residual -= weights**2 @ residual / (weights**2 @ is_observed).clip(1e-300)
    residual *= weights[:, None] * is_observed
    residualize_in_place(residual, weighted_basis)
    residual *= is_observed
    variances = np.einsum("ie,ie->e", residual, residual) / is_observed.sum(axis=0).clip(1)
    residual /= np.sqrt(variances.clip(1e-300))
    return residual, np.einsum("ic,ic->i", weighted_basis, weighted_basis)


def _find_leading_factors(residual: NDArray) -> NDArray:
    """Return the left singular vectors above the Marchenko-Pastur edge, by subspace iteration."""
    count = min(MAX_FACTOR_COUNT, min(residual.shape) // 8)
    scores = residual[:, np.arange(count) * residual.shape[1] // max(count, 1)]
    for _ in range(4):
        scores = np.linalg.qr(residual @ (residual.T @ scores))[0]
    loadings = scores.T @ residual
    variances, rotation = np.linalg.eigh(loadings @ loadings.T)
    return scores @ rotation[:, variances > 1.1 * np.sqrt(residual.shape).sum() ** 2]
