"""Text summaries of the inputs: sizes, missing values, outlying scans and ID matches."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray
from bayesnet.data.cohort.join import IdSource, join_sources
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.genotypes import Genotypes
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.qc import compute_call_counts
from bayesnet.io.names import normalize_label
from bayesnet.io.text.columns import extract_subject_ids
from bayesnet.io.text.numbers import parse_numbers
from bayesnet.runtime.memmap import iter_row_chunks
from bayesnet.stats.graphs import convert_to_matrices

OUTLIER_Z_THRESHOLD = 5.0  # robust standard deviations
MAD_TO_SD = 1.4826
MIN_RELATIVE_SD = 0.01  # the floor of a robust standard deviation, relative to the median
MIN_SCANS_FOR_OUTLIERS = 8
MAX_REFERENCE_SCANS = 500  # averaged to estimate the typical scan
MAX_DISPLAYED_COLUMNS = 30


def describe_connectomes(scans: Connectomes) -> list[str]:
    """Return lines on the size, weight range, missing values and outliers of `scans`."""
    labels = scans.subjects
    lines = [
        f"{len(scans):,} scans of {len(scans.nodes):,} nodes: {format_examples(scans.nodes, 3)}"
    ]
    if scans.has_ids:
        lines.append(f"{labels.nunique():,} subjects: {format_examples(labels.unique(), 3)}")
    else:
        lines.append("No IDs")
    if scans.visits is not None:
        lines.append(f"Visits: {format_examples(scans.visits.unique())}")
        labels = labels + " " + scans.visits
    lines += _describe_weights(scans.edges, labels, scans.nodes)
    if len(scans) >= MIN_SCANS_FOR_OUTLIERS:
        outlier_lines = [
            f"Outlying in {statistic}: {format_examples(labels[is_outlier])}"
            for statistic, is_outlier in find_outlying_scans(scans.edges).items()
            if is_outlier.any()
        ]
        lines += outlier_lines or ["Outlying scans: none"]
    return [*lines, *scans.notes]


def _describe_weights(edges: NDArray, scan_labels: pd.Index, nodes: pd.Index) -> list[str]:
    """Return lines on the range and missing values of `edges`, from one pass over them."""
    missing_counts = np.zeros(len(edges), int)
    is_node_missing = np.zeros(len(nodes), bool)
    zero_count = 0
    minimum, maximum = np.inf, -np.inf
    for rows, chunk in iter_row_chunks(edges):
        missing_mask = np.isnan(chunk)
        missing_counts[rows] = missing_mask.sum(axis=1)
        zero_count += int(np.count_nonzero(chunk == 0))
        minimum = np.fmin.reduce(chunk, axis=None, initial=minimum)
        maximum = np.fmax.reduce(chunk, axis=None, initial=maximum)
        for row in missing_mask[missing_mask.any(axis=1) & ~missing_mask.all(axis=1)]:
            is_node_missing |= convert_to_matrices(row).sum(axis=1) == len(nodes) - 1

    lines = []
    observed_count = edges.size - missing_counts.sum()
    if observed_count:
        zero_fraction = zero_count / observed_count
        lines.append(f"Weights from {minimum:.4g} to {maximum:.4g}; {zero_fraction:.0%} are zero")
    if not missing_counts.any():
        return [*lines, "Missing: nothing"]
    lines.append(
        f"Missing: {missing_counts.sum() / edges.size:.2%} of weights, "
        f"in the scans {format_examples(scan_labels[missing_counts > 0])}"
    )
    is_empty = missing_counts == edges.shape[1]
    if is_empty.any():
        lines.append(f"Empty scans: {format_examples(scan_labels[is_empty])}")
    if is_node_missing.any():
        lines.append(f"Nodes missing from some scan: {format_examples(nodes[is_node_missing])}")
    return lines


def find_outlying_scans(edges: NDArray) -> dict[str, BoolArray]:
    """Flag scans by robust z-scores of their weight magnitude, density and pattern.

    Args:
        edges: The weights, with NaN where missing, shape (scan_count, edge_count).

    Returns:
        For each statistic, a mask of the outlying scans, shape (scan_count,).
    """
    reference_scans = pd.DataFrame(edges[:: len(edges) // MAX_REFERENCE_SCANS + 1])
    magnitudes = np.abs(reference_scans.to_numpy())
    scale = np.median(magnitudes[magnitudes > 0]) if reference_scans.any(axis=None) else 1
    mean_scan = np.arcsinh(reference_scans.mean().to_numpy() / scale)
    rows = []
    for scan in edges:
        observed_mask = ~np.isnan(scan + mean_scan)
        weights = np.arcsinh(scan[observed_mask] / scale)  # like a logarithm, but for any sign
        with np.errstate(all="ignore"):
            is_nonconstant = observed_mask.sum() > 2 and np.ptp(weights) > 0
            correlation = (
                np.corrcoef(weights, mean_scan[observed_mask])[0, 1] if is_nonconstant else 0
            )
        if observed_mask.any():
            rows.append((np.abs(weights).mean(), np.mean(weights != 0), correlation))
        else:
            rows.append((np.nan, np.nan, np.nan))
    statistics = pd.DataFrame(rows, columns=["size of weights", "density", "pattern"])
    deviations = statistics - statistics.median()
    min_sd = MIN_RELATIVE_SD * statistics.median().abs()
    z = deviations / np.maximum(MAD_TO_SD * deviations.abs().median(), min_sd)
    z["pattern"] = z["pattern"].clip(upper=0)  # only a low correlation is an outlier
    return {
        str(name): (values.abs() > OUTLIER_Z_THRESHOLD).to_numpy() for name, values in z.items()
    }


def describe_genotypes(genotypes: Genotypes) -> list[str]:
    """Return lines on the size, counted allele, missing calls and default QC of `genotypes`."""
    variants = genotypes.variants
    calls = compute_call_counts(genotypes.reader)
    lines = [
        f"{len(genotypes.subjects):,} subjects: {format_examples(genotypes.subjects, 3)}",
        f"{len(variants):,} SNPs: {format_examples(variants.index[:3])}",
        f"Chromosomes: {format_examples(variants['chromosome'].dropna().unique(), 25)}",
        f"Missing: {calls.missing_rates.mean():.2%} of calls",
        *genotypes.notes,
    ]
    if genotypes.qc_result is None and not calls.is_out_of_range.any():
        try:
            result = genotypes.qc().qc_result
            assert result is not None
            lines.append(f"QC would remove {result.format_exclusions()}.")
        except InputError as error:
            lines.append(f"QC would fail: {error}")
    return lines


def describe_table(table: pd.DataFrame, subject: str | None) -> list[str]:
    """Return lines on the IDs in column `subject` of `table`, and on each other column's values."""
    ids, id_column = extract_subject_ids(table, subject)
    lines = [f"{len(table):,} rows of {table.shape[1]:,} columns"]
    lines.append(
        "No ID column"
        if ids is None
        else f"{ids.nunique():,} IDs in {id_column!r}: {format_examples(ids.unique(), 3)}"
    )
    value_columns = table.drop(columns=id_column or [])
    for name, values in value_columns.iloc[:, :MAX_DISPLAYED_COLUMNS].items():
        observed = values.dropna()
        numbers, is_text = parse_numbers([normalize_label(value) for value in observed])
        if observed.empty:
            summary = "empty"
        elif is_text.mean() < 0.5:
            summary = f"numbers from {np.nanmin(numbers):.4g} to {np.nanmax(numbers):.4g}"
            if is_text.any():
                summary += f", but also the text {format_examples(observed[is_text].unique())}"
        else:
            summary = f"{observed.nunique():,} levels: {format_examples(observed.unique())}"
        if values.hasnans:
            summary += f"; {values.isna().sum():,} missing"
        lines.append(f"{name}: {summary}")
    if value_columns.shape[1] > MAX_DISPLAYED_COLUMNS:
        lines.append(f"and {value_columns.shape[1] - MAX_DISPLAYED_COLUMNS:,} more columns")
    return lines


def describe_matching(sources: dict[str, IdSource], id_map: IdMap | None) -> list[str]:
    """Return lines that count the subjects of the first of `sources` who are in all the others."""
    try:
        joined = join_sources(sources, id_map)
    except InputError as error:
        return [str(error)]
    matched_count = np.all([rows >= 0 for rows in joined.rows.values()], axis=0).sum()
    subjects_label = f"{len(joined.ids):,} subjects of the {next(iter(sources))}"
    return [
        f"{matched_count:,} of the {subjects_label} are in every input",
        *joined.mismatches,
        *joined.notes,
    ]
