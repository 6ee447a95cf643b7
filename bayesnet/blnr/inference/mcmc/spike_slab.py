"""The indicators and coefficients given the variances: an exact mixture of Gaussians."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.blnr.design.blocks import BlockStatistics
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.stats.mixed.likelihood import compute_inverse_cholesky, compute_normal_equations


class Coefficients(NamedTuple):
    """The fixed effects of each block pair. An excluded term keeps a draw from its slab prior.

    Attributes:
        delta: Inclusion indicators, shape (pair_count, term_count).
        slab: Coefficients of the terms if included, shape (pair_count, term_count).
        nuisance: Coefficients of the intercept and covariates, shape (pair_count, nuisance_count).
    """

    delta: NDArray[np.int64]
    slab: Float64Array
    nuisance: Float64Array

    def compute_fitted(self, design: MixedModelDesign) -> Float64Array:
        """Compute the linear predictor under `design`, shape (pair_count, scan_count)."""
        beta = design.apply_heredity(self.delta) * self.slab
        return np.hstack([self.nuisance, beta]) @ design.columns


class CoefficientMixture:
    """The conditional posterior, with one Gaussian component per state of the indicators.

    The weights have the coefficients integrated out. An update of one indicator at a time, given
    its coefficient, can remain in one state for thousands of sweeps.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        variances: Shape (pair_count, COMPONENT_COUNT).
    """

    def __init__(
        self, design: MixedModelDesign, blocks: BlockStatistics, variances: Float64Array
    ) -> None:
        products = compute_normal_equations(
            design, design.columns, blocks.y, blocks.noise, variances
        )
        priors = design.priors
        n = design.nuisance_count
        self._states = design.indicator_states
        included = design.apply_heredity(self._states)
        self._included = included
        self._nuisance_inverse_factor = compute_inverse_cholesky(
            products[:, :n, :n], priors.nuisance_sd**-2
        )
        self._whitened_cross_products = self._nuisance_inverse_factor @ products[:, :n, n:]
        # The cross products of the terms and y, given the nuisance coefficients.
        schur_complement = (
            products[:, n:, n:] - self._whitened_cross_products.mT @ self._whitened_cross_products
        )
        precision = schur_complement[:, None, :-1, :-1] * (
            included[:, :, None] * included[:, None, :]
        )
        self._slab_inverse_factor = compute_inverse_cholesky(precision, priors.slab_sd**-2)
        self._whitened_mean = np.matvec(
            self._slab_inverse_factor, schur_complement[:, None, :-1, -1] * included
        )
        log_weights = (
            0.5 * np.sum(self._whitened_mean**2, axis=-1)
            + np.log(np.diagonal(self._slab_inverse_factor, axis1=-2, axis2=-1)).sum(axis=-1)
            + np.log(priors.inclusion_odds) * self._states.sum(axis=1)
        )
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        self.weights = weights / weights.sum(axis=1, keepdims=True)

    @property
    def inclusion_probabilities(self) -> Float64Array:
        """The probability that each term is included, shape (pair_count, term_count).

        For the interaction, this is after `apply_heredity`.
        """
        return self.weights @ self._included

    def draw_coefficients(self, rng: np.random.Generator) -> Coefficients:
        """Draw the indicators, and then the coefficients given them."""
        exceeds_cumulative = (
            rng.random((len(self.weights), 1)) > self.weights.cumsum(axis=1)[:, :-1]
        )
        return self._compute_coefficients(exceeds_cumulative.sum(axis=1), rng.standard_normal)

    def compute_full_model_mean(self) -> Coefficients:
        """Compute the posterior mean with every term included."""
        return self._compute_coefficients(
            np.full(len(self.weights), len(self._states) - 1), np.zeros
        )

    def _compute_coefficients(
        self, state_indices: IndexArray, draw_noise: Callable[[tuple], Float64Array]
    ) -> Coefficients:
        """Map `draw_noise(shape)` to the coefficients, given each pair's indicator state."""
        pairs = np.arange(state_indices.size)
        whitened_mean = self._whitened_mean[pairs, state_indices]
        slab = np.matvec(
            self._slab_inverse_factor[pairs, state_indices].mT,
            whitened_mean + draw_noise(whitened_mean.shape),
        )
        whitened_nuisance = self._whitened_cross_products[..., -1] - np.matvec(
            self._whitened_cross_products[..., :-1], slab * self._included[state_indices]
        )
        return Coefficients(
            self._states[state_indices],
            slab,
            np.matvec(
                self._nuisance_inverse_factor.mT,
                whitened_nuisance + draw_noise(whitened_nuisance.shape),
            ),
        )
