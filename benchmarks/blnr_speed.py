"""BLNR's time and memory with warm caches, against a dense NumPy Gibbs sampler."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.blnr.simulate import SimulatedStudy, simulate_study
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.io.genotypes.plink import write_bed
from benchmarks.common import parse_arguments, report_results, run_in_subprocess
from tests.support.measurement import time_call

SWEEP_COUNT, SCAN_SNP_COUNT = 5000, 150_000
SIZES = {"V 200": {"n_nodes": 200}, "V 1,000": {"n_nodes": 1000, "n_people": 200, "times": (1, 2)}}


def time_fit(seed: int, blocks: int | str, size: dict) -> dict[str, float]:
    """Time four chains of 1,000 draws, including the partition search, after a warm-up fit."""

    def run_fit(truth: SimulatedStudy, blocks: int | str, draw_count: int | None = None) -> object:
        model = bn.BLNR(truth.connectomes, truth.data, exposure="snp", time="time", blocks=blocks)
        return model.fit(seed=seed, quiet=True, draws=draw_count)

    run_fit(simulate_study(n_people=150, n_nodes=150, seed=seed), 3, draw_count=10)
    truth = simulate_study(seed=seed, **size)
    result, seconds = time_call(lambda: run_fit(truth, blocks))
    return {
        "seconds": seconds,
        "R-hat": result.convergence["r_hat"].max(),
        "data GB": truth.connectomes.edges.nbytes / 1e9,
    }


def time_dense_sweep(truth: SimulatedStudy, rng: np.random.Generator) -> float:
    """Time only the steps that read edges: block means, edge variances, and each node's block."""
    scans, labels = truth.connectomes.to_numpy().astype(float), truth.partition.to_numpy() - 1
    scan_count, node_count, block_count = *scans.shape[:2], labels.max() + 1

    def run_sweep() -> None:
        membership = np.eye(block_count)[labels]
        counts = membership.T @ (1 - np.eye(node_count)) @ membership
        means = rng.normal(membership.T @ scans @ membership / counts, counts**-0.5)
        squares = ((scans - membership @ means @ membership.T) ** 2).sum(axis=0) * (
            1 - np.eye(node_count)
        )
        variance = membership.T @ squares @ membership / rng.chisquare(scan_count * counts)
        for node in range(node_count):
            residual = scans[:, None, node] - means[:, :, labels]
            scaled_squares = (residual**2).sum(axis=0) / variance[:, labels]
            terms = np.delete(
                scaled_squares + scan_count * np.log(variance[:, labels]), node, axis=1
            )
            labels[node] = np.argmax(rng.gumbel(size=block_count) - terms.sum(axis=1) / 2)

    return min(time_call(run_sweep)[1] for _ in range(3))


def measure_scan_rate(seed: int) -> float:
    """Return SNPs per second, including the null fit, calibration and opening the .bed file."""
    truth = simulate_study(n_people=1881, n_nodes=268, n_blocks=13, times=(1, 2), seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        bed_path = Path(directory, "cohort.bed")
        write_bed(bed_path, simulate_genotypes(1881, SCAN_SNP_COUNT, ld=0.4, seed=seed))

        def run_scan(genotypes: object) -> pd.DataFrame:
            model = bn.BLNR(
                truth.connectomes,
                truth.data,
                time="time",
                genotypes=genotypes,
                blocks=truth.partition,
            )
            return model.scan(seed, quiet=True)

        run_scan(bn.read_genotypes(bed_path).subset(snps=np.arange(100)))
        return SCAN_SNP_COUNT / time_call(lambda: run_scan(bed_path))[1]


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    rows = {}
    cases = {name: (5, size) for name, size in SIZES.items()} | {
        "V 200, count searched": ("stability", SIZES["V 200"])
    }
    for name, case in cases.items():
        metrics, peak_gigabytes = run_in_subprocess(time_fit, seed, *case)
        rows[name] = metrics | {"peak GB": peak_gigabytes}
    table = pd.DataFrame(rows).T
    dense_seconds = SWEEP_COUNT * time_dense_sweep(
        simulate_study(seed=seed, **SIZES["V 200"]), np.random.default_rng(seed)
    )
    seconds = table["seconds"]
    rate = measure_scan_rate(seed)
    speedup = dense_seconds / seconds["V 200"]
    print(
        f"Dense sampler: {dense_seconds:,.0f} s, {speedup:.0f} times ours. "
        f"Scan: {rate:,.0f} SNPs/s.\n"
    )
    max_seconds = min(10, dense_seconds / 150)
    search_seconds = seconds["V 200, count searched"] - seconds["V 200"]
    targets = {
        "V 200 in 10 s, and 150 times faster than the dense sampler": (
            seconds["V 200"] <= max_seconds
        ),
        "V 1,000 in 40 s": seconds["V 1,000"] <= 40,
        "converged": table["R-hat"].max() <= 1.01,
        "memory at most 1.5 times the data plus 0.5 GB": (
            table["peak GB"] <= 1.5 * table["data GB"] + 0.5
        ).all(),
        "the search for the count adds at most 45 s": search_seconds <= 45,
        "the scan reads and scores 40,000 SNPs a second": rate >= 40_000,
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
