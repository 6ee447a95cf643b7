"""Calibration against SciPy's Kaplan-Meier estimate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesnet.stats.survival.metrics import compute_calibration
from bayesnet.stats.survival.outcome import Outcome
from tests.support.cox_studies import make_study

DATA = make_study(200, 0)
TIME, EVENT = DATA.time.to_numpy(), DATA.event.to_numpy()
OUTCOME = Outcome(TIME, EVENT, np.zeros(200), np.zeros(200, np.intp), np.ones(200), True)


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
@pytest.mark.parametrize("interval_probability", [0.5, 0.95])
def test_calibration_matches_kaplan_meier(interval_probability):
    table = compute_calibration(OUTCOME, np.full(200, 0.3), 4.0, 1, interval_probability)
    survival = stats.ecdf(stats.CensoredData.right_censored(TIME, ~EVENT)).sf
    interval = survival.confidence_interval(interval_probability, method="log-log")
    expected = [1 - curve.evaluate(4.0) for curve in (survival, interval.high, interval.low)]
    assert_allclose(table.loc[1, ["observed", "lower", "upper"]], expected)


def test_calibration_is_missing_beyond_the_follow_up():
    outcome = OUTCOME.select_subjects(~EVENT)
    table = compute_calibration(outcome, np.full(outcome.time.size, 0.3), TIME.max() + 1, 1, 0.95)
    assert table[["observed", "lower", "upper"]].isna().all(axis=None)
