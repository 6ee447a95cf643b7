"""BLNR's time and memory at biobank scale, for one process that reads, fits and saves."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.blnr.design.blocks import compute_edge_pairs
from bayesnet.blnr.simulate import simulate_study
from bayesnet.runtime.memmap import make_row_batches
from bayesnet.stats.graphs import count_edges
from benchmarks.common import parse_arguments, report_results, run_in_subprocess
from tests.support.measurement import time_call

SUBJECT_COUNT, VISIT_COUNT, NODE_COUNT, BLOCK_COUNT = 12_000, 2, 268, 7
NOISE_SD = 3


def write_study(
    directory: Path,
    subject_count: int,
    visit_count: int,
    node_count: int,
    block_count: int,
    seed: int,
) -> None:
    """Write the paper's block means on more nodes than `simulate_study` can fit in memory."""
    small_study = simulate_study(
        n_people=subject_count,
        n_nodes=8 * block_count,
        n_blocks=block_count,
        times=range(1, visit_count + 1),
        noise_sd=0,
        seed=seed,
    )
    small_study.data.to_csv(directory / "data.csv", index=False)
    small_pairs = compute_edge_pairs(small_study.partition.to_numpy() - 1, block_count)
    means = small_study.connectomes.edges[:, np.unique(small_pairs, return_index=True)[1]]
    rng = np.random.default_rng(seed)
    pairs = compute_edge_pairs(rng.permutation(node_count) % block_count, block_count)
    with (directory / "edges.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(means), pairs.size)}
        np.lib.format.write_array_header_1_0(file, header)
        for rows in make_row_batches(len(means), pairs.size):
            chunk = means[rows].take(pairs, axis=1)
            (chunk + NOISE_SD * rng.standard_normal(chunk.shape, np.float32)).tofile(file)


def time_pipeline(directory: Path, seed: int) -> dict[str, float]:
    """Time reading, the default fit with its search for the block count, and saving."""
    options = {"exposure": "snp", "time": "time", "edge_order": "upper"}
    model, read_seconds = time_call(
        lambda: bn.BLNR(directory / "edges.npy", directory / "data.csv", **options)
    )
    fit, fit_seconds = time_call(lambda: model.fit(seed=seed, quiet=True))
    passes_diagnostics, save_seconds = time_call(
        lambda: (fit.diagnose().ok, fit.save(directory / "fit.nc"))[0]
    )
    return {
        "seconds to read": read_seconds,
        "seconds to fit": fit_seconds,
        "seconds to check and save": save_seconds,
        "blocks": len(fit.blocks),
        "draws per chain": fit.idata["posterior"].sizes["draw"],
        "passes diagnostics": float(passes_diagnostics),
    }


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    with tempfile.TemporaryDirectory() as directory:
        write_study(Path(directory), SUBJECT_COUNT, VISIT_COUNT, NODE_COUNT, BLOCK_COUNT, seed)
        metrics, peak_gigabytes = run_in_subprocess(time_pipeline, Path(directory), seed)
    data_gigabytes = SUBJECT_COUNT * VISIT_COUNT * count_edges(NODE_COUNT) * 4 / 1e9
    targets = {
        "memory at most 1.5 times the data as float32": peak_gigabytes <= 1.5 * data_gigabytes,
        "passes its diagnostics": bool(metrics["passes diagnostics"]),
    }
    report_results(
        pd.Series(metrics | {"data GB": data_gigabytes, "peak GB": peak_gigabytes}), targets
    )


if __name__ == "__main__":
    main()
