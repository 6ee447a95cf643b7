"""Null comparisons of two groups that differ in variance, and the effect of one faulty scan."""

from functools import partial

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.nrss_variances import FAULTY_SCAN_FACTORS, measure_rejection_rate
from tests.support.injection import DATASETS

# By case: the fraction of the runs that it gets.
NULL_CASES = {
    "all edges": 1,
    "all edges, symmetric": 0.5,
    "the edges of 10 nodes, symmetric": 0.5,
    "a random half of the edges, symmetric": 0.5,
    "one scan × 1000": 0.5,
}


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=400)
    measure = partial(measure_rejection_rate, options.data)
    seeds = options.seeds
    null_rates = {
        (DATASETS[0], case): measure(DATASETS[0], case, 0, seeds[: int(fraction * len(seeds))])
        for case, fraction in NULL_CASES.items()
    }
    null_rates[DATASETS[1], "all edges"] = measure(DATASETS[1], "all edges", 0, seeds)
    power = {
        (DATASETS[0], case): measure(DATASETS[0], case, 2, seeds[: len(seeds) // 5])
        for case in ("nothing", *FAULTY_SCAN_FACTORS)
    }
    rates = {"null": pd.Series(null_rates), "clique at 2 standard errors": pd.Series(power)}
    table = pd.concat(rates, names=["truth", "dataset", "scaled"]).to_frame("p below 0.05")
    targets = {
        "at most 8% of null comparisons have p below 0.05": max(null_rates.values()) <= 0.08,
        "one scan in other units costs at most 0.1 of power": (
            min(power.values()) >= power[DATASETS[0], "nothing"] - 0.1
        ),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
