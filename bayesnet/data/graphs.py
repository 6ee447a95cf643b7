"""Graphs over the nodes, from a labeled square table, an array, an edge list or a file."""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.data.labels import align_nodes
from bayesnet.errors import InputError, format_examples
from bayesnet.io.connectomes.formats import ConnectomeFileReader, parse_connectome_frame
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions
from bayesnet.io.connectomes.symmetry import Symmetrize, stack_edges
from bayesnet.io.paths import PathLike, expand_user, prefix_errors_with_path, wrap_read_errors
from bayesnet.stats.graphs import convert_to_matrices, count_nodes, select_nodes

type GraphSource = PathLike | np.ndarray | pd.DataFrame


class Graph(NamedTuple):
    """A weighted undirected graph.

    Attributes:
        weights: Symmetric with a zero diagonal, shape (node_count, node_count).
        nodes: The node names, if the source has any.
        is_edge_list: The source is an edge list, so a node that it omits is isolated.
    """

    weights: Float64Array
    nodes: pd.Index | None
    is_edge_list: bool


def load_graph(source: GraphSource) -> Graph:
    """Convert `source` to the `Graph` of a Laplacian penalty. Reject a Laplacian itself."""
    graph = _read_graph_record(source, ReadOptions())
    if graph.edges.size > 1 and graph.edges.min() < 0 and graph.edges.max() <= 0:
        raise InputError(
            "No weight of the network is positive, as in a Laplacian. Give the weights themselves."
        )
    return Graph(
        convert_to_matrices(graph.edges[0]).astype(np.float64), graph.nodes, graph.is_edge_list
    )


def read_graph(
    path: PathLike, *, variable: str | None = None, symmetrize: Symmetrize | None = None
) -> pd.DataFrame:
    """Read one graph from a file in any connectome format.

    Args:
        path: The file.
        variable: Selects one of several matrices or weights, by part of its name.
        symmetrize: How to combine the two directions of an asymmetric matrix.

    Returns:
        A labeled table of weights, which may be negative, shape (node_count, node_count).
    """
    graph = _read_graph_record(path, ReadOptions(variable, symmetrize))
    return pd.DataFrame(convert_to_matrices(graph.edges[0]), graph.nodes, graph.nodes)


def load_aligned_weights(source: GraphSource, nodes: pd.Index, has_names: bool) -> Float64Array:
    """Read a graph and align it with the nodes of the data.

    Args:
        source: A path, a table or an array.
        nodes: The nodes of the data. One that an edge list does not mention is isolated.
        has_names: `nodes` are names rather than indices, so a labeled matrix is aligned by name.

    Returns:
        The weights in the order of `nodes`, shape (node_count, node_count).
    """
    graph = _read_graph_record(source, ReadOptions())
    node_count = count_nodes(graph.edges.shape[1])
    with wrap_read_errors(
        source if isinstance(source, str | os.PathLike) else "The network", "a graph"
    ):
        if graph.nodes is None or not (has_names or graph.is_edge_list):
            if node_count != len(nodes):
                raise InputError(
                    f"it has {node_count} nodes, but the data have {len(nodes)} nodes."
                )
            return convert_to_matrices(graph.edges[0]).astype(np.float64)
        indices = align_nodes(graph.nodes, nodes, "It", strict=not graph.is_edge_list)
        unmatched = np.setdiff1d(np.arange(node_count), indices)
        if graph.is_edge_list and unmatched.size:
            raise InputError(f"the data lack its nodes {format_examples(graph.nodes[unmatched])}.")
        if not graph.is_edge_list and (indices < 0).any():
            raise InputError(f"it lacks the nodes {format_examples(nodes[indices < 0])}.")
    return convert_to_matrices(select_nodes(graph.edges, indices, fill_value=0)[0]).astype(
        np.float64
    )


def _read_graph_record(source: GraphSource, options: ReadOptions) -> ConnectomeRecord:
    if isinstance(source, str | os.PathLike):
        record = ConnectomeFileReader(options)(expand_user(source))
    elif isinstance(source, pd.DataFrame):
        record = parse_connectome_frame(source, options)
    else:
        with prefix_errors_with_path("The network"):
            record = ConnectomeRecord(stack_edges(source))
    if len(record.edges) != 1 or not np.isfinite(record.edges).all():
        source_label = source if isinstance(source, str | os.PathLike) else "The network"
        raise InputError(f"{source_label} must be one graph, with a finite weight for each edge.")
    return record
