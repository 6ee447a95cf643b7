"""Newton's method with step halving, for one problem or a batch of independent problems.

One problem has a scalar loss and parameters of any shape. A batch has a loss of shape
(problem_count,) and parameters of shape (..., problem_count), and each problem has its own step
size.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from bayesnet.array_types import Float64Array

MAX_STEP_HALVINGS = 40
LOSS_TOLERANCE = 1e-9  # a smaller relative increase of the loss is treated as rounding error

type Loss = float | Float64Array


class NewtonResult[L: Loss](NamedTuple):
    """The last iterate of `minimize_newton`."""

    point: Float64Array
    loss: L
    converged: bool  # in a batch, whether all problems converged


def backtrack_step[L: Loss](
    compute_loss: Callable[[Float64Array], L],
    point: Float64Array,
    step: Float64Array,
    loss: L,
    *,
    max_halvings: int = MAX_STEP_HALVINGS,
    loss_tolerance: float = LOSS_TOLERANCE,
) -> tuple[Float64Array, L]:
    """Add `step` to `point`, halving it until the loss does not increase.

    Args:
        compute_loss: Maps parameters to the loss. A result of NaN counts as an increase.
        point: The current parameters.
        step: The proposed increment, with the shape of `point`.
        loss: The loss at `point`.
        max_halvings: The limit on the calls to `compute_loss`, each followed by a halving.
        loss_tolerance: The relative increase of the loss that is still accepted.

    Returns:
        The new parameters and their loss. A problem with no accepted step keeps its old values.
    """
    max_loss = loss + loss_tolerance * np.abs(loss)
    trial, trial_loss, is_accepted = point, loss, np.zeros(np.shape(loss), bool)
    for _ in range(max_halvings):
        trial = point + step
        trial_loss = compute_loss(trial)
        is_accepted = np.less_equal(trial_loss, max_loss)
        if is_accepted.all():
            return trial, trial_loss
        step = step * np.where(is_accepted, 1.0, 0.5)
    if not is_accepted.any():
        return point, loss
    return np.where(is_accepted, trial, point), cast(L, np.where(is_accepted, trial_loss, loss))


def minimize_newton[L: Loss](
    compute_loss: Callable[[Float64Array], L],
    compute_step: Callable[[Float64Array], tuple[Float64Array, Loss]],
    start: Float64Array,
    *,
    max_iterations: int,
    tolerance: float,
    take_final_step: bool = False,
) -> NewtonResult[L]:
    """Minimize a convex loss by Newton steps, each halved until the loss does not increase.

    Args:
        compute_loss: Maps parameters to the loss.
        compute_step: Maps parameters to the Newton step, `-solve(hessian, gradient)`, and to the
            squared Newton decrement, `-gradient @ step`, which has the shape of the loss.
        start: The initial parameters. They are not modified.
        max_iterations: The limit on the number of steps.
        tolerance: Convergence requires every squared decrement to be below this value.
        take_final_step: Also take the step that meets `tolerance`. That squares the error, which
            matters if the result is differentiated numerically.

    Returns:
        The last parameters, their loss, and whether they converged within `max_iterations`.
    """
    point, loss = start, compute_loss(start)
    for _ in range(max_iterations):
        step, squared_decrement = compute_step(point)
        converged = bool(np.all(squared_decrement < tolerance))
        if take_final_step or not converged:
            point, loss = backtrack_step(compute_loss, point, step, loss)
        if converged:
            return NewtonResult(point, loss, converged=True)
    return NewtonResult(point, loss, converged=False)
