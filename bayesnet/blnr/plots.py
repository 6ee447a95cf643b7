"""The figures of BLNR."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesnet.array_types import Float64Array
from bayesnet.blnr.analysis.effects import (
    PairEffects,
    average_by_group,
    compute_comembership,
    expand_to_edges,
    rank_block_pairs,
    rank_selected_effects,
    select_pair_effects,
    summarize_effects_at,
    summarize_visit_effects,
)
from bayesnet.blnr.design.blocks import Partition, build_pair_index_matrix
from bayesnet.blnr.report_text import format_exposure_name
from bayesnet.blnr.schema import FitRecord
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.plotting import brain
from bayesnet.plotting.style import (
    ACCENT,
    DARK,
    DIVERGING_COLORMAP,
    GROUP_COLORS,
    LIGHT,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    hide_top_and_right_spines,
    make_color_scale,
    make_panel_row,
    truncate_label,
)
from bayesnet.stats.graphs import convert_to_matrices

CRITERION_TITLES = {
    "stability": "Adjusted Rand index between halves",
    "variance_explained": "Held-out variance explained",
    "bic": "BIC minus its minimum",
    "dic": "DIC minus its minimum",
}
MATRIX_TITLES = {
    "mean": "Mean weight",
    "sd": "SD between scans",
    "comembership": "Comembership probability",
}
LABEL_WIDTH_POINTS = 70
MIN_ARC_FRACTION = 0.03  # of the circle, so that the labels of small groups do not overlap
MAX_REPORTED_TRAJECTORIES = 3


def plot_block_effects(
    record: FitRecord, effects: pd.DataFrame, time: float | None, ax: Axes | None
) -> Axes:
    """Draw a heat map of the first term's effect, or of the exposure's effect at `time`.

    A dot marks a pair whose interval excludes zero. All visits share one color scale.

    Args:
        record: The stored fit.
        effects: The result of `summarize_effects`.
        time: The time of the exposure's effect, or None for the first term.
        ax: The axes, or None for a new figure.
    """
    ax = ensure_axes(ax, (5, 4.2))
    partition = record.partition
    if time is None:
        rows = effects[effects["term"] == record.terms[0]]
        title = f"Effect of {record.terms[0]}"
    else:
        rows = summarize_effects_at(record, time)
        title = f"{truncate_label(record.metadata.time_name)} = {time:.4g}"
    limit = pd.concat([rows, summarize_visit_effects(record)])["estimate"].abs().max() or 1
    pair_indices = build_pair_index_matrix(partition.block_count)
    image = ax.imshow(
        rows["estimate"].to_numpy()[pair_indices], DIVERGING_COLORMAP, Normalize(-limit, limit)
    )
    excludes_zero = ((rows["lower"] > 0) | (rows["upper"] < 0)).to_numpy()
    y, x = np.nonzero(excludes_zero[pair_indices])
    ax.plot(x, y, "o", ms=4, color="black", mec="white", mew=0.6)
    _set_block_ticks(ax, np.arange(partition.block_count), partition.names)
    ax.set_title(title, size=10, **LITERAL_TEXT_OPTIONS)
    ax.figure.colorbar(image, ax=ax, shrink=0.7).ax.tick_params(labelsize=7)
    return ax


def plot_effect_circle(
    record: FitRecord, effects: PairEffects, groups: pd.Series, ax: Axes | None
) -> Axes:
    """Draw `groups` of nodes as arcs, by size, and the mean effects between them as bands.

    Args:
        record: The stored fit.
        effects: The effect in each block pair.
        groups: Each node's block or network.
        ax: The axes, or None for a new figure.
    """
    means = average_by_group(expand_to_edges(record, effects.values), groups)
    ax = ensure_axes(ax, (5.5, 5))
    values = np.triu(means.fillna(0))
    sizes = groups.value_counts()[means.index]
    lengths = sizes.to_numpy().clip(MIN_ARC_FRACTION * sizes.sum())
    bounds = np.pi / 2 + 2 * np.pi * np.r_[0, lengths.cumsum()] / lengths.sum()
    angles, half_widths = (bounds[1:] + bounds[:-1]) / 2, np.diff(bounds) / 2
    rotate_labels = len(sizes) > 8 and max(len(str(name)) for name in sizes.index) > 2
    for name, angle, half_width in zip(sizes.index, angles, half_widths, strict=True):
        _draw_arc(ax, name, angle, half_width, rotate_labels)

    half_side_points = 36 * min(ax.bbox.size) / ax.figure.dpi
    radius = 1.14 / max(1 - LABEL_WIDTH_POINTS / half_side_points, 0.35)
    x_limit, y_limit = (radius, radius) if rotate_labels else (1.6, 1.3)
    ax.set(xlim=(-x_limit, x_limit), ylim=(-y_limit, y_limit), aspect="equal")
    ax.set_axis_off()
    title = truncate_label(effects.title, 40)
    if values.any():
        _draw_bands(ax, values, angles, half_widths)
    else:
        title += ": none selected"
    ax.set_title(title, size=10, **LITERAL_TEXT_OPTIONS)
    return ax


def plot_overlap(sizes: pd.Series, overlap: pd.DataFrame | None, ax: Axes | None) -> Axes:
    """Draw a bar per block. Its dark part is the overlap with the network that labels it.

    Args:
        sizes: The node count of each block.
        overlap: Shared node counts, shape (block_count, network_count), or None without networks.
        ax: The axes, or None for a new figure.
    """
    ax = ensure_axes(ax, (6, 1.1 + 0.28 * len(sizes)))
    rows = -np.arange(len(sizes))
    bars = ax.barh(rows, sizes, color=LIGHT)
    if overlap is not None:
        counts, networks = overlap.max(axis=1), overlap.idxmax(axis=1)
        ax.barh(rows, counts[sizes.index], color=DARK)
        labels = [
            f"{counts[block]} in {truncate_label(networks[block], 22)}" for block in sizes.index
        ]
        ax.bar_label(bars, labels, padding=3, size=8, **LITERAL_TEXT_OPTIONS)
    ax.set_yticks(
        rows, [truncate_label(block, 16) for block in sizes.index], size=8, **LITERAL_TEXT_OPTIONS
    )
    ax.set(xlabel="Nodes", ylabel="Block", xlim=(0, 1.4 * sizes.max()))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    hide_top_and_right_spines(ax)
    return ax


def plot_trajectories(record: FitRecord, pair: tuple, ax: Axes | None) -> Axes:
    """Draw a block pair's observed means with two standard errors, unadjusted for covariates.

    Args:
        record: The stored fit.
        pair: The names of the two blocks.
        ax: The axes, or None for a new figure.
    """
    ax = ensure_axes(ax, (5, 3.8))
    metadata, blocks = record.metadata, record.partition.names
    for block in pair:
        if block not in blocks:
            raise build_unknown_name_error("block", block, blocks)
    pair_index = build_pair_index_matrix(len(blocks))[*blocks.get_indexer(pair)]
    table = record.trajectories[record.trajectories["pair"] == pair_index]
    levels = metadata.exposure_levels
    has_time = bool(metadata.visit_times)
    for color, (exposure, group) in zip(GROUP_COLORS, table.groupby("exposure"), strict=False):
        label = truncate_label(levels[int(exposure)]) if levels else f"{exposure:.3g}"
        x = group["time"] if has_time else group["exposure"]
        ax.errorbar(
            x, group["mean"], 2 * group["se"], color=color, marker="o", capsize=2, label=label
        )
    if levels and not has_time:
        ax.set_xticks(
            [0, 1], [truncate_label(level, 20) for level in levels], **LITERAL_TEXT_OPTIONS
        )
        ax.set_xlim(-0.6, 1.6)
    elif has_time and metadata.exposure_name and len(table):
        legend = ax.legend(
            title=truncate_label(metadata.exposure_name),
            fontsize=8,
            title_fontsize=8,
            frameon=False,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**LITERAL_TEXT_OPTIONS)
    ax.set_xlabel(
        truncate_label(metadata.time_name if has_time else metadata.exposure_name),
        **LITERAL_TEXT_OPTIONS,
    )
    ax.set_ylabel("Mean weight" if metadata.published else "Mean weight minus edge intercepts")
    ax.set_title(
        f"Blocks {truncate_label(pair[0], 16)} and {truncate_label(pair[1], 16)}",
        size=10,
        **LITERAL_TEXT_OPTIONS,
    )
    hide_top_and_right_spines(ax)
    return ax


def plot_sorted_matrix(record: FitRecord, statistic: str, ax: Axes | None) -> Axes:
    """Draw a node-by-node matrix with the nodes sorted by block, and lines between blocks.

    Args:
        record: The stored fit.
        statistic: A key of MATRIX_TITLES.
        ax: The axes, or None for a new figure.
    """
    if statistic not in MATRIX_TITLES:
        raise build_unknown_name_error("matrix", statistic, MATRIX_TITLES)
    ax = ensure_axes(ax, (5.5, 4.6))
    partition = record.partition
    if statistic == "comembership":
        values = compute_comembership(record).to_numpy()
    else:
        values = convert_to_matrices(record.edge_mean if statistic == "mean" else record.edge_sd)
    order = np.argsort(partition.labels, kind="stable")
    sizes = np.bincount(partition.labels, minlength=partition.block_count)
    colors = make_color_scale(values, is_effect=False)
    if statistic == "sd":
        colors.set_clim(np.nanmin(record.edge_sd))
    image = ax.imshow(values[np.ix_(order, order)], colors.cmap, clim=colors.get_clim())
    for border in sizes.cumsum()[:-1] - 0.5:
        ax.axhline(border, color="black", lw=0.6)
        ax.axvline(border, color="black", lw=0.6)
    _set_block_ticks(ax, sizes.cumsum() - sizes / 2 - 0.5, partition.names)
    ax.set_title(MATRIX_TITLES[statistic], size=10)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    return ax


def plot_block_selection(partition: Partition, criterion: str, ax: Axes | None) -> Axes:
    """Draw a selection criterion against the block count, and mark the selected count.

    Args:
        partition: The selected partition, with its table of criteria.
        criterion: A key of CRITERION_TITLES.
        ax: The axes, or None for a new figure.
    """
    if partition.selection is None:
        raise InputError("`blocks` determined the block count, so there are no criteria to plot.")
    if criterion not in CRITERION_TITLES:
        raise build_unknown_name_error("criterion", criterion, CRITERION_TITLES)
    ax = ensure_axes(ax, (4, 3))
    values = partition.selection[criterion]
    if criterion in ("bic", "dic"):
        values = values - values.min()
    ax.plot(values.index, values, "o-", color=DARK, ms=4)
    ax.plot(partition.block_count, values[partition.block_count], "D", color=ACCENT)
    ax.set_xlabel("Blocks")
    ax.set_title(CRITERION_TITLES[criterion], size=9, loc="right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    hide_top_and_right_spines(ax)
    return ax


def plot_glass_brain(
    record: FitRecord,
    effects: PairEffects,
    coordinates: Float64Array,
    ax: Axes | None,
    min_effect: float = 0.0,
    min_mean: float | None = None,
) -> Axes:
    """Draw each node by the mean effect on its edges.

    Args:
        record: The stored fit.
        effects: The effect in each block pair.
        coordinates: MNI coordinates, shape (node_count, 3).
        ax: The axes, or None for a new figure.
        min_effect: Effects up to this magnitude count as 0.
        min_mean: If given, draw instead the affected edges whose mean weight exceeds this
            magnitude, colored by that weight.
    """
    edge_effects = expand_to_edges(record, _apply_threshold(effects.values, min_effect))
    if min_mean is None:
        values = edge_effects.sum() / (len(edge_effects) - 1)
        label = "Mean effect on a node's edges"
    else:
        values = (edge_effects != 0) * _apply_threshold(
            convert_to_matrices(record.edge_mean), min_mean
        )
        label = "Mean weight of the affected edges"
    return brain.draw_glass_brain(values, coordinates, effects.title, label, ax)


def iter_report_figures(record: FitRecord, effects: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    """Yield captions and figures: the effects, then the partition that they are conditional on."""
    metadata = record.metadata
    times = metadata.visit_times if "interaction" in record.terms else [None]
    figure, panels = make_panel_row(len(times), 3.4)
    for time, ax in zip(times, panels, strict=True):
        plot_block_effects(record, effects, time, ax)
    predictor = format_exposure_name(metadata) if metadata.exposure_name else "time"
    yield (
        f"The effect of {predictor} in each block pair. Dots mark 95% intervals that exclude zero.",
        figure,
    )
    if effects["selected"].any():
        yield from _iter_selected_effect_figures(record, effects)
    yield from _iter_partition_figures(record)


def _iter_selected_effect_figures(
    record: FitRecord, effects: pd.DataFrame
) -> Iterator[tuple[str, Figure]]:
    figure, panels = make_panel_row(len(record.terms), 3.8)
    for term, ax in zip(record.terms, panels, strict=True):
        pair_effects = select_pair_effects(record, effects, term)
        plot_effect_circle(record, pair_effects, record.node_blocks, ax)
    yield "The selected effects: red raises the weights, and blue lowers them.", figure

    selected = rank_selected_effects(effects)
    if record.node_coordinates is not None and brain.is_available():
        figure, (ax,) = make_panel_row(1, *brain.FIGURE_SIZE[::-1])
        pair_effects = select_pair_effects(record, effects, selected["term"].iloc[0])
        plot_glass_brain(record, pair_effects, record.node_coordinates, ax)
        yield "The locations of those effects, in sagittal, coronal and axial views.", figure

    pair_count = min(MAX_REPORTED_TRAJECTORIES, len(selected.groupby(["block_a", "block_b"])))
    figure, panels = make_panel_row(pair_count, 3.4)
    for pair, ax in zip(rank_block_pairs(effects)[:pair_count], panels, strict=True):
        plot_trajectories(record, pair, ax)
    yield (
        "Observed means with two standard errors, unadjusted. Continuous values are binned.",
        figure,
    )


def _iter_partition_figures(record: FitRecord) -> Iterator[tuple[str, Figure]]:
    figure, (left, right) = make_panel_row(2, 4.6)
    plot_sorted_matrix(record, "mean", left)
    plot_sorted_matrix(record, "sd" if record.label_draws is None else "comembership", right)
    yield (
        "The nodes, sorted by block. Blocks follow how edges vary together, not their means.",
        figure,
    )
    if record.partition.selection is not None:
        figure, panels = make_panel_row(len(CRITERION_TITLES), 2.8)
        for criterion, ax in zip(CRITERION_TITLES, panels, strict=True):
            plot_block_selection(record.partition, criterion, ax)
        yield "The criteria for the number of blocks, with the selected number marked.", figure


def _draw_arc(ax: Axes, name: object, angle: float, half_width: float, rotate_label: bool) -> None:
    arc = 1.04 * np.exp(1j * (angle + np.linspace(-0.92, 0.92, 40) * half_width))
    ax.plot(arc.real, arc.imag, color=DARK, lw=6, solid_capstyle="butt")
    x, y = 1.14 * np.cos(angle), 1.14 * np.sin(angle)
    style: dict[str, Any] = {"ha": "left" if x > 0 else "right", "va": "center", "size": 8}
    if rotate_label:
        style |= {"rotation": np.degrees(angle) + (0 if x > 0 else 180), "rotation_mode": "anchor"}
    elif abs(x) < 0.3:
        style["ha"] = "center"
    ax.text(x, y, truncate_label(name, 14), **style, **LITERAL_TEXT_OPTIONS)


def _draw_bands(
    ax: Axes, values: Float64Array, angles: Float64Array, half_widths: Float64Array
) -> None:
    """Draw a curve for each nonzero entry of the upper triangular `values`, and a color bar."""
    colors = make_color_scale(values)
    t = np.linspace(0, 1, 40)
    for a, b in sorted(np.argwhere(values), key=lambda pair: abs(values[*pair])):
        offset = 0.5 * half_widths[a] if a == b else 0.0  # a loop within one group
        start, stop = np.exp(1j * (angles[a] - offset)), np.exp(1j * (angles[b] + offset))
        band = 0.97 * ((1 - t) ** 2 * start + 0.3 * t * (1 - t) * (start + stop) + t**2 * stop)
        width = 1 + 5 * abs(values[a, b]) / np.abs(values).max()
        ax.plot(band.real, band.imag, color=colors.to_rgba(values[a, b]), lw=width)
    colorbar_axes = ax.inset_axes((0.3, -0.02, 0.4, 0.025))
    colorbar = ax.figure.colorbar(colors, colorbar_axes, orientation="horizontal")
    colorbar.locator = MaxNLocator(3, symmetric=True)
    colorbar.ax.tick_params(labelsize=7)


def _apply_threshold(values: Float64Array, threshold: float) -> Float64Array:
    return np.where(np.abs(values) > threshold, values, 0)


def _set_block_ticks(ax: Axes, positions: np.ndarray, blocks: pd.Index) -> None:
    labels = [truncate_label(block, 16) for block in blocks]
    rotation = 90 if max(map(len, labels)) > 2 else 0
    ax.set_xticks(positions, labels, size=8, rotation=rotation, **LITERAL_TEXT_OPTIONS)
    ax.set_yticks(positions, labels, size=8, **LITERAL_TEXT_OPTIONS)
