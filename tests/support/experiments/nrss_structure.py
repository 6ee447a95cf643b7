"""The experiment of `benchmarks/nrss_structure.py`, which tests run with other seeds."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import add_populations, add_twins, inject_effects
from tests.support.datasets import (
    load_european_genotypes,
    load_hcp_binary_connectomes,
    load_hcp_connectomes,
)
from tests.support.measurement import map_in_processes

SIGNIFICANCE_LEVELS = (0.1, 0.01, 0.001, 0.0001)


def evaluate_study(data_directory: Path, case: str, seed: int) -> tuple[bool, np.ndarray]:
    """Return whether any SNP was selected, and observed over expected counts of small p-values."""
    structure, _, declaration = case.partition(", ")
    scans = (
        load_hcp_binary_connectomes(data_directory)
        if structure == "binary"
        else load_hcp_connectomes(data_directory)
    )
    study = inject_effects(scans, load_european_genotypes(data_directory), n_causal=0, seed=seed)
    table = None
    options: dict = {"family": "binomial"} if structure == "binary" else {}
    if structure != "binary":
        study, group = (add_twins if structure == "twins" else add_populations)(study, seed=seed)
        if declaration == "declared":
            table = group.rename("group").rename_axis("subject").reset_index()
            options = {"relatives" if structure == "twins" else "covariates": "group"}
        elif declaration == "ignored":
            options = {"relatives": "none", "ancestry": 0}
    model = bn.NRSS(study.connectomes, study.genotypes, table, **options)
    if declaration == "ignored":  # a fit would spend minutes on its false SNPs
        p_values = model.scan(seed, workers=1, quiet=True)["p_value"].dropna()
        has_selection = p_values.min() < 0.05 / p_values.size
    else:
        snps = model.fit(seed=seed, workers=1, quiet=True).snps
        p_values = snps["scan_p_value"].dropna()
        has_selection = snps["selected"].any()
    return has_selection, np.array(
        [np.mean(p_values <= threshold) / threshold for threshold in SIGNIFICANCE_LEVELS]
    )


def summarize_null_runs(data_directory: Path, case: str, seeds: range) -> pd.Series:
    selections, ratios = zip(
        *map_in_processes(partial(evaluate_study, data_directory, case), seeds), strict=True
    )
    pooled = dict(
        zip(
            (f"O/E {threshold:g}" for threshold in SIGNIFICANCE_LEVELS),
            np.mean(ratios, axis=0),
            strict=True,
        )
    )
    return pd.Series({"runs": len(seeds), "selecting": sum(selections), **pooled})
