"""The Metropolis kernel samples known targets, and adapts only during tuning."""

import numpy as np
from scipy.special import digamma, polygamma

from bayesnet.blnr.inference.mcmc.metropolis import adapt_state, initialize_state, take_step

TARGET_COUNT, TUNING_STEP_COUNT = 2000, 200
SHAPES = np.array([2.0, 5.0])


def compute_log_gamma_density(positions):
    return np.sum(SHAPES * positions - np.exp(positions), axis=-1)


def test_kernel_samples_log_gamma_from_misplaced_proposal():
    """The targets are identical, so their final positions are independent draws."""
    rng, position = np.random.default_rng(0), np.zeros((TARGET_COUNT, 2))
    state = initialize_state(position, np.tile(np.eye(2), (TARGET_COUNT, 1, 1)), TUNING_STEP_COUNT)
    acceptance_rates = []
    for _ in range(TUNING_STEP_COUNT + 20):
        position, info = take_step(rng, position, state, compute_log_gamma_density)
        state = adapt_state(state, position)
        acceptance_rates.append(info.acceptance_rate.mean())

    variances = polygamma(1, SHAPES)
    mean_error = np.sqrt(variances / TARGET_COUNT)
    variance_error = np.sqrt((polygamma(3, SHAPES) + 2 * variances**2) / TARGET_COUNT)
    assert np.all(np.abs(position.mean(axis=0) - digamma(SHAPES)) < 4 * mean_error)
    assert np.all(np.abs(position.var(axis=0) - variances) < 4 * variance_error)
    assert acceptance_rates[-1] > 1.5 * acceptance_rates[40]
    assert adapt_state(state, position) is state
