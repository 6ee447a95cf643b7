"""Connectomes as a table with one row per scan and one column per edge, named like ACC.BLA."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.errors import InputError
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions
from bayesnet.io.connectomes.symmetry import Symmetrize, check_node_count, stack_edges
from bayesnet.io.names import build_label_index, find_column
from bayesnet.io.text.columns import (
    VISIT_COLUMNS,
    extract_subject_ids,
    find_candidate_ids,
    parse_numeric_column,
)
from bayesnet.runtime.memmap import allocate_weights
from bayesnet.stats.graphs import (
    convert_to_edges,
    count_edges,
    get_edge_endpoints,
    get_edge_index_matrix,
)

type EdgeColumns = dict[str, tuple[str, str]]  # from a column name to its two node names

NODE_SEPARATORS = ("__", "--", " - ", "_to_", "<->", ".", "~", "|", ":", "-", "_")
_NUMBERED_EDGE_PATTERN = re.compile(r"[^\W\d]+\W?(\d+)[\W_](\d+)")  # edge_3_12


def build_wide_table(matrices: NDArray, subjects: pd.Index, nodes: pd.Index) -> pd.DataFrame:
    """Convert symmetric matrices to a wide table.

    Args:
        matrices: Shape (scan_count, node_count, node_count).
        subjects: The ID of each scan.
        nodes: The node names.

    Returns:
        A table of shape (scan_count, edge_count), indexed by subject.
    """
    sources, targets = get_edge_endpoints(len(nodes))
    columns = nodes[sources] + NODE_SEPARATORS[0] + nodes[targets]
    return pd.DataFrame(convert_to_edges(matrices), subjects.rename("subject"), columns)


def find_edge_columns(names: Iterable[str]) -> EdgeColumns:
    """Map the column `names` that denote edges to their nodes. Empty unless they form a network."""
    names = list(names)
    numbered_columns = {
        name: (match[1], match[2])
        for name in names
        if (match := _NUMBERED_EDGE_PATTERN.fullmatch(name))
    }
    candidates = [numbered_columns]
    candidates += [_split_edge_names(names, separator) for separator in NODE_SEPARATORS]
    networks = (candidate for candidate in candidates if _is_network(candidate, len(names)))
    return max(networks, key=len, default={})


def _split_edge_names(names: list[str], separator: str) -> EdgeColumns:
    """Split each name at the occurrence of `separator` whose two parts recur most in other names.

    A node name may itself contain the separator, as in L_insula_R_insula.
    """
    splits_by_name = {
        name: [
            (name[: match.start()], name[match.end() :])
            for match in re.finditer(re.escape(separator), name)
        ]
        for name in names
        if separator in name
    }
    part_counts = Counter(
        part for splits in splits_by_name.values() for split in splits for part in split
    )

    def get_min_count(split: tuple[str, str]) -> int:
        return min(part_counts[split[0]], part_counts[split[1]])

    best_splits = {name: max(splits, key=get_min_count) for name, splits in splits_by_name.items()}
    return {name: split for name, split in best_splits.items() if get_min_count(split) > 1}


def _is_network(edge_columns: EdgeColumns, column_count: int) -> bool:
    """Return whether the edges form a complete graph, or a dense one in most of the columns."""
    sources = {source for source, _ in edge_columns.values()}
    targets = {target for _, target in edge_columns.values()}
    node_count = len(sources | targets)
    density = 2 * len(edge_columns) / max(node_count * (node_count - 1), 1)
    # In region names like L_insula, each part occurs on only one side of the separator.
    has_nodes_on_both_sides = 3 * len(sources & targets) >= node_count >= 3
    is_majority = 2 * len(edge_columns) > column_count
    return has_nodes_on_both_sides and (density >= 1 or (density > 0.1 and is_majority))


def convert_wide_table(table: pd.DataFrame, options: ReadOptions) -> ConnectomeRecord:
    """Convert a wide `table` according to `options`. An edge without a column is missing.

    The other columns are only searched for subject IDs and visits.
    """
    edge_columns = find_edge_columns(table.columns)
    if not edge_columns:
        raise InputError("A table of connectomes needs one column per edge, named like ACC.BLA.")
    names = list(dict.fromkeys(node for pair in edge_columns.values() for node in pair))
    check_node_count(len(names))
    if "".join(names).isdigit():
        names.sort(key=int)
    nodes = build_label_index(names, len(names), "nodes")
    edges = _collect_edges(table, edge_columns, nodes, options.symmetrize)

    metadata = table.drop(columns=list(edge_columns))
    visit_column = find_column(metadata, VISIT_COLUMNS)
    has_subject_column = options.subject and find_column(metadata, [options.subject])
    subjects, _ = extract_subject_ids(metadata, options.subject if has_subject_column else None)
    visits = metadata[visit_column] if visit_column else None
    candidate_ids = find_candidate_ids(metadata) if subjects is None else {}
    return ConnectomeRecord(edges, nodes, subjects, visits, candidate_ids=candidate_ids)


def _collect_edges(
    table: pd.DataFrame, edge_columns: EdgeColumns, nodes: pd.Index, symmetrize: Symmetrize | None
) -> NDArray:
    """Return the weights in `edge_columns` of `table`, shape (scan_count, edge_count)."""
    sources, targets = (
        nodes.get_indexer(list(endpoints)) for endpoints in zip(*edge_columns.values(), strict=True)
    )
    edge_indices = get_edge_index_matrix(len(nodes))[sources, targets]
    is_off_diagonal = sources != targets
    if np.unique(edge_indices[is_off_diagonal]).size == np.sum(is_off_diagonal):
        edges = allocate_weights((len(table), count_edges(len(nodes))))
        edges[:] = np.nan
        for name, index, is_edge in zip(edge_columns, edge_indices, is_off_diagonal, strict=True):
            values = parse_numeric_column(table[name])
            if is_edge:
                edges[:, index] = values
        return edges

    # Some edges have a column for each direction.
    matrices = allocate_weights((len(table), len(nodes), len(nodes)))
    matrices[:] = np.nan
    directed_pairs = set(zip(sources, targets, strict=True))
    for name, source, target in zip(edge_columns, sources, targets, strict=True):
        matrices[:, source, target] = parse_numeric_column(table[name])
        if (target, source) not in directed_pairs:
            matrices[:, target, source] = matrices[:, source, target]
    return stack_edges(matrices, symmetrize)
