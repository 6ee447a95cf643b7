"""The experiment of `benchmarks/nrss_simulation2.py`, which tests run with other seeds."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.fit import NRSSFit
from bayesnet.nrss.simulate import Simulation


def write_study(study: Simulation, directory: Path) -> None:
    write_bed(directory / "cohort.bed", study.genotypes)
    subjects = study.genotypes.subjects.to_numpy(str)
    np.savez(directory / "scans.npz", connectomes=study.connectomes.to_numpy(), subject=subjects)


def fit_files(directory: Path, seed: int) -> NRSSFit:
    return bn.NRSS(directory / "scans.npz", directory / "cohort.bed").fit(seed=seed, quiet=True)


def compute_accuracy(selected: pd.Index, causal: pd.Index) -> dict[str, float]:
    true_positive_count = len(selected.intersection(causal))
    return {
        "sensitivity": true_positive_count / len(causal),
        "precision": true_positive_count / len(selected),
    }
