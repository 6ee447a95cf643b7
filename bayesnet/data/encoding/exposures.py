"""Columns of a data table as the predictors to test: scores, groups and factors."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array
from bayesnet.data.encoding.columns import encode_binary_column
from bayesnet.data.encoding.factors import encode_categories, is_missing, is_numeric_column
from bayesnet.data.genotypes import Genotypes
from bayesnet.data.labels import column
from bayesnet.data.tables import finite_numbers
from bayesnet.errors import InputError, format_examples
from bayesnet.genetics.reader import ArrayReader
from bayesnet.io.names import normalize_name
from bayesnet.stats.projection import compute_ols_residual

# By column: its levels, or None for numbers. Of two levels, the first is the reference.
type ExposureLevels = dict[str, list[str] | None]

MAX_LEVEL_COUNT = 50
MIN_RESIDUAL_NORM_RATIO = 0.01  # of an exposure given the covariates, to its centered norm


def list_exposure_columns(exposure: str | Iterable[str], table: pd.DataFrame) -> dict[str, bool]:
    """Map each column of `table` that `exposure` names to whether it is written as C(column).

    A string that is not a column may list several, separated by commas or plus signs.
    """
    names = [exposure] if isinstance(exposure, str) else list(map(str, exposure))
    if len(names) == 1 and normalize_name(names[0]) not in map(normalize_name, table.columns):
        names = [name.strip() for name in names[0].replace("+", ",").split(",")]
    if not names:
        raise InputError("exposure is an empty list. Name at least one column of data.")
    columns = {}
    for name in names:
        factor = re.fullmatch(r"C\((.+)\)", name)
        columns[str(column(table, factor[1] if factor else name).name)] = bool(factor)
    return columns


def find_exposure_levels(rows: pd.DataFrame, columns: dict[str, bool]) -> ExposureLevels:
    """Determine the coding of `columns` from the analyzed `rows`, which have no missing value."""
    coding: ExposureLevels = {}
    for name, is_factor in columns.items():
        values = rows[name]
        levels = None
        if is_factor or not is_numeric_column(values):
            levels = list(encode_categories(values, {}).categories)
        distinct = np.unique(finite_numbers(values)) if levels is None else levels
        if len(distinct) < 2:
            raise InputError(
                f"The exposure {name!r} has the single value {format_examples(map(str, distinct))} "
                f"among the {len(rows):,} analyzed subjects, so it cannot be tested."
            )
        if levels is not None and len(levels) > MAX_LEVEL_COUNT:
            raise InputError(
                f"The exposure {name!r} has {len(levels):,} levels, and the limit is "
                f"{MAX_LEVEL_COUNT}. If it is a measurement, convert it to numbers."
            )
        coding[name] = (
            encode_binary_column(values)[1] if levels is not None and len(levels) == 2 else levels
        )
    return coding


def encode_exposures(rows: pd.DataFrame, coding: ExposureLevels) -> Genotypes:
    """Code the exposures of `rows`, which are indexed by subject, as numeric predictors.

    Two levels give one indicator. More give one each, so that no test depends on a reference.
    """
    predictors = []
    for name, levels in coding.items():
        values = column(rows, name)
        missing_mask = is_missing(values)
        if missing_mask.any():
            raise InputError(
                f"The exposure {name!r} is missing in {missing_mask.sum():,} of {len(rows):,} rows "
                f"({format_examples(rows.index[missing_mask].astype(str))}). Fill in or remove "
                "those rows."
            )
        if levels is None:
            predictors.append(finite_numbers(values))
            continue
        codes = encode_categories(values, {"levels": levels}).codes
        first_code = 1 if len(levels) == 2 else 0
        predictors += [codes == code for code in range(first_code, len(levels))]
    return Genotypes.from_reader(
        ArrayReader(np.array(predictors, float)),
        pd.DataFrame({"IID": rows.index}),
        pd.DataFrame(index=pd.Index(list(_map_predictors(coding)), dtype=str)),
    )


def check_exposures_vary(exposures: Genotypes, basis: Float64Array) -> None:
    """Reject an exposure that the covariates, given as an orthonormal `basis`, determine."""
    values = exposures.to_numpy()
    values = values - values.mean(axis=0)
    is_constant = ~values.any(axis=0)
    if is_constant.any():
        raise InputError(
            f"The exposure {format_examples(exposures.variants.index[is_constant])} has the same "
            "value for every subject. Each level of a factor needs at least one subject."
        )
    residual = compute_ols_residual(values, basis)
    min_norms = MIN_RESIDUAL_NORM_RATIO * np.linalg.norm(values, axis=0)
    is_determined = np.linalg.norm(residual, axis=0) <= min_norms
    if is_determined.any():
        raise InputError(
            f"The exposure {format_examples(exposures.variants.index[is_determined])} is constant "
            "given the covariates, so it cannot be tested. Remove the covariates that determine it."
        )


def describe_exposures(coding: ExposureLevels) -> str:
    """List the exposures with their levels."""
    parts = []
    for name, levels in coding.items():
        separator = " versus " if levels and len(levels) == 2 else ", "
        ordered = levels[::-1] if levels and len(levels) == 2 else levels
        parts.append(f"{name} ({separator.join(ordered)})" if ordered else name)
    return " and ".join(parts)


def describe_contrasts(coding: ExposureLevels, selected: list[str]) -> list[str]:
    """Describe the contrast of each `selected` predictor. Unselected levels are the reference."""
    predictors = _map_predictors(coding)
    contrasts = []
    for name, level in map(predictors.__getitem__, selected):
        fitted = [predictors[other][1] for other in selected if predictors[other][0] == name]
        reference = " and ".join(other for other in coding[name] or [] if other not in fitted)
        if level is None:
            contrasts.append("per unit")
        else:
            contrasts.append(f"{level} versus {reference or 'the mean of all levels'}")
    return contrasts


def _map_predictors(coding: ExposureLevels) -> dict[str, tuple[str, str | None]]:
    """Map each predictor's name to its column, and to the level that it indicates."""
    predictors: dict[str, tuple[str, str | None]] = {}
    for name, levels in coding.items():
        if levels is None or len(levels) == 2:
            indicated_level = levels[1] if levels else None
            predictors[name] = (name, indicated_level)
        else:
            predictors |= {f"{name}[{level}]": (name, level) for level in levels}
    return predictors
