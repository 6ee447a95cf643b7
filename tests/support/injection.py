"""Effects of known shape, injected into real connectomes."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.nrss.fit import NRSSFit
from bayesnet.stats.graphs import convert_to_edges, count_nodes, get_edge_index_matrix
from tests.support.effect_patterns import draw_pattern

DATASETS = ("hcp200_reading", "swu4_retest")
MIN_PRESENCE = 0.1  # an edge that at most this fraction of the scans have carries no effect


@cache
def read_log_edges(data_directory: Path, dataset: str) -> Float64Array:
    """Return subjects × edges of log1p weights: of the first session, with any failed scans."""
    with np.load(data_directory / dataset / "connectomes.npz") as file:
        matrices = file["connectomes"].astype(float)
        if "session" in file:
            matrices = matrices[file["session"].astype(int) == 1]
    return np.log1p(convert_to_edges(matrices))


def find_common_edges(edges: Float64Array) -> BoolArray:
    return np.mean(edges > 0, axis=0) > MIN_PRESENCE


def draw_effect(
    edges: Float64Array, x: Float64Array, shape: str, size: float, rng: np.random.Generator
) -> Float64Array:
    """Return an effect per unit of `x`, of `size` standard errors on each common edge of `shape`.

    A pattern is drawn again if fewer than half of its edges are common.
    """
    is_common = find_common_edges(edges)
    while True:
        pattern = draw_pattern(shape, count_nodes(edges.shape[1]), rng)
        if np.mean(is_common[pattern != 0]) >= 0.5:
            return size * pattern * is_common * edges.std(axis=0) / np.linalg.norm(x - x.mean())


def get_edge_indices(fit: NRSSFit, table: pd.DataFrame) -> np.ndarray:
    """Return the index of each row of `fit.edges` in the edge order."""
    nodes = fit.nodes.index.astype(int).sort_values().astype(str)
    first, second = (nodes.get_indexer(table[name]) for name in ("node_a", "node_b"))
    return get_edge_index_matrix(len(nodes))[first, second]


def build_group_model(edges: Float64Array, group: np.ndarray, **options: object) -> bn.NRSS:
    """Return the model that compares group 1 with group 0."""
    data = pd.DataFrame({"group": group})
    return bn.NRSS(bn.Connectomes.from_edges(edges), data=data, exposure="group", **options)
