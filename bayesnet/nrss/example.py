"""Simulated studies in real file formats: the demo's example, and the paper's simulation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.core.simulation import ExampleDataset
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.simulate import simulate_genotypes, simulate_people, simulate_streamlines
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.fit import NRSSFit
from bayesnet.nrss.simulate import Simulation, generate_simulation_1
from bayesnet.stats.graphs import convert_to_edges, convert_to_matrices

SUBJECT_COUNT = 300
SNP_COUNT = 20_000
EFFECT_SIZE_IN_STANDARD_ERRORS = 4.0  # per edge
LANGUAGE = (
    "L_(parsopercularis|parstriangularis|superiortemporal|middletemporal|supramarginal|bankssts|"
    "inferiorparietal|insula|transversetemporal)"
)
SENSORIMOTOR = "._(precentral|postcentral|paracentral|superiorparietal)"
VISUAL = "._(cuneus|lingual|pericalcarine|lateraloccipital)"
DEFAULT_MODE = (
    "._(precuneus|posteriorcingulate|isthmuscingulate|medialorbitofrontal|parahippocampal)"
)
# Each injected effect: its shape, its sign, and regular expressions for the nodes of u and of v.
TRUE_EFFECTS = (
    ("clique", -1, LANGUAGE, LANGUAGE),
    ("hub", 1, "R_superiorfrontal", ".*"),
    ("block", 1, SENSORIMOTOR, VISUAL),
    ("clique", -1, DEFAULT_MODE, DEFAULT_MODE),
)


def write_example(folder: Path, seed: int) -> ExampleDataset:
    """Write a genome with LD, one matrix of streamline counts per subject, and covariates.

    Args:
        folder: The output directory.
        seed: The random seed.

    Returns:
        The model options that read the files, and a comparison of a fit with the true effects.
    """
    rng = np.random.default_rng(seed)
    genotypes = simulate_genotypes(SUBJECT_COUNT, SNP_COUNT, ld=0.985, seed=rng)
    participants = simulate_people(genotypes.subjects, rng)
    log_weights, nodes = simulate_streamlines(participants, rng)

    dosages = genotypes.to_numpy()
    causal = np.sort(
        rng.choice(np.flatnonzero(dosages.std(axis=0) > 0.5), len(TRUE_EFFECTS), replace=False)
    )
    shapes, signs, *expressions = zip(*TRUE_EFFECTS, strict=True)
    u, v = (np.array([nodes.str.fullmatch(text) for text in side]) for side in expressions)
    patterns = convert_to_edges((u[:, :, None] & v[:, None]) | (v[:, :, None] & u[:, None]))
    size = (
        np.array(signs)
        * EFFECT_SIZE_IN_STANDARD_ERRORS
        / (np.sqrt(SUBJECT_COUNT) * dosages[:, causal].std(axis=0))
    )
    coefficients = size[:, None] * patterns * log_weights.std(axis=0)
    log_weights += (dosages[:, causal] - dosages[:, causal].mean(axis=0)) @ coefficients
    counts = np.expm1(log_weights.clip(0)).round()

    (folder / "connectomes").mkdir(parents=True, exist_ok=True)
    header = "\t".join(["Node", *nodes])
    for subject, matrix in zip(
        genotypes.subjects, convert_to_matrices(counts.astype(int)), strict=True
    ):
        rows = [
            "\t".join([node, *map(str, row)])
            for node, row in zip(nodes, matrix.tolist(), strict=True)
        ]
        (folder / "connectomes" / f"sub-{subject}_relmat.tsv").write_text(
            "\n".join([header, *rows, ""])
        )
    write_bed(folder / "cohort.bed", genotypes)
    participants.to_csv(folder / "participants.tsv", sep="\t", index=False)

    options = {
        "connectomes": str(folder / "connectomes" / "sub-*_relmat.tsv"),
        "genotypes": str(folder / "cohort.bed"),
        "data": str(folder / "participants.tsv"),
        "covariates": "age + sex + C(site)",
        "transform": "log1p",
    }
    scans = Connectomes.from_edges(log_weights, nodes=nodes)
    truth = Simulation(scans, genotypes, genotypes.variants.index[causal], coefficients)
    return ExampleDataset(options, partial(compare_with_truth, truth, list(map(str, shapes))))


def write_simulation(directory: Path, seed: int) -> ExampleDataset:
    """Write the training subjects of the first scenario of the paper's Simulation 1.

    Args:
        directory: The output directory.
        seed: The random seed.
    """
    truth = generate_simulation_1(n_people=100, seed=seed)
    directory.mkdir(parents=True, exist_ok=True)
    scans_path = directory / "connectomes.npz"
    bed_path = directory / "cohort.bed"
    np.savez(
        scans_path,
        connectomes=truth.connectomes.to_numpy(),
        subject=truth.genotypes.subjects.to_numpy(str),
    )
    write_bed(bed_path, truth.genotypes)
    return ExampleDataset(
        {"connectomes": str(scans_path), "genotypes": str(bed_path)},
        partial(compare_with_truth, truth, ["clique"] * len(truth.causal)),
    )


def compare_with_truth(truth: Simulation, shapes: Sequence[str], fit: NRSSFit) -> pd.DataFrame:
    """Compare the loci of a fit with the injected effects.

    Args:
        truth: The simulated study.
        shapes: The true shape of the effect of each causal SNP.
        fit: A fit of that study.

    Returns:
        One row per causal SNP, with the locus whose credible set contains it, followed by one row
        per locus that contains no causal SNP.
    """
    rows = []
    for snp, shape in zip(truth.causal, shapes, strict=True):
        true_effect = truth.get_true_effect(snp).to_numpy()
        lead = fit.snps.loc[snp, "locus"]
        row = {
            "planted": snp,
            "shape": shape,
            "nodes": true_effect.any(axis=1).sum(),
            "found": "(missed)",
        }
        if pd.notna(lead):
            estimated_effect = fit.effect(lead).to_numpy()
            # The lead's dosage may correlate negatively with that of the causal SNP.
            pair = truth.genotypes.subset(
                snps=truth.genotypes.variants.index.get_indexer([snp, lead])
            )
            allele_orientation = np.sign(np.cov(pair.to_numpy().T)[0, 1])
            row |= {
                "found": lead,
                "shape_found": fit.loci.loc[lead, "shape"],
                "set_size": fit.loci.loc[lead, "set_size"],
                "nodes_found": np.sum(estimated_effect.any(axis=1) & true_effect.any(axis=1)),
                "extra_nodes": np.sum(estimated_effect.any(axis=1) & ~true_effect.any(axis=1)),
                "map_correlation": allele_orientation
                * np.corrcoef(estimated_effect.ravel(), true_effect.ravel())[0, 1],
            }
        rows.append(row)
    for lead in fit.loci.index.difference(fit.snps.loc[truth.causal, "locus"].dropna()):
        locus = fit.loci.loc[lead]
        rows.append(
            {
                "planted": "(none)",
                "found": lead,
                "shape_found": locus["shape"],
                "set_size": locus["set_size"],
                "extra_nodes": locus["n_nodes"],
            }
        )
    return pd.DataFrame(rows).convert_dtypes()


SIMULATIONS = {"example": write_example, "paper": write_simulation}
