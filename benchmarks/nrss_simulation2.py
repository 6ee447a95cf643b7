"""Simulation 2 at genome scale, from a .bed file, timed against one matrix product and PLINK 2."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import Simulation, generate_simulation_1, generate_simulation_2
from bayesnet.runtime.threads import get_allocated_cores
from benchmarks.common import parse_arguments, report_results, run_in_subprocess
from tests.support.experiments.nrss_simulation2 import compute_accuracy, fit_files, write_study
from tests.support.measurement import time_call

PLINK_EDGE_COUNT = 200  # PLINK's time is linear in the edge count, so it is extrapolated


def measure_fit(directory: Path, seed: int) -> tuple[pd.Index, float]:
    """Return the selected SNPs, and the seconds to read and fit after a warm-up."""
    warm_up = generate_simulation_1(n_people=100, seed=seed)
    bn.NRSS(warm_up.connectomes, warm_up.genotypes).fit(seed=seed, quiet=True)
    fit, seconds = time_call(lambda: fit_files(directory, seed))
    fit.save(directory / "fit.nc")
    return fit.loci.index, seconds


def measure_report(directory: Path) -> tuple[float, float]:
    """Return the report's seconds, including loading and imports, and its size in megabytes."""
    path, seconds = time_call(
        lambda: bn.load(directory / "fit.nc").report(directory / "report.html")
    )
    return seconds, path.stat().st_size / 1e6


def time_matrix_product(snp_count: int, subject_count: int, edge_count: int) -> float:
    """Return the minimum seconds of three float32 products into preallocated memory."""
    rng = np.random.default_rng(0)
    x = rng.random((snp_count, subject_count), np.float32)
    y = rng.random((subject_count, edge_count), np.float32)
    out = x @ y
    return min(time_call(lambda: np.matmul(x, y, out=out))[1] for _ in range(3))


def time_plink(study: Simulation, directory: Path) -> float:
    """Time the edgewise scan, writing only p < 1e-7, extrapolated from two edge counts."""
    ids = study.genotypes.subjects
    seconds = []
    for edge_count in (PLINK_EDGE_COUNT, 3 * PLINK_EDGE_COUNT):
        table = pd.DataFrame(study.connectomes.edges[:, :edge_count], [ids, ids]).add_prefix("edge")
        table.rename_axis(["FID", "IID"]).to_csv(directory / "edges.tsv", sep="\t")
        command = "plink2 --bfile cohort --pheno edges.tsv --glm allow-no-covars --pfilter 1e-7"
        command_arguments = [*command.split(), "--threads", str(get_allocated_cores())]
        seconds.append(
            time_call(
                lambda argv=command_arguments: subprocess.run(
                    argv, cwd=directory, check=True, capture_output=True
                )
            )[1]
        )
    per_edge = (seconds[1] - seconds[0]) / (2 * PLINK_EDGE_COUNT)
    return seconds[0] + per_edge * (study.connectomes.edges.shape[1] - PLINK_EDGE_COUNT)


def main() -> None:
    seed = parse_arguments(__doc__, needs_data=False).seed
    study = generate_simulation_2(seed=seed)
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_study(study, directory)
        (selected, seconds), peak_gigabytes = run_in_subprocess(measure_fit, directory, seed)
        report = run_in_subprocess(measure_report, directory)[0]
        plink_seconds = time_plink(study, directory) if shutil.which("plink2") else np.nan
    product_seconds = time_matrix_product(
        len(study.genotypes.variants), *study.connectomes.edges.shape
    )
    results = pd.Series(
        compute_accuracy(selected, study.causal)
        | {
            "peak GB": peak_gigabytes,
            "fit, s": seconds,
            "product, s": product_seconds,
            "fit / product": seconds / product_seconds,
            "PLINK 2 (scaled), s": plink_seconds,
            "PLINK 2 / fit": plink_seconds / seconds,
            "report, s": report[0],
            "report, MB": report[1],
        }
    )
    targets = {
        "sensitivity and precision at least 0.9": min(results.sensitivity, results.precision)
        >= 0.9,
        "a report in 10 s and 5 MB": report[0] <= 10 and report[1] <= 5,
        "under 2 GB": peak_gigabytes < 2,
        "at most 10 times the product": seconds <= 10 * product_seconds,
    }
    report_results(
        results,
        targets
        | ({"twice as fast as PLINK 2": plink_seconds >= 2 * seconds} if plink_seconds > 0 else {}),
    )


if __name__ == "__main__":
    main()
