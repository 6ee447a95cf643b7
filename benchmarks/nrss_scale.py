"""NRSS at biobank sizes: memory, time against the float32 product, growth, and two workers."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.core.sampling import Sampling
from bayesnet.data.simulate import simulate_genotypes, simulate_people
from bayesnet.genetics.operator import BLOCK_SIZE
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.simulate import generate_simulation_1, inject_effects
from bayesnet.stats.graphs import get_edge_endpoints
from benchmarks.common import parse_arguments, report_results, run_in_subprocess
from benchmarks.nrss_simulation2 import time_matrix_product
from tests.support.experiments.nrss_simulation2 import compute_accuracy
from tests.support.measurement import time_call

NODE_COUNT = 87
CAUSAL_COUNT = 20
FACTOR_COUNT = 5
FILE_COUNT = 10
EDGE_COUNT = NODE_COUNT * (NODE_COUNT - 1) // 2
MANY_SNPS = (506, 1_300_000)
MANY_SUBJECTS = (20_000, 50_000)
HALF_SNPS = (506, 650_000)
HALF_SUBJECTS = (10_000, 50_000)


def write_study(directory: Path, subject_count: int, snp_count: int, seed: int) -> pd.Index:
    """Write edges with shared factors and cliques at 4 standard errors; return the causal SNPs."""
    rng = np.random.default_rng(seed)
    genotypes = simulate_genotypes(subject_count, snp_count, ld=0.7, seed=rng)
    for k, snps in enumerate(np.array_split(np.arange(snp_count), FILE_COUNT)):
        write_bed(directory / f"part{k}.bed", genotypes.subset(snps=snps))
    regions = rng.normal(0, 0.25, (subject_count, NODE_COUNT))
    first, second = get_edge_endpoints(NODE_COUNT)
    edges = rng.normal(size=(subject_count, EDGE_COUNT)) + regions[:, first] + regions[:, second]
    edges += rng.normal(size=(subject_count, FACTOR_COUNT)) @ rng.normal(
        0, 0.2, (FACTOR_COUNT, EDGE_COUNT)
    )
    study = inject_effects(
        bn.Connectomes.from_edges(edges), genotypes, n_causal=CAUSAL_COUNT, seed=seed
    )
    scans = study.connectomes.edges.astype(np.float32)
    ids = study.genotypes.subjects
    np.savez(directory / "scans.npz", connectomes=scans, subject=ids.to_numpy(str))
    simulate_people(ids, rng).to_csv(directory / "people.csv", index=False)
    return study.causal


def build_model(directory: Path) -> bn.NRSS:
    files = directory / "scans.npz", directory / "part*.bed", directory / "people.csv"
    return bn.NRSS(*files, covariates="age + sex + C(site)", edge_order="upper")


def measure_task(
    directory: Path, task: str, seed: int, run_options: dict
) -> tuple[pd.Index, float, float, float]:
    """Time the model's method `task` after a warm-up, from the files and with a checkpoint.

    Returns:
        The loci, the measured seconds, and the estimated seconds and gigabytes.
    """
    warm_up = generate_simulation_1(n_people=100, seed=seed)
    bn.NRSS(warm_up.connectomes, warm_up.genotypes).fit(seed=seed, quiet=True, **run_options)
    with tempfile.TemporaryDirectory() as checkpoint_directory:
        run_options = run_options | {
            "seed": seed,
            "quiet": True,
            "checkpoint": Path(checkpoint_directory, "checkpoint"),
        }
        model, read_seconds = time_call(lambda: build_model(directory))
        result, seconds = time_call(lambda: getattr(model, task)(**run_options))
    cost = model.cost("map", Sampling())
    loci = result.loci.index if task == "fit" else result.index[:0]
    return loci, read_seconds + seconds, cost.estimate_seconds(2), cost.estimate_memory(2) / 1e9


def time_cluster_scan(directory: Path, workers: int, seed: int) -> float:
    from distributed import LocalCluster

    with LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None) as cluster:
        run_options = {"client": cluster.scheduler_address, "workers": workers}
        return run_in_subprocess(measure_task, directory, "scan", seed, run_options)[0][1]


def measure_size(
    subject_count: int, snp_count: int, seed: int, compare_workers: bool
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        causal = run_in_subprocess(write_study, directory, subject_count, snp_count, seed)[0]
        (loci, seconds, estimated_seconds, estimated_gigabytes), peak_gigabytes = run_in_subprocess(
            measure_task, directory, "fit", seed, {}
        )
        row = compute_accuracy(loci, causal) | {
            "fit, s": seconds,
            "estimated, s": estimated_seconds,
        }
        row |= {"peak GB": peak_gigabytes, "estimated GB": estimated_gigabytes}
        row["scan, s"] = run_in_subprocess(measure_task, directory, "scan", seed, {})[0][1]
        if compare_workers:
            one_worker_seconds = run_in_subprocess(
                measure_task, directory, "scan", seed, {"workers": 1}
            )[0][1]
            row["two threads / one"] = one_worker_seconds / row["scan, s"]
            one_worker_seconds, two_worker_seconds = (
                time_cluster_scan(directory, workers, seed) for workers in (1, 2)
            )
            row |= {
                "scan on two Dask workers, s": two_worker_seconds,
                "two Dask workers / one": one_worker_seconds / two_worker_seconds,
            }
    block_snp_count = 16 * BLOCK_SIZE  # the full product would not fit in memory
    row["product, s"] = (
        time_matrix_product(block_snp_count, subject_count, EDGE_COUNT)
        * snp_count
        / block_snp_count
    )
    return row | {"scan / product": row["scan, s"] / row["product, s"]}


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    sizes = HALF_SNPS, MANY_SNPS, HALF_SUBJECTS, MANY_SUBJECTS
    table = pd.DataFrame({size: measure_size(*size, seed, size == MANY_SNPS) for size in sizes})
    large = table[[MANY_SNPS, MANY_SUBJECTS]]
    times = table.loc[["fit, s", "scan, s"]]
    growth = {"P": (MANY_SNPS, HALF_SNPS), "N": (MANY_SUBJECTS, HALF_SUBJECTS)}
    targets = {
        "under 4 GB": large.loc["peak GB"].max() < 4,
        "the scan within 3 times its product": large.loc["scan / product"].max() <= 3,
        "two workers at least 1.7 times one": table[MANY_SNPS].filter(like="/ one").min() >= 1.7,
    }
    for name, (full_size, half_size) in growth.items():
        ratios = times[full_size] / times[half_size]
        ratio_text = "the fit {:.2f}, the scan {:.2f}".format(*ratios)
        label = f"twice the {name} takes 1.6 to 2.4 times as long: {ratio_text}"
        targets[label] = ratios.between(1.6, 2.4).all()
    report_results(table.rename_axis(columns=["N", "P"]), targets)


if __name__ == "__main__":
    main()
