"""NetworkCox, the Bayesian Cox model with a graph prior."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
import xarray as xr

from bayesnet.core.options import check_count
from bayesnet.core.priors import resolve_priors
from bayesnet.core.sampling import Sampling
from bayesnet.cox import schema
from bayesnet.cox.design import SplineDesign
from bayesnet.cox.example import SIMULATIONS
from bayesnet.cox.inference.assessment import select_by_probability, summarize_posterior_sizes
from bayesnet.cox.inference.hazard import compute_linear_predictor
from bayesnet.cox.inference.predictive import compute_pointwise_log_likelihood, simulate_outcomes
from bayesnet.cox.inference.sampler import sample_posterior
from bayesnet.cox.model import CoxModel
from bayesnet.cox.network_fit import NetworkCoxFit
from bayesnet.cox.priors import Priors
from bayesnet.errors import InputError
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run
from bayesnet.runtime.cost import Cost
from bayesnet.stats.splines import choose_band_count
from bayesnet.stats.survival.baseline_hazard import BaselineHazard

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False, repr=False)
class NetworkCox(CoxModel[NetworkCoxFit]):
    """Which linked biomarkers predict onset, and at which stage of disease?

    A Bayesian Cox model. Each feature's effect is a smooth curve over the index. Its prior is
    correlated with those of its neighbors in a graph, and shrinks unsupported effects to zero.
    """

    fit_type = NetworkCoxFit
    methods = ("posterior",)
    simulations = SIMULATIONS

    _: KW_ONLY
    bands: Annotated[
        int | None,
        "The number of index bands with separate baselines. By default, from the event count.",
    ] = None
    least_effect: Annotated[
        float, "The log hazard ratio per standard deviation that a selected feature likely exceeds."
    ] = 0.2

    resolved_priors: Priors = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("bands", self.bands, 1, self._outcome.event_count)
        if self.bands is not None and self.index is None:
            raise InputError(f"bands={self.bands} requires an index, but index is None.")
        if not 0 < self.least_effect < np.inf:
            raise InputError(f"least_effect must be positive; got {self.least_effect!r}.")
        defaults = Priors.from_counts(len(self.sample.features), self._outcome.event_count)
        self._initialize_fields(resolved_priors=resolve_priors(defaults, self.priors))

    def describe(self) -> dict[str, str]:
        """Describe the data and the resolved priors in labeled lines, without subject IDs."""
        lines = super().describe()
        if self.index is not None:
            lines["Index"] += f", with a baseline in each of {self._band_count} bands"
        return lines | {"Priors": self._priors_text}

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC spec on this model's data."""
        from bayesnet.cox import spec  # imports PyMC

        return spec.build(self._spline_design, self.resolved_priors, self.sample.features.tolist())

    def cost(self, method: str, sampling: Sampling) -> Cost:
        """Estimate the time and memory of one fit with `sampling`."""
        subject_count, feature_count = self.sample.values.shape
        stage_count = 9 if self.index else 1
        working_bytes = 24 * subject_count * feature_count + sampling.total_draw_count * (
            16 * subject_count + 40 * feature_count * stage_count
        )
        return Cost(
            0,
            2.6e-7 * sampling.total_draw_count * subject_count * feature_count,
            8 * subject_count * feature_count,
            working_bytes,
        )

    def _fit(self, method: str, run: Run, sampling: Sampling) -> NetworkCoxFit:
        posterior = sample_posterior(
            self._spline_design, self.resolved_priors, self._label_coefficients(), sampling, run
        )
        sizes, any_probability = summarize_posterior_sizes(posterior.theta, self.least_effect)
        hazard = self._estimate_hazard(posterior.coefficients)
        selection = select_by_probability(sizes.set_axis(self.sample.features))
        checks = self._assess_hazard(hazard, selection)
        log_likelihood = compute_pointwise_log_likelihood(hazard, self._inputs)
        rng = run.make_rng(streams.PREDICTIVE)
        simulated = simulate_outcomes(hazard.baseline, hazard.baseline.eta, rng)

        groups = schema.build_network_groups(
            posterior, sizes, hazard, checks, log_likelihood, simulated, self._axis_labels
        )
        metadata = schema.NetworkMetadata(
            least_effect=self.least_effect, any_effect_probability=any_probability
        )
        return self._result(NetworkCoxFit, groups, self._build_metadata(hazard, checks), metadata)

    def _draw_prior_predictive(self, draws: int, run: Run) -> xr.DataTree:
        """Simulate with the baseline hazard of the model without features."""
        from bayesnet.core.pymc_setup import pm

        rng = run.make_rng(streams.PRIOR)
        features = self.sample.values
        index = self._inputs.index
        subject_count, feature_count = features.shape
        b = pm.draw(self.to_pymc()["b"], draws, random_seed=rng).reshape(draws, feature_count, -1)
        centered_features = features - features.mean(axis=0)
        eta = compute_linear_predictor(b, self._spline_design.basis, index, centered_features)
        null_baseline = BaselineHazard(self._outcome, index, np.zeros((1, subject_count)))
        return schema.build_prior_tree(self._outcome, simulate_outcomes(null_baseline, eta, rng))

    def _label_coefficients(self) -> list[str]:
        """Return a label for each feature at each stage, and then for each covariate."""
        suffixes = [""]
        if self.index is not None:
            stages = self._spline_design.basis.knots
            suffixes = [f" at {self.index} {stage:.4g}" for stage in stages]
        labels = [feature + suffix for feature in self.sample.features for suffix in suffixes]
        return [*labels, *self.sample.covariates]

    @property
    def _band_count(self) -> int:
        return self.bands or choose_band_count(self._outcome.event_count)

    @cached_property
    def _spline_design(self) -> SplineDesign:
        return SplineDesign.from_design(self._design, self.sample.weights, self._band_count)
