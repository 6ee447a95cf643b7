"""Parsing of one square matrix in a delimited file, with or without labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import build_label_index, normalize_name
from bayesnet.io.text.delimited import TextTable, is_comment
from bayesnet.io.text.numbers import is_mostly_text, parse_numbers

SAMPLED_LABEL_COUNT = 9  # the leading cells that determine whether a column contains labels


def parse_matrix(text_table: TextTable) -> tuple[Float64Array, pd.Index | None]:
    """Parse text as a square matrix. The diagonal may contain any text.

    Args:
        text_table: The rows of a file, which may include titles, a header and label columns.

    Returns:
        The matrix, shape (node_count, node_count), with its rows in the order of its columns; and
        the node names, or None if it is unlabeled.
    """
    if [row[:2] for row in text_table.rows[:2]] == [["data", "data"]] * 2:
        # DSI Studio's connectogram has a row and a column of region sizes before the names.
        rows = [row[1:] or [""] for row in text_table.rows[1:]]
        text_table = replace(text_table, rows=rows, line_numbers=text_table.line_numbers[1:])
    header, body = _split_header(text_table)
    header, row_names, rows = _split_label_columns(header, body.rows)
    node_count = len(rows[0])
    if len(rows) != node_count:
        unmatched_names = [name for name in header or () if row_names and name not in row_names]
        detail = (
            f"The columns {format_examples(unmatched_names)} have no row. "
            if unmatched_names
            else ""
        )
        raise InputError(
            f"a square matrix is expected, but there are {len(rows)} rows of {node_count} values. "
            f"{detail}Check for a truncated file, or an extra row or column, such as totals."
        )

    row_order = np.arange(node_count)
    if header is not None and row_names is not None:
        row_order = _align_rows(row_names, header)
    is_diagonal = row_order == np.arange(node_count)[:, None]
    matrix = replace(body, rows=rows).to_numpy(allow_text_mask=is_diagonal)
    names = header or row_names
    nodes = None if names is None else build_label_index(names, node_count, "nodes")
    return matrix[row_order], nodes


def _split_header(text_table: TextTable) -> tuple[list[str] | None, TextTable]:
    """Skip any titles, and return the header (None if there is none) and the remaining rows."""
    rows = text_table.rows
    column_count = max(
        (_get_trimmed_length(row) for row in rows if len(row) == text_table.column_count), default=0
    )
    start = next(
        (index for index, row in enumerate(rows) if _is_matrix_row(row, column_count)), None
    )
    if start is None or not column_count:
        raise InputError("a square matrix is expected, but no line contains a row of one.")
    first_row = rows[start][:column_count]
    body = text_table.select_rows(start + 1, column_count)
    if body.rows and _is_header(first_row, body.rows):
        return first_row[: _get_trimmed_length(first_row)], body
    return None, text_table.select_rows(start, column_count)


def _split_label_columns(
    header: list[str] | None, rows: list[list[str]]
) -> tuple[list[str] | None, list[str] | None, list[list[str]]]:
    """Return the column names, row names and values. Other text or empty columns are dropped."""
    columns = [list(column) for column in zip(*rows, strict=True)]
    if header is not None:
        header = [""] * (len(columns) - len(header)) + header
    header_names = {normalize_name(name) for name in header or ()}
    label_indices = []
    if len(columns) > len(rows):
        label_indices = [
            index
            for index, column in enumerate(columns)
            if is_mostly_text(column[:SAMPLED_LABEL_COUNT])
            or not (any(column) or (header and header[index]))
        ]
    if not label_indices and _has_row_names(rows, header):
        label_indices = [0]
    row_names = max(
        (columns[index] for index in label_indices if all(columns[index])),
        key=lambda column: len(header_names & set(map(normalize_name, column))),
        default=None,
    )
    value_indices = sorted(set(range(len(columns))) - set(label_indices))
    values = [[row[index] for index in value_indices] for row in rows] if label_indices else rows
    return header and [header[index] for index in value_indices], row_names, values


def _get_trimmed_length(row: list[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((stop for stop in range(len(row), 0, -1) if row[stop - 1]), 0)


def _is_matrix_row(row: list[str], column_count: int) -> bool:
    """Return False for a comment or a title, which is text in fewer cells than a header has."""
    return not is_comment(row) and (sum(map(bool, row)) >= column_count - 1 or not _is_text(row[0]))


def _is_header(first_row: list[str], body: list[list[str]]) -> bool:
    names = first_row[1:]
    if not all(names) or len(set(names)) < len(names):
        return len(set(names)) > 1 and is_mostly_text(names)
    if is_mostly_text(names):
        return True
    if not all(name.isdigit() for name in names):
        return False
    # Integers are names if the body is square without them, or if the first cell is not a value.
    is_corner_value = not _is_text(first_row[0]) and (first_row[0] or not body[0][1])
    return len(body) == len(body[0]) or len(first_row) < len(body[0]) or not is_corner_value


def _has_row_names(rows: list[list[str]], header: list[str] | None) -> bool:
    names = [row[0] for row in rows]
    if is_mostly_text(names):
        return True
    has_extra_column = len(rows[0]) == len(rows) + 1
    return has_extra_column and (_is_row_numbering(names) or set(names) <= set(header or ()))


def _is_row_numbering(names: list[str]) -> bool:
    """Return whether `names` are consecutive integers from 0 or 1."""
    return names in ([str(start + index) for index in range(len(names))] for start in (0, 1))


def _is_text(cell: str) -> bool:
    return bool(parse_numbers([cell], ",")[1][0])


def _align_rows(row_names: list[str], header: list[str]) -> IndexArray:
    """Return the index of the row that corresponds to each name in `header`."""
    build_label_index(header, len(header), "nodes")  # rejects duplicates
    if row_names == header or (_is_row_numbering(row_names) and set(row_names) != set(header)):
        return np.arange(len(header))
    row_index = build_label_index(map(normalize_name, row_names), len(header), "nodes")
    row_order = row_index.get_indexer(list(map(normalize_name, header)))
    if (row_order < 0).any():
        unmatched_names = format_examples(np.array(header)[row_order < 0])
        raise InputError(
            f"the columns {unmatched_names} have no row of that name. Use the same node names."
        )
    return row_order
