"""Breslow's or Efron's baseline hazard, kernel-smoothed over the index.

The kernel is on the ranks of the index, so a window in a sparse tail also has enough events.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.stats.splines import SplineBasis, compute_doubled_ranks
from bayesnet.stats.survival.outcome import Outcome, compute_epanechnikov_weights
from bayesnet.stats.survival.partial_likelihood import (
    compute_hazard_increments,
    compute_information,
    compute_log_partial_likelihood,
)

BASELINE_KNOT_COUNT = 21
TREND_KNOT_COUNT = 4
HALF_WINDOW_EVENT_COUNT = 75  # on each side of a knot
MIN_BANDWIDTH = 0.1  # as a fraction of the subjects
MAX_BANDWIDTH = 2.0  # in ranks from 0 to 1, so it includes every subject
TREND_SD = 5.0  # of a weak prior on the index's main effect


def estimate_index_trend(
    outcome: Outcome, index: Float64Array, offset: Float64Array
) -> tuple[SplineBasis, Float64Array]:
    """Estimate the main effect of the index on the log hazard, centered at 0.

    Fits that compare only subjects of similar index omit this trend. It is required to compare
    risks between stages.

    Args:
        outcome: The observed outcomes.
        index: Shape (subject_count,).
        offset: The other terms of the linear predictor, shape (subject_count,).

    Returns:
        A spline basis, and the trend at its knots, shape (knot_count,).
    """
    basis = SplineBasis.from_quantiles(index, TREND_KNOT_COUNT)
    risk_sets = outcome.build_risk_sets()
    shapes = basis.compute_orthonormal_shapes(index)[:, 1:]
    x = basis.evaluate_at(index) @ shapes

    def compute_objective(b: Float64Array) -> tuple[float, Float64Array]:
        value, eta_gradient = compute_log_partial_likelihood(risk_sets, offset + x @ b)
        return float(b @ b) / (2 * TREND_SD**2) - value, b / TREND_SD**2 - eta_gradient @ x

    def compute_hessian(b: Float64Array) -> Float64Array:
        eta = offset + x @ b
        eta_gradient = compute_log_partial_likelihood(risk_sets, eta)[1]
        return compute_information(risk_sets, eta, eta_gradient, x) + np.eye(b.size) / TREND_SD**2

    start = np.zeros(x.shape[1])
    options = {"gtol": 1e-7}
    result = minimize(
        compute_objective,
        start,
        jac=True,
        hess=compute_hessian,
        method="trust-exact",
        options=options,
    )
    return basis, shapes @ result.x


def _select_bandwidth(event_distances: Float64Array) -> float:
    """Return the half-width, in ranks, of a window with 2 × `HALF_WINDOW_EVENT_COUNT` events.

    It is `MAX_BANDWIDTH` if there are fewer events, or if that many are tied at the knot.
    """
    if event_distances.size <= 2 * HALF_WINDOW_EVENT_COUNT:
        return MAX_BANDWIDTH
    distance = np.sort(event_distances)[2 * HALF_WINDOW_EVENT_COUNT]
    return max(distance, MIN_BANDWIDTH) if distance > 0 else MAX_BANDWIDTH


class _StepFunction(NamedTuple):
    times: Float64Array
    cumulative: Float64Array  # shape (draw_count, 1 + times.size)


@dataclass(frozen=True)
class BaselineHazard:
    """The baseline hazard at each draw, estimated per stratum on first use.

    Attributes:
        outcome: The outcomes of the analyzed subjects.
        index: Their index, shape (subject_count,), or None if the baseline does not vary.
        eta: Their log relative hazards, shape (draw_count, subject_count).
    """

    outcome: Outcome
    index: Float64Array | None
    eta: Float64Array
    _stratum_cache: dict[int, tuple[Float64Array, list[_StepFunction]]] = field(
        default_factory=dict
    )

    def compute_cumulative_hazard(
        self, times: Float64Array, index: Float64Array | None, stratum: IndexArray
    ) -> Float64Array:
        """Compute the cumulative hazard at eta = 0. It is constant after the last event.

        Args:
            times: Shape (subject_count, time_count).
            index: Shape (subject_count,), or None without an index.
            stratum: Shape (subject_count,).

        Returns:
            Shape (draw_count, subject_count, time_count).
        """
        total = np.zeros((len(self.eta), *times.shape))
        for stratum_code in np.unique(stratum).tolist():
            if stratum_code not in self._stratum_cache:
                self._stratum_cache[stratum_code] = self._estimate_stratum(stratum_code)
            knots, estimates = self._stratum_cache[stratum_code]
            rows = np.flatnonzero(stratum == stratum_code)
            index_values = np.zeros(rows.size) if index is None else index[rows]
            basis_values = SplineBasis(knots, is_cubic=False).evaluate_at(index_values)
            for weights, step_function in zip(basis_values.T, estimates, strict=True):
                support = rows[weights > 0]
                step_indices = np.searchsorted(step_function.times, times[support], side="right")
                total[:, support] += (
                    weights[weights > 0, None] * step_function.cumulative[:, step_indices]
                )
        return total

    def _estimate_stratum(self, stratum_code: int) -> tuple[Float64Array, list[_StepFunction]]:
        """Return the knots of stratum `stratum_code`, and the cumulative hazard at each knot."""
        members = np.flatnonzero(self.outcome.stratum == stratum_code)
        if self.index is None:
            return np.zeros(1), [self._estimate_step_function(members, np.ones(members.size))]
        index = self.index[members]
        knots = np.unique(
            np.quantile(index, np.linspace(0, 1, BASELINE_KNOT_COUNT), method="inverted_cdf")
        )
        ranks, knot_ranks = (
            compute_doubled_ranks(values, index) / (2 * index.size) for values in (index, knots)
        )
        # The bandwidth depends on the distances to events, not on the censored subjects.
        event_ranks = ranks[self.outcome.event[members]]
        step_functions = []
        for knot_rank in knot_ranks:
            bandwidth = _select_bandwidth(np.abs(event_ranks - knot_rank))
            step_functions.append(
                self._estimate_step_function(
                    members, compute_epanechnikov_weights(ranks - knot_rank, bandwidth)
                )
            )
        return knots, step_functions

    def _estimate_step_function(
        self, members: IndexArray, kernel_weights: Float64Array
    ) -> _StepFunction:
        rows = members[kernel_weights > 0]
        outcome = self.outcome.select_subjects(rows)
        risk_sets = outcome.build_risk_sets(kernel_weights[kernel_weights > 0])
        increments = [np.r_[0, compute_hazard_increments(risk_sets, eta[rows])] for eta in self.eta]
        return _StepFunction(outcome.time[risk_sets.event_subjects], np.cumsum(increments, axis=1))
