"""The paper's two simulation models, as seeded generators."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from bayesnet.array_types import Float64Array
from bayesnet.data.simulate import build_clique_graph

GRID = [k / 10 for k in range(1, 10)]
BLOCK_SIZE = 5
CENSORED_FRACTION = 0.3


@dataclass(frozen=True)
class Simulation:
    """A simulated study.

    Attributes:
        data: The columns `time`, `event`, the index `w`, and the features.
        network: The adjacency matrix of the features.
        model: The number of the simulation model.
    """

    data: pd.DataFrame
    network: pd.DataFrame
    model: int

    def compute_true_coefficients(self, at: ArrayLike = GRID) -> pd.DataFrame:
        """Return the true coefficients, with one row per feature and one column per `at`."""
        w = np.atleast_1d(at)
        return pd.DataFrame(
            _evaluate_true_curves(self.model, w, len(self.network)).T, self.network.index, w
        )


def simulate_study(
    model: int = 1,
    correlation: float = 0.2,
    *,
    n_people: int = 500,
    n_features: int = 115,
    varying_baseline: bool = False,
    seed: int | np.random.Generator | None = None,
) -> Simulation:
    """Simulate blocks of 5 correlated features, of which 3 have effects, with 30% censoring.

    Args:
        model: 1 for effects of equal sign within a block, 2 to reverse two signs in each block,
            or 0 for no effects.
        correlation: The correlation of the features within a block.
        n_people: The number of subjects.
        n_features: The number of features.
        varying_baseline: Whether the Weibull baseline hazard has shape 2 + 6w, instead of 5.
        seed: The random seed or generator.
    """
    rng = np.random.default_rng(seed)
    network = build_clique_graph(n_features, BLOCK_SIZE)
    block_indices = np.arange(n_features) // BLOCK_SIZE
    block_factors = rng.standard_normal((n_people, n_features))[:, block_indices]
    z = correlation**0.5 * block_factors + (1 - correlation) ** 0.5 * rng.standard_normal(
        block_factors.shape
    )
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    w = rng.random(n_people)
    hazard = 2 * np.exp((z * _evaluate_true_curves(model, w, n_features)).sum(axis=1))
    weibull_shape = 2 + 6 * w if varying_baseline else 5
    event_time = (rng.exponential(size=n_people) / hazard) ** (1 / weibull_shape)
    max_censoring_time = brentq(
        lambda limit: np.minimum(event_time / limit, 1).mean() - CENSORED_FRACTION, 1e-9, 1e9
    )
    censoring_time = rng.uniform(0, max_censoring_time, n_people)
    outcome = {
        "time": np.minimum(event_time, censoring_time),
        "event": (event_time <= censoring_time) * 1,
        "w": w,
    }
    data = pd.DataFrame(outcome).join(pd.DataFrame(z, columns=network.index))
    return Simulation(data, network, model)


def _evaluate_true_curves(model: int, w: Float64Array, feature_count: int) -> Float64Array:
    """Return the coefficients of `model` at `w`, shape (w.size, feature_count)."""
    blocks = [2 * np.exp(-(w**3)), 4 * w * (1 - w), np.sin(np.pi * w) + np.cos(np.pi * w)]
    signs = {0: [0] * BLOCK_SIZE, 1: [1] * BLOCK_SIZE, 2: [1, 1, 1, -1, -1]}[model]
    return np.pad(
        np.kron(np.transpose(blocks), signs), [(0, 0), (0, feature_count - 3 * BLOCK_SIZE)]
    )
