"""Loaders of the public datasets that docs/evidence.md describes."""

from pathlib import Path

import bayesnet as bn


def load_hcp_connectomes(data_directory: Path) -> bn.Connectomes:
    """Load 200 structural networks of the Human Connectome Project."""
    return bn.read_connectomes(data_directory / "hcp200_reading" / "connectomes.npz")


def load_hcp_binary_connectomes(data_directory: Path) -> bn.Connectomes:
    """Load 212 binary networks of the Human Connectome Project."""
    return bn.read_connectomes(data_directory / "hcp212_binary" / "connectomes.npz")


def load_european_genotypes(
    data_directory: Path, panel: str = "eur503_chr2_thinned"
) -> bn.Genotypes:
    """Load the fileset `panel` of unrelated European samples of the 1000 Genomes Project."""
    return bn.read_genotypes(data_directory / "genotypes_1000g" / f"{panel}.bed")
