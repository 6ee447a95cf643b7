"""The scan's kernel: every channel's statistic, from a predictor's products with the features."""

import numpy as np

from bayesnet.array_types import Float32Array
from bayesnet.nrss.inference.scan.channels import (
    ALL_CHANNELS,
    BICLIQUE_SIZES,
    BLOCK,
    CHANNEL_COUNT,
    CLIQUE_SIZES,
    COMBINED_SUM,
    EDGE,
    FACTOR_SUM,
    FIRST_BICLIQUE,
    FIRST_CLIQUE,
    GLOBAL,
    NODE,
    NODE_SUM,
    ROW_SUM,
    UNIFORM_CLIQUE,
    UNIFORM_CLIQUE_SIZES,
    UNWHITENED_SUM,
    WHITENED_SUM,
    FeatureLayout,
)
from bayesnet.nrss.inference.scan.power_iteration import (
    search_biclique,
    search_clique,
    search_uniform_clique,
)
from bayesnet.nrss.inference.scan.vector_kernels import (
    compile_scan_kernel,
    compute_max_and_sum,
    copy_vector,
)

MAX_NODE_FRACTION = 0.6  # a larger clique or biclique is left to the eigenvector
MIN_VARIANCE_RATIO = np.float32(0.5)  # a smaller estimate is based on too few subjects
MIN_RESIDUAL_FRACTION = np.float32(1e-4)  # of a predictor's squared norm, after the covariates


@compile_scan_kernel
def compute_channel_statistics(
    linear: Float32Array, quadratic: Float32Array, layout: FeatureLayout, channel: int
) -> Float32Array:
    """Compute the statistics of each predictor. They do not depend on its sign or norm.

    Args:
        linear: The predictors times the linear features, shape (predictor_count, feature_count).
        quadratic: Squared predictors times the variance features.
        layout: The columns of both.
        channel: The only channel that is required, or `ALL_CHANNELS`.

    Returns:
        Shape (predictor_count, CHANNEL_COUNT); 0 for a channel that the network is too small for.
    """
    node_count, component_count = layout.node_count, layout.clipped_variances.size
    block_start = component_count + node_count
    pattern_count = block_start + layout.block_pair_count + 1
    width = -(-node_count // 32) * 32  # complete vector loops, with no scalar remainder
    matrix, buffers = np.zeros((node_count, width), np.float32), np.zeros((5, width), np.float32)
    u, product, node_scales, row_sums = buffers[0], buffers[1], buffers[2], buffers[3]
    degrees = buffers[4]
    members, squares = np.zeros(width, np.uint32), np.empty(pattern_count, np.float32)
    padded_scores = np.zeros(1 + layout.variance_slopes.shape[1] + width, np.float32)
    edge_scores = padded_scores[1:-width]
    statistics = np.zeros((len(linear), CHANNEL_COUNT), np.float32)
    for p in range(len(linear)):
        result = statistics[p]
        precision = _compute_pattern_statistics(linear[p], quadratic[p], layout, squares)
        result[NODE], result[NODE_SUM] = compute_max_and_sum(squares[component_count:block_start])
        result[BLOCK] = compute_max_and_sum(squares[block_start:-1])[0]
        result[GLOBAL] = squares[-1]
        result[FACTOR_SUM] = compute_max_and_sum(squares[: layout.factor_count])[1]
        if precision == 0 or ALL_CHANNELS < channel < UNWHITENED_SUM:
            continue

        moments = quadratic[p, 1 + pattern_count :]
        scores = linear[p, layout.covariate_count + pattern_count :]
        if layout.effect_variances.size:
            for e in range(edge_scores.size):
                explained = layout.effect_variances[e] * scores[e] * scores[e] * precision
                ratio = max(moments[e] / quadratic[p, 0] - explained, MIN_VARIANCE_RATIO)
                edge_scores[e] = scores[e] / np.sqrt(ratio)
            node_scales[:node_count] = np.sqrt(np.sqrt(precision))
        else:
            _studentize_by_covariates(
                scores, moments[node_count:], quadratic[p, 0], layout.variance_slopes, edge_scores
            )
            _compute_node_scales(moments[:node_count], quadratic[p, 0], precision, node_scales)
        result[EDGE] = _fill_matrix(padded_scores, node_scales, matrix, row_sums)
        result[ROW_SUM], total = compute_max_and_sum(row_sums)
        result[WHITENED_SUM] = result[UNWHITENED_SUM] = total / 2
        # A diffuse effect usually also changes the nodes' strengths.
        result[COMBINED_SUM] = total / 2 + layout.node_sum_weight * result[NODE_SUM]
        for k in range(component_count):
            result[UNWHITENED_SUM] += layout.clipped_variances[k] * squares[k]

        start_node = 0
        while start_node < node_count - 1 and row_sums[start_node] < result[ROW_SUM]:
            start_node += 1
        for k, size in enumerate(BICLIQUE_SIZES):
            is_required = channel in (ALL_CHANNELS, FIRST_BICLIQUE + k)
            if is_required and 2 * size <= MAX_NODE_FRACTION * node_count:
                result[FIRST_BICLIQUE + k] = search_biclique(
                    matrix, start_node, size, u, product, members
                )
        for k in range(len(CLIQUE_SIZES) + 1):
            size = CLIQUE_SIZES[k] if k < len(CLIQUE_SIZES) else node_count
            is_allowed = k == len(CLIQUE_SIZES) or size <= MAX_NODE_FRACTION * node_count
            if is_allowed and channel in (ALL_CHANNELS, FIRST_CLIQUE + k):
                result[FIRST_CLIQUE + k] = search_clique(
                    matrix, start_node, size, u, product, members
                )
        is_allowed = UNIFORM_CLIQUE_SIZES[-1] <= MAX_NODE_FRACTION * node_count
        if is_allowed and channel in (ALL_CHANNELS, UNIFORM_CLIQUE):
            result[UNIFORM_CLIQUE] = search_uniform_clique(matrix, u, product, degrees, members)
    return statistics


@compile_scan_kernel
def _compute_pattern_statistics(
    linear: Float32Array, quadratic: Float32Array, layout: FeatureLayout, squares: Float32Array
) -> np.float32:
    """Set `squares` to one predictor's studentized squared z-scores of the patterns.

    Args:
        linear: The predictor's products with the linear features.
        quadratic: The squared predictor's products with the variance features.
        layout: The column layout of the features.
        squares: The output, shape (pattern_count,).

    Returns:
        The reciprocal of the predictor's squared norm after the covariates, or 0 if none is left.
    """
    squared_norm = quadratic[0]
    for c in range(layout.covariate_count):
        squared_norm -= linear[c] * linear[c]
    if squared_norm <= MIN_RESIDUAL_FRACTION * quadratic[0]:
        squares[:] = 0
        return np.float32(0)
    scores, variances = linear[layout.covariate_count :], quadratic[1:]
    for k in range(squares.size):
        ratio = max(variances[k] / quadratic[0], MIN_VARIANCE_RATIO)
        squares[k] = scores[k] * scores[k] / (squared_norm * ratio)
    return np.float32(1) / squared_norm


@compile_scan_kernel
def _studentize_by_covariates(
    scores: Float32Array,
    moments: Float32Array,
    squared_norm: np.float32,
    variance_slopes: Float32Array,
    out: Float32Array,
) -> None:
    """Divide each edge score by the SD that the covariates of the predictor's carriers predict.

    Args:
        scores: Shape (edge_count,).
        moments: The squared predictor's products with the centered covariates.
        squared_norm: The predictor's squared norm.
        variance_slopes: See `FeatureLayout`.
        out: The studentized scores, shape (edge_count,).
    """
    if not len(variance_slopes):
        copy_vector(scores, out)
        return
    for e in range(out.size):
        out[e] = 1
    for c in range(len(variance_slopes)):
        slopes, moment = variance_slopes[c], moments[c] / squared_norm
        for e in range(out.size):
            out[e] += moment * slopes[e]
    for e in range(out.size):
        out[e] = scores[e] / np.sqrt(max(out[e], MIN_VARIANCE_RATIO))


@compile_scan_kernel
def _compute_node_scales(
    moments: Float32Array, squared_norm: np.float32, precision: np.float32, out: Float32Array
) -> None:
    """Set `out` so that the score of edge (v, w) times out[v] * out[w] has unit variance.

    Args:
        moments: The squared predictor's products with the node variances, shape (node_count,).
        squared_norm: The predictor's squared norm.
        precision: The result of `_compute_pattern_statistics`.
        out: The node scales, padded to the width of the matrix.
    """
    total = np.float32(0)
    for v in range(moments.size):
        out[v] = max(moments[v] / squared_norm, MIN_VARIANCE_RATIO)
        total += out[v]
    common_scale = np.sqrt(precision * total / np.float32(moments.size))
    for v in range(moments.size):
        out[v] = np.sqrt(common_scale / out[v])


@compile_scan_kernel
def _fill_matrix(
    scores: Float32Array, node_scales: Float32Array, matrix: Float32Array, row_sums: Float32Array
) -> np.float32:
    """Fill the symmetric z-score matrix and its rows' sums of squares.

    Args:
        scores: Edge e is at index e + 1, and a row of padding follows, so that every loop has the
            full width.
        node_scales: The output of `_compute_node_scales`.
        matrix: The output z-scores, shape (node_count, width).
        row_sums: The output sums of squares, shape (width,).

    Returns:
        The largest squared z-score.
    """
    node_count, width = matrix.shape
    offset, maximum = 0, np.int32(0)
    for v in range(node_count):
        source, scale = scores[offset : offset + width], node_scales[v]
        for w in range(width):
            z = source[w] * scale * node_scales[w] if w > v else np.float32(0)
            matrix[v, w] = z
            maximum = max(maximum, np.int32(np.float32(z).view(np.int32) & 0x7FFFFFFF))
        offset += node_count - v - 2
    for v in range(node_count):
        for w in range(v):
            matrix[v, w] = matrix[w, v]
    for v in range(node_count):
        total = np.float32(0)
        for w in range(width):
            total += matrix[v, w] * matrix[v, w]
        row_sums[v] = total
    return np.int32(maximum).view(np.float32) ** 2
