"""Atlas tables: the name, coordinates, hemisphere and network of each node."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.data.features import find_name_indices
from bayesnet.data.labels import align_nodes
from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import (
    build_label_index,
    find_column,
    map_to_modal_spelling,
    normalize_label,
    normalize_name,
)
from bayesnet.io.paths import PathLike, expand_user, wrap_read_errors
from bayesnet.io.text.columns import parse_numeric_column
from bayesnet.io.text.delimited import PREVIEW_ROW_COUNT, TextTable, is_comment, read_text_table
from bayesnet.io.text.header import parse_table

type AtlasSource = PathLike | pd.DataFrame | Sequence[str]

NODE_NAME_COLUMNS = (
    "label",
    "name",
    "roi_name",
    "region",
    "region_name",
    "node",
    "structure",
    "roi",
)
ATLAS_COLUMN_ALIASES = {
    "index": ("index", "id", "roi", "roi_id", "label", "roi_label", "number"),
    **{
        axis: (axis, f"{axis}_mni", f"mni_{axis}", ras)
        for axis, ras in zip("xyz", "RAS", strict=True)
    },
    "hemisphere": ("hemisphere", "hemi", "side"),
    "network": (
        "network",
        "block",
        "module",
        "network_label",
        "network_name",
        "system",
        "lobe",
        "macrostructure",
    ),
}
MAX_HEADER_SEARCH_ROWS = 30
_BACKGROUND_NAMES = ["unknown", "background", "???"]
_HEMISPHERE_CODES = {"l": "L", "lh": "L", "left": "L", "r": "R", "rh": "R", "right": "R"}
_HEMISPHERE_PATTERN = r"(?:^|[^a-z])(l|r)(?:h|eft|ight)?(?:$|[^a-z])"
_SUBCORTICAL_PATTERN = (
    "subcort|scgm|thalam|caudate|putamen|pallid|(?<!para)hippocamp|amygdal|accumb|ventraldc|"
    "brain.?stem|striatum|basal.?ganglia"
)


def read_atlas(path: PathLike) -> pd.DataFrame:
    """Read an atlas.

    Args:
        path: A table with a header, a list with one name per line, or a lookup table of
            FreeSurfer or MRtrix.

    Returns:
        A table indexed by node name, with `index, x, y, z, hemisphere, network` where known.
        Nodes are sorted by `index`, and a background row with index 0 is dropped.
    """
    with wrap_read_errors(path, "an atlas"):
        text_table = read_text_table(
            expand_user(path), header_names=NODE_NAME_COLUMNS, max_rows=PREVIEW_ROW_COUNT + 1
        )
        if len(text_table.rows) > PREVIEW_ROW_COUNT:
            raise InputError(f"an atlas may have {PREVIEW_ROW_COUNT:,} rows, and this has more.")
        has_header = any(
            normalize_name(cell.removeprefix("#")) in NODE_NAME_COLUMNS
            for row in text_table.rows[:MAX_HEADER_SEARCH_ROWS]
            for cell in row
        )
        if not has_header:
            text_table = _add_header(text_table)
        return load_atlas(parse_table(text_table, NODE_NAME_COLUMNS))


def load_atlas(source: AtlasSource) -> pd.DataFrame:
    """Convert a path, a table or a list of names to the table that `read_atlas` returns."""
    if isinstance(source, str | os.PathLike):
        return read_atlas(source)
    if isinstance(source, pd.DataFrame):
        table = source.rename(columns=normalize_label)
    else:
        table = pd.DataFrame({"name": list(source)})
    if not pd.api.types.is_integer_dtype(table.index) and not find_column(table, NODE_NAME_COLUMNS):
        table = table.assign(name=table.index)
    table = table.reset_index(drop=True)

    atlas = pd.DataFrame({"name": _select_node_names(table)})
    atlas["index"] = _parse_node_indices(table)
    for axis in "xyz":
        column_name = find_column(table, ATLAS_COLUMN_ALIASES[axis])
        if column_name:
            atlas[axis] = parse_numeric_column(table[column_name].set_axis(atlas["name"]))
        else:
            atlas[axis] = np.nan
    is_infinite = np.isinf(atlas[["x", "y", "z"]]).any(axis=1)
    if is_infinite.any():
        raise InputError(
            f"The coordinates of {format_examples(atlas['name'][is_infinite])} are infinite."
        )
    for name in ("hemisphere", "network"):
        candidates = _select_text_columns(table, ATLAS_COLUMN_ALIASES[name])
        labels = candidates[0] if candidates else pd.Series("", atlas.index)
        atlas[name] = labels.map(map_to_modal_spelling(labels) | {"": None}).astype(str)

    is_background = atlas["name"].str.lower().isin(_BACKGROUND_NAMES) & (atlas["index"] == 0)
    atlas = atlas[~is_background.fillna(False)].sort_values("index", kind="stable")
    names = _make_names_unique(atlas)
    hemispheres = atlas["hemisphere"].str.lower().map(_HEMISPHERE_CODES).astype(str)
    atlas = atlas.drop(columns="name").assign(hemisphere=hemispheres)
    return atlas.set_axis(names).rename_axis("node")


def match_atlas_nodes(
    file_nodes: pd.Index | None, keep_mask: BoolArray, atlas: pd.DataFrame, is_edge_list: bool
) -> IndexArray:
    """Match the nodes of a connectome file to an atlas: by name, by number or by order.

    Args:
        file_nodes: The file's node names, or None if it has none.
        keep_mask: The file's nodes that the atlas must contain, shape (file_node_count,). It may
            also contain the others.
        atlas: A table from `load_atlas`.
        is_edge_list: The file omits isolated nodes, so node order does not identify them.

    Returns:
        The index of each atlas node among the file's nodes, or -1, shape (atlas_node_count,).
    """
    is_numbered = file_nodes is not None and file_nodes.str.fullmatch(r"n?\d{1,9}").all()
    has_equal_size = len(atlas) in (keep_mask.size, keep_mask.sum())
    if file_nodes is None or (
        is_numbered and not is_edge_list and _is_consecutive(file_nodes) and has_equal_size
    ):
        if not has_equal_size:
            message = f"there are {keep_mask.size} nodes, but the atlas has {len(atlas)}."
            if keep_mask.size == len(atlas) + 1:
                message += " If the first is MRtrix's unassigned node, set drop_nodes to 0."
            raise InputError(message)
        return np.flatnonzero(keep_mask | (keep_mask.size == len(atlas)))
    if not is_numbered or file_nodes.isin(atlas.index).all():
        indices = align_nodes(file_nodes, atlas.index, "The file", reference="atlas's")
    else:
        indices = _match_node_numbers(file_nodes.str.removeprefix("n").astype(int), atlas)
    unmatched = np.setdiff1d(np.flatnonzero(keep_mask), indices)
    if unmatched.size:
        raise InputError(
            f"the nodes {format_examples(file_nodes[unmatched])} are not in the atlas. "
            "Add them, or name them in drop_nodes."
        )
    return indices


def load_node_groups(
    source: PathLike | Mapping[str, object] | pd.Series, nodes: pd.Index
) -> pd.Series:
    """Assign each node to a network or block.

    Args:
        source: An atlas file with a network column, or a mapping from node name to group.
        nodes: The node names.

    Returns:
        The group labels, indexed by `nodes`. They are integers if every label is one.
    """
    groups = (
        read_atlas(source)["network"]
        if isinstance(source, str | os.PathLike)
        else pd.Series(source)
    )
    if (
        nodes.equals(build_label_index(None, len(nodes), "nodes"))
        and len(groups) == len(nodes)
        and not groups.index.map(normalize_label).isin(nodes).all()
    ):
        indices = np.arange(len(nodes))  # unnamed nodes are in the atlas's order
    else:
        indices = align_nodes(
            build_label_index(groups.index, len(groups), "nodes"), nodes, "The table of blocks"
        )
    names = pd.Series(
        [normalize_label(groups.iloc[k]) if k >= 0 else "" for k in indices], nodes, dtype=str
    )
    if (names == "").any():
        raise InputError(
            f"No block or network is given for the nodes {format_examples(nodes[names == ''])}."
        )
    return names.astype(int) if names.str.fullmatch(r"0|-?[1-9]\d{0,8}").all() else names


def classify_node_anatomy(nodes: pd.Index, atlas: AtlasSource | None) -> pd.DataFrame:
    """Classify `nodes` by `atlas` or, if that is None, by their names.

    Returns:
        A table indexed by `nodes`, with `hemisphere` (missing on the midline) and `subcortical`.
    """
    table = _select_atlas_rows(nodes, list(nodes) if atlas is None else atlas)
    names = table.index.to_series().str.lower()
    hemispheres = table["hemisphere"].fillna(
        names.str.extract(_HEMISPHERE_PATTERN, expand=False).str.upper()
    )
    if hemispheres.isna().mean() > 0.5:
        raise InputError(
            f"The names {format_examples(table.index[hemispheres.isna()], 3)} give no hemisphere. "
            "Give an atlas with a hemisphere column."
        )
    labels = names + " " + table["network"].fillna("").str.lower()
    is_subcortical = labels.str.contains(_SUBCORTICAL_PATTERN)
    return pd.DataFrame({"hemisphere": hemispheres, "subcortical": is_subcortical}).set_axis(nodes)


def get_node_coordinates(nodes: pd.Index, atlas: AtlasSource) -> Float64Array:
    """Return the x, y and z of `nodes` in `atlas`, shape (node_count, 3)."""
    table = _select_atlas_rows(nodes, atlas)[["x", "y", "z"]]
    missing_mask = table.isna().any(axis=1)
    if missing_mask.any():
        raise InputError(
            f"The atlas has no x, y and z for {format_examples(table.index[missing_mask])}."
        )
    return table.to_numpy(float)


def _select_atlas_rows(nodes: pd.Index, atlas: AtlasSource) -> pd.DataFrame:
    table = load_atlas(atlas)
    if nodes.equals(pd.RangeIndex(len(table)).astype(str)):  # unnamed, so in the atlas's order
        return table
    indices = find_name_indices(list(nodes), table.index)
    if (indices < 0).any():
        raise InputError(f"The atlas lacks the nodes {format_examples(nodes[indices < 0])}.")
    return table.iloc[indices]


def _select_text_columns(table: pd.DataFrame, aliases: Sequence[str]) -> list[pd.Series]:
    """Return, as text, each column of `table` that one of `aliases` names, in their order."""
    names = [find_column(table, [alias]) for alias in aliases]
    return [table[name].map(normalize_label) for name in names if name]


def _is_integer_text(values: pd.Series) -> bool:
    return bool(values.str.fullmatch(r"-?\d{1,15}(\.0*)?").all())


def _select_node_names(table: pd.DataFrame) -> pd.Series:
    """Return the first name column that is not all integers, or else the first one."""
    candidates = _select_text_columns(table, NODE_NAME_COLUMNS)
    if not candidates:
        raise InputError(f"The atlas has no column called {format_examples(NODE_NAME_COLUMNS, 8)}.")
    names = next((values for values in candidates if not _is_integer_text(values)), candidates[0])
    if (names == "").any():
        raise InputError(f"Node {(names == '').argmax() + 1} of the atlas has no name.")
    return names


def _parse_node_indices(table: pd.DataFrame) -> pd.api.extensions.ExtensionArray:
    """Return the first index column of distinct integers, or else missing values."""
    candidates = _select_text_columns(table, ATLAS_COLUMN_ALIASES["index"])
    is_explicit = bool(find_column(table, ["index"]))
    for values in candidates:
        if _is_integer_text(values) and values.is_unique:
            return pd.array(parse_numeric_column(values), "Int64")
        if is_explicit:  # the column named "index" is the first candidate, and must be valid
            invalid = values[values.duplicated() | ~values.str.fullmatch(r"\d{1,15}(\.0*)?")]
            raise InputError(
                f"The atlas's index must contain distinct integers, not {format_examples(invalid)}."
            )
    return pd.array([None] * len(table), "Int64")


def _match_node_numbers(numbers: pd.Index, atlas: pd.DataFrame) -> IndexArray:
    """Return the index in `numbers` of each atlas node, or -1. Numbering may start at 0 or 1."""
    node_count = len(atlas)
    if atlas["index"].isna().any():
        atlas_numbers = np.arange(1, node_count + 1)
    else:
        atlas_numbers = atlas["index"].to_numpy(int)
    if numbers.min() > 0 and numbers.max() < node_count and atlas_numbers[0] == 1:
        raise InputError(
            f"neither node 0 nor node {node_count} has an edge, so the nodes could count from 0 or "
            f"from 1. Add the line '0 0 0' or '{node_count} {node_count} 0' to one file."
        )
    is_zero_based = numbers.min() == 0 and numbers.max() < node_count
    return numbers.get_indexer(np.arange(node_count) if is_zero_based else atlas_numbers)


def _add_header(text_table: TextTable) -> TextTable:
    """Name the columns of a lookup table (index, then name) or of a list of names."""
    rows = [row for row in text_table.rows if not is_comment(row)]
    if text_table.column_count > 1 and rows[0][0].isdigit():
        return text_table.select_rows(0, text_table.column_count).prepend_header(
            ["index", "name", *map(str, range(text_table.column_count - 2))]
        )
    if text_table.column_count > 1 and text_table.separator != " ":
        raise InputError(f"there is no column called {format_examples(NODE_NAME_COLUMNS, 8)}.")
    line_numbers = [
        line
        for row, line in zip(text_table.rows, text_table.line_numbers, strict=True)
        if not is_comment(row)
    ]
    return TextTable(
        [[text_table.separator.join(row)] for row in rows], line_numbers
    ).prepend_header(["name"])


def _is_consecutive(names: pd.Index) -> bool:
    return bool(np.all(np.diff(names.str.removeprefix("n").astype(int)) == 1))


def _make_names_unique(atlas: pd.DataFrame) -> pd.Index:
    """Prefix a bilateral name with its hemisphere, and suffix other duplicates with a number."""
    names = atlas["name"]
    hemispheres = atlas["hemisphere"]
    is_bilateral = hemispheres.groupby(names).transform("nunique") > 1
    names = names.mask(is_bilateral & hemispheres.notna(), hemispheres + "_" + names)
    occurrence = names.groupby(names).cumcount() + 1
    names = names.mask(names.duplicated(keep=False), names + "_" + occurrence.astype(str))
    return build_label_index(names, len(names), "nodes")
