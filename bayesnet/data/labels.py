"""Lookup of columns and nodes by name. Names are text, and retain their spelling."""

import numpy as np
import pandas as pd

from bayesnet.errors import InputError, format_examples
from bayesnet.io.names import normalize_name, resolve_column_name


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name` of `table`, ignoring letter case, or raise `InputError`."""
    return table[resolve_column_name(table, name)]


def align_nodes(
    names: pd.Index,
    reference_names: pd.Index,
    source: str,
    *,
    strict: bool = True,
    reference: str = "others'",
) -> np.ndarray:
    """Match two lists of node names, ignoring letter case unless that creates duplicates.

    Args:
        names: The names to search.
        reference_names: The names to find.
        source: Describes `names` in the error message.
        strict: Raise `InputError` unless more than half of the shorter list is matched.
        reference: Describes `reference_names` in the error message, as a possessive.

    Returns:
        The index in `names` of each reference name, or -1, shape (reference_count,).
    """
    indices = names.get_indexer(reference_names)
    if indices.min(initial=0) >= 0:
        return indices
    keys, reference_keys = names.map(normalize_name), reference_names.map(normalize_name)
    if not keys.has_duplicates and not reference_keys.has_duplicates:
        indices = keys.get_indexer(reference_keys)
    if strict and 2 * np.count_nonzero(indices >= 0) <= min(len(names), len(reference_names)):
        raise InputError(
            f"{source} names its nodes {format_examples(names, 3)}, but the {reference} are "
            f"{format_examples(reference_names, 3)}. Use one atlas, with the same names throughout."
        )
    return indices
