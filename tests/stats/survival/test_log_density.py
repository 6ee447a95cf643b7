"""The pointwise log density against its definition."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate

from bayesnet.stats.survival.log_density import compute_log_densities
from tests.support.cox_studies import build_outcome, make_study

DATA = make_study(200, 4, delayed=True)
OUTCOME, INDEX, ETA = build_outcome(DATA), DATA.w.to_numpy(), DATA.z004.to_numpy()[None] * -0.7


def compute_log_density(subject, times, event, training_outcome):
    """Return the log density of one subject's outcome, if it had been at each of `times`."""
    rows = np.full(times.size, subject)
    outcome = replace(OUTCOME.select_subjects(rows), time=times, event=np.full(times.size, event))
    return compute_log_densities(
        training_outcome, INDEX, ETA, (outcome, INDEX[rows], ETA[:, rows])
    )[0]


def test_density_integrates_to_one():
    times = DATA.entry[7] + np.linspace(1e-9, 12, 60_001)
    density = np.exp(compute_log_density(7, times, True, OUTCOME))
    survival = np.exp(compute_log_density(7, times[-1:], False, OUTCOME))
    assert integrate.trapezoid(density, times) + survival == pytest.approx(1, abs=1e-3)


def test_training_density_leaves_the_subject_out():
    actual = compute_log_densities(OUTCOME, INDEX, ETA)[0]
    for subject in range(5):
        others = OUTCOME.scale_weights(np.arange(200) != subject)
        time, event = OUTCOME.time[[subject]], OUTCOME.event[subject]
        expected = compute_log_density(subject, time, event, others)
        assert actual[subject] == pytest.approx(expected.item())
