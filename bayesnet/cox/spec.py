"""NetworkCox in PyMC. The hazard is that of Li, Zeng, Marder and Wang."""

import numpy as np

from bayesnet.core.pymc_setup import pm, pt
from bayesnet.cox.design import SplineDesign
from bayesnet.cox.priors import Priors
from bayesnet.stats.survival.partial_likelihood import RiskSets


def build(design: SplineDesign, priors: Priors, features: list[str]) -> pm.Model:
    """Build the PyMC model.

    Args:
        design: The standardized data and the bases.
        priors: The hyperparameters.
        features: The feature names, which label the dimension `feature`.

    Returns:
        The model, in which `b` is each feature's log hazard ratio per unit at each stage.
    """
    order = np.arange(len(design.phi))
    coords = {"feature": features, "shape": order, "stage": design.basis.knots}
    coords |= {"mode": range(len(features)), "column": range(len(design.x))}
    with pm.Model(coords=coords) as model:
        # A regularized horseshoe: one half-Cauchy scale per curve, correlated over the graph
        score = pm.Normal("raw_score", dims="mode")
        if design.spectrum.size:
            score = pt.dot(design.compute_correlation_sqrt(priors.scale_kappa), score)
        local_scale = 1 / pt.tan(np.pi / 4 * pt.erfc(score / np.sqrt(2)))
        raw_scale = pm.LogNormal("tau", np.log(priors.tau_median), priors.tau_spread) * local_scale
        scale = raw_scale / pt.sqrt(1 + (raw_scale / priors.slab_sd) ** 2)

        # Each shape's coefficients have the correlations of (I + kappa L)⁻¹
        g = pm.Normal("raw", dims=("shape", "mode"))
        if design.spectrum.size:
            kappa = pm.LogNormal("kappa", np.log(priors.kappa_median), priors.kappa_spread)
            variance = 1 / (1 + kappa * design.spectrum)
            g = pt.dot(g * pt.sqrt(variance), design.modes.T)
            g /= pt.sqrt(pt.dot(design.modes**2, variance))
        theta = scale * priors.rho ** order[:, None] * g
        b = (pt.dot(design.phi_at_knots, theta) / design.feature_sd).T
        pm.Deterministic("b", b, dims=("feature", "stage"))

        # The log relative hazard: the curves at each subject's index, and the covariates and trend
        eta = (design.phi * pt.dot(theta, design.z)).sum(axis=0)
        if len(design.x):
            eta += pt.dot(pm.Normal("gamma", 0, priors.covariate_sd, dims="column"), design.x)
        risk_sets = design.outcome.build_risk_sets()
        pm.Potential("partial_likelihood", build_log_partial_likelihood(eta, risk_sets))
    return model


def build_log_partial_likelihood(eta: pt.TensorVariable, risk_sets: RiskSets) -> pt.TensorVariable:
    """Build the log partial likelihood as a PyTensor expression.

    The relative hazards are accumulated in a matrix of strata × event times, whose reverse
    cumulative sums are the risk set totals.

    Args:
        eta: Linear predictor, shape (subject_count,).
        risk_sets: Risk sets, case weights and tie corrections.
    """
    stratum = np.cumsum(risk_sets.starts_stratum[:-1]) - 1
    time_index = np.arange(stratum.size) - np.searchsorted(stratum, stratum)
    eta = eta - eta.max()
    risk = risk_sets.weight * pt.exp(eta)
    zeros = pt.zeros((stratum[-1] + 1, time_index.max() + 1))
    changes = zeros[stratum[risk_sets.exit_block], time_index[risk_sets.exit_block]].inc(risk)
    changes = changes[stratum[risk_sets.entry_block], time_index[risk_sets.entry_block]].inc(-risk)
    event_blocks = risk_sets.exit_block[risk_sets.event_subjects]
    event_indices = stratum[event_blocks], time_index[event_blocks]
    at_risk = pt.cumsum(changes[:, ::-1], axis=1)[:, ::-1][event_indices]
    tied_risk = zeros[event_indices].inc(risk[risk_sets.event_subjects])[event_indices]
    log_totals = pt.log(at_risk - risk_sets.tie_fraction * tied_risk)
    terms = (risk_sets.weight * eta)[risk_sets.event_subjects] - risk_sets.mean_weight * log_totals
    return terms.sum()
