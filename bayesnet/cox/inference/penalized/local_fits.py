"""Kernel-weighted penalized fits of one feature set, by bandwidth, grid point and fold.

The kernel is scaled by the range of the index, so that strengths do not depend on its unit.
Every fold axis has a last entry, index -1, for the full sample.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.cox.design import SurvivalDesign
from bayesnet.cox.inference.penalized.config import PenalizedConfig
from bayesnet.cox.inference.penalized.prox_newton import Penalty, solve_path
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.survival.outcome import Outcome, compute_epanechnikov_weights
from bayesnet.stats.survival.partial_likelihood import (
    RiskSets,
    compute_log_partial_likelihood,
    compute_log_partial_likelihoods,
)

# Divided by the subject count. It keeps the coefficient of a separating covariate finite.
COVARIATE_RIDGE = 1e-4
PILOT_TOLERANCE, COVARIATE_TOLERANCE = 1e-10, 1e-9  # largest KKT violations
MIN_FOLD_VARIANCE = 1e-6  # of a standardized column, which may be constant within a fold
MIN_PILOT_COEFFICIENT = 1e-12  # keeps an adaptive L1 weight finite


class Window(NamedTuple):
    """The subjects within one bandwidth of a grid point."""

    rows: IndexArray
    outcome: Outcome  # with the case weights multiplied by the kernel weights
    columns: Float64Array
    risk_sets: list[RiskSets]  # by fold, with weights divided by the training total


@dataclass(frozen=True)
class LocalFitSet:
    """The local problems of all folds, with their windows and penalties cached by bandwidth.

    The column axis of all coefficients refers to `used_columns`.

    Attributes:
        design: The standardized data.
        config: The penalty and the grid.
        fold_indices: Each subject's fold from 0, or -1 for all if nothing is cross-validated.
        allowed_mask: Whether a coefficient may be nonzero, shape (fold_count + 1, column_count).
        run: The seed, workers and progress output.
    """

    design: SurvivalDesign
    config: PenalizedConfig
    fold_indices: IndexArray
    allowed_mask: BoolArray
    run: Run
    _window_cache: dict[float | None, list[Window]] = field(default_factory=dict)
    _penalty_cache: dict[float | None, list[list[Penalty]]] = field(default_factory=dict)

    @cached_property
    def used_columns(self) -> IndexArray:
        """The indices of the columns that any fold allows."""
        return np.flatnonzero(self.allowed_mask.any(axis=0))

    @cached_property
    def training_weights(self) -> Float64Array:
        """Folds × subjects: 1 over the total training weight, or 0 for a held-out subject."""
        is_training = self.fold_indices != np.arange(len(self.allowed_mask))[:, None]
        return is_training / (is_training @ self.design.outcome.weight)[:, None]

    @cached_property
    def fold_sd(self) -> Float64Array:
        """Folds × columns: the standard deviation among the training subjects."""
        weights = self.training_weights * self.design.outcome.weight
        columns = self.design.columns[self.used_columns]
        variance = weights @ (columns**2).T - (weights @ columns.T) ** 2
        if self.config.published:
            return np.ones_like(variance)
        return np.maximum(variance, MIN_FOLD_VARIANCE) ** 0.5

    def with_allowed_mask(self, allowed_mask: BoolArray) -> "LocalFitSet":
        """Return a copy with another `allowed_mask`, and empty caches."""
        return replace(self, allowed_mask=allowed_mask, _window_cache={}, _penalty_cache={})

    def get_windows(self, bandwidth: float | None) -> list[Window]:
        """Return the window of each grid point at `bandwidth`, computed on first use."""
        if bandwidth not in self._window_cache:
            self._window_cache[bandwidth] = [
                self._build_window(kernel_weights)
                for kernel_weights in compute_kernel_weights(
                    self.design, self.config.grid, bandwidth
                )
            ]
        return self._window_cache[bandwidth]

    def get_penalties(self, bandwidth: float | None) -> list[list[Penalty]]:
        """Return the penalties at `bandwidth` by grid point and fold, computed on first use."""
        if bandwidth not in self._penalty_cache:
            self._penalty_cache[bandwidth] = [
                *map_in_threads(self._build_penalties, self.get_windows(bandwidth))
            ]
        return self._penalty_cache[bandwidth]

    def fit_covariates(self, bandwidth: float | None, fold: int) -> Float64Array:
        """Fit `fold` at `bandwidth` without features; return shape (grid_size, column_count)."""
        is_covariate = ~self.design.is_feature[self.used_columns]
        penalty = self._build_ridge_penalty(fold)._replace(lasso=np.where(is_covariate, 0, np.inf))
        windows = self.get_windows(bandwidth)
        if not is_covariate.any():
            return np.zeros((len(windows), is_covariate.size))
        return np.array(
            [
                _solve_ridge(window, fold, penalty, 0.0, 0 * penalty.ridge, COVARIATE_TOLERANCE)
                for window in windows
            ]
        )

    def compute_max_strength(self, bandwidth: float | None) -> float:
        """Return the lasso strength below which a feature is nonzero at `bandwidth`."""
        starts = self.fit_covariates(bandwidth, -1)
        max_strength = 0.0
        for window, fold_penalties, start in zip(
            self.get_windows(bandwidth), self.get_penalties(bandwidth), starts, strict=True
        ):
            score = (
                window.columns
                @ compute_log_partial_likelihood(window.risk_sets[-1], start @ window.columns)[1]
            )
            lasso = fold_penalties[-1].lasso
            max_strength = max(
                max_strength, (np.abs(score[lasso > 0]) / lasso[lasso > 0]).max(initial=0)
            )
        return max_strength

    def fit_path(
        self,
        bandwidth: float | None,
        alpha: float,
        strengths: Float64Array,
        fold: int,
        starts: Float64Array,
        tolerance: float,
    ) -> tuple[Float64Array, float]:
        """Solve a regularization path at every grid point.

        Args:
            bandwidth: The half-width of the kernel, or None without an index.
            alpha: The L1 fraction of the penalty.
            strengths: Penalty strengths in the order of solution, shape (strength_count,).
            fold: The held-out fold, or -1 for the full sample.
            starts: Initial coefficients, shape (grid_size, column_count).
            tolerance: The largest KKT violation of a converged solution.

        Returns:
            The coefficients, shape (strength_count, grid_size, column_count), and the largest KKT
            violation among them.
        """
        grid_points = zip(
            self.get_windows(bandwidth), self.get_penalties(bandwidth), starts, strict=True
        )
        solutions = [
            solve_path(
                window.columns,
                window.risk_sets[fold],
                penalties[fold],
                strengths,
                alpha,
                start,
                tolerance,
            )
            for window, penalties, start in grid_points
        ]
        paths, violations = zip(*solutions, strict=True)
        return np.stack(paths, axis=1), max(violations)

    def score_held_out_fold(
        self, bandwidth: float | None, fold: int, coefficients: Float64Array
    ) -> Float64Array:
        """Compute Verweij and van Houwelingen's cross-validation score of one fold.

        It is the log partial likelihood of the full sample minus that of the training subjects.

        Args:
            bandwidth: The half-width of the kernel that weights both likelihoods.
            fold: The held-out fold.
            coefficients: Shape (fit_count, grid_size, column_count).

        Returns:
            The scores averaged over the grid, shape (fit_count,).
        """
        windows = self.get_windows(bandwidth)
        total = np.zeros(len(coefficients))
        full_weight, training_weight = 1 / self.training_weights[[-1, fold]].max(axis=1)
        for window, b in zip(windows, coefficients.swapaxes(0, 1), strict=True):
            etas = b @ window.columns
            for risk_sets, weight in (
                (window.risk_sets[-1], full_weight),
                (window.risk_sets[fold], -training_weight),
            ):
                # Scaling the weights has shifted each event's term by the factor's logarithm.
                offset = risk_sets.mean_weight.sum() * np.log(abs(weight) / self.design.index_range)
                total += weight * (compute_log_partial_likelihoods(risk_sets, etas) - offset)
        return total / len(windows)

    def _build_window(self, kernel_weights: Float64Array) -> Window:
        rows = np.flatnonzero(kernel_weights)
        outcome = self.design.outcome.scale_weights(kernel_weights).select_subjects(rows)
        risk_sets = [outcome.build_risk_sets(factor[rows]) for factor in self.training_weights]
        return Window(
            rows, outcome, self.design.columns[np.ix_(self.used_columns, rows)], risk_sets
        )

    def _build_ridge_penalty(self, fold: int) -> Penalty:
        is_feature = self.design.is_feature[self.used_columns]
        lasso = np.where(
            self.allowed_mask[fold, self.used_columns], self.fold_sd[fold] * is_feature, np.inf
        )
        ridge = ~is_feature * COVARIATE_RIDGE / self.fold_indices.size
        return Penalty(lasso, self.fold_sd[fold] * is_feature, self._penalty_matrices[0], ridge)

    @cached_property
    def _penalty_matrices(self) -> tuple[Float64Array, Float64Array]:
        """The identity matrix and the quadratic penalty matrix, over `used_columns`."""
        features = self.used_columns[self.used_columns < self.design.feature_count]
        laplacian = self.config.quadratic_penalty[np.ix_(features, features)]
        return np.eye(self.used_columns.size), np.pad(
            laplacian, (0, self.used_columns.size - features.size)
        )

    def _build_penalties(self, window: Window) -> list[Penalty]:
        """Return each fold's penalty, adapted to its pilot fit if the estimator is adaptive."""
        config = self.config
        laplacian = self._penalty_matrices[1]
        ridges = [self._build_ridge_penalty(fold) for fold in range(len(self.allowed_mask))]
        if not config.adapts_signs:
            return [ridge._replace(laplacian=laplacian) for ridge in ridges]
        penalties = []
        for ridge, pilot in zip(ridges, self._fit_pilots(window, ridges), strict=True):
            lasso = ridge.lasso
            sign = ridge.sign * np.where(pilot < 0, -1, 1)
            if config.adapts_l1_weights:  # the ratio of a coefficient to its pilot has no unit
                adapted = 1 / np.maximum(abs(pilot), MIN_PILOT_COEFFICIENT)
                lasso = np.where(np.isin(lasso, (0, np.inf)), lasso, adapted)
            penalties.append(Penalty(lasso, sign, laplacian, ridge.ridge))
        return penalties

    def _fit_pilots(self, window: Window, ridges: list[Penalty]) -> list[Float64Array]:
        """Return each fold's ridge coefficients, warm-started from those of all subjects."""
        config = self.config
        strength = self.config.pilot_strength
        zeros = np.zeros(self.used_columns.size)
        full_sample = _solve_ridge(window, -1, ridges[-1], strength, zeros, PILOT_TOLERANCE)
        if config.published:
            return [full_sample] * len(ridges)
        by_fold = [
            _solve_ridge(window, fold, ridge, strength, full_sample, config.fold_tolerance)
            for fold, ridge in enumerate(ridges[:-1])
        ]
        return [*by_fold, full_sample]


def compute_kernel_weights(
    design: SurvivalDesign, grid: Float64Array | None, bandwidth: float | None
) -> Float64Array:
    """Compute the weight of each subject of `design` at each point of `grid`, at `bandwidth`.

    Returns:
        Shape (grid_size, subject_count); a single row of ones without an index.
    """
    if design.index is None or grid is None or bandwidth is None:
        return np.ones((1, design.rows.size))
    return (
        compute_epanechnikov_weights(design.index - grid[:, None], bandwidth) * design.index_range
    )


def _solve_ridge(
    window: Window,
    fold: int,
    penalty: Penalty,
    strength: float,
    start: Float64Array,
    tolerance: float,
) -> Float64Array:
    """Return the coefficients of one window and fold at alpha 0, shape (column_count,)."""
    arguments = window.columns, window.risk_sets[fold], penalty, np.array([strength])
    return solve_path(*arguments, 0.0, start, tolerance)[0][0]
