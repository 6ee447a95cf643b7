"""Independent draws from the posterior for a Gaussian outcome.

The two weights are drawn from their marginal posterior on a fine grid, then sigma given the
weights, then the coefficients given all three. There is no tuning and no divergence.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.core.sampling import Sampling
from bayesnet.ripeer.design import FixedPenalties, SpectralDesign
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.marginal_likelihood import MarginalLikelihood, PenaltyCoordinates
from bayesnet.ripeer.inference.quadrature import integrate_posterior
from bayesnet.ripeer.priors import Priors
from bayesnet.runtime import streams
from bayesnet.runtime.batching import make_batch_slices
from bayesnet.runtime.context import Run
from bayesnet.runtime.threads import map_in_threads

DRAW_TOLERANCE = 1e-3  # the error of a draw of theta, in posterior standard deviations
DRAW_BATCH_SIZE = 500


def sample_exactly(
    marginal: MarginalLikelihood,
    fixed: FixedPenalties,
    priors: Priors,
    sampling: Sampling,
    run: Run,
) -> PosteriorDraws:
    """Draw from the posterior. The draws are independent, and split into chains only for ArviZ.

    Args:
        marginal: The marginal likelihood of the design.
        fixed: The weights that are not estimated.
        priors: The hyperparameters of the weights and of the noise.
        sampling: The numbers of chains and draws.
        run: Supplies the random streams.
    """
    design, rng = marginal.design, run.make_rng(streams.RIPEER_PENALTY_DRAWS)
    grid = integrate_posterior(marginal, fixed, priors)

    cumulative_mass = np.cumsum(grid.mass)
    cells = np.searchsorted(
        cumulative_mass, rng.random(sampling.total_draw_count) * cumulative_mass[-1]
    )
    rows, columns = np.unravel_index(cells, grid.mass.shape)
    log_ratios, scales = grid.log_ratios[rows], np.exp(grid.log_scales[rows, columns])
    graph, ridge = (scales * w for w in PenaltyCoordinates(design).compute_weights(log_ratios))

    chi_square = rng.chisquare(
        marginal.degrees_of_freedom + priors.noise_df, sampling.total_draw_count
    )
    sigma = np.sqrt(np.exp(grid.log_sum_of_squares[rows, columns]) / chi_square)
    theta = _draw_theta(marginal, log_ratios, graph, ridge, sigma, run)
    gamma = _draw_gamma(design, theta, sigma, rng)

    shape = sampling.chain_count, sampling.draw_count
    return PosteriorDraws(
        graph=graph.reshape(shape),
        ridge=ridge.reshape(shape),
        dispersion=sigma.reshape(shape),
        coefficients=(np.hstack([gamma, theta]) @ design.to_user_units.T).reshape(*shape, -1),
        log_bayes_factor=grid.log_bayes_factor,
        converged=grid.converged,
    )


def _draw_theta(
    marginal: MarginalLikelihood,
    log_ratios: Float64Array,
    graph: Float64Array,
    ridge: Float64Array,
    sigma: Float64Array,
    run: Run,
) -> Float64Array:
    """Draw theta, shape (draw_count, mode_count), given arrays of shape (draw_count,).

    Draws whose log ratios are within 1 of each other share one eigendecomposition.
    """
    design = marginal.design
    if np.isfinite(log_ratios).all():
        labels = np.round(log_ratios - np.median(log_ratios))
    else:  # one weight is fixed at 0
        labels = np.zeros(log_ratios.size)
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    midpoints = [(log_ratios[group].min() + log_ratios[group].max()) / 2 for group in groups]
    samplers = map_in_threads(
        lambda point: _ThetaSampler.from_log_ratio(marginal, point), midpoints
    )
    batches = [
        (sampler, group[batch])
        for sampler, group in zip(samplers, groups, strict=True)
        for batch in make_batch_slices(group.size, DRAW_BATCH_SIZE)
    ]
    theta = np.empty((log_ratios.size, design.z.shape[1]))

    def fill_batch(batch_index: int) -> None:
        sampler, rows = batches[batch_index]
        theta[rows] = sampler.draw_theta(
            marginal.cross_product,
            design.compute_penalty(graph[rows, None], ridge[rows, None]),
            sigma[rows, None],
            run.make_rng(streams.RIPEER_COEFFICIENT_DRAWS, batch_index),
        )

    list(map_in_threads(fill_batch, range(len(batches))))
    return theta


def _draw_gamma(
    design: SpectralDesign, theta: Float64Array, sigma: Float64Array, rng: np.random.Generator
) -> Float64Array:
    """Draw gamma given theta and sigma, shape (draw_count, column_count). x'x is n × I."""
    subject_count = len(design.y)
    mean = (design.y @ design.x - theta @ (design.z.T @ design.x)) / subject_count
    return mean + sigma[:, None] * rng.standard_normal(mean.shape) / np.sqrt(subject_count)


@dataclass(frozen=True)
class _ThetaSampler:
    """The eigendecomposition of the Gram matrix G, whitened by a reference prior precision."""

    reference_precision: Float64Array
    eigenvalues: Float64Array
    eigenvectors: Float64Array

    @classmethod
    def from_log_ratio(cls, marginal: MarginalLikelihood, log_ratio: float) -> Self:
        """Decompose the Gram matrix of `marginal`, with the prior precision at `log_ratio`."""
        precision = PenaltyCoordinates(marginal.design).compute_precision(log_ratio)
        prior_sd = precision**-0.5
        if marginal.is_wide:
            vectors, singular_values, _ = np.linalg.svd(
                (marginal.z * prior_sd).T, full_matrices=False
            )
            return cls(precision, singular_values**2, vectors)
        eigenvalues, vectors = np.linalg.eigh(marginal.gram * prior_sd * prior_sd[:, None])
        return cls(precision, np.maximum(eigenvalues, 0), vectors)

    def draw_theta(
        self,
        cross_product: Float64Array,
        precision: Float64Array,
        sigma: Float64Array,
        rng: np.random.Generator,
    ) -> Float64Array:
        """Solve (G + P) theta = z'y + noise of covariance sigma² (G + P), for each draw's P.

        Each P is close to a multiple of `reference_precision`, so a fixed-point iteration on the
        difference converges quickly.

        Args:
            cross_product: z'y, shape (mode_count,).
            precision: The diagonal of each P, shape (draw_count, mode_count).
            sigma: Shape (draw_count, 1).
            rng: Draws the noise.

        Returns:
            Theta, shape (draw_count, mode_count).
        """
        prior_sd, vectors = self.reference_precision**-0.5, self.eigenvectors
        relative = precision / self.reference_precision
        maximum, minimum = relative.max(axis=1, keepdims=True), relative.min(axis=1, keepdims=True)
        scale = (maximum + minimum) / 2
        contraction_rate = ((maximum - minimum) / (maximum + minimum)).max()
        iteration_count = np.log(DRAW_TOLERANCE) / np.log(max(contraction_rate, DRAW_TOLERANCE))
        inverse_update = 1 / (self.eigenvalues + scale) - 1 / scale

        data_normals, prior_normals = rng.standard_normal((2, *precision.shape))
        data_noise = (data_normals @ vectors * np.sqrt(self.eigenvalues)) @ vectors.T
        noise = sigma * (data_noise + np.sqrt(relative) * prior_normals)
        right_hand_side = cross_product * prior_sd + noise
        theta = np.zeros_like(right_hand_side)
        for _ in range(int(np.ceil(iteration_count))):
            remainder = right_hand_side - (relative - scale) * theta
            theta = (remainder @ vectors * inverse_update) @ vectors.T + remainder / scale
        return theta * prior_sd
