"""Tables of effects by block pair, edge and network."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesnet.array_types import Float64Array
from bayesnet.blnr.schema import FitRecord
from bayesnet.core.intervals import SIGNIFICANCE_LEVEL, summarise
from bayesnet.errors import InputError, build_unknown_name_error
from bayesnet.stats.graphs import convert_to_matrices

MIN_SELECTED_PIP = 0.5


class PairEffects(NamedTuple):
    """One effect in every block pair.

    Attributes:
        title: The name of the effect, for a figure.
        values: The estimate where it is selected and 0 elsewhere, shape (pair_count,).
    """

    title: str
    values: Float64Array


def summarize_effects(record: FitRecord) -> pd.DataFrame:
    """Build the table that `BLNRFit.effects` documents."""
    table = _summarize_draws(record, record.effect_draws, "term", record.terms)
    pip = record.inclusion_probabilities.ravel()
    table.insert(3, "pip", np.where(table["estimate"].isna(), np.nan, pip))
    is_significant = np.where(
        table["term"] == "time",
        _is_significant(record.metadata.time_p_value),
        _is_significant(record.metadata.p_value),
    )
    return table.assign(selected=(table["pip"] > MIN_SELECTED_PIP) & is_significant)


def summarize_effects_at(record: FitRecord, times: float | Sequence[float]) -> pd.DataFrame:
    """Summarize the exposure's effect at `times`, with one row per block pair and time."""
    time_scale = record.metadata.scaler.time
    if "interaction" not in record.terms or time_scale is None:
        raise InputError("An effect at a given time requires a fit with `exposure` and `time`.")
    time_values = np.atleast_1d(np.asarray(times, float))
    main_effect, interaction = (
        record.effect_draws[..., [record.terms.index(term)]] for term in ("exposure", "interaction")
    )
    draws = main_effect + interaction * (time_values - time_scale[0])
    return _summarize_draws(record, draws, "time", time_values)


def summarize_visit_effects(record: FitRecord) -> pd.DataFrame | None:
    """Summarize the exposure's effect at the typical visit times, if it depends on time."""
    if "interaction" not in record.terms:
        return None
    return summarize_effects_at(record, record.metadata.visit_times)


def rank_selected_effects(effects: pd.DataFrame) -> pd.DataFrame:
    """Return the selected rows: the exposure's before time's, then by `pip` and by magnitude."""
    selected = effects[effects["selected"]].drop(columns="selected")
    keys = -selected["estimate"].abs(), -selected["pip"].round(3), selected["term"] == "time"
    return selected.iloc[np.lexsort(keys)].reset_index(drop=True)


def rank_block_pairs(effects: pd.DataFrame) -> list[tuple]:
    """Return the block names of every pair, in decreasing order of evidence."""
    by_pip = effects.sort_values("pip", ascending=False)
    ranked = pd.concat([rank_selected_effects(effects), by_pip])
    return list(dict.fromkeys(zip(ranked["block_a"], ranked["block_b"], strict=True)))


def select_pair_effects(
    record: FitRecord, effects: pd.DataFrame, term: str | None, time: float | None = None
) -> PairEffects:
    """Extract the selected effects of one term, or of the exposure at one time.

    Args:
        record: The stored fit.
        effects: The result of `summarize_effects`.
        term: By default, the first term.
        time: If given, a pair is selected if its exposure or interaction term is, and its
            interval at that time excludes zero.
    """
    term = term or record.terms[0]
    if term not in record.terms:
        raise build_unknown_name_error("term", term, record.terms)
    if time is None:
        rows = effects[effects["term"] == term]
        return PairEffects(term.capitalize(), np.where(rows["selected"], rows["estimate"], 0))
    if term != record.terms[0] or not isinstance(time, Real):
        raise InputError(
            "Pass either `term`, or one number as `time` for the exposure's effect at that time; "
            f"got term={term!r} and time={time!r}."
        )
    rows = summarize_effects_at(record, time)
    is_exposure_effect = (effects["selected"] & (effects["term"] != "time")).to_numpy()
    is_selected = is_exposure_effect.reshape(len(rows), -1).any(axis=1)
    values = np.where(is_selected & (rows["lower"] * rows["upper"] > 0), rows["estimate"], 0)
    return PairEffects(f"Exposure at {record.metadata.time_name} {time:.4g}", values)


def expand_to_edges(record: FitRecord, pair_values: Float64Array) -> pd.DataFrame:
    """Give each edge its block pair's value, in a table of shape (node_count, node_count)."""
    matrix = convert_to_matrices(pair_values[record.partition.edge_pairs])
    return pd.DataFrame(matrix, record.nodes, record.nodes)


def average_by_group(edge_values: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Average a node-by-node table, without its diagonal, between each two groups of nodes."""
    masked = edge_values.mask(np.eye(len(groups), dtype=bool))
    sums, counts = (
        table.groupby(groups).sum().T.groupby(groups).sum() for table in (masked, masked.notna())
    )
    return sums / counts


def compute_comembership(record: FitRecord) -> pd.DataFrame:
    """Compute the posterior probability that each two nodes are in the same block."""
    labels = record.partition.labels if record.label_draws is None else record.label_draws
    labels = labels.reshape(-1, len(record.nodes))
    indicators = ((labels == block).astype(float) for block in range(record.partition.block_count))
    counts = sum(indicator.T @ indicator for indicator in indicators)
    return pd.DataFrame(counts / len(labels), record.nodes, record.nodes)


def _is_significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < SIGNIFICANCE_LEVEL


def _summarize_draws(
    record: FitRecord, draws: Float64Array, column: str, levels: Sequence | NDArray
) -> pd.DataFrame:
    """Summarize draws of shape (chain_count, draw_count, pair_count, len(levels))."""
    pairs = record.partition.pairs
    is_measured = np.isfinite(record.edge_intercepts + record.edge_mean)
    measured_pairs = record.partition.edge_pairs[is_measured]
    draws = np.where(np.isin(pairs.index, measured_pairs)[:, None], draws, np.nan)
    table = pairs.loc[pairs.index.repeat(len(levels))].reset_index(drop=True)
    table[column] = np.tile(levels, len(pairs))
    estimates = summarise(draws.reshape(*draws.shape[:2], -1))[["estimate", "lower", "upper"]]
    return table.join(estimates + 0.0)  # the addition turns -0.0 into 0.0
