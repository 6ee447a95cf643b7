"""The mode of the penalty weights, and the coefficients' posterior given them, for any family."""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import (
    NO_FIXED_PENALTIES,
    PLAIN_RIDGE,
    FixedPenalties,
    PenaltyEstimate,
    SpectralDesign,
)
from bayesnet.ripeer.inference import reml
from bayesnet.ripeer.inference.covariates_only import CovariateFit, fit_covariates_only
from bayesnet.ripeer.inference.laplace import LaplaceApproximation, LaplaceSolver
from bayesnet.ripeer.inference.marginal_likelihood import MarginalLikelihood
from bayesnet.ripeer.priors import Priors


class ModeFinder:
    """Finds modes by REML or by Laplace's method, and caches them with their decompositions."""

    def __init__(self, design: SpectralDesign, family_name: str, priors: Priors) -> None:
        self.design, self.family_name, self.priors = design, family_name, priors
        self.is_gaussian = family_name == "gaussian"
        self._estimates: dict[tuple[FixedPenalties, bool], PenaltyEstimate] = {}

    @cached_property
    def marginal(self) -> MarginalLikelihood:
        """The marginal likelihood of a Gaussian outcome."""
        return MarginalLikelihood(self.design)

    @cached_property
    def null_fit(self) -> CovariateFit:
        """The fit without the penalized columns."""
        return fit_covariates_only(self.design.y, self.design.x, self.family_name, self.priors)

    @property
    def converged(self) -> bool:
        """Whether every iterative search for the weights and the coefficients has converged."""
        return self.is_gaussian or self._laplace.converged

    def estimate_penalties(self, fixed: FixedPenalties, published: bool = False) -> PenaltyEstimate:
        """Return the weights and the dispersion that maximize the marginal likelihood.

        Args:
            fixed: The weights that are not estimated.
            published: Use mdpeer's criterion. It applies to Gaussian outcomes only.
        """
        if (fixed, published) not in self._estimates:
            if self.is_gaussian:
                estimate = reml.estimate_penalties(self.marginal, fixed, published)
            else:
                estimate = self._estimate_by_laplace(fixed)
            self._estimates[fixed, published] = estimate
        return self._estimates[fixed, published]

    def approximate_posterior(self, estimate: PenaltyEstimate) -> LaplaceApproximation:
        """Return the posterior of gamma and theta given `estimate`. It is exact if Gaussian."""
        precision = self._compute_prior_precision(estimate.graph, estimate.ridge)
        if not self.is_gaussian:
            return self._laplace.approximate_posterior(precision, estimate.dispersion)
        sigma = estimate.dispersion
        assert sigma is not None
        factor = cholesky(self._gram + np.diag(precision), check_finite=False)
        mean = cho_solve((factor, False), self.design.y @ self.design.columns, check_finite=False)
        return LaplaceApproximation(mean, factor / sigma, precision / sigma**2, estimate.criterion)

    @cached_property
    def _gram(self) -> Float64Array:
        return self.design.columns.T @ self.design.columns

    @cached_property
    def _laplace(self) -> LaplaceSolver:
        return LaplaceSolver(self.design.y, self.design.columns, self.family_name)

    def _compute_prior_precision(self, graph: float, ridge: float) -> Float64Array:
        covariate_precision = 0 if self.is_gaussian else self.priors.covariate_sd**-2
        return np.r_[
            np.full(self.design.x.shape[1], covariate_precision),
            self.design.compute_penalty(graph, ridge),
        ]

    def _estimate_by_laplace(self, fixed: FixedPenalties) -> PenaltyEstimate:
        names, units = fixed.estimated_names, self.design.penalty_units

        def compute_weights(log_weights: Float64Array) -> tuple[float, float]:
            pairs = zip(names, log_weights, strict=True)
            return fixed.complete_weights({name: units[name] * np.exp(v) for name, v in pairs})

        log_weights, alpha, posterior = self._laplace.maximize_marginal_likelihood(
            lambda point: self._compute_prior_precision(*compute_weights(point)), len(names)
        )
        estimate = PenaltyEstimate(*compute_weights(log_weights), posterior.criterion, alpha)
        if fixed == NO_FIXED_PENALTIES:  # a search in logarithms cannot reach a graph weight of 0
            return min(estimate, self.estimate_penalties(PLAIN_RIDGE), key=lambda e: e.criterion)
        return estimate
