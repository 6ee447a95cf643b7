"""The experiment of `benchmarks/nrss_tails.py`, which tests run with other seeds."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import add_twins, inject_effects
from tests.support.datasets import load_european_genotypes
from tests.support.injection import DATASETS, read_log_edges
from tests.support.measurement import map_in_processes

SNPS_PER_SCAN = 100_000
SIGNIFICANCE_LEVELS = (1e-3, 1e-4, 1e-5, 1e-6)


def count_small_p_values(data_directory: Path, case: str, seed: int) -> np.ndarray:
    """Scan real scans with independent SNPs; return the number tested, and below each level.

    Allele frequencies are those of the real panel, or 0.5% to 3% for rare alleles.
    """
    rng = np.random.default_rng(seed)
    edges = read_log_edges(data_directory, case if case in DATASETS else DATASETS[seed % 2])
    if case == "32 subjects":
        edges = edges[rng.permutation(len(edges))[:32]]
    frequencies = rng.choice(
        np.nanmean(load_european_genotypes(data_directory).to_numpy(), axis=0) / 2, SNPS_PER_SCAN
    )
    if case == "rare alleles":
        frequencies = rng.uniform(0.005, 0.03, SNPS_PER_SCAN)
    uniforms = rng.random((2, len(edges), SNPS_PER_SCAN), np.float32)
    genotypes = bn.Genotypes(np.sum(uniforms < frequencies, axis=0, dtype=np.int8))
    study = inject_effects(bn.Connectomes.from_edges(edges), genotypes, n_causal=0, seed=seed)
    relatives = "none"
    if case == "twins":
        study, relatives = add_twins(study, seed)
        relatives = relatives.to_dict()
    model = bn.NRSS(study.connectomes, study.genotypes, relatives=relatives, ancestry=0)
    p_values = model.scan(seed, workers=1, quiet=True)["p_value"].dropna()
    return np.array(
        [p_values.size, *(np.sum(p_values <= threshold) for threshold in SIGNIFICANCE_LEVELS)]
    )


def measure_ratios(data_directory: Path, case: str, seeds: range) -> pd.Series:
    snp_count, *observed = np.sum(
        map_in_processes(partial(count_small_p_values, data_directory, case), seeds), axis=0
    )
    ratios = {
        f"O/E {threshold:g}": observed_count / (threshold * snp_count)
        for threshold, observed_count in zip(SIGNIFICANCE_LEVELS, observed, strict=True)
    }
    return pd.Series({"null SNPs": snp_count, **ratios})
