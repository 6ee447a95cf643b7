"""A Gibbs chain for a fixed partition, for when starting PyMC would cost more than sampling."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.blnr.design.blocks import BlockStatistics
from bayesnet.blnr.design.mixed_model import MixedModelDesign
from bayesnet.blnr.inference.mcmc.metropolis import initialize_state
from bayesnet.blnr.inference.mcmc.spike_slab import CoefficientMixture, Coefficients
from bayesnet.blnr.inference.mcmc.variance_components import (
    LaplaceApproximation,
    constrain_variances,
    update_variances,
)


def iter_draws(
    design: MixedModelDesign,
    blocks: BlockStatistics,
    laplace: LaplaceApproximation,
    tuning_step_count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Coefficients, Float64Array]]:
    """Run an unbounded chain from the mode of `laplace`.

    Args:
        design: The mixed model.
        blocks: The block statistics.
        laplace: The initial position and proposal.
        tuning_step_count: Number of sweeps that adapt the proposal and are discarded.
        rng: Source of randomness.

    Yields:
        After each sweep that follows tuning, the coefficients, and the variances with shape
        (pair_count, COMPONENT_COUNT).
    """
    position, variances = laplace.position, laplace.variances
    state = initialize_state(position, laplace.covariance, tuning_step_count)
    for sweep in count():
        coefficients = CoefficientMixture(design, blocks, variances).draw_coefficients(rng)
        residual = blocks.y - coefficients.compute_fitted(design)
        position, state, _ = update_variances(rng, position, state, design, blocks, residual)
        variances = constrain_variances(design, position)
        if sweep >= tuning_step_count:
            yield coefficients, variances
