"""Edge list formats: tables of source, target and weight, and GraphML."""

import io
import re
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError, format_examples
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions, select_variable
from bayesnet.io.connectomes.symmetry import (
    MAX_NODES,
    Symmetrize,
    check_node_count,
    extract_undirected_edges,
)
from bayesnet.io.names import (
    build_label_index,
    find_column,
    map_to_modal_spelling,
    normalize_label,
    normalize_name,
    sort_naturally,
)
from bayesnet.io.paths import read_bytes, wrap_read_errors
from bayesnet.io.text.columns import (
    HEADER_SEARCH_ROW_COUNT,
    ID_COLUMNS,
    VISIT_COLUMNS,
    parse_numeric_column,
)
from bayesnet.io.text.delimited import TextTable, is_comment
from bayesnet.io.text.header import parse_table
from bayesnet.io.text.numbers import parse_numbers
from bayesnet.runtime.dependencies import import_optional
from bayesnet.runtime.memmap import allocate_weights
from bayesnet.stats.graphs import count_edges

ENDPOINT_COLUMNS = (("source", "target"), ("from", "to"), ("node_a", "node_b"), ("node1", "node2"))
NODE_NAME_KEYS = ("name", "label", "dn_name")
SAMPLED_VALUE_COUNT = 20
# networkx looks up attribute types and converts their values without validating either.
_GRAPHML_ERRORS = (ParseError, LookupError, ValueError, TypeError)
_NODE_PATTERN = rb"(?:0|[1-9]\d{0,3}+)"
_WEIGHT_PATTERN = rb"-?+(?:0|[1-9]\d{0,14}+)(?:\.\d++)?+(?:e[-+]?\d++)?+"
# Five or more lines of two node numbers and a weight, which cannot be a matrix.
_NUMERIC_EDGE_LIST_PATTERN = re.compile(
    rb"(?=\w++([ \t,]))(source\1target\1weight\r?\n)?(?:%b\1%b\1%b\r?\n){5,}+"
    % (_NODE_PATTERN, _NODE_PATTERN, _WEIGHT_PATTERN)
)


def parse_numeric_edge_list(content: bytes) -> pd.DataFrame | None:
    """Return the result of `parse_edge_list` faster, or None unless `content` is purely numeric."""
    match = _NUMERIC_EDGE_LIST_PATTERN.fullmatch(content)
    if not match:
        return None
    rows = np.loadtxt(
        io.BytesIO(content),
        dtype=[("source", int), ("target", int), ("weight", float)],
        comments=None,
        delimiter=match[1].decode(),
        skiprows=1 if match[2] else 0,
    )
    return pd.DataFrame(rows)


def parse_edge_list(text_table: TextTable, is_edge_list: bool) -> pd.DataFrame | None:
    """Parse text as a table with one row per edge.

    Args:
        text_table: The rows of a file, with or without a header.
        is_edge_list: Whether the file extension already identifies an edge list.

    Returns:
        A table with a pair of `ENDPOINT_COLUMNS`, or None if the text is not an edge list.
    """
    endpoint_columns = find_endpoint_header(list_header_names(text_table))
    if endpoint_columns:
        return parse_table(text_table, (*endpoint_columns, *ID_COLUMNS))
    rows = [row for row in text_table.rows if not is_comment(row)]
    if not (is_edge_list or (text_table.column_count in (2, 3) and len(rows) > 4)):
        return None
    if rows[0][2:3] and rows[0][2].startswith("{"):
        raise InputError(
            "its weights are Python dictionaries. Use networkx.write_weighted_edgelist."
        )
    header = ["source", "target", "weight"][: max(text_table.column_count, 2)]
    if text_table.column_count == 3 and parse_numbers(rows[0][2:], ",")[1].any():
        # The first row is a header with unrecognized names.
        text_table = text_table.select_rows(text_table.rows.index(rows[0]) + 1, 3)
    return parse_table(text_table.select_rows(0, len(header)).prepend_header(header), header[:2])


def list_header_names(text_table: TextTable) -> list[set[str]]:
    """Return the normalized cells of each row of `text_table` that could be its header."""
    rows = text_table.rows[:HEADER_SEARCH_ROW_COUNT]
    return [{normalize_name(cell.removeprefix("#")) for cell in row} for row in rows]


def find_endpoint_header(name_sets: list[set[str]]) -> tuple[str, str] | None:
    """Return the pair of `ENDPOINT_COLUMNS` in the first of `name_sets` that has one, or None."""
    matches = (pair for names in name_sets for pair in ENDPOINT_COLUMNS if set(pair) <= names)
    return next(matches, None)


def find_endpoint_columns(table: pd.DataFrame) -> list[str] | None:
    """Return the source and target columns of `table`, or None if it has no such pair."""
    pairs = ([find_column(table, [name]) for name in names] for names in ENDPOINT_COLUMNS)
    return next(([str(source), str(target)] for source, target in pairs if source and target), None)


def convert_edge_table(table: pd.DataFrame, options: ReadOptions) -> ConnectomeRecord:
    """Convert an edge list to edge vectors. An omitted edge has weight 0.

    Args:
        table: One row per edge, with a pair of `ENDPOINT_COLUMNS`.
        options: `variable` selects the weight column, and `subject` the ID column.

    Returns:
        One scan per subject and visit, or a single scan if `table` has no ID column.
    """
    endpoint_columns = find_endpoint_columns(table) or []
    subject_column = find_column(table, [options.subject] if options.subject else ID_COLUMNS[:-1])
    id_column = None if subject_column else find_column(table, ["id"])
    if id_column and not table[id_column].is_unique:
        subject_column = id_column  # a unique "id" would identify the edges
    key_columns = [name for name in (subject_column, find_column(table, VISIT_COLUMNS)) if name]
    attributes = table.drop(columns=[*endpoint_columns, *key_columns])
    weights = _select_weights(attributes, options.variable)

    nodes, sources, targets = _index_endpoints(
        table[endpoint_columns[0]], table[endpoint_columns[1]]
    )
    if not subject_column:
        text_columns = table.drop(columns=endpoint_columns).select_dtypes(exclude="number").columns
        if len(text_columns) and pd.MultiIndex.from_arrays([sources, targets]).has_duplicates:
            raise InputError(
                f"edges repeat. If {text_columns[0]!r} contains subject IDs, "
                f"set subject={text_columns[0]!r}."
            )
        edges = _build_edge_vector(sources, targets, weights, nodes, options.symmetrize)
        return ConnectomeRecord(edges[None], nodes, is_edge_list=True)
    groups = table.reset_index(drop=True).groupby(key_columns, sort=False, dropna=False)
    rows_by_scan = list(groups.indices.values())
    edges = allocate_weights((len(rows_by_scan), count_edges(len(nodes))))
    for scan_index, rows in enumerate(rows_by_scan):
        edges[scan_index] = _build_edge_vector(
            sources[rows], targets[rows], weights[rows], nodes, options.symmetrize
        )
    labels = table[key_columns].iloc[[rows[0] for rows in rows_by_scan]]
    visits = labels[key_columns[1]] if len(key_columns) > 1 else None
    return ConnectomeRecord(edges, nodes, labels[subject_column], visits, is_edge_list=True)


def check_preview_node_count(table: pd.DataFrame) -> None:
    """Raise `InputError` if `table`, the first rows of an edge list, exceeds `MAX_NODES` nodes."""
    names = pd.unique(table[find_endpoint_columns(table) or []].to_numpy().ravel())
    node_count = len(set(map(normalize_name, names)))
    if node_count > MAX_NODES:
        raise InputError(
            f"A network needs 3 to {MAX_NODES:,} nodes, but the first {len(table):,} edges of "
            f"this one name {node_count:,}."
        )


def _index_endpoints(sources: pd.Series, targets: pd.Series) -> tuple[pd.Index, NDArray, NDArray]:
    """Return the nodes, and the node indices of the source and of the target of each edge."""
    codes, distinct_values = pd.factorize(pd.concat([sources, targets]), use_na_sentinel=False)
    names = pd.Series([normalize_label(value) for value in distinct_values], dtype=str)
    is_missing = (names == "").to_numpy()[codes]
    if is_missing.any():
        raise InputError(f"edge {is_missing.argmax() % len(sources) + 1} lacks a node.")
    is_float_literal = names.str.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?")
    if is_float_literal.any():  # numpy.savetxt writes node numbers as floats
        values = names[is_float_literal].astype(float)
        if (values % 1 != 0).any():
            raise InputError(
                f"{format_examples(names[is_float_literal], 2)} are weights, not nodes. "
                "Check for a missing column."
            )
        names[is_float_literal] = values.map(normalize_label)
    # Spellings that are equal under `normalize_name` are merged, unless an edge connects two.
    source_codes, target_codes = codes.reshape(2, -1)
    frequencies = pd.Series(np.bincount(codes)).groupby(names).sum().to_dict()
    merged_names = names.map(map_to_modal_spelling(frequencies))
    spelling_ids = pd.factorize(names)[0]
    merged_ids = pd.factorize(merged_names)[0]
    is_same_node = merged_ids[source_codes] == merged_ids[target_codes]
    if not np.any(is_same_node & (spelling_ids[source_codes] != spelling_ids[target_codes])):
        names = merged_names
    nodes = build_node_index(pd.Index(names.unique()))
    node_indices = nodes.get_indexer(names)
    return nodes, node_indices[source_codes], node_indices[target_codes]


def build_node_index(names: pd.Index) -> pd.Index:
    """Sort the node `names` of an edge list naturally.

    Nearly consecutive integers are extended to the full range, which adds the isolated nodes.
    """
    check_node_count(max(len(names), 3))
    if names.str.fullmatch(r"0|[1-9]\d{0,8}").all():
        numbers = names.astype(int)
        if numbers.max() < 1.25 * len(names) + 2:
            node_range = range(min(numbers.min(), 1), numbers.max() + 1)
            return build_label_index(node_range, len(node_range), "nodes")
    return pd.Index(sort_naturally(names), dtype=str)


def read_graphml(path: Path, options: ReadOptions) -> ConnectomeRecord:
    """Read the GraphML file at `path` according to `options`.

    Nodes are named by the first of `NODE_NAME_KEYS` with unique values, or else by their IDs.
    """
    # Count the nodes first, since parsing a million would take gigabytes.
    check_node_count(max(len(re.findall(rb"<node\s", read_bytes(path))), 3))
    networkx = import_optional("networkx", "graphml")
    with wrap_read_errors(path, "a connectome", (networkx.NetworkXError, *_GRAPHML_ERRORS)):
        graph = networkx.read_graphml(path)
    check_node_count(len(graph))
    names = list(graph)
    for key in NODE_NAME_KEYS:
        values = [data.get(key) for _, data in graph.nodes(data=True)]
        if None not in values and len(set(values)) == len(values):
            names = values
            break
    nodes = build_label_index(names, len(graph), "nodes")
    node_indices = {node: index for index, node in enumerate(graph)}

    graph_edges = list(graph.edges(data=True))
    endpoints = [(node_indices[source], node_indices[target]) for source, target, _ in graph_edges]
    sources, targets = np.array(endpoints, int).reshape(-1, 2).T
    defaults = graph.graph.get("edge_default", {})
    attributes = pd.DataFrame(
        [defaults | data for *_, data in graph_edges], index=range(len(graph_edges))
    )
    weights = _select_weights(attributes.drop(columns="id", errors="ignore"), options.variable)
    edges = _build_edge_vector(
        sources, targets, weights, nodes, options.symmetrize, graph.is_directed()
    )
    return ConnectomeRecord(edges[None], nodes)


def _select_weights(attributes: pd.DataFrame, variable: str | None) -> Float64Array:
    """Return the column `variable`, or "weight", or the only numeric column, or else ones."""
    weight_column = find_column(attributes, ["weight"]) if variable is None else None
    if weight_column:
        return parse_numeric_column(attributes[weight_column])
    numeric_columns = {
        name: values
        for name, values in attributes.items()
        if _contains_numbers(values) and name != "column 1"  # unnamed row numbers
    }
    if not numeric_columns and variable is None:
        return np.ones(len(attributes))
    name = select_variable(numeric_columns, variable, "columns of weights")
    return parse_numeric_column(numeric_columns[name])


def _contains_numbers(values: pd.Series) -> bool:
    """Return whether any of the first `SAMPLED_VALUE_COUNT` of `values` is numeric or missing."""
    cells = [normalize_label(value) for value in values[:SAMPLED_VALUE_COUNT]]
    _, is_text = parse_numbers(cells, ",")
    return not is_text.all()


def _build_edge_vector(
    sources: NDArray,
    targets: NDArray,
    weights: NDArray,
    nodes: pd.Index,
    symmetrize: Symmetrize | None,
    is_directed: bool = False,
) -> Float64Array:
    """Convert the edge list of one scan to a vector of shape (edge_count,).

    An edge listed in one direction is mirrored, unless `is_directed`, `symmetrize` is "sum", or
    some pair has different weights in its two directions.
    """
    matrix = np.zeros((len(nodes), len(nodes)))
    matrix[sources, targets] = weights
    is_listed = np.zeros((len(nodes), len(nodes)), bool)
    is_listed[sources, targets] = True
    is_overwritten = ~np.isclose(matrix[sources, targets], weights, atol=0, equal_nan=True)
    is_conflict = is_overwritten & (sources != targets)
    if is_conflict.any():
        pair = format_examples(nodes[[sources[is_conflict][0], targets[is_conflict][0]]])
        raise InputError(
            f"the edge between {pair} is listed twice, with different weights. "
            "If a column contains subject IDs, set `subject` to its name."
        )
    is_symmetric = np.isclose(matrix, matrix.T, atol=0, equal_nan=True)
    if not is_directed and symmetrize != "sum" and is_symmetric[is_listed & is_listed.T].all():
        matrix = np.where(is_listed, matrix, matrix.T)
    return extract_undirected_edges(matrix, symmetrize)
