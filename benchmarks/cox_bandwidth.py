"""The Cox paper's Table 2: the cross-validated bandwidth, and the one of minimum error."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.cox.inference.penalized.cross_validation import BANDWIDTH_FRACTIONS
from bayesnet.cox.simulate import GRID, simulate_study
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import map_in_processes

CORRELATIONS = (0.2, 0.5, 0.8)
ESTIMATORS = {
    "AlocNet": {"penalty": "network"},
    "locNet": {"penalty": "network", "adaptive": False},
    "locEnet": {"penalty": "elastic-net"},
    "locLasso": {"penalty": "lasso"},
}
# The best and the selected bandwidth of each estimator, by model and correlation.
PUBLISHED_BANDWIDTHS = {
    (1, 0.2): [(0.12, 0.12), (0.12, 0.18), (0.23, 0.24), (0.21, 0.22)],
    (1, 0.5): [(0.10, 0.10), (0.10, 0.12), (0.19, 0.22), (0.19, 0.21)],
    (1, 0.8): [(0.10, 0.10), (0.11, 0.11), (0.14, 0.19), (0.12, 0.19)],
    (2, 0.2): [(0.21, 0.17), (0.27, 0.32), (0.27, 0.31), (0.25, 0.32)],
    (2, 0.5): [(0.21, 0.19), (0.30, 0.36), (0.30, 0.37), (0.30, 0.35)],
    (2, 0.8): [(0.26, 0.22), (0.34, 0.34), (0.34, 0.35), (0.34, 0.30)],
}


def evaluate_study(model: int, correlation: float, estimator: str, seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, int(10 * correlation)])
    study = simulate_study(model, correlation, seed=rng)
    options = {"time": "time", "event": "event", "index": "w", "network": study.network}
    options |= ESTIMATORS[estimator] | {"grid": GRID, "bootstrap": 0}

    def fit_bandwidth(bandwidth: float | None) -> tuple[float, float]:
        estimator = bn.PenalizedCox(study.data, **options, bandwidth=bandwidth)
        fit = estimator.fit(seed=seed, workers=1, quiet=True)
        errors = (
            fit.curves(GRID)["estimate"] - study.compute_true_coefficients().unstack().to_numpy()
        )
        return (errors**2).sum() / len(GRID), fit.settings["bandwidth"]

    min_error, best_bandwidth = min(map(fit_bandwidth, BANDWIDTH_FRACTIONS))
    selected_error, selected_bandwidth = fit_bandwidth(None)
    return {
        "best": best_bandwidth,
        "chosen": selected_bandwidth,
        "IMSE, best": min_error,
        "IMSE, chosen": selected_error,
    }


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=4, needs_data=False).seeds
    cases = list(product((1, 2), CORRELATIONS, ESTIMATORS))
    means = [
        pd.DataFrame(map_in_processes(partial(evaluate_study, *case), seeds)).mean()
        for case in cases
    ]
    names = ["model", "correlation", "estimator"]
    table = pd.DataFrame(means, pd.MultiIndex.from_tuples(cases, names=names))
    table["the paper's best, chosen"] = [
        pair for row in PUBLISHED_BANDWIDTHS.values() for pair in row
    ]
    error_ratio = (table["IMSE, chosen"] / table["IMSE, best"]).groupby("estimator").mean()
    report_results(
        table,
        {"choosing costs each estimator at most half its least error": error_ratio.max() <= 1.5},
    )


if __name__ == "__main__":
    main()
