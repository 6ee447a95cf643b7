"""riPEER's time from a DataFrame to its results, compared with mgcv's REML."""

import pandas as pd

import bayesnet as bn
from bayesnet.ripeer.simulate import COVARIATES, Simulation, simulate_study
from bayesnet.stats.graphs import compute_laplacian
from benchmarks.common import parse_arguments, report_results, run_r_script
from tests.support.measurement import time_call

MGCV = """
Z <- as.matrix(d[, -(1:4)]); Q <- unname(as.matrix(Q))
penalties <- list(Z = list(Q, diag(ncol(Z))))
cat(system.time(gam(y ~ x1 + x2 + x3 + Z, {family}, d, paraPen = penalties, method = "REML"))[[3]])
"""


def time_fit(study: Simulation, family: str, method: str, repeat_count: int) -> float:
    """Return the median time in seconds of `repeat_count` fits."""

    def fit_model() -> None:
        options = {"network": study.network, "covariates": COVARIATES, "family": family}
        bn.RiPEER(study.data, outcome="y", **options).fit(method, seed=1, quiet=True)

    return pd.Series([time_call(fit_model)[1] for _ in range(repeat_count)]).median()


def main() -> None:
    seed, rows = parse_arguments(__doc__, needs_data=False).seed, {}
    time_fit(simulate_study(seed=seed), "gaussian", "posterior", 1)
    for family, n, p, with_peer in [
        ("gaussian", 200, 100, True),
        ("gaussian", 500, 400, True),
        ("gaussian", 2000, 1000, True),
        ("gaussian", 5000, 100, False),
        ("gaussian", 50_000, 100, False),
        ("binomial", 500, 400, True),
    ]:
        study = simulate_study(n, p, family=family, seed=seed)
        tables = {"d": study.data, "Q": pd.DataFrame(compute_laplacian(study.network.to_numpy()))}
        peer = with_peer and run_r_script("mgcv", MGCV.format(family=family), tables)
        rows[family, n, p] = {
            "mode": time_fit(study, family, "map", 3),
            "posterior": time_fit(study, family, "posterior", 3 if n <= 500 else 1),
            "mgcv": peer[0] if peer else None,
        }
    table = pd.DataFrame(rows, dtype=float).T.eval("ratio = mgcv / mode")
    gaussian = table.loc["gaussian", ["mode", "posterior"]]
    targets = {
        "n 500, p 400: 0.3 s and 1.5 s": (gaussian.loc[500, 400] <= [0.3, 1.5]).all(),
        "n 2,000, p 1,000: 2 s and 8 s": (gaussian.loc[2000, 1000] <= [2, 8]).all(),
        "ten times the subjects take at most twelve times as long": (
            gaussian.loc[50_000, 100] <= 12 * gaussian.loc[5000, 100]
        ).all(),
    }
    if table["ratio"].notna().any():
        targets["at least twice as fast as mgcv"] = table["ratio"].min() >= 2
    report_results(table, targets)


if __name__ == "__main__":
    main()
