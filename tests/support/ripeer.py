"""Access to riPEER's engine for tests of its parts."""

import bayesnet as bn
from bayesnet.ripeer.inference.engine import build_mode_finder
from bayesnet.ripeer.simulate import COVARIATES


def make_model(study, **options):
    """Construct the model of a simulated study, by default with all its covariates."""
    defaults = {"data": study.data, "network": study.network, "covariates": COVARIATES}
    return bn.RiPEER(outcome="y", **defaults | options)


def make_mode_finder(study, **options):
    """Return the `ModeFinder` that a fit of `make_model(study, **options)` would use."""
    model = make_model(study, **options)
    return build_mode_finder(model._build_regression_data(), model._settings, model.resolved_priors)
