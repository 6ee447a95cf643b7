"""Small simulated studies that many tests share."""

from functools import cache
from types import SimpleNamespace

import numpy as np

import bayesnet as bn
from bayesnet.data.simulate import simulate_genotypes, simulate_people, simulate_streamlines
from bayesnet.io.genotypes.plink import write_bed
from bayesnet.nrss.simulate import inject_effects
from bayesnet.stats.graphs import convert_to_matrices


def make_small_study(
    seed, causal_count=3, subject_count=120, snp_count=400, node_count=24, standard_errors=5
):
    """Simulate correlated, heavy-tailed edges of unequal variance, with 7-node clique effects."""
    rng = np.random.default_rng(seed)
    genotypes = simulate_genotypes(subject_count, snp_count, ld=0.9, seed=rng)
    participants = simulate_people(genotypes.subjects, rng)
    edges, nodes = simulate_streamlines(participants, rng)
    scans = bn.Connectomes(
        convert_to_matrices(edges)[:, :node_count, :node_count], nodes=nodes[:node_count]
    )
    truth = inject_effects(
        scans,
        genotypes,
        n_causal=causal_count,
        clique_size=7,
        standard_errors=standard_errors,
        seed=seed,
    )
    participants["participant_id"] = "sub-" + truth.genotypes.subjects
    return SimpleNamespace(
        connectomes=truth.connectomes,
        genotypes=truth.genotypes,
        participants=participants,
        truth=truth,
    )


def write_files(study, directory):
    """Write `study` to `directory` as scans.npz, cohort.bed and people.csv."""
    scans = study.connectomes
    labels = {"subject": scans.subjects.to_numpy(str), "node": scans.nodes.to_numpy(str)}
    np.savez(directory / "scans.npz", connectomes=scans.to_numpy(), **labels)
    write_bed(directory / "cohort.bed", study.genotypes)
    study.participants.to_csv(directory / "people.csv", index=False)


def swap_alleles(genotypes, snp_indices=slice(None)):
    """Return `genotypes` with the effect and other alleles exchanged at `snp_indices`."""
    dosages = genotypes.to_numpy().copy()
    variants = genotypes.variants.copy()
    dosages[:, snp_indices] = 2 - dosages[:, snp_indices]
    alleles = [variants.columns.get_loc(name) for name in ("effect_allele", "other_allele")]
    variants.iloc[snp_indices, alleles] = variants.iloc[snp_indices, alleles[::-1]].to_numpy()
    return bn.Genotypes(dosages, subjects=genotypes.subjects, snps=variants)


@cache
def get_strong_study():
    """Return a cached study whose effects are detected even in half of its subjects."""
    return make_small_study(seed=0, subject_count=240, standard_errors=7)


def build_strong_model(**options):
    study = get_strong_study()
    inputs = {"connectomes": study.connectomes, "genotypes": study.genotypes} | options
    return bn.NRSS(**inputs, data=study.participants, covariates="age + C(site)")
