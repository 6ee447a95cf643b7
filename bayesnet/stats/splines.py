"""Spline bases and quantile bands of the index, the variable along which effects vary."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import eigh

from bayesnet.array_types import Float64Array, IndexArray


class SplineBasis(NamedTuple):
    """Interpolating splines, parameterized by their values at the knots.

    A spline is constant below the first knot and above the last.

    Attributes:
        knots: Increasing values of the index, shape (knot_count,).
        is_cubic: Whether the splines are natural cubic, or else piecewise linear.
    """

    knots: Float64Array
    is_cubic: bool

    @classmethod
    def from_quantiles(cls, index: Float64Array, knot_count: int) -> "SplineBasis":
        """Build a cubic basis with `knot_count` knots, from percentile 1 to 99 of `index`."""
        return cls(select_knots(index, np.linspace(0.01, 0.99, knot_count)), is_cubic=True)

    def evaluate_at(self, index: Float64Array) -> Float64Array:
        """Return the basis functions at `index`, shape (index.size, knot_count)."""
        if self.knots.size == 1:
            return np.ones((index.size, 1))
        return self._spline(np.clip(self._scale_to_unit_interval(index), 0, 1))

    def compute_orthonormal_shapes(self, index: Float64Array) -> Float64Array:
        """Compute splines that are orthonormal over the sample, in order of roughness.

        Args:
            index: The subjects' values, shape (subject_count,).

        Returns:
            Each spline's values at the knots, shape (knot_count, shape_count). The first spline
            is constant, and the second is almost linear.
        """
        basis = self.evaluate_at(index)
        grid = np.linspace(0, 1, 501)
        derivative = self._spline(grid, 1)
        curvature = self._spline(grid, 2)
        roughness = curvature.T @ curvature + 0.01 * derivative.T @ derivative
        shapes = eigh(roughness, basis.T @ basis / index.size)[1]
        return shapes * np.sign(shapes[-1])

    def _scale_to_unit_interval(self, index: Float64Array) -> Float64Array:
        return (index - self.knots[0]) / np.ptp(self.knots)

    @property
    def _spline(self) -> BSpline:
        options = {"k": 3, "bc_type": "natural"} if self.is_cubic else {"k": 1}
        scaled_knots = self._scale_to_unit_interval(self.knots)
        return make_interp_spline(scaled_knots, np.eye(self.knots.size), **options)


def select_knots(index: Float64Array, probabilities: Float64Array) -> Float64Array:
    """Return the distinct observed values of `index` at the quantiles `probabilities`.

    If ties make some quantiles equal, the knots are evenly spaced among the distinct values
    instead, so that rare values are included.
    """
    distinct = np.unique(index)
    knots = np.unique(np.quantile(index, probabilities, method="inverted_cdf"))
    if distinct.size <= probabilities.size:
        return distinct
    if knots.size < probabilities.size:
        even_probabilities = np.linspace(0, 1, probabilities.size)
        return np.unique(np.quantile(distinct, even_probabilities, method="nearest"))
    return knots


def choose_band_count(event_count: int) -> int:
    """Return the default number of bands of the index with separate baseline hazards."""
    return max(2, round(np.sqrt(event_count) / 2))


def assign_bands(
    index: Float64Array, band_count: int, reference: Float64Array | None = None
) -> IndexArray:
    """Assign values to quantile bands of equal size. Equal values are in the same band.

    Args:
        index: The values to assign, shape (subject_count,).
        band_count: The number of bands.
        reference: The sample whose quantiles delimit the bands. By default, `index`.

    Returns:
        Band numbers from 0, shape (subject_count,).
    """
    if reference is None:
        reference = index
    doubled_ranks = compute_doubled_ranks(index, reference)
    return np.minimum(doubled_ranks * band_count // (2 * reference.size), band_count - 1)


def compute_doubled_ranks(values: Float64Array, reference: Float64Array) -> IndexArray:
    """Return twice the count of `reference` entries below each of `values`; a tie counts half."""
    ordered = np.sort(reference)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
