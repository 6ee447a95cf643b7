"""A graph of the correlations between features, estimated from control subjects."""

import numpy as np
import pandas as pd

from bayesnet.data.cohort.tabular import MAX_FEATURE_COUNT, Tables, ensure_list, merge_tables
from bayesnet.data.encoding.factors import is_numeric_column
from bayesnet.data.features import (
    extract_feature_values,
    match_feature_columns,
    select_feature_columns,
)
from bayesnet.errors import InputError, format_examples
from bayesnet.stats.p_values import compute_q_values

MIN_CONTROL_COUNT = 10  # in addition to the number of features that are adjusted for
MIN_CORRELATION_EIGENVALUE = 1e-10  # below it, the features are collinear


def covariation_graph(
    controls: Tables,
    features: list[str] | str | pd.Index | None = None,
    *,
    partial: bool = False,
    fdr: float = 0.05,
    subject: str | None = None,
) -> pd.DataFrame:
    """Build a graph whose signed weights are the significant correlations between features.

    Args:
        controls: One table of control subjects, or several. Subjects with a missing feature are
            excluded.
        features: Column names or patterns. By default, every numeric column.
        partial: Use partial correlations, adjusted for all other features.
        fdr: The false discovery rate of the edges. With 1, every correlation is retained, as in
            the network Cox paper.
        subject: The ID column, if it has an unusual name.

    Returns:
        A symmetric table with a zero diagonal, shape (feature_count, feature_count).
    """
    from scipy.special import stdtr

    if not 0 < fdr <= 1:
        raise InputError(f"fdr must be above 0 and at most 1; got {fdr!r}.")
    table = merge_tables(ensure_list(controls), subject).table
    if features is None:
        names = columns = table.columns[[is_numeric_column(table[name]) for name in table]]
    elif isinstance(features, pd.Index):
        names = features
        columns = match_feature_columns(
            list(names), table.columns, "the features", "Controls need them too."
        )
    else:
        names = columns = select_feature_columns(features, table.columns, table.columns)
    if not 2 <= len(names) <= MAX_FEATURE_COUNT:
        raise InputError(f"A graph needs 2 to {MAX_FEATURE_COUNT:,} features; got {len(names):,}.")
    values = extract_feature_values(table, columns)
    values = values[~np.isnan(values).any(axis=1)]
    adjusted_count = len(names) - 2 if partial else 0
    if len(values) < adjusted_count + MIN_CONTROL_COUNT:
        hint = " With partial=False, fewer are needed." if partial else ""
        raise InputError(
            f"Only {len(values)} controls have every feature, and "
            f"{adjusted_count + MIN_CONTROL_COUNT} are needed.{hint}"
        )
    is_constant = np.ptp(values, axis=0) == 0
    if is_constant.any():
        raise InputError(
            f"The features {format_examples(names[is_constant])} are constant in the controls."
        )
    correlations = np.atleast_2d(np.corrcoef(values.T))
    if partial:
        if np.linalg.eigvalsh(correlations)[0] < MIN_CORRELATION_EIGENVALUE:
            raise InputError(
                "The features are collinear, so their partial correlations are undefined."
            )
        precision = np.linalg.inv(correlations)
        correlations = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    pairs = np.triu_indices(len(names), 1)
    degrees_of_freedom = len(values) - 2 - adjusted_count
    t_statistics = np.abs(correlations[pairs]) * np.sqrt(
        degrees_of_freedom / np.maximum(1 - correlations[pairs] ** 2, 1e-16)
    )
    p_values = 2 * stdtr(degrees_of_freedom, -t_statistics)
    weights = np.zeros_like(correlations)
    weights[pairs] = correlations[pairs] * (compute_q_values(p_values) <= fdr)
    return pd.DataFrame(weights + weights.T, names, names)
