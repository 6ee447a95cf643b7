"""The cross-validation baselines against the equivalent `PenalizedCox` fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesnet as bn
from bayesnet.core.run import start_run
from bayesnet.cox.inference.penalized.baselines import fit_covariates_only
from tests.support.cox_studies import FEATURES, FULL_OPTIONS, make_study

DATA = make_study(300, 0, delayed=True)
TRAINING_MASK = np.arange(300) % 3 > 0
EQUIVALENT_OPTIONS = {
    # This strength is far above that at which the first feature enters.
    "covariates only": {"penalty": "lasso", "strength": 1e6},
    "ridge": {"penalty": "elastic-net", "alpha": 0},
}


@pytest.mark.parametrize("baseline", EQUIVALENT_OPTIONS)
@pytest.mark.parametrize("index", ["w", None])
@pytest.mark.parametrize("covariates", ["x", None])
def test_baseline_score_equals_that_of_penalized_cox(baseline, index, covariates):
    options = FULL_OPTIONS | {"index": index, "covariates": covariates, "features": FEATURES}
    score_baseline = bn.NetworkCox(DATA, **options).held_out().baselines[baseline]
    with start_run(1, workers=1) as run:
        scores = score_baseline(TRAINING_MASK, "survival", run)

    options |= EQUIVALENT_OPTIONS[baseline] | {"network": None, "trim": False, "bootstrap": 0}
    fit = bn.PenalizedCox(DATA[TRAINING_MASK], **options).fit(seed=1, workers=1, quiet=True)
    assert np.isnan(scores[TRAINING_MASK]).all()
    assert_allclose(scores[~TRAINING_MASK], fit.concordance(DATA[~TRAINING_MASK]), rtol=1e-12)


def test_covariates_only_fit_matches_unpenalized_cox_model():
    options = FULL_OPTIONS | {"index": None}
    with start_run(1, workers=1) as run:
        result = fit_covariates_only(bn.NetworkCox(DATA, **options)._design, run)

    options |= {"network": None, "covariates": None, "features": ["x"]}
    expected = bn.PenalizedCox(DATA, **options, strength=0, bootstrap=0).fit(quiet=True)
    assert result.converged and not result.coefficients.features.any()
    assert result.coefficients.covariates.item() == pytest.approx(
        expected.coefficients().estimate.x, rel=1e-5
    )
