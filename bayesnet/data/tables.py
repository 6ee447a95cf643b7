"""Tables with a header, such as covariates and outcomes."""

from pathlib import Path

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError, format_examples
from bayesnet.io.missing_codes import find_missing_phenotypes
from bayesnet.io.names import find_column, normalize_label
from bayesnet.io.paths import PathLike, expand_user, get_extension, wrap_read_errors
from bayesnet.io.text.columns import FREESURFER_ID_HEADER, ID_COLUMNS, parse_numeric_column
from bayesnet.io.text.delimited import read_text_table
from bayesnet.io.text.header import parse_table

# PLINK 1 writes these without a header.
_PLINK_HEADERS = {
    ".fam": ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"],
    ".eigenvec": ["FID", "IID"],
}


def read_table(
    path: PathLike, *, subject: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read an .xlsx sheet, or a table separated by commas, tabs, semicolons or spaces.

    Titles above the header, comment lines and empty rows are skipped. In a table with an IID
    column, -9 is missing, as in PLINK.

    Args:
        path: The file.
        subject: The ID column, if it has an unusual name.
        sheet: The worksheet, if a workbook has several tables.

    Returns:
        The table. IDs remain text, with their original spelling.
    """
    id_columns = (subject, *ID_COLUMNS, "FID") if subject else (*ID_COLUMNS, "FID")
    with wrap_read_errors(path, "a table"):
        text_table = read_text_table(expand_user(path), sheet, id_columns)
        if get_extension(Path(path)) in _PLINK_HEADERS and "IID" not in "".join(
            text_table.rows[0][:2]
        ):
            components = [f"PC{k}" for k in range(1, text_table.column_count)]
            text_table = text_table.prepend_header(
                [*_PLINK_HEADERS[get_extension(Path(path))], *components][: text_table.column_count]
            )
        table = parse_table(
            text_table,
            [*id_columns, *filter(FREESURFER_ID_HEADER.fullmatch, text_table.rows[0][:1])],
        )
    if find_column(table, ["IID"]):
        for name, values in table.select_dtypes("number").items():
            missing_mask = find_missing_phenotypes(values.to_numpy())
            if missing_mask.any():
                table[name] = values.mask(missing_mask)
    table.attrs["source"] = str(path)
    return table


def load_table(data: pd.DataFrame | PathLike, subject: str | None) -> pd.DataFrame:
    """Convert `data` to a DataFrame with text column names. `subject` is a file's ID column."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray | dict):
        table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
        return table.rename(columns=normalize_label)
    return read_table(data, subject=subject)


def finite_numbers(values: pd.Series) -> Float64Array:
    """Parse `values` as numbers, and raise `InputError` if any is missing or infinite."""
    numbers = parse_numeric_column(values)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"Column {values.name!r} has no finite value "
            f"for {format_examples(values.index[~np.isfinite(numbers)])}."
        )
    return numbers
