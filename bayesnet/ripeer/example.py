"""Simulated datasets in real file formats: the demo's example, and draws from the prior."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.core.simulation import ExampleDataset, write_tables
from bayesnet.data.simulate import build_region_modules, simulate_people
from bayesnet.ripeer.fit import RiPEERFit
from bayesnet.ripeer.simulate import COVARIATES, simulate_study

SUBJECT_COUNT = 400
# Points of the memory score per mm of thickness, in each region of a module.
TRUE_EFFECTS = {"temporal": 4.0, "visual": -3.0}


def write_example(folder: Path, seed: int) -> ExampleDataset:
    """Write a memory score, FreeSurfer thickness tables, and a modular structural network.

    Args:
        folder: The output directory.
        seed: The random seed.

    Returns:
        The options of `RiPEER` that read the files, and a function that compares a fit with the
        true coefficients.
    """
    rng = np.random.default_rng(seed)
    modules = build_region_modules()
    module_indices = pd.factorize(modules)[0]
    node_count = len(modules)
    is_same_module = module_indices[:, None] == module_indices
    has_edge = rng.random((node_count, node_count)) < np.where(is_same_module, 0.7, 0.03)
    weights = np.triu(has_edge * rng.integers(np.where(is_same_module, 200, 20), 600), 1)

    subjects = simulate_people(pd.Index([f"{k + 1:03}" for k in range(SUBJECT_COUNT)]), rng)
    age = subjects["age"].to_numpy(float) - subjects["age"].mean()
    deviation = rng.normal(0, 0.15, (SUBJECT_COUNT, node_count)) + rng.normal(
        0, 0.06, (SUBJECT_COUNT, 1)
    )
    thickness = (rng.uniform(2, 3.2, node_count) + deviation - 0.006 * age[:, None]).round(3)
    b = modules.map(TRUE_EFFECTS).fillna(0)
    memory = (
        100 + (thickness - thickness.mean(axis=0)) @ b - 0.3 * age + rng.normal(0, 4, SUBJECT_COUNT)
    )

    folder.mkdir(parents=True, exist_ok=True)
    table_paths = [folder / "participants.tsv"]
    subjects.assign(memory=memory.round(1)).to_csv(table_paths[0], sep="\t", index=False)
    b.index = modules.index.str.replace("^L", "lh", regex=True).str.replace("^R", "rh", regex=True)
    b = b.add_suffix("_thickness")
    for hemisphere in ("lh", "rh"):
        table = pd.DataFrame(thickness, subjects.iloc[:, 0], b.index).filter(regex=f"^{hemisphere}")
        table[f"{hemisphere}_MeanThickness_thickness"] = table.mean(axis=1).round(5)
        table_paths.append(folder / f"{hemisphere}.aparc.thickness.tsv")
        table.to_csv(table_paths[-1], sep="\t", index_label=f"{hemisphere}.aparc.thickness")
    pd.DataFrame(weights + weights.T, modules.index, modules.index).to_csv(folder / "network.csv")
    options = {
        "data": list(map(str, table_paths)),
        "network": str(folder / "network.csv"),
        "outcome": "memory",
        "covariates": "age + sex + C(site)",
    }
    return ExampleDataset(options, partial(compare_with_truth, b[b != 0]))


def write_simulation(directory: Path, seed: int) -> ExampleDataset:
    """Write 200 subjects and 100 features from `simulate_study` with `seed` to `directory`."""
    study = simulate_study(seed=seed)
    options = write_tables(directory, study.data, study.network)
    options |= {"outcome": "y", "covariates": " + ".join(COVARIATES)}
    return ExampleDataset(options, partial(compare_with_truth, study.b))


def compare_with_truth(true_effects: pd.Series, fit: RiPEERFit) -> pd.DataFrame:
    """Tabulate each of `true_effects` with its estimate and interval in `fit`."""
    table = fit.coefficients().loc[true_effects.index, ["estimate", "lower", "upper"]]
    table.insert(0, "planted", true_effects)
    is_covered = table["planted"].between(table["lower"], table["upper"])
    return table.assign(found=np.where(is_covered, "in the interval", "(missed)")).reset_index(
        names="feature"
    )


SIMULATIONS = {"example": write_example, "cliques": write_simulation}
