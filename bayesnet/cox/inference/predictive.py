"""Predictive draws and the pointwise log likelihood of the analyzed subjects."""

from typing import NamedTuple

import numpy as np

from bayesnet.array_types import BoolArray, Float32Array, Float64Array
from bayesnet.cox.design import PredictionInputs
from bayesnet.cox.inference.hazard import MAX_ETA, Hazard
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.survival.baseline_hazard import BaselineHazard
from bayesnet.stats.survival.log_density import compute_log_densities
from bayesnet.stats.survival.outcome import Outcome

TIME_GRID_SIZE = 60
SUBJECT_BATCH_SIZE = 500
DRAW_BATCH_SIZE = 250


class SimulatedOutcomes(NamedTuple):
    """Arrays of shape (draw_count, subject_count)."""

    time: Float64Array
    event: BoolArray


def simulate_outcomes(
    baseline: BaselineHazard, eta: Float64Array, rng: np.random.Generator
) -> SimulatedOutcomes:
    """Draw new event and censoring times for the subjects of `baseline`.

    Args:
        baseline: The baseline hazard, with one draw or as many as `eta`.
        eta: Log relative hazards, shape (draw_count, subject_count).
        rng: The random generator.
    """
    event_times = _simulate_event_times(baseline, eta, rng)
    censoring_times = _simulate_censoring_times(baseline.outcome, len(eta), rng)
    return SimulatedOutcomes(
        np.minimum(event_times, censoring_times), event_times <= censoring_times
    )


def compute_pointwise_log_likelihood(hazard: Hazard, inputs: PredictionInputs) -> Float32Array:
    """Compute each analyzed subject's log likelihood at each draw.

    The baseline hazard is integrated out, given the other subjects.

    Returns:
        Shape (draw_count, subject_count).
    """

    def compute_batch(draws: slice) -> Float32Array:
        eta = hazard.predict_eta(inputs, hazard.coefficients[draws])
        return compute_log_densities(hazard.baseline.outcome, inputs.index, eta).astype(np.float32)

    batches = make_batch_slices(len(hazard.coefficients), DRAW_BATCH_SIZE)
    return np.concatenate(list(map_in_threads(compute_batch, batches)))


def _simulate_event_times(
    baseline: BaselineHazard, eta: Float64Array, rng: np.random.Generator
) -> Float64Array:
    """Invert the cumulative hazard on a grid. A time after the last observed event is infinite."""
    outcome = baseline.outcome
    event_times = np.empty(eta.shape)
    quantiles = np.quantile(outcome.time[outcome.event], np.linspace(0, 1, TIME_GRID_SIZE))
    grid = np.unique(np.r_[0, quantiles])
    for rows in make_batch_slices(eta.shape[1], SUBJECT_BATCH_SIZE):
        times = np.maximum(grid, outcome.entry[rows, None])
        index = None if baseline.index is None else baseline.index[rows]
        cumulative = baseline.compute_cumulative_hazard(times, index, outcome.stratum[rows])
        thresholds = rng.exponential(np.exp(-eta[:, rows].clip(-MAX_ETA, MAX_ETA)))
        intervals = np.sum(cumulative - cumulative[..., :1] < thresholds[..., None], axis=2).clip(1)
        subjects = np.arange(len(times))
        bounds = np.column_stack([times, times[:, -1]])
        draws = rng.uniform(bounds[subjects, intervals - 1], bounds[subjects, intervals])
        event_times[:, rows] = np.where(intervals < grid.size, draws, np.inf)
    return event_times


def _simulate_censoring_times(
    outcome: Outcome, draw_count: int, rng: np.random.Generator
) -> Float64Array:
    """Keep the observed censoring times, and draw the others from the hazard of censoring."""
    times = np.sort(outcome.time[~outcome.event])
    entered_counts = np.searchsorted(np.sort(outcome.entry), times)
    exited_counts = np.searchsorted(np.sort(outcome.time), times)
    cumulative = np.r_[0, np.cumsum(1 / (entered_counts - exited_counts))]
    increments = rng.exponential(size=(draw_count, outcome.time.size))
    thresholds = cumulative[np.searchsorted(times, outcome.time)] + increments
    later_times = np.r_[times, outcome.time.max()][np.searchsorted(cumulative[1:], thresholds)]
    return np.where(outcome.event, later_times, outcome.time)
