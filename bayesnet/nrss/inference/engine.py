"""One NRSS fit: selection, fine mapping, posterior draws and intervals."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import Float32Array, Float64Array, IndexArray
from bayesnet.core import nuts
from bayesnet.core.sampling import Sampling
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.genetics.association import build_variant_table
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import OUTLYING_SCALE, CanonicalOrder, EdgeData
from bayesnet.nrss.inference.em.gaussian import compute_log_posterior
from bayesnet.nrss.inference.fine_mapping import compute_credible_sets, compute_linkage
from bayesnet.nrss.inference.intervals import compute_intervals
from bayesnet.nrss.inference.parameters import FittedTerms, ModelParameters, build_parameters
from bayesnet.nrss.inference.posterior.sampler import sample_posterior
from bayesnet.nrss.inference.predictive import SubjectScores, compute_predictive_scores
from bayesnet.nrss.inference.scan.association import CalibratedScan
from bayesnet.nrss.inference.scan.calibration import compute_inflation_factor
from bayesnet.nrss.inference.selection import term_updates
from bayesnet.nrss.inference.selection.conditioning import find_redundant_combinations
from bayesnet.nrss.inference.selection.forward import SelectionResult, run_selection
from bayesnet.nrss.inference.state import MapEstimate
from bayesnet.runtime import streams
from bayesnet.runtime.context import Run

ENGINE_VERSION = 2  # a migrated fit retains its version, so its methods text stays accurate


class IntervalTables(NamedTuple):
    """Intervals per allele. Each table has the columns `snp_row`, `lower` and `upper`."""

    edges: pd.DataFrame  # by significant `edge`, with its `q_value`
    nodes: pd.DataFrame  # of the sum over the edges of each `node`
    means: pd.DataFrame  # of each locus's `mean_effect`


@dataclass(frozen=True)
class PosteriorResult:
    """The results of posterior sampling, other than the draws in `FittedTerms`."""

    chains: nuts.NutsResult
    design_effects: Float64Array  # per term
    scores: SubjectScores
    normal_limit_count: int  # loci that were not sampled by NUTS


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """Counts of the structure, imputations and exclusions in the engine's input."""

    family_count: int
    block_count: int
    has_atlas_blocks: bool
    untested_predictor_count: int
    missing_call_count: int
    edge_count: int
    excluded_edge_count: int
    outlying_subject_count: int
    collinear_snps: pd.Index


@dataclass(frozen=True, kw_only=True)
class InferenceResult:
    """The engine's results, in the input's order."""

    snps: pd.DataFrame  # see `NRSSFit.snps`
    linkage: pd.DataFrame  # see `compute_linkage`
    parameters: ModelParameters
    log_posterior: float  # at the mode
    intervals: IntervalTables
    posterior: PosteriorResult | None
    data_summary: DataSummary
    inflation_factor: float | None
    restored_snps: list[str]  # see `SelectionResult`
    round_count: int
    converged: bool


def run_inference(
    cohort: CrossSectionalCohort,
    edge_data: EdgeData,
    order: CanonicalOrder,
    config: SearchConfig,
    sampling: Sampling | None,
    run: Run,
) -> InferenceResult:
    """Select the loci, and estimate their effects.

    Args:
        cohort: The source of `edge_data`, which supplies the names.
        edge_data: The edges and predictors, in canonical order.
        order: The canonical order of `edge_data`.
        config: The priors and the settings of the search.
        sampling: The chains and draws of a posterior, or None for the mode alone. Nothing is
            sampled if nothing is selected.
        run: Supplies the random streams and the workers.
    """
    selection = run_selection(edge_data, config, run)
    estimate = selection.estimate
    scan = selection.first_scan
    draws, posterior = None, None
    if sampling is not None and len(estimate.active_set):
        draws, posterior = _run_posterior(cohort, edge_data, order, config, estimate, sampling, run)

    active_set = estimate.active_set
    noise = estimate.noise
    residual = noise.compute_residual(edge_data, active_set)
    scores = term_updates.compute_marginal_subject_scores(edge_data, active_set, noise, residual)
    _, node_z, side = term_updates.estimate_node_weights(edge_data, active_set, noise, residual)
    pip, lead_indices = compute_credible_sets(edge_data, active_set, scores, residual, run)
    del residual
    snps = _build_snp_table(cohort, selection, pip, lead_indices)

    parameters = build_parameters(cohort, edge_data, order, estimate)
    loci = active_set.loci
    node_order = np.argsort(order.nodes)
    redundancy = find_redundant_combinations(
        edge_data, active_set.x[loci.first_terms], parameters.terms.dosage_sd[loci.first_terms]
    )
    terms = replace(
        parameters.terms,
        side=side[:, node_order],
        node_z=node_z[:, node_order],
        redundancy=redundancy[:, loci.term_loci],
        draws=draws,
    )
    collinear_snps = snps.index[loci.snps[redundancy.any(axis=0)]]
    return InferenceResult(
        snps=snps,
        linkage=compute_linkage(edge_data, snps, lead_indices),
        parameters=replace(parameters, terms=terms),
        log_posterior=compute_log_posterior(edge_data, config, estimate),
        intervals=_build_interval_tables(edge_data, order, config, selection, terms),
        posterior=posterior,
        data_summary=_summarize_data(edge_data, scan, collinear_snps),
        inflation_factor=compute_inflation_factor(scan.p_values, int(config.snp_sets.max()) + 1),
        restored_snps=snps.index[selection.restored_snps].tolist(),
        round_count=selection.round_count,
        converged=selection.converged,
    )


def build_scan_table(cohort: CrossSectionalCohort, scan: CalibratedScan) -> pd.DataFrame:
    """Return every SNP with its allele frequency, number of calls and p-value."""
    table = build_variant_table(cohort.genotypes.variants, scan.mean_dosages, scan.call_counts)
    return table.assign(p_value=scan.p_values)


def _run_posterior(
    cohort: CrossSectionalCohort,
    edge_data: EdgeData,
    order: CanonicalOrder,
    config: SearchConfig,
    estimate: MapEstimate,
    sampling: Sampling,
    run: Run,
) -> tuple[Float32Array, PosteriorResult]:
    """Return the draws of the weights, with each term's nodes in the input's order."""
    active_set = estimate.active_set
    snps = cohort.genotypes.variants.index
    nodes = cohort.connectomes.nodes[order.nodes]
    posterior = sample_posterior(edge_data, config, estimate, snps, nodes, sampling, run)
    node_order = np.argsort(order.nodes)
    is_member = active_set.u != 0
    member_indices = np.cumsum(is_member).reshape(is_member.shape) - 1
    draws = posterior.u[..., member_indices[:, node_order][is_member[:, node_order]]]
    return draws, PosteriorResult(
        posterior.chains,
        posterior.design_effects[active_set.loci.term_loci],
        compute_predictive_scores(active_set, posterior, run.make_rng(streams.PREDICTIVE)),
        int(np.sum(~posterior.is_sampled)),
    )


def _build_snp_table(
    cohort: CrossSectionalCohort,
    selection: SelectionResult,
    pip: Float64Array,
    lead_indices: IndexArray,
) -> pd.DataFrame:
    snps = build_scan_table(cohort, selection.first_scan)
    p_values = selection.first_scan.p_values.copy()
    p_values[selection.estimate.active_set.loci.snps] = selection.locus_p_values
    return snps.assign(
        scan_p_value=selection.first_scan.p_values,
        p_value=p_values,
        selected=lead_indices == np.arange(len(snps)),
        locus=snps.index[lead_indices].where(lead_indices >= 0),
        pip=pip,
    )


def _build_interval_tables(
    edge_data: EdgeData,
    order: CanonicalOrder,
    config: SearchConfig,
    selection: SelectionResult,
    terms: FittedTerms,
) -> IntervalTables:
    """Compute the intervals around the effects of `terms`, and convert them to per-allele units."""
    loci = selection.estimate.active_set.loci
    discoveries = selection.edge_discoveries
    dosage_sd = terms.dosage_sd[loci.first_terms]
    effects = np.reshape([*map(terms.compute_edge_effects, loci.snps)], (-1, order.edges.size))
    effects = effects[:, order.edges] * dosage_sd[:, None]
    intervals = compute_intervals(edge_data, config, selection, effects)

    def build_table(
        locus_indices: IndexArray, limits: list[Float64Array], **columns: np.ndarray
    ) -> pd.DataFrame:
        lower, upper = np.vstack([np.zeros((0, 2)), *limits]).T / dosage_sd[locus_indices]
        table = pd.DataFrame(
            {"snp_row": loci.snps[locus_indices], **columns, "lower": lower, "upper": upper}
        )
        return table.sort_values(list(table.columns[:2]))

    all_loci = np.arange(len(intervals))
    return IntervalTables(
        edges=build_table(
            discoveries.loci,
            [item.edges for item in intervals],
            edge=order.edges[discoveries.edges].astype(int),
            q_value=discoveries.q_values,
        ),
        nodes=build_table(
            np.repeat(all_loci, [item.nodes.size for item in intervals]),
            [item.node_sums for item in intervals],
            node=order.nodes[np.concatenate([all_loci[:0], *(item.nodes for item in intervals)])],
        ),
        means=build_table(
            all_loci,
            [item.mean for item in intervals],
            mean_effect=[item.mean_effect for item in intervals] / dosage_sd,
        ),
    )


def _summarize_data(
    edge_data: EdgeData, scan: CalibratedScan, collinear_snps: pd.Index
) -> DataSummary:
    return DataSummary(
        family_count=edge_data.relatedness.family_count,
        block_count=int(edge_data.node_blocks.max()) + 1,
        has_atlas_blocks=edge_data.has_atlas_blocks,
        untested_predictor_count=int(np.isnan(scan.p_values).sum()),
        missing_call_count=int(np.sum(edge_data.subject_count - scan.call_counts)),
        edge_count=edge_data.is_nonconstant.size,
        excluded_edge_count=int(np.sum(~edge_data.is_nonconstant)),
        outlying_subject_count=int(np.sum(edge_data.subject_weights < 1 / OUTLYING_SCALE)),
        collinear_snps=collinear_snps,
    )
