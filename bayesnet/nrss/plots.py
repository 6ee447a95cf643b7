"""The figures of an NRSS fit, from its tables."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bayesnet.nrss.analysis.edge_effects import LabeledEffect
from bayesnet.nrss.inference.fine_mapping import REGION_SIZE
from bayesnet.plotting import brain, genome, network
from bayesnet.plotting.forest import compute_forest_height, draw_forest
from bayesnet.plotting.style import make_panel_row

EFFECT_FIGURE_COUNT = 4  # of the strongest loci
LOCUS_PANEL_COUNT = 3
INTERVAL_PANEL_COUNT = 2

type CaptionedFigures = Iterator[tuple[str, Figure]]


def plot_locus(snps: pd.DataFrame, linkage: pd.DataFrame, lead: str, ax: Axes | None) -> Axes:
    """Plot the `snps` around `lead`, colored by their `r` with it in `linkage`."""
    return genome.draw_locus(
        snps, lead, linkage.loc[linkage["locus"] == lead, "r"], REGION_SIZE, ax
    )


def plot_node_intervals(node_effects: pd.DataFrame, effect: LabeledEffect, ax: Axes | None) -> Axes:
    """Plot the rows of `node_effects` that belong to `effect`."""
    table = node_effects[node_effects["snp"] == effect.name].set_index("node")
    table = table.rename(columns={"effect": "estimate"})[["estimate", "lower", "upper"]]
    return draw_forest(
        table, f"{effect.name}: {effect.axis_label[0].lower()}{effect.axis_label[1:]}", ax
    )


def draw_scan_figures(
    snps: pd.DataFrame, leads: pd.Index, linkage: pd.DataFrame
) -> CaptionedFigures:
    """Yield the figure of all `snps`, and that of the regions of the first `leads`."""
    caption = (
        "The scan. Left: every SNP, with the selected ones marked. Right: without signal, the "
        "p-values follow the diagonal; the band is the 95% range for independent null SNPs."
    )
    yield caption, genome.build_scan_figure(snps, snps["scan_p_value"])
    positions = snps["position"][leads].dropna().head(LOCUS_PANEL_COUNT)
    if positions.size:
        figure, panels = make_panel_row(positions.size, 3.3)
        for lead, ax in zip(positions.index, panels, strict=True):
            plot_locus(snps, linkage, lead, ax)
        yield "The SNPs around the strongest leads, each tested marginally.", figure


def draw_effect_figures(
    effects: Sequence[LabeledEffect],
    loci: pd.DataFrame,
    node_effects: pd.DataFrame,
    coordinates: NDArray | None,
) -> CaptionedFigures:
    """Yield the intervals, the brain view and the sub-networks of the strongest loci.

    Args:
        effects: The effects to draw, the strongest first.
        loci: The table of loci or of selected exposures.
        node_effects: The table of node sums and their intervals.
        coordinates: MNI coordinates of shape (node_count, 3), or None for no brain view.
    """
    with_intervals = [effect for effect in effects if pd.notna(loci.loc[effect.name, "lower"])]
    with_intervals = with_intervals[:INTERVAL_PANEL_COUNT]
    if with_intervals:
        node_count = max(loci.loc[effect.name, "n_nodes"] for effect in with_intervals)
        figure, panels = make_panel_row(len(with_intervals), compute_forest_height(node_count))
        for effect, ax in zip(with_intervals, panels, strict=True):
            plot_node_intervals(node_effects, effect, ax)
        yield "The change in each node's summed edges, with 95% intervals.", figure
    if effects and coordinates is not None and brain.is_available():
        figure, (ax,) = make_panel_row(1, *brain.FIGURE_SIZE[::-1])
        brain.draw_glass_brain(
            effects[0].matrix, coordinates, effects[0].name, effects[0].axis_label, ax
        )
        yield "The strongest effect, seen from the side, the back and above.", figure
    for effect in effects:
        yield _draw_subnetwork(effect, loci.loc[effect.name])


def _draw_subnetwork(effect: LabeledEffect, locus: pd.Series) -> tuple[str, Figure]:
    figure = Figure(figsize=(12, 5.8), layout="constrained")
    grid = figure.add_gridspec(1, 2)
    circle_ax, matrix_ax = (figure.add_subfigure(grid[k]).subplots() for k in (0, 1))
    network.draw_edge_circle(*effect, circle_ax)
    network.draw_heat_map(*effect, matrix_ax)
    caption = (
        f"The estimated effect of {effect.name} (shape: {locus['shape']}) on "
        f"{locus['n_nodes']} nodes. Significant edges: {locus['n_edges']:,}."
    )
    if "set_size" in locus:  # an exposure has no credible set
        caption += f" SNPs in its credible set: {locus['set_size']}."
    return caption, figure
