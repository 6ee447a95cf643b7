"""Cross-validation of the strength, alpha, the bandwidth and the trimming threshold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.cox.design import SurvivalDesign
from bayesnet.cox.inference.penalized.local_fits import LocalFitSet, compute_kernel_weights
from bayesnet.runtime.threads import map_in_threads

DEFAULT_ALPHAS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9)
BANDWIDTH_FRACTIONS = (0.1, 0.14, 0.2, 0.28, 0.4, 0.8)  # of the index's range
MIN_WINDOW_EVENT_COUNT = 5  # required in every window of a default bandwidth
PATH_FRACTIONS = 0.7 ** np.arange(27)  # of the maximum strength, down to 1e-4
STRENGTH_BATCH_SIZE = 3  # strengths between two evaluations of the stopping rule
THRESHOLD_FRACTIONS = 0.8 ** np.arange(24)  # of the largest mean absolute coefficient
# In units of held-out log likelihood: a smaller difference of scores is attributed to noise, and
# a fit must exceed the covariates-only score by at least this improvement.
SCORE_TOLERANCE = 2.0
MIN_SCORE_IMPROVEMENT = 3.0
# A path ends when its score is this far below the maximum, or varies by less than this.
MAX_SCORE_DROP = 2 * SCORE_TOLERANCE
MIN_SCORE_RANGE = SCORE_TOLERANCE / 20
MIN_PLATEAU_PATH_LENGTH = 4 * STRENGTH_BATCH_SIZE
MIN_PATH_ALPHA = 0.001  # as in glmnet, it sets the first strength of a ridge path
THRESHOLD_MARGIN = 0.999  # the largest feature is above the highest threshold


@dataclass(frozen=True)
class PathEvaluation:
    """The held-out scores along the regularization path of one bandwidth and alpha."""

    bandwidth: float | None
    alpha: float
    strengths: Float64Array
    scores: Float64Array  # strengths × folds
    best_coefficients: Float64Array  # folds × grid points × columns, at the best strength

    @property
    def best_index(self) -> int:
        """The index of the strength with the highest total score."""
        return int(self.scores.sum(axis=1).argmax())

    @property
    def best_score(self) -> float:
        """The score at that strength, summed over the folds."""
        return float(self.scores[self.best_index].sum())


@dataclass(frozen=True)
class HyperparameterSearch:
    """A cross-validated search over bandwidths, alphas and strengths.

    Every fit is scored with the narrowest kernel, so that scores are comparable across bandwidths.
    """

    fits: LocalFitSet
    bandwidths: Sequence[float | None]
    strengths: Float64Array | None  # by default, a decreasing path from the maximum strength

    @cached_property
    def folds(self) -> range:
        """The indices of the folds, excluding the full sample."""
        return range(len(self.fits.allowed_mask) - 1)

    @cached_property
    def null_scores(self) -> Float64Array:
        """The scores of the covariates-only fit at its best bandwidth, shape (fold_count,)."""
        has_covariates = not self.fits.design.is_feature.all()
        bandwidths = self.bandwidths if has_covariates else self.bandwidths[:1]
        scores = [
            self._map_folds(partial(self._score_covariates, bandwidth)) for bandwidth in bandwidths
        ]
        return np.array(max(scores, key=sum))

    def is_better_than_null(self, evaluation: PathEvaluation) -> bool:
        """Return whether the best score of `evaluation` clearly exceeds the covariates-only score.

        The maximum of many scores exceeds it under the null hypothesis too, but rarely by both
        `MIN_SCORE_IMPROVEMENT` and one standard error.
        """
        improvements = evaluation.scores[evaluation.best_index] - self.null_scores
        standard_error = improvements.std(ddof=1) * np.sqrt(improvements.size)
        return bool(improvements.sum() >= max(MIN_SCORE_IMPROVEMENT, standard_error))

    def evaluate_paths(self, alphas: Sequence[float]) -> list[PathEvaluation]:
        """Evaluate increasing bandwidths, then increasing `alphas`, until the score decreases."""
        evaluations: list[PathEvaluation] = []
        for bandwidth in self.bandwidths:
            evaluations.append(self.evaluate_path(bandwidth, alphas[0]))
            if (
                evaluations[-1].best_score
                < select_best_path(evaluations).best_score - SCORE_TOLERANCE
            ):
                break
        for alpha in alphas[1:]:
            evaluations.append(self.evaluate_path(select_best_path(evaluations).bandwidth, alpha))
            if evaluations[-1] is not select_best_path(evaluations):
                break
        return evaluations

    def evaluate_path(self, bandwidth: float | None, alpha: float) -> PathEvaluation:
        """Score the path of `bandwidth` and `alpha`, in all folds in parallel.

        A default path ends early when its score has clearly decreased or reached a plateau.
        """
        fits, strengths = self.fits, self.strengths
        # Fill the caches here, or each fold's thread would compute the same entries.
        fits.get_penalties(bandwidth)
        fits.get_windows(self.bandwidths[0])
        if strengths is None:
            strengths = (
                PATH_FRACTIONS * fits.compute_max_strength(bandwidth) / max(alpha, MIN_PATH_ALPHA)
            )
        starts = self._map_folds(lambda fold: fits.fit_covariates(bandwidth, fold))
        scores = np.empty((0, len(self.folds)))
        best_coefficients = np.array(starts)

        def solve_batch(fold: int) -> tuple[Float64Array, Float64Array]:
            batch = strengths[len(scores) : len(scores) + STRENGTH_BATCH_SIZE]
            path, _ = fits.fit_path(
                bandwidth, alpha, batch, fold, starts[fold], fits.config.fold_tolerance
            )
            starts[fold] = path[-1]
            return path, self._score_fold(fold, path)

        while (solved_count := len(scores)) < strengths.size:
            paths, batch_scores = map(np.array, zip(*self._map_folds(solve_batch), strict=True))
            scores = np.vstack([scores, batch_scores.T])
            totals = scores.sum(axis=1)
            best_index = int(totals.argmax())
            if best_index >= solved_count:
                best_coefficients = paths[:, best_index - solved_count]
            if self.strengths is None and _should_stop_path(totals):
                break
        return PathEvaluation(bandwidth, alpha, strengths[: len(scores)], scores, best_coefficients)

    def trim_features(
        self, evaluation: PathEvaluation, full_sample_coefficients: Float64Array
    ) -> tuple[LocalFitSet, float]:
        """Exclude the features whose mean absolute coefficient is not above a common threshold.

        The threshold is the highest that reduces the score by at most `SCORE_TOLERANCE`. It is
        applied separately to each fold and to the full sample.

        Args:
            evaluation: The best path.
            full_sample_coefficients: Shape (grid_size, column_count).

        Returns:
            The fits restricted to the retained columns, and the threshold.
        """
        fits = self.fits
        is_covariate = ~self.fits.design.is_feature
        sizes = (
            np.abs([*evaluation.best_coefficients, full_sample_coefficients]).mean(axis=1)
            * fits.fold_sd
        )
        thresholds = np.r_[
            THRESHOLD_FRACTIONS * sizes[-1, ~is_covariate].max() * THRESHOLD_MARGIN, 0
        ]
        # Thresholds × folds × columns
        keep_mask = (sizes > thresholds[:, None, None]) | is_covariate

        def score_thresholds(fold: int) -> Float64Array:
            return self._score_fold(
                fold, evaluation.best_coefficients[fold] * keep_mask[:, fold, None]
            )

        totals = sum(self._map_folds(score_thresholds))
        threshold_index = np.argmax(totals >= np.max(totals) - SCORE_TOLERANCE)
        return fits.with_allowed_mask(keep_mask[threshold_index]), float(
            thresholds[threshold_index]
        )

    def build_tuning_table(self, evaluations: list[PathEvaluation]) -> pd.DataFrame:
        """Tabulate `evaluations`, with one row per strength.

        Returns:
            `bandwidth, alpha, strength`; the `score` on Coxnet's scale; the `gain` in held-out log
            likelihood over the covariates-only fit, and its `se`; and whether the row is `best`.
        """
        design = self.fits.design
        tables = []
        outcome, index_range = design.outcome, design.index_range
        score_divisor = outcome.weight @ (outcome.event | (design.index is not None)) * index_range
        for evaluation in evaluations:
            improvements = evaluation.scores - self.null_scores
            columns = {
                "bandwidth": np.nan if evaluation.bandwidth is None else evaluation.bandwidth,
                "alpha": evaluation.alpha,
                "strength": evaluation.strengths / index_range,
                "score": evaluation.scores.sum(axis=1) / score_divisor,
                "gain": improvements.sum(axis=1),
                "se": improvements.std(axis=1, ddof=1) * np.sqrt(len(self.folds)),
                "best": (np.arange(len(improvements)) == evaluation.best_index)
                & (evaluation is select_best_path(evaluations)),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def _score_fold(self, fold: int, coefficients: Float64Array) -> Float64Array:
        return self.fits.score_held_out_fold(self.bandwidths[0], fold, coefficients)

    def _score_covariates(self, bandwidth: float | None, fold: int) -> float:
        return self._score_fold(fold, self.fits.fit_covariates(bandwidth, fold)[None])[0]

    def _map_folds[T](self, function: Callable[[int], T]) -> list[T]:
        return [*map_in_threads(function, self.folds)]


def _should_stop_path(scores: Float64Array) -> bool:
    """Return whether the scores along a path have clearly decreased, or reached a plateau."""
    best_index = int(scores.argmax())
    if scores[-1] < scores[best_index] - MAX_SCORE_DROP and best_index < scores.size - 2:
        return True
    is_flat = bool(np.ptp(scores[-STRENGTH_BATCH_SIZE - 1 :]) < MIN_SCORE_RANGE)
    return is_flat and scores.size > MIN_PLATEAU_PATH_LENGTH


def select_best_path(evaluations: list[PathEvaluation]) -> PathEvaluation:
    """Return the member of `evaluations` with the highest score."""
    return max(evaluations, key=lambda evaluation: evaluation.best_score)


def list_bandwidths(design: SurvivalDesign, grid: Float64Array | None) -> Sequence[float | None]:
    """Return the default bandwidths with enough events in every window, or else the widest.

    Without a `grid`, the only bandwidth is None.
    """
    if grid is None:
        return [None]
    bandwidths = [fraction * design.index_range for fraction in BANDWIDTH_FRACTIONS]
    feasible = [
        bandwidth
        for bandwidth in bandwidths
        if count_window_events(design, grid, bandwidth).min() >= MIN_WINDOW_EVENT_COUNT
    ]
    return feasible or bandwidths[-1:]


def count_window_events(
    design: SurvivalDesign, grid: Float64Array, bandwidth: float | None
) -> IndexArray:
    """Return the number of events of `design` within `bandwidth` of each point of `grid`."""
    return np.count_nonzero(
        compute_kernel_weights(design, grid, bandwidth)[:, design.outcome.event], axis=1
    )


def assign_stratified_folds(
    design: SurvivalDesign, fold_count: int, rng: np.random.Generator
) -> IndexArray:
    """Assign random folds, stratified by event status and by the index, or else by time.

    Args:
        design: The data.
        fold_count: The number of folds.
        rng: The random generator.

    Returns:
        Fold indices from 0, shape (subject_count,).
    """
    outcome = design.outcome
    order = np.lexsort([outcome.time if design.index is None else design.index, outcome.event])
    block_count = math.ceil(order.size / fold_count)
    permuted_blocks = rng.permuted(np.tile(np.arange(fold_count), (block_count, 1)), axis=1)
    return permuted_blocks.ravel()[np.argsort(order)]
