"""The stored form of a BLNR fit: the groups of its tree, and its metadata keys."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics, Partition
from bayesnet.blnr.design.mixed_model import DesignScaler
from bayesnet.blnr.inference.engine import Engine, InferenceResult, PredictiveResult
from bayesnet.blnr.inference.summaries import build_notes, find_visit_times, summarize_trajectories
from bayesnet.blnr.priors import Priors
from bayesnet.core.convergence import build_convergence_group
from bayesnet.core.imaging import build_coordinates_group
from bayesnet.core.metadata import FitMetadata, MetadataRecord, Stored
from bayesnet.core.predictive import build_predictive_group, build_prior_predictive_tree
from bayesnet.data.cohort.longitudinal import LongitudinalCohort
from bayesnet.data.cohort.visit_matching import LongitudinalColumns
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.io.netcdf import group_to_table, table_to_group


@dataclass(frozen=True, kw_only=True)
class BLNRMetadata(MetadataRecord):
    """The metadata of a BLNR fit, beyond `FitMetadata`.

    Attributes:
        exposure_coding: The exposure's two `levels`, or the alleles of its `snp`, or empty.
        mean_exposure: The imputed value of a missing call, in a prediction.
        visit_times: The distinct times, or typical ones if there are many.
        is_partition_given: Whether the user supplied the blocks. None only in a file that predates
            this key, and never in a `FitRecord`.
        chain_agreement: The smallest adjusted Rand index between two chains' sampled partitions.
        bic: Stored only for a sampled posterior.
    """

    subject_count: Annotated[int, Stored("n_people")]
    scan_count: Annotated[int, Stored("n_scans")]
    subject_column: Annotated[str | None, Stored("subject")]
    exposure_name: Annotated[str | None, Stored("exposure")]
    time_name: Annotated[str | None, Stored("time")]
    encoder: Annotated[DesignEncoder, Stored("coding")]
    scaler: Annotated[DesignScaler, Stored("coordinates")]
    exposure_coding: dict[str, Any]
    mean_exposure: float | None
    visit_times: Annotated[list[float], Stored("times")]
    priors: Priors
    published: bool
    is_partition_given: bool | None = None
    mode_converged: Annotated[bool, Stored("converged")]
    chain_agreement: float | None
    p_value: float | None
    time_p_value: float | None
    notes: list[str]
    bic: Annotated[float | None, Stored(omit_none=True)] = None
    transform: str | None = None

    @property
    def exposure_levels(self) -> list[str] | None:
        """The reference level and the other level, if the exposure is categorical."""
        return self.exposure_coding.get("levels")

    @property
    def snp_alleles(self) -> dict[str, str] | None:
        """The `effect_allele` and `other_allele`, if the exposure was read from genotypes."""
        return self.exposure_coding.get("snp")

    @property
    def effect_allele(self) -> str | None:
        """The counted allele, if the exposure was read from genotypes."""
        return self.snp_alleles["effect_allele"] if self.snp_alleles else None


@dataclass(frozen=True, kw_only=True)
class FitRecord:
    """The contents of a stored fit, in the input's units.

    Attributes:
        networks: Each node's network in the model's atlas; NaN without one.
        node_coordinates: MNI coordinates, shape (node_count, 3), if the atlas has them.
        edge_intercepts: NaN for an excluded edge. Like `edge_mean` and `edge_sd`, it has shape
            (edge_count,).
        effect_draws: Shape (chain_count, draw_count, pair_count, term_count).
        inclusion_probabilities: Shape (pair_count, term_count).
        label_draws: Shape (chain_count, draw_count, node_count), if the partition was sampled.
        pair_scales: The scale of each pair's parameters in the spec, shape (pair_count,).
        coefficients: For the columns of `metadata.scaler`, shape (pair_count, column_count).
        subject_effects: Random intercepts and slopes, shape (pair_count, subject_count, 2).
        subject_sums: Sums that identify each subject's scans, if there is a log-likelihood.
        trajectories: The table of `summarize_trajectories`.
    """

    metadata: BLNRMetadata
    partition: Partition
    nodes: pd.Index
    networks: pd.Series
    node_coordinates: Float64Array | None
    edge_intercepts: Float64Array
    edge_mean: Float64Array
    edge_sd: Float64Array
    terms: list[str]
    effect_draws: Float64Array
    inclusion_probabilities: Float64Array
    label_draws: NDArray | None
    pair_scales: Float64Array
    coefficients: Float64Array
    subject_ids: pd.Index
    subject_effects: Float32Array
    subject_sums: Float64Array | None
    trajectories: pd.DataFrame

    @property
    def node_blocks(self) -> pd.Series:
        """The name of each node's block."""
        return pd.Series(self.partition.names[self.partition.labels], self.nodes, name="block")


def build_fit_tree(
    engine: Engine,
    result: InferenceResult,
    columns: LongitudinalColumns,
    subject_sums: Float64Array | None,
) -> xr.DataTree:
    """Store the result of a fit.

    Args:
        engine: The engine that ran, with its cohort and design.
        result: Its output.
        columns: The names of the exposure, time and subject columns.
        subject_sums: The values of the `PredictionTarget`, if `result` has a log-likelihood.
    """
    cohort, draws = engine.cohort, result.draws
    posterior = draws.variables.assign(
        effect=(draws.variables["slab"].dims, result.summary.effects),
        delta=draws.variables["delta"].astype(np.int8),
    ).drop_attrs()
    groups = _build_table_groups(cohort, result) | build_coordinates_group(cohort.connectomes)
    groups["posterior"] = posterior
    groups["constant_data"] = _build_constant_group(engine, result, subject_sums)
    if result.predictive is not None:
        groups |= _build_predictive_groups(result.predictive, result.blocks, posterior, cohort.ids)
    if draws.sample_stats is not None:
        groups["sample_stats"] = draws.sample_stats
    if draws.convergence is not None:
        groups["convergence"] = build_convergence_group(draws.convergence)
    tree = xr.DataTree.from_dict(groups)
    _build_metadata(engine, result, columns).write_to(tree)
    return tree


def build_prior_tree(
    blocks: BlockStatistics, partition: Partition, block_means: Float64Array
) -> xr.DataTree:
    """Store prior predictive draws with the observed block means.

    Args:
        blocks: The block statistics under `partition`.
        partition: Names the block pairs.
        block_means: The draws, shape (draw_count, scan_count, pair_count).
    """
    observed = _build_observed_group(blocks, np.array(partition.pair_names))
    return build_prior_predictive_tree(observed, block_mean=block_means)


def read_fit_record(tree: xr.DataTree) -> FitRecord:
    """Read a tree of `build_fit_tree`."""
    constants, posterior = tree["constant_data"], tree["posterior"]
    nodes = pd.Index(constants["node"].to_numpy(), dtype=str, name="node")
    selection = node_coordinates = None
    if "block_selection" in tree.children:
        selection = group_to_table(tree, "block_selection").set_index("blocks")
    if "places" in tree.children:
        node_coordinates = group_to_table(tree, "places").to_numpy()
    block_names = pd.Index(group_to_table(tree, "blocks")["block"])
    return FitRecord(
        metadata=_read_metadata(tree),
        partition=Partition(constants["label"].to_numpy(), block_names, selection),
        nodes=nodes,
        networks=group_to_table(tree, "networks")["network"].set_axis(nodes),
        node_coordinates=node_coordinates,
        edge_intercepts=constants["baseline"].to_numpy(),
        edge_mean=constants["edge_mean"].to_numpy(),
        edge_sd=constants["edge_sd"].to_numpy(),
        terms=posterior["term"].to_numpy().tolist(),
        effect_draws=posterior["effect"].to_numpy(),
        inclusion_probabilities=posterior["inclusion"].mean(("chain", "draw")).to_numpy(),
        label_draws=posterior["labels"].to_numpy() if "labels" in posterior else None,
        pair_scales=constants["unit"].to_numpy(),
        coefficients=constants["coefficients"].to_numpy(),
        subject_ids=constants["person"].to_index(),
        subject_effects=constants["person_effects"].to_numpy(),
        subject_sums=constants["sums"].to_numpy() if "sums" in constants else None,
        trajectories=group_to_table(tree, "trajectories"),
    )


def _read_metadata(tree: xr.DataTree) -> BLNRMetadata:
    metadata = BLNRMetadata.from_tree(tree)
    if metadata.is_partition_given is not None:
        return metadata
    # A file that predates the key records this only in its description, as "4 given".
    description = FitMetadata.from_tree(tree).description
    return replace(metadata, is_partition_given=description["Blocks"].endswith("given"))


def _build_metadata(
    engine: Engine, result: InferenceResult, columns: LongitudinalColumns
) -> BLNRMetadata:
    cohort = engine.cohort
    return BLNRMetadata(
        subject_count=len(cohort.ids),
        scan_count=cohort.scan_rows.size,
        subject_column=columns.subject,
        exposure_name=columns.exposure,
        time_name=columns.time,
        encoder=cohort.encoder,
        scaler=engine.scaler,
        exposure_coding=cohort.exposure_coding,
        mean_exposure=None if cohort.exposure is None else float(cohort.exposure.mean()),
        visit_times=find_visit_times(cohort.time),
        priors=engine.design.priors,
        published=engine.published,
        is_partition_given=isinstance(engine.partition_request, Partition),
        mode_converged=result.draws.mode_converged,
        chain_agreement=result.summary.chain_agreement,
        p_value=result.p_value,
        time_p_value=result.time_p_value,
        notes=build_notes(engine.edges, result.partition),
        bic=None if result.predictive is None else result.predictive.bic,
        transform=cohort.connectomes.transform,
    )


def _build_table_groups(
    cohort: LongitudinalCohort, result: InferenceResult
) -> dict[str, xr.Dataset]:
    atlas, partition = cohort.connectomes.atlas, result.partition
    networks = pd.Series(None if atlas is None else atlas["network"], cohort.connectomes.nodes, str)
    tables = {
        "blocks": pd.DataFrame({"block": partition.names}),
        "networks": pd.DataFrame({"network": networks}),
        "trajectories": summarize_trajectories(result.blocks, cohort.exposure, cohort.time),
        "dropped": cohort.dropped,
    }
    if partition.selection is not None:
        tables["block_selection"] = partition.selection.reset_index()
    return {name: table_to_group(table, f"{name}_row") for name, table in tables.items()}


def _build_constant_group(
    engine: Engine, result: InferenceResult, subject_sums: Float64Array | None
) -> xr.Dataset:
    edges, cohort, summary = engine.edges, engine.cohort, result.summary
    variables = {
        "label": ("node", result.partition.labels),
        "edge_mean": ("edge", edges.mean),
        "edge_sd": ("edge", np.sqrt(edges.variance)),
        "baseline": ("edge", edges.intercepts),
        "unit": ("pair", result.blocks.pair_scales),
        "coefficients": (("pair", "all_columns"), summary.coefficients),
        "person_effects": (("pair", "person", "order"), summary.subject_effects.astype(np.float32)),
    }
    if subject_sums is not None:
        variables["sums"] = ("person", "sum"), subject_sums
    coords = {"node": cohort.connectomes.nodes.to_numpy(str), "person": cohort.ids.to_numpy(str)}
    return xr.Dataset(variables, coords)


def _build_predictive_groups(
    predictive: PredictiveResult,
    blocks: BlockStatistics,
    posterior: xr.Dataset,
    subject_ids: pd.Index,
) -> dict[str, xr.Dataset]:
    observed = _build_observed_group(blocks, posterior["pair"].to_numpy())
    coords = {
        "chain": posterior["chain"],
        "draw": posterior["draw"],
        "person": subject_ids.tolist(),
    }
    log_likelihood = {"block_mean": (list(coords), predictive.log_likelihood)}
    return {
        "observed_data": observed,
        "posterior_predictive": build_predictive_group(observed, block_mean=predictive.block_means),
        "log_likelihood": xr.Dataset(log_likelihood, coords),
    }


def _build_observed_group(blocks: BlockStatistics, pair_names: NDArray) -> xr.Dataset:
    means = blocks.observed_means.astype(np.float32)
    coords = {"scan": range(len(means)), "pair": pair_names}
    return xr.Dataset({"block_mean": (list(coords), means)}, coords)
