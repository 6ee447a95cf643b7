"""Test losses on edge weights, and the edge-wise regressions that serve as baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.cross_validation import (
    COVARIATE_BASELINE,
    FoldScorer,
    OutcomeScale,
    PredictionTarget,
    compute_losses,
    get_outcome_scale,
)
from bayesnet.data.connectomes import Connectomes
from bayesnet.genetics.operator import GenotypeOperator
from bayesnet.runtime.context import Run
from bayesnet.runtime.resources import check_memory

RELATIVE_RIDGE_PENALTIES = np.geomspace(1e-4, 1e4, 33)  # divided by the mean eigenvalue

# Maps the training outcomes, the training design and the test design to fitted and predicted means.
type Regressor = Callable[
    [Float64Array, Float64Array, Float64Array], tuple[Float64Array, Float64Array]
]


@dataclass(frozen=True)
class AnalyzedScans:
    """The scans of a model's cohort.

    Attributes:
        connectomes: All scans that were read.
        rows: The row of each analyzed scan in `connectomes`, shape (scan_count,).
        subject_indices: The subject of each analyzed scan, shape (scan_count,).
    """

    connectomes: Connectomes
    rows: IndexArray
    subject_indices: IndexArray

    def read_edges(self, scans: NDArray | slice = slice(None)) -> Float64Array:
        """Return the weights of `scans`, a mask or slice: shape (selected_count, edge_count)."""
        return self.connectomes.edges[self.rows[scans]].astype(np.float64)

    def build_target(self, ids: pd.Index, family: str) -> PredictionTarget:
        """Build the prediction target of the subjects `ids`, on the scale of `family`.

        Its values are checksums of each subject's observed weights: their count, their sum of
        squares and their sum of absolute values.
        """
        sums = np.zeros((len(ids), 3))
        for subject_index, row in zip(self.subject_indices, self.rows, strict=True):
            weights = self.connectomes.edges[row].astype(np.float64, copy=False)
            weights = weights[~np.isnan(weights)] if np.isnan(weights.sum()) else weights
            sums[subject_index] += weights.size, weights @ weights, np.abs(weights).sum()
        return PredictionTarget(
            ids, sums, "connectomes", self.connectomes.transform, get_outcome_scale(family)
        )

    @cached_property
    def inverse_sd(self) -> Float64Array:
        """1 / SD, which weights edges equally, or 0 for a constant edge. Shape (edge_count,)."""
        values = np.ma.masked_invalid(self.read_edges())
        is_nonconstant = (values.max(axis=0) > values.min(axis=0)).filled(False)
        return is_nonconstant / np.where(is_nonconstant, values.std(axis=0).filled(1), 1)

    def compute_subject_losses(
        self, scans: NDArray, predicted: Float64Array, scale: OutcomeScale
    ) -> Float64Array:
        """Average each subject's losses over the observed, nonconstant edges of `scans`.

        Args:
            scans: The mask of the test scans, shape (scan_count,).
            predicted: The predicted weights, shape (test_scan_count, edge_count).
            scale: Selects the loss. Continuous weights are standardized by edge.

        Returns:
            Shape (subject_count,), with NaN for a subject without such an edge.
        """
        edge_scales = self.inverse_sd if scale == "continuous" else 1
        edge_losses = compute_losses(
            scale, self.read_edges(scans) * edge_scales, predicted * edge_scales
        )[:, self.inverse_sd > 0]
        loss_sums, edge_counts = (
            np.bincount(self.subject_indices[scans], per_scan, self.subject_indices.max() + 1)
            for per_scan in (np.nansum(edge_losses, axis=1), np.sum(~np.isnan(edge_losses), axis=1))
        )
        return loss_sums / np.where(edge_counts > 0, edge_counts, np.nan)


@dataclass(frozen=True)
class EdgewiseBaselines:
    """Baselines that fit one regression per edge, and so ignore the network structure."""

    scans: AnalyzedScans
    design: Float64Array  # shape (scan_count, covariate_count)
    operator: GenotypeOperator  # with one sample per scan
    regress: Regressor

    def get_scorers(self) -> dict[str, FoldScorer]:
        """Return the baselines, by their names in a comparison."""
        return {COVARIATE_BASELINE: self.score_covariates_only, "edge-wise ridge": self.score_ridge}

    def score_covariates_only(
        self, training_mask: BoolArray, scale: OutcomeScale, run: Run
    ) -> Float64Array:
        """Score a regression of each edge on the covariates.

        Args:
            training_mask: Shape (subject_count,).
            scale: Selects the loss.
            run: Unused, but required by `FoldScorer`.

        Returns:
            The losses, shape (subject_count,), with NaN for training subjects.
        """
        is_training = training_mask[self.scans.subject_indices]
        designs = self.design[is_training], self.design[~is_training]
        _, predicted = self.regress(self.scans.read_edges(is_training), *designs)
        return self.scans.compute_subject_losses(~is_training, predicted, scale)

    def score_ridge(self, training_mask: BoolArray, scale: OutcomeScale, run: Run) -> Float64Array:
        """Score a regression of each edge on the covariates and, by ridge, on all predictors.

        Args:
            training_mask: Shape (subject_count,).
            scale: Selects the loss.
            run: Unused, but required by `FoldScorer`.

        Returns:
            The losses, shape (subject_count,), with NaN for training subjects.
        """
        is_training = training_mask[self.scans.subject_indices]
        y = self.scans.read_edges(is_training)
        designs = self.design[is_training], self.design[~is_training]
        fitted, predicted = self.regress(y, *designs)
        residual = np.nan_to_num(y - fitted)
        fitted_features, predicted_features = predict_least_squares(
            self._features[is_training], *designs
        )
        u, singular_values, vt = np.linalg.svd(
            self._features[is_training] - fitted_features, full_matrices=False
        )
        projections, eigenvalues = u.T @ residual, singular_values**2
        penalty = self._select_penalty(residual, projections, eigenvalues)
        test_features = self._features[~is_training] - predicted_features
        scores = test_features @ vt.T * singular_values / (eigenvalues + penalty)
        return self.scans.compute_subject_losses(
            ~is_training, predicted + scores @ projections, scale
        )

    def _select_penalty(
        self, residual: Float64Array, projections: Float64Array, eigenvalues: Float64Array
    ) -> float:
        """Return the ridge penalty that minimizes the generalized cross-validation error.

        Args:
            residual: The residuals of the covariates-only fit, shape (training_count, edge_count).
            projections: Their products with the left singular vectors of the features,
                shape (component_count, edge_count).
            eigenvalues: The squared singular values, shape (component_count,).
        """
        penalties = RELATIVE_RIDGE_PENALTIES * (eigenvalues.mean() or 1)
        shrinkage = eigenvalues / (eigenvalues + penalties[:, None])
        precisions = self.scans.inverse_sd**2
        explained_squares = (2 * shrinkage - shrinkage**2) @ (projections**2 @ precisions)
        residual_squares = np.sum(residual**2 @ precisions) - explained_squares
        degrees_of_freedom = len(residual) - self.design.shape[1] - shrinkage.sum(axis=1)
        return penalties[np.argmin(residual_squares / degrees_of_freedom.clip(1) ** 2)]

    @cached_property
    def _features(self) -> Float64Array:
        """The unit-norm predictors or, if they outnumber the scans, a root of their Gram matrix."""
        variant_count = self.operator.variant_count
        if variant_count <= len(self.design):
            return self.operator.read_dense_block(np.arange(variant_count)).x.T.astype(np.float64)
        check_memory(
            48 * len(self.design) ** 2, "The edge-wise ridge", "Compare on fewer subjects."
        )
        eigenvalues, eigenvectors = np.linalg.eigh(self.operator.compute_gram_matrix())
        return eigenvectors * np.sqrt(eigenvalues.clip(0))


def predict_least_squares(
    y: Float64Array, training_design: Float64Array, test_design: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Regress each column of `y` on `training_design`, and predict for `test_design`.

    Args:
        y: Shape (training_count, column_count). NaN is imputed by the column's mean.
        training_design: With the intercept first, shape (training_count, covariate_count).
        test_design: With the same columns, shape (test_count, covariate_count).

    Returns:
        The fitted values, with the shape of `y`, and the predicted values, shape
        (test_count, column_count).
    """
    y = np.ma.masked_invalid(y)
    mean = y.mean(axis=0).filled(np.nan)
    center, sd = training_design[:, 1:].mean(axis=0), training_design[:, 1:].std(axis=0)
    training_x, test_x = ((x[:, 1:] - center) / sd for x in (training_design, test_design))
    coefficients = np.linalg.pinv(training_x) @ np.nan_to_num(y.filled(np.nan) - mean)
    return mean + training_x @ coefficients, mean + test_x @ coefficients
