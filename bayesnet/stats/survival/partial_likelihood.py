"""The Cox partial likelihood, with ties, delayed entry, strata and weights, in linear time.

A block is a distinct event time of one stratum. The blocks of all strata are numbered from 1, and 0
denotes no block. A subject is at risk in the blocks after `RiskSets.entry_block`, up to and
including `RiskSets.exit_block`.
"""

from typing import NamedTuple

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel

MIN_LOG_RISK = -300.0  # relative to the largest; keeps every risk set's total positive

_likelihood_kernel = compile_kernel(error_model="numpy", fastmath={"reassoc", "contract"})


class RiskSets(NamedTuple):
    """Risk sets, case weights and tie corrections.

    Attributes:
        weight: Case weights, shape (subject_count,). A subject of weight 0 is ignored.
        entry_block: The last block of each subject's stratum at or before the entry time, or 0 if
            there is none, shape (subject_count,).
        exit_block: The corresponding block for the exit time, shape (subject_count,).
        starts_stratum: Whether each block is the first of its stratum, shape (block_count + 2,).
            Entries 0 and block_count + 1 are True sentinels.
        event_subjects: The subject index of each event, in block order, shape (event_count,).
        tie_fraction: The fraction of the tied events that Efron's correction removes from each
            event's risk set, shape (event_count,).
        mean_weight: The mean weight of the events in each event's block, shape (event_count,).
    """

    weight: Float64Array
    entry_block: IndexArray
    exit_block: IndexArray
    starts_stratum: BoolArray
    event_subjects: IndexArray
    tie_fraction: Float64Array
    mean_weight: Float64Array


@compile_kernel()
def build_risk_sets(
    keys: IndexArray,
    orders: IndexArray,
    distinct_time_count: int,
    event: BoolArray,
    weight: Float64Array,
    uses_efron_ties: bool,
) -> RiskSets:
    """Number the blocks, and find each subject's entry and exit blocks.

    Args:
        keys: Entry and exit times encoded as stratum × `distinct_time_count` + rank, shape
            (2, subject_count).
        orders: The indices that sort each row of `keys`, shape (2, subject_count).
        distinct_time_count: The number of distinct times.
        event: Whether each event was observed, shape (subject_count,).
        weight: Case weights, shape (subject_count,).
        uses_efron_ties: Whether tied events get Efron's correction, or else Breslow's.
    """
    event_subjects = np.empty(event.size, np.intp)
    block_keys = np.full(event.size + 1, -distinct_time_count)
    starts_stratum = np.ones(event.size + 2, np.bool_)
    event_count = 0
    block_count = 0
    for i in orders[1]:
        if event[i] and weight[i] > 0:
            event_subjects[event_count] = i
            event_count += 1
            if keys[1, i] != block_keys[block_count]:
                previous_stratum = block_keys[block_count] // distinct_time_count
                starts_stratum[block_count + 1] = (
                    keys[1, i] // distinct_time_count != previous_stratum
                )
                block_keys[block_count + 1] = keys[1, i]
                block_count += 1
    event_subjects = event_subjects[:event_count]

    blocks = np.zeros(keys.shape, np.intp)
    for side in range(2):
        block = 0
        for i in orders[side]:
            while block < block_count and block_keys[block + 1] <= keys[side, i]:
                block += 1
            if block_keys[block] // distinct_time_count == keys[side, i] // distinct_time_count:
                blocks[side, i] = block

    exit_blocks = blocks[1]
    tied_counts = np.zeros(block_count + 1)
    tied_weights = np.zeros(block_count + 1)
    tie_fraction = np.empty(event_count)
    mean_weight = np.empty(event_count)
    for e, i in enumerate(event_subjects):
        tie_fraction[e] = tied_counts[exit_blocks[i]] if uses_efron_ties else 0.0
        tied_counts[exit_blocks[i]] += 1
        tied_weights[exit_blocks[i]] += weight[i]
    for e, i in enumerate(event_subjects):
        tie_fraction[e] = tie_fraction[e] / tied_counts[exit_blocks[i]]
        mean_weight[e] = tied_weights[exit_blocks[i]] / tied_counts[exit_blocks[i]]
    return RiskSets(
        weight,
        blocks[0],
        exit_blocks,
        starts_stratum[: block_count + 2],
        event_subjects,
        tie_fraction,
        mean_weight,
    )


@_likelihood_kernel
def _compute_risk_totals(
    risk_sets: RiskSets, eta: Float64Array
) -> tuple[Float64Array, Float64Array, float]:
    """Compute the denominators of the partial likelihood at the linear predictor `eta`.

    Returns:
        Each subject's weighted relative hazard, shape (subject_count,), and each event's risk set
        total, shape (event_count,), both divided by exp(max_eta); and `max_eta`.
    """
    max_eta = -np.inf
    for i in range(eta.size):
        if risk_sets.weight[i] > 0:
            max_eta = max(max_eta, eta[i])
    block_count = risk_sets.starts_stratum.size - 2
    risk = np.zeros(eta.size)
    at_risk = np.zeros(block_count + 1)
    tied_risk = np.zeros(block_count + 1)
    for i in range(eta.size):
        if risk_sets.weight[i] > 0 and risk_sets.exit_block[i] != risk_sets.entry_block[i]:
            risk[i] = risk_sets.weight[i] * np.exp(max(eta[i] - max_eta, MIN_LOG_RISK))
            at_risk[risk_sets.exit_block[i]] += risk[i]
            at_risk[risk_sets.entry_block[i]] -= risk[i]
    for k in range(block_count - 1, 0, -1):
        if not risk_sets.starts_stratum[k + 1]:
            at_risk[k] += at_risk[k + 1]
    for i in risk_sets.event_subjects:
        tied_risk[risk_sets.exit_block[i]] += risk[i]
    totals = np.empty(risk_sets.event_subjects.size)
    for e, i in enumerate(risk_sets.event_subjects):
        k = risk_sets.exit_block[i]
        # Rounding can make the cumulative sum `at_risk` less than `tied_risk`.
        totals[e] = max(at_risk[k], tied_risk[k]) - risk_sets.tie_fraction[e] * tied_risk[k]
    return risk, totals, max_eta


@_likelihood_kernel
def compute_log_partial_likelihood(
    risk_sets: RiskSets, eta: Float64Array
) -> tuple[float, Float64Array]:
    """Compute the Cox log partial likelihood and its gradient with respect to `eta`.

    Args:
        risk_sets: Risk sets, case weights and tie corrections.
        eta: Linear predictor, shape (subject_count,).

    Returns:
        The log partial likelihood, and its gradient (the weighted martingale residuals),
        shape (subject_count,).
    """
    risk, totals, max_eta = _compute_risk_totals(risk_sets, eta)
    value = 0.0
    gradient = np.zeros(eta.size)
    hazard = np.zeros(risk_sets.starts_stratum.size)
    tie_correction = np.zeros(risk_sets.starts_stratum.size)
    for e, i in enumerate(risk_sets.event_subjects):
        log_risk = max(eta[i] - max_eta, MIN_LOG_RISK)
        value += risk_sets.weight[i] * log_risk - risk_sets.mean_weight[e] * np.log(totals[e])
        increment = risk_sets.mean_weight[e] / totals[e]
        hazard[risk_sets.exit_block[i]] += increment
        tie_correction[risk_sets.exit_block[i]] += increment * risk_sets.tie_fraction[e]
    for i in risk_sets.event_subjects:
        gradient[i] = risk_sets.weight[i] + risk[i] * tie_correction[risk_sets.exit_block[i]]
    for k in range(2, hazard.size):
        if not risk_sets.starts_stratum[k]:
            hazard[k] += hazard[k - 1]
    for i in range(eta.size):
        gradient[i] -= risk[i] * (
            hazard[risk_sets.exit_block[i]] - hazard[risk_sets.entry_block[i]]
        )
    return value, gradient


@compile_kernel()
def compute_log_partial_likelihoods(risk_sets: RiskSets, etas: Float64Array) -> Float64Array:
    """Compute the log partial likelihood of each of several linear predictors.

    Args:
        risk_sets: Risk sets, case weights and tie corrections.
        etas: Linear predictors, shape (point_count, subject_count).

    Returns:
        Shape (point_count,).
    """
    return np.array([compute_log_partial_likelihood(risk_sets, eta)[0] for eta in etas])


@compile_kernel(error_model="numpy")
def compute_hazard_increments(risk_sets: RiskSets, eta: Float64Array) -> Float64Array:
    """Compute the increments of the cumulative baseline hazard.

    Args:
        risk_sets: Risk sets, case weights and tie corrections.
        eta: Linear predictor, shape (subject_count,).

    Returns:
        The increment at each event, for a subject with eta = 0, shape (event_count,).
    """
    _, totals, max_eta = _compute_risk_totals(risk_sets, eta)
    return risk_sets.mean_weight / totals * np.exp(-max_eta)


@compile_kernel(error_model="numpy")
def compute_risk_set_means(
    risk_sets: RiskSets, eta: Float64Array, values: Float64Array
) -> Float64Array:
    """Average `values` over each event's risk set, weighted by the relative hazards.

    Args:
        risk_sets: Risk sets, case weights and tie corrections.
        eta: Linear predictor, shape (subject_count,).
        values: Shape (subject_count, column_count).

    Returns:
        Shape (event_count, column_count).
    """
    risk, totals, _ = _compute_risk_totals(risk_sets, eta)
    column_count = values.shape[1]
    sums = np.zeros((risk_sets.starts_stratum.size, column_count))
    means = np.empty((risk_sets.event_subjects.size, column_count))
    for i in np.flatnonzero(risk):
        _add_scaled(sums[risk_sets.exit_block[i]], risk[i], values[i])
        if risk_sets.entry_block[i]:
            _add_scaled(sums[risk_sets.entry_block[i]], -risk[i], values[i])
    for k in range(risk_sets.starts_stratum.size - 3, 0, -1):
        if not risk_sets.starts_stratum[k + 1]:
            _add_scaled(sums[k], 1.0, sums[k + 1])
    tied_sums = np.zeros(column_count)
    for e, i in enumerate(risk_sets.event_subjects):
        starts_tie = (
            e + 1 < risk_sets.tie_fraction.size
            and risk_sets.tie_fraction[e] == 0
            and risk_sets.tie_fraction[e + 1] > 0
        )
        if starts_tie:
            tied_sums[:] = 0
            for j in risk_sets.event_subjects[e:]:
                if risk_sets.exit_block[j] != risk_sets.exit_block[i]:
                    break
                _add_scaled(tied_sums, risk[j], values[j])
        block_sums = sums[risk_sets.exit_block[i]]
        tie_fraction = risk_sets.tie_fraction[e]
        inverse_total = 1 / totals[e]
        for column in range(column_count):
            means[e, column] = (
                block_sums[column] - tie_fraction * tied_sums[column]
            ) * inverse_total
    return means


@compile_kernel(error_model="numpy")
def compute_information(
    risk_sets: RiskSets, eta: Float64Array, eta_gradient: Float64Array, values: Float64Array
) -> Float64Array:
    """Compute the observed information of the coefficients of `values`.

    Args:
        risk_sets: Risk sets, case weights and tie corrections.
        eta: Linear predictor, shape (subject_count,).
        eta_gradient: The gradient of the log partial likelihood at `eta`, shape (subject_count,).
        values: Predictors, shape (subject_count, column_count).

    Returns:
        The negative Hessian of the log partial likelihood, shape (column_count, column_count).
    """
    expected_events = -eta_gradient
    for i in risk_sets.event_subjects:
        expected_events[i] += risk_sets.weight[i]
    means = compute_risk_set_means(risk_sets, eta, values)
    means *= np.sqrt(risk_sets.mean_weight).reshape(-1, 1)
    scaled = values * np.sqrt(np.maximum(expected_events, 0)).reshape(-1, 1)
    return scaled.T @ scaled - means.T @ means


@compile_kernel(inline="always")
def _add_scaled(target: Float64Array, factor: float, source: Float64Array) -> None:
    """Add `factor` × `source` to the vector `target`, in place."""
    for column in range(target.size):
        target[column] += factor * source[column]
