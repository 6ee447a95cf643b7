"""The Gaussian posterior of the random effects, in the model and notation of `likelihood`."""

import numpy as np

from bayesnet.array_types import Float64Array
from bayesnet.stats.mixed.likelihood import NestedLayout, compute_inverse_cholesky


class RandomEffectPosterior:
    """The posterior of each subject's intercept and slope, given fixed effects and variances.

    Args:
        layout: Grouping of the observations.
        residual: Outcomes minus fixed effects, shape (outcome_count, observation_count).
        noise: Relative measurement variances, in the shape of `residual`; 0 where missing.
        variances: Shape (outcome_count, COMPONENT_COUNT).

    Attributes:
        information: Z' C⁻¹ Z, shape (outcome_count, subject_count, 2, 2).
        score: Z' C⁻¹ residual, shape (outcome_count, subject_count, 2).
        family_mean: Posterior mean of each family's intercept, shape (outcome_count, family_count).
    """

    def __init__(
        self,
        layout: NestedLayout,
        residual: Float64Array,
        noise: Float64Array,
        variances: Float64Array,
    ) -> None:
        error, measurement, intercept, slope_on_intercept, slope, family = variances.T[..., None]
        z = np.column_stack([np.ones_like(layout.time), layout.time])
        weighted_z = ((noise > 0) / (error + measurement * noise))[:, :, None] * z
        subject_starts, family_starts = layout.subject_starts[:-1], layout.family_starts[:-1]
        self._family_indices = layout.family_indices
        self._gram = np.add.reduceat(weighted_z[..., None] * z[:, None], subject_starts, axis=1)
        self._products = np.add.reduceat(weighted_z * residual[..., None], subject_starts, axis=1)

        prior_factor = np.zeros((len(variances), 1, 2, 2))
        prior_factor[..., 0, 0] = intercept**0.5
        prior_factor[..., 1, 0] = slope_on_intercept * intercept**0.5
        prior_factor[..., 1, 1] = slope**0.5
        scaled_gram = prior_factor.mT @ self._gram @ prior_factor
        # Given the family's intercept, the posterior covariance is factor @ factor'.
        self._factor = prior_factor @ compute_inverse_cholesky(scaled_gram, 1.0).mT

        shrinkage = np.eye(2) - self._gram @ self._factor @ self._factor.mT
        self.information = shrinkage @ self._gram
        self.score = np.matvec(shrinkage, self._products)

        family_information = np.add.reduceat(self.information[..., 0, 0], family_starts, axis=1)
        family_score = np.add.reduceat(self.score[..., 0], family_starts, axis=1)
        self._family_variance = family / (1 + family * family_information)
        self.family_mean = self._family_variance * family_score

    def compute_mean(self) -> Float64Array:
        """Compute the posterior mean of each subject's intercept, with their family's, and slope.

        Returns:
            Shape (outcome_count, subject_count, 2).
        """
        return self._transform_noise(np.zeros(self.family_mean.shape), np.zeros(self.score.shape))

    def draw_effects(self, rng: np.random.Generator) -> Float64Array:
        """Draw the quantities of `compute_mean` jointly from their posterior."""
        family_noise = rng.standard_normal(self.family_mean.shape)
        return self._transform_noise(family_noise, rng.standard_normal(self.score.shape))

    def _transform_noise(
        self, family_noise: Float64Array, subject_noise: Float64Array
    ) -> Float64Array:
        """Map standard normal variables to the random effects."""
        family_effects = self.family_mean + np.sqrt(self._family_variance) * family_noise
        family_effects = family_effects[:, self._family_indices]
        products = self._products - self._gram[..., 0] * family_effects[..., None]
        effects = np.matvec(self._factor, np.matvec(self._factor.mT, products) + subject_noise)
        effects[..., 0] += family_effects
        return effects
