"""The paper's two simulations, and injection of cliques, twins and populations into real scans."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.simulate import simulate_genotypes
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.genetics.operator import center_dosages
from bayesnet.stats.graphs import compute_clique_edges, convert_to_matrices


@dataclass(frozen=True)
class Simulation:
    """Simulated data, with their true effects."""

    connectomes: Connectomes
    genotypes: Genotypes
    causal: pd.Index  # SNP names
    coefficients: Float64Array  # causal SNPs × edges, per effect allele

    def get_true_effect(self, snp: str) -> pd.DataFrame:
        """Return the true effect of `snp` as nodes × nodes, in the layout of `NRSSFit.effect`."""
        nodes = self.connectomes.nodes
        edges = self.coefficients[self.causal == snp].sum(axis=0)
        return pd.DataFrame(convert_to_matrices(edges), nodes, nodes)

    def select_subjects(self, rows: slice) -> "Simulation":
        """Return the study of the subjects in `rows`, for training or testing."""
        ids = self.connectomes.subjects[rows]
        scans = self.connectomes
        return Simulation(
            Connectomes.from_edges(scans.edges[rows], subjects=ids, nodes=scans.nodes),
            self.genotypes.subset(people=np.arange(len(scans))[rows]),
            self.causal,
            self.coefficients,
        )


def generate_simulation_1(
    genotypes: Genotypes | None = None,
    *,
    n_nodes: int = 20,
    noise_variance: float = 0.1,
    pattern: str = "P1",
    rank: int = 1,
    n_people: int = 300,
    seed: int | None = None,
) -> Simulation:
    """Generate the paper's Simulation 1: 2,000 SNPs in 20 runs of 100, of which 100 are causal.

    A clique has 75% of the nodes up to 20 nodes and 50% beyond, with weights of variance 0.5.

    Args:
        genotypes: Real genotypes to sample subjects from; by default, synthetic ones.
        n_nodes: The number of nodes.
        noise_variance: The noise variance of each edge.
        pattern: "P1" for causal SNPs in 2 runs, or "P2" for 10 runs.
        rank: The number of cliques per causal SNP.
        n_people: The number of subjects. The paper trains on 100 of its 300.
        seed: The random seed.
    """
    causal_run_counts = {"P1": 2, "P2": 10}
    if pattern not in causal_run_counts:
        raise build_unknown_name_error("pattern", pattern, causal_run_counts)
    rng = np.random.default_rng(seed)
    genotypes = _sample_genotypes(genotypes, n_people, 2000, rng)
    runs = np.sort(rng.choice(len(genotypes.variants) // 100, 20, replace=False))
    genotypes = genotypes.subset(snps=(100 * runs[:, None] + np.arange(100)).ravel())
    causal_run_count = causal_run_counts[pattern]
    causal_by_run = [
        100 * run + rng.permutation(100)[: 100 // causal_run_count]
        for run in rng.permutation(20)[:causal_run_count]
    ]
    sizes = np.full(100 * rank, round(n_nodes * (0.75 if n_nodes <= 20 else 0.5)))
    u = _draw_memberships(sizes, n_nodes, rng) * rng.normal(0, np.sqrt(0.5), (sizes.size, n_nodes))
    coefficients = compute_clique_edges(u).reshape(100, rank, -1).sum(axis=1)
    causal = np.sort(np.concatenate(causal_by_run))
    signal = _read_centered_dosages(genotypes, causal) @ coefficients
    return _build_simulation(
        genotypes, causal, coefficients, rng.normal(signal, np.sqrt(noise_variance))
    )


def generate_simulation_2(
    genotypes: Genotypes | None = None,
    *,
    n_people: int = 506,
    n_snps: int = 130_452,
    n_nodes: int = 87,
    n_causal: int = 714,
    mean_nodes: float = 13,
    signal_to_noise: float = 4.4,
    seed: int | None = None,
) -> Simulation:
    """Generate the paper's Simulation 2: a pruned genome with one clique per causal SNP.

    The node weights have variance 0.1.

    Args:
        genotypes: Real genotypes to sample subjects from; by default, synthetic ones.
        n_people: The number of subjects.
        n_snps: The number of synthetic SNPs. All SNPs of `genotypes` are used, if it is provided.
        n_nodes: The number of nodes.
        n_causal: The number of causal SNPs.
        mean_nodes: The mean of the Poisson clique sizes, which are at least 2. The paper's is 8.
        signal_to_noise: The ratio of the signal variance to the noise variance.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    genotypes = _sample_genotypes(
        genotypes, n_people, n_snps if genotypes is None else n_causal, rng
    )
    causal = np.sort(rng.choice(len(genotypes.variants), n_causal, replace=False))
    members = _draw_memberships(rng.poisson(mean_nodes, n_causal).clip(2), n_nodes, rng)
    coefficients = compute_clique_edges(members * rng.normal(0, np.sqrt(0.1), members.shape))
    signal = _read_centered_dosages(genotypes, causal) @ coefficients
    edges = rng.normal(signal, np.sqrt(signal.var() / signal_to_noise))
    return _build_simulation(genotypes, causal, coefficients, edges)


def inject_effects(
    connectomes: Connectomes,
    genotypes: Genotypes,
    *,
    n_causal: int = 10,
    clique_size: int = 10,
    standard_errors: float = 4.0,
    seed: int | None = None,
) -> Simulation:
    """Pair scans with random genotyped subjects, and add cliques of either sign.

    Args:
        connectomes: The scans, which supply the noise.
        genotypes: The genotypes to sample subjects from.
        n_causal: The number of causal SNPs; 0 gives a null study.
        clique_size: The number of nodes in each clique.
        standard_errors: The effect on each edge, in standard errors of that edge's regression on
            the SNP.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    genotypes = _sample_genotypes(genotypes, len(connectomes), n_causal, rng)
    polymorphic_snps = [
        k
        for k in rng.permutation(len(genotypes.variants))[: 20 * n_causal]
        if _is_polymorphic(genotypes, k)
    ]
    causal = np.sort(np.array(polymorphic_snps[:n_causal], np.intp))
    x = _read_centered_dosages(genotypes, causal)
    members = _draw_memberships(np.full(causal.size, clique_size), len(connectomes.nodes), rng)
    effect_sizes = standard_errors * rng.choice([-1, 1], causal.size) / np.linalg.norm(x, axis=0)
    coefficients = (
        effect_sizes[:, None] * compute_clique_edges(members) * np.nanstd(connectomes.edges, axis=0)
    )
    edges = connectomes.edges + x @ coefficients
    return _build_simulation(genotypes, causal, coefficients, edges, connectomes.nodes)


def inject_binary_effects(
    connectomes: Connectomes,
    genotypes: Genotypes,
    *,
    n_causal: int = 3,
    clique_size: int = 10,
    log_odds: float = 0.6,
    seed: int | None = None,
) -> Simulation:
    """Add cliques of either sign to binary scans, by flipping as few edges as possible.

    A clique grows from a random node by adding the node with the most variable edges to it, since
    no SNP can affect a constant edge.

    Args:
        connectomes: The binary scans.
        genotypes: The genotypes to sample subjects from.
        n_causal: The number of causal SNPs.
        clique_size: The number of nodes in each clique.
        log_odds: The effect on each edge, in log odds per SD of the SNP.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    null_study = inject_effects(
        connectomes, genotypes, n_causal=n_causal, standard_errors=0, seed=seed
    )
    causal = null_study.genotypes.variants.index.get_indexer(null_study.causal)
    x = _read_centered_dosages(null_study.genotypes, causal)
    prevalence = connectomes.edges.mean(axis=0)
    variance = convert_to_matrices(prevalence * (1 - prevalence))
    members = np.zeros((causal.size, len(connectomes.nodes)))
    for clique in members:
        clique[rng.integers(clique.size)] = 1
        while clique.sum() < clique_size:
            clique[np.argmax(variance @ clique - clique * clique.size)] = 1
    effect_sizes = log_odds * rng.choice([-1, 1], causal.size) / x.std(axis=0)
    coefficients = effect_sizes[:, None] * compute_clique_edges(members) * (prevalence % 1 > 0)
    probability = expit(logit(prevalence) + x @ coefficients)
    uniform = rng.random(connectomes.edges.shape)
    edges = np.where(
        connectomes.edges > 0,
        uniform * prevalence < probability,
        uniform * (1 - prevalence) < probability - prevalence,
    )
    return _build_simulation(
        null_study.genotypes, causal, coefficients, edges * 1.0, connectomes.nodes
    )


def add_twins(study: Simulation, seed: int | None = None) -> tuple[Simulation, pd.Series]:
    """Make a quarter of the subjects of `study` identical twins, whose edges correlate at 0.5.

    Returns:
        A null study, and each subject's family.
    """
    edges = study.connectomes.edges.astype(float)
    ids = study.connectomes.subjects
    twin_indices = np.random.default_rng(seed).permutation(len(ids))[: len(ids) // 8 * 2]
    first, second = twin_indices.reshape(2, -1)
    source = np.arange(len(ids))
    source[second] = first
    mean = edges.mean(axis=0)
    edges[second] = mean + 0.5 * (edges[first] - mean) + np.sqrt(0.75) * (edges[second] - mean)
    return _build_null_study(study, study.genotypes.to_numpy()[source], edges), pd.Series(
        ids[source], ids
    )


def add_populations(
    study: Simulation, fst: float = 0.02, seed: int | None = None
) -> tuple[Simulation, pd.Series]:
    """Divide a study into two populations, with independent Balding-Nichols SNPs.

    Their edges differ by a random 0.5 SD, and by one SD more on a 10-node clique.

    Args:
        study: Supplies the scans and the variant table.
        fst: The fixation index between the populations.
        seed: The random seed.

    Returns:
        A null study, and each subject's population.
    """
    rng = np.random.default_rng(seed)
    scans = study.connectomes
    population = rng.permutation(len(scans)) % 2
    ancestral_frequency = rng.uniform(0.1, 0.9, len(study.genotypes.variants))
    frequency = rng.beta(
        ancestral_frequency * (1 / fst - 1),
        (1 - ancestral_frequency) * (1 / fst - 1),
        (2, ancestral_frequency.size),
    )
    clique = compute_clique_edges(_draw_memberships(np.array([10]), len(scans.nodes), rng))[0]
    difference = (rng.normal(0, 0.5, clique.size) + clique) * scans.edges.std(axis=0)
    edges = scans.edges + np.outer(population, difference)
    dosages = rng.binomial(2, frequency[population]).astype(np.int8)
    return _build_null_study(study, dosages, edges), pd.Series(population, scans.subjects)


def _build_null_study(study: Simulation, dosages: NDArray, edges: NDArray) -> Simulation:
    genotypes = Genotypes(dosages, subjects=study.genotypes.subjects, snps=study.genotypes.variants)
    no_causal = np.zeros(0, np.intp)
    return _build_simulation(
        genotypes, no_causal, study.coefficients[:0], edges, study.connectomes.nodes
    )


def _sample_genotypes(
    genotypes: Genotypes | None, subject_count: int, snp_count: int, rng: np.random.Generator
) -> Genotypes:
    """Sample subjects from `genotypes`, or simulate SNPs with the LD that pruning leaves."""
    if genotypes is None:
        return simulate_genotypes(subject_count, snp_count, ld=0.4, seed=rng)
    if len(genotypes.subjects) < subject_count or len(genotypes.variants) < snp_count:
        raise InputError(
            f"This simulation needs {subject_count:,} subjects and {snp_count:,} SNPs; "
            f"got {genotypes}."
        )
    return genotypes.subset(people=rng.permutation(len(genotypes.subjects))[:subject_count])


def _draw_memberships(sizes: NDArray, node_count: int, rng: np.random.Generator) -> Float64Array:
    return rng.permuted(np.arange(node_count) < sizes[:, None], axis=1).astype(float)


def _is_polymorphic(genotypes: Genotypes, snp: int) -> bool:
    return bool(_read_centered_dosages(genotypes, np.array([snp])).any())


def _read_centered_dosages(genotypes: Genotypes, snps: IndexArray) -> Float64Array:
    dosages = genotypes.subset(snps=snps).to_numpy().astype(np.float64)
    return center_dosages(dosages.T).T


def _build_simulation(
    genotypes: Genotypes,
    causal: NDArray,
    coefficients: NDArray,
    edges: NDArray,
    nodes: pd.Index | None = None,
) -> Simulation:
    connectomes = Connectomes.from_edges(edges, subjects=genotypes.subjects, nodes=nodes)
    return Simulation(connectomes, genotypes, genotypes.variants.index[causal], coefficients)
