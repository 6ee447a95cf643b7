"""Calibration of the smallest p-values among millions of null SNPs."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import parse_arguments, print_table, report_results
from tests.support.experiments.nrss_tails import measure_ratios
from tests.support.injection import DATASETS, build_group_model, draw_effect, read_log_edges

CASES = (*DATASETS, "32 subjects", "rare alleles", "twins")


def measure_seed_variability(
    data_directory: Path, shape: str, size: float, seed: int
) -> tuple[float, float]:
    """Return the median p-value of one study over 6 seeds, and the geometric SD among them."""
    rng = np.random.default_rng(seed)
    edges = read_log_edges(data_directory, DATASETS[0])
    group = rng.permutation(len(edges)) % 2
    model = build_group_model(
        edges + np.outer(group, draw_effect(edges, group, shape, size, rng)), group
    )
    p_values = [model.scan(scan_seed, quiet=True)["p_value"].iloc[0] for scan_seed in range(6)]
    return float(np.median(p_values)), float(np.exp(np.log(p_values).std(ddof=1)))


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=30)
    table = pd.DataFrame(
        {case: measure_ratios(options.data, case, options.seeds) for case in CASES}
    ).T
    effects = {"clique": 2.6, "hub": 2.4, "diffuse": 0.5}
    variability = {
        shape: measure_seed_variability(options.data, shape, size, options.seed)
        for shape, size in effects.items()
    }
    print_table(pd.DataFrame(variability, ["median p", "geometric SD over seeds"]).T)
    unmodified = table.loc[list(DATASETS)]
    targets = {
        "O/E is 0.8 to 1.25 at 1e-4": unmodified["O/E 0.0001"].between(0.8, 1.25).all(),
        "O/E is 0.65 to 1.5 at 1e-5": unmodified["O/E 1e-05"].between(0.65, 1.5).all(),
        "neither is above its range with 32 subjects, rare alleles or twins": (
            table["O/E 0.0001"].max() <= 1.25 and table["O/E 1e-05"].max() <= 1.5
        ),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
