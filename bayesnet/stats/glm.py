"""Batched GLM fits of binary and count edges on shared covariates, and their Pearson residuals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.optimize import minimize_newton

MAX_NEWTON_ITERATIONS = 100
NEWTON_TOLERANCE = 1e-7
MIN_ALPHA, MAX_ALPHA = 0.01, 1e6
ALPHA_BISECTION_COUNT = 16
MIN_VARIANCE = 1e-12
BATCH_VALUES = 1 << 18  # subjects × edges


@dataclass(frozen=True)
class EdgeGlm:
    """One GLM per edge, all with the same family and covariates.

    Each method's `offset` is added to the linear predictor. It is a scalar, or has shape
    (subject_count, edge_count).

    Attributes:
        family: A key of `FAMILIES`, other than "gaussian".
        y: Edge weights, shape (subject_count, edge_count); 0 where missing.
        observed_mask: With the shape of `y`.
        basis: An orthonormal basis of the covariates, shape (subject_count, rank).
        coefficients: Shape (rank, edge_count).
        alpha: The negative binomial's dispersion parameter, shape (edge_count,).
        predictor_sd: The SD of a normal prior on each edge's root mean square linear predictor.
    """

    family: str
    y: Float64Array
    observed_mask: BoolArray
    basis: Float64Array
    coefficients: Float64Array
    alpha: Float64Array
    predictor_sd: float

    @classmethod
    def from_edges(
        cls, family: str, edges: Float64Array, basis: Float64Array, predictor_sd: float
    ) -> Self:
        """Fit each edge on the covariates alone.

        Args:
            family: A key of `FAMILIES`, other than "gaussian".
            edges: Shape (subject_count, edge_count); NaN where missing.
            basis: Orthonormal, shape (subject_count, rank), with the intercept in its span.
            predictor_sd: The prior scale that bounds the linear predictor under separation.
        """
        observed_mask = ~np.isnan(edges)
        y = np.nan_to_num(edges)
        mean = (y.sum(axis=0) + 0.5) / (observed_mask.sum(axis=0) + 1)
        coefficients = np.outer(basis.sum(axis=0), FAMILIES[family].link.compute_eta(mean))
        alpha = np.ones(mean.size)
        glm = cls(family, y, observed_mask, basis, coefficients, alpha, predictor_sd)
        for columns in make_batch_slices(mean.size, BATCH_VALUES // len(y)):
            batch = glm.select_edges(columns).fit_dispersion(0.0).fit_coefficients(0.0)
            if FAMILIES[family].dispersion_name:
                batch = batch.fit_dispersion(0.0).fit_coefficients(0.0)
            coefficients[:, columns] = batch.coefficients
            alpha[columns] = batch.alpha
        return glm

    def select_edges(self, edge_indices: NDArray | slice) -> Self:
        """Return the GLMs of the edges in `edge_indices`."""
        return replace(
            self,
            y=self.y[..., edge_indices],
            observed_mask=self.observed_mask[..., edge_indices],
            coefficients=self.coefficients[..., edge_indices],
            alpha=self.alpha[..., edge_indices],
        )

    def replace_edges(self, edge_indices: NDArray, subset: Self) -> Self:
        """Return a copy in which `edge_indices` have the parameters of `subset`, their GLMs."""
        coefficients = self.coefficients.copy()
        coefficients[:, edge_indices] = subset.coefficients
        alpha = self.alpha.copy()
        alpha[edge_indices] = subset.alpha
        return replace(self, coefficients=coefficients, alpha=alpha)

    def compute_linear_predictor(self, offset: Float64Array | float) -> Float64Array:
        """Compute `eta`, including `offset`, shape (subject_count, edge_count)."""
        return self.basis @ self.coefficients + offset

    def compute_log_density(self, offset: Float64Array | float) -> Float64Array:
        """Compute the log-likelihood plus the log prior of `eta`, shape (edge_count,)."""
        eta = self.compute_linear_predictor(offset)
        with np.errstate(over="ignore"):
            pointwise = FAMILIES[self.family].compute_log_likelihood(self.y, eta, self.alpha)
        log_likelihood = np.sum(pointwise, axis=0, where=self.observed_mask)
        return log_likelihood - self._prior_precision / 2 * np.sum(eta**2, axis=0)

    def compute_derivatives(
        self, offset: Float64Array | float
    ) -> tuple[Float64Array, Float64Array]:
        """Differentiate the log density with respect to `eta`, which includes `offset`.

        Returns:
            The first derivative (the scores) and the negative second derivative (the IRLS
            weights), each of shape (subject_count, edge_count).
        """
        eta = self.compute_linear_predictor(offset)
        scores, weights = FAMILIES[self.family].compute_derivatives(self.y, eta, self.alpha)
        return (
            scores * self.observed_mask - self._prior_precision * eta,
            weights * self.observed_mask + self._prior_precision,
        )

    def fit_coefficients(
        self, offset: Float64Array | float, max_iterations: int = MAX_NEWTON_ITERATIONS
    ) -> Self:
        """Return a copy with `coefficients` at their mode, or after `max_iterations` steps."""

        def compute_loss(coefficients: Float64Array) -> Float64Array:
            return -replace(self, coefficients=coefficients).compute_log_density(offset)

        def compute_step(coefficients: Float64Array) -> tuple[Float64Array, Float64Array]:
            scores, weights = replace(self, coefficients=coefficients).compute_derivatives(offset)
            gradient = scores.T @ self.basis
            information = compute_information_matrices(weights, self.basis)
            step = np.linalg.solve(information, gradient[..., None])[..., 0]
            return step.T, np.sum(step * gradient, axis=1)

        result = minimize_newton(
            compute_loss,
            compute_step,
            self.coefficients,
            max_iterations=max_iterations,
            tolerance=NEWTON_TOLERANCE,
        )
        return replace(self, coefficients=result.point)

    def fit_dispersion(self, offset: Float64Array | float) -> Self:
        """Return a copy whose `alpha` gives each edge's Pearson residuals unit variance.

        It is found by bisection on the log scale. A family without dispersion is unchanged.
        """
        if not FAMILIES[self.family].dispersion_name:
            return self
        mean = np.exp(self.compute_linear_predictor(offset))
        poisson_squares = (self.y - mean) ** 2 / mean * self.observed_mask
        degrees_of_freedom = (self.observed_mask.sum(axis=0) - self.basis.shape[1]).clip(1)
        lower = np.full(degrees_of_freedom.size, np.log(MIN_ALPHA))
        upper = np.full(degrees_of_freedom.size, np.log(MAX_ALPHA))
        for _ in range(ALPHA_BISECTION_COUNT):
            midpoint = (lower + upper) / 2
            chi_square = np.sum(poisson_squares / (1 + mean * np.exp(-midpoint)), axis=0)
            is_overdispersed = chi_square > degrees_of_freedom
            lower = np.where(is_overdispersed, lower, midpoint)
            upper = np.where(is_overdispersed, midpoint, upper)
        return replace(self, alpha=np.exp(upper))

    def compute_pearson_residuals(
        self, offset: Float64Array | float = 0.0
    ) -> tuple[Float64Array, Float64Array]:
        """Compute the Pearson residuals under the linear predictor with `offset`.

        Returns:
            The residuals, shape (subject_count, edge_count), 0 where missing; and the change in
            `eta` that corresponds to a residual of 1, shape (edge_count,).
        """
        family = FAMILIES[self.family]
        mean = family.link.compute_mean(self.compute_linear_predictor(offset))
        variance = family.compute_variance(mean, self.alpha).clip(MIN_VARIANCE)
        weights = family.link.compute_mean_derivative(mean) ** 2 / variance
        link_scale = (weights.mean(axis=0) + self._prior_precision) ** -0.5
        return (self.y - mean) / np.sqrt(variance) * self.observed_mask, link_scale

    @property
    def _prior_precision(self) -> float:
        return 1 / (len(self.y) * self.predictor_sd**2)


def compute_information_matrices(weights: Float64Array, design: Float64Array) -> Float64Array:
    """Compute `design.T @ diag(w) @ design` for each column `w` of `weights`.

    Args:
        weights: IRLS weights, shape (subject_count, edge_count).
        design: Shape (subject_count, column_count).

    Returns:
        Shape (edge_count, column_count, column_count).
    """
    column_count = design.shape[1]
    outer_products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    return (weights.T @ outer_products).reshape(-1, column_count, column_count)
