"""Concordance, calibration, the test of proportional hazards, and trial sizes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.splines import assign_bands, compute_doubled_ranks
from bayesnet.stats.survival.outcome import Outcome
from bayesnet.stats.survival.partial_likelihood import compute_risk_set_means


def compute_concordance(outcome: Outcome, eta: Float64Array) -> float:
    """Compute Harrell's C within strata.

    Args:
        outcome: The observed outcomes.
        eta: Log relative hazards, shape (subject_count,).

    Returns:
        The weighted fraction of pairs of an event and a subject still at risk in which the event
        has the larger `eta`; NaN if there is no such pair.
    """
    entry_keys, exit_keys, _ = outcome.time_keys
    # The order at tied times: events exit, events are compared, censored subjects exit, entries.
    keys = np.r_[
        4 * exit_keys + np.where(outcome.event, 0, 2),
        4 * exit_keys[outcome.event] + 1,
        4 * entry_keys + 3,
    ]
    subject_indices = np.r_[np.arange(eta.size), np.flatnonzero(outcome.event), np.arange(eta.size)]
    change = np.repeat([-1, 0, 1], [eta.size, outcome.event_count, eta.size])
    order = np.argsort(keys)
    ranks = np.unique(eta, return_inverse=True)[1] + 1
    concordant_weight, pair_weight = _count_pairs(
        ranks[subject_indices[order]], outcome.weight[subject_indices[order]], change[order]
    )
    return concordant_weight / pair_weight if pair_weight > 1e-9 else np.nan


@compile_kernel()
def _count_pairs(rank: IndexArray, weight: Float64Array, change: NDArray) -> tuple[float, float]:
    """Count concordant pairs, with the risk set stored in a Fenwick tree over the ranks of eta.

    Args:
        rank: The subject's rank, from 1, in each operation, shape (operation_count,).
        weight: The subject's weight, shape (operation_count,).
        change: 1 to enter the risk set, -1 to exit it, or 0 to compare an event with it, shape
            (operation_count,).

    Returns:
        The total weights of the concordant pairs and of all pairs.
    """
    tree = np.zeros(rank.max() + 1)
    at_risk = 0.0
    concordant_weight = 0.0
    pair_weight = 0.0
    for k in range(rank.size):
        if change[k]:
            at_risk += change[k] * weight[k]
            node = rank[k]
            while node < tree.size:
                tree[node] += change[k] * weight[k]
                node += node & -node
            continue
        pair_weight += weight[k] * at_risk
        for node in (rank[k] - 1, rank[k]):  # a tie counts half
            while node > 0:
                concordant_weight += weight[k] * tree[node] / 2
                node -= node & -node
    return concordant_weight, pair_weight


def compute_calibration(
    outcome: Outcome,
    risk: Float64Array,
    horizon: float,
    group_count: int,
    interval_probability: float,
) -> pd.DataFrame:
    """Compare predicted risks with Kaplan-Meier estimates, by quantile group of the prediction.

    Args:
        outcome: The observed outcomes.
        risk: Predicted probabilities of an event within `horizon`, shape (subject_count,).
        horizon: The length of follow-up after entry.
        group_count: The number of groups. Equal risks share a group, so there may be fewer.
        interval_probability: The coverage of the interval from `lower` to `upper`.

    Returns:
        By `group`: `people, events, predicted, observed, lower, upper`. The last three are NaN if
        the group's follow-up ends before `horizon`.
    """
    rows = {}
    groups = assign_bands(risk, group_count)
    follow_up = outcome.time - outcome.entry
    for number, group in enumerate(np.unique(groups), start=1):
        mask = groups == group
        time = follow_up[mask]
        weight = outcome.weight[mask]
        event = outcome.event[mask] & (time <= horizon)
        observed, lower, upper = _estimate_risk(time, event, weight, interval_probability)
        if time.max() < horizon and observed < 1:
            observed = lower = upper = np.nan
        rows[number] = {
            "people": mask.sum(),
            "events": event.sum(),
            "predicted": np.average(risk[mask], weights=weight),
            "observed": observed,
            "lower": lower,
            "upper": upper,
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("group")


def _estimate_risk(
    time: Float64Array, event: BoolArray, weight: Float64Array, interval_probability: float
) -> tuple[float, float, float]:
    """Return the Kaplan-Meier risk after the last event, and Greenwood's log-log limits.

    The limits are NaN if the risk is 0 or 1.
    """
    time_indices = np.unique(time, return_inverse=True)[1]
    events = np.bincount(time_indices, weight * event)
    at_risk = np.cumsum(np.bincount(time_indices, weight)[::-1])[::-1]
    survival = np.prod(np.maximum(1 - events / at_risk, 0))
    if not 0 < survival < 1:
        return 1 - survival, np.nan, np.nan
    events, at_risk = events[events > 0], at_risk[events > 0]
    standard_error = np.sqrt((events / at_risk / (at_risk - events)).sum()) / -np.log(survival)
    half_width = ndtri((1 + interval_probability) / 2) * standard_error
    lower, upper = 1 - survival ** np.exp(half_width * np.array([-1, 1]))
    return 1 - survival, lower, upper


def compute_schoenfeld_test(
    outcome: Outcome, eta: Float64Array, x: Float64Array
) -> dict[str, float]:
    """Run Grambsch and Therneau's score test that an effect changes with the rank of time.

    Args:
        outcome: The observed outcomes.
        eta: The fitted log relative hazards, shape (subject_count,).
        x: The tested predictor, shape (subject_count,).

    Returns:
        `events`, `z` and `p_value`. The last two are NaN with fewer than 3 events, or if the
        score has no variance.
    """
    risk_sets = outcome.build_risk_sets()
    result = {"events": risk_sets.event_subjects.size, "z": np.nan, "p_value": np.nan}
    if risk_sets.event_subjects.size < 3 or np.ptp(x) < 1e-9:
        return result
    x = (x - x.mean()) / x.std()
    mean, mean_square = compute_risk_set_means(risk_sets, eta, np.column_stack([x, x**2])).T
    variance = risk_sets.mean_weight * (mean_square - mean**2)
    residual = (
        risk_sets.weight[risk_sets.event_subjects] * x[risk_sets.event_subjects]
        - risk_sets.mean_weight * mean
    )
    rank = compute_doubled_ranks(outcome.time[risk_sets.event_subjects], outcome.time).astype(float)
    if variance.sum() > 1e-9:
        rank = rank - variance @ rank / variance.sum()
        score_variance = variance @ rank**2
        if score_variance > 1e-9:
            z = residual @ rank / np.sqrt(score_variance)
            result |= {"z": z, "p_value": chdtrc(1, z**2)}
    return result


def compute_trial_size(
    survival: Float64Array,
    weight: Float64Array,
    hazard_ratio: float,
    power: float,
    significance_level: float,
) -> tuple[float, float]:
    """Compute the size of a trial with two equal arms, by Schoenfeld's formula.

    Args:
        survival: Untreated survival probabilities at the end of the trial, shape (subject_count,).
        weight: The subjects' weights, shape (subject_count,).
        hazard_ratio: The treatment effect.
        power: The required power.
        significance_level: The level of the two-sided test.

    Returns:
        The required event count, and the subject count that is expected to produce it.
    """
    event_count = (
        4 * (ndtri(1 - significance_level / 2) + ndtri(power)) ** 2 / np.log(hazard_ratio) ** 2
    )
    event_probability = 1 - np.average(survival + survival**hazard_ratio, weights=weight) / 2
    subject_count = (
        float(np.ceil(event_count / event_probability)) if event_probability > 0 else np.inf
    )
    return float(np.ceil(event_count)), subject_count
