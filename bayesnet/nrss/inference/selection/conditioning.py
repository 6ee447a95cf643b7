"""Conditioning of predictors on correlated leads."""

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.nrss.design import EdgeData

MAX_JOINT_LEAD_FRACTION = 0.2  # of the degrees of freedom; more leads are not all conditioned on
MIN_CONDITIONAL_NORM = 0.05  # of a unit-norm predictor; less is treated as collinear
LEAD_RANK_TOLERANCE = 1e-5  # of a singular value of the lead predictors, relative to the largest


def normalize_rows(rows: Float64Array) -> Float64Array:
    """Scale each row to unit norm. A row of zeros is unchanged."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)


def find_linked_pairs(edge_data: EdgeData, correlation: NDArray) -> BoolArray:
    """Return where `correlation` exceeds the maximum expected among independent predictors."""
    null_maximum = (
        2 * np.log(10 * edge_data.predictors.variant_count) / edge_data.degrees_of_freedom
    )
    return correlation**2 > min(null_maximum, 0.8)


def condition_on_leads(x: NDArray, lead_x: Float64Array, is_conditioned_on: BoolArray) -> NDArray:
    """Project leads out of each unit-norm row of `x`, and rescale it; a collinear row becomes 0.

    Args:
        x: Shape (predictor_count, subject_count).
        lead_x: Shape (lead_count, subject_count).
        is_conditioned_on: The leads to condition on, shape (predictor_count, lead_count).
    """
    x = x.copy()
    for row in np.flatnonzero(is_conditioned_on.any(axis=1)):
        leads = lead_x[is_conditioned_on[row]].T
        remainder = x[row] - leads @ np.linalg.lstsq(leads, x[row], rcond=LEAD_RANK_TOLERANCE)[0]
        norm = np.linalg.norm(remainder)
        x[row] = remainder / norm if norm > MIN_CONDITIONAL_NORM else 0
    return x


def find_redundant_combinations(
    edge_data: EdgeData, lead_x: Float64Array, dosage_sd: Float64Array
) -> Float64Array:
    """Return orthonormal combinations of the leads' dosages that are 0 for all subjects, as rows.

    A complete set of indicators has one, with equal weights. With more leads than subjects some
    always exist, but the terms' shapes then identify the effects, and none is returned.

    Args:
        edge_data: The edges and predictors, in canonical order.
        lead_x: The model's x, shape (lead_count, subject_count).
        dosage_sd: The dosage per unit of x, shape (lead_count,).
    """
    if not 0 < len(lead_x) <= edge_data.degrees_of_freedom:
        return np.zeros((0, len(lead_x)))
    _, values, vectors = np.linalg.svd(lead_x.T, full_matrices=False)
    combinations = vectors[values < 1e-6 * values[0]]
    combinations *= (np.linalg.norm(combinations, axis=0) > 1e-4) / dosage_sd
    return np.linalg.solve(np.linalg.cholesky(combinations @ combinations.T), combinations)
