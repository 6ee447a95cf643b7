"""Sets of SNPs that share a prior scale."""

import os
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import IndexArray
from bayesnet.data.labels import column
from bayesnet.data.tables import read_table
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.ld import LD_SET_R2, MAX_LD_SET_SIZE, assign_ld_sets, compute_banded_products
from bayesnet.genetics.operator import GenotypeOperator, split_variant_blocks
from bayesnet.io.names import normalize_label
from bayesnet.io.paths import PathLike
from bayesnet.runtime.context import Run

type SnpSets = Literal["ld", "none"] | PathLike | Mapping[str, object] | pd.Series


def resolve_snp_sets(sets: SnpSets, snps: pd.Index) -> IndexArray | None:
    """Convert the option `snp_sets` to set indices.

    Args:
        sets: "ld", "none", a table with the columns `snp` and `set`, or a mapping from SNP to set.
            An unlisted SNP forms a singleton set.
        snps: The names of all SNPs.

    Returns:
        The set index of each SNP, or None if the sets are to be built from LD.
    """
    if isinstance(sets, str) and sets in ("ld", "none"):
        return None if sets == "ld" else np.arange(len(snps))
    if isinstance(sets, str | os.PathLike):
        table = read_table(sets, subject="snp")
        sets = column(table, "set").set_axis(column(table, "snp"))
    set_labels = pd.Series(sets).rename(normalize_label)
    if set_labels.index.has_duplicates:
        repeated = format_examples(set_labels.index[set_labels.index.duplicated()])
        raise InputError(f"A SNP can be in one set only, but snp_sets repeats {repeated}.")
    codes = pd.factorize(set_labels.reindex(snps))[0]
    if (codes < 0).all():
        raise InputError(
            f"snp_sets names {format_examples(set_labels.index, 3)}, "
            f"but the genotypes have {format_examples(snps, 3)}."
        )
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(snps)), codes))[0]


def build_ld_snp_sets(predictors: GenotypeOperator, chromosomes: pd.Series, run: Run) -> IndexArray:
    """Build the paper's LD blocks.

    Args:
        predictors: The genotypes of the analyzed subjects, with the covariates projected out.
        chromosomes: The chromosome of each SNP.
        run: Supplies the workers.

    Returns:
        The set index of each SNP.
    """

    def compute_linkage_bits(snps: IndexArray) -> NDArray[np.uint8]:
        stop = min(snps[-1] + MAX_LD_SET_SIZE, predictors.variant_count)
        x = predictors.read_dense_block(np.arange(snps[0], stop)).x
        return np.packbits(
            compute_banded_products(x, x, snps.size, MAX_LD_SET_SIZE) ** 2 > LD_SET_R2, axis=1
        )

    band = run.map_tasks(
        compute_linkage_bits,
        split_variant_blocks(np.arange(predictors.variant_count)),
        "Building SNP-sets",
    )
    return assign_ld_sets(np.vstack(band), pd.factorize(chromosomes)[0])
