"""Figures of a genome scan."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv

from bayesnet.plotting.style import (
    ACCENT,
    DARK,
    LIGHT,
    LITERAL_TEXT_OPTIONS,
    ensure_axes,
    hide_top_and_right_spines,
    truncate_label,
)

MAX_ANNOTATED_SNPS = 10
MAX_TICK_LABELS = 30  # at most this many predictors without positions are labeled on the axis


def draw_manhattan(snps: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw -log10 p along the genome, or in file order without positions, and return the axes.

    Args:
        snps: By SNP or exposure, `p_value`, and optionally `chromosome, position` and the mask
            `selected`.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (10, 3.5))
    negative_log_p = _compute_negative_log_p(snps["p_value"].to_numpy(float))
    x, is_alternate = _set_genome_axis(snps, ax)
    marker_area = 25 if len(snps) < 200 else 5
    for color, mask in ((DARK, ~is_alternate), (LIGHT, is_alternate)):
        ax.plot(
            x[mask],
            negative_log_p[mask],
            "o",
            ms=marker_area**0.5,
            mew=0,
            color=color,
            rasterized=True,
        )
    selected = np.flatnonzero(snps.get("selected", []))
    ax.plot(
        x[selected],
        negative_log_p[selected],
        "D",
        ms=5.5 if selected.size < 50 else 3,
        mew=0,
        color=ACCENT,
    )

    y_max = 1.15 * np.nanmax([*negative_log_p, 4])
    span = np.ptp(x) or 1
    ax.set(ylim=(0, y_max), xlim=(x.min() - 0.04 * span, x.max() + 0.04 * span), ylabel="−log₁₀ p")
    # A predictor that is named by a tick label needs no annotation.
    has_tick_labels = len(snps) <= MAX_TICK_LABELS and not _has_positions(snps)
    annotation_count = 0 if has_tick_labels else MAX_ANNOTATED_SNPS
    annotated: list[int] = []
    for k in selected[np.argsort(-negative_log_p[selected])][:annotation_count]:
        overlaps = any(
            abs(x[k] - x[j]) < 0.12 * span
            and abs(negative_log_p[k] - negative_log_p[j]) < 0.08 * y_max
            for j in annotated
        )
        if not overlaps:
            annotated.append(k)
            name = truncate_label(snps.index[k], 18)
            ax.annotate(
                name,
                (x[k], negative_log_p[k]),
                (0, 5),
                textcoords="offset points",
                ha="center",
                size=8,
                **LITERAL_TEXT_OPTIONS,
            )
    hide_top_and_right_spines(ax)
    return ax


def draw_selection_frequencies(
    snps: pd.DataFrame, threshold: float, ax: Axes | None = None
) -> Axes:
    """Draw each SNP's selection frequency along the genome, and return the axes.

    Args:
        snps: By SNP, `chromosome, position, selection_frequency, locus_frequency`. The last
            includes the SNP's proxies, and is drawn as an open circle.
        threshold: The frequency from which a SNP is highlighted.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (10, 3.5))
    x, is_alternate = _set_genome_axis(snps, ax)
    frequency = snps["selection_frequency"].to_numpy()
    for color, mask in (
        (DARK, ~is_alternate),
        (LIGHT, is_alternate),
        (ACCENT, frequency >= threshold),
    ):
        ax.plot(x[mask], frequency[mask], "o", ms=3.5, mew=0, color=color, rasterized=True)
    locus_frequency = snps["locus_frequency"].to_numpy()
    is_circled = (locus_frequency > frequency) & (locus_frequency >= threshold)
    ax.plot(
        x[is_circled],
        locus_frequency[is_circled],
        "o",
        mfc="none",
        mec=ACCENT,
        label="With its proxies",
    )
    ax.axhline(threshold, color="0.4", lw=0.8, ls="dashed", label="Threshold")
    ax.set(ylim=(-0.02, 1.04), ylabel="Selection frequency")
    ax.legend(frameon=False, fontsize=8, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    hide_top_and_right_spines(ax)
    return ax


def draw_ranked_frequencies(
    frequency: pd.Series,
    group_masks: dict[str, np.ndarray],
    threshold: float,
    ax: Axes | None = None,
) -> Axes:
    """Draw selection frequencies as bars by rank, and return the axes.

    Args:
        frequency: By SNP, in descending order.
        group_masks: Two masks of shape (snp_count,), by legend label. The first is highlighted.
        threshold: The frequency at which a horizontal line is drawn.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (10, 3.5))
    ranks = np.arange(len(frequency)) + 1
    has_tick_labels = len(frequency) <= 60
    for (label, mask), color in zip(group_masks.items(), (ACCENT, DARK), strict=True):
        if mask.any():
            ax.bar(
                ranks[mask],
                frequency[mask],
                0.8 if has_tick_labels else 1,
                color=color,
                label=label,
            )
    ax.axhline(threshold, color="0.4", lw=0.8, ls="dashed", label="Threshold")
    if has_tick_labels:
        names = [truncate_label(name, 18) for name in frequency.index]
        ax.set_xticks(ranks, names, rotation=90, size=7, **LITERAL_TEXT_OPTIONS)
    ax.set(ylim=(0, 1.04), xlabel="Rank", ylabel="Selection frequency")
    ax.legend(frameon=False, fontsize=8, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    hide_top_and_right_spines(ax)
    return ax


def draw_locus(
    snps: pd.DataFrame, lead: str, r: pd.Series, half_width: int, ax: Axes | None = None
) -> Axes:
    """Draw -log10 p around a lead SNP, with its credible set circled, and return the axes.

    Args:
        snps: By SNP, `chromosome, position, scan_p_value, locus`.
        lead: The name of the lead SNP.
        r: By SNP, the correlation with the lead, which sets the color. Other SNPs are gray.
        half_width: Half the width of the window, in base pairs.
        ax: The axes to draw on, or None for a new figure.
    """
    ax = ensure_axes(ax, (7, 3.5))
    lead_row = snps.loc[lead]
    distances = (snps["position"] - lead_row["position"]).abs()
    is_in_window = (snps["chromosome"] == lead_row["chromosome"]) & (distances <= half_width)
    window = snps[is_in_window]
    window = window.assign(r2=r.reindex(window.index) ** 2).sort_values("r2", na_position="first")
    x, _ = _set_genome_axis(window, ax)
    y = _compute_negative_log_p(window["scan_p_value"].to_numpy(float))
    ax.scatter(x, y, s=22, color="0.8", lw=0)
    points = ax.scatter(x, y, s=22, c=window["r2"], cmap="cividis_r", vmin=0, vmax=1, lw=0)
    in_credible_set = (window["locus"] == lead).to_numpy()
    is_lead = window.index == lead
    ax.scatter(
        x[in_credible_set],
        y[in_credible_set],
        s=70,
        fc="none",
        ec=ACCENT,
        lw=0.9,
        label="95% credible set",
    )
    ax.scatter(x[is_lead], y[is_lead], s=34, marker="D", color=ACCENT, label="Lead")
    ax.figure.colorbar(points, ax=ax, label="r² with the lead")
    ax.set(ylim=(0, 1.3 * np.nanmax([*y, 3])), ylabel="−log₁₀ p")
    ax.set_title(truncate_label(lead, 40), **LITERAL_TEXT_OPTIONS)
    ax.legend(frameon=False, fontsize=8, ncols=2, loc="upper left")
    hide_top_and_right_spines(ax)
    return ax


def draw_qq(p_values: pd.Series, ax: Axes | None = None) -> Axes:
    """Draw a QQ plot of `p_values` on `ax`, with the 95% band of independent uniform values."""
    ax = ensure_axes(ax, (4, 4))
    ordered = np.sort(p_values.dropna().to_numpy(float))
    count = ordered.size
    if count:
        # Subsample the ranks, because the large p-values overlap in a few pixels.
        ranks = np.unique(np.geomspace(1, count, 3000).round().astype(int))
        expected = -np.log10(ranks / (count + 1))
        band = [-np.log10(betaincinv(ranks, count + 1 - ranks, q)) for q in (0.025, 0.975)]
        ax.fill_between(expected, band[0], band[1], color=LIGHT, alpha=0.4, lw=0)
        ax.plot([0, expected[0]], [0, expected[0]], color="0.4", lw=0.8)
        observed = _compute_negative_log_p(ordered[ranks - 1])
        ax.plot(expected, observed, "o", ms=3, mew=0, color=DARK)
    ax.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p", xlim=(0, None), ylim=(0, None))
    hide_top_and_right_spines(ax)
    return ax


def build_scan_figure(snps: pd.DataFrame, p_values: pd.Series) -> Figure:
    """Build a figure with a Manhattan plot of `snps` and a QQ plot of `p_values`."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    manhattan_ax, qq_ax = figure.subplots(1, 2, width_ratios=(3, 1))
    draw_manhattan(snps, manhattan_ax)
    draw_qq(p_values, qq_ax)
    return figure


def _compute_negative_log_p(p_values: np.ndarray) -> np.ndarray:
    """Return -log10 of `p_values`, with 0 replaced by the smallest normal float."""
    return -np.log10(np.maximum(p_values, np.finfo(float).tiny))


def _has_positions(snps: pd.DataFrame) -> bool:
    """Return whether every row of `snps` has a `chromosome` and a `position`."""
    return all(name in snps and snps[name].notna().all() for name in ("chromosome", "position"))


def _get_chromosome_sort_key(name: str) -> tuple[bool, int, str]:
    """Order the numbered chromosomes numerically, before the others."""
    return not name.removeprefix("chr").isdigit(), len(name), name


def _set_genome_axis(snps: pd.DataFrame, ax: Axes) -> tuple[np.ndarray, np.ndarray]:
    """Set the ticks and label of the x axis.

    Returns:
        Each SNP's x coordinate, and a mask of every second chromosome, both of shape (snp_count,).
    """
    x, is_alternate = np.arange(len(snps), dtype=float), np.zeros(len(snps), bool)
    if not _has_positions(snps):
        ax.set_xlabel("Predictor")
        if len(snps) <= MAX_TICK_LABELS:
            names = [truncate_label(name, 16) for name in snps.index]
            ax.set_xticks(x, names, rotation=90 if len(snps) > 6 else 0, **LITERAL_TEXT_OPTIONS)
        return x, is_alternate

    position = snps["position"].to_numpy(float) / 1e6
    chromosomes = snps.groupby(snps["chromosome"].astype(str).to_numpy()).indices
    if len(chromosomes) == 1:
        ax.set_xlabel(
            f"Position on chromosome {next(iter(chromosomes))} (Mb)", **LITERAL_TEXT_OPTIONS
        )
        ax.ticklabel_format(axis="x", useOffset=False)
        return position, is_alternate
    spans = {name: np.ptp(position[rows]) for name, rows in chromosomes.items()}
    spacing = 0.005 * sum(spans.values()) or 1
    start = 0.0
    ticks: dict[float, str] = {}
    for k, name in enumerate(sorted(chromosomes, key=_get_chromosome_sort_key)):
        rows = chromosomes[name]
        x[rows] = start + position[rows] - position[rows].min()
        is_alternate[rows] = k % 2 == 1
        center = start + spans[name] / 2
        if not ticks or center - max(ticks) > 5 * spacing:
            ticks[center] = name.removeprefix("chr")
        start += spans[name] + spacing
    ax.set_xticks(list(ticks), list(ticks.values()), size=8, **LITERAL_TEXT_OPTIONS)
    ax.set_xlabel("Chromosome")
    return x, is_alternate
