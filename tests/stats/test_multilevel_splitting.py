"""Multilevel splitting, against an exact tail."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from bayesnet.stats.multilevel_splitting import estimate_tail


class ChiSquareParticles:
    """Squared norms of 10 standard normals, with Crank-Nicolson moves."""

    def __init__(self, rng):
        self.x = rng.normal(size=(2000, 10))
        self.statistics = np.sum(self.x**2, axis=1)

    def select_particles(self, indices):
        self.x, self.statistics = self.x[indices], self.statistics[indices]

    def move_particles(self, step_size, threshold, move_count, rng):
        path = np.empty((move_count, len(self.x)))
        accepted_count = 0
        for move in range(move_count):
            noise = np.sqrt(1 - (1 - step_size) ** 2) * rng.normal(size=self.x.shape)
            proposed = (1 - step_size) * self.x + noise
            is_accepted = np.sum(proposed**2, axis=1) > threshold
            self.x[is_accepted] = proposed[is_accepted]
            self.statistics = path[move] = np.sum(self.x**2, axis=1)
            accepted_count += is_accepted.sum()
        return path, path.size, accepted_count


def test_splitting_matches_the_chi_square_tail():
    rng = np.random.default_rng(0)
    tail = estimate_tail(ChiSquareParticles(rng), 0.0, 0.0, np.inf, np.log(1e-13), rng)
    assert tail.log_probabilities[-1] < np.log(1e-13)
    assert_allclose(tail.log_probabilities, stats.chi2(10).logsf(tail.thresholds), atol=0.6)
