"""The fitted hazard, on arrays: log relative hazards, survival, and predictive densities."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayesnet.array_types import Float64Array
from bayesnet.cox.design import PredictionInputs
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.stats.splines import SplineBasis
from bayesnet.stats.survival.baseline_hazard import BaselineHazard, estimate_index_trend
from bayesnet.stats.survival.log_density import compute_log_densities
from bayesnet.stats.survival.outcome import Outcome

MAX_BASELINE_DRAWS = 100  # over which a survival curve is averaged
TIME_BATCH_SIZE = 20_000  # subjects × times
MAX_ETA = 300  # prevents overflow in exp


@dataclass(frozen=True)
class CoefficientDraws:
    """Log hazard ratios per unit, at the knots of `basis`. A point estimate is one draw."""

    features: Float64Array  # chains × draws × features × stages
    covariates: Float64Array  # chains × draws × covariates × stages, or × 1 if they are constant
    basis: SplineBasis

    def stack_columns(self) -> Float64Array:
        """Return all coefficients, shape (total_draw_count, column_count, stage_count)."""
        chain_count, draw_count, _, stage_count = self.features.shape
        covariates = np.broadcast_to(self.covariates, (*self.covariates.shape[:3], stage_count))
        stacked = np.concatenate([self.features, covariates], axis=2)
        return stacked.reshape(chain_count * draw_count, *stacked.shape[2:])


@dataclass(frozen=True)
class Hazard:
    """baseline(t, index, stratum) × exp(eta), where eta includes the main effect of the index."""

    coefficients: Float64Array  # draws × (features, then covariates) × stages, per unit
    basis: SplineBasis
    center: Float64Array
    trend_basis: SplineBasis
    trend_values: Float64Array
    baseline: BaselineHazard

    @property
    def training_inputs(self) -> PredictionInputs:
        """The analyzed subjects, without their predictor values, which a fit does not store."""
        stratum = self.baseline.outcome.stratum
        return PredictionInputs(np.empty((stratum.size, 0)), self.baseline.index, stratum)

    def evaluate_trend(self, index: Float64Array | None) -> Float64Array:
        """Return the main effect of the index on the log hazard, at each value of `index`."""
        return (
            self.trend_basis.evaluate_at(np.zeros(1) if index is None else index)
            @ self.trend_values
        )

    def predict_eta(
        self, inputs: PredictionInputs, coefficients: Float64Array | None = None
    ) -> Float64Array:
        """Compute log relative hazards.

        Args:
            inputs: The subjects.
            coefficients: Shape (draw_count, column_count, stage_count). By default, the draws
                with which the baseline was estimated.

        Returns:
            Shape (draw_count, subject_count).
        """
        if coefficients is None:
            coefficients = _thin_draws(self.coefficients)
        centered_values = inputs.values - self.center
        effects = compute_linear_predictor(coefficients, self.basis, inputs.index, centered_values)
        return effects + self.evaluate_trend(inputs.index)

    def predict_mean_eta(self, inputs: PredictionInputs) -> Float64Array:
        """Return the log relative hazards at the mean coefficients, shape (subject_count,)."""
        return self.predict_eta(inputs, self.coefficients.mean(axis=0)[None])[0]

    def predict_survival(
        self, eta: Float64Array, inputs: PredictionInputs, start: Float64Array, times: Float64Array
    ) -> Float64Array:
        """Compute the probability of no event until `times`, given none before `start`.

        Args:
            eta: Log relative hazards at the baseline's draws, shape (draw_count, subject_count).
            inputs: The subjects. Only their index and stratum are read.
            start: Shape (subject_count,).
            times: Shape (subject_count, time_count).

        Returns:
            The mean over the draws, shape (subject_count, time_count).
        """
        survival = np.empty(times.shape)
        for rows in make_batch_slices(len(times), TIME_BATCH_SIZE // times.shape[1] + 1):
            batch = inputs.select_subjects(rows)
            endpoints = np.column_stack([start[rows], times[rows]])
            cumulative = self.baseline.compute_cumulative_hazard(
                endpoints, batch.index, batch.stratum
            )
            relative_hazard = np.exp(np.minimum(eta[:, rows, None], MAX_ETA))
            log_survival = (cumulative[..., :1] - cumulative[..., 1:]) * relative_hazard
            survival[rows] = np.exp(log_survival).mean(axis=0)
        return survival

    def predict_risk(
        self, inputs: PredictionInputs, entry: Float64Array, horizon: float
    ) -> Float64Array:
        """Return the event probabilities of `inputs` within `horizon` after the times `entry`."""
        eta = self.predict_eta(inputs)
        return 1 - self.predict_survival(eta, inputs, entry, entry[:, None] + horizon)[:, 0]

    def predict_training_risk(self, horizon: float) -> Float64Array:
        """Return the probabilities of `predict_risk` for the analyzed subjects."""
        eta = self.baseline.eta
        entry = self.baseline.outcome.entry
        times = entry[:, None] + horizon
        return 1 - self.predict_survival(eta, self.training_inputs, entry, times)[:, 0]

    def compute_log_density(self, inputs: PredictionInputs, outcome: Outcome) -> Float64Array:
        """Return the log predictive density of new subjects' outcomes, shape (subject_count,)."""
        baseline = self.baseline
        new_subjects = (outcome, inputs.index, self.predict_eta(inputs))
        by_draw = compute_log_densities(
            baseline.outcome, baseline.index, baseline.eta, new_subjects
        )
        return logsumexp(by_draw, axis=0) - np.log(len(by_draw))


def estimate_hazard(
    draws: CoefficientDraws, center: Float64Array, inputs: PredictionInputs, outcome: Outcome
) -> Hazard:
    """Estimate the index's trend and the baseline hazard, given the coefficients.

    Args:
        draws: The fitted coefficients.
        center: The predictor values of relative hazard 1, shape (column_count,).
        inputs: The analyzed subjects.
        outcome: Their outcomes.
    """
    coefficients = draws.stack_columns()
    index = inputs.index
    mean_and_draws = np.concatenate([coefficients.mean(axis=0)[None], _thin_draws(coefficients)])
    all_eta = compute_linear_predictor(mean_and_draws, draws.basis, index, inputs.values - center)
    mean_eta, eta = all_eta[0], all_eta[1:]
    trend_basis = SplineBasis(np.zeros(1), is_cubic=True)
    trend_values = np.zeros(1)
    if index is not None:
        trend_basis, trend_values = estimate_index_trend(outcome, index, mean_eta)
        eta += trend_basis.evaluate_at(index) @ trend_values
    baseline = BaselineHazard(outcome, index, eta)
    return Hazard(coefficients, draws.basis, center, trend_basis, trend_values, baseline)


def compute_linear_predictor(
    coefficients: Float64Array,
    basis: SplineBasis,
    index: Float64Array | None,
    centered_values: Float64Array,
) -> Float64Array:
    """Compute log relative hazards without the main effect of the index.

    Args:
        coefficients: Shape (draw_count, column_count, stage_count).
        basis: Interpolates the coefficients between the knots.
        index: Shape (subject_count,), or None if the effects are constant.
        centered_values: Shape (subject_count, column_count).

    Returns:
        Shape (draw_count, subject_count).
    """
    basis_values = basis.evaluate_at(np.zeros(len(centered_values)) if index is None else index)
    eta = np.zeros((len(coefficients), len(centered_values)))
    for knot_index, weights in enumerate(basis_values.T):
        eta += np.ascontiguousarray(coefficients[..., knot_index]) @ centered_values.T * weights
    return eta


def _thin_draws(draws: Float64Array) -> Float64Array:
    return draws[:: math.ceil(len(draws) / MAX_BASELINE_DRAWS)]
