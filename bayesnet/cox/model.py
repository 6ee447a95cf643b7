"""The options, data handling and cross-validation that both Cox models share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.core.cross_validation import (
    COVARIATE_BASELINE,
    NO_GRAPH_BASELINE,
    CrossValidationPlan,
    FoldScorer,
    OutcomeScale,
    PredictionTarget,
)
from bayesnet.core.regression import Regression
from bayesnet.cox import schema
from bayesnet.cox.design import (
    ColumnRoles,
    PredictionInputs,
    SurvivalDesign,
    build_prediction_target,
)
from bayesnet.cox.fit import CoxFit
from bayesnet.cox.inference import assessment
from bayesnet.cox.inference.hazard import CoefficientDraws, Hazard, estimate_hazard
from bayesnet.cox.inference.penalized.baselines import fit_covariates_only, fit_ridge
from bayesnet.cox.inference.penalized.estimator import PenalizedResult
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.data.cohort.tabular import (
    Tables,
    TabularCohort,
    ensure_list,
    merge_tables,
    read_prediction_rows,
)
from bayesnet.data.covariation import covariation_graph
from bayesnet.data.features import match_feature_columns
from bayesnet.data.graphs import GraphSource
from bayesnet.errors import InputError, format_examples
from bayesnet.io.paths import prefix_errors_with_path
from bayesnet.runtime.context import Run
from bayesnet.stats.survival.outcome import Outcome

MIN_EVENT_COUNT = 10
NETWORK_ESTIMATORS = ("correlation", "partial-correlation")
OVERLAP_DECIMALS = 6  # of the features by which a validation subject is recognized as analyzed


class NewSubjects(NamedTuple):
    """Subjects outside the cohort, encoded as the cohort is. Each was at risk at some time."""

    ids: pd.Index
    inputs: PredictionInputs
    outcome: Outcome


@dataclass(frozen=True, eq=False, repr=False)
class CoxModel[F: CoxFit](Regression[F]):
    """The base class of `NetworkCox` and `PenalizedCox`."""

    _: KW_ONLY
    time: Annotated[str, "The column with the time of the event, or of censoring."]
    event: Annotated[str, "The column with the event indicator: 1 or 0, yes or no."]
    network: Annotated[
        Literal["correlation", "partial-correlation"] | GraphSource | None,
        "The graph over the features: a matrix, a list of edges, or how to estimate it.",
    ] = None
    controls: Annotated[
        Tables | None, "The subjects in which the graph is estimated. By default, those analyzed."
    ] = None
    index: Annotated[str | None, "The column, such as disease stage, along which effects vary."] = (
        None
    )
    entry: Annotated[str | None, "The column with the time of entry into the study."] = None
    strata: Annotated[str | None, "The column whose levels have separate baseline hazards."] = None
    weights: Annotated[str | None, "The column with each subject's relative weight."] = None
    ties: Annotated[Literal["efron", "breslow"], "The correction for tied event times."] = "efron"
    horizon: Annotated[
        float | None, "The follow-up for risks and trial sizes. By default, the events' median."
    ] = None
    validation: Annotated[
        Tables | None, "Held-out subjects, for whom concordance and calibration are reported."
    ] = None

    _roles: ColumnRoles = field(init=False)
    _outcome: Outcome = field(init=False)
    _inputs: PredictionInputs = field(init=False)
    _control_features: pd.DataFrame | None = field(init=False)
    _validation_subjects: NewSubjects | None = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.controls is not None and not self._estimates_network:
            raise InputError("`controls` requires network='correlation' or 'partial-correlation'.")
        if self.horizon is not None and not 0 < self.horizon < np.inf:
            raise InputError(f"horizon must be a positive time; got {self.horizon!r}.")
        self._read_data()
        event_count = self._outcome.event_count
        index = self._inputs.index
        if event_count < MIN_EVENT_COUNT:
            raise InputError(
                f"Column {self.event!r} has {event_count} events, but at least "
                f"{MIN_EVENT_COUNT} are required."
            )
        if index is not None and np.ptp(index) == 0:
            raise InputError(f"The index {self.index!r} is the same for all subjects. Omit index.")
        # Read before the fit, so that an error in the table does not waste it.
        self._initialize_fields(_validation_subjects=self._read_validation_subjects())

    def describe(self) -> dict[str, str]:
        """Describe the outcome, the index and the cohort in labeled lines, without subject IDs."""
        outcome_text = (
            f"{self._outcome.event_count:,} events by {self.time}, {self.ties.title()}'s ties"
        )
        roles = {"entry": self.entry, "strata": self.strata, "weights": self.weights}
        outcome_text += "".join(f", {role} by {name}" for role, name in roles.items() if name)
        index = self._inputs.index
        index_text = "none: effects are constant"
        if index is not None:
            index_text = f"{self.index}, from {index.min():.4g} to {index.max():.4g}"
        return {"Outcome": outcome_text, "Index": index_text, **self.sample.describe()}

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions that were made in reading the data."""
        sample = self.sample
        names = pd.Index([*sample.features, *sample.covariates])[self._design.is_separating]
        if names.empty:
            return sample.notes
        note = (
            f"One level of {format_examples(names)} has no event, so the data do not bound its "
            "effect."
        )
        return (*sample.notes, note)

    def held_out(self) -> CrossValidationPlan:
        """Plan cross-validation against a covariates-only fit, ridge, and no graph."""
        baselines: dict[str, FoldScorer] = {
            COVARIATE_BASELINE: partial(self._score_baseline, fit_covariates_only),
            "ridge": partial(self._score_baseline, fit_ridge),
        }
        if self.network is not None:
            baselines[NO_GRAPH_BASELINE] = partial(self._score_refit, self._options_without_graph)
        sample = self.sample
        stratum = self._outcome.stratum
        columns = np.hstack([sample.design, stratum[:, None] == np.unique(stratum)])
        score = partial(self._score_refit, {})
        return CrossValidationPlan(
            self._build_concordance_target(), sample.families, columns, score, baselines
        )

    # Reading the data

    def _read_data(self) -> None:
        """Initialize `sample`, `_roles`, `_outcome` and `_inputs`."""
        roles = ColumnRoles(
            time=self.time,
            event=self.event,
            entry=self.entry,
            index=self.index,
            strata=self.strata,
            weights=self.weights,
            uses_efron_ties=self.ties == "efron",
        )
        optional_columns = self.entry, self.index, self.strata, self.weights, self._fold_column
        sample = self._assemble(
            None if self._estimates_network else self.network,
            outcomes=[self.time, self.event],
            others=[name for name in optional_columns if name],
            exclusions=roles.find_exclusions,
        )
        with prefix_errors_with_path(sample.rows.attrs.get("source")):
            roles = roles.with_strata_levels(sample.rows)
            outcome = roles.read_outcome(sample.rows)
            inputs = roles.read_inputs(sample.rows, sample.values, sample.design)
        self._initialize_fields(_roles=roles, _outcome=outcome, _inputs=inputs)

    def _complete_sample(self, sample: TabularCohort) -> TabularCohort:
        """Initialize `_control_features`, and estimate the network if that is requested."""
        self._initialize_fields(_control_features=self._read_control_features(sample.features))
        if not self._estimates_network:
            return sample
        table = self._control_features
        population = "controls"
        if table is None:
            table = pd.DataFrame(sample.values, sample.ids, sample.features)
            population = "analyzed subjects"
        is_partial = self.network == "partial-correlation"
        graph = covariation_graph(table.reset_index(drop=True), sample.features, partial=is_partial)
        statistic = "partial correlations" if is_partial else "correlations"
        note = f"The network contains the {statistic} of the {population}, at an FDR of 5%."
        return replace(sample, weights=graph.to_numpy(), notes=(*sample.notes, note))

    def _read_control_features(self, features: pd.Index) -> pd.DataFrame | None:
        if self.controls is None:
            return None
        table = merge_tables(ensure_list(self.controls), self.subject).table
        names = match_feature_columns(
            list(features), table.columns, "the features", "Controls need them too."
        )
        return table[names].rename_axis(self.subject or "subject")

    def _read_new_subjects(self, data: Tables) -> NewSubjects:
        sample = self.sample
        table, features = read_prediction_rows(data, sample.features, self.subject, self.id_map)
        inputs = self._roles.read_inputs(table, features, sample.encoder.build_design(table))
        is_at_risk, outcome = self._roles.read_new_outcome(table)
        return NewSubjects(table.index[is_at_risk], inputs.select_subjects(is_at_risk), outcome)

    def _read_validation_subjects(self) -> NewSubjects | None:
        if self.validation is None:
            return None
        subjects = self._read_new_subjects(self.validation)
        if not subjects.outcome.event_count:
            raise InputError("None of the validation subjects has an event.")
        overlap_count = self._count_analyzed_subjects(subjects)
        if overlap_count:
            raise InputError(
                f"{overlap_count:,} of the validation subjects are also in the analyzed cohort."
            )
        return subjects

    def _count_analyzed_subjects(self, subjects: NewSubjects) -> int:
        """Count the `subjects` who have the time and the features of an analyzed subject."""

        def build_keys(inputs: PredictionInputs, outcome: Outcome) -> list[tuple[float, bytes]]:
            features = inputs.values[:, : len(self.sample.features)].round(OVERLAP_DECIMALS)
            return list(zip(outcome.time, map(bytes, features), strict=True))

        analyzed_keys = set(build_keys(self._inputs, self._outcome))
        new_keys = build_keys(subjects.inputs, subjects.outcome)
        is_analyzed = np.array([key in analyzed_keys for key in new_keys])
        if len(analyzed_keys) < len(self.sample.ids):
            # Coarse values can coincide, so the IDs must match too. Row numbers are not IDs.
            if subjects.ids.dtype != "str":
                return 0
            is_analyzed &= subjects.ids.map(normalize_id).isin(self.sample.ids.map(normalize_id))
        return int(is_analyzed.sum())

    @property
    def _estimates_network(self) -> bool:
        return isinstance(self.network, str) and self.network in NETWORK_ESTIMATORS

    @property
    def _fold_column(self) -> str | None:
        """The column with each subject's fold, if the model reads one."""
        return None

    @cached_property
    def _design(self) -> SurvivalDesign:
        return SurvivalDesign.from_inputs(self._inputs, self._outcome, len(self.sample.features))

    # The steps of a fit that follow the coefficients

    def _estimate_hazard(self, coefficients: CoefficientDraws) -> Hazard:
        return estimate_hazard(coefficients, self._design.column_mean, self._inputs, self._outcome)

    def _assess_hazard(self, hazard: Hazard, selection: pd.DataFrame) -> assessment.Assessment:
        tests = assessment.compute_proportional_hazards_tests(
            hazard, self._inputs, selection, self.sample.covariates, self.index
        )
        if self._validation_subjects is None:
            return assessment.Assessment(tests, None, None)
        _, inputs, outcome = self._validation_subjects
        return assessment.Assessment(
            tests,
            assessment.compute_concordance(hazard, inputs, outcome),
            assessment.compute_calibration(hazard, inputs, outcome, self._default_horizon),
        )

    def _build_metadata(self, hazard: Hazard, checks: assessment.Assessment) -> schema.CoxMetadata:
        return schema.CoxMetadata(
            roles=self._roles,
            has_cubic_curves=hazard.basis.is_cubic,
            horizon=self._default_horizon,
            validation_concordance=checks.concordance,
        )

    @property
    def _default_horizon(self) -> float:
        outcome = self._outcome
        return float(self.horizon or np.median((outcome.time - outcome.entry)[outcome.event]))

    @property
    def _axis_labels(self) -> schema.AxisLabels:
        sample = self.sample
        return schema.AxisLabels(
            sample.ids.tolist(), sample.features.tolist(), sample.covariates, self.index is not None
        )

    # Refits and cross-validation

    @property
    def _refit_options(self) -> dict[str, Any]:
        if self._estimates_network:
            return {"controls": self._control_features, "validation": None}
        return super()._refit_options | {"validation": None}

    @property
    def _options_without_graph(self) -> dict[str, Any]:
        return {"network": None, "controls": None}

    def _build_concordance_target(self) -> PredictionTarget:
        """Add the strata and the weights, which determine the pairs that concordance counts."""
        ids = self.sample.ids
        outcome = self._outcome
        target = build_prediction_target(ids, outcome, self._roles)
        # A stratum is identified by its first ID, which does not depend on the levels' names.
        stratum_keys = (
            pd.Series(ids.map(normalize_id)).rank().groupby(outcome.stratum).transform("min")
        )
        name = target.name
        if self.strata:
            name += f" within {self.strata}"
        if self.weights:
            name += f", weighted by {self.weights}"
        values = np.column_stack([target.values, stratum_keys, outcome.weight])
        return replace(target, values=values, name=name)

    def _score_refit(
        self, options: dict[str, Any], training: BoolArray, scale: OutcomeScale, run: Run
    ) -> Float64Array:
        """Return the held-out concordance of this model with `options`; NaN where `training`."""
        fit = self._with_tables(self._select_tables(training), **options)._run_fit(run)
        return np.where(training, np.nan, fit.concordance(self._select_tables(~training)))

    def _score_baseline(
        self,
        fit_baseline: Callable[[SurvivalDesign, Run], PenalizedResult],
        training: BoolArray,
        scale: OutcomeScale,
        run: Run,
    ) -> Float64Array:
        """Return the held-out concordance of a reference fit; NaN where `training`."""
        model = self._with_tables(self._select_tables(training), **self._options_without_graph)
        result = fit_baseline(model._design, run)
        if run.fit_statuses is not None:
            run.fit_statuses.append(result.converged)
        hazard = model._estimate_hazard(result.coefficients)
        _, inputs, outcome = model._read_new_subjects(self._select_tables(~training))
        return np.where(training, np.nan, assessment.compute_concordance(hazard, inputs, outcome))
