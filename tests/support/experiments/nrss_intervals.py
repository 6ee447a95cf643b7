"""The experiment of `benchmarks/nrss_intervals.py`, which tests run with other seeds."""

from pathlib import Path

import numpy as np

import bayesnet as bn
from bayesnet.nrss.fit import NRSSFit
from bayesnet.nrss.simulate import Simulation, inject_binary_effects, inject_effects
from tests.support.datasets import (
    load_european_genotypes,
    load_hcp_binary_connectomes,
    load_hcp_connectomes,
)
from tests.support.measurement import time_call


def compute_coverage(study: Simulation, fit: NRSSFit) -> dict[str, float]:
    """Compute coverage over all reported edges and all true nodes. An omitted node is uncovered."""
    edges = fit.edges.set_index(["snp", "node_a", "node_b"])
    nodes = fit.node_effects
    is_reported = []
    is_edge_covered = []
    is_node_covered = []
    for snp in study.causal:
        truth = study.get_true_effect(snp)
        true_edges = truth.where(np.triu(truth != 0)).stack().dropna()
        is_reported += [(snp, *pair) in edges.index for pair in true_edges.index]
        is_edge_covered += [
            row.lower <= truth.loc[row.node_a, row.node_b] <= row.upper
            for row in fit.edges.query("snp == @snp").itertuples()
        ]
        sums = truth.sum()[lambda sums: sums != 0]
        node_intervals = nodes[nodes["snp"] == snp].set_index("node").reindex(sums.index)
        is_node_covered += list(
            (node_intervals["lower"] <= sums) & (sums <= node_intervals["upper"])
        )
    is_selected = fit.snps["selected"][study.causal]
    return {
        "planted SNPs found": is_selected.mean(),
        "other SNPs": len(fit.loci) - is_selected.sum(),
        "planted edges listed": np.mean(is_reported),
        "edges covered": np.mean(is_edge_covered),
        "nodes covered": np.mean(is_node_covered),
    }


def evaluate_study(data_directory: Path, family: str, seed: int) -> dict[str, float]:
    if family == "gaussian":
        study = inject_effects(
            load_hcp_connectomes(data_directory),
            load_european_genotypes(data_directory),
            standard_errors=6,
            seed=seed,
        )
    else:
        study = inject_binary_effects(
            load_hcp_binary_connectomes(data_directory),
            load_european_genotypes(data_directory),
            seed=seed,
        )
    model = bn.NRSS(study.connectomes, study.genotypes, family=family)
    fit, seconds = time_call(lambda: model.fit("posterior", seed=seed, quiet=True))
    return compute_coverage(study, fit) | {"passes": fit.diagnose().ok, "seconds": seconds}
