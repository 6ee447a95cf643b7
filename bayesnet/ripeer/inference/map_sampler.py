"""Draws of the coefficients, conditional on point estimates of the penalty weights."""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from bayesnet.core.intervals import INTERVAL_PROBABILITY
from bayesnet.ripeer.design import PenaltyEstimate
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.mode_finder import ModeFinder
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run

DRAW_COUNT = 1000


def sample_at_mode(finder: ModeFinder, estimate: PenaltyEstimate, run: Run) -> PosteriorDraws:
    """Draw one chain from Student's t for a Gaussian outcome, or else from Laplace's normal.

    Args:
        finder: The design, family and priors.
        estimate: The weights and the dispersion to condition on.
        run: Supplies the random stream.
    """
    posterior, rng = finder.approximate_posterior(estimate), run.make_rng(streams.RIPEER_MAP_DRAWS)
    to_user_units = finder.design.to_user_units
    covariance_factor = solve_triangular(
        posterior.cholesky_factor, to_user_units.T, trans="T", check_finite=False
    )
    mean, sd = to_user_units @ posterior.mean, np.linalg.norm(covariance_factor, axis=0)

    degrees_of_freedom, scale = np.inf, np.ones((1, DRAW_COUNT))
    if finder.is_gaussian:
        degrees_of_freedom = finder.marginal.degrees_of_freedom
        scale = np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, scale.shape))
    deviations = rng.standard_normal((DRAW_COUNT, sd.size)) @ covariance_factor
    half_width = stdtrit(degrees_of_freedom, (1 + INTERVAL_PROBABILITY) / 2) * sd
    return PosteriorDraws(
        graph=np.full(scale.shape, estimate.graph),
        ridge=np.full(scale.shape, estimate.ridge),
        dispersion=scale * (np.nan if estimate.dispersion is None else estimate.dispersion),
        coefficients=mean + scale[..., None] * deviations,
        summary=pd.DataFrame(
            {"estimate": mean, "lower": mean - half_width, "upper": mean + half_width, "sd": sd}
        ),
        converged=finder.converged,
    )
