"""The variance components given the coefficients: their density, mode and MCMC update.

All use the likelihood with the random effects integrated out. Conjugate updates given those
effects mix slowly whenever a component is small.

A `position` contains the estimated components on the unconstrained scale, with shape
(..., pair_count, estimated_count). `variances` has shape (..., pair_count, COMPONENT_COUNT).
"""

from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesnet.array_types import Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.blnr.inference.mcmc import metropolis
from bayesnet.blnr.inference.mcmc.metropolis import LogDensity, MetropolisInfo, MetropolisState
from bayesnet.blnr.inference.mcmc.spike_slab import CoefficientMixture, Coefficients
from bayesnet.stats.mixed.likelihood import (
    COMPONENT_COUNT,
    FAMILY,
    INTERCEPT,
    MEASUREMENT,
    RESIDUAL,
    SLOPE,
    SLOPE_ON_INTERCEPT,
    compute_log_likelihood,
)

MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 100, 1e-5
FINITE_DIFFERENCE_STEP = 1e-3
MIN_CURVATURE, MAX_NEWTON_STEP_SIZE = 0.05, 2
LINE_SEARCH_FRACTIONS = np.array([0, 0.02, 0.2, 0.5, 1])
RIDGE_STEP_SIZE = 2.0
START_OVERDISPERSION, MAX_START_OFFSET = 2, 2
_IS_POSITIVE = np.arange(COMPONENT_COUNT) != SLOPE_ON_INTERCEPT


class LaplaceApproximation(NamedTuple):
    """The Gaussian approximation at the mode of the variances, with every term included.

    Attributes:
        position: The mode, shape (pair_count, estimated_count).
        covariance: Shape (pair_count, estimated_count, estimated_count).
        variances: The mode on the constrained scale, shape (pair_count, COMPONENT_COUNT).
        coefficients: Their conditional posterior mean.
        converged: Whether Newton's method converged within MAX_NEWTON_STEPS.
    """

    position: Float64Array
    covariance: Float64Array
    variances: Float64Array
    coefficients: Coefficients
    converged: bool


def constrain_variances(design: MixedModelDesign, position: Float64Array) -> Float64Array:
    """Transform a position to variances. Components that are not estimated are 0.

    The data determine the sum of the family and subject variances far better than either. With
    relatives, the position therefore contains the log of that sum and the family's log odds.
    """
    values = np.zeros((*position.shape[:-1], COMPONENT_COUNT))
    values[..., design.is_estimated] = position.clip(-100, 100)
    if design.is_estimated[FAMILY]:
        subject = _get_subject_component(design)
        log_fraction = -np.logaddexp(0, values[..., FAMILY])
        values[..., subject] += log_fraction
        values[..., FAMILY] += values[..., subject]
        values[..., SLOPE_ON_INTERCEPT] /= np.exp(log_fraction)
    return np.exp(values, out=values, where=design.is_estimated & _IS_POSITIVE)


def unconstrain_variances(design: MixedModelDesign, variances: Float64Array) -> Float64Array:
    """Invert `constrain_variances`."""
    values = np.log(variances, out=variances.copy(), where=design.is_estimated & _IS_POSITIVE)
    if design.is_estimated[FAMILY]:
        subject = _get_subject_component(design)
        values[..., FAMILY] -= values[..., subject]
        log_fraction = -np.logaddexp(0, values[..., FAMILY])
        values[..., subject] -= log_fraction
        values[..., SLOPE_ON_INTERCEPT] *= np.exp(log_fraction)
    return values[..., design.is_estimated]


def compute_pair_log_likelihood(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    residual: Float64Array,
    variances: Float64Array,
) -> Float64Array:
    """Compute the log-likelihood of each pair's block means and within-pair sum of squares.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        residual: Block means minus fixed effects, shape (pair_count, scan_count).
        variances: Shape (point_count, pair_count, COMPONENT_COUNT).

    Returns:
        Shape (point_count, pair_count).
    """
    edge_variance = variances[..., MEASUREMENT]
    deviance = (
        blocks.degrees_of_freedom * np.log(2 * np.pi * edge_variance)
        + blocks.within_squares / edge_variance
    )
    return compute_log_likelihood(design, residual, blocks.noise, variances) - 0.5 * deviance


def compute_log_density(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    residual: Float64Array,
    positions: Float64Array,
) -> Float64Array:
    """Compute the conditional log posterior density of positions, up to a constant.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        residual: Block means minus fixed effects, shape (pair_count, scan_count).
        positions: Shape (point_count, pair_count, estimated_count).

    Returns:
        Shape (point_count, pair_count).
    """
    variances = constrain_variances(design, positions)
    log_prior = _compute_log_prior(design, variances)
    log_likelihood = compute_pair_log_likelihood(design, blocks, residual, variances)
    return np.nan_to_num(log_prior + log_likelihood, nan=-np.inf, neginf=-np.inf)


def fit_laplace_approximation(
    design: MixedModelDesign, blocks: BlockStatistics
) -> LaplaceApproximation:
    """Alternate Newton steps on the variances with exact updates of the coefficients."""
    position = _compute_initial_position(design, blocks)
    for _ in range(MAX_NEWTON_STEPS):
        coefficients = CoefficientMixture(
            design, blocks, constrain_variances(design, position)
        ).compute_full_model_mean()
        residual = blocks.y - coefficients.compute_fitted(design)
        log_density = partial(compute_log_density, design, blocks, residual)
        gradient, covariance = _estimate_gradient_and_covariance(log_density, position)
        position, improvement = _search_line(log_density, position, np.matvec(covariance, gradient))
        converged = improvement < NEWTON_TOLERANCE
        if converged:
            break
    variances = constrain_variances(design, position)
    return LaplaceApproximation(position, covariance, variances, coefficients, converged)


def update_variances(
    rng: np.random.Generator,
    position: Float64Array,
    state: MetropolisState,
    design: MixedModelDesign,
    blocks: BlockStatistics,
    residual: Float64Array,
) -> tuple[Float64Array, MetropolisState, MetropolisInfo]:
    """Apply one MCMC transition to the variances of every pair.

    Args:
        rng: Source of randomness.
        position: Shape (pair_count, estimated_count).
        state: The proposal.
        design: The mixed model.
        blocks: The block statistics.
        residual: Block means minus fixed effects, shape (pair_count, scan_count).

    Returns:
        The new position, the adapted proposal, and its acceptance rates.
    """
    log_density = partial(compute_log_density, design, blocks, residual)
    position, info = metropolis.take_step(rng, position, state, log_density)
    if design.is_estimated[SLOPE] and np.diff(design.subject_starts).max() < 3:
        position = _move_along_ridge(rng, position, design, log_density)
    return position, metropolis.adapt_state(state, position), info


def draw_overdispersed_start(
    laplace: LaplaceApproximation, rng: np.random.Generator
) -> Float64Array:
    """Draw a position that is more dispersed than the posterior, as R-hat requires."""
    noise = rng.standard_normal(laplace.position.shape)
    offset = START_OVERDISPERSION * np.matvec(np.linalg.cholesky(laplace.covariance), noise)
    return laplace.position + offset.clip(-MAX_START_OFFSET, MAX_START_OFFSET)


def _get_subject_component(design: MixedModelDesign) -> int:
    return INTERCEPT if design.is_estimated[INTERCEPT] else RESIDUAL


def _compute_log_prior(design: MixedModelDesign, variances: Float64Array) -> Float64Array:
    """Compute the log prior density on the unconstrained scale, up to a constant."""
    priors = design.priors
    shape, rate = np.zeros(COMPONENT_COUNT), np.zeros(COMPONENT_COUNT)
    shape[[RESIDUAL, MEASUREMENT]] = priors.variance_shape
    rate[[RESIDUAL, MEASUREMENT]] = priors.variance_rate
    # The inverse Wishart, factored. SLOPE_ON_INTERCEPT is N(0, slope variance / wishart_scale),
    # whose normalizing constant adds one half to the shape of SLOPE.
    shape[[INTERCEPT, FAMILY]] = (priors.wishart_df - 1) / 2
    shape[SLOPE] = (priors.wishart_df + 1) / 2
    rate[[INTERCEPT, SLOPE, FAMILY]] = priors.wishart_scale / 2
    is_inverse_gamma = design.is_estimated & _IS_POSITIVE
    values = variances[..., is_inverse_gamma]
    log_prior = -np.log(values) @ shape[is_inverse_gamma] - (1 / values) @ rate[is_inverse_gamma]
    if design.is_estimated[SLOPE_ON_INTERCEPT]:
        coefficient = variances[..., SLOPE_ON_INTERCEPT]
        log_prior -= priors.wishart_scale * coefficient**2 / (2 * variances[..., SLOPE])
        log_prior += np.log1p(variances[..., FAMILY] / variances[..., INTERCEPT])  # its Jacobian
    return log_prior


def _compute_initial_position(design: MixedModelDesign, blocks: BlockStatistics) -> Float64Array:
    fractions = np.zeros(COMPONENT_COUNT)
    fractions[[RESIDUAL, INTERCEPT, FAMILY]] = 0.5, 0.3, 0.1
    fractions[SLOPE] = 0.1 / (design.time.var() or 1)
    variances = (np.var(blocks.y, axis=1, keepdims=True) + 1e-12) * fractions * design.is_estimated
    variances[:, MEASUREMENT] = (blocks.within_squares + 1e-3) / (blocks.degrees_of_freedom + 1e-3)
    return unconstrain_variances(design, variances)


def _estimate_gradient_and_covariance(
    log_density: LogDensity, position: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the gradient and the positive definite inverse curvature, by finite differences."""
    pair_count, dimension = position.shape
    steps = np.eye(dimension) * FINITE_DIFFERENCE_STEP
    first, second = np.array(list(combinations_with_replacement(range(dimension), 2))).T
    stencil = np.vstack([np.zeros(dimension), steps, -steps, steps[first] + steps[second]])
    values = log_density(position + stencil[:, None])
    center, forward, backward, diagonal = np.split(values, [1, 1 + dimension, 1 + 2 * dimension])
    gradient = ((forward - backward) / (2 * FINITE_DIFFERENCE_STEP)).T

    curvature = np.zeros((pair_count, dimension, dimension))
    entries = (forward[first] + forward[second] - diagonal - center) / FINITE_DIFFERENCE_STEP**2
    curvature[:, first, second] = curvature[:, second, first] = entries.T
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    eigenvalues = np.abs(eigenvalues).clip(MIN_CURVATURE)
    return gradient, eigenvectors / eigenvalues[:, None] @ eigenvectors.mT


def _search_line(
    log_density: LogDensity, position: Float64Array, step: Float64Array
) -> tuple[Float64Array, float]:
    """Return each pair's best position along `step`, and the largest increase in log density."""
    step = step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / MAX_NEWTON_STEP_SIZE)
    candidates = position + step * LINE_SEARCH_FRACTIONS[:, None, None]
    values = log_density(candidates)
    best = candidates[values.argmax(axis=0), np.arange(len(position))]
    return best, float(np.max(values.max(axis=0) - values[0]))


def _move_along_ridge(
    rng: np.random.Generator,
    position: Float64Array,
    design: MixedModelDesign,
    log_density: LogDensity,
) -> Float64Array:
    """Apply a Metropolis move that trades the scan variance against the covariance D.

    With two visits, adding δ to the scan variance and subtracting δ (Z'Z)⁻¹ from D leaves a
    subject's covariance nearly unchanged. The posterior then lies along a curve that no t
    distribution approximates.
    """
    current = constrain_variances(design, position)
    proposal, max_scan_variance = _propose_along_ridge(rng, current, design)
    variances = np.array([current, proposal])
    positions = unconstrain_variances(design, variances)
    intercept = variances[..., INTERCEPT]
    # From the unconstrained scale to the entries of D and the log odds of the scan variance.
    jacobian = (1 - variances[..., RESIDUAL] / max_scan_variance).clip(1e-300) / (
        intercept * variances[..., SLOPE] * (intercept + variances[..., FAMILY])
    )
    log_target = log_density(positions) + np.log(jacobian)
    is_accepted = log_target[1] - log_target[0] > -rng.exponential(size=len(position))
    return np.where(is_accepted[:, None], positions[1], position)


def _propose_along_ridge(
    rng: np.random.Generator, variances: Float64Array, design: MixedModelDesign
) -> tuple[Float64Array, Float64Array]:
    """Return proposed variances, and the scan variance at which D becomes singular."""
    z = np.column_stack([np.ones_like(design.time), design.time])
    gram = z.T @ z / design.subject_count
    scan_variance, _, intercept, slope_on_intercept, slope, _ = variances.T
    cross = slope_on_intercept * intercept
    d = np.array([[intercept, cross], [cross, slope_on_intercept * cross + slope]])
    d = d.transpose(2, 0, 1)

    factor = np.linalg.cholesky(gram)
    max_increase = np.linalg.eigvalsh(factor.T @ d @ factor)[:, 0].clip(1e-300)
    max_scan_variance = scan_variance + max_increase
    log_odds = np.log(scan_variance / max_increase) + RIDGE_STEP_SIZE * rng.standard_normal(len(d))

    proposal = variances.copy()
    proposal[:, RESIDUAL] = expit(log_odds).clip(1e-9, 1 - 1e-9) * max_scan_variance
    d -= (proposal[:, RESIDUAL] - scan_variance)[:, None, None] * np.linalg.inv(gram)
    proposal[:, INTERCEPT] = d[:, 0, 0]
    proposal[:, SLOPE_ON_INTERCEPT] = d[:, 0, 1] / d[:, 0, 0]
    proposal[:, SLOPE] = (d[:, 1, 1] - d[:, 0, 1] * proposal[:, SLOPE_ON_INTERCEPT]).clip(1e-300)
    return proposal, max_scan_variance
