"""Normalization and comparison of the names of subjects, nodes, variants and columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesnet.errors import InputError, build_unknown_name_error, format_examples


def normalize_label(value: object) -> str:
    """Convert `value` to stripped NFC text, or to "" if it is missing.

    An integer-valued float loses its decimal point, since pandas converts integer IDs to floats.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def build_label_index(
    values: Iterable | None, expected_count: int, axis_name: str, *, unique: bool = True
) -> pd.Index:
    """Normalize and validate the labels of one axis.

    Args:
        values: The labels, or None for "0", "1", …
        expected_count: The length of the axis.
        axis_name: A plural noun for error messages, such as "nodes".
        unique: Whether duplicate labels raise `InputError`.

    Returns:
        A string index of length `expected_count`.
    """
    if values is None:
        values = range(expected_count)
    labels = pd.Index([normalize_label(value) for value in values], dtype=str)
    if len(labels) != expected_count:
        raise InputError(
            f"Got {len(labels):,} names for {expected_count:,} {axis_name}. Give one for each."
        )
    if unique and labels.has_duplicates:
        duplicates = format_examples(labels[labels.duplicated()].unique())
        raise InputError(f"Names of {axis_name} must be unique, but these repeat: {duplicates}.")
    return labels


def normalize_name(name: object) -> str:
    """Case-fold `name`, and replace each run of spaces, periods and underscores with "_"."""
    folded = unicodedata.normalize("NFKC", normalize_label(name)).casefold().rstrip(".")
    return re.sub(r"[\s._]+", "_", folded)


def map_to_modal_spelling(names: Iterable[str]) -> dict[str, str]:
    """Map each name to the most frequent spelling that is equal to it under `normalize_name`.

    `names` may also be a mapping from name to frequency.
    """
    modal_spellings: dict[str, str] = {}
    counts = Counter(names)
    ranked_names = sorted(counts, key=lambda name: (-counts[name], name))
    return {name: modal_spellings.setdefault(normalize_name(name), name) for name in ranked_names}


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the column of `table` that matches the earliest of `names`, or None.

    Without an exact match, a name is compared under `normalize_name`.
    """
    columns_by_normalized_name: dict[str, list[str]] = {}
    for name in names:
        if name in table.columns:
            return name
        if not columns_by_normalized_name:
            for column in table.columns.tolist():
                columns_by_normalized_name.setdefault(normalize_name(column), []).append(column)
        matches = columns_by_normalized_name.get(normalize_name(name), [])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {format_examples(matches)}.")
        if matches:
            return matches[0]
    return None


def resolve_column_name(table: pd.DataFrame, name: str) -> str:
    """Return `name` as `table` spells it, or raise `InputError` if there is no such column."""
    match = find_column(table, [name])
    if match is None:
        raise build_unknown_name_error("column", name, table.columns)
    return match


def sort_naturally[T](items: Iterable[T]) -> list[T]:
    """Sort `items` as text, comparing embedded integers by value: chr2 precedes chr10."""

    def build_sort_key(item: T) -> list[int | str]:
        parts = re.split(r"(\d+)", str(item))
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(items, key=build_sort_key)
