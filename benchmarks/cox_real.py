"""Glioma survival on 176 proteins: held-out concordance against a cross-validated lasso."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import map_in_processes

FOLD_COUNT = 6


def evaluate_fold(directory: Path, seed: int, fold: int) -> pd.DataFrame:
    subjects, proteins = (
        bn.read_table(directory / f"{name}.csv") for name in ("subjects", "proteins")
    )
    is_held_out = np.random.default_rng(seed).permutation(len(subjects)) % FOLD_COUNT == fold
    train = subjects[~is_held_out]
    test = [subjects[is_held_out], proteins]
    common_options = {"time": "time_days", "event": "event", "features": proteins}
    local_options = common_options | {"index": "age", "network": directory / "graph_hallmark.csv"}
    lasso_options = common_options | {"penalty": "lasso", "trim": False}
    models = {
        "NetworkCox": bn.NetworkCox(train, **local_options),
        "PenalizedCox": bn.PenalizedCox(train, **local_options),
        "lasso": bn.PenalizedCox(train, **lasso_options),
        "lasso, and age unpenalised": bn.PenalizedCox(train, **lasso_options, covariates="age"),
    }
    rows = {}
    for name, model in models.items():
        fit = model.fit(seed=seed, workers=1, quiet=True)
        rows[name] = {
            "concordance": fit.concordance(test),
            "log-likelihood per person": fit.log_likelihood(test).mean(),
            "selected": len(fit.summary()),
            "passes": float(fit.diagnose().ok),
        }
    return pd.DataFrame(rows).T


def main() -> None:
    options = parse_arguments(__doc__)
    folds = map_in_processes(
        partial(evaluate_fold, options.data / "tcga_glioma", options.seed), range(FOLD_COUNT)
    )
    table = sum(folds) / FOLD_COUNT
    min_concordance = table["concordance"].filter(like="lasso").max() - 0.01
    targets = {
        f"{name}: at least the better lasso's concordance, less 0.01": table["concordance"][name]
        >= min_concordance
        for name in ("NetworkCox", "PenalizedCox")
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
