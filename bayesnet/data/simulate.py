"""Synthetic genotypes, covariates and structural networks, for examples and tests."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from bayesnet.data.genotypes import Genotypes
from bayesnet.stats.graphs import get_edge_endpoints

MEAN_LD_BLOCK_SIZE = 25  # SNPs between recombination hot spots, on average
# The Desikan-Killiany regions, in FreeSurfer's order.
REGIONS = (
    "bankssts caudalanteriorcingulate caudalmiddlefrontal cuneus entorhinal fusiform "
    "inferiorparietal inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal "
    "lingual medialorbitofrontal middletemporal parahippocampal paracentral parsopercularis "
    "parsorbitalis parstriangularis pericalcarine postcentral posteriorcingulate precentral "
    "precuneus rostralanteriorcingulate rostralmiddlefrontal superiorfrontal superiorparietal "
    "superiortemporal supramarginal frontalpole temporalpole transversetemporal insula"
)
# Substrings of the region names of each module. All other regions are frontal.
MODULE_PATTERNS = {
    "visual": "_cuneus lingual pericalcarine occipital fusiform",
    "sensorimotor": "central superiorparietal supramarginal",
    "temporal": "temporal bankssts entorhinal parahippocampal insula",
    "default": "precuneus cingulate inferiorparietal",
}


def build_region_modules() -> pd.Series:
    """Return the module of each of the 68 regions, indexed by region name."""
    names = pd.Index(
        [f"{hemisphere}_{region}" for hemisphere in "LR" for region in REGIONS.split()]
    )
    modules = pd.Series("frontal", names.rename("name"), name="network")
    for module, patterns in MODULE_PATTERNS.items():
        modules[names.str.contains("|".join(patterns.split()))] = module
    return modules


def build_clique_graph(node_count: int, clique_size: int) -> pd.DataFrame:
    """Build a graph on `node_count` nodes z001, z002, … of consecutive cliques of `clique_size`."""
    names = [f"z{k + 1:03}" for k in range(node_count)]
    cliques = np.arange(node_count) // clique_size
    return pd.DataFrame((cliques[:, None] == cliques) - np.eye(node_count), names, names)


def simulate_genotypes(
    n_people: int, n_snps: int, *, ld: float = 0.9, seed: int | np.random.Generator | None = None
) -> Genotypes:
    """Simulate unrelated subjects on 22 chromosomes, with minor allele frequencies of 5% to 50%.

    Each haplotype thresholds a Gaussian autoregressive process that restarts at each LD block.

    Args:
        n_people: The number of subjects.
        n_snps: The number of SNPs.
        ld: The correlation of the latent process at adjacent SNPs within a block.
        seed: A seed or a random generator.
    """
    rng = np.random.default_rng(seed)
    chromosome_ends = np.cumsum(np.linspace(5, 1, 22))
    chromosome = 1 + np.searchsorted(
        chromosome_ends, np.linspace(0, chromosome_ends[-1], n_snps, endpoint=False)
    )
    is_block_start = (rng.random(n_snps) < 1 / MEAN_LD_BLOCK_SIZE) | (
        np.diff(chromosome, prepend=0) > 0
    )
    block_frequencies = rng.uniform(0.1, 0.45, is_block_start.sum())[np.cumsum(is_block_start) - 1]
    thresholds = ndtri(block_frequencies + rng.uniform(-0.05, 0.05, n_snps))
    dosages = np.empty((n_snps, n_people), np.int8)
    latent = np.zeros((2, n_people), np.float32)
    for snp in range(n_snps):
        correlation = 0.0 if is_block_start[snp] else ld
        innovation = rng.standard_normal(latent.shape, np.float32)
        latent = correlation * latent + (1 - correlation**2) ** 0.5 * innovation
        dosages[snp] = (latent < thresholds[snp]).sum(axis=0)

    alleles = np.array(["AG", "GA", "CT", "TC", "AC", "GT"]).view("U1").reshape(-1, 2)
    effect_alleles, other_alleles = alleles[rng.integers(len(alleles), size=n_snps)].T
    spacings = pd.Series(
        rng.integers(200, 1 + max(400, 5_000_000_000 // max(n_snps, 1000)), n_snps)
    )
    variants = pd.DataFrame(
        {
            "chromosome": chromosome.astype(str),
            "position": spacings.groupby(chromosome).cumsum().to_numpy(),
            "effect_allele": effect_alleles,
            "other_allele": other_alleles,
        },
        index=[f"snp{k + 1}" for k in range(n_snps)],
    )
    return Genotypes(dosages.T, subjects=[f"P{k + 1:04}" for k in range(n_people)], snps=variants)


def simulate_people(subjects: pd.Index, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate a BIDS participants table for `subjects`, with age, sex and site."""
    return pd.DataFrame(
        {
            "participant_id": "sub-" + subjects,
            "age": rng.uniform(22, 60, len(subjects)).round(1),
            "sex": rng.choice(["F", "M"], len(subjects)),
            "site": rng.choice(["north", "south", "west"], len(subjects)),
        }
    )


def simulate_streamlines(
    participants: pd.DataFrame, rng: np.random.Generator
) -> tuple[NDArray, pd.Index]:
    """Simulate log streamline counts between the 68 Desikan-Killiany regions.

    Edges differ in mean and standard deviation, and correlate through head size, motion, the size
    of each region, and the covariates. The noise is heavy-tailed.

    Args:
        participants: A table from `simulate_people`.
        rng: The random generator.

    Returns:
        The weights, shape (subject_count, edge_count), and the region names.
    """
    nodes = build_region_modules().index.rename(None)
    first, second = get_edge_endpoints(len(nodes))
    subject_count = len(participants)
    edge_count = first.size
    is_interhemispheric = (first < len(nodes) // 2) != (second < len(nodes) // 2)
    mean = rng.normal(5.5, 0.9, edge_count) - 1.5 * is_interhemispheric
    sd = np.exp(rng.normal(-0.8, 0.25, edge_count)) * (1 + 0.4 * is_interhemispheric)

    covariates = pd.get_dummies(participants[["age", "sex", "site"]], drop_first=True).to_numpy(
        float
    )
    factors = np.column_stack(
        [(covariates - covariates.mean(0)) / covariates.std(0), rng.normal(size=(subject_count, 3))]
    )
    loadings = rng.normal(0, 0.2, (factors.shape[1], edge_count))
    loadings[0] -= 0.15  # age weakens connections
    loadings[-1] += 0.4  # head size strengthens them all
    region_size = rng.normal(0, 0.25, (subject_count, len(nodes)))
    shared = factors @ loadings + region_size[:, first] + region_size[:, second]
    return mean + sd * (shared + 0.6 * rng.standard_t(6, (subject_count, edge_count))), nodes
