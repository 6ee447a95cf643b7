"""NetworkCox's log density and its gradient, as kernels that need no compilation per study.

A point is the concatenation of log tau, log kappa, `raw_score`, `raw` (one row per shape) and
`gamma`. Without a graph, kappa keeps its index and its prior, and no other term depends on it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bayesnet.array_types import Float64Array
from bayesnet.cox.design import SplineDesign
from bayesnet.cox.priors import Priors
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.survival.partial_likelihood import RiskSets, compute_log_partial_likelihood

_density_kernel = compile_kernel(error_model="numpy", fastmath={"reassoc", "contract"})
_inline_kernel = compile_kernel(inline="always")  # takes the options of its caller

MIN_NORMAL_SCORE, MAX_NORMAL_SCORE = -8.0, 20.0  # between them a local scale is positive and finite


class DensityConstants(NamedTuple):
    """The data and hyperparameters of the density.

    The matrices may be in single precision, which is faster and suffices for a log hazard.

    Attributes:
        z: Standardized features, shape (feature_count, subject_count).
        x: Unpenalized columns, shape (column_count, subject_count).
        phi: The spline shapes, each times rho to its order, shape (shape_count, subject_count).
        spectrum: The Laplacian's eigenvalues, shape (feature_count,); empty without a graph.
        modes: Its eigenvectors, shape (feature_count, feature_count).
        squared_modes: Their elementwise squares.
        scale_correlation_sqrt: A square root of the correlation matrix of the local scales'
            normal scores.
        log_prior_means: The prior means of log tau and log kappa.
        log_prior_sds: Their prior standard deviations.
        slab_sd: The slab scale of the regularized horseshoe.
        covariate_sd: The prior standard deviation of `gamma`.
    """

    z: NDArray
    x: NDArray
    phi: NDArray
    spectrum: NDArray
    modes: NDArray
    squared_modes: NDArray
    scale_correlation_sqrt: NDArray
    log_prior_means: Float64Array
    log_prior_sds: Float64Array
    slab_sd: float
    covariate_sd: float

    @classmethod
    def from_design(
        cls, design: SplineDesign, priors: Priors, dtype: DTypeLike
    ) -> "DensityConstants":
        """Combine `design` and `priors`, with contiguous matrices of type `dtype`."""
        phi = design.phi * priors.rho ** np.arange(len(design.phi))[:, None]
        modes = design.modes
        correlation_sqrt = design.compute_correlation_sqrt(priors.scale_kappa)
        arrays = design.z, design.x, phi, design.spectrum, modes, modes**2, correlation_sqrt
        return cls._make(
            [
                *(np.ascontiguousarray(values, dtype) for values in arrays),
                np.log([priors.tau_median, priors.kappa_median]),
                np.array([priors.tau_spread, priors.kappa_spread]),
                priors.slab_sd,
                priors.covariate_sd,
            ]
        )

    @property
    def parameter_count(self) -> int:
        """The length of a point."""
        return 2 + len(self.z) * (1 + len(self.phi)) + len(self.x)


@_density_kernel
def compute_coefficients(
    point: Float64Array, constants: DensityConstants
) -> tuple[NDArray, Float64Array, Float64Array, NDArray, NDArray]:
    """Transform a point to the coefficients of the shapes.

    Args:
        point: The unconstrained parameters, shape (parameter_count,).
        constants: The data and the hyperparameters.

    Returns:
        Theta without its factor rho, shape (shape_count, feature_count). Then, for the gradient,
        four arrays of shape (feature_count,): the derivative of each log local scale in its normal
        score, the regularized scales, and the prior variances of the modes and of the features.
    """
    feature_count, shape_count = len(constants.z), len(constants.phi)
    dtype = constants.z.dtype
    raw = point[2 + feature_count : 2 + feature_count * (1 + shape_count)].reshape(
        shape_count, feature_count
    )
    score = point[2 : 2 + feature_count].astype(dtype)
    if constants.spectrum.size:
        score = constants.scale_correlation_sqrt @ score
    tau = np.exp(point[0])
    scale, log_scale_gradient = np.empty(feature_count), np.empty(feature_count)
    for j in range(feature_count):
        u = min(max(np.float64(score[j]), MIN_NORMAL_SCORE), MAX_NORMAL_SCORE)
        # The half-Cauchy quantile at the normal score `u`
        local_scale = 1 / np.tan(np.pi / 4 * math.erfc(u / np.sqrt(2)))
        scale[j] = tau * local_scale / np.sqrt(1 + (tau * local_scale / constants.slab_sd) ** 2)
        log_scale_gradient[j] = (
            (local_scale + 1 / local_scale) * np.sqrt(np.pi / 8) * np.exp(-u * u / 2)
        )
    if not constants.spectrum.size:
        ones = np.ones(feature_count, dtype)
        return (raw * scale).astype(dtype), log_scale_gradient, scale, ones, ones
    mode_variance = (1 / (1 + np.exp(point[1]) * constants.spectrum)).astype(dtype)
    feature_variance = constants.squared_modes @ mode_variance
    theta = (raw * np.sqrt(mode_variance)).astype(dtype) @ constants.modes.T
    theta *= (scale / np.sqrt(feature_variance)).astype(dtype)
    return theta, log_scale_gradient, scale, mode_variance, feature_variance


@_density_kernel
def compute_log_density(
    point: Float64Array, constants: DensityConstants, risk_sets: RiskSets
) -> tuple[float, Float64Array]:
    """Compute the log posterior density up to a constant, and its gradient.

    `fastmath` lets the compiler reorder the sums in this body. Moving them to other functions
    changes the last bit of the gradient, and with it every seeded NUTS draw.

    Args:
        point: The unconstrained parameters, shape (parameter_count,).
        constants: The data and the hyperparameters.
        risk_sets: Risk sets, case weights and tie corrections.

    Returns:
        The log density, and its gradient, shape (parameter_count,).
    """
    feature_count, shape_count = len(constants.z), len(constants.phi)
    raw_offset, gamma_offset = 2 + feature_count, 2 + feature_count * (1 + shape_count)
    raw = point[raw_offset:gamma_offset].reshape(shape_count, feature_count)
    gamma, gradient = point[gamma_offset:], np.empty(point.size)
    theta, log_scale_gradient, scale, mode_variance, feature_variance = compute_coefficients(
        point, constants
    )

    value, d_theta = _evaluate_likelihood(
        theta, gamma, constants, risk_sets, gradient[gamma_offset:]
    )
    d_log_scale = _backpropagate_theta(d_theta, theta, scale / np.sqrt(feature_variance))

    # The priors of log tau and log kappa
    for k in range(2):
        gradient[k] = (constants.log_prior_means[k] - point[k]) / constants.log_prior_sds[k] ** 2
        value += 0.5 * gradient[k] * (point[k] - constants.log_prior_means[k])

    # The prior of `raw_score`, its gradient, and the rest of log tau's gradient
    d_log_unregularized = d_log_scale * (1 - (scale / constants.slab_sd) ** 2)
    d_score = (d_log_unregularized * log_scale_gradient).astype(constants.z.dtype)
    gradient[0] += d_log_unregularized.sum()
    if constants.spectrum.size:
        d_score = d_score @ constants.scale_correlation_sqrt
    np.subtract(d_score, point[2:raw_offset], gradient[2:raw_offset])
    value -= 0.5 * (point[2:raw_offset] ** 2).sum()

    # The prior of `raw`, its gradient, and the rest of log kappa's gradient
    d_modes, mode_sd = d_theta, np.sqrt(mode_variance)
    decay = (1 - mode_variance) / 2  # minus the derivative of log `mode_sd` in log kappa
    if constants.spectrum.size:
        d_modes = d_theta @ constants.modes
        variance_decay = (mode_variance * decay).astype(constants.z.dtype)
        gradient[1] += (
            d_log_scale / feature_variance * (constants.squared_modes @ variance_decay)
        ).sum()
    mode_contribution = 0.0
    for k in range(shape_count):
        for j in range(feature_count):
            gradient[raw_offset + k * feature_count + j] = d_modes[k, j] * mode_sd[j] - raw[k, j]
            mode_contribution += d_modes[k, j] * mode_sd[j] * raw[k, j] * decay[j]
            value -= 0.5 * raw[k, j] ** 2
    gradient[1] -= mode_contribution
    return value - 0.5 * (gamma**2).sum() / constants.covariate_sd**2, gradient


@_density_kernel
def compute_sheared_log_density(
    sheared_point: Float64Array,
    shear: Float64Array,
    constants: DensityConstants,
    risk_sets: RiskSets,
) -> tuple[float, Float64Array]:
    """Compute the log density and its gradient in the sampler's coordinates.

    Args:
        sheared_point: Shape (parameter_count,). Log tau and log kappa are relative to their prior
            means, and `shear` times the first coordinate is subtracted from the others.
        shear: The change of each parameter per unit of log tau, shape (parameter_count,).
        constants: The data and the hyperparameters.
        risk_sets: Risk sets, case weights and tie corrections.

    Returns:
        The log density, and its gradient in `sheared_point`, shape (parameter_count,).
    """
    point = sheared_point + shear * sheared_point[0]
    point[0] += constants.log_prior_means[0]
    point[1] += constants.log_prior_means[1]
    value, gradient = compute_log_density(point, constants, risk_sets)
    gradient[0] += shear @ gradient
    return value, gradient


@_inline_kernel
def _evaluate_likelihood(
    theta: NDArray,
    gamma: Float64Array,
    constants: DensityConstants,
    risk_sets: RiskSets,
    gamma_gradient: Float64Array,
) -> tuple[float, NDArray]:
    """Compute the log partial likelihood and its gradient in `theta`.

    Args:
        theta: Coefficients of the shapes, shape (shape_count, feature_count).
        gamma: Coefficients of the unpenalized columns, shape (column_count,).
        constants: The data and the hyperparameters.
        risk_sets: Risk sets, case weights and tie corrections.
        gamma_gradient: Receives the gradient of the log posterior in `gamma`.
    """
    dtype = constants.z.dtype
    eta = _compute_eta(theta, constants.z, constants.phi)
    if gamma.size:
        eta += gamma.astype(dtype) @ constants.x
    value, d_eta_float64 = compute_log_partial_likelihood(risk_sets, eta.astype(np.float64))
    d_eta = d_eta_float64.astype(dtype)
    if gamma.size:
        np.subtract(constants.x @ d_eta, gamma / constants.covariate_sd**2, gamma_gradient)
    return value, _backpropagate_eta(d_eta, constants.z, constants.phi)


@_inline_kernel
def _backpropagate_theta(d_theta: NDArray, theta: NDArray, factor: Float64Array) -> Float64Array:
    """Return the gradient in each feature's log scale, and multiply `d_theta` by `factor`."""
    d_log_scale = np.zeros(factor.size)
    for k in range(len(theta)):
        for j in range(factor.size):
            d_log_scale[j] += d_theta[k, j] * theta[k, j]
            d_theta[k, j] *= factor[j]
    return d_log_scale


# BLAS spends most of a product with six rows on copying, so the usual case is unrolled.
@_density_kernel
def _compute_eta(theta: NDArray, z: NDArray, phi: NDArray) -> NDArray:
    """Return the sum of `phi * (theta @ z)` over the shapes, shape (subject_count,)."""
    if len(phi) != 6:
        return np.ones(len(phi), z.dtype) @ (phi * (theta @ z))
    eta = np.zeros_like(z[0])
    p0 = phi[0]
    p1 = phi[1]
    p2 = phi[2]
    p3 = phi[3]
    p4 = phi[4]
    p5 = phi[5]
    for j in range(len(z)):
        (a, b, c, d, e, f), row = theta[:, j], z[j]
        for i in range(eta.size):
            eta[i] += row[i] * (
                a * p0[i] + b * p1[i] + c * p2[i] + d * p3[i] + e * p4[i] + f * p5[i]
            )
    return eta


@_density_kernel
def _backpropagate_eta(d_eta: NDArray, z: NDArray, phi: NDArray) -> NDArray:
    """Convert `d_eta` to the gradient in theta, `(phi * d_eta) @ z.T`.

    Args:
        d_eta: The gradient in the linear predictor, shape (subject_count,).
        z: Shape (feature_count, subject_count).
        phi: Shape (shape_count, subject_count).

    Returns:
        Shape (shape_count, feature_count).
    """
    weighted = phi * d_eta
    if len(phi) != 6:
        return weighted @ z.T
    sums = np.empty((6, len(z)), z.dtype)
    for j in range(len(z)):
        a = b = c = d = e = f = z.dtype.type(0)
        for i in range(d_eta.size):
            a += z[j, i] * weighted[0, i]
            b += z[j, i] * weighted[1, i]
            c += z[j, i] * weighted[2, i]
            d += z[j, i] * weighted[3, i]
            e += z[j, i] * weighted[4, i]
            f += z[j, i] * weighted[5, i]
        for k, total in enumerate((a, b, c, d, e, f)):
            sums[k, j] = total
    return sums
