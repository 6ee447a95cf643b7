"""Seeded data from riPEER's own model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesnet.data.simulate import build_clique_graph
from bayesnet.stats.families import FAMILIES
from bayesnet.stats.graphs import compute_laplacian

COVARIATES = ["x1", "x2", "x3"]


@dataclass(frozen=True)
class Simulation:
    """`data` has the outcome `y`, the covariates and the features; `b` the true coefficients."""

    data: pd.DataFrame
    network: pd.DataFrame
    b: pd.Series


def simulate_study(
    n_people: int = 200,
    n_features: int = 100,
    *,
    family: str = "gaussian",
    graph: float | None = None,
    ridge: float | None = None,
    seed: int | np.random.Generator | None = None,
) -> Simulation:
    """Simulate independent standardized features in cliques of ten, and an outcome.

    The coefficients are drawn from the prior. Sigma is 1, and the negative binomial's alpha is 2.

    Args:
        n_people: The number of subjects.
        n_features: The number of features.
        family: A key of `FAMILIES`.
        graph: The graph weight. By default, `2 * n_features`.
        ridge: The ridge weight. By default, `n_features / 10`.
        seed: The random seed, or a generator.
    """
    rng = np.random.default_rng(seed)
    network = build_clique_graph(n_features, 10)
    graph = 2 * n_features if graph is None else graph
    ridge = n_features / 10 if ridge is None else ridge
    precision = graph * compute_laplacian(network.to_numpy()) + ridge * np.eye(n_features)
    b = np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal(n_features))
    z, x = rng.standard_normal((n_people, n_features)), rng.standard_normal((n_people, 3))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    distribution = FAMILIES[family]
    y = distribution.draw_outcome(
        rng,
        distribution.compute_mean(0.5 + x @ [0.5, -0.3, 0] + z @ b),
        2 if distribution.dispersion_name == "alpha" else 1,
    )
    data = pd.DataFrame(np.column_stack([y, x, z]), columns=["y", *COVARIATES, *network.index])
    return Simulation(data, network, pd.Series(b, network.index))
