"""Newton's method, against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from bayesnet.stats.optimize import backtrack_step, minimize_newton


def compute_hyperbola(point):
    """A convex loss on which undamped Newton steps diverge from any |point| above 1."""
    return np.sqrt(1 + point**2)


def compute_hyperbola_step(point):
    return -point * (1 + point**2), point**2 * np.sqrt(1 + point**2)


def minimize_hyperbola(start, **options):
    options = {"max_iterations": 50, "tolerance": 1e-12} | options
    return minimize_newton(compute_hyperbola, compute_hyperbola_step, np.array(start), **options)


def test_poisson_regression_matches_statsmodels_after_overflowing_step():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(80, 2)))
    y = rng.poisson(np.exp(x @ [7, 0.5, -0.3]))

    def compute_loss(coefficients):
        with np.errstate(over="ignore"):
            return float(np.sum(np.exp(x @ coefficients) - y * (x @ coefficients)))

    def compute_step(coefficients):
        mean = np.exp(x @ coefficients)
        score = x.T @ (y - mean)
        step = np.linalg.solve(x.T * mean @ x, score)
        return step, score @ step

    result = minimize_newton(
        compute_loss, compute_step, np.zeros(3), max_iterations=50, tolerance=1e-12
    )
    assert result.converged and result.loss == compute_loss(result.point)
    assert_allclose(result.point, sm.GLM(y, x, sm.families.Poisson()).fit().params, atol=1e-7)


def test_batched_problems_have_independent_step_sizes():
    starts = [0.5, 3.0, -40.0]
    separate = [minimize_hyperbola([start], max_iterations=1).point[0] for start in starts]
    assert_array_equal(minimize_hyperbola(starts, max_iterations=1).point, separate)
    assert separate[0] == -(0.5**3)
    assert_allclose(minimize_hyperbola(starts).point, 0, atol=1e-6)


def test_iteration_limit_is_reported():
    assert minimize_hyperbola([40.0]).converged
    assert not minimize_hyperbola([0.0, 40.0], max_iterations=1).converged


@pytest.mark.parametrize(("take_final_step", "expected"), [(False, 0.01), (True, -(0.01**3))])
def test_final_step_is_optional(take_final_step, expected):
    result = minimize_hyperbola([0.01], tolerance=1e-3, take_final_step=take_final_step)
    assert result.converged
    assert_allclose(result.point, [expected])


def test_problem_without_acceptable_step_keeps_its_point():
    start, step = np.ones(3), np.array([-8.0, 1.0, np.nan])
    point, loss = backtrack_step(np.square, start, step, np.ones(3), loss_tolerance=0)
    assert_array_equal(point, [-1, 1, 1])
    assert_array_equal(loss, 1)
    point, loss = backtrack_step(lambda _: np.nan, start, step, 2.0)
    assert point is start and loss == 2.0
