"""The sample size that gives a median p-value of 5e-8, over that of the best simple test.

The sample size is proportional to the squared effect norm that 2,000 resampled subjects need. The
baselines use the true covariance of the resampled subjects, and Gaussian null distributions.
"""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.experiments.nrss_sample_size import (
    ATLAS_BLOCK,
    BASELINE_TESTS,
    EFFECT_MAPS,
    find_requirements,
)
from tests.support.measurement import map_in_processes

MAX_RATIOS = {
    "hub": 0.3,
    "partial hub": 0.45,
    "block": 0.5,
    "clique": 0.35,
    **dict.fromkeys(EFFECT_MAPS, 1.0),
    ATLAS_BLOCK: 0.25,
}


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=7)
    cases = [(shape, seed) for shape in MAX_RATIOS for seed in options.seeds]
    runs = pd.DataFrame(map_in_processes(partial(find_requirements, options.data), cases))
    table = runs.groupby(np.array([shape for shape, _ in cases]), sort=False).median()
    table.loc[table.index != ATLAS_BLOCK, "block means"] = np.nan
    table["ratio"] = table["NRSS"] / table["block means"].fillna(table[BASELINE_TESTS].min(axis=1))
    targets = {
        f"{shape}: at most {limit:g} of the subjects": table.loc[shape, "ratio"] <= limit
        for shape, limit in MAX_RATIOS.items()
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
