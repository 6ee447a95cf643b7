"""Helpers for the comparisons of NRSS's engine with its PyMC spec."""

import numpy as np
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from bayesnet.core.run import start_run
from bayesnet.nrss.inference.parameters import build_parameters
from bayesnet.nrss.inference.selection.forward import run_selection
from bayesnet.nrss.schema import build_mode_group
from tests.support.effect_patterns import draw_pattern


def compile_spec_log_density(model, fit):
    """Return a function that evaluates the spec's log density at a one-draw posterior."""
    spec = remove_value_transforms(model.to_pymc(fit))
    logp = spec.compile_logp()
    is_nonconstant = fit.idata["constant_data"]["noise_scale"].values > 0

    def compute_log_density(posterior):
        point = xr.Dataset(posterior.data_vars).isel(chain=0, draw=0, edge=is_nonconstant)
        return float(logp({rv.name: point[rv.name].values for rv in spec.free_RVs}))

    return compute_log_density


def inject_hub_and_block(study):
    """Return subjects × edges effects of 8 standard errors: a positive hub, a negative block."""
    dosages = study.genotypes.to_numpy()[:, [50, 250]]
    rng = np.random.default_rng(0)
    x = (dosages - dosages.mean(axis=0)) / dosages.std(axis=0) / np.sqrt(len(dosages))
    patterns = [draw_pattern("hub", 24, rng), -draw_pattern("block", 24, rng)]
    return 8 * x @ patterns * study.connectomes.edges.std(axis=0)


def run_engine(model):
    """Return the engine's arrays, their order, its settings and the mode at seed 1."""
    edge_data, order = model._build_edge_data()
    with start_run(1) as run:
        config = model._build_config(edge_data, run)
        return edge_data, order, config, run_selection(edge_data, config, run).estimate


def build_spec_point(model, edge_data, order, estimate):
    """Return `estimate` as the one-draw posterior for `compile_spec_log_density`."""
    return build_mode_group(build_parameters(model.cohort, edge_data, order, estimate))
