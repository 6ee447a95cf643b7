"""Discrete updates between runs of EM: a term's nodes, its SNP, and whether it is retained."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from bayesnet.array_types import BoolArray, Float32Array, Float64Array
from bayesnet.genetics.operator import CandidateSet
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.selection.conditioning import normalize_rows
from bayesnet.nrss.inference.selection.term_search import select_nodes
from bayesnet.nrss.inference.state import ActiveSet, NoiseModel
from bayesnet.nrss.inference.term_products import U_SIDE, V_SIDE, SideArray, project_on_terms
from bayesnet.nrss.shapes import HUB_WEIGHT_FRACTION, MIN_HUB_PARTNERS
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.graphs import compute_clique_edges, convert_to_matrices, get_edge_index_matrix

MIN_CORRELATION_INCREASE = 1e-5  # for a term to move to another SNP; less is rounding error


def compute_node_threshold(config: SearchConfig, node_count: int) -> float:
    """Return the absolute z-score above which a node belongs to a clique or block."""
    return float(np.sqrt(2 * np.log(node_count)) + config.thresholds.node_threshold_offset)


def estimate_node_weights(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel, residual: Float64Array
) -> tuple[Float64Array, Float64Array, SideArray]:
    """Estimate every node's weight in every term without shrinkage, inside its support or not.

    Standard errors come from the variation between subjects, so they allow for correlated edges.

    Args:
        edge_data: The edges and predictors, in canonical order.
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        residual: The residual in units of the noise, shape (subject_count, edge_count).

    Returns:
        The estimates, their z-scores and their sides, each of shape (term_count, node_count). A
        node outside a block gets the side on which its z-score is larger.
    """
    by_edge = np.ascontiguousarray(residual.T, np.float32)
    observed_fractions = np.zeros(edge_data.is_nonconstant.size)
    observed_fractions[edge_data.is_nonconstant] = edge_data.observed_counts / len(residual)
    side = active_set.side.copy()
    support = active_set.support
    blocks = np.flatnonzero(np.sum(support & (side == U_SIDE), axis=1) > 1)
    terms = np.r_[np.arange(len(active_set)), blocks]
    sides = np.vstack([side, np.where(support, side, -side)[blocks]])
    estimates, z = _regress_nodes(
        active_set.u[terms],
        sides,
        active_set.signed_x[terms].astype(np.float32),
        by_edge,
        convert_to_matrices(noise.effect_to_noise_scale),
        observed_fractions,
        get_edge_index_matrix(edge_data.node_count),
    )
    count = len(active_set)
    is_switched = np.abs(z[count:]) > np.abs(z[blocks])
    for values in (estimates, z, sides):
        values[blocks] = np.where(is_switched, values[count:], values[blocks])
    inflation = edge_data.relatedness.compute_inflation_by_variant(active_set.x, residual)
    return estimates[:count], z[:count] / np.sqrt(inflation)[:, None], sides[:count]


def update_supports(
    config: SearchConfig,
    active_set: ActiveSet,
    estimates: Float64Array,
    z: Float64Array,
    side: SideArray,
    allow_removal: bool,
) -> ActiveSet:
    """Choose each term's nodes from the results of `estimate_node_weights`.

    The mode alone retains nearly all null nodes under any prior that spares weak terms. A clique
    takes all nodes if those below the threshold are jointly significant.

    Args:
        config: The priors and search settings.
        active_set: The effect terms.
        estimates: The unshrunken weights, shape (term_count, node_count).
        z: Their z-scores.
        side: Their sides.
        allow_removal: Whether a node may leave the support.

    Returns:
        The terms with their new supports.
    """
    active_set, estimates, side = _convert_cliques_to_hubs(active_set, estimates, z, side)
    support = np.abs(z) > compute_node_threshold(config, z.shape[1])
    _update_clique_supports(config, active_set, z, support)
    _update_rank_two_supports(config, active_set, estimates, z, side, support)
    if not allow_removal:
        support |= active_set.support
    is_fixed = active_set.is_fixed_support[:, None]
    support = np.where(is_fixed, active_set.support, support)
    u = np.where(active_set.support, active_set.u, estimates) * support
    return _orient_sides(replace(active_set, u=u, side=side, support=support))


def compute_subject_scores(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel, residual: Float64Array
) -> Float64Array:
    """Project each scan on each term, given the other terms.

    Args:
        edge_data: The edges and predictors, in canonical order.
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        residual: The residual in units of the noise, shape (subject_count, edge_count).

    Returns:
        Shape (term_count, subject_count).
    """
    u = active_set.u
    side = active_set.side
    scale = noise.effect_to_noise_scale
    projections, squared_norms = project_on_terms(residual, u, side, scale)
    squared_norms = squared_norms[:, None]
    if edge_data.missing.edges.size:  # a missing value is no evidence for the term's current SNP
        is_observed = edge_data.missing.build_observed_mask(scale.size).astype(float)
        squared_norms = project_on_terms(is_observed, u**2, side, scale**2)[0]
        squared_norms[~active_set.is_clique] /= 2  # the coupling is squared too
    return projections * active_set.sign[:, None] + squared_norms * active_set.x


def compute_marginal_subject_scores(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel, residual: Float64Array
) -> Float64Array:
    """Return the subject scores with the factors integrated out, for comparing SNPs.

    A fixed factor that is parallel to a term absorbs whatever the term's SNP does not explain, so
    `compute_subject_scores` would favor that SNP over the causal one.

    Args:
        edge_data: The edges and predictors, in canonical order.
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        residual: The residual in units of the noise, shape (subject_count, edge_count).

    Returns:
        Shape (term_count, subject_count).
    """
    scores = compute_subject_scores(edge_data, active_set, noise, residual)
    if not noise.loadings.size:
        return scores
    loadings = noise.loadings
    scale = noise.effect_to_noise_scale
    variance = np.einsum("ie,ie", residual, residual) / edge_data.edge_degrees_of_freedom.sum()
    overlaps = project_on_terms(loadings, active_set.u, active_set.side, scale)[0]
    precision = loadings @ loadings.T + variance * np.eye(len(loadings))
    weights = np.linalg.solve(precision, overlaps.T).T
    # The E-step of the factors is repeated, on the residual with the term's own effect added back.
    scores -= active_set.sign[:, None] * (
        weights @ (loadings @ residual.T - variance * noise.scores.T)
    )
    return scores - np.sum(weights * overlaps, axis=1, keepdims=True) * active_set.x


def reassign_snps(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    scores: Float64Array,
    candidate_set: CandidateSet,
) -> ActiveSet:
    """Move each term to the SNP that correlates best with its subject scores.

    This removes proxies that entered before the causal SNP.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The effect terms.
        scores: The subject scores, shape (term_count, subject_count).
        candidate_set: The SNPs to which a term may move.

    Returns:
        The terms with their new SNPs, signs and scales.
    """
    directions = normalize_rows(scores)
    terms = np.arange(len(active_set))
    best_snps = np.zeros(terms.size, np.intp)
    best_r = np.full(terms.size, np.nan)
    # Without a sign, a term can move only to a SNP that correlates positively with its scores.
    compute_strength = np.abs if config.variant.has_signed_terms else np.positive
    for block in candidate_set:
        correlations = directions.astype(np.float32) @ block.x.T
        columns = compute_strength(correlations).argmax(axis=1)
        r = correlations[terms, columns]
        is_better = np.isnan(best_r) | (compute_strength(r) > compute_strength(best_r))
        best_snps[is_better] = block.variant_indices[columns[is_better]]
        best_r[is_better] = r[is_better]
    current_r = np.sum(directions * normalize_rows(active_set.x), axis=1)
    is_moved = compute_strength(best_r) > np.abs(current_r) + MIN_CORRELATION_INCREASE
    if config.variant.max_terms_per_snp == 1:
        is_moved &= ~np.isin(best_snps, active_set.snp)
        is_moved &= np.isin(terms, np.unique(best_snps, return_index=True)[1])
    block = edge_data.predictors.read_dense_block(best_snps)
    norms = edge_data.get_predictor_norms(block)
    norm_ratios = np.linalg.norm(active_set.x, axis=1) / np.where(is_moved, norms, 1)
    return replace(
        active_set,
        snp=np.where(is_moved, best_snps, active_set.snp),
        x=np.where(is_moved[:, None], block.x * norms[:, None], active_set.x),
        sign=np.where(is_moved, np.sign(best_r), 1) * active_set.sign,
        u=active_set.u * np.sqrt(np.where(is_moved, norm_ratios, 1))[:, None],
    )


def compute_evidence_ratios(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, scores: Float64Array
) -> Float64Array:
    """Divide each term's squared t-statistic by the largest that a null term of its size reaches.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The effect terms.
        scores: The subject scores, shape (term_count, subject_count).

    Returns:
        Shape (term_count,).
    """
    r_squared = np.sum(normalize_rows(scores) * normalize_rows(active_set.x), axis=1) ** 2
    t_squared = (edge_data.degrees_of_freedom - 1) * r_squared / (1 - r_squared).clip(1e-12)
    # The other terms both shrink the residual and absorb part of this one.
    value_count = edge_data.degrees_of_freedom * edge_data.edge_count
    residual_fraction = max(1 - np.count_nonzero(active_set.u) / value_count, 0.5)
    penalties = compute_term_penalties(active_set) + compute_snp_penalty(edge_data, config)
    return residual_fraction**2 * t_squared / penalties


def compute_term_penalties(active_set: ActiveSet) -> Float64Array:
    """Return the chi-square penalty for choosing each term's nodes and fitting their weights."""
    is_member = active_set.u != 0
    node_count = active_set.u.shape[1]
    size = np.arange(node_count + 1)
    log_choices = gammaln(node_count + 1) - gammaln(size + 1) - gammaln(node_count - size + 1)
    penalties = 2 * (log_choices + size)
    u_sizes = np.sum(is_member & (active_set.side == U_SIDE), axis=1)
    sizes = is_member.sum(axis=1)
    searched = penalties[u_sizes] + penalties[sizes - u_sizes]
    return np.where(active_set.is_fixed_support, penalties[1] + 2 * sizes, searched)


def compute_snp_penalty(edge_data: EdgeData, config: SearchConfig) -> float:
    """Return the chi-square penalty for choosing one SNP among all."""
    return float(2 * np.log(edge_data.predictors.variant_count / config.fdr))


def merge_cliques(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel, sigma2: float
) -> ActiveSet:
    """Replace a SNP's cliques with fewer, where those describe its effect equally well.

    Args:
        edge_data: The edges and predictors, in canonical order.
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        sigma2: The residual variance, in units of the noise.

    Returns:
        The unchanged terms, followed by the merged ones.
    """
    is_mergeable = active_set.is_clique & ~active_set.is_fixed_support
    snps, counts = np.unique(active_set.snp[is_mergeable], return_counts=True)
    keep_mask = np.ones(len(active_set), bool)
    merged = ActiveSet.create_empty(edge_data)
    for snp in snps[counts > 1]:
        terms = np.flatnonzero(is_mergeable & (active_set.snp == snp))
        cliques = active_set[terms]
        basis, weights = np.linalg.qr(cliques.u.T)
        values, vectors = np.linalg.eigh((weights * cliques.sign) @ weights.T)
        u = (basis @ vectors * np.sqrt(np.abs(values))).T
        chi_squares = np.sum((compute_clique_edges(u) * noise.effect_to_noise_scale) ** 2, axis=1)
        chi_squares *= cliques.x[0] @ cliques.x[0] / sigma2
        support = cliques.support.any(axis=0)
        is_required = (chi_squares > support.sum()) | (chi_squares == chi_squares.max())
        count = is_required.sum()
        if count < terms.size:
            keep_mask[terms] = False
            merged += replace(
                cliques[np.arange(count)],
                sign=np.where(values[is_required] < 0, -1.0, 1.0),
                u=u[is_required] * support,
                support=np.tile(support, (count, 1)),
            )
    return active_set[keep_mask] + merged


def _update_clique_supports(
    config: SearchConfig, active_set: ActiveSet, z: Float64Array, support: BoolArray
) -> None:
    """Update the cliques' rows of `support`, which marks the nodes above the threshold."""
    magnitudes = np.abs(z)
    is_clique = active_set.is_clique
    threshold = compute_node_threshold(config, z.shape[1])
    rows = np.flatnonzero(is_clique)
    support[rows[:, None], np.argsort(-magnitudes[rows], axis=1)[:, :2]] = True
    # Beside a single edge, a node's z-score is based on two edges. It has their heavy tail, and
    # correlates with all others, so only a rescan can show a dense effect.
    is_edge = is_clique & (active_set.support.sum(axis=1) == 2)
    is_isolated = is_edge & (support.sum(axis=1) <= config.thresholds.max_isolated_size)
    support[is_isolated] = (active_set.support | (magnitudes > 2 * threshold))[is_isolated]
    other_count = np.sum(~support, axis=1)
    max_chi_square = other_count + config.thresholds.dense_clique_z * np.sqrt(2 * other_count)
    is_dense = np.sum(z**2 * ~support, axis=1) > max_chi_square
    # The largest weights of a diffuse term also pass the threshold, but only just.
    is_distinct = (
        np.sum((z**2 - config.thresholds.distinct_clique_ratio * threshold**2) * support, axis=1)
        > 0
    )
    is_dense |= active_set.support.all(axis=1) & ~is_distinct
    support[is_clique & ~is_edge & is_dense] = True


def _update_rank_two_supports(
    config: SearchConfig,
    active_set: ActiveSet,
    estimates: Float64Array,
    z: Float64Array,
    side: SideArray,
    support: BoolArray,
) -> None:
    """Update the rows of `support` for hubs and blocks. Each side retains at least one node."""
    in_u = active_set.support & (side == U_SIDE)
    hubs = np.flatnonzero(in_u.sum(axis=1) == 1)
    rows = np.flatnonzero(~active_set.is_clique)
    # A node with a minor weight beside a hub reflects the noise that nodes share.
    u_weights = np.abs(estimates) * (support & (side == U_SIDE))
    is_minor = u_weights < config.thresholds.min_side_weight_fraction * u_weights.max(
        axis=1, keepdims=True
    )
    is_hub = active_set.shapes == "hub"
    support &= ~(is_hub[:, None] & (side == U_SIDE) & is_minor)
    support[hubs] = in_u[hubs] | select_nodes(z[hubs] * (side[hubs] == V_SIDE), 1)
    for required in (U_SIDE, V_SIDE):
        support[rows, np.argmax((1 + np.abs(z[rows])) * (side[rows] == required), axis=1)] = True


def _convert_cliques_to_hubs(
    active_set: ActiveSet, estimates: Float64Array, z: Float64Array, side: SideArray
) -> tuple[ActiveSet, Float64Array, SideArray]:
    """Convert to a hub each clique that has one large weight and a negligible remainder."""
    squares = active_set.u**2
    sizes = np.count_nonzero(active_set.u, axis=1)
    total = squares.sum(axis=1)
    largest = squares.max(axis=1)
    hub_fraction = (
        2 * largest * (total - largest) / (total**2 - np.sum(squares**2, axis=1) + 1e-300)
    )
    remainder = (1 - hub_fraction) * np.sum(z**2 * (squares > 0), axis=1)
    is_hub = active_set.is_clique & (sizes > MIN_HUB_PARTNERS)
    is_hub &= (hub_fraction > HUB_WEIGHT_FRACTION) & (remainder < 2 * sizes)
    hub_side = np.where(squares == largest[:, None], U_SIDE, V_SIDE)
    side = np.where(is_hub[:, None], hub_side, side).astype(np.int8)
    factors = np.where(is_hub, np.sqrt(2), 1)[:, None]  # for the coupling of 1/2
    converted = replace(
        active_set,
        u=active_set.u * factors,
        side=np.where(is_hub[:, None], side, active_set.side),
    )
    return converted, estimates * factors, side


def _orient_sides(active_set: ActiveSet) -> ActiveSet:
    """Put the smaller vector of each term on `U_SIDE`, and all other nodes on `V_SIDE`."""
    side = active_set.side
    support = active_set.support
    side = np.where(np.sum(side * support, axis=1, keepdims=True) > 0, -side, side)
    side = np.where(support | (side == 0), side, V_SIDE)
    return replace(active_set, side=side.astype(np.int8))


@compile_kernel(fastmath={"reassoc", "contract"})
def _regress_nodes(
    u: Float64Array,
    side: SideArray,
    x: Float32Array,
    by_edge: Float32Array,
    scale: Float64Array,
    observed_fractions: Float64Array,
    edge_indices: NDArray[np.uint32],
) -> tuple[Float64Array, Float64Array]:
    """Regress each node's edges to each term on that term's predictor.

    Args:
        u: The node weights, shape (term_count, node_count).
        side: The side of each weight.
        x: The signed predictors, shape (term_count, subject_count).
        by_edge: The transposed residual, shape (edge_count, subject_count).
        scale: The terms' unit on each edge, shape (node_count, node_count).
        observed_fractions: The fraction of subjects in whom each edge is observed.
        edge_indices: The edge index of each node pair, shape (node_count, node_count).

    Returns:
        The unshrunken weights and their z-scores, both of the shape of `u`.
    """
    term_count, node_count = u.shape
    estimates = np.zeros_like(u)
    z = np.zeros_like(u)
    sums = np.empty(x.shape[1], np.float32)  # each subject's residual from a node to the term
    for a in range(term_count):
        members = np.flatnonzero(u[a])
        predictor = x[a]
        for v in range(node_count):
            sums[:] = 0
            curvature = 0.0
            for w in members:
                coupling = 0.5 * (side[a, v] != side[a, w]) + (side[a, v] == 0)
                weight = np.float32(coupling * scale[v, w] * u[a, w])
                if weight != 0:
                    curvature += float(weight * weight) * observed_fractions[edge_indices[v, w]]
                    edge = by_edge[edge_indices[v, w]]
                    for i in range(sums.size):
                        sums[i] += weight * edge[i]
            if curvature < 1e-30:
                continue
            squared_norm = np.float32(0)
            product = np.float32(0)
            for i in range(sums.size):
                squared_norm += predictor[i] * predictor[i]
                product += predictor[i] * sums[i]
            slope = product / squared_norm
            pooled = np.float32(0)
            sandwich = np.float32(0)
            for i in range(sums.size):
                error = sums[i] - slope * predictor[i]
                pooled += error * error
                sandwich += error * error * predictor[i] * predictor[i]
            # The sandwich keeps one outlying carrier from adding a node; alone it is too noisy.
            variance = max(float(pooled * squared_norm / sums.size), float(sandwich), 1e-30)
            estimates[a, v] = u[a, v] + slope / curvature
            z[a, v] = estimates[a, v] * curvature * squared_norm / np.sqrt(variance)
    return estimates, z
