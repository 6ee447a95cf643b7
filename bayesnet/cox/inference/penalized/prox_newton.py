"""Proximal Newton solver for the penalized Cox objective.

The objective is

    -loglik(b) + strength × (alpha Σ lasso_j |b_j| + (1 - alpha) / 2 × b'SLSb) + Σ ridge_j b_j² / 2,

where b is the coefficients, L is `Penalty.laplacian`, and S is diag(`Penalty.sign`).

Each iteration minimizes a quadratic model of it by coordinate descent on a working set, and then
backtracks along that direction. The information matrix is reused, also between strengths, while
the KKT violation decreases fast enough. The outer loop is compiled too: cross-validation solves
thousands of small problems in threads, which must release the GIL.
"""

from typing import NamedTuple

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.optimize import MAX_STEP_HALVINGS
from bayesnet.stats.survival.partial_likelihood import (
    RiskSets,
    compute_information,
    compute_log_partial_likelihood,
)

MAX_NEWTON_ITERATIONS = 300
MAX_COORDINATE_SWEEPS = 1000
# A relaxed strong rule: a column enters the working set at this fraction of its L1 threshold.
SCREENING_FRACTION = 0.7
# The working set is rebuilt if an iteration leaves more than this fraction of the KKT violation.
MAX_VIOLATION_RATIO = 0.4
# Coordinate descent stops at max(violation / VIOLATION_DIVISOR, tolerance / TOLERANCE_DIVISOR).
VIOLATION_DIVISOR, TOLERANCE_DIVISOR = 20, 4
# The line search attributes a smaller relative increase of the objective to rounding.
OBJECTIVE_RELATIVE_TOLERANCE = 1e-13
# Keeps a step finite where the information is singular. It does not change the optimum.
RELATIVE_DAMPING, ABSOLUTE_DAMPING = 1e-9, 1e-12


class Penalty(NamedTuple):
    """The penalty of each column, before it is multiplied by the strength.

    A column with an infinite `lasso` is excluded. One with `lasso` and `sign` 0 is unpenalized.
    `laplacian` has shape (column_count, column_count), and the other arrays (column_count,).
    """

    lasso: Float64Array
    sign: Float64Array  # S, times the column's standard deviation
    laplacian: Float64Array
    ridge: Float64Array  # independent of the strength


class _Objective(NamedTuple):
    """The objective at one strength."""

    columns: Float64Array  # shape (column_count, subject_count)
    risk_sets: RiskSets
    penalty: Penalty
    l1_weights: Float64Array  # strength × alpha × lasso, shape (column_count,); inf if excluded
    l2_weight: float  # strength × (1 - alpha)


class _Iterate(NamedTuple):
    """The coefficients, and the quantities at them that do not depend on the strength.

    `eta` and `eta_gradient` have shape (subject_count,), and the other arrays (column_count,).
    """

    coefficients: Float64Array
    eta: Float64Array
    log_likelihood: float
    eta_gradient: Float64Array  # of the log likelihood
    score: Float64Array  # the log likelihood's gradient in the coefficients
    quadratic_gradient: Float64Array  # SLSb


class _WorkingSet(NamedTuple):
    """The columns that a Newton step updates, and their information at an earlier iterate."""

    mask: BoolArray  # shape (column_count,)
    indices: IndexArray  # shape (working_count,)
    information: Float64Array  # shape (working_count, working_count)


@compile_kernel(error_model="numpy")
def solve_path(
    columns: Float64Array,
    risk_sets: RiskSets,
    penalty: Penalty,
    strengths: Float64Array,
    alpha: float,
    start: Float64Array,
    tolerance: float,
) -> tuple[Float64Array, float]:
    """Minimize the objective at each strength, starting from the previous solution.

    Args:
        columns: Standardized predictors, shape (column_count, subject_count).
        risk_sets: Risk sets, case weights and tie corrections.
        penalty: The penalty at strength 1.
        strengths: Penalty strengths in the order of solution, shape (strength_count,).
        alpha: The L1 fraction of the penalty, from 0 to 1.
        start: Initial coefficients, shape (column_count,).
        tolerance: The largest KKT violation of a converged solution.

    Returns:
        The coefficients, shape (strength_count, column_count), and the largest KKT violation
        among them, which is infinite if a gradient is NaN.
    """
    is_included = np.isfinite(penalty.lasso)
    iterate = _initialize_iterate(columns, risk_sets, penalty, np.where(is_included, start, 0.0))
    working_set = _WorkingSet(
        np.zeros(start.size, np.bool_), np.empty(0, np.intp), np.empty((0, 0))
    )
    path, max_violation = np.empty((strengths.size, start.size)), 0.0
    for strength_index, strength in enumerate(strengths):
        l1_weights = np.where(is_included, strength * alpha * penalty.lasso, np.inf)
        objective = _Objective(columns, risk_sets, penalty, l1_weights, strength * (1 - alpha))
        violation_limit = np.inf
        for iteration in range(MAX_NEWTON_ITERATIONS + 1):
            gradient = _compute_smooth_gradient(objective, iterate)
            violation, has_inactive_violation = _compute_kkt_violation(
                gradient, iterate.coefficients, l1_weights, working_set.mask
            )
            if violation <= tolerance or violation == np.inf or iteration == MAX_NEWTON_ITERATIONS:
                break
            if has_inactive_violation or violation > violation_limit:
                working_set = _build_working_set(objective, iterate, gradient)
            inner_tolerance = max(violation / VIOLATION_DIVISOR, tolerance / TOLERANCE_DIVISOR)
            direction = _compute_descent_direction(
                objective, iterate, working_set, gradient, inner_tolerance
            )
            iterate, is_full_step = _backtrack_line_search(objective, iterate, direction)
            violation_limit = MAX_VIOLATION_RATIO * violation if is_full_step else 0.0
        path[strength_index] = iterate.coefficients
        max_violation = max(max_violation, violation)
    return path, max_violation


@compile_kernel(inline="always")
def _initialize_iterate(
    columns: Float64Array, risk_sets: RiskSets, penalty: Penalty, coefficients: Float64Array
) -> _Iterate:
    """Evaluate the terms of the objective at `coefficients`. Arguments are as in `solve_path`."""
    eta = coefficients @ columns
    value, eta_gradient = compute_log_partial_likelihood(risk_sets, eta)
    quadratic_gradient = _compute_quadratic_gradient(penalty, coefficients)
    return _Iterate(
        coefficients, eta, value, eta_gradient, columns @ eta_gradient, quadratic_gradient
    )


@compile_kernel(inline="always")
def _compute_smooth_gradient(objective: _Objective, iterate: _Iterate) -> Float64Array:
    """Return the gradient of the objective without its L1 term, shape (column_count,)."""
    return (
        objective.l2_weight * iterate.quadratic_gradient
        + objective.penalty.ridge * iterate.coefficients
        - iterate.score
    )


@compile_kernel()
def _compute_kkt_violation(
    gradient: Float64Array,
    coefficients: Float64Array,
    l1_weights: Float64Array,
    working_mask: BoolArray,
) -> tuple[float, bool]:
    """Measure the distance of the objective's subdifferential from zero.

    Args:
        gradient: The gradient of the smooth terms, shape (column_count,).
        coefficients: Shape (column_count,).
        l1_weights: Shape (column_count,).
        working_mask: Whether each column is in the working set.

    Returns:
        The largest distance of any column, and whether it is positive outside `working_mask`.
        The distance is infinite if that of any column is NaN.
    """
    max_violation, max_inactive_violation = 0.0, 0.0
    for j in range(coefficients.size):
        if coefficients[j] != 0:
            violation = abs(gradient[j] + l1_weights[j] * np.sign(coefficients[j]))
        else:
            violation = abs(gradient[j]) - l1_weights[j]
        if np.isnan(violation):  # `max` would ignore it
            return np.inf, False
        max_violation = max(max_violation, violation)
        if not working_mask[j]:
            max_inactive_violation = max(max_inactive_violation, violation)
    return max_violation, max_inactive_violation > 0


@compile_kernel(inline="always")
def _build_working_set(
    objective: _Objective, iterate: _Iterate, gradient: Float64Array
) -> _WorkingSet:
    """Select the columns that are nonzero in `iterate` or pass screening on `gradient`."""
    passes_screening = np.abs(gradient) >= SCREENING_FRACTION * objective.l1_weights
    mask = (iterate.coefficients != 0) | passes_screening
    indices = np.flatnonzero(mask)
    values = objective.columns[indices].T.copy()
    matrix = compute_information(objective.risk_sets, iterate.eta, iterate.eta_gradient, values)
    return _WorkingSet(mask, indices, matrix)


@compile_kernel(inline="always")
def _compute_descent_direction(
    objective: _Objective,
    iterate: _Iterate,
    working_set: _WorkingSet,
    gradient: Float64Array,
    tolerance: float,
) -> Float64Array:
    """Compute the proximal Newton step.

    Args:
        objective: The objective at the current strength.
        iterate: The current coefficients.
        working_set: The columns to update, and their information matrix.
        gradient: The gradient of the smooth terms, shape (column_count,).
        tolerance: The convergence tolerance of coordinate descent.

    Returns:
        The step, shape (column_count,), which is zero outside the working set.
    """
    indices = working_set.indices
    direction = np.zeros(gradient.size)
    direction[indices] = _minimize_quadratic_model(
        _build_hessian(working_set, objective.penalty, objective.l2_weight),
        gradient[indices],
        iterate.coefficients[indices],
        objective.l1_weights[indices],
        tolerance,
    )
    return direction


@compile_kernel(inline="always")
def _backtrack_line_search(
    objective: _Objective, iterate: _Iterate, direction: Float64Array
) -> tuple[_Iterate, bool]:
    """Halve the step from `iterate` along `direction` until `objective` does not increase.

    After `MAX_STEP_HALVINGS`, the last step is accepted regardless. Unlike `backtrack_step`, this
    updates `eta` without a matrix product per halving.

    Returns:
        The next iterate, and whether the full step was accepted.
    """
    eta_direction = _multiply_sparse_vector(direction, objective.columns)
    quadratic_direction = _compute_quadratic_gradient(objective.penalty, direction)
    initial_penalty = _compute_penalty(objective, iterate.coefficients, iterate.quadratic_gradient)
    initial_value = initial_penalty - iterate.log_likelihood
    max_value = initial_value + OBJECTIVE_RELATIVE_TOLERANCE * abs(initial_value)
    for halving_count in range(MAX_STEP_HALVINGS + 1):
        step_size = 0.5**halving_count
        coefficients = iterate.coefficients + step_size * direction
        eta = iterate.eta + step_size * eta_direction
        quadratic_gradient = iterate.quadratic_gradient + step_size * quadratic_direction
        value, eta_gradient = compute_log_partial_likelihood(objective.risk_sets, eta)
        if _compute_penalty(objective, coefficients, quadratic_gradient) - value <= max_value:
            break
    score = objective.columns @ eta_gradient
    next_iterate = _Iterate(coefficients, eta, value, eta_gradient, score, quadratic_gradient)
    return next_iterate, halving_count == 0


@compile_kernel()
def _compute_penalty(
    objective: _Objective, coefficients: Float64Array, quadratic_gradient: Float64Array
) -> float:
    """Sum the penalty of `objective` over the nonzero `coefficients` (of finite L1 weight)."""
    total = 0.0
    for j in np.flatnonzero(coefficients):
        b = coefficients[j]
        l2_gradient = objective.l2_weight * quadratic_gradient[j] + objective.penalty.ridge[j] * b
        total += objective.l1_weights[j] * abs(b) + 0.5 * b * l2_gradient
    return total


@compile_kernel()
def _compute_quadratic_gradient(penalty: Penalty, coefficients: Float64Array) -> Float64Array:
    """Return SLSb, shape (column_count,)."""
    return penalty.sign * _multiply_sparse_vector(penalty.sign * coefficients, penalty.laplacian)


@compile_kernel(fastmath={"contract"})
def _multiply_sparse_vector(vector: Float64Array, matrix: Float64Array) -> Float64Array:
    """Return `vector @ matrix`, skipping the zeros of `vector`."""
    product = np.zeros(matrix.shape[1])
    for j in range(vector.size):
        factor = vector[j]
        if factor != 0:
            for i in range(product.size):
                product[i] += factor * matrix[j, i]
    return product


@compile_kernel()
def _build_hessian(working_set: _WorkingSet, penalty: Penalty, l2_weight: float) -> Float64Array:
    """Add `l2_weight` times the quadratic `penalty`, and damping, to the information matrix."""
    indices = working_set.indices
    hessian, sign = working_set.information.copy(), penalty.sign[indices]
    for row, j in enumerate(indices):
        if l2_weight:
            for column, k in enumerate(indices):
                hessian[row, column] += (
                    l2_weight * sign[row] * sign[column] * penalty.laplacian[j, k]
                )
        diagonal = max(hessian[row, row], 0) * (1 + RELATIVE_DAMPING)
        hessian[row, row] = diagonal + penalty.ridge[j] + ABSOLUTE_DAMPING
    return hessian


@compile_kernel(error_model="numpy", fastmath={"contract"})
def _minimize_quadratic_model(
    hessian: Float64Array,
    gradient: Float64Array,
    start: Float64Array,
    l1_weights: Float64Array,
    tolerance: float,
) -> Float64Array:
    """Minimize a quadratic plus an L1 term by cyclic coordinate descent.

    Args:
        hessian: The quadratic's Hessian, shape (size, size).
        gradient: Its gradient at `start`, shape (size,). It is overwritten.
        start: The current coefficients, shape (size,).
        l1_weights: Shape (size,). If all are 0, the linear system is solved directly.
        tolerance: The largest change of a coefficient, times its curvature, in the last sweep.

    Returns:
        The step from `start` to the minimum, shape (size,).
    """
    if not l1_weights.any():
        return -np.linalg.solve(hessian, gradient)
    coefficients, inverse_diagonal = start.copy(), 1 / np.diag(hessian)
    for _ in range(MAX_COORDINATE_SWEEPS):
        max_change = 0.0
        for j in range(coefficients.size):
            unpenalized = coefficients[j] * hessian[j, j] - gradient[j]
            thresholded = np.copysign(max(abs(unpenalized) - l1_weights[j], 0.0), unpenalized)
            updated = thresholded * inverse_diagonal[j]
            change = updated - coefficients[j]
            if change != 0:
                coefficients[j] = updated
                max_change = max(max_change, abs(change) * hessian[j, j])
                for k in range(coefficients.size):
                    gradient[k] += change * hessian[j, k]
        if max_change < tolerance:
            break
    return coefficients - start
