"""GLM families: the distribution of an outcome `y`, given the linear predictor `eta`.

The dispersion is the Gaussian's sigma or the negative binomial's alpha; other families ignore it.
`bayesnet.core.pymc_setup.add_likelihood` defines the same distributions in PyMC.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln

from bayesnet.array_types import Float64Array

MAX_POISSON_MEAN = 1e15  # NumPy's sampler rejects means near the range of int64
MIN_SATURATED_MEAN = 1e-12  # replaces a count of 0, whose logarithm is infinite


@dataclass(frozen=True)
class Link:
    """A link function. The functions apply elementwise.

    Attributes:
        name: The conventional name of the link.
        compute_eta: Maps the mean to `eta`.
        compute_mean: Maps `eta` to the mean.
        compute_mean_derivative: Maps the mean to its derivative with respect to `eta`.
    """

    name: Literal["identity", "logit", "log"]
    compute_eta: Callable[[Any], Float64Array]
    compute_mean: Callable[[Any], Float64Array]
    compute_mean_derivative: Callable[[Any], Float64Array]


@dataclass(frozen=True)
class Family:
    """A distribution and its link. The functions apply elementwise, and broadcast.

    Attributes:
        link: Relates the mean to `eta`.
        dispersion_name: The name of the dispersion parameter, or None if the family has none.
        effect_label: The quantity that a coefficient changes, for reports.
        compute_variance: Maps (mean, dispersion) to the variance of `y`.
        compute_log_likelihood: Maps (y, eta, dispersion) to the log density.
        compute_derivatives: Maps (y, eta, dispersion) to the log density's first derivative and
            negative second derivative with respect to `eta`.
        draw_outcome: Maps (rng, mean, dispersion) to a random `y`.
    """

    link: Link
    dispersion_name: str | None
    effect_label: str
    compute_variance: Callable[[Float64Array, Any], Float64Array]
    compute_log_likelihood: Callable[[Float64Array, Float64Array, Any], Float64Array]
    compute_derivatives: Callable[
        [Float64Array, Float64Array, Any], tuple[Float64Array, Float64Array]
    ]
    draw_outcome: Callable[[np.random.Generator, Float64Array, Any], NDArray]

    def compute_mean(self, eta: Any) -> Float64Array:
        """Apply the inverse link function to `eta`."""
        return self.link.compute_mean(eta)

    def compute_deviance(self, y: Float64Array, eta: Float64Array, dispersion: Any) -> Float64Array:
        """Compute the unit deviance of each value of `y`, given `eta` and `dispersion`.

        It is twice the log-likelihood ratio of the saturated model to the fitted one.
        """
        saturated: Float64Array | float = 0.0  # the log-likelihood for a binary outcome
        if self.link.name != "logit":
            mean = y.clip(MIN_SATURATED_MEAN) if self.link.name == "log" else y
            saturated = self.compute_log_likelihood(y, self.link.compute_eta(mean), dispersion)
        return 2 * (saturated - self.compute_log_likelihood(y, eta, dispersion))


def _compute_gaussian_log_density(y: Float64Array, eta: Float64Array, sigma: Any) -> Float64Array:
    return -0.5 * ((y - eta) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))


def _compute_negative_binomial_log_density(
    y: Float64Array, eta: Float64Array, alpha: Any
) -> Float64Array:
    log_odds = eta - np.log(alpha)
    log_coefficient = gammaln(y + alpha) - gammaln(alpha) - gammaln(y + 1)
    return log_coefficient + y * log_odds - (y + alpha) * np.logaddexp(0, log_odds)


def _compute_logistic_derivatives(
    y: Float64Array, trial_count: Any, log_odds: Float64Array
) -> tuple[Float64Array, Float64Array]:
    expected = trial_count * expit(log_odds)
    return y - expected, expected * expit(-log_odds)


def _draw_poisson(rng: np.random.Generator, mean: Float64Array) -> NDArray:
    return rng.poisson(np.minimum(mean, MAX_POISSON_MEAN))


IDENTITY_LINK = Link("identity", np.positive, np.positive, np.ones_like)
LOGIT_LINK = Link(
    "logit", lambda mean: np.log(mean / (1 - mean)), expit, lambda mean: mean * (1 - mean)
)
LOG_LINK = Link("log", np.log, np.exp, lambda mean: mean)

FAMILIES = {
    "gaussian": Family(
        link=IDENTITY_LINK,
        dispersion_name="sigma",
        effect_label="the mean",
        compute_variance=lambda mean, sigma: np.ones_like(mean) * sigma**2,
        compute_log_likelihood=_compute_gaussian_log_density,
        compute_derivatives=lambda y, eta, sigma: (
            (y - eta) / sigma**2,
            np.full_like(eta, sigma**-2),
        ),
        draw_outcome=lambda rng, mean, sigma: rng.normal(mean, sigma),
    ),
    "binomial": Family(
        link=LOGIT_LINK,
        dispersion_name=None,
        effect_label="the log odds",
        compute_variance=lambda mean, _: mean * (1 - mean),
        compute_log_likelihood=lambda y, eta, _: y * eta - np.logaddexp(0, eta),
        compute_derivatives=lambda y, eta, _: _compute_logistic_derivatives(y, 1, eta),
        draw_outcome=lambda rng, mean, _: rng.binomial(1, mean),
    ),
    "poisson": Family(
        link=LOG_LINK,
        dispersion_name=None,
        effect_label="the log mean",
        compute_variance=lambda mean, _: mean,
        compute_log_likelihood=lambda y, eta, _: y * eta - np.exp(eta) - gammaln(y + 1),
        compute_derivatives=lambda y, eta, _: (y - np.exp(eta), np.exp(eta)),
        draw_outcome=lambda rng, mean, _: _draw_poisson(rng, mean),
    ),
    "negative-binomial": Family(
        link=LOG_LINK,
        dispersion_name="alpha",
        effect_label="the log mean",
        compute_variance=lambda mean, alpha: mean * (1 + mean / alpha),
        compute_log_likelihood=_compute_negative_binomial_log_density,
        compute_derivatives=lambda y, eta, alpha: _compute_logistic_derivatives(
            y, y + alpha, eta - np.log(alpha)
        ),
        draw_outcome=lambda rng, mean, alpha: _draw_poisson(rng, rng.gamma(alpha, mean / alpha)),
    ),
}
