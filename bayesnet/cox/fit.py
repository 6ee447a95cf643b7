"""The base class of both Cox fits: coefficient curves, predictions, and validation."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet.array_types import Float64Array
from bayesnet.core.cross_validation import PredictionTarget
from bayesnet.core.intervals import summarise
from bayesnet.core.options import check_required_count
from bayesnet.core.regression import RegressionFit
from bayesnet.cox import report_text, schema
from bayesnet.cox.design import PredictionInputs, build_prediction_target
from bayesnet.cox.inference import assessment
from bayesnet.cox.inference.hazard import Hazard
from bayesnet.data.atlas import AtlasSource
from bayesnet.data.cohort.tabular import Tables
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.stats.splines import select_knots
from bayesnet.stats.survival.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bayesnet.cox.plots import StageEffects

DEFAULT_HAZARD_RATIOS = (0.5, 0.6, 0.7, 0.8, 0.9)
SUMMARY_QUANTILES = np.linspace(0.1, 0.9, 5)  # of the index, where the largest effect is sought
NETWORK_FIGURE_QUANTILES = (0.15, 0.85)
TABLE_NAMES = (
    "coefficients",
    "curves",
    "covariate_effects",
    "proportional_hazards",
    "enrichment",
    "validation",
)


class CoxFit(RegressionFit):
    """A Cox fit. Coefficients are log hazard ratios per unit of each unstandardized feature."""

    predicted = "Time to the event or censoring"

    @property
    @abstractmethod
    def selection(self) -> pd.DataFrame:
        """By feature: `selected`, and `size`, its curve's root mean square per SD."""

    @property
    def index(self) -> str | None:
        """The column along which effects vary."""
        return self._cox_metadata.roles.index

    @property
    def stages(self) -> Float64Array | None:
        """The values of the index at which the curves are stored."""
        return None if self.index is None else self.hazard.basis.knots

    @cached_property
    def hazard(self) -> Hazard:
        """The fitted hazard, on arrays."""
        return schema.read_hazard(self.idata, self._cox_metadata)

    def coefficients(self, at: float | None = None) -> pd.DataFrame:
        """Tabulate the features' log hazard ratios.

        Args:
            at: A value of the index. By default, its median.

        Returns:
            By feature: `estimate, lower, upper, sd, selected`.
        """
        table = self._summarize_columns(slice(len(self.features)), [at]).set_axis(self.features)
        return table.assign(selected=self.selection["selected"])

    def covariate_effects(self, at: float | None = None) -> pd.DataFrame:
        """Return `estimate, lower, upper, sd` by unpenalized covariate, at the index value `at`."""
        names = pd.Index(self._regression_metadata.coding.kept[1:], name="covariate")
        return self._summarize_columns(slice(len(self.features), None), [at]).set_axis(names)

    def curve(self, feature: str, at: ArrayLike) -> pd.DataFrame:
        """Return `estimate, lower, upper, sd` of `feature`, at each index value in `at`."""
        if feature not in self.features:
            raise build_unknown_name_error("feature", feature, self.features)
        feature_index = self.features.get_loc(feature)
        stages = _parse_numbers(at, "at")
        table = self._summarize_columns(slice(feature_index, feature_index + 1), stages)
        return table.set_axis(pd.Index(stages, name="stage"))

    def curves(self, at: ArrayLike | None = None) -> pd.DataFrame | None:
        """Concatenate the tables of `coefficients` at several values of the index.

        Args:
            at: The values of the index. By default, `stages`.

        Returns:
            One row per `stage` and feature; None if the fit has no index.
        """
        if self.stages is None:
            return None
        return self._tabulate_stages(self.stages if at is None else _parse_numbers(at, "at"))

    def summary(self) -> pd.DataFrame:
        """Tabulate the selected features by decreasing size, at the `stage` of largest effect."""
        selected = self.selection.query("selected").sort_values("size", ascending=False)
        index = self.hazard.baseline.index
        if index is None:
            table = self.coefficients()
        else:
            curves = self._tabulate_stages(select_knots(index, SUMMARY_QUANTILES))
            ordered = curves.sort_values("estimate", key=np.abs, kind="stable")
            table = ordered.groupby("feature").tail(1)
        table = table.loc[selected.index].filter(["stage", "estimate", "lower", "upper"])
        hazard_ratio = np.exp(table["estimate"] * self.feature_sd[selected.index])
        return table.assign(hazard_ratio_per_sd=hazard_ratio).join(
            selected.drop(columns="selected")
        )

    def predict(self, data: Tables) -> pd.Series:
        """Predict the log relative hazard of each subject in `data`.

        It is relative to a subject with mean predictors, and includes the index's main effect.
        """
        table, inputs = self._read_inputs(data)
        eta = self.hazard.predict_mean_eta(inputs)
        return pd.Series(eta, table.index, name="log_relative_hazard")

    def survival(self, data: Tables, times: ArrayLike) -> pd.DataFrame:
        """Predict the probability of no event from time 0 until each of `times`.

        Args:
            data: The subjects' features, covariates, index and strata.
            times: One or more nonnegative times.

        Returns:
            One row per subject, and one column per time.
        """
        table, inputs = self._read_inputs(data)
        time_values = _parse_numbers(times, "times", 0)
        grid = np.broadcast_to(time_values, (len(table), time_values.size))
        eta = self.hazard.predict_eta(inputs)
        survival = self.hazard.predict_survival(eta, inputs, np.zeros(len(table)), grid)
        return pd.DataFrame(survival, table.index, pd.Index(time_values, name="time"))

    def risk(self, data: Tables, horizon: float | None = None) -> pd.Series:
        """Predict the probability of an event within `horizon` after entry.

        Args:
            data: The subjects' features, covariates, index, strata and entry times.
            horizon: The length of follow-up. By default, the model's `horizon`.

        Returns:
            One probability per subject.
        """
        table, inputs = self._read_inputs(data)
        entry = self._cox_metadata.roles.read_entry(table)
        risk = self.hazard.predict_risk(inputs, entry, self._resolve_horizon(horizon))
        return pd.Series(risk, table.index, name="risk")

    def baseline(self, times: ArrayLike, at: float | None = None) -> pd.DataFrame:
        """Compute the cumulative hazard of a subject with mean features and covariates.

        Args:
            times: One or more nonnegative times.
            at: A value of the index. By default, its median.

        Returns:
            One row per stratum, and one column per time.
        """
        levels = self._cox_metadata.roles.strata_levels or ("all",)
        time_values = _parse_numbers(times, "times", 0)
        stage = self._resolve_stage(at)
        index = None if stage is None else np.full(len(levels), stage)
        grid = np.broadcast_to(time_values, (len(levels), time_values.size))
        strata = np.arange(len(levels))
        values = self.hazard.baseline.compute_cumulative_hazard(grid, index, strata).mean(axis=0)
        values *= np.exp(self.hazard.evaluate_trend(index)).reshape(-1, 1)
        return pd.DataFrame(
            values, pd.Index(levels, name="stratum"), pd.Index(time_values, name="time")
        )

    def concordance(self, data: Tables) -> float:
        """Compute Harrell's C among the subjects in `data`, who should be held out from the fit."""
        _, inputs, outcome = self._read_at_risk_subjects(data)
        return assessment.compute_concordance(self.hazard, inputs, outcome)

    def concordance_by_stage(self, data: Tables, cuts: ArrayLike | None = None) -> pd.DataFrame:
        """Compute Harrell's C within bands of the index.

        Args:
            data: Held-out subjects, with their outcomes.
            cuts: The boundaries between the bands. By default, the analyzed subjects' tertiles.

        Returns:
            By band: the counts `people` and `events`, and the `concordance`, which is NaN if the
            band has no comparable pair.
        """
        index = self.hazard.baseline.index
        if index is None:
            raise InputError("This fit has no index, so it has no stages. Use concordance.")
        _, inputs, outcome = self._read_at_risk_subjects(data)
        if cuts is None:  # rounded to a thousandth of the range or less, since they label the rows
            cuts = np.quantile(index, [1 / 3, 2 / 3]).round(4 - int(np.log10(np.ptp(index) or 1)))
        breakpoints = _parse_numbers(cuts, "cuts")
        return assessment.compute_concordance_by_stage(self.hazard, inputs, outcome, breakpoints)

    def calibration(
        self, data: Tables, horizon: float | None = None, groups: int = 5
    ) -> pd.DataFrame:
        """Compare predicted risks with Kaplan-Meier estimates.

        Args:
            data: Held-out subjects, with their outcomes.
            horizon: The length of follow-up. By default, the model's `horizon`.
            groups: The number of quantile groups of predicted risk.

        Returns:
            By group: `people, events, predicted, observed, lower, upper`.
        """
        check_required_count("groups", groups, 1)
        _, inputs, outcome = self._read_at_risk_subjects(data)
        horizon = self._resolve_horizon(horizon)
        return assessment.compute_calibration(self.hazard, inputs, outcome, horizon, groups)

    def log_likelihood(self, data: Tables) -> pd.Series:
        """Compute the log predictive density of the time and event of each subject in `data`."""
        ids, inputs, outcome = self._read_at_risk_subjects(data)
        log_density = self.hazard.compute_log_density(inputs, outcome)
        return pd.Series(log_density, ids, name="log_likelihood")

    @property
    def proportional_hazards(self) -> pd.DataFrame:
        """Tests that an effect changes with time. A negative `z` indicates a decreasing effect."""
        return schema.read_proportional_hazards(self.idata)

    @property
    def validation(self) -> pd.DataFrame | None:
        """The `calibration` table of the model's `validation` subjects, if it had any."""
        return schema.read_calibration(self.idata)

    def enrichment(
        self,
        data: Tables | None = None,
        horizon: float | None = None,
        *,
        hazard_ratios: ArrayLike = DEFAULT_HAZARD_RATIOS,
        top: float = 0.5,
        power: float = 0.8,
        level: float = 0.05,
    ) -> pd.DataFrame:
        """Compute the size of a two-arm trial, with and without enrichment by predicted risk.

        Args:
            data: The candidate subjects. By default, the analyzed subjects.
            horizon: The length of follow-up. By default, the model's `horizon`.
            hazard_ratios: The treatment effects to tabulate.
            top: The fraction of the candidates, of highest risk, that an enriched trial recruits.
            power: The required power.
            level: The significance level of the two-sided test.

        Returns:
            By hazard ratio: the required `events`, and the subject counts of a trial that recruits
            from all candidates (`everyone`) or only from the `top` fraction (`enriched`).
        """
        ratios = _parse_numbers(hazard_ratios, "hazard_ratios")
        if not (0 < top <= 1 and 0 < level < power < 1) or not all(0 < r != 1 for r in ratios):
            raise InputError(
                "top, power and level must lie between 0 and 1, with level below power, and "
                f"hazard_ratios must be positive and not 1; got top={top!r}, power={power!r}, "
                f"level={level!r}, hazard_ratios={ratios.tolist()}."
            )
        if data is None:
            risk = self.hazard.predict_training_risk(self._resolve_horizon(horizon))
            weight = self.hazard.baseline.outcome.weight
        else:
            risk = self.risk(data, horizon).to_numpy()
            weight = np.ones(risk.size)
        return assessment.compute_trial_sizes(risk, weight, ratios, top, power, level)

    def finding(self) -> str:
        """Return a text summary of the result."""
        selected = self.summary()
        outcome = self.hazard.baseline.outcome
        stages = self.stages
        curve_endpoints = None
        if not selected.empty and stages is not None and stages.size > 1:
            curve_endpoints = self.curve(selected.index[0], stages[[0, -1]])["estimate"]
        summary = report_text.ResultSummary(
            selected=selected,
            feature_sd=self.feature_sd,
            curve_endpoints=curve_endpoints,
            likely_features=self._list_likely_features(),
            index_name=self.index,
            subject_count=outcome.time.size,
            event_count=outcome.event_count,
            has_bootstrap_intervals=schema.read_bootstrap_count(self.idata) > 0,
            validation_concordance=self._cox_metadata.validation_concordance,
            proportional_hazards_p_value=self.proportional_hazards["p_value"].iloc[0],
        )
        return report_text.format_result_summary(summary)

    def plot_effect(
        self, feature: str | Sequence[str] | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot coefficient curves over the index, with their pointwise intervals.

        Args:
            feature: One to four feature names, such as a region's left and right side. By default,
                the feature of largest size.
            ax: The axes to draw on. By default, those of a new figure.
        """
        from bayesnet.cox import plots

        if self.index is None:
            raise InputError("Without an index the effects are constant. Use plot_coefficients.")
        names = np.ravel(self.selection["size"].idxmax() if feature is None else feature).tolist()
        return plots.plot_curves(self._tabulate_curves(names), self.index, ax)

    def plot_coefficients(self, at: float | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot of the effects per standard deviation, at the index value `at`."""
        from bayesnet.cox import plots

        return plots.plot_coefficients(self._tabulate_effects(at), self.selection, ax)

    def plot_network(self, at: float | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph, with nodes sized and colored by their effects at the index value `at`."""
        from bayesnet.cox import plots

        return plots.plot_network(self._tabulate_effects(at), self.edges, self._max_effect, ax)

    def plot_survival(self, data: Tables | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the predicted survival of `data`, or of the analyzed subjects by tertile of risk."""
        from bayesnet.cox import plots

        curves = self._tabulate_survival(data)
        time_name = self._cox_metadata.roles.time
        return plots.plot_survival(curves, time_name, ax, are_risk_tertiles=data is None)

    def plot_calibration(self, data: Tables | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot observed against predicted risk, in `data` or else in the model's `validation`."""
        from bayesnet.cox import plots

        table = self.validation if data is None else self.calibration(data)
        if table is None:
            raise InputError(
                "Calibration requires held-out subjects. Pass them as data, or fit with validation."
            )
        return plots.plot_calibration(table, self._cox_metadata.horizon, ax)

    def plot_enrichment(self, ax: "Axes | None" = None, *, data: Tables | None = None) -> "Axes":
        """Plot trial size against hazard ratio, for all subjects and for the higher-risk half.

        Args:
            ax: The axes to draw on. By default, those of a new figure.
            data: The candidates, such as those of one stage. By default, the analyzed subjects.
        """
        from bayesnet.cox import plots

        return plots.plot_trial_sizes(self.enrichment(data, hazard_ratios=plots.HAZARD_RATIOS), ax)

    def plot_brain(
        self, atlas: AtlasSource, at: float | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the effects per standard deviation in a glass brain.

        Args:
            atlas: The atlas with the features' MNI coordinates.
            at: A value of the index. By default, its median.
            ax: The axes to draw on. By default, those of a new figure.
        """
        per_sd = self.coefficients(at)["estimate"] * self.feature_sd
        return self._plot_brain(per_sd, atlas, "Log hazard ratio per SD", ax)

    def target(self) -> PredictionTarget:
        """Return each analyzed subject's entry, time and event."""
        ids = schema.read_subject_ids(self.idata)
        outcome = self.hazard.baseline.outcome
        return build_prediction_target(ids, outcome, self._cox_metadata.roles)

    def results(self) -> pd.DataFrame:
        """Tabulate the effects per SD at the median index. `found` marks the selected features."""
        table = self.coefficients()
        return (
            table[["estimate", "sd"]].mul(self.feature_sd, axis=0).assign(found=table["selected"])
        )

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        from bayesnet.cox import plots

        selection = self.selection
        index = self.hazard.baseline.index
        metadata = self._cox_metadata
        names = plots.choose_displayed_features(selection, plots.MAX_REPORT_CURVES)
        if names.size and self.index is not None:
            yield plots.draw_curve_figure(self._tabulate_curves(names), self.index, selection)
        elif names.size:
            yield plots.draw_coefficient_figure(self._tabulate_effects(None), selection)
        if selection["selected"].any() and len(self.edges):
            stages = [None] if index is None else np.quantile(index, NETWORK_FIGURE_QUANTILES)
            effects = [self._tabulate_effects(stage) for stage in stages]
            yield plots.draw_network_figure(effects, self.edges, self._max_effect)
        survival = self._tabulate_survival(None)
        trial_sizes = self.enrichment(hazard_ratios=plots.HAZARD_RATIOS)
        yield plots.draw_risk_figure(
            survival, trial_sizes, self.validation, metadata.roles.time, metadata.horizon
        )

    def _list_likely_features(self) -> list[str]:
        """Return the likeliest features if some feature very likely has an effect."""
        return []

    def _tabulate_curves(self, names: Iterable[str]) -> dict[str, pd.DataFrame]:
        """Return these features' curves per standard deviation, on a grid for plotting."""
        knots = self.hazard.basis.knots
        stages = np.union1d(knots, np.linspace(knots[0], knots[-1], 25))
        return {name: self.curve(name, stages) * self.feature_sd[name] for name in names}

    def _tabulate_effects(self, at: float | None) -> "StageEffects":
        from bayesnet.cox.plots import StageEffects

        table = self.coefficients(at)
        per_sd = table[["estimate", "lower", "upper"]].mul(self.feature_sd, axis=0)
        return StageEffects(
            per_sd.assign(selected=table["selected"]), self.index, self._resolve_stage(at)
        )

    def _tabulate_survival(self, data: Tables | None) -> pd.DataFrame:
        """Return the survival curves of `data`, or of the analyzed subjects by tertile of risk."""
        outcome = self.hazard.baseline.outcome
        end_time = np.quantile(outcome.time[outcome.event], 0.98)
        times = np.linspace(outcome.entry.min(), end_time, 120)
        if data is None:
            return assessment.compute_survival_by_tertile(self.hazard, times)
        return self.survival(data, times)

    @property
    def _max_effect(self) -> float:
        """The largest absolute estimate per standard deviation, at any stage."""
        estimates = self.hazard.coefficients[:, : len(self.features)].mean(axis=0)
        return (np.abs(estimates).max(axis=1) * self.feature_sd).max()

    def _tabulate_stages(self, stages: Float64Array) -> pd.DataFrame:
        tables = [self.coefficients(stage).assign(stage=stage) for stage in stages]
        return pd.concat(tables)[["stage", *tables[0].columns[:-1]]]

    def _summarize_columns(self, columns: slice, at: Iterable[float | None]) -> pd.DataFrame:
        """Return `estimate, lower, upper, sd` of `columns` (features, then covariates) by stage."""
        return summarise(self._interpolate_coefficients(self.hazard.coefficients[:, columns], at))

    def _interpolate_coefficients(
        self, coefficients: Float64Array, at: Iterable[float | None]
    ) -> Float64Array:
        """Convert shape (..., column_count, knot_count) to (..., column_count × len(at))."""
        stages = np.array([self._resolve_stage(stage) or 0.0 for stage in at])
        values = coefficients @ self.hazard.basis.evaluate_at(stages).T
        return values.reshape(*values.shape[:-2], values.shape[-2] * stages.size)

    def _resolve_stage(self, at: float | None) -> float | None:
        """Validate the index value `at`, which defaults to the median; None without an index."""
        index = self.hazard.baseline.index
        if index is None:
            if at is not None:
                raise InputError("This fit has no index, so its effects are the same at any stage.")
            return None
        if at is not None and not (isinstance(at, Real) and np.isfinite(at)):
            raise InputError(f"at must be one value of {self.index}; got {at!r}.")
        return float(np.median(index) if at is None else at)

    @cached_property
    def _cox_metadata(self) -> schema.CoxMetadata:
        return schema.CoxMetadata.from_tree(self.idata)

    def _read_inputs(self, data: Tables) -> tuple[pd.DataFrame, PredictionInputs]:
        table, features, design_matrix = self._new_people(data)
        return table, self._cox_metadata.roles.read_inputs(table, features, design_matrix)

    def _read_at_risk_subjects(self, data: Tables) -> tuple[pd.Index, PredictionInputs, Outcome]:
        """Read the IDs, inputs and outcomes of the subjects in `data` who were ever at risk."""
        table, inputs = self._read_inputs(data)
        is_at_risk, outcome = self._cox_metadata.roles.read_new_outcome(table)
        return table.index[is_at_risk], inputs.select_subjects(is_at_risk), outcome

    def _resolve_horizon(self, horizon: float | None) -> float:
        if horizon is not None and not (isinstance(horizon, Real) and float(horizon) > 0):
            raise InputError(f"horizon must be one positive time; got {horizon!r}.")
        return self._cox_metadata.horizon if horizon is None else float(horizon)


def _parse_numbers(argument: ArrayLike, name: str, minimum: float = -np.inf) -> Float64Array:
    """Convert the argument `name` to a nonempty vector with no value below `minimum`."""
    values = np.atleast_1d(np.asarray(argument))
    if (
        values.dtype.kind not in "iuf"
        or values.ndim > 1
        or not (values.size and (values >= minimum).all())
    ):
        expected = "nonnegative numbers" if minimum == 0 else "numbers"
        raise InputError(f"{name} must be {expected}; got {argument!r}.")
    return values.astype(float)
