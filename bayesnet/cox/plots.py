"""The Cox models' figures, drawn from tables. Effects are per standard deviation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bayesnet.errors import InputError
from bayesnet.plotting.forest import compute_forest_height, draw_forest
from bayesnet.plotting.network import draw_node_circle
from bayesnet.plotting.style import (
    ACCENT,
    DARK,
    GROUP_COLORS,
    LIGHT,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    make_panel_row,
    truncate_label,
)

EFFECT_LABEL = "Log hazard ratio per SD"
MAX_REPORT_CURVES = 16
MAX_FOREST_ROWS = 40
MAX_UNSELECTED_FEATURES = 8
MAX_LEGEND_ENTRIES = 8
CURVE_GRID_COLUMNS = 4
HAZARD_RATIOS = np.linspace(0.5, 0.9, 17)  # at which trial sizes are plotted

type CaptionedFigure = tuple[str, Figure]


class StageEffects(NamedTuple):
    """The features' effects at one value of the index."""

    table: pd.DataFrame  # by feature: estimate, lower, upper, selected
    index_name: str | None
    stage: float | None

    def format_stage(self) -> str:
        """Return the index's name and value, or an empty string without an index."""
        return (
            "" if self.stage is None else f"{truncate_label(self.index_name, 18)} {self.stage:.3g}"
        )


def choose_displayed_features(selection: pd.DataFrame, max_count: int) -> pd.Index:
    """Return the selected features, largest first; or, if there are none, the largest few."""
    table = selection.sort_values("size", ascending=False).query("size > 0")
    if table["selected"].any():
        return table.index[table["selected"]][:max_count]
    return table.index[:MAX_UNSELECTED_FEATURES]


def plot_curves(curves: Mapping[str, pd.DataFrame], index_name: str, ax: Axes | None) -> Axes:
    """Plot coefficient curves against the stage.

    Args:
        curves: By feature name, `estimate, lower, upper` indexed by stage.
        index_name: The label of the horizontal axis.
        ax: The axes to draw on, or None for a new figure.
    """
    if not 1 <= len(curves) <= len(GROUP_COLORS):
        raise InputError(f"One plot takes 1 to {len(GROUP_COLORS)} features; got {len(curves)}.")
    ax = ensure_axes(ax, (4.5, 3.2))
    lines = []
    ax.axhline(0, color="0.5", lw=0.8)
    colors = [DARK] if len(curves) == 1 else GROUP_COLORS
    for curve, color in zip(curves.values(), colors, strict=False):
        stages = curve.index.to_numpy()
        ax.fill_between(stages, curve["lower"], curve["upper"], color=color, alpha=0.25, lw=0)
        marker = "o" if stages.size == 1 else ""
        lines += ax.plot(stages, curve["estimate"], color=color, marker=marker)
    if len(curves) == 1:
        ax.set_title(truncate_label(next(iter(curves)), 30), size=10, **LITERAL_TEXT_OPTIONS)
    else:
        position: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
        labels = [truncate_label(name, 24) for name in curves]
        for text in ax.legend(lines, labels, frameon=False, fontsize=8, **position).texts:
            text.set(**LITERAL_TEXT_OPTIONS)
    ax.set_xlabel(truncate_label(index_name), **LITERAL_TEXT_OPTIONS)
    ax.set_ylabel(EFFECT_LABEL)
    return ax


def plot_coefficients(effects: StageEffects, selection: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw a forest plot of `effects`, for the displayed features of `selection`."""
    label = EFFECT_LABEL
    if effects.stage is not None:
        label += f", at {effects.format_stage()}"
    features = choose_displayed_features(selection, MAX_FOREST_ROWS)
    return draw_forest(effects.table.loc[features], label, ax)


def plot_network(
    effects: StageEffects, edges: pd.DataFrame, color_limit: float, ax: Axes | None
) -> Axes:
    """Draw the graph `edges`, with nodes sized and colored by `effects` up to `color_limit`."""
    estimate, selected = effects.table["estimate"], effects.table["selected"]
    title = effects.format_stage()
    return draw_node_circle(estimate, selected, edges, title, "Log HR per SD", ax, color_limit)


def plot_survival(
    curves: pd.DataFrame, time_name: str, ax: Axes | None, *, are_risk_tertiles: bool
) -> Axes:
    """Plot survival curves as step functions.

    Args:
        curves: One row per curve, and one column per time.
        time_name: The label of the horizontal axis.
        ax: The axes to draw on, or None for a new figure.
        are_risk_tertiles: Whether the rows 0, 1 and 2 are the tertiles of predicted risk.
    """
    ax = ensure_axes(ax, (5, 3.6))
    if are_risk_tertiles:
        ax.set_prop_cycle(color=[LIGHT, DARK, ACCENT])
        curves = curves.rename({0: "Lowest third by risk", 1: "Middle third", 2: "Highest third"})
    lines = ax.plot(curves.columns.to_numpy(), curves.T.to_numpy(), drawstyle="steps-post")
    if len(curves) <= MAX_LEGEND_ENTRIES:
        for text in ax.legend(
            lines, map(truncate_label, curves.index), frameon=False, fontsize=8
        ).texts:
            text.set(**LITERAL_TEXT_OPTIONS)
    ax.set_xlabel(truncate_label(time_name), **LITERAL_TEXT_OPTIONS)
    ax.set(ylabel="Predicted survival probability", ylim=(0, 1.02))
    return ax


def plot_calibration(table: pd.DataFrame, horizon: float, ax: Axes | None) -> Axes:
    """Plot the observed against the predicted risks within `horizon`, from calibration `table`."""
    ax = ensure_axes(ax, (4, 3.8))
    ax.plot([0, 1], [0, 1], color="0.6", lw=0.8)
    ax.vlines(table["predicted"], table["lower"], table["upper"], LIGHT)
    ax.plot(table["predicted"], table["observed"], "o", color=DARK)
    ax.set(xlabel=f"Predicted risk within {horizon:.4g}", ylabel="Observed risk")
    return ax


def plot_trial_sizes(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot the subject counts `everyone` and `enriched` against the hazard ratio."""
    ax = ensure_axes(ax, (5, 3.6))
    ax.plot(table["everyone"], color=DARK, label="Recruiting all subjects")
    ax.plot(table["enriched"], color=ACCENT, label="Recruiting the higher-risk half")
    ax.set(xlabel="The treatment's hazard ratio", ylabel="Subjects in the trial")
    if np.isfinite(table["everyone"]).any():
        ax.set_yscale("log")
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.legend(frameon=False, fontsize=8)
    return ax


def plot_tuning(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot the cross-validated `gain` against the `strength`, along each path."""
    ax = ensure_axes(ax, (7.5, 3.8))
    best = table[table["best"]].iloc[-1]
    paths = table.groupby(["features", "bandwidth", "alpha"], dropna=False, sort=False)
    for (features, bandwidth, alpha), path in paths:
        label = f"{features} features, alpha {alpha:g}"
        if not np.isnan(bandwidth):
            label += f", h {bandwidth:.3g}"
        style = "-" if features == best["features"] else ":"
        ax.plot(path["strength"], path["gain"], style, marker=".", ms=3, lw=1, label=label)
    ax.errorbar(
        best["strength"], best["gain"], best["se"], fmt="o", color="k", label="Best, with its SE"
    )
    ax.axhline(0, color="0.5", lw=0.8)
    ax.set(xscale="log", xlabel="Strength", ylabel="Held-out log-likelihood over no features")
    ax.set_ylim(bottom=max(ax.get_ylim()[0], -0.2 * abs(best["gain"]) - 10))
    ax.legend(frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def draw_curve_figure(
    curves: Mapping[str, pd.DataFrame], index_name: str, selection: pd.DataFrame
) -> CaptionedFigure:
    """Draw one panel for each of `curves` against `index_name`, with a shared vertical axis."""
    row_count = math.ceil(len(curves) / CURVE_GRID_COLUMNS)
    column_count = min(len(curves), CURVE_GRID_COLUMNS)
    figure = Figure(figsize=(0.6 + 2.8 * column_count, 0.4 + 2.2 * row_count), layout="constrained")
    for panel_index, (name, curve) in enumerate(curves.items()):
        first_panel = figure.axes[0] if panel_index else None
        ax = figure.add_subplot(row_count, column_count, panel_index + 1, sharey=first_panel)
        plot_curves({name: curve}, index_name, ax)
        ax.set(ylabel="" if panel_index % CURVE_GRID_COLUMNS else EFFECT_LABEL)
        ax.xaxis.label.set_visible(panel_index + CURVE_GRID_COLUMNS >= len(curves))
    caption = (
        f"The curves of the {_describe_displayed_features(selection)}, at most "
        f"{MAX_REPORT_CURVES}, with pointwise 95% bands."
    )
    return caption, figure


def draw_coefficient_figure(effects: StageEffects, selection: pd.DataFrame) -> CaptionedFigure:
    """Draw the forest plot of a fit without an index."""
    row_count = choose_displayed_features(selection, MAX_FOREST_ROWS).size
    figure, (ax,) = make_panel_row(1, compute_forest_height(row_count), 7)
    plot_coefficients(effects, selection, ax)
    return f"The {_describe_displayed_features(selection)}, with 95% intervals.", figure


def draw_network_figure(
    effects_by_stage: Sequence[StageEffects], edges: pd.DataFrame, color_limit: float
) -> CaptionedFigure:
    """Draw the graph `edges` for each of `effects_by_stage`, with one `color_limit`."""
    figure, panels = make_panel_row(len(effects_by_stage), 6, 6)
    for effects, ax in zip(effects_by_stage, panels, strict=True):
        plot_network(effects, edges, color_limit, ax)
    return "The network signature. Red raises the hazard; the named nodes are selected.", figure


def draw_risk_figure(
    survival_by_tertile: pd.DataFrame,
    trial_sizes: pd.DataFrame,
    calibration: pd.DataFrame | None,
    time_name: str,
    horizon: float,
) -> CaptionedFigure:
    """Draw predicted survival, trial sizes and calibration.

    Args:
        survival_by_tertile: Mean survival, tertiles of risk × times.
        trial_sizes: The fit's `enrichment` table.
        calibration: The fit's `validation` table, or None to omit that panel.
        time_name: The label of the time axis.
        horizon: The length of follow-up of the trial sizes and the calibration.
    """
    figure, panels = make_panel_row(2 if calibration is None else 3, 3.6)
    plot_survival(survival_by_tertile, time_name, panels[0], are_risk_tertiles=True)
    plot_trial_sizes(trial_sizes, panels[1])
    caption = (
        "Predicted survival, and the size of a trial with 80% power at the 5% level that follows "
        f"subjects for {horizon:.4g} units of time. Both refer to the analyzed subjects."
    )
    if calibration is not None:
        plot_calibration(calibration, horizon, panels[2])
        caption += " Right: calibration among the held-out subjects."
    return caption, figure


def draw_tuning_figure(table: pd.DataFrame) -> CaptionedFigure:
    """Draw the cross-validation paths."""
    figure, (ax,) = make_panel_row(1, 4, 8.5)
    plot_tuning(table, ax)
    return "Cross-validation along each evaluated path; h is the bandwidth.", figure


def _describe_displayed_features(selection: pd.DataFrame) -> str:
    if selection["selected"].any():
        return "selected features"
    return "largest effects, none of them selected"
