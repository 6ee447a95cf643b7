"""Figures of connectomes and genome scans, which require no fit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesnet.data.connectomes import Connectomes
from bayesnet.errors import InputError
from bayesnet.plotting import diagnostics, genome, network
from bayesnet.plotting.style import truncate_label
from bayesnet.stats.graphs import convert_to_edges, get_edge_endpoints

MAX_BOX_COUNT = 30


def plot_matrix(
    values: pd.DataFrame, title: str = "", unit: str = "", ax: Axes | None = None
) -> Axes:
    """Plot a heat map, with missing values in gray, and return the axes.

    Args:
        values: A table of shape (node_count, node_count).
        title: The title of the axes.
        unit: The label of the color bar.
        ax: The axes to draw on, or None for a new figure.
    """
    return network.draw_heat_map(_to_square_table(values), title, unit, ax, is_effect=False)


def plot_circle(
    values: pd.DataFrame, title: str = "", unit: str = "", ax: Axes | None = None
) -> Axes:
    """Plot the largest edges as arcs between the nodes on a circle, and return the axes.

    Args:
        values: A table of shape (node_count, node_count).
        title: The title of the axes.
        unit: The label of the color bar.
        ax: The axes to draw on, or None for a new figure.
    """
    return network.draw_edge_circle(
        _to_square_table(values).fillna(0), title, unit, ax, is_effect=False
    )


def plot_distributions(scans: Connectomes, ax: Axes | None = None) -> Axes:
    """Plot the weights of 30 nonconstant edges as box plots, and return the axes.

    Args:
        scans: The connectomes. The edges are evenly spaced in the rank of their mean weight.
        ax: The axes to draw on, or None for a new figure.
    """
    mean, sd = (
        convert_to_edges(scans.edge_summary(statistic).to_numpy()) for statistic in ("mean", "sd")
    )
    nonconstant = np.flatnonzero(sd > 0)
    if not nonconstant.size:
        raise InputError("No edge differs between the scans, so there is no distribution to draw.")
    ranked = nonconstant[np.argsort(-mean[nonconstant], kind="stable")]
    displayed = ranked[np.linspace(0, ranked.size - 1, min(MAX_BOX_COUNT, ranked.size)).astype(int)]
    endpoint_names = (
        scans.nodes[endpoint[displayed]] for endpoint in get_edge_endpoints(len(scans.nodes))
    )
    names = [
        f"{truncate_label(a, 24)} – {truncate_label(b, 24)}"
        for a, b in zip(*endpoint_names, strict=True)
    ]
    axis_label = f"Weight ({scans.transform})" if scans.transform else "Weight"
    return diagnostics.draw_box_plots(
        pd.DataFrame(scans.edges[:, displayed], columns=names), axis_label, ax
    )


def plot_scan(
    scan: pd.DataFrame, labels: pd.Series | Mapping[str, str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a Manhattan plot, and return the axes.

    Args:
        scan: The result of a model's `scan`.
        labels: The SNPs to highlight, each with its annotation, such as a gene name.
        ax: The axes to draw on, or None for a new figure.
    """
    names = {} if labels is None else dict(labels)
    return genome.draw_manhattan(
        scan.assign(selected=scan.index.isin(names)).rename(index=names), ax
    )


def _to_square_table(values: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(values)
    if table.shape[0] != table.shape[1]:
        raise InputError(f"values must be square (nodes × nodes); got shape {table.shape}.")
    return table.astype(float)
