"""Markov moves of permuted predictors, which update their products with the features."""

import numpy as np

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.nrss.inference.scan.channel_statistics import compute_channel_statistics
from bayesnet.nrss.inference.scan.channels import FeatureLayout
from bayesnet.nrss.inference.scan.vector_kernels import (
    compile_scan_kernel,
    copy_vector,
)
from bayesnet.stats.permutation import Moves

MIN_MOVE_FRACTION = 0.5  # of a mean squared value; a smaller move exchanges near-equal genotypes
GATHER_BATCH_SIZE = 192  # subjects, whose features stay in the cache


@compile_scan_kernel
def apply_moves(
    state: tuple[Float32Array, Float32Array, Float32Array, Float64Array],
    moves: Moves,
    scales: Float32Array,
    linear_features: Float32Array,
    variance_features: Float32Array,
    layout: FeatureLayout,
    channel: int,
    threshold: float,
) -> tuple[Float64Array, int, int]:
    """In each move, accept the proposals that keep their particle's statistic above `threshold`.

    Args:
        state: The particles' unweighted values, shape (particle_count, subject_count); their
            products with `linear_features` and `variance_features`, one row per particle; and
            their statistics, shape (particle_count,). It is updated in place.
        moves: The proposals, with one row per particle.
        scales: Each subject's weight, shape (subject_count,).
        linear_features: `ScanFeatures.linear`. The products in `state` use its first columns.
        variance_features: `ScanFeatures.quadratic`. The products in `state` use its first columns.
        layout: The column layout of the features.
        channel: The index of the statistic.
        threshold: The current splitting level.

    Returns:
        The result of `Particles.move_particles`.
    """
    values, linear, quadratic, statistics = state
    path, changed_count, accepted_count = np.empty((moves.offsets.size - 1, len(values))), 0, 0
    for move in range(len(path)):
        start, stop = moves.offsets[move], moves.offsets[move + 1]
        subjects = moves.subjects[start:stop]
        particles, proposed, change, squared_change = _list_changes(
            values, quadratic, moves, start, stop, scales
        )
        if particles.size:
            new_linear = _update_product(linear, particles, change, linear_features, subjects)
            new_quadratic = _update_product(
                quadratic, particles, squared_change, variance_features, subjects
            )
            new_statistics = compute_channel_statistics(new_linear, new_quadratic, layout, channel)
            changed_count += particles.size
            for row, p in enumerate(particles):
                if new_statistics[row, channel] > threshold:
                    accepted_count += 1
                    statistics[p] = new_statistics[row, channel]
                    for k, i in enumerate(subjects):
                        values[p, i] = proposed[row, k]
                    copy_vector(new_linear[row], linear[p])
                    copy_vector(new_quadratic[row], quadratic[p])
        for p in range(len(values)):
            path[move, p] = statistics[p]
    return path, changed_count, accepted_count


@compile_scan_kernel
def _list_changes(
    values: Float32Array,
    quadratic: Float32Array,
    moves: Moves,
    start: int,
    stop: int,
    scales: Float32Array,
) -> tuple[IndexArray, Float32Array, Float32Array, Float32Array]:
    """List the particles that one move changes.

    Args:
        values: The particles' unweighted values, shape (particle_count, subject_count).
        quadratic: Their squares times the variance features.
        moves: The proposals.
        start: The first entry of the move in `moves`.
        stop: The entry after its last.
        scales: Each subject's weight, shape (subject_count,).

    Returns:
        The indices of the changed particles and, with one row for each: the new values, the changes
        in the weighted values, and the changes in their squares.
    """
    proposed = np.empty((len(values), stop - start), np.float32)
    change, squared_change = np.empty_like(proposed), np.empty_like(proposed)
    particles, count = np.empty(len(values), np.intp), 0
    for p in range(len(values)):
        distance = np.float32(0)
        for k, i in enumerate(moves.subjects[start:stop]):
            value = values[p, moves.sources[p, start + k]] * np.float32(moves.signs[p, start + k])
            new, old = value * scales[i], values[p, i] * scales[i]
            proposed[count, k] = value
            change[count, k], squared_change[count, k] = new - old, new * new - old * old
            distance += (new - old) * (new - old)
        particles[count] = p
        count += distance > MIN_MOVE_FRACTION * quadratic[p, 0] / values.shape[1]
    return particles[:count], proposed[:count], change[:count], squared_change[:count]


@compile_scan_kernel
def _update_product(
    product: Float32Array,
    particles: IndexArray,
    change: Float32Array,
    features: Float32Array,
    subjects: IndexArray,
) -> Float32Array:
    """Return the `particles` rows of `product`, plus `change` times the `subjects` features."""
    updated = np.empty((particles.size, product.shape[1]), np.float32)
    for row, p in enumerate(particles):
        copy_vector(product[p], updated[row])
    rows = np.empty((min(subjects.size, GATHER_BATCH_SIZE), product.shape[1]), np.float32)
    for start in range(0, subjects.size, GATHER_BATCH_SIZE):
        count = min(subjects.size - start, GATHER_BATCH_SIZE)
        batch_change = np.empty((particles.size, count), np.float32)
        for k in range(count):
            copy_vector(features[subjects[start + k]], rows[k])
        for row in range(particles.size):
            copy_vector(change[row][start:], batch_change[row])
        increment = np.dot(batch_change, rows[:count])
        for row in range(particles.size):
            for j in range(product.shape[1]):
                updated[row, j] += increment[row, j]
    return updated
