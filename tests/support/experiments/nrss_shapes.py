"""The experiment of `benchmarks/nrss_shapes.py`, which tests run with other seeds."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.array_types import BoolArray
from bayesnet.stats.graphs import convert_to_edges
from tests.support.datasets import load_european_genotypes
from tests.support.injection import DATASETS, draw_effect, get_edge_indices, read_log_edges
from tests.support.measurement import map_in_processes

SNP_COUNT = 1000
STRONG_SIZES = (3.5, 4.0, 4.5)  # standard errors per edge, in turn
# By shape: its expected name, the multiplier of the strong sizes, and a size at which the scan
# selects the SNP in about half of the runs.
SHAPES = {
    "hub": ("hub", 1, 2.0),
    "partial hub": ("hub", 1, 2.9),
    "block": ("block", 1, 2.0),
    "clique": ("clique", 1, 2.2),
    "edge": ("edges", 2.5, 5.8),
    "global": ("diffuse", 1, 1.7),
    "diffuse": ("diffuse", 0.25, 0.55),
    "path": ("edges", 1.5, 4.9),
    "tree": ("edges", 1.5, 4.7),
    "overlapping blocks": ("block", 1, 1.8),
    "mixed hub": ("hub", 1, 1.5),
}
TARGET_SHAPES = ["hub", "partial hub", "block", "clique"]


def evaluate_fit(
    data_directory: Path, dataset: str, shape: str, is_strong: bool, seed: int
) -> dict:
    """Inject one effect at a common SNP among `SNP_COUNT` real ones, and score its description."""
    rng = np.random.default_rng(seed)
    edges = read_log_edges(data_directory, dataset)
    panel = load_european_genotypes(data_directory)
    subjects = rng.permutation(len(panel.subjects))[: len(edges)]
    snps = np.sort(rng.permutation(len(panel.variants))[:SNP_COUNT])
    dosages = panel.subset(people=subjects, snps=snps).to_numpy().astype(float)
    causal = rng.choice(np.flatnonzero(dosages.std(axis=0) > 0.45))
    name, multiplier, borderline_size = SHAPES[shape]
    size = STRONG_SIZES[seed % 3] * multiplier if is_strong else borderline_size
    sign = rng.choice([-1, 1])
    truth = draw_effect(edges, dosages[:, causal], shape, sign * size, rng)
    scans = bn.Connectomes.from_edges(edges + np.outer(dosages[:, causal], truth))
    fit = bn.NRSS(scans, dosages).fit(seed=seed, workers=1, quiet=True)
    snp = str(causal)
    if snp not in fit.loci.index:
        return {"selected": 0, "sensitivity": 0}

    locus = fit.loci.loc[snp]
    reported = fit.edges[fit.edges["snp"] == snp]
    reported_truth = truth[get_edge_indices(fit, reported)]
    is_estimated = convert_to_edges(fit.effect(snp).to_numpy()) != 0
    members = fit.subnetworks.query("snp == @snp")
    is_averaged = is_estimated
    if (members["shape"] == "diffuse").any():
        is_estimated = is_averaged = edges.std(axis=0) > 0
        if locus["shape"] != "diffuse":
            is_averaged = is_estimated & find_term_edges(members.query("shape != 'diffuse'"), scans)
    node_effects = fit.node_effects[fit.node_effects["snp"] == snp]
    node_truth = bn.Connectomes.from_edges((truth * is_estimated)[None]).to_numpy()[0].sum(axis=1)
    node_truth = node_truth[node_effects["node"].astype(int)]
    has_one_sign = shape not in ("diffuse", "mixed hub")
    return {
        "selected": 1,
        "false edges": np.sum(reported_truth == 0) / max(len(reported), 1),
        "sensitivity": np.count_nonzero(reported_truth) / np.count_nonzero(truth),
        "reversed": has_one_sign and locus["direction"] == ("lowers" if sign > 0 else "raises"),
        "named": locus["shape"] == name,
        "listed": len(reported),
        "edges covered": np.sum(
            (reported["lower"] <= reported_truth) & (reported_truth <= reported["upper"])
        ),
        "nodes covered": np.mean(
            (node_effects["lower"] <= node_truth) & (node_truth <= node_effects["upper"])
        ),
        "mean covered": locus["lower"] <= truth[is_averaged].mean() <= locus["upper"],
    }


def find_term_edges(members: pd.DataFrame, scans: bn.Connectomes) -> BoolArray:
    """Return the edges of the terms in `members`, which are rows of `fit.subnetworks`."""
    pairs = members.merge(members, on="clique").query("side_x == 'both' or side_x != side_y")
    is_member = np.zeros((len(scans.nodes), len(scans.nodes)), bool)
    is_member[pairs["node_x"].astype(int), pairs["node_y"].astype(int)] = True
    return convert_to_edges(is_member)


def summarize_runs(runs: pd.DataFrame) -> pd.Series:
    """Average over the runs. Edge coverage is pooled over all listed edges."""
    summary = runs.astype(float).mean()
    summary["edges covered"] /= summary.pop("listed") or np.nan
    summary["reversed"] = runs["reversed"].sum()
    return summary


def run_cases(
    data_directory: Path, shapes: list[str], is_strong: bool, seeds: range
) -> pd.DataFrame:
    """Return one row per run, indexed by dataset and shape."""
    cases = [
        (dataset, shape, is_strong, seed)
        for dataset in DATASETS
        for shape in shapes
        for seed in seeds
    ]
    rows = map_in_processes(partial(_evaluate_case, data_directory), cases)
    index = pd.MultiIndex.from_tuples([case[:2] for case in cases], names=["dataset", "shape"])
    return pd.DataFrame(rows, index)


def _evaluate_case(data_directory: Path, case: tuple[str, str, bool, int]) -> dict:
    return evaluate_fit(data_directory, *case)
