"""Forward selection: scan, admit, refine, and scan the residual, until no SNP enters."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.genetics.operator import CandidateSet
from bayesnet.nrss.config import SearchConfig, SearchThresholds
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.edge_tests import EdgeDiscoveries, add_edge_terms, discover_edges
from bayesnet.nrss.inference.em.noise import initialize_noise
from bayesnet.nrss.inference.scan.association import CalibratedScan, run_calibrated_scan
from bayesnet.nrss.inference.scan.statistics import WhitenedResidual
from bayesnet.nrss.inference.selection import refinement, term_updates
from bayesnet.nrss.inference.selection.candidates import (
    Candidate,
    count_rejections,
    initialize_terms,
    select_candidates,
)
from bayesnet.nrss.inference.selection.locus_tests import compute_locus_p_values
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate, NoiseModel
from bayesnet.nrss.priors import build_default_priors
from bayesnet.runtime.context import Run
from bayesnet.runtime.serialization import register_serializable


@dataclass(frozen=True)
class SelectionResult:
    """The selected loci, their mode and their significant edges."""

    first_scan: CalibratedScan
    estimate: MapEstimate
    locus_p_values: Float64Array  # for each of `estimate.active_set.loci.snps`
    edge_discoveries: EdgeDiscoveries
    restored_snps: IndexArray  # of which the user's priors shrank a term or a listed edge to zero
    round_count: int
    converged: bool


@register_serializable
@dataclass(frozen=True)
class SearchState:
    """The model between two scans."""

    active_set: ActiveSet
    confirmed: ActiveSet  # without the borderline SNPs, which must pass the next scan again
    noise: NoiseModel
    strong_snps: IndexArray  # SNP indices with strong joint and marginal evidence
    diffuse_snps: IndexArray  # those that already have a diffuse effect
    mean_log_variance: float  # of the residual

    def compute_residual(self, edge_data: EdgeData) -> Float64Array:
        """Return the edges less the confirmed terms, in the input's units."""
        if not len(self.confirmed):
            return edge_data.edges
        return self.noise.compute_marginal_residual(edge_data, self.confirmed)


def run_selection(edge_data: EdgeData, config: SearchConfig, run: Run) -> SelectionResult:
    """Select loci and edges at `config.fdr`, and find their mode under `config.priors`.

    Selection runs under the default priors, so no choice of priors changes what is selected. The
    published model is fitted under `config.priors` throughout.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        run: Supplies the random streams and the workers.
    """
    search_config = config
    if config.variant.selects_under_default_priors:
        priors = build_default_priors(edge_data.subject_count, published=False)
        search_config = replace(config, priors=priors)
    first_scan, state, round_count, has_finished = _run_rounds(edge_data, search_config, run)

    active_set = state.active_set
    leads = state.active_set.loci.snps
    arguments = active_set, state.strong_snps, state.noise, first_scan
    p_values = run.execute_step(
        partial(compute_locus_p_values, edge_data, search_config, *arguments)
    )
    order = np.argsort(p_values, kind="stable")
    count = count_rejections(edge_data, config, p_values[order], 1 + np.arange(order.size))
    active_set = active_set[np.isin(active_set.snp, leads[order[:count]])]

    estimate = refinement.finalize_terms(edge_data, search_config, active_set, state.noise)
    active_set = estimate.active_set[~estimate.active_set.find_empty_terms()]
    discoveries = discover_edges(edge_data, config, _set_terms(config, estimate, active_set))
    if config.variant.has_rank_two_terms:
        active_set = add_edge_terms(active_set, estimate.noise, discoveries)
    has_other_priors = config.priors != search_config.priors
    listed_edges = None
    if has_other_priors:
        listed_edges = np.zeros((active_set.loci.snps.size, edge_data.edges.shape[1]), bool)
        listed_edges[discoveries.loci, discoveries.edges] = True
    estimate, converged, is_restored = refinement.run_em_retaining_terms(
        edge_data, config, active_set, estimate.noise, listed_edges
    )
    return SelectionResult(
        first_scan,
        _set_terms(config, estimate, estimate.active_set),
        p_values[np.isin(leads, active_set.snp)],
        discoveries,
        np.unique(active_set.snp[is_restored & has_other_priors]),
        round_count,
        has_finished and converged,
    )


def _set_terms(config: SearchConfig, estimate: MapEstimate, active_set: ActiveSet) -> MapEstimate:
    """Return `estimate` with `active_set`. Without node selection, its support is where u ≠ 0."""
    if not config.variant.selects_nodes:
        active_set = replace(active_set, support=active_set.u != 0)
    return replace(estimate, active_set=active_set)


def _run_rounds(
    edge_data: EdgeData, config: SearchConfig, run: Run
) -> tuple[CalibratedScan, SearchState, int, bool]:
    """Return the first scan, the final state, the round count, and whether SNPs stopped entering.

    A borderline SNP is removed before each scan and must pass it again. Rounds rescan a shortlist
    of the smallest p-values, and all SNPs once the residual has changed and then stabilized.
    """
    thresholds = config.thresholds
    scan_residual = partial(_scan_residual, edge_data, config)
    all_snps = np.arange(edge_data.predictors.variant_count)
    empty = ActiveSet.create_empty(edge_data)
    scanned_variance = _compute_mean_log_variance(edge_data, edge_data.edges)
    noise = initialize_noise(edge_data, config)
    state = SearchState(empty, empty, noise, empty.snp, empty.snp, scanned_variance)
    scan, candidates = run.execute_step(partial(scan_residual, state, all_snps, None))
    first_scan = scan
    ever_confirmed = set[int]()
    idle_count = 0

    for round_count in range(1, thresholds.max_rounds + 1):
        if scan.variant_indices.size == all_snps.size:
            shortlist = np.union1d(_build_shortlist(thresholds, scan), state.confirmed.snp)
            scanned_variance = state.mean_log_variance
        previous = state
        state = replace(state, active_set=state.confirmed)
        if candidates:
            arguments = previous, candidates, shortlist, first_scan
            state = run.execute_step(partial(_admit_candidates, edge_data, config, *arguments))
        run.progress.log_message(
            f"Round {round_count}: {state.active_set.loci.snps.size:,} in the model"
        )

        new_snps = set(state.confirmed.snp) - ever_confirmed
        ever_confirmed |= new_snps
        outdated_variance = state.mean_log_variance + thresholds.rescan_threshold
        is_improving = previous.mean_log_variance > outdated_variance
        is_outdated = shortlist.size < all_snps.size and scanned_variance > outdated_variance
        # Among hundreds of loci, a few more weak ones mask too little to justify another round.
        is_notable = len(new_snps) > thresholds.min_growth_fraction * len(ever_confirmed)
        is_notable |= not new_snps.isdisjoint(state.strong_snps)
        idle_count = 0 if is_improving or is_notable else idle_count + 1
        extra_term_count = len(state.confirmed) - len(previous.confirmed) - len(new_snps)
        has_grown = extra_term_count > thresholds.min_growth_fraction * len(previous.confirmed)
        if not is_outdated and idle_count >= (thresholds.max_idle_rounds if has_grown else 1):
            return first_scan, state, round_count, True
        snps = all_snps if is_outdated and not is_improving else shortlist
        scan, candidates = run.execute_step(partial(scan_residual, state, snps, first_scan))
    return first_scan, state, thresholds.max_rounds, False


def _build_shortlist(thresholds: SearchThresholds, scan: CalibratedScan) -> IndexArray:
    """Return the SNPs with the smallest p-values in a scan of all SNPs."""
    size = int(thresholds.shortlist_fraction * scan.p_values.size)
    return np.argsort(scan.p_values, kind="stable")[: max(size, thresholds.min_shortlist_size)]


def _scan_residual(
    edge_data: EdgeData,
    config: SearchConfig,
    state: SearchState,
    snps: IndexArray,
    first_scan: CalibratedScan | None,
    run: Run,
) -> tuple[CalibratedScan, list[Candidate]]:
    """Scan the residual of the confirmed loci, and select the candidates."""
    features = WhitenedResidual.from_residual(edge_data, state.compute_residual(edge_data)).features
    locus_count = state.confirmed.loci.snps.size
    scan, calibration = run_calibrated_scan(
        edge_data, config.fdr, features, snps, locus_count, first_scan, run
    )
    return scan, select_candidates(
        edge_data, config, state.confirmed, state.diffuse_snps, features, calibration, scan
    )


def _admit_candidates(
    edge_data: EdgeData,
    config: SearchConfig,
    state: SearchState,
    candidates: list[Candidate],
    shortlist: IndexArray,
    first_scan: CalibratedScan,
    _run: Run,
) -> SearchState:
    """Fit the candidates' terms jointly with the confirmed ones."""
    new = initialize_terms(
        edge_data, config, candidates, state.compute_residual(edge_data), state.noise
    )
    candidate_set = CandidateSet(edge_data.predictors, shortlist)
    active_set, noise, ratios = refinement.refine_active_set(
        edge_data, config, state.confirmed, new, state.noise, candidate_set
    )
    confirmed = refinement.refit_confirmed_loci(edge_data, config, active_set, noise, ratios)
    diffuse_snps = [*state.diffuse_snps, *(item.snp for item in candidates if item.is_diffuse)]
    residual = noise.compute_marginal_residual(edge_data, confirmed)
    return SearchState(
        active_set,
        confirmed,
        noise,
        np.intersect1d(
            active_set.snp[ratios > config.thresholds.strong_evidence_ratio],
            _find_marginally_strong_snps(edge_data, config, confirmed, noise, residual, first_scan),
        ),
        confirmed.snp[np.isin(confirmed.snp, diffuse_snps)],
        _compute_mean_log_variance(edge_data, residual),
    )


def _find_marginally_strong_snps(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    noise: NoiseModel,
    marginal_residual: Float64Array,
    first_scan: CalibratedScan,
) -> IndexArray:
    """Return the SNPs whose evidence is strong in the first scan, or without the factors.

    Given the factors, a term that is parallel to one of them has almost no residual variance, so
    its evidence ratio is large even for a null SNP.
    """
    standardized = marginal_residual * noise.inverse_scale
    scores = term_updates.compute_subject_scores(edge_data, active_set, noise, standardized)
    ratios = term_updates.compute_evidence_ratios(edge_data, config, active_set, scores)
    is_strong = first_scan.p_values[active_set.snp] < config.thresholds.strong_p_value
    return active_set.snp[is_strong | (ratios > config.thresholds.strong_evidence_ratio)]


def _compute_mean_log_variance(edge_data: EdgeData, residual: Float64Array) -> float:
    squares = np.einsum("ie,ie->e", residual, residual)[edge_data.is_nonconstant]
    return float(np.log(squares + 1e-300).mean())
