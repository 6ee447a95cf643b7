"""Draws from the spec's prior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bayesnet.cli.main import main
from bayesnet.nrss import prior_draws
from bayesnet.nrss.priors import Priors


@pytest.mark.slow
def test_spec_reproduces_proposition_1(tmp_path):
    assert main(["prior", "--out", str(tmp_path), "--seed", "1"]) == 0
    table = pd.read_csv(tmp_path / "prior_correlations.csv")
    assert len(table) == 7 and (tmp_path / "prior.png").exists()
    assert_allclose(table.simulated, table.exact, atol=4 / 20_000**0.5)


def test_log_rates_of_linked_nodes_follow_spec_potential():
    priors = Priors(1, 1, 0, nu=0.5, tau=3, eta=0.5)
    differences = np.diff(
        prior_draws.draw_log_rates(priors, ~np.eye(2, dtype=bool), 4000, np.random.default_rng(0))
    )
    x = np.linspace(-8, 8, 4001)
    density = stats.norm(0, 1).pdf(x) * (1 + x**2 / (2 * 0.5 * 0.5)) ** -3.0
    assert np.abs(differences).mean() == pytest.approx(
        integrate.trapezoid(np.abs(x) * density) / integrate.trapezoid(density), rel=0.07
    )


@pytest.mark.slow
def test_simulate_prior_uses_resolved_priors(model):
    u = model.simulate_prior(4000, seed=1)
    priors = model.resolved_priors
    expected = -2.5 * np.euler_gamma - np.log(priors.lambda_h * priors.lambda_f**0.5) - priors.psi
    assert u.shape == (4000, 24) and np.log(np.abs(u)).mean() == pytest.approx(expected, abs=0.05)
