"""Multiple-testing adjustments, combined p-values, and rank-based normal scores."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array

# The upper limit keeps one p-value near 1 from canceling the evidence of all the others.
MAX_CAUCHY_P_VALUE = 0.99
MIN_CAUCHY_P_VALUE = 1e-300
BLOM_OFFSET = 0.375


def compute_q_values(p_values: Float64Array, test_count: int | None = None) -> Float64Array:
    """Compute Benjamini-Hochberg adjusted p-values, in the order of `p_values`.

    Args:
        p_values: The smallest p-values of a family of tests, shape (count,).
        test_count: The size of the family, if larger p-values were omitted.

    Returns:
        The q-values, shape (count,).
    """
    order = np.argsort(p_values, kind="stable")
    scaled = p_values[order] * (test_count or order.size) / np.arange(1, order.size + 1)
    q_values = np.empty(order.size)
    q_values[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=1)
    return q_values


def combine_simes(p_values: Float64Array) -> float:
    """Combine p-values by Simes's (1986) rule, which is valid under positive dependence.

    Args:
        p_values: Shape (count,).

    Returns:
        The p-value of the hypothesis that every null hypothesis is true.
    """
    return float(compute_q_values(p_values).min())


def combine_cauchy(p_values: NDArray) -> float:
    """Combine p-values by the Cauchy test (Liu and Xie 2020), whose tail allows any correlation.

    Args:
        p_values: Shape (count,).

    Returns:
        The p-value of the hypothesis that every null hypothesis is true.
    """
    return float(compute_cauchy_p_value(np.mean(compute_cauchy_statistic(p_values))))


def compute_cauchy_statistic(p_value: Any) -> Any:
    """Compute the standard Cauchy quantile with upper tail `p_value`, a scalar or an array.

    This function and its inverse use only ufuncs, so `compile_kernel` can compile them.
    """
    clipped = np.minimum(np.maximum(p_value, MIN_CAUCHY_P_VALUE), MAX_CAUCHY_P_VALUE)
    return 1 / np.tan(np.pi * clipped)


def compute_cauchy_p_value(statistic: Any) -> Any:
    """Compute the standard Cauchy upper tail at `statistic`, a scalar or an array."""
    return np.arctan2(1.0, statistic) / np.pi


def compute_normal_scores(values: NDArray, offset: float = BLOM_OFFSET) -> Float64Array:
    """Replace each value with the normal quantile of its rank in its column.

    Args:
        values: Shape (count,) or (count, column_count). Ties share their mean rank.
        offset: Rank r of n has the probability (r - offset) / (n + 1 - 2 * offset).

    Returns:
        Scores with the shape of `values`, and NaN where `values` is NaN.
    """
    from scipy.special import ndtri  # slow to import, and file readers import this module

    ranks = pd.DataFrame(values).rank().to_numpy().reshape(values.shape)
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    return ndtri((ranks - offset) / (counts + 1 - 2 * offset))
