"""Fine mapping: the credible set of candidate causal SNPs for each locus."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.genetics.operator import split_variant_blocks
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.selection.conditioning import normalize_rows
from bayesnet.nrss.inference.state import ActiveSet
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads

COVERAGE = 0.95
NEGLIGIBLE_LOG_RATIO = 14.0  # of the lead's weight to that of a SNP that is not a candidate
TIE_TOLERANCE = 1e-3  # log weights this close are those of identical SNPs, up to rounding
MIN_LINKED_R2 = 0.3  # with the lead; a less correlated SNP could not explain its effect
REGION_SIZE = 500_000  # base pairs between two leads of a region, and on each side of a locus plot
PURITY_SAMPLE_SIZE = 200
PLOTTED_LOCUS_COUNT = 50
LEAD_BATCH_SIZE = 16


def compute_credible_sets(
    edge_data: EdgeData,
    active_set: ActiveSet,
    scores: Float64Array,
    residual: Float64Array,
    run: Run,
) -> tuple[Float64Array, IndexArray]:
    """Fine-map each locus, conditional on its having an effect.

    A SNP's weight is (1 - r²)^(-N/2), with r its correlation with the subjects' scores on the
    lead's sub-network. Relatives lower N.

    Args:
        edge_data: The edges and predictors, in canonical order.
        active_set: The terms of all loci.
        scores: The subject scores, shape (term_count, subject_count).
        residual: Shape (subject_count, edge_count).
        run: Supplies the workers.

    Returns:
        Each SNP's inclusion probability, and the index of the lead of its 95% set or -1 outside any
        set. Both have shape (snp_count,).
    """
    snp_count = edge_data.predictors.variant_count
    leads = active_set.loci.snps
    if not leads.size:
        return np.zeros(snp_count), np.full(snp_count, -1)
    snps, loci, log_weights = _weigh_candidates(edge_data, active_set, scores, residual, run)
    exclusion_probabilities = np.ones(snp_count)
    lead_indices = np.full(snp_count, -1)
    best_probabilities = np.zeros(snp_count)  # a SNP in several sets belongs to the most probable
    for locus, lead in enumerate(leads):
        rows = np.flatnonzero(loci == locus)
        rows = rows[np.argsort(-log_weights[rows], kind="stable")]
        probabilities = np.exp(log_weights[rows] - log_weights[rows[0]])
        probabilities /= probabilities.sum()
        exclusion_probabilities[snps[rows]] *= 1 - probabilities
        last = rows[np.searchsorted(np.cumsum(probabilities), COVERAGE)]
        is_member = log_weights[rows] >= log_weights[last] - TIE_TOLERANCE
        is_member &= probabilities > best_probabilities[snps[rows]]
        members = snps[rows[is_member]]
        lead_indices[members] = lead
        best_probabilities[members] = probabilities[is_member]
    lead_indices[leads] = leads
    return 1 - exclusion_probabilities, lead_indices


def _weigh_candidates(
    edge_data: EdgeData,
    active_set: ActiveSet,
    scores: Float64Array,
    residual: Float64Array,
    run: Run,
) -> tuple[IndexArray, IndexArray, Float64Array]:
    """Return the SNP, the locus and the log weight of each pair whose weight is not negligible."""
    predictors = edge_data.predictors
    leads, first_terms, term_loci = active_set.loci
    directions = np.zeros((leads.size, edge_data.subject_count))
    np.add.at(directions, term_loci, scores)
    directions = normalize_rows(directions)
    inflation = edge_data.relatedness.compute_inflation_by_variant(
        active_set.x[first_terms], residual
    )
    sample_sizes = edge_data.degrees_of_freedom / inflation.clip(1)

    def compute_log_weights(r: Float64Array, loci: IndexArray | slice) -> Float64Array:
        return -sample_sizes[loci] / 2 * np.log((1 - r**2).clip(1e-6))

    lead_x = normalize_rows(active_set.x[first_terms])
    lead_weights = compute_log_weights(np.sum(directions * lead_x, axis=1), slice(None))
    # The node weights were fitted to the lead. Refitting k of them to a SNP whose correlation with
    # the lead is rho would raise that SNP's log weight by (1 - rho²)(k - 1) / 2 on average.
    weight_counts = np.bincount(term_loci, np.count_nonzero(active_set.u, axis=1))
    refit_corrections = np.minimum(weight_counts - 1, lead_weights) / 2
    min_weights = (lead_weights - NEGLIGIBLE_LOG_RATIO).clip(0)
    min_r = np.sqrt(-np.expm1(-2 * min_weights / sample_sizes)).astype(np.float32) - 1e-5
    screening_directions = directions.T.astype(np.float32)

    def weigh_block(snps: IndexArray) -> tuple[IndexArray, IndexArray, Float64Array]:
        block = predictors.read_dense_block(snps)
        is_candidate = np.abs(block.multiply_matrix(screening_directions)) >= min_r
        rows, loci = np.nonzero(is_candidate & (block.norms > 0)[:, None])
        exact_x = normalize_rows(block.x[rows].astype(np.float64))
        r, lead_r = (np.sum(exact_x * other[loci], axis=1) for other in (directions, lead_x))
        corrections = (lead_r**2 > MIN_LINKED_R2) * (1 - lead_r**2) * refit_corrections[loci]
        return snps[rows], loci, compute_log_weights(r, loci) + corrections

    blocks = run.map_tasks(
        weigh_block, split_variant_blocks(np.arange(predictors.variant_count)), "Credible sets"
    )
    snps, loci, log_weights = map(np.concatenate, zip(*blocks, strict=True))
    return snps, loci, log_weights


def compute_linkage(
    edge_data: EdgeData, snps: pd.DataFrame, lead_indices: IndexArray
) -> pd.DataFrame:
    """Compute the correlation of each lead with the SNPs of its credible set.

    The strongest leads also get a row for each SNP within `REGION_SIZE`. Covariates are projected
    out.

    Args:
        edge_data: The edges and predictors, in canonical order.
        snps: The SNP table, with `selected`, `p_value`, `chromosome` and `position`.
        lead_indices: The second result of `compute_credible_sets`.

    Returns:
        One row per `lead` and SNP `row`, with their correlation `r` and the set's `purity`.
    """
    leads = np.flatnonzero(snps["selected"])
    plotted_leads = set(
        leads[np.argsort(snps["p_value"].to_numpy()[leads], kind="stable")][:PLOTTED_LOCUS_COUNT]
    )
    chromosome = pd.factorize(snps["chromosome"])[0]
    position = snps["position"].to_numpy(float, na_value=np.nan)
    predictors = edge_data.predictors
    set_members = np.flatnonzero(lead_indices >= 0)

    def correlate_batch(batch: slice) -> NDArray:
        """Read the sets of several leads together, since each read has a fixed cost."""
        members = [set_members[lead_indices[set_members] == lead] for lead in leads[batch]]
        samples = [snps[:: math.ceil(snps.size / PURITY_SAMPLE_SIZE)] for snps in members]
        sampled = np.union1d(leads[batch], np.concatenate(samples))
        sampled_x = predictors.read_dense_block(sampled).x
        columns = []
        for lead, rows, sample in zip(leads[batch], members, samples, strict=True):
            x = sampled_x[np.searchsorted(sampled, np.r_[lead, sample])]
            if lead in plotted_leads:
                is_near = np.abs(position - position[lead]) <= REGION_SIZE
                rows = np.union1d(rows, np.flatnonzero(is_near & (chromosome == chromosome[lead])))
            r = x[1:] @ x[0] if rows.size == sample.size else predictors.multiply_matrix(rows, x[0])
            purity = min(np.abs(x @ x.T).min(), 1)
            columns.append(np.broadcast_arrays(lead, rows, r.clip(-1, 1), purity))
        return np.hstack(columns)

    batches = make_batch_slices(leads.size, LEAD_BATCH_SIZE)
    pairs = np.hstack([np.empty((4, 0)), *map_in_threads(correlate_batch, batches)])
    return pd.DataFrame(pairs.T, columns=["lead", "row", "r", "purity"]).astype(
        {"lead": int, "row": int}
    )


def find_regions(leads: pd.DataFrame) -> pd.Series:
    """Group leads into regions: chains of leads at most `REGION_SIZE` apart.

    Args:
        leads: The `chromosome` and `position` of each lead, in ascending order of p-value.

    Returns:
        For each lead, the name of the strongest lead of its region.
    """
    ordered = leads.assign(rank=range(len(leads))).sort_values(["chromosome", "position"])
    is_near_previous = (
        ordered.groupby("chromosome", dropna=False)["position"].diff().astype(float) <= REGION_SIZE
    )
    strongest = ordered["rank"].groupby((~is_near_previous).cumsum()).transform("min")[leads.index]
    return pd.Series(leads.index[strongest.to_numpy(int)], leads.index, name="region")
