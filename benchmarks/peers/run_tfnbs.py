"""Run NBS, TFNBS and cNBS from the tfnbs package, which requires a separate environment.

Usage: run_tfnbs.py INPUT.npz OUTPUT.npz. The output has each method's family-wise p-value per edge,
doubled for the two directions, and its run time.
"""

import sys
import time

import numpy as np
from tfnbs.pairwise_stats import compute_p_val

PERMUTATION_COUNT = 499
BLOCK_PERMUTATION_COUNT = 4999
METHODS = {
    "NBS, t > 2": {"method": "nbs", "threshold": 2.0},
    "NBS, t > 3.1": {"method": "nbs", "threshold": 3.1},
    "TFNBS": {"method": "tfnbs"},
    "cNBS": {"method": "cnbs"},
}


def run_published_cnbs(
    matrices: np.ndarray, group: np.ndarray, networks: np.ndarray, seed: int
) -> np.ndarray:
    """Test each block's mean t against its own null, with Bonferroni (Noble and Scheinost 2020).

    The package's cNBS averages only positive t, and has one null for blocks of all sizes.
    """
    rng = np.random.default_rng(seed)
    first, second = np.triu_indices(networks.size, 1)
    edges = matrices[:, first, second]
    groups = np.vstack([group, rng.permuted(np.tile(group, (BLOCK_PERMUTATION_COUNT, 1)), axis=1)])
    difference, variance = 0.0, 1e-12
    for sign, members in ((1, groups * 1.0), (-1, 1.0 - groups)):
        count = members[0].sum()
        mean = members @ edges / count
        difference += sign * mean
        variance += (members @ edges**2 / count - mean**2).clip(0) / (count - 1)
    blocks = np.unique(2 ** networks[first] + 2 ** networks[second], return_inverse=True)[1]
    sums = np.abs(difference / np.sqrt(variance) @ np.eye(blocks.max() + 1)[blocks])
    p_values = np.ones(matrices.shape[1:])
    adjusted = np.mean(sums >= sums[0], axis=0) * sums.shape[1]
    p_values[first, second] = p_values[second, first] = adjusted[blocks]
    return p_values


def main() -> None:
    study = np.load(sys.argv[1])
    results = {}
    matrices, group = study["matrices"], study["group"]
    for name, options in METHODS.items():
        start = time.perf_counter()
        p_values = compute_p_val(
            matrices[group == 0],
            matrices[group == 1],
            PERMUTATION_COUNT,
            "two-sample",
            use_mp=False,
            random_state=int(study["seed"]),
            net_labels=study["networks"],
            **options,
        )
        results[f"{name} seconds"] = time.perf_counter() - start
        results[name] = 2 * np.minimum(*p_values.values())
    start = time.perf_counter()
    results["cNBS, as published"] = run_published_cnbs(
        matrices, group, study["networks"], int(study["seed"])
    )
    results["cNBS, as published seconds"] = time.perf_counter() - start
    np.savez(sys.argv[2], **results)


if __name__ == "__main__":
    main()
