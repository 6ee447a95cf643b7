"""The tuned and trimmed penalized estimate, and its bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.cox.design import SurvivalDesign
from bayesnet.cox.inference.hazard import CoefficientDraws
from bayesnet.cox.inference.penalized.config import PenalizedConfig, SelectedSettings
from bayesnet.cox.inference.penalized.cross_validation import (
    HyperparameterSearch,
    PathEvaluation,
    assign_stratified_folds,
    select_best_path,
)
from bayesnet.cox.inference.penalized.local_fits import LocalFitSet
from bayesnet.cox.inference.penalized.prox_newton import solve_path
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.stats.splines import SplineBasis
from bayesnet.stats.survival.partial_likelihood import (
    compute_information,
    compute_log_partial_likelihood,
)

# Largest KKT violations.
FINAL_TOLERANCE, WARM_START_TOLERANCE, BOOTSTRAP_TOLERANCE = 1e-10, 1e-3, 1e-5
MAX_CONVERGED_VIOLATION = 1000 * FINAL_TOLERANCE
WARM_START_FACTORS = np.array([8.0, 3.0])  # of the final strength
MAX_COEFFICIENT = 15.0  # a log hazard ratio per standard deviation above this has diverged
INFORMATION_RIDGE = 1e-12  # keeps the information matrix invertible


class PenalizedResult(NamedTuple):
    """A penalized fit, in the units of the data."""

    coefficients: CoefficientDraws  # one draw
    settings: SelectedSettings
    converged: bool
    fold_count: int  # 0 if nothing was cross-validated
    tuning: pd.DataFrame | None
    bootstrap: CoefficientDraws | None
    standard_errors: Float64Array | None  # Wald standard errors, by column


@dataclass(frozen=True)
class _Estimate:
    """The standardized fit on all subjects."""

    fits: LocalFitSet
    bandwidth: float | None
    alpha: float
    strength: float
    coefficients: Float64Array  # grid points × the columns that `fits` uses
    kkt_violation: float
    tuning: pd.DataFrame | None = None
    threshold: float | None = None

    @property
    def converged(self) -> bool:
        """Whether the KKT conditions are met, and no feature's coefficient has diverged."""
        features = self.coefficients[:, self.fits.design.is_feature[self.fits.used_columns]]
        is_bounded = np.abs(features).max(initial=0) < MAX_COEFFICIENT
        return bool(self.kkt_violation <= MAX_CONVERGED_VIOLATION and is_bounded)


def fit_penalized(design: SurvivalDesign, config: PenalizedConfig, run: Run) -> PenalizedResult:
    """Cross-validate every setting that has several candidates, and fit all subjects.

    Args:
        design: The data. It may have no features, or no columns at all.
        config: The penalty, the candidate settings, the folds and the bootstrap size.
        run: The seed, workers and progress output.
    """
    folds = _assign_folds(design, config, run)
    fold_count = int(folds.max()) + 1
    allowed_mask = np.ones((fold_count + 1, len(design.columns)), bool)
    fits = LocalFitSet(design, config, folds, allowed_mask, run)
    if config.strengths is not None and not fold_count:
        strength = float(config.strengths[0])
        estimate = _fit_at_settings(fits, config.bandwidths[0], config.alphas[0], strength)
    else:
        estimate = _tune_and_trim(fits)

    bootstrap = standard_errors = None
    if config.uses_wald_intervals:
        standard_errors = _compute_standard_errors(estimate)
    elif config.bootstrap_count and estimate.coefficients.size:
        bootstrap = _unstandardize_coefficients(
            estimate.fits, _run_bootstrap(estimate, config.bootstrap_count)
        )
    settings = SelectedSettings(
        strength=estimate.strength / design.index_range,
        alpha=float(estimate.alpha),
        bandwidth=None if estimate.bandwidth is None else float(estimate.bandwidth),
        threshold=estimate.threshold,
    )
    return PenalizedResult(
        coefficients=_unstandardize_coefficients(estimate.fits, estimate.coefficients[None]),
        settings=settings,
        converged=estimate.converged,
        fold_count=fold_count,
        tuning=estimate.tuning,
        bootstrap=bootstrap,
        standard_errors=standard_errors,
    )


def _assign_folds(design: SurvivalDesign, config: PenalizedConfig, run: Run) -> IndexArray:
    """Return each subject's fold in the design's order, or -1 if nothing is cross-validated."""
    if not config.needs_cross_validation:
        return np.full(design.rows.size, -1)
    if isinstance(config.folds, int):
        return assign_stratified_folds(design, config.folds, run.make_rng(streams.FOLDS))
    return config.folds[design.rows]


def _tune_and_trim(fits: LocalFitSet) -> _Estimate:
    """Search with all features, trim the small curves, and search again with the others."""
    config = fits.config
    refits_after_trimming = config.trim and not config.published
    requires_evidence = config.strengths is None and not config.published
    bandwidths, alphas = config.bandwidths, config.alphas
    if refits_after_trimming:
        # A coarse search suffices to select features: alternate bandwidths, and the second alpha.
        bandwidths = bandwidths[::2]
        alphas = alphas[:2][-1:]

    search = HyperparameterSearch(fits, bandwidths, config.strengths)
    estimate, best_path = _search_and_fit(search, alphas, "all")
    if requires_evidence and not search.is_better_than_null(best_path):
        return _refit_without_features(estimate)
    if not config.trim or not estimate.coefficients[:, fits.design.is_feature].any():
        return estimate

    trimmed_fits, threshold = search.trim_features(best_path, estimate.coefficients)
    if not refits_after_trimming:
        masked_coefficients = estimate.coefficients * trimmed_fits.allowed_mask[-1]
        retained = masked_coefficients[:, trimmed_fits.used_columns]
        return replace(estimate, fits=trimmed_fits, coefficients=retained, threshold=threshold)

    # Without the other features, the retained ones need far less shrinkage.
    search = HyperparameterSearch(trimmed_fits, config.bandwidths, config.strengths)
    refit, best_path = _search_and_fit(search, config.alphas, "kept")
    tuning = pd.concat([estimate.tuning, refit.tuning], ignore_index=True)
    refit = replace(refit, tuning=tuning, threshold=threshold)
    if requires_evidence and not search.is_better_than_null(best_path):
        return _refit_without_features(refit)
    return refit


def _search_and_fit(
    search: HyperparameterSearch, alphas: Sequence[float], feature_set_label: str
) -> tuple[_Estimate, PathEvaluation]:
    """Return the estimate at the best cross-validated settings, and their path."""
    search.fits.run.progress.log_message(f"Cross-validating, with {feature_set_label} features")
    evaluations = search.evaluate_paths(alphas)
    best = select_best_path(evaluations)
    strength = float(best.strengths[best.best_index])
    estimate = _fit_at_settings(search.fits, best.bandwidth, best.alpha, strength)
    table = search.build_tuning_table(evaluations)
    table.insert(0, "features", feature_set_label)
    return replace(estimate, tuning=table), best


def _fit_at_settings(
    fits: LocalFitSet, bandwidth: float | None, alpha: float, strength: float
) -> _Estimate:
    """Fit all subjects, with a warm start from stronger penalties."""
    start = fits.fit_covariates(bandwidth, -1)
    if not fits.used_columns.size:
        return _Estimate(fits, bandwidth, alpha, strength, start, 0.0)
    warm_strengths = strength * WARM_START_FACTORS
    path, _ = fits.fit_path(bandwidth, alpha, warm_strengths, -1, start, WARM_START_TOLERANCE)
    strengths = np.array([strength])
    path, violation = fits.fit_path(bandwidth, alpha, strengths, -1, path[-1], FINAL_TOLERANCE)
    return _Estimate(fits, bandwidth, alpha, strength, path[0], violation)


def _refit_without_features(estimate: _Estimate) -> _Estimate:
    """Fit the covariates alone at the widest bandwidth, and keep the tuning table."""
    fits = estimate.fits
    is_covariate: BoolArray = np.broadcast_to(~fits.design.is_feature, fits.allowed_mask.shape)
    refit = _fit_at_settings(
        fits.with_allowed_mask(is_covariate),
        fits.config.bandwidths[-1],
        estimate.alpha,
        estimate.strength,
    )
    return replace(refit, tuning=estimate.tuning)


def _compute_standard_errors(estimate: _Estimate) -> Float64Array:
    """Invert the information, which is valid only without a penalty, a kernel or weights.

    Returns:
        Standard errors per unit, shape (column_count,).
    """
    (window,) = estimate.fits.get_windows(None)
    eta = estimate.coefficients[0] @ window.columns
    risk_sets = window.outcome.build_risk_sets()
    matrix = compute_information(
        risk_sets, eta, compute_log_partial_likelihood(risk_sets, eta)[1], window.columns.T.copy()
    )
    covariance = np.linalg.inv(matrix + INFORMATION_RIDGE * np.eye(len(matrix)))
    return np.sqrt(np.diag(covariance)) / estimate.fits.design.column_sd


def _run_bootstrap(estimate: _Estimate, resample_count: int) -> Float64Array:
    """Refit on resamples stratified by event status, with the tuning, pilot and trimming fixed.

    Returns:
        Standardized coefficients, shape (resample_count, grid_size, used_column_count). Those of
        a separating column are NaN, since it separates the events in every resample.
    """
    fits = estimate.fits
    strengths = np.array([estimate.strength])
    outcome = fits.design.outcome
    windows = fits.get_windows(estimate.bandwidth)
    penalties = fits.get_penalties(estimate.bandwidth)
    groups = np.flatnonzero(outcome.event), np.flatnonzero(~outcome.event)

    def fit_resample(resample_index: int) -> list[Float64Array]:
        rng = fits.run.make_rng(streams.COX_BOOTSTRAP, resample_index)
        rows = np.concatenate([rng.choice(group, group.size) for group in groups])
        weights = np.bincount(rows, minlength=rows.size) / outcome.weight[rows].sum()
        coefficients = []
        for window, by_fold, start in zip(windows, penalties, estimate.coefficients, strict=True):
            path, _ = solve_path(
                window.columns,
                window.outcome.build_risk_sets(weights[window.rows]),
                by_fold[-1],
                strengths,
                estimate.alpha,
                start,
                BOOTSTRAP_TOLERANCE,
            )
            coefficients.append(path[0])
        return coefficients

    refits = np.array(fits.run.map_tasks(fit_resample, range(resample_count), "Bootstrap"))
    refits[..., fits.design.is_separating[fits.used_columns]] = np.nan
    return refits


def _unstandardize_coefficients(fits: LocalFitSet, coefficients: Float64Array) -> CoefficientDraws:
    """Convert shape (draw_count, grid_size, used_column_count) to all columns, per unit."""
    design = fits.design
    grid = fits.config.grid
    all_columns = np.zeros((*coefficients.shape[:-1], len(design.columns)))
    all_columns[..., fits.used_columns] = coefficients
    per_unit = (all_columns / design.column_sd).swapaxes(-1, -2)[None]
    features, covariates = np.split(per_unit, [design.feature_count], axis=2)
    return CoefficientDraws(
        features, covariates, SplineBasis(np.zeros(1) if grid is None else grid, is_cubic=False)
    )
