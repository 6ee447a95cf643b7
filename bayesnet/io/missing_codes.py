"""Numeric codes for missing values in genetic data: PLINK's -9, and those of other programs."""

import numpy as np
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray

PLINK_MISSING = -9
BED_READER_MISSING = -127
SCIKIT_ALLEL_MISSING = -1
MISSING_FAMILY_IDS = ("", "0", str(PLINK_MISSING))
MAX_DOSAGE = 2


def find_missing_phenotypes(values: NDArray) -> BoolArray:
    """Mark -9 in a numeric column of a PLINK table, unless other values are within 1 of it.

    Args:
        values: One column, shape (row_count,).

    Returns:
        A mask of the same shape.
    """
    is_coded = values == PLINK_MISSING
    is_measurement = (np.abs(values - PLINK_MISSING) <= 1) & ~is_coded
    return np.zeros_like(is_coded) if is_measurement.any() else is_coded


def find_missing_dosages(values: NDArray, *, plink_only: bool = False) -> BoolArray:
    """Mark the codes for a missing call, if every other value is NaN or a dosage from 0 to 2.

    Args:
        values: Dosages or any other numeric predictors, of any shape.
        plink_only: Recognize only -9. Otherwise -127 is a code too, and so is -1 if some value
            is 2, which distinguishes calls from scores of -1, 0 and 1.

    Returns:
        A mask of the same shape.
    """
    is_coded = values == PLINK_MISSING
    if not plink_only:
        is_coded |= values == BED_READER_MISSING
        if (values == MAX_DOSAGE).any():
            is_coded |= values == SCIKIT_ALLEL_MISSING
    if is_coded.any() and np.any(((values < 0) & ~is_coded) | (values > MAX_DOSAGE)):
        return np.zeros_like(is_coded)
    return is_coded
