"""Effects of known shape: all edges of one node, of one pair of blocks, or of the connectome."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesnet.array_types import BoolArray, Float32Array, IndexArray
from bayesnet.stats.graphs import get_edge_endpoints

MIN_UNIQUE_VARIANCE = 0.1  # of a standardized edge, after the factors


def list_block_pairs(node_blocks: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the two blocks of each pair, including each block with itself."""
    first, second = np.triu_indices(node_blocks.max() + 1)
    return first, second


@dataclass(frozen=True)
class FixedPatterns:
    """Generalized least squares scores b' P y of the indicator b of each pattern.

    P is the inverse of a factor-plus-diagonal covariance, applied by the Woodbury identity.
    Patterns are ordered as the nodes, the block pairs and the global sum.
    """

    weighted_indicators: csr_array  # patterns × edges, divided by the unique variances
    weighted_loadings: Float32Array  # factors × edges, divided likewise
    factor_coefficients: Float32Array  # factors × patterns

    @classmethod
    def from_loadings(
        cls, loadings: Float32Array, is_nonconstant: BoolArray, node_blocks: IndexArray
    ) -> Self:
        """Build the scores of every pattern.

        Args:
            loadings: The loadings of the standardized edges, shape (factor_count, edge_count).
            is_nonconstant: Shape (edge_count,).
            node_blocks: The block index of each node.
        """
        node_count = node_blocks.size
        edge_count = is_nonconstant.size
        first, second = get_edge_endpoints(node_count)
        pairs = list_block_pairs(node_blocks)
        pair_indices = np.zeros((node_blocks.max() + 1,) * 2, np.intp)
        pair_indices[pairs] = pair_indices[pairs[::-1]] = node_count + np.arange(pairs[0].size)
        global_index = node_count + pairs[0].size
        rows = [
            first,
            second,
            pair_indices[node_blocks[first], node_blocks[second]],
            np.full(edge_count, global_index),
        ]
        unique_variances = (1 - np.sum(loadings**2, axis=0)).clip(MIN_UNIQUE_VARIANCE)
        precisions = (is_nonconstant / unique_variances).astype(np.float32)
        columns = np.tile(np.arange(edge_count), len(rows))
        indicators = csr_array((precisions[columns], (np.concatenate(rows), columns)))
        weighted_loadings = loadings * precisions
        inner = np.eye(len(loadings)) + weighted_loadings @ loadings.T
        coefficients = np.linalg.solve(inner, (indicators @ loadings.T).T)
        return cls(indicators, weighted_loadings, coefficients.astype(np.float32))

    def score_rows(self, values: Float32Array) -> Float32Array:
        """Score each row of `values`, shape (row_count, edge_count), on every pattern."""
        explained = values @ self.weighted_loadings.T @ self.factor_coefficients
        return (self.weighted_indicators @ values.T).T - explained
