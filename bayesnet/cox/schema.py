"""The stored form of a Cox fit: its groups and metadata keys, and how to write and read them."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.core.convergence import build_convergence_group
from bayesnet.core.metadata import MetadataRecord, Stored
from bayesnet.core.predictive import build_predictive_group, build_prior_predictive_tree
from bayesnet.cox.design import ColumnRoles
from bayesnet.cox.inference.assessment import Assessment
from bayesnet.cox.inference.hazard import CoefficientDraws, Hazard
from bayesnet.cox.inference.penalized.config import SelectedSettings
from bayesnet.cox.inference.penalized.estimator import PenalizedResult
from bayesnet.cox.inference.predictive import SimulatedOutcomes
from bayesnet.cox.inference.sampler import NetworkPosterior
from bayesnet.io.netcdf import group_to_table, table_to_group
from bayesnet.stats.splines import SplineBasis
from bayesnet.stats.survival.baseline_hazard import BaselineHazard
from bayesnet.stats.survival.outcome import Outcome

type Groups = dict[str, xr.Dataset]


def _encode_roles(roles: ColumnRoles) -> dict[str, Any]:
    return {
        "time": roles.time,
        "event": roles.event,
        "entry": roles.entry,
        "index": roles.index,
        "strata": roles.strata,
        "weights": roles.weights,
        "efron": roles.uses_efron_ties,
        "levels": {"levels": list(roles.strata_levels)} if roles.strata_levels else {},
    }


def _decode_roles(stored: dict[str, Any]) -> ColumnRoles:
    return ColumnRoles(
        time=stored["time"],
        event=stored["event"],
        entry=stored["entry"],
        index=stored["index"],
        strata=stored["strata"],
        weights=stored["weights"],
        uses_efron_ties=stored["efron"],
        strata_levels=tuple(stored["levels"].get("levels", ())),
    )


@dataclass(frozen=True, kw_only=True)
class CoxMetadata(MetadataRecord):
    """The metadata of both models.

    Attributes:
        roles: The columns that define the outcome.
        has_cubic_curves: Whether the coefficients are cubic between the stages, or else linear.
        horizon: The default follow-up time of risks and trial sizes.
        validation_concordance: Harrell's C among the validation subjects, if there were any.
    """

    roles: Annotated[ColumnRoles, Stored("columns", _encode_roles, _decode_roles)]
    has_cubic_curves: Annotated[bool, Stored("cubic")]
    horizon: float
    validation_concordance: Annotated[float | None, Stored("concordance")]


@dataclass(frozen=True, kw_only=True)
class NetworkMetadata(MetadataRecord):
    """NetworkCox's `least_effect`, and the posterior probability that any curve exceeds it."""

    least_effect: float
    any_effect_probability: Annotated[float, Stored("any_effect")]


@dataclass(frozen=True, kw_only=True)
class PenalizedMetadata(MetadataRecord):
    """How PenalizedCox was tuned. `fold_count` is 0 if nothing was cross-validated."""

    settings: SelectedSettings
    converged: bool
    published: bool
    fold_count: Annotated[int, Stored("folds")]


class AxisLabels(NamedTuple):
    """The coordinates of the stored arrays."""

    subjects: list[str]
    features: list[str]
    covariates: list[str]
    has_stages: bool  # without an index, coefficients have no stage dimension


def build_network_groups(
    posterior: NetworkPosterior,
    sizes: pd.DataFrame,
    hazard: Hazard,
    assessment: Assessment,
    log_likelihood: Float32Array,
    simulated: SimulatedOutcomes,
    labels: AxisLabels,
) -> Groups:
    """Build the groups of a NetworkCox fit.

    Args:
        posterior: The sampler's result.
        sizes: `size, probability, direction` of each feature's curve.
        hazard: The hazard at the posterior draws.
        assessment: Its checks.
        log_likelihood: Shape (total_draw_count, subject_count).
        simulated: Outcomes drawn from the posterior.
        labels: The coordinates.
    """
    groups = _build_common_groups(posterior.coefficients, hazard, assessment, labels)
    draws = groups["posterior"].assign(
        {name: (["chain", "draw"], values) for name, values in posterior.hyperparameters.items()}
    )
    by_chain = log_likelihood.reshape(draws.sizes["chain"], draws.sizes["draw"], -1)
    coords = {"chain": draws["chain"], "draw": draws["draw"], "person": labels.subjects}
    return groups | {
        "posterior": draws,
        "sample_stats": posterior.chains.statistics,
        "convergence": build_convergence_group(posterior.chains.convergence),
        "selection": table_to_group(sizes, "row"),
        "log_likelihood": xr.Dataset({"time": (["chain", "draw", "person"], by_chain)}, coords),
        "posterior_predictive": build_predictive_group(
            groups["observed_data"], **_encode_outcomes(simulated)
        ),
    }


def build_penalized_groups(
    result: PenalizedResult, hazard: Hazard, assessment: Assessment, labels: AxisLabels
) -> Groups:
    """Build the groups of a PenalizedCox fit, whose "posterior" has one draw.

    Args:
        result: The penalized estimate.
        hazard: The hazard at that estimate.
        assessment: Its checks.
        labels: The coordinates.
    """
    groups = _build_common_groups(result.coefficients, hazard, assessment, labels)
    if result.bootstrap is not None:
        groups["bootstrap"] = _build_coefficient_group(result.bootstrap, labels)
    if result.tuning is not None:
        groups["tuning"] = table_to_group(result.tuning, "row")
    if result.standard_errors is not None:
        groups["constant_data"]["sd"] = "column", result.standard_errors
    return groups


def build_prior_tree(outcome: Outcome, simulated: SimulatedOutcomes) -> xr.DataTree:
    """Build the tree of a prior predictive check."""
    return build_prior_predictive_tree(
        _build_observed_group(outcome), **_encode_outcomes(simulated)
    )


def read_hazard(tree: xr.DataTree, metadata: CoxMetadata) -> Hazard:
    """Read the coefficients, and the data from which the baseline hazard is estimated."""
    draws = _read_coefficient_group(tree["posterior"].to_dataset(), metadata.has_cubic_curves)
    observed, constants = tree["observed_data"], tree["constant_data"]
    outcome = Outcome(
        time=observed["time"].to_numpy(),
        event=observed["event"].to_numpy() == 1,
        entry=constants["entry"].to_numpy(),
        stratum=constants["stratum"].to_numpy(),
        weight=constants["weight"].to_numpy(),
        uses_efron_ties=metadata.roles.uses_efron_ties,
    )
    index = constants["index"].to_numpy() if "index" in constants else None
    return Hazard(
        coefficients=draws.stack_columns(),
        basis=draws.basis,
        center=constants["centre"].to_numpy(),
        trend_basis=SplineBasis(constants["trend_stage"].to_numpy(), is_cubic=True),
        trend_values=constants["trend"].to_numpy(),
        baseline=BaselineHazard(outcome, index, constants["eta"].to_numpy()),
    )


def read_subject_ids(tree: xr.DataTree) -> pd.Index:
    """Read the IDs of the analyzed subjects."""
    return tree["observed_data"]["person"].to_index()


def read_proportional_hazards(tree: xr.DataTree) -> pd.DataFrame:
    """Read the tests of proportional hazards, indexed by term."""
    return group_to_table(tree, "proportional_hazards").set_index("term")


def read_calibration(tree: xr.DataTree) -> pd.DataFrame | None:
    """Read the calibration among the validation subjects, if there were any."""
    if "validation" not in tree.children:
        return None
    return group_to_table(tree, "validation").set_index("group")


def read_curve_sizes(tree: xr.DataTree) -> pd.DataFrame:
    """Read NetworkCox's `size, probability, direction` of each feature."""
    return group_to_table(tree, "selection")


def read_tuning(tree: xr.DataTree) -> pd.DataFrame | None:
    """Read PenalizedCox's cross-validation table, if anything was cross-validated."""
    return group_to_table(tree, "tuning") if "tuning" in tree.children else None


def read_bootstrap_count(tree: xr.DataTree) -> int:
    """Read the number of bootstrap refits, which may be 0."""
    return tree["bootstrap"].sizes["draw"] if "bootstrap" in tree.children else 0


def read_bootstrap(tree: xr.DataTree) -> Float64Array | None:
    """Read the bootstrap refits, shape (resample_count, column_count, stage_count), if any."""
    if "bootstrap" not in tree.children:
        return None
    return _read_coefficient_group(tree["bootstrap"].to_dataset(), is_cubic=False).stack_columns()


def read_standard_errors(tree: xr.DataTree) -> Float64Array | None:
    """Read the Wald standard errors, shape (column_count,), if the fit has them."""
    constants = tree["constant_data"]
    return constants["sd"].to_numpy() if "sd" in constants else None


def _build_common_groups(
    draws: CoefficientDraws, hazard: Hazard, assessment: Assessment, labels: AxisLabels
) -> Groups:
    observed = _build_observed_group(hazard.baseline.outcome)
    groups = {
        "posterior": _build_coefficient_group(draws, labels),
        "observed_data": observed.assign_coords(person=labels.subjects),
        "constant_data": _build_constant_group(hazard, labels),
        "proportional_hazards": table_to_group(assessment.proportional_hazards, "row"),
    }
    if assessment.calibration is not None:
        groups["validation"] = table_to_group(assessment.calibration.reset_index(), "row")
    return groups


def _build_observed_group(outcome: Outcome) -> xr.Dataset:
    # ArviZ plots every observed variable, and cannot plot booleans.
    event = outcome.event.astype(np.int8)
    return xr.Dataset({"time": ("person", outcome.time), "event": ("person", event)})


def _encode_outcomes(simulated: SimulatedOutcomes) -> dict[str, np.ndarray]:
    return {"time": simulated.time, "event": simulated.event.astype(np.int8)}


def _build_constant_group(hazard: Hazard, labels: AxisLabels) -> xr.Dataset:
    baseline = hazard.baseline
    outcome = hazard.baseline.outcome
    variables: dict[str, tuple] = {
        "centre": ("column", hazard.center),
        "trend": ("trend_stage", hazard.trend_values),
        "eta": (["kept_draw", "person"], baseline.eta),
        "entry": ("person", outcome.entry),
        "stratum": ("person", outcome.stratum),
        "weight": ("person", outcome.weight),
    }
    if baseline.index is not None:
        variables["index"] = "person", baseline.index
    coords = {"person": labels.subjects, "trend_stage": hazard.trend_basis.knots}
    return xr.Dataset(variables, coords)


def _build_coefficient_group(draws: CoefficientDraws, labels: AxisLabels) -> xr.Dataset:
    """Store the features as `b`, and any covariates as `beta`, with stages where they vary."""
    chain_count, draw_count, _, stage_count = draws.features.shape

    def build_variable(values: Float64Array, dimension: str) -> tuple[list[str], Float64Array]:
        if labels.has_stages and values.shape[3] == stage_count:
            return ["chain", "draw", dimension, "stage"], values
        return ["chain", "draw", dimension], values[..., 0]

    variables = {"b": build_variable(draws.features, "feature")}
    coords: dict[str, Any] = {"chain": range(chain_count), "draw": range(draw_count)}
    if labels.has_stages:
        coords["stage"] = draws.basis.knots
    coords["feature"] = labels.features
    if labels.covariates:
        variables["beta"] = build_variable(draws.covariates, "covariate")
        coords["covariate"] = labels.covariates
    return xr.Dataset(variables, coords)


def _read_coefficient_group(group: xr.Dataset, is_cubic: bool) -> CoefficientDraws:
    def read_variable(name: str) -> Float64Array:
        values = group[name].to_numpy()
        return values if "stage" in group[name].dims else values[..., None]

    features = read_variable("b")
    covariates = read_variable("beta") if "beta" in group else features[:, :, :0]
    knots = group["stage"].to_numpy() if "stage" in group.coords else np.zeros(1)
    return CoefficientDraws(features, covariates, SplineBasis(knots, is_cubic))
