"""The scan's test statistics: a residual reduced to features that predictors multiply."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayesnet.array_types import Float32Array, Float64Array
from bayesnet.genetics.operator import GenotypeBlock
from bayesnet.nrss.design import EdgeData
from bayesnet.nrss.inference.scan.channel_statistics import compute_channel_statistics
from bayesnet.nrss.inference.scan.channels import ALL_CHANNELS, UNWHITENED_SUM, FeatureLayout
from bayesnet.nrss.inference.scan.fixed_patterns import FixedPatterns
from bayesnet.runtime.memmap import make_row_batches
from bayesnet.runtime.threads import map_in_threads
from bayesnet.stats.graphs import get_edge_endpoints
from bayesnet.stats.linalg import multiply_in_threads
from bayesnet.stats.projection import compute_ols_residual, residualize_in_place
from bayesnet.stats.robust import WINSORIZING_LIMIT
from bayesnet.stats.spectrum import Spectrum, is_tall

MAX_COMPONENT_COUNT = 40  # further components add little to the unwhitened sum of squares
MIN_RETAINED_VARIANCE = 0.25  # of a standardized edge, in its weight
MAX_FACTOR_SUM_COUNT = 20
MIN_DEGREES_OF_FREEDOM_PER_FACTOR = 5
# A robust variance for every edge doubles the product, so a genome gets a model of the variances.
MAX_PREDICTORS_FOR_EDGE_VARIANCES = 64


def count_effective_carriers(x: Float32Array | Float64Array) -> Float64Array:
    """Return the number of subjects who carry each unit-norm row's variation.

    It is the reciprocal of the sum of x⁴, and NaN for a row of zeros.
    """
    squares = x * x
    fourth_moments = np.einsum("pi,pi->p", squares, squares).astype(np.float64)
    return np.divide(1, fourth_moments, out=np.full(len(x), np.nan), where=fourth_moments > 0)


@dataclass(frozen=True)
class ScanFeatures:
    """The two matrices that a predictor and its square multiply; see `FeatureLayout`.

    This is NRSS's `AssociationTest`.
    """

    linear: Float32Array  # subjects × features
    quadratic: Float32Array  # subjects × variance features
    layout: FeatureLayout
    null_edge_sd: Float32Array  # of each whitened edge's product with a unit-norm predictor

    @property
    def pattern_columns(self) -> slice:
        """The columns of `linear` between the covariates and the edges."""
        return slice(
            self.layout.covariate_count, self.linear.shape[1] - self.layout.variance_slopes.shape[1]
        )

    @property
    def whitened_edges(self) -> Float32Array:
        """The last columns of `linear`, shape (subject_count, edge_count)."""
        return self.linear[:, self.pattern_columns.stop :]

    def score_block(self, block: GenotypeBlock) -> dict[str, NDArray]:
        """Return each variant's channel statistics and its effective number of carriers."""
        linear = block.multiply_matrix(self.linear)
        quadratic = block.multiply_squared(self.quadratic)
        return {
            "channels": compute_channel_statistics(linear, quadratic, self.layout, ALL_CHANNELS),
            "carriers": count_effective_carriers(block.x),
        }

    def score_null_block(self, x: Float32Array) -> Float32Array:
        """Return the channel statistics of permuted predictors."""
        return self.compute_statistics(x)

    def compute_statistics(self, x: Float32Array) -> Float32Array:
        """Return predictors × channels, for `x` of shape (predictor_count, subject_count)."""
        linear = x @ self.linear  # the floor on the scan's cost
        return compute_channel_statistics(linear, x * x @ self.quadratic, self.layout, ALL_CHANNELS)

    def multiply_for_channel(
        self, x: Float32Array, channel: int
    ) -> tuple[Float32Array, Float32Array]:
        """Multiply `x` and its square by the leading columns that `channel` needs."""
        if channel >= UNWHITENED_SUM:
            return x @ self.linear, x * x @ self.quadratic
        columns = self.pattern_columns
        variance_count = 1 + columns.stop - columns.start
        return x @ self.linear[:, : columns.stop], x * x @ self.quadratic[:, :variance_count]


@dataclass(frozen=True)
class WhitenedResidual:
    """The features of a residual, and the linear map that produced them."""

    features: ScanFeatures
    edge_sd: Float64Array  # infinite for a constant edge
    edge_weights: Float32Array  # applied after whitening
    components: Float32Array  # subjects × the left singular vectors above the median
    eigenvalues: Float64Array  # their squared singular values
    whitened_eigenvalues: Float64Array
    patterns: FixedPatterns
    pattern_scales: Float32Array  # the reciprocal root mean square of each pattern column

    @classmethod
    def from_residual(cls, edge_data: EdgeData, residual: Float64Array) -> Self:
        """Standardize and winsorize `residual`, and shrink its singular values.

        Those of factors become the median, and none exceeds its expectation under independent
        noise. Unlike projecting factors out, this retains a predictor that is a factor itself.
        """
        values, edge_sd = _standardize_edges(edge_data, residual)
        degrees_of_freedom = edge_data.degrees_of_freedom
        spectrum = Spectrum.from_residual(values, min(degrees_of_freedom, edge_data.edge_count))
        components = spectrum.compute_left_vectors()
        shape = (degrees_of_freedom, edge_data.edge_count)
        targets = np.minimum(spectrum.values, spectrum.compute_noise_values(*shape))
        factor_count = spectrum.count_factors(*shape)
        targets[:factor_count] = spectrum.median
        leading = components[:, :MAX_COMPONENT_COUNT]
        factor_count = min(
            factor_count, leading.shape[1], degrees_of_freedom // MIN_DEGREES_OF_FREEDOM_PER_FACTOR
        )
        patterns, pattern_scores, pattern_scales = _score_patterns(
            edge_data, values, leading, factor_count
        )
        edge_weights = _whiten_edges(edge_data, values, spectrum, components, targets)
        variances, variance_slopes, effect_variances = _build_variance_features(edge_data, values)

        clipped_variances = (spectrum.values - targets)[: leading.shape[1]] / len(values)
        null_edge_sd = np.sqrt(np.einsum("ie,ie->e", values, values) / degrees_of_freedom)
        layout = FeatureLayout(
            node_count=edge_data.node_count,
            covariate_count=edge_data.predictors.basis.shape[1],
            factor_count=min(factor_count, MAX_FACTOR_SUM_COUNT),
            block_pair_count=pattern_scores.shape[1] - leading.shape[1] - edge_data.node_count - 1,
            effect_variances=effect_variances,
            node_sum_weight=float(np.sum(null_edge_sd**4) / edge_data.node_count) ** 0.5,
            clipped_variances=clipped_variances.astype(np.float32),
            variance_slopes=variance_slopes,
        )
        features = ScanFeatures(
            _stack_columns(edge_data.predictors.basis, pattern_scores, values),
            _stack_columns(np.ones((len(values), 1)), pattern_scores**2, variances),
            layout,
            null_edge_sd,
        )
        return cls(
            features,
            edge_sd,
            edge_weights,
            components,
            spectrum.values,
            targets,
            patterns,
            pattern_scales,
        )

    def compute_statistics_with_effects(
        self, x: Float32Array, carriers: Float64Array, effects: Float64Array
    ) -> Float32Array:
        """Score each predictor as if its fitted effect had been left in the residual.

        The effect passes through the residual's whitening, which is a first-order approximation to
        whitening the residual again for each predictor.

        Args:
            x: Unit-norm predictors, shape (predictor_count, subject_count).
            carriers: Their `count_effective_carriers`.
            effects: Each one's product with its subtracted effect, in the residual's units, shape
                (predictor_count, edge_count).

        Returns:
            The statistics, shape (predictor_count, channel_count).
        """
        features = self.features
        subject_count = x.shape[1]
        added = (effects / np.sqrt(self.edge_sd**2 + effects**2 / subject_count)).astype(np.float32)
        shrinkage = (1 - np.sqrt(self.whitened_eigenvalues / self.eigenvalues)).astype(np.float32)
        edges = features.whitened_edges
        inverse_roots = self.whitened_eigenvalues.astype(np.float32) ** -0.5
        # The products of each effect with the right singular vectors.
        projections = added / self.edge_weights @ edges.T @ self.components * inverse_roots
        removed = (projections * shrinkage * inverse_roots) @ self.components.T @ edges
        count = features.layout.clipped_variances.size
        singular_values = np.sqrt(self.eigenvalues[:count])
        patterns = np.hstack(
            [projections[:, :count] / singular_values, self.patterns.score_rows(added)]
        )
        # Whitening estimated from the sample also shrinks the predictor's direction of subjects.
        retained = 1 - (x @ self.components) ** 2 @ shrinkage

        linear = x @ features.linear
        quadratic = x * x @ features.quadratic
        pattern_scores = linear[:, features.pattern_columns]
        # The effect would also raise each pattern's variance, most of all among the carriers.
        patterns *= self.pattern_scales
        inflation = patterns**2 / subject_count
        pattern_scores[:] = (pattern_scores + patterns) / np.sqrt(1 + inflation)
        kurtosis = np.nan_to_num(subject_count / carriers[:, None]).astype(np.float32)
        variances = quadratic[:, 1 : 1 + patterns.shape[1]]
        variances[:] = (variances + kurtosis * inflation) / (1 + inflation)
        edge_scores = linear[:, features.pattern_columns.stop :]
        edge_scores += retained[:, None] * (added * self.edge_weights - removed)
        # No projection on a subject direction can exceed the largest whitened singular value.
        squared_norms = np.sum((edge_scores / self.edge_weights) ** 2, axis=1, keepdims=True)
        edge_scores /= np.sqrt(squared_norms / self.whitened_eigenvalues.max(initial=1e-30)).clip(1)
        return compute_channel_statistics(linear, quadratic, features.layout, ALL_CHANNELS)


def _standardize_edges(
    edge_data: EdgeData, residual: Float64Array
) -> tuple[Float32Array, Float64Array]:
    """Return the winsorized residual, with row norms capped at their median, and the edge SDs."""
    edge_sd = np.sqrt(np.einsum("ie,ie->e", residual, residual))
    edge_sd[edge_data.is_nonconstant] /= np.sqrt(edge_data.edge_degrees_of_freedom)
    edge_sd[~edge_data.is_nonconstant | (edge_sd == 0)] = np.inf
    values = np.multiply(residual, 1 / edge_sd, out=np.empty(residual.shape, np.float32, order="F"))
    means = values.mean(axis=0)
    # Streamline weights are heavy-tailed, and a few outliers would set every channel's null.
    np.clip(values, -WINSORIZING_LIMIT, WINSORIZING_LIMIT, out=values)
    norms = np.sqrt(np.einsum("ie,ie->i", values, values)).clip(1e-20)
    values *= np.minimum(1, np.median(norms) / norms)[:, None]
    # Clipping shifts a skewed edge's mean. The intercept absorbs that only with equal weights, and
    # otherwise the shift would correlate with a noisier group.
    values += means - values.mean(axis=0)
    return residualize_in_place(values, edge_data.predictors.basis), edge_sd


def _score_patterns(
    edge_data: EdgeData, values: Float32Array, components: Float32Array, factor_count: int
) -> tuple[FixedPatterns, Float32Array, Float32Array]:
    """Return the fixed patterns, the subjects' scores at unit mean square, and their multipliers.

    The scores are those on `components`, of which `factor_count` are factors, and on the patterns.
    """
    loadings = components[:, :factor_count].T @ values
    loadings /= np.float32(edge_data.degrees_of_freedom**0.5)
    patterns = FixedPatterns.from_loadings(
        loadings, edge_data.is_nonconstant, edge_data.node_blocks
    )
    scores = np.hstack([components, patterns.score_rows(values)])
    mean_squares = np.mean(scores**2, axis=0)
    scales = np.where(mean_squares > 1e-12, mean_squares, np.inf) ** np.float32(-0.5)
    scores *= scales
    return patterns, scores, scales


def _whiten_edges(
    edge_data: EdgeData,
    values: Float32Array,
    spectrum: Spectrum,
    components: Float32Array,
    targets: Float64Array,
) -> Float32Array:
    """Shrink the eigenvalues of `values` to `targets`, and weight its edges, in place.

    Returns:
        The weight of each edge.
    """
    degrees_of_freedom = edge_data.degrees_of_freedom
    squares = np.einsum("ie,ie->e", values, values)
    if is_tall(values):
        removed = spectrum.vectors * (np.sqrt(spectrum.values) - np.sqrt(targets))
        values -= multiply_in_threads(components, removed.T.astype(np.float32))
    else:
        shrinkage = (1 - np.sqrt(targets / spectrum.values)).astype(np.float32)
        values -= multiply_in_threads(components * shrinkage, components.T @ values)
    # An edge that the factors explained has less noise left, and so more weight. With
    # fewer subjects than edges, most of what whitening removes is sampling error.
    squares -= np.einsum("ie,ie->e", values, values)
    edge_weights = (1 - squares / degrees_of_freedom).clip(MIN_RETAINED_VARIANCE)
    edge_weights **= -0.5 * min(degrees_of_freedom / edge_data.edge_count, 1)
    values *= edge_weights
    return edge_weights


def _build_variance_features(
    edge_data: EdgeData, values: Float32Array
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return the edges' variance features, and their `variance_slopes` and `effect_variances`."""
    if edge_data.predictors.variant_count > MAX_PREDICTORS_FOR_EDGE_VARIANCES:
        covariates = edge_data.covariate_basis[:, 1:].astype(np.float32)
        variance_slopes, variances = _model_variances(values, covariates, edge_data.node_count)
        return variances, variance_slopes, np.zeros(0, np.float32)
    variances = values**2
    mean_variances = variances.mean(axis=0).clip(1e-20)
    variances /= mean_variances
    # An effect adds its square over the carrier count to the robust variance, which would limit z²
    # to that count. The largest count is safe for all predictors.
    max_carriers = np.nanmax(
        count_effective_carriers(edge_data.predictors.read_spaced_block().x), initial=1
    )
    effect_variances = np.float32(1 / max_carriers) / mean_variances
    return variances, np.zeros((0, values.shape[1]), np.float32), effect_variances


def _model_variances(
    values: Float32Array, covariates: Float32Array, node_count: int
) -> tuple[Float32Array, Float32Array]:
    """Model each subject's relative variance of each edge, by covariates and by nodes.

    Permutation assumes that a predictor is unrelated to the variances. If the carriers come from a
    noisy site, or a group is noisier around some nodes, the scores are studentized by this model.

    Returns:
        The slopes on the covariates, shape (covariate_count, edge_count), and the variance
        features: each node's remaining relative variance, followed by the covariates.
    """
    edge_count = values.shape[1]
    edges = np.tile(np.arange(edge_count), 2)
    incidence = csr_array(
        (np.ones(edges.size, np.float32), (edges, np.ravel(get_edge_endpoints(node_count))))
    )

    def reduce_batch(columns: slice) -> tuple[Float32Array, Float32Array]:
        squares = values[:, columns] ** 2
        slopes = covariates.T @ squares / squares.mean(axis=0).clip(1e-20)
        return slopes, incidence[columns].T @ squares.T

    slopes = []
    node_variances = np.zeros((len(values), node_count), np.float32)
    for batch_slopes, sums in map_in_threads(
        reduce_batch, make_row_batches(edge_count, len(values))
    ):
        slopes.append(batch_slopes)
        node_variances += sums.T
    node_variances += 1e-20
    node_variances /= node_variances.mean(axis=0)
    node_variances = compute_ols_residual(node_variances, covariates)
    return np.hstack(slopes), np.hstack([node_variances, covariates])


def _stack_columns(*blocks: np.ndarray) -> Float32Array:
    """Concatenate in row-major order, since multilevel splitting gathers subjects' rows."""
    width = sum(block.shape[1] for block in blocks)
    return np.concatenate(blocks, axis=1, out=np.empty((len(blocks[0]), width), np.float32))
