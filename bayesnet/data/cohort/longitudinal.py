"""The cohort of a longitudinal study, with one observation per scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.data.cohort.assembly import (
    Cohort,
    SubjectSelection,
    check_exclusions,
    encode_covariates,
    exclude_missing_values,
    select_joined_rows,
)
from bayesnet.data.cohort.imaging_inputs import ScanCompleteness
from bayesnet.data.cohort.join import JoinResult
from bayesnet.data.cohort.pedigree import build_family_labels
from bayesnet.data.cohort.subject_ids import IdMap, normalize_id
from bayesnet.data.cohort.visit_matching import LongitudinalColumns, join_scans
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.encoding.columns import parse_times
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.data.encoding.factors import encode_categories, is_missing, is_numeric_column
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.labels import column
from bayesnet.data.tables import finite_numbers
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.missing_codes import find_missing_dosages
from bayesnet.io.names import find_column
from bayesnet.io.paths import prefix_errors_with_path
from bayesnet.io.text.columns import parse_numeric_column


@dataclass(frozen=True, kw_only=True)
class LongitudinalCohort(Cohort):
    """The analyzed scans, sorted by family, subject and time, whatever their order in the files.

    Attributes:
        connectomes: All scans that were read.
        genotypes: All genotypes that were read, if any.
        genotype_rows: Each subject's row in `genotypes`, or 0, shape (subject_count,).
        scan_rows: Each scan's row in `connectomes`, shape (scan_count,).
        subject_indices: Each scan's index into `ids`, shape (scan_count,).
        time: Each scan's time, shape (scan_count,). None unless it varies within a subject.
        exposure: Each scan's exposure, constant within a subject, shape (scan_count,).
        exposure_coding: The exposure's two `levels`, or the alleles of its `snp`, or empty.
    """

    connectomes: Connectomes
    genotypes: Genotypes | None
    genotype_rows: IndexArray
    scan_rows: IndexArray
    subject_indices: IndexArray
    time: Float64Array | None
    exposure: Float64Array | None
    exposure_coding: dict

    def select_subjects(self, subjects: SubjectSelection) -> Self:
        """Restrict the cohort to `subjects` and all their scans, which remain sorted."""
        subject_mask = np.zeros(len(self.ids), bool)
        subject_mask[subjects] = True
        scan_mask = subject_mask[self.subject_indices]
        return replace(
            self._select_rows(subject_mask, scan_mask),
            genotype_rows=self.genotype_rows[subject_mask],
            scan_rows=self.scan_rows[scan_mask],
            subject_indices=pd.factorize(self.subject_indices[scan_mask])[0],
            time=None if self.time is None else self.time[scan_mask],
            exposure=None if self.exposure is None else self.exposure[scan_mask],
        )

    def _describe_inputs(self) -> dict[str, str]:
        description = {"Connectomes": self.connectomes.describe()}
        if self.genotypes is not None:
            description["Genotypes"] = self.genotypes.describe()
        return description

    def _describe_size(self) -> str:
        scan_counts = np.bincount(self.subject_indices)
        scan_range = str(scan_counts.min())
        if scan_counts.max() > scan_counts.min():
            scan_range += f" to {scan_counts.max()}"
        size = (
            f"{self.subject_indices.size:,} scans of {len(self.ids):,} people ({scan_range} each)"
        )
        if self.family_count < len(self.ids):
            size += f", in {self.family_count:,} families"
        return size


def assemble_longitudinal_cohort(
    connectomes: Connectomes,
    table: pd.DataFrame,
    genotypes: Genotypes | None,
    columns: LongitudinalColumns,
    covariates: str | Sequence[str] | None,
    id_map: IdMap | None,
    allow_dropped: bool,
) -> LongitudinalCohort:
    """Join scans to the rows of `table` by subject and visit, and to genotypes by subject.

    Args:
        connectomes: The scans.
        table: One row per scan, or one per subject.
        genotypes: The genotypes, one of whose SNPs may be the exposure.
        columns: The roles of the columns of `table`.
        covariates: A formula, or column names.
        id_map: Links between the IDs of different inputs.
        allow_dropped: Accept the exclusion of more than half of the scans.

    Returns:
        The cohort of the scans that have every value.
    """
    joined, table = join_scans(connectomes, table, genotypes, columns, id_map)
    joined, rows, exposure_coding = _build_scan_table(joined, table, genotypes, columns.exposure)
    encoder = DesignEncoder.from_covariates(covariates)
    with prefix_errors_with_path(rows.attrs.get("source")):
        fill_notes = _fill_subject_values(rows, columns, encoder.list_input_columns())

    completeness = ScanCompleteness.from_connectomes(connectomes)
    joined = _exclude_incomplete_scans(joined, rows, completeness, columns, encoder)
    check_exclusions(joined, allow_dropped, "scans")
    rows = select_joined_rows(joined, rows)
    scan_rows = joined.rows["connectomes"]

    subject_keys = pd.Series(joined.ids.map(normalize_id))
    exposure = None
    family_keys = subject_keys
    with prefix_errors_with_path(rows.attrs.get("source")):
        time, encoder, time_notes = _encode_time(rows, columns.time, subject_keys, encoder)
        if columns.exposure:
            values = column(rows, columns.exposure)
            exposure = _encode_exposure(values, subject_keys, exposure_coding)
        if columns.relatives:
            family_keys = build_family_labels(column(rows, columns.relatives), subject_keys)
    subject_count = subject_keys.nunique()
    design, covariate_notes = encode_covariates(encoder, rows, joined.dropped, subject_count)

    genotype_notes = () if genotypes is None else genotypes.notes
    notes = [*joined.notes, *fill_notes, *connectomes.notes, *genotype_notes]
    notes += completeness.describe_missing_weights(scan_rows) + time_notes + covariate_notes

    order = _sort_scans(connectomes, scan_rows, family_keys, subject_keys, time)
    subject_indices = pd.factorize(subject_keys.iloc[order])[0]
    first_scans = order[np.unique(subject_indices, return_index=True)[1]]
    return LongitudinalCohort(
        ids=joined.ids[first_scans],
        families=pd.factorize(family_keys.iloc[first_scans])[0],
        design=design[order],
        encoder=encoder,
        dropped=joined.dropped,
        notes=tuple(notes),
        connectomes=connectomes,
        genotypes=genotypes,
        genotype_rows=joined.rows.get("genotypes", np.zeros(len(rows), np.intp))[first_scans],
        scan_rows=scan_rows[order],
        subject_indices=subject_indices,
        time=None if time is None else time[order],
        exposure=None if exposure is None else exposure[order],
        exposure_coding=exposure_coding,
    )


def encode_exposure_column(values: pd.Series, exposure_coding: dict) -> Float64Array:
    """Return numbers unchanged, or an indicator of the second of `exposure_coding["levels"]`."""
    if "levels" in exposure_coding:
        return encode_categories(values, exposure_coding).codes.astype(float)
    return finite_numbers(values)


def encode_time_column(values: pd.Series) -> Float64Array:
    """Parse `values` with `parse_times`, and raise `InputError` unless every time is finite."""
    return finite_numbers(pd.Series(parse_times(values), values.index, name=values.name))


def _build_scan_table(
    joined: JoinResult, table: pd.DataFrame, genotypes: Genotypes | None, exposure: str | None
) -> tuple[JoinResult, pd.DataFrame, dict]:
    """Expand `table` to one row per scan, with a dosage column if `exposure` is a SNP.

    Returns:
        `joined` with its "data" rows indexing the new table, that table, and the exposure coding.
    """
    rows = select_joined_rows(joined, table)
    joined = replace(joined, rows=joined.rows | {"data": np.arange(len(rows))})
    exposure_coding = {}
    if exposure and not find_column(rows, [exposure]):
        rows[exposure], exposure_coding["snp"] = _read_snp(exposure, genotypes, joined, rows)
    return joined, rows, exposure_coding


def _read_snp(
    name: str, genotypes: Genotypes | None, joined: JoinResult, rows: pd.DataFrame
) -> tuple[NDArray, dict[str, str]]:
    """Read the exposure `name`, which is not a column of `rows`: dosages per scan, and alleles."""
    if genotypes is None:
        raise build_unknown_name_error("exposure", name, rows.columns)
    matches = np.flatnonzero(genotypes.variants.index.str.lower() == name.lower())
    if not matches.size:
        raise InputError(
            f"The exposure {name!r} is not among the SNPs, nor a column "
            f"of the data, which has {format_examples(rows.columns)}."
        )
    alleles = genotypes.variants.iloc[matches[0]][["effect_allele", "other_allele"]]
    return genotypes.read(matches[:1], joined.rows["genotypes"])[0], alleles.fillna("").to_dict()


def _fill_subject_values(
    rows: pd.DataFrame, columns: LongitudinalColumns, covariates: list[str]
) -> list[str]:
    """Fill in, in place, what is recorded once per subject, as at baseline. Return notes."""
    subject_indices = pd.factorize(rows.index.map(normalize_id))[0]
    names = [columns.exposure, *(name for name in covariates if name != columns.time)]
    notes = []
    for name in filter(None, names):
        values = column(rows, name)
        is_exposure = name == columns.exposure
        missing_mask = is_missing(values)
        if is_exposure and is_numeric_column(values):
            missing_mask |= find_missing_dosages(parse_numeric_column(values), plink_only=True)
        values = values.mask(missing_mask)
        by_subject = values.groupby(subject_indices)
        if missing_mask.any() and (is_exposure or by_subject.count().max() == 1):
            rows[values.name] = values.mask(missing_mask, by_subject.transform("first").to_numpy())
            filled_count = missing_mask.sum() - is_missing(rows[values.name]).sum()
            if filled_count:
                notes.append(f"{filled_count:,} scans take {name} from the subject's other visits.")
    return notes


def _exclude_incomplete_scans(
    joined: JoinResult,
    rows: pd.DataFrame,
    completeness: ScanCompleteness,
    columns: LongitudinalColumns,
    encoder: DesignEncoder,
) -> JoinResult:
    """Exclude the empty scans, then those without an exposure, a time or a covariate."""
    joined = completeness.exclude_empty_scans(joined, joined.rows["connectomes"])
    required = filter(None, [columns.exposure, columns.time, *encoder.list_input_columns()])
    return exclude_missing_values(joined, rows, required)


def _encode_time(
    rows: pd.DataFrame, name: str | None, subject_keys: pd.Series, encoder: DesignEncoder
) -> tuple[Float64Array | None, DesignEncoder, list[str]]:
    """Return the times, the covariates and notes. Time that is fixed per subject is a covariate."""
    if not name:
        return None, encoder, []
    time = encode_time_column(column(rows, name))
    if pd.Series(time).groupby(subject_keys).nunique().max() > 1:
        return time, encoder, []
    if np.ptp(time):
        encoder = DesignEncoder.from_covariates(
            f"{encoder.formula} + `{name}`" if encoder.formula else f"`{name}`"
        )
    return None, encoder, [f"No subject has scans at two times, so {name} is at most a covariate."]


def _encode_exposure(
    values: pd.Series, subject_keys: pd.Series, exposure_coding: dict
) -> Float64Array:
    """Validate and encode the exposure. Its levels, if any, are stored in `exposure_coding`."""
    if (
        not is_numeric_column(values)
        and len(encode_categories(values, exposure_coding).categories) != 2
    ):
        raise InputError(
            f"The exposure must be a number or have two levels, but {values.name!r} has "
            f"{format_examples(exposure_coding['levels'])}. Compare two of them."
        )
    exposure = encode_exposure_column(values, exposure_coding)
    is_varying = pd.Series(exposure).groupby(subject_keys).transform("nunique").to_numpy() > 1
    if is_varying.any():
        raise InputError(
            f"The exposure {values.name!r} must be one value per subject, but changes for "
            f"{format_examples(values.index[is_varying].unique())}. Use its value at baseline."
        )
    return exposure


def _sort_scans(
    connectomes: Connectomes,
    scan_rows: IndexArray,
    family_keys: pd.Series,
    subject_keys: pd.Series,
    time: Float64Array | None,
) -> IndexArray:
    """Order the scans by family, subject and time.

    Families and subjects are ranked by their weights before their keys, so that the order, and
    therefore a seeded result, is the same without IDs.
    """
    squared_norms = pd.Series([_compute_squared_norm(connectomes.edges[row]) for row in scan_rows])
    sort_keys = []
    for keys in (family_keys, subject_keys):
        sort_keys.append(squared_norms.groupby(keys).transform("sum").rank(method="dense"))
        sort_keys.append(pd.factorize(keys, sort=True)[0])
    if time is not None:
        sort_keys.append(time)
    sort_keys.append(squared_norms)
    return np.lexsort(sort_keys[::-1])


def _compute_squared_norm(scan: NDArray) -> float:
    weights = scan.astype(float)
    total = np.dot(weights, weights)
    return float(np.nansum(weights**2) if np.isnan(total) else total)
