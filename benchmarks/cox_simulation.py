"""The paper's simulation: both Cox models, a baseline that varies with the index, and null data."""

from functools import partial

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.cox.simulate import GRID, simulate_study
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import map_in_processes

CORRELATIONS = (0.2, 0.5, 0.8)
PUBLISHED_IMSE = {1: (2.32, 2.18, 2.35), 2: (2.52, 2.28, 3.17)}  # AlocNet's IMSE, from its Table 1
CASES = {"Model 1": (1, False), "Model 2": (2, False), "Model 1, varying baseline": (1, True)}


def evaluate_study(
    estimator: str, model: int, correlation: float, varying_baseline: bool, seed: int
) -> dict:
    study = simulate_study(
        model,
        correlation,
        varying_baseline=varying_baseline,
        seed=np.random.default_rng([seed, int(10 * correlation)]),
    )
    options = {"time": "time", "event": "event", "index": "w", "network": study.network}
    if estimator == "NetworkCox":
        fit = bn.NetworkCox(study.data, **options).fit(seed=seed, workers=1, quiet=True)
    else:
        fit = bn.PenalizedCox(study.data, **options, grid=GRID).fit(
            seed=seed, workers=1, quiet=True
        )
    curves = fit.curves(GRID)
    truth = study.compute_true_coefficients().unstack().to_numpy()
    is_active = study.compute_true_coefficients().any(axis=1)
    is_covered = (curves["lower"] <= truth) & (truth <= curves["upper"])
    return {
        "IMSE": ((curves["estimate"] - truth) ** 2).sum() / len(GRID),
        "coverage": is_covered[is_active[curves.index]].mean(),
        "accuracy": (fit.selection["selected"] == is_active).mean(),
        "nothing": fit.summary().empty,
        "passes": fit.diagnose().ok,
        "draws": fit.idata["posterior"].sizes["draw"],
    }


def main() -> None:
    seeds = parse_arguments(__doc__, default_run_count=10, needs_data=False).seeds
    rows = {}
    for estimator in ("PenalizedCox", "NetworkCox"):
        cases = [
            (name, model, correlation, varying_baseline)
            for name, (model, varying_baseline) in CASES.items()
            for correlation in CORRELATIONS
        ]
        for name, model, correlation, varying_baseline in [*cases, ("null", 0, 0.5, False)]:
            runs = map_in_processes(
                partial(evaluate_study, estimator, model, correlation, varying_baseline), seeds
            )
            rows[estimator, name, correlation] = pd.DataFrame(runs).mean()
    table = pd.DataFrame(rows).T
    penalized = table.loc["PenalizedCox"]
    bayesian = table.loc["NetworkCox"].groupby(level=0).mean()
    replicated = penalized.loc[["Model 1", "Model 2"]]
    targets = {
        "adaptive local network: IMSE within 15% of the paper's": (
            replicated["IMSE"] <= 1.15 * np.r_[PUBLISHED_IMSE[1], PUBLISHED_IMSE[2]]
        ).all(),
        "adaptive local network: accuracy at least 0.98": replicated["accuracy"].min() >= 0.98,
        "NetworkCox: nothing selected on null data in 90% of runs": bayesian["nothing"]["null"]
        >= 0.9,
    }
    for name, max_imse in zip(CASES, (0.6, 1.2, 0.8), strict=True):
        row = bayesian.loc[name]
        targets[f"NetworkCox, {name}: IMSE at most {max_imse}"] = row["IMSE"] <= max_imse
        targets[f"NetworkCox, {name}: bands cover 88%"] = row["coverage"] >= 0.88
        targets[f"NetworkCox, {name}: 90% pass diagnostics"] = row["passes"] >= 0.9 - 1e-9
    published = pd.Series(np.r_[PUBLISHED_IMSE[1], PUBLISHED_IMSE[2]], replicated.index)
    report_results(table.assign(paper_IMSE=pd.concat({"PenalizedCox": published})), targets)


if __name__ == "__main__":
    main()
