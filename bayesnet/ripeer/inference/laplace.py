"""Laplace's approximation for a binary or count GLM whose coefficients have normal priors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.optimize import minimize

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.inference.marginal_likelihood import MAX_LOG_SCALE, MIN_LOG_SCALE
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.optimize import minimize_newton

MAX_NEWTON_ITERATIONS = 200
NEWTON_TOLERANCE = 1e-8  # of the squared Newton decrement; a further step is rounding error
LOG_WEIGHT_BOUNDS = (MIN_LOG_SCALE / 2, MAX_LOG_SCALE)  # in the design's penalty units
LOG_ALPHA_BOUNDS = (-7.0, 12.0)
SLSQP_OPTIONS = {"maxiter": 100, "ftol": 1e-8, "finite_diff_rel_step": 1e-4}


class LaplaceApproximation(NamedTuple):
    """A normal posterior of the coefficients. For a Gaussian outcome it is exact, given sigma."""

    mean: Float64Array  # shape (coefficient_count,)
    # The precision's upper Cholesky factor, shape (coefficient_count, coefficient_count).
    cholesky_factor: Float64Array
    prior_precision: Float64Array  # shape (coefficient_count,)
    criterion: float  # minus twice the log marginal likelihood, up to a constant


class LaplaceSolver:
    """Finds posterior modes by Newton's method, each search starting from the previous mode.

    Args:
        y: The outcome, shape (subject_count,).
        columns: The predictors, shape (subject_count, coefficient_count). The first is all ones.
        family_name: A key of `FAMILIES`, other than "gaussian".

    Attributes:
        converged: False once any search has ended without meeting its tolerance.
    """

    def __init__(self, y: Float64Array, columns: Float64Array, family_name: str) -> None:
        self.y, self.columns, self.family = y, columns, FAMILIES[family_name]
        self.converged = True
        self._start = np.zeros(columns.shape[1])
        if self.family.link.name == "log":
            self._start[0] = self.family.link.compute_eta(y.mean())

    def approximate_posterior(
        self, prior_precision: Float64Array, alpha: float | None
    ) -> LaplaceApproximation:
        """Approximate the posterior of the coefficients at its mode.

        Args:
            prior_precision: The prior precision of each coefficient, shape (coefficient_count,).
            alpha: The negative binomial's dispersion, or None for other families.
        """
        y, columns = self.y, self.columns

        def compute_penalized_deviance(point: Float64Array) -> float:
            with np.errstate(over="ignore"):
                log_likelihood = self.family.compute_log_likelihood(y, columns @ point, alpha).sum()
            return float(prior_precision @ point**2 - 2 * log_likelihood)

        def compute_derivatives(point: Float64Array) -> tuple[Float64Array, Float64Array]:
            """Return the log posterior's gradient, and the Cholesky factor of minus its Hessian."""
            score, weight = self.family.compute_derivatives(y, columns @ point, alpha)
            weighted = columns * np.sqrt(weight)[:, None]
            factor = cholesky(weighted.T @ weighted + np.diag(prior_precision), check_finite=False)
            return score @ columns - prior_precision * point, factor

        def compute_step(point: Float64Array) -> tuple[Float64Array, float]:
            gradient, factor = compute_derivatives(point)
            step = cho_solve((factor, False), gradient, check_finite=False)
            return step, float(gradient @ step)

        mode, deviance, converged = minimize_newton(
            compute_penalized_deviance,
            compute_step,
            self._start,
            max_iterations=MAX_NEWTON_ITERATIONS,
            tolerance=NEWTON_TOLERANCE,
            take_final_step=True,  # the criterion is differentiated numerically
        )
        self.converged &= converged
        self._start = mode
        _, factor = compute_derivatives(mode)
        log_det = 2 * np.log(factor.diagonal()).sum() - np.log(prior_precision).sum()
        return LaplaceApproximation(mode, factor, prior_precision, deviance + log_det)

    def maximize_marginal_likelihood(
        self, compute_precision: Callable[[Float64Array], Float64Array], weight_count: int
    ) -> tuple[Float64Array, float | None, LaplaceApproximation]:
        """Optimize the log penalty weights, and the negative binomial's alpha.

        Args:
            compute_precision: Maps the log weights, shape (weight_count,), to the prior precision
                of the coefficients. The search starts at zeros.
            weight_count: The number of estimated weights, which may be 0.

        Returns:
            The log weights, alpha (None for other families), and the posterior at those values.
        """
        has_alpha = self.family.dispersion_name is not None
        bounds = [LOG_WEIGHT_BOUNDS] * weight_count
        if has_alpha:
            bounds.append(LOG_ALPHA_BOUNDS)

        def evaluate_point(
            point: Float64Array,
        ) -> tuple[Float64Array, float | None, LaplaceApproximation]:
            log_weights = point[:weight_count]
            alpha = np.exp(point[-1]) if has_alpha else None
            posterior = self.approximate_posterior(compute_precision(log_weights), alpha)
            return log_weights, alpha, posterior

        if not bounds:
            return evaluate_point(np.empty(0))
        result = minimize(
            lambda point: evaluate_point(point)[-1].criterion,
            np.zeros(len(bounds)),
            method="SLSQP",
            jac="3-point",
            bounds=bounds,
            options=SLSQP_OPTIONS,
        )
        self.converged &= bool(result.success)
        return evaluate_point(result.x)
