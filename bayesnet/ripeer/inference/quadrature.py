"""The marginal posterior of the two penalty weights for a Gaussian outcome, on an adaptive grid."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import FixedPenalties, SpectralDesign
from bayesnet.ripeer.inference.marginal_likelihood import MarginalLikelihood, PenaltyCoordinates
from bayesnet.ripeer.priors import Priors

LOG_SCALE_STEP = 0.01
# The density is exact at the knots, which are log ratios, and interpolated at the cells between.
INITIAL_KNOT_COUNT, MAX_KNOT_COUNT, CELLS_PER_INTERVAL = 9, 200, 16
# The knots span this many prior standard deviations on each side, up to the maximum.
HALF_WIDTH_IN_SD, MAX_HALF_WIDTH = 4, 25
MASS_TOLERANCE = 1e-3  # the error between two knots, as a fraction of the posterior mass


class PosteriorGrid(NamedTuple):
    """The posterior of the weights. Arrays have shape (ratio_count, scale_count) unless stated."""

    log_ratios: Float64Array  # shape (ratio_count,)
    log_scales: Float64Array
    mass: Float64Array  # sums to 1
    log_sum_of_squares: Float64Array  # of the penalized residuals, plus that of the noise prior
    log_bayes_factor: float  # against the covariates-only model
    converged: bool


def integrate_posterior(
    marginal: MarginalLikelihood, fixed: FixedPenalties, priors: Priors
) -> PosteriorGrid:
    """Tabulate the posterior of the weights that are not fixed.

    Args:
        marginal: The marginal likelihood of the design.
        fixed: The weights that are not estimated.
        priors: The hyperparameters of the weights and of the noise.
    """
    coordinates = PenaltyCoordinates(marginal.design, fixed)
    evaluate_density = partial(compute_log_density, marginal, coordinates, priors)
    if coordinates.fixed_log_ratio is None:
        spline, converged = _refine_spline(
            evaluate_density, _make_initial_knots(marginal.design, fixed, priors)
        )
        log_ratios, widths = _subdivide_intervals(spline.x)
        log_density, log_sum_of_squares = spline(log_ratios).transpose(1, 0, 2)
    else:
        log_ratios, widths, converged = np.array([coordinates.fixed_log_ratio]), np.ones(1), True
        log_density, log_sum_of_squares = evaluate_density(coordinates.fixed_log_ratio)[:, None]
    mass = np.exp(log_density - log_density.max()) * widths[:, None]
    scale_width = LOG_SCALE_STEP if log_density.shape[1] > 1 else 1
    log_scales = coordinates.make_log_scales(log_ratios, LOG_SCALE_STEP)
    return PosteriorGrid(
        log_ratios=log_ratios,
        log_scales=np.broadcast_to(log_scales, mass.shape),
        mass=mass / mass.sum(),
        log_sum_of_squares=log_sum_of_squares,
        log_bayes_factor=float(log_density.max() + np.log(mass.sum() * scale_width)),
        converged=converged,
    )


def _get_log_normal_priors(
    design: SpectralDesign, priors: Priors
) -> dict[str, tuple[float, float]]:
    """Return the prior mean and standard deviation of the logarithm of each weight."""
    units = design.penalty_units
    return {
        "graph": (np.log(priors.graph_median * units["graph"]), priors.graph_spread),
        "ridge": (np.log(priors.ridge_median * units["ridge"]), priors.ridge_spread),
    }


def compute_log_density(
    marginal: MarginalLikelihood, coordinates: PenaltyCoordinates, priors: Priors, log_ratio: float
) -> Float64Array:
    """Evaluate the unnormalized log posterior of the weights over the grid of scales.

    Args:
        marginal: The marginal likelihood of the design.
        coordinates: The parameterization, with any fixed weights.
        priors: The hyperparameters of the weights and of the noise.
        log_ratio: See `PenaltyCoordinates`.

    Returns:
        The log density and the log sum of squares, shape (2, scale_count).
    """
    log_scales = coordinates.make_log_scales(log_ratio, LOG_SCALE_STEP)
    sum_of_squares, log_det = marginal.compute_terms(log_ratio, log_scales)
    prior_sum_of_squares = priors.noise_df * priors.noise_scale**2 * marginal.design.y.var()
    sum_of_squares = sum_of_squares + prior_sum_of_squares
    log_unexplained = np.log(
        sum_of_squares / (marginal.total_sum_of_squares + prior_sum_of_squares)
    )
    degrees_of_freedom = marginal.degrees_of_freedom + priors.noise_df
    log_density = -0.5 * (degrees_of_freedom * log_unexplained + log_det)

    weight_priors = _get_log_normal_priors(marginal.design, priors)
    for name, weight in zip(weight_priors, coordinates.compute_weights(log_ratio), strict=True):
        if name in coordinates.fixed.estimated_names:
            mean, sd = weight_priors[name]
            log_density -= 0.5 * ((log_scales + np.log(weight) - mean) / sd) ** 2
            log_density -= np.log(sd * np.sqrt(2 * np.pi))
    return np.array([log_density, np.log(sum_of_squares)])


def _make_initial_knots(
    design: SpectralDesign, fixed: FixedPenalties, priors: Priors
) -> Float64Array:
    """Return evenly spaced log ratios around the prior median, given any fixed weight."""
    units, weight_priors = design.penalty_units, _get_log_normal_priors(design, priors)
    if fixed.graph:
        center = np.log(fixed.graph * units["ridge"] / units["graph"]) - weight_priors["ridge"][0]
    elif fixed.ridge:
        center = weight_priors["graph"][0] - np.log(fixed.ridge * units["graph"] / units["ridge"])
    else:
        center = np.log(priors.graph_median / priors.ridge_median)
    half_width = HALF_WIDTH_IN_SD * np.hypot(priors.graph_spread, priors.ridge_spread)
    return center + min(half_width, MAX_HALF_WIDTH) * np.linspace(-1, 1, INITIAL_KNOT_COUNT)


def _refine_spline(
    evaluate_density: Callable[[float], Float64Array], initial_knots: Float64Array
) -> tuple[CubicSpline, bool]:
    """Bisect intervals until a spline predicts the density at their midpoints.

    Returns:
        The spline, and whether it met `MASS_TOLERANCE` within `MAX_KNOT_COUNT` knots.
    """
    values = {knot: evaluate_density(knot) for knot in initial_knots}
    accepted: set[tuple[float, float]] = set()
    while True:
        knots = np.array(sorted(values))
        spline = CubicSpline(knots, np.array([values[knot] for knot in knots]))
        widths = np.diff(knots)
        predicted = spline(knots[:-1, None] + widths[:, None] * [0, 0.25, 0.5, 0.75, 1])[:, :, 0]
        maximum = predicted.max()
        mass = np.exp(predicted - maximum).sum(axis=2).mean(axis=1) * widths
        pending = [
            k
            for k in np.flatnonzero(mass > MASS_TOLERANCE / 10 * mass.sum())
            if (knots[k], knots[k + 1]) not in accepted
        ]
        if not pending or knots.size > MAX_KNOT_COUNT:
            return spline, not pending
        for k in pending:
            midpoint = knots[k] + widths[k] / 2
            values[midpoint] = evaluate_density(midpoint)
            density = np.exp(np.minimum(values[midpoint][0] - maximum, 50))  # avoids overflow
            error = np.abs(density - np.exp(predicted[k, 2] - maximum)).sum()
            # Halving a cubic spline's step divides its error by about 16.
            if error * widths[k] < 8 * MASS_TOLERANCE * mass.sum() and error <= density.sum():
                accepted |= {(knots[k], midpoint), (midpoint, knots[k + 1])}


def _subdivide_intervals(knots: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the midpoints and widths of `CELLS_PER_INTERVAL` equal cells in each interval."""
    positions = np.arange(CELLS_PER_INTERVAL * (knots.size - 1) + 1) / CELLS_PER_INTERVAL
    bounds = np.interp(positions, range(knots.size), knots)
    return (bounds[1:] + bounds[:-1]) / 2, np.diff(bounds)
