"""The posterior for a binary or count outcome, by NUTS on the PyMC spec."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesnet.array_types import Float64Array
from bayesnet.core import nuts
from bayesnet.core.sampling import Sampling
from bayesnet.ripeer.design import FixedPenalties
from bayesnet.ripeer.inference.draws import PosteriorDraws
from bayesnet.ripeer.inference.mode_finder import ModeFinder
from bayesnet.runtime.context import Run

if TYPE_CHECKING:
    import pymc as pm

NUTS_SETTINGS: dict[str, Any] = {"tune": 600, "target_accept": 0.95}


def build_spec(finder: ModeFinder, fixed: FixedPenalties, coords: dict[str, list]) -> "pm.Model":
    """Build the PyMC model, with each entry of theta centered as far as the data determine it.

    Too little centering is safer than too much, so the data's fraction of the posterior precision
    is squared.

    Args:
        finder: The design, family and priors.
        fixed: The weights that are not estimated.
        coords: The labels of the dimensions `person`, `covariate` and `feature`.
    """
    from bayesnet.ripeer import spec  # imports PyMC

    posterior = finder.approximate_posterior(finder.estimate_penalties(fixed))
    start = finder.design.x.shape[1]
    precision = np.square(posterior.cholesky_factor[start:, start:]).sum(axis=0)
    centering = np.clip(1 - posterior.prior_precision[start:] / precision, 0, 1) ** 2
    return spec.build(finder.design, fixed, finder.family_name, finder.priors, coords, centering)


def sample_by_nuts(
    finder: ModeFinder, fixed: FixedPenalties, coords: dict[str, list], sampling: Sampling, run: Run
) -> PosteriorDraws:
    """Sample the model of `build_spec` until it converges or reaches the limit on rounds.

    Args:
        finder: The design, family and priors.
        fixed: The weights that are not estimated.
        coords: The labels of the dimensions `person`, `covariate` and `feature`.
        sampling: The numbers of chains, draws and rounds.
        run: Supplies the random streams, the progress output and the checkpoint.
    """
    import nutpie

    run.progress.log_message("Compiling the model")
    compiled = nutpie.compile_pymc_model(build_spec(finder, fixed, coords))
    chains = nuts.run_nuts(
        compiled, partial(_select_monitored, coords), sampling, run, **NUTS_SETTINGS
    )
    posterior = chains.posterior
    shape = posterior["b"].shape[:2]
    estimated = {name: posterior[f"lambda_{name}"].to_numpy() for name in fixed.estimated_names}
    graph, ridge = fixed.complete_weights(estimated)
    return PosteriorDraws(
        graph=np.full(shape, graph),
        ridge=np.full(shape, ridge),
        dispersion=np.full(shape, posterior.get("alpha", np.nan)),
        coefficients=_stack_coefficients(posterior),
        chains=chains,
    )


def _stack_coefficients(posterior: xr.Dataset) -> Float64Array:
    return np.concatenate([posterior["beta"], posterior["b"]], axis=2)


def _select_monitored(coords: dict[str, list], posterior: xr.Dataset) -> dict[str, Float64Array]:
    """Return the draws whose convergence is checked, each of shape (chain_count, draw_count)."""
    names = [*coords["covariate"], *coords["feature"]]
    monitored = dict(zip(names, np.moveaxis(_stack_coefficients(posterior), 2, 0), strict=True))
    for name in ("lambda_graph", "lambda_ridge", "alpha"):
        if name in posterior:
            monitored[name] = posterior[name].to_numpy()
    return monitored
