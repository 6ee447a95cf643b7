"""The steps of one fit: the draws, the predictive quantities, and the tests."""

from dataclasses import dataclass

from numpy.typing import NDArray

from bayesnet.array_types import Float32Array
from bayesnet.core.sampling import Sampling
from bayesnet.ripeer.design import (
    NO_FIXED_PENALTIES,
    FixedPenalties,
    RegressionData,
    build_spectral_design,
)
from bayesnet.ripeer.inference import predictive
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.evidence import (
    Evidence,
    compute_evidence,
    compute_overdispersion_p_value,
)
from bayesnet.ripeer.inference.exact_sampler import sample_exactly
from bayesnet.ripeer.inference.map_sampler import sample_at_mode
from bayesnet.ripeer.inference.mode_finder import ModeFinder
from bayesnet.ripeer.inference.nuts_sampler import sample_by_nuts
from bayesnet.ripeer.priors import Priors
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.families import FAMILIES


@dataclass(frozen=True)
class FitSettings:
    """The model options that the engine reads."""

    family_name: str
    fixed: FixedPenalties
    standardize: bool
    is_normalized: bool  # whether the Laplacian is divided by the degrees
    rewiring_count: int
    published: bool


@dataclass(frozen=True)
class InferenceResult:
    """What one fit computes. A field that does not apply is None.

    Attributes:
        draws: The posterior draws.
        criterion: Minus twice the log marginal likelihood at the mode, for `method="map"`.
        log_likelihood: The pointwise log likelihood of a posterior, shape
            (chain_count, draw_count, subject_count).
        predicted_outcomes: The predictive draws of a posterior, shape
            (selected_draw_count, subject_count).
        evidence: The tests of the features and the graph, if both weights are estimated.
        overdispersion_p_value: The p-value of a Poisson fit, against the negative binomial.
    """

    draws: PosteriorDraws
    criterion: float | None
    log_likelihood: Float32Array | None
    predicted_outcomes: NDArray | None
    evidence: Evidence | None
    overdispersion_p_value: float | None


def build_mode_finder(data: RegressionData, settings: FitSettings, priors: Priors) -> ModeFinder:
    """Return a `ModeFinder` for `data` in the eigenbasis, under `settings` and `priors`."""
    design = build_spectral_design(
        data,
        is_normalized=settings.is_normalized,
        standardize=settings.standardize,
        has_ridge=settings.fixed.ridge != 0,
    )
    return ModeFinder(design, settings.family_name, priors)


def run_inference(
    data: RegressionData,
    settings: FitSettings,
    priors: Priors,
    method: str,
    sampling: Sampling,
    run: Run,
) -> InferenceResult:
    """Fit the model.

    Args:
        data: The outcome, covariates, features and graph.
        settings: The model options.
        priors: The hyperparameters.
        method: "map" or "posterior".
        sampling: The numbers of chains and draws of a posterior.
        run: Supplies the random streams and the progress output.
    """
    finder, fixed = build_mode_finder(data, settings, priors), settings.fixed
    criterion = log_likelihood = predicted_outcomes = evidence = overdispersion_p_value = None

    if method == "map":
        estimate = finder.estimate_penalties(fixed, settings.published)
        draws, criterion = sample_at_mode(finder, estimate, run), float(estimate.criterion)
    else:
        if finder.is_gaussian:
            draws = sample_exactly(finder.marginal, fixed, priors, sampling, run)
        else:
            draws = sample_by_nuts(finder, fixed, data.coords, sampling, run)
        family = FAMILIES[settings.family_name]
        log_likelihood = predictive.compute_log_likelihood(draws, data, family)
        predicted_outcomes = predictive.draw_posterior_outcomes(
            draws, data, family, run.make_rng(streams.PREDICTIVE)
        )

    if fixed == NO_FIXED_PENALTIES:
        evidence = compute_evidence(
            finder,
            draws.log_bayes_factor,
            data.adjacency,
            settings.is_normalized,
            settings.rewiring_count,
            run.make_rng(streams.RIPEER_REWIRING),
        )
    if settings.family_name == "poisson":
        overdispersion_p_value = compute_overdispersion_p_value(finder, fixed)
    return InferenceResult(
        draws, criterion, log_likelihood, predicted_outcomes, evidence, overdispersion_p_value
    )
