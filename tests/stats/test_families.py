"""GLM families, against SciPy, statsmodels and their PyMC likelihoods."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from bayesnet.core.pymc_setup import add_likelihood, pm
from bayesnet.stats.families import FAMILIES

DISPERSION = 1.7
ETA = np.linspace(-1.5, 2, 40)
DISTRIBUTIONS = {
    "gaussian": lambda mean: stats.norm(mean, DISPERSION),
    "binomial": stats.bernoulli,
    "poisson": stats.poisson,
    "negative-binomial": lambda mean: stats.nbinom(DISPERSION, DISPERSION / (DISPERSION + mean)),
}
STATSMODELS_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "negative-binomial": sm.families.NegativeBinomial(alpha=1 / DISPERSION),
}


def draw_outcome(family):
    return family.draw_outcome(
        np.random.default_rng(0), family.compute_mean(ETA), DISPERSION
    ).astype(float)


@pytest.mark.parametrize("name", FAMILIES)
def test_log_likelihood_and_variance_match_scipy(name):
    family = FAMILIES[name]
    y, mean = draw_outcome(family), family.compute_mean(ETA)
    distribution = DISTRIBUTIONS[name](mean)
    expected = distribution.logpdf(y) if name == "gaussian" else distribution.logpmf(y)
    assert_allclose(family.compute_log_likelihood(y, ETA, DISPERSION), expected)
    assert_allclose(family.compute_variance(mean, DISPERSION), distribution.var())


@pytest.mark.parametrize("name", FAMILIES)
def test_link_and_deviance_match_statsmodels(name):
    family, reference = FAMILIES[name], STATSMODELS_FAMILIES[name]
    y, mean = draw_outcome(family), reference.link.inverse(ETA)
    assert_allclose(family.compute_mean(ETA), mean)
    assert_allclose(family.link.compute_eta(mean), ETA)
    assert_allclose(family.link.compute_mean_derivative(mean), reference.link.inverse_deriv(ETA))
    expected = reference.resid_dev(y, mean, scale=DISPERSION**2 if name == "gaussian" else 1) ** 2
    assert_allclose(family.compute_deviance(y, ETA, DISPERSION), expected, atol=1e-9)


@pytest.mark.parametrize("name", FAMILIES)
def test_pymc_likelihood_matches_log_likelihood(name):
    family = FAMILIES[name]
    y = draw_outcome(family)
    with pm.Model():
        variable = add_likelihood("y", name, ETA, DISPERSION, observed=y)
    actual = pm.logp(variable, y).eval(mode="FAST_COMPILE")
    assert_allclose(actual, family.compute_log_likelihood(y, ETA, DISPERSION), rtol=1e-6)


def test_unknown_family_has_no_pymc_likelihood():
    with pytest.raises(ValueError, match="family='gamma'"):
        add_likelihood("y", "gamma", ETA, None, observed=ETA)
