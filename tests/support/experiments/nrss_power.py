"""The experiment of `benchmarks/nrss_power.py`, which tests run with other seeds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.stats.graphs import compute_clique_edges, count_nodes

SIGNIFICANCE_LEVEL = 0.001
TARGET_POWER = 0.8
PERMUTATION_COUNT = 3999
BASELINE_TESTS = ["best edge", "sum of squares", "whitened sum"]


def draw_pattern(shape: str, is_nonconstant: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if shape == "single edge":
        return np.arange(is_nonconstant.size) == rng.choice(np.flatnonzero(is_nonconstant))
    if shape.startswith("diffuse"):
        return is_nonconstant * (
            rng.choice([-1, 1], is_nonconstant.size) if "random" in shape else 1
        )
    members = rng.permutation(count_nodes(is_nonconstant.size)) < int(shape.partition("-")[0])
    return is_nonconstant * compute_clique_edges(members)


def compute_baseline_p_values(
    edges: np.ndarray, x: np.ndarray, rng: np.random.Generator
) -> list[float]:
    centered = edges[:, edges.std(axis=0) > 0] - edges[:, edges.std(axis=0) > 0].mean(axis=0)
    standardized = (centered / centered.std(axis=0)).astype(np.float32)
    snps = np.vstack([x, rng.permuted(np.tile(x, (PERMUTATION_COUNT, 1)), axis=1)]).astype(
        np.float32
    )
    eigenvalues, eigenvectors = np.linalg.eigh(standardized @ standardized.T)
    squared_projections = (snps @ eigenvectors) ** 2
    max_statistic = np.abs(snps @ standardized).max(axis=1)
    statistics = (
        max_statistic,
        squared_projections @ eigenvalues,
        squared_projections @ np.minimum(eigenvalues, np.median(eigenvalues)),
    )
    return [np.mean(statistic >= statistic[0]) for statistic in statistics]


def estimate_power(
    edges: np.ndarray, dosages: np.ndarray, shape: str, effect: float, seeds: Iterable[int]
) -> pd.Series:
    rows = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = rng.permutation(dosages[:, rng.integers(dosages.shape[1])])[: len(edges)]
        x = np.nan_to_num(x - np.nanmean(x))
        shift = effect * draw_pattern(shape, edges.std(axis=0) > 0, rng) * edges.std(axis=0)
        shifted_edges = edges + rng.choice([-1, 1]) * np.outer(x / np.linalg.norm(x), shift)
        scan = bn.NRSS(bn.Connectomes.from_edges(shifted_edges), x).scan(seed, quiet=True)
        rows.append([scan["p_value"].iloc[0], *compute_baseline_p_values(shifted_edges, x, rng)])
    return (pd.DataFrame(rows, columns=["NRSS", *BASELINE_TESTS]) <= SIGNIFICANCE_LEVEL).mean()
