"""riPEER's figures."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.plotting.forest import compute_forest_height, draw_forest
from bayesnet.plotting.network import draw_node_circle
from bayesnet.plotting.style import ACCENT, DARK, LIGHT, ensure_axes, make_panel_row, truncate_label
from bayesnet.ripeer.report_text import excludes_zero


def plot_coefficients(scaled: pd.DataFrame, effect_name: str, ax: Axes | None) -> Axes:
    """Draw a forest plot.

    Args:
        scaled: By feature, `estimate, lower, upper` per standard deviation of the feature.
        effect_name: What a coefficient changes, for the axis label.
        ax: The axes to draw on, or None for a new figure.
    """
    return draw_forest(
        scaled, f"Change in {truncate_label(effect_name, 45)} per SD of the feature", ax
    )


def plot_network(scaled: pd.DataFrame, edges: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `scaled`, as in `plot_coefficients`, on `ax`. `edges` has `source, target, weight`."""
    return draw_node_circle(scaled["estimate"], excludes_zero(scaled), edges, "", "Per SD", ax)


def plot_penalties(penalty_draws: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw a scatter plot of the columns `ridge` and `graph`, which have a row per draw."""
    if not _has_joint_posterior(penalty_draws):
        raise InputError("The weights have a joint posterior only if both were sampled.")
    ax = ensure_axes(ax, (5, 3.6))
    ridge, graph = penalty_draws["ridge"], penalty_draws["graph"]
    ax.scatter(ridge, graph, s=4, color=DARK, alpha=0.2, lw=0)
    ax.plot(ridge.median(), graph.median(), "+", color=ACCENT, ms=12, mew=2, label="Medians")
    ax.set(xscale="log", yscale="log", xlabel="Ridge weight", ylabel="Graph weight")
    ax.tick_params(which="minor", labelbottom=False, labelleft=False)
    ax.legend(frameon=False)
    return ax


def plot_rewiring(roughness: Float64Array | None, ax: Axes | None) -> Axes:
    """Draw the graph among its rewirings. `roughness` has shape (1 + rewiring_count,)."""
    if roughness is None:
        raise InputError("The graph is tested only if both weights are estimated.")
    ax = ensure_axes(ax, (5, 3.6))
    smoothness = -roughness
    null_sd = max(smoothness[1:].std(), 1e-9 * np.abs(smoothness).max())
    scores = (smoothness - smoothness[1:].mean()) / null_sd
    ax.hist(scores[1:].round(3), 20, color=LIGHT, label="Rewired graphs")
    ax.axvline(scores[0], color=ACCENT, label="This graph")
    ax.set(xlabel="Smoothness of the coefficients (SD of rewirings)", ylabel="Graphs")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def build_report_figures(
    scaled: pd.DataFrame,
    effect_name: str,
    edges: pd.DataFrame,
    penalty_draws: pd.DataFrame,
    roughness: Float64Array | None,
) -> Iterator[tuple[str, Figure]]:
    """Yield each caption and figure of the report.

    Args:
        scaled: By feature, `estimate, lower, upper` per standard deviation of the feature.
        effect_name: What a coefficient changes, for the axis label.
        edges: `source, target, weight`.
        penalty_draws: `graph, ridge`, with a row per draw.
        roughness: Shape (1 + rewiring_count,), or None if the graph was not tested.
    """
    figure, (ax,) = make_panel_row(1, compute_forest_height(len(scaled)), 7)
    plot_coefficients(scaled, effect_name, ax)
    yield "Coefficients with 95% intervals. Those that exclude zero are filled.", figure

    figure, (ax,) = make_panel_row(1, 7.5, 7.5)
    plot_network(scaled, edges, ax)
    yield "The coefficients on the graph. Labeled nodes have intervals that exclude zero.", figure

    panels: dict[str, Callable[[Axes], Axes]] = {}
    if roughness is not None:
        caption = "the ridge coefficients' smoothness on this graph and on rewired ones"
        panels[caption] = partial(plot_rewiring, roughness)
    if _has_joint_posterior(penalty_draws):
        panels["the posterior of the two weights"] = partial(plot_penalties, penalty_draws)
    if panels:
        figure, panel_axes = make_panel_row(len(panels), 3.6)
        for plot_panel, ax in zip(panels.values(), panel_axes, strict=True):
            plot_panel(ax)
        yield f"What the graph adds: {', and '.join(panels)}.", figure


def _has_joint_posterior(penalty_draws: pd.DataFrame) -> bool:
    return bool((penalty_draws.max() > penalty_draws.min()).all())
