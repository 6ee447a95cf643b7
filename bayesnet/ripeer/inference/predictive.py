"""The pointwise log-likelihood, and outcomes drawn from the prior or the posterior."""

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.core.predictive import select_draw_indices
from bayesnet.ripeer.design import FixedPenalties, RegressionData
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.mode_finder import ModeFinder
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.families import FAMILIES, Family

SUBJECT_BATCH_SIZE = 128  # the draws of this many subjects stay in the CPU cache
MAX_PRIOR_ETA = 30  # bounds the linear predictor of a non-Gaussian prior draw


def compute_log_likelihood(
    draws: PosteriorDraws, data: RegressionData, family: Family
) -> Float32Array:
    """Compute each subject's log-likelihood at each draw.

    Args:
        draws: The posterior draws.
        data: The outcome, covariates and features.
        family: The outcome's distribution.

    Returns:
        Shape (chain_count, draw_count, subject_count), in single precision because it is the
        largest part of a fit.
    """
    dispersion = draws.dispersion.reshape(-1, 1)
    coefficients = draws.coefficients.reshape(len(dispersion), -1)
    pointwise = np.empty((len(dispersion), len(data.y)), np.float32)

    def fill_batch(rows: slice) -> None:
        eta = coefficients @ np.hstack([data.covariates[rows], data.features[rows]]).T
        pointwise[:, rows] = family.compute_log_likelihood(data.y[rows], eta, dispersion)

    list(map_in_threads(fill_batch, make_batch_slices(len(data.y), SUBJECT_BATCH_SIZE)))
    return pointwise.reshape(*draws.dispersion.shape, -1)


def draw_posterior_outcomes(
    draws: PosteriorDraws, data: RegressionData, family: Family, rng: np.random.Generator
) -> NDArray:
    """Draw new outcomes of the same subjects, at evenly spaced posterior draws.

    Args:
        draws: The posterior draws.
        data: The outcome, covariates and features.
        family: The outcome's distribution.
        rng: Draws the outcomes.

    Returns:
        Shape (selected_draw_count, subject_count).
    """
    dispersion = draws.dispersion.reshape(-1, 1)
    selected = select_draw_indices(len(dispersion), len(data.y))
    coefficients = draws.coefficients.reshape(len(dispersion), -1)[selected]
    mean = family.compute_mean(coefficients @ np.hstack([data.covariates, data.features]).T)
    return family.draw_outcome(rng, mean, dispersion[selected])


def draw_prior_outcomes(
    finder: ModeFinder, fixed: FixedPenalties, draw_count: int, rng: np.random.Generator
) -> NDArray:
    """Draw outcomes with the weights and the features' coefficients from the prior.

    The dispersion and the covariates' coefficients are those of the covariates-only fit.

    Args:
        finder: The design, family and priors.
        fixed: The weights that are not drawn.
        draw_count: The number of simulated datasets.
        rng: Draws the weights, coefficients and outcomes.

    Returns:
        Shape (draw_count, subject_count).
    """
    design, priors, null_fit = finder.design, finder.priors, finder.null_fit

    def draw_weight(name: str, median: float, log_sd: float) -> Float64Array:
        return median * design.penalty_units[name] * np.exp(rng.normal(0, log_sd, (draw_count, 1)))

    weights = {"graph": draw_weight("graph", priors.graph_median, priors.graph_spread)}
    if not fixed.is_tied:
        weights["ridge"] = draw_weight("ridge", priors.ridge_median, priors.ridge_spread)
    precision = design.compute_penalty(*fixed.complete_weights(weights))
    sigma = null_fit.dispersion if finder.is_gaussian else 1.0
    theta = rng.normal(0, sigma / np.sqrt(precision), (draw_count, design.z.shape[1]))
    eta = design.x @ null_fit.gamma + theta @ design.z.T
    if not finder.is_gaussian:
        eta = eta.clip(-MAX_PRIOR_ETA, MAX_PRIOR_ETA)
    family = FAMILIES[finder.family_name]
    return family.draw_outcome(rng, family.compute_mean(eta), null_fit.dispersion)
