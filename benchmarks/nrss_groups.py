"""Two groups of real scans: power, false edges and run time of NRSS, NBS, TFNBS and cNBS."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnet as bn
from bayesnet.nrss.fit import NRSSFit
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices
from benchmarks.common import parse_arguments, print_table, report_results
from tests.support.experiments.nrss_sample_size import read_lobes
from tests.support.injection import draw_effect, find_common_edges, get_edge_indices, read_log_edges
from tests.support.measurement import map_in_processes, time_call

PEER_REQUIREMENT = "tfnbs==1.1.*"
PEER_SCRIPT = Path(__file__).with_name("peers") / "run_tfnbs.py"
SIGNIFICANCE_LEVEL = 0.05
LOBE_BLOCK = "block of two lobes"
SIZES = {  # standard errors per edge
    "none": 0.0,
    "clique": 2.0,
    "hub": 1.8,
    "partial hub": 2.7,
    "block": 1.9,
    LOBE_BLOCK: 1.0,
    "edge": 4.5,
    "tree": 3.5,
    "global": 0.9,
    "diffuse": 0.5,
}


def compare_methods(data_directory: Path, python: Path, case: tuple[str, int]) -> pd.DataFrame:
    """Run every method on one study of 100 against 100 subjects. All get the atlas's lobes."""
    shape, seed = case
    edges = read_log_edges(data_directory, "hcp200_reading")
    lobes = read_lobes(data_directory)
    rng = np.random.default_rng(seed)
    group = rng.permutation(len(edges)) % 2
    is_common = find_common_edges(edges)
    truth = draw_effect(
        edges, group, shape if shape not in ("none", LOBE_BLOCK) else "global", SIZES[shape], rng
    )
    while shape == LOBE_BLOCK:
        block = np.outer(*(lobes == lobe for lobe in rng.permutation(lobes.max() + 1)[:2]))
        if is_common[convert_to_edges(block | block.T)].mean() >= 0.5:
            truth *= convert_to_edges(block | block.T)
            break
    matrices = convert_to_matrices(edges + np.outer(group, truth))
    atlas = pd.DataFrame({"name": map(str, range(lobes.size)), "network": lobes})

    def fit_nrss() -> NRSSFit:
        model = bn.NRSS(
            matrices, data=pd.DataFrame({"group": group}), exposure="group", atlas=atlas
        )
        return model.fit(seed=seed, workers=1, quiet=True)

    fit, seconds = time_call(fit_nrss)
    results = {"NRSS": (fit.p_value, get_edge_indices(fit, fit.edges), seconds)}
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(paths[0], matrices=matrices, group=group, networks=lobes, seed=seed)
        subprocess.run([python, PEER_SCRIPT, *paths], check=True, capture_output=True)
        with np.load(paths[1]) as output:
            for name in (key for key in output if not key.endswith("seconds")):
                p_values = convert_to_edges(output[name])
                significant_edges = np.flatnonzero(p_values < SIGNIFICANCE_LEVEL)
                results[name] = p_values.min(), significant_edges, float(output[f"{name} seconds"])
    rows = {
        name: {
            "power": p_value < SIGNIFICANCE_LEVEL,
            "false edges": np.mean(truth[significant_edges] == 0)
            if significant_edges.size
            else np.nan,
            "seconds": seconds,
        }
        for name, (p_value, significant_edges, seconds) in results.items()
    }
    return pd.DataFrame(rows, dtype=float).T.rename_axis("method").assign(shape=shape)


def main() -> None:
    options = parse_arguments(__doc__, default_run_count=10)
    cases = [(shape, seed) for shape in SIZES for seed in options.seeds]
    with tempfile.TemporaryDirectory() as environment:
        python = Path(environment, "bin", "python")
        subprocess.run(["uv", "venv", "-q", environment], check=True)
        subprocess.run(
            ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, PEER_REQUIREMENT],
            check=True,
        )
        runs = pd.concat(map_in_processes(partial(compare_methods, options.data, python), cases))
    methods = runs.index.unique()
    means = runs.groupby(["shape", "method"]).mean()
    power, false_edges = (
        means[name].unstack().loc[list(SIZES), methods].rename_axis(name)
        for name in ("power", "false edges")
    )
    print_table(power)
    print_table(false_edges.drop("none"))
    targets = {
        f"{shape}: at least the power of the best peer": row["NRSS"] >= row.max()
        for shape, row in power.drop("none").iterrows()
    }
    report_results(runs.groupby("method")[["seconds"]].median().loc[methods].T, targets)


if __name__ == "__main__":
    main()
