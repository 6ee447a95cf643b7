"""The penalty weights that maximize the Gaussian marginal likelihood."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.optimize import minimize_scalar

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.ripeer.design import FixedPenalties, PenaltyEstimate
from bayesnet.ripeer.inference.marginal_likelihood import MarginalLikelihood, PenaltyCoordinates

# Evaluated before the local search, so that no basin is missed.
LOG_RATIO_GRID = (-14.0, -4.0, -1.0, 2.0, 5.0, 9.0, 18.0)
LOG_SCALE_STEP = 0.25
LOG_RATIO_TOLERANCE, LOG_SCALE_TOLERANCE = 2e-5, 1e-7
# Smaller changes of the criterion between grid points count as no slope, and as no minimum.
MIN_SLOPE, MIN_DEPTH = 1e-6, 1e-9
# The tolerance of Brent's method is relative, so the search variable is shifted away from zero.
BRENT_OFFSET = 100


def estimate_penalties(
    marginal: MarginalLikelihood, fixed: FixedPenalties, published: bool = False
) -> PenaltyEstimate:
    """Estimate the weights that are not fixed, and sigma.

    Args:
        marginal: The marginal likelihood of the design.
        fixed: The weights that are not estimated.
        published: Use mdpeer's criterion instead of REML. It subtracts no degrees of freedom for
            the covariates.

    Raises:
        InputError: If mdpeer's criterion has no local minimum.
    """
    coordinates = PenaltyCoordinates(marginal.design, fixed)
    degrees_of_freedom = marginal.degrees_of_freedom
    if published and fixed.ridge != 0:  # mdpeer's vrPEER is REML
        degrees_of_freedom = len(marginal.design.y) - int(fixed.is_tied)
    profile = cache(partial(_optimize_scale, marginal, coordinates, degrees_of_freedom))

    log_ratio = coordinates.fixed_log_ratio
    if log_ratio is None:
        log_ratio = _optimize_log_ratio(profile, allow_zero_graph=fixed.graph is None)
    estimate = profile(log_ratio)
    if np.isinf(estimate.criterion):
        raise InputError(
            "With as many features as subjects, mdpeer's criterion has no minimum on these data. "
            "Omit published=True to use REML."
        )
    return estimate


def _optimize_log_ratio(
    profile: Callable[[float], PenaltyEstimate], allow_zero_graph: bool
) -> float:
    """Minimize the profile criterion. With `allow_zero_graph`, the grid starts at plain ridge."""

    def map_lower_bound(log_ratio: float) -> float:
        return -np.inf if allow_zero_graph and log_ratio == LOG_RATIO_GRID[0] else log_ratio

    def compute_criterion(log_ratio: float) -> float:
        return profile(map_lower_bound(log_ratio)).criterion

    values = np.array([compute_criterion(log_ratio) for log_ratio in LOG_RATIO_GRID])
    return map_lower_bound(
        _refine_minimum(compute_criterion, np.array(LOG_RATIO_GRID), values, LOG_RATIO_TOLERANCE)
    )


def _optimize_scale(
    marginal: MarginalLikelihood,
    coordinates: PenaltyCoordinates,
    degrees_of_freedom: int,
    log_ratio: float,
) -> PenaltyEstimate:
    """Return the best weights with this log ratio. Without a minimum, the criterion is infinite."""

    def compute_criterion(log_scales: Float64Array) -> Float64Array:
        sum_of_squares, log_det = marginal.compute_terms(log_ratio, log_scales)
        return degrees_of_freedom * np.log(sum_of_squares) + log_det

    grid = coordinates.make_log_scales(log_ratio, LOG_SCALE_STEP)
    values = compute_criterion(grid)
    # mdpeer's criterion is then unbounded below toward interpolation, so a local minimum is needed.
    is_unbounded = marginal.is_wide and degrees_of_freedom > marginal.degrees_of_freedom
    if is_unbounded and grid.size > 1:
        start = _find_first_local_maximum(values)
        if start is None:
            return PenaltyEstimate(np.nan, np.nan, np.inf)
        grid, values = grid[start:], values[start:]
    log_scale = _refine_minimum(
        lambda point: compute_criterion(np.array([point]))[0], grid, values, LOG_SCALE_TOLERANCE
    )
    graph, ridge = (float(np.exp(log_scale) * w) for w in coordinates.compute_weights(log_ratio))
    terms = marginal.compute_terms(log_ratio, np.array([log_scale]))
    sum_of_squares, log_det = (float(term[0]) for term in terms)
    criterion = degrees_of_freedom * np.log(sum_of_squares) + log_det
    return PenaltyEstimate(graph, ridge, criterion, np.sqrt(sum_of_squares / degrees_of_freedom))


def _find_first_local_maximum(values: Float64Array) -> int | None:
    """Return the index of the first decrease that follows an increase, if there is one."""
    increases = np.flatnonzero(np.diff(values) > MIN_SLOPE)
    decreases = np.flatnonzero(np.diff(values) < -MIN_SLOPE)
    later_decreases = decreases[decreases > increases.min(initial=values.size)]
    return int(later_decreases[0]) if later_decreases.size else None


def _refine_minimum(
    function: Callable[[float], float], grid: Float64Array, values: Float64Array, tolerance: float
) -> float:
    """Return the minimizer near the best grid point, or that point at a bound or on a plateau."""
    best = int(values.argmin())
    is_interior = 0 < best < grid.size - 1
    if not is_interior or values[[best - 1, best + 1]].min() - values[best] < MIN_DEPTH:
        return float(grid[best])
    with np.errstate(invalid="ignore"):
        result = minimize_scalar(
            lambda shifted: function(shifted - BRENT_OFFSET),
            bracket=tuple(grid[best - 1 : best + 2] + BRENT_OFFSET),
            tol=tolerance / BRENT_OFFSET,
        )
    return float(result.x - BRENT_OFFSET)
