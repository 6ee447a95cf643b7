"""Validated gene ranges, gene sets and eQTL tables, from files or from memory."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayesnet.data.tables import load_table
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.annotation import DEFAULT_GENE_WINDOW, find_nearest_genes
from bayesnet.genetics.variants import normalize_chromosome_names
from bayesnet.io.annotations import RANGE_COLUMNS, read_gene_ranges, read_gene_sets
from bayesnet.io.names import find_column, normalize_label
from bayesnet.io.paths import PathLike, prefix_errors_with_path
from bayesnet.io.text.columns import parse_numeric_column

type GeneSource = PathLike | pd.DataFrame
type GeneSets = PathLike | Mapping[str, Sequence[str]]

EQTL_COLUMNS = {
    "snp": ("snp", "rsid", "rs_id", "variant", "variant_id"),
    "gene": ("gene", "gene_name", "gene_symbol", "symbol", "gene_id", "phenotype_id"),
    "tissue": ("tissue",),
    "p_value": ("p_value", "p", "pval", "pvalue", "pval_nominal"),
    "distance": ("distance", "tss_distance"),
}


def read_genes(path: PathLike) -> pd.DataFrame:
    """Read gene ranges.

    Args:
        path: A GFF3 or GTF file; a BED file, whose starts are 0-based; or PLINK's ranges.

    Returns:
        `chromosome, start, end, gene, gene_id`, in 1-based coordinates with both ends included.
    """
    ranges = read_gene_ranges(path)
    with prefix_errors_with_path(path):
        return load_genes(ranges)


def nearest_genes(
    loci: pd.DataFrame, genes: GeneSource, window: int = DEFAULT_GENE_WINDOW
) -> pd.DataFrame:
    """Find the genes around each locus.

    Args:
        loci: Any table with `chromosome` and `position`, such as some rows of a model's `scan`.
        genes: A file for `read_genes`, or a table with its columns.
        window: The largest distance, in base pairs.

    Returns:
        By SNP: the nearest `gene`, its `distance`, and all `genes` within `window`.
    """
    return find_nearest_genes(loci, load_genes(genes), window)


def load_genes(source: GeneSource) -> pd.DataFrame:
    """Convert a `genes` argument to the table that `read_genes` returns."""
    if not isinstance(source, pd.DataFrame):
        return read_genes(source)
    missing_columns = [name for name in RANGE_COLUMNS[:4] if name not in source]
    if missing_columns:
        raise InputError(f"The genes lack the columns {format_examples(missing_columns)}.")
    genes = source.reindex(columns=RANGE_COLUMNS).reset_index(drop=True)
    is_reversed = ~(genes["start"] <= genes["end"])
    if is_reversed.any():
        raise InputError(
            f"The genes {format_examples(genes['gene'][is_reversed])} end before they start."
        )
    names = {name: genes[name].map(normalize_label) for name in ("gene", "gene_id")}
    return genes.assign(chromosome=normalize_chromosome_names(genes["chromosome"]), **names)


def load_gene_sets(source: GeneSets) -> dict[str, list[str]]:
    """Convert a mapping or a GMT file to lists of genes by set name."""
    if isinstance(source, str | os.PathLike):
        return read_gene_sets(source)
    return {str(name): list(genes) for name, genes in source.items()}


def load_eqtls(source: GeneSource) -> pd.DataFrame:
    """Convert a table to the columns `snp, gene, tissue, p_value`, and `distance` if it has one."""
    table = load_table(source, None)
    columns = {name: find_column(table, aliases) for name, aliases in EQTL_COLUMNS.items()}
    with prefix_errors_with_path(table.attrs.get("source")):
        for name in ("snp", "gene", "p_value"):
            if columns[name] is None:
                raise InputError(
                    f"The eQTLs need a column called {format_examples(EQTL_COLUMNS[name])}."
                )
        eqtls = pd.DataFrame({name: table[column] for name, column in columns.items() if column})
        for name in eqtls:
            is_numeric = name in ("p_value", "distance")
            eqtls[name] = (
                parse_numeric_column(eqtls[name])
                if is_numeric
                else eqtls[name].map(normalize_label)
            )
        invalid = eqtls["p_value"][(eqtls["p_value"] < 0) | (eqtls["p_value"] > 1)]
        if invalid.size:
            raise InputError(
                f"A p-value must be between 0 and 1, but the eQTLs have {invalid.iloc[0]:g}."
            )
    eqtls = eqtls[np.isfinite(eqtls["p_value"])]
    return eqtls if "tissue" in eqtls else eqtls.assign(tissue="all")
