"""Annotation of loci with genes, pathways and eQTLs, and of edges with anatomical categories.

An argument named `genes` has one row per gene range, with the columns `gene`, `gene_id`,
`chromosome` (normalized), `start` and `end`.
"""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, IndexArray
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.variants import normalize_chromosome_names
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.p_values import combine_cauchy, compute_q_values

DEFAULT_GENE_WINDOW = 100_000  # base pairs on each side


def find_nearest_genes(loci: pd.DataFrame, genes: pd.DataFrame, window: int) -> pd.DataFrame:
    """Find the genes around each locus.

    Args:
        loci: With the columns `chromosome` and `position`.
        genes: Gene ranges.
        window: The largest distance, in base pairs.

    Returns:
        By locus: the nearest `gene`, its `distance`, and all `genes` within `window`.
    """
    _check_window(window)
    genes_by_chromosome = dict(list(genes.groupby("chromosome")))
    rows = []
    for chromosome, position in _get_coordinates(loci, genes).itertuples(index=False):
        candidates = genes_by_chromosome.get(chromosome, genes[:0])
        candidates = candidates.assign(distance=_compute_distances(position, candidates))
        candidates = candidates.sort_values(["distance", "gene"])
        min_distance = candidates["distance"].min()
        nearest_names = candidates[candidates["distance"] == min_distance]["gene"].unique()
        window_names = candidates[candidates["distance"] <= window]["gene"].unique()
        rows.append((", ".join(nearest_names), min_distance, ", ".join(window_names)))
    table = pd.DataFrame(rows, loci.index, ["gene", "distance", "genes"])
    return table.astype({"distance": "Int64"})


def find_loci_near_genes(
    loci: pd.DataFrame, genes: pd.DataFrame, gene_names: Sequence[str], window: int
) -> pd.Index:
    """Find the loci that are near any gene of a set.

    Args:
        loci: With the columns `chromosome` and `position`.
        genes: Gene ranges.
        gene_names: The symbols or IDs of the set. At least one must be in `genes`.
        window: The largest distance, in base pairs.

    Returns:
        The matching part of `loci.index`.
    """
    _check_window(window)
    gene_index = _build_gene_index(genes)
    names = np.ravel(gene_names)
    matches = [gene_index[key] for key in map(_normalize_gene_name, names) if key in gene_index]
    if not matches:
        raise InputError(
            f"None of {format_examples(names, 3)} is among the genes "
            f"({format_examples(genes['gene'], 3)})."
        )
    members = genes.iloc[np.concatenate(matches)]
    is_near = [
        (_compute_distances(position, members[members["chromosome"] == chromosome]) <= window).any()
        for chromosome, position in _get_coordinates(loci, genes).itertuples(index=False)
    ]
    return loci.index[np.array(is_near, bool)]


def compute_pathway_enrichment(
    snps: pd.DataFrame, genes: pd.DataFrame, gene_sets: dict[str, list[str]], window: int
) -> pd.DataFrame:
    """Test whether the selected loci are enriched near the genes of each set.

    The null distribution is that of all circular shifts of the selection along the tested SNPs, in
    genomic order. It preserves gene length, SNP density, and the clustering of genes and of loci.

    Args:
        snps: With the columns `chromosome`, `position`, `selected` and `p_value`, which is NaN for
            a SNP that was not tested.
        genes: Gene ranges.
        gene_sets: The gene symbols or IDs of each pathway.
        window: The largest distance between a SNP and a gene, in base pairs.

    Returns:
        By pathway with a gene in `genes`, sorted by `p_value`: its `size`, the number of `loci`
        near its genes, their `expected` number, the `q_value`, and the `genes` near a locus.
    """
    _check_window(window)
    tested = snps[snps["p_value"].notna()]
    coordinates = _get_coordinates(tested, genes).assign(selected=tested["selected"])
    coordinates = coordinates.sort_values(["chromosome", "position"], kind="stable")
    starts, stops = _find_snp_ranges(coordinates, genes, window)
    is_selected = coordinates["selected"].to_numpy()
    cumulative_counts = np.r_[0, np.cumsum(is_selected)]
    has_locus = cumulative_counts[stops] > cumulative_counts[starts]  # per row of `genes`
    selection_fft = np.fft.rfft(is_selected.astype(float)).conj()
    gene_index = _build_gene_index(genes)

    rows = {}
    for pathway, gene_names in gene_sets.items():
        keys = dict.fromkeys(map(_normalize_gene_name, gene_names))
        matches = [gene_index[key] for key in keys if key in gene_index]
        if not matches:
            continue
        gene_rows = np.concatenate(matches)
        is_covered = _build_range_mask(starts[gene_rows], stops[gene_rows], is_selected.size)
        locus_count = int(is_covered[is_selected].sum())
        expected_count = is_covered.mean() * is_selected.sum()
        p_value = _compute_circular_shift_p_value(is_covered, selection_fft, locus_count)
        near_names = sorted(genes["gene"].iloc[gene_rows[has_locus[gene_rows]]].unique())
        rows[pathway] = len(matches), locus_count, expected_count, p_value, ", ".join(near_names)
    if not rows:
        raise InputError(
            f"No gene of the sets is among the genes ({format_examples(genes['gene'], 3)}). "
            "Use the same type of gene identifier in both."
        )
    columns = ["size", "loci", "expected", "p_value", "genes"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    table.insert(4, "q_value", compute_q_values(table["p_value"].to_numpy()))
    return table.rename_axis("pathway").sort_index().sort_values("p_value", kind="stable")


def combine_eqtls(
    credible_snps: pd.DataFrame,
    eqtls: pd.DataFrame,
    genes: pd.DataFrame | None,
    window: int,
    significance_level: float,
) -> pd.DataFrame:
    """Combine the tissues' eQTL p-values by the Cauchy combination test.

    Args:
        credible_snps: The SNPs of the credible sets, with the columns `locus`, `pip`, `chromosome`
            and `position`.
        eqtls: With the columns `snp`, `gene`, `tissue` and `p_value`.
        genes: Gene ranges, or None if `eqtls` has a `distance` column.
        window: The largest distance between a SNP and a gene, in base pairs.
        significance_level: The family-wise error rate of the column `significant`.

    Returns:
        One row per SNP and gene, sorted by the combined `p_value`.
    """
    cis_eqtls = _select_cis_eqtls(credible_snps, eqtls, genes, window)
    rows = []
    for (snp, gene), tissues in cis_eqtls.groupby(["snp", "gene"]):
        locus, pip = credible_snps["locus"][snp], credible_snps["pip"][snp]
        best = tissues.sort_values(["p_value", "tissue"]).iloc[0]
        p_value = combine_cauchy(tissues["p_value"].to_numpy())
        rows.append((locus, snp, pip, gene, len(tissues), best["tissue"], best["p_value"], p_value))
    columns = ["locus", "snp", "pip", "gene", "tissues", "best_tissue", "best_p_value", "p_value"]
    table = pd.DataFrame(rows, columns=columns)
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    return table.assign(significant=table["p_value"] * len(table) < significance_level)


def count_eqtls_by_tissue(
    credible_snps: pd.DataFrame,
    eqtls: pd.DataFrame,
    genes: pd.DataFrame | None,
    window: int,
    significance_level: float,
) -> pd.DataFrame:
    """Count the SNP-gene pairs of `combine_eqtls` in each tissue.

    Args:
        credible_snps: As in `combine_eqtls`.
        eqtls: With the columns `snp`, `gene`, `tissue` and `p_value`.
        genes: Gene ranges, or None if `eqtls` has a `distance` column.
        window: The largest distance between a SNP and a gene, in base pairs.
        significance_level: The threshold of the p-values.

    Returns:
        By tissue: the pairs `tested`, and those that pass `significance_level` without
        (`nominal`) and with (`significant`) the Bonferroni correction.
    """
    cis_eqtls = _select_cis_eqtls(credible_snps, eqtls, genes, window)
    pair_count = len(cis_eqtls.drop_duplicates(["snp", "gene"]))
    p_values = cis_eqtls["p_value"]
    counts = {
        "tested": 1,
        "nominal": p_values < significance_level,
        "significant": p_values * pair_count < significance_level,
    }
    return pd.DataFrame(counts).groupby(cis_eqtls["tissue"]).sum()


def count_edge_categories(
    nodes: pd.DataFrame, locus_counts: NDArray, is_nonconstant: BoolArray
) -> pd.DataFrame:
    """Count the edge effects by anatomical category. Cross-hemisphere takes precedence.

    Args:
        nodes: One row per node, with the columns `hemisphere` and `subcortical`.
        locus_counts: The number of loci that affect each edge, shape (edge_count,).
        is_nonconstant: The edges that were analyzed, shape (edge_count,).

    Returns:
        By category: the sum of `locus_counts` (`changes`), its proportion (`share`), and the
        proportion of the analyzed edges (`share_of_all_edges`).
    """
    first, second = (
        nodes.iloc[endpoints].reset_index(drop=True) for endpoints in get_edge_endpoints(len(nodes))
    )
    is_cross_hemisphere = (first["hemisphere"] + second["hemisphere"]).isin(["LR", "RL"])
    is_cortex_subcortex = first["subcortical"] != second["subcortical"]
    categories = np.where(is_cross_hemisphere, 0, np.where(is_cortex_subcortex, 1, 2))
    table = pd.DataFrame(
        index=pd.Index(["cross-hemisphere", "cortex-subcortex", "other"], name="kind")
    )
    table["changes"] = np.bincount(categories, locus_counts, 3).astype(int)
    table["share"] = table["changes"] / table["changes"].sum()
    edge_counts = np.bincount(categories[is_nonconstant], minlength=3)
    return table.assign(share_of_all_edges=edge_counts / is_nonconstant.sum())


def _check_window(window: int) -> None:
    if not (isinstance(window, Integral) and window >= 0):
        raise InputError(f"window must be an integer, at least 0; got {window!r}.")


def _build_range_mask(starts: NDArray, stops: NDArray, size: int) -> BoolArray:
    """Return a mask of shape (size,) that is True on the union of the ranges [start, stop)."""
    increments = np.bincount(starts, minlength=size + 1) - np.bincount(stops, minlength=size + 1)
    return np.cumsum(increments)[:-1] > 0


def _compute_circular_shift_p_value(
    is_covered: BoolArray, selection_fft: NDArray, locus_count: int
) -> float:
    """Compute the fraction of circular shifts with at least `locus_count` covered loci.

    Args:
        is_covered: The SNPs near a gene of the set, shape (snp_count,).
        selection_fft: The complex conjugate of the real FFT of the mask of selected SNPs.
        locus_count: The observed number of covered loci.
    """
    if not locus_count:
        return 1.0
    products = np.fft.rfft(is_covered.astype(float)) * selection_fft
    null_counts = np.fft.irfft(products, is_covered.size)
    return float(np.mean(null_counts > locus_count - 0.5))


def _select_cis_eqtls(
    snps: pd.DataFrame, eqtls: pd.DataFrame, genes: pd.DataFrame | None, window: int
) -> pd.DataFrame:
    """Select the `eqtls` of `snps` whose gene is within `window`, and give them the IDs of `snps`.

    An eQTL matches by SNP ID, or by a chromosome and position in its ID, as in "chr1_1234_A_G".
    """
    _check_window(window)
    if genes is None and "distance" not in eqtls:
        raise InputError("The eQTL table has no distance column, so the gene ranges are required.")
    locations = normalize_chromosome_names(snps["chromosome"]) + ":" + snps["position"].astype(str)
    id_by_location = pd.Series(snps.index, locations)[~locations.duplicated(keep=False).to_numpy()]
    id_fields = eqtls["snp"].str.extract(r"^(?:chr)?(\w+?)[:_](\d+)(?:$|[:_])")
    snp_ids = eqtls["snp"].where(
        eqtls["snp"].isin(snps.index), (id_fields[0] + ":" + id_fields[1]).map(id_by_location)
    )
    eqtls = eqtls.assign(snp=snp_ids).dropna(subset="snp")
    if genes is not None:
        distances = _compute_pair_distances(snps.loc[eqtls["snp"]], eqtls["gene"], genes)
        eqtls = eqtls.assign(distance=distances)
    eqtls = eqtls[eqtls["distance"].abs() <= window].reset_index(drop=True)
    is_duplicate = eqtls.duplicated(["snp", "gene", "tissue"])
    if is_duplicate.any():
        snp, gene, tissue = eqtls.loc[is_duplicate.idxmax(), ["snp", "gene", "tissue"]]
        raise InputError(
            f"The eQTL table has duplicate rows for SNP {snp} and gene {gene} in tissue {tissue}. "
            "Keep one row."
        )
    return eqtls


def _get_coordinates(snps: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    """Return the normalized `chromosome` and `position` of `snps`, validated against `genes`."""
    if snps[["chromosome", "position"]].isna().any(axis=None):
        raise InputError(
            "Gene annotation requires each SNP's chromosome and position, but some are missing."
        )
    chromosomes = normalize_chromosome_names(snps["chromosome"])
    if len(snps) and not chromosomes.isin(genes["chromosome"]).any():
        raise InputError(
            f"The SNPs are on the chromosomes {format_examples(chromosomes.unique(), 3)}, but the "
            f"genes are on {format_examples(genes['chromosome'].unique(), 3)}."
        )
    return pd.DataFrame({"chromosome": chromosomes, "position": snps["position"].astype(np.int64)})


def _compute_distances(position: int, genes: pd.DataFrame) -> pd.Series:
    """Return the distance from `position` to each of `genes`, in base pairs; 0 within a gene."""
    return np.maximum(genes["start"] - position, position - genes["end"]).clip(lower=0)


def _find_snp_ranges(
    coordinates: pd.DataFrame, genes: pd.DataFrame, window: int
) -> tuple[IndexArray, IndexArray]:
    """Return each gene's start and stop index of the sorted `coordinates` within `window`."""
    starts, stops = np.zeros((2, len(genes)), np.intp)
    gene_rows_by_chromosome = genes.groupby("chromosome").indices
    for chromosome, snp_rows in coordinates.groupby("chromosome").indices.items():
        gene_rows = gene_rows_by_chromosome.get(chromosome, [])
        positions = coordinates["position"].to_numpy()[snp_rows]
        min_positions = genes["start"].iloc[gene_rows] - window
        max_positions = genes["end"].iloc[gene_rows] + window
        starts[gene_rows] = snp_rows[0] + np.searchsorted(positions, min_positions)
        stops[gene_rows] = snp_rows[0] + np.searchsorted(positions, max_positions, "right")
    return starts, stops


def _normalize_gene_name(gene: object) -> str:
    """Convert `gene` to upper case, without a "gene:" prefix or an Ensembl ID's version suffix."""
    name = str(gene).upper().removeprefix("GENE:")
    return name.partition(".")[0] if name.startswith("ENS") else name


def _build_gene_index(genes: pd.DataFrame) -> dict[str, IndexArray]:
    """Map each normalized gene ID and symbol to its row indices in `genes`."""
    rows_by_id = genes.groupby(genes["gene_id"].map(_normalize_gene_name)).indices
    rows_by_symbol = genes.groupby(genes["gene"].map(_normalize_gene_name)).indices
    return {key: rows for key, rows in (rows_by_id | rows_by_symbol).items() if key}


def _compute_pair_distances(
    snps: pd.DataFrame, gene_names: pd.Series, genes: pd.DataFrame
) -> list[float]:
    """Compute the distance from each row of `snps` to the corresponding one of `gene_names`.

    It is NaN if that gene is not in `genes`, or is on another chromosome.
    """
    gene_index = _build_gene_index(genes)
    if len(gene_names) and not gene_names.map(_normalize_gene_name).isin(gene_index.keys()).any():
        raise InputError(
            f"The eQTLs' genes ({format_examples(gene_names.unique(), 3)}) are not among the genes "
            f"({format_examples(genes['gene'], 3)}). Use the same type of gene identifier in both."
        )
    pairs = list(zip(*_get_coordinates(snps, genes).T.to_numpy(), gene_names, strict=True))
    distances = {}
    for chromosome, position, name in set(pairs):
        gene_ranges = genes.iloc[gene_index.get(_normalize_gene_name(name), [])]
        gene_ranges = gene_ranges[gene_ranges["chromosome"] == chromosome]
        distances[chromosome, position, name] = _compute_distances(position, gene_ranges).min()
    return [distances[pair] for pair in pairs]
