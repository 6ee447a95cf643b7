"""Read connectomes: one stack or table, or one file per scan."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import IndexArray
from bayesnet.data.atlas import AtlasSource, load_atlas, match_atlas_nodes
from bayesnet.data.connectomes import Connectomes
from bayesnet.data.labels import align_nodes
from bayesnet.data.transforms import Transform
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.io.connectomes.discovery import (
    find_connectome_files,
    infer_subject_id_candidates,
    parse_visit_labels,
)
from bayesnet.io.connectomes.edge_list import build_node_index
from bayesnet.io.connectomes.formats import ConnectomeFileReader, parse_connectome_frame
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions
from bayesnet.io.connectomes.symmetry import EdgeOrder, Symmetrize, check_node_count, stack_edges
from bayesnet.io.names import build_label_index, normalize_label
from bayesnet.io.paths import PathLike, expand_paths, wrap_read_errors
from bayesnet.runtime.memmap import allocate_array, allocate_weights
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import count_edges, count_nodes, select_nodes

type ConnectomeSource = Connectomes | PathLike | list | np.ndarray | pd.DataFrame

MIN_FILES_TO_INFER_LAYOUT = 8  # with fewer, loading the fast parser costs more than it saves


def read_connectomes(
    source: PathLike | Sequence[PathLike] | pd.DataFrame,
    *,
    transform: Transform | None = None,
    variable: str | None = None,
    symmetrize: Symmetrize | None = None,
    edge_order: EdgeOrder | None = None,
    atlas: AtlasSource | None = None,
    drop_nodes: Sequence[str] | None = None,
    subject: str | None = None,
) -> Connectomes:
    """Read one file of many scans, or one file per scan from a directory, a pattern or a list.

    Args:
        source: Delimited matrices, .npy, .npz, .mat, CIFTI .pconn.nii, GraphML, edge lists, or a
            table with one column per edge. With one file per scan, IDs come from the paths.
        transform: The transform of the weights.
        variable: Selects one of several matrices, weights or file types, by part of its name.
        symmetrize: How to combine the two directions of an asymmetric matrix.
        edge_order: For scans × edges: "upper" as numpy.triu_indices, "lower" as nilearn.
        atlas: A table or list that gives the names and the order of the nodes.
        drop_nodes: Nodes to exclude. Unnamed ones are "0", "1", ….
        subject: The ID column or variable, if it has an unusual name.

    Returns:
        The scans, with their nodes aligned by name.
    """
    options = ReadOptions(variable, symmetrize, edge_order, subject)
    atlas_table = None if atlas is None else load_atlas(atlas)
    record, source_label = _read_source(source, options)
    with wrap_read_errors(source_label, "connectomes"):
        dropped_nodes = [drop_nodes] if isinstance(drop_nodes, str) else list(drop_nodes or [])
        record = _select_nodes(
            record, atlas_table, [normalize_label(name) for name in dropped_nodes]
        )
        labels = {"subjects": record.subjects, "visits": record.visits, "nodes": record.nodes}
        connectomes = Connectomes.from_edges(
            record.edges, **labels, transform=transform, overwrite=True
        )
    connectomes.other_ids = record.candidate_ids
    connectomes.atlas = None if atlas_table is None else atlas_table.reindex(connectomes.nodes)
    return connectomes


def load_connectomes(source: ConnectomeSource, **options: object) -> Connectomes:
    """Convert `source` to `Connectomes`, with the `options` of `read_connectomes`."""
    if not isinstance(source, Connectomes):
        return read_connectomes(source, **options)  # type: ignore[arg-type]
    provided = {name: value for name, value in options.items() if value is not None}
    inapplicable = sorted(set(provided) - {"transform", "subject"})
    if inapplicable:
        raise InputError(
            f"These connectomes are already read. Give {inapplicable[0]} to read_connectomes."
        )
    if "transform" in provided:
        return source.transformed(provided["transform"])  # type: ignore[arg-type]
    return source


def _read_source(source: object, options: ReadOptions) -> tuple[ConnectomeRecord, str]:
    """Return the scans of `source`, and its label for error messages."""
    if isinstance(source, pd.DataFrame):
        return parse_connectome_frame(source, options), "The table"
    first_item = source[0] if isinstance(source, list | tuple) and source else source
    if isinstance(source, list | tuple) and isinstance(first_item, pd.DataFrame):
        labels = [f"Table {k + 1}" for k in range(len(source))]
        records = (parse_connectome_frame(pd.DataFrame(table), options) for table in source)
        return _combine_records(labels, records), "The tables"
    if not isinstance(first_item, str | os.PathLike):
        edges = stack_edges(source, options.symmetrize, options.edge_order)  # type: ignore[arg-type]
        return ConnectomeRecord(edges), "The array"
    return _read_files(expand_paths(source), options)  # type: ignore[arg-type]


def _read_files(paths: list[Path], options: ReadOptions) -> tuple[ConnectomeRecord, str]:
    """Read a directory, one stack, or one file per scan. Also return a label for error messages."""
    if len(paths) == 1 and paths[0].is_dir():
        paths, options = find_connectome_files(paths[0], options)
    reader = ConnectomeFileReader(options, infer_layout=len(paths) >= MIN_FILES_TO_INFER_LAYOUT)
    record = reader(paths[0])
    if len(paths) == 1 and (len(record.edges) > 1 or record.subjects is not None):
        return record, str(paths[0])
    records = chain([record], map_in_threads(reader, paths[1:]))
    record = _combine_records(list(map(str, paths)), records)
    subjects, *alternatives = infer_subject_id_candidates(paths)
    candidate_ids = {
        f"path {k}": build_label_index(ids, len(ids), "scans", unique=False)
        for k, ids in enumerate(alternatives)
    }
    record = replace(
        record, subjects=subjects, visits=parse_visit_labels(paths), candidate_ids=candidate_ids
    )
    return record, f"{paths[0]} and the other files" if len(paths) > 1 else str(paths[0])


def _combine_records(labels: list[str], records: Iterable[ConnectomeRecord]) -> ConnectomeRecord:
    """Stack records of one scan each, with their nodes aligned by name.

    Args:
        labels: The name of each record in error messages.
        records: Consumed one at a time, so that they need not all fit in memory.

    Returns:
        The scans on the union of the nodes. The edges of a node that a record lacks take that
        record's `fill_value`.
    """
    fill_values = np.empty(len(labels))
    has_different_nodes = False
    for k, (label, record) in enumerate(zip(labels, records, strict=True)):
        if k == 0:
            first_record = record
            nodes = record.nodes
            edges = allocate_weights((len(labels), record.edges.shape[1]), record.edges.dtype)
        _check_stackable(record, label, first_record, labels[0])
        fill_values[k] = record.fill_value
        row = record.edges
        if nodes is not None and record.nodes is not None and not record.nodes.equals(nodes):
            has_different_nodes = True
            indices = align_nodes(record.nodes, nodes, label, strict=not record.is_edge_list)
            new_nodes = record.nodes.delete(indices[indices >= 0])
            if len(new_nodes):
                previous_nodes, previous_edges = nodes, edges[:k]
                nodes = nodes.append(new_nodes)
                check_node_count(len(nodes))
                shape = (len(labels), count_edges(len(nodes)))
                edges = allocate_array(shape, edges.dtype, previous_edges.nbytes)
                indices = _find_node_indices(previous_nodes, nodes)
                select_nodes(previous_edges, indices, fill_values[:k], out=edges[:k])
                del previous_edges
            row = select_nodes(row, _find_node_indices(record.nodes, nodes), record.fill_value)
        edges[k] = row[0]

    if has_different_nodes and first_record.is_edge_list and nodes is not None:
        ordered_nodes = build_node_index(nodes)
        indices = _find_node_indices(nodes, ordered_nodes)
        edges = select_nodes(edges, indices, fill_values, overwrite=True)
        nodes = ordered_nodes
    return ConnectomeRecord(edges, nodes, is_edge_list=first_record.is_edge_list)


def _check_stackable(
    record: ConnectomeRecord, label: str, first_record: ConnectomeRecord, first_label: str
) -> None:
    """Raise `InputError` unless `record` is one scan that can be aligned with `first_record`."""
    if len(record.edges) != 1:
        raise InputError(
            f"{label} contains {len(record.edges)} scans. Give one stack, or one file per scan."
        )
    if (record.nodes is None) != (first_record.nodes is None):
        raise InputError(
            f"Only one of {first_label} and {label} names its nodes. Label all or none."
        )
    if record.nodes is None and record.edges.shape != first_record.edges.shape:
        node_count = count_nodes(record.edges.shape[1])
        expected_count = count_nodes(first_record.edges.shape[1])
        raise InputError(
            f"{label} has {node_count} nodes, but {first_label} has {expected_count}. "
            "Use one atlas."
        )


def _find_node_indices(source_nodes: pd.Index, target_nodes: pd.Index) -> IndexArray:
    return align_nodes(source_nodes, target_nodes, "", strict=False)


def _select_nodes(
    record: ConnectomeRecord, atlas: pd.DataFrame | None, dropped_nodes: list[str]
) -> ConnectomeRecord:
    """Name and order the nodes by `atlas`, and exclude `dropped_nodes`, by file or atlas name."""
    nodes = build_label_index(record.nodes, count_nodes(record.edges.shape[1]), "nodes")
    keep_mask = ~nodes.isin(dropped_nodes)
    unknown_names = [name for name in dropped_nodes if name not in nodes]
    if atlas is None and keep_mask.all() and not unknown_names:
        return record
    if atlas is None:
        indices, nodes = np.flatnonzero(keep_mask), nodes[keep_mask]
    else:
        file_nodes = None if record.nodes is None else nodes
        indices = match_atlas_nodes(file_nodes, keep_mask, atlas, record.is_edge_list)
        is_retained = (keep_mask[indices] | (indices < 0)) & ~atlas.index.isin(unknown_names)
        unknown_names = [name for name in unknown_names if name not in atlas.index]
        indices, nodes = indices[is_retained], atlas.index[is_retained]
    if unknown_names:
        raise build_unknown_name_error("node", unknown_names[0], nodes)
    check_node_count(len(nodes))
    edges = select_nodes(record.edges, indices, record.fill_value, overwrite=True)
    return replace(record, edges=edges, nodes=nodes)
