"""Detection of the format of a connectome file, and dispatch to its reader."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from xml.parsers.expat import ExpatError

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.io.connectomes.arrays import read_mat, read_npz
from bayesnet.io.connectomes.edge_list import (
    check_preview_node_count,
    convert_edge_table,
    find_endpoint_columns,
    find_endpoint_header,
    list_header_names,
    parse_edge_list,
    parse_numeric_edge_list,
    read_graphml,
)
from bayesnet.io.connectomes.matrix import parse_matrix
from bayesnet.io.connectomes.record import ConnectomeRecord, ReadOptions
from bayesnet.io.connectomes.symmetry import (
    check_node_count,
    check_shape,
    extract_undirected_edges,
    stack_edges,
)
from bayesnet.io.connectomes.wide_table import convert_wide_table, find_edge_columns
from bayesnet.io.names import build_label_index, normalize_label, normalize_name
from bayesnet.io.npy import map_npy, read_npy_shape
from bayesnet.io.paths import get_extension, read_bytes, wrap_read_errors
from bayesnet.io.text.columns import HEADER_SEARCH_ROW_COUNT, ID_COLUMNS
from bayesnet.io.text.delimited import PREVIEW_ROW_COUNT, TextTable, is_comment, read_text_table
from bayesnet.io.text.header import parse_table
from bayesnet.io.text.numbers import is_mostly_text
from bayesnet.runtime.dependencies import import_optional

if TYPE_CHECKING:
    from bayesnet.io.connectomes.number_stream import MatrixLayout

EDGE_LIST_EXTENSIONS = (".edgelist", ".edges", ".ncol")
TEXT_EXTENSIONS = ("", ".csv", ".tsv", ".txt", ".dat", ".xlsx", *EDGE_LIST_EXTENSIONS)
CONNECTOME_EXTENSIONS = (".npy", ".npz", ".mat", ".nii", ".graphml", *TEXT_EXTENSIONS)
DENSE_CIFTI_INTENT_CODE = 3001  # of a .dconn.nii
WIDE_HEADER_SEARCH_ROW_COUNT = 5
TRAILING_CELL_COUNT = 20  # the cells at the end of a row that determine whether it is a header
# nibabel uses the sizes and the XML attributes in a header without validating them.
_CIFTI_HEADER_ERRORS = (ExpatError, LookupError, ValueError, OverflowError)


class ConnectomeFileReader:
    """A callable that reads a connectome file of any format.

    Args:
        options: Applied to every file.
        infer_layout: Whether to infer the `MatrixLayout` of the first file, so that later text
            matrices with that layout are parsed faster.
    """

    def __init__(self, options: ReadOptions, infer_layout: bool = False) -> None:
        self._options = options
        self._infer_layout = infer_layout
        self._layout: MatrixLayout | None = None
        self._nodes: pd.Index | None = None
        self._has_read_edge_list = False

    def __call__(self, path: Path) -> ConnectomeRecord:
        with wrap_read_errors(path, "a connectome"):
            try:
                return self._read_file(path)
            finally:
                self._infer_layout = False  # later calls may come from several threads

    def _read_file(self, path: Path) -> ConnectomeRecord:
        options = self._options
        match get_extension(path):
            case ".npy":
                check_shape(read_npy_shape(path), options.edge_order)
                edges = stack_edges(map_npy(path), options.symmetrize, options.edge_order)
                return ConnectomeRecord(edges)
            case ".npz":
                return read_npz(path, options)
            case ".mat":
                return read_mat(path, options)
            case ".nii":
                return self._convert_matrix(*_read_cifti(path))
            case ".graphml":
                return read_graphml(path, options)
        return self._read_known_layout(path) or self._read_any_text(path)

    def _read_known_layout(self, path: Path) -> ConnectomeRecord | None:
        """Parse `path` with the layout of an earlier file, or return None if it has another.

        That is the matrix layout of the first file, or a numeric edge list after any edge list.
        """
        matrix = self._layout.parse_matrix(read_bytes(path)) if self._layout else None
        if matrix is not None:
            return self._convert_matrix(matrix, self._nodes)
        if not self._has_read_edge_list:
            return None
        edge_table = parse_numeric_edge_list(read_bytes(path))
        return None if edge_table is None else convert_edge_table(edge_table, self._options)

    def _read_any_text(self, path: Path) -> ConnectomeRecord:
        """Detect the layout of a text file, parse it, and record it for `_read_known_layout`."""
        options = self._options
        text_table = read_text_table(path, max_rows=PREVIEW_ROW_COUNT)
        is_edge_list = get_extension(path) in EDGE_LIST_EXTENSIONS
        if len(text_table.rows) == PREVIEW_ROW_COUNT:
            preview = None if options.edge_order else parse_edge_list(text_table, is_edge_list)
            if preview is not None:
                check_preview_node_count(preview)
            text_table = read_text_table(path)
        if options.edge_order:
            vectors = _parse_edge_vectors(text_table)
            return ConnectomeRecord(stack_edges(vectors, edge_order=options.edge_order))
        edge_table = parse_edge_list(text_table, is_edge_list)
        if edge_table is not None:
            self._has_read_edge_list = True
            return convert_edge_table(edge_table, options)
        if _is_wide_table(text_table):
            id_columns = (options.subject, *ID_COLUMNS) if options.subject else ID_COLUMNS
            return convert_wide_table(parse_table(text_table, id_columns), options)
        matrix, nodes = parse_matrix(text_table)
        if self._infer_layout:
            from bayesnet.io.connectomes.number_stream import MatrixLayout  # imports numba

            self._layout = MatrixLayout.from_example(read_bytes(path), matrix)
            self._nodes = nodes
        return self._convert_matrix(matrix, nodes)

    def _convert_matrix(self, matrix: NDArray, nodes: pd.Index | None) -> ConnectomeRecord:
        check_node_count(len(matrix))
        edges = extract_undirected_edges(matrix, self._options.symmetrize)
        return ConnectomeRecord(edges[None], nodes)


def parse_connectome_frame(table: pd.DataFrame, options: ReadOptions) -> ConnectomeRecord:
    """Detect whether `table` is an edge list, a square matrix or a wide table, and convert it."""
    labeled_table = table.rename(columns=normalize_label)
    if find_endpoint_columns(labeled_table):
        return convert_edge_table(labeled_table, options)
    has_matching_labels = table.index.is_unique and set(table.index) == set(table.columns)
    is_square = table.shape[0] == table.shape[1]
    is_matrix = has_matching_labels or (
        is_square
        and all(map(pd.api.types.is_numeric_dtype, table.dtypes))
        and not find_edge_columns(labeled_table.columns)
    )
    if not is_matrix:
        return convert_wide_table(labeled_table, options)
    nodes = None
    if not isinstance(table.columns, pd.RangeIndex):
        nodes = build_label_index(table.columns, len(table), "nodes")
    matrix = (table.loc[table.columns] if has_matching_labels else table).to_numpy()
    return ConnectomeRecord(stack_edges(matrix, options.symmetrize), nodes)


def is_connectome_text(text_table: TextTable, path: Path, expect_vectors: bool) -> bool:
    """Return whether text is a connectome, possibly malformed, and not a subject or node table.

    Args:
        text_table: The rows of the file, or a preview of them.
        path: The file, of which only the extension is used.
        expect_vectors: Whether `edge_order` is set, so that a connectome need not be square.
    """
    extension = get_extension(path)
    if extension in EDGE_LIST_EXTENSIONS or _is_wide_table(text_table):
        return True
    rows = text_table.rows
    name_sets = list_header_names(text_table)
    if find_endpoint_header(name_sets):
        return True
    id_names = set(map(normalize_name, ID_COLUMNS))
    if any(names & id_names for names in name_sets) or extension not in TEXT_EXTENSIONS:
        return False
    column_count = text_table.column_count
    sampled_rows = rows[1:HEADER_SEARCH_ROW_COUNT]
    body = [row[1:] for row in sampled_rows if len(row) == column_count]
    is_numeric = column_count > 1 and not is_mostly_text(list(chain(*body)))
    has_header = is_mostly_text(rows[0]) and not is_comment(rows[0])
    has_matching_labels = sum(row[0] in rows[0] for row in sampled_rows) > len(body) / 2
    is_square = 0 <= len(rows) - column_count <= 1
    return is_numeric and (expect_vectors or not has_header or has_matching_labels or is_square)


def _read_cifti(path: Path) -> tuple[NDArray, pd.Index]:
    """Return the matrix and the parcel names of a .pconn.nii file."""
    nibabel = import_optional("nibabel", "cifti")
    parser_errors = (
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
        nibabel.wrapstruct.WrapStructError,
        nibabel.cifti2.Cifti2HeaderError,
        *_CIFTI_HEADER_ERRORS,
    )
    with wrap_read_errors(path, "a connectome", parser_errors):
        with nibabel.openers.ImageOpener(path) as file:
            header_bytes = file.read(nibabel.Nifti2Header.sizeof_hdr)
        # Check the size first, since the list of parcels is slow to parse.
        if nibabel.Nifti2Header.may_contain_header(header_bytes):
            header = nibabel.Nifti2Header(header_bytes, check=False)
            row_count, column_count = header["dim"][5:7]  # CIFTI's matrix dimensions
            is_square = row_count == column_count > 1
            if is_square and header["intent_code"] != DENSE_CIFTI_INTENT_CODE:
                check_node_count(int(row_count))
        image = nibabel.load(path)
        is_cifti = isinstance(image, nibabel.Cifti2Image)
        axes = [image.header.get_axis(index) for index in range(2)] if is_cifti else []
    if not axes or not all(isinstance(axis, nibabel.cifti2.ParcelsAxis) for axis in axes):
        raise InputError("this is not a parcellated connectome. Give a CIFTI .pconn.nii file.")
    if list(axes[0].name) != list(axes[1].name):
        raise InputError(
            f"its {len(axes[0])} row parcels and {len(axes[1])} column parcels differ in name or "
            "order. Give a .pconn.nii file with the same parcels on both axes."
        )
    check_node_count(len(axes[0]))
    with wrap_read_errors(path, "a connectome", parser_errors):
        matrix = np.asarray(image.dataobj)
    return matrix, build_label_index(axes[0].name, len(axes[0]), "nodes")


def _is_wide_table(text_table: TextTable) -> bool:
    """Return whether a header has edge names. In a labeled matrix they are also row labels."""
    for index, row in enumerate(text_table.rows[:WIDE_HEADER_SEARCH_ROW_COUNT]):
        if is_comment(row) or not is_mostly_text(row[-TRAILING_CELL_COUNT:]):
            continue
        edge_columns = find_edge_columns(row)
        if edge_columns:
            return not any(cells[0] in edge_columns for cells in text_table.rows[index + 1 :])
    return False


def _parse_edge_vectors(text_table: TextTable) -> Float64Array:
    """Parse unlabeled numbers, with one scan per row or a single scan in one column."""
    values = text_table.select_rows(0, text_table.column_count).to_numpy()
    return values.T if text_table.column_count == 1 else values
