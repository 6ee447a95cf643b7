"""The riPEER model: its options, their validation, and its cross-validation baselines."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import xarray as xr

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.core.cross_validation import (
    COVARIATE_BASELINE,
    CrossValidationPlan,
    FoldScorer,
    OutcomeScale,
    compute_losses,
)
from bayesnet.core.options import check_count, check_names
from bayesnet.core.priors import resolve_priors
from bayesnet.core.regression import Regression
from bayesnet.core.sampling import Sampling
from bayesnet.data.encoding.columns import encode_binary_column
from bayesnet.data.encoding.factors import is_numeric_column
from bayesnet.data.graphs import GraphSource
from bayesnet.data.labels import column
from bayesnet.data.tables import finite_numbers
from bayesnet.errors import InputError, format_examples
from bayesnet.ripeer import schema
from bayesnet.ripeer.design import (
    NO_FIXED_PENALTIES,
    PLAIN_RIDGE,
    TIED_RIDGE_RATIO,
    FixedPenalties,
    RegressionData,
)
from bayesnet.ripeer.example import SIMULATIONS
from bayesnet.ripeer.fit import RiPEERFit, build_target
from bayesnet.ripeer.inference.covariates_only import predict_from_covariates
from bayesnet.ripeer.inference.engine import FitSettings, build_mode_finder, run_inference
from bayesnet.ripeer.inference.nuts_sampler import build_spec
from bayesnet.ripeer.inference.predictive import draw_prior_outcomes
from bayesnet.ripeer.priors import Priors
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.stats.projection import compute_design_basis, compute_ols_residual

if TYPE_CHECKING:
    import pymc as pm

VARIANTS = {
    "ripeer": NO_FIXED_PENALTIES,
    "ripeerc": FixedPenalties(is_tied=True),
    "vrpeer": FixedPenalties(ridge=0.0),
    "ridge": PLAIN_RIDGE,
}
MIN_REWIRING_COUNT = 19  # with fewer, no p-value can reach 0.05
MAX_REWIRING_COUNT = 100_000
MIN_RELATIVE_RESIDUAL_SD = 1e-8  # below this, the covariates determine the outcome


@dataclass(frozen=True, eq=False, repr=False)
class RiPEER(Regression[RiPEERFit]):
    """Which regions predict an outcome, given how they are wired?

    A regression on one feature per node, whose coefficients are shrunk toward their neighbors'
    in a graph and toward zero. Both penalty weights are estimated from the data.
    """

    fit_type = RiPEERFit
    methods = ("posterior", "map")
    simulations = SIMULATIONS

    _: KW_ONLY
    outcome: Annotated[str, "The column to predict."]
    network: Annotated[GraphSource, "The graph over the features: a matrix, or a list of edges."]
    family: Annotated[
        Literal["gaussian", "binomial", "poisson", "negative-binomial"],
        "The outcome's distribution: binomial for two levels, negative-binomial for most counts.",
    ] = "gaussian"
    case: Annotated[str | int | None, "Of a binomial outcome's two levels, the one to count."] = (
        None
    )
    laplacian: Annotated[
        Literal["normalized", "plain"], "Whether the graph's Laplacian is divided by the degrees."
    ] = "normalized"
    standardize: Annotated[bool, "Penalize coefficients per standard deviation."] = True
    variant: Annotated[
        Literal["ripeer", "ripeerc", "vrpeer", "ridge"],
        "Both weights; the ridge tied to 0.001 of the graph's; the graph alone; the ridge alone.",
    ] = "ripeer"
    penalties: Annotated[
        Mapping[str, float] | None, "Fixed penalty weights: graph, ridge or both."
    ] = None
    rewirings: Annotated[int, "The number of rewired graphs in the test of the graph."] = 199
    published: Annotated[bool, "Choose the weights as mdpeer does, instead of sampling them."] = (
        False
    )

    _y: Float64Array = field(init=False)
    _levels: list[str] | None = field(init=False)
    _settings: FitSettings = field(init=False)
    resolved_priors: Priors = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rewirings", self.rewirings, MIN_REWIRING_COUNT, MAX_REWIRING_COUNT)
        if self.published and self.family != "gaussian":
            raise InputError(f"published=True requires family='gaussian'; got {self.family!r}.")
        if self.case is not None and self.family != "binomial":
            raise InputError("case names a level of a two-level outcome. Set family='binomial'.")
        check_names(list(self.priors or {}), Priors().select_for_family(self.family), "prior")
        settings = FitSettings(
            family_name=self.family,
            fixed=self._resolve_fixed_penalties(),
            standardize=bool(self.standardize),
            is_normalized=self.laplacian == "normalized",
            rewiring_count=self.rewirings,
            published=bool(self.published),
        )
        cohort = self._assemble(self.network, outcomes=[self.outcome])
        if settings.fixed.graph != 0 and not np.any(cohort.weights):
            raise InputError("The network has no edge among the features. Use variant='ridge'.")
        y, levels = self._encode_outcome()
        priors = resolve_priors(Priors(), self.priors)
        self._initialize_fields(_y=y, _levels=levels, _settings=settings, resolved_priors=priors)

    def describe(self) -> dict[str, str]:
        """Describe the data and the resolved priors, by label, without subject IDs."""
        fixed = self._settings.fixed
        levels = f" ({self._levels[1]} against {self._levels[0]})" if self._levels else ""
        graph, ridge = ("estimated" if w is None else f"{w:g}" for w in (fixed.graph, fixed.ridge))
        if fixed.is_tied:
            ridge = f"{TIED_RIDGE_RATIO} of that"
        scale = "standardized" if self.standardize else "raw"
        return {
            "Outcome": f"{self.outcome}{levels}, {self.family}",
            **self.sample.describe(),
            "Penalty": f"{self.laplacian} Laplacian, on {scale} features; "
            f"graph weight {graph}, ridge weight {ridge}",
            "Priors": self._priors_text,
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumptions and exclusions that were made in reading the data."""
        if self.family == "gaussian" and np.unique(self._y).size == 2:
            hint = "The outcome has two values. For odds and probabilities, set family='binomial'."
            return (*super().notes, hint)
        return super().notes

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model on this model's data. `b` and `beta` are in the input units."""
        data = self._build_regression_data()
        finder = build_mode_finder(data, self._settings, self.resolved_priors)
        return build_spec(finder, self._settings.fixed, data.coords)

    def cost(self, method: str, sampling: Sampling) -> Cost:
        """Estimate the time and memory of a fit by `method` and `sampling`."""
        n, p = self.sample.values.shape
        draw_count = sampling.total_draw_count if method == "posterior" else 0
        mode_seconds, draw_seconds = 3e-7 * n * p + 1.4e-9 * p**3, 1.2e-9 * p**2 + 2e-8 * n
        if self.family != "gaussian":
            mode_seconds, draw_seconds = 8 * mode_seconds, 4e-8 * n * p
        working_bytes = 32 * n * p + 80 * p**2 + draw_count * (4 * n + 24 * p)
        return Cost(mode_seconds, draw_count * draw_seconds, 8 * n * p, working_bytes)

    def held_out(self) -> CrossValidationPlan:
        """Return the cross-validation plan. Its baselines are covariates only and plain ridge."""
        cohort = self.sample
        baselines: dict[str, FoldScorer] = {
            COVARIATE_BASELINE: self._score_covariates_only,
            "ridge, no graph": partial(
                self._score_fold, variant="ridge", penalties=None, published=False
            ),
        }
        target = build_target(cohort.ids, self._y, self.outcome, self.family)
        return CrossValidationPlan(
            target, cohort.families, cohort.design, self._score_fold, baselines
        )

    @property
    def _supported_methods(self) -> tuple[str, ...]:
        return ("map",) if self.published else self.methods

    def _get_prior_values(self) -> dict[str, float]:
        return self.resolved_priors.select_for_family(self.family)

    def _fit(self, method: str, run: Run, sampling: Sampling) -> RiPEERFit:
        data, settings = self._build_regression_data(), self._settings
        result = run_inference(data, settings, self.resolved_priors, method, sampling, run)
        return self._result(
            RiPEERFit,
            schema.build_groups(result, data, self.family),
            schema.build_metadata(result, settings, self.outcome, self._levels),
        )

    def _draw_prior_predictive(self, draws: int, run: Run) -> xr.DataTree:
        data, rng = self._build_regression_data(), run.make_rng(streams.PRIOR)
        finder = build_mode_finder(data, self._settings, self.resolved_priors)
        outcomes = draw_prior_outcomes(finder, self._settings.fixed, draws, rng)
        return schema.build_prior_tree(data, outcomes)

    def _score_fold(
        self, training_mask: BoolArray, scale: OutcomeScale, run: Run, **options: Any
    ) -> Float64Array:
        """Fit the training subjects with `options` replaced, and return the others' losses."""
        tables = self._select_tables(training_mask)
        fit = self._with_tables(tables, rewirings=MIN_REWIRING_COUNT, **options)._run_fit(run)
        mean = fit.predict(self._select_tables(~training_mask)).to_numpy()
        return self._compute_test_losses(training_mask, scale, mean)

    def _score_covariates_only(
        self, training_mask: BoolArray, scale: OutcomeScale, run: Run
    ) -> Float64Array:
        """Fit the training subjects without the features, and return the others' losses."""
        training = self._with_tables(self._select_tables(training_mask))
        test_covariates = training.sample.encoder.build_design(self.sample.rows[~training_mask])
        mean, converged = predict_from_covariates(
            training._build_regression_data(), test_covariates, self.family, self.resolved_priors
        )
        if run.fit_statuses is not None:
            run.fit_statuses.append(converged)
        return self._compute_test_losses(training_mask, scale, mean)

    def _compute_test_losses(
        self, training_mask: BoolArray, scale: OutcomeScale, test_mean: Float64Array
    ) -> Float64Array:
        """Return each subject's loss, shape (subject_count,), with NaN for training subjects."""
        subject_losses = np.full(training_mask.size, np.nan)
        subject_losses[~training_mask] = compute_losses(scale, self._y[~training_mask], test_mean)
        return subject_losses

    def _build_regression_data(self) -> RegressionData:
        cohort = self.sample
        coords = {
            "covariate": cohort.encoder.kept,
            "person": cohort.ids.tolist(),
            "feature": cohort.features.tolist(),
        }
        adjacency = np.asarray(cohort.weights)
        return RegressionData(self._y, cohort.design, cohort.values, adjacency, coords)

    def _resolve_fixed_penalties(self) -> FixedPenalties:
        """Validate `penalties`, and return the weights that it or `variant` fixes."""
        if not self.penalties:
            return VARIANTS[self.variant]
        check_names(list(self.penalties), dict.fromkeys(["graph", "ridge"]), "penalty")
        if self.variant != "ripeer":
            raise InputError(
                f"variant={self.variant!r} already fixes a weight. Set either variant or penalties."
            )
        values = list(self.penalties.values())
        are_valid = all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in values)
        if not are_valid or values == [0, 0]:
            raise InputError(f"penalties must be at least 0, and not both 0; got {self.penalties}.")
        weights = {name: float(value) for name, value in self.penalties.items()}
        return FixedPenalties(weights.get("graph"), weights.get("ridge"))

    def _encode_outcome(self) -> tuple[Float64Array, list[str] | None]:
        """Validate the outcome, and return it as numbers, with its two levels if it is binomial."""
        values = column(self.sample.rows, self.outcome)
        if self.family == "binomial":
            return encode_binary_column(values, None if self.case is None else str(self.case))
        if not is_numeric_column(values):
            raise InputError(
                f"The outcome {self.outcome!r} contains text "
                f"({format_examples(values.unique(), 3)}). For two levels, set family='binomial'."
            )
        y = finite_numbers(values)
        non_counts = y[(y < 0) | (y % 1 != 0)]
        if self.family != "gaussian" and non_counts.size:
            raise InputError(
                f"family={self.family!r} requires non-negative integers, but the outcome "
                f"{self.outcome!r} contains {non_counts[0]:g}."
            )
        residuals = compute_ols_residual(y - y.mean(), compute_design_basis(self.sample.design))
        if np.ptp(y) == 0 or residuals.std() < MIN_RELATIVE_RESIDUAL_SD * y.std():
            raise InputError(
                f"The outcome {self.outcome!r} is constant, or the covariates determine it."
            )
        return y, None
