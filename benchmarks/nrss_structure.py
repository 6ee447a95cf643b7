"""False selections in null studies with twins, two populations or binary edges."""

import numpy as np
import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.nrss_structure import summarize_null_runs

CASES = [
    *(
        f"{structure}, {declaration}"
        for structure in ("twins", "populations")
        for declaration in ("declared", "undeclared")
    ),
    "binary",
]
# Positive controls: ignoring the structure of the same studies should inflate the statistics.
CONTROLS = ["twins, ignored", "populations, ignored"]


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=100)
    rows = {case: summarize_null_runs(options.data, case, options.seeds) for case in CASES}
    rows |= {case: summarize_null_runs(options.data, case, options.seeds[:10]) for case in CONTROLS}
    table = pd.DataFrame(rows).T
    adjusted = table.loc[CASES]
    ratios = adjusted[["O/E 0.1", "O/E 0.01", "O/E 0.001"]].to_numpy()
    targets = {
        "at most 10% of runs select anything": (adjusted.selecting <= 0.1 * adjusted.runs).all(),
        "observed/expected within 0.7 to 1.3 down to 0.001": np.all(abs(ratios - 1) <= 0.3),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
