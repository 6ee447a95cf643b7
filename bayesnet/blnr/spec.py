"""Two equivalent PyMC specs of BLNR. Equation numbers are those of the paper.

`build_edge_model` is the spec to read and extend. `build_collapsed_model` integrates out the latent
block means and the random effects, and is the spec that the custom steps sample.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesnet.blnr.design.blocks import BlockStatistics, EdgeData, Labels, build_pair_index_matrix
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.core.pymc_setup import pm, pt
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.mixed.likelihood import FAMILY, INTERCEPT, SLOPE


@dataclass(frozen=True)
class SpecData:
    """The data on which the spec is conditional.

    Attributes:
        coords: The coordinates of `node`, `block`, `pair`, `term` and `regressor`.
        edges: The analyzed scans.
        design: The mixed model.
        blocks: The block statistics. Their scales stay fixed if the partition is sampled.
        labels: The fixed partition, shape (node_count,), or None to make it a random variable.
    """

    coords: dict[str, Any]
    edges: EdgeData
    design: MixedModelDesign
    blocks: BlockStatistics
    labels: Labels | None


def build_edge_model(data: SpecData) -> pm.Model:
    """Build the spec in which every edge weight of every scan of `data` is observed."""
    design, blocks = data.design, data.blocks
    v, w = get_edge_endpoints(data.edges.node_count)
    weights = data.edges.values[data.edges.rows] - data.edges.intercepts
    scan, edge = np.nonzero(~np.isnan(weights))
    coords = {
        "scan": range(design.time.size),
        "person": range(design.subject_count),
        "family": range(design.family_count),
    }

    with pm.Model(coords=data.coords | coords) as model:
        labels, mean, var = _define_priors(data)

        # (3): a random intercept and correlated slope per subject, and an intercept per family
        if design.is_estimated[INTERCEPT]:
            b0 = pm.Normal("b0", 0, pt.sqrt(var["intercept"]), dims=("pair", "person"))
            mean += b0[:, design.subject_indices]
        if design.is_estimated[SLOPE]:
            b1_mean = var["slope_on_intercept"] * b0
            b1 = pm.Normal("b1", b1_mean, pt.sqrt(var["slope"]), dims=("pair", "person"))
            mean += b1[:, design.subject_indices] * design.time
        if design.is_estimated[FAMILY]:
            u = pm.Normal("shared", 0, pt.sqrt(var["family"]), dims=("pair", "family"))
            mean += u[:, design.family_indices[design.subject_indices]]
        m = pm.Normal("m", mean, pt.sqrt(var["scan"]), dims=("pair", "scan"))

        # (1): an edge weight is normal around its block pair's mean in that scan
        pair_indices = pt.as_tensor(build_pair_index_matrix(len(data.coords["block"])))
        pair = pair_indices[labels[v], labels[w]][edge]
        sd = pt.sqrt(var["edge"][pair, 0]) * blocks.edge_scale
        block_means = m * blocks.pair_scales[:, None]
        pm.Normal("A", block_means[pair, scan], sd, observed=weights[scan, edge])
    return model


def build_collapsed_model(data: SpecData) -> pm.Model:
    """Build the spec that observes only the block means of `data` and the squares around them."""
    design, blocks = data.design, data.blocks
    with pm.Model(coords=data.coords) as model:
        labels, mean, var = _define_priors(data)
        statistics = blocks.y, blocks.noise, blocks.within_squares, blocks.degrees_of_freedom
        if data.labels is None:
            statistics = _compute_block_statistics(data, labels)
        y, noise, within_squares, degrees_of_freedom = statistics
        is_observed = pt.gt(noise, 0)
        v = pt.switch(is_observed, var["scan"] + var["edge"] * noise, 1)
        weight, r = is_observed / v, y - mean

        def sum_by_group(group: NDArray, values: Any) -> Any:
            return pt.zeros((len(blocks.y), group[-1] + 1))[:, group].inc(values)

        # Sweep each subject's two effects out of the cross products of r and the family intercept.
        z0 = pt.sqrt(var["intercept"]) * (1 + var["slope_on_intercept"] * design.time)
        z1 = pt.sqrt(var["slope"]) * design.time
        columns = {"z0": z0, "z1": z1, "one": 1, "r": r}
        gram = {
            (a, b): sum_by_group(design.subject_indices, weight * first * second)
            for a, first in columns.items()
            for b, second in columns.items()
        }
        log_det = pt.log(v).sum()
        for z in ("z0", "z1"):
            pivot = 1 + gram[z, z]
            gram = {
                (a, b): value - gram[a, z] * gram[z, b] / pivot for (a, b), value in gram.items()
            }
            log_det += pt.log(pivot).sum()
        pivot = 1 + var["family"] * sum_by_group(design.family_indices, gram["one", "one"])
        family_score = sum_by_group(design.family_indices, gram["one", "r"])
        squares = gram["r", "r"].sum() - (var["family"] * family_score**2 / pivot).sum()
        deviance = squares + log_det + pt.log(pivot).sum() + is_observed.sum() * np.log(2 * np.pi)
        pm.Potential("means", -0.5 * deviance)

        edge_variance = var["edge"][:, 0]
        weight_count = is_observed.sum() + degrees_of_freedom.sum()
        log_noise = pt.log(pt.switch(is_observed, noise, 1))
        log_jacobian = 0.5 * log_noise.sum() - weight_count * np.log(blocks.edge_scale)
        within_deviance = (
            degrees_of_freedom * pt.log(2 * np.pi * edge_variance) + within_squares / edge_variance
        )
        pm.Potential("within", log_jacobian - 0.5 * within_deviance.sum())
    return model


def _define_priors(data: SpecData) -> tuple[Any, Any, dict[str, Any]]:
    """Add the priors to the current model.

    Returns:
        The labels, shape (node_count,); the fixed effects, shape (pair_count, scan_count); and the
        variance components by name, each of shape (pair_count, 1).
    """
    design, p, labels = data.design, data.design.priors, data.labels

    # The partition, unless it is fixed
    if labels is None:
        pi = pm.Dirichlet("pi", np.full(len(data.coords["block"]), p.concentration), dims="block")
        labels = pm.Categorical("labels", pi, dims="node")

    # (4), (5): spike and slab; with heredity, the interaction needs both main effects
    delta = pm.Bernoulli("delta", p.inclusion_odds / (1 + p.inclusion_odds), dims=("pair", "term"))
    has_heredity = design.heredity and len(design.terms) == 3
    included = delta[:, -1].set(delta.prod(axis=1)) if has_heredity else delta
    beta = included * pm.Normal("slab", 0, p.slab_sd, dims=("pair", "term"))
    nuisance = pm.Normal("nuisance", 0, p.nuisance_sd, dims=("pair", "regressor"))
    mean = pt.dot(pt.concatenate([nuisance, beta], axis=1), design.x.T)

    # The inverse Wishart prior on a subject's effects, factored into three conditionals
    df, rate = p.wishart_df, p.wishart_scale / 2
    zeros = pt.zeros(len(data.blocks.y))
    var = dict.fromkeys(("intercept", "slope_on_intercept", "slope", "family"), zeros)
    var["scan"] = pm.InverseGamma("scan_variance", p.variance_shape, p.variance_rate, dims="pair")
    var["edge"] = pm.InverseGamma("edge_variance", p.variance_shape, p.variance_rate, dims="pair")
    if design.is_estimated[INTERCEPT]:
        var["intercept"] = pm.InverseGamma("intercept_variance", (df - 1) / 2, rate, dims="pair")
    if design.is_estimated[SLOPE]:
        var["slope"] = pm.InverseGamma("slope_variance", df / 2, rate, dims="pair")
        sd = pt.sqrt(var["slope"] / p.wishart_scale)
        var["slope_on_intercept"] = pm.Normal("slope_on_intercept", 0, sd, dims="pair")
    if design.is_estimated[FAMILY]:
        var["family"] = pm.InverseGamma("family_variance", (df - 1) / 2, rate, dims="pair")
    return pt.as_tensor(labels), mean, {name: value[:, None] for name, value in var.items()}


def _compute_block_statistics(data: SpecData, labels: Any) -> tuple[Any, Any, Any, Any]:
    """Compute the first four fields of `BlockStatistics`, for `labels` that are a tensor."""
    edges, blocks = data.edges, data.blocks
    v, w = get_edge_endpoints(edges.node_count)
    pair = pt.as_tensor(build_pair_index_matrix(len(data.coords["block"])))[labels[v], labels[w]]
    membership = pt.eq(np.arange(len(blocks.y))[:, None], pair).astype("float64")
    weights = (pt.as_tensor(edges.values)[edges.rows] - edges.intercepts).T
    is_observed = 1.0 - pt.isnan(weights)
    weights = pt.switch(pt.isnan(weights), 0, weights)
    counts, sums = membership @ is_observed, membership @ weights
    inverse_counts = pt.gt(counts, 0) / pt.maximum(counts, 1)
    within_squares = (membership @ weights**2 - sums**2 * inverse_counts).sum(axis=1)
    return (
        sums * inverse_counts / blocks.pair_scales[:, None],
        inverse_counts * (blocks.edge_scale / blocks.pair_scales[:, None]) ** 2,
        within_squares / blocks.edge_scale**2,
        pt.maximum(counts - 1, 0).sum(axis=1),
    )
