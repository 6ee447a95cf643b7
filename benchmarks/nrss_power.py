"""The effect per edge, in standard errors, that gives 80% power at p = 0.001 in real connectomes.

The baselines are the best edge and the sum of squares, unwhitened and whitened, each with an exact
permutation null of the same SNP. The required sample size is proportional to the squared effect.
"""

import numpy as np
import pandas as pd

from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes, load_hcp_connectomes
from tests.support.experiments.nrss_power import BASELINE_TESTS, TARGET_POWER, estimate_power

# By shape: the initial effect, and the maximum ratio of the scan's sample size to a baseline's.
SHAPES = {
    "10-node clique": (1.4, 0.5),
    "20-node clique": (0.85, 0.5),
    "single edge": (4.5, 1.3),
    "diffuse, random signs": (0.3, 1.3),
    "diffuse, one sign": (0.4, 1.3),
}


def find_detectable_effects(
    edges: np.ndarray, dosages: np.ndarray, shape: str, seeds: range
) -> pd.Series:
    """Return the effect at which each test has `TARGET_POWER`, by interpolation.

    The effect increases in steps of 15% until the scan and one baseline have that power.
    """
    effect = SHAPES[shape][0]
    curve = {}
    while True:
        power = estimate_power(edges, dosages, shape, effect, seeds)
        curve[effect] = power
        if min(power["NRSS"], power[BASELINE_TESTS].max()) >= TARGET_POWER:
            break
        effect *= 1.15
    table = pd.DataFrame(curve).T.cummax()
    return table.apply(lambda column: np.interp(TARGET_POWER, column, table.index, right=np.nan))


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=100)
    edges = load_hcp_connectomes(options.data).edges
    dosages = load_european_genotypes(options.data).to_numpy().astype(float)
    table = pd.DataFrame(
        {shape: find_detectable_effects(edges, dosages, shape, options.seeds) for shape in SHAPES}
    ).T
    table["people"] = (table["NRSS"] / table[BASELINE_TESTS].min(axis=1)) ** 2
    targets = {
        f"{shape}: at most {max_ratio} times the people": table.loc[shape, "people"] <= max_ratio
        for shape, (_, max_ratio) in SHAPES.items()
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
