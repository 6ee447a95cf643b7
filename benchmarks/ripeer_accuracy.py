"""riPEER's errors where mdpeer fails, with a permuted graph, on real thickness and on null data."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.ripeer.fit import RiPEERFit
from bayesnet.ripeer.simulate import COVARIATES, Simulation, simulate_study
from benchmarks.common import parse_arguments, report_results

METHODS = ("map", "posterior")


def fit_model(data: pd.DataFrame, method: str = "map", **options: object) -> RiPEERFit:
    return bn.RiPEER(data, **{"outcome": "y"} | options).fit(method, seed=1, quiet=True)


def compute_relative_error(study: Simulation, method: str, **options: object) -> float:
    """Return the squared error of the coefficients, relative to that of the estimate 0."""
    options = {"network": study.network, "covariates": COVARIATES} | options
    estimate = fit_model(study.data, method, **options).coefficients()["estimate"]
    return ((estimate - study.b) ** 2).sum() / (study.b**2).sum()


def predict_by_ridge(z: np.ndarray, y: np.ndarray, test_z: np.ndarray) -> np.ndarray:
    """Predict by ridge on standardized features, with a leave-one-out choice of its penalty."""
    u, s, vt = np.linalg.svd((z - z.mean(0)) / z.std(0), full_matrices=False)
    penalties, projections = np.logspace(-2, 5, 71), u.T @ (y - y.mean())
    shrinkage = s**2 / (s**2 + penalties[:, None])
    residuals = (y - y.mean() - (shrinkage * projections) @ u.T) / (
        1 - 1 / len(y) - shrinkage @ (u**2).T
    )
    b = vt.T @ (shrinkage[(residuals**2).sum(axis=1).argmin()] * projections / s)
    return y.mean() + (test_z - z.mean(0)) / z.std(0) @ b


def cross_validate_age(table: pd.DataFrame, graph: pd.DataFrame, seed: int) -> dict[str, float]:
    """Return the ten-fold mean squared error of age, by method."""
    fold = np.random.default_rng(seed).permutation(len(table)) % 10
    predicted = {name: np.zeros(len(table)) for name in (*METHODS, "ridge")}
    for k in range(10):
        train, test = table[fold != k], table[fold == k]
        for method in METHODS:
            fit = fit_model(train, method, outcome="age", network=graph)
            predicted[method][fold == k] = fit.predict(test)
        arrays = train[graph.index], train["age"], test[graph.index]
        predicted["ridge"][fold == k] = predict_by_ridge(*(a.to_numpy() for a in arrays))
    return {name: np.mean((values - table["age"]) ** 2) for name, values in predicted.items()}


def evaluate_on_thickness(directory: Path, seed: int) -> dict[str, float]:
    table = bn.read_table(directory / "subjects.csv")
    graph = bn.read_graph(directory / "graph_structural.csv")
    errors = pd.DataFrame([cross_validate_age(table, graph, seed + k) for k in range(3)]).mean()
    rng, z = np.random.default_rng(seed), table[graph.index]
    z = (z - z.mean()) / z.std()
    null_rejections, heteroscedastic_rejections, graph_rejections = [], [], []
    for _ in range(200):
        fit = fit_model(table.assign(y=rng.permutation(table["age"])), network=graph)
        null_rejections.append(fit.evidence["p_value"]["no features"] <= 0.05)
        y = z @ rng.normal(0, 0.1, z.shape[1]) + rng.normal(size=len(z))
        scale = np.exp(rng.normal(0, 0.5, len(z)))
        fit = fit_model(
            z.mul(scale, axis=0).assign(y=scale * rng.normal(size=len(z))), network=graph
        )
        heteroscedastic_rejections.append(fit.evidence["p_value"]["no features"] <= 0.05)
        graph_rejections.append(fit_model(table.assign(y=y), network=graph).graph_helps)
    return {f"IXI error, {name}": value for name, value in errors.items()} | {
        "IXI, age shuffled: share found": np.mean(null_rejections),
        "IXI, null with unequal variances: share found": np.mean(heteroscedastic_rejections),
        "IXI, coefficients that ignore the graph: share said to help": np.mean(graph_rejections),
    }


def main() -> None:
    options, results = parse_arguments(__doc__, default_run_count=50), {}
    for method in METHODS:
        wide_errors = [
            compute_relative_error(simulate_study(40, 60, seed=seed), method)
            for seed in options.seeds
        ]
        results[f"n 40, p 60, {method}"] = np.mean(wide_errors)
        for n, p in (40, 60), (200, 100):
            errors = []
            for seed in options.seeds:
                study = simulate_study(n, p, seed=seed)
                order = np.random.default_rng([seed, 1]).permutation(p)
                permuted = study.network.to_numpy()[np.ix_(order, order)]
                errors.append(
                    [
                        compute_relative_error(study, method, network=permuted),
                        compute_relative_error(study, method, variant="ridge"),
                    ]
                )
            results[f"useless graph over ridge, n {n}, {method}"] = np.divide(
                *np.mean(errors, axis=0)
            )
    large_study = simulate_study(2000, 1000, seed=options.seed)
    weights = fit_model(
        large_study.data, network=large_study.network, covariates=COVARIATES
    ).penalties
    results["n 2,000, p 1,000: graph weight over the true one"] = weights["graph"] / 2000
    table = pd.Series(results | evaluate_on_thickness(options.data / "ixi_thickness", options.seed))
    ixi = table.filter(like="IXI error")
    targets = {
        "n 40, p 60: relative error well under 1": table.filter(like="p 60").max() < 0.75,
        "n 2,000, p 1,000: the graph weight is found": 1 / 1.5 < weights["graph"] / 2000 < 1.5,
        "a useless graph costs at most 3%": table.filter(like="useless").max() <= 1.03,
        "IXI: within 1% of cross-validated ridge": ixi.max() <= 1.01 * ixi["IXI error, ridge"],
        "null data: at most 7% found": table.filter(like="share").max() <= 0.07,
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
