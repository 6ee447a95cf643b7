"""Simulated studies in real file formats: the demo's example, and the paper's simulation."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.blnr.design.blocks import Labels, build_pair_index_matrix, compute_edge_pairs
from bayesnet.blnr.fit import BLNRFit
from bayesnet.blnr.simulate import SimulatedStudy, build_effect_table, simulate_study
from bayesnet.core.simulation import ExampleDataset
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.simulate import build_region_modules, simulate_genotypes, simulate_people
from bayesnet.io.genotypes.plink import write_bed

SUBJECT_COUNT, SNP_COUNT = 300, 5000
# In Fisher z: per allele at the mean age, per year, and per allele and year.
TRUE_EFFECTS = {
    ("default", "default"): (0.04, 0.012, 0.012),
    ("temporal", "visual"): (-0.04, 0, 0),
    ("frontal", "sensorimotor"): (0, -0.01, 0),
}


def write_example(folder: Path, seed: int) -> ExampleDataset:
    """Simulate children with siblings and genotypes, scanned up to three times at varying ages.

    Args:
        folder: The output directory, which is created if necessary.
        seed: Seed of the random generator.

    Returns:
        The model options that read the files, and a comparison of a fit with the true effects.
    """
    rng = np.random.default_rng(seed)
    genotypes = simulate_genotypes(SUBJECT_COUNT, SNP_COUNT, ld=0.95, seed=rng)
    dosages = genotypes.to_numpy()
    snp = rng.choice(np.flatnonzero(dosages.std(axis=0) > 0.65))
    data, subject_indices = _simulate_sessions(genotypes.subjects, rng)

    atlas = build_region_modules().reset_index()
    labels, networks = pd.factorize(atlas["network"])
    block_count = len(networks)
    effects = np.zeros((block_count * (block_count + 1) // 2, 3))
    for pair, sizes in TRUE_EFFECTS.items():
        effects[build_pair_index_matrix(block_count)[*networks.get_indexer(pair)]] = sizes
    means = _simulate_block_means(data, subject_indices, dosages[:, snp], effects, rng)
    edges = _simulate_edges(means, labels, block_count, rng)
    connectomes = Connectomes.from_edges(np.tanh(edges).astype(np.float32), nodes=atlas["name"])

    options = _write_example_files(folder, connectomes, data, genotypes, atlas) | {
        "transform": "fisher-z",
        "exposure": genotypes.variants.index[snp],
        "time": "age",
        "covariates": "sex + C(site)",
        "relatives": "family",
    }
    partition = pd.Series(labels + 1, connectomes.nodes)
    truth = SimulatedStudy(connectomes, data, partition, build_effect_table(effects, block_count))
    return ExampleDataset(options, partial(compare_with_truth, truth))


def write_simulation(output_directory: Path, seed: int) -> ExampleDataset:
    """Write the paper's simulation with 1,000 subjects, 100 nodes, 50% zeros and low noise."""
    truth = simulate_study(n_people=1000, seed=seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    labels = {
        "subject": truth.data["subject"].to_numpy(str),
        "visit": truth.data["visit"].to_numpy(),
    }
    np.savez(output_directory / "edges.npz", edges=truth.connectomes.edges, **labels)
    truth.data.to_csv(output_directory / "scans.csv", index=False)
    options = {
        "connectomes": str(output_directory / "edges.npz"),
        "edge_order": "upper",
        "data": str(output_directory / "scans.csv"),
    }
    return ExampleDataset(
        options | {"exposure": "snp", "time": "time"}, partial(compare_with_truth, truth)
    )


def compare_with_truth(truth: SimulatedStudy, fit: BLNRFit) -> pd.DataFrame:
    """Tabulate the effects that are nonzero in `truth` or selected by `fit`."""
    table = truth.attach_true_effects(fit.partition, fit.effects).rename(
        columns={"truth": "planted"}
    )
    table = table[(table["planted"] != 0) | table["selected"]]
    status = np.select([~table["selected"], table["planted"] == 0], ["(missed)", "(false)"], "yes")
    return (
        table[["block_a", "block_b", "term", "planted"]]
        .assign(found=status)
        .join(table[["estimate", "lower", "upper", "pip"]])
    )


def _simulate_sessions(
    subject_ids: pd.Index, rng: np.random.Generator
) -> tuple[pd.DataFrame, IndexArray]:
    """Return a table with one row per attended session, and each row's subject index."""
    subjects = simulate_people(subject_ids, rng).assign(
        family=np.minimum(np.arange(SUBJECT_COUNT), np.arange(SUBJECT_COUNT) // 2 + 100) + 1
    )
    subject_indices, visit = np.nonzero(rng.random((SUBJECT_COUNT, 3)) < [1, 0.85, 0.7])
    entry_age = rng.uniform(9, 11, SUBJECT_COUNT)[subject_indices]
    age = (entry_age + visit * rng.normal(2, 0.15, visit.size)).round(2)
    return subjects.iloc[subject_indices].assign(session=visit + 1, age=age), subject_indices


def _simulate_block_means(
    data: pd.DataFrame,
    subject_indices: IndexArray,
    dosages: np.ndarray,
    effects: Float64Array,
    rng: np.random.Generator,
) -> Float64Array:
    """Simulate the mean of each block pair in each session, shape (scan_count, pair_count)."""
    pair_count, age = len(effects), data["age"].to_numpy()
    g = dosages[subject_indices] - dosages[subject_indices].mean()
    t = age - age.mean()
    means = np.column_stack([g, t, g * t]) @ effects.T + rng.normal(0, 0.04, (t.size, pair_count))
    intercepts = rng.normal(0, 0.05, (SUBJECT_COUNT, pair_count))[subject_indices]
    slopes = rng.normal(0, 0.008, (SUBJECT_COUNT, pair_count))[subject_indices]
    means += intercepts + slopes * t[:, None]
    family_effects = rng.normal(0, 0.03, (SUBJECT_COUNT + 1, pair_count))[data["family"]]
    means += family_effects + rng.normal(0, 0.02, (t.size, 1))
    return means


def _simulate_edges(
    means: Float64Array, labels: Labels, block_count: int, rng: np.random.Generator
) -> Float64Array:
    """Simulate Fisher z weights around the block `means`, shape (scan_count, edge_count)."""
    pairs = compute_edge_pairs(labels, block_count)
    is_within_block = np.isin(pairs, build_pair_index_matrix(block_count).diagonal())
    intercepts = rng.normal(0.1 + 0.3 * is_within_block, 0.12)
    return intercepts + means[:, pairs] + rng.normal(0, 0.15, (len(means), pairs.size))


def _write_example_files(
    output_directory: Path,
    connectomes: Connectomes,
    data: pd.DataFrame,
    genotypes: Genotypes,
    atlas: pd.DataFrame,
) -> dict[str, str]:
    """Write the inputs, and return their paths by model option."""
    paths = {
        "connectomes": output_directory / "connectomes.npz",
        "data": output_directory / "sessions.tsv",
        "genotypes": output_directory / "cohort.bed",
        "atlas": output_directory / "atlas.tsv",
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    np.savez(
        paths["connectomes"],
        correlations=connectomes.to_numpy(),
        subject=data["participant_id"].to_numpy(str),
        session=data["session"].to_numpy(),
    )
    write_bed(paths["genotypes"], genotypes)
    data.to_csv(paths["data"], sep="\t", index=False)
    atlas.to_csv(paths["atlas"], sep="\t", index=False)
    return {option: str(path) for option, path in paths.items()}


SIMULATIONS = {"example": write_example, "paper": write_simulation}
