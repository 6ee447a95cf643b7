"""Selection of the SNPs that a scan admits to the model, and the initial values of their terms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float32Array, Float64Array, IndexArray
from bayesnet.genetics.operator import split_variant_blocks
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.association import CalibratedScan
from bayesnet.nrss.inference.scan.calibration import Calibration
from bayesnet.nrss.inference.scan.statistics import ScanFeatures, count_effective_carriers
from bayesnet.nrss.inference.selection.conditioning import (
    condition_on_leads,
    find_linked_pairs,
    normalize_rows,
)
from bayesnet.nrss.inference.selection.term_search import (
    DIFFUSE_CHANNELS,
    MIN_PENALIZED_CHI_SQUARE,
    TermProposal,
    propose_terms,
)
from bayesnet.nrss.inference.state import ActiveSet, NoiseModel
from bayesnet.nrss.inference.term_products import U_SIDE, compute_term_edges
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.serialization import register_serializable
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import convert_to_matrices

FOLD_COUNT = 5
MAX_FOLD_FRACTION = 0.99  # of a predictor's squared norm; such a fold contains every carrier
SEARCH_BATCH_VALUES = 1 << 18  # predictors × edges


@register_serializable
@dataclass(frozen=True)
class Candidate:
    """A SNP that passed the scan."""

    snp: int
    p_value: float
    terms: list[TermProposal]
    is_diffuse: bool  # whether eigenvectors replace its last term


def select_candidates(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    diffuse_snps: IndexArray,
    features: ScanFeatures,
    calibration: Calibration,
    scan: CalibratedScan,
) -> list[Candidate]:
    """Apply the Benjamini-Hochberg rule over loci, counting those already selected.

    Counting SNPs would let the many proxies of one true locus raise the threshold for false ones.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The terms of the selected loci.
        diffuse_snps: The SNPs that already have a diffuse effect, and can only add sparse terms.
        features: The scan features of the residual.
        calibration: The null distribution of their statistics.
        scan: The p-values on that residual.

    Returns:
        The admitted SNPs with their proposed terms, in ascending order of p-value.
    """
    leads, first_terms, term_loci = active_set.loci
    lead_x = normalize_rows(active_set.x[first_terms])
    max_term_count = config.variant.max_terms_per_snp
    is_full = np.isin(scan.variant_indices, leads[np.bincount(term_loci) >= max_term_count])
    order = np.flatnonzero(~is_full & (scan.p_values <= config.fdr))
    order = order[np.argsort(scan.p_values[order], kind="stable")]
    locus_counts = leads.size + 1 + np.arange(order.size)
    order = order[: count_rejections(edge_data, config, scan.p_values[order], locus_counts)]

    def evaluate_batch(rows: slice) -> list[Candidate]:
        snps = scan.variant_indices[order[rows]]
        x = edge_data.predictors.read_dense_block(snps).x
        # What a linked lead's terms leave unexplained would otherwise appear as a new locus.
        is_linked = find_linked_pairs(edge_data, x @ lead_x.T) & ~np.isin(snps, leads)[:, None]
        x = condition_on_leads(x, lead_x, is_linked)
        statistics = features.compute_statistics(x)
        carriers = count_effective_carriers(x)
        has_diffuse = np.isin(snps, diffuse_snps)
        statistics[np.ix_(has_diffuse, DIFFUSE_CHANNELS)] = 0
        p_values = calibration.compute_p_values(statistics, carriers)
        passing = np.flatnonzero(p_values <= config.fdr)
        scores = calibration.compute_scores(statistics[passing], carriers[passing])
        is_sum = np.isin(scores.argmax(axis=1), DIFFUSE_CHANNELS)
        proposals = propose_terms(edge_data, features, x[passing], scores)
        return [
            Candidate(
                int(snps[k]), p_values[k], terms, bool(by_sum and _is_diffuse_required(terms))
            )
            for k, terms, by_sum in zip(passing, proposals, is_sum, strict=True)
        ]

    batches = make_batch_slices(
        order.size, min(SEARCH_BATCH_VALUES // edge_data.edges.shape[1], 128)
    )
    passed = [candidate for batch in map_in_threads(evaluate_batch, batches) for candidate in batch]
    candidates = _drop_proxies(edge_data, config, sorted(passed, key=lambda item: item.p_value))
    locus_counts = leads.size + np.cumsum([item.snp not in leads for item in candidates])
    p_values = np.array([candidate.p_value for candidate in candidates])
    return candidates[: count_rejections(edge_data, config, p_values, locus_counts)]


def count_rejections(
    edge_data: EdgeData, config: SearchConfig, p_values: Float64Array, locus_counts: NDArray
) -> int:
    """Count the rejections of the Benjamini-Hochberg rule over loci.

    Args:
        edge_data: Supplies the number of tests.
        config: Supplies the false discovery rate.
        p_values: In ascending order, shape (candidate_count,).
        locus_counts: For each p-value, the number of loci if it is the last one rejected, shape
            (candidate_count,).
    """
    passing = np.flatnonzero(
        p_values <= config.fdr * locus_counts / edge_data.predictors.variant_count
    )
    return int(passing[-1]) + 1 if passing.size else 0


def initialize_terms(
    edge_data: EdgeData,
    config: SearchConfig,
    candidates: list[Candidate],
    residual: Float64Array,
    noise: NoiseModel,
) -> ActiveSet:
    """Scale each candidate's proposed terms by least squares.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        candidates: The result of `select_candidates`.
        residual: In the input's units, shape (subject_count, edge_count).
        noise: The edge scales and latent factors.

    Returns:
        The initial terms of all candidates.
    """
    standardized = residual * noise.inverse_scale
    scale = noise.effect_to_noise_scale
    snps = np.array([candidate.snp for candidate in candidates])
    block = edge_data.predictors.read_dense_block(snps)
    x = block.x.astype(np.float64)
    norms = edge_data.get_predictor_norms(block)
    variant = config.variant
    candidate_indices = []
    terms = []
    sizes = []
    for k, (candidate, slopes) in enumerate(zip(candidates, x @ standardized, strict=True)):
        proposals = candidate.terms
        remainder = slopes.copy()
        if not variant.has_rank_two_terms:  # u u' cannot lower a clique
            proposals = [_make_clique(np.linalg.eigh(convert_to_matrices(slopes))[1][:, -1])]
        elif candidate.is_diffuse:
            for term in proposals[:-1]:
                _fit_term(term, remainder, scale)
            vectors = _select_eigenvectors(
                x[k], standardized, slopes - remainder, variant.max_terms_per_snp
            )
            proposals = [*proposals[:-1], *map(_make_clique, vectors)]
            remainder = slopes.copy()
        candidate_indices += [k] * len(proposals)
        terms += proposals
        sizes += [_fit_term(term, remainder, scale) / norms[k] for term in proposals]

    u = np.array([term.u for term in terms], np.float64) * np.sqrt(np.abs(sizes))[:, None]
    side = np.array([term.side for term in terms])
    is_negated = variant.has_signed_terms & (np.array(sizes) <= 0)
    return ActiveSet(
        snp=snps[candidate_indices],
        x=(x * norms[:, None])[candidate_indices],
        sign=np.where(is_negated, -1.0, 1.0),
        u=balance_sides(u, side),
        side=side,
        support=u != 0 if variant.selects_nodes else np.ones(u.shape, bool),
        is_fixed_support=np.array([term.is_fixed_support for term in terms]),
    )


def balance_sides(u: Float64Array, side: NDArray) -> Float64Array:
    """Rescale each term's two vectors to equal L1 norms, which minimizes their lasso penalty.

    `u`, `side` and the result have shape (term_count, node_count).
    """
    u_norms, v_norms = (np.sum(np.abs(u) * (side == k), axis=1) for k in (U_SIDE, -U_SIDE))
    ratios = np.divide(v_norms, u_norms, out=np.ones(len(u)), where=u_norms * v_norms > 0)
    return u * ratios[:, None] ** (side / 2)


def _is_diffuse_required(terms: list[TermProposal]) -> bool:
    return terms[-1].is_dense or terms[-1].penalized_chi_square <= MIN_PENALIZED_CHI_SQUARE


def _make_clique(u: NDArray) -> TermProposal:
    return TermProposal(
        u, np.zeros(u.size, np.int8), is_fixed_support=False, penalized_chi_square=np.nan
    )


def _fit_term(term: TermProposal, slopes: Float64Array, scale: Float64Array) -> float:
    """Return the term's least squares coefficient, and subtract its fit from `slopes`."""
    pattern = compute_term_edges(term.u, term.side) * scale
    coefficient = pattern @ slopes / (pattern @ pattern + 1e-300)
    slopes -= coefficient * pattern
    return float(coefficient)


def _drop_proxies(
    edge_data: EdgeData, config: SearchConfig, candidates: list[Candidate]
) -> list[Candidate]:
    """Drop a candidate that may only reflect a better one. If not, a later scan finds it."""
    retained: list[Candidate] = []
    retained_x = np.zeros((0, edge_data.subject_count), np.float32)
    retained_u = np.zeros((0, edge_data.node_count), np.float32)

    def find_proxies(correlation: Float32Array, cosine: Float32Array) -> BoolArray:
        is_correlated = correlation**2 > 2 / edge_data.degrees_of_freedom
        has_same_pattern = is_correlated & (np.abs(cosine) > config.thresholds.same_pattern_cosine)
        return find_linked_pairs(edge_data, correlation) | has_same_pattern

    for indices in split_variant_blocks(np.arange(len(candidates))):
        batch = [candidates[k] for k in indices]
        x = edge_data.predictors.read_dense_block(
            np.array([candidate.snp for candidate in batch])
        ).x
        u = np.array([candidate.terms[0].u for candidate in batch])
        keep_mask = ~find_proxies(x @ retained_x.T, u @ retained_u.T).any(axis=1)
        is_proxy = find_proxies(x @ x.T, u @ u.T)
        for k in range(len(batch)):
            keep_mask[k + 1 :] &= ~(keep_mask[k] & is_proxy[k, k + 1 :])
        retained += [batch[k] for k in np.flatnonzero(keep_mask)]
        retained_x = np.vstack([retained_x, x[keep_mask]])
        retained_u = np.vstack([retained_u, u[keep_mask]])
    return retained


def _select_eigenvectors(
    x: Float64Array, standardized: Float64Array, explained: Float64Array, max_count: int
) -> Float64Array:
    """Return as many leading eigenvectors of the slopes as predict held-out subjects, at least 1.

    `explained` is the part of the slopes `x @ standardized` that sparse terms describe.
    """
    slopes = convert_to_matrices(x @ standardized - explained)
    improvements = np.zeros(min(max_count, len(slopes) // 2))
    for fold in range(FOLD_COUNT):
        fold_x = x[fold::FOLD_COUNT]
        fraction = fold_x @ fold_x
        if fraction > MAX_FOLD_FRACTION:
            continue
        held_out = convert_to_matrices(
            fold_x @ standardized[fold::FOLD_COUNT] - fraction * explained
        )
        u = _compute_leading_eigenvectors(slopes - held_out, improvements.size)
        train, test = (np.sum(u @ matrix * u, axis=1) for matrix in (slopes - held_out, held_out))
        # Coefficients are fitted off the diagonal; eigenvalues would spend terms on zeroing it.
        gram = np.eye(improvements.size) * (1 + 1e-9) - u**2 @ u.T**2
        for k in range(1, improvements.size + 1):
            coefficients = np.linalg.solve(gram[:k, :k], train[:k]) / (1 - fraction)
            improvements[k - 1] += coefficients @ (
                2 * test[:k] - fraction * gram[:k, :k] @ coefficients
            )
    return _compute_leading_eigenvectors(slopes, int(improvements.argmax()) + 1)


def _compute_leading_eigenvectors(matrix: Float64Array, count: int) -> Float64Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors.T[np.argsort(-np.abs(values))[:count]]
