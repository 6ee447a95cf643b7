"""The results that an NRSS fit of format 1 displayed but did not store."""

import numpy as np
import pandas as pd

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.core.intervals import summarise
from bayesnet.nrss.inference.engine import IntervalTables
from bayesnet.nrss.inference.parameters import FittedTerms
from bayesnet.stats.graphs import get_edge_endpoints

LIMIT_COLUMNS = ["lower", "upper"]


def compute_format_1_intervals(terms: FittedTerms) -> IntervalTables:
    """List every edge of each clique, without a q-value.

    Only a posterior had intervals, which were quantiles of its draws.
    """
    edge_tables = []
    node_tables = []
    mean_tables = []
    for snp_row in np.unique(terms.snp_rows):
        effects = terms.compute_edge_effects(snp_row)
        edges = np.flatnonzero(effects)
        first, second = (endpoints[edges] for endpoints in get_edge_endpoints(terms.u.shape[1]))
        nodes = np.union1d(first, second)
        limits = [
            pd.DataFrame(np.nan, range(n), LIMIT_COLUMNS) for n in (edges.size, nodes.size, 1)
        ]
        if terms.draws is not None and edges.size:
            draws = _compute_edge_draws(terms, snp_row, first, second) * terms.effect_scale[edges]
            sums = draws @ ((first[:, None] == nodes) | (second[:, None] == nodes))
            means = draws.mean(axis=1, keepdims=True)
            limits = [summarise(values)[LIMIT_COLUMNS] for values in (draws, sums, means)]
        mean_effect = effects.sum() / max(edges.size, 1)
        edge_tables.append(limits[0].assign(snp_row=snp_row, edge=edges, q_value=np.nan))
        node_tables.append(limits[1].assign(snp_row=snp_row, node=nodes))
        mean_tables.append(limits[2].assign(snp_row=snp_row, mean_effect=mean_effect))
    return IntervalTables(
        _concatenate_tables(edge_tables, edge=int, q_value=float),
        _concatenate_tables(node_tables, node=int),
        _concatenate_tables(mean_tables, mean_effect=float),
    )


def _compute_edge_draws(
    terms: FittedTerms, snp_row: int, first: IndexArray, second: IndexArray
) -> Float64Array:
    """Return draws × edges of a SNP's cliques, on the edges between nodes `first` and `second`."""
    products = []
    for term, coefficient in zip(*terms.compute_term_coefficients(snp_row), strict=True):
        members, member_draws = terms.get_weight_draws(term)
        u = np.zeros((len(member_draws), terms.u.shape[1]))
        u[:, members] = member_draws
        products.append(coefficient * terms.sign[term] * u[:, first] * u[:, second])
    return np.sum(products, axis=0)


def _concatenate_tables(tables: list[pd.DataFrame], **dtypes: type) -> pd.DataFrame:
    """Stack `tables`, of which there may be none. `dtypes` lists their further columns."""
    dtypes = {"snp_row": int} | dtypes | dict.fromkeys(LIMIT_COLUMNS, float)
    table = pd.concat(tables) if tables else pd.DataFrame(columns=list(dtypes))
    return table.astype(dtypes)
