"""The edges that each locus changes, at a false discovery rate.

Every edge is tested by its own regression, so no p-value assumes a shape. The
terms only divide the edges into families, and the Benjamini-Hochberg rule runs within each. An
edge joins a term's family on the evidence of other edges, which leaves its own p-value valid.

The regressions adjust for the leading noise factors, unless the locus has a diffuse term: such an
effect cannot be distinguished from those factors.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import stdtr, stdtrit

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.intervals import INTERVAL_PROBABILITY
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.contrasts import LocusContrasts, build_contrasts
from bayesnet.nrss.inference.em.irls import compute_marginal_residual
from bayesnet.nrss.inference.selection.candidates import balance_sides
from bayesnet.nrss.inference.selection.term_updates import compute_node_threshold
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate, NoiseModel
from bayesnet.nrss.inference.term_products import U_SIDE, V_SIDE, list_term_entries
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.missing_patterns import MissingPatterns
from bayesnet.stats.p_values import compute_q_values
from bayesnet.stats.projection import residualize_in_place
from bayesnet.stats.robust import estimate_slopes

BATCH_SIZE = 128  # loci
NO_TERM = -1
MIN_INFORMATION = 1e-3  # of an incomplete edge on a predictor, relative to a complete edge


@dataclass(frozen=True)
class EdgeDiscoveries:
    """One row per locus and significant edge, sorted by locus."""

    loci: IndexArray  # indices into `ActiveSet.loci`
    edges: IndexArray
    q_values: Float64Array
    estimates: Float64Array  # by the edge's own regression, per unit of the model's x
    fitted: Float64Array  # by the terms, in the same units
    standard_errors: Float64Array
    # The critical value of a 95% interval that allows for the edge's selection (Benjamini and
    # Yekutieli 2005).
    critical_values: Float64Array
    is_in_term_family: BoolArray


def discover_edges(
    edge_data: EdgeData, config: SearchConfig, estimate: MapEstimate
) -> EdgeDiscoveries:
    """Test every edge for every locus.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: Supplies the false discovery rate.
        estimate: The mode of the selected terms.

    Returns:
        The edges that are significant at `config.fdr`.
    """
    active_set = estimate.active_set
    contrasts = build_contrasts(edge_data, active_set)
    fitted = contrasts.identify_effects(
        active_set.compute_locus_effects() * estimate.noise.effect_scale
    )
    estimates, standard_errors = _regress_edges(edge_data, estimate, contrasts, fitted)
    t = np.divide(estimates, standard_errors, out=np.zeros_like(estimates), where=estimates != 0)
    families = _assign_families(config, active_set, t)
    families[:, ~edge_data.is_nonconstant] = NO_TERM

    # Only a p-value below `fdr` can be rejected, and most are not.
    min_t = stdtrit(contrasts.degrees_of_freedom, 1 - config.fdr / 2)
    loci, edges = np.nonzero(np.abs(t) >= min_t[:, None])
    degrees_of_freedom = contrasts.degrees_of_freedom[loci]
    terms = families[loci, edges]
    p_values = 2 * stdtr(degrees_of_freedom, -np.abs(t[loci, edges]))
    is_in_term = families != NO_TERM
    term_sizes = np.bincount(families[is_in_term], minlength=len(active_set))
    test_counts = np.r_[term_sizes, edge_data.edge_count - is_in_term.sum(axis=1)]
    family_indices = np.where(terms != NO_TERM, terms, len(active_set) + loci)
    order = np.argsort(family_indices, kind="stable")
    q_values = np.ones(loci.size)
    for rows in np.split(order, np.flatnonzero(np.diff(family_indices[order])) + 1):
        if rows.size:
            q_values[rows] = compute_q_values(p_values[rows], test_counts[family_indices[rows[0]]])

    rows = np.flatnonzero(q_values <= config.fdr)
    rejected_families = family_indices[rows]
    rejected_fractions = (
        np.bincount(rejected_families, minlength=test_counts.size)[rejected_families]
        / test_counts[rejected_families]
    )
    return EdgeDiscoveries(
        loci[rows],
        edges[rows],
        q_values[rows],
        estimates[loci[rows], edges[rows]],
        fitted[loci[rows], edges[rows]],
        standard_errors[loci[rows], edges[rows]],
        -stdtrit(degrees_of_freedom[rows], (1 - INTERVAL_PROBABILITY) / 2 * rejected_fractions),
        terms[rows] != NO_TERM,
    )


def add_edge_terms(
    active_set: ActiveSet, noise: NoiseModel, discoveries: EdgeDiscoveries
) -> ActiveSet:
    """Add a weight for each significant edge whose fitted effect is 0 or has the wrong sign.

    An edge that is incident to a hub of its locus joins that hub. The others form new hub terms,
    one node at a time.

    Args:
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        discoveries: The significant edges of the loci of `active_set`.

    Returns:
        The updated terms, followed by the new ones.
    """
    scale = noise.effect_scale[discoveries.edges]
    fitted = discoveries.fitted / scale
    targets = discoveries.estimates / scale
    rows = np.flatnonzero(fitted * targets <= 0)
    u = active_set.u.copy()
    side = active_set.side
    support = active_set.support.copy()
    in_u = support & (side == U_SIDE)
    loci = active_set.loci
    hub_terms = np.flatnonzero(in_u.sum(axis=1) == 1)
    parents = []
    new_u = []
    for locus in np.unique(discoveries.loci[rows]):
        selected = rows[discoveries.loci[rows] == locus]
        endpoints = np.array(get_edge_endpoints(u.shape[1]))[:, discoveries.edges[selected]]
        remainders = (targets - fitted)[selected]
        term_by_hub = {in_u[a].argmax(): a for a in hub_terms[loci.term_loci[hub_terms] == locus]}
        while remainders.size:
            degrees = np.bincount(endpoints.ravel(), minlength=u.shape[1])
            hub = next((node for node in term_by_hub if degrees[node]), degrees.argmax())
            is_incident = (endpoints == hub).any(axis=0)
            partners = endpoints[:, is_incident].sum(axis=0) - hub
            if hub in term_by_hub:
                term = term_by_hub[hub]
                u[term, partners] += (
                    2 * remainders[is_incident] * active_set.sign[term] / u[term, hub]
                )
                support[term, partners] = True
            else:
                parents.append((loci.first_terms[locus], hub))
                new_u.append(np.bincount(partners, 2 * remainders[is_incident], u.shape[1]))
                new_u[-1][hub] = 1
            endpoints = endpoints[:, ~is_incident]
            remainders = remainders[~is_incident]

    terms, hubs = np.reshape(parents, (-1, 2)).astype(np.intp).T
    new_side = np.where(hubs[:, None] == np.arange(u.shape[1]), U_SIDE, V_SIDE).astype(np.int8)
    weights = np.reshape(new_u, new_side.shape)
    # The sign takes the direction, so that the weights do not depend on the counted allele.
    signs = np.where(np.sum(weights * (new_side == V_SIDE), axis=1) < 0, -1.0, 1.0)
    weights = balance_sides(np.where(new_side == V_SIDE, weights * signs[:, None], 1), new_side)
    parent = active_set[terms]
    new = ActiveSet(parent.snp, parent.x, signs, weights, new_side, weights != 0, signs != 0)
    return replace(active_set, u=u, support=support) + new


def _regress_edges(
    edge_data: EdgeData, estimate: MapEstimate, contrasts: LocusContrasts, fitted: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return loci × edges of unshrunken effects and of their robust standard errors."""
    effects = fitted.copy()
    standard_errors = np.zeros_like(fitted)
    if not len(effects):
        return effects, standard_errors
    residual = compute_marginal_residual(edge_data, estimate)
    missing = edge_data.missing

    def regress_batch(selected: LocusContrasts, loci: IndexArray) -> None:
        slopes, variances = estimate_slopes(selected.x[loci], residual, selected.leverage)
        if missing.edges.size:
            incomplete = residual[:, missing.edges]
            for row, x in enumerate(selected.x[loci]):
                slopes[row, missing.edges], variances[row, missing.edges] = _regress_incomplete(
                    missing, x, incomplete, selected.leverage
                )
        if edge_data.relatedness.relative_groups:
            for row, x in enumerate(selected.x[loci]):
                variances[row] *= edge_data.relatedness.compute_inflation_by_outcome(
                    x, residual, slopes[row]
                )
        norms = selected.norms[loci, None]
        effects[loci] += slopes / norms
        standard_errors[loci] = np.sqrt(variances) / norms

    is_diffuse = estimate.active_set.find_diffuse_loci()
    for selected, loci in (
        (contrasts, np.flatnonzero(is_diffuse)),
        (contrasts.adjust_for_factors(edge_data, estimate.noise), np.flatnonzero(~is_diffuse)),
    ):
        residualize_in_place(residual, selected.factors)
        residual[:, missing.edges] *= missing.observed_mask
        batches = [loci[rows] for rows in make_batch_slices(loci.size, BATCH_SIZE)]
        list(map_in_threads(partial(regress_batch, selected), batches))
    return effects * edge_data.is_nonconstant, np.maximum(standard_errors, 1e-9 * np.abs(effects))


def _regress_incomplete(
    missing: MissingPatterns, x: Float64Array, residual: Float64Array, leverage: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Regress each incomplete edge among the subjects in whom it is observed.

    The variance is infinite where the covariates determine `x` among those subjects.
    """
    edge_x = missing.residualize_predictor(x)
    information = np.sum(edge_x**2, axis=1)
    is_testable = information > MIN_INFORMATION
    scales = is_testable / np.sqrt(information.clip(MIN_INFORMATION))
    slopes, variances = estimate_slopes(
        edge_x * scales[:, None], residual, leverage, missing.observed_mask
    )
    return slopes * scales, np.where(is_testable, variances * scales**2, np.inf)


def _assign_families(config: SearchConfig, active_set: ActiveSet, t: Float64Array) -> IndexArray:
    """Return loci × edges: the term in whose family each edge is tested, or `NO_TERM`.

    A hub's family is all its edges. In a clique or block, an edge's two nodes must each pass the
    node threshold without that edge. A diffuse term defines no family.
    """
    u = active_set.u
    side = active_set.side
    loci = active_set.loci
    shapes = active_set.shapes
    in_u = active_set.support & (side == U_SIDE)
    is_hub = (shapes == "hub") & (in_u.sum(axis=1) == 1)
    is_eligible = ~np.isin(shapes, ["edges", "diffuse"])
    support = (is_hub[:, None] | active_set.support) & is_eligible[:, None]
    entries = list_term_entries(support, side)
    rows = loci.term_loci[entries.terms]
    weights = u[support]
    z = t[rows, entries.edges] * active_set.sign[entries.terms]
    members = np.r_[entries.first_members, entries.second_members]
    partner_weights = weights[np.r_[entries.second_members, entries.first_members]]

    def sum_other_edges(values: Float64Array) -> Float64Array:
        return np.bincount(members, values)[members] - values

    scores = sum_other_edges(partner_weights * np.tile(z, 2)) * np.sign(weights[members])
    variances = sum_other_edges(partner_weights**2 * np.tile(z != 0, 2)).clip(0)
    is_supported = scores > compute_node_threshold(config, u.shape[1]) * np.sqrt(variances)
    is_member = is_supported.reshape(2, -1).all(axis=0)
    is_member |= (is_hub | active_set.is_fixed_support)[entries.terms]
    # Where terms overlap, the edge is assigned to the first.
    keys, first = np.unique((rows * t.shape[1] + entries.edges)[is_member], return_index=True)
    families = np.full(t.shape, NO_TERM)
    families.flat[keys] = entries.terms[is_member][first]
    return families
