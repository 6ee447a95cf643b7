"""A test that the coefficients are smoother on this graph than on graphs with the same degrees.

The statistic is the derivative of the marginal likelihood in the graph weight, at plain ridge. It
costs one pass over the edges, where a refit would cost a matrix decomposition.
"""

import numpy as np
from scipy.linalg.lapack import dpotri

from bayesnet.array_types import Float64Array, IndexArray
from bayesnet.ripeer.design import SpectralDesign
from bayesnet.ripeer.inference.laplace import LaplaceApproximation
from bayesnet.runtime.jit import compile_kernel

MIN_SWAP_COUNT = 2000  # proposals between two rewired graphs
TIE_TOLERANCE = 1e-9  # relative to the largest roughness


def compute_roughness(
    design: SpectralDesign,
    ridge_posterior: LaplaceApproximation,
    adjacency: Float64Array,
    is_normalized: bool,
    rewiring_count: int,
    rng: np.random.Generator,
) -> Float64Array:
    """Compute E[b'Qb] under plain ridge, minus its prior value, for the graph and its rewirings.

    One reversible chain runs in both directions from the graph, which has a random index in it
    (Besag and Clifford 1989). The graph's rank is then a valid p-value, however slowly it mixes.

    Args:
        design: The regression.
        ridge_posterior: The posterior of the coefficients with a graph weight of 0.
        adjacency: The edge weights, shape (feature_count, feature_count).
        is_normalized: Whether the Laplacian Q is divided by the degrees.
        rewiring_count: The number of rewired graphs.
        rng: Draws the swaps.

    Returns:
        The roughness, shape (1 + rewiring_count,), with the observed graph first.
    """
    moments = _compute_excess_moments(design, ridge_posterior)
    endpoints = np.argwhere(np.triu(adjacency))
    swap_count = max(len(endpoints), MIN_SWAP_COUNT)
    backward_count = int(rng.integers(rewiring_count + 1))
    backward, forward = (
        _run_swap_chain(
            adjacency.copy(), endpoints.copy(), moments, is_normalized, count, swap_count, rng
        )
        for count in (backward_count, rewiring_count - backward_count)
    )
    return np.r_[backward, forward[1:]]


def compute_p_value(roughness: Float64Array) -> float:
    """Return the fraction of graphs that are at least as smooth as the first, the observed one."""
    return float(np.mean(roughness <= roughness[0] + TIE_TOLERANCE * np.abs(roughness).max()))


def _compute_excess_moments(
    design: SpectralDesign, ridge_posterior: LaplaceApproximation
) -> Float64Array:
    """Return ridge × E[bb'] - I, shape (feature_count, feature_count)."""
    start = design.x.shape[1]
    upper = dpotri(ridge_posterior.cholesky_factor[start:, start:])[0]
    theta, precision = ridge_posterior.mean[start:], ridge_posterior.prior_precision[start]
    excess = precision * (upper + np.triu(upper, 1).T + np.outer(theta, theta))
    excess[np.diag_indices_from(excess)] -= 1
    return design.eigenvectors @ excess @ design.eigenvectors.T


@compile_kernel()
def _run_swap_chain(
    adjacency: Float64Array,
    endpoints: IndexArray,
    moments: Float64Array,
    is_normalized: bool,
    rewiring_count: int,
    swap_count: int,
    rng: np.random.Generator,
) -> Float64Array:
    """Rewire the graph in place, and record the roughness after every `swap_count` proposals.

    Edges a-b and c-d exchange weights with a-d and c-b, if those are both absent or both present.

    Args:
        adjacency: The edge weights, shape (node_count, node_count). Modified in place.
        endpoints: The nodes of each edge, shape (edge_count, 2). Modified in place.
        moments: Shape (node_count, node_count).
        is_normalized: Whether the Laplacian is divided by the degrees.
        rewiring_count: The number of rewired graphs.
        swap_count: The number of proposals between two of them.
        rng: Draws the proposals.

    Returns:
        The roughness, shape (1 + rewiring_count,), with the initial graph first.
    """
    edge_count = len(endpoints)
    roughness = np.empty(rewiring_count + 1)
    roughness[0] = _compute_laplacian_trace(adjacency, endpoints, moments, is_normalized)
    for k in range(1, rewiring_count + 1):
        for _ in range(swap_count):
            i, code = int(rng.random() * edge_count), int(rng.random() * 4 * edge_count)
            j, side_i, side_j = code // 4, code % 2, code // 2 % 2
            a, b = endpoints[i, side_i], endpoints[i, 1 - side_i]
            c, d = endpoints[j, side_j], endpoints[j, 1 - side_j]
            if a in (c, d) or b in (c, d):
                continue
            ad, cb = adjacency[a, d], adjacency[c, b]
            if (ad == 0) != (cb == 0):
                continue
            adjacency[a, d] = adjacency[d, a] = adjacency[a, b]
            adjacency[c, b] = adjacency[b, c] = adjacency[c, d]
            adjacency[a, b] = adjacency[b, a] = ad
            adjacency[c, d] = adjacency[d, c] = cb
            if ad == 0:
                endpoints[i, 1 - side_i], endpoints[j, 1 - side_j] = d, b
        roughness[k] = _compute_laplacian_trace(adjacency, endpoints, moments, is_normalized)
    return roughness


@compile_kernel()
def _compute_laplacian_trace(
    adjacency: Float64Array, endpoints: IndexArray, moments: Float64Array, is_normalized: bool
) -> float:
    """Return trace(Q @ moments) for the Laplacian Q.

    Args:
        adjacency: The edge weights, shape (node_count, node_count).
        endpoints: The nodes of each edge, shape (edge_count, 2).
        moments: Shape (node_count, node_count).
        is_normalized: Whether Q is divided by the degrees.
    """
    degree = np.zeros(len(adjacency))
    for e in range(len(endpoints)):
        magnitude = abs(adjacency[endpoints[e, 0], endpoints[e, 1]])
        degree[endpoints[e, 0]] += magnitude
        degree[endpoints[e, 1]] += magnitude
    scale = np.maximum(degree, 1e-300) ** (-0.5 if is_normalized else 0.0)
    total = (degree * scale * scale * np.diag(moments)).sum()
    for e in range(len(endpoints)):
        a, b = endpoints[e, 0], endpoints[e, 1]
        total -= 2 * adjacency[a, b] * scale[a] * scale[b] * moments[a, b]
    return total
