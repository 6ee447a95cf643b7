"""Header detection, and conversion of text cells to a typed table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnet.errors import InputError
from bayesnet.io.names import normalize_label, normalize_name
from bayesnet.io.text.delimited import DETECTION_ROW_COUNT, TextTable, is_comment
from bayesnet.io.text.numbers import (
    MISSING_VALUE_TOKENS,
    DecimalMark,
    is_mostly_text,
    parse_numbers,
)

# Identifiers that conversion to a float would alter: zero-padded, or of 16 or more digits.
_NUMERIC_ID_PATTERN = re.compile(r"^0\d+$|^\d{16,}$", re.MULTILINE)


def parse_table(text_table: TextTable, text_columns: Sequence[str]) -> pd.DataFrame:
    """Detect the header, and convert the rows below it to typed columns.

    Args:
        text_table: The rows of a file, which may start with titles or comments.
        text_columns: The columns that remain text. A row that names one of them is the header.

    Returns:
        A table of integer, float and string columns. An unnamed k-th column is named "column k".
    """
    text_names = {normalize_name(name) for name in text_columns}
    header_index = _find_header_index(text_table, text_names)
    header_line = text_table.line_numbers[header_index]
    first_name, *other_names = text_table.rows[header_index]
    header = [first_name.removeprefix("#").strip(), *other_names]
    if _is_data_row(header, text_names):
        raise InputError(
            f"line {header_line} contains values. Add a header that names the columns."
        )
    if header_index + 1 == len(text_table.rows):
        raise InputError("there is a header but no rows below it.")
    body = replace(
        text_table,
        rows=text_table.rows[header_index + 1 :],
        line_numbers=text_table.line_numbers[header_index + 1 :],
    )
    if len(header) == body.column_count - 1 and any(row[-1] for row in body.rows):
        header = ["", *header]  # R writes no header cell for its row names
    while not header[-1] and not any(any(row[len(header) - 1 :]) for row in body.rows):
        header.pop()  # a trailing separator

    columns = {}
    for index, cells in enumerate(zip(*body.select_rows(0, len(header)).rows, strict=True)):
        name = normalize_label(header[index]) or f"column {index + 1}"
        if name in columns:
            raise InputError(f"line {header_line} has two columns named {name!r}. Rename one.")
        if header[index] or any(cells):
            keep_text = normalize_name(name) in text_names
            columns[name] = _parse_column(cells, text_table.decimal_mark, keep_text)
    return pd.DataFrame(columns)


def _find_header_index(text_table: TextTable, expected_names: set[str]) -> int:
    rows = text_table.rows[:DETECTION_ROW_COUNT]
    column_count = text_table.column_count
    for index, row in enumerate(rows):
        has_name = any(normalize_name(cell.removeprefix("#")) in expected_names for cell in row)
        if has_name and len(row) >= column_count - 1 and 2 * sum(map(bool, row)) >= column_count:
            return index
    # A title or a note has fewer nonempty cells than the header, whose first cell may be empty.
    nonempty_counts = [0 if is_comment(row) else 1 + sum(map(bool, row[1:])) for row in rows]
    return nonempty_counts.index(max(nonempty_counts))


def _is_data_row(row: list[str], expected_names: set[str]) -> bool:
    """Return whether `row` is numeric, has duplicates or decimals, and has no expected name."""
    has_duplicates = len(set(row)) < len(row)
    return (
        (has_duplicates or any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in row))
        and expected_names.isdisjoint(map(normalize_name, row))
        and not is_mostly_text(row[2:])
    )


def _parse_column(
    cells: Sequence[str], decimal_mark: DecimalMark, keep_text: bool
) -> np.ndarray | pd.Series:
    """Convert `cells` to integers or floats if that is lossless, and otherwise to strings."""
    if not keep_text:
        numbers, is_text = parse_numbers(cells, decimal_mark)
        if not is_text.any() and not _NUMERIC_ID_PATTERN.search("\n".join(cells)):
            is_integer = np.all(np.abs(numbers) < 2**53) and np.all(numbers == numbers.round())
            return numbers.astype(np.int64) if is_integer else numbers
    missing_tokens = {""} if keep_text else MISSING_VALUE_TOKENS
    labels = [None if cell.lower() in missing_tokens else normalize_label(cell) for cell in cells]
    return pd.Series(labels, dtype=str)
