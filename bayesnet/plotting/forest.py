"""Forest plots of estimates and their intervals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesnet.plotting.style import DARK, LIGHT, LITERAL_TEXT_OPTIONS, ensure_axes, truncate_label

MAX_ROW_COUNT = 70


def compute_forest_height(row_count: int) -> float:
    """Return the height in inches at which `row_count` labels do not overlap."""
    return 1.2 + 0.13 * min(row_count, MAX_ROW_COUNT)


def draw_forest(table: pd.DataFrame, axis_label: str, ax: Axes | None = None) -> Axes:
    """Draw a forest plot, and return the axes.

    Args:
        table: `estimate, lower, upper` by name. The bounds may be NaN. Only the `MAX_ROW_COUNT`
            rows with the largest ratio of estimate to interval width are drawn.
        axis_label: The quantity or unit of the estimates.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (7, compute_forest_height(len(table))))
    estimate, lower, upper = (table[name] for name in ("estimate", "lower", "upper"))
    signal_to_noise = (estimate / (upper - lower)).fillna(estimate).abs()
    displayed = table.loc[signal_to_noise.nlargest(MAX_ROW_COUNT).index].sort_values("estimate")
    rows = np.arange(len(displayed))
    excludes_zero = ~(displayed["lower"] * displayed["upper"] <= 0)
    ax.axvline(0, color="0.5", lw=0.8)
    ax.hlines(
        rows,
        displayed["lower"],
        displayed["upper"],
        list(np.where(excludes_zero, DARK, LIGHT)),
        lw=1.3,
    )
    face_colors = list(np.where(excludes_zero & (displayed["estimate"] != 0), DARK, "white"))
    ax.scatter(displayed["estimate"], rows, s=16, c=face_colors, edgecolors=DARK, lw=0.8, zorder=3)
    ax.set_yticks(
        rows, [truncate_label(name, 40) for name in displayed.index], size=7, **LITERAL_TEXT_OPTIONS
    )
    ax.set_ylim(-1, len(displayed))
    ax.set_xlabel(axis_label, **LITERAL_TEXT_OPTIONS)
    if len(displayed) < len(table):
        ax.set_title(f"The clearest {len(displayed)} of {len(table):,}", size=9)
    return ax
