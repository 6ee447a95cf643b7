"""Time and memory estimates, fitted to timings at 1,000 to 40,000 subjects."""

import numpy as np

from bayesnet.blnr.design.blocks import Partition
from bayesnet.blnr.inference.partition.block_count import PartitionRequest
from bayesnet.blnr.inference.score_test import NULL_BLOCK_COUNT
from bayesnet.core.sampling import Sampling
from bayesnet.data.cohort.longitudinal import LongitudinalCohort
from bayesnet.genetics.operator import BLOCK_SIZE
from bayesnet.runtime.cost import BYTES_PER_VARIANT, FLOPS_PER_CORE, Cost
from bayesnet.runtime.memmap import get_resident_bytes


def estimate_fit_cost(
    cohort: LongitudinalCohort, request: PartitionRequest, sampling: Sampling | None
) -> Cost:
    """Estimate the time and memory of a fit.

    Args:
        cohort: The analyzed scans.
        request: The given partition, or how to search for one.
        sampling: The MCMC settings, or None for a fit at the mode.
    """
    pair_count, search_count = _count_pairs_and_searches(request)
    edges = cohort.connectomes.edges
    scan_count = cohort.scan_rows.size
    weight_count, mean_count = scan_count * edges.shape[1], scan_count * pair_count
    draw_count = sampling.total_draw_count if sampling else 0
    seconds_per_search = 1 + 3.5e-8 * weight_count
    working_bytes = 350 * mean_count + draw_count * (5e4 + 5 * len(cohort.ids))
    if search_count > 1:  # the criteria of each block count
        seconds_per_search += 4e-5 * mean_count
        working_bytes += 2e8
    serial_seconds = 2e-8 * weight_count + 1e-5 * mean_count
    parallel_seconds = search_count * seconds_per_search + draw_count * (1e-3 + 9e-8 * mean_count)
    return Cost(serial_seconds, parallel_seconds, get_resident_bytes(edges), working_bytes)


def estimate_scan_cost(
    cohort: LongitudinalCohort, request: PartitionRequest, variant_count: int
) -> Cost:
    """Estimate the cost of the null model's fit, and a pass over the real and permuted variants.

    Args:
        cohort: The analyzed scans.
        request: The given partition, or how to search for one.
        variant_count: Number of variants to test.
    """
    fit_cost = estimate_fit_cost(cohort, request, None)
    pair_count, _ = _count_pairs_and_searches(request)
    subject_count = len(cohort.ids)
    seconds_per_variant = (
        subject_count * (1.2e-8 + 6 * pair_count / FLOPS_PER_CORE) + 1e-7 * pair_count
    )
    seconds = (
        fit_cost.parallel_seconds
        + (variant_count + NULL_BLOCK_COUNT * BLOCK_SIZE) * seconds_per_variant
    )
    resident_bytes = fit_cost.resident_bytes + 2 * BYTES_PER_VARIANT * variant_count
    return Cost(
        fit_cost.serial_seconds,
        seconds,
        resident_bytes,
        fit_cost.working_bytes,
        16 * BLOCK_SIZE * subject_count,
    )


def _count_pairs_and_searches(request: PartitionRequest) -> tuple[int, int]:
    """Return the expected number of block pairs, and the number of block counts to search."""
    if isinstance(request, Partition):
        block_count, search_count = request.block_count, 0
    elif isinstance(request, int):
        block_count, search_count = request, 1
    else:
        block_count, search_count = int(np.median(request.candidates)), len(request.candidates)
    return block_count * (block_count + 1) // 2, search_count
