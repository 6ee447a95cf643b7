"""Simulation-based calibration of BLNR's sampler: simulate from the prior, and rank the truth."""

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.blnr_calibration import compute_uniformity_p_values


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=200, needs_data=False).seeds
    p_values = compute_uniformity_p_values(seeds)
    targets = {"every quantity's ranks are uniform at p > 0.001": p_values.min() > 0.001}
    report_results(p_values, targets)


if __name__ == "__main__":
    main()
