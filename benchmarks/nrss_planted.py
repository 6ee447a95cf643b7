"""Ten 10-node cliques of either sign, at 4 standard errors per edge, in real connectomes."""

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes, load_hcp_connectomes
from tests.support.experiments.nrss_planted import run_replicate


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=20)
    scans = load_hcp_connectomes(options.data)
    rows = {}
    for panel in ("eur503_chr2_thinned", "eur378_chr22"):
        genotypes = load_european_genotypes(options.data, panel)
        rows[panel] = pd.DataFrame(
            [run_replicate(scans, genotypes, s) for s in options.seeds]
        ).mean()
    table = pd.DataFrame(rows).T
    targets = {
        "at least 9 found": (table["found"] >= 9).all(),
        "false discovery rate of loci at most 0.1": (table["false share"] <= 0.1).all(),
        "effect maps correlate at least 0.9 with the truth": (
            table["map correlation"] >= 0.9
        ).all(),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
