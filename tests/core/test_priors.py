"""The domains of hyperparameters."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import bayesnet as bn
from bayesnet.core.priors import LOG_SCALE, Domain, resolve_priors, scale_prior
from tests.support.blnr_studies import make_unbalanced_study


@dataclass(frozen=True)
class Priors:
    scale: float = 2.0
    degrees_of_freedom: Annotated[float, Domain(lower_bound=1)] = 3.0
    log_rate: Annotated[float, LOG_SCALE] = 0.0


def test_resolve_priors_applies_changes_within_their_domains():
    changes = {"degrees_of_freedom": 1.01, "log_rate": -4}
    assert resolve_priors(Priors(), changes) == Priors(2.0, 1.01, -4.0)
    assert resolve_priors(Priors(), None) == Priors()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": 0}, "scale must be a positive number; got 0"),
        ({"scale": "2"}, "scale must be a positive number"),
        ({"degrees_of_freedom": 1}, "degrees_of_freedom must be above 1; got 1"),
        ({"log_rate": np.nan}, "log_rate must be a number"),
        ({"log_rate": -np.inf}, "log_rate must be a number"),
        ({"scael": 1}, "Did you mean 'scale'"),
    ],
)
def test_resolve_priors_rejects_invalid_changes(changes, message):
    with pytest.raises(bn.InputError, match=message):
        resolve_priors(Priors(), changes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("scale", [0.5, 8]), ("degrees_of_freedom", [1.5, 9]), ("log_rate", np.log([0.25, 4]))],
)
def test_scale_prior_scales_distance_to_bound(name, expected):
    assert [scale_prior(Priors(), name, factor) for factor in (0.25, 4)] == pytest.approx(expected)


def test_scale_prior_rejects_factor_that_rounds_to_bound():
    with pytest.raises(bn.InputError, match="must be above 1; got 1.0"):
        scale_prior(Priors(), "degrees_of_freedom", 1e-30)


def test_prior_sensitivity_reports_fitted_wishart_df(monkeypatch):
    connectomes, table, blocks = make_unbalanced_study()
    model = bn.BLNR(connectomes, table, exposure="snp", time="time", blocks=blocks)
    fitted_values, run_fit = [], bn.BLNR._fit

    def record_prior(self, *arguments):
        fit = run_fit(self, *arguments)
        fitted_values.append(fit.metadata["priors"]["wishart_df"])
        return fit

    monkeypatch.setattr(bn.BLNR, "_fit", record_prior)
    result = model.prior_sensitivity("wishart_df", factor=10, method="map", seed=1, quiet=True)
    assert fitted_values == pytest.approx([3, 1.2, 21])
    assert result["value"].tolist() == fitted_values[1:]
