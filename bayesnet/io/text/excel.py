"""Conversion of an Excel worksheet to rows of text cells."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import openpyxl

from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.names import normalize_label
from bayesnet.io.paths import ZIP_ERRORS, wrap_read_errors
from bayesnet.io.text.columns import HEADER_SEARCH_ROW_COUNT

# openpyxl raises SyntaxError for malformed XML, LookupError for a missing part or shared string,
# and ValueError or TypeError for an invalid attribute.
_WORKBOOK_ERRORS = (*ZIP_ERRORS, SyntaxError, LookupError, ValueError, TypeError)


def read_sheet(
    path: Path, sheet: str | None, is_header: Callable[[list[str]], bool]
) -> list[tuple[list[str], int]]:
    """Read one worksheet of a workbook.

    Args:
        path: An .xlsx or .xlsm file.
        sheet: The name of the worksheet. None selects the only one with a header in its first
            `HEADER_SEARCH_ROW_COUNT` rows, or else the only nonempty one.
        is_header: Whether a row is the expected header.

    Returns:
        The cells and the 1-based number of each nonempty row.
    """
    with (
        wrap_read_errors(path, "an Excel workbook", _WORKBOOK_ERRORS),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),  # openpyxl warns about unsupported styles
    ):
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        if sheet is not None and sheet not in workbook.sheetnames:
            raise build_unknown_name_error("sheet", sheet, workbook.sheetnames)
        rows_by_sheet = {
            worksheet.title: _read_rows(worksheet)
            for worksheet in workbook.worksheets
            if sheet in (None, worksheet.title)
        }
    nonempty_sheets = [name for name, rows in rows_by_sheet.items() if rows]
    sheets_with_header = [
        name
        for name in nonempty_sheets
        if any(is_header(row) for row, _ in rows_by_sheet[name][:HEADER_SEARCH_ROW_COUNT])
    ]
    candidates = sheets_with_header or nonempty_sheets
    if len(candidates) > 1:
        raise InputError(
            f"the sheets {format_examples(candidates)} all contain tables. "
            "Pass one as `sheet` to `read_table`."
        )
    return rows_by_sheet[candidates[0]] if candidates else []


def _read_rows(worksheet: Any) -> list[tuple[list[str], int]]:
    """Return the nonempty rows, padded to equal length and without leading empty columns."""
    worksheet.reset_dimensions()  # some writers declare a wrong size, which would truncate the rows
    rows = []
    for row_number, row in enumerate(worksheet.iter_rows(), start=1):
        cells = list(map(_format_cell, row))
        if any(cells):
            rows.append((cells, row_number))
    column_count = max((len(cells) for cells, _ in rows), default=0)
    first_column = min(
        (next(index for index, cell in enumerate(cells) if cell) for cells, _ in rows), default=0
    )
    return [
        ((cells + [""] * (column_count - len(cells)))[first_column:], row_number)
        for cells, row_number in rows
    ]


def _format_cell(cell: Any) -> str:
    value = cell.value
    number_format = cell.number_format or ""
    if isinstance(value, float) and not value.is_integer():
        return repr(value)
    if type(value) is int and set(number_format) == {"0"}:
        return str(value).zfill(len(number_format))  # a zero-padded ID, such as 007
    return normalize_label(value)
