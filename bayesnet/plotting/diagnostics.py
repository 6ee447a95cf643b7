"""Figures that check and compare fits."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bayesnet.plotting.style import (
    ACCENT,
    DARK,
    LIGHT,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    hide_top_and_right_spines,
    truncate_label,
)


def draw_predictive_quantiles(
    probabilities: NDArray,
    observed: NDArray,
    simulated: pd.DataFrame,
    axis_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw observed quantiles on the band of simulated ones, and return the axes.

    Args:
        probabilities: The probabilities of the quantiles, shape (quantile_count,).
        observed: The observed quantiles, shape (quantile_count,).
        simulated: `lower, upper` of the simulated quantiles, with a row per probability.
        axis_label: The name of the variable.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (5.5, 3.6))
    ax.fill_between(
        100 * probabilities,
        simulated["lower"],
        simulated["upper"],
        color=LIGHT,
        lw=0,
        label="Simulated, 95%",
    )
    ax.plot(100 * probabilities, observed, "o", ms=4, color=ACCENT, label="Observed")
    ax.set_xlabel("Percentile")
    ax.set_ylabel(truncate_label(axis_label, 44), **LITERAL_TEXT_OPTIONS)
    ax.legend(frameon=False, fontsize=8, loc="upper left")
    hide_top_and_right_spines(ax)
    return ax


def draw_ranking(
    difference: pd.Series, standard_error: pd.Series, axis_label: str, ax: Axes | None = None
) -> Axes:
    """Draw each model's difference from the best, ± 2 standard errors, and return the axes.

    Args:
        difference: By model name, the best model first.
        standard_error: The standard error of each paired difference, in the same order.
        axis_label: The name of the score.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (7, compute_ranking_height(len(difference))))
    rows = -np.arange(len(difference))
    ax.axvline(0, color="0.5", lw=0.8)
    ax.errorbar(
        difference[1:], rows[1:], xerr=2 * standard_error[1:], fmt="o", color=DARK, capsize=3
    )
    ax.plot(0, 0, "D", color=ACCENT)
    ax.set_yticks(
        rows, [truncate_label(name, 36) for name in difference.index], **LITERAL_TEXT_OPTIONS
    )
    ax.set(xlabel=axis_label, ylim=(rows[-1] - 0.6, 0.6))
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))
    hide_top_and_right_spines(ax)
    return ax


def draw_box_plots(values: pd.DataFrame, axis_label: str, ax: Axes | None = None) -> Axes:
    """Draw a box per column of `values` on `ax`, top down, with `axis_label`. NaN is omitted."""
    box_count = values.shape[1]
    ax = ensure_axes(ax, (8, 1.5 + 0.17 * box_count))
    rows = -np.arange(box_count)
    ax.boxplot(
        [column.dropna() for _, column in values.items()],
        positions=rows,
        widths=0.6,
        orientation="horizontal",
        patch_artist=True,
        boxprops={"fc": LIGHT, "ec": DARK},
        medianprops={"color": ACCENT},
        flierprops={"marker": ".", "ms": 3, "mfc": DARK, "mew": 0},
    )
    ax.set_yticks(rows, values.columns, size=7 if box_count > 10 else 9, **LITERAL_TEXT_OPTIONS)
    ax.set_xlabel(axis_label, **LITERAL_TEXT_OPTIONS)
    hide_top_and_right_spines(ax)
    return ax


def compute_ranking_height(model_count: int) -> float:
    """Return the height in inches of a ranking of `model_count` models."""
    return 1.1 + 0.35 * model_count
