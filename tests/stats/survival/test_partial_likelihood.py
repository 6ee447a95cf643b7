"""The partial likelihood against a hand calculation and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesnet.stats.survival.outcome import Outcome
from bayesnet.stats.survival.partial_likelihood import (
    compute_information,
    compute_log_partial_likelihood,
)
from tests.support.cox_studies import FEATURES, build_outcome, make_study


@pytest.mark.parametrize("efron", [True, False])
def test_ties_match_hand_calculation_in_any_order(efron):
    time, event = np.array([1.0, 1, 1, 2, 2, 3]), np.array([1, 1, 0, 1, 0, 1], bool)
    risk = np.array([2.0, 3, 5, 7, 11, 13])
    outcome = Outcome(time, event, 0 * time, np.zeros(6, int), np.ones(6), efron)
    second_total = 41 - (2 + 3) / 2 if efron else 41
    for order in (np.arange(6), np.array([4, 2, 5, 0, 3, 1])):
        value = compute_log_partial_likelihood(
            outcome.select_subjects(order).build_risk_sets(), np.log(risk[order])
        )[0]
        assert value == pytest.approx(np.log(2 / 41 * 3 / second_total * 7 / 31))


def test_information_matches_finite_differences_of_score():
    data = make_study(120, 0, delayed=True)
    risk_sets, z = build_outcome(data).build_risk_sets(), data[FEATURES].to_numpy().copy()
    eta = z @ np.linspace(-1, 1, 9)
    forward, backward = (
        [compute_log_partial_likelihood(risk_sets, eta + step * column)[1] @ z for column in z.T]
        for step in (1e-5, -1e-5)
    )
    actual = compute_information(
        risk_sets, eta, compute_log_partial_likelihood(risk_sets, eta)[1], z
    )
    assert_allclose(actual, np.subtract(backward, forward) / 2e-5, atol=1e-5)
