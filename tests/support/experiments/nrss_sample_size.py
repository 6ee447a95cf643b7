"""The experiment of `benchmarks/nrss_sample_size.py`, which tests run with other seeds."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtri

import bayesnet as bn
from bayesnet.array_types import Float64Array
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices, get_edge_endpoints
from tests.support.effect_patterns import draw_pattern
from tests.support.injection import find_common_edges, read_log_edges

SUBJECT_COUNT = 2000
NODE_COUNT = 68
FACTOR_COUNT = 20
SIGNIFICANCE_LEVEL = 5e-8
EFFECT_MAPS = ("deletion_16p11", "iq_polygenic_score", "schizophrenia")
ATLAS_BLOCK = "block of two lobes, with the atlas"
BASELINE_TESTS = ["whitened sum", "best edge", "node strength"]
SQUARED_NORMS = 10 * 1.02 ** np.arange(350)  # the grid on which each test's requirement is found


@cache
def fit_factor_model(data_directory: Path) -> tuple[Float64Array, ...]:
    """Return each edge's mean and SD, and the standardized scores, loadings and residuals."""
    edges = read_log_edges(data_directory, "hcp200_reading")
    mean = edges.mean(axis=0)
    sd = edges.std(axis=0)
    standardized = (edges - mean) / np.where(sd > 0, sd, 1)
    left, values, right = np.linalg.svd(standardized, full_matrices=False)
    scores = left[:, :FACTOR_COUNT] * len(edges) ** 0.5
    loadings = values[:FACTOR_COUNT, None] * right[:FACTOR_COUNT] / len(edges) ** 0.5
    return mean, sd, scores, loadings, standardized - scores @ loadings


def resample_subjects(data_directory: Path, rng: np.random.Generator) -> Float64Array:
    """Draw standardized edges: each factor score and each edge's residual from a random subject."""
    _, _, scores, loadings, residual = fit_factor_model(data_directory)

    def resample_columns(values: Float64Array) -> Float64Array:
        rows = rng.integers(len(values), size=(SUBJECT_COUNT, values.shape[1]))
        return np.take_along_axis(values, rows, axis=0)

    return resample_columns(scores) @ loadings + resample_columns(residual)


def draw_unit_pattern(data_directory: Path, shape: str, rng: np.random.Generator) -> Float64Array:
    """Return a unit-norm pattern on the common edges, of which it has at least half."""
    is_common = find_common_edges(read_log_edges(data_directory, "hcp200_reading"))
    while True:
        matrix = np.zeros((NODE_COUNT, NODE_COUNT))
        if shape in EFFECT_MAPS:
            values = np.loadtxt(
                next((data_directory / "effect_maps").glob(f"{shape}*")), delimiter=","
            )
            nodes = rng.permutation(NODE_COUNT)[: len(values)]
            matrix[np.ix_(nodes, nodes)] = values
        elif shape == ATLAS_BLOCK:
            lobes = read_lobes(data_directory)
            first, second = rng.permutation(lobes.max() + 1)[:2]
            matrix = np.outer(lobes == first, lobes == second) * 1.0
        else:
            matrix = convert_to_matrices(draw_pattern(shape, NODE_COUNT, rng))
        pattern = convert_to_edges(matrix + matrix.T)
        if np.mean(is_common[pattern != 0]) >= 0.5:
            return pattern * is_common / np.linalg.norm(pattern * is_common)


def read_lobes(data_directory: Path) -> np.ndarray:
    return pd.factorize(bn.read_atlas(data_directory / "atlases" / "desikan68.csv")["network"])[0]


def find_baseline_requirements(
    data_directory: Path, noise: Float64Array, pattern: Float64Array
) -> dict:
    """Return the minimum squared norm at which each baseline rejects, given null z-scores."""
    _, sd, _, loadings, residual = fit_factor_model(data_directory)
    variances = np.where(sd > 0, residual.var(axis=0), 1)
    z = noise + np.sqrt(SQUARED_NORMS)[:, None] * pattern
    projected = z / variances @ loadings.T
    inner = np.eye(FACTOR_COUNT) + loadings / variances @ loadings.T
    whitened = z**2 @ (1 / variances) - np.sum(projected @ np.linalg.inv(inner) * projected, axis=1)

    def compute_sum_rejections(indicators: Float64Array) -> np.ndarray:
        indicators = indicators[indicators @ sd > 0] * (sd > 0)
        null_variances = indicators @ variances + np.sum((indicators @ loadings.T) ** 2, axis=1)
        largest = np.max((z @ indicators.T) ** 2 / null_variances, axis=1)
        return largest > chdtri(1, SIGNIFICANCE_LEVEL / len(indicators))

    first, second = get_edge_endpoints(NODE_COUNT)
    lobes = read_lobes(data_directory)
    nodes = np.arange(NODE_COUNT)[:, None]
    pairs = 2 ** lobes[first] + 2 ** lobes[second]
    rejections = {
        "whitened sum": whitened > chdtri(np.sum(sd > 0), SIGNIFICANCE_LEVEL),
        "best edge": np.max(z**2, axis=1) > chdtri(1, SIGNIFICANCE_LEVEL / np.sum(sd > 0)),
        "node strength": compute_sum_rejections(1.0 * ((first == nodes) | (second == nodes))),
        "block means": compute_sum_rejections(1.0 * (pairs == np.unique(pairs)[:, None])),
    }
    return {
        name: SQUARED_NORMS[is_rejected.argmax()] if is_rejected.any() else np.inf
        for name, is_rejected in rejections.items()
    }


def find_requirements(data_directory: Path, case: tuple[str, int]) -> dict:
    """Return the squared norm that each test needs in one study. NRSS's is found by bisection."""
    shape = case[0]
    rng = np.random.default_rng(case[1])
    mean, sd, *_ = fit_factor_model(data_directory)
    standardized = resample_subjects(data_directory, rng)
    pattern = draw_unit_pattern(data_directory, shape, rng)
    dosages = rng.binomial(2, 0.3, SUBJECT_COUNT).astype(float)
    x = (dosages - dosages.mean()) / np.linalg.norm(dosages - dosages.mean())
    atlas = data_directory / "atlases" / "desikan68.csv" if shape == ATLAS_BLOCK else None

    def compute_log_ratio(squared_norm: float) -> float:
        edges = mean + sd * (standardized + np.sqrt(squared_norm) * np.outer(x, pattern))
        model = bn.NRSS(convert_to_matrices(edges), dosages, atlas=atlas)
        return np.log(
            model.scan(case[1], workers=1, quiet=True)["p_value"].iloc[0] / SIGNIFICANCE_LEVEL
        )

    requirements = find_baseline_requirements(data_directory, x @ standardized, pattern)
    requirement = requirements["whitened sum"]
    limits = [requirement / 16, requirement * 2]
    log_ratios = [np.nan, np.nan]
    for _ in range(4):
        middle = np.sqrt(limits[0] * limits[1])
        log_ratio = compute_log_ratio(middle)
        side = int(log_ratio < 0)
        limits[side] = middle
        log_ratios[side] = log_ratio
    fraction = np.nan_to_num(log_ratios[0] / (log_ratios[0] - log_ratios[1]), nan=1)
    return {"NRSS": limits[0] + fraction * (limits[1] - limits[0])} | requirements
