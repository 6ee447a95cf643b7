"""False selections when real connectomes are randomly paired with real genotypes."""

import numpy as np
import pandas as pd

import bayesnet as bn
from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes, load_hcp_connectomes
from tests.support.experiments.nrss_null import summarize_null_runs


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=100)
    scans = load_hcp_connectomes(options.data)
    thinned = load_european_genotypes(options.data)
    mice = bn.read_connectomes(
        options.data / "mouse_strains" / "connectomes.npz", transform="log1p"
    )
    cases = {
        "HCP, thinned chromosome 2": (scans, thinned),
        "HCP, dense chromosome 22": (scans, load_european_genotypes(options.data, "eur378_chr22")),
        "32 mice, every 4th node": (bn.Connectomes(mice.to_numpy()[:, ::4, ::4]), thinned),
    }
    table = pd.DataFrame(
        {name: summarize_null_runs(*case, options.seeds) for name, case in cases.items()}
    ).T
    ratios = table[["O/E 0.01", "O/E 0.001"]].to_numpy()
    targets = {
        "at most 10% of runs select anything": (table.selecting <= 0.1 * table.runs).all(),
        "observed/expected within 0.7 to 1.3 at 0.01 and 0.001": np.all(abs(ratios - 1) <= 0.3),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
