"""The summaries of the draws and of the data that a fit stores, in the input's units."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.array_types import Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Partition
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES, DesignScaler, MixedModelDesign
from bayesnet.blnr.inference.mcmc.labels import find_modal_labels
from bayesnet.blnr.inference.partition.search import compute_adjusted_rand_index
from bayesnet.blnr.inference.posterior import compute_term_coefficients
from bayesnet.stats.mixed.random_effects import RandomEffectPosterior

TIME_BIN_COUNT, EXPOSURE_BIN_COUNT = 4, 3
MIN_SCANS_PER_MEAN = 5  # so that no plotted mean discloses one subject's values
DOMINANT_BLOCK_FRACTION = 0.75  # of the nodes


class PosteriorSummary(NamedTuple):
    """Effects and point estimates.

    Attributes:
        effects: Each term's coefficient, which is 0 where the term is excluded, shape
            (chain_count, draw_count, pair_count, term_count).
        coefficients: Posterior means for the design's columns, shape (pair_count, column_count).
        subject_effects: Random intercepts and slopes, shape (pair_count, subject_count, 2).
        chain_agreement: The smallest adjusted Rand index between two chains' modal partitions.
            None unless the partition was sampled in several chains.
    """

    effects: Float64Array
    coefficients: Float64Array
    subject_effects: Float64Array
    chain_agreement: float | None


def summarize_posterior(
    design: MixedModelDesign,
    scaler: DesignScaler,
    blocks: BlockStatistics,
    variables: xr.Dataset,
) -> PosteriorSummary:
    """Summarize the posterior. Random effects are estimated at the median variances.

    Args:
        design: The mixed model.
        scaler: The scaling of the columns of `design`.
        blocks: The block statistics.
        variables: The spec's variables, by chain and draw.
    """
    scales = blocks.pair_scales[:, None]
    sample_dims = ("chain", "draw")
    effects = compute_term_coefficients(design, variables) * scales / scaler.term_scales
    term_means = effects.mean(axis=(0, 1)) * scaler.term_scales / scales
    coefficients = np.hstack([variables["nuisance"].mean(sample_dims), term_means])
    variances = np.zeros((len(scales), len(VARIANCE_NAMES)))
    for k in np.flatnonzero(design.is_estimated):
        variances[:, k] = variables[VARIANCE_NAMES[k]].median(sample_dims)
    residual = blocks.y - coefficients @ design.x.T
    random_effects = RandomEffectPosterior(design, residual, blocks.noise, variances).compute_mean()
    return PosteriorSummary(
        effects,
        coefficients * scales,
        random_effects * scales[..., None],
        _compute_chain_agreement(variables),
    )


def find_visit_times(time: Float64Array | None) -> list[float]:
    """Return the distinct times, or typical ones if there are many. Empty if `time` is None."""
    return [] if time is None else np.unique(_bin_values(time, TIME_BIN_COUNT)).tolist()


def summarize_trajectories(
    blocks: BlockStatistics, exposure: Float64Array | None, time: Float64Array | None
) -> pd.DataFrame:
    """Tabulate the observed block means by binned exposure and time.

    Args:
        blocks: The block statistics.
        exposure: Shape (scan_count,), or None, which is tabulated as 0.
        time: Shape (scan_count,), or None, which is tabulated as 0.

    Returns:
        The columns `exposure, time, pair, mean, se, n`.
    """
    means = pd.DataFrame(blocks.observed_means)
    keys = [
        np.zeros(len(means)) if values is None else _bin_values(values, bin_count)
        for values, bin_count in ((exposure, EXPOSURE_BIN_COUNT), (time, TIME_BIN_COUNT))
    ]
    groups = means.groupby(keys)
    table = pd.DataFrame(
        {"mean": groups.mean().stack(), "se": groups.sem().stack(), "n": groups.count().stack()}
    )
    table = table[table["n"] >= MIN_SCANS_PER_MEAN]
    return table.rename_axis(["exposure", "time", "pair"]).reset_index()


def build_notes(edges: EdgeData, partition: Partition) -> list[str]:
    """Describe excluded edges, and a partition that one block dominates."""
    notes = []
    sizes = np.bincount(partition.labels)
    constant_count = np.isnan(edges.intercepts).sum()
    if constant_count:
        notes.append(
            f"{constant_count:,} of {edges.mean.size:,} edges are constant, and were excluded."
        )
    if partition.block_count > 2 and sizes.max() > DOMINANT_BLOCK_FRACTION * sizes.sum():
        notes.append(
            f"One block contains {sizes.max()} of the {sizes.sum()} nodes, as happens when a few "
            "large weights dominate. If the weights are counts, set transform='log1p'."
        )
    return notes


def _compute_chain_agreement(variables: xr.Dataset) -> float | None:
    if "labels" not in variables or variables.sizes["chain"] < 2:
        return None
    modes = [find_modal_labels(chain) for chain in variables["labels"].to_numpy()]
    return min(compute_adjusted_rand_index(*pair) for pair in combinations(modes, 2))


def _bin_values(values: Float64Array, bin_count: int) -> Float64Array:
    """Replace each value by the median of its quantile bin, unless few values are distinct."""
    if np.unique(values).size <= bin_count + 1:
        return values
    series = pd.Series(values)
    bins = pd.qcut(series, bin_count, labels=False, duplicates="drop")
    return series.groupby(bins).transform("median").to_numpy()
