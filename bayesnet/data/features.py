"""Selection of the feature columns of a table, and their alignment with the nodes of a graph."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.data.graphs import Graph
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.names import normalize_label, normalize_name
from bayesnet.io.paths import PathLike, is_table_path
from bayesnet.io.text.columns import parse_numeric_column

type FeatureSource = Sequence[str] | PathLike | pd.DataFrame | np.ndarray

_HEMISPHERE_PREFIX = re.compile(r"^(?:ctx_)?(l|r)(?:h|eft|ight)?_")
_MEASURE_SUFFIX = re.compile(r"_(thickness|thickavg|area|surfavg|volume|meancurv)$")


def is_feature_table(features: FeatureSource | None) -> bool:
    """Return whether `features` is a separate table or its path, rather than column names."""
    if isinstance(features, str):
        return is_table_path(features)
    return isinstance(features, os.PathLike | pd.DataFrame) or getattr(features, "ndim", 0) == 2


def normalize_region_name(name: str) -> str:
    """Map FreeSurfer's lh_insula_thickness and ctx-lh-insula, and ENIGMA's L_insula, to one key."""
    return _MEASURE_SUFFIX.sub(
        "", _HEMISPHERE_PREFIX.sub(r"\1_", normalize_name(name).replace("-", "_"))
    )


def find_name_indices(
    names: Sequence[str], candidates: pd.Index, by_region: bool = True
) -> IndexArray:
    """Match names exactly, then ignoring letter case, and then by brain region.

    Args:
        names: The names to find.
        candidates: The distinct names to search.
        by_region: Also compare by `normalize_region_name`.

    Returns:
        The index of each name in `candidates`, or -1, shape (name_count,).
    """
    indices = candidates.get_indexer(names)
    for normalize in (normalize_name, normalize_region_name) if by_region else (normalize_name,):
        if (indices >= 0).all():
            break
        unmatched_by_key: dict[str, list[int]] = {}
        for k in np.setdiff1d(np.arange(len(candidates)), indices).tolist():
            unmatched_by_key.setdefault(normalize(candidates[k]), []).append(k)
        for k in np.flatnonzero(indices < 0).tolist():
            matches = unmatched_by_key.get(normalize(names[k]), [-1])
            if len(matches) > 1:
                raise InputError(
                    f"{names[k]!r} could be any of {format_examples(candidates[matches])}. Name "
                    "the features, as a list or as a pattern such as '*_thickness'."
                )
            indices[k] = matches[0]
    return indices


def select_feature_columns(
    names: Sequence[str] | str, columns: pd.Index, unused_columns: pd.Index
) -> pd.Index:
    """Resolve the names and patterns of a `features` argument.

    Args:
        names: Column names, or patterns with *.
        columns: All columns of the table.
        unused_columns: The columns without another role. A pattern matches only these.

    Returns:
        The distinct matching columns, in the order of `names`.
    """
    names = [normalize_label(name) for name in ([names] if isinstance(names, str) else names)]
    selected: list[str] = []
    for name, index in zip(names, find_name_indices(names, columns, by_region=False), strict=True):
        if index >= 0:
            matches = [columns[index]]
        else:
            pattern = name.casefold()
            matches = [other for other in unused_columns if fnmatchcase(other.casefold(), pattern)]
        if not matches:
            raise build_unknown_name_error("feature", name, columns)
        selected += matches
    return pd.Index(selected, dtype=str).unique()


def match_feature_columns(
    names: Sequence[str], columns: pd.Index, source_label: str, hint: str
) -> pd.Index:
    """Find the column of each node of a graph, or of each feature of a fit.

    Args:
        names: The nodes or features, all of which must have a column.
        columns: All columns of the table.
        source_label: Describes `names` in the error message.
        hint: The last sentence of the error message.

    Returns:
        The matching columns, in the order of `names`.
    """
    indices = find_name_indices(names, columns)
    if (indices < 0).any():
        raise InputError(
            f"The data have no column for {format_examples(np.array(names)[indices < 0])}, of "
            f"{source_label}. Their columns are {format_examples(columns)}. {hint}"
        )
    return columns[indices]


def align_graph_weights(graph: Graph, features: pd.Index) -> tuple[Float64Array, list[str]]:
    """Reorder the weights of `graph` to match `features`.

    Returns:
        The weights, shape (feature_count, feature_count), and notes. A feature that an edge list
        does not mention is isolated.
    """
    if graph.nodes is None:
        if len(graph.weights) != len(features):
            raise InputError(
                f"The network has {len(graph.weights)} nodes without names, but there are "
                f"{len(features)} features ({format_examples(features, 3)}). Name the features."
            )
        return graph.weights, ["The network names no nodes, and is assumed to be in feature order."]
    indices = find_name_indices(list(features), graph.nodes)
    missing_mask = indices < 0
    if missing_mask.all() or (missing_mask.any() and not graph.is_edge_list):
        raise InputError(
            f"The network lacks the features {format_examples(features[missing_mask])}; its nodes "
            f"are {format_examples(graph.nodes, 3)}. Use the same names, or remove those features."
        )
    if len(set(indices[~missing_mask])) < np.sum(~missing_mask):
        is_duplicate = pd.Index(indices[~missing_mask]).duplicated(keep=False)
        duplicates = features[~missing_mask][is_duplicate]
        raise InputError(
            f"The features {format_examples(duplicates)} share nodes. Choose one measure."
        )
    notes = []
    unused_nodes = graph.nodes.delete(indices[~missing_mask])
    if len(unused_nodes):
        notes.append(
            f"The network's nodes {format_examples(unused_nodes)} are not features, and are "
            "excluded."
        )
    return graph.weights[np.ix_(indices, indices)] * np.outer(~missing_mask, ~missing_mask), notes


def extract_feature_values(table: pd.DataFrame, features: pd.Index) -> Float64Array:
    """Return the `features` of `table`, NaN where missing, shape (row_count, feature_count)."""
    selected = table[features]
    if all(map(pd.api.types.is_numeric_dtype, set(selected.dtypes))):
        values = selected.to_numpy(np.float64, na_value=np.nan)
    else:
        values = np.column_stack([parse_numeric_column(selected[name]) for name in features])
    is_infinite = np.isinf(values)
    if is_infinite.any():
        row, feature_index = np.argwhere(is_infinite)[0]
        raise InputError(
            f"Column {features[feature_index]!r} is infinite for {table.index[row]!r}."
        )
    return values
