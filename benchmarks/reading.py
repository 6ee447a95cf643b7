"""Time text matrix input against a numpy.loadtxt loop, and QC against a read with bed-reader."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import open_bed

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.io.genotypes.plink import write_bed
from benchmarks.common import parse_arguments, report_results
from tests.support.measurement import time_call

FILE_COUNT = 2000
DISTINCT_FILE_COUNT = 100
NODE_COUNT = 200
SAMPLE_COUNT = 500
SNP_COUNT = 130_000
NUMBER_FORMATS = {"counts": "%d", "six digits": "%.6g", "numpy.savetxt's 19 digits": "%.18e"}


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    return min(time_call(function)[1] for _ in range(repeat_count))


def time_matrices(
    directory: Path, number_format: str, rng: np.random.Generator
) -> dict[str, float]:
    """Time text matrix input. To save disk space, most of the files are hard links."""
    for index in range(10 * FILE_COUNT):
        path = directory / f"sub-{index:05}.txt"
        if index >= DISTINCT_FILE_COUNT:
            os.link(directory / f"sub-{index % DISTINCT_FILE_COUNT:05}.txt", path)
        else:
            weights = np.triu(rng.normal(0, 0.3, (NODE_COUNT, NODE_COUNT)), 1)
            weights = np.expm1(10 * weights.clip(0)) if number_format == "%d" else weights
            np.savetxt(path, weights + weights.T, number_format)
    paths = sorted(directory.iterdir())
    bn.read_connectomes(paths[:20])  # compiles the parser
    return {
        "bayesnet, s": measure_min_seconds(lambda: bn.read_connectomes(paths[:FILE_COUNT]), 2),
        "baseline, s": measure_min_seconds(
            lambda: [np.loadtxt(path) for path in paths[:FILE_COUNT]], 1
        ),
        "bayesnet at ten times, s": measure_min_seconds(lambda: bn.read_connectomes(paths), 1),
    }


def time_quality_control(directory: Path, rng: np.random.Generator) -> dict[str, float]:
    """Time QC, including opening the files. The large fileset repeats the small one ten times."""
    simulated = simulate_genotypes(SAMPLE_COUNT, SNP_COUNT, ld=0.4, seed=rng)
    is_missing = rng.random((SAMPLE_COUNT, SNP_COUNT), np.float32) < 0.005
    dosages = np.where(is_missing, np.nan, simulated.to_numpy())
    small_path = directory / "small.bed"
    large_path = directory / "large.bed"
    write_bed(
        small_path, bn.Genotypes(dosages, subjects=simulated.subjects, snps=simulated.variants)
    )
    large_path.write_bytes(small_path.read_bytes()[:3] + small_path.read_bytes()[3:] * 10)
    bim = small_path.with_suffix(".bim").read_text()
    large_path.with_suffix(".bim").write_text(
        "".join(bim.replace("snp", f"copy{index}_") for index in range(10))
    )
    os.link(small_path.with_suffix(".fam"), large_path.with_suffix(".fam"))
    genotypes = bn.read_genotypes(small_path)
    genotypes.qc()
    qc_seconds = measure_min_seconds(genotypes.qc)
    print(f"Of the QC's time, .qc() itself takes {qc_seconds:.3f} s, and opening the rest.\n")
    return {
        "bayesnet, s": measure_min_seconds(lambda: bn.read_genotypes(small_path).qc(), 5),
        "baseline, s": measure_min_seconds(lambda: open_bed(small_path).read(), 5),
        "bayesnet at ten times, s": measure_min_seconds(lambda: bn.read_genotypes(large_path).qc()),
    }


def main() -> None:
    rng = np.random.default_rng(parse_arguments(__doc__, needs_data=False).seed)
    rows = {}
    with tempfile.TemporaryDirectory() as directory:
        rows["QC"] = time_quality_control(Path(directory), rng)
    for name, number_format in NUMBER_FORMATS.items():
        with tempfile.TemporaryDirectory() as directory:
            rows[name] = time_matrices(Path(directory), number_format, rng)
    table = pd.DataFrame(rows).T
    ratios = table["bayesnet, s"] / table["baseline, s"]
    table["bayesnet / baseline"] = ratios
    table["growth"] = table["bayesnet at ten times, s"] / table["bayesnet, s"]
    targets = {
        "matrices at least twice as fast": (ratios.drop("QC") <= 0.5).all(),
        "QC at most 3 times the read": ratios["QC"] <= 3,
        "ten times the size takes at most 12 times as long": (table["growth"] <= 12).all(),
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
