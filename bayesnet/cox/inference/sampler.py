"""NUTS on NetworkCox's density.

Where the data determine a feature's scale, tau can increase only as that feature's score
decreases, and NUTS mixes slowly along such a ridge. A short pilot run identifies those features,
and the main run uses coordinates that are sheared along the ridge. The shear has Jacobian 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesnet.array_types import Float64Array
from bayesnet.core import nuts
from bayesnet.core.sampling import Sampling
from bayesnet.cox.design import SplineDesign
from bayesnet.cox.inference.hazard import CoefficientDraws
from bayesnet.cox.inference.log_density import (
    DensityConstants,
    compute_coefficients,
    compute_sheared_log_density,
)
from bayesnet.cox.priors import Priors
from bayesnet.runtime.context import Run
from bayesnet.runtime.progress import Progress
from bayesnet.stats.survival.partial_likelihood import RiskSets

PILOT_SAMPLING = Sampling(chain_count=2, draw_count=60)
PILOT_SETTINGS: dict = {"tune": 120, "target_accept": 0.8}
MAIN_SETTINGS: dict = {"tune": 300, "target_accept": 0.9}


class NetworkPosterior(NamedTuple):
    """The result of sampling. Arrays start with the axes chains × draws."""

    coefficients: CoefficientDraws
    hyperparameters: dict[str, Float64Array]  # tau; and kappa, if there is a graph
    theta: Float64Array  # shapes × features, per standard deviation
    chains: nuts.NutsResult


class _Parameters(NamedTuple):
    """Draws on the standardized scale. Arrays start with the axes chains × draws."""

    tau: Float64Array
    kappa: Float64Array
    gamma: Float64Array
    log_scale_gradient: Float64Array  # of each log local scale, in its normal score
    theta: Float64Array


def sample_posterior(
    design: SplineDesign,
    priors: Priors,
    coefficient_labels: Sequence[str],
    sampling: Sampling,
    run: Run,
) -> NetworkPosterior:
    """Sample until the coefficients and the hyperparameters have converged.

    Args:
        design: The data.
        priors: The hyperparameters.
        coefficient_labels: Row labels of the convergence table: each feature at each stage, then
            each covariate.
        sampling: The numbers of chains, draws and rounds.
        run: The seed, checkpoint and progress output.
    """
    constants = DensityConstants.from_design(design, priors, np.float32)
    risk_sets = design.outcome.build_risk_sets()

    def sample_pilot(run: Run) -> xr.Dataset:
        model = _build_nutpie_model(constants, risk_sets, np.zeros(constants.parameter_count))
        quiet_run = replace(run, progress=Progress(quiet=True))
        return nuts.sample_round(model, PILOT_SAMPLING, quiet_run, 0, **PILOT_SETTINGS)[0]

    def get_monitored_draws(posterior: xr.Dataset) -> dict[str, Float64Array]:
        draws, hyperparameters = _unstandardize_parameters(
            _unpack_draws(posterior, design, priors), design
        )
        features = draws.features.reshape(*draws.features.shape[:2], -1)
        columns = np.concatenate([features, draws.covariates[..., 0]], axis=2)
        by_label = zip(coefficient_labels, np.moveaxis(columns, 2, 0), strict=True)
        return dict(by_label) | hyperparameters

    pilot = _unpack_draws(run.execute_step(sample_pilot), design, priors)
    shear = _estimate_shear(pilot, constants, design.outcome.event_count)
    model = _build_nutpie_model(constants, risk_sets, shear)
    chains = nuts.run_nuts(model, get_monitored_draws, sampling, run, **MAIN_SETTINGS)
    parameters = _unpack_draws(chains.posterior, design, priors)
    return NetworkPosterior(
        *_unstandardize_parameters(parameters, design), parameters.theta, chains
    )


def _estimate_shear(
    pilot: _Parameters, constants: DensityConstants, event_count: int
) -> Float64Array:
    """Return the change of each coordinate per unit of log tau, shape (parameter_count,).

    It is the smallest change of the raw scores that keeps the well-determined scales constant.
    """
    information = event_count * np.median((pilot.theta**2).sum(axis=2), axis=(0, 1))
    identity = np.eye(information.size)
    correlation_sqrt = constants.scale_correlation_sqrt if constants.spectrum.size else identity
    # The derivative of each log scale in each raw score.
    jacobian = pilot.log_scale_gradient.mean(axis=(0, 1))[:, None] * correlation_sqrt
    normal_matrix = jacobian.T * information @ jacobian + identity
    shear = np.zeros(constants.parameter_count)
    shear[2 : 2 + information.size] = -np.linalg.solve(normal_matrix, information @ jacobian)
    return shear


def _build_nutpie_model(
    constants: DensityConstants, risk_sets: RiskSets, shear: Float64Array
) -> Any:
    def draw_initial_point(seed: int) -> Float64Array:
        return np.random.default_rng(seed).uniform(-1, 1, constants.parameter_count)

    def pack_draw(sheared_point: Float64Array) -> Float64Array:
        point = sheared_point + shear * sheared_point[0]
        point[:2] += constants.log_prior_means
        theta, log_scale_gradient = compute_coefficients(point, constants)[:2]
        gamma = point[point.size - len(constants.x) :]
        return np.concatenate([np.exp(point[:2]), gamma, log_scale_gradient, theta.ravel()])

    arguments = shear, constants, risk_sets
    return nuts.compile_density(
        compute_sheared_log_density, arguments, draw_initial_point, pack_draw
    )


def _unpack_draws(posterior: xr.Dataset, design: SplineDesign, priors: Priors) -> _Parameters:
    offsets = np.cumsum([1, 1, len(design.x), len(design.z)])
    tau, kappa, gamma, gradient, theta = np.split(
        posterior["stored_values"].to_numpy(), offsets, axis=2
    )
    theta = theta.reshape(*theta.shape[:2], len(design.phi), -1)
    theta = theta * priors.rho ** np.arange(len(design.phi))[:, None]
    return _Parameters(tau[..., 0], kappa[..., 0], gamma, gradient, theta)


def _unstandardize_parameters(
    parameters: _Parameters, design: SplineDesign
) -> tuple[CoefficientDraws, dict[str, Float64Array]]:
    """Return the coefficients per unit at each stage, and the hyperparameters that are in use."""
    feature_sd = design.feature_sd[:, None]
    covariate_sd = design.covariate_sd[:, None]
    features = parameters.theta.swapaxes(2, 3) @ design.phi_at_knots.T / feature_sd
    covariates = parameters.gamma[..., : len(covariate_sd), None] / covariate_sd
    hyperparameters = {"tau": parameters.tau}
    if design.spectrum.size:
        hyperparameters["kappa"] = parameters.kappa
    return CoefficientDraws(features, covariates, design.basis), hyperparameters
