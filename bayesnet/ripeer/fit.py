"""The results of riPEER."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.core.convergence import MIN_ESS, format_draw_count_hint
from bayesnet.core.cross_validation import PredictionTarget, get_outcome_scale
from bayesnet.core.diagnostics import Check
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL, summarise
from bayesnet.core.metadata import read_draw_shape
from bayesnet.core.regression import RegressionFit
from bayesnet.data.atlas import AtlasSource
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.data.cohort.tabular import Tables
from bayesnet.ripeer import report_text, schema
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.stats.families import FAMILIES, Family

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PREDICTION_BATCH_SIZE = 500  # subjects
OVERDISPERSION_SIGNIFICANCE_LEVEL = 0.01


class RiPEERFit(RegressionFit):
    """The result of riPEER. Coefficients are per unit of each feature, in its input units."""

    model_name = "ripeer"
    title = "riPEER"
    table_names = ("coefficients", "covariate_effects", "evidence")

    def coefficients(self) -> pd.DataFrame:
        """Return `estimate, lower, upper, sd` by feature, and the estimate `per_sd` of it."""
        table = schema.read_estimates(self.idata).tail(len(self.features)).set_axis(self.features)
        return table.assign(per_sd=table["estimate"] * self.feature_sd)

    @property
    def covariate_effects(self) -> pd.DataFrame:
        """`estimate, lower, upper, sd` of the intercept and the unpenalized covariates."""
        names = pd.Index(self._regression_metadata.coding.kept, name="covariate")
        return schema.read_estimates(self.idata).head(len(names)).set_axis(names)

    @property
    def penalties(self) -> dict[str, float]:
        """The weights `graph` and `ridge`: at the mode, or their posterior medians."""
        return schema.read_penalty_draws(self.idata).median().to_dict()

    @property
    def evidence(self) -> pd.DataFrame | None:
        """Tests against no features, plain ridge and rewired graphs. None if a weight is fixed."""
        return schema.read_evidence(self.idata)

    @property
    def graph_helps(self) -> bool | None:
        """Whether all three tests of `evidence` pass at 5%."""
        return (
            None
            if self.evidence is None
            else bool((self.evidence["p_value"] <= SIGNIFICANCE_LEVEL).all())
        )

    def predict(self, data: Tables) -> pd.Series:
        """Predict the mean outcome of each subject in `data`: a probability, if binomial."""
        table, features, covariates = self._new_people(data)
        mean = self._predict_mean(covariates, features)
        return pd.Series(mean, table.index, name=self._model_metadata.outcome)

    def predict_interval(self, data: Tables) -> pd.DataFrame:
        """Predict with 95% intervals.

        Args:
            data: The features and covariates of new subjects.

        Returns:
            By subject, `estimate, lower, upper` of the mean outcome, and `new_lower, new_upper` of
            a new observation.
        """
        table, features, covariates = self._new_people(data)
        rng = np.random.default_rng(self._fit_metadata.seed)
        dispersion = schema.read_dispersion_draws(self.idata, self._model_metadata.family_name)
        family = self._family
        bounds = ["lower", "upper"]
        batches = []
        for means in self._iter_mean_draws(covariates, features):
            outcomes = summarise(family.draw_outcome(rng, means, dispersion), discrete=True)
            batches.append(summarise(means)[bounds].join(outcomes[bounds].add_prefix("new_")))
        intervals = pd.concat(batches).set_axis(table.index)
        intervals.insert(0, "estimate", self._predict_mean(covariates, features))
        return intervals

    def predictions(self, data: Tables) -> pd.DataFrame:
        """Return `predict_interval(data)`, the table that `bayesnet predict` writes."""
        return self.predict_interval(data)

    def summary(self) -> pd.DataFrame:
        """Return the coefficients, in descending order of abs(estimate) / sd."""
        table = self.coefficients()
        return table.iloc[np.argsort(-(table["estimate"] / table["sd"]).abs(), kind="stable")]

    def finding(self) -> str:
        """Summarize the result in a few sentences."""
        return report_text.format_result_summary(
            self._model_metadata,
            self._fit_metadata,
            self.summary(),
            self.evidence,
            self.graph_helps,
        )

    def methods(self) -> str:
        """Return a methods paragraph that describes this fit."""
        roughness = schema.read_roughness(self.idata)
        return report_text.format_methods(
            self._model_metadata,
            self._fit_metadata,
            feature_count=len(self.features),
            penalties=self.penalties,
            draw_shape=read_draw_shape(self.idata),
            rewiring_count=None if roughness is None else roughness.size - 1,
        )

    def target(self) -> PredictionTarget:
        """Return the outcome of each subject, for `bayesnet.compare`."""
        y, metadata = schema.read_outcome(self.idata), self._model_metadata
        return build_target(y.index, y.to_numpy(), metadata.outcome, metadata.family_name)

    def results(self) -> pd.DataFrame:
        """Return `estimate, sd, found` by feature.

        A feature is `found` if its interval excludes zero, and the test against no features is
        significant or was not run.
        """
        table, evidence = self.summary(), self.evidence
        is_predictive = (
            evidence is None or evidence["p_value"][schema.NO_FEATURES] <= SIGNIFICANCE_LEVEL
        )
        return table[["estimate", "sd"]].assign(
            found=report_text.excludes_zero(table) & is_predictive
        )

    def plot_coefficients(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot of the coefficients per SD of the feature on `ax`."""
        from bayesnet.ripeer import plots

        return plots.plot_coefficients(self._scaled_coefficients, self._effect_name, ax)

    def plot_network(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph on `ax`, with each node sized and colored by its coefficient."""
        from bayesnet.ripeer import plots

        return plots.plot_network(self._scaled_coefficients, self.edges, ax)

    def plot_penalties(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the joint posterior of the two penalty weights on `ax`."""
        from bayesnet.ripeer import plots

        return plots.plot_penalties(schema.read_penalty_draws(self.idata), ax)

    def plot_rewiring(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ridge coefficients' smoothness on the graph and on its rewirings, on `ax`."""
        from bayesnet.ripeer import plots

        return plots.plot_rewiring(schema.read_roughness(self.idata), ax)

    def plot_brain(self, atlas: AtlasSource, ax: "Axes | None" = None) -> "Axes":
        """Draw the coefficients per SD in a glass brain on `ax`, at the coordinates in `atlas`."""
        return self._plot_brain(self.coefficients()["per_sd"], atlas, "Change per SD", ax)

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        from bayesnet.ripeer import plots

        return plots.build_report_figures(
            self._scaled_coefficients,
            self._effect_name,
            self.edges,
            schema.read_penalty_draws(self.idata),
            schema.read_roughness(self.idata),
        )

    def _checks(self) -> list[Check]:
        """Check the optimization or the quadrature, and the dispersion of a Poisson fit."""
        metadata = self._model_metadata
        checks = []
        if self._fit_metadata.method == "map":
            checks.append(_check_optimization(metadata.converged))
        elif metadata.family_name == "gaussian":  # `Fit` checks the chains of NUTS
            checks.append(_check_quadrature(metadata.converged))
            checks.append(_check_draw_count(*read_draw_shape(self.idata)))
        if metadata.overdispersion_p_value is not None:
            checks.append(_check_dispersion(metadata.overdispersion_p_value))
        return checks

    @property
    def _model_metadata(self) -> schema.RiPEERMetadata:
        return schema.RiPEERMetadata.from_tree(self.idata)

    @property
    def _family(self) -> Family:
        return FAMILIES[self._model_metadata.family_name]

    @property
    def _effect_name(self) -> str:
        return report_text.format_effect_name(self._model_metadata)

    @property
    def _scaled_coefficients(self) -> pd.DataFrame:
        """`estimate, lower, upper`, per standard deviation of each feature."""
        return self.coefficients()[["estimate", "lower", "upper"]].mul(self.feature_sd, axis=0)

    def _predict_mean(self, covariates: Float64Array, features: Float64Array) -> Float64Array:
        """Return the posterior mean of the mean outcome, or for a mode the plug-in estimate."""
        if self._family.link.name == "identity" or self._fit_metadata.method == "map":
            coefficients = schema.read_estimates(self.idata)["estimate"].to_numpy()
            return self._family.compute_mean(np.hstack([covariates, features]) @ coefficients)
        batches = self._iter_mean_draws(covariates, features)
        return np.concatenate([means.mean(axis=(0, 1)) for means in batches])

    def _iter_mean_draws(
        self, covariates: Float64Array, features: Float64Array
    ) -> Iterator[Float64Array]:
        """Yield the mean outcome of each batch, shape (chain_count, draw_count, batch_size)."""
        family = self._family
        beta, b = schema.read_coefficient_draws(self.idata)
        for rows in make_batch_slices(max(len(features), 1), PREDICTION_BATCH_SIZE):
            yield family.compute_mean(beta @ covariates[rows].T + b @ features[rows].T)


def build_target(
    ids: pd.Index, y: Float64Array, outcome: str, family_name: str
) -> PredictionTarget:
    """Build the prediction target by which fits are matched in a comparison.

    The choice of the counted level changes no density, so it does not change the target.

    Args:
        ids: The subject IDs.
        y: The outcome, shape (subject_count,).
        outcome: The name of the outcome column.
        family_name: A key of `FAMILIES`.
    """
    if family_name == "binomial":
        y = y == y[np.argmin([normalize_id(name) for name in ids])]
    return PredictionTarget(
        ids, y[:, None].astype(float), outcome, None, get_outcome_scale(family_name)
    )


def _check_optimization(converged: bool) -> Check:
    if converged:
        return Check("Convergence", True, "The weights reached their mode.")
    message = "The weights did not reach their mode. Sample the posterior."
    return Check("Convergence", False, message)


def _check_quadrature(converged: bool) -> Check:
    if converged:
        message = "The weights' posterior was integrated, and the draws are independent."
    else:
        message = "The weights' posterior is too narrow to integrate. Use method='map'."
    return Check("Integration", converged, message)


def _check_draw_count(chain_count: int, draw_count: int) -> Check:
    total = chain_count * draw_count
    message = f"It is the number of draws, {total:,}."
    if total < MIN_ESS:
        message += format_draw_count_hint(draw_count)
    return Check("Effective sample size", total >= MIN_ESS, message)


def _check_dispersion(p_value: float) -> Check:
    comparison = f"more than a Poisson's (p = {p_value:.2g})."
    if p_value > OVERDISPERSION_SIGNIFICANCE_LEVEL:
        return Check("Dispersion", True, f"The counts vary no {comparison}")
    hint = "Fit again with family='negative-binomial'."
    return Check("Dispersion", False, f"The counts vary {comparison} {hint}")
