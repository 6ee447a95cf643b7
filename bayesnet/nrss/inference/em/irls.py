"""The mode for binary and count edges: EM whose M-step is reweighted least squares."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.em import gaussian
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate, NoiseModel
from bayesnet.stats.glm import EdgeGlm
from bayesnet.stats.projection import residualize_in_place

# The linear fit to Pearson residuals overshoots where the link is steep.
INITIAL_WEIGHT_FRACTIONS = (1, 0.7, 0.5, 0.25)


def iterate_em(
    edge_data: EdgeData,
    config: SearchConfig,
    null_outcome: EdgeGlm,
    active_set: ActiveSet,
    noise: NoiseModel,
) -> Iterator[MapEstimate]:
    """Yield the initial point, and then the point after each step, indefinitely.

    Only the edges of some term are refitted. The others keep their fit in `null_outcome`.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        null_outcome: The covariates-only GLM of every edge.
        active_set: The initial terms.
        noise: The edge scales and latent factors.
    """
    is_used = find_used_edges(edge_data, active_set)
    is_other = edge_data.is_nonconstant & ~is_used
    other_log_likelihood = null_outcome.compute_log_density(0.0)[is_other].sum()
    outcome = null_outcome.select_edges(is_used)
    scale = noise.effect_scale[is_used]
    x = active_set.x[active_set.loci.first_terms]
    gram = active_set.signed_x @ active_set.signed_x.T
    estimate = gaussian.initialize_estimate(edge_data, config, active_set, noise)

    def predict_terms(u: Float64Array) -> Float64Array:
        return compute_term_predictor(replace(active_set, u=u), noise, is_used)

    def compute_loss(u: Float64Array) -> float:
        point = replace(estimate, active_set=replace(active_set, u=u))
        log_prior = gaussian.compute_log_prior(edge_data, config, point)
        return -(outcome.compute_log_density(predict_terms(u)).sum() + log_prior)

    trials = [active_set.u * fraction for fraction in INITIAL_WEIGHT_FRACTIONS]
    u = max(trials, key=lambda u: outcome.compute_log_density(predict_terms(u)).sum())
    while True:
        predictor = predict_terms(u)
        outcome = outcome.fit_coefficients(predictor, max_iterations=1)
        estimate = replace(estimate, active_set=replace(active_set, u=u))
        estimate = gaussian.update_hyperparameters(edge_data, config, estimate)
        yield replace(
            estimate,
            outcome=null_outcome.replace_edges(is_used, outcome),
            log_likelihood=other_log_likelihood + outcome.compute_log_density(predictor).sum(),
        )

        # One working weight per edge retains the Gaussian M-step; step halving corrects for it.
        score, working_weights = outcome.compute_derivatives(predictor)
        root_weights = np.sqrt(working_weights.mean(axis=0))
        weighted_scale = np.zeros(is_used.size)
        cross_products = np.zeros((len(x), is_used.size))
        weighted_scale[is_used] = root_weights * scale
        cross_products[:, is_used] = x @ (predictor * root_weights + score / root_weights)
        updated = gaussian.update_weights(
            edge_data, config, estimate, gram, cross_products, weighted_scale
        )
        u = gaussian.take_descent_step(compute_loss, u, updated[0] - u)


def run_em(
    edge_data: EdgeData,
    config: SearchConfig,
    null_outcome: EdgeGlm,
    active_set: ActiveSet,
    noise: NoiseModel,
    max_iterations: int,
    tolerance: float,
) -> tuple[MapEstimate, bool]:
    """Run EM for binary or count edges.

    A strong effect inflates the null model's dispersion, so a negative binomial's is estimated
    again after the first run.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        null_outcome: The covariates-only GLM of every edge.
        active_set: The initial terms.
        noise: The edge scales and latent factors.
        max_iterations: The maximum number of EM steps.
        tolerance: The convergence threshold, in log posterior per free node weight.

    Returns:
        The last estimate, and whether EM converged.
    """
    iterates = iterate_em(edge_data, config, null_outcome, active_set, noise)
    estimate, converged = gaussian.iterate_until_converged(
        edge_data, config, iterates, max_iterations, tolerance
    )
    if estimate.outcome is None or null_outcome.family != "negative-binomial":
        return estimate, converged
    is_used = find_used_edges(edge_data, active_set)
    predictor = compute_term_predictor(estimate.active_set, noise, is_used)
    outcome = null_outcome.replace_edges(
        is_used, estimate.outcome.select_edges(is_used).fit_dispersion(predictor)
    )
    iterates = iterate_em(edge_data, config, outcome, estimate.active_set, noise)
    return gaussian.iterate_until_converged(edge_data, config, iterates, max_iterations, tolerance)


def find_used_edges(edge_data: EdgeData, active_set: ActiveSet) -> BoolArray:
    """Return a mask of the non-constant edges that are in the support of some term."""
    return active_set.compute_edge_mask().any(axis=0) & edge_data.is_nonconstant


def compute_term_predictor(
    active_set: ActiveSet, noise: NoiseModel, edges: BoolArray | slice
) -> Float64Array:
    """Compute the terms' part of the linear predictor.

    Args:
        active_set: The effect terms.
        noise: Supplies the effect scale.
        edges: Selects the edges.

    Returns:
        Shape (subject_count, selected_edge_count).
    """
    effects = active_set.compute_locus_effects()[:, edges] * noise.effect_scale[edges]
    return active_set.x[active_set.loci.first_terms].T @ effects


def compute_marginal_residual(edge_data: EdgeData, estimate: MapEstimate) -> Float64Array:
    """Return subjects × edges less the terms, on the link's scale for binary and count edges."""
    active_set = estimate.active_set
    noise = estimate.noise
    outcome = estimate.outcome
    if outcome is None:
        return noise.compute_marginal_residual(edge_data, active_set)
    pearson, link_scale = outcome.compute_pearson_residuals(
        compute_term_predictor(active_set, noise, slice(None))
    )
    residualize_in_place(pearson, outcome.basis)
    return edge_data.missing.residualize_in_place(
        np.asfortranarray(pearson * link_scale * (noise.scale > 0))
    )
