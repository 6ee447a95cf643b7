"""The regression in the coordinates that every engine uses, and its two penalty weights.

The covariates are orthogonalized, and the features are rotated to the eigenvectors of the graph
Laplacian Q, which are called modes. There the prior precision, graph × Q + ridge × I, is diagonal.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bayesnet.array_types import Float64Array
from bayesnet.errors import InputError
from bayesnet.stats.graphs import compute_laplacian
from bayesnet.stats.projection import RANK_TOLERANCE

TIED_RIDGE_RATIO = 0.001  # riPEERc's ridge weight divided by its graph weight
NULL_EIGENVALUE_TOLERANCE = 1e-10  # relative to the largest eigenvalue of the Laplacian


@dataclass(frozen=True)
class FixedPenalties:
    """The weights that are not estimated. None marks an estimated or tied weight."""

    graph: float | None = None
    ridge: float | None = None
    is_tied: bool = False  # whether ridge = TIED_RIDGE_RATIO × graph

    @property
    def estimated_names(self) -> tuple[str, ...]:
        """The names of the weights that are estimated."""
        is_estimated = {
            "graph": self.graph is None,
            "ridge": self.ridge is None and not self.is_tied,
        }
        return tuple(name for name in is_estimated if is_estimated[name])

    def complete_weights(self, estimated: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the graph and ridge weights, given scalars or arrays for `estimated_names`."""
        graph = estimated["graph"] if self.graph is None else self.graph
        if self.is_tied:
            return graph, TIED_RIDGE_RATIO * graph
        return graph, estimated["ridge"] if self.ridge is None else self.ridge


NO_FIXED_PENALTIES = FixedPenalties()
PLAIN_RIDGE = FixedPenalties(graph=0.0)


class PenaltyEstimate(NamedTuple):
    """The weights and the dispersion that maximize the marginal likelihood."""

    graph: float
    ridge: float
    criterion: float  # minus twice the log marginal likelihood, up to a constant
    dispersion: float | None = None  # sigma or alpha


@dataclass(frozen=True)
class RegressionData:
    """The inputs of one fit, in the user's units.

    Attributes:
        y: The outcome, shape (subject_count,).
        covariates: The design matrix with the intercept first, shape
            (subject_count, covariate_count).
        features: Shape (subject_count, feature_count).
        adjacency: The edge weights, shape (feature_count, feature_count).
        coords: The labels of the dimensions `person`, `covariate` and `feature`.
    """

    y: Float64Array
    covariates: Float64Array
    features: Float64Array
    adjacency: Float64Array
    coords: dict[str, list]


@dataclass(frozen=True)
class SpectralDesign:
    """The linear predictor eta = x @ gamma + z @ theta, in which only theta is penalized.

    Attributes:
        y: The outcome, shape (subject_count,).
        x: Orthogonal columns with mean squares of 1, the first of them constant, shape
            (subject_count, column_count).
        z: The features in the eigenbasis, shape (subject_count, mode_count).
        eigenvalues: The eigenvalues of the Laplacian, shape (mode_count,).
        eigenvectors: The eigenvectors of the Laplacian, shape (feature_count, mode_count).
        to_user_units: The square matrix that maps (gamma, theta) to the coefficients (beta, b) of
            the covariates and features as the user provided them.
    """

    y: Float64Array
    x: Float64Array
    z: Float64Array
    eigenvalues: Float64Array
    eigenvectors: Float64Array
    to_user_units: Float64Array

    @cached_property
    def columns(self) -> Float64Array:
        """x and z, concatenated: shape (subject_count, column_count + mode_count)."""
        return np.hstack([self.x, self.z])

    @cached_property
    def penalty_units(self) -> dict[str, float]:
        """The weights at which uncorrelated features explain about as much as the noise does."""
        total_variance = float(np.einsum("ij,ij->", self.z, self.z)) / len(self.y)
        return {"graph": total_variance / (self.eigenvalues.mean() or 1), "ridge": total_variance}

    def compute_penalty(
        self, graph: Float64Array | float, ridge: Float64Array | float
    ) -> Float64Array:
        """Return the diagonal of graph × Q + ridge × I in the eigenbasis, on the last axis."""
        return graph * self.eigenvalues + ridge


def build_spectral_design(
    data: RegressionData, *, is_normalized: bool, standardize: bool, has_ridge: bool
) -> SpectralDesign:
    """Orthogonalize the covariates, and rotate the features to the Laplacian's eigenbasis.

    Args:
        data: The inputs in the user's units.
        is_normalized: Divide the Laplacian by the degrees.
        standardize: Divide each feature by its standard deviation.
        has_ridge: If False, the modes with eigenvalue 0 are unpenalized, and become part of x.

    Raises:
        InputError: If the unpenalized modes are not identifiable.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(compute_laplacian(data.adjacency, is_normalized))
    eigenvalues[eigenvalues < NULL_EIGENVALUE_TOLERANCE * eigenvalues[-1]] = 0
    null_count = 0 if has_ridge else np.count_nonzero(eigenvalues == 0)

    feature_means = data.features.mean(axis=0)
    centered = data.features - feature_means
    feature_scales = centered.std(axis=0) if standardize else np.ones_like(feature_means)
    rotation = eigenvectors / feature_scales[:, None]
    rotated = centered @ rotation

    subject_count, covariate_count = data.covariates.shape
    covariate_means = _compute_covariate_means(data.covariates)
    unpenalized = np.column_stack([data.covariates - covariate_means, rotated[:, :null_count]])
    x, triangle, multipliers = _orthogonalize_columns(unpenalized)
    # A mode's column may be pure rounding error, so its own norm cannot be the reference.
    norms = np.linalg.norm(unpenalized, axis=0)
    norms[covariate_count:] = np.abs(rotated).max()
    if (
        unpenalized.shape[1] + 2 > subject_count
        or (np.abs(triangle.diagonal()) < RANK_TOLERANCE * norms).any()
    ):
        raise InputError(
            f"Without a ridge weight, the mean coefficient in each of the network's {null_count} "
            "connected components is unpenalized, and these data cannot identify them all. "
            "Use variant='ripeer'."
        )

    to_user_units = block_diag(np.eye(covariate_count), rotation)
    to_user_units[0] -= np.r_[covariate_means, feature_means] @ to_user_units
    to_unpenalized = solve_triangular(triangle, np.diag(multipliers))
    to_user_units[:, : x.shape[1]] = to_user_units[:, : x.shape[1]] @ to_unpenalized
    return SpectralDesign(
        y=data.y,
        x=x,
        z=rotated[:, null_count:],
        eigenvalues=eigenvalues[null_count:],
        eigenvectors=eigenvectors[:, null_count:],
        to_user_units=to_user_units,
    )


def orthogonalize_covariates(covariates: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the x of a `SpectralDesign` without features, and its map from gamma to beta.

    Args:
        covariates: A design matrix of full rank with the intercept first, shape
            (subject_count, covariate_count).

    Returns:
        Arrays of shape (subject_count, covariate_count) and (covariate_count, covariate_count).
    """
    means = _compute_covariate_means(covariates)
    x, triangle, multipliers = _orthogonalize_columns(covariates - means)
    to_user_units = solve_triangular(triangle, np.diag(multipliers))
    to_user_units[0] -= means @ to_user_units
    return x, to_user_units


def _compute_covariate_means(covariates: Float64Array) -> Float64Array:
    """Return the column means, with 0 for the intercept."""
    return np.r_[0, covariates[:, 1:].mean(axis=0)]


def _orthogonalize_columns(
    columns: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return x, R and m such that columns = (x / m) @ R, where x'x = subject_count × I.

    Unlike the SVD of `stats.projection`, this basis is unique, so seeded draws of gamma do not
    depend on the order of the subjects or the units of the covariates.
    """
    basis, triangle = np.linalg.qr(columns)
    multipliers = np.sqrt(len(columns)) * np.sign(triangle.diagonal())
    return basis * multipliers, triangle, multipliers
