"""A pointwise log likelihood of survival outcomes, for model comparison.

A term of the partial likelihood depends on the entire risk set, and a censored subject has no
term. The baseline hazard is therefore modeled as constant between quantiles of the event times,
in each cell (a stratum and a band of the index). Each rate has a gamma prior centered on the pooled
rate, and is integrated out given the other subjects. The result is a normalized density of one
subject's time and event status.
"""

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.splines import assign_bands, choose_band_count
from bayesnet.stats.survival.outcome import Outcome

MAX_INTERVAL_COUNT = 20
PRIOR_EVENT_COUNT = 2.0  # the weight of the pooled rate in each cell, in events


def compute_log_densities(
    training_outcome: Outcome,
    training_index: Float64Array | None,
    training_eta: Float64Array,
    new_subjects: tuple[Outcome, Float64Array | None, Float64Array] | None = None,
) -> Float64Array:
    """Compute log predictive densities, with the baseline hazard integrated out.

    Args:
        training_outcome: The outcomes that determine the baseline hazard.
        training_index: Shape (training_count,), or None without an index.
        training_eta: Log relative hazards, shape (draw_count, training_count).
        new_subjects: The outcome, index and eta of the subjects to evaluate. By default, each
            training subject is evaluated given the others.

    Returns:
        Shape (draw_count, subject_count).
    """
    outcome, index, eta = new_subjects or (training_outcome, training_index, training_eta)
    event_times = training_outcome.time[training_outcome.event]
    interval_count = min(MAX_INTERVAL_COUNT, int(np.sqrt(event_times.size)))
    probabilities = np.arange(1, interval_count) / interval_count
    quantiles = np.unique(np.quantile(event_times, probabilities, method="inverted_cdf"))
    breakpoints = np.r_[0, quantiles[quantiles < event_times.max()], np.inf]
    band_count = 1 if training_index is None else choose_band_count(event_times.size)

    def discretize_outcome(
        subjects: Outcome, index_values: Float64Array | None
    ) -> tuple[Float64Array, IndexArray, IndexArray]:
        """Return each subject's time at risk by interval, event interval (or -1), and cell."""
        exit_times = np.minimum(subjects.time[:, None], breakpoints[1:])
        exposure = exit_times - np.maximum(subjects.entry[:, None], breakpoints[:-1])
        interval = np.where(subjects.event, np.searchsorted(breakpoints, subjects.time) - 1, -1)
        band = 0 if index_values is None else assign_bands(index_values, band_count, training_index)
        return np.maximum(exposure, 0), interval, subjects.stratum * band_count + band

    exposure, interval, cell = discretize_outcome(training_outcome, training_index)
    event, weight = training_outcome.event, training_outcome.weight
    cell_count = (training_outcome.stratum.max() + 1) * band_count
    event_totals = np.zeros((cell_count, breakpoints.size - 1))
    np.add.at(event_totals, (cell[event], interval[event]), weight[event])
    exposure_totals = _sum_exposures(
        exposure * weight[:, None], cell, np.exp(training_eta), len(event_totals)
    )
    leave_out_weight = np.zeros(outcome.time.size) if new_subjects else weight
    return _compute_marginal_log_densities(
        event_totals,
        exposure_totals,
        *discretize_outcome(outcome, index),
        leave_out_weight,
        np.exp(eta),
    )


@compile_kernel()
def _sum_exposures(
    exposure: Float64Array, cell: IndexArray, risk: Float64Array, cell_count: int
) -> NDArray:
    """Sum the times at risk in each cell, weighted by the relative hazards.

    Args:
        exposure: Weighted times at risk, shape (subject_count, interval_count).
        cell: Each subject's cell, shape (subject_count,).
        risk: Relative hazards, shape (draw_count, subject_count).
        cell_count: The number of cells.

    Returns:
        Shape (draw_count, cell_count, interval_count).
    """
    totals = np.zeros((len(risk), cell_count, exposure.shape[1]))
    for draw in range(len(risk)):
        for i in range(cell.size):
            for j in range(exposure.shape[1]):
                totals[draw, cell[i], j] += risk[draw, i] * exposure[i, j]
    return totals


@compile_kernel(error_model="numpy")
def _compute_marginal_log_densities(
    event_totals: Float64Array,
    exposure_totals: Float64Array,
    exposure: Float64Array,
    interval: IndexArray,
    cell: IndexArray,
    leave_out_weight: Float64Array,
    risk: Float64Array,
) -> Float64Array:
    """Sum the gamma-exponential log densities of each subject's intervals.

    Args:
        event_totals: Weighted training events, shape (cell_count, interval_count).
        exposure_totals: The result of `_sum_exposures` for the training subjects.
        exposure: Times at risk, shape (subject_count, interval_count).
        interval: The interval of each event, or -1 if censored, shape (subject_count,).
        cell: Each subject's cell, shape (subject_count,).
        leave_out_weight: Each subject's weight in the totals, which is subtracted from them,
            shape (subject_count,). It is 0 for a new subject.
        risk: Relative hazards, shape (draw_count, subject_count).

    Returns:
        Shape (draw_count, subject_count).
    """
    log_densities = np.zeros(risk.shape)
    pooled_events = event_totals.sum(axis=0)
    for draw in range(len(risk)):
        pooled_exposure = exposure_totals[draw].sum(axis=0)
        for i in range(cell.size):
            for j in range(exposure.shape[1]):
                if exposure[i, j] == 0:
                    continue
                risk_exposure = risk[draw, i] * exposure[i, j]
                has_event = interval[i] == j
                left_out_events = leave_out_weight[i] * has_event
                left_out_exposure = leave_out_weight[i] * risk_exposure
                other_exposure = max(
                    pooled_exposure[j] - left_out_exposure, 1e-12 * pooled_exposure[j]
                )
                pooled_rate = (pooled_events[j] - left_out_events + 0.5) / other_exposure
                shape = PRIOR_EVENT_COUNT + event_totals[cell[i], j] - left_out_events
                rate = PRIOR_EVENT_COUNT / pooled_rate + max(
                    exposure_totals[draw, cell[i], j] - left_out_exposure, 0.0
                )
                log_densities[draw, i] -= shape * np.log1p(risk_exposure / rate)
                if has_event:
                    log_densities[draw, i] += np.log(risk[draw, i] * shape / (rate + risk_exposure))
    return log_densities
