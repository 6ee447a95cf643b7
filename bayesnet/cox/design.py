"""From a table to the arrays that the Cox engines read, in three stages.

`ColumnRoles` reads outcomes and `PredictionInputs` from a table. `SurvivalDesign` standardizes and
sorts them, for both models. `SplineDesign` adds NetworkCox's bases for the index and the graph.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.data.encoding.columns import parse_event_indicator
from bayesnet.data.encoding.factors import encode_categories, is_missing
from bayesnet.data.labels import column
from bayesnet.data.tables import finite_numbers
from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import find_column
from bayesnet.stats.graphs import compute_laplacian
from bayesnet.stats.splines import SplineBasis, assign_bands
from bayesnet.stats.survival.outcome import Outcome

KNOT_COUNT = 6  # the knots of each coefficient curve
# NUTS is chaotic. After rounding to this many decimals, a change of units leaves its draws equal.
DESIGN_DECIMALS = 5
MIN_LAPLACIAN_EIGENVALUE = 1e-10  # a smaller one is a rounding error of 0


@dataclass(frozen=True)
class PredictionInputs:
    """The values on which some subjects' hazards depend."""

    values: Float64Array  # subjects × (features, then covariates), unstandardized
    index: Float64Array | None
    stratum: IndexArray

    def select_subjects(self, rows: np.ndarray | slice) -> "PredictionInputs":
        """Select subjects by indices, a mask or a slice."""
        index = None if self.index is None else self.index[rows]
        return PredictionInputs(self.values[rows], index, self.stratum[rows])


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The names of the columns that define the outcome, and how their values are encoded."""

    time: str
    event: str
    entry: str | None
    index: str | None
    strata: str | None
    weights: str | None
    uses_efron_ties: bool
    strata_levels: tuple[str, ...] = ()  # in the order of their codes

    def with_strata_levels(self, table: pd.DataFrame) -> Self:
        """Return a copy that encodes the strata by the levels that occur in `table`."""
        if self.strata is None:
            return self
        levels = encode_categories(column(table, self.strata), {}).categories
        return replace(self, strata_levels=tuple(levels))

    def find_exclusions(self, table: pd.DataFrame) -> dict[str, BoolArray]:
        """Return masks of the subjects who are never at risk, by reason."""
        time, entry, weight = self._read_follow_up(table)
        return {
            f"whose {self.time} is not positive": time <= 0,
            f"whose {self.time} is not after their {self.entry}": (time > 0) & (time <= entry),
            f"whose {self.weights} is 0": (time > entry) & (weight == 0),
        }

    def read_outcome(self, table: pd.DataFrame) -> Outcome:
        """Read the outcomes, with the weights scaled to sum to the effective sample size."""
        time, entry, weight = self._read_follow_up(table)
        events = column(table, self.event)
        missing_mask = is_missing(events)
        if missing_mask.any():
            missing_ids = format_examples(table.index[missing_mask])
            raise InputError(f"Column {self.event!r} has no value for {missing_ids}.")
        weight = weight * weight.sum() / (weight @ weight)
        event = parse_event_indicator(events)
        stratum = self._read_strata(table)
        return Outcome(time, event, entry, stratum, weight, self.uses_efron_ties)

    def read_new_outcome(self, table: pd.DataFrame) -> tuple[BoolArray, Outcome]:
        """Read the outcomes of new subjects, whose table may lack the weights.

        Returns:
            A mask of the rows that were ever at risk, and the outcomes of those rows.
        """
        has_weights = self.weights is not None and find_column(table, [self.weights])
        roles = self if has_weights else replace(self, weights=None)
        is_at_risk = ~np.any(list(roles.find_exclusions(table).values()), axis=0)
        if not is_at_risk.any():
            raise InputError(
                f"None of these subjects was ever at risk. Check the column {self.time!r}."
            )
        return is_at_risk, roles.read_outcome(table[is_at_risk])

    def read_inputs(
        self, table: pd.DataFrame, features: Float64Array, design_matrix: Float64Array
    ) -> PredictionInputs:
        """Combine the predictors with the index and the strata of `table`.

        Args:
            table: One row per subject.
            features: Shape (subject_count, feature_count).
            design_matrix: The intercept and the covariates, shape (subject_count,
                1 + covariate_count).
        """
        index = None if self.index is None else finite_numbers(column(table, self.index))
        values = np.hstack([features, design_matrix[:, 1:]])
        return PredictionInputs(values, index, self._read_strata(table))

    def read_entry(self, table: pd.DataFrame) -> Float64Array:
        """Read each subject's entry time, which is 0 without delayed entry."""
        return _read_nonnegative_column(table, self.entry, default=0.0)

    def _read_strata(self, table: pd.DataFrame) -> IndexArray:
        if self.strata is None:
            return np.zeros(len(table), np.intp)
        strata = encode_categories(column(table, self.strata), {"levels": list(self.strata_levels)})
        return strata.codes.astype(np.intp)

    def _read_follow_up(
        self, table: pd.DataFrame
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Read the exit times, the entry times and the unscaled weights."""
        time = finite_numbers(column(table, self.time))
        entry = self.read_entry(table)
        return time, entry, _read_nonnegative_column(table, self.weights, default=1.0)


def build_prediction_target(
    ids: pd.Index, outcome: Outcome, roles: ColumnRoles
) -> PredictionTarget:
    """Return the entry, time and event in `outcome` by `ids`, which compared models must share."""
    values = np.column_stack([outcome.entry, outcome.time, outcome.event])
    return PredictionTarget(ids, values, f"{roles.event} by {roles.time}", None, "survival")


def _read_nonnegative_column(table: pd.DataFrame, name: str | None, default: float) -> Float64Array:
    if name is None:
        return np.full(len(table), default)
    values = finite_numbers(column(table, name))
    if (values < 0).any():
        raise InputError(
            f"Column {name!r} is negative for {format_examples(table.index[values < 0])}."
        )
    return values


@dataclass(frozen=True)
class SurvivalDesign:
    """Standardized predictors, with the subjects in an order that the input's does not affect."""

    outcome: Outcome
    columns: Float64Array  # (features, then covariates) × subjects, of weighted mean 0 and SD 1
    feature_count: int
    index: Float64Array | None
    column_mean: Float64Array
    column_sd: Float64Array
    rows: IndexArray  # each subject's index in the cohort

    @classmethod
    def from_inputs(cls, inputs: PredictionInputs, outcome: Outcome, feature_count: int) -> Self:
        """Standardize the predictors, and sort the subjects.

        Args:
            inputs: The predictors, index and strata of the cohort.
            outcome: The outcomes, whose weights are used in the standardization.
            feature_count: The number of leading columns of `inputs.values` that are features.
        """
        weights = outcome.weight / outcome.weight.sum()
        mean = weights @ inputs.values
        values = inputs.values - mean
        sd = np.sqrt(weights @ values**2)
        values /= sd
        # By event status and time; the index and the squared norm break ties.
        sort_keys: list[np.ndarray] = [np.einsum("ij,ij->i", values, values)]
        if inputs.index is not None:
            sort_keys.append(inputs.index)
        rows = np.lexsort([*sort_keys, outcome.time, outcome.event])
        index = None if inputs.index is None else inputs.index[rows]
        return cls(
            outcome.select_subjects(rows),
            values[rows].T.copy(),
            feature_count,
            index,
            mean,
            sd,
            rows,
        )

    def drop_features(self) -> Self:
        """Return the design of the covariates alone, with the subjects in the same order."""
        covariates = slice(self.feature_count, None)
        return replace(
            self,
            columns=self.columns[covariates],
            feature_count=0,
            column_mean=self.column_mean[covariates],
            column_sd=self.column_sd[covariates],
        )

    @cached_property
    def is_feature(self) -> BoolArray:
        """For each column, whether it is a feature rather than a covariate."""
        return np.arange(len(self.columns)) < self.feature_count

    @cached_property
    def is_separating(self) -> BoolArray:
        """For each column, whether all subjects with an event have its minimum, or its maximum."""
        at_events = self.columns[:, self.outcome.event]
        all_at_minimum = at_events.max(axis=1) == self.columns.min(axis=1)
        all_at_maximum = at_events.min(axis=1) == self.columns.max(axis=1)
        return all_at_minimum | all_at_maximum

    @cached_property
    def index_range(self) -> float:
        """The range that the index would have if it were uniform, which is robust to outliers."""
        if self.index is None:
            return 1.0
        return float(np.ptp(np.quantile(self.index, [0.1, 0.9])) / 0.8 or np.ptp(self.index))


@dataclass(frozen=True)
class SplineDesign:
    """The arrays of NetworkCox's spec and log density. Without an index, the one shape is 1."""

    outcome: Outcome  # stratified by bands of the index too
    z: Float64Array  # features × subjects
    x: Float64Array  # (the covariates, then the shapes of the index's main effect) × subjects
    phi: Float64Array  # shapes × subjects
    basis: SplineBasis
    phi_at_knots: Float64Array  # knots × shapes
    spectrum: Float64Array  # the Laplacian's eigenvalues; empty without a graph
    modes: Float64Array  # its eigenvectors, features × modes
    feature_sd: Float64Array
    covariate_sd: Float64Array

    @classmethod
    def from_design(
        cls, design: SurvivalDesign, adjacency: Float64Array | None, band_count: int
    ) -> Self:
        """Add the spline basis of the index and the eigenbasis of the graph.

        Args:
            design: The standardized data.
            adjacency: Edge weights, shape (feature_count, feature_count), if there is a graph.
            band_count: The number of bands of the index with separate baseline hazards.
        """
        outcome, index = design.outcome, design.index
        if index is None:
            basis = SplineBasis(np.zeros(1), is_cubic=True)
            phi_at_knots = np.ones((1, 1))
            phi = np.ones((1, outcome.time.size))
        else:
            outcome = outcome.split_strata(assign_bands(index, band_count))
            basis = SplineBasis.from_quantiles(index, KNOT_COUNT)
            phi_at_knots = basis.compute_orthonormal_shapes(index).round(DESIGN_DECIMALS)
            phi = (basis.evaluate_at(index) @ phi_at_knots).T.round(DESIGN_DECIMALS)
        z, covariates = np.split(design.columns.round(DESIGN_DECIMALS), [design.feature_count])
        x = np.vstack([covariates, phi[1:]])
        spectrum, modes = _decompose_laplacian(adjacency)
        feature_sd, covariate_sd = np.split(design.column_sd, [design.feature_count])
        return cls(
            outcome, z, x, phi, basis, phi_at_knots, spectrum, modes, feature_sd, covariate_sd
        )

    def compute_correlation_sqrt(self, kappa: float) -> Float64Array:
        """Return a square root of the correlations of (I + kappa L)⁻¹, features × modes."""
        covariance_sqrt = self.modes / np.sqrt(1 + kappa * self.spectrum)
        return covariance_sqrt / np.linalg.norm(covariance_sqrt, axis=1, keepdims=True)


def _decompose_laplacian(adjacency: Float64Array | None) -> tuple[Float64Array, Float64Array]:
    """Decompose each connected component separately: modes that mixed them would slow NUTS."""
    if adjacency is None or not adjacency.any():
        return np.empty(0), np.empty((0, 0))
    component_count, components = connected_components(adjacency != 0, directed=False)
    matrix = compute_laplacian(adjacency)
    eigenvalues = np.zeros(len(adjacency))
    eigenvectors = np.zeros_like(adjacency)
    for component in range(component_count):
        mask = components == component
        block = np.ix_(mask, mask)
        eigenvalues[mask], eigenvectors[block] = np.linalg.eigh(matrix[block])
    return np.where(eigenvalues > MIN_LAPLACIAN_EIGENVALUE, eigenvalues, 0), eigenvectors
