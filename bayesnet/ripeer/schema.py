"""The stored groups and metadata keys of a riPEER fit: how each is written, and how it is read."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.core.convergence import build_convergence_group
from bayesnet.core.intervals import summarise
from bayesnet.core.metadata import MetadataRecord, Stored
from bayesnet.core.predictive import build_predictive_group, build_prior_predictive_tree
from bayesnet.io.netcdf import group_to_table, table_to_group
from bayesnet.ripeer.design import RegressionData
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.engine import FitSettings, InferenceResult
from bayesnet.ripeer.inference.evidence import Evidence
from bayesnet.stats.families import FAMILIES

# The rows of the evidence table, in order.
NO_FEATURES, PLAIN_RIDGE, REWIRED_GRAPHS = "no features", "plain ridge", "rewired graphs"
_DRAW_DIMS = ("chain", "draw")


@dataclass(frozen=True, kw_only=True)
class RiPEERMetadata(MetadataRecord):
    """What a riPEER fit stores in addition to the keys of every regression.

    Attributes:
        outcome: The name of the outcome column.
        family_name: A key of `FAMILIES`.
        levels: The two levels of a binomial outcome, the counted one last.
        published: Whether mdpeer's criterion chose the weights.
        criterion: Minus twice the log marginal likelihood at the mode, for `method="map"`.
        converged: Whether the optimization or the quadrature converged.
        overdispersion_p_value: The p-value of a Poisson fit, against the negative binomial.
    """

    outcome: str
    family_name: Annotated[str, Stored("family")]
    levels: list[str] | None
    published: bool
    criterion: float | None
    converged: bool
    overdispersion_p_value: Annotated[float | None, Stored("overdispersion")]


def build_metadata(
    result: InferenceResult, settings: FitSettings, outcome: str, levels: list[str] | None
) -> RiPEERMetadata:
    """Build the metadata that is specific to riPEER.

    Args:
        result: The output of `run_inference`.
        settings: The model options.
        outcome: The name of the outcome column.
        levels: The two levels of a binomial outcome, the counted one last, or else None.
    """
    return RiPEERMetadata(
        outcome=outcome,
        family_name=settings.family_name,
        levels=levels,
        published=settings.published,
        criterion=result.criterion,
        converged=result.draws.converged,
        overdispersion_p_value=result.overdispersion_p_value,
    )


def build_groups(
    result: InferenceResult, data: RegressionData, family_name: str
) -> dict[str, xr.Dataset]:
    """Build the groups of the fit's tree, by name, except those that every regression has.

    Args:
        result: The output of `run_inference`.
        data: Supplies the outcome and the coordinates.
        family_name: A key of `FAMILIES`.
    """
    draws, observed = result.draws, _build_observed_group(data)
    posterior = _build_posterior_group(draws, data, family_name)
    summary = summarise(draws.coefficients) if draws.summary is None else draws.summary
    groups = {
        "posterior": posterior,
        "observed_data": observed,
        "estimates": table_to_group(summary, "row"),
    }
    if draws.chains is not None:
        groups["sample_stats"] = draws.chains.statistics
        groups["convergence"] = build_convergence_group(draws.chains.convergence)
    if result.log_likelihood is not None:
        groups["log_likelihood"] = xr.Dataset(
            {"y": ((*_DRAW_DIMS, "person"), result.log_likelihood)},
            {dim: posterior[dim] for dim in _DRAW_DIMS} | {"person": observed["person"]},
        )
    if result.predicted_outcomes is not None:
        groups["posterior_predictive"] = build_predictive_group(
            observed, y=result.predicted_outcomes
        )
    if result.evidence is not None:
        groups["evidence"] = _build_evidence_group(result.evidence)
        groups["rewiring"] = xr.Dataset({"roughness": ("graph", result.evidence.roughness)})
    return groups


def build_prior_tree(data: RegressionData, outcomes: NDArray) -> xr.DataTree:
    """Return the tree of prior predictive `outcomes`, of shape (draw_count, subject_count)."""
    return build_prior_predictive_tree(_build_observed_group(data), y=outcomes)


def read_outcome(tree: xr.DataTree) -> pd.Series:
    """Read the outcome, indexed by subject ID."""
    return tree["observed_data"].to_dataset()["y"].to_series()


def read_estimates(tree: xr.DataTree) -> pd.DataFrame:
    """Read `estimate, lower, upper, sd`, with a row per covariate and then a row per feature."""
    return group_to_table(tree, "estimates")


def read_evidence(tree: xr.DataTree) -> pd.DataFrame | None:
    """Read the tests, indexed by null model. Returns None if a weight was fixed."""
    if "evidence" not in tree.children:
        return None
    return group_to_table(tree, "evidence").set_index("against")


def read_roughness(tree: xr.DataTree) -> Float64Array | None:
    """Read `Evidence.roughness`. Returns None if a weight was fixed."""
    return tree["rewiring"]["roughness"].to_numpy() if "rewiring" in tree.children else None


def read_penalty_draws(tree: xr.DataTree) -> pd.DataFrame:
    """Read the weights `graph` and `ridge`, with a row per draw."""
    posterior = tree["posterior"]
    return pd.DataFrame(
        {name: posterior[f"lambda_{name}"].to_numpy().ravel() for name in ("graph", "ridge")}
    )


def read_coefficient_draws(tree: xr.DataTree) -> tuple[Float64Array, Float64Array]:
    """Read beta and b, of shape (chain_count, draw_count, covariate_count or feature_count)."""
    return tree["posterior"]["beta"].to_numpy(), tree["posterior"]["b"].to_numpy()


def read_dispersion_draws(tree: xr.DataTree, family_name: str) -> Float64Array | None:
    """Read sigma or alpha, shape (chain_count, draw_count, 1), if the family has either."""
    name = FAMILIES[family_name].dispersion_name
    return None if name is None else tree["posterior"][name].to_numpy()[..., None]


def _build_observed_group(data: RegressionData) -> xr.Dataset:
    return xr.Dataset({"y": ("person", data.y)}, {"person": data.coords["person"]})


def _build_posterior_group(
    draws: PosteriorDraws, data: RegressionData, family_name: str
) -> xr.Dataset:
    covariate_count = data.covariates.shape[1]
    dispersion_name = FAMILIES[family_name].dispersion_name
    variables = {
        "b": ((*_DRAW_DIMS, "feature"), draws.coefficients[..., covariate_count:]),
        "beta": ((*_DRAW_DIMS, "covariate"), draws.coefficients[..., :covariate_count]),
        "lambda_graph": (_DRAW_DIMS, draws.graph),
        "lambda_ridge": (_DRAW_DIMS, draws.ridge),
    }
    if dispersion_name is not None:
        variables[dispersion_name] = _DRAW_DIMS, draws.dispersion
    chain_count, draw_count = draws.graph.shape
    labels = {dim: data.coords[dim] for dim in ("feature", "covariate")}
    return xr.Dataset(variables, {"chain": range(chain_count), "draw": range(draw_count), **labels})


def _build_evidence_group(evidence: Evidence) -> xr.Dataset:
    tests = {
        NO_FEATURES: evidence.no_features,
        PLAIN_RIDGE: evidence.plain_ridge,
        REWIRED_GRAPHS: evidence.rewired_graphs,
    }
    table = {
        "against": pd.array(list(tests), "str"),
        "p_value": [test.p_value for test in tests.values()],
        "likelihood_ratio": [test.likelihood_ratio for test in tests.values()],
        "log10_bayes_factor": [test.log10_bayes_factor for test in tests.values()],
    }
    return table_to_group(pd.DataFrame(table), "row")
