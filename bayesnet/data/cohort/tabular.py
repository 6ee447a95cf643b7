"""The cohort of a regression: one row per subject, with features that may be nodes of a graph."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.data.cohort.assembly import (
    Cohort,
    SubjectSelection,
    check_exclusions,
    encode_covariates,
    exclude_missing_values,
    select_joined_rows,
)
from bayesnet.data.cohort.join import IdSource, JoinResult, exclude_unmatched, join_sources
from bayesnet.data.cohort.subject_ids import IdMap
from bayesnet.data.encoding.design_matrix import CONSTANT_TOLERANCE, DesignEncoder
from bayesnet.data.encoding.factors import is_numeric_column
from bayesnet.data.features import (
    FeatureSource,
    align_graph_weights,
    extract_feature_values,
    is_feature_table,
    match_feature_columns,
    select_feature_columns,
)
from bayesnet.data.graphs import Graph, GraphSource, load_graph
from bayesnet.data.labels import column
from bayesnet.data.tables import load_table
from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import find_column
from bayesnet.io.paths import PathLike, prefix_errors_with_path
from bayesnet.io.text.columns import extract_subject_ids

type Tables = pd.DataFrame | PathLike | list[pd.DataFrame | PathLike]
type Exclusions = Callable[[pd.DataFrame], dict[str, BoolArray]]  # by reason

MAX_FEATURE_COUNT = 5000


@dataclass(frozen=True, kw_only=True)
class TabularCohort(Cohort):
    """The subjects with every value that a model reads, in the order of the first table.

    Attributes:
        rows: The outcomes, covariates and other columns that the model reads, indexed by ID.
        features: The names of the features, shape (feature_count,).
        values: The features, shape (subject_count, feature_count).
        weights: The network, if there is one, shape (feature_count, feature_count).
    """

    rows: pd.DataFrame
    features: pd.Index
    values: Float64Array
    weights: Float64Array | None

    def select_subjects(self, subjects: SubjectSelection) -> Self:
        """Restrict the cohort to `subjects`, in that order, and keep every feature."""
        return replace(
            super().select_subjects(subjects),
            rows=self.rows.iloc[subjects],
            values=self.values[subjects],
        )

    def _describe_inputs(self) -> dict[str, str]:
        return {
            "Features": f"{len(self.features):,} ({format_examples(self.features, 3)})",
            "Network": "none" if self.weights is None else _describe_network(self.weights),
        }


@dataclass(frozen=True)
class MergedTables:
    """The inner join of several tables.

    Attributes:
        table: Indexed by subject ID, without the ID columns.
        joined: The exclusions. Its only entry of `rows`, "data", indexes `table`.
        last_columns: The columns of the last table.
        conflicts: The columns that have different values in two tables.
    """

    table: pd.DataFrame
    joined: JoinResult
    last_columns: pd.Index
    conflicts: frozenset[str]

    def check_unambiguous(self, names: Sequence[str]) -> None:
        """Raise `InputError` if the tables disagree on any of the columns `names`."""
        ambiguous = [name for name in names if name in self.conflicts]
        if ambiguous:
            raise InputError(
                f"Two tables have the columns {format_examples(ambiguous)}, with different values. "
                "Keep one."
            )


def merge_tables(sources: list, subject: str | None, id_map: IdMap | None = None) -> MergedTables:
    """Join tables on the subjects who are in all of them.

    Args:
        sources: DataFrames or paths.
        subject: The ID column of each table that has a column of this name.
        id_map: Links between the IDs of different tables.

    Returns:
        The columns of all tables, with the rows in the order of the first.
    """
    if not sources:
        raise InputError("The list of tables is empty.")
    tables = [load_table(source, subject) for source in sources]
    has_subject_column = [bool(subject and find_column(table, [subject])) for table in tables]
    id_columns = [
        subject if has_column or not any(has_subject_column) else None
        for has_column in has_subject_column
    ]
    names = ["data", *(f"data of table {k + 1}" for k in range(1, len(tables)))]
    id_sources: Iterable[IdSource] = map(IdSource.from_table, tables, id_columns)
    if len(tables) == 1:  # with nothing to match, no other column need be tried as the IDs
        id_sources = [IdSource(extract_subject_ids(tables[0], subject)[0], len(tables[0]))]
    joined = exclude_unmatched(join_sources(dict(zip(names, id_sources, strict=True)), id_map))

    parts: list[pd.DataFrame] = []
    conflicts: set[str] = set()
    for name, table, id_column in zip(names, tables, id_columns, strict=True):
        if table.columns.has_duplicates:
            duplicates = format_examples(table.columns[table.columns.duplicated()])
            raise InputError(f"The {name} have two columns named {duplicates}. Rename one.")
        label_columns = {extract_subject_ids(table, id_column)[1], find_column(table, ["FID"])} - {
            None
        }
        aligned = (
            table.drop(columns=list(label_columns)).take(joined.rows[name]).set_axis(joined.ids)
        )
        last_columns = aligned.columns
        for part in parts:
            shared_columns = aligned.columns.intersection(part.columns)
            conflicts |= {
                label for label in shared_columns if aligned[label].compare(part[label]).size
            }
            aligned = aligned.drop(columns=shared_columns)
        parts.append(aligned)
    joined = replace(joined, rows={"data": np.arange(len(joined.ids))})
    return MergedTables(pd.concat(parts, axis=1), joined, last_columns, frozenset(conflicts))


def assemble_tabular_cohort(
    data: Tables,
    features: FeatureSource | None,
    network: GraphSource | None,
    covariates: str | Sequence[str] | None,
    *,
    outcomes: Sequence[str],
    others: Sequence[str] = (),
    exclusions: Exclusions | None = None,
    subject: str | None = None,
    id_map: IdMap | None = None,
    allow_dropped: bool = False,
) -> TabularCohort:
    """Join the tables by ID, and keep the subjects who have every value that the model reads.

    Args:
        data: One table, or several.
        features: Column names or patterns, or a table of features. By default, the nodes of
            `network`, or else every column without another role.
        network: A graph over the features.
        covariates: A formula, or column names.
        outcomes: The outcome columns, which cannot also be predictors.
        others: Further columns that the model reads.
        exclusions: Maps the complete rows to a mask of subjects to exclude, for each reason.
        subject: The ID column, if it has an unusual name.
        id_map: Links between the IDs of different tables.
        allow_dropped: Accept the exclusion of more than half of the subjects.

    Returns:
        The cohort, without constant features.
    """
    has_feature_table = is_feature_table(features)
    tables = [*ensure_list(data), features] if has_feature_table else ensure_list(data)
    merged = merge_tables(tables, subject, id_map)
    table, joined = merged.table, merged.joined
    encoder = DesignEncoder.from_covariates(covariates)
    graph = None if network is None else load_graph(network)
    check_exclusions(joined, allow_dropped, "subjects")

    with prefix_errors_with_path(table.attrs.get("source")):
        required = _resolve_columns(table, outcomes, [*others, *encoder.list_input_columns()])
        if has_feature_table:
            names = merged.last_columns.difference(required, sort=False)
            feature_notes: list[str] = []
        else:
            unused_columns = table.columns.difference(required, sort=False)
            names, feature_notes = _select_features(features, graph, table, unused_columns)
        _check_features(names, required)
        merged.check_unambiguous([*required, *names])
        values = extract_feature_values(table, names)
        table = table[list(dict.fromkeys(required))]

        joined = exclude_missing_values(joined, table, required)
        if exclusions is not None:
            joined = _apply_exclusions(joined, table, exclusions)
        joined = _exclude_missing_features(joined, values, names)
        check_exclusions(joined, allow_dropped, "subjects")
        rows = select_joined_rows(joined, table)
        design, covariate_notes = encode_covariates(encoder, rows, joined.dropped, len(rows))

    weights, graph_notes = (None, []) if graph is None else align_graph_weights(graph, names)
    cohort = TabularCohort(
        ids=joined.ids,
        families=np.arange(len(rows)),
        design=design,
        encoder=encoder,
        dropped=joined.dropped,
        notes=(*joined.notes, *feature_notes, *covariate_notes, *graph_notes),
        rows=rows,
        features=names,
        values=values[joined.rows["data"]],
        weights=weights,
    )
    return _drop_constant_features(cohort)


def read_prediction_rows(
    data: Tables, features: pd.Index, subject: str | None, id_map: IdMap | None = None
) -> tuple[pd.DataFrame, Float64Array]:
    """Read the data of new subjects, none of whom may lack a table or a feature.

    Args:
        data: One table, several tables, or one subject as a Series or a dict.
        features: The fit's features.
        subject: The ID column, if it has an unusual name.
        id_map: Links between the IDs of different tables.

    Returns:
        The rows, and their feature values, shape (row_count, feature_count).
    """
    if isinstance(data, pd.Series) or (
        isinstance(data, dict) and all(map(np.isscalar, data.values()))
    ):
        data = pd.DataFrame([data]).infer_objects()  # a single subject
    sources = [load_table(source, subject) for source in ensure_list(data)]
    if not any(subject and find_column(table, [subject]) for table in sources):
        subject = None
    if len(sources) == 1:  # one subject may have several rows, such as at several stages
        table = sources[0]
        ids = extract_subject_ids(table, subject)[0]
        table = table if ids is None else table.set_axis(ids)
    else:
        merged = merge_tables(sources, subject, id_map)
        if len(merged.joined.dropped):
            raise InputError(f"A prediction needs every table, but {merged.joined.mismatches[0]}")
        merged.check_unambiguous(list(features))
        table = merged.table
    names = match_feature_columns(
        list(features), table.columns, "the fit's features", "Give every table."
    )
    values = extract_feature_values(table, names)
    if np.isnan(values).any():
        row, feature_index = np.argwhere(np.isnan(values))[0]
        raise InputError(f"Column {names[feature_index]!r} has no value for {table.index[row]!r}.")
    return table, values


def join_tables(
    tables: Tables, *, subject: str | None = None, id_map: IdMap | None = None
) -> pd.DataFrame:
    """Join tables by subject ID. Every subject of the first table must be in all of them.

    Args:
        tables: DataFrames or paths.
        subject: The ID column, if it has an unusual name.
        id_map: Links between the IDs of different tables.

    Returns:
        One table indexed by ID, without the columns on which two tables disagree.
    """
    merged = merge_tables(ensure_list(tables), subject, id_map)
    if len(merged.joined.dropped):
        raise InputError(f"Every subject must be in every table, but {merged.joined.mismatches[0]}")
    return merged.table.drop(columns=list(merged.conflicts), errors="ignore").rename_axis("subject")


def ensure_list(data: Tables) -> list:
    """Return `data`, one table or several, as a list."""
    return list(data) if isinstance(data, list | tuple) else [data]


def _select_features(
    features: FeatureSource | None,
    graph: Graph | None,
    table: pd.DataFrame,
    unused_columns: pd.Index,
) -> tuple[pd.Index, list[str]]:
    """Return `features`, else the graph's nodes, else `unused_columns`. Also return notes."""
    if features is not None:
        return select_feature_columns(features, table.columns, unused_columns), []  # type: ignore[arg-type]
    if graph is not None and graph.nodes is not None:
        hint = "Give every table, or name the features to use."
        names = match_feature_columns(list(graph.nodes), table.columns, "the network's nodes", hint)
        unmatched_columns = [
            name
            for name in unused_columns.difference(names, sort=False)
            if graph.is_edge_list and is_numeric_column(table[name])
        ]
        note = (
            f"The features are the {len(names):,} columns that have an edge. If any of "
            f"{format_examples(unmatched_columns)} are features without one, name the features, or "
            "give their table."
        )
        return names, [note] if unmatched_columns else []
    text_columns = [name for name in unused_columns if not is_numeric_column(table[name])]
    if text_columns:
        raise InputError(
            f"Name the features: the columns {format_examples(text_columns)} contain text."
        )
    return unused_columns, ["No features were named, so all other columns are features."]


def _check_features(names: pd.Index, required_columns: Sequence[str]) -> None:
    if not 0 < len(names) <= MAX_FEATURE_COUNT:
        raise InputError(
            f"There are {len(names):,} features; give from 1 to {MAX_FEATURE_COUNT:,}."
        )
    overlap = names.intersection(required_columns)
    if len(overlap):
        raise InputError(
            f"{format_examples(overlap)} cannot be a feature and have another role too. Name the "
            "features."
        )


def _resolve_columns(
    table: pd.DataFrame, outcomes: Sequence[str], predictors: Sequence[str]
) -> list[str]:
    """Return the names of the outcomes and then of the predictors, as `table` spells them."""
    outcomes = [str(column(table, name).name) for name in outcomes]
    predictors = [str(column(table, name).name) for name in predictors]
    overlap = set(outcomes) & set(predictors)
    if overlap:
        raise InputError(f"{format_examples(overlap)} cannot be both the outcome and a predictor.")
    return [*outcomes, *predictors]


def _apply_exclusions(
    joined: JoinResult, table: pd.DataFrame, exclusions: Exclusions
) -> JoinResult:
    complete_rows = joined.rows["data"]
    for reason, mask in exclusions(select_joined_rows(joined, table)).items():
        joined = joined.exclude_rows(np.isin(joined.rows["data"], complete_rows[mask]), reason)
    return joined


def _exclude_missing_features(
    joined: JoinResult, values: Float64Array, names: pd.Index
) -> JoinResult:
    """Exclude subjects who lack a feature. The reason cites the features most often missing."""
    missing_mask = np.isnan(values)[joined.rows["data"]]
    if not missing_mask.any():
        return joined
    counts = pd.Series(missing_mask.sum(axis=0), names)
    names_by_missing_count = counts[counts > 0].sort_values(ascending=False, kind="stable").index
    reason = f"without a value of a feature ({format_examples(names_by_missing_count, 3)})"
    return joined.exclude_rows(missing_mask.any(axis=1), reason)


def _drop_constant_features(cohort: TabularCohort) -> TabularCohort:
    values, weights = cohort.values, cohort.weights
    is_nonconstant = np.ptp(values, axis=0) > CONSTANT_TOLERANCE * np.abs(values[0])
    if is_nonconstant.all():
        return cohort
    if not is_nonconstant.any():
        raise InputError("No feature differs between the subjects. Check the table.")
    constant_names = format_examples(cohort.features[~is_nonconstant])
    return replace(
        cohort,
        features=cohort.features[is_nonconstant],
        values=values[:, is_nonconstant],
        weights=None if weights is None else weights[np.ix_(is_nonconstant, is_nonconstant)],
        notes=(*cohort.notes, f"The features {constant_names} are constant, and are excluded."),
    )


def _describe_network(weights: Float64Array) -> str:
    parts = [f"{np.count_nonzero(weights) // 2:,} edges"]
    negative_count = np.sum(weights < 0) // 2
    isolated_count = np.sum(~weights.any(axis=0))
    if negative_count:
        parts.append(f"{negative_count:,} of them negative")
    if isolated_count:
        parts.append(f"{isolated_count:,} features without any")
    return ", ".join(parts)
