"""Coverage and run time of the posterior intervals of cliques injected into real scans."""

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.nrss_intervals import evaluate_study


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=20)
    runs = {
        family: pd.DataFrame([evaluate_study(options.data, family, seed) for seed in options.seeds])
        for family in ("gaussian", "binomial")
    }
    table = pd.DataFrame({family: family_runs.mean() for family, family_runs in runs.items()})
    table.loc["slowest"] = [family_runs["seconds"].max() for family_runs in runs.values()]
    targets = {
        "Gaussian edge intervals cover 90%": table["gaussian"]["edges covered"] >= 0.9,
        "ten effects take at most 30 s": table["gaussian"]["slowest"] <= 30,
        "90% of the binary cliques are found": table["binomial"]["planted SNPs found"] >= 0.9,
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
