"""Figures of signed values on the edges or the nodes."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from bayesnet.plotting.style import (
    DIVERGING_COLORMAP,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    make_color_scale,
    truncate_label,
)
from bayesnet.stats.graphs import convert_to_edges, get_edge_endpoints

MAX_ARC_COUNT = 250
LABEL_FONT_SIZE = 7
MAX_TICK_LABELS = 35  # on each axis of a heat map


def draw_heat_map(
    values: pd.DataFrame,
    title: str,
    colorbar_label: str,
    ax: Axes | None = None,
    is_effect: bool = True,
) -> Axes:
    """Draw a heat map, and return the axes.

    Args:
        values: Shape (node_count, node_count).
        title: The title of the axes.
        colorbar_label: The quantity or unit of `values`.
        ax: The axes to draw on, or None for a new figure.
        is_effect: Center the colors on zero, and omit the nodes whose values are all zero.
    """
    ax = ensure_axes(ax, (6.5, 5.5))
    color_scale = make_color_scale(values, is_effect)
    has_nonzero = values.to_numpy().any(axis=1)
    displayed = values.loc[has_nonzero, has_nonzero] if is_effect and has_nonzero.any() else values
    image = ax.imshow(
        displayed, color_scale.cmap, clim=color_scale.get_clim(), interpolation="nearest"
    )
    ticks = np.arange(0, len(displayed), math.ceil(len(displayed) / MAX_TICK_LABELS))
    names = [truncate_label(name) for name in displayed.index[ticks]]
    ax.set_xticks(ticks, names, rotation=90, size=7, **LITERAL_TEXT_OPTIONS)
    ax.set_yticks(ticks, names, size=7, **LITERAL_TEXT_OPTIONS)
    ax.set_title(truncate_label(title, 50), **LITERAL_TEXT_OPTIONS)
    colorbar = ax.figure.colorbar(image, ax=ax, shrink=0.7)
    colorbar.set_label(colorbar_label, **LITERAL_TEXT_OPTIONS)
    return ax


def draw_edge_circle(
    values: pd.DataFrame,
    title: str,
    colorbar_label: str,
    ax: Axes | None = None,
    is_effect: bool = True,
    tie_breakers: np.ndarray | None = None,
) -> Axes:
    """Draw the largest edges as arcs between the nodes on a circle, and return the axes.

    Args:
        values: Shape (node_count, node_count). The nodes are drawn in this order.
        title: The title of the axes.
        colorbar_label: The quantity or unit of `values`.
        ax: The axes to draw on, or None for a new figure.
        is_effect: Center the colors on zero.
        tie_breakers: Ranks equal edges, shape (edge_count,). By default random, because ranking
            by index would favor a few nodes.
    """
    ax = ensure_axes(ax, (6.5, 6.5))
    node_count = len(values)
    edges = convert_to_edges(values.to_numpy())
    nonzero_count = int(np.count_nonzero(edges))
    points = _compute_circle_points(node_count)
    if tie_breakers is None:
        tie_breakers = np.random.default_rng(0).random(edges.size)
    arc_count = min(nonzero_count, MAX_ARC_COUNT)
    drawn = np.lexsort((tie_breakers, np.abs(edges)))[edges.size - arc_count :]
    first, second = (endpoint[drawn] for endpoint in get_edge_endpoints(node_count))
    color_scale = make_color_scale(edges, is_effect)
    widths = 0.4 + 1.6 * np.abs(edges[drawn]) / (np.abs(edges).max() or 1)
    _draw_arcs(
        ax, points[first], points[second], colors=color_scale.to_rgba(edges[drawn]), lw=widths
    )
    strength = np.bincount(np.r_[first, second], np.tile(np.abs(edges[drawn]), 2), node_count)
    node_colors = np.where(strength > 0, "0.1", "0.75")
    ax.scatter(
        points[:, 0], points[:, 1], s=min(14, 900 / node_count), c=list(node_colors), lw=0, zorder=3
    )
    title = truncate_label(title, 30)
    if nonzero_count > MAX_ARC_COUNT:
        title += f" (largest {MAX_ARC_COUNT} of {nonzero_count:,} edges)"
    return _label_circle(ax, values.index, strength, title, color_scale, colorbar_label)


def draw_node_circle(
    values: pd.Series,
    is_labeled: pd.Series,
    edges: pd.DataFrame,
    title: str,
    colorbar_label: str,
    ax: Axes | None = None,
    max_magnitude: float | None = None,
) -> Axes:
    """Draw a value per node as its size and color, on a circle, and return the axes.

    Args:
        values: By node name.
        is_labeled: The mask of the nodes to label. Edges between two of them are darker.
        edges: `source, target, weight`. Negative edges are dotted.
        title: The title of the axes.
        colorbar_label: The quantity or unit of `values`.
        ax: The axes to draw on, or None for a new figure.
        max_magnitude: The limit of the color scale. By default, the largest absolute value.
    """
    ax = ensure_axes(ax, (6.5, 6.5))
    points = _compute_circle_points(len(values))
    magnitudes = values.abs().to_numpy()
    first, second = (values.index.get_indexer(edges[endpoint]) for endpoint in ("source", "target"))
    joins_labeled = is_labeled.to_numpy()[first] & is_labeled.to_numpy()[second]
    weight = edges["weight"].to_numpy()
    drawn = np.lexsort((np.abs(weight), joins_labeled))[-MAX_ARC_COUNT:]
    edge_colors = list(np.where(joins_labeled[drawn], "0.4", "0.88"))
    styles = list(np.where(weight[drawn] < 0, "dotted", "solid")) or "solid"
    _draw_arcs(
        ax,
        points[first[drawn]],
        points[second[drawn]],
        colors=edge_colors,
        lw=0.5,
        linestyles=styles,
    )
    max_magnitude = max_magnitude or magnitudes.max() or 1.0
    color_scale = ScalarMappable(Normalize(-max_magnitude, max_magnitude), DIVERGING_COLORMAP)
    areas = min(130, 16000 / len(values)) * (0.06 + 0.94 * magnitudes / max_magnitude)
    node_colors = color_scale.to_rgba(values)
    ax.scatter(
        points[:, 0], points[:, 1], s=areas, c=node_colors, edgecolors="0.4", lw=0.3, zorder=3
    )
    title_suffix = f"{MAX_ARC_COUNT} of {len(edges):,} edges" if len(edges) > MAX_ARC_COUNT else ""
    title = "; ".join(filter(None, [truncate_label(title, 30), title_suffix]))
    return _label_circle(
        ax, values.index, magnitudes * is_labeled.to_numpy(), title, color_scale, colorbar_label
    )


def _compute_circle_points(node_count: int) -> np.ndarray:
    angle = np.pi / 2 + 2 * np.pi * (np.arange(node_count) + 0.5) / node_count  # left half first
    return np.column_stack([np.cos(angle), np.sin(angle)])


def _draw_arcs(ax: Axes, start: np.ndarray, stop: np.ndarray, **style: Any) -> None:
    """Draw quadratic Bézier curves from `start` to `stop`, each of shape (arc_count, 2)."""
    t = np.linspace(0, 1, 30)[None, :, None]
    start, stop = start[:, None], stop[:, None]
    arcs = (1 - t) ** 2 * start + 2 * t * (1 - t) * 0.2 * (start + stop) + t**2 * stop
    ax.add_collection(LineCollection(list(arcs), **style))


def _label_circle(
    ax: Axes,
    nodes: pd.Index,
    strength: np.ndarray,
    title: str,
    color_scale: ScalarMappable,
    colorbar_label: str,
) -> Axes:
    """Add the title, the color bar, and labels for the nodes with nonzero `strength`."""
    half_side = 36 * min(ax.bbox.size) / ax.figure.dpi  # in points, like the labels
    labels = {
        k: _truncate_to_width(nodes[k], half_side / 2) for k in np.flatnonzero(strength).tolist()
    }
    radius = max(half_side - max([25, *map(_measure_text_width, labels.values())]), half_side / 2)
    points = _compute_circle_points(len(nodes))
    axis_limit = 1.08 * half_side / radius
    for node in _select_labeled_nodes(strength, 2 * np.pi * radius / (1.2 * LABEL_FONT_SIZE)):
        x, y = 1.06 * points[node]
        rotation_options = {
            "rotation": np.degrees(np.arctan2(y, x)) + 180 * (x < 0),
            "rotation_mode": "anchor",
        }
        alignment = "right" if x < 0 else "left"
        ax.text(
            x,
            y,
            labels[node],
            ha=alignment,
            va="center",
            size=LABEL_FONT_SIZE,
            **rotation_options,
            **LITERAL_TEXT_OPTIONS,
        )
    ax.set(xlim=(-axis_limit, axis_limit), ylim=(-axis_limit, axis_limit), aspect="equal")
    ax.set_axis_off()
    ax.set_title(title, **LITERAL_TEXT_OPTIONS)
    colorbar = ax.figure.colorbar(
        color_scale, ax.inset_axes((0.0, 0.05, 0.2, 0.015)), orientation="horizontal"
    )
    colorbar.set_label(colorbar_label, size=8, **LITERAL_TEXT_OPTIONS)
    colorbar.locator = MaxNLocator(3, symmetric=color_scale.get_clim()[0] < 0, integer=True)
    colorbar.ax.tick_params(labelsize=7)
    return ax


@lru_cache(4096)
def _measure_text_width(text: str) -> float:
    """Return the width of `text` as a label, in points."""
    font = FontProperties(size=LABEL_FONT_SIZE)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def _truncate_to_width(name: object, max_width: float) -> str:
    """Truncate `name` until it fits in `max_width` points, or to 8 characters."""
    candidates = (truncate_label(name, max_length) for max_length in range(28, 8, -2))
    return next(
        (text for text in candidates if _measure_text_width(text) <= max_width),
        truncate_label(name, 8),
    )


def _select_labeled_nodes(strength: np.ndarray, max_label_count: float) -> list[int]:
    """Select nodes in descending order of `strength`, skipping any whose label would overlap."""
    node_count = strength.size
    labeled: list[int] = []
    for node in np.argsort(-strength)[: np.count_nonzero(strength)]:
        distances = np.abs(np.array(labeled) - node)
        if np.all(np.minimum(distances, node_count - distances) >= node_count / max_label_count):
            labeled.append(int(node))
    return labeled
