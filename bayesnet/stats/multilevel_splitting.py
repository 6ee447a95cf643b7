"""Far-tail probabilities of any statistic, by adaptive multilevel splitting.

A population of particles is conditioned on successively higher thresholds. The tail probability is
the product of the fractions that exceed each threshold (Au and Beck 2001).
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray

SURVIVAL_FRACTION = 0.25  # of the particles, at each level
ACCEPTED_MOVES_PER_LEVEL = 2.4  # per particle
MOVE_BATCH_SIZE = 6  # the step size is adapted after each batch
MAX_MOVES_PER_LEVEL = 40
BURN_IN_FRACTION = 0.25  # of a level's moves, while copies of one survivor are still similar
TARGET_ACCEPTANCE_RATE = 0.3
MIN_CHANGED_FRACTION = 0.6  # of the proposals, that differ from their particle
INITIAL_STEP_SIZE = 0.15
MIN_STEP_SIZE = 0.002
# An increment below this fraction of the levels' mean indicates particles at a local maximum.
MIN_INCREMENT_FRACTION = 0.25
TIE_TOLERANCE = 1e-5  # relative; statistics are accumulated in float32


class Particles(Protocol):
    """Draws from the null distribution, with a Markov kernel that preserves it."""

    statistics: Float64Array  # shape (particle_count,), positive

    def select_particles(self, indices: IndexArray) -> None:
        """Replace the population with the particles at `indices`, which may repeat."""

    def move_particles(
        self, step_size: float, threshold: float, move_count: int, rng: np.random.Generator
    ) -> tuple[Float64Array, int, int]:
        """Make `move_count` Metropolis moves that stay above `threshold`.

        Args:
            step_size: Between 0 and 1. A value of 1 proposes an independent draw.
            threshold: A proposal with a smaller statistic is rejected.
            move_count: The number of moves of each particle.
            rng: Source of the proposals.

        Returns:
            The statistics after each move, shape (move_count, particle_count); the number of
            proposals that differ from their particle; and the number of those that were accepted.
        """


@dataclass(frozen=True)
class TailEstimate:
    """Log tail probabilities at increasing thresholds. Each array has shape (threshold_count,)."""

    thresholds: Float64Array
    log_probabilities: Float64Array  # of exceeding each threshold
    variances: Float64Array  # approximate, of each log probability
    is_exhausted: bool  # whether the particles reached the maximum of a discrete statistic


def estimate_tail(
    particles: Particles,
    threshold: float,
    log_probability: float,
    max_threshold: float,
    min_log_probability: float,
    rng: np.random.Generator,
) -> TailEstimate:
    """Raise the threshold until it passes `max_threshold` or `min_log_probability`.

    It stops earlier if the particles no longer mix, since the estimate would then be too small.

    Args:
        particles: Null draws whose statistics are at least `threshold`. They are modified.
        threshold: The initial level.
        log_probability: Log of the null probability of exceeding `threshold`.
        max_threshold: The largest statistic whose tail probability is required.
        min_log_probability: The log probability at which to stop in any case.
        rng: Source of the moves and of the resampling.

    Returns:
        The tail at every level, including the initial one.
    """
    thresholds = [threshold]
    log_probabilities = [log_probability]
    variances = [0.0]
    increments = [float(np.median(particles.statistics)) - threshold]
    particle_count = particles.statistics.size
    step_size = INITIAL_STEP_SIZE
    is_exhausted = False
    while thresholds[-1] < max_threshold and log_probabilities[-1] > min_log_probability:
        samples, step_size, inefficiency = _sample_level(particles, thresholds[-1], step_size, rng)
        level = _choose_level(samples, particles.statistics, thresholds[-1])
        if level is None:
            is_exhausted = True
            break
        if level - thresholds[-1] < MIN_INCREMENT_FRACTION * np.mean(increments):
            break
        increments.append(level - thresholds[-1])
        thresholds.append(level)
        fraction = np.mean(samples > level)
        log_probabilities.append(log_probabilities[-1] + np.log(fraction))
        variances.append(
            variances[-1] + inefficiency * (1 - fraction) / (fraction * particle_count)
        )
        survivors = rng.permutation(np.flatnonzero(particles.statistics > level))
        particles.select_particles(np.resize(survivors, particle_count))
    return TailEstimate(
        np.array(thresholds), np.array(log_probabilities), np.array(variances), is_exhausted
    )


def _sample_level(
    particles: Particles, threshold: float, step_size: float, rng: np.random.Generator
) -> tuple[Float64Array, float, float]:
    """Move the particles until enough moves are accepted, adapting the step size.

    Returns:
        The sorted statistics along their paths, the step size, and the reciprocal of the
        number of distinct states per path, by which the binomial variance is multiplied.
    """
    history: list[Float64Array] = []
    accepted_moves = 0.0  # per particle
    particle_count = particles.statistics.size
    batch_size = MOVE_BATCH_SIZE
    while accepted_moves < ACCEPTED_MOVES_PER_LEVEL and len(history) < MAX_MOVES_PER_LEVEL:
        path, changed_count, accepted_count = particles.move_particles(
            step_size, threshold, batch_size, rng
        )
        history.extend(path)
        accepted_moves += accepted_count / particle_count
        error = max(
            accepted_count / max(changed_count, 1) - TARGET_ACCEPTANCE_RATE,
            MIN_CHANGED_FRACTION - changed_count / path.size,
        )
        step_size = min(max(step_size * math.exp(error * batch_size**0.5), MIN_STEP_SIZE), 1.0)
        required_moves = len(history) * ACCEPTED_MOVES_PER_LEVEL / max(accepted_moves, 1e-3)
        batch_size = min(max(math.ceil(required_moves) - len(history), 1), MOVE_BATCH_SIZE)
    samples = np.sort(history[int(BURN_IN_FRACTION * len(history)) :], axis=None)
    return samples, step_size, 1 / min(max(accepted_moves, 0.2), ACCEPTED_MOVES_PER_LEVEL)


def _choose_level(samples: Float64Array, current: Float64Array, previous: float) -> float | None:
    """Return a level that excludes some sorted `samples` and retains a `current` particle.

    The level lies just below a sample, so that ties are never split. None means all are tied.
    """
    above_minimum = samples[samples > samples[0] * (1 + 2 * TIE_TOLERANCE)]
    if not above_minimum.size:
        return None
    quantile = samples[int((1 - SURVIVAL_FRACTION) * samples.size)]
    level = min(max(quantile, above_minimum[0]), current.max()) * (1 - TIE_TOLERANCE)
    return float(level) if level > max(previous, samples[0]) else None
