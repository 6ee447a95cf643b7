"""The Gaussian likelihood of the two penalty weights, with the coefficients integrated out.

The weights are parameterized by a log scale and a log ratio. One reduction to tridiagonal form per
log ratio then gives the likelihood at any scale in linear time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsytrd
from scipy.special import expit

from bayesnet.array_types import Float64Array
from bayesnet.ripeer.design import (
    NO_FIXED_PENALTIES,
    TIED_RIDGE_RATIO,
    FixedPenalties,
    SpectralDesign,
)
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.projection import compute_ols_residual

# In the design's penalty units, this range runs from interpolation to no effect of the features.
MIN_LOG_SCALE, MAX_LOG_SCALE = -16.0, 28.0
# Below this fraction of the largest diagonal entry, the reduction's rounding exceeds the penalty.
MIN_RELATIVE_SCALE = 1e-13
MIN_RELATIVE_SUM_OF_SQUARES = 1e-14


@dataclass(frozen=True)
class PenaltyCoordinates:
    """The map (graph, ridge) = exp(log_scale) × compute_weights(log_ratio).

    `log_ratio` is log(graph / ridge), with each weight in its penalty unit.
    """

    design: SpectralDesign
    fixed: FixedPenalties = NO_FIXED_PENALTIES

    @property
    def fixed_log_ratio(self) -> float | None:
        """The log ratio, if the fixed weights determine it."""
        fixed, units = self.fixed, self.design.penalty_units
        if fixed.graph == 0:
            return -np.inf
        if fixed.ridge == 0:
            return np.inf
        if fixed.is_tied:
            ridge_over_graph = TIED_RIDGE_RATIO
        elif fixed.graph is not None and fixed.ridge is not None:
            ridge_over_graph = fixed.ridge / fixed.graph
        else:
            return None
        return float(np.log(units["ridge"] / units["graph"] / ridge_over_graph))

    def compute_weights(self, log_ratio: Float64Array | float) -> tuple[Float64Array, Float64Array]:
        """Return the graph and ridge weights at log scale 0, each shaped like `log_ratio`."""
        units = self.design.penalty_units
        return expit(log_ratio) * units["graph"], expit(-log_ratio) * units["ridge"]

    def compute_precision(self, log_ratio: float) -> Float64Array:
        """Return the prior precision of theta at log scale 0, shape (mode_count,)."""
        return self.design.compute_penalty(*self.compute_weights(log_ratio))

    def make_log_scales(self, log_ratio: Float64Array | float, step: float) -> Float64Array:
        """Return the log scales to evaluate at `log_ratio`.

        Returns:
            A grid with spacing `step`, shape (scale_count,). If a weight is fixed above 0, the one
            log scale that it implies, shape (*log_ratio.shape, 1).
        """
        fixed_weights = self.fixed.graph, self.fixed.ridge
        for fixed, unscaled in zip(fixed_weights, self.compute_weights(log_ratio), strict=True):
            if fixed:
                return np.log(fixed / np.asarray(unscaled))[..., None]
        return np.arange(MIN_LOG_SCALE, MAX_LOG_SCALE + step / 2, step)


class Tridiagonal(NamedTuple):
    """The normal equations at one log ratio, bordered by the outcome in row and column 0."""

    diagonal: Float64Array
    off_diagonal: Float64Array


class MarginalLikelihood:
    """The residualized data, and a cache of the tridiagonal reduction at each log ratio.

    Below, G is the Gram matrix of the residualized z, and P the prior precision of theta.

    Attributes:
        degrees_of_freedom: The number of subjects minus the number of unpenalized columns.
        is_wide: Whether z has at least as many columns as there are degrees of freedom. If so,
            `y` and `z` are stored in a basis of the residual space; if not, `gram` stores G.
        total_sum_of_squares: The sum of squares of the residualized outcome.
        cross_product: z'y after residualization, shape (mode_count,).
    """

    def __init__(self, design: SpectralDesign) -> None:
        subject_count, column_count = design.x.shape
        self.design = design
        self.degrees_of_freedom = subject_count - column_count
        self.is_wide = design.z.shape[1] >= self.degrees_of_freedom
        basis = design.x / np.sqrt(subject_count)
        y, z = (compute_ols_residual(values, basis) for values in (design.y, design.z))
        self.total_sum_of_squares, self.cross_product = float(y @ y), y @ z
        if self.is_wide:  # in this basis, z z' has no null space that the covariates cause
            complement = np.linalg.qr(basis, "complete")[0][:, column_count:]
            self.y, self.z = complement.T @ y, complement.T @ z
        else:
            self.gram = z.T @ z
        self._reductions: dict[float, Tridiagonal] = {}

    def compute_terms(
        self, log_ratio: float, log_scales: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Compute the two terms of the marginal likelihood that depend on the weights.

        Args:
            log_ratio: See `PenaltyCoordinates`.
            log_scales: Shape (scale_count,).

        Returns:
            The penalized residual sum of squares, and log det(G + P) - log det(P), each of shape
            (scale_count,).
        """
        if log_ratio not in self._reductions:
            self._reductions[log_ratio] = self._reduce_to_tridiagonal(log_ratio)
        diagonal, off_diagonal = self._reductions[log_ratio]
        scales = np.maximum(np.exp(log_scales), MIN_RELATIVE_SCALE * diagonal[1:].max())
        pivot, log_det = _eliminate_tridiagonal(diagonal[1:], off_diagonal[1:] ** 2, scales)
        quadratic_form, total = off_diagonal[0] ** 2 / pivot, self.total_sum_of_squares
        sum_of_squares = quadratic_form * scales if self.is_wide else total - quadratic_form
        return np.maximum(sum_of_squares, MIN_RELATIVE_SUM_OF_SQUARES * total), log_det

    def _reduce_to_tridiagonal(self, log_ratio: float) -> Tridiagonal:
        prior_sd = PenaltyCoordinates(self.design).compute_precision(log_ratio) ** -0.5
        size = 1 + (self.degrees_of_freedom if self.is_wide else prior_sd.size)
        bordered = np.zeros((size, size))
        if self.is_wide:
            scaled = self.z * prior_sd
            bordered[0, 1:], bordered[1:, 1:] = self.y, scaled @ scaled.T
        else:
            bordered[0, 1:] = self.cross_product * prior_sd
            np.multiply(self.gram, prior_sd[:, None], out=bordered[1:, 1:])
            bordered[1:, 1:] *= prior_sd
        return Tridiagonal(*dsytrd(bordered.T, lower=1, lwork=32 * size, overwrite_a=1)[1:3])


@compile_kernel(error_model="numpy")
def _eliminate_tridiagonal(
    diagonal: Float64Array, squared_off_diagonal: Float64Array, scales: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Run Gaussian elimination on T + scale × I from the last row to the first, for each scale.

    Args:
        diagonal: The diagonal of the symmetric tridiagonal matrix T, shape (size,).
        squared_off_diagonal: Shape (size - 1,).
        scales: Shape (scale_count,).

    Returns:
        The pivot of the first row, and log det(T / scale + I), each of shape (scale_count,).
    """
    pivot, inverse = diagonal[-1] + scales, 1 / scales
    product, log_det = pivot * inverse, np.zeros(scales.size)
    for k in range(diagonal.size - 2, -1, -1):
        for s in range(scales.size):
            pivot[s] = max(diagonal[k] + scales[s] - squared_off_diagonal[k] / pivot[s], scales[s])
            product[s] *= pivot[s] * inverse[s]
        if k % 16 == 0:  # no factor exceeds 1e14, so a product of 16 cannot overflow
            log_det += np.log(product)
            product[:] = 1
    return pivot, log_det + np.log(product)
