"""The choice of priors on held-out subjects."""

import pytest

import bayesnet as bn
from tests.support.nrss_studies import (
    build_strong_model,
)


def test_tuning_prefers_prior_that_retains_true_effects():
    tuning = build_strong_model().tune({"psi": [0, 9]}, seed=1, quiet=True)
    best, worst = (tuning.table.iloc[k] for k in (0, 1))
    assert tuning.priors["psi"] == 0 and best.test_gain > 3 * best.test_se > 0
    assert worst.loci == 0 and abs(worst.test_gain) < 1e-9
    with pytest.raises(bn.InputError, match="Did you mean 'psi'"):
        build_strong_model().tune({"psy": [0]}, quiet=True)
