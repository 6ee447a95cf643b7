"""The regression on the unpenalized columns alone: the null model, and a baseline."""

from typing import NamedTuple

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import RegressionData, orthogonalize_covariates
from bayesnet.ripeer.inference.laplace import LaplaceSolver
from bayesnet.ripeer.priors import Priors
from bayesnet.stats.families import FAMILIES


class CovariateFit(NamedTuple):
    """The mode of the covariates-only model."""

    gamma: Float64Array  # shape (column_count,)
    dispersion: float | None  # sigma or alpha
    criterion: float  # comparable with `PenaltyEstimate.criterion`
    converged: bool


def fit_covariates_only(
    y: Float64Array, x: Float64Array, family_name: str, priors: Priors
) -> CovariateFit:
    """Fit by least squares, or for other families by the posterior mode under `covariate_sd`.

    Args:
        y: The outcome, shape (subject_count,).
        x: Orthogonal columns with mean squares of 1, the first of them constant, shape
            (subject_count, column_count).
        family_name: A key of `FAMILIES`.
        priors: Supplies `covariate_sd`.
    """
    subject_count, column_count = x.shape
    if family_name == "gaussian":
        gamma = y @ x / subject_count
        residuals, degrees_of_freedom = y - x @ gamma, subject_count - column_count
        sum_of_squares = residuals @ residuals
        sigma = np.sqrt(sum_of_squares / degrees_of_freedom)
        criterion = degrees_of_freedom * np.log(sum_of_squares)
        return CovariateFit(gamma, sigma, criterion, converged=True)
    solver = LaplaceSolver(y, x, family_name)
    precision = np.full(column_count, priors.covariate_sd**-2)
    _, alpha, posterior = solver.maximize_marginal_likelihood(lambda _: precision, 0)
    return CovariateFit(posterior.mean, alpha, posterior.criterion, solver.converged)


def predict_from_covariates(
    training: RegressionData, new_covariates: Float64Array, family_name: str, priors: Priors
) -> tuple[Float64Array, bool]:
    """Fit the covariates-only model to `training`, and predict for other subjects.

    Args:
        training: Its features and graph are ignored.
        new_covariates: Encoded like those of `training`, shape (new_count, covariate_count).
        family_name: A key of `FAMILIES`.
        priors: Supplies `covariate_sd`.

    Returns:
        The mean outcome, shape (new_count,), and whether the fit converged.
    """
    x, to_user_units = orthogonalize_covariates(training.covariates)
    fit = fit_covariates_only(training.y, x, family_name, priors)
    return FAMILIES[family_name].compute_mean(
        new_covariates @ (to_user_units @ fit.gamma)
    ), fit.converged
