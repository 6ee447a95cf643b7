"""The record that every sampler returns."""

from dataclasses import dataclass

import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.core.nuts import NutsResult


@dataclass(frozen=True)
class PosteriorDraws:
    """Draws in the user's units.

    Attributes:
        graph: The graph weight, shape (chain_count, draw_count).
        ridge: The ridge weight, with the same shape.
        dispersion: Sigma or alpha, with the same shape. NaN for a family that has neither.
        coefficients: Shape (chain_count, draw_count, covariate_count + feature_count).
        summary: The coefficients' `estimate, lower, upper, sd`, if known in closed form.
        chains: The sampler statistics and convergence table, if NUTS ran.
        log_bayes_factor: Against the covariates-only model, if the weights were integrated.
        converged: Whether the optimization or the quadrature converged.
    """

    graph: Float64Array
    ridge: Float64Array
    dispersion: Float64Array
    coefficients: Float64Array
    summary: pd.DataFrame | None = None
    chains: NutsResult | None = None
    log_bayes_factor: float | None = None
    converged: bool = True
