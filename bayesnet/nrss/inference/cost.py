"""Time and memory estimates of a scan and a fit, calibrated by benchmarks/nrss_scale.py."""

from bayesnet.core.sampling import Sampling
from bayesnet.data.cohort.cross_sectional import CrossSectionalCohort
from bayesnet.genetics.operator import BLOCK_SIZE
from bayesnet.genetics.panel import MAX_PANEL_SIZE, MIN_PANEL_SIZE
from bayesnet.nrss.inference.scan.permutation_null import MAX_NULL_COUNT
from bayesnet.runtime.cost import BYTES_PER_VARIANT, FLOPS_PER_CORE, Cost
from bayesnet.runtime.memmap import get_resident_bytes

EDGE_ARRAY_COPIES = 4  # of subjects × edges in float64, at peak memory use


def estimate_scan_cost(cohort: CrossSectionalCohort, family: str) -> Cost:
    """Estimate the cost of a scan of `cohort` under the likelihood `family`.

    It includes the inference of relatives and ancestry, and the permutation null.
    """
    n, p, e = _get_dimensions(cohort)
    gram_size = min(n, e)
    panel_size = min(p, MAX_PANEL_SIZE) * (p >= MIN_PANEL_SIZE)
    seconds_per_snp = (2 * n * e + min(n, e) ** 2) / FLOPS_PER_CORE + 1.5e-8 * n + 7e-9 * e
    serial_seconds = (
        8e-11 * gram_size**3 + 5e-8 * n * e * (1 if family == "gaussian" else 20) + 4e-6 * p
    )
    parallel_seconds = (
        p + min(2 * p + 4096, MAX_NULL_COUNT)
    ) * seconds_per_snp + 4 * n * e * gram_size / FLOPS_PER_CORE
    parallel_seconds += n * panel_size * (5e-8 + 2e-12 * n)
    copy_count = EDGE_ARRAY_COPIES if family == "gaussian" else 2 * EDGE_ARRAY_COPIES
    working_bytes = (
        max(8 * copy_count * n * e + 12 * gram_size**2, 7 * n * panel_size) + BYTES_PER_VARIANT * p
    )
    resident_bytes = get_resident_bytes(cohort.connectomes.edges) + BYTES_PER_VARIANT * p
    block_bytes = BLOCK_SIZE * (16 * n + 10 * e)
    return Cost(serial_seconds, parallel_seconds, resident_bytes, working_bytes, block_bytes)


def estimate_fit_cost(
    cohort: CrossSectionalCohort, family: str, method: str, sampling: Sampling
) -> Cost:
    """Estimate the cost of a fit whose search takes two rounds.

    With hundreds of loci, a fit takes several times as long.

    Args:
        cohort: The analyzed subjects and their data.
        family: The likelihood family of the edges.
        method: "map" or "posterior".
        sampling: The numbers of chains and draws.
    """
    scan_cost = estimate_scan_cost(cohort, family)
    n, p, e = _get_dimensions(cohort)
    draw_count = sampling.total_draw_count * (method == "posterior")
    serial_seconds = scan_cost.serial_seconds + 3.2e-10 * min(n, e) ** 3 + 4e-7 * n * e
    parallel_seconds = 1.15 * scan_cost.parallel_seconds + 4e-8 * n * p + 2e-3 * draw_count
    return Cost(
        serial_seconds,
        parallel_seconds,
        scan_cost.resident_bytes,
        scan_cost.working_bytes + 12 * n * draw_count,
        scan_cost.bytes_per_core,
    )


def _get_dimensions(cohort: CrossSectionalCohort) -> tuple[int, int, int]:
    """Return the numbers of subjects, SNPs and edges."""
    return len(cohort.ids), len(cohort.genotypes.variants), cohort.connectomes.edges.shape[1]
