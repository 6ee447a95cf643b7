"""riPEER in PyMC (Karas et al. 2017; for other outcomes, Brzyski et al. 2021)."""

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.core.pymc_setup import add_likelihood, pm, pt
from bayesnet.ripeer.design import TIED_RIDGE_RATIO, FixedPenalties, SpectralDesign
from bayesnet.ripeer.priors import Priors


def build(
    design: SpectralDesign,
    fixed: FixedPenalties,
    family: str,
    priors: Priors,
    coords: dict[str, list],
    centering: Float64Array,
) -> pm.Model:
    """Build the model.

    Args:
        design: The outcome y, the orthogonalized covariates x, and the features z in the
            eigenbasis of the Laplacian Q.
        fixed: The penalty weights that are not estimated.
        family: The outcome's distribution.
        priors: The hyperparameters.
        coords: The labels of the dimensions `person`, `covariate` and `feature`.
        centering: From 0 (non-centered) to 1 (centered), shape (mode_count,). It changes the
            efficiency of NUTS, and not the model.
    """
    covariate_count = len(coords["covariate"])
    coords = coords | {
        "column": list(range(design.x.shape[1])),
        "mode": list(range(design.z.shape[1])),
    }
    with pm.Model(coords=coords) as model:
        # The two penalty weights, unless they are fixed
        graph, ridge = fixed.graph, fixed.ridge
        if graph is None:
            median = priors.graph_median * design.penalty_units["graph"]
            graph = pm.LogNormal("lambda_graph", np.log(median), priors.graph_spread)
        if fixed.is_tied:
            ridge = TIED_RIDGE_RATIO * graph
        elif ridge is None:
            median = priors.ridge_median * design.penalty_units["ridge"]
            ridge = pm.LogNormal("lambda_ridge", np.log(median), priors.ridge_spread)

        # The noise and the unpenalized covariates
        if family == "gaussian":
            noise_df, prior_variance = priors.noise_df, priors.noise_scale**2 * design.y.var()
            variance = pm.InverseGamma("variance", noise_df / 2, noise_df * prior_variance / 2)
            sigma = pm.Deterministic("sigma", pt.sqrt(variance))
            gamma = pm.Flat("gamma", dims="column")
        else:
            sigma = 1.0
            gamma = pm.Normal("gamma", 0, priors.covariate_sd, dims="column")

        # b ~ N(0, sigma² (graph Q + ridge I)⁻¹), which is diagonal in the eigenvectors of Q
        sd = sigma / pt.sqrt(graph * design.eigenvalues + ridge)
        theta = sd ** (1 - centering) * pm.Normal("raw", 0, sd**centering, dims="mode")
        eta = pt.dot(design.x, gamma) + pt.dot(design.z, theta)

        # y ~ Normal(eta, sigma), Bernoulli(expit(eta)), Poisson(exp(eta)) or NB(exp(eta), alpha)
        if family == "negative-binomial":
            dispersion = pm.LogNormal("alpha", np.log(priors.alpha_median), priors.alpha_spread)
        else:
            dispersion = sigma
        add_likelihood("y", family, eta, dispersion, observed=design.y, dims="person")

        # The coefficients in the user's units
        coefficients = pt.dot(design.to_user_units, pt.concatenate([gamma, theta]))
        pm.Deterministic("beta", coefficients[:covariate_count], dims="covariate")
        pm.Deterministic("b", coefficients[covariate_count:], dims="feature")
    return model
