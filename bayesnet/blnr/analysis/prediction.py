"""Expected edge weights of new scans."""

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.blnr.schema import BLNRMetadata, FitRecord
from bayesnet.data.cohort.imaging_inputs import build_genotype_id_source
from bayesnet.data.cohort.join import IdSource, join_sources
from bayesnet.data.cohort.longitudinal import encode_exposure_column, encode_time_column
from bayesnet.data.cohort.subject_ids import normalize_id
from bayesnet.data.genotype_files import GenotypeSource, load_genotypes
from bayesnet.data.labels import column
from bayesnet.errors import InputError
from bayesnet.genetics.alleles import read_aligned_dosages
from bayesnet.io.text.columns import extract_subject_ids


def predict_from_table(
    record: FitRecord, table: pd.DataFrame, genotypes: GenotypeSource | None
) -> Float64Array:
    """Predict the edge weights of each row, shape (row_count, edge_count).

    Args:
        record: The stored fit.
        table: Covariates and time, and optionally subject IDs, with one row per scan.
        genotypes: The source of a SNP exposure. If None, the exposure is a column of `table`.
    """
    metadata = record.metadata
    ids = extract_subject_ids(table, metadata.subject_column)[0]
    exposure = time = subject_indices = None
    if ids is not None:
        table = table.set_axis(ids)
        subject_indices = record.subject_ids.map(normalize_id).get_indexer(ids.map(normalize_id))
    if metadata.exposure_name and genotypes is not None:
        exposure = _read_snp_exposure(metadata, genotypes, ids)
    elif metadata.exposure_name:
        exposure = encode_exposure_column(
            column(table, metadata.exposure_name), metadata.exposure_coding
        )
    if metadata.time_name and metadata.scaler.time:
        time = encode_time_column(column(table, metadata.time_name))
    return predict_edges(
        record, metadata.encoder.build_design(table), exposure, time, subject_indices
    )


def predict_edges(
    record: FitRecord,
    design_matrix: Float64Array,
    exposure: Float64Array | None,
    time: Float64Array | None,
    subject_indices: IndexArray | None = None,
) -> Float64Array:
    """Predict edge weights from encoded inputs.

    Args:
        record: The stored fit.
        design_matrix: The intercept and covariates, shape (scan_count, column_count).
        exposure: Shape (scan_count,), or None if the fit has no exposure.
        time: Shape (scan_count,), or None if the fit has no time.
        subject_indices: Each scan's index among the fit's subjects, or -1 for a new subject.

    Returns:
        Shape (scan_count, edge_count).
    """
    scaler = record.metadata.scaler
    means = scaler.build_design_matrix(design_matrix[:, 1:], exposure, time) @ record.coefficients.T
    if subject_indices is not None:
        is_fitted = subject_indices >= 0
        intercepts, slopes = record.subject_effects[:, subject_indices].T * is_fitted[:, None]
        means += intercepts + slopes * scaler.transform_time(time, len(means))[:, None]
    expected = record.edge_intercepts + means[:, record.partition.edge_pairs]
    return np.where(np.isnan(record.edge_intercepts), record.edge_mean, expected)


def _read_snp_exposure(
    metadata: BLNRMetadata, source: GenotypeSource, ids: pd.Index | None
) -> Float64Array:
    """Read the dosage of the fitted allele for each ID. A missing call gets the fit's mean."""
    if ids is None or metadata.snp_alleles is None:
        raise InputError("`genotypes` requires a fit whose exposure is a SNP, and IDs in `data`.")
    genotypes = load_genotypes(source, metadata.subject_column)
    unique_ids = ids.unique()
    joined = join_sources(
        {
            "data": IdSource(unique_ids, len(unique_ids)),
            "genotypes": build_genotype_id_source(genotypes),
        }
    )
    if joined.mismatches:
        raise InputError(
            f"A prediction requires every subject's genotype, but {joined.mismatches[0]}"
        )
    variant = pd.DataFrame(metadata.snp_alleles, [metadata.exposure_name])
    dosages = read_aligned_dosages(genotypes.reader, genotypes.variants, variant, np.array([0]))
    dosages = dosages[0, joined.rows["genotypes"]]
    dosages = np.where(np.isnan(dosages), metadata.mean_exposure or 0.0, dosages)
    return dosages[unique_ids.get_indexer(ids)]
