"""The cohort of an imaging-genetics study with one scan per subject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.data.cohort.assembly import (
    Cohort,
    SubjectSelection,
    check_exclusions,
    encode_covariates,
    exclude_missing_values,
    select_joined_rows,
)
from bayesnet.data.cohort.imaging_inputs import (
    ScanCompleteness,
    build_genotype_id_source,
    build_scan_id_source,
    exclude_unmatched_scans,
    normalize_visit,
)
from bayesnet.data.cohort.join import IdSource, JoinResult, join_sources
from bayesnet.data.cohort.pedigree import Relatives, assign_declared_families, has_small_families
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.encoding.design_matrix import DesignEncoder
from bayesnet.data.encoding.exposures import (
    ExposureLevels,
    check_exposures_vary,
    describe_exposures,
    encode_exposures,
    find_exposure_levels,
    list_exposure_columns,
)
from bayesnet.data.genotypes import Genotypes
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.names import find_column, normalize_name
from bayesnet.io.paths import prefix_errors_with_path
from bayesnet.io.text.columns import VISIT_COLUMNS

type Exposure = str | Sequence[str] | ExposureLevels


@dataclass(frozen=True, kw_only=True)
class CrossSectionalCohort(Cohort):
    """The subjects with a scan, predictors and all covariates, in the order of the scans.

    Columns of `design` beyond those of `encoder` are ancestry components.

    Attributes:
        connectomes: All scans that were read.
        genotypes: The predictors to test: genotypes, or the encoded exposures.
        scan_rows: Each subject's row in `connectomes`, shape (subject_count,).
        genotype_rows: Each subject's row in `genotypes` and `panel`, shape (subject_count,).
        is_declared_unrelated: The user declared that there are no relatives, so none are inferred.
        is_structure_assessed: The genotypes were searched for relatives and ancestry.
        exposure_levels: The coding of the exposures, if they are the predictors.
        panel: The genotypes, if there are any and the exposures are the predictors.
    """

    connectomes: Connectomes
    genotypes: Genotypes
    scan_rows: IndexArray
    genotype_rows: IndexArray
    is_declared_unrelated: bool
    is_structure_assessed: bool = False
    exposure_levels: ExposureLevels | None = None
    panel: Genotypes | None = None

    @property
    def covariates(self) -> list[str]:
        """The names of the design's columns after the intercept."""
        component_count = self.design.shape[1] - len(self.encoder.kept)
        components = [f"ancestry component {k + 1}" for k in range(component_count)]
        return [*super().covariates, *components]

    def select_subjects(self, subjects: SubjectSelection) -> Self:
        """Restrict the cohort to `subjects`, in that order."""
        return replace(
            super().select_subjects(subjects),
            scan_rows=self.scan_rows[subjects],
            genotype_rows=self.genotype_rows[subjects],
        )

    def _describe_inputs(self) -> dict[str, str]:
        description = {"Connectomes": self.connectomes.describe()}
        if self.exposure_levels is None:
            return description | {"Genotypes": self.genotypes.describe()}
        return description | {"Exposure": describe_exposures(self.exposure_levels)}


def assemble_cross_sectional_cohort(
    connectomes: Connectomes,
    genotypes: Genotypes | None,
    table: pd.DataFrame | None,
    *,
    exposure: Exposure | None = None,
    covariates: str | Sequence[str] | None = None,
    subject: str | None = None,
    relatives: Relatives | None = None,
    visit: str | None = None,
    id_map: IdMap | None = None,
    allow_dropped: bool = False,
) -> CrossSectionalCohort:
    """Join the inputs by ID, and encode the covariates of the subjects who are in all of them.

    Args:
        connectomes: The scans.
        genotypes: The predictors, unless `exposure` is given.
        table: Covariates, exposures and family IDs.
        exposure: Columns of `table` to test instead of the genotypes, or a fit's coding of them.
        covariates: A formula, or column names.
        subject: The ID column of `table`, if it has an unusual name.
        relatives: Family IDs or their column, a kinship table, or "none".
        visit: The visit to analyze, if subjects have several scans.
        id_map: Links between the IDs of different inputs.
        allow_dropped: Accept the exclusion of more than half of the scans.

    Returns:
        The cohort, before relatives and ancestry are inferred from the genotypes.
    """
    encoder = DesignEncoder.from_covariates(covariates)
    _check_required_inputs(genotypes, table, exposure, encoder)
    visit_scans = _find_visit_scans(connectomes, visit)
    visit_notes: list[str] = []
    if table is not None:
        table, visit_notes = select_visit_rows(table, visit, connectomes.visits)
    sources = _build_id_sources(connectomes, visit_scans, genotypes, table, subject)

    joined = exclude_unmatched_scans(join_sources(sources, id_map), genotypes)
    completeness = ScanCompleteness.from_connectomes(connectomes)
    joined = completeness.exclude_empty_scans(joined, visit_scans[joined.rows["connectomes"]])
    joined, rows, exposure_columns = _select_complete_rows(joined, table, encoder, exposure)
    check_exclusions(joined, allow_dropped, "scans")
    scan_rows = visit_scans[joined.rows["connectomes"]]
    design, covariate_notes = encode_covariates(encoder, rows, joined.dropped, len(rows))

    notes = [*joined.notes, *visit_notes]
    notes += _collect_input_notes(connectomes, genotypes, visit, visit_scans.size)
    notes += completeness.describe_missing_weights(scan_rows) + covariate_notes
    if table is not None and not encoder.formula and relatives is None and exposure is None:
        notes.append("No covariates were named, so the data table only selects the subjects.")

    # Without genotypes, the table's rows identify the subjects that `relatives` refers to.
    subject_genotypes = genotypes or Genotypes(
        np.zeros(sources["data"].row_count), subjects=sources["data"].ids
    )
    genotype_rows = joined.rows["data" if genotypes is None else "genotypes"]
    families, family_notes = _assign_families(
        relatives, rows, subject_genotypes, genotype_rows, joined
    )
    cohort = CrossSectionalCohort(
        ids=joined.ids,
        families=families,
        design=design,
        encoder=encoder,
        dropped=joined.dropped,
        notes=(*notes, *family_notes),
        connectomes=connectomes,
        genotypes=subject_genotypes,
        scan_rows=scan_rows,
        genotype_rows=genotype_rows,
        is_declared_unrelated=_is_declared_unrelated(relatives),
    )
    if exposure is None:
        return cohort
    return _use_exposures(cohort, rows, exposure, exposure_columns, genotypes)


def build_prediction_design(
    encoder: DesignEncoder,
    genotypes: Genotypes,
    table: pd.DataFrame | None,
    subject: str | None,
    visit: str | None,
    id_map: IdMap | None,
) -> Float64Array:
    """Encode the covariates of new subjects, all of whom must have a row in `table`.

    Args:
        encoder: The fitted encoder.
        genotypes: The new subjects' genotypes.
        table: Their covariates. Required if `encoder` reads any column.
        subject: The ID column of `table`, if it has an unusual name.
        visit: The visit whose rows are used.
        id_map: Links between the IDs of the two inputs.

    Returns:
        The design matrix in the order of `genotypes`, shape (subject_count, column_count).
    """
    if not encoder.list_input_columns():
        return np.ones((len(genotypes.subjects), 1))
    if table is None:
        raise InputError(
            f"The fit has the covariates {encoder.formula!r}. Give their table as data."
        )
    table = select_visit_rows(table, visit, None)[0]
    source = build_genotype_id_source(genotypes)
    if source.families is not None and genotypes.subjects.has_duplicates:
        source = replace(source, ids=source.families + "_" + genotypes.subjects)
    joined = join_sources(
        {"genotypes": source, "data": IdSource.from_table(table, subject)}, id_map
    )
    if joined.mismatches:
        raise InputError(
            f"A prediction needs every subject's covariates, but {joined.mismatches[0]}"
        )
    return encoder.build_design(select_joined_rows(joined, table))


def select_visit_rows(
    table: pd.DataFrame, visit: str | None, scan_visits: pd.Index | None
) -> tuple[pd.DataFrame, list[str]]:
    """Select the rows of one visit, if `table` has a visit column.

    Args:
        table: The data table.
        visit: The requested visit. By default, the visit of the scans, if they all have the same.
        scan_visits: Each scan's visit, shape (scan_count,).

    Returns:
        The rows, and a note if the table has no row of the scans' visit and is used in full.
    """
    scan_visit = None
    if scan_visits is not None and scan_visits.nunique() == 1:
        scan_visit = scan_visits[0]
    requested = visit or scan_visit
    name = None if requested is None else find_column(table, VISIT_COLUMNS)
    if name is None:
        return table, []
    is_requested = table[name].map(normalize_visit) == normalize_visit(requested)
    if is_requested.any():
        return table[is_requested], []
    table_visits = table[name].unique()
    if visit is not None:
        raise build_unknown_name_error(f"visit in the data's column {name!r}:", visit, table_visits)
    note = (
        f"The scans are of visit {scan_visit}, but the covariates of "
        f"{format_examples(table_visits)}."
    )
    return table, [note]


def _check_required_inputs(
    genotypes: Genotypes | None,
    table: pd.DataFrame | None,
    exposure: Exposure | None,
    encoder: DesignEncoder,
) -> None:
    if exposure is None and genotypes is None:
        raise InputError("The model needs genotypes, or a column of data as exposure.")
    if table is None and exposure is not None:
        raise InputError("exposure names a column of data, but data was not given.")
    if table is None and encoder.list_input_columns():
        raise InputError(f"The covariates {encoder.formula!r} need a table. Give it as data.")


def _find_visit_scans(connectomes: Connectomes, visit: str | None) -> IndexArray:
    visits = connectomes.visits
    if visit is None:
        if visits is not None and visits.nunique() > 1 and connectomes.subjects.has_duplicates:
            raise InputError(
                f"Subjects have scans at several visits ({format_examples(visits.unique())}), but "
                "this model takes one scan each. Choose a visit."
            )
        return np.arange(len(connectomes))
    if visits is None:
        raise InputError(f"The visit {visit!r} was requested, but the connectomes name no visits.")
    scan_rows = np.flatnonzero(visits.map(normalize_visit) == normalize_visit(visit))
    if not scan_rows.size:
        raise build_unknown_name_error("visit", visit, visits.unique())
    return scan_rows


def _build_id_sources(
    connectomes: Connectomes,
    scan_rows: IndexArray,
    genotypes: Genotypes | None,
    table: pd.DataFrame | None,
    subject: str | None,
) -> dict[str, IdSource]:
    sources = {"connectomes": build_scan_id_source(connectomes, scan_rows)}
    if genotypes is not None:
        sources["genotypes"] = build_genotype_id_source(genotypes)
    if table is not None:
        sources["data"] = IdSource.from_table(table, subject)
    return sources


def _collect_input_notes(
    connectomes: Connectomes, genotypes: Genotypes | None, visit: str | None, visit_scan_count: int
) -> list[str]:
    notes = list(connectomes.notes)
    if genotypes is not None:
        notes += genotypes.notes
    if visit is not None:
        notes.append(
            f"{visit_scan_count:,} of the {len(connectomes):,} scans are of visit {visit}."
        )
    return notes


def _select_complete_rows(
    joined: JoinResult,
    table: pd.DataFrame | None,
    encoder: DesignEncoder,
    exposure: Exposure | None,
) -> tuple[JoinResult, pd.DataFrame, dict[str, bool]]:
    """Return the subjects with all covariates and exposures, their rows, and the exposures."""
    if table is None:
        return joined, pd.DataFrame(index=joined.ids), {}
    with prefix_errors_with_path(table.attrs.get("source")):
        covariate_columns = encoder.list_input_columns()
        exposure_columns = {} if exposure is None else list_exposure_columns(exposure, table)
    joined = exclude_missing_values(joined, table, [*covariate_columns, *exposure_columns])
    return joined, select_joined_rows(joined, table), exposure_columns


def _is_declared_unrelated(relatives: Relatives | None) -> bool:
    return isinstance(relatives, str) and normalize_name(relatives) == "none"


def _assign_families(
    relatives: Relatives | None,
    rows: pd.DataFrame,
    genotypes: Genotypes,
    genotype_rows: IndexArray,
    joined: JoinResult,
) -> tuple[IndexArray, list[str]]:
    """Number the declared families, or by default those of PLINK's FID. Also return notes."""
    notes = []
    if relatives is None and has_small_families(genotypes, genotype_rows):
        relatives = "FID"
        notes.append("Subjects who share a family ID in the genotypes are treated as relatives.")
    if relatives is None or _is_declared_unrelated(relatives):
        return np.arange(len(rows)), notes
    has_shared_order = all(
        np.array_equal(genotype_rows, indices) for indices in joined.rows.values()
    )
    families, pedigree_notes = assign_declared_families(
        relatives, rows, genotypes, genotype_rows, has_shared_order
    )
    return families, notes + pedigree_notes


def _use_exposures(
    cohort: CrossSectionalCohort,
    rows: pd.DataFrame,
    exposure: Exposure,
    exposure_columns: dict[str, bool],
    genotypes: Genotypes | None,
) -> CrossSectionalCohort:
    """Make the exposures the cohort's predictors, and any genotypes its panel."""
    with prefix_errors_with_path(rows.attrs.get("source")):
        if isinstance(exposure, dict):
            levels = exposure
        else:
            levels = find_exposure_levels(rows, exposure_columns)
        exposures = encode_exposures(rows, levels)
    check_exposures_vary(exposures, cohort.basis)
    return replace(
        cohort,
        genotypes=exposures,
        genotype_rows=np.arange(len(rows)),
        exposure_levels=levels,
        panel=None if genotypes is None else genotypes.subset(people=cohort.genotype_rows),
    )
