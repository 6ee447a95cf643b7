"""The 16 scenarios of the NRSS paper's Simulation 1, on real genotypes, against its Table 2."""

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes
from tests.support.experiments.nrss_simulation1 import (
    PUBLISHED_RESULTS,
    SCENARIO_PARAMETERS,
    run_replicate,
)


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=5)
    genotypes = load_european_genotypes(options.data)
    run_replicate(genotypes, options.seed)  # compiles, or loads the compiled kernels
    rows = []
    for values in PUBLISHED_RESULTS.index:
        scenario = dict(zip(SCENARIO_PARAMETERS, values, strict=True))
        rows.append(
            pd.DataFrame(
                [run_replicate(genotypes, seed, **scenario) for seed in options.seeds]
            ).mean()
        )
    results = pd.DataFrame(rows, PUBLISHED_RESULTS.index)
    seconds = results.loc[1, "seconds"].groupby("n_nodes").max()
    targets = {
        "coefficient MSE at most half of the paper's": (
            results.mse_x1000 <= PUBLISHED_RESULTS.mse_x1000 / 2
        ).all(),
        "MSPE below the paper's": (results.mspe < PUBLISHED_RESULTS.mspe).all(),
        "AUC_B within 0.01 of the paper's, or above": (
            results.auc_b >= PUBLISHED_RESULTS.auc_b - 0.01
        ).all(),
        "AUC_snp within 0.01 of the paper's, or above": (
            results.auc_snp >= PUBLISHED_RESULTS.auc_snp - 0.01
        ).all(),
        "a rank-one fit in 0.8 s at 20 nodes, and 5 s at 70": seconds[20] <= 0.8
        and seconds[70] <= 5,
    }
    report_results(results.join(PUBLISHED_RESULTS.add_prefix("paper_")), targets)


if __name__ == "__main__":
    main()
