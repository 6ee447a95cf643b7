"""EM on the active set: the paper's E-step, and an M-step by exact coordinate updates.

The M-step is parameterized by (u, f, g) rather than (h, f, g). The density is the same, but f and g
then have closed forms, and the unidentified rescaling between the three takes one step.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from bayesnet.array_types import BoolArray, Float64Array, IndexArray
from bayesnet.nrss.config import SearchConfig
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.state import ActiveSet, MapEstimate, NoiseModel
from bayesnet.nrss.inference.term_products import SideArray, multiply_masked
from bayesnet.nrss.priors import Priors
from bayesnet.runtime.jit import compile_kernel
from bayesnet.stats.graphs import convert_to_matrices, get_edge_index_matrix
from bayesnet.stats.optimize import backtrack_step

LASSO_PASSES = 3
MIN_PARAMETER_COUNT = 10
MAX_EM_STEP_HALVINGS = 20


def run_em(
    edge_data: EdgeData,
    config: SearchConfig,
    active_set: ActiveSet,
    noise: NoiseModel,
    max_iterations: int,
    tolerance: float,
) -> tuple[MapEstimate, bool]:
    """Run EM for Gaussian edges.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The initial terms.
        noise: The edge scales and latent factors.
        max_iterations: The maximum number of EM steps.
        tolerance: The convergence threshold, in log posterior per free node weight.

    Returns:
        The last estimate, and whether EM converged.
    """
    iterates = iterate_em(edge_data, config, active_set, noise)
    return iterate_until_converged(edge_data, config, iterates, max_iterations, tolerance)


def iterate_until_converged(
    edge_data: EdgeData,
    config: SearchConfig,
    iterates: Iterator[MapEstimate],
    max_iterations: int,
    tolerance: float,
) -> tuple[MapEstimate, bool]:
    """Consume EM iterates until the log posterior converges.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        iterates: The initial point, followed by the result of each EM step.
        max_iterations: The maximum number of EM steps.
        tolerance: The convergence threshold, in log posterior per free node weight.

    Returns:
        The last estimate, and whether EM converged.
    """
    previous = -np.inf
    for estimate in islice(iterates, max_iterations + 1):
        log_posterior = compute_log_posterior(edge_data, config, estimate)
        parameter_count = max(int(estimate.active_set.support.sum()), MIN_PARAMETER_COUNT)
        if log_posterior - previous < tolerance * parameter_count:
            return estimate, True
        previous = log_posterior
    return estimate, False


def iterate_em(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, noise: NoiseModel
) -> Iterator[MapEstimate]:
    """Yield the initial point, and then the point after each EM step, indefinitely.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: The priors and search settings.
        active_set: The initial terms.
        noise: The edge scales and latent factors, which stay fixed.
    """
    x = active_set.signed_x
    value_count = edge_data.observed_counts.sum()
    gram = x @ x.T
    edge_mask = active_set.compute_edge_mask()
    cross_products, rss = _compute_statistics(edge_data, active_set, noise, edge_mask)
    estimate = initialize_estimate(edge_data, config, active_set, noise)
    scale = noise.effect_to_noise_scale
    while True:
        estimate = update_hyperparameters(
            edge_data, config, replace(estimate, active_set=active_set)
        )
        estimate = replace(estimate, rss=rss, sigma2=(rss + 1) / (value_count + 3))
        yield estimate

        u, rss_change = update_weights(edge_data, config, estimate, gram, cross_products, scale)
        active_set = replace(active_set, u=u)
        rss = max(rss + rss_change, 0.0)
        if edge_data.missing.edges.size:
            cross_products, rss = _compute_statistics(edge_data, active_set, noise, edge_mask)


def initialize_estimate(
    edge_data: EdgeData, config: SearchConfig, active_set: ActiveSet, noise: NoiseModel
) -> MapEstimate:
    """Return an estimate of `active_set` and `noise` with unit scales, and alpha from `config`."""
    snp_sets, set_indices = np.unique(config.snp_sets[active_set.snp], return_inverse=True)
    f = np.ones(snp_sets.size)
    g = np.ones(edge_data.node_count)
    alpha = np.full(g.size, config.priors.psi)
    return MapEstimate(active_set, noise, snp_sets, set_indices, f, g, alpha, 1.0, 0.0)


def update_hyperparameters(
    edge_data: EdgeData, config: SearchConfig, estimate: MapEstimate
) -> MapEstimate:
    """With u fixed, update f and g, take the E-step, and update alpha.

    Args:
        edge_data: Supplies the network of the prior.
        config: The priors and search settings.
        estimate: The current parameter values.

    Returns:
        `estimate` with the new f, g and alpha.
    """
    priors = config.priors
    estimate = _update_scales(priors, estimate)
    omega = compute_expected_omega(priors, edge_data.network, estimate.alpha)
    return replace(estimate, alpha=_update_alpha(priors, omega, estimate.alpha, estimate.g))


def update_weights(
    edge_data: EdgeData,
    config: SearchConfig,
    estimate: MapEstimate,
    gram: Float64Array,
    cross_products: Float64Array,
    scale: Float64Array,
) -> tuple[Float64Array, float]:
    """Sweep once over the nodes, solving the lasso for each node's weights in all terms.

    Args:
        edge_data: The edges and predictors, in canonical order.
        config: Supplies the priors.
        estimate: The current point.
        gram: The Gram matrix of the signed predictors, shape (term_count, term_count).
        cross_products: Each locus's predictor times the edges, shape (locus_count, edge_count).
        scale: Per edge: the terms' unit, in the units of `cross_products`.

    Returns:
        The new weights, and the change in the residual sum of squares.
    """
    active_set = estimate.active_set
    with np.errstate(divide="ignore"):
        penalty = config.priors.lambda_h * estimate.sigma2 / estimate.prior_scale
    u = np.array(active_set.u, order="C")
    rss_change = _sweep_nodes(
        u,
        np.ascontiguousarray(active_set.side),
        np.ascontiguousarray(active_set.support.T),
        active_set.sign,
        active_set.loci.term_loci,
        gram,
        cross_products,
        convert_to_matrices(scale),
        get_edge_index_matrix(edge_data.node_count),
        penalty,
    )
    return u, rss_change


def compute_log_posterior(
    edge_data: EdgeData, config: SearchConfig, estimate: MapEstimate
) -> float:
    """Compute the spec's log density at `estimate`, for `edge_data` and `config.priors`.

    The density is on the natural scale of each variable, with omega integrated out.
    """
    log_prior = compute_log_prior(edge_data, config, estimate)
    if estimate.outcome is not None:
        return estimate.log_likelihood + log_prior
    sigma2 = estimate.sigma2
    z = estimate.noise.scores
    log_variance = np.log(2 * np.pi * sigma2 * estimate.noise.scale[edge_data.is_nonconstant] ** 2)
    missing = edge_data.missing
    missing_counts = np.sum(
        ~missing.observed_mask[:, edge_data.is_nonconstant[missing.edges]], axis=1
    )
    return log_prior + float(
        -0.5 * (edge_data.observed_counts @ log_variance + estimate.rss / sigma2)
        + (edge_data.edge_count - missing_counts) @ np.log(edge_data.subject_weights)
        - 0.5 * (np.log(2 * np.pi) + 3 * np.log(sigma2) + 1 / sigma2)
        - 0.5 * (z.size * np.log(2 * np.pi) + np.sum(z**2))
    )


def compute_log_prior(edge_data: EdgeData, config: SearchConfig, estimate: MapEstimate) -> float:
    """Compute the log prior density of f, g, h and alpha.

    Args:
        edge_data: Supplies the network of the prior.
        config: Supplies the hyperparameters.
        estimate: The current parameter values.
    """
    priors = config.priors
    h = estimate.h
    alpha = estimate.alpha
    differences = np.subtract.outer(alpha, alpha)[edge_data.network]  # each edge twice
    return float(
        np.sum(np.log(priors.lambda_f) - priors.lambda_f * estimate.f)
        + np.sum(alpha - np.exp(alpha) * estimate.g)
        + h.size * np.log(priors.lambda_h / 2)
        - priors.lambda_h * np.abs(h).sum()
        - 0.5 * np.sum(np.log(2 * np.pi * priors.nu) + (alpha - priors.psi) ** 2 / priors.nu)
        - 0.5 * priors.tau * np.log1p(differences**2 / (2 * priors.nu * priors.eta)).sum()
    )


def compute_expected_omega(priors: Priors, network: BoolArray, alpha: Float64Array) -> Float64Array:
    """Take the E-step, the paper's equation 6.

    Args:
        priors: The hyperparameters.
        network: The adjacency matrix of the prior, shape (node_count, node_count).
        alpha: The log rates, shape (node_count,).

    Returns:
        The expected edge weights omega, shape (node_count, node_count).
    """
    differences = np.subtract.outer(alpha, alpha)
    return 2 * priors.nu * priors.tau * network / (2 * priors.nu * priors.eta + differences**2)


def take_descent_step(
    compute_loss: Callable[[Float64Array], float], point: Float64Array, step: Float64Array
) -> Float64Array:
    """Add `step` to `point`, halved until the loss does not increase, so that EM is monotone."""
    loss = compute_loss(point)
    return backtrack_step(
        compute_loss, point, step, loss, max_halvings=MAX_EM_STEP_HALVINGS, loss_tolerance=0
    )[0]


def _compute_statistics(
    edge_data: EdgeData, active_set: ActiveSet, noise: NoiseModel, edge_mask: BoolArray
) -> tuple[Float64Array, float]:
    """Return each locus's predictor times its edges, and the residual sum of squares.

    This is also the E-step for missing values, which take their fitted values.
    """
    x = active_set.x[active_set.loci.first_terms]
    scale = noise.effect_to_noise_scale
    if edge_data.missing.edges.size:
        values = noise.compute_residual(edge_data, active_set)
        rss = float(np.vdot(values.T, values.T))
        return multiply_masked(x, active_set.subtract_from(values, -scale), edge_mask), rss
    values = noise.remove_factors(edge_data)
    cross_products = multiply_masked(x, values, edge_mask)
    values = active_set.subtract_from(values, scale)
    return cross_products, float(np.vdot(values.T, values.T))


def _update_scales(priors: Priors, estimate: MapEstimate) -> MapEstimate:
    """Maximize over f and then g, with u fixed."""
    magnitudes = np.abs(estimate.active_set.u)
    per_term = magnitudes @ _invert_scale(estimate.g)
    per_set = np.bincount(estimate.set_indices, per_term, estimate.snp_sets.size)
    f = (priors.lambda_h * per_set / (2 * priors.lambda_f)) ** (2 / 3)
    per_node = _invert_scale(np.sqrt(f))[estimate.set_indices] @ magnitudes
    return replace(estimate, f=f, g=np.sqrt(priors.lambda_h * per_node * np.exp(-estimate.alpha)))


def _invert_scale(scale: Float64Array) -> Float64Array:
    """Return 1 / `scale`, or 0 for a zero scale, whose weights are all 0 and have no penalty."""
    return np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)


def _update_alpha(
    priors: Priors, omega: Float64Array, alpha: Float64Array, g: Float64Array
) -> Float64Array:
    """Take one Newton step on the log rates, halved until the loss does not increase."""
    precision = (np.diag(1 + omega.sum(axis=1)) - omega) / priors.nu

    def compute_loss(a: Float64Array) -> float:
        return float((a - priors.psi) @ precision @ (a - priors.psi) / 2 + g @ np.exp(a) - a.sum())

    curvature = g * np.exp(alpha)
    gradient = precision @ (alpha - priors.psi) - 1 + curvature
    factor = scipy.linalg.cho_factor(precision + np.diag(curvature), check_finite=False)
    step = scipy.linalg.cho_solve(factor, gradient, check_finite=False)
    return take_descent_step(compute_loss, alpha, -step)


@compile_kernel(fastmath={"reassoc", "contract"})
def _sweep_nodes(
    u: Float64Array,
    side: SideArray,
    support_by_node: BoolArray,
    sign: Float64Array,
    term_loci: IndexArray,
    gram: Float64Array,
    cross_products: Float64Array,
    scale: Float64Array,
    edge_indices: NDArray[np.uint32],
    penalty: Float64Array,
) -> float:
    """Update `u` in place. No term couples a node with itself, so each update is a lasso.

    Args:
        u: The node weights, shape (term_count, node_count).
        side: The side of each weight.
        support_by_node: The transposed support, shape (node_count, term_count).
        sign: Shape (term_count,).
        term_loci: The locus index of each term.
        gram: See `update_weights`.
        cross_products: See `update_weights`.
        scale: The terms' unit on each edge, shape (node_count, node_count).
        edge_indices: The edge index of each node pair, shape (node_count, node_count).
        penalty: The lasso penalty of each weight.

    Returns:
        The change in the residual sum of squares.
    """
    node_count = u.shape[1]
    rss_change = 0.0
    for v in range(node_count):
        terms = np.flatnonzero(support_by_node[v])
        if terms.size == 0:
            continue
        # The derivatives of node v's edges with respect to its weight in each term.
        jacobian = np.empty((terms.size, node_count))
        gradient = np.zeros(terms.size)
        weights = np.empty(terms.size)
        for j, a in enumerate(terms):
            row = jacobian[j]
            products = cross_products[term_loci[a]]
            for w in range(node_count):
                coupling = 0.5 * (side[a, v] != side[a, w]) + (side[a, v] == 0)
                row[w] = coupling * scale[v, w] * u[a, w]
            for w in range(node_count):
                if row[w] != 0:
                    gradient[j] += sign[a] * row[w] * products[edge_indices[v, w]]
            weights[j] = u[a, v]
        hessian = np.dot(jacobian, jacobian.T)  # the paper's R_v, on the active set alone
        for j, a in enumerate(terms):
            row = hessian[j]
            gram_row = gram[a]
            fitted = 0.0
            for k in range(terms.size):
                row[k] *= gram_row[np.uintp(terms[k])]
                fitted += row[k] * weights[k]
            gradient[j] -= fitted
        for _ in range(LASSO_PASSES):
            for j, a in enumerate(terms):
                row = hessian[j]
                partial = gradient[j] + row[j] * u[a, v]
                excess = abs(partial) - penalty[a, v]
                step = (np.sign(partial) * excess / row[j] if excess > 0 else 0.0) - u[a, v]
                rss_change += step * (step * row[j] - 2 * gradient[j])
                u[a, v] += step
                for k in range(terms.size):
                    gradient[k] -= step * row[k]
    return rss_change
