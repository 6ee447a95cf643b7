"""The test of each locus: its lead SNP, given the other loci."""

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.association import CalibratedScan, compute_null_count
from bayesnet.nrss.inference.scan.calibration import Calibration
from bayesnet.nrss.inference.scan.permutation_null import PermutationNull
from bayesnet.nrss.inference.scan.statistics import WhitenedResidual, count_effective_carriers
from bayesnet.nrss.inference.selection.conditioning import (
    MAX_JOINT_LEAD_FRACTION,
    condition_on_leads,
    find_linked_pairs,
    normalize_rows,
)
from bayesnet.nrss.inference.state import ActiveSet, NoiseModel
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads

BATCH_SIZE = 128  # loci
MIN_DISTINCT_SUBJECTS = 3  # with fewer, the number of permutations limits the p-value


def compute_locus_p_values(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    strong_snps: IndexArray,
    noise: NoiseModel,
    first_scan: CalibratedScan,
    run: Run,
) -> Float64Array:
    """Test each lead with the strong loci subtracted, and other stronger leads projected out.

    Any locus near the threshold stays in the residual, so it has an ordinary permutation test. A
    strong locus has its fitted effect added back to its scores.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: Supplies the false discovery rate, which sets the size of the null.
        active_set: The terms of all loci.
        strong_snps: The leads whose evidence is far above the threshold.
        noise: The units of `active_set`.
        first_scan: Supplies the p-value of a lead that has nothing to be conditioned on.
        run: Supplies the random streams and the workers.

    Returns:
        A p-value for each of `active_set.loci.snps`.
    """
    leads, first_terms, _ = active_set.loci
    lead_x = active_set.x[first_terms]
    is_strong = np.isin(leads, strong_snps)
    effects = active_set.compute_locus_effects()
    strengths = np.sum((effects * noise.effect_to_noise_scale) ** 2, axis=1)
    ranks = np.argsort(np.lexsort((-strengths, first_scan.p_values[leads], ~is_strong)))
    x = normalize_rows(lead_x)
    is_conditioned_on = find_linked_pairs(edge_data, x @ x.T)
    if np.sum(~is_strong) <= MAX_JOINT_LEAD_FRACTION * edge_data.degrees_of_freedom:
        is_conditioned_on |= ~is_strong
    is_conditioned_on &= ranks < ranks[:, None]
    is_marginal = ~is_conditioned_on.any(axis=1) & (is_strong.sum() == is_strong)
    p_values = first_scan.p_values[leads]
    tested = np.flatnonzero(~is_marginal)
    if not tested.size:
        return p_values

    conditional_x = condition_on_leads(x, x, is_conditioned_on)
    # Predictors that differ in almost no subject are distinguished by their terms alone.
    is_collinear = is_strong & ~(count_effective_carriers(conditional_x) >= MIN_DISTINCT_SUBJECTS)
    conditional_x[is_collinear] = x[is_collinear]
    effects *= np.sum(conditional_x * lead_x, axis=1, keepdims=True) * noise.effect_scale
    effects[~is_strong] = 0
    residual = noise.compute_marginal_residual(
        edge_data, active_set[np.isin(active_set.snp, strong_snps)]
    )
    whitened = WhitenedResidual.from_residual(edge_data, residual)
    del residual
    tested_x = conditional_x[tested].astype(np.float32)
    carriers = count_effective_carriers(tested_x)

    def score_batch(rows: slice) -> np.ndarray:
        return whitened.compute_statistics_with_effects(
            tested_x[rows], carriers[rows], effects[tested[rows]]
        )

    statistics = np.vstack(
        [*map_in_threads(score_batch, make_batch_slices(tested.size, BATCH_SIZE))]
    )
    null = PermutationNull.from_carriers(edge_data, first_scan.carriers, run)
    null_count = compute_null_count(edge_data, config.fdr, leads.size - 1)
    calibration = Calibration(null, whitened.features, null_count, run)
    p_values[tested] = np.nan_to_num(calibration.compute_p_values(statistics, carriers, run), nan=1)
    return p_values
