"""Posterior draws of the selected terms' node weights.

NUTS samples the spec. A locus with many edges per weight, as a diffuse effect has, is instead drawn
from the normal limit of its posterior.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.sparse import block_diag, csr_array

from bayesnet.array_types import BoolArray, Float32Array, Float64Array
from bayesnet.core import nuts
from bayesnet.core.convergence import sample_until_converged
from bayesnet.core.sampling import Sampling
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.posterior.log_density import build_constants, compute_log_density
from bayesnet.nrss.inference.posterior.sandwich import (
    LinearizedLocus,
    SandwichAdjustment,
    compute_influences,
)
from bayesnet.nrss.inference.posterior.sufficient_statistics import SufficientStatistics
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate
from bayesnet.nrss.inference.term_products import TermEntries, sum_entries
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.graphs import get_edge_endpoints

# Entries that one gradient visits: for one locus, and for all that NUTS samples.
MAX_NUTS_ENTRIES_PER_LOCUS = 5000
MAX_NUTS_ENTRIES = 100_000
MONITORED_EDGE_COUNT = 200
MIN_MONITORED_PER_LOCUS = 5
NUTS_SETTINGS: dict = {"tune": 300, "target_accept": 0.92}


class Posterior(NamedTuple):
    """The posterior draws and their sampler statistics, in canonical order."""

    u: Float32Array  # chains × draws × the non-zero weights of the mode
    chains: nuts.NutsResult
    data: SufficientStatistics
    design_effects: Float64Array  # per locus
    is_sampled: BoolArray  # per locus: by NUTS, rather than from the normal limit


def sample_posterior(
    edge_data: EdgeData,
    config: SearchConfig,
    estimate: MapEstimate,
    snps: pd.Index,
    nodes: pd.Index,
    sampling: Sampling,
    run: Run,
) -> Posterior:
    """Draw the node weights from their posterior.

    Every chain starts near the mode, since u and -u are the same effect.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        estimate: The posterior mode.
        snps: The names of all SNPs, which label the monitored effects.
        nodes: The node names, in canonical order.
        sampling: The numbers of chains and draws.
        run: Supplies the random streams and the workers.
    """
    active_set = estimate.active_set
    data = SufficientStatistics.from_estimate(edge_data, estimate)
    mode = active_set.u[active_set.u != 0]
    locus_count = active_set.loci.snps.size
    is_sampled = _select_nuts_loci(active_set, data)
    loci = [LinearizedLocus.from_locus(active_set, data, k) for k in range(locus_count)]
    adjustments = {
        k: SandwichAdjustment.from_locus(edge_data, loci[k], data)
        for k in np.flatnonzero(is_sampled).tolist()
    }
    influences = {
        k: compute_influences(edge_data, loci[k], data)
        for k in np.flatnonzero(~is_sampled).tolist()
    }
    coordinate_count = sum(item.axes.shape[1] for item in adjustments.values())
    monitored_names, monitored = _list_monitored_edges(active_set, data, snps, nodes)
    compute_weights = partial(_compute_weight_draws, mode, loci, adjustments, influences, run)

    def compute_monitored(posterior: xr.Dataset) -> dict[str, NDArray]:
        u = compute_weights(posterior)
        effects = sum_entries(u.reshape(-1, mode.size), monitored, len(monitored_names))
        return dict(zip(monitored_names, effects.T.reshape(-1, *u.shape[:2]), strict=True))

    if coordinate_count:
        axes = _build_axes(loci, adjustments)
        compiled = nuts.compile_density(
            compute_log_density,
            (build_constants(config, estimate, data, axes, is_sampled),),
            lambda seed: np.random.default_rng(seed).uniform(-2, 2, coordinate_count),
            np.copy,
        )
        chains = nuts.run_nuts(compiled, compute_monitored, sampling, run, **NUTS_SETTINGS)
    else:
        (posterior, statistics), table = sample_until_converged(
            _make_empty_round, compute_monitored, sampling, run
        )
        chains = nuts.NutsResult(posterior, statistics, table)
    design_effects = [
        adjustments[k].design_effect if k in adjustments else influences[k][1]
        for k in range(locus_count)
    ]
    u = compute_weights(chains.posterior)
    return Posterior(u, chains, data, np.array(design_effects), is_sampled)


def _compute_weight_draws(
    mode: Float64Array,
    loci: list[LinearizedLocus],
    adjustments: dict[int, SandwichAdjustment],
    influences: dict[int, tuple[Float64Array, float]],
    run: Run,
    posterior: xr.Dataset,
) -> Float32Array:
    """Convert NUTS coordinates to node weights, and draw the weights of the other loci.

    Args:
        mode: The non-zero weights at the mode, shape (member_count,).
        loci: The members of each locus.
        adjustments: By index, for the loci that NUTS samples.
        influences: By index, the result of `compute_influences` for the other loci.
        run: Supplies the random streams.
        posterior: The draws of the NUTS coordinates.

    Returns:
        Shape (chain_count, draw_count, member_count).
    """
    draws = posterior["stored_values"].to_numpy()
    offsets = np.cumsum([0, *(item.axes.shape[1] for item in adjustments.values())])
    u = np.tile(mode.astype(np.float32), (*draws.shape[:2], 1))
    for index, (k, adjustment) in enumerate(adjustments.items()):
        coordinates = draws[..., offsets[index] : offsets[index + 1]]
        u[..., loci[k].members] += adjustment.compute_deviations(coordinates)
    for k, (covariance_root, _) in influences.items():
        shape = *draws.shape[:2], len(covariance_root)
        normals = run.make_rng(streams.NRSS_NORMAL_DRAWS, k).standard_normal(shape, np.float32)
        u[..., loci[k].members] += normals @ covariance_root.astype(np.float32)
    return u


def _select_nuts_loci(active_set: ActiveSet, data: SufficientStatistics) -> BoolArray:
    """Per locus: whether NUTS samples it. The smallest loci come first."""
    loci = active_set.loci
    sizes = np.bincount(loci.term_loci[data.entries.terms], minlength=loci.snps.size)
    order = np.argsort(sizes, kind="stable")
    is_sampled = sizes <= MAX_NUTS_ENTRIES_PER_LOCUS
    is_sampled[order] &= sizes[order].cumsum() <= MAX_NUTS_ENTRIES
    return is_sampled


def _build_axes(
    loci: list[LinearizedLocus], adjustments: dict[int, SandwichAdjustment]
) -> csr_array:
    """Return members × NUTS coordinates. A locus without an adjustment has no coordinate."""
    # The offset keeps every entry explicit, since the density reads each row as one run.
    blocks = [
        csr_array(adjustments[k].axes + 1e-300 if k in adjustments else (locus.members.size, 0))
        for k, locus in enumerate(loci)
    ]
    return block_diag(blocks, "csr")[np.argsort(np.concatenate([locus.members for locus in loci]))]


def _make_empty_round(sampling: Sampling, round_index: int, run: Run) -> tuple[xr.Dataset, ...]:
    """Return a round of draws without coordinates, for when NUTS samples no locus."""
    coords = {"chain": range(sampling.chain_count), "draw": range(sampling.draw_count)}
    values = np.zeros((sampling.chain_count, sampling.draw_count, 0))
    return xr.Dataset({"stored_values": ((*coords, "axis"), values)}, coords), xr.Dataset(
        coords=coords
    )


def _list_monitored_edges(
    active_set: ActiveSet, data: SufficientStatistics, snps: pd.Index, nodes: pd.Index
) -> tuple[list[str], TermEntries]:
    """Return the names of each locus's largest edge effects, and their entries indexed by name."""
    loci = active_set.loci
    entries = data.entries
    magnitudes = np.abs(active_set.compute_locus_effects()[:, data.is_used])
    count = max(MONITORED_EDGE_COUNT // len(magnitudes), MIN_MONITORED_PER_LOCUS)
    first, second = (nodes[endpoints[data.is_used]] for endpoints in get_edge_endpoints(len(nodes)))
    names = list[str]()
    indices = np.full(magnitudes.shape, -1)
    for k, snp in enumerate(snps[loci.snps]):
        edge_count = min(count, np.count_nonzero(magnitudes[k]))
        edges = np.argsort(-magnitudes[k], kind="stable")[:edge_count]
        indices[k, edges] = len(names) + np.arange(edges.size)
        names += [f"{snp} on {first[edge]} - {second[edge]}" for edge in edges]
    columns = indices[loci.term_loci[entries.terms], entries.edges]
    return names, entries._replace(edges=columns).select_rows(columns >= 0)
