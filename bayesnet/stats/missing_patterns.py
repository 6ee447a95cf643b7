"""Residualization of edges with missing weights, each among the subjects in whom it is observed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnet.array_types import BoolArray, Float64Array, IndexArray

MIN_GRAM_EIGENVALUE = 1e-10  # smaller ones are treated as 0 in the pseudo-inverse


@dataclass(frozen=True)
class MissingPatterns:
    """The incomplete edges, grouped by their pattern of missing weights.

    A missing weight has a residual of 0, so it contributes to no sum.

    Attributes:
        edges: The indices of the incomplete edges, shape (incomplete_count,).
        observed_mask: Shape (subject_count, incomplete_count).
        basis: An orthonormal basis of the covariates, shape (subject_count, rank).
        inverse_grams: For each distinct column of `observed_mask`, the pseudo-inverse of the Gram
            matrix of its rows of `basis`, shape (pattern_count, rank, rank).
        pattern_indices: Indices into `inverse_grams`, shape (incomplete_count,).
        ranks: The rank of the covariates among each edge's subjects, shape (incomplete_count,).
    """

    edges: IndexArray
    observed_mask: BoolArray
    basis: Float64Array
    inverse_grams: Float64Array
    pattern_indices: IndexArray
    ranks: IndexArray

    @classmethod
    def from_mask(cls, missing_mask: BoolArray, basis: Float64Array) -> Self:
        """Find the distinct patterns, and invert the Gram matrix of each.

        Args:
            missing_mask: Shape (subject_count, edge_count).
            basis: An orthonormal basis of the covariates, shape (subject_count, rank).
        """
        edges = np.flatnonzero(missing_mask.any(axis=0))
        observed_mask = ~missing_mask[:, edges]
        _, first_columns, pattern_indices = np.unique(
            np.packbits(observed_mask, axis=0), return_index=True, return_inverse=True, axis=1
        )
        pattern_indices = pattern_indices.ravel()

        rank = basis.shape[1]
        outer_products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
        grams = observed_mask[:, first_columns].T @ outer_products
        eigenvalues, eigenvectors = np.linalg.eigh(grams.reshape(-1, rank, rank))
        is_positive = eigenvalues > MIN_GRAM_EIGENVALUE
        reciprocals = np.divide(1, eigenvalues, out=np.zeros_like(eigenvalues), where=is_positive)
        inverse_grams = eigenvectors * reciprocals[:, None] @ eigenvectors.mT
        ranks = is_positive.sum(axis=1)[pattern_indices]
        return cls(edges, observed_mask, basis, inverse_grams, pattern_indices, ranks)

    def compute_coefficients(self, values: Float64Array) -> Float64Array:
        """Regress each incomplete edge's observed weights on `basis`.

        Args:
            values: Shape (subject_count, edge_count).

        Returns:
            Shape (rank, incomplete_count).
        """
        products = np.where(self.observed_mask, values[:, self.edges], 0).T @ self.basis
        return np.einsum("ecd,ed->ce", self.inverse_grams[self.pattern_indices], products)

    def residualize_in_place(self, values: Float64Array) -> Float64Array:
        """Overwrite the incomplete edges with their residuals, and with 0 where missing.

        Args:
            values: Shape (subject_count, edge_count). The complete edges are unchanged.

        Returns:
            `values`.
        """
        if self.edges.size:
            residual = values[:, self.edges] - self.basis @ self.compute_coefficients(values)
            values[:, self.edges] = np.where(self.observed_mask, residual, 0)
        return values

    def residualize_predictor(self, x: Float64Array) -> Float64Array:
        """Compute the residual of one predictor among the subjects of each incomplete edge.

        Args:
            x: Shape (subject_count,).

        Returns:
            Shape (incomplete_count, subject_count); 0 where the edge is missing.
        """
        products = self.observed_mask.T @ (self.basis * x[:, None])
        coefficients = np.einsum("ecd,ed->ec", self.inverse_grams[self.pattern_indices], products)
        return self.observed_mask.T * (x - coefficients @ self.basis.T)

    def build_observed_mask(self, edge_count: int) -> BoolArray:
        """Extend `observed_mask` to all edges, shape (subject_count, edge_count)."""
        mask = np.ones((len(self.observed_mask), edge_count), bool, order="F")
        mask[:, self.edges] = self.observed_mask
        return mask
