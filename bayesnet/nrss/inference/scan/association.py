"""The scan: every predictor tested on its own against one residual."""

from dataclasses import dataclass

import numpy as np

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.genetics.association import run_scan
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.calibration import Calibration
from bayesnet.nrss.inference.scan.permutation_null import (
    MAX_NULL_COUNT,
    MIN_NULL_COUNT,
    PermutationNull,
)
from bayesnet.nrss.inference.scan.statistics import (
    ScanFeatures,
    WhitenedResidual,
)
from bayesnet.runtime.context import Run
from bayesnet.runtime.serialization import register_serializable


@register_serializable
@dataclass(frozen=True)
class CalibratedScan:
    """The p-value and call statistics of each scanned predictor."""

    variant_indices: IndexArray
    p_values: Float64Array
    mean_dosages: Float64Array
    call_counts: IndexArray
    carriers: Float64Array


def scan_all_predictors(edge_data: EdgeData, fdr: float, run: Run) -> CalibratedScan:
    """Test every predictor against the edges, with measured tail probabilities.

    Args:
        edge_data: The edges and predictors, in canonical order.
        fdr: The false discovery rate, which sets the size of the null.
        run: Supplies the random streams and the workers.
    """
    features = WhitenedResidual.from_residual(edge_data, edge_data.edges).features
    return run_calibrated_scan(
        edge_data, fdr, features, np.arange(edge_data.predictors.variant_count), 0, None, run
    )[0]


def run_calibrated_scan(
    edge_data: EdgeData,
    fdr: float,
    features: ScanFeatures,
    variant_indices: IndexArray,
    locus_count: int,
    first_scan: CalibratedScan | None,
    run: Run,
) -> tuple[CalibratedScan, Calibration]:
    """Test some predictors against the residual of `features`.

    Args:
        edge_data: The edges and predictors, in canonical order.
        fdr: The false discovery rate, which sets the size of the null.
        features: The scan features of the residual.
        variant_indices: The predictors to test.
        locus_count: The loci selected so far. More loci give a higher threshold and a smaller null.
        first_scan: The scan of all predictors, or None if this is it. Only the first scan is
            reported, so later scans have a smaller null and no measured tails.
        run: Supplies the random streams and the workers.

    Returns:
        The p-values, and the calibration that produced them.
    """
    label = f"Testing {variant_indices.size:,} predictors"
    scan = run_scan(features, edge_data.predictors, run, label, variant_indices)
    statistics = scan.statistics["channels"]
    carriers = scan.statistics["carriers"]
    all_carriers = carriers if first_scan is None else first_scan.carriers
    null_count = compute_null_count(edge_data, fdr, locus_count)
    if first_scan is not None:
        null_count //= 2
    calibration = Calibration(
        PermutationNull.from_carriers(edge_data, all_carriers, run), features, null_count, run
    )
    p_values = calibration.compute_p_values(statistics, carriers, None if first_scan else run)
    result = CalibratedScan(
        variant_indices, p_values, scan.mean_dosages, scan.call_counts, carriers
    )
    return result, calibration


def compute_null_count(edge_data: EdgeData, fdr: float, locus_count: int) -> int:
    """Return the number of direct nulls that suits the p-value threshold of one more locus.

    Args:
        edge_data: Supplies the number of tests.
        fdr: The false discovery rate.
        locus_count: The number of loci selected so far.
    """
    threshold = fdr * (locus_count + 1) / edge_data.predictors.variant_count
    return int(np.clip(0.1 / threshold, MIN_NULL_COUNT, MAX_NULL_COUNT))
