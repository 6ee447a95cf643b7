"""Credible sets in dense real LD: an effect of 4 standard errors per edge, in real scans."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from benchmarks.common import parse_arguments, report_results
from tests.support.datasets import load_european_genotypes
from tests.support.injection import DATASETS, draw_effect, read_log_edges
from tests.support.measurement import map_in_processes

SHAPES = ("clique", "hub", "block")


def evaluate_fit(data_directory: Path, shape: str, seed: int) -> dict[str, float]:
    """Inject one effect at a common SNP, and describe the credible set that should contain it."""
    rng = np.random.default_rng(seed)
    edges = read_log_edges(data_directory, DATASETS[0])
    panel = load_european_genotypes(data_directory, "eur503_3loci")
    subjects = rng.permutation(len(panel.subjects))[: len(edges)]
    dosages = panel.subset(people=subjects).to_numpy().astype(float)
    causal = rng.choice(np.flatnonzero(dosages.std(axis=0) > 0.45))
    x = dosages[:, causal]
    edges = edges + np.outer(x, draw_effect(edges, x, shape, rng.choice([-4, 4]), rng))
    fit = bn.NRSS(bn.Connectomes.from_edges(edges), dosages).fit(seed=seed, workers=1, quiet=True)
    lead = fit.snps["locus"][str(causal)]
    locus = fit.loci.head(1) if pd.isna(lead) else fit.loci.loc[[lead]]
    return {
        "is_covered": pd.notna(lead),
        "locus_count": len(fit.loci),
        **locus[["set_size", "purity"]].mean(),
    }


def summarize_shape(data_directory: Path, shape: str, seeds: range) -> dict[str, float]:
    runs = pd.DataFrame(map_in_processes(partial(evaluate_fit, data_directory, shape), seeds))
    return {
        "runs that find nothing": (runs["locus_count"] == 0).mean(),
        "runs with more than one locus": (runs["locus_count"] > 1).mean(),
        "coverage": runs["is_covered"].mean(),
        "median size": runs["set_size"].median(),
        "median purity": runs["purity"].median(),
    }


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=60)
    table = pd.DataFrame(
        {shape: summarize_shape(options.data, shape, options.seeds) for shape in SHAPES}
    ).T
    targets = {
        "a set contains the causal SNP in 92% of runs": table["coverage"].min() >= 0.92,
        "median size at most 6": table["median size"].max() <= 6,
    }
    report_results(table, targets)


if __name__ == "__main__":
    main()
