"""The settings of a penalized fit, before and after tuning.

The kernel is scaled by the index's range, so the engine's strengths are the user's times that
range, and do not depend on the unit of the index.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.stats.graphs import compute_laplacian
from bayesnet.stats.splines import select_knots

DEFAULT_FOLD_COUNT = 10
DEFAULT_PILOT_STRENGTH = 0.05
DEFAULT_GRID_QUANTILES = np.arange(1, 10) / 10
# Largest KKT violations of the fits in the folds.
DEFAULT_PATH_TOLERANCE, EXPLICIT_PATH_TOLERANCE = 1e-4, 1e-8


@dataclass(frozen=True, kw_only=True)
class PenalizedConfig:
    """One of the paper's eight estimators, with the candidates for its settings."""

    quadratic_penalty: Float64Array  # L, features × features
    grid: Float64Array | None  # values of the index
    bandwidths: Sequence[float | None]  # increasing; [None] without an index
    alphas: Sequence[float]
    strengths: Float64Array | None = None  # decreasing; by default, a path from the data
    adapts_l1_weights: bool = False
    adapts_signs: bool = False
    pilot_strength: float = DEFAULT_PILOT_STRENGTH  # of the ridge fit to which those adapt
    trim: bool = False
    published: bool = False  # as Coxnet: all folds share one scaling and pilot, without a refit
    folds: int | IndexArray = DEFAULT_FOLD_COUNT  # a count, or each subject's in the cohort's order
    bootstrap_count: int = 0
    uses_wald_intervals: bool = False

    @property
    def needs_cross_validation(self) -> bool:
        """Whether there is a threshold to choose, or a setting with several candidates."""
        if self.trim or self.strengths is None:
            return True
        return self.strengths.size * len(self.alphas) * len(self.bandwidths) > 1

    @property
    def fold_tolerance(self) -> float:
        """The largest KKT violation of the fits in the folds."""
        return DEFAULT_PATH_TOLERANCE if self.strengths is None else EXPLICIT_PATH_TOLERANCE


@dataclass(frozen=True)
class SelectedSettings:
    """The settings of the final estimate, in the user's units.

    The field names are documented as the keys of `PenalizedCoxFit.settings`, and are stored.
    """

    strength: float
    alpha: float
    bandwidth: float | None
    threshold: float | None  # of trimming


def build_default_grid(index: Float64Array | None) -> Float64Array | None:
    """Return the deciles of `index`, or its values if it is discrete; None without an index."""
    return None if index is None else select_knots(index, DEFAULT_GRID_QUANTILES)


def build_network_penalty(adjacency: Float64Array, adapts_signs: bool) -> Float64Array:
    """Return the normalized Laplacian, with a ridge penalty for each isolated node.

    Args:
        adjacency: Signed edge weights, shape (feature_count, feature_count).
        adapts_signs: Whether the pilot's signs replace those of the edges.
    """
    matrix = compute_laplacian(np.abs(adjacency) if adapts_signs else adjacency)
    np.fill_diagonal(matrix, 1)
    return matrix
