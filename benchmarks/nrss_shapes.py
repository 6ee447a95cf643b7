"""Accuracy of NRSS's edges, direction, shape label and intervals, for each effect shape."""

import pandas as pd

from benchmarks.common import parse_arguments, print_table, report_results
from tests.support.experiments.nrss_shapes import SHAPES, TARGET_SHAPES, run_cases, summarize_runs


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=9)
    strong, borderline = (
        run_cases(options.data, list(SHAPES), is_strong, options.seeds)
        for is_strong in (True, False)
    )
    by_dataset = strong.groupby(["shape", "dataset"], sort=False).apply(summarize_runs)
    description = by_dataset.loc[
        list(SHAPES), ["selected", "false edges", "sensitivity", "reversed", "named"]
    ]
    coverage = pd.concat(
        {
            label: runs.groupby("shape", sort=False).apply(summarize_runs)
            for label, runs in (("strong", strong), ("borderline", borderline))
        },
        names=["size"],
    )[["selected", "edges covered", "nodes covered", "mean covered"]]
    print_table(description)
    targeted = description.loc[TARGET_SHAPES]
    targets = {
        "hubs, blocks and cliques: at most 0.1 of the listed edges are false": (
            targeted["false edges"].max() <= 0.1
        ),
        "and the sensitivity is at least 0.8": targeted["sensitivity"].min() >= 0.8,
        "no direction is reversed": not (strong["reversed"].sum() or borderline["reversed"].sum()),
        "every interval covers at least 90%": coverage.filter(like="covered").min(axis=None) >= 0.9,
    }
    report_results(coverage, targets)


if __name__ == "__main__":
    main()
