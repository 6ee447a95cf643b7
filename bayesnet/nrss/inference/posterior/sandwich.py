"""The open-faced sandwich (Shaby 2014), which gives draws the estimates' sampling covariance.

The sampled density fixes the subject factors, and treats subjects and edges as independent given
them. Sampling the factors too would let the prior transfer a diffuse effect to them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.posterior.sufficient_statistics import SufficientStatistics
from bayesnet.nrss.inference.state import ActiveSet
from bayesnet.stats.relatedness import compute_cluster_variance

# A fraction of the largest information. Directions with less, like a rotation of two cliques,
# change no edge.
MIN_INFORMATION_FRACTION = 1e-3
MAX_SOLVER_ITERATIONS = 25
SOLVER_TOLERANCE = 0.01


@dataclass(frozen=True)
class LinearizedLocus:
    """The derivatives of one locus's edge effects with respect to its node weights."""

    members: IndexArray  # indices among all non-zero weights
    x: Float64Array
    jacobian: csr_array  # used edges × members
    weighted_jacobian: csr_array  # its Gram matrix is the information

    @classmethod
    def from_locus(cls, active_set: ActiveSet, data: SufficientStatistics, locus: int) -> Self:
        """Linearize the locus with index `locus` of `active_set`, on the edges of `data`."""
        loci = active_set.loci
        is_member = active_set.u != 0
        members = np.flatnonzero(loci.term_loci[np.nonzero(is_member)[0]] == locus)
        entries = data.entries.select_rows(loci.term_loci[data.entries.terms] == locus)
        first = entries.first_members
        second = entries.second_members
        values = active_set.u[is_member][np.r_[second, first]] * np.tile(entries.couplings, 2)
        indices = np.tile(entries.edges, 2), np.searchsorted(members, np.r_[first, second])
        shape = (data.scores.shape[1], members.size)
        x = active_set.x[loci.first_terms[locus]]
        weights = data.root_information[locus, indices[0]] * np.linalg.norm(x)
        return cls(
            members,
            x,
            csr_array((values, indices), shape),
            csr_array((values * weights, indices), shape),
        )

    def compute_variance_factor(self, edge_data: EdgeData, scores: Float64Array) -> float:
        """Return the factor c for which `c * scores.T @ scores` is the covariance of `x @ scores`.

        `scores` has one row per subject. Relatives and noisy carriers increase the factor.
        """
        products = self.x[:, None] * scores
        families = edge_data.relatedness.families
        clustered = compute_cluster_variance(products - products.mean(axis=0), families).sum()
        variance = max(np.mean(self.x**2), clustered / np.sum(scores**2).clip(1e-300))
        return float(variance * self.x.size / (edge_data.degrees_of_freedom - 1))


@dataclass(frozen=True)
class SandwichAdjustment:
    """The coordinates in which NUTS samples one locus, and the linear map applied to its draws."""

    axes: Float64Array  # members × coordinates of unit information
    covariance_root: Float64Array  # coordinates × coordinates

    @classmethod
    def from_locus(
        cls, edge_data: EdgeData, locus: LinearizedLocus, data: SufficientStatistics
    ) -> Self:
        """Compute the adjustment of `locus` from the per-subject gradients in `data`."""
        gram = (locus.weighted_jacobian.T @ locus.weighted_jacobian).toarray()
        values, vectors = np.linalg.eigh(gram)
        is_identified = values > MIN_INFORMATION_FRACTION * values.max(initial=0)
        axes = vectors[:, is_identified] / np.sqrt(values[is_identified])
        scores = data.marginal_gradients @ locus.jacobian @ axes
        _, norms, directions = np.linalg.svd(scores, full_matrices=False)
        scale = np.sqrt(locus.compute_variance_factor(edge_data, scores))
        return cls(axes, directions.T * norms * scale @ directions)

    @property
    def design_effect(self) -> float:
        """The mean factor by which the variances increase."""
        return float(np.sum(self.covariance_root**2) / max(len(self.covariance_root), 1))

    def compute_deviations(self, draws: Float64Array) -> Float64Array:
        """Convert chains × draws × coordinates to each member's deviation from the mode."""
        mean = draws.mean(axis=(0, 1))
        return (mean + (draws - mean) @ self.covariance_root) @ self.axes.T


def compute_influences(
    edge_data: EdgeData, locus: LinearizedLocus, data: SufficientStatistics
) -> tuple[Float64Array, float]:
    """Compute a square root of a large locus's sandwich covariance.

    Preconditioned conjugate gradients find it without forming the information matrix.

    Args:
        edge_data: Supplies the families and the degrees of freedom.
        locus: The Jacobian of the locus.
        data: The sufficient statistics at the mode.

    Returns:
        The square root, shape (subject_count, member_count), and the design effect.
    """
    jacobian = locus.weighted_jacobian
    scores = np.ascontiguousarray((data.marginal_gradients @ locus.jacobian).T)
    diagonal = (jacobian * jacobian).sum(axis=0).clip(1e-300)[:, None]
    solution = np.zeros_like(scores)
    residual = scores.copy()
    direction = residual / diagonal
    initial = squares = np.sum(residual * direction, axis=0)
    for _ in range(MAX_SOLVER_ITERATIONS):
        product = (
            jacobian.T @ (jacobian @ direction) + MIN_INFORMATION_FRACTION * diagonal * direction
        )
        step = squares / np.sum(direction * product, axis=0).clip(1e-300)
        solution += step * direction
        residual -= step * product
        previous = squares
        squares = np.sum(residual**2 / diagonal, axis=0)
        if squares.sum() <= SOLVER_TOLERANCE**2 * initial.sum():
            break
        direction = residual / diagonal + squares / previous.clip(1e-300) * direction
    factor = locus.compute_variance_factor(edge_data, (scores / np.sqrt(diagonal)).T)
    return solution.T * np.sqrt(factor), float(factor * np.sum(solution * scores) / len(scores))
