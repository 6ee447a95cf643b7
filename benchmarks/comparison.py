"""Measure how often the true model ranks first, and compare PSIS-LOO with exact refits.

Each true model is ranked against two alternatives, in which its predictors are shuffled or omitted.
"""

from functools import partial

import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.comparison import (
    MODEL_BUILDERS,
    compare_psis_with_refits,
    is_true_model_first,
)
from tests.support.measurement import map_in_processes


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=20, needs_data=False)
    rows: dict[str, dict[str, float]] = {}
    for model_name in MODEL_BUILDERS:
        is_first = map_in_processes(partial(is_true_model_first, model_name), options.seeds)
        rows[model_name] = {"true first": sum(is_first)}
        if model_name != "NRSS":
            rows[model_name] |= compare_psis_with_refits(model_name, options.seed)
    table = pd.DataFrame(rows).T
    is_usually_first = table["true first"] >= 0.9 * options.runs
    is_within_se = (table["PSIS"] - table["refits"]).abs() <= table["SE"]
    targets = {
        "the true model is first in 90% of studies": is_usually_first.all(),
        "PSIS-LOO is within its SE of the refits": is_within_se.drop("NRSS").all(),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
