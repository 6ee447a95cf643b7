"""An adaptive Metropolis-Hastings kernel for a batch of independent low-dimensional targets.

Each move makes two proposals. The second is independent of the position, from a multivariate t
distribution that approximates the target. The first is either that or a random-walk step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray

# From positions of shape (point_count, target_count, dimension) to (point_count, target_count).
type LogDensity = Callable[[Float64Array], Float64Array]

PROPOSAL_DF = 6
RANDOM_WALK_PROBABILITY, RANDOM_WALK_SCALE = 0.4, 1.5
# `moves_per_step` is tuned so that the slowest target is unchanged in about this fraction of steps.
TARGET_REJECTION_RATE = 0.15
MAX_MOVES_PER_STEP = 6
REJECTION_RATE_BOUNDS = (0.01, 0.99)  # so that its logarithm is finite and nonzero
BURN_IN_DIVISOR = 10  # adaptation discards the first 1 / BURN_IN_DIVISOR of the tuning draws
MIN_ADAPTATION_DRAWS = 50
PROPOSAL_PRIOR_DRAWS = 100  # the weight of the current proposal, against the tuning draws


class MetropolisState(NamedTuple):
    """The proposal distribution and its adaptation history.

    Attributes:
        location: The center of the t distribution, shape (target_count, dimension).
        cholesky_factor: The lower Cholesky factor of its scale matrix, shape
            (target_count, dimension, dimension).
        inverse_cholesky_factor: The inverse of `cholesky_factor`.
        tuning_step_count: Number of steps during which the proposal adapts.
        moves_per_step: Number of moves in one step.
        history: The positions after each tuning step so far, each (target_count, dimension).
    """

    location: Float64Array
    cholesky_factor: Float64Array
    inverse_cholesky_factor: Float64Array
    tuning_step_count: int
    moves_per_step: int = 1
    history: tuple[Float64Array, ...] = ()


class MetropolisInfo(NamedTuple):
    """The fraction of one step's proposals that were accepted, shape (target_count,)."""

    acceptance_rate: Float64Array


def initialize_state(
    location: Float64Array, covariance: Float64Array, tuning_step_count: int
) -> MetropolisState:
    """Build the proposal from a Gaussian approximation of the targets.

    Args:
        location: Shape (target_count, dimension).
        covariance: Shape (target_count, dimension, dimension).
        tuning_step_count: Number of calls of `adapt_state` during which the proposal adapts.
    """
    factor = np.linalg.cholesky(covariance)
    return MetropolisState(location, factor, np.linalg.inv(factor), tuning_step_count)


def take_step(
    rng: np.random.Generator,
    position: Float64Array,
    state: MetropolisState,
    log_density: LogDensity,
) -> tuple[Float64Array, MetropolisInfo]:
    """Advance every target's chain by one step.

    Args:
        rng: Source of randomness.
        position: Shape (target_count, dimension).
        state: The proposal.
        log_density: The log density of the targets, up to a constant.

    Returns:
        The new position, and the acceptance rates.
    """
    accepted_count = np.zeros(len(position))
    for _ in range(state.moves_per_step):
        position, accepted = _make_move(rng, position, state, log_density)
        accepted_count += accepted
    return position, MetropolisInfo(accepted_count / (2 * state.moves_per_step))


def adapt_state(state: MetropolisState, position: Float64Array) -> MetropolisState:
    """Record a tuning draw, and refit the proposal after a quarter, half and all of tuning.

    After tuning, `state` is returned unchanged.
    """
    step_count = state.tuning_step_count
    if len(state.history) >= step_count:
        return state
    history = (*state.history, position)
    count = len(history)
    if count < MIN_ADAPTATION_DRAWS or count not in (step_count // 4, step_count // 2, step_count):
        return state._replace(history=history)

    draws = np.array(history[count // BURN_IN_DIVISOR :])
    deviations = draws - draws.mean(axis=0)
    sample_covariance = np.einsum("dki,dkj->kij", deviations, deviations) / len(draws)
    weight = count / (count + PROPOSAL_PRIOR_DRAWS)
    factor = state.cholesky_factor
    location = state.location + weight * (draws.mean(axis=0) - state.location)
    covariance = weight * sample_covariance + (1 - weight) * factor @ factor.mT

    is_unchanged = np.all(draws[1:] == draws[:-1], axis=-1)[-count // 2 :]
    rejection_rate = np.clip(is_unchanged.mean(axis=0).max(), *REJECTION_RATE_BOUNDS)
    # k moves leave a target unchanged with probability r ** k; solve for k.
    move_count = state.moves_per_step * np.log(TARGET_REJECTION_RATE) / np.log(rejection_rate)
    return initialize_state(location, covariance, step_count)._replace(
        moves_per_step=int(np.clip(round(move_count), 1, MAX_MOVES_PER_STEP)), history=history
    )


def _make_move(
    rng: np.random.Generator,
    position: Float64Array,
    state: MetropolisState,
    log_density: LogDensity,
) -> tuple[Float64Array, IndexArray]:
    """Return the position after two proposals, and how many each target accepted.

    The counts are from 0 to 2, shape (target_count,).
    """
    target_count, dimension = position.shape
    normal = np.matvec(state.cholesky_factor, rng.standard_normal((2, target_count, dimension)))
    chi_square = rng.chisquare(PROPOSAL_DF, (2, target_count, 1))
    independent = state.location + normal * np.sqrt(PROPOSAL_DF / chi_square)
    is_random_walk = rng.random((target_count,)) < RANDOM_WALK_PROBABILITY
    random_walk = position + normal[0] * RANDOM_WALK_SCALE / dimension**0.5
    first_proposal = np.where(is_random_walk[:, None], random_walk, independent[0])
    points = np.array([position, first_proposal, independent[1]])

    log_target = log_density(points)
    whitened = np.matvec(state.inverse_cholesky_factor, points - state.location)
    squared_distance = np.sum(whitened**2, axis=-1)
    log_proposal = -(PROPOSAL_DF + dimension) / 2 * np.log1p(squared_distance / PROPOSAL_DF)
    log_weight = log_target - log_proposal

    targets = np.arange(target_count)
    log_uniform = -rng.exponential(size=(2, target_count))
    first_log_ratio = np.where(
        is_random_walk, log_target[1] - log_target[0], log_weight[1] - log_weight[0]
    )
    # Indices into `points`: 0 is the position, and 1 and 2 are the proposals.
    first_accepted = (first_log_ratio > log_uniform[0]).astype(np.intp)
    second_accepted = log_weight[2] - log_weight[first_accepted, targets] > log_uniform[1]
    selected = np.where(second_accepted, 2, first_accepted)
    return points[selected, targets], first_accepted + second_accepted
