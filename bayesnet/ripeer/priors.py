"""riPEER's hyperparameters, all of them dimensionless."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Priors:
    """Both weights are log-normal, around a unit that `SpectralDesign.penalty_units` sets."""

    graph_median: float = 1.0
    graph_spread: float = 3.0  # the standard deviation of the logarithm
    ridge_median: float = 1.0
    ridge_spread: float = 3.0
    # Gaussian: as if noise_df residuals of noise_scale standard deviations of y were observed.
    noise_df: float = 0.1
    noise_scale: float = 0.03
    # Other families. A flat prior would be improper where a covariate separates the outcomes.
    covariate_sd: float = 10.0
    alpha_median: float = 5.0  # the negative binomial's variance is mean + mean² / alpha
    alpha_spread: float = 2.0

    def select_for_family(self, family_name: str) -> dict[str, float]:
        """Return the hyperparameters that apply to this family, by name."""
        family_prefixes = {"gaussian": ("noise",), "negative-binomial": ("covariate", "alpha")}
        prefixes = ("graph", "ridge", *family_prefixes.get(family_name, ("covariate",)))
        return {name: value for name, value in asdict(self).items() if name.startswith(prefixes)}
