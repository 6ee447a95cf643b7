"""The groups, variables and metadata keys of a stored NRSS fit. Variables have the spec's names."""

from dataclasses import asdict, dataclass, field
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.core.convergence import build_convergence_group
from bayesnet.core.imaging import build_coordinates_group
from bayesnet.core.metadata import MetadataRecord, Stored
from bayesnet.core.predictive import build_predictive_group
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.data.encoding.exposures import ExposureLevels
from bayesnet.data.transforms import Transform
from bayesnet.io.netcdf import group_to_table, read_metadata, table_to_group, write_metadata
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.inference.engine import (
    ENGINE_VERSION,
    InferenceResult,
    IntervalTables,
    PosteriorResult,
)
from bayesnet.nrss.inference.parameters import FittedTerms, ModelParameters
from bayesnet.nrss.migrations import compute_format_1_intervals
from bayesnet.nrss.priors import Priors
from bayesnet.nrss.shapes import SHAPE_NAMES, classify_terms, encode_shapes

_INTERVAL_GROUPS = ("edges", "node_intervals", "mean_intervals")  # as in `IntervalTables`
_SINGLE_DRAW = {"chain": [0], "draw": [0]}


@dataclass(frozen=True, kw_only=True)
class OptionMetadata(MetadataRecord):
    """The model's options that a fit needs later, to describe itself and to read new data."""

    family: str
    published: bool
    subject_column: Annotated[str | None, Stored("subject")]
    visit: str | None
    keep_x: bool


@dataclass(frozen=True, kw_only=True)
class NRSSMetadata(MetadataRecord):
    """The data, settings and outcome of the search. Format 1 lacks the fields with a default."""

    engine_version: int
    transform: Transform | None
    coding: DesignEncoder
    exposure_levels: Annotated[ExposureLevels | None, Stored("exposure")]  # None for SNPs
    subject_count: Annotated[int, Stored("n_people")]
    family_count: Annotated[int, Stored("n_families")]
    component_count: Annotated[int, Stored("n_components")]  # of ancestry
    is_structure_assessed: Annotated[bool, Stored("assessed")]
    has_inferred_relatives: Annotated[bool, Stored("sought_relatives")]
    priors: Priors
    fdr: float
    inflation_factor: Annotated[float | None, Stored("inflation")]
    round_count: Annotated[int, Stored("rounds")]
    converged: bool
    notes: list[str]
    search_settings: dict[str, float] | None = None  # of `ModelVariant` and `SearchThresholds`
    block_count: int | None = None
    has_atlas_blocks: bool = False
    normal_limit_count: int = 0
    restored_snps: Annotated[list[str], Stored("restored")] = field(default_factory=list)


def build_tree(
    cohort: CrossSectionalCohort,
    config: SearchConfig,
    result: InferenceResult,
    options: OptionMetadata,
    notes: list[str],
) -> xr.DataTree:
    """Store `result`, which the engine computed from `cohort` under `config`.

    Args:
        cohort: The subjects, with their relatives and ancestry.
        config: The settings of the search.
        result: The engine's results.
        options: The model's options.
        notes: The fit's assumptions and exclusions, without subject IDs.
    """
    groups = {
        "posterior": build_mode_group(result.parameters),
        "constant_data": _build_constant_group(result.parameters),
        "sample_stats": xr.Dataset(
            {"lp": (tuple(_SINGLE_DRAW), [[result.log_posterior]])}, _SINGLE_DRAW
        ),
    }
    if result.posterior is not None:
        groups["constant_data"]["design_effect"] = "effect", result.posterior.design_effects
        groups["mode"] = groups["posterior"]
        groups |= _build_draw_groups(result.parameters, result.posterior, result.snps.index)
    groups |= _build_interval_groups(result.intervals)
    groups |= build_coordinates_group(cohort.connectomes)
    groups["snps"] = table_to_group(result.snps.reset_index(), "snp_row")
    groups["linkage"] = table_to_group(result.linkage, "pair")
    groups["dropped"] = table_to_group(cohort.dropped, "dropped_row")
    tree = xr.DataTree.from_dict(groups)
    options.write_to(tree)
    _build_metadata(cohort, config, result, notes).write_to(tree)
    return tree


def build_mode_group(parameters: ModelParameters) -> xr.Dataset:
    """Return a point of the spec as one draw."""
    variables: dict[str, tuple] = {
        "f": (("snp_set",), parameters.f),
        "g": (("node",), parameters.g),
        "h": (("effect", "node"), parameters.h),
        "u": (("effect", "node"), parameters.terms.u),
        "alpha": (("node",), parameters.alpha),
        "B0": (("edge",), parameters.intercepts),
        "gamma": (("covariate", "edge"), parameters.covariate_coefficients),
    }
    if parameters.sigma2 is not None:
        variables["sigma2"] = (), np.array(parameters.sigma2)
        variables["z"] = ("person", "factor"), parameters.factor_scores
    coords = {
        "node": parameters.nodes.to_numpy(str),
        "covariate": np.array(list(parameters.covariates), str),
        "snp_set": parameters.snp_sets,
    }
    return xr.Dataset(
        {
            name: ((*_SINGLE_DRAW, *dims), values[None, None])
            for name, (dims, values) in variables.items()
        },
        _SINGLE_DRAW | coords,
    )


def build_term_names(snps: pd.Index) -> pd.Index:
    """Name each term after its SNP, with a number from the SNP's second term on."""
    repeats = snps.to_series().groupby(level=0).cumcount()
    return pd.Index([f"{name} ({k + 1})" if k else name for name, k in repeats.items()], dtype=str)


def read_mode_group(tree: xr.DataTree) -> xr.Dataset:
    """Return the result of `build_mode_group`. Without draws, it is stored as the posterior."""
    return tree["mode" if _has_draws(tree) else "posterior"].to_dataset()


def read_parameters(tree: xr.DataTree) -> ModelParameters:
    """Return the mode and the spec's constants, with the draws of a posterior."""
    group = read_mode_group(tree)
    mode = {name: values.to_numpy()[0, 0] for name, values in group.items()}
    constants = {name: v.to_numpy() for name, v in tree["constant_data"].to_dataset().items()}
    terms = FittedTerms(
        snp_rows=constants["snp_row"],
        sign=constants["sign"],
        u=mode["u"],
        side=constants["side"],
        shapes=np.array(SHAPE_NAMES)[constants["shape"]],
        dosage_mean=constants["dosage_mean"],
        dosage_sd=constants["dosage_sd"],
        effect_scale=constants["effect_scale"],
        node_z=constants["node_z"],
        redundancy=constants["redundancy"],
        draws=tree["posterior"].to_dataset()["u"].to_numpy() if _has_draws(tree) else None,
    )
    return ModelParameters(
        nodes=pd.Index(group["node"].to_numpy(), dtype=str),
        covariates=pd.Index(group["covariate"].to_numpy(), dtype=str),
        terms=terms,
        snp_sets=group["snp_set"].to_numpy(),
        set_indices=constants["set_of"],
        f=mode["f"],
        g=mode["g"],
        h=mode["h"],
        alpha=mode["alpha"],
        intercepts=mode["B0"],
        covariate_coefficients=mode["gamma"],
        subject_scale=constants["subject_scale"],
        noise_scale=constants["noise_scale"],
        loadings=constants["loadings"],
        sigma2=mode.get("sigma2"),
        factor_scores=mode.get("z"),
        dispersion=constants.get("dispersion"),
    )


def read_snps(tree: xr.DataTree) -> pd.DataFrame:
    """Return `InferenceResult.snps`."""
    return group_to_table(tree, "snps").set_index("snp")


def read_linkage(tree: xr.DataTree) -> pd.DataFrame:
    """Return `InferenceResult.linkage`."""
    return group_to_table(tree, "linkage")


def read_intervals(tree: xr.DataTree) -> IntervalTables:
    """Return `InferenceResult.intervals`."""
    return IntervalTables._make(group_to_table(tree, name) for name in _INTERVAL_GROUPS)


def read_coordinates(tree: xr.DataTree) -> NDArray | None:
    """Return the nodes' MNI coordinates, shape (node_count, 3), if the atlas had them."""
    return group_to_table(tree, "places").to_numpy() if "places" in tree.children else None


def migrate_format_1(tree: xr.DataTree) -> xr.DataTree:
    """Add what format 2 stores. Terms were cliques, and all subjects had one noise scale."""
    metadata = read_metadata(tree)
    constants = tree["constant_data"].to_dataset()
    u = read_mode_group(tree)["u"].to_numpy()[0, 0]
    side = np.zeros(u.shape, np.int8)
    constants["side"] = ("effect", "node"), side
    constants["shape"] = "effect", encode_shapes(classify_terms(u, side, u != 0))
    constants["subject_scale"] = "person", np.ones(metadata["n_people"])
    tree["constant_data"] = constants
    intervals = compute_format_1_intervals(read_parameters(tree).terms)
    for name, group in _build_interval_groups(intervals).items():
        tree[name] = group
    write_metadata(tree, metadata | {"engine_version": 1, "exposure": None})
    return tree


def _has_draws(tree: xr.DataTree) -> bool:
    return "mode" in tree.children


def _build_metadata(
    cohort: CrossSectionalCohort, config: SearchConfig, result: InferenceResult, notes: list[str]
) -> NRSSMetadata:
    return NRSSMetadata(
        engine_version=ENGINE_VERSION,
        transform=cohort.connectomes.transform,
        coding=cohort.encoder,
        exposure_levels=cohort.exposure_levels,
        subject_count=len(cohort.ids),
        family_count=result.data_summary.family_count,
        component_count=len(cohort.covariates) + 1 - len(cohort.encoder.kept),
        is_structure_assessed=cohort.is_structure_assessed,
        has_inferred_relatives=cohort.is_structure_assessed and not cohort.is_declared_unrelated,
        priors=config.priors,
        fdr=config.fdr,
        inflation_factor=result.inflation_factor,
        round_count=result.round_count,
        converged=result.converged,
        notes=notes,
        search_settings=asdict(config.variant) | asdict(config.thresholds),
        block_count=result.data_summary.block_count,
        has_atlas_blocks=result.data_summary.has_atlas_blocks,
        normal_limit_count=0 if result.posterior is None else result.posterior.normal_limit_count,
        restored_snps=result.restored_snps,
    )


def _build_constant_group(parameters: ModelParameters) -> xr.Dataset:
    terms = parameters.terms
    variables: dict[str, tuple] = {
        "snp_row": ("effect", terms.snp_rows),
        "set_of": ("effect", parameters.set_indices),
        "sign": ("effect", terms.sign),
        "side": (("effect", "node"), terms.side),
        "shape": ("effect", encode_shapes(terms.shapes)),
        "dosage_mean": ("effect", terms.dosage_mean),
        "dosage_sd": ("effect", terms.dosage_sd),
        "subject_scale": ("person", parameters.subject_scale),
        "noise_scale": ("edge", parameters.noise_scale),
        "effect_scale": ("edge", terms.effect_scale),
        "loadings": (("factor", "edge"), parameters.loadings),
        "node_z": (("effect", "node"), terms.node_z),
        "redundancy": (("combination", "effect"), terms.redundancy),
    }
    if parameters.dispersion is not None:
        variables["dispersion"] = "edge", parameters.dispersion
    return xr.Dataset(variables, {"node": parameters.nodes.to_numpy(str)})


def _build_interval_groups(intervals: IntervalTables) -> dict[str, xr.Dataset]:
    return {
        name: table_to_group(table, f"{name}_row")
        for name, table in zip(_INTERVAL_GROUPS, intervals, strict=True)
    }


def _build_draw_groups(
    parameters: ModelParameters, posterior: PosteriorResult, snps: pd.Index
) -> dict[str, xr.Dataset]:
    """Return the chains with each weight named, and the subjects' scores without their IDs."""
    terms = parameters.terms
    chains = posterior.chains
    scores = posterior.scores
    term_indices, nodes = np.nonzero(terms.u)
    names = build_term_names(snps[terms.snp_rows])[term_indices] + ": " + parameters.nodes[nodes]
    draws = {dim: chains.posterior[dim] for dim in ("chain", "draw")}
    subjects = {"person": range(len(scores.observed))}
    observed_data = xr.Dataset(
        {"score": (("person", "locus"), scores.observed)},
        subjects | {"locus": snps[np.unique(terms.snp_rows)].to_numpy(str)},
    )
    return {
        "posterior": xr.Dataset(
            {"u": ((*draws, "member"), terms.draws)}, draws | {"member": names.to_numpy(str)}
        ),
        "sample_stats": chains.statistics,
        "convergence": build_convergence_group(chains.convergence),
        "observed_data": observed_data,
        "posterior_predictive": build_predictive_group(observed_data, score=scores.simulated),
        "log_likelihood": xr.Dataset(
            {"score": ((*draws, "person"), scores.log_likelihood)}, draws | subjects
        ),
    }
