"""Matching of each scan of a longitudinal study to its data row and its genotypes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesnet.array_types import IndexArray
from bayesnet.data.cohort.imaging_inputs import (
    build_genotype_id_source,
    build_scan_id_source,
    exclude_unmatched_scans,
    normalize_visit,
)
from bayesnet.data.cohort.join import IdSource, JoinResult, join_sources, resolve_ids
from bayesnet.data.cohort.subject_ids import IdMap, read_id_links
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.encoding.columns import parse_times
from bayesnet.data.encoding.factors import is_missing
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.labels import column
from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import find_column, normalize_name
from bayesnet.io.text.columns import VISIT_COLUMNS

AMBIGUOUS_VISITS_HINT = (
    "The rows cannot be matched to the scans. Name the visits in the connectomes, and in a column "
    "called visit or session."
)


@dataclass(frozen=True)
class LongitudinalColumns:
    """The roles of the data's columns. `exposure` may name a SNP instead."""

    exposure: str | None = None
    time: str | None = None
    relatives: str | None = None
    subject: str | None = None


@dataclass(frozen=True)
class _SubjectRows:
    """An input that may have several rows per subject.

    Attributes:
        row_ids: Each row's subject ID, shape (row_count,).
        subject_indices: Each row's index into `subjects`, shape (row_count,).
        subjects: The distinct subjects, for joining.
    """

    row_ids: pd.Index
    subject_indices: IndexArray
    subjects: IdSource

    @classmethod
    def from_source(cls, source: IdSource) -> Self:
        """Group the rows of `source` by subject ID, and by family ID if it has one."""
        ids = pd.Index(source.ids)
        families = source.families
        indices = pd.factorize(ids if families is None else families + " " + ids)[0]
        first = np.unique(indices, return_index=True)[1]
        subjects = IdSource(ids[first], first.size, None if families is None else families[first])
        return cls(ids, indices, subjects)

    def index_visits(self, visits: Sequence, input_name: str) -> pd.MultiIndex:
        """Index the rows by subject and visit, and raise `InputError` if a pair repeats."""
        index = pd.MultiIndex.from_arrays([self.subject_indices, np.asarray(visits)])
        if index.has_duplicates:
            repeated = format_examples(self.row_ids[index.duplicated()])
            raise InputError(
                f"The {input_name} have the same visit of {repeated} more than once. Keep one."
            )
        return index

    def number_rows(self) -> pd.Series:
        """Number the rows of each subject from 0, in the order of the input."""
        return pd.Series(self.subject_indices).groupby(self.subject_indices).cumcount()


def join_scans(
    connectomes: Connectomes,
    table: pd.DataFrame,
    genotypes: Genotypes | None,
    columns: LongitudinalColumns,
    id_map: IdMap | None,
) -> tuple[JoinResult, pd.DataFrame]:
    """Find the row of `table` and the genotypes of each scan, and exclude scans without them.

    Args:
        connectomes: The scans.
        table: One row per scan, or one per subject.
        genotypes: One row per subject.
        columns: The roles of the columns of `table`.
        id_map: Links between the IDs of different inputs.

    Returns:
        One observation per scan, and the table that its "data" rows index. If `columns.time`
        names the scans' visits, and `table` has no such column, it is added.
    """
    genotype_sources = (
        {} if genotypes is None else {"genotypes": build_genotype_id_source(genotypes)}
    )
    sources = {
        "connectomes": build_scan_id_source(connectomes, np.arange(len(connectomes))),
        "data": IdSource.from_table(table, columns.subject),
    }
    sources = resolve_ids(
        sources | genotype_sources, None if id_map is None else read_id_links(id_map)
    )
    is_by_order = sources["connectomes"].ids is None or sources["data"].ids is None
    if is_by_order:
        sources = _share_ids(sources["connectomes"], sources["data"])
    scans, data = (_SubjectRows.from_source(sources[name]) for name in ("connectomes", "data"))
    sources = {"connectomes": scans.subjects, "data": data.subjects}
    subjects = join_sources(sources | genotype_sources, id_map)
    scan_matches = {name: rows[scans.subject_indices] for name, rows in subjects.rows.items()}

    visits = connectomes.visits
    if is_by_order:
        rows = np.arange(len(table))
        notes = ["The scans are assumed to be in the order of the data's rows."]
        if visits is not None and _list_visit_columns(table):
            _check_order(visits, table[_list_visit_columns(table)])
    else:
        rows, notes = _match_rows(scans, visits, data, table, scan_matches["data"], columns.time)

    time = columns.time
    is_visit_time = time and time.lower() in VISIT_COLUMNS and not find_column(table, [time])
    if visits is not None and is_visit_time:
        table = table.iloc[rows].assign(**{str(time): visits})
        rows = np.where(rows < 0, -1, np.arange(rows.size))
    scan_matches |= {"connectomes": np.arange(len(connectomes)), "data": rows}
    joined = replace(
        subjects, ids=scans.row_ids, rows=scan_matches, notes=(*notes, *subjects.notes)
    )
    return exclude_unmatched_scans(joined, genotypes), table


def _share_ids(scans: IdSource, data: IdSource) -> dict[str, IdSource]:
    """Give both inputs, which must have equal lengths, the IDs of either, or else row numbers."""
    by_row = join_sources(
        {"connectomes": IdSource(None, scans.row_count), "data": IdSource(None, data.row_count)}
    )
    ids = next(ids for ids in (scans.ids, data.ids, by_row.ids) if ids is not None)
    return {"connectomes": replace(scans, ids=ids), "data": replace(data, ids=ids, families=None)}


def _list_visit_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if normalize_name(name) in map(normalize_name, VISIT_COLUMNS)]


def _match_rows(
    scans: _SubjectRows,
    visits: pd.Index | None,
    data: _SubjectRows,
    table: pd.DataFrame,
    data_subjects: IndexArray,
    time: str | None,
) -> tuple[IndexArray, list[str]]:
    """Choose each scan's row among those of its subject.

    Args:
        scans: The subjects of the scans.
        visits: Each scan's visit, shape (scan_count,).
        data: The subjects of the rows of `table`.
        table: The data table.
        data_subjects: Each scan's index into `data.subjects`, or -1, shape (scan_count,).
        time: The time column, which identifies the visits if there is no visit column.

    Returns:
        Each scan's row in `table`, or -1, shape (scan_count,), and notes.
    """
    visit_columns = _list_visit_columns(table)
    row_counts = np.bincount(data.subject_indices)

    def find_rows(row_visits: Sequence, scan_visits: Sequence) -> IndexArray:
        requested = pd.MultiIndex.from_arrays([data_subjects, np.asarray(scan_visits)])
        return data.index_visits(row_visits, "data").get_indexer(requested)

    if row_counts.max() == 1 and (visits is None or not visit_columns):
        return data_subjects, []  # a subject's only row serves each of their scans
    if visits is not None and (visit_columns or time):
        scan_keys = visits.map(normalize_visit)
        scans.index_visits(scan_keys, "connectomes")
        labels = table[visit_columns] if visit_columns else column(table, str(time)).to_frame()
        return find_rows(_select_visit_keys(labels, scan_keys), scan_keys), []

    is_matched = data_subjects >= 0
    scan_counts = np.bincount(scans.subject_indices)[scans.subject_indices[is_matched]]
    if visits is not None or (row_counts[data_subjects[is_matched]] != scan_counts).any():
        raise InputError(f"Subjects have several rows in the data. {AMBIGUOUS_VISITS_HINT}")
    rows = find_rows(data.number_rows(), scans.number_rows())
    if time and not np.array_equal(rows, np.arange(len(table))):
        times = pd.Series(parse_times(column(table, time)))
        if times.groupby(data.subject_indices).diff().lt(0).any():
            raise InputError(f"The data's rows are not in order of {time}. {AMBIGUOUS_VISITS_HINT}")
    note = "The scans name no visits. Each subject's scans are assumed to be in row order."
    return rows, [note]


def _check_order(visits: pd.Index, visit_table: pd.DataFrame) -> None:
    if (
        not visit_table.map(normalize_visit)
        .eq(visits.map(normalize_visit).to_numpy(), axis=0)
        .all()
        .any()
    ):
        raise InputError(
            "Without IDs in both, the scans go with the data's rows in order, but their visits "
            f"differ from column {visit_table.columns[0]!r}. Give both of them IDs."
        )


def _select_visit_keys(visit_table: pd.DataFrame, scan_keys: pd.Index) -> pd.Series:
    """Return the normalized column of `visit_table` whose labels best match `scan_keys`."""
    keys = visit_table.map(normalize_visit)
    scan_visits = set(scan_keys)
    mismatch_counts = pd.Series({name: len(set(keys[name]) ^ scan_visits) for name in keys})
    best_columns = keys[mismatch_counts.index[mismatch_counts == mismatch_counts.min()]]
    row_keys = best_columns.iloc[:, 0]
    if best_columns.ne(row_keys, axis=0).any(axis=None):
        raise InputError(
            f"The columns {format_examples(best_columns.columns)} disagree about the visits. "
            "Rename the one that does not name the scans'."
        )
    # 0, 1 against 1, 2 would match half of the scans, each to the wrong row.
    if (
        scan_visits - set(row_keys)
        and set(row_keys[~is_missing(visit_table[row_keys.name])]) - scan_visits
    ):
        raise InputError(
            "The scans' visits are "
            f"{format_examples(sorted(name or '0' for name in scan_visits))}, but column "
            f"{row_keys.name!r} has {format_examples(visit_table[row_keys.name].unique())}. Name "
            "them alike, and remove the rows of visits without any scan."
        )
    return row_keys
