"""NetworkCox's hyperparameters. Effects are log hazard ratios per standard deviation."""

from dataclasses import dataclass
from typing import Self

EXPECTED_EFFECT_COUNT = 3
MAX_EFFECT_FRACTION = 0.1


@dataclass(frozen=True)
class Priors:
    """The hyperparameters, named as in the model card.

    Attributes:
        tau_median: The prior median of the horseshoe's global scale.
        tau_spread: The prior standard deviation of its logarithm.
        slab_sd: The slab scale of the regularized horseshoe.
        rho: The ratio of the prior scales of successively rougher shapes of a curve.
        kappa_median: The prior median of the graph's smoothing strength on the coefficients.
        kappa_spread: The prior standard deviation of its logarithm.
        scale_kappa: The graph's smoothing strength on the horseshoe's local scales.
        covariate_sd: The prior standard deviation of a covariate's coefficient.
    """

    tau_median: float
    tau_spread: float = 0.75
    slab_sd: float = 1.5
    rho: float = 0.45
    kappa_median: float = 2.7
    kappa_spread: float = 3.0
    scale_kappa: float = 20.0
    covariate_sd: float = 2.5

    @classmethod
    def from_counts(cls, feature_count: int, event_count: int) -> Self:
        """Return the default priors for `feature_count` features and `event_count` events.

        Following Piironen and Vehtari (2017), `tau_median` is the expected fraction of nonzero
        effects times the standard error of an effect.
        """
        effect_fraction = min(EXPECTED_EFFECT_COUNT / feature_count, MAX_EFFECT_FRACTION)
        return cls(tau_median=effect_fraction / event_count**0.5)
