"""Fitting of the active set: runs of EM, with the noise, nodes and SNPs updated between them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.genetics.operator import CandidateSet
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.em import gaussian, irls
from bayesnet.nrss.inference.em.noise import rescale_terms, update_noise
from bayesnet.nrss.inference.selection import term_updates
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate, NoiseModel
from bayesnet.nrss.inference.term_products import list_term_entries


def refine_active_set(
    edge_data: EdgeData,
    config: SearchConfig,
    current: ActiveSet,
    new: ActiveSet,
    noise: NoiseModel,
    candidate_set: CandidateSet,
) -> tuple[ActiveSet, NoiseModel, Float64Array]:
    """Fit the current and new terms jointly, and update their nodes and SNPs.

    The first pass has no factors, which would absorb what a new term's initial value misses.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        current: The confirmed terms.
        new: The candidates' initial terms.
        noise: The edge scales and latent factors.
        candidate_set: The SNPs to which a term may be reassigned.

    Returns:
        The retained terms, the noise model, and each term's evidence ratio.
    """
    noise = replace(noise, loadings=noise.loadings[:0], scores=noise.scores[:, :0])
    estimate = _run_search_em(edge_data, config, current + new, noise)
    estimate = _update_terms(edge_data, config, estimate, candidate_set, allow_removal=False)
    is_minor = len(new) <= config.thresholds.minor_fraction * len(current)
    if not is_minor:
        estimate = _select_effect_scale(edge_data, config, estimate)
    for _ in range(2):
        active_set, noise = update_noise(edge_data, config, estimate.active_set, estimate.noise)
        estimate = replace(estimate, active_set=active_set, noise=noise)
        estimate = _update_terms(edge_data, config, estimate, candidate_set, allow_removal=True)
        if is_minor and not noise.scores.size:
            break

    active_set = estimate.active_set
    noise = estimate.noise
    residual = noise.compute_residual(edge_data, active_set)
    scores = term_updates.compute_subject_scores(edge_data, active_set, noise, residual)
    ratios = term_updates.compute_evidence_ratios(edge_data, config, active_set, scores)
    # Each SNP retains its best term, since the test of its locus decides whether it stays.
    keep_mask = (ratios > config.thresholds.min_evidence_ratio) | _find_best_terms(
        active_set, ratios
    )
    keep_mask &= ~active_set.find_empty_terms()
    return active_set[keep_mask], noise, ratios[keep_mask]


def refit_confirmed_loci(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    noise: NoiseModel,
    evidence_ratios: Float64Array,
) -> ActiveSet:
    """Refit the SNPs that have a term with an evidence ratio above 1, without the others.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The effect terms.
        noise: The edge scales and latent factors.
        evidence_ratios: Shape (term_count,); see `compute_evidence_ratios`.

    Returns:
        The terms of those SNPs.
    """
    confirmed = active_set[np.isin(active_set.snp, active_set.snp[evidence_ratios > 1])]
    if len(confirmed) == len(active_set):
        return confirmed
    return _run_search_em(edge_data, config, confirmed, noise).active_set


def finalize_terms(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, noise: NoiseModel
) -> MapEstimate:
    """Update the noise model, and fit the selected loci under the edges' likelihood family.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The terms of the selected loci.
        noise: The edge scales and latent factors.
    """
    active_set, noise = update_noise(edge_data, config, active_set, noise)
    if edge_data.outcome is None:
        return _run_search_em(edge_data, config, active_set, noise)
    estimate = run_em_retaining_terms(edge_data, config, active_set, noise)[0]
    if not config.variant.selects_nodes or not len(active_set):
        return estimate
    # The search fits a linear model to Pearson residuals, and may add terms for the nonlinearity.
    active_set = estimate.active_set
    residual = irls.compute_marginal_residual(edge_data, estimate) * noise.inverse_scale
    residual = edge_data.missing.residualize_in_place(
        np.asfortranarray(residual - noise.scores @ noise.loadings)
    )
    scores = term_updates.compute_subject_scores(edge_data, active_set, noise, residual)
    ratios = term_updates.compute_evidence_ratios(edge_data, config, active_set, scores)
    weights = term_updates.estimate_node_weights(edge_data, active_set, noise, residual)
    active_set = term_updates.update_supports(config, active_set, *weights, allow_removal=True)
    active_set = active_set[_find_best_terms(active_set, ratios) | (ratios > 1)]
    return run_em_retaining_terms(edge_data, config, active_set, noise)[0]


def run_final_em(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    noise: NoiseModel,
    max_iterations: int | None = None,
) -> tuple[MapEstimate, bool]:
    """Find the mode under the edges' likelihood family.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The initial terms.
        noise: The edge scales and latent factors.
        max_iterations: By default, `config.thresholds.final_iterations`.

    Returns:
        The last estimate, and whether EM converged.
    """
    if max_iterations is None:
        max_iterations = config.thresholds.final_iterations
    limits = max_iterations, config.thresholds.final_tolerance
    if edge_data.outcome is None:
        return gaussian.run_em(edge_data, config, active_set, noise, *limits)
    return irls.run_em(edge_data, config, edge_data.outcome, active_set, noise, *limits)


def run_em_retaining_terms(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    noise: NoiseModel,
    required_edges: BoolArray | None = None,
) -> tuple[MapEstimate, bool, BoolArray]:
    """Run the final EM, and restore the initial weights of each term that it shrinks to zero.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The initial terms.
        noise: The edge scales and latent factors.
        required_edges: A mask of shape (locus_count, edge_count). If EM sets the effect on one of
            these edges to zero, the terms of that edge are restored too.

    Returns:
        The estimate, whether EM converged, and which terms were restored.
    """
    estimate, converged = run_final_em(edge_data, config, active_set, noise)
    restored, is_restored = _restore_empty_terms(config, active_set, estimate.active_set)
    if required_edges is not None:
        is_lost = required_edges & (restored.compute_locus_effects() == 0)
        entries = list_term_entries(active_set.u != 0, active_set.side)
        terms = entries.terms[is_lost[active_set.loci.term_loci[entries.terms], entries.edges]]
        is_restored[terms] = True
        restored = replace(restored, u=np.where(is_restored[:, None], active_set.u, restored.u))
    if is_restored.any():
        estimate = run_final_em(edge_data, config, restored, noise, max_iterations=0)[0]
    return estimate, converged, is_restored


def _restore_empty_terms(
    config: SearchConfig, initial: ActiveSet, fitted: ActiveSet
) -> tuple[ActiveSet, BoolArray]:
    """Return `fitted` with its empty terms reset to `initial`, and the mask of those terms.

    Zero weights are stationary under any prior, but the tests decide what is selected.
    """
    is_restored = fitted.find_empty_terms() & config.variant.restores_empty_terms
    return replace(fitted, u=np.where(is_restored[:, None], initial.u, fitted.u)), is_restored


def _find_best_terms(active_set: ActiveSet, evidence_ratios: Float64Array) -> BoolArray:
    maxima = pd.Series(evidence_ratios).groupby(active_set.snp).transform("max")
    return evidence_ratios >= maxima.to_numpy()


def _update_terms(
    edge_data: EdgeData,
    config: SearchConfig,
    estimate: MapEstimate,
    candidate_set: CandidateSet,
    allow_removal: bool,
) -> MapEstimate:
    active_set = estimate.active_set
    noise = estimate.noise
    residual = noise.compute_residual(edge_data, active_set)
    scores = term_updates.compute_marginal_subject_scores(edge_data, active_set, noise, residual)
    if config.variant.selects_nodes:
        weights = term_updates.estimate_node_weights(edge_data, active_set, noise, residual)
        active_set = term_updates.update_supports(config, active_set, *weights, allow_removal)
    del residual
    active_set = term_updates.reassign_snps(edge_data, config, active_set, scores, candidate_set)
    active_set = term_updates.merge_cliques(edge_data, active_set, noise, estimate.sigma2)
    return _run_search_em(edge_data, config, active_set, noise)


def _select_effect_scale(
    edge_data: EdgeData, config: SearchConfig, estimate: MapEstimate
) -> MapEstimate:
    """Fit the terms in units of each edge's SD and in raw units, and return the closer fit.

    SDs suit real weights. But they include the signal that is still to be found, and a strong one
    distorts terms that are exact in raw units.
    """
    noise = estimate.noise
    if edge_data.outcome is not None or np.ptp(noise.scale[edge_data.is_nonconstant]) == 0:
        return estimate
    other = replace(noise, is_relative=not noise.is_relative)
    alternative = _run_search_em(
        edge_data, config, rescale_terms(estimate.active_set, noise, other), other
    )
    return alternative if alternative.rss < estimate.rss else estimate


def _run_search_em(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, noise: NoiseModel
) -> MapEstimate:
    limits = config.thresholds.search_iterations, config.thresholds.search_tolerance
    estimate = gaussian.run_em(edge_data, config, active_set, noise, *limits)[0]
    restored = _restore_empty_terms(config, active_set, estimate.active_set)[0]
    return replace(estimate, active_set=restored)
