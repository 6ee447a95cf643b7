"""Parsing of numbers with locale-dependent decimal marks and thousands separators."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray

type DecimalMark = Literal[".", ","] | None

MISSING_VALUE_TOKENS = frozenset({"", ".", "na", "n/a", "nan", "-nan", "#n/a", "<na>", "null"})

_FLOAT_CHARACTERS_PATTERN = re.compile(r"[0-9eE+\-.\n]*")
_NUMBER_PATTERN = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_AMBIGUOUS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is either 1234 or 1.234
# Numbers with thousands separators, by decimal mark.
_GROUPED_PATTERNS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?"),
}


def detect_decimal_mark(cells: Iterable[str]) -> DecimalMark:
    """Return the decimal mark of the unambiguous `cells`, or None if they use neither or both."""
    marks: set[DecimalMark] = set()
    for cell in cells:
        if ("." in cell or "," in cell) and not _AMBIGUOUS_PATTERN.fullmatch(cell):
            if _NUMBER_PATTERN.fullmatch(cell) or _GROUPED_PATTERNS["."].fullmatch(cell):
                marks.add(".")
            elif _NUMBER_PATTERN.fullmatch(cell.replace(",", ".")) or (
                _GROUPED_PATTERNS[","].fullmatch(cell)
            ):
                marks.add(",")
    return marks.pop() if len(marks) == 1 else None


def parse_numbers(
    cells: Sequence[str], decimal_mark: DecimalMark = None
) -> tuple[NDArray, BoolArray]:
    """Convert text cells to floats.

    Args:
        cells: Text without surrounding whitespace.
        decimal_mark: The decimal mark of the file, used if `cells` do not determine one.

    Returns:
        The values, with NaN for a missing or non-numeric cell, and the mask of the non-numeric
        cells. Both have shape (cell_count,).
    """
    if decimal_mark != "," and _FLOAT_CHARACTERS_PATTERN.fullmatch("\n".join(cells)):
        try:
            return np.array(cells, float), np.zeros(len(cells), bool)
        except ValueError:
            pass
    distinct_cells = set(cells)
    decimal_mark = detect_decimal_mark(distinct_cells) or decimal_mark
    number_by_cell = {cell: _parse_number(cell, decimal_mark) for cell in distinct_cells}
    numbers = [number_by_cell[cell] for cell in cells]
    return np.array(numbers, float), np.array([number is None for number in numbers], bool)


def is_mostly_text(cells: Sequence[str]) -> bool:
    """Return whether more than half of `cells` are non-numeric under either decimal mark."""
    return bool(2 * parse_numbers(cells, ",")[1].sum() > len(cells))


def describe_invalid_number(cell: str) -> str:
    """Return the cause and the hint of an error message for a `cell` that fails to parse."""
    if _AMBIGUOUS_PATTERN.fullmatch(cell):
        return (
            f"{cell!r} may have a decimal comma or a thousands comma. "
            "Save the file with decimal points and no thousands separators."
        )
    return f"{cell!r} is not a number. Correct it, or leave the cell empty if the value is missing."


def _parse_number(cell: str, decimal_mark: DecimalMark) -> float | None:
    """Return the value of `cell`: NaN if it is missing, and None if it is not a number."""
    if cell.lower() in MISSING_VALUE_TOKENS:
        return np.nan
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if decimal_mark is None and "," in cell:
        return None
    if _GROUPED_PATTERNS[decimal_mark or "."].fullmatch(cell):
        cell = re.sub(rf"[^\d+\-{decimal_mark or '.'}]", "", cell)
    if decimal_mark == ",":
        cell = cell.replace(",", ".")
    return float(cell) if _NUMBER_PATTERN.fullmatch(cell) else None
