"""Posterior draws given the initial partition: at the mode of the variances, or by MCMC."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.array_types import Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Labels
from bayesnet.blnr.design.mixed_model import VARIANCE_NAMES, MixedModelDesign
from bayesnet.blnr.inference.mcmc.labels import relabel_draws
from bayesnet.blnr.inference.mcmc.spike_slab import CoefficientMixture
from bayesnet.blnr.inference.mcmc.variance_components import (
    LaplaceApproximation,
    fit_laplace_approximation,
)
from bayesnet.blnr.inference.partition.block_count import build_sketch, search_labels
from bayesnet.core.convergence import sample_until_converged
from bayesnet.core.sampling import Sampling
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run

MAP_DRAW_COUNT = 2000


class PosteriorDraws(NamedTuple):
    """The draws of one fit, in the model's units.

    Attributes:
        variables: The spec's variables and `inclusion`, by chain and draw.
        mode_converged: False if the variances are fixed at a mode that was not reached.
        sample_stats: The `acceptance_rate` by chain and draw, if MCMC was run.
        convergence: R-hat and ESS by quantity, if MCMC was run.
    """

    variables: xr.Dataset
    mode_converged: bool = True
    sample_stats: xr.Dataset | None = None
    convergence: pd.DataFrame | None = None


def draw_at_mode(
    design: MixedModelDesign, blocks: BlockStatistics, coords: dict[str, Any], run: Run
) -> PosteriorDraws:
    """Draw the coefficients exactly, with the variances fixed at their mode.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        coords: The spec's coordinates.
        run: Source of the seed.
    """
    laplace = fit_laplace_approximation(design, blocks)
    rng = run.make_rng(streams.BLNR_MAP_DRAWS)
    mixture = CoefficientMixture(design, blocks, laplace.variances)
    draws = [mixture.draw_coefficients(rng) for _ in range(MAP_DRAW_COUNT)]
    delta, slab, nuisance = (np.array(values)[None] for values in zip(*draws, strict=True))
    dims = ("chain", "draw", "pair")
    variables: dict[str, tuple] = {
        "delta": ((*dims, "term"), delta),
        "slab": ((*dims, "term"), slab),
        "nuisance": ((*dims, "regressor"), nuisance),
        "inclusion": (
            (*dims, "term"),
            np.broadcast_to(mixture.inclusion_probabilities, slab.shape),
        ),
    }
    for k in np.flatnonzero(design.is_estimated):
        variables[VARIANCE_NAMES[k]] = (
            dims,
            np.broadcast_to(laplace.variances[:, k], slab.shape[:3]),
        )
    labels = {name: list(coords[name]) for name in ("pair", "term", "regressor")}
    dataset = xr.Dataset(variables, {"chain": [0], "draw": range(MAP_DRAW_COUNT), **labels})
    return PosteriorDraws(dataset, laplace.converged)


def sample_posterior(
    edges: EdgeData,
    design: MixedModelDesign,
    blocks: BlockStatistics,
    labels: Labels,
    coords: dict[str, Any],
    sample_partition: bool,
    sampling: Sampling,
    run: Run,
) -> PosteriorDraws:
    """Sample the posterior by MCMC, in rounds until the chains have converged.

    Args:
        edges: The analyzed scans.
        design: The mixed model.
        blocks: The block statistics under `labels`.
        labels: The partition, shape (node_count,). If it is sampled, this is the first chain's
            start and the reference for relabeling.
        coords: The spec's coordinates.
        sample_partition: Whether the partition is sampled.
        sampling: Numbers of chains, draws and rounds.
        run: Seed, checkpoint and progress output.
    """
    # These import PyMC, which a fit at the mode does not need.
    from bayesnet.blnr.inference.mcmc.steps import sample_chains
    from bayesnet.blnr.spec import SpecData

    starts = [(labels, fit_laplace_approximation(design, blocks))] * sampling.chain_count
    if sample_partition:
        starts[1:] = _search_chain_starts(
            edges, design, blocks, range(1, sampling.chain_count), run
        )
    data = SpecData(coords, edges, design, blocks, None if sample_partition else labels)

    def sample_round(settings: Sampling, round_index: int, run: Run) -> tuple[xr.Dataset, ...]:
        if round_index:
            run = replace(run, seed=run.spawn_child(streams.BLNR_SAMPLING_ROUNDS, round_index).seed)
        trace = sample_chains(data, starts, settings.draw_count, run)
        variables = trace.drop_vars("acceptance_rate")
        if sample_partition:
            variables = relabel_draws(variables, labels)
        return variables, trace[["acceptance_rate"]].drop_attrs()

    get_monitored = partial(_get_monitored_quantities, design)
    (variables, sample_stats), convergence = sample_until_converged(
        sample_round, get_monitored, sampling, run
    )
    return PosteriorDraws(variables, sample_stats=sample_stats, convergence=convergence)


def compute_term_coefficients(design: MixedModelDesign, variables: xr.Dataset) -> Float64Array:
    """Compute the spec's `beta`, shape (chain_count, draw_count, pair_count, term_count)."""
    return design.apply_heredity(variables["delta"].to_numpy()) * variables["slab"].to_numpy()


def _search_chain_starts(
    edges: EdgeData, design: MixedModelDesign, blocks: BlockStatistics, chains: range, run: Run
) -> list[tuple[Labels, LaplaceApproximation]]:
    """Search for a partition separately for each chain, so that the chains can disagree."""
    sketch = build_sketch(edges, run)
    starts = []
    for chain in chains:
        labels = search_labels(edges, sketch, blocks.block_count, run, attempt=chain)
        laplace = fit_laplace_approximation(design, blocks.with_labels(edges, labels))
        starts.append((labels, laplace))
    return starts


def _get_monitored_quantities(
    design: MixedModelDesign, variables: xr.Dataset
) -> dict[str, Float64Array]:
    """Name each effect and variance. After relabeling, a pair is the same in every chain."""
    effects = compute_term_coefficients(design, variables)
    variances = {name: variables[name].to_numpy() for name in VARIANCE_NAMES if name in variables}
    quantities = {}
    for k, pair in enumerate(variables["pair"].to_numpy()):
        for j, term in enumerate(design.terms):
            quantities[f"the {term} effect in blocks {pair}"] = effects[:, :, k, j]
        for name, draws in variances.items():
            quantities[f"the {name.replace('_', ' ')} in blocks {pair}"] = draws[:, :, k]
    return quantities
