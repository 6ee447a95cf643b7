"""Glass-brain views, by nilearn."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bayesnet.plotting.style import (
    DIVERGING_COLORMAP,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    make_color_scale,
    truncate_label,
)
from bayesnet.runtime.dependencies import import_optional
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices

MAX_EDGE_COUNT = 150
FIGURE_SIZE = (10, 3.9)


def is_available() -> bool:
    """Return whether the optional dependency nilearn is installed."""
    return find_spec("nilearn") is not None


def draw_glass_brain(
    values: pd.DataFrame | pd.Series,
    coordinates: NDArray,
    title: str,
    colorbar_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw values on edges as lines, or values on nodes as markers, and return the axes.

    Args:
        values: Shape (node_count, node_count) or (node_count,).
        coordinates: MNI coordinates, shape (node_count, 3).
        title: The title of the axes.
        colorbar_label: The quantity or unit of `values`.
        ax: The axes to draw on, or None for a new figure.
    """
    plotting = import_optional("nilearn.plotting", "brain")
    ax = ensure_axes(ax, FIGURE_SIZE)
    numbers = np.nan_to_num(values.to_numpy())
    color_scale = make_color_scale(numbers)
    max_magnitude = color_scale.get_clim()[1]
    ax.set_axis_off()
    views = plotting.plot_glass_brain(
        None, figure=ax.figure, axes=ax.inset_axes((0, 0.16, 1, 0.84))
    )
    if numbers.ndim == 1:
        sizes = 8 + 70 * np.abs(numbers) / max_magnitude
        views.add_markers(
            coordinates, color_scale.to_rgba(numbers), sizes, edgecolors="0.4", linewidths=0.3
        )
    else:
        edges = convert_to_edges(numbers)
        edge_count = np.count_nonzero(edges)
        edges[np.argsort(-np.abs(edges), kind="stable")[MAX_EDGE_COUNT:]] = 0
        adjacency = convert_to_matrices(edges)
        is_connected = adjacency.any(axis=0)
        if edge_count > MAX_EDGE_COUNT:
            title = (
                f"{truncate_label(title, 40)} (largest {MAX_EDGE_COUNT} of {edge_count:,} edges)"
            )
        if edge_count:
            style = {
                "edge_cmap": DIVERGING_COLORMAP,
                "edge_vmin": -max_magnitude,
                "edge_vmax": max_magnitude,
            }
            views.add_graph(
                adjacency[is_connected][:, is_connected],
                coordinates[is_connected],
                "0.2",
                10,
                **style,
                edge_kwargs={"linewidth": 1.2},
            )
    ax.set_title(truncate_label(title, 80), **LITERAL_TEXT_OPTIONS)
    colorbar = ax.figure.colorbar(
        color_scale, ax.inset_axes((0.38, 0.11, 0.24, 0.025)), orientation="horizontal"
    )
    colorbar.set_label(truncate_label(colorbar_label, 70), size=8, **LITERAL_TEXT_OPTIONS)
    colorbar.locator = MaxNLocator(3, symmetric=True)
    colorbar.ax.tick_params(labelsize=7)
    return ax
