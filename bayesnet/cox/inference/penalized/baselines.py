"""The reference fits with which cross-validation compares either Cox model."""

from dataclasses import replace

import numpy as np

from bayesnet.cox.design import SurvivalDesign
from bayesnet.cox.inference.hazard import CoefficientDraws
from bayesnet.cox.inference.penalized.config import PenalizedConfig, build_default_grid
from bayesnet.cox.inference.penalized.cross_validation import list_bandwidths
from bayesnet.cox.inference.penalized.estimator import PenalizedResult, fit_penalized
from bayesnet.runtime.context import Run


def fit_ridge(design: SurvivalDesign, run: Run) -> PenalizedResult:
    """Fit a ridge penalty without the graph, at a cross-validated strength and bandwidth."""
    return fit_penalized(design, _build_ridge_config(design), run)


def fit_covariates_only(design: SurvivalDesign, run: Run) -> PenalizedResult:
    """Fit the covariates without any feature or penalty, at a cross-validated bandwidth.

    Returns:
        A result with all columns of `design`, in which each feature's coefficients are 0.
    """
    covariate_design = design.drop_features()
    config = replace(_build_ridge_config(covariate_design), strengths=np.zeros(1))
    if not len(covariate_design.columns):  # no coefficient depends on the bandwidth
        config = replace(config, bandwidths=config.bandwidths[-1:])
    result = fit_penalized(covariate_design, config, run)
    covariates, basis = result.coefficients.covariates, result.coefficients.basis
    features = np.zeros((1, 1, design.feature_count, basis.knots.size))
    return result._replace(coefficients=CoefficientDraws(features, covariates, basis))


def _build_ridge_config(design: SurvivalDesign) -> PenalizedConfig:
    grid = build_default_grid(design.index)
    return PenalizedConfig(
        quadratic_penalty=np.eye(design.feature_count),
        grid=grid,
        bandwidths=list_bandwidths(design, grid),
        alphas=[0.0],
    )
