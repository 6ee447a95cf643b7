"""The experiment of `benchmarks/nrss_variances.py`, which tests run with other seeds."""

from functools import partial
from pathlib import Path

import numpy as np

from bayesnet.stats.graphs import compute_clique_edges, count_nodes
from tests.support.injection import build_group_model, draw_effect, read_log_edges
from tests.support.measurement import map_in_processes

GROUP_SIZE = 50
SCALE_RATIO = 1.7
MAX_FAILED_FRACTION = 0.5  # of the median scan's total weight
FAULTY_SCAN_FACTORS = {"one scan × 1000": 1000, "one scan ÷ 1000": 0.001}


def compute_p_value(data_directory: Path, dataset: str, case: str, size: float, seed: int) -> float:
    """Test a group of `GROUP_SIZE` whose residuals are scaled on the edges that `case` names.

    In a symmetric case each subject's residual has a random sign, so the medians are equal too.
    The group also has a clique of `size` standard errors per edge.
    """
    rng = np.random.default_rng(seed)
    edges = read_log_edges(data_directory, dataset)
    group = rng.permutation(len(edges)) < GROUP_SIZE
    totals = edges.sum(axis=1)
    # Scaling a failed scan, or about a mean that includes one, would shift the group's location.
    is_valid = totals > MAX_FAILED_FRACTION * np.median(totals)
    mean = edges[is_valid].mean(axis=0)
    effect = draw_effect(edges, group, "clique", size, rng)
    is_scaled = np.full(mean.size, case.startswith("all"))
    if "nodes" in case:
        is_scaled = ~compute_clique_edges(rng.permutation(count_nodes(mean.size)) >= 10)
    elif "half" in case:
        is_scaled = rng.random(mean.size) < 0.5
    residual = (edges - mean) * np.where(np.outer(group & is_valid, is_scaled), SCALE_RATIO, 1)
    if "symmetric" in case:
        residual *= rng.choice([-1, 1], (len(edges), 1))
    edges = mean + residual + np.outer(group, effect)
    edges[group.argmax()] *= FAULTY_SCAN_FACTORS.get(case, 1)
    scan = build_group_model(edges, group).scan(seed, workers=1, quiet=True)
    return scan["p_value"].iloc[0]


def measure_rejection_rate(
    data_directory: Path, dataset: str, case: str, size: float, seeds: range
) -> float:
    p_values = map_in_processes(
        partial(compute_p_value, data_directory, dataset, case, size), seeds
    )
    return float(np.mean(np.array(p_values) < 0.05))
