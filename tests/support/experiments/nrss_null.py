"""The experiment of `benchmarks/nrss_null.py`, which tests run with other seeds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.simulate import inject_effects


def summarize_null_runs(
    connectomes: bn.Connectomes, genotypes: bn.Genotypes, seeds: Iterable[int]
) -> pd.Series:
    """Count the runs with any selection, and compare small p-values with their expected counts."""
    has_selection = []
    p_values = []
    for seed in seeds:
        study = inject_effects(connectomes, genotypes, n_causal=0, seed=seed)
        snps = bn.NRSS(study.connectomes, study.genotypes).fit(seed=seed, quiet=True).snps
        has_selection.append(snps["selected"].any())
        p_values.append(snps["scan_p_value"].dropna())
    pooled = np.concatenate(p_values)
    ratios = {
        f"O/E {threshold:g}": np.mean(pooled <= threshold) / threshold
        for threshold in (0.01, 0.001, 0.0001)
    }
    return pd.Series({"runs": len(has_selection), "selecting": sum(has_selection), **ratios})
