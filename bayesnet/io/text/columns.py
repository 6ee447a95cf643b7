"""Extraction of the ID columns and numeric columns of a table."""

import re

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.io.names import build_label_index, find_column, normalize_label, resolve_column_name
from bayesnet.io.text.numbers import describe_invalid_number, parse_numbers

ID_COLUMNS = (
    "subject",
    "participant_id",
    "IID",
    "subject_id",
    "participant",
    "src_subject_id",
    "eid",
    "id",
)
VISIT_COLUMNS = ("visit", "session", "session_id", "ses", "eventname")
HEADER_SEARCH_ROW_COUNT = 30  # the leading rows that are searched for known column names
FREESURFER_ID_HEADER = re.compile(r"[lr]h\.(aparc|BA)\S*|Measure:\w+")


def extract_subject_ids(
    table: pd.DataFrame, subject: str | None
) -> tuple[pd.Index | None, str | None]:
    """Find the subject IDs of a table.

    The candidates are, in order: the column `subject` or one of `ID_COLUMNS`, a named or
    non-integer index, and a first column that has a FreeSurfer header or unique strings.

    Args:
        table: One row per subject or observation.
        subject: The name of the ID column or of the index, or None to detect it.

    Returns:
        The IDs, shape (row_count,), or None if there are none; and the name of their column, or
        None if they are not in a column.
    """
    first_column = table.iloc[:, 0] if table.shape[1] else pd.Series()
    if subject and subject != table.index.name:
        id_column: str | None = resolve_column_name(table, subject)
    else:
        id_column = find_column(table, ID_COLUMNS)
    if id_column is not None:
        ids = table[id_column]
    elif table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        return build_label_index(table.index, len(table), "rows", unique=False), None
    elif FREESURFER_ID_HEADER.fullmatch(str(first_column.name)) or (
        first_column.dtype == "str" and first_column.is_unique and len(first_column) > 2
    ):
        ids = first_column
    else:
        return None, None
    return build_label_index(ids, len(table), "rows", unique=False), str(ids.name)


def find_candidate_ids(table: pd.DataFrame) -> dict[str, pd.Index]:
    """Return the columns of `table` that could be IDs: unique, and without fractional values.

    The key of an unnamed first column or of a non-default index is "".
    """
    columns = {"" if name == "column 1" else str(name): values for name, values in table.items()}
    if not table.index.equals(pd.RangeIndex(len(table))):
        columns[""] = table.index.to_series()

    def is_candidate(values: pd.Series) -> bool:
        has_fractions = values.dtype.kind == "f" and (values.to_numpy() % 1).any()
        return not has_fractions and values.is_unique

    return {
        name: build_label_index(values, len(values), "rows", unique=False)
        for name, values in columns.items()
        if is_candidate(values)
    }


def extract_family_ids(table: pd.DataFrame) -> pd.Index | None:
    """Return PLINK's FID column of `table`, or None if it has none."""
    column = find_column(table, ["FID"])
    return build_label_index(table[column], len(table), "rows", unique=False) if column else None


def parse_numeric_column(values: pd.Series) -> Float64Array:
    """Convert `values` to floats, or raise `InputError` that names the first non-numeric cell."""
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(np.float64, na_value=np.nan)
    cells = [normalize_label(value) for value in values]
    numbers, is_text = parse_numbers(cells)
    if is_text.any():
        row_index = int(is_text.argmax())
        if isinstance(values.index, pd.RangeIndex):
            location = f"row {row_index + 1}"
        else:
            location = repr(values.index[row_index])
        cause = describe_invalid_number(cells[row_index])
        raise InputError(f"Column {values.name!r}, at {location}: {cause}")
    return numbers
