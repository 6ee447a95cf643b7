"""The hyperparameters of BLNR."""

from dataclasses import dataclass
from typing import Annotated

from bayesnet.core.priors import Domain


@dataclass(frozen=True)
class Priors:
    """Hyperparameters. The defaults assume standardized exposure, time, covariates and block means.

    Attributes:
        slab_sd: Prior SD of an included effect.
        nuisance_sd: Prior SD of the intercept and of each covariate's coefficient.
        inclusion_odds: Prior odds of each inclusion indicator.
        wishart_scale: Scale of the inverse Wishart prior on the random effects' covariance.
        wishart_df: Degrees of freedom of that prior.
        variance_shape: Shape of the inverse gamma priors on the scan and edge variances.
        variance_rate: Rate of those priors.
        concentration: The concentration of the Dirichlet prior on the block proportions.
    """

    slab_sd: float = 0.5
    nuisance_sd: float = 10.0
    inclusion_odds: float = 1.0
    wishart_scale: float = 0.1
    wishart_df: Annotated[float, Domain(lower_bound=1)] = 3.0
    variance_shape: float = 0.01
    variance_rate: float = 0.01
    concentration: float = 1.0


PUBLISHED_PRIORS = Priors(slab_sd=10**0.5, nuisance_sd=10**0.5, wishart_scale=1.0)
