"""Posterior summaries, and the default interval probability and significance level."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

INTERVAL_PROBABILITY = 0.95  # of every interval
SIGNIFICANCE_LEVEL = 0.05  # of every test
# The half-width of a normal distribution's interval, in standard deviations.
NORMAL_QUANTILE = float(ndtri((1 + INTERVAL_PROBABILITY) / 2))


def summarise(draws: np.ndarray, discrete: bool = False) -> pd.DataFrame:
    """Summarize draws by their mean, equal-tailed interval and standard deviation.

    Args:
        draws: Shape (..., draw_count, quantity_count). The leading axes are pooled.
        discrete: Use the nearest draws as the interval's bounds, without interpolation.

    Returns:
        `estimate, lower, upper, sd`, with a row per quantity.
    """
    rows = np.sort(draws.reshape(math.prod(draws.shape[:-1]), -1).T.copy())
    tails = [(1 - INTERVAL_PROBABILITY) / 2, (1 + INTERVAL_PROBABILITY) / 2]
    lower, upper = np.quantile(rows, tails, axis=1, method="nearest" if discrete else "linear")
    return pd.DataFrame(
        {"estimate": rows.mean(axis=1), "lower": lower, "upper": upper, "sd": rows.std(axis=1)}
    )


def compute_sd_from_interval(table: pd.DataFrame) -> pd.Series:
    """Return the SD of the normal distribution with the `lower` and `upper` of each row."""
    return (table["upper"] - table["lower"]) / (2 * NORMAL_QUANTILE)
