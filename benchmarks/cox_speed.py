"""The Cox models' run time at the paper's size, from DataFrame to results, against cv.glmnet."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.cox.simulate import simulate_study
from bayesnet.stats.survival.outcome import Outcome
from bayesnet.stats.survival.partial_likelihood import compute_log_partial_likelihood
from benchmarks.common import parse_arguments, report_results, run_r_script
from tests.support.measurement import time_call

GLMNET_SCRIPT = """
x <- as.matrix(d[, -(1:3)]); y <- cbind(time = d$time, status = d$event)
seconds_with <- function(lambda) median(replicate(5,
    system.time(cv.glmnet(x, y, family = "cox", lambda = lambda))[[3]]))
cat(seconds_with(NULL), seconds_with(path$strength))
"""


def measure_median_seconds(function: Callable[[], object], repeat_count: int) -> float:
    return float(np.median([time_call(function)[1] for _ in range(repeat_count)]))


def time_likelihood(subject_count: int, rng: np.random.Generator) -> float:
    """Time one likelihood evaluation with ties, delayed entry, strata and weights."""
    entry, eta, weight = rng.random((3, subject_count))
    time = entry + np.ceil(rng.exponential(size=subject_count) * 1000)
    stratum = rng.integers(5, size=subject_count)
    time = np.sort(time)  # the order in which the models store subjects
    risk_sets = Outcome(
        np.ceil(time), rng.random(subject_count) < 0.7, entry, stratum, weight, True
    ).build_risk_sets()
    return measure_median_seconds(partial(compute_log_partial_likelihood, risk_sets, eta), 201)


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    seconds = {}
    outcome = {"time": "time", "event": "event"}
    for model in (1, 2):
        study = simulate_study(model, seed=seed)
        local_options = outcome | {"index": "w", "network": study.network}

        def fit_local_network(
            data: pd.DataFrame = study.data, local_options: dict = local_options
        ) -> object:
            return bn.PenalizedCox(data, **local_options).fit(seed=seed, quiet=True)

        seconds[f"adaptive local search with bootstrap, Model {model}"] = measure_median_seconds(
            fit_local_network, 5
        )

    def fit_lasso() -> pd.DataFrame:
        options = {"features": "z*", "penalty": "lasso", "trim": False, "bootstrap": 0}
        return bn.PenalizedCox(study.data, **outcome, **options).fit(seed=seed, quiet=True).tuning

    seconds["lasso"] = measure_median_seconds(fit_lasso, 5)
    glmnet_seconds = run_r_script("glmnet", GLMNET_SCRIPT, {"d": study.data, "path": fit_lasso()})
    if glmnet_seconds:
        seconds |= {
            "cv.glmnet, its own path": glmnet_seconds[0],
            "cv.glmnet, our path": glmnet_seconds[1],
        }
    bayesian_model = bn.NetworkCox(study.data, **local_options)
    bayesian_model.fit(draws=4, quiet=True)
    posterior_seconds = [
        time_call(partial(bayesian_model.fit, seed=seed + k, quiet=True))[1] for k in range(3)
    ]
    seconds |= {
        "posterior": float(np.median(posterior_seconds)),
        "posterior, the slowest of three": max(posterior_seconds),
    }
    likelihood_seconds = [time_likelihood(n, np.random.default_rng(seed)) for n in (5000, 50_000)]
    small_seconds, large_seconds = likelihood_seconds
    seconds |= {"a pass at n 5,000": small_seconds, "a pass at n 50,000": large_seconds}
    table = pd.Series(seconds)
    is_linear = large_seconds <= 12 * small_seconds
    targets = {
        "the adaptive local search in 3 s": table.filter(like="search").max() <= 3,
        "the posterior in 40 s": table["posterior"] <= 40,
        "ten times the people take at most twelve times as long": is_linear,
    }
    if glmnet_seconds:
        targets["a lasso twice as fast as cv.glmnet"] = min(glmnet_seconds) >= 2 * table["lasso"]
    report_results(table, targets)


if __name__ == "__main__":
    main()
