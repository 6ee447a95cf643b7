"""Conversion of time columns and binary columns to numbers."""

import re

import numpy as np
import pandas as pd

from bayesnet.array_types import BoolArray, Float64Array
from bayesnet.data.encoding.factors import is_missing, is_numeric_column
from bayesnet.errors import InputError, build_unknown_name_error, format_examples
from bayesnet.io.names import map_to_modal_spelling, normalize_label, normalize_name
from bayesnet.io.text.columns import parse_numeric_column
from bayesnet.io.text.numbers import parse_numbers

_NUMBERED_LABEL = re.compile(r"([a-z][a-z _-]*)?(\d+(?:\.\d+)?)(?:st|nd|rd|th)?\s*([a-z]*)")
_TIME_HINT = "Give time as a number, such as age or years since baseline."

POSITIVE_LABELS = (
    "1 true t yes y case patient affected positive event dead died death deceased 1:deceased"
)
NEGATIVE_LABELS = (
    "0 false f no n control healthy normal hc cn negative censored alive living 0:living"
)
_BINARY_CODES = dict.fromkeys(POSITIVE_LABELS.split(), 1) | dict.fromkeys(
    NEGATIVE_LABELS.split(), 0
)


def parse_times(values: pd.Series) -> Float64Array:
    """Parse numbers, or labels that differ only in a number, such as ses-01, V2, 1st or 6mo.

    Returns:
        The times of `values`, with NaN where missing, shape (row_count,).
    """
    if values.dtype.kind in "mM":
        raise InputError(f"Column {values.name!r} contains dates or durations. {_TIME_HINT}")
    observed_mask = ~is_missing(values)
    matches = [
        _NUMBERED_LABEL.fullmatch(normalize_label(value).casefold())
        for value in values[observed_mask]
    ]
    if not is_numeric_column(values):
        if not all(matches) or len({match.group(1, 3) for match in matches if match}) > 1:
            raise InputError(
                f"Column {values.name!r} has {format_examples(values[observed_mask].unique())}. "
                f"{_TIME_HINT}"
            )
        times = np.full(len(values), np.nan)
        times[observed_mask] = [float(match[2]) for match in matches if match]
        return times
    times = parse_numeric_column(values)
    dates = pd.to_datetime(
        values[observed_mask].map(normalize_label), format="%Y%m%d", errors="coerce"
    )
    if dates.notna().all() and (times[observed_mask] > 19e6).all():
        raise InputError(f"Column {values.name!r} contains dates as YYYYMMDD. {_TIME_HINT}")
    return times


def encode_binary_column(
    values: pd.Series, case: str | None = None
) -> tuple[Float64Array, list[str]]:
    """Encode a column with exactly two levels as 0 and 1.

    Args:
        values: The column, without missing values.
        case: The level to encode as 1. By default, the larger number, or a level in
            `POSITIVE_LABELS`, or one not in `NEGATIVE_LABELS`, or the last in alphabetical order.

    Returns:
        The codes, shape (row_count,), and the levels of 0 and 1.
    """
    labels = _normalize_spellings(values)
    levels = sorted(
        set(labels),
        key=lambda level: (_BINARY_CODES.get(normalize_name(level), 0.5), normalize_name(level)),
    )
    numbers, is_text = parse_numbers(levels)
    if not is_text.any():
        levels = [levels[k] for k in np.argsort(numbers)]
    if len(levels) != 2:
        raise InputError(
            f"Column {values.name!r} must have two values, not {format_examples(levels)}."
        )
    if case is not None:
        if normalize_name(case) not in map(normalize_name, levels):
            raise build_unknown_name_error(f"level of {values.name!r}:", case, levels)
        levels.sort(key=lambda level: normalize_name(level) == normalize_name(case))
    return (np.array(labels) == levels[1]) * 1.0, levels


def parse_event_indicator(values: pd.Series) -> BoolArray:
    """Return where `values` indicates an event. Reject ambiguous codes, such as 1 and 2."""
    labels = _normalize_spellings(values)
    codes = {level: _BINARY_CODES.get(normalize_name(level)) for level in sorted(set(labels))}
    if None in codes.values():
        raise InputError(
            f"Column {values.name!r} has the values {format_examples(codes)}. Code it 1 for an "
            "event and 0 for none; TRUE and FALSE, yes and no, or dead and alive are also accepted."
        )
    return np.array([codes[label] for label in labels], bool)


def _normalize_spellings(values: pd.Series) -> list[str]:
    labels = [normalize_label(value) for value in values]
    modal_spellings = map_to_modal_spelling(labels)
    return [modal_spellings[label] for label in labels]
