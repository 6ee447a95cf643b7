"""Tokenization of a delimited file or a worksheet, with detection of the separator."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from bs4.dammit import UnicodeDammit

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.errors import InputError
from bayesnet.io.names import normalize_name
from bayesnet.io.paths import estimate_content_size, get_extension, read_bytes
from bayesnet.io.text.numbers import (
    DecimalMark,
    describe_invalid_number,
    detect_decimal_mark,
    parse_numbers,
)
from bayesnet.runtime.resources import check_memory

type NumberedRow = tuple[list[str], int]  # the cells and the 1-based line number

SEPARATORS = ("\t", ";", ",", "|", " ")  # in order of precedence; " " is any run of whitespace
DETECTION_ROW_COUNT = 60  # the rows that determine the separator and the header
PREVIEW_ROW_COUNT = 10_000  # exceeds the row count of any matrix or atlas
# The cells that determine the decimal mark.
SAMPLED_ROW_COUNT = 200
SAMPLED_COLUMN_COUNT = 500
SAMPLED_LINE_COUNT = 5  # the leading lines that estimate the column count for the memory check
# Peak memory use while a table is parsed.
BYTES_PER_CHARACTER = 10
BYTES_PER_COLUMN = 2500


@dataclass(frozen=True)
class TextTable:
    """The nonempty rows of a file, as text cells without surrounding whitespace."""

    rows: list[list[str]]
    line_numbers: list[int]  # of each row, 1-based
    separator: str = ""  # empty for a worksheet, whose numbers do not depend on the locale

    @cached_property
    def column_count(self) -> int:
        """The most frequent row length."""
        return _find_modal_length(self.rows)[0]

    @cached_property
    def decimal_mark(self) -> DecimalMark:
        """The decimal mark of a sample of the cells, or None if it is ambiguous."""
        if not self.separator:
            return "."
        stride = len(self.rows) // SAMPLED_ROW_COUNT + 1
        cells = {cell for row in self.rows[::stride] for cell in row[:SAMPLED_COLUMN_COUNT]}
        return detect_decimal_mark(cells)

    def select_rows(self, start: int, column_count: int) -> "TextTable":
        """Return the non-comment rows from index `start`, each with `column_count` cells.

        Extra trailing cells are dropped if empty. Any other row length raises `InputError`.
        """
        rows = []
        line_numbers = []
        for row, line_number in zip(self.rows[start:], self.line_numbers[start:], strict=True):
            if is_comment(row):
                continue
            if len(row) < column_count or any(row[column_count:]):
                raise InputError(
                    f"line {line_number} has {len(row)} values where {column_count} are expected. "
                    "Check for a truncated file, a missing separator or a separator inside a value."
                )
            rows.append(row[:column_count])
            line_numbers.append(line_number)
        return replace(self, rows=rows, line_numbers=line_numbers)

    def prepend_header(self, header: list[str]) -> "TextTable":
        """Return a copy with `header` as line 0, for a file that has no header."""
        return replace(self, rows=[header, *self.rows], line_numbers=[0, *self.line_numbers])

    def to_numpy(self, allow_text_mask: BoolArray | None = None) -> Float64Array:
        """Parse rows of equal length as numbers, and raise `InputError` for text.

        Args:
            allow_text_mask: The cells in which text becomes NaN, shape (row_count, column_count).

        Returns:
            The values, shape (row_count, column_count).
        """
        values, is_text = parse_numbers(list(chain.from_iterable(self.rows)), self.decimal_mark)
        is_invalid = is_text.reshape(len(self.rows), -1)
        if allow_text_mask is not None:
            is_invalid = is_invalid & ~allow_text_mask
        if is_invalid.any():
            row_index, column_index = np.argwhere(is_invalid)[0]
            cause = describe_invalid_number(self.rows[row_index][column_index])
            line_number = self.line_numbers[row_index]
            raise InputError(f"line {line_number}, value {column_index + 1}: {cause}")
        return values.reshape(is_invalid.shape)


def is_comment(row: list[str]) -> bool:
    """Return whether `row` starts with a code fence, or with # other than in #12 or #N/A."""
    return row[0].startswith("```") or (
        row[0].startswith("#") and not row[0][1:2].isdigit() and row[0] != "#N/A"
    )


def read_text(path: Path) -> str:
    """Decode the file at `path`, in any of the usual encodings of Linux, macOS and Windows."""
    content = read_bytes(path) or b"\n"  # UnicodeDammit logs a warning for empty input
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("this is not text. Save it as CSV, in UTF-8.")
    return text


def read_text_table(
    path: Path,
    sheet: str | None = None,
    header_names: Iterable[str] = (),
    max_rows: int | None = None,
) -> TextTable:
    """Tokenize a delimited file or one worksheet of an Excel workbook.

    Args:
        path: The file, which may be gzip-compressed if it is text.
        sheet: The name of the worksheet.
        header_names: Column names that identify the worksheet if `sheet` is None.
        max_rows: The maximum number of rows to return, or None for all.

    Returns:
        The nonempty rows, including comments.
    """
    separator = ""
    if get_extension(path) in (".xlsx", ".xlsm"):
        from bayesnet.io.text.excel import read_sheet  # imports openpyxl

        expected_names = set(map(normalize_name, header_names))

        def is_header(row: list[str]) -> bool:
            return not expected_names.isdisjoint(map(normalize_name, row))

        rows = read_sheet(path, sheet, is_header)[:max_rows]
    elif sheet is not None or get_extension(path) in (".xls", ".ods"):
        raise InputError("only .xlsx workbooks are read, and have sheets. Save it as .xlsx or CSV.")
    else:
        rows, separator = _read_delimited(path, max_rows)
    if all(is_comment(row) for row, _ in rows):
        raise InputError("the file is empty. Check that its export completed.")
    return TextTable([row for row, _ in rows], [line_number for _, line_number in rows], separator)


def _read_delimited(path: Path, max_rows: int | None) -> tuple[list[NumberedRow], str]:
    """Return the rows and the separator, which maximizes the number of rows of equal length."""
    hint = "Remove unused data, or save connectomes as .npy and genotypes as .bed."
    required_bytes = BYTES_PER_CHARACTER * estimate_content_size(path)
    check_memory(required_bytes, "Reading this much text", hint)
    lines = io.StringIO(read_text(path), newline=None).readlines()
    longest_line = max(lines[:SAMPLED_LINE_COUNT], key=len, default="")
    column_count = max(
        len(longest_line.split()),
        *(longest_line.count(separator) + 1 for separator in SEPARATORS[:-1]),
    )
    required_bytes += BYTES_PER_COLUMN * column_count
    check_memory(required_bytes, f"Reading {column_count:,} columns", hint)

    def score_separator(separator: str) -> int:
        sample = islice(_iter_rows(lines, separator, strict=False), DETECTION_ROW_COUNT)
        rows = [row for row, _ in sample if not is_comment(row)]
        _, frequency = _find_modal_length([row for row in rows if len(row) > 1])
        return frequency if 3 * frequency > len(rows) else 0

    separator = max(SEPARATORS, key=score_separator)
    return list(islice(_iter_rows(lines, separator, strict=True), max_rows)), separator


def _iter_rows(lines: list[str], separator: str, *, strict: bool) -> Iterator[NumberedRow]:
    """Yield the nonempty rows. A CSV error raises if `strict`, and otherwise ends the iteration."""
    source = (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield cells, reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(
                f"line {reader.line_num}: {error}. Check its quotation marks."
            ) from None


def _find_modal_length(rows: list[list[str]]) -> tuple[int, int]:
    """Return the most frequent length of the non-comment rows, and its frequency."""
    counts = Counter(len(row) for row in rows if not is_comment(row))
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))
